"""Small numerical tools for the kernels."""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic, overload

from cvxbandits.compiling import compiled

kernel = compiled(error_model="numpy", nogil=True, no_cfunc_wrapper=True)
# The next three can be called only by other kernels, which spares numba the slow work of wrapping them for Python.
_PRIVATE = {"error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}
allocating_kernel = compiled(**_PRIVATE, _nrt=True)  # unless it is told, a kernel does as its first caller does
plain_kernel = compiled(**_PRIVATE, _nrt=False)  # allocates nothing: counting references would triple its time
inner_kernel = compiled(**_PRIVATE, _nrt=False, forceinline=True)  # the same, and short enough to inline
summing_kernel = compiled(error_model="numpy", nogil=True, fastmath={"reassoc"})  # sums may use SIMD

HIGH, LOW, ERROR = range(3)  # the columns of a table of numbers in two doubles, each with its error
MOST_ITERATIONS = 2500  # halving reaches any double in fewer
MOST_PARTIALS = 2100  # of an exact sum: they share no bit, and doubles span fewer bits than this
ROUNDINGS = 4e-16  # the relative error of a few operations on doubles
PAIR_ROUNDINGS = 1e-31  # the same for numbers that are held in two doubles
ALLOWED = 4e-12  # relative to p, for a pessimistic estimate: under half of the 1e-11 that the engine promises
NEAR_UNDERFLOW = 1e-300  # just above where doubles start to lose digits to underflow
SQUARABLE = 1e140  # a number between this and its inverse can be squared without overflow or underflow
LAST_STEP = 1e-8  # Newton's method squares the error, so a step this short leaves only rounding
LONGEST_STEP = 1e12  # times |x|: without a bracket, a longer Newton step comes from a slope that is nearly 0
WIDE_BRACKET = 64  # ends further apart than this ratio meet sooner by halving the exponent
SHORTEST_STRIDE = 1e-15  # times |x|: enough to reach another double


@intrinsic
def fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with a single rounding."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, arguments: builder.fma(*arguments)


def entry(weight: Any, row: int, arm: int) -> float:
    """One arm's weight in one row, from a number for all, or a matrix with one column or with one per arm."""
    return weight if isinstance(weight, float) else weight[row, min(arm, weight.shape[1] - 1)]


@overload(entry)
def _compiled_entry(weight: Any, row: Any, arm: Any) -> Any:
    def number(weight: Any, row: Any, arm: Any) -> Any:
        return weight

    def matrix(weight: Any, row: Any, arm: Any) -> Any:
        return weight[row, min(arm, weight.shape[1] - 1)]

    return number if isinstance(weight, types.Float) else matrix


@kernel
def pick(rows: Any, row: int) -> Any:
    """This row of the array, or its only row if the whole batch shares one."""
    return rows[min(row, len(rows) - 1)]


@compiled(**_PRIVATE, _nrt=False, fastmath={"reassoc"})
def dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def add(high: float, low: float, value: float) -> tuple[float, float]:
    """Add to the unevaluated sum high + low, keeping the rounding error in `low`."""
    total = high + value
    part = total - high
    return total, low + ((high - (total - part)) + (value - part))


@plain_kernel
def add_exactly(partials: Any, length: int, value: float) -> int:
    """Add to the exact sum of `length` partials, which rise in size and share no bit. Returns their new number.

    This is Shewchuk's method, as in `math.fsum`.
    """
    if not value:
        return length
    kept = 0
    for k in range(length):
        value, error = add(value, 0.0, partials[k])
        if error:
            partials[kept] = error
            kept += 1
    partials[kept] = value
    return kept + 1


@kernel
def safeguard(x: float, step: float, low: float, high: float, earlier: float, scale: float) -> float:
    """The next guess at a root in (low, high): Newton's step while it stays inside and keeps shrinking.

    Otherwise the bracket is halved or, while it is open on one side, searched in growing strides. `earlier` is
    the step before last, and `scale` a change of x that matters.
    """
    bracketed = math.isfinite(low) and math.isfinite(high)
    size = max(abs(x), scale)
    if low < x + step < high and abs(step) <= (abs(earlier) / 2 if bracketed else LONGEST_STEP * size):
        return x + step
    if bracketed:
        if max(abs(low), abs(high)) > WIDE_BRACKET * max(min(abs(low), abs(high)), scale):
            return scale * math.sinh(math.asinh(low / scale) / 2 + math.asinh(high / scale) / 2)
        return low / 2 + high / 2
    stride = max(scale, 4 * abs(earlier) if math.isfinite(earlier) else 0.0, abs(x) * SHORTEST_STRIDE)
    return x - stride if math.isfinite(high) else x + stride
