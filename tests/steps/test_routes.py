"""Custom terms and polytopes at their extremes. Each route to a witness gives the same doubles."""

from fractions import Fraction

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from conftest import STEPS
from random_polytopes import doubly_stochastic, grid_flows, occupancy_measures

import cvxbandits as cb
from cvxbandits.balls import precision
from cvxbandits.oracle import search
from cvxbandits.oracle.interior import refine
from cvxbandits.proof import rising
from cvxbandits.verify import rejection

FUNCTIONS = {
    "entropy": lambda p: -cp.sum(cp.entr(p)),
    "hybrid": lambda p: -cp.sum(cp.sqrt(p)) - cp.sum(cp.entr(1 - p)) / 3,
    "weights": lambda p: -np.linspace(1, 2, p.size) @ cp.entr(p) - 0.1 * cp.sum(cp.log(p + 0.01)),
    "divergences": lambda p: cp.sum(cp.kl_div(p, 0.25)) + cp.sum(cp.rel_entr(0.125, p)),
    "powers": lambda p: cp.sum(p**1.5) + cp.sum(p**3),
    "squares": lambda p: cp.sum_squares(p - 0.25),
    "nested": lambda p: cp.sum(cp.exp(cp.square(p))) - cp.sum(cp.log(1 + cp.sqrt(p))),
    "two kinds": lambda p: cp.sum(cp.inv_pos(p[::2])) + cp.sum(cp.exp(2 * p[1::2])) + 1,
}
TERMS = [cb.Shannon(), cb.Tsallis(), cb.LogBarrier(), cb.Euclidean(), cb.Tsallis(q=1.5)]
POLYTOPES = {
    "flows": lambda rng: grid_flows(3),
    "capped flows": lambda rng: grid_flows(3) | {"A_ub": np.eye(12), "b_ub": np.full(12, 0.6)},
    "doubly stochastic": lambda rng: doubly_stochastic(3),
    "occupancy measures": lambda rng: occupancy_measures(rng, 3, 2, 2),
}


def by_route(route, step, start):
    with np.errstate(all="ignore"), precision(search.first_precision(step)):
        return route(step.row(), start)


def agree(step):
    """Newton's method must serve the step, and give what the interior-point method does."""
    start, (newton, _, interior_point) = cb.solve(step).conic_p, search.ROUTES
    return by_route(newton, step, start).p.tolist() == by_route(interior_point, step, start).p.tolist()


