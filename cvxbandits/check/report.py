"""The outcome of a check."""

from __future__ import annotations

import json
import os
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import AnswerComparison, Mismatch, finite_or_none
from cvxbandits.check.history import History
from cvxbandits.check.readings import EXPLORATION, Readings
from cvxbandits.check.reproductions import save_privately
from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.text import preformatted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from cvxbandits.check.window import Window

EXIT_STATUS = {"match": 0, "mismatch": 1, "inconclusive": 3}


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


class Worst(NamedTuple):
    """The largest relative error among the entries that the numbers resolve, and where it is."""

    error: float
    position: int
    arm: int
    truth_error: float = 0.0  # what the truth may be off by, since a replay keeps the learner's state in doubles

    @property
    def digits(self) -> int:
        return int(np.clip(-np.log10(max(self.error + self.truth_error, 1e-16)), 0, 16))


@dataclass(repr=False)
class Report:
    """The outcome of a check. It prints as a report for people, and is true only for a match.

    verdict             "match", "mismatch" or "inconclusive"
    count, unit         how many were checked, and whether each is a "step" or a "round"
    failures            how many of them failed
    first_mismatch      the first that failed, counted from 1, or None
    mismatches          the details of that round, or of the first few steps
    diagnoses           the known faults that explain them, each with a `fault`, a `description` and a `value`
    precision           the precision at which the numbers were judged
    max_relative_error  the largest over all entries; `max_absolute_error` is the same in absolute terms
    notes               sentences on anything else, such as keys that were ignored
    """

    verdict: str
    unit: str
    count: int
    precision: str
    max_relative_error: float = 0.0
    failures: int = 0
    mismatches: list[Mismatch] = field(default_factory=list)  # the first, or for steps the first few
    diagnoses: list[Diagnosis] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    max_absolute_error: float = 0.0
    widest_tolerance: float = 0.0  # as a fraction of the largest entry of its step or round
    worst: Worst | None = None
    sampling: str | None = None  # what the test of the draws could have seen
    blind: bool = False  # was it inconclusive only because no fault could have shown?
    history: History | None = None
    window: Window | None = None
    readings: Readings | None = None
    told: dict[str, str] = field(default_factory=dict)  # a sentence on a reading, under its name
    find_account: Callable[[], Account | None] | None = None
    flags: list[str] = field(default_factory=list)  # what the command needs to judge the reproduction alike
    reproduce: Callable[[PathLike], None] | None = None

    @property
    def first_mismatch(self) -> int | None:
        return self.mismatches[0].position if self.mismatches else None

    @cached_property
    def account(self) -> Account | None:
        """What the program is, if it is not the declared learner. The search runs when this is first read."""
        return None if self.find_account is None else self.find_account()

    @property
    def implied(self) -> list[str]:
        """What the answers imply, in words, unless the `account` shows that the cause lies elsewhere."""
        traits = {"rate": "rate", "mixing": EXPLORATION, "estimate": "estimate"}
        return [
            text
            for name, text in self.told.items()
            if not self.account or [traits.get(name)] == list(self.account.differences)
        ]

    def __bool__(self) -> bool:
        return self.verdict == "match"

    def __getstate__(self) -> dict[str, Any]:
        """The trace is a temporary file, which cannot be pickled. So whatever needs it is worked out first."""
        state = vars(self) | {"account": self.account, "find_account": None, "reproduce": None}
        if self.reproduce is not None:
            with tempfile.TemporaryDirectory() as folder, suppress(InputError):  # no file can hold Python code
                self.reproduce(path := Path(folder, "reproduction"))
                state["reproduce"] = partial(_write, path.read_bytes())
        if self.readings is not None:  # its steps may hold Python code too, and only the true conditions need them
            state["readings"] = self.readings.without_steps()
        return state

    def measure(self, comparison: AnswerComparison, first: int, first_arm: int = 0) -> None:
        """Take the errors and tolerances of more answers, from position `first` on, into the largest."""
        errors = np.atleast_2d(comparison.visible_errors)
        row, arm = map(int, np.unravel_index(errors.argmax(), errors.shape))
        if self.worst is None or errors[row, arm] > self.worst.error:
            self.worst = Worst(float(errors[row, arm]), first + row, arm + first_arm)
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
        return {
            "verdict": self.verdict,
            "first_mismatch": self.first_mismatch,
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
            "diagnoses": [diagnosis._asdict() for diagnosis in self.diagnoses],
            "implied": self.readings and self.readings.to_record() | {"sentences": self.implied},
            "account": self.account and self.account._asdict(),
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        counted = f"{self.count:,} {self.unit}{'' if self.count == 1 else 's'}"
        if self.verdict == "mismatch":
            lines = [f"mismatch: {self.failures:,} of {counted}, judged at {self.precision}"]
        elif self.verdict == "match":
            errors = f"{self.max_relative_error:.1e} relative, {self.max_absolute_error:.1e} absolute"
            lines = [
                f"match: {counted} at {self.precision}",
                f"Largest error: {errors}. Widest tolerance: {self.widest_tolerance:.1e} of the largest entry.",
            ]
        else:
            lines = [f"inconclusive: {counted}"]
        lines += [mismatch.describe(self.unit) for mismatch in self.mismatches]
        if self.worst is not None and self.worst.error < self.worst.truth_error:
            lines.append(f"It is right to at least {self.worst.digits} digits, which is as far as the replay can tell.")
        elif self.worst is not None:
            right = f"{self.worst.digits} digit{'s' * (self.worst.digits != 1)}"
            lines.append(
                f"It is right to {right}, and worst in {self.unit} {self.worst.position:,} at arm {self.worst.arm}."
            )
        lines += [f"Consistent with {diagnosis.description}." for diagnosis in self.diagnoses]
        if (account := self.account) is None:
            lines += self.implied
        else:
            lines += [f"It is not what you declared, but exactly {account.description}.", *account.differences.values()]
            lines.append(f"It matches under this first line: {json.dumps(account.learner)}")
        return "\n".join([*lines, *filter(None, [self.sampling]), *self.notes])

    def _repr_html_(self) -> str:
        colour = {"match": "#1a7f37", "mismatch": "#cf222e", "inconclusive": "#9a6700"}[self.verdict]
        return preformatted(str(self), f" border-left: 4px solid {colour}; padding-left: 1em")

    def plot(self, ax: Axes | None = None) -> Figure:
        """The error and the tolerance by round, in the coordinate that comes nearest to failing.

        Unless axes are given, the readings that account for a mismatch are drawn below. Steps have only those.
        """
        from cvxbandits.plotting import stacked_axes

        names = [] if self.readings is None or (ax and self.history) else self.readings.worth_drawing()
        if self.history is None and not names:
            raise InputError("plot: there is nothing to plot; it needs a trace, or steps whose answers imply a fault")
        axes = [ax] if ax else stacked_axes(len(names) + (self.history is not None))
        axes[0].set_title(f"{self.verdict} at {self.precision}", loc="center" if self.history else "left")
        if self.history is not None:
            self.history.draw(axes[0], self.first_mismatch)
        for name, below in zip(names, axes[self.history is not None :], strict=False):
            self.readings.draw(below, name, self.history.offset if self.history else 0)  # type: ignore[union-attr]
        return axes[0].figure  # type: ignore[return-value]


def _write(content: bytes, path: PathLike) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
