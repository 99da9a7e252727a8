"""Answers beside the truth, and what makes one wrong, for steps and rounds alike."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.precision import Precision
from cvxbandits.problem.domains import Domain, Simplex
from cvxbandits.text import label, table
from cvxbandits.validation import Array

ROWS_SHOWN = 12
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


class Comparison(NamedTuple):
    """Answers beside the truth and the allowed differences, all of shape (..., arms)."""

    given: Array
    truth: Array
    tolerance: Array

    @staticmethod
    def within(tolerance: float, given: Array, truth: Array) -> Comparison:
        """At one relative tolerance for every coordinate."""
        return Comparison(given, truth, tolerance * np.abs(truth) + 1e-300)

    @property
    def errors(self) -> Array:
        return relative(np.abs(self.given - self.truth), self.truth)

    @property
    def excess(self) -> Array:
        """The errors in units of the tolerance; infinite for NaN."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.nan_to_num(np.abs(self.given - self.truth) / self.tolerance, nan=np.inf, posinf=np.inf)

    @property
    def widths(self) -> Array:
        """Each row's widest tolerance, as a fraction of its largest entry."""
        return relative(self.tolerance.max(axis=-1), np.abs(self.truth).max(axis=-1))

    def row(self, index: int) -> Comparison:
        return Comparison(*(array[index] for array in self))


class Mismatch(NamedTuple):
    """A step or round, counted from 1, with its worst coordinate."""

    position: int
    cause: str
    comparison: Comparison
    id: Any = None
    first_arm: int = 0  # how the user numbers the arms

    @property
    def coordinate(self) -> int:
        return int(self.comparison.excess.argmax())

    def to_record(self) -> dict[str, Any]:
        given, truth, tolerance = self.comparison
        return {
            "position": self.position,
            "id": self.id,
            "cause": self.cause,
            "coordinate": self.coordinate,
            "relative_error": finite_or_none(self.comparison.errors[self.coordinate]),
            "tolerance": finite_or_none(relative(tolerance, truth)[self.coordinate]),
            "p": [finite_or_none(value) for value in given],
            "expected": truth.tolist(),
        }

    def describe(self, unit: str) -> str:
        (given, truth, tolerance), excess = self.comparison, self.comparison.excess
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
        return f"{label(unit, self.position, self.id)}: {self.cause}\n{table(columns)}{more}"


def faults(comparison: Comparison, domain: Domain, precision: Precision, sum_tolerance: float | None = None) -> Array:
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
            allowed = (precision.printing(given) + sum_tolerance * np.abs(given)).sum(axis=-1)
            conditions.append(np.abs(given.sum(axis=-1) - domain.total) > allowed)
    return np.select(conditions, range(1, len(conditions) + 1))


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
