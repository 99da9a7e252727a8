"""The outcome of a check."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import Comparison, Mismatch, Part, finite_or_none
from cvxbandits.check.history import History
from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.private_files import save_privately
from cvxbandits.text import label, preformatted
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

EXIT_STATUS = {"match": 0, "mismatch": 1, "inconclusive": 3}
RECORDED = 100  # implied values in a JSON report
NEARLY_RIGHT = 3  # digits; of a program that has fewer, their number says nothing that its table does not
TITLES = {"multiplier": "multiplier λ", "estimate": "estimate of the drawn arm", "mixing": "share of exploration"}


class Diagnosis(NamedTuple):
    """A known fault that explains the whole trace, and its fitted number if it has one."""

    fault: str
    description: str
    value: float | None = None


class Account(NamedTuple):
    """Another first line, under which the whole trace matches; what it says; and how that differs, by trait."""

    learner: dict[str, Any]
    description: str
    differences: dict[str, str]


class ImpliedValues(NamedTuple):
    """What the answers at some `positions` imply, by name, beside what was declared. NaN explains nothing."""

    positions: Array
    failing: Array
    series: dict[str, tuple[Array, Array]]

    def to_record(self) -> dict[str, Any]:
        start = max(int(self.failing.argmax()) - 2, 0)
        kept = slice(start, start + RECORDED)
        series = {name: [finite_or_none(x) for x in implied[kept]] for name, (implied, _) in self.series.items()}
        return {"positions": self.positions[kept].tolist(), **series}

    def worth_drawing(self) -> list[str]:
        """The series that account for all the mismatches, or else for most of them."""
        shares = {name: np.isfinite(implied[self.failing]).mean() for name, (implied, _) in self.series.items()}
        return [name for name in shares if shares[name] == 1] or [name for name in shares if shares[name] > 0.5]

    def draw(self, ax: Axes, name: str, unit: str) -> None:
        implied, declared = self.series[name]
        ax.plot(self.positions, declared, color="0.4", linewidth=1, label="declared")
        ax.plot(self.positions, implied, ".", color="C1", markersize=3, label="implied by the answers")
        ax.set(xlabel=unit, ylabel=TITLES.get(name, name))
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)


class Explanation(NamedTuple):
    """All that is worked out after the verdict. `update` shows what was `applied` beside what should have been."""

    diagnoses: Sequence[Diagnosis] = ()
    account: Account | None = None
    applied: list[float] | None = None
    update: str | None = None
    implied: Sequence[str] = ()
    implied_values: ImpliedValues | None = None
    notes: Sequence[str] = ()
    fitted: dict[str, float] | None = None

    def lines(self) -> Iterator[str]:
        """The explanation for people. It says each thing once: a name stands for the sentences that bear it out."""
        yield from filter(None, [self.update])
        yield from (f"Consistent with {diagnosis.description}." for diagnosis in self.diagnoses)
        if self.account is not None:
            if not self.diagnoses:
                yield f"It is not what you declared, but exactly {self.account.description}."
            if not self.diagnoses or self.diagnoses[0].fault in ("rate-schedule", "mixing"):  # they give no formula
                yield from self.account.differences.values()
            yield f"It matches under this first line: {json.dumps(self.account.learner)}"
        elif not self.diagnoses:
            yield from self.implied
        yield from self.notes


class Worst(NamedTuple):
    """The largest relative error among the entries that the numbers resolve, and where it is."""

    error: float
    position: int
    arm: int
    truth_error: float = 0.0  # what the truth may be off by, since a replay keeps the learner's state in doubles
    place: str | None = None  # the value and its entry, if a row has several values

    @property
    def digits(self) -> int:
        return int(np.clip(-np.log10(max(self.error + self.truth_error, 1e-16)), 0, 16))


@dataclass(repr=False)
class Report:
    """The outcome of a check. It prints as a report for people, and is true only for a match.

    verdict             "match", "mismatch" or "inconclusive"
    count, unit         how many were checked, and whether each is a "step", a "round" or a "row" of a rule's log
    failures            how many of them failed
    first_mismatch      the first that failed, counted from 1, or None
    first_wrong         the name of the first value that differs there: "p", "arm" for a biased draw, or one of a rule's
    mismatches          the details of that round, or of the first few steps
    precision           the precision at which the numbers were judged
    max_relative_error  the largest over all entries; `max_absolute_error` is the same in absolute terms
    notes               sentences on anything else, such as keys that were ignored

    The verdict does not wait for `applied`, `diagnoses`, `account`, `implied` and `fitted`. They are worked out when
    one of them is first read, or the report is printed.
    """

    verdict: str
    unit: str
    count: int
    precision: str
    max_relative_error: float = 0.0
    failures: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    max_absolute_error: float = 0.0
    widest_tolerance: float = 0.0  # as a fraction of the largest entry of its step or round
    worst: Worst | None = None
    sampling: str | None = None  # what the test of the draws could have seen
    blind: bool = False  # was it inconclusive only because no fault could have shown?
    history: History | None = None
    evidence: Any = None  # what `explain` works from
    flags: list[str] = field(default_factory=list)  # what the command needs to judge the reproduction alike
    reproduce: Callable[[PathLike], None] | None = None

    @property
    def first_mismatch(self) -> int | None:
        return self.mismatches[0].position if self.mismatches else None

    @property
    def first_wrong(self) -> str | None:
        return self.mismatches[0].name if self.mismatches else None

    @cached_property
    def explanation(self) -> Explanation:
        if self.evidence is None:
            return Explanation()
        from cvxbandits.explain import explain  # which confirms its candidates with this package's judge

        return explain(self.evidence)

    @property
    def applied(self) -> list[float] | None:
        """The losses, or estimate, that the program must have applied just before its first wrong answer.

        On a simplex they are known up to a constant. None unless the learner hands its estimate to one step on a
        simplex, a box or a ball, no arm sleeps or is at a bound, and the log has all of p with enough digits.
        """
        return self.explanation.applied

    @property
    def diagnoses(self) -> list[Diagnosis]:
        """The known faults that explain the mismatches, each with a `fault`, a `description` and a `value`."""
        return list(self.explanation.diagnoses)

    @property
    def account(self) -> Account | None:
        """What the program is, if it is not the declared learner."""
        return self.explanation.account

    @property
    def implied(self) -> list[str]:
        """What the answers imply about the update, the rate or the exploration, in words.

        Up to 1,000 rounds around the first mismatch are read, or the first 200 steps and the first 200 that fail.
        """
        return list(self.explanation.implied)

    @property
    def fitted(self) -> dict[str, float] | None:
        """The fewest numeric defaults of a rule, one or two, with new values under which the log matches; or None."""
        return self.explanation.fitted

    def __bool__(self) -> bool:
        return self.verdict == "match"

    def __getstate__(self) -> dict[str, Any]:
        """The trace is a temporary file, which cannot be pickled. So whatever needs it is worked out first."""
        state = vars(self) | {"explanation": self.explanation, "evidence": None, "reproduce": None}
        if self.reproduce is not None:
            with tempfile.TemporaryDirectory() as folder, suppress(InputError):  # no file can hold Python code
                self.reproduce(path := Path(folder, "reproduction"))
                state["reproduce"] = partial(_write, path.read_bytes())
        return state

    def measure(
        self,
        comparison: Comparison,
        first: int,
        first_arm: int,
        truth_error: float,
        parts: Callable[[int], list[Part]] | None = None,
    ) -> None:
        """Take the errors and tolerances of more answers, from position `first` on, into the largest."""
        errors = comparison.visible_errors
        row, arm = map(int, np.unravel_index(errors.argmax(), errors.shape))
        if self.worst is None or errors[row, arm] > self.worst.error:
            self.worst = Worst(float(errors[row, arm]), first + row, arm + first_arm)
            if parts is not None:
                for name, entries, labels in parts(row):
                    if 0 <= (k := arm - entries.start) < len(labels):
                        place = f"`{name}`, entry {labels[k]}" if labels[k] else f"`{name}`"
                        self.worst = self.worst._replace(arm=k + first_arm, place=place)
        self.worst = self.worst._replace(truth_error=truth_error)
        with np.errstate(over="ignore", invalid="ignore"):
            absolute = np.abs(comparison.given - comparison.truth).max()
        self.max_absolute_error = float(np.max([self.max_absolute_error, absolute]))
        self.max_relative_error = float(np.max([self.max_relative_error, comparison.errors.max()]))
        self.widest_tolerance = max(self.widest_tolerance, float(comparison.widths.max()))

    def save_reproduction(self, path: PathLike | None = None) -> str:
        """Write a small file on which `cvxbandits check` shows the first mismatch again, and return its name.

        Without a path, it goes into the user's own folder among the temporary files.
        """
        if self.reproduce is None:
            raise InputError("there is no mismatch to reproduce")
        if path:
            self.reproduce(name := os.fspath(path))
        else:
            name = save_privately(self.reproduce)
        self.notes.append(f"To see it again: cvxbandits check {shlex.join([name, *self.flags])}")
        return name

    def to_record(self) -> dict[str, Any]:
        implied_values = self.explanation.implied_values
        return {
            "verdict": self.verdict,
            "first_mismatch": self.first_mismatch,
            "first_wrong": self.first_wrong,
            "fitted": self.fitted,
            "max_relative_error": finite_or_none(self.max_relative_error),
            "max_absolute_error": finite_or_none(self.max_absolute_error),
            "widest_tolerance": finite_or_none(self.widest_tolerance),
            f"{self.unit}s": self.count,
            "failures": self.failures,
            "precision": self.precision,
            "correct_digits": self.worst and self.worst.digits,
            "worst": self.worst and {"position": self.worst.position, "arm": self.worst.arm},
            "sampling": self.sampling,
            "mismatches": [mismatch.to_record() for mismatch in self.mismatches],
            "applied": self.applied,
            "diagnoses": [diagnosis._asdict() for diagnosis in self.diagnoses],
            "implied": implied_values and implied_values.to_record() | {"sentences": self.implied},
            "account": self.account and self.account._asdict(),
            "notes": [*self.explanation.notes, *self.notes],
        }

    def lines(self) -> Iterator[str]:
        """The report for people. The verdict and its evidence come before anything is explained."""
        counted = f"{self.count:,} {self.unit}{'' if self.count == 1 else 's'}"
        if self.verdict == "mismatch":
            yield f"mismatch: {self.failures:,} of {counted}, judged at {self.precision}"
            yield self.mismatches[0].describe(self.unit)
        elif self.verdict == "match":
            errors = f"{self.max_relative_error:.1e} relative, {self.max_absolute_error:.1e} absolute"
            yield f"match: {counted} at {self.precision}"
            yield f"Largest error: {errors}. Widest tolerance: {self.widest_tolerance:.1e} of the largest entry."
        else:
            yield f"inconclusive: {counted}"
        if (worst := self.worst) is not None and (self or worst.digits >= NEARLY_RIGHT):
            digits = f"{worst.digits} digit{'' if worst.digits == 1 else 's'}"
            if worst.error < worst.truth_error:
                yield f"It is right to at least {digits}, which is as far as the replay can tell."
            else:
                place = worst.place or f"arm {worst.arm}"
                yield f"It is right to {digits}, and worst in {self.unit} {worst.position:,} at {place}."
        yield from self.explanation.lines()
        if others := [label(self.unit, each.position, each.id) for each in self.mismatches[1:4]]:
            yield f"The next to fail: {', '.join(others)}."
        yield from filter(None, [self.sampling, *self.notes])

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _repr_html_(self) -> str:
        colour = {"match": "#1a7f37", "mismatch": "#cf222e", "inconclusive": "#9a6700"}[self.verdict]
        return preformatted(str(self), f" border-left: 4px solid {colour}; padding-left: 1em")

    def plot(self, ax: Axes | None = None) -> Figure:
        """The error and the tolerance by round, in the coordinate that comes nearest to failing.

        Unless axes are given, implied values that explain a mismatch are drawn below. Steps have only those.
        """
        from cvxbandits.plotting import stacked_axes

        implied_values = None if ax and self.history else self.explanation.implied_values
        names = [] if implied_values is None else implied_values.worth_drawing()
        if self.history is None and not names:
            raise InputError("plot: there is nothing to plot; it needs a trace, or steps whose answers imply a fault")
        first_series = 0 if self.history is None else 1  # the errors come above them
        axes = [ax] if ax else stacked_axes(first_series + len(names))
        axes[0].set_title(f"{self.verdict} at {self.precision}", loc="center" if self.history else "left")
        if self.history is not None:
            self.history.draw(axes[0], self.first_mismatch, self.unit)
        if implied_values is not None:
            for name, below in zip(names, axes[first_series:], strict=False):
                implied_values.draw(below, name, self.unit)
        return axes[0].figure  # type: ignore[return-value]


def _write(content: bytes, path: PathLike) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
