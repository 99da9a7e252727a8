"""Small numerical tools for the kernels."""

import math
from typing import Any

from numba import njit, types
from numba.extending import intrinsic, overload

kernel = njit(cache=True, error_model="numpy", nogil=True)
# For inner loops that allocate nothing: counting references to their arrays would triple their time.
inner_kernel = njit(cache=True, error_model="numpy", nogil=True, _nrt=False, forceinline=True)
summing_kernel = njit(cache=True, error_model="numpy", nogil=True, fastmath={"reassoc"})  # sums may use SIMD


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with a single rounding."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, arguments: builder.fma(*arguments)


def entry(weight: Any, row: int, arm: int) -> float:
    """A weight that is one number for all, or a matrix with one column or one an arm."""
    return weight if isinstance(weight, float) else weight[row, min(arm, weight.shape[1] - 1)]


@overload(entry)
def _compiled_entry(weight: Any, row: Any, arm: Any) -> Any:
    def number(weight: Any, row: Any, arm: Any) -> Any:
        return weight

    def matrix(weight: Any, row: Any, arm: Any) -> Any:
        return weight[row, min(arm, weight.shape[1] - 1)]

    return number if isinstance(weight, types.Float) else matrix


@kernel
def add(high: float, low: float, value: float) -> tuple[float, float]:
    """Add to the unevaluated sum high + low, keeping the rounding error in `low`."""
    total = high + value
    part = total - high
    return total, low + ((high - (total - part)) + (value - part))


@kernel
def safeguard(x: float, step: float, low: float, high: float, earlier: float, scale: float) -> float:
    """The next guess at a root in (low, high): Newton's step while it stays inside and keeps shrinking.

    Otherwise the bracket is halved or, while it is open on one side, searched in growing strides.
    """
    bracketed = math.isfinite(low) and math.isfinite(high)
    size = max(abs(x), scale)
    if low < x + step < high and abs(step) <= (abs(earlier) / 2 if bracketed else 1e12 * size):
        return x + step
    if bracketed:
        if max(abs(low), abs(high)) > 64 * max(min(abs(low), abs(high)), scale):  # halve the exponent
            return scale * math.sinh(math.asinh(low / scale) / 2 + math.asinh(high / scale) / 2)
        return low / 2 + high / 2
    stride = max(scale, 4 * abs(earlier) if math.isfinite(earlier) else 0.0, abs(x) * 1e-15)
    return x - stride if math.isfinite(high) else x + stride
