"""Find the first lines under which a log matches."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.accounts.evidence import MOST_ROUNDS, Evidence
from cvxbandits.check.accounts.forms import near_forms
from cvxbandits.check.accounts.headers import (
    SIGNED,
    Attempt,
    FirstFitter,
    Fitter,
    Path,
    numbers_beyond_prior,
    paths,
    value_at,
    without,
)
from cvxbandits.check.accounts.log import Log
from cvxbandits.check.judge import judge_trace
from cvxbandits.check.report import Report
from cvxbandits.check.samples import FIRST_MOVES, LOOSEST, SLACK, Sample
from cvxbandits.formats.jsonl import Record

MOVES = 80  # changes of p that a form is held to, once it fits the first
ATTEMPTS = 3  # each takes in the round at which the last one failed
PLAIN_ENOUGH = 2  # numbers; an account that needs more may be imitating a simpler one
HOPEFUL = 300  # a form goes on to all the rounds if its misfit on the first is within so many times rounding
CLOSER = 2  # an account that fits so many times better comes first, even if it has more numbers
LARGEST_GAMMA, LEAST_Q = 5, 1e-3  # see `_is_sensible`
FARTHEST = 1e4  # a declared number that shrinks or grows by more is on its way to 0 or infinity
MOST_ACCOUNTS = 4  # each costs a check
CONVENTIONS = ("arms", "first_arm", "rewards", "graph")  # the rounds show these


class Fitted(NamedTuple):
    """A form that explains the sample: tidied, and as it was fitted. `misfit` is in units of the rounding."""

    tidied: Record
    unrounded: Record
    misfit: float


class Found(NamedTuple):
    """The best first line with its report, and those of the others that match as well."""

    header: Record
    report: Report
    others: list[Record]


class Refuted(NamedTuple):
    """The declared first line, which is empty if a file cannot hold it, and the round in which it first fails.

    It fails `suddenly` if the error there is far above those before it.
    """

    header: Record
    first_bad: int
    suddenly: bool


def search(log: Log, options: dict[str, Any], refuted: Refuted | None = None) -> Found | None:
    """The simplest account that a full check confirms, or else the nearest. The options are the check's.

    In place of a `refuted` first line, one account is enough: there are no others, and there is no nearest.
    """
    with np.errstate(all="ignore"):
        searches = [_Search(log, convention, refuted) for convention in log.conventions()]
        best, through = None, refuted.first_bad if refuted else 0
        for _ in range(ATTEMPTS):
            for headers in (headers for each in searches for headers in each.accounts(through)):
                best = _better(best, _judged(log, headers, options, with_others=refuted is None))
                if best and best.report.verdict != "mismatch":
                    return best
            failure = best and best.report.first_mismatch
            if not (failure and searches[0].last < failure <= min(MOST_ROUNDS, log.rounds)):
                break
            through = failure
        if refuted is None and (best is None or (best.report.first_mismatch or 0) < searches[0].last):
            best = _better(best, _judged(log, searches[0].nearest(), options, with_others=True))
    return best


def _judged(log: Log, headers: list[Record], options: dict[str, Any], with_others: bool) -> Found | None:
    """The first that is no mismatch, with the others that are as good; or else the one that fails last."""
    judged, best = ((header, judge_trace(log.trace(header), **options)) for header in headers), None
    for header, report in judged:
        if report.verdict != "mismatch":
            others = [other for other, its in judged if its.verdict == report.verdict] if with_others else []
            return Found(header, report, others)
        best = _better(best, Found(header, report, []))
    return best


def _better(*found: Found | None) -> Found | None:
    return max(filter(None, found), key=lambda each: each.report.first_mismatch or math.inf, default=None)


def complexity(header: Record) -> tuple[int, int]:
    """First the numbers that had to be fitted, then the other keys, of which a generic learner has one more."""
    return len(list(paths(header))), len(header) + (header["learner"] in ("ftrl", "omd"))


class _Search:
    """For one way to number the arms. First lines are held to the rounds up to `last`.

    `held` counts the rounds before a sudden failure of the refuted learner, if they are enough to settle its numbers.
    """

    def __init__(self, log: Log, convention: Record, refuted: Refuted | None) -> None:
        self.log, self.refuted, self.evidence = log, refuted, Evidence(log, convention)
        self.sample = self.evidence.sample
        self._tried: list[Attempt] = []
        # A learner that holds for a while and then fails at a stroke has the right numbers. Only its rule can be wrong.
        self.held = 0
        if refuted and refuted.suddenly and refuted.first_bad > self.sample.after_moves(FIRST_MOVES):
            self.held = refuted.first_bad - 1

    def accounts(self, through: int) -> Iterator[list[Record]]:
        """Groups of first lines that explain the sample equally simply, the simplest first.

        The costly forms are fitted only when nothing plain has been found, or what was found has been refuted.
        """
        self.last = min(max(self.sample.after_moves(MOVES), through + MOVES * bool(through)), len(self.sample.p))
        for stage in self._for_any() if self.refuted is None else self._in_place_of(self.refuted.header):
            yield from _grouped(stage)

    def _for_any(self) -> Iterator[list[Fitted]]:
        ready, rest = self.evidence.listed()
        yield self._explaining(ready)
        read = self._explaining(
            [header for twins in self.evidence.read_backwards(self.last) for header in twins], scan=False
        )
        plain = _plain_enough(read) if self.sample.noise < LOOSEST else []  # few digits may hide the difference
        yield plain
        rest = [form for form in rest if not (read and self.evidence.projects_in_vain(form))]
        yield [each for each in read if each not in plain] + self._explaining(rest)

    def _in_place_of(self, declared: Record) -> Iterator[list[Fitted]]:
        """What is nearest to the declared learner comes first. That is the likeliest, and compiles no other kernel."""
        evidence = self.evidence
        own = evidence.as_headers(without(declared, *CONVENTIONS)) if declared else []
        if own and "prior" not in declared and evidence.is_read(declared, self.last):
            own = [without(header, "prior") for header in own]  # a prior would need another kernel
        if own:
            header = without(own[0], "rewards") | ({"rewards": True} if declared.get("rewards") else {})
            near = near_forms(header, self.sample.p, self.sample.explained, rewards=not self.log.rewards)
            yield self._refined([each for each in near if self._holds(each, SLACK * self.sample.explained)], free=[])
            yield [] if self.held else self._one_number_changed(header)

        def unlikeness(header: Record) -> tuple[bool, tuple[int, int]]:
            return header["learner"] != declared.get("learner"), complexity(header)

        found = evidence.read_backwards(min(self.held, self.sample.after_moves(MOVES)) or self.last)
        read = self._explaining([min(twins, key=unlikeness) for twins in found], scan=False)
        yield (plain := _plain_enough(read))
        ready, rest = ([x for x in listed if not evidence.is_ruled_out(x, self.last)] for listed in evidence.listed())
        yield self._explaining(ready)
        own = [header for header in own if not self.held or _shows_late(header)]
        yield [each for each in read if each not in plain] + self._explaining(own + rest)

    def nearest(self) -> list[Record]:
        """The account that holds for longest, or if none holds beyond the rounds that it was fitted to, the closest."""

        def course(attempt: Attempt) -> tuple[int, float, Any]:
            errors = abs(Fitter(attempt.sample, self.last).residuals(attempt.header)).max(axis=1)
            held = int(np.argmax(np.append(errors > 10 * attempt.sample.explained, True)))
            held *= held >= attempt.sample.after_moves(FIRST_MOVES // 2)
            return held, 0.0 if held else -float(np.median(errors)), [-count for count in complexity(attempt.header)]

        tried = [(course(attempt), attempt) for attempt in self._tried if _is_sensible(attempt.header)]
        if not tried:
            return []
        (held, *_), attempt = max(tried, key=lambda pair: pair[0])
        fitter = Fitter(attempt.sample, held or self.last)
        return [fitter.tidied(fitter.fitted(attempt.header), self.log.rounds)]

    def _explaining(self, headers: list[Record], scan: bool = True) -> list[Fitted]:
        """Those that explain the sample, once fitted. With `scan`, their numbers are only guesses."""
        hopeful = list(filter(None, map(self._first_look, headers))) if scan else headers
        if self.held:
            bound = HOPEFUL * self.sample.explained
            hopeful = [header for header in hopeful if _shows_late(header) or self._holds(header, bound)]
        return self._refined(hopeful)

    def _first_look(self, form: Record) -> Record | None:
        """The form fitted to the first rounds, unless those refute it."""
        if (sample := self.evidence.sample_for(form)) is None:
            return None
        first = FirstFitter(sample, self._first_rounds(sample))
        attempt = min(map(first.fitted, first.starts(form)), key=lambda each: each.misfit)
        self._tried.append(attempt)
        if attempt.misfit > HOPEFUL * sample.explained:
            return None
        return Fitter(sample, self.last).starts(attempt.header)[0] if _shows_late(form) else attempt.header

    def _first_rounds(self, sample: Sample) -> int:
        return min(sample.after_moves(FIRST_MOVES), self.last)

    def _holds(self, header: Record, bound: float) -> bool:
        return (sample := self.evidence.sample_for(header)) is not None and Fitter(sample, self.last).holds(
            header, bound
        )

    def _refined(self, headers: list[Record], free: list[Path] | None = None) -> list[Fitted]:
        """Each is fitted to all the rounds, and tidied if it then explains them."""
        found = []
        for header in headers:
            if (sample := self.evidence.sample_for(header)) is None:
                continue
            fitter = Fitter(sample, self.last, self.refuted.header if self.refuted else None)
            self._tried.append(attempt := fitter.fitted(header, free))
            if attempt.explains and _is_sensible(attempt.header):
                misfit = attempt.misfit / max(sample.noise, LOOSEST)
                found.append(Fitted(fitter.tidied(attempt, self.log.rounds, free is not None), attempt.header, misfit))
        return found

    def _one_number_changed(self, header: Record) -> list[Fitted]:
        """The declared learner, where that explains the sample. Its numbers may trade off, so each is tried alone."""
        if (sample := self.evidence.sample_for(header)) is None:
            return []
        first = Fitter(sample, self._first_rounds(sample))
        for path in sorted(first.free(header), key=lambda path: path[0] != "eta"):
            attempt = first.fitted(header, [path]) if path[0] != "prior" else None
            if attempt is None or not attempt.explains:
                continue
            before, after = value_at(header, path), value_at(attempt.header, path)
            plausible = path[-1] in SIGNED or 1 / FARTHEST < after / before < FARTHEST
            if plausible and (found := self._refined([attempt.header], [path])):
                return found
        return []


def _shows_late(header: Record) -> bool:
    """Exp3++'s constant c has no effect in the first rounds."""
    return "c" in header


