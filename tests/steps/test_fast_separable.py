"""The fast engine on separable custom terms and on polytopes, against the oracle and closed forms."""

import cvxpy as cp
import numpy as np
import pytest
from random_separable import POLYTOPES, SHAPES, custom, doubly_stochastic, grid_flows, polytope_step, separable_step
from random_separable import layered_mdp as random_mdp

import cvxbandits as cb

HYBRID = cb.Tsallis(0.5, 0.25) + cb.ComplementShannon()
THIRDS = cb.CustomRegularizer(lambda p: cp.sum(cp.power(1 - 3 * p, 1.5) - cp.entr(p)))  # no arm may pass 1/3


def fast(step):
    return cb.solve(step, "fast").p


def assert_agree(step):
    truth, solution = cb.solve(step), cb.solve(step, "fast")
    np.testing.assert_allclose(solution.p, truth.p, rtol=1e-11, atol=1e-295)
    underflowed = truth.p < 1e-295
    np.testing.assert_allclose(solution.log_p[underflowed], truth.log_p[underflowed], rtol=1e-9)


@pytest.mark.parametrize("name", SHAPES)
def test_random_custom_terms(name):
    steps = [separable_step(seed, name) for seed in range(5)]
    for step in steps:
        assert_agree(step)
    assert any(cb.solve(step, "fast").engine == "fast" for step in steps)


@pytest.mark.parametrize("kind", POLYTOPES)
def test_random_polytopes(kind):
    steps = [polytope_step(seed, kind) for seed in range(4)]
    for step in steps:
        assert_agree(step)
    assert any(cb.solve(step, "fast").engine == "fast" for step in steps)


@pytest.mark.parametrize("make", [separable_step, polytope_step])
def test_rows_do_not_affect_each_other(make):
    for seed in range(6):
        step, rng = make(seed), np.random.default_rng(seed)
        losses, factors = rng.permuted(np.tile(step.losses, (4, 1)), axis=-1), rng.uniform(1, 2, (4, 1))
        regularizer = factors * step.regularizer if seed % 2 else step.regularizer
        points = {"previous": step.previous, "log_previous": step.log_previous}
        batch = cb.Step(losses, regularizer, step.domain, **points, fixed=step.fixed)
        np.testing.assert_array_equal(fast(batch), [fast(row) for row in batch.rows()])


def test_a_row_that_needs_another_kernel_leaves_the_others_alone():
    losses = np.r_[[[0, 0, 1 / 8]], np.random.default_rng(0).random((20, 3)) / 9]
    step = cb.Step(losses, cb.Tsallis(3))
    np.testing.assert_array_equal(fast(step), [fast(row) for row in step.rows()])


def test_only_a_refused_row_goes_to_the_oracle():
    step = cb.Step([[[0, 0, 0, 100]], [[0, 0, 0, 1]]], THIRDS)
    hard, easy = step.rows()
    solution = cb.solve(step, "fast")
    assert (solution.engine, solution.certified) == ("fast, oracle", False)
    np.testing.assert_array_equal(solution.p, [[cb.solve(hard).p], [fast(easy)]])
    np.testing.assert_allclose(np.exp(solution.log_p), solution.p, rtol=1e-13)


def test_bounds_that_are_no_doubles_do_not_leave_their_rounding_to_a_tiny_entry():
    """Three arms are at 1/3, where the slope is 1 − ln 3. So the last has ln p + 1 − 4.5 + 50 = 1 − ln 3, nearly."""
    assert fast(cb.Step([0, 0, 0, 50], THIRDS))[3] == pytest.approx(np.exp(-45.5) / 3, rel=1e-8, abs=0)
    floors = cb.CustomRegularizer(lambda p: cp.sum(cp.power(3 * p - np.array([1, 1, 1, 0]), 1.5)))
    p = fast(cb.Step([50, 50, 50, 0], floors, cb.Simplex(total=1 + 2.0**-30)))
    np.testing.assert_allclose(p, [1 / 3, 1 / 3, 1 / 3, 2.0**-30], rtol=1e-11)


