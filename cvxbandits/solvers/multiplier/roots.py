"""Safeguarded Newton's method in ball arithmetic, whose exponents have no limit."""

from collections.abc import Callable
from typing import Any

from flint import arb, ctx

INFINITY = arb.pos_inf()
STRAIGHT = 1e-6  # below this relative change a straight step is as good as one along a power law
MOST_ITERATIONS = 500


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
        pull = (-value / (derivative * t)).mid()
        if abs(pull) < tolerance:
            return (t + t * pull).mid()
        if not high - low > t * tolerance * tolerance * 16:
            break
        move = pull if abs(pull) < STRAIGHT or not exponent else ((exponent * pull).log1p() / exponent).mid()
        t = t + t * pull if abs(pull) < STRAIGHT else t * move.exp()
        t, last = t.mid() if abs(move) < last / 2 else arb.nan(), abs(move)
    return t


def _outwards(low: arb, high: arb, stride: arb) -> arb:
    return low * stride.exp() if low > 0 else high / stride.exp() if high < INFINITY else arb(1)
