"""How precise someone's numbers are, judged from the numbers themselves.

Two things limit them: the arithmetic that made them, and the printer that wrote them.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.validation import Array, shown

ENOUGH_DIGITS = 6  # fewer could hide a real fault
FEWEST_DECIMALS = 2  # nobody prints a probability with fewer
ALL_DIGITS = 16
HALF = 0.5000001  # of a unit in the last place, with room for the rounding of this arithmetic itself
EXPONENT_FORM = 1e-15  # below this even pandas, which otherwise prints fixed decimals, writes an exponent


class Arithmetic(NamedTuple):
    """A floating-point type. Probabilities below `underflow` may have lost their digits in it, or be 0."""

    name: str
    bits: int
    least_exponent: int
    largest: float
    underflow: float

    def rounded(self, values: Any) -> Any:
        unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], self.least_exponent + 1) - self.bits)
        return np.rint(values / unit) * unit


DOUBLE = Arithmetic("double", 53, -1022, np.finfo(float).max, 1e-300)
SINGLE = Arithmetic("single", 24, -126, 3.4028235e38, 1e-36)
FLOAT16 = Arithmetic("float16", 11, -14, 65504.0, 1e-6)
BFLOAT16 = Arithmetic("bfloat16", 8, -126, 3.39e38, 1e-36)
NARROW = (BFLOAT16, FLOAT16, SINGLE)  # the coarsest first
NAMED = {kind.name: kind for kind in (*NARROW, DOUBLE)} | {"float32": SINGLE, "float64": DOUBLE, "half": FLOAT16}


@dataclass(frozen=True)
class Precision:
    """What some numbers show: the narrow types that could hold them all, and the most digits and decimals of any."""

    possible: tuple[Arithmetic, ...] = NARROW
    digits: int = 0
    decimals: int = 0  # of the numbers that are too large to need an exponent
    deepest: int = 0  # the most decimals of any
    fixed: int = 0  # the most decimals of a number with fewer digits than a double has
    widened: bool = False  # is some number a single that was written out as a double?

    @staticmethod
    def named(name: str | int) -> Precision:
        """From the name of a floating-point type, or a number of digits."""
        text = str(name).lower()
        if text in NAMED:
            return Precision((NAMED[text],), ALL_DIGITS, 400, 400)
        if not (text.isdecimal() and 1 <= int(text) < ALL_DIGITS):
            wanted = "double, single, float16, bfloat16 or a number of digits"
            raise InputError(f"precision: expected {wanted}, got {shown(name)}")
        return Precision((SINGLE,) * (int(text) <= 7), int(text), int(text), int(text))

    @staticmethod
    def of(arrays: Iterable[Array]) -> Precision:
        return reduce(Precision.including, arrays, Precision())

    def including(self, values: Array) -> Precision:
        """The precision that these numbers show as well."""
        precision, values = self, abs(values[np.isfinite(values) & (values != 0)])
        values = np.concatenate([values[:32], np.sort(values[values >= EXPONENT_FORM])[:32], values])
        while values.size:
            precision = reduce(Precision._including, values[:64].tolist(), precision)
            if precision.digits >= ALL_DIGITS and not precision.possible:
                break  # they are doubles, and the smallest, which came first, have shown any fixed decimals
            values = values[64:][~precision._plainly_holds(values[64:])]
        return precision

    def _including(self, value: float) -> Precision:
        """A single counts by its own shortest digits, since rounding in that type leaves a long tail as a double."""
        nearest = np.float32(min(value, 3e38))
        shortest = float(str(nearest)) if float(nearest) == value else value
        mantissa, power = np.format_float_scientific(shortest, trim="-").split("e")
        figures = mantissa.replace(".", "")
        exponent = int(power) + 1 - len(figures)
        unit = HALF * 10.0**exponent + math.ulp(value)  # printing it, and reading it back
        decimals = -exponent if value >= EXPONENT_FORM else 0
        return Precision(
            tuple(kind for kind in self.possible if abs(kind.rounded(value) - value) <= unit),
            max(self.digits, len(figures)),
            max(self.decimals, decimals),
            max(self.deepest, -exponent),
            max(self.fixed, decimals * (len(figures) < ALL_DIGITS - 2)),
            self.widened or shortest != value,
        )

    def _plainly_holds(self, values: Array) -> Array:
        """A quick test for numbers that would change nothing."""
        with np.errstate(all="ignore"):
            unit = self._finest_place(values)
            rounded, singles = np.rint(values / unit) * unit, values.astype(np.float32)
            holds = (
                (_close(rounded, values) & (self.digits < 15))
                | ((self.digits >= 15) & (unit < 1e-14 * values))
                | ((singles == values) & (rounded.astype(np.float32) == singles) & self.widened)
            )
            for kind in self.possible:
                holds &= abs(kind.rounded(values) - values) <= HALF * unit + np.spacing(values)
        return holds

    # The arithmetic

    @property
    def arithmetic(self) -> Arithmetic:
        """The coarsest that is possible."""
        return self.possible[0] if self.possible else DOUBLE

    @property
    def narrow(self) -> bool:
        return self.arithmetic is not DOUBLE

    @property
    def roundoff(self) -> float:
        return 2.0**-self.arithmetic.bits

    @property
    def relative(self) -> float:
        """What correct code may be off by on a well-conditioned step. For doubles it allows a usual root tolerance."""
        return (64 if self.arithmetic is SINGLE else 8) * self.roundoff if self.narrow else 1e-9

    @property
    def underflow(self) -> float:
        return max(kind.underflow for kind in (*self.possible, DOUBLE))

    # The printer

    @property
    def in_full(self) -> bool:
        """Has every number all its digits? Sixteen decimals give a large number all, but not a small one."""
        return self.digits >= ALL_DIGITS and self.fixed < self.decimals

    def _finest_place(self, values: Array) -> Array:
        """The last place, if one format printed every number."""
        with np.errstate(divide="ignore", invalid="ignore"):
            by_digits = np.floor(np.log10(abs(values))) + 1 - self.digits
        tiny = (abs(values) < EXPONENT_FORM) & ((values != 0) | (self.decimals >= ALL_DIGITS))
        by_decimals = np.where(tiny, -max(self.deepest, self.decimals), -self.decimals)
        return 10.0 ** np.minimum(np.fmax(by_digits, by_decimals), 300)

    def printing(self, values: Array) -> Array:
        """Half a unit in the last place to which each of these numbers may have been printed.

        NumPy, pandas and spreadsheets change their format from number to number. So one that stops short of the
        others may have been rounded there, unless it is as short as 0.25.
        """
        if self.in_full:
            return np.zeros(np.shape(values))
        place, coarsest = self._finest_place(values), 10.0 ** -max(self.digits - 1, ENOUGH_DIGITS)
        with np.errstate(all="ignore"):
            shorter = (values != 0) & (self.digits < ALL_DIGITS)
            while (
                shorter := shorter & (place < coarsest / 2) & _close(np.rint(values / place / 10) * place * 10, values)
            ).any():
                place = np.where(shorter, place * 10, place)
        return HALF * place

    def resolution(self, values: Array) -> Array:
        """The least difference from these numbers that they could show. Round ones may well be exact."""
        printed = 0.0 if self.short else self.printing(values)
        return printed + np.full(np.shape(values), self.underflow)

    @property
    def short(self) -> bool:
        """Whether the numbers show fewer digits than a verdict needs."""
        return self.digits < ENOUGH_DIGITS and self.decimals < ENOUGH_DIGITS + 2

    # What to judge at

    def at_least(self, digits: int = ENOUGH_DIGITS) -> Precision:
        """Numbers such as 0.5 say nothing of their precision, so they are held to some number of digits."""
        whole = self.digits >= digits  # numbers that are merely round fit every type, and so are evidence of none
        possible = tuple(
            kind for kind in self.possible if whole or (kind is SINGLE and (self.widened or self.digits > 2))
        )
        return replace(self, possible=possible, digits=max(self.digits, digits), decimals=max(self.decimals, digits))

    @property
    def coarsest(self) -> Precision:
        """The least that the numbers allow, which a mismatch must exceed."""
        by_digits = self.at_least(min(max(self.digits, FEWEST_DECIMALS), ENOUGH_DIGITS))
        large = self.digits > self.decimals + 1  # such as 1234.5, which is no probability
        return replace(by_digits, decimals=self.decimals if large else max(self.decimals, FEWEST_DECIMALS))

    @property
    def attempts(self) -> list[Precision]:
        """Short numbers are first taken to be exact, and then to have been printed so. Only the first can match."""
        return list(dict.fromkeys([self.at_least(), self.coarsest]))

    @property
    def name(self) -> str:
        """What `named` takes for this precision, or the nearest."""
        by_type = self.digits >= ALL_DIGITS or self.arithmetic.bits < SINGLE.bits or (self.narrow and self.digits > 7)
        return self.arithmetic.name if by_type else str(self.digits)

    def __str__(self) -> str:
        name = self.arithmetic.name if self.narrow and self.widened else self.name
        return f"{name} digits" if name.isdecimal() else f"{name} precision"


def _close(rounded: Array, values: Array) -> Array:
    return abs(rounded - values) <= 1e-15 * abs(values)  # a few roundings of the arithmetic that made `rounded`
