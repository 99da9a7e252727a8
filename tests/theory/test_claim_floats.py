"""A refutation is proved only if no float took part, and a float needs a margin."""

from decimal import Decimal
from fractions import Fraction
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from tight_claims import RATES, tight

import cvxbandits as cb
from cvxbandits import theory

ENTROPY = cb.Shannon()
STEP = cb.Step([0, 1], ENTROPY, previous=[0.5, 0.5])


@pytest.mark.parametrize("rate", RATES)
def test_tight_claims_stand_and_fall_with_a_constant_five_percent_smaller(rate):
    for name, (claim, regularizer, options) in tight(RATES[rate], 1).items():
        assert not cb.refute(claim, regularizer, tries=40, **options).refuted, name
    for name, (claim, regularizer, options) in tight(RATES[rate], 0.95).items():
        found = cb.refute(claim, regularizer, tries=600, **options)
        assert found.refuted and not found.proved and "proved" not in str(found), name


def prod(s, short_by=0):
    x, c = s.eta * s.losses, (-s.eta - np.log(1 - s.eta)) / s.eta**2
    return x - np.log(1 + x), (c - short_by) * x**2


@pytest.mark.parametrize("eta", ["5e-4", "1/2000", Fraction(1, 2000), Decimal("0.0005")])
def test_exact_constants_prove_a_violation_that_doubles_cannot_see(eta):
    options = {"constants": {"eta": eta}, "losses": (-1, 1), "tries": 100}
    assert not cb.refute(prod, ENTROPY, **options).refuted
    found = cb.refute(lambda s: prod(s, Fraction(1, 10**30)), ENTROPY, **options)
    assert found.proved is True and str(found).endswith(", proved")
    assert found.excess == pytest.approx(1e-30 / 2000**2, rel=1e-9, abs=0)


def test_a_violation_that_doubles_cannot_see():
    assert cb.refute(lambda s: (s.p.sum() + Fraction(1, 10**40), 1), ENTROPY).excess == pytest.approx(
        1e-40, rel=1e-9, abs=0
    )
    found = cb.refute(lambda s: (s.p.sum() + s.losses[0] ** 3, 1 + 2**30 * s.losses[0] ** 4), ENTROPY)
    assert found.proved
    assert 0 < found.losses[0] < 2**-30


def test_a_float_needs_a_relative_margin():
    assert not theory.evaluate(lambda s: (s.p.sum(), 1 - 0.9e-9), STEP).violated
    found = theory.evaluate(lambda s: (s.p.sum(), 1 - 1.1e-9), STEP)
    assert (found.violated, found.proved, found.floats) == (True, False, {1 - 1.1e-9})


def test_a_number_below_the_doubles():
    assert not cb.refute(lambda s: (np.exp(-800 * s.p.sum()), np.exp(-800)), ENTROPY, tries=20).refuted
    found = cb.refute(lambda s: (np.exp(-800 * s.p.sum()), 0), ENTROPY, tries=20)
    assert str(found).endswith("left 3.66787e-348 > right 0, proved")


def rises(s):
    return s.p[0], s.previous[0]


WITH_A_FLOAT = {
    "a factor": (lambda s: (0.9 * s.p[0], s.previous[0]), ENTROPY, {}, 0.9),
    "a whole float": (lambda s: (s.p[0] * (1 + 1e-17), s.previous[0]), ENTROPY, {}, 1.0),
    "a side": (lambda s: (s.p[0], 0.5), ENTROPY, {}, 0.5),
    "single precision": (lambda s: (s.p[0], np.float32(0.1)), ENTROPY, {}, 0.10000000149011612),
    "an exponent": (lambda s: (s.p[0] ** 0.5, s.previous[0]), ENTROPY, {}, 0.5),
    "a branch": (lambda s: (int(s.p[0] > 0.3), 0), ENTROPY, {}, 0.3),
    "an array": (lambda s: (np.array([0.7, 0, 0]).dot(s.p), s.previous[0]), ENTROPY, {}, 0.7),
    "a plain array of objects": (lambda s: (np.array([s.p[0], 0.1]).sum(), 1), ENTROPY, {}, 0.1),
    "a point": (lambda s: (s.divergence([0.1, 0.9, 0], s.p), 1), ENTROPY, {}, 0.9),
    "a constant": (lambda s: (s.p[0], s.c), ENTROPY, {"constants": {"c": 0.25}}, 0.25),
    "a weight": (rises, ENTROPY / 3, {}, 1 / 3),
    "one arm's weight": (rises, cb.Shannon([1, 0.1, 1]) + cb.LogBarrier(), {}, 0.1),
    "a term's exponent": (rises, cb.Tsallis(1 / 3), {}, 1 / 3),
    "a matrix": (rises, cb.Quadratic([[1, 0.1], [0.1, 1]]), {"arms": 2}, 0.1),
    "a constant in cvxpy": (rises, cb.CustomRegularizer(lambda p: -0.3 * cp.sum(cp.entr(p))), {}, -0.3),
    "an exponent in cvxpy": (rises, cb.CustomRegularizer(lambda p: -cp.sum(cp.power(p, 0.3, approx=False))), {}, 0.3),
    "a floor": (rises, ENTROPY, {"domain": cb.Simplex(lower=0.1)}, 0.1),
    "a range": (rises, ENTROPY, {"losses": (0, 0.1)}, 0.1),
    "a range that rounds to 1": (rises, ENTROPY, {"losses": (0, 1 - 1e-17)}, 1.0),
    "a point of a scaled term": (lambda s: ((ENTROPY / s.p[0]).gradient(np.ones(3)), 0), ENTROPY, {}, 1.0),
    "a range by previous": (rises, ENTROPY, {"losses": lambda p: (0, 0.1 / p)}, 0.1),
    "inner losses": (lambda s: (s.step([0, 0.1, 0.1])[0], s.previous[0]), ENTROPY, {}, 0.1),
    "an inner weight": (lambda s: (s.step(s.losses, ENTROPY / 3)[0], s.previous[0]), ENTROPY, {}, 1 / 3),
    "under a ball": (lambda s: (s.step(s.losses, s.p[1] * (ENTROPY / 3))[0], s.previous[0]), ENTROPY, {}, 1 / 3),
}


