"""The number that someone meant by a double."""

from fractions import Fraction

from cvxbandits.validation import Array

TYPED_DIGITS = 12  # one computed double in 10,000 is so short by chance, and is then moved by under half an ulp
GRAIN = 2.0**-53  # the gap between the doubles just below 1


def as_meant(value: float) -> Fraction:
    """The short decimal or simple fraction that rounds to `value`, or else the double itself.

    >>> as_meant(0.1), as_meant(1 / 3), as_meant(0.1 + 0.2) == 0.1 + 0.2
    (Fraction(1, 10), Fraction(1, 3), True)
    """
    decimal = f"{value:.{TYPED_DIGITS}g}"
    if float(decimal) == value:
        return Fraction(decimal)
    simple = Fraction(value).limit_denominator(10 ** (TYPED_DIGITS // 2))
    short = abs(simple.numerator) * simple.denominator <= 10**TYPED_DIGITS
    return simple if short and float(simple) == value else Fraction(value)


def is_difference(values: Array) -> Array:
    """Which are small, and yet whole grains, as 1 − x is? Their rounding is that of 1, and not their own."""
    return (values != 0) & (abs(values) < 1e-4) & (values % GRAIN == 0)  # by chance one in 10,000 is


def is_residue(values: Array) -> Array:
    """Which are no more than what 1 − x leaves when x is a sum of probabilities that should have been 1?"""
    return is_difference(values) & (abs(values) <= 8 * GRAIN)
