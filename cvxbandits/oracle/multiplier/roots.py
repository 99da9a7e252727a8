"""Safeguarded Newton's method in ball arithmetic, whose exponents have no limit."""

from collections.abc import Callable
from typing import Any

from flint import arb, ctx

from cvxbandits.balls import INFINITY

STRAIGHT = 1e-6  # below this relative change a straight step is as good as one along a power law
MOST_ITERATIONS = 500  # only a safeguard: a root that is not yet accurate is refused by the proof


def positive_root(f: Callable[[arb], tuple[arb, arb, Any]], low: arb, high: arb, t: arb) -> arb:
    """The t > 0 between `low` and `high` at which a rising function is 0, to the precision in force, from a guess.

    `f` gives its value, its derivative, and the a for which t·f′ grows like t^a nearby. If a step along that law leaves
    the bracket, or is not half as long as the last, the bracket is halved in the logarithm.
    """
    tolerance, last, stride = arb(2) ** (-ctx.prec // 2), INFINITY, arb(1)
    for _ in range(MOST_ITERATIONS):
        if not low < t <= high:
            last, stride = INFINITY, stride * 4
            t = (low * high).sqrt() if low > 0 and high < INFINITY else _outwards(low, high, stride)
        value, derivative, exponent = f(t := t.mid())
        if not (value < 0 or value > 0):
            break
        low, high = (t, high) if value < 0 else (low, t)
        relative_step = (-value / (derivative * t)).mid()
        if abs(relative_step) < tolerance:
            return (t + t * relative_step).mid()
        if not high - low > t * tolerance * tolerance * 16:
            break
        is_straight = abs(relative_step) < STRAIGHT
        move = relative_step if is_straight or not exponent else ((exponent * relative_step).log1p() / exponent).mid()
        t = t + t * relative_step if is_straight else t * move.exp()
        t = t.mid() if abs(move) < last / 2 else arb.nan()  # NaN is outside the bracket, which is then halved
        last = abs(move)
    return t


def _outwards(low: arb, high: arb, stride: arb) -> arb:
    """The next trial in a bracket that is open towards 0 or ∞."""
    if low > 0:
        return low * stride.exp()
    return high / stride.exp() if high < INFINITY else arb(1)
