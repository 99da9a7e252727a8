"""Answers beside the truth, and what makes one wrong, for steps and rounds alike."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.precision import Precision
from cvxbandits.problem.domains import Ball, Domain, Simplex
from cvxbandits.text import label, table
from cvxbandits.validation import Array

ROWS_SHOWN = 12
MOST_ERROR = 0.01  # in a match, of any entry that the numbers resolve
CANCELLATION = 1e-6  # of the largest entry: a method that subtracts need not resolve anything smaller
CAUSES = (
    "",
    "an entry is NaN or infinite",
    "an entry is negative",
    "the error is above the tolerance",
    "the entries do not add up to the total",
)


def relative(errors: Array, truth: Array) -> Array:
    """Errors as fractions of the truth. Where that is 0, or has underflowed, they stay absolute."""
    with np.errstate(over="ignore", invalid="ignore"):
        return errors / np.where(np.abs(truth) > 1e-300, np.abs(truth), 1.0)


class AnswerComparison(NamedTuple):
    """Answers beside the truth, all of shape (..., arms).

    `tolerance` is what rounding could explain, and `resolution` the least difference that the numbers could show.
    """

    given: Array
    truth: Array
    tolerance: Array
    resolution: Array

    @staticmethod
    def within(tolerance: float, given: Array, truth: Array) -> AnswerComparison:
        """At one relative tolerance for every coordinate."""
        return AnswerComparison(given, truth, tolerance * np.abs(truth) + 1e-300, np.full(truth.shape, 1e-300))

    @property
    def errors(self) -> Array:
        return relative(np.abs(self.given - self.truth), self.truth)

    @property
    def excess(self) -> Array:
        """The errors in units of the tolerance; infinite for NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(np.abs(self.given - self.truth) / self.tolerance, nan=np.inf, posinf=np.inf)

    @property
    def far(self) -> Array:
        """The entries that are visibly off by more than a match allows, even if rounding could explain it."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.abs(self.given - self.truth) > MOST_ERROR * np.abs(self.truth) + self.resolution

    @property
    def visible_errors(self) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return self.visible(np.abs(self.given - self.truth))

    def visible(self, errors: Array) -> Array:
        """Errors as fractions of the truth, where an entry too small to be resolved counts as the least that is."""
        with np.errstate(over="ignore", invalid="ignore"):
            errors = errors / np.fmax(np.abs(self.truth), self.resolution / MOST_ERROR)
        return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)

    @property
    def widths(self) -> Array:
        """Each row's widest tolerance, as a fraction of its largest entry."""
        return relative(self.tolerance.max(axis=-1), np.abs(self.truth).max(axis=-1))

    def row(self, index: int) -> AnswerComparison:
        return AnswerComparison(*(array[index] for array in self))


class Mismatch(NamedTuple):
    """A step or round, counted from 1, with its worst coordinate."""

    position: int
    cause: str
    comparison: AnswerComparison
    id: Any = None
    first_arm: int = 0  # how the user numbers the arms
    remarks: tuple[str, ...] = ()

    @property
    def coordinate(self) -> int:
        return int(self.comparison.excess.argmax())

    def to_record(self) -> dict[str, Any]:
        given, truth, tolerance, _ = self.comparison
        return {
            "position": self.position,
            "id": self.id,
            "cause": self.cause,
            "coordinate": self.coordinate,
            "relative_error": finite_or_none(self.comparison.errors[self.coordinate]),
            "tolerance": finite_or_none(relative(tolerance, truth)[self.coordinate]),
            "p": [finite_or_none(value) for value in given],
            "expected": truth.tolist(),
            "remarks": list(self.remarks),
        }

    def describe(self, unit: str) -> str:
        (given, truth, tolerance, _), excess = self.comparison, self.comparison.excess
        arms = np.sort(np.argsort(-excess, kind="stable")[:ROWS_SHOWN])
        columns = {
            "arm": (arms + self.first_arm).tolist(),
            "given": given[arms].tolist(),
            "truth": truth[arms].tolist(),
            "relative error": [f"{error:.1e}" for error in self.comparison.errors[arms]],
            "tolerance": [f"{allowed:.1e}" for allowed in relative(tolerance, truth)[arms]],
            "": ["<-" if excess[arm] > 1 else "" for arm in arms],
        }
        more = f"\n  and {len(given) - len(arms)} arms with smaller errors" if len(given) > len(arms) else ""
        shown = [] if self.remarks and not (excess > 1).any() else [table(columns) + more]
        return "\n".join([f"{label(unit, self.position, self.id)}: {self.cause}", *shown, *self.remarks])


