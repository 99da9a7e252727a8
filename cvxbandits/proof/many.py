"""The certificate of rising slopes for many steps at once, to about 13 digits. docs/proofs.md has the argument."""

from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.domains import Box, Simplex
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
        if isinstance(step.domain, Simplex):
            self.costs = self.costs - step.losses.min(axis=-1, keepdims=True)
        if step.is_mirror:
            self.costs = self.costs - step.regularizer.gradient(step.anchor(DoubleBalls))  # type: ignore[arg-type]

    def at(self, x: Array) -> DoubleBalls:
        """At a kink, the middle of the slopes on its two sides."""
        exact: Any = DoubleBalls(x)
        parts: list[Any] = [np.sign(x) * term.weight if term.kinked else term.gradient(exact) for term in self.terms]
        return sum(parts, self.costs)


def applies(step: Step) -> bool:
    known = all(type(term) in (*SMOOTH, L1) for term in step.penalty.terms)
    kinked_divergence = step.is_mirror and any(term.kinked for term in step.regularizer.terms)
    return known and not kinked_divergence and type(step.domain) in (Simplex, Box)


def enclose(slopes: Slopes, short: Claim, over: Claim) -> tuple[Array, Array]:
    """Ends between which every minimiser lies. They are NaN in a row whose claims fail."""
    domain = slopes.step.domain
    if isinstance(domain, Simplex):
        sums = DoubleBalls(short.high).sum(), DoubleBalls(over.low).sum()
        proved = (domain.total - sums[0]).positive & (sums[1] - domain.total).positive
    else:
        proved = ((short.multiplier == 0) & (over.multiplier == 0))[..., 0]
    proved = proved & _holds(slopes, short) & _holds(slopes, over)
    ends = np.minimum(short.low, over.low), np.maximum(short.high, over.high)
    return np.where(proved[..., None], ends[0], np.nan), np.where(proved[..., None], ends[1], np.nan)


def _holds(slopes: Slopes, claim: Claim) -> Array:
    """Is each end on its bound, or else is the slope beyond it uphill?"""
    (lower, upper), (multiplier, low, high) = slopes.step.bounds(), claim
    above_low = (low == lower) | (multiplier - slopes.at(low)).positive
    below_high = (high == upper) | (slopes.at(high) - multiplier).positive
    return (above_low & below_high & (lower <= low) & (low <= high) & (high <= upper)).all(axis=-1)
