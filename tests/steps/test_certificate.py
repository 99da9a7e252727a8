"""The certificates never vouch for a wrong point."""

import math
from fractions import Fraction

import numpy as np
import pytest
from conftest import STEPS
from flint import arb
from hypothesis import given
from hypothesis import strategies as st

import cvxbandits as cb
from cvxbandits.problem.balls import balls, precision, rounded_ends
from cvxbandits.proof.certify import certify
from cvxbandits.proof.exact import Exact
from cvxbandits.proof.program import Program
from cvxbandits.solvers.separable import certify_logarithms

SEPARABLE = [record for record in STEPS if "clique" not in record["id"] and min(record["expected"]) > 1e-300]


@pytest.mark.parametrize("error", [1e-15, 1e-12, 1e-9, 1e-7, 1e-3, 1])
def test_the_separable_certificate_corrects_a_wrong_point_or_rejects_it(error):
    rng, accepted = np.random.default_rng(0), 0
    for record in SEPARABLE:
        step = cb.Step.from_record(record).row()
        with np.errstate(all="ignore"):
            proof = certify_logarithms(step, np.log(record["expected"]) + error * rng.standard_normal(step.arms))
        assert proof is None or proof[0].tolist() == record["expected"], record["id"]
        accepted += proof is not None
    assert accepted > 120 if error < 1e-14 else accepted < 20 if error > 1e-8 else accepted


@pytest.mark.parametrize("error", [1e-13, 1e-9, 1e-4])
def test_the_general_certificate_encloses_the_truth_and_rejects_a_reach_that_does_not(error):
    rng, enclosed = np.random.default_rng(0), 0
    for record in STEPS:
        step, truth = cb.Step.from_record(record).row(), np.array(record["expected"])
        lower, upper = step.domain.bounds(step.arms)
        point = truth + np.where(truth > (lower + upper) / 2, -1, 1) * truth * error * rng.uniform(0.5, 1, step.arms)
        with precision(256), np.errstate(all="ignore"):
            program = Program(step)
            program.choose_basis(balls(np.minimum(point - lower, upper - point)))
            x, duals = program.completed(balls(point)), balls(np.zeros(step.arms))
            distance = np.abs(x.astype(float) - truth).max()
            assert distance < 1e-15 or certify(program, x, duals, arb(distance / 2)).enclosure is None
            enclosure = certify(program, x, duals, arb(error**0.5)).enclosure
            if enclosure is not None:
                low, high = rounded_ends(enclosure)
                assert ((low <= truth) & (truth <= high)).all(), record["id"]
                enclosed += 1
    assert enclosed > 80


@given(st.integers(-(2**60), 2**60), st.integers(-1140, 900))
def test_python_flint_rounds_a_ball_to_the_nearest_double(mantissa, exponent):
    with precision(128):
        assert float(arb(mantissa) * arb(2) ** exponent) == float(mantissa * Fraction(2) ** exponent)


@given(st.integers(2, 300), st.floats(0, 12), st.integers(0, 10**6))
def test_the_floor_on_the_tsallis_shannon_hessian_holds_at_the_smallest_alpha(size, spread, seed):
    rng = np.random.default_rng(seed)
    p = np.exp(-spread * (np.arange(size) > 0) * rng.uniform(0.9, 1, size)) * rng.uniform(0.01, 1)
    term = cb.TsallisShannon([list(range(size))], 1 + math.log(size) ** 2 / 4)
    scale = term.hessian_floor(p, p).diagonal ** -0.5
    assert np.linalg.eigvalsh(term.hessian(p).dense() * np.outer(scale, scale)).min() >= 1


@pytest.mark.parametrize(
    "term",
    [
        cb.Shannon(2),
        cb.Tsallis(0.3),
        cb.Tsallis(),
        cb.LogBarrier([1, 2, 3, 4]),
        cb.Euclidean(),
        cb.CliqueBarrier([[0, 3, 2], [1]]),
        cb.TsallisShannon([[0, 3, 2], [1]], 2),
    ],
    ids=repr,
)
def test_derivatives_agree_with_differences(term):
    p, h = np.array([0.1, 0.2, 0.3, 0.4]), 1e-6 * np.eye(4)
    assert term.gradient(p) == pytest.approx([(term.value(p + d) - term.value(p - d)) / 2e-6 for d in h], rel=1e-7)
    differences = np.array([(term.gradient(p + d) - term.gradient(p - d)) / 2e-6 for d in h])
    assert term.hessian(p).dense() == pytest.approx(differences, rel=1e-6, abs=1e-8)


def test_exact_numbers_see_identities_and_nothing_else():
    assert Exact(0.75).log() - Exact(0.25).log() == Exact(6).log() - Exact(2).log()
    assert Exact(0.75).log() != Exact(math.nextafter(0.75, 1)).log()
    assert Exact(0.1) + 0.2 != 0.1 + 0.2
    assert Exact(2).sqrt() != math.sqrt(2)
