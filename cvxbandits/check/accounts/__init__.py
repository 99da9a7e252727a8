"""Say what program wrote a trace. An account is a first line, and it is claimed only if a full check confirms it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from cvxbandits.check.accounts.evidence import MOST_ROUNDS
from cvxbandits.check.accounts.log import Log
from cvxbandits.check.accounts.search import Refuted, complexity, search
from cvxbandits.check.accounts.words import differences, in_words, listed
from cvxbandits.check.causes import wrong_rate
from cvxbandits.check.comparison import Mismatch
from cvxbandits.check.readings import EXPLORATION
from cvxbandits.check.report import Account, Diagnosis, Report
from cvxbandits.errors import CvxbanditsError, InputError, located
from cvxbandits.formats.files import PathLike, name_of
from cvxbandits.formats.jsonl import Record, json_line
from cvxbandits.formats.traces import Trace, file_source, learner_of, without_first_line
from cvxbandits.learners import LEARNERS, Learner
from cvxbandits.schedules import Rate
from cvxbandits.text import preformatted

LATE = 300  # rounds; an error that takes longer to creep past the tolerance is too small to be fitted
SUDDEN = 100  # times the tolerance, which the round before still met
FEW_ROUNDS = 5  # for each fitted number


@dataclass(repr=False)
class Identification:
    """`learner` is a first line under which the trace matches, or None. So is each of the `alternatives`.

    Without a match, `nearest` is the best first line that was found. `report` is the check of whichever there is.
    """

    learner: Record | None
    nearest: Record | None = None
    report: Report | None = None
    alternatives: list[Record] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.learner is not None

    def to_record(self) -> dict[str, Any]:
        header, report = self.learner or self.nearest, self.report
        return {
            "learner": self.learner,
            "alternatives": self.alternatives,
            "nearest": self.nearest,
            "description": header and in_words(header),
            "verdict": None if report is None else report.verdict,
            "first_mismatch": None if report is None else report.first_mismatch,
            "notes": self._notes(),
        }

    def _notes(self) -> list[str]:
        notes = [] if self.report is None else list(self.report.notes)
        if self.alternatives:
            notes.insert(0, f"The trace cannot tell it from {listed(list(map(in_words, self.alternatives)))}.")
        if self.learner and self.report and self.report.count < FEW_ROUNDS * (complexity(self.learner)[0] + 1):
            notes.append("With so few rounds, other accounts may fit too. Log more of them.")
        return notes

    def __repr__(self) -> str:
        header, report = self.learner or self.nearest, self.report
        if header is None or report is None:
            return "No known learner can play these rounds."
        if self.learner:
            lines = [
                f"This is {in_words(header)}.",
                f"All {report.count:,} rounds match at {report.precision}, under this first line:",
            ]
        elif report.mismatches:
            lines = [
                "No known learner matches.",
                f"The nearest is {in_words(header)}, which fails in {report.mismatches[0].describe('round')}",
                "Its first line is:",
            ]
        else:
            lines = [f"This may be {in_words(header)}, but the check is inconclusive. Its first line is:"]
        return "\n".join([*lines, json_line(header).rstrip(), *self._notes()])

    def _repr_html_(self) -> str:
        return preformatted(str(self))


def identify(
    source: PathLike | Iterable[Mapping[str, Any]], *, precision: str | int | None = None, sampled: bool = True
) -> Identification:
    """The learner behind a trace, from a file or from rounds in memory. A first line, if there is one, is not used.

    >>> p = [[0.5, 0.5], [0.731059, 0.268941], [0.880797, 0.119203], [0.817574, 0.182426]]
    >>> losses = [[0, 1], [0, 1], [0.5, 0], [0, 0]]
    >>> identify([{"p": p[t], "losses": losses[t]} for t in range(4)]).learner
    {'learner': 'hedge', 'arms': 2, 'eta': 1.0}
    """
    if isinstance(source, str | os.PathLike):
        with located(name_of(source)):
            records, unit, *_ = file_source(source)
            return _identified(Log(without_first_line(records), unit), precision, sampled)
    rounds = list(source) if isinstance(source, Iterable) else [source]
    if not all(isinstance(each, Mapping) for each in rounds):
        raise InputError("expected a path, or rounds that are dicts such as {'p': [0.5, 0.5], 'losses': [0, 1]}")
    return _identified(Log(without_first_line(enumerate(map(dict, rounds), 1)), "round"), precision, sampled)


def _identified(log: Log, precision: str | int | None, sampled: bool) -> Identification:
    found = search(log, {"precision": precision, "sampled": sampled})
    if found is None:
        return Identification(None)
    if found.report.verdict == "match":
        return Identification(found.header, None, found.report, found.others)
    return Identification(None, found.header, found.report)


def other_account(trace: Trace, mismatch: Mismatch, **options: Any) -> Account | None:
    """For a trace with this first mismatch: a first line under which it matches. The options are the check's."""
    if mismatch.position > (MOST_ROUNDS if is_sudden(mismatch) else LATE):
        return None
    learner = trace.learner
    try:
        declared = learner.to_record() if LEARNERS.get(learner.name) is type(learner) else {}
    except InputError:  # it holds Python code
        declared = {}
    if declared and trace.rewards == "flag":
        declared["rewards"] = True
    found, refuted = None, Refuted(declared, mismatch.position, is_sudden(mismatch))
    with suppress(CvxbanditsError):  # rounds that only the declared learner can read have no other account
        found = search(Log(enumerate(trace.records(), 1)), options, refuted)
    if found is None or found.report.verdict != "match":
        return None
    sentences = differences(learner_of(found.header, engine="fast"), learner)
    if found.header.get("rewards", False) != (trace.rewards == "flag"):
        taken_for = "rewards" if "rewards" in found.header else "losses"
        sentences["rewards"] = f"It takes the file's numbers for {taken_for}."
    return Account(found.header, in_words(found.header), sentences)


def is_sudden(mismatch: Mismatch) -> bool:
    return bool(mismatch.comparison.excess.max() > SUDDEN)


def faults_between(account: Account, declared: Learner) -> Iterator[Diagnosis]:
    """The name of the difference, if that is one known fault. Wrong exploration may also scale the estimates."""
    traits = set(account.differences)
    if traits - {"rate"} == {EXPLORATION}:
        yield Diagnosis("mixing", "exploration that is mixed in wrongly")
    elif traits == {"rate"}:
        theirs, ours = learner_of(account.learner, engine="fast").eta, declared.eta
        if isinstance(theirs, Rate) and isinstance(ours, Rate) and replace(theirs, scale=ours.scale) == ours:
            yield wrong_rate(theirs.scale / ours.scale)
        else:
            yield Diagnosis("rate-schedule", "a learning rate that follows another schedule")
