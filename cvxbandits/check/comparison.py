"""Answers beside the truth, and what makes one wrong, whatever made them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.precision import TINY
from cvxbandits.problem.domains import Domain
from cvxbandits.text import label, table
from cvxbandits.validation import Array

ROWS_SHOWN = 4
MOST_ERROR = 0.01  # in a match, of any entry that the numbers resolve
NOT_FINITE = "an entry is NaN or infinite"
TOO_FAR = "the error is above the tolerance"
UNLIKE = "its entries are not those that the rule gives"
CAUSES = (
    "",
    NOT_FINITE,
    "an entry is negative",
    TOO_FAR,
    "the entries do not add up to the total",
    sampling.CAUSE,
    UNLIKE,
)


def relative(errors: Array, truth: Array) -> Array:
    """Errors as fractions of the truth. Where that is 0, or has underflowed, they stay absolute."""
    with np.errstate(over="ignore", invalid="ignore"):
        return errors / np.where(np.abs(truth) > TINY, np.abs(truth), 1.0)


class Comparison(NamedTuple):
    """Answers beside the truth, all of shape (..., arms).

    `tolerance` is what rounding could explain, and `resolution` the least difference that the numbers could show.
    """

    given: Array
    truth: Array
    tolerance: Array
    resolution: Array

    @property
    def errors(self) -> Array:
        return relative(np.abs(self.given - self.truth), self.truth)

    @property
    def excess(self) -> Array:
        """The errors in units of the tolerance; infinite for NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(np.abs(self.given - self.truth) / self.tolerance, nan=np.inf, posinf=np.inf)

    def match_limit(self, widening: float) -> Array:
        """The most that an entry may be off by in a match, even if rounding could explain more."""
        return (MOST_ERROR + widening) * np.abs(self.truth) + self.resolution

    def distance(self, values: Array) -> float:
        """How far some values are from the truth at worst, beside the larger of the two: 1 is as far as 0 is."""
        with np.errstate(over="ignore", invalid="ignore"):
            sizes = np.fmax(np.fmax(abs(values), abs(self.truth)), self.resolution / MOST_ERROR)
            return float(np.nan_to_num(abs(values - self.truth) / sizes).max())

    @property
    def visible_errors(self) -> Array:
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

    def row(self, index: Any) -> Comparison:
        return Comparison(*(array[index] for array in self))


class Part(NamedTuple):
    """One of a row's named values: where its entries stand among the row's, and what each is called."""

    name: str
    entries: slice
    labels: list[str]


class Mismatch(NamedTuple):
    """A step, round or row, counted from 1, with its worst coordinate. Of a row it holds the first wrong `part`."""

    position: int
    cause: str
    comparison: Comparison
    id: Any = None
    first_arm: int = 0  # how the user numbers the arms
    remarks: tuple[str, ...] = ()
    part: Part | None = None

    @property
    def name(self) -> str:
        return "arm" if self.cause == sampling.CAUSE else "p" if self.part is None else self.part.name

    @property
    def coordinate(self) -> int:
        return int(self.comparison.excess.argmax())

    def to_record(self) -> dict[str, Any]:
        given, truth, tolerance, _ = self.comparison
        return {
            "position": self.position,
            "id": self.id,
            "cause": self.cause,
            **({"name": self.name, "labels": self.part.labels} if self.part else {}),
            "coordinate": self.coordinate,
            "relative_error": finite_or_none(self.comparison.errors[self.coordinate]),
            "tolerance": finite_or_none(relative(tolerance, truth)[self.coordinate]),
            "p": [finite_or_none(value) for value in given],
            "expected": truth.tolist(),
            "remarks": list(self.remarks),
        }

    def describe(self, unit: str) -> str:
        """The cause and a table of the worst entries.

        Arms with the same numbers share a row, and those that are exactly right have none.
        """
        (given, truth, tolerance, _), excess = self.comparison, self.comparison.excess
        alike: dict[str, list[int]] = {}
        for arm in np.argsort(-excess, kind="stable")[: np.count_nonzero(excess)].tolist():
            alike.setdefault(f"{given[arm]} {truth[arm]}", []).append(arm)
        groups = sorted(list(alike.values())[:ROWS_SHOWN])
        arms = [group[0] for group in groups]
        labels = self.part.labels if self.part else range(self.first_arm, self.first_arm + len(given))
        columns = {
            "arm" if self.name == "p" else "entry": [_listed([labels[arm] for arm in group]) for group in groups],
            "given": given[arms].tolist(),
            "truth": truth[arms].tolist(),
            "relative error": [f"{error:.1e}" for error in self.comparison.errors[arms]],
            "tolerance": [f"{allowed:.1e}" for allowed in relative(tolerance, truth)[arms]],
            "": ["<-" if excess[arm] > 1 else "" for arm in arms],
        }
        left = np.count_nonzero(excess > 1) - sum(map(len, groups))
        more = f"\n  and {left:,} more above the tolerance" if left > 0 else ""
        shown = [table(columns) + more] if (excess > 1).any() and self.cause != UNLIKE else []
        cause = f"`{self.name}` is the first value that differs: {self.cause}" if self.part else self.cause
        return "\n".join([f"{label(unit, self.position, self.id)}: {cause}", *shown, *self.remarks])


