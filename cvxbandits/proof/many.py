"""The certificate of rising slopes for many steps at once, to about 13 digits. docs/proofs.md has the argument."""

from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import L1, ComplementShannon, Euclidean, LogBarrier, Shannon, Tsallis
from cvxbandits.proof.double_balls import DoubleBalls
from cvxbandits.validation import Array

SMOOTH = (Shannon, Tsallis, LogBarrier, Euclidean, ComplementShannon)  # their formulas take `DoubleBalls`


class Claim(NamedTuple):
    """In each row, the arms' answers to the multiplier lie between `low` and `high`."""

    multiplier: Array
    low: Array
    high: Array


class Slopes:
    """The slopes of a batch of steps. On the simplex the least loss is taken off each row, which changes no answer."""

    def __init__(self, step: Step) -> None:
        assert applies(step)
        self.step, self.terms = step, step.penalty.terms
        self.costs = DoubleBalls(step.losses)
        if step.domain.is_simplex:
            self.costs = self.costs - step.losses.min(axis=-1, keepdims=True)
        if step.is_mirror:
            self.costs = self.costs - step.regularizer.gradient(step.anchor(DoubleBalls))  # type: ignore[arg-type]

    def at(self, x: Array) -> DoubleBalls:
        """Each arm's slope at x. At a kink it is the middle of the slopes on the two sides."""
        return self._at(DoubleBalls(x), np.sign(x))

    def at_logarithm(self, log_x: Array) -> DoubleBalls:
        return self._at(np.exp(DoubleBalls(log_x)), 1.0)

    def _at(self, x: Any, sign: Any) -> DoubleBalls:
        parts: list[Any] = [sign * term.weight if term.kinked else term.gradient(x) for term in self.terms]
        return sum(parts, self.costs)


def applies(step: Step) -> bool:
    known = all(type(term) in (*SMOOTH, L1) for term in step.penalty.terms)
    kinked_divergence = step.is_mirror and any(term.kinked for term in step.regularizer.terms)
    return known and not kinked_divergence and step.domain.is_simplex_or_box


def enclose(slopes: Slopes, short: Claim, over: Claim) -> tuple[Array, Array]:
    """Ends between which every minimiser lies. They are NaN in a row whose claims fail."""
    domain = slopes.step.domain
    if domain.is_simplex:
        sums = DoubleBalls(short.high).sum(), DoubleBalls(over.low).sum()
        proved = (domain.total - sums[0]).positive & (sums[1] - domain.total).positive
    else:
        proved = ((short.multiplier == 0) & (over.multiplier == 0))[..., 0]
    proved = proved & _holds(slopes, short) & _holds(slopes, over) & _has_common_bounds(slopes)
    ends = np.minimum(short.low, over.low), np.maximum(short.high, over.high)
    return np.where(proved[..., None], ends[0], np.nan), np.where(proved[..., None], ends[1], np.nan)


def encloses_logarithms(slopes: Slopes, short: Claim, over: Claim, log_low: Array, log_high: Array) -> Array:
    """Which entries have their logarithm between these ends, even if they underflow? `enclose` must accept the row."""
    lower, upper = slopes.step.bounds()
    above_low = (np.minimum(short.multiplier, over.multiplier) - slopes.at_logarithm(log_low)).positive
    below_high = (slopes.at_logarithm(log_high) - np.maximum(short.multiplier, over.multiplier)).positive
    return above_low & below_high & (lower <= 0) & (np.minimum(upper, 1) - np.exp(DoubleBalls(log_high))).positive


def _has_common_bounds(slopes: Slopes) -> Array:
    """For each row, whether the batch's bounds are its own. They leave out a term with no weight in some row."""
    common = np.full(len(slopes.step.losses), True)
    for term in slopes.terms:
        weighted = np.broadcast_to(term.weight, slopes.step.losses.shape) > 0
        common &= (weighted == weighted.all(axis=0)).all(axis=-1)
    return common


def _holds(slopes: Slopes, claim: Claim) -> Array:
    """Is each end on its bound, or else is the slope beyond it uphill?"""
    (lower, upper), (multiplier, low, high) = slopes.step.bounds(), claim
    above_low = (low == lower) | (multiplier - slopes.at(low)).positive
    below_high = (high == upper) | (slopes.at(high) - multiplier).positive
    return (above_low & below_high & (lower <= low) & (low <= high) & (high <= upper)).all(axis=-1)