@pytest.mark.parametrize("cautious", [False, True])
def test_the_general_proof_alone_gives_the_known_doubles_from_a_poor_start(cautious, monkeypatch):
    original = refine.Refinement
    monkeypatch.setattr(refine, "Refinement", lambda tableau, x, _: original(tableau, x, cautious))
    monkeypatch.setattr(rising, "enclose", lambda *claims: pytest.fail("only the gap may prove these"))
    for record in STEPS[cautious::2]:
        step = cb.Step.from_record(record)
        proof = by_route(search.ROUTES[-1], step, np.full(step.arms, 1 / step.arms))
        assert proof.p.tolist() == record["expected"], record["id"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_custom_terms(name):
    rng, term = np.random.default_rng(len(name)), cb.CustomRegularizer(FUNCTIONS[name], 0.7)
    for domain in [cb.Simplex(), cb.Simplex(lower=0.01), cb.Simplex(upper=1, total=2), cb.Box()]:
        assert agree(cb.Step(10 * rng.random(5), term, domain))
    assert agree(cb.Step(rng.random(5), term + cb.Shannon(), previous=rng.dirichlet(np.ones(5))))


@pytest.mark.parametrize("name", POLYTOPES)
def test_polytopes(name):
    rng = np.random.default_rng(len(name))
    domain = cb.Polytope(**POLYTOPES[name](rng))
    for term in TERMS:
        assert agree(cb.Step(20 * rng.random(domain.arms), term, domain))
        previous = rng.uniform(0.1, 1, domain.arms)
        assert agree(cb.Step(rng.random(domain.arms), term, domain, previous))


@pytest.mark.parametrize("spread", [100, 3000])
def test_a_doubly_stochastic_matrix_next_to_a_permutation(spread):
    """For two rows the matrix is [[a, 1 − a], [1 − a, a]], where a/(1 − a) = exp(half the difference in cost)."""
    solution = cb.solve(cb.Step([0, spread, 3, 1], cb.Shannon(), cb.Polytope(**doubly_stochastic(2))))
    with mp.workdps(50):
        small = 1 / (1 + mp.exp(spread / 2 + 1))
        assert solution.p.tolist() == [1, float(small), float(small), 1]
        assert solution.log_p[1] == pytest.approx(float(mp.log(small)), rel=1e-13)


@pytest.mark.parametrize("side", [4, 13], ids=["dense", "sparse"])
def test_flows_that_underflow(side):
    """With entropy, ln p + loss adds up to the same along both ways around each square of the grid."""
    rows = grid_flows(side)
    losses = 2000 * np.random.default_rng(side).random(rows["A_eq"].shape[1])
    solution = cb.solve(cb.Step(losses, cb.Shannon(), cb.Polytope(**rows)))
    slopes = solution.log_p + losses
    potentials = np.linalg.lstsq(rows["A_eq"].T, slopes)[0]
    assert solution.p.min() == 0
    assert potentials @ rows["A_eq"] == pytest.approx(slopes, abs=1e-8)
    sides = [np.logaddexp.reduce(np.where(rows["A_eq"] == sign, solution.log_p, -np.inf), axis=1) for sign in (1, -1)]
    assert sides[0][1:-1] == pytest.approx(sides[1][1:-1], abs=1e-9)


def test_an_inequality_that_is_loose_by_less_than_any_double():
    """Edge 0 is capped, and splits into edge 2, which has the same cap, and edge 3, which gets almost nothing."""
    domain = cb.Polytope([[1, 1, 0, 0], [1, 0, -1, -1]], [1, 0], [[1, 0, 0, 0], [0, 0, 1, 0]], [0.6, 0.6])
    solution = cb.solve(cb.Step([0, 50, 0, 2000], cb.Shannon(), domain))
    assert solution.p.tolist() == [0.6, 0.4, 0.6, 0]
    assert solution.log_p[3] == pytest.approx(np.log(0.6) - 2000, rel=1e-13)


def test_equal_polytopes_share_their_reduction():
    rows = grid_flows(3)
    first, second = cb.Polytope(**rows), cb.Polytope(**rows)
    assert first.system is second.system
    assert cb.Polytope(rows["A_eq"], 2 * rows["b_eq"]).system is not first.system
    assert cb.Polytope([[1, 1]], [1]).system is not cb.Polytope(A_ub=[[1, 1]], b_ub=[1]).system


def test_equal_expressions_share_their_reading():
    def reading(exponent):
        return cb.CustomRegularizer(lambda p: cp.sum(p**exponent)).reading(3)

    assert reading(1.5) is reading(1.5)
    assert reading(4 / 3) is not reading(Fraction(4, 3))  # although cvxpy takes one for the other


def test_an_atom_of_a_masked_arm_is_a_constant():
    term = cb.CustomRegularizer(lambda p: cp.exp(p[1]) - cp.sum(cp.entr(p)))
    with mp.workdps(50):
        small = 1 / (1 + mp.e)
        assert cb.solve(cb.Step([0, np.inf, 1], term)).p.tolist() == [float(1 - small), 0, float(small)]


def test_an_atom_of_masked_arms_inside_another_may_make_it_infinite():
    term = cb.CustomRegularizer(lambda p: cp.sum_squares(p) - cp.log(cp.sqrt(p[1])))
    with pytest.raises(cb.ProofError, match="no point was found"):
        cb.solve(cb.Step([0, np.inf, 1], term))


def test_a_degenerate_vertex():
    """Under p₀ ≤ p₁ ≤ …, the last two arms have no loss and share all, and some of the others are about to join."""
    losses = np.random.default_rng(50).integers(0, 3, (2, 50))[1]
    domain = cb.Polytope(np.ones((1, 50)), [1], (np.eye(50) - np.eye(50, k=1))[:-1], np.zeros(49))
    assert cb.solve(cb.Step(losses, cb.Euclidean(), domain)).p.tolist() == [0] * 48 + [0.5, 0.5]


@pytest.mark.parametrize("floor", [1e-30, 1e-60, 1e-300])
def test_floors_far_below_every_arm(floor):
    step = cb.Step([0, 1], cb.CustomRegularizer(FUNCTIONS["entropy"]), cb.Simplex(lower=floor))
    with mp.workdps(50):
        assert cb.solve(step).p.tolist() == [float(1 / (1 + mp.exp(sign))) for sign in (-1, 1)]


def test_a_tie_under_an_odd_power():
    """The slopes 3p₀² and loss + 3p₁² are equal where p₀ − p₁ is a third of the loss."""
    step = cb.Step([0, 3 * 2.0**-53, 9], cb.CustomRegularizer(lambda p: cp.sum(p**3)))
    assert cb.solve(step).p.tolist() == [0.5, 0.5 - 2.0**-54, 0]


def test_a_free_arm_at_zero_has_the_logarithm_of_zero():
    term = cb.CustomRegularizer(lambda p: cp.sum(cp.exp(p) + cp.exp(-p)))
    assert cb.solve(cb.Step([0, 0], term, cb.Box(-1, 1))).log_p.tolist() == [-np.inf] * 2


@pytest.mark.parametrize(
    "function", [lambda p: 1e200 * (1e200 * cp.sum_squares(p)), lambda p: -cp.sum(cp.log(1e200 - 1e-200 * p))]
)
def test_constants_beyond_doubles_are_refused(function):
    with pytest.raises(cb.UnsupportedError, match="double"):
        cb.solve(cb.Step([0, 1], cb.CustomRegularizer(function)))


def test_an_added_constant_may_be_beyond_doubles():
    term = cb.CustomRegularizer(lambda p: cp.sum_squares(p) + 1e200 * (1e200 * (1 + 0 * p[0])))
    assert cb.solve(cb.Step([0, 1], term)).p.tolist() == [0.75, 0.25]


def test_the_conic_answer_is_close_when_the_minimiser_is_the_origin():
    """Arm 0 meets its floor with a slope of 0, so a first solve leaves it at the root of the gap."""
    term = cb.CustomRegularizer(lambda p: cp.quad_over_lin(p, 2 - p[0]) + cp.sum_squares(p), 2)
    solution = cb.solve(cb.Step([0, 1, 0.3, 0.2], term, cb.Box()))
    assert solution.p.tolist() == [0] * 4
    assert abs(solution.conic_p).max() < 5e-4


def test_the_logarithm_of_an_underflowed_arm_whose_slope_is_finite_at_zero():
    """With p₀ = 1, the slopes 100 + 1 and 100.95 + 100 p₁^0.01 are equal."""
    solution = cb.solve(cb.Step([0, 100.95], cb.Tsallis(q=1.01) + cb.Quadratic(np.eye(2))))
    with mp.workdps(40):
        rise = mp.mpf(1.01) - 1
        assert solution.log_p[1] == pytest.approx(float(mp.log(1 + rise * (1 - mp.mpf(100.95))) / rise), rel=1e-13)


@pytest.mark.parametrize("loss", [1e-3, 28, 60, 600])
@pytest.mark.parametrize("domain", [cb.Simplex(), cb.Polytope([[1, 1]], [1])], ids=["simplex", "polytope"])
@pytest.mark.parametrize("term", [cb.Shannon(), cb.CustomRegularizer(FUNCTIONS["entropy"])], ids=["built in", "custom"])
def test_the_logarithm_keeps_its_digits_next_to_one(term, domain, loss):
    truth = -np.log1p(np.exp(-loss))
    assert cb.solve(cb.Step([0, loss], term, domain)).log_p[0] == pytest.approx(truth, rel=1e-13, abs=0)


def test_sparse_transport_plans_with_entries_that_are_halfway():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = cb.Polytope(doubly_stochastic(4)["A_eq"], rng.dirichlet(np.ones(4), 2).ravel())
        step = cb.Step(5 * rng.random(16), cb.Tsallis(q=1.5), rows)
        assert rejection(cb.certificate(step)) is None
