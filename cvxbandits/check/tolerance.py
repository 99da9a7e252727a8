"""The one model of tolerance: how far from the truth correct code may be.

An entry may be off by its own printing, by the error of one well-conditioned step, and by its *sensitivity*: how far
it moves when all that it is worked out from is rounded. A `Rounding` says how large those roundings are. Nothing here
knows what made the numbers, so it serves steps, learners and any other rule alike.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import Comparison
from cvxbandits.errors import InputError
from cvxbandits.precision import (
    ALL_DIGITS,
    DOUBLE,
    ENOUGH_DIGITS,
    IN_FULL,
    NAMED,
    SINGLE,
    SURE_DIGITS,
    TINY,
    USUAL_DIGITS,
    Arithmetic,
    Precision,
    Printing,
)
from cvxbandits.validation import Array, flag, positive, shown

SINGLE_DIGITS = 7  # a single has about so many; with no more, numbers cannot show that doubles made them
STILL_DECIMALS = 2  # for a program that only ever gives one number, such as 0.5; nothing shows that it prints fewer
VARIED = 8  # so many distinct short numbers are no handful that someone typed
CANCELLATION = 1e-6  # of the largest entry: a method that subtracts need not resolve anything smaller
COPIES = 10  # perturbed ones, beside row 0
INPUTS = 0.7  # an input's error then has the deviation 0.7 √(1 + ½) = 0.86; one that is uniform within ±1 has 0.58
SAFETY = 6  # a margin: times the furthest of the copies, which lies about 1.9 standard deviations out
LARGEST_EXPONENT = 700  # e to this power is still a double


class Options(NamedTuple):
    """What the user said. A precision states the `arithmetic`, or the `digits` of the printing."""

    arithmetic: Arithmetic | None = None
    digits: int | None = None
    tolerance: float = 0.0
    sampled: bool = True
    progress: bool = False
    exact_inputs: bool = False  # as they are if we chose them

    @staticmethod
    def of(precision: Any = None, tolerance: Any = None, sampled: Any = True, progress: Any = False) -> Options:
        text = str(getattr(precision, "__name__", precision)).lower().rpartition("torch.")[2]  # it may be a dtype
        digits = int(text) if text.isdecimal() and 1 <= int(text) <= IN_FULL.digits else None
        if not (precision is None or text in NAMED or digits):
            wanted = f"double, single, float16, bfloat16 or a number of digits up to {IN_FULL.digits}"
            raise InputError(f"precision: expected {wanted}, got {shown(precision)}")
        tolerance = 0.0 if tolerance is None else positive(tolerance, "tolerance")
        in_full = (digits or 0) >= ALL_DIGITS
        return Options(NAMED.get(text), digits, tolerance, flag(sampled, "sampled"), bool(progress), in_full)

    @property
    def stated(self) -> str | int | None:
        return self.digits if self.arithmetic is None else self.arithmetic.name

    def flags(self) -> list[str]:
        """How the command is told the same."""
        flags = [] if self.stated is None else ["--precision", str(self.stated)]
        if self.tolerance:
            flags += ["--tolerance", repr(self.tolerance)]
        return flags if self.sampled else [*flags, "--forced-arms"]


class Shown(NamedTuple):
    """What a log's columns show. The program made the `outputs`. Inputs that someone `typed` are mostly exact."""

    outputs: Mapping[str, Precision]
    inputs: Mapping[str, Precision]
    typed: bool = False

    def plain(self, options: Options) -> Rounding:
        """What the numbers plainly are, and so what a match is held to. Short inputs and round outputs are exact."""
        main = self._longest_output()
        printed = {name: _of_output(column, options, USUAL_DIGITS) for name, column in self.outputs.items()}
        for name, column in self.inputs.items():
            if _printed_alike(column, main) and not options.exact_inputs:
                printed[name] = column.at_least(min(main.digits, USUAL_DIGITS), 0)
        arithmetic = options.arithmetic or main.arithmetic
        if options.digits and options.digits <= SINGLE_DIGITS and arithmetic is DOUBLE:
            arithmetic = SINGLE
        return Rounding(arithmetic, printed, options.tolerance, self)

    def widest(self, options: Options, small_errors: bool = False) -> Rounding:
        """All the rounding that the numbers allow, which a mismatch must exceed.

        Short numbers do not suggest half precision, but with only `small_errors` they do not rule it out.
        """
        plain, main = self.plain(options), self._longest_output()
        if small_errors and main.possible and main.digits >= ENOUGH_DIGITS and not options.stated:
            plain = plain._replace(arithmetic=main.possible[0])
        printed = {
            name: _of_output(column, options, 1 if len(column.sample) > 1 else STILL_DECIMALS)
            for name, column in self.outputs.items()
        }
        for name, column in self.inputs.items():
            if not options.exact_inputs and self._may_be_rounded(column):
                printed[name] = column.at_least(0, 0)
        return plain._replace(printed={**plain.printed, **printed})

    def _longest_output(self) -> Precision:
        return max(self.outputs.values(), key=lambda column: column.digits)

    def _may_be_rounded(self, column: Precision) -> bool:
        """Could printing have shortened this input? Not if it has all its digits, or was plainly meant as it is."""
        if column.digits >= SURE_DIGITS or column.widened:
            return False
        varied = len(column.sample) >= VARIED
        if self.typed:
            return varied and column.decimals > 0
        return varied or not _is_plain(column)


