"""How far recorded numbers may be from those that a program worked with."""

from typing import Any, NamedTuple

from cvxbandits.formats.traces import Trace
from cvxbandits.precision import Precision
from cvxbandits.validation import Array, integer

FEWEST_DIGITS, USUAL_DIGITS, MOST_DECIMALS = 4, 6, 17
SINGLE_UNDERFLOW = 1.2e-38  # a program in single precision may flush a smaller number to 0


class Rounding(NamedTuple):
    """A recorded x is within `relative`·|x| + `absolute` of the true one."""

    relative: float = 0.0
    absolute: float = 0.0

    def error(self, values: Any) -> Array:
        return self.relative * abs(values) + self.absolute


def rounding_of(trace: Trace, digits: int | None = None) -> Rounding:
    """Six significant digits, which covers single precision, or as few digits or decimals as every p has.

    Numbers as short as 0.25 are more likely exact than rounded, so fewer than four are never assumed.
    `digits` overrides the guess, and stands for both significant digits and decimals.
    """
    if digits is not None:
        return Rounding(5 * 10.0 ** -integer(digits, "digits", 1, 17), 0.5 * 10.0**-digits)
    precision = Precision.of(chunk.p for chunk in trace.chunks())
    significant, decimals = min(precision.digits, USUAL_DIGITS), precision.decimals
    return Rounding(
        5 * 10.0 ** -(significant if significant >= FEWEST_DIGITS else USUAL_DIGITS),
        0.5 * 10.0**-decimals if FEWEST_DIGITS <= decimals < MOST_DECIMALS else SINGLE_UNDERFLOW,
    )
