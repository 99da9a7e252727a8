"""How far recorded numbers may be from those that a program worked with."""

from typing import Any, NamedTuple

from cvxbandits.formats.traces import Trace
from cvxbandits.precision import ALL_DIGITS, SINGLE, USUAL_DIGITS, Precision
from cvxbandits.validation import Array, integer

FEWEST_DIGITS = 4  # numbers as short as 0.25 are more likely exact than rounded


class Rounding(NamedTuple):
    """A recorded x is within `relative`·|x| + `absolute` of the true one."""

    relative: float = 0.0
    absolute: float = 0.0

    def error(self, values: Any) -> Array:
        return self.relative * abs(values) + self.absolute


def rounding_of(trace: Trace, digits: int | None = None) -> Rounding:
    """The rounding of a trace: six significant digits, which covers singles, or as few digits or decimals as p has.

    `digits` overrides the guess, and stands for both significant digits and decimals.
    """
    if digits is not None:
        return Rounding(5 * 10.0 ** -integer(digits, "digits", 1, 17), 0.5 * 10.0**-digits)
    seen = Precision.of(chunk.p for chunk in trace.chunks())
    significant = seen.digits if FEWEST_DIGITS <= seen.digits < USUAL_DIGITS else USUAL_DIGITS
    if FEWEST_DIGITS <= seen.decimals <= ALL_DIGITS:
        return Rounding(5 * 10.0**-significant, 0.5 * 10.0**-seen.decimals)
    return Rounding(5 * 10.0**-significant, 2.0**SINGLE.least_exponent)  # a smaller single may be flushed to 0
