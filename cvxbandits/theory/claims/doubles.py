"""How far a user's double may be from the number that was meant.

A double does not say how it was worked out. So it is trusted to its last digits only if it looks as if it was typed.
"""

import math
from fractions import Fraction
from functools import lru_cache

SHORT_BITS = 30  # a double with no more significant bits is meant exactly; one rounded number in 2²³ is as short
FINEST = 2.0**-40  # a finer last bit may be what a subtraction near 1 left, as in 1 − 0.9999999999
TINY_SHORT_BITS = 8  # and then the double is meant exactly only if it is this short, as 2⁻⁵⁰ is
TYPED_DIGITS, TYPED_DENOMINATOR = 12, 10**6  # about one computed double in a thousand passes for typed by chance
TYPED_ERROR = 2.0**-48  # relative: 32 roundings
SINGLE_BITS, SINGLE_DIGITS, SINGLE_ERROR = 24, 5, 2.0**-23  # the error is two roundings
COMPUTED_ERROR = 2.0**-33  # relative: ten digits, which is what is left of 1 − 0.999999


def is_short(value: float) -> bool:
    return value == _to_bits(value, SHORT_BITS)


@lru_cache(maxsize=4096)
def relative_error(value: float) -> float:
    """The number that was meant is taken to be within this share of the double.

    >>> [f"{relative_error(x):.0e}" for x in (0.375, 0.1, 1 / 3, math.log(3), 1 - 0.9999, 1 - 0.99999999)]
    ['0e+00', '4e-15', '4e-15', '1e-10', '1e-10', '2e-08']
    """
    size = abs(float(value))
    if not (size and math.isfinite(size)):
        return 0.0
    # A weight is often the inverse of a rate, and has its error. A rate that has lost digits has few bits.
    rate = _to_bits(1 / size, SHORT_BITS + 4)
    source = rate if rate and 1 / rate == size else size
    if _looks_single(source):
        return SINGLE_ERROR
    if _is_exact(size):
        return 0.0
    if _looks_typed(size) or _looks_typed(1 / size):
        return TYPED_ERROR
    # A difference is a multiple of the last bit of the numbers that were subtracted, and has their error.
    source = size if _is_exact(source) else source
    return max(COMPUTED_ERROR, 2 * _last_bit(source) / source)


def _is_exact(size: float) -> bool:
    return size == _to_bits(size, TINY_SHORT_BITS) or (is_short(size) and _last_bit(size) >= FINEST)


def _looks_typed(size: float) -> bool:
    """Is it a short decimal or a simple fraction, but for two roundings?"""
    meant = [float(f"{size:.{TYPED_DIGITS}g}")]
    if size < 1:
        meant.append(float(Fraction(size).limit_denominator(TYPED_DENOMINATOR)))
    return any(abs(each - size) <= 2 * math.ulp(size) for each in meant)


def _looks_single(size: float) -> bool:
    """Is it a short decimal that was rounded to single precision?"""
    typed = float(f"{size:.{SINGLE_DIGITS}g}")
    return typed != size == _to_bits(typed, SINGLE_BITS)


def _to_bits(value: float, bits: int) -> float:
    """Rounded to so many significant bits."""
    return value - math.remainder(value, math.ulp(value) * 2.0 ** (53 - bits)) if math.isfinite(value) else value


def _last_bit(size: float) -> float:
    """The largest power of two that divides it."""
    numerator, denominator = size.as_integer_ratio()
    return (numerator & -numerator) / denominator
