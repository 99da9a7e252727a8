"""Say what program wrote a trace. An account is a first line, and it is claimed only if a full check confirms it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product, takewhile
from typing import Any

import numpy as np

from cvxbandits.check.report import Report
from cvxbandits.check.tolerance import Options
from cvxbandits.errors import CvxbanditsError
from cvxbandits.explain.candidates import Candidates
from cvxbandits.explain.fit import Candidate, OutOfWork, Work
from cvxbandits.explain.search import Found, Search, complexity
from cvxbandits.explain.tidy import tidied
from cvxbandits.explain.words import in_words, listed, oddities
from cvxbandits.formats.files import PathLike
from cvxbandits.formats.jsonl import Record, json_line
from cvxbandits.formats.sources import opened_source
from cvxbandits.formats.traces import without_first_line
from cvxbandits.formats.unnamed import UnnamedTrace
from cvxbandits.learners import LEARNERS, Learner
from cvxbandits.learners.registry import users_learners
from cvxbandits.progress import progress_bar
from cvxbandits.text import preformatted

WORK = 1_500_000  # about 20 s
FEW_ROUNDS = 5  # for each fitted number
MOST_ALTERNATIVES = 3  # each costs a check
CUT_SHORT = "The search was cut short, so some candidates were not tried."


@dataclass(repr=False)
class Identification:
    """What `identify` found. `learner` is a first line under which the trace matches, or None, as are `alternatives`.

    Without a match, `nearest` is the best first line that was found. `report` is the check of whichever there is, and
    `notes` says what is odd about it.
    """

    learner: Record | None
    nearest: Record | None = None
    report: Report | None = None
    alternatives: list[Record] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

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
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        header, report = self.learner or self.nearest, self.report
        if header is None or report is None:
            return "\n".join(["No known learner can play these rounds.", *self.notes])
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
        return "\n".join([*lines, json_line(header).rstrip(), *self.notes])

    def _repr_html_(self) -> str:
        return preformatted(str(self))


def identify(
    source: PathLike | Iterable[Mapping[str, Any]],
    *,
    precision: str | int | None = None,
    sampled: bool = True,
    progress: bool | None = None,
) -> Identification:
    """The learner behind a trace, from a file, a DataFrame or rounds in memory. A first line is not used.

    The options are `check_file`'s. If none of our learners matches, it tries the named classes that you have defined.

    >>> p = [[0.5, 0.5], [0.731059, 0.268941], [0.880797, 0.119203], [0.817574, 0.182426]]
    >>> losses = [[0, 1], [0, 1], [0.5, 0], [0, 0]]
    >>> identify([{"p": p[t], "losses": losses[t]} for t in range(4)]).learner
    {'learner': 'hedge', 'arms': 2, 'eta': 1.0}
    """
    options = Options.of(precision, None, sampled)
    with opened_source(source, progress) as opened, np.errstate(all="ignore"):
        log = UnnamedTrace(without_first_line(opened.records), opened.unit)
        with progress_bar(progress, "searching", WORK, "rounds") as bar:
            return _identified(log, options, Work(WORK, bar.update))


def accounts(
    search: Search,
    candidates: Candidates,
    forms: list[Candidate],
    depth: int | None = None,
    accept: Callable[[Candidate], bool] = bool,
) -> Iterator[Found]:
    """The first lines that match, from the first level of the search that has any, out of `depth` levels."""
    for looks in islice(search.levels(forms, candidates.grown), depth):
        matched = False
        for found in search.confirmed(looks, accept):
            matched = True
            yield found
        if matched:
            return


def _matches(
    search: Search, log: UnnamedTrace, options: Options, work: Work, kinds: Iterable[type[Learner]]
) -> Iterator[Found]:
    """The simplest accounts by these learners. What the log calls losses may be rewards."""
    for reading, convention in product([{}] if log.rewards else [{}, {"rewards": True}], log.conventions()):
        candidates = Candidates(log, convention, options, work)
        found = accounts(search, candidates, candidates.forms(kinds, **reading))
        if first := next(found, None):
            yield first
            yield from islice(takewhile(lambda each: _numbers(each) <= _numbers(first), found), MOST_ALTERNATIVES)
            return


def _by_users_learners(log: UnnamedTrace, options: Options) -> list[Found]:
    """A match by one of the user's classes. Nobody asked for those, so one that fails in any way is passed over."""
    for kind in users_learners().values():
        with suppress(Exception):
            return [next(_matches(Search(log.rounds), log, options, Work(WORK / 10), [kind]))]
    return []


def _identified(log: UnnamedTrace, options: Options, work: Work) -> Identification:
    search, found, notes = Search(log.rounds), list[Found](), []
    try:
        found.extend(_matches(search, log, options, work, LEARNERS.values()))
    except OutOfWork:
        notes.append(CUT_SHORT)
    work.left = max(work.left, WORK / 10)
    if not found and (found := _by_users_learners(log, options)):
        notes = []
    if not found:
        nearest = _nearest(search)
        if nearest is None:
            return Identification(None, notes=notes)
        if not nearest.report:
            return Identification(None, nearest.candidate.header, nearest.report, notes=[*notes, *nearest.report.notes])
        found = [nearest]
    header, *others = (each.candidate.header for each in found)
    notes += oddities(header, log.rewards, log.rounds)
    if others:
        notes.append(f"The trace cannot tell it from {listed(list(map(in_words, others)))}.")
    if found[0].report.count < FEW_ROUNDS * (_numbers(found[0]) + 1):
        notes.append("With so few rounds, other accounts may fit too. Log more of them.")
    return Identification(header, None, found[0].report, others, [*notes, *found[0].report.notes])


def _numbers(found: Found) -> int:
    return complexity(found.candidate.header)[0]


def _nearest(search: Search) -> Found | None:
    """One that the judge could not refute or refuted last, or else the simplest of those that fit the most rounds."""
    if search.failed:
        return max(search.failed, key=lambda each: each.report.first_mismatch or np.inf)

    def distance(each: Candidate) -> tuple[Any, ...]:
        fits = each.misfit < each.sample.explained
        return -each.last if fits else 0, 0 if fits else each.misfit, complexity(each.header)

    with suppress(OutOfWork, CvxbanditsError):
        if search.tried:
            best = tidied(min(search.tried, key=distance), search.rounds, {})
            return Found(best, best.check(best.header))
    return None