def faults(comparison: AnswerComparison, domain: Domain, precision: Precision, sum_tolerance: Any = None) -> Array:
    """For each row, an index into `CAUSES`, which is 0 if the answer is acceptable.

    A wide tolerance on the coordinates, as late in a long trace, does not excuse a bad sum.
    """
    given = comparison.given
    conditions = [
        ~np.isfinite(given).all(axis=-1),
        ((given < 0) & (domain.bounds(given.shape[-1])[0] >= 0)).any(axis=-1),
        (comparison.excess > 1).any(axis=-1),
    ]
    if isinstance(domain, Simplex) and sum_tolerance is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            adding = given.shape[-1] * np.finfo(float).eps  # even the correctly rounded entries may miss by this
            allowed = (precision.printing(given) + (sum_tolerance + adding) * np.abs(given)).sum(axis=-1)
            conditions.append(np.abs(given.sum(axis=-1) - domain.total) > allowed)
    return np.select(conditions, range(1, len(conditions) + 1))


def compared(given: Array, truth: Array, tolerance: Array, precision: Precision, largest: Any) -> AnswerComparison:
    """A method that subtracts, such as a projection, leaves small entries with the error of the `largest`.

    For any other method that is 0. An entry that fails is resolved at least to its tolerance.
    """
    unresolved = CANCELLATION * largest
    with np.errstate(over="ignore", invalid="ignore"):
        unresolved = np.where(abs(given - truth) <= tolerance, unresolved, np.minimum(tolerance, unresolved))
    return AnswerComparison(given, truth, tolerance, np.nan_to_num(precision.resolution(given) + unresolved))


def advice(precision: Precision) -> str:
    """What to do about an error that rounding could explain, but that is too large for a match."""
    if precision.narrow and precision.widened:
        return f"Run it in doubles, or accept such errors with --precision {precision.arithmetic.name}."
    if not precision.in_full:
        return "Print 17 digits, as with %.17g, or state the arithmetic with --precision."
    return "Try smaller losses or fewer rounds, or accept such errors with --precision double."


def too_few_digits(subject: str, precision: Precision) -> str:
    return f"{subject} agrees to its {precision}, which are too few to show a fault. Print 17 digits."


def infeasibilities(
    given: Array, domain: Domain, precision: Precision, first_arm: int = 0, masked: Any = False
) -> tuple[str, ...]:
    """In plain words, how one answer misses the total, the ball, a bound or a mask by more than its rounding."""
    if not np.isfinite(given).all():
        return ()
    remarks, slack = [], precision.printing(given) + precision.relative * np.abs(given)
    with np.errstate(over="ignore"):
        if isinstance(domain, Simplex) and abs(given.sum() - domain.total) > slack.sum():
            remarks.append(f"The entries add up to {given.sum():.12g}, and not to {domain.total:g}.")
        if isinstance(domain, Ball) and np.hypot.reduce(np.maximum(abs(given) - slack, 0)) > domain.radius:
            norm = np.hypot.reduce(abs(given))
            remarks.append(f"The answer has the norm {norm:.12g}, and the ball's radius is {domain.radius:.12g}.")
    for arm in np.flatnonzero(masked & (abs(given) > precision.underflow))[:1].tolist():
        remarks.append(f"Arm {arm + first_arm} has {given[arm]:.12g}, although its loss of Infinity masks it.")
    for bounds, sign, side in zip(
        domain.bounds(len(given)), (1, -1), ("below its floor", "above its cap"), strict=True
    ):
        for arm in np.flatnonzero((sign * (bounds - given) > slack) & np.logical_not(masked))[:1].tolist():
            remarks.append(f"Arm {arm + first_arm} has {given[arm]:.12g}, which is {side} of {bounds[arm]:.12g}.")
    return tuple(remarks)


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
