"""Find the one or two numeric defaults of a rule whose change makes the log match."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, islice
from typing import Any

import numpy as np

from cvxbandits.check.report import Explanation, Report
from cvxbandits.check.rules import RefutedRule, judge_rule
from cvxbandits.errors import CvxbanditsError
from cvxbandits.explain.fit import DOUBLES, FAR, LOOSEST, SLACK, SMALL, Candidate, OutOfWork, Sample, Work
from cvxbandits.explain.search import AFTER, MOST_CHECKS, MOVES, Search
from cvxbandits.explain.words import listed
from cvxbandits.formats.jsonl import Record
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

WORK = 1_500_000  # about 20 s
CALL = 3  # the work of one call of a rule, in rounds of a small learner
MOST_ROWS = 5000  # of a run that has to be played from its start; the work would not last for more
BEFORE = 3  # right rows, which rule out a default that would mend only the wrong ones
MARGIN = 10  # about so many times the error that rounding leaves is the tolerance
NEIGHBOURS = 8  # a default that must be whole is tried up to so far on each side, and at so many multiples


class RowSample(Sample):
    """Rows from shortly before the first wrong one, or from the start of its run if the rule carries values."""

    def __init__(self, evidence: RefutedRule, work: Work) -> None:
        self.subject, self.work, truths = evidence.rows, work, evidence.rows.truths
        first = evidence.judged.report.mismatches[0].position
        run = next(islice(truths.log, first - 1, None)).run
        wanted = (row for row in truths.log if (row.run == run if truths.carries else row.position >= first - BEFORE))
        self.rows, self.through = [], 0
        for row in filter(truths.rule.judges, wanted):
            self.through += row.position <= first
            self.rows.append(row)
            if len(self.rows) >= max(MOVES, self.through + AFTER) or self.through > MOST_ROWS:
                break
        positions, kept = np.array([row.position for row in self.rows]), []
        for block in self.subject.replay(evidence.judged.rounding):
            indices = positions[(positions >= block.first) & (positions < block.first + len(block.faults))]
            kept.append(block.comparison.row(indices - block.first))
            if block.first + len(block.faults) > positions[-1]:
                break
        self.p, truth, tolerance, _ = map(np.concatenate, zip(*kept, strict=True))
        self._held, size = tolerance > np.finfo(float).tiny, np.fmax(abs(self.p), abs(truth))
        self._numbers = max(int(np.median((size > 0).sum(axis=1))), 1)
        self.noise = max(float(np.nanmedian((tolerance / size)[size > 0])) / MARGIN, DOUBLES)
        self.explained = max(SLACK * self.noise, LOOSEST)
        self.blur = tolerance / (MARGIN * self.noise)
        for place in self.subject.layout.values():
            self.blur[:, place] = np.fmax(self.blur[:, place], SMALL * size[:, place].max(axis=1, keepdims=True))
        self._measured = np.arcsinh(self.p / self.blur)

    def after_moves(self, moves: int) -> int:
        """Each number of a row counts as a move."""
        return min(self.through + moves // self._numbers, len(self.p))

    def misfit(self, make: Callable[[], Any], last: int, bound: float = np.inf) -> Array:
        points, truths = np.full(self.p[:last].shape, np.nan), self.subject.truths
        with suppress(CvxbanditsError):
            for index, (row, call) in enumerate(make().played(truths.log, self.rows[: len(points)], quick=True)):
                slow = sum(not isinstance(step, Step) or solution.certified for step, solution in call.solved)
                self.work.spend(CALL * (1 + len(call.solved)) + self.subject.width / Work.NUMBERS + Work.ORACLE * slow)
                points[index] = self.subject.beside(row, truths.values_of(call, row))
        self.work.spend(CALL)
        errors = np.where(self._held[:last], np.arcsinh(points / self.blur[:last]) - self._measured[:last], 0.0)
        return np.where(np.isfinite(errors), errors, FAR)


class _Fitting:
    """A candidate's header lists the values of the `names` that it changes."""

    def __init__(
        self, evidence: RefutedRule, sample: RowSample, names: tuple[str, ...], checked: dict[str, Report]
    ) -> None:
        self.rows, self.options = evidence.rows, evidence.judged.options._replace(progress=False)
        self.rule, self.sample, self.names = self.rows.truths.rule, sample, names
        self.search, self.checked = Search(len(sample.p), sample.through), checked

    def changed(self, header: Record) -> dict[str, Any]:
        """A default that was an integer stays one where it can, since it may count something."""
        pairs = zip(self.names, header["value"], strict=True)
        return {name: int(x) if isinstance(self.rule.defaults[name], int) and x % 1 == 0 else x for name, x in pairs}

    def make(self, header: Record) -> Any:
        return self.rule.having(self.changed(header))

    def check(self, header: Record) -> Report:
        """Each takes as long as the check itself, so there are only a few."""
        if (key := repr({name: f"{x:.11g}" for name, x in self.changed(header).items()})) not in self.checked:
            if len(self.checked) >= MOST_CHECKS:
                raise OutOfWork
            self.checked[key] = judge_rule(
                self.make(header), self.rows.truths.log, self.options, self.rows.first_arm
            ).report
        return self.checked[key]

    def looks(self) -> Iterator[Candidate]:
        """From the defaults, at any order of magnitude; from 0, which lets a sign change; and at whole numbers."""
        defaults = [self.rule.defaults[name] for name in self.names]
        paths, last = [("value", k) for k in range(len(defaults))], self.sample.after_moves(MOVES // 4)
        declared = Candidate(self.sample, self.make, self.check, {"value": list(map(float, defaults))}, tuple(paths))  # type: ignore[arg-type]
        yield self.search.first_look(declared)
        yield self.search.first_look(declared, paths)
        for path, default in zip(paths, defaults, strict=True):
            yield self.search.first_look(declared.having(path, 0.0 if default else 1.0), [] if default else [path])
        for path, default in zip(paths, defaults, strict=True):
            if isinstance(default, int):
                others = declared._replace(free=tuple(other for other in paths if other != path))
                trials = [others.having(path, float(whole)).fitted(last) for whole in _near(default)]
                yield min(trials, key=lambda trial: trial.misfit)

    def found(self) -> dict[str, Any] | None:
        for look in self.looks():
            for found in self.search.confirmed([look]):
                return self.changed(found.candidate.header)
        return None


def _near(default: int) -> list[int]:
    steps = range(1, NEIGHBOURS + 3)
    others = {x for k in steps for x in (default - k, default + k, default * k, default // k)} - {default}
    return sorted(others, key=lambda x: (abs(x - default), x))  # of those that fit alike, the nearest is taken


def changed_defaults(evidence: RefutedRule) -> Explanation:
    defaults = evidence.rows.truths.rule.defaults
    if not defaults:
        return Explanation()
    sample, checked = RowSample(evidence, Work(WORK)), dict[str, Report]()
    if sample.through > MOST_ROWS:
        return Explanation()
    with suppress(OutOfWork), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be about defaults that the user never chose
        for names in (*combinations(defaults, 1), *combinations(defaults, 2)):
            if fitted := _Fitting(evidence, sample, names, checked).found():
                changes = listed([f"{name} = {x:.9g} in place of {defaults[name]:.9g}" for name, x in fitted.items()])
                return Explanation(notes=[f"The log matches with {changes}."], fitted=fitted)
    return Explanation()