def test_an_edge_that_is_no_double_still_allows_twice_the_precision():
    tiny, term = 2.0**-40, cb.CustomRegularizer(lambda p: cp.sum(cp.square(p) - 0 * cp.log(3 * p + 1)))
    np.testing.assert_allclose(fast(cb.Step([0, 2 - 4 * tiny], term)), [1 - tiny, tiny], rtol=1e-11)


def test_a_previous_point_outside_the_term_gets_no_answer():
    term = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p - 0.1)))
    with pytest.raises(cb.InputError, match="previous"):
        fast(cb.Step([0, 1], term, log_previous=[-5, -1]))


def test_fractions_that_cancel_do_not_leave_their_rounding_to_a_tiny_entry():
    """With x = exp(−100), the multiplier 0 gives p = (1 − x, 1 − x, x), which meets the equation to first order."""
    domain = cb.Polytope([[0.13, 0.29, 0.42]], [0.42])
    p = fast(cb.Step([-100, -100, 100], cb.Shannon() + cb.ComplementShannon(), domain))
    np.testing.assert_allclose(p, [1, 1, np.exp(-100)], rtol=1e-11)


def test_a_tiny_supply_is_not_taken_for_rounding():
    edges = [(0, 1), (1, 2), (1, 3), (1, 4), (2, 3), (3, 4), (4, 5)]
    rows = np.array([[(node == start) - (node == end) for start, end in edges] for node in range(6)])
    step = cb.Step([160, 240, 260, 150, 50, 210, 300], cb.Shannon(), cb.Polytope(rows, [1, 0, 0, 1e-30, -1e-30, -1]))
    np.testing.assert_allclose(fast(step), cb.solve(step).p, rtol=1e-11)


def test_masked_arms():
    assert_agree(cb.Step([[0, np.inf, 3, 1], [np.inf, 2, 0, np.inf]], custom("roots") + custom("binary")))
    losses = np.arange(12.0)
    losses[2] = np.inf
    assert_agree(cb.Step(losses, cb.Tsallis(), cb.Polytope(*grid_flows(3))))


def test_custom_entropy_is_softmax_far_below_the_doubles():
    solution = cb.solve(cb.Step(np.array([0, 50, 700, 1e6, 1e200]) + 2.0**40, custom("entropy")), "fast")
    np.testing.assert_allclose(solution.log_p[1:], [-50, -700, -1e6, -1e200], rtol=1e-14)


def test_an_entry_near_zero_under_a_term_that_is_not_steep():
    tiny = 2.0**-40  # the two entries of Σ(p − 0.1)² differ by half the difference of the losses
    p = fast(cb.Step([0, 2 - 4 * tiny, 5], custom("square")))
    np.testing.assert_allclose(p, [1 - tiny, tiny, 0], rtol=1e-11, atol=0)


def test_a_mirror_step_without_losses_stays_on_its_face():
    previous = [0.25, 0, 0.75]
    p = fast(cb.Step([[0, 0, 0], [0.25, 1, 0], [2, 2, 2]], custom("square"), previous=previous))
    np.testing.assert_allclose(p, [previous, [3 / 16, 0, 13 / 16], previous], rtol=1e-13, atol=0)


@pytest.mark.parametrize("shift", [0.01, 0.3, 0.5])
def test_an_entry_far_below_the_rounding_of_its_shift(shift):
    term = cb.CustomRegularizer(lambda p: -cp.sum(cp.log(p + shift)))
    for tiny in 10.0 ** np.arange(-30, -14, 2):
        p = fast(cb.Step([0, 0], term, cb.Box(-1, 1), [tiny, 0.5]))
        np.testing.assert_allclose(p, [tiny, 0.5], rtol=1e-11)


def test_a_vertex_of_the_capped_simplex():
    assert fast(cb.Step([0, 9, 1, 8], custom("square"), cb.Simplex(upper=1, total=2))).tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("loss", [36, 38, 50])
def test_what_the_caps_leave_over_under_a_custom_term(loss):
    """The capped arms are within a rounding of being free, so they must not be trusted to fix the multiplier."""
    assert_agree(cb.Step([0, 0, 0, loss], custom("entropy"), cb.Simplex(upper=1 / 3)))


