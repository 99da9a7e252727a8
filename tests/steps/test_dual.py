"""Newton's method on the multipliers gives the answers of the general refinement, and seldom leaves a step to it."""

import copy
from fractions import Fraction

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from random_polytopes import doubly_stochastic, grid_flows, occupancy_measures

import cvxbandits as cb
from cvxbandits.balls import balls, precision
from cvxbandits.solvers import search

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


def forbid(monkeypatch, *routes):
    for route in routes:
        monkeypatch.setattr(search, route, lambda *_, route=route: pytest.fail(f"the step was left to {route}"))


def quickly(step, monkeypatch):
    with monkeypatch.context() as patched:
        forbid(patched, "_by_rising", "_by_polishing", "_by_refinement")
        return cb.solve(step)


def agree(step, monkeypatch):
    p = quickly(step, monkeypatch).p
    with np.errstate(all="ignore"):
        return p.tolist() == search._by_refinement(step.row(), p).p.tolist()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_custom_terms(name, monkeypatch):
    rng, term = np.random.default_rng(len(name)), cb.CustomRegularizer(FUNCTIONS[name], 0.7)
    for domain in [cb.Simplex(), cb.Simplex(lower=0.01), cb.Simplex(upper=1, total=2), cb.Box()]:
        assert agree(cb.Step(10 * rng.random(5), term, domain), monkeypatch)
    assert agree(cb.Step(rng.random(5), term + cb.Shannon(), previous=rng.dirichlet(np.ones(5))), monkeypatch)


@pytest.mark.parametrize("name", POLYTOPES)
def test_polytopes(name, monkeypatch):
    rng = np.random.default_rng(len(name))
    domain = cb.Polytope(**POLYTOPES[name](rng))
    for term in TERMS:
        assert agree(cb.Step(20 * rng.random(domain.arms), term, domain), monkeypatch)
        previous = rng.uniform(0.1, 1, domain.arms)
        assert agree(cb.Step(rng.random(domain.arms), term, domain, previous), monkeypatch)


@pytest.mark.parametrize("spread", [100, 3000])
def test_a_doubly_stochastic_matrix_next_to_a_permutation(spread, monkeypatch):
    """For two rows the matrix is [[a, 1 − a], [1 − a, a]], where a/(1 − a) = exp(half the difference in cost)."""
    solution = quickly(cb.Step([0, spread, 3, 1], cb.Shannon(), cb.Polytope(**doubly_stochastic(2))), monkeypatch)
    with mp.workdps(50):
        small = 1 / (1 + mp.exp(spread / 2 + 1))
        assert solution.p.tolist() == [1, float(small), float(small), 1]
        assert solution.log_p[1] == pytest.approx(float(mp.log(small)), rel=1e-13)


@pytest.mark.parametrize("side", [4, 13], ids=["dense", "sparse"])
def test_flows_that_underflow(side, monkeypatch):
    """With entropy, ln p + loss adds up to the same along both ways around each square of the grid."""
    rows = grid_flows(side)
    losses = 2000 * np.random.default_rng(side).random(rows["A_eq"].shape[1])
    solution = quickly(cb.Step(losses, cb.Shannon(), cb.Polytope(**rows)), monkeypatch)
    slopes = solution.log_p + losses
    potentials = np.linalg.lstsq(rows["A_eq"].T, slopes)[0]
    assert solution.p.min() == 0
    assert potentials @ rows["A_eq"] == pytest.approx(slopes, abs=1e-8)
    sides = [np.logaddexp.reduce(np.where(rows["A_eq"] == sign, solution.log_p, -np.inf), axis=1) for sign in (1, -1)]
    assert sides[0][1:-1] == pytest.approx(sides[1][1:-1], abs=1e-9)


def test_an_inequality_that_is_loose_by_less_than_any_double(monkeypatch):
    """Edge 0 is capped, and splits into edge 2, which has the same cap, and edge 3, which gets almost nothing."""
    domain = cb.Polytope([[1, 1, 0, 0], [1, 0, -1, -1]], [1, 0], [[1, 0, 0, 0], [0, 0, 1, 0]], [0.6, 0.6])
    solution = quickly(cb.Step([0, 50, 0, 2000], cb.Shannon(), domain), monkeypatch)
    assert solution.p.tolist() == [0.6, 0.4, 0.6, 0]
    assert solution.log_p[3] == pytest.approx(np.log(0.6) - 2000, rel=1e-13)


def test_equal_polytopes_share_their_reduction():
    rows = grid_flows(3)
    first, second = cb.Polytope(**rows), cb.Polytope(**rows)
    assert first.reduction is second.reduction
    assert cb.Polytope(rows["A_eq"], 2 * rows["b_eq"]).reduction is not first.reduction
    assert cb.Polytope([[1, 1]], [1]).reduction is not cb.Polytope(A_ub=[[1, 1]], b_ub=[1]).reduction


