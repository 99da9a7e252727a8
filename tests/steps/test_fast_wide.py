"""The fast engine on steps with exact zeros, negative entries, matrices, balls, fixed terms and masked arms."""

from fractions import Fraction

import numpy as np
import pytest
from conftest import CASES, read_lines
from random_steps import WIDE_FAMILIES, near_zero, random_matrix, random_wide_step

import cvxbandits as cb
from cvxbandits.verify import rejection


def fast(step):
    return cb.solve(step, "fast").p


def assert_agree(step):
    solution = cb.solve(step, "fast")
    truth = solution if solution.certified else cb.solve(step)
    assert rejection(cb.certificate(step, truth.p)) is None
    np.testing.assert_allclose(solution.p, truth.p, rtol=1e-11, atol=1e-295)
    np.testing.assert_array_equal(solution.log_p == -np.inf, truth.log_p == -np.inf)


def test_the_known_steps():
    for record in read_lines(CASES / "wide-steps.jsonl"):
        p = fast(cb.Step.from_record(record))
        np.testing.assert_allclose(p, record["expected"], rtol=1e-11, atol=1e-295, err_msg=record["id"])


@pytest.mark.parametrize("family", WIDE_FAMILIES)
def test_random_steps(family):
    for seed in range(12):
        assert_agree(random_wide_step(seed, family=family))


@pytest.mark.parametrize("family", WIDE_FAMILIES)
def test_entries_that_are_nearly_zero(family):
    for seed in range(5):
        assert_agree(near_zero(random_wide_step(seed, arms=5, family=family), seed))


@pytest.mark.parametrize("family", WIDE_FAMILIES)
def test_a_batch_gives_each_row_its_own_answer(family):
    for seed in range(3):
        step, rng = random_wide_step(seed, arms=5, family=family), np.random.default_rng(seed)
        losses, factors = rng.permuted(np.tile(step.losses, (2, 3, 1)), axis=-1), rng.uniform(1, 2, (2, 3, 1))
        points = {"previous": step.previous, "log_previous": step.log_previous}
        batch = cb.Step(losses, factors * step.regularizer, step.domain, **points, fixed=step.fixed)
        alone = [fast(row) for row in batch.rows()]
        np.testing.assert_allclose(fast(batch).reshape(6, 5), alone, rtol=1e-11, atol=1e-295)


def test_each_row_may_have_its_own_matrix():
    rng = np.random.default_rng(0)
    matrices, losses = np.array([random_matrix(rng, 4) + np.eye(4) for _ in range(3)]), rng.normal(size=(3, 4))
    p = fast(cb.Step(losses, cb.Quadratic(matrices), cb.Box(None, None)))
    np.testing.assert_allclose(p, np.linalg.solve(matrices, -losses[..., None])[..., 0], rtol=1e-11)


def test_a_previous_point_outside_the_domain_beside_a_complement_term():
    assert_agree(random_wide_step(531))


def test_the_square_on_a_box_is_a_clipped_quotient():
    step = cb.Step([[-3, 1, -1], [0, -8, np.inf]], cb.Euclidean([[2, 1, 4], [1, 2, 1]]), cb.Box(0, [1, 9, 9]))
    assert fast(step).tolist() == [[1, 0, 0.25], [0, 4, 0]]
    assert fast(step.row(0)).tolist() == [1, 0, 0.25]


