"""The number that someone meant by a double."""

from fractions import Fraction

import numpy as np

from cvxbandits.validation import Array

TYPED_DIGITS = 12  # one computed double in 10,000 is so short by chance, and is then moved by under half an ulp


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


def all_as_meant(values: Array) -> Array:
    """`as_meant` of each double, as python-flint's fractions."""
    from cvxbandits.balls import rationals  # loads python-flint

    distinct, places = np.unique(values, return_inverse=True)
    return rationals(np.array(list(map(as_meant, distinct.tolist())), dtype=object))[places]
