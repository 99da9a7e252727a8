"""The fast engine against the oracle."""

from fractions import Fraction

import numpy as np
import pytest
from conftest import STEPS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_steps import DOMAINS, FAMILIES, just_active, random_step

import cvxbandits as cb

SEEDS = st.integers(0, 10**6)


def assert_agree(step):
    truth, fast = cb.solve(step), cb.solve(step, "fast")
    assert not fast.certified
    np.testing.assert_allclose(fast.p, truth.p, rtol=1e-11, atol=1e-295)
    underflowed = (truth.p < 1e-295) & np.isfinite(truth.log_p)
    np.testing.assert_allclose(fast.log_p[underflowed], truth.log_p[underflowed], rtol=1e-9)
    return truth


def test_the_known_steps():
    for record in STEPS:
        p = cb.solve(cb.Step.from_record(record), "fast").p
        np.testing.assert_allclose(p, record["expected"], rtol=1e-11, atol=1e-295, err_msg=record["id"])


@pytest.mark.parametrize("family", FAMILIES)
@given(SEEDS)
def test_random_steps(family, seed):
    assert_agree(random_step(seed, family=family))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=12)
@given(SEEDS)
def test_bounds_that_are_only_just_active(family, seed):
    assert_agree(just_active(random_step(seed, family=family, domain="plain"), seed))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_thousand_arms(family):
    for seed, domain in enumerate(DOMAINS[: 2 if "clique" in family else None]):
        assert_agree(random_step(seed, 1000, family, domain))


def test_the_conic_answer_is_close_on_99_of_100_random_steps():
    solutions = [cb.solve(random_step(seed, arms=10)) for seed in range(400)]
    assert np.mean([np.abs(solution.conic_p - solution.p).max() < 1e-3 for solution in solutions]) >= 0.99


@pytest.mark.parametrize("engine", ["oracle", "fast"])
@settings(max_examples=25)
@given(SEEDS)
def test_a_batch_gives_each_row_its_own_answer(engine, seed):
    step, rng = random_step(seed, arms=5), np.random.default_rng(seed)
    losses, factors = rng.permuted(np.tile(step.losses, (2, 3, 1)), axis=-1), rng.uniform(1, 2, (2, 3, 1))
    batch = cb.solve(cb.Step(losses, factors * step.regularizer, step.domain, step.previous), engine)
    for index in np.ndindex(2, 3):
        alone = cb.Step(losses[index], factors[index].item() * step.regularizer, step.domain, step.previous)
        np.testing.assert_allclose(batch.p[index], cb.solve(alone).p, rtol=1e-11, atol=1e-295)


def test_what_the_caps_leave_over_is_exact():
    p = cb.solve(cb.Step([0, 0, 0, 50], cb.Shannon(), cb.Simplex(upper=1 / 3)), "fast").p
    assert p[3] == pytest.approx(float(1 - 3 * Fraction(1 / 3)), rel=1e-11, abs=0)


@pytest.mark.parametrize("seed", [276, 718, 846, 2781])
def test_cliques_whose_caps_alone_make_up_the_total(seed):
    assert_agree(random_step(seed))


def test_two_nearly_equal_terms_far_below_the_doubles():
    assert_agree(cb.Step([0, 1e9, 3e11], cb.Shannon(800) + cb.Tsallis(0.999, 13)))
    assert_agree(cb.Step([0, 1e9, 3e11], cb.Shannon(800) + cb.Tsallis(0.999, 13) + cb.CliqueBarrier([[0, 1, 2]])))


def test_a_capped_mirror_step_from_a_tiny_point():
    assert_agree(cb.Step([0, 0], cb.Tsallis(0.001, [51, 145]), cb.Simplex(upper=[0.6, 0.55]), [1e-23, 0.02]))


def test_a_step_without_a_kernel_points_to_the_oracle():
    mixed = cb.CliqueBarrier([[0, 1], [2]]) + cb.TsallisShannon([[0], [1, 2]], 2)
    with pytest.raises(cb.UnsupportedError, match=r"different partitions.*oracle"):
        cb.solve(cb.Step([0, 1, 2], mixed), "fast")


def test_the_rounding_of_summed_squares_does_not_reach_a_tiny_arm():
    previous = [0.0002053429178300725, 0.8245808393800609, 5.46612523457035e-12, 0.1752137138541638, 1.0384247897759e-7]
    step = cb.Step(np.zeros(5), cb.Euclidean(96.82996127183802) + cb.Euclidean(0.49637261427879), previous=previous)
    lack = (1 - sum(map(Fraction, previous))) / 5  # the projection shares it equally
    expected = [float(Fraction(p) + lack) for p in previous]
    assert cb.solve(step, "fast").p == pytest.approx(expected, rel=1e-11, abs=0)