@pytest.mark.parametrize(("claim", "regularizer", "options", "value"), WITH_A_FLOAT.values(), ids=WITH_A_FLOAT)
def test_a_float_is_named_and_nothing_is_called_proved(claim, regularizer, options, value):
    found = cb.refute(claim, regularizer, tries=100, **options)
    assert found.refuted and found.proved is False
    assert value in found.floats
    assert repr(value) in str(found) and "proved" not in str(found)


@pytest.mark.parametrize(
    "regularizer", [cb.Tsallis(0.5) / 4 + cb.LogBarrier(), cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))]
)
def test_a_step_with_short_numbers_has_no_floats(regularizer):
    assert cb.refute(rises, regularizer, losses=lambda p: (0, 1 / p), domain=cb.Simplex(lower=1 / 8)).proved


def test_a_scaled_regularizer_notes_the_doubles_that_it_works_out():
    """Both sides are 6 ln 2/η, and the left one takes ln 2 as a double."""

    def identity(s):
        value, exact = (ENTROPY / s.eta).value(np.array([2, 2, 2])), 6 * np.log(2 + 0 * s.eta) / s.eta
        return [value, exact], [exact, value]

    assert not cb.refute(identity, ENTROPY, constants={"eta": "1/3"}, tries=20).refuted


def test_a_range_is_taken_as_it_was_typed():
    def at_least_tiny(s):
        return np.exp(-800 * s.p.sum()), s.losses.min()

    assert not cb.refute(at_least_tiny, ENTROPY, losses=(np.exp(-800), 1), tries=100).refuted
    assert cb.refute(at_least_tiny, ENTROPY, losses=(0, 1), tries=100).proved

    tenth = Fraction(1, 10)  # the nearest double is above it
    found = cb.refute(lambda s: (s.losses[0], tenth), ENTROPY, losses=(0, tenth), tries=100)
    assert not found.refuted and found.ratio == pytest.approx(1)
    assert cb.refute(rises, ENTROPY, losses=(0, tenth)).proved


def test_evaluate_counts_the_floats_of_its_step():
    assert theory.evaluate(rises, STEP).proved
    assert theory.evaluate(rises, cb.Step([0, 0.1], ENTROPY, previous=[0.3, 0.7])).floats == {0.1, 0.3, 0.7}


@pytest.mark.parametrize(
    "constants",
    [["eta"], {"p": 1}, {"step": 1}, {"_step": 1}]
    + [{"eta": value} for value in ("small", "1/0", "1e999", "1e-999999999", "nan", np.inf, None, True, [1])],
)
def test_bad_constants(constants):
    with pytest.raises(cb.InputError, match="constants: "):
        cb.refute(rises, ENTROPY, constants=constants)


@pytest.mark.parametrize("judge", [partial(cb.refute, regularizer=ENTROPY), partial(theory.evaluate, step=STEP)])
def test_a_forgotten_constant_is_named_with_the_remedy(judge):
    with pytest.raises(cb.InputError, match=r'no `s\.eta`.* constants=\{"eta": .* has .*previous, rate, step'):
        judge(prod, constants={"rate": "1/2"})


def test_a_missing_attribute_of_something_else_is_not_called_a_constant():
    with pytest.raises(AttributeError, match="eta"):
        cb.refute(lambda s: (s.p.eta, 1), ENTROPY)
