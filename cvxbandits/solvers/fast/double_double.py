"""Numbers of about 32 digits, held as the unevaluated sum of two doubles. They work inside kernels only."""

import math
import operator
from decimal import Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numba.extending import overload

from cvxbandits.solvers.fast.arithmetic import HIGH, LOW, add, allocating_kernel, fma, plain_kernel


class DoubleDouble(NamedTuple):
    """high + low, where `high` is the nearest double. Either operand of + − × / may be a plain number."""

    high: float
    low: float


WIDE = np.dtype([("high", float), ("low", float)])  # for arrays of them. An entry takes part in arithmetic as it is.
_ENTRY = from_dtype(WIDE)
Wide = Any  # a DoubleDouble in an annotation: type checkers cannot see the operators that numba is given below


def _rounded(value: Decimal) -> DoubleDouble:
    return DoubleDouble(float(value), float(value - Decimal(float(value))))


PIECES = 256  # exp(x) = 2^(k/PIECES)·exp(rest), which leaves |rest| below 0.0014
with localcontext(prec=50):
    LN2 = _rounded(Decimal(2).ln())
    _ROOT = (Decimal(2).ln() / PIECES).exp()
    POWERS_OF_TWO = np.array([_rounded(_ROOT**k) for k in range(PIECES)])
    # The series of exp(rest), highest power first. From the fifth on, its terms are below 1e-16, so doubles hold them.
    SMALL_TERMS = tuple(1 / math.factorial(n) for n in range(10, 4, -1))
    LARGE_TERMS = tuple(_rounded(Decimal(1) / math.factorial(n)) for n in range(4, -1, -1))
WIDE_ROUNDINGS = 1e-31  # the relative error of a few operations on these numbers
EXP_RANGE = 750.0  # beyond this, exp is 0 or infinite in doubles


def wide(x: Any) -> Wide:
    """x as a DoubleDouble."""
    return x if isinstance(x, DoubleDouble) else DoubleDouble(float(x), 0.0)


@overload(wide)
def _compiled_wide(x: Any) -> Any:
    def copied(x: Any) -> Any:
        return DoubleDouble(x.high, x.low)

    def widened(x: Any) -> Any:
        return DoubleDouble(float(x), 0.0)

    return copied if _is_wide(x) else widened


@overload(operator.setitem)
def _compiled_store(array: Any, index: Any, x: Any) -> Any:
    def store(array: Any, index: Any, x: Any) -> None:
        array[index].high, array[index].low = x.high, x.low

    return store if isinstance(array, types.Array) and array.dtype == _ENTRY and _is_wide(x) else None


def _is_wide(numba_type: Any) -> bool:
    return numba_type == _ENTRY or getattr(numba_type, "instance_class", None) is DoubleDouble


@plain_kernel
def _normalised(high: float, low: float) -> Wide:
    high, low = add(high, 0.0, low)
    return DoubleDouble(high, low)


@plain_kernel
def _plus(a: Wide, b: Wide) -> Wide:
    high, high_error = add(a.high, 0.0, b.high)
    low, low_error = add(a.low, 0.0, b.low)
    high, low = add(high, low_error, high_error + low)
    return _normalised(high, low)


@plain_kernel
def _minus(a: Wide, b: Wide) -> Wide:
    return _plus(a, DoubleDouble(-b.high, -b.low))


@plain_kernel
def _times(a: Wide, b: Wide) -> Wide:
    high = a.high * b.high
    return _normalised(high, fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high))


@plain_kernel
def _over(a: Wide, b: Wide) -> Wide:
    high = a.high / b.high
    return _normalised(high, _minus(a, _times(b, wide(high))).high / b.high)


def _define(symbol: Any, function: Any) -> None:
    @overload(symbol)
    def _compiled(a: Any, b: Any) -> Any:
        def apply(a: Any, b: Any) -> Any:
            return function(wide(a), wide(b))

        return apply if _is_wide(a) or _is_wide(b) else None


_define(operator.add, _plus)
_define(operator.sub, _minus)
_define(operator.mul, _times)
_define(operator.truediv, _over)


@plain_kernel
def exp(x: Wide) -> Wide:
    if not abs(x.high) < EXP_RANGE:
        return wide(math.exp(x.high))
    k = round(x.high * (PIECES / LN2.high))
    rest, tail = x - k / PIECES * wide(LN2), 0.0
    for term in SMALL_TERMS:
        tail = tail * rest.high + term
    series = wide(tail)
    for coefficient in LARGE_TERMS:
        series = series * rest + coefficient
    twos, piece = divmod(k, PIECES)
    series = series * DoubleDouble(POWERS_OF_TWO[piece, HIGH], POWERS_OF_TWO[piece, LOW])
    return DoubleDouble(math.ldexp(series.high, twos), math.ldexp(series.low, twos))


@plain_kernel
def log(x: Wide) -> Wide:
    """ln x = u + ln(1 + error), where u is the logarithm in doubles and error = x/exp(u) − 1."""
    if not x.high > 0:
        return wide(math.log(x.high))
    mantissa, twos = math.frexp(x.high)
    if twos == 1:  # just above 1, adding ln 2 would cancel the digits of a small logarithm
        mantissa, twos = x.high, 0
    u = math.log(mantissa)
    error = DoubleDouble(mantissa, math.ldexp(x.low, -twos)) * exp(wide(-u)) - 1
    return twos * wide(LN2) + u + (error - error.high**2 / 2)


@plain_kernel
def sqrt(x: Wide) -> Wide:
    root = math.sqrt(x.high)
    return _normalised(root, (fma(-root, root, x.high) + x.low) / (2 * root))


@allocating_kernel
def shortfall(p: Any, total: float) -> float:
    """total − Σ p, to a rounding or so however much cancels.

    Each pass gathers the sum in the last entry and leaves the rounding errors in the others (Ogita, Rump and Oishi).
    """
    values = np.empty(2 * len(p) + 1)
    values[-1] = total
    for i in range(len(p)):
        values[2 * i], values[2 * i + 1] = -p[i].low, -p[i].high
    while True:
        errors = 0.0
        for i in range(1, len(values)):
            values[i], values[i - 1] = add(values[i], 0.0, values[i - 1])
            errors += abs(values[i - 1])
        if not errors > abs(values[-1]):
            return values[:-1].sum() + values[-1]