def _is_sensible(header: Record) -> bool:
    """A huge γ imitates a missing importance weight, and a tiny q the log-barrier. Nobody means either."""
    gamma, (term, *_) = header.get("gamma", 0), header.get("regularizer", [{}])
    gamma = gamma["scale"] if isinstance(gamma, dict) else gamma
    return (gamma == "logged" or gamma <= LARGEST_GAMMA) and term.get("q", 1) >= LEAST_Q


def _plain_enough(found: list[Fitted]) -> list[Fitted]:
    return [each for each in found if numbers_beyond_prior(each.tidied) <= PLAIN_ENOUGH and each.misfit <= 1]


def _grouped(found: list[Fitted]) -> Iterator[list[Record]]:
    """By the count of their numbers. After each group comes its first, unrounded, in case rounding went too far."""
    close = CLOSER * max(min((each.misfit for each in found), default=0), 0.25)  # rounding errors average a quarter
    found = sorted(found, key=lambda each: (each.misfit > close, complexity(each.tidied)))
    for _, group in groupby(found, lambda each: (each.misfit > close, complexity(each.tidied)[0])):
        distinct: dict[str, Fitted] = {}
        for each in group:
            distinct.setdefault(_essence(each.tidied), each)
        first, *_ = distinct.values()
        yield [each.tidied for each in distinct.values()][:MOST_ACCOUNTS]
        if first.unrounded != first.tidied:
            yield [first.unrounded]


def _essence(header: Record) -> str:
    """Two accounts of one form differ only in the last digits of their fits."""
    return json.dumps(json.loads(json.dumps(header), parse_float=lambda text: f"{float(text):.4g}"), sort_keys=True)
