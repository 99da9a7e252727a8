"""Numbers of about 32 digits, held as the unevaluated sum of two doubles. They work inside kernels only."""

import operator
from typing import Any, NamedTuple

from numba.extending import overload

from cvxbandits.fast.arithmetic import add, fma, plain_kernel


class DoubleDouble(NamedTuple):
    """high + low, where `high` is the nearest double. Either operand of + − × / may be a plain number."""

    high: float
    low: float


Wide = Any  # a DoubleDouble in an annotation: type checkers cannot see the operators that numba is given below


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


def _is_wide(numba_type: Any) -> bool:
    return getattr(numba_type, "instance_class", None) is DoubleDouble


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
