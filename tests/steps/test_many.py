"""The proof for many steps at once. Expected values come from mpmath, and from the oracle's last-bit proofs."""

import operator

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_steps import random_step
from random_wide import wide_step

import cvxbandits as cb
from cvxbandits.oracle.many import NEGLIGIBLE, enclosures
from cvxbandits.oracle.search import prove_near
from cvxbandits.proof.double_balls import DoubleBalls
from cvxbandits.proof.many import Claim, Slopes, applies, enclose

OPERATIONS = {
    "add": (operator.add, operator.add),
    "subtract": (operator.sub, operator.sub),
    "multiply": (operator.mul, operator.mul),
    "divide": (operator.truediv, operator.truediv),
    "power": (operator.pow, operator.pow),
    "log": (lambda a, b: np.log(a), lambda a, b: mpmath.log(a)),
    "exp": (lambda a, b: np.exp(a), lambda a, b: mpmath.exp(a)),
}


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"), mpmath.workprec(2300):
        yield


def random_balls(rng, size=200):
    kinds = [10.0 ** rng.uniform(-323, 308, size), rng.uniform(0, 3, size), 1 + 1e-9 * rng.standard_normal(size)]
    mid = np.choose(rng.integers(4, size=size), [*kinds, rng.uniform(0, 900, size)]) * rng.choice([1, 1, -1], size)
    return DoubleBalls(mid, abs(mid) * rng.choice([0, 0, 1e-16, 1e-3, 0.9, 1.5], size))


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_ball_holds_the_exact_result_at_both_ends_of_its_operands(name):
    rng, (ours, exact) = np.random.default_rng(0), OPERATIONS[name]
    a, b = random_balls(rng), random_balls(rng)
    result = ours(a, b)
    finite = np.flatnonzero(np.isfinite(result.radius))
    assert len(finite) > 20
    with mpmath.workprec(200):
        for k in finite:
            for left, right in [(-1, -1), (-1, 1), (1, -1), (1, 1)]:
                x = mpmath.mpf(a.mid[k]) + left * mpmath.mpf(a.radius[k])
                value = exact(x, mpmath.mpf(b.mid[k]) + right * mpmath.mpf(b.radius[k]))
                assert isinstance(value, mpmath.mpf)
                assert abs(value - result.mid[k]) <= result.radius[k]


def test_a_ball_across_a_pole_or_an_overflow_is_never_positive():
    across, huge = DoubleBalls(1.0, 2.0), DoubleBalls(1e308)
    for ball in [
        1 / across,
        np.log(across) + 9,
        np.exp(across),
        huge + huge,
        huge * 9 - huge,
        np.exp(DoubleBalls(710)),
    ]:
        assert not ball.positive


def test_a_sum_holds_what_rounding_loses():
    total = DoubleBalls([1.0] + [2.0**-54] * 6 + [-1.0]).sum()
    assert abs(total.mid - 6 * 2.0**-54) <= total.radius


def test_the_logarithm_of_an_exponential_survives_its_underflow():
    assert np.log(np.exp(DoubleBalls(-5000.0))).mid == -5000


def as_batch(step):
    fields = {key: getattr(step, key) for key in ("losses", "previous", "log_previous")}
    return step.replaced(**{key: value[None] for key, value in fields.items() if value is not None})


def enclosed_cases():
    for seed in range(300):
        try:
            step = (random_step if seed % 2 else wide_step)(seed)
            if applies(step) and step.losses.max() < np.inf:
                near = cb.solve(step, "fast")
                yield as_batch(step), prove_near(step, near.log_p, near.p)[0][None]
        except cb.InputError:
            continue


def test_an_enclosure_holds_the_minimiser_whatever_it_starts_from():
    rng, narrow, cases = np.random.default_rng(0), 0, list(enclosed_cases())
    for step, truth in cases:
        for error in (0, 1e-13, 1e-9, 1e-2):
            p = truth * (1 + error * rng.standard_normal(truth.shape))
            low, high = enclosures(step, p, np.log(p))
            assert np.isnan(low).all() or ((low <= truth) & (truth <= high)).all()
            narrow += not error and (high - low <= 1e-11 * abs(truth) + 2 * NEGLIGIBLE).all()
    assert narrow > len(cases) / 2 > 50


@pytest.mark.parametrize(("error", "right"), [(0, True), (1e-11, False), (-1e-11, False)])
def test_the_logarithm_of_an_entry_that_underflows_is_proved_too(error, right):
    step, log_p = cb.Step([[0.0, 5000.0]], cb.Shannon()), np.array([[0, -5000 * (1 + error)]])
    assert np.isfinite(enclosures(step, np.array([[1.0, 0.0]]), log_p)).all() == right


def test_a_barrier_that_only_some_rows_have_still_bounds_them():
    """The first row's slope x + 1 − 2/x is 0 at 1, and also at −2, where the barrier is not defined."""
    barrier = cb.Euclidean() + cb.LogBarrier([[2.0], [0.0]])
    claim = Claim(np.zeros((2, 1)), np.array([[-2.1], [-1.1]]), np.array([[-1.9], [-0.9]]))
    low, _ = enclose(Slopes(cb.Step([[1.0], [1.0]], barrier, cb.Box(None, None))), claim, claim)
    assert np.isnan(low[:, 0]).tolist() == [True, False]


def claims_around(slopes, short, over, width=1e-9):
    """Entropy of weight 1 answers the multiplier λ with exp(λ − 1 − loss)."""
    answers = [np.exp(multiplier - 1 - slopes.step.losses) for multiplier in (short, over)]
    return [
        Claim(np.array([[m]]), p * (1 - width), p * (1 + width)) for m, p in zip((short, over), answers, strict=True)
    ]


SOFTMAX = Slopes(cb.Step([[0.0, 1.0]], cb.Shannon()))
MULTIPLIER = 1 - np.log(1 + np.exp(-1))


def test_true_claims_are_accepted():
    low, high = enclose(SOFTMAX, *claims_around(SOFTMAX, MULTIPLIER - 1e-6, MULTIPLIER + 1e-6))
    assert low[0, 1] < 1 / (1 + np.e) < high[0, 1] < low[0, 1] + 1e-6


@pytest.mark.parametrize("shifts", [(1e-6, 2e-6), (-2e-6, -1e-6)])
def test_multipliers_on_one_side_are_refused(shifts):
    assert np.isnan(enclose(SOFTMAX, *claims_around(SOFTMAX, *(MULTIPLIER + shift for shift in shifts)))).all()


@given(st.integers(0, 1), st.integers(0, 1), st.sampled_from([1 - 1e-8, 1 + 1e-8]))
def test_an_interval_beside_its_answer_is_refused(which, arm, factor):
    claims = claims_around(SOFTMAX, MULTIPLIER - 1e-6, MULTIPLIER + 1e-6)
    for end in claims[which][1:]:
        end[0, arm] *= factor
    assert np.isnan(enclose(SOFTMAX, *claims)).all()


@pytest.mark.parametrize(
    ("loss", "multiplier", "low", "high"),
    [(-0.5, 0.25, 0.74, 0.76), (-3, 0, 2.9, 3.1), (3, 0, -3.1, -2.9)],
    ids=["a multiplier on a box", "above the cap", "below the floor"],
)
def test_false_claims_on_a_box_are_refused(loss, multiplier, low, high):
    claim = Claim(*np.array([multiplier, low, high], dtype=float)[:, None, None])
    assert np.isnan(enclose(Slopes(cb.Step([[loss]], cb.Euclidean(), cb.Box())), claim, claim)).all()
