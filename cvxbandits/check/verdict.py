"""The one judge. It sees only answers beside the truth, so it serves whatever a `Subject` replays."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.check.comparison import CAUSES, MOST_ERROR, Comparison, Mismatch, Part
from cvxbandits.check.history import History
from cvxbandits.check.report import Report
from cvxbandits.check.tolerance import VARIED, Options, Rounding, Shown
from cvxbandits.errors import ProofError
from cvxbandits.precision import DOUBLE, ENOUGH_DIGITS
from cvxbandits.progress import progress_bar
from cvxbandits.validation import Array

WIDE = 1e-2  # of the largest entry; a tolerance above this is worth a remark
ERROR_PER_MOVE = 0.25  # at a stated precision, the largest error that a match allows, beside the largest move
SUDDEN = 1000  # times the tolerance; rounding that builds up crosses it by much less
AGREED = 16  # so many distinct inputs do not all lose nothing in printing by luck
JUMP = 3  # times the widest tolerance, which the row before still met; an error that creeps past it stays below this


class Block(NamedTuple):
    """Consecutive rows from position `first` on, with each row's index into `comparison.CAUSES`.

    still        what a program that never moves would give, or None if that is no test
    confirm      proves a row once more, before anyone is told that it is wrong, and gives remarks on it
    drawn        true at the arms that were drawn, if any were
    truth_error  the relative error of the truth so far
    tie          the position from which rounding may have broken a tie
    chances      what the arms were drawn from, if that is not the answer itself, and the `names` of those arms
    parts        the named values of a row, if it holds several
    doubt        why some of these rows, though not wrong, cannot be called right
    """

    first: int
    comparison: Comparison
    faults: Array
    still: Array | None
    confirm: Callable[[int], tuple[str, ...]]
    drawn: Array | None = None
    truth_error: float = 0.0
    tie: int | None = None
    chances: Array | None = None
    names: Sequence[str] = ()
    parts: Callable[[int], list[Part]] | None = None
    doubt: str | None = None


class Subject(Protocol):
    """`count` steps or rounds of one run, after `offset` others in their file. Its user counts from `first_arm`."""

    unit: str
    count: int
    offset: int
    first_arm: int
    of_sets: bool

    def shown(self, rows: int | None = None) -> Shown:
        """What its columns show, or their first rows do."""

    def replay(self, rounding: Rounding) -> Iterator[Block]:
        """Its answers beside the truth, at the tolerance that follows from this rounding."""


def judge(subject: Subject, options: Options) -> Judgement:
    """Give the verdict on a subject, from one replay or two.

    A match is held to what the numbers plainly are. If that fails, a second replay allows all the rounding that they
    could hide. A mismatch exceeds that too, and anything between is inconclusive.
    """
    shown = subject.shown()
    plain = Judgement(subject, shown.plain(options), options).run()
    if not plain.report.mismatches or (first := plain.report.mismatches[0]).cause == sampling.CAUSE:
        return plain
    if shown.inputs and first.comparison.excess.max() > SUDDEN:
        shown = _without_exact_inputs(shown, subject.shown(first.position - subject.offset - 2))
    assert plain.report.worst is not None
    rounding = shown.widest(options, small_errors=plain.report.worst.error < 2 * MOST_ERROR)
    rounding = rounding._replace(printed={**plain.rounding.printed, **rounding.printed})
    if (rounding.arithmetic, rounding.printed) == (plain.rounding.arithmetic, plain.rounding.printed):
        return plain
    widest = Judgement(subject, rounding, options).run(to_the_end=False)
    if not widest.report.mismatches:
        _blame_rounding(widest, plain.rounding, first.position)
        return widest
    certain = widest.report.mismatches[0]
    if _is_better_evidence(certain, first, shown):
        return widest.run()
    plain.certain = max(certain.position, first.position)
    return plain


def _without_exact_inputs(shown: Shown, before: Shown) -> Shown:
    """Drop the inputs that had many values `before` a sudden error. Those lost nothing in printing, so none did."""
    doubted = {
        name: column
        for name, column in shown.inputs.items()
        if name not in before.inputs or len(before.inputs[name].sample) < AGREED
    }
    return shown._replace(inputs=doubted)


def _blame_rounding(widest: Judgement, plain: Rounding, position: int) -> None:
    """Make a report inconclusive, and name the rounding that it needs beyond the `plain` one."""
    report = widest.report
    names = " and ".join(name for name, how in widest.rounding.printed.items() if how != plain.printed.get(name))
    cause = f"Rounding {names} at the last digit" if names else "Half precision"
    report.verdict, report.blind, report.sampling = "inconclusive", False, None
    report.notes = [
        f"{cause} would explain every error. Print {names or 'p'} with 17 digits. "
        f"If the numbers are exact as they stand, {report.unit} {position:,} is wrong."
    ]


def _is_better_evidence(certain: Mismatch, first: Mismatch, shown: Shown) -> bool:
    """Should the report show the mismatch at the widest rounding, and not the `first` one at the plain rounding?"""
    later = certain.position > first.position
    # An error that creeps past the widest tolerance was there all along. One that jumps past it is new.
    jumps = later and certain.comparison.excess.max() > JUMP
    distinct = 2 if later else VARIED  # so many short outputs suggest that they were printed short
    printed_short = any(x.digits < ENOUGH_DIGITS and len(x.sample) >= distinct for x in shown.outputs.values())
    return jumps or printed_short or certain.cause == sampling.CAUSE


class Judgement:
    """One replay at one rounding, and its `report`.

    After a mismatch, the rows up to position `certain` show it beyond doubt, and `around` has the blocks next to it.
    `excess` is the largest error, in units of the tolerance.
    """

    def __init__(self, subject: Subject, rounding: Rounding, options: Options) -> None:
        self.subject, self.rounding, self.options = subject, rounding, options
        self.report = Report("match", subject.unit, subject.count, str(rounding))
        if subject.unit != "step":
            self.report.history = History(subject.count, subject.offset)
        self.certain, self.excess = 0, 0.0
        self.around: deque[Block] = deque(maxlen=3)
        self._blocks = subject.replay(rounding)
        self._draws: sampling.SamplingTest | None = None
        self._moved = False  # would a program that never moves have failed?
        self._move = self._error = 0.0  # the largest of each
        self._far: int | None = None  # the first position with an error too large for a match
        self._wide: int | None = None  # the first whose tolerance is `WIDE`
        self._tie: int | None = None
        self._doubt: str | None = None

    def run(self, to_the_end: bool = True) -> Judgement:
        report, wanted = self.report, None if self.options.progress else False
        with progress_bar(wanted, "checking", report.count, f"{report.unit}s") as bar:
            try:
                for block in self._blocks:
                    self._add(block)
                    bar.update(len(block.faults))
                    if report.mismatches and not to_the_end:
                        break
            except ProofError as error:
                report.verdict = "inconclusive"
                report.notes.append(f"A step cannot be proved, so the check stopped there: {error}.")
        if report.mismatches:
            report.verdict = "mismatch"
        elif report.verdict == "match":
            self._qualify_match()
        return self

    def _add(self, block: Block) -> None:
        report, comparison = self.report, block.comparison
        report.measure(comparison, block.first, self.subject.first_arm, block.truth_error, block.parts)
        self.excess = max(self.excess, float(comparison.excess.max()))
        report.failures += int(np.count_nonzero(block.faults))
        if report.history is not None:
            report.history.add(block.first, comparison)
        if not report.mismatches or self.around[-1].first <= self.certain:
            self.around.append(block)
        if not report.mismatches:
            self._weigh(block)
            self._find_fault(block)

    def _weigh(self, block: Block) -> None:
        """Take in how much these rows could have shown."""
        comparison, self._tie, self._doubt = block.comparison, block.tie, self._doubt or block.doubt
        limit = comparison.match_limit(self.rounding.widening)
        if self._far is None and (far := (abs(comparison.given - comparison.truth) > limit).any(axis=1)).any():
            self._far = block.first + int(far.argmax())
        if self._wide is None and (wide := comparison.widths > WIDE + self.rounding.widening).any():
            self._wide = block.first + int(wide.argmax())
        if block.still is None:
            self._moved, self._move = True, 1.0
        else:
            detectable = comparison.tolerance if self.options.stated else np.minimum(comparison.tolerance, limit)
            self._moved |= bool((abs(block.still - comparison.truth) > detectable + comparison.resolution).any())
        if self.options.stated:
            self._error = max(self._error, comparison.distance(comparison.given))
            self._move = max(self._move, 0.0 if block.still is None else comparison.distance(block.still))

    def _find_fault(self, block: Block) -> None:
        """Report the first of these rows that is wrong, or at which the draws stop being credible."""
        (given, truth, *_), bad = block.comparison, np.flatnonzero(block.faults)
        index = int(bad[0]) if bad.size else len(given)
        cause = CAUSES[block.faults[index]] if bad.size else None
        if block.drawn is not None and self.options.sampled:
            self._draws = self._draws or sampling.SamplingTest(block.drawn.shape[1], self.subject.of_sets)
            # A probability printed as 0 is taken to be the true one.
            chances = np.where(given > 0, given, truth) if block.chances is None else block.chances
            if (rejected := self._draws.first_rejection(chances[:index], block.drawn[:index])) is not None:
                index, cause = rejected, sampling.CAUSE
                self.report.failures += 1
        if cause is None:
            return
        first_arm, row, part = self.subject.first_arm, block.comparison.row(index), None
        if self._draws and cause == sampling.CAUSE:
            names = block.names or range(first_arm, first_arm + given.shape[1])
            remarks: tuple[str, ...] = (self._draws.counts(names),)
        else:
            remarks = block.confirm(index)
            if block.parts is not None:
                part = next(part for part in block.parts(index) if (row.excess[part.entries] > 1).any())
                row = row.row(part.entries)
        self.certain = block.first + index
        self.report.mismatches.append(Mismatch(self.certain, cause, row, None, first_arm, remarks, part))

    def _qualify_match(self) -> None:
        """No row failed. Say why that shows nothing, or else how much it shows."""
        report, unit = self.report, self.subject.unit
        if self._doubt:
            report.verdict = "inconclusive"
            report.notes.append(self._doubt)
        elif self._far and not (self.options.stated and self._error <= ERROR_PER_MOVE * self._move):
            report.verdict = "inconclusive"
            report.notes.append(self._why_far(self._far))
        elif not self._moved:
            report.verdict, report.blind = "inconclusive", True
            why = f"a learner that never moves would pass too, at {self.rounding}" if report.count else "it is empty"
            advice = "Use varied losses, print 17 digits, and compute in doubles."
            report.notes.append(f"It could not have shown a fault: {why}. {advice}")
        else:
            report.sampling = None if self._draws is None else self._draws.detectable_bias()
            if self._wide:
                report.notes.append(
                    f"From {unit} {self._wide:,}, rounding alone allows errors above {WIDE:.0%} of the largest entry. "
                    "A smaller fault would not show."
                )

    def _why_far(self, far: int) -> str:
        """Why an error within the tolerance is still too large for a match, and what to do.

        The advice only ever makes the evidence better. A flag that widens the tolerance could hide a fault.
        """
        rounding, unit = self.rounding, self.subject.unit
        off = f"In {unit} {far:,} an entry is off by more than {MOST_ERROR:.0%}"
        if self._tie is not None and self._tie <= far:
            return f"{off}, but from {unit} {self._tie:,} rounding may have broken a tie. Try losses that do not tie."
        if rounding.arithmetic is DOUBLE and all(how.in_full for how in rounding.printed.values()):
            return f"{off}, which {rounding} could explain. Try smaller losses or fewer rounds."
        return f"{off}, which {rounding} could explain. Print 17 digits, as with %.17g, and compute in doubles."


def joined(earlier: Report, later: Report, most_mismatches: int = 1) -> Report:
    """One report on two parts of a file: that of the part that decides, with the counts and errors of both."""

    def gravity(report: Report) -> int:  # a part that could show nothing takes nothing away from those that match
        return 0 if report.blind else ["match", "inconclusive", "mismatch"].index(report.verdict) + 1

    both = earlier, later
    return replace(
        max(both, key=gravity),
        count=earlier.count + later.count,
        failures=earlier.failures + later.failures,
        max_relative_error=float(np.max([each.max_relative_error for each in both])),
        max_absolute_error=float(np.max([each.max_absolute_error for each in both])),
        widest_tolerance=max(each.widest_tolerance for each in both),
        worst=max(
            filter(None, (each.worst for each in both)), key=lambda each: each.error + each.truth_error, default=None
        ),
        mismatches=[*earlier.mismatches, *later.mismatches][:most_mismatches],
    )