def test_a_cap_that_is_the_total_leaves_tiny_entries_alone():
    p = fast(cb.Step([0, 200], custom("entropy"), cb.Simplex(upper=1)))
    np.testing.assert_allclose(p, [1, np.exp(-200)], rtol=1e-12)


@pytest.mark.parametrize("gap", [1, 60, 600, 1e5])
def test_a_matrix_that_is_nearly_a_permutation(gap):
    """Its equations nearly repeat each other. The off-diagonal entry x has x²/(1 − x)² = exp(−gap)."""
    solution = cb.solve(cb.Step([0, gap, 0, 0], cb.Shannon(), cb.Polytope(*doubly_stochastic(2))), "fast")
    np.testing.assert_allclose(solution.log_p[1:3], -np.logaddexp(0, gap / 2), rtol=1e-13)


def test_paths_whose_flow_has_underflowed():
    losses = 2000 * np.random.default_rng(0).random(24)
    assert_agree(cb.Step(losses, cb.Shannon(), cb.Polytope(*grid_flows(4))))


def test_the_hybrid_regularizer_on_paths():
    assert_agree(cb.Step(20 * np.random.default_rng(0).random(12), HYBRID, cb.Polytope(*grid_flows(3))))


def test_the_hybrid_regularizer_where_many_arms_pass_one_half():
    rng = np.random.default_rng(1)
    for _ in range(4):
        domain = random_mdp(rng, 4, 4, 2).domain
        assert_agree(cb.Step(15.0 * rng.integers(0, 3, domain.arms), HYBRID, domain))


def test_a_huge_loss_on_an_edge_that_the_capacities_force_to_be_used():
    domain = cb.Polytope(*grid_flows(2), np.eye(4), np.full(4, 0.75))
    p = fast(cb.Step([1e13, 0.014, 0.2067678, 0.2239612], HYBRID, domain))
    np.testing.assert_allclose(p, [0.25, 0.75, 0.25, 0.75], rtol=1e-11)


def test_losses_of_every_size_on_paths():
    assert_agree(cb.Step(10 ** np.random.default_rng(0).uniform(-1, 12, 12), cb.Shannon(), cb.Polytope(*grid_flows(3))))


def test_capacities_that_leave_one_tiny_flow():
    """Here several inequalities are tight together, and one slack is as small as the flow beside it."""
    step = polytope_step(70)
    assert step.domain.b_ub.size
    assert_agree(step)


def test_o_reps_plays_alike_on_both_engines():
    mdp = random_mdp(np.random.default_rng(0), 3, 2, 2)
    learners = (cb.OMD(mdp.arms, domain=mdp.domain, estimator="semi-bandit", engine=e) for e in ("fast", "oracle"))
    ours, truth = (cb.simulate(learner, mdp, rounds=15, runs=2).regret for learner in learners)
    np.testing.assert_allclose(ours, truth, rtol=1e-9)


@pytest.mark.parametrize(
    "step",
    [
        cb.Step([0, 1], cb.CustomRegularizer(cp.log_sum_exp) + cb.Shannon()),
        cb.Step([0, 1], cb.CustomRegularizer(lambda p: cp.sum(cp.exp(cp.square(p))))),
        cb.Step([0, 1], cb.CustomRegularizer(lambda p: cp.sum_squares(p) - cp.log(p[0] - p[1] + 1))),
        cb.Step([0, 1], cb.CustomRegularizer(lambda p: cp.sum_squares(1e-200 * (1e-200 * p))) + cb.Shannon()),
        cb.Step([0, 1], custom("square"), cb.Box(None, None)),
        cb.Step([0, 1], custom("entropy"), cb.Ball()),
        cb.Step([0, 1], cb.Euclidean(), cb.Polytope([[1, 2]], [1])),
    ],
)
def test_what_has_no_kernel_is_answered_by_the_oracle(step):
    assert cb.solve(step, "fast").engine == "oracle"
    assert_agree(step)
