"""The formulas that the proofs trust: derivatives, floors under the Hessian, and exact numbers."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from flint import arb
from hypothesis import given, settings
from hypothesis import strategies as st

import cvxbandits as cb
from cvxbandits.balls import balls, power, precision, rationals
from cvxbandits.problem.squares import squares
from cvxbandits.proof.symbolic import Symbolic

MIX = np.array([[1, -0.5, 0], [0.25, 1, -2], [0, 3, 1]])
CUSTOM = [
    cb.CustomRegularizer(function)
    for function in [
        lambda p: cp.sum(cp.exp(9 * p)),
        lambda p: cp.sum((p - 0.4) ** 4),
        lambda p: cp.sum(p**1.5 + cp.inv_pos(p) - cp.entr(p)),
        lambda p: cp.sum(cp.rel_entr(p, 0.3)) + cp.sum(cp.kl_div(p[:2], p[2])),
        lambda p: cp.log_sum_exp(3 * p) + cp.sum(cp.logistic(MIX @ p)),
        lambda p: cp.exp(cp.sum_squares(p)) - cp.log(cp.sum(cp.sqrt(p))),
        lambda p: cp.sum(cp.huber(p, 0.5)) + cp.quad_over_lin(p, p[0] + 1),
        lambda p: cp.norm(MIX @ p) + cp.quad_form(p, MIX @ MIX.T),
        lambda p: cp.pnorm(MIX @ p, 1.5),
        lambda p: cp.square(cp.pnorm(p - 0.25, 3)),
        lambda p: -cp.pnorm(p, 0.5) - cp.pnorm(p, -1),
        lambda p: cp.square(cp.max(p)) + cp.sum(cp.abs(p - 0.35) ** 3),
    ]
]


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize(
    "term",
    [
        cb.Shannon() + cb.Tsallis(0.3) + cb.Euclidean(),
        cb.CliqueBarrier([[0, 2], [1]]),
        cb.TsallisShannon([[0, 2], [1]], 1.2),
        *CUSTOM,
    ],
)
@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([1, 1e-2, 1e-12]))
def test_a_floor_is_below_the_hessian_throughout_its_box(term, seed, width):
    """Along any direction, each piece counts with the least that its balls allow."""
    rng, term = np.random.default_rng(seed), term.for_arms(3)
    p = rng.uniform(0.1, 1, 3)
    lower, upper = p * (1 - 0.9 * width * rng.random(3)), p + width * rng.random(3)
    (diagonal, outers), hessian = term.hessian_floor(balls(lower), balls(upper)), term.hessian(p).dense()
    for d in [*np.linalg.eigh(hessian)[1].T, *rng.normal(size=(5, 3))]:
        pieces = [size * np.dot(entries, d[arms]).abs_lower() ** 2 for size, arms, entries in outers]
        floor = diagonal.dot(d * d) + sum(piece.lower() for piece in pieces if piece > 0)
        assert float(floor) <= d @ hessian @ d + 1e-9 * abs(hessian).max()


@pytest.mark.parametrize("term", CUSTOM)
def test_a_custom_terms_formulas_agree_with_cvxpy_and_with_differences(term):
    p, h, variable = np.array([0.2, 0.3, 0.6]), 1e-6 * np.eye(3), cp.Variable(3, nonneg=True)
    variable.value, term = p, term.for_arms(3)
    assert term.value(p) == pytest.approx(term.function(variable).value, rel=1e-13)
    assert term.gradient(p) == pytest.approx((term.value(p + h) - term.value(p - h)) / 2e-6, rel=1e-7)
    assert term.hessian(p).dense() == pytest.approx(
        (term.gradient(p + h) - term.gradient(p - h)) / 2e-6, rel=1e-6, abs=1e-7
    )
    assert term.gradient(balls(p)).astype(float) == pytest.approx(term.gradient(p), rel=1e-13)
    box = term.gradient(np.array([arb(x, 1e-3) for x in p]))
    assert all(map(arb.contains, box, term.gradient(p + 9e-4)))


@pytest.mark.parametrize("exponent", [Fraction(1, 2), Fraction(2), Fraction(5), Fraction(6)])
def test_a_power_of_a_ball_around_zero_holds_the_powers_of_its_points(exponent):
    (result,) = power(np.array([arb(1, 3)]), exponent)
    assert all(result.contains(x**exponent) for x in ([0, 4] if exponent < 1 else [-2, 0, 4]))


def test_only_a_semidefinite_matrix_is_a_sum_of_squares():
    assert len(squares(rationals(np.ones((3, 3))))) == 1
    assert squares(rationals(np.array([[0.0, 1], [1, 5]]))) is squares(rationals(np.array([[1.0, 2], [2, 1]]))) is None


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
    assert Symbolic(0.75).log() - Symbolic(0.25).log() == Symbolic(6).log() - Symbolic(2).log()
    assert Symbolic(0.75).log() != Symbolic(math.nextafter(0.75, 1)).log()
    assert Symbolic(0.1) + 0.2 != 0.1 + 0.2
    assert Symbolic(2).sqrt() != math.sqrt(2)