def _listed(arms: list[Any]) -> str:
    return ", ".join(map(str, arms[:3])) + (", …" if len(arms) > 3 else "")


def faults(comparison: Comparison, domain: Domain, sum_error: Any) -> Array:
    """For each row, an index into `CAUSES`, which is 0 if the answer is acceptable.

    Each entry may put the sum off by its `sum_error`. So a wide tolerance, as after a tie, excuses no bad sum.
    """
    given = comparison.given
    lower = domain.bounds(given.shape[-1])[0]
    conditions = [
        ~np.isfinite(given).all(axis=-1),
        ((given < 0) & (lower >= 0)).any(axis=-1),
        (comparison.excess > 1).any(axis=-1),
    ]
    if domain.is_simplex and sum_error is not None:
        with np.errstate(invalid="ignore", over="ignore"):
            adding = given.shape[-1] * np.finfo(float).eps  # even the correctly rounded entries may miss by this
            conditions.append(
                np.abs(given.sum(axis=-1) - domain.total) > (sum_error + adding * abs(given)).sum(axis=-1)
            )
    return np.select(conditions, range(1, len(conditions) + 1))


def infeasibilities(
    given: Array, domain: Domain, slack: Array, first_arm: int = 0, masked: Any = False
) -> tuple[str, ...]:
    """In plain words, how one answer misses the total, the ball, a bound or a mask by more than its `slack`."""
    if not np.isfinite(given).all():
        return ()
    remarks = []
    with np.errstate(over="ignore"):
        if domain.is_simplex and abs(given.sum() - domain.total) > slack.sum():
            remarks.append(f"The entries add up to {given.sum():.12g}, and not to {domain.total:g}.")
        if domain.is_ball and np.hypot.reduce(np.maximum(abs(given) - slack, 0)) > domain.radius:
            norm = np.hypot.reduce(abs(given))
            remarks.append(f"The answer has the norm {norm:.12g}, and the ball's radius is {domain.radius:.12g}.")
    for arm in np.flatnonzero(masked & (abs(given) > slack))[:1].tolist():
        remarks.append(f"Arm {arm + first_arm} has {given[arm]:.12g}, although its loss of Infinity masks it.")
    lower, upper = domain.bounds(len(given))
    for bounds, sign, side in [(lower, 1, "below its floor"), (upper, -1, "above its cap")]:
        for arm in np.flatnonzero((sign * (bounds - given) > slack) & np.logical_not(masked))[:1].tolist():
            remarks.append(f"Arm {arm + first_arm} has {given[arm]:.12g}, which is {side} of {bounds[arm]:.12g}.")
    return tuple(remarks)


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
