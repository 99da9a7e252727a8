"""Entries of a minimiser, such as e⁻¹⁰⁰⁰⁰, that are too small for an enclosure to tell them from 0.

At the minimiser every arm strictly between its bounds has the same slope, the multiplier of the total. By convexity an
arm's slope rises with its own entry. So an entry lies above any point with a lower slope, and below any with a higher.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import midpoints
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.validation import Array

SECANT_STEPS = 6  # an entropy's slope is straight in ln p, and then one is enough
GUARD_BITS = 32  # the ends keep this many bits clear of the rounding


def off_zero(step: Step, p: Array, costs: Array, psi: Regularizer) -> Array:
    """The enclosure `p`, with positive balls where that can be proved for those that reach down to a floor of 0.

    The objective is ⟨costs, p⟩ + ψ(p), on the domain of `step`.
    """
    lower, upper = step.bounds()
    tiny = np.flatnonzero((lower == 0) & ~(p > 0) & (p < upper) & step.penalty.steep(step.arms))
    free = (lower < p) & (p < upper) & (abs(p) > 0)
    if not (tiny.size and (free.any() or not step.domain.is_simplex)):
        return p
    largest = np.argmax(abs(midpoints(p)) * free)
    multiplier = (costs + psi.gradient(p))[largest] if step.domain.is_simplex else 0

    def excess_slope(arm: int, entry: arb) -> arb:
        return costs[arm] + psi.gradient(np.where(np.arange(step.arms) == arm, entry, p))[arm] - multiplier

    narrowed = p.copy()
    for arm in tiny.tolist():
        if (ball := _root(partial(excess_slope, arm), p[arm].upper())) is not None:
            narrowed[arm] = ball
    return narrowed


def _root(rising: Callable[[arb], arb], most: arb) -> arb | None:
    """A ball inside (0, most) at whose ends `rising` has opposite signs, by the secant method in the logarithm."""
    last, log = most.log().mid(), (2 * most.log()).mid()
    before = rising(last.exp())
    for _ in range(SECANT_STEPS):
        value = rising(log.exp())
        slope = ((value - before) / (log - last)).mid()
        last, before, log = log, value, (log - value / slope).mid()
        radius = 4 * value.rad() / slope + abs(log) * arb(2) ** (GUARD_BITS - ctx.prec)
        low, high = (log - radius).exp().mid(), (log + radius).exp().mid()
        if 0 < low < high < most and rising(low) < 0 < rising(high):
            return low.union(high)
    return None
