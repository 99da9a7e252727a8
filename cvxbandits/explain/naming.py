"""Look for a named fault and for another first line, in place of the learner that a trace has refuted."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR
from cvxbandits.check.replay import Run, unchanged
from cvxbandits.check.report import Account, Diagnosis, Explanation, Report
from cvxbandits.check.tolerance import Options
from cvxbandits.check.traces import Refuted
from cvxbandits.check.verdict import Judgement, judge
from cvxbandits.errors import CvxbanditsError, InputError
from cvxbandits.explain.candidates import Candidates
from cvxbandits.explain.causes import ANOTHER_SCHEDULE, read_off, wrong_rate
from cvxbandits.explain.faults import Fault, known_faults
from cvxbandits.explain.fit import Candidate, OutOfWork, Sample, Work
from cvxbandits.explain.identify import CUT_SHORT, accounts
from cvxbandits.explain.ranges import range_fault
from cvxbandits.explain.search import AFTER, FIRST_MOVES, MOVES, Search
from cvxbandits.explain.updates import in_digits, wrong_rows
from cvxbandits.explain.window import Window
from cvxbandits.explain.words import differences, in_words
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import Trace, learner_of
from cvxbandits.formats.unnamed import UnnamedTrace
from cvxbandits.learners import LEARNERS, Learner
from cvxbandits.learners.base import recorded
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.learners.traits import EXPLORATION, value_in_words
from cvxbandits.precision import DOUBLE, SINGLE
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array

WORK = 350_000  # about 5 s
NEARER = 10  # a candidate must be so many times nearer than the declared learner
AT_A_STROKE = 100  # times the tolerance, which the round before still met
ROUND_DIGITS = 3  # digits; a fitted number that needs no more is confirmed by that alone
NEAR_LEVELS = 3  # the declared first line gets up to two new numbers, before other learners have their turn
VALUE = ("value",)  # where a fault has its number
LOGGED_LATE = Diagnosis("clock", "probabilities that were logged after the round's update, and not before it")
MAYBE_SINGLE = "Every error is within what single precision allows. Does some of the code compute in that?"


def named(refuted: Refuted, window: Window, found: Explanation, told: bool) -> Explanation:
    """Add to what was `found` in the residual. If that has `told` of every wrong update, no other learner is sought."""
    if fault := range_fault(window, refuted.judged.rounding):
        return found._replace(diagnoses=[fault])
    naming = _Naming(refuted, window, found)
    try:
        if np.isfinite(window.comparison.given[window.failing]).all():
            naming.run(told)
    except OutOfWork:
        naming.found = naming.found._replace(notes=[CUT_SHORT])
    found = naming.found
    if found.diagnoses or found.account or told:
        return found
    if names := read_off(window, refuted.judged.rounding):
        return found._replace(diagnoses=names)
    return found._replace(notes=[MAYBE_SINGLE]) if naming.single_explains() else found


class _Naming:
    def __init__(self, refuted: Refuted, window: Window, found: Explanation) -> None:
        self.trace, self.failed, self.judged = refuted
        self.window, self.work, self.found = window, Work(WORK), found
        self.options = self.judged.options._replace(progress=False)
        self.bad = int(window.positions[window.first]) - self.failed.offset
        self.wrong_updates = np.inf if window.updates is None else wrong_rows(window.updates).sum()
        moves = np.diff(window.comparison.truth[: window.first], axis=0).any(axis=1)
        self.early = moves.sum() < FIRST_MOVES
        # A learner that holds for a while and then fails at a stroke has the right numbers. Only its rule can be wrong.
        self.held = not self.early and window.comparison.excess[window.first].max() > AT_A_STROKE

    def run(self, told: bool) -> None:
        run, conditions = self.failed, self.window.conditions
        head = run.head(max(self.bad + AFTER, 4 * MOVES))
        self.work.spend(head.rounds * (1 + run.learner.arms / Work.NUMBERS))
        self.sample, self.last = Sample(head, self.judged.rounding, self.work), self.bad + AFTER
        self.declared = abs(self.sample.misfit(partial(run.learner.copy, self.work.engine), self.last)).max()
        if self._name_a_fault() and (conditions is None or not conditions.sum_error.any()):
            with suppress(CvxbanditsError):  # rounds that only the declared learner can read have no other account
                self._find_an_account(told)

    def _accept(self, candidate: Candidate) -> bool:
        """A fitted number must not merely absorb an error that is hardly above the tolerance."""
        nearer = NEARER * abs(candidate.residuals[: self.last]).max() < self.declared
        return bool(nearer and (self.window.clear or not candidate.free))

    def _name_a_fault(self) -> bool:
        """Name the first known fault that is confirmed. Return whether another first line is still worth seeking."""
        search, run = Search(self.failed.rounds, self.bad), self.failed
        for fault in known_faults(run):
            for found in search.confirmed(self._looks(search, fault), self._accept):
                value = found.candidate.header.get("value")
                # One wrong update fits some number, whatever its cause.
                if not value or self.wrong_updates > 1 or float(f"{value:.{ROUND_DIGITS}g}") == value:
                    name = Diagnosis(fault.name, fault.description.format(value and in_digits(value)), value)
                    self.found = self.found._replace(diagnoses=[name])
                    return fault.configurable
        if self.early and not run.extras and _is_logged_late(run, self.options):
            self.found = self.found._replace(diagnoses=[LOGGED_LATE])
        return not self.found.diagnoses

    def _looks(self, search: Search, fault: Fault) -> Iterator[Candidate]:
        def change(header: Record, learner: Learner) -> Learner:
            return fault.change(*header.values(), learner)

        def check(header: Record) -> Report:
            faulty = Run(self.failed, partial(change, header))
            return Judgement(faulty, self.judged.rounding, self.options).run(to_the_end=False).report

        candidate = Candidate(self.sample, lambda x: change(x, self.failed.learner.copy(self.work.engine)), check, {})
        if fault.start is None:
            yield search.first_look(candidate)
            return
        candidate = candidate._replace(header={"value": 0.3}, free=(VALUE,), last=self.bad + 1)
        start = fault.start(*self._wrong_estimate())
        if 0 < start < np.inf:
            candidate = candidate.having(VALUE, start)
            if not self.held or candidate.holds(self.bad - 1, NEARER * self.sample.explained):
                yield search.first_look(candidate)
        elif not self.held or self.window.updates is None:
            yield search.first_look(candidate, [VALUE])

    def _wrong_estimate(self) -> Array:
        """In the first wrong update, the largest entry, what was applied in its place, and what it was divided by."""
        updates, row = self.window.updates, self.window.first
        if updates is None or not updates.free[row].any():
            return np.full(3, np.nan)
        source, right, residual = self.window.sources[row], updates.costs[row], updates.residual[row]
        arm, other = (pick(np.where(updates.free[row], abs(right), np.nan)) for pick in (np.nanargmax, np.nanargmin))
        chance = self.failed.learner.estimator.chance(source.p, source.arm) + 0 * right
        return np.array([right[arm], right[arm] - residual[arm] + residual[other] * updates.has_sum[row], chance[arm]])

    def _find_an_account(self, told: bool) -> None:
        trace, learner, declared = self.failed if self.failed.offset else self.trace, self.trace.learner, {}
        with suppress(InputError):  # it may hold Python code
            declared = learner.to_record() if LEARNERS.get(learner.name) is type(learner) else {}
        self.work.spend(trace.rounds)  # to read them again
        convention = {"arms": learner.arms} | ({"first_arm": 1} if trace.first_arm else {})
        candidates = Candidates(
            UnnamedTrace(enumerate(trace.records(), 1)), convention, self.options, self.work, self.failed.start
        )
        search, near = Search(self.failed.rounds, self.bad, declared), []
        if declared:
            graph = {key: x for key, x in candidates.shown.items() if key in declared}  # as the log numbers the arms
            header = {"learner": learner.name} | convention | declared | graph
            if trace.rewards == "flag":
                header["rewards"] = True
            near = candidates.near(header)
        fits = self.window.clear and not self.held
        found = next(accounts(search, candidates, near, NEAR_LEVELS if fits else 1, self._accept), None)
        if not found and fits and not told:
            found = next(accounts(search, candidates, candidates.forms(), None, self._accept), None)
        if found:
            self._tell(found.candidate.header)

    def _tell(self, header: Record) -> None:
        """The account, and the name of its difference if that is one known fault."""
        theirs, ours, rewards = learner_of(header, engine="fast"), self.trace.learner, self.trace.rewards
        sentences = differences(theirs, ours, "rewards" in header or rewards == "key", rewards is not None)
        if header.get("rewards", False) != (rewards == "flag"):
            sentences["rewards"] = f"It takes the file's numbers for {'rewards' if 'rewards' in header else 'losses'}."
        implied = list(sentences.values())
        if sentences.keys() == {"rate"}:
            rates = [value_in_words(recorded(each.eta), 9) for each in (theirs, ours)]
            implied = [
                f"Your rate is {rates[0]}{'' if 't' in rates[0] else ' in every round'}, where {rates[1]} was declared."
            ]
        # One first line cannot serve both an earlier run that matched, and this one.
        account = None if self.failed.offset else Account(header, in_words(header), sentences)
        names = self.found.diagnoses or _between(theirs, ours, set(sentences))
        self.found = self.found._replace(diagnoses=names, account=account, implied=implied)

    def single_explains(self) -> bool:
        """Does the run match in singles? Normalising in doubles hides those, but they show from the first moves on."""
        doubles = self.judged.rounding.arithmetic is DOUBLE and not self.options.stated
        if not (doubles and self.early and self.judged.report.max_absolute_error < MOST_ERROR):
            return False
        return bool(judge(Run(self.failed, unchanged), self.options._replace(arithmetic=SINGLE)).report)


def _between(theirs: Learner, ours: Learner, traits: set[str]) -> list[Diagnosis]:
    """The fault that two learners which differ in these traits are apart, if it has a name."""
    if traits - {"rate"} == {EXPLORATION}:  # wrong exploration may also scale the estimates
        return [Diagnosis("mixing", "exploration that is mixed in wrongly")]
    one, other = (getattr(each, "eta", None) for each in (theirs, ours))
    if not (isinstance(one, Rate) and isinstance(other, Rate)):
        return []
    shift, only_shifted = one.shift - other.shift, replace(one, shift=other.shift) == other
    swapped = traits - {"rate"} in ({"rule"}, {"rule", "share", EXPLORATION})  # sharing, done lazily, is exploration
    templates = {isinstance(x, MirrorDescent) for x in (theirs, ours) if isinstance(x, FollowTheLeader | MirrorDescent)}
    if swapped and only_shifted and len(templates) == 2 and "fixed" not in ours.parameters:
        mirror = isinstance(theirs, MirrorDescent)
        description = "mirror descent in place of FTRL" if mirror else "FTRL in place of mirror descent"
        return [Diagnosis("ftrl-or-mirror", description)]
    if traits != {"rate"}:
        return []
    if only_shifted and abs(shift) == 1:
        sign = "+" if shift > 0 else "−"
        return [Diagnosis("clock", f"a clock that is off by one: the rate of round t is that of t {sign} 1")]
    return [wrong_rate(one.scale / other.scale) if replace(one, scale=other.scale) == other else ANOTHER_SCHEDULE]


def _is_logged_late(run: Trace, options: Options) -> bool:
    """Does the run match once each round has the p of the one before?"""

    def shifted() -> Iterator:
        before = run.opened()._current()
        for rounds in run.chunks():
            yield rounds._replace(p=np.vstack([before, rounds.p[:-1]]))
            before = rounds.p[-1]

    with suppress(CvxbanditsError):
        late, options = Trace(run.learner, shifted()), options._replace(sampled=False)
        return all(judge(Run(part, unchanged), options).report for part in (late.head(AFTER), late))
    return False