def _of_output(column: Precision, options: Options, for_round: int) -> Printing:
    """How an output was printed, unless the user states fewer digits.

    Round numbers show no printing of their own, and get `for_round` digits.
    """
    is_round = column.digits < ENOUGH_DIGITS
    if options.digits and (is_round or options.digits < column.digits):
        return IN_FULL if options.digits >= ALL_DIGITS else Printing(options.digits, options.digits, options.digits)
    large = column.digits > column.decimals + 1 and for_round < USUAL_DIGITS  # such as 120, which is no probability
    return column.at_least(for_round, 0 if large else for_round) if is_round else column.at_least(0, 0)


def _is_plain(column: Precision) -> bool:
    """Are the numbers like 3, 0.1 and 0.75, and not like 0.37 or 0.001?"""
    return column.decimals <= 0 or (column.decimals == 1 and column.digits == 1) or column.is_round(4)


def _printed_alike(column: Precision, output: Precision) -> bool:
    """Has an input six decimals or more, or about as many digits as an output that was rounded?"""
    if column.digits >= SURE_DIGITS or column.widened or (column.decimals <= 0 and column.digits < USUAL_DIGITS):
        return False
    enough = min(output.digits - 1, USUAL_DIGITS if output.digits <= USUAL_DIGITS + 2 else ALL_DIGITS)
    alike = column.digits >= max(enough, ENOUGH_DIGITS) or column.decimals == output.decimals >= ENOUGH_DIGITS
    return column.decimals >= USUAL_DIGITS or (alike and not output.in_full)


class Rounding(NamedTuple):
    """One way in which a log's numbers may have been rounded. A column that is not among the `printed` is exact.

    `widening` is the user's own relative tolerance, and `shown` what the numbers show.
    """

    arithmetic: Arithmetic
    printed: Mapping[str, Printing]
    widening: float = 0.0
    shown: Shown = Shown({}, {})

    def error(self, name: str, values: Array) -> Array:
        """How far printing may have moved these numbers of a column."""
        return self.printed.get(name, IN_FULL).error(values)

    def one_step(self, name: str, values: Array) -> Array:
        """The tolerance of values that are not sensitive at all."""
        kind = self.arithmetic
        return self.error(name, values) + (kind.relative + self.widening) * abs(values) + kind.underflow

    def compare(self, name: str, given: Array, truth: Array, sensitivity: Any, largest: Any = 0.0) -> Comparison:
        """A column beside its truth, with the whole tolerance: its printing, one step's error and its `sensitivity`.

        A method that subtracts, such as a projection, leaves small entries with the error of the `largest`.
        """
        kind, printing = self.arithmetic, self.error(name, given)
        tolerance = printing + (kind.relative + self.widening) * abs(truth) + kind.underflow + sensitivity
        with np.errstate(over="ignore", invalid="ignore"):
            unresolved = CANCELLATION * largest  # but an entry that fails is resolved at least to its tolerance
            unresolved = np.where(abs(given - truth) <= tolerance, unresolved, np.minimum(tolerance, unresolved))
        if name in self.shown.outputs and self.shown.outputs[name].digits < ENOUGH_DIGITS:
            printing = 0.0  # type: ignore[assignment]  # nothing shows that round numbers were rounded
        return Comparison(given, truth, tolerance, np.nan_to_num(printing + kind.underflow + unresolved))

    def __str__(self) -> str:
        kind, name = self.arithmetic, next(iter(self.shown.outputs))
        digits = self.printed[name].digits
        all_digits = SINGLE_DIGITS + 1 if kind is SINGLE else ALL_DIGITS
        by_type = kind.bits < SINGLE.bits or digits >= all_digits or self.shown.outputs[name].widened
        text = f"{kind.name} precision" if by_type else f"{digits} digits"
        return text + (f", widened by {self.widening:g}" if self.widening else "")