def test_equal_expressions_share_their_reading():
    def reading(exponent):
        return cb.CustomRegularizer(lambda p: cp.sum(p**exponent)).reading(3)

    assert reading(1.5) is reading(1.5)
    assert reading(4 / 3) is not reading(Fraction(4, 3))  # although cvxpy takes one for the other


def test_a_copied_reading_follows_its_own_tape():
    entropy, squares = (cb.CustomRegularizer(FUNCTIONS[name]).reading(2) for name in ("entropy", "squares"))
    assert entropy.by_arm
    changed = copy.copy(entropy)
    changed.tape = squares.tape
    assert changed.by_arm.derivatives(np.ones(2))[0].tolist() == [1.5, 1.5]


def test_masked_arms_leave_a_term_separable(monkeypatch):
    term = cb.CustomRegularizer(lambda p: cp.exp(p[1]) - cp.sum(cp.entr(p)))
    with mp.workdps(50):
        small = 1 / (1 + mp.e)
        assert quickly(cb.Step([0, np.inf, 1], term), monkeypatch).p.tolist() == [float(1 - small), 0, float(small)]
    rest = term.of_arms(np.array([True, False, True])).reading(2)
    assert rest.by_arm.value(np.array([0.5, 0.5])) == pytest.approx(1 - np.log(2), rel=1e-15)


def test_an_atom_of_masked_arms_inside_another_is_not_split_off():
    term = cb.CustomRegularizer(lambda p: cp.sum_squares(p) - cp.log(cp.sqrt(p[1])))
    with pytest.raises(cb.ProofError, match="finite on too thin a part"):
        cb.solve(cb.Step([0, np.inf, 1], term))


def test_a_degenerate_vertex_needs_no_refinement(monkeypatch):
    """Under p₀ ≤ p₁ ≤ …, the last two arms have no loss and share all, and some of the others are about to join."""
    losses = np.random.default_rng(50).integers(0, 3, (2, 50))[1]
    domain = cb.Polytope(np.ones((1, 50)), [1], (np.eye(50) - np.eye(50, k=1))[:-1], np.zeros(49))
    assert quickly(cb.Step(losses, cb.Euclidean(), domain), monkeypatch).p.tolist() == [0] * 48 + [0.5, 0.5]


@pytest.mark.parametrize("floor", [1e-30, 1e-60, 1e-300])
def test_floors_far_below_every_arm(floor, monkeypatch):
    step = cb.Step([0, 1], cb.CustomRegularizer(FUNCTIONS["entropy"]), cb.Simplex(lower=floor))
    with mp.workdps(50):
        assert quickly(step, monkeypatch).p.tolist() == [float(1 / (1 + mp.exp(sign))) for sign in (-1, 1)]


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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_by_arm_are_those_of_the_tape(name):
    reading, p = cb.CustomRegularizer(FUNCTIONS[name]).reading(5), np.linspace(0.1, 0.7, 5)
    expected = np.array([reading.tape.gradient(p), reading.tape.hessian(p).diagonal])
    with precision(128):
        for point in (p, balls(p)):
            assert np.array(reading.by_arm.derivatives(point), dtype=float) == pytest.approx(expected, rel=1e-13)
            assert float(reading.by_arm.value(point)) == pytest.approx(reading.cvxpy_value(p)[0], rel=1e-13)


@pytest.mark.parametrize(
    "function",
    [cp.log_sum_exp, lambda p: cp.square(p[0] - p[1]), lambda p: cp.sum_squares(p) - 0 * cp.log(p[0] - p[1])],
)
def test_a_term_that_ties_arms_together_is_not_split(function):
    assert not cb.CustomRegularizer(function).acts_by_arm(3)


@pytest.mark.parametrize(
    ("function", "expected"),
    [(cp.sum_squares, True), (lambda p: cp.sum(p**4), False), (lambda p: cp.sum(cp.square(cp.square(p))), False)],
)
def test_only_plain_squares_are_parabolas(function, expected):
    assert cb.CustomRegularizer(function).is_parabola(3) == expected


def test_the_conic_answer_is_close_when_the_minimiser_is_the_origin():
    """Arm 0 meets its floor with a slope of 0, so a first solve leaves it at the root of the gap."""
    term = cb.CustomRegularizer(lambda p: cp.quad_over_lin(p, 2 - p[0]) + cp.sum_squares(p), 2)
    solution = cb.solve(cb.Step([0, 1, 0.3, 0.2], term, cb.Box()))
    assert solution.p.tolist() == [0] * 4
    assert abs(solution.conic_p).max() < 5e-4
