"""Balls and fractions on NumPy object arrays.

A ball is a midpoint and a radius, and every operation on balls encloses the exact result. A
comparison of balls is true only if it holds for all their points.
"""

import math
import threading
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits.validation import Array


def _of_any_number(method: Callable[[arb], Any]) -> Callable[[Any], Any]:
    """python-flint does not check the type in `arb.method(x)`, and would read a fraction's memory as a ball."""
    return lambda x: method(x if type(x) is arb else arb(x))


_lower, _upper, _is_finite = map(_of_any_number, (arb.lower, arb.upper, arb.is_finite))

balls = np.frompyfunc(arb, 1, 1)
midpoints = np.frompyfunc(_of_any_number(arb.mid), 1, 1)
radii = np.frompyfunc(_of_any_number(arb.rad), 1, 1)
lower_ends = np.frompyfunc(_lower, 1, 1)
upper_ends = np.frompyfunc(_upper, 1, 1)
least_sizes = np.frompyfunc(_of_any_number(arb.abs_lower), 1, 1)
greatest_sizes = np.frompyfunc(_of_any_number(arb.abs_upper), 1, 1)
unions = np.frompyfunc(lambda a, b: arb(a).union(b), 2, 1)
ZERO = arb(0)
INFINITY = arb.pos_inf()
EXACT_BITS = 2200  # enough to add any doubles without rounding

MOST_FACTORS = 4  # up to this exponent a power is a product, which is quicker and keeps exact numbers exact

_LOCK = threading.RLock()


class precision:
    """Work at this many bits. That is global state in python-flint, so threads take turns and it is put back."""

    def __init__(self, bits: int) -> None:
        self.bits = bits

    def __enter__(self) -> None:
        _LOCK.acquire()
        self.before, ctx.prec = ctx.prec, self.bits

    def __exit__(self, *error: object) -> None:
        ctx.prec = self.before
        _LOCK.release()


def rounded_ends(enclosure: Array) -> tuple[Array, Array]:
    """The doubles nearest to both ends of each ball. Where they agree, every point between rounds to them."""
    listed = enclosure.tolist()
    low, high = (np.fromiter(map(float, map(end, listed)), float, len(listed)) for end in (_lower, _upper))
    return low, high


def rational(value: float | Fraction | fmpq | arb) -> fmpq:
    """The exact value of a double or a fraction, or the midpoint of a ball."""
    if isinstance(value, fmpq):
        return value
    return value.mid().fmpq() if isinstance(value, arb) else fmpq(*value.as_integer_ratio())


def fraction(value: float | Fraction | fmpq | arb) -> Fraction:
    """The value that `rational` gives, as Python's own fraction. That is slower, but can be compared with doubles."""
    exact = rational(value)
    return Fraction(int(exact.p), int(exact.q))


rationals: Any = np.frompyfunc(rational, 1, 1)
fractions: Any = np.frompyfunc(fraction, 1, 1)


def around(values: Array) -> Array:
    """`balls` for an array that may hold fractions beside its doubles."""
    if values.dtype != object:
        return balls(values)
    return balls([value if isinstance(value, float) else rational(value) for value in values])


def power(z: Array, exponent: Fraction) -> Array:
    """z to an exact exponent, for doubles, balls or symbols. Only whole exponents take negative numbers.

    python-flint's own power of a ball around 0 is undefined. Here it holds the powers of the part that has any.
    """
    if z.dtype != object:
        return z ** float(exponent)
    kind = type(z.flat[0])
    if exponent.denominator == 1 and 0 <= exponent <= MOST_FACTORS:
        return math.prod([z] * (int(exponent) - 1), start=z) if exponent else np.full(z.shape, kind(1))
    exact = kind(rational(exponent))
    powers = z**exact
    if kind is arb and exponent > 0:
        for place in zip(*np.nonzero(~is_finite(powers)), strict=True):
            if z[place].contains(0):
                largest = z[place].abs_upper() ** exact
                powers[place] = largest.union(-largest if exponent.denominator == 1 else 0)
    return powers


def is_finite(enclosure: Array) -> Array:
    return np.fromiter(map(_is_finite, enclosure.flat), bool, enclosure.size).reshape(enclosure.shape)


def _least(a: Any, b: Any) -> Any:
    return a.min(b) if isinstance(a, arb) else min(a, b)


def _greatest(a: Any, b: Any) -> Any:
    return a.max(b) if isinstance(a, arb) else max(a, b)


# NumPy's minimum and maximum return one of their arguments, which is wrong for balls that overlap.
least: Any = np.frompyfunc(_least, 2, 1)
greatest: Any = np.frompyfunc(_greatest, 2, 1)


def nearest_double(value: fmpq) -> float:
    return int(value.p) / int(value.q)  # Python rounds this correctly, ties to even


def bits(ratio: arb) -> int:
    """About log₂ of the ratio, and at least 0."""
    if not ratio.is_finite():
        return 0
    mantissa, exponent = ratio.mid().man_exp()
    return max(int(mantissa.bit_length() + exponent), 0)