class Perturbations:
    """Errors for the copies of a computation, which measure its sensitivity. The `exact` first rows get none."""

    def __init__(self, exact: int = 1) -> None:
        self.exact, self.rows, self.generator = exact, exact + COPIES, np.random.default_rng(0)
        self._frequencies = self.generator.uniform(1e3, 1e4, self.rows)

    def normal(self, size: float, shape: tuple[int, ...]) -> Array:
        """Independent errors, with the copies along the first axis."""
        errors = self.generator.normal(0, size, shape)
        errors[: self.exact] = 0
        return errors

    def leaning(self, shape: tuple[int, ...]) -> Array:
        """Errors of up to 1 that are the same whenever they are asked for, and so add up in step."""
        errors = np.sin(np.outer(self._frequencies, np.sqrt(2 + np.arange(np.prod(shape[1:]))))).reshape(shape)
        errors[: self.exact] = 0
        return errors

    def applied(self, values: Array, size: Array) -> Array:
        """The values as each copy has them, off by about `size`, in the shape (len(values), rows, ...).

        Equal values were often rounded alike, so that their errors add up. So a part of each error depends on the
        value alone. The last two copies move by all of `size`, opposite ways, and so cross any threshold in reach.
        """
        values, shape = values[:, None], (len(values), self.rows, *values.shape[1:])
        if not size.any():
            return np.broadcast_to(values, shape).copy()
        own = np.sin(self._frequencies.reshape(-1, *[1] * (size.ndim - 1)) * np.frexp(values)[0])
        moves = (self.generator.standard_normal(shape) + own) * INPUTS
        moves[:, : self.exact] = 0
        moves[:, -1] = np.copysign(1.01, moves[:, -1])
        moves[:, -2] = -moves[:, -1]
        moves *= size[:, None]
        # The errors are factors where they can be, so that no sign changes.
        return np.where(values == 0, moves, values * np.exp(np.clip(moves / values, -1, 1)))


def spread(copies: Array) -> Array:
    """How far the furthest copy is from row 0, for values of shape (positions, rows, entries)."""
    return np.fmax.reduce(np.abs(copies - copies[:, :1]), axis=1)


def sensitivity(copies: Array, truth: Array, subtracts: bool) -> Array:
    """How far rounding may move each entry, from what the copies gave.

    Unless the method `subtracts`, an error may be one of an exponent, and grow as a factor.
    Among many entries, all the copies of some lie close by chance. So each gets at least what the median entry gets.
    """
    own = spread(copies if subtracts else np.log(np.fmax(copies, TINY)))
    allowed = SAFETY * np.fmax(own, np.sort(own, axis=1)[:, (own.shape[1] - 1) // 2, None])
    if subtracts:
        return allowed
    by_factor = np.expm1(np.fmin(allowed, LARGEST_EXPONENT)) * np.fmax(truth, TINY)
    return np.fmax(SAFETY * spread(copies), np.fmin(by_factor, truth.max(axis=1, keepdims=True)))
