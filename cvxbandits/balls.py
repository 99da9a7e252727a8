"""Balls and fractions on NumPy object arrays.

A ball is a midpoint and a radius, and every operation on balls encloses the exact result. A
comparison of balls is true only if it holds for all their points.
"""

import threading
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb, ctx, fmpq, fmpq_mat

from cvxbandits.validation import Array

balls = np.frompyfunc(arb, 1, 1)
midpoints = np.frompyfunc(arb.mid, 1, 1)
lower_ends = np.frompyfunc(arb.lower, 1, 1)
upper_ends = np.frompyfunc(arb.upper, 1, 1)
ZERO = arb(0)
EXACT_BITS = 2200  # enough to add any doubles without rounding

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
    low, high = (np.fromiter(map(float, map(end, listed)), float, len(listed)) for end in (arb.lower, arb.upper))
    return low, high


def rational(value: float | Fraction | fmpq | arb) -> fmpq:
    """The exact value of a double or a fraction, or the midpoint of a ball."""
    if isinstance(value, fmpq):
        return value
    return value.mid().fmpq() if isinstance(value, arb) else fmpq(*value.as_integer_ratio())


def fraction(value: float | Fraction | fmpq | arb) -> Fraction:
    """`rational` as Python's own fraction, which is slower but can be compared with doubles."""
    exact = rational(value)
    return Fraction(int(exact.p), int(exact.q))


rationals: Any = np.frompyfunc(rational, 1, 1)
fractions: Any = np.frompyfunc(fraction, 1, 1)


def around(values: Array) -> Array:
    """`balls` for an array that may hold fractions beside its doubles."""
    if values.dtype != object:
        return balls(values)
    return balls([value if isinstance(value, float) else rational(value) for value in values])


def product(matrix: Array, vector: Array) -> Array:
    """matrix · vector. For fractions flint is far quicker, since it reduces each sum only once."""
    if not (matrix.size and isinstance(vector[0], fmpq)):
        return matrix.dot(vector)
    return np.array((fmpq_mat(matrix.tolist()) * fmpq_mat(vector[:, None].tolist())).entries())


def nearest_double(value: fmpq) -> float:
    return int(value.p) / int(value.q)  # Python rounds this correctly, ties to even
