"""How precise someone's numbers are, judged from the numbers themselves.

Two things limit them, and neither says anything of the other: the `Arithmetic` that made them, and the `Printing` that
wrote them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.validation import Array

USUAL_DIGITS = 6  # those of %g and %f; no format that changes from number to number prints fewer
ALL_DIGITS = 16  # a double has about so many, so printing them loses next to nothing
SURE_DIGITS = 15  # a double keeps so many digits of any decimal number
ENOUGH_DIGITS = 3  # for a match; with fewer, numbers such as 0.5 may as well be exact
TINY = 1e-300  # stands in for 0 in a logarithm or a divisor; it is a little above where doubles lose digits
HALF = 0.5000001  # of a unit in the last place, with room for the rounding of this arithmetic itself
EXPONENT_FORM = 1e-15  # below this even pandas, which otherwise prints fixed decimals, writes an exponent
SAMPLE = 100  # distinct numbers, which are plenty to tell a type from luck
LUCK = 1e-3  # numbers show a half-precision type if others would fit it less often than this
AT_ONCE = 64  # numbers whose digits are counted one by one, before a quick test drops those that would add nothing


class Arithmetic(NamedTuple):
    """A floating-point type. Probabilities below `underflow` may have lost their digits in it, or be 0.

    `relative` is what correct code may be off by on a well-conditioned step.
    """

    name: str
    bits: int
    least_exponent: int
    largest: float
    underflow: float
    relative: float

    @property
    def roundoff(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.bits

    def spacing(self, values: Any) -> Any:
        return np.ldexp(1.0, np.maximum(np.frexp(values)[1], self.least_exponent + 1) - self.bits)

    def rounded(self, values: Any) -> Any:
        return np.rint(values / (unit := self.spacing(values))) * unit


# Doubles and singles leave room for a root-finder that stops at 1e-10 or 1e-6. The others get eight roundings.
DOUBLE = Arithmetic("double", 53, -1022, np.finfo(float).max, TINY, 1e-9)
SINGLE = Arithmetic("single", 24, -126, 3.4028235e38, 1e-36, 2.0**-18)
FLOAT16 = Arithmetic("float16", 11, -14, 65504.0, 1e-6, 2.0**-8)
BFLOAT16 = Arithmetic("bfloat16", 8, -126, 3.39e38, 1e-36, 2.0**-5)
NARROW = (BFLOAT16, FLOAT16, SINGLE)  # the coarsest first
NAMED = {kind.name: kind for kind in (*NARROW, DOUBLE)} | {"float32": SINGLE, "float64": DOUBLE, "half": FLOAT16}


@dataclass(frozen=True)
class Printing:
    """The most significant digits, and the most decimals, that any number of a column has."""

    digits: int = 0
    decimals: int = 0  # of the numbers that are too large to need an exponent
    deepest: int = 0  # the most decimals of any
    fixed: int = 0  # the most decimals of a number with fewer digits than a double has

    @property
    def in_full(self) -> bool:
        """Has every number all its digits? Sixteen decimals give a large number all, but not a small one."""
        return self.digits >= ALL_DIGITS and self.fixed < self.decimals

    def at_least(self, digits: int, decimals: int) -> Printing:
        return Printing(max(self.digits, digits), max(self.decimals, decimals), self.deepest, self.fixed)

    def error(self, values: Array) -> Array:
        """Half a unit in the last place to which each of these numbers may have been printed.

        NumPy, pandas and spreadsheets change their format from number to number. So one that stops short of the
        others may have been rounded there, unless it is as short as 0.25.
        """
        if self.in_full:
            return np.zeros(np.shape(values))
        place, coarsest = self._finest_place(values), 10.0 ** -max(self.digits - 1, USUAL_DIGITS)
        with np.errstate(all="ignore"):
            shorter = (values != 0) & (self.digits < ALL_DIGITS)
            while True:
                ends_in_zero = _close(np.rint(values / place / 10) * place * 10, values)
                shorter = shorter & (place < coarsest / 2) & ends_in_zero
                if not shorter.any():
                    break
                place = np.where(shorter, place * 10, place)
        return np.where(np.isfinite(values), HALF * place, 0.0)

    def _finest_place(self, values: Array) -> Array:
        """The last place, if one format printed every number."""
        with np.errstate(divide="ignore", invalid="ignore"):
            by_digits = np.floor(np.log10(abs(values))) + 1 - self.digits
        tiny = (abs(values) < EXPONENT_FORM) & ((values != 0) | (self.decimals >= ALL_DIGITS))
        by_decimals = np.where(tiny, -max(self.deepest, self.decimals), -self.decimals)
        return 10.0 ** np.minimum(np.fmax(by_digits, by_decimals), 300)


IN_FULL = Printing(ALL_DIGITS + 1, 400)


@dataclass(frozen=True)
class Precision(Printing):
    """What a column of numbers shows: its printing, and the narrow types that could hold them all."""

    possible: tuple[Arithmetic, ...] = NARROW
    widened: bool = False  # is some number a single that was written out as a double?
    sample: tuple[float, ...] = ()  # the sizes of the first distinct numbers

    @staticmethod
    def of(arrays: Iterable[Array]) -> Precision:
        return reduce(Precision.including, arrays, Precision())

    def including(self, values: Array) -> Precision:
        """The precision that these numbers show as well."""
        precision, values = self, abs(values[np.isfinite(values) & (values != 0)])
        if len(self.sample) < SAMPLE:
            precision = replace(self, sample=tuple(dict.fromkeys([*self.sample, *values.tolist()]))[:SAMPLE])
        smallest = np.sort(values[values >= EXPONENT_FORM])[: AT_ONCE // 2]
        values = np.concatenate([values[: AT_ONCE // 2], smallest, values])
        while values.size:
            precision = reduce(Precision._including, set(values[:AT_ONCE].tolist()), precision)
            if precision.digits >= ALL_DIGITS and not precision.possible:
                break  # they are doubles, and the smallest, which came first, have shown any fixed decimals
            values = values[AT_ONCE:][~precision._plainly_holds(values[AT_ONCE:])]
        return precision

    def _including(self, value: float) -> Precision:
        """The precision that this number shows as well.

        A single counts by its own shortest digits, since rounding in that type leaves a long tail as a double.
        """
        nearest = np.float32(min(value, 3e38))
        shortest = float(str(nearest)) if float(nearest) == value else value
        mantissa, power = np.format_float_scientific(shortest, trim="-").split("e")
        digits = len(mantissa.replace(".", ""))
        exponent = int(power) + 1 - digits
        unit = HALF * 10.0**exponent + math.ulp(value)  # printing it, and reading it back
        decimals = -exponent if value >= EXPONENT_FORM else 0
        return Precision(
            max(self.digits, digits),
            max(self.decimals, decimals),
            max(self.deepest, -exponent),
            max(self.fixed, decimals) if digits < ALL_DIGITS - 2 else self.fixed,
            tuple(kind for kind in self.possible if abs(kind.rounded(value) - value) <= unit),
            self.widened or shortest != value,
            self.sample,
        )

    def _plainly_holds(self, values: Array) -> Array:
        """A quick test for numbers that would change nothing."""
        with np.errstate(all="ignore"):
            unit = self._finest_place(values)
            rounded, singles = np.rint(values / unit) * unit, values.astype(np.float32)
            holds = (
                (_close(rounded, values) & (self.digits < SURE_DIGITS))
                | ((self.digits >= SURE_DIGITS) & (unit < 1e-14 * values))
                | ((singles == values) & (rounded.astype(np.float32) == singles) & self.widened)
            )
            for kind in self.possible:
                holds &= abs(kind.rounded(values) - values) <= HALF * unit + np.spacing(values)
        return holds

    def is_round(self, bits: int) -> bool:
        """Are the numbers all as plain as ½ and ⅜, with no more than so many binary digits?"""
        sample = np.array(self.sample)
        return bool((DOUBLE._replace(bits=bits).rounded(sample) == sample).all())

    @property
    def arithmetic(self) -> Arithmetic:
        """The coarsest type that the numbers suggest.

        Singles are common, so it is enough that the numbers fit them. But short numbers fit half precision whatever
        made them, so those types count only if the fit can be no luck.
        """
        sample = np.array(self.sample)
        for kind in self.possible:
            if kind is SINGLE:
                return kind if self.widened or self.digits >= ENOUGH_DIGITS else DOUBLE
            luck = np.minimum(2 * self.error(sample) / kind.spacing(sample), 1).prod()
            if luck < LUCK and not self.is_round(kind.bits - 3):
                return kind
        return DOUBLE


def _close(rounded: Array, values: Array) -> Array:
    return abs(rounded - values) <= 1e-15 * abs(values)  # a few roundings of the arithmetic that made `rounded`
