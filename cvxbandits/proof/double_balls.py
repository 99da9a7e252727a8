"""Balls whose midpoints and radii are arrays of doubles, so that one NumPy call serves many steps.

They give about 14 digits. Nothing is assumed of the machine but that +, −, × and / round correctly: a maths library
promises no error bound, so ln and exp are summed here. A ball that is undefined or overflows has a radius of NaN or ∞,
and is never `positive`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from cvxbandits.validation import Array

ROUNDOFF = 2.0**-53  # u, the relative error of one operation
UNDERFLOW = 2.0**-1022  # far more than a few operations lose below the normal doubles
OUTWARD = 1 + 32 * ROUNDOFF  # for the roundings in working out a radius
LN_2 = 0.6931471805599453


class DoubleBalls(NDArrayOperatorsMixin):
    """All numbers within `radius` of `mid`. The terms' formulas take it as they take an object array of balls."""

    dtype = np.dtype(object)

    def __init__(self, mid: Any, radius: Any = 0.0) -> None:
        self.mid, self.radius = np.asarray(mid, dtype=float), radius
        self._log: DoubleBalls | None = None  # known where the number itself may have underflowed

    @property
    def flat(self) -> list[DoubleBalls]:
        """`like` asks this for the kind of number."""
        return [self]

    @property
    def positive(self) -> Array:
        return self.mid > self.radius

    def sum(self) -> DoubleBalls:
        """Along the last axis. In any order, n additions lose less than 2nu times the sum of the sizes."""
        spread = np.broadcast_to(self.radius, self.mid.shape).sum(axis=-1)
        lost = 2 * self.mid.shape[-1] * ROUNDOFF * (abs(self.mid).sum(axis=-1) + spread)
        return _rounded(self.mid.sum(axis=-1), spread + lost)

    def __array_ufunc__(self, function: np.ufunc, method: str, *operands: Any) -> Any:  # type: ignore[override]
        return _OPERATIONS[function](*map(_ball, operands))

    def __array_function__(self, function: Any, types: Any, operands: Any, keywords: Any) -> DoubleBalls:
        return _OPERATIONS[function](*map(_ball, operands))


def _ball(value: Any) -> DoubleBalls:
    return value if isinstance(value, DoubleBalls) else DoubleBalls(value)


def _rounded(mid: Array, radius: Array) -> DoubleBalls:
    """The ball around a result that was rounded once."""
    return DoubleBalls(mid, (radius + ROUNDOFF * abs(mid)) * OUTWARD + UNDERFLOW)


def _product(a: DoubleBalls, b: DoubleBalls) -> DoubleBalls:
    return _rounded(a.mid * b.mid, abs(a.mid) * b.radius + a.radius * (abs(b.mid) + b.radius))


def _quotient(a: DoubleBalls, b: DoubleBalls) -> DoubleBalls:
    mid = a.mid / b.mid
    spread = a.radius + (abs(mid) + UNDERFLOW) * b.radius + UNDERFLOW
    return _rounded(mid, spread / _above_zero(abs(b.mid) - b.radius))


def _log(x: DoubleBalls) -> DoubleBalls:
    """ln x = k ln 2 + 2(z + z³/3 + …), where x = 2ᵏm with m within a factor √2 of 1, and z = (m − 1)/(m + 1).

    The series is off by at most 5u of itself, and k ln 2 by 2u of itself. They are at most once and twice |ln x|.
    """
    if x._log is not None:
        return x._log
    m, k = np.frexp(x.mid)
    low = m < math.sqrt(0.5)
    m, k = m + m * low, k - low
    z = (m - 1) / (m + 1)
    mid = k * LN_2 + 2 * z * np.polyval([1 / n for n in range(21, 0, -2)], z * z)
    return _rounded(mid, 10 * ROUNDOFF * abs(mid) + x.radius / _above_zero(x.mid - x.radius))


def _exp(x: DoubleBalls) -> DoubleBalls:
    """eˣ = 2ᵏ(1 + r + r²/2 + …), where x = k ln 2 + r with |r| < 0.35.

    r is off by at most (2|x| + 2)u, and the series by 6u of itself. A radius ρ < 1 adds a factor of at most 1 + 2ρ.
    """
    within = np.clip(x.mid, -800, 800)  # beyond that it is 0 or ∞ in any case
    k = np.rint(np.nan_to_num(within) / LN_2)
    mid = np.ldexp(np.polyval([1 / math.factorial(n) for n in range(14, -1, -1)], within - k * LN_2), k.astype(int))
    result = _rounded(mid, mid * ((8 + 3 * abs(within)) * ROUNDOFF + np.where(x.radius < 1, 2 * x.radius, np.nan)))
    result._log = x
    return result


def _above_zero(values: Array) -> Array:
    return np.where(values > 0, values, np.nan)


_OPERATIONS: dict[Any, Any] = {
    np.negative: lambda x: DoubleBalls(-x.mid, x.radius),
    np.add: lambda a, b: _rounded(a.mid + b.mid, a.radius + b.radius),
    np.subtract: lambda a, b: _rounded(a.mid - b.mid, a.radius + b.radius),
    np.multiply: _product,
    np.divide: _quotient,
    np.log: _log,
    np.exp: _exp,
    np.power: lambda x, exponent: _exp(_log(x) * exponent),
    np.where: lambda test, a, b: DoubleBalls(np.where(test.mid, a.mid, b.mid), np.where(test.mid, a.radius, b.radius)),
    np.full_like: lambda x, value: DoubleBalls(np.full_like(x.mid, value.mid), value.radius),
}