PAIR = [[2, 1], [1, 2]]
EXACT_ZEROS = {
    "sparsemax": (cb.Step([0, 0, 0.5], cb.Tsallis(2)), [0.5, 0.5, 0]),
    "1.5-entmax": (cb.Step([0, 0, 0, 0, 1], cb.Tsallis(1.5)), [0.25, 0.25, 0.25, 0.25, 0]),
    "3-entmax": (cb.Step([0, 0, 0.125], cb.Tsallis(3)), [0.5, 0.5, 0]),
    "a mirror step": (cb.Step([0, 1, 1], cb.Tsallis(1.5, 0.5), previous=[0.5, 0.5, 1e-33]), [1, 0, 0]),
    "a loss equal to the l1 weight": (cb.Step([0.1, -3], cb.Euclidean() + cb.L1([0.1, 1]), cb.Box(None, None)), [0, 2]),
    "a free entry under a matrix": (cb.Step([-2, -1], cb.Quadratic(PAIR), cb.Box(None, None)), [1, 0]),
    "a singular matrix": (cb.Step([0, 1], cb.Quadratic([[1, 1], [1, 1]])), [1, 0]),
    "ones make up the total": (
        cb.Step([0, np.inf, 5], cb.Tsallis(0.5) + cb.ComplementShannon(), cb.Simplex(total=2)),
        [1, 0, 1],
    ),
    "a floor inside a ball": (cb.Step([-5, 9], cb.Tsallis(2), cb.Ball()), [1, 0]),
}


@pytest.mark.parametrize("name", EXACT_ZEROS)
def test_an_entry_on_the_edge_of_the_support_is_exactly_zero(name):
    step, expected = EXACT_ZEROS[name]
    np.testing.assert_allclose(fast(step), expected, rtol=1e-13, atol=0)


@pytest.mark.parametrize("regularizer", [cb.Euclidean(0.3), cb.Tsallis(1.5, 0.3), cb.Quadratic(np.eye(3) + 0.3)])
def test_a_mirror_step_without_losses_keeps_a_tiny_entry(regularizer):
    previous = [0.375, 0.625, 1e-60]
    p = fast(cb.Step([0, 0, 0], regularizer, previous=previous))
    tiny = 1e-60 if regularizer.name == "tsallis" else 2e-60 / 3  # under a square, the three share the excess equally
    np.testing.assert_allclose(p, [0.375, 0.625, tiny], rtol=1e-11)


def test_a_projection_that_lifts_an_arm_from_zero_by_one_rounding():
    losses = [0, -0.1, -0.9 + 1e-16]
    lack = (1 + sum(map(Fraction, losses))) / 3
    expected = [float(lack - Fraction(loss)) for loss in losses]
    assert expected[0] > 0
    np.testing.assert_allclose(fast(cb.Step(losses, cb.Euclidean(), cb.Simplex(upper=1))), expected, rtol=1e-11)


@pytest.mark.parametrize(
    "step",
    [
        cb.Step([-2e8, 0], cb.Tsallis(0.5), previous=[1e-16, 1]),
        cb.Step([-1e8 - 0.1, 0], cb.Shannon(), log_previous=[-1e8 + 0.3, 0], fixed=cb.Shannon(0.3)),
        cb.Step([-np.exp(20.0), 0], cb.LogBarrier(), log_previous=[-20, 0]),
    ],
)
def test_a_loss_that_cancels_the_gradient_at_a_tiny_previous_point(step):
    np.testing.assert_allclose(fast(step), cb.solve(step).p, rtol=1e-11)


def test_masked_arms_in_cliques_and_between_tight_caps():
    cliques = [[0], [1, 2, 3]]
    assert_agree(cb.Step([np.inf, 1, np.inf, 2], cb.TsallisShannon(cliques, 3) + cb.CliqueBarrier(cliques)))
    assert_agree(cb.Step([0, 1, np.inf, 2], cb.Shannon(), cb.Simplex(upper=1 / 3)))


@pytest.mark.parametrize(
    "step",
    [
        cb.Step([2, 0], cb.Euclidean([0, 1]) + cb.L1(), cb.Box(None, None)),
        cb.Step([-1, 1], cb.LogBarrier(), cb.Box(0, None)),
        cb.Step([-1, 1], cb.LogBarrier() + cb.Tsallis(0.5), cb.Box(0, None)),
        cb.Step([0, 1], cb.Tsallis(0.5), cb.Box(0, None)),
        cb.Step([0, 1], cb.Quadratic([[1, 1], [1, 1]]), cb.Box(None, None)),
        cb.Step([0, 0], cb.Quadratic([[1, 1], [1, 1]])),
    ],
)
def test_a_step_without_one_minimiser_is_an_error(step):
    with pytest.raises(cb.CvxbanditsError, match=r"unbounded|unique"):
        fast(step)
