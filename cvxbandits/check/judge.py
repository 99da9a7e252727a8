"""The verdict on a trace."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.check.comparison import (
    CAUSES,
    MOST_ERROR,
    AnswerComparison,
    Mismatch,
    advice,
    infeasibilities,
    too_few_digits,
)
from cvxbandits.check.history import History
from cvxbandits.check.replay import Replay, Replayed
from cvxbandits.check.report import Report
from cvxbandits.check.runs import merged
from cvxbandits.check.steps import check_step, reproduction_flags, save_record, second_opinion
from cvxbandits.check.window import Window
from cvxbandits.engines import solve
from cvxbandits.errors import ProofError
from cvxbandits.formats.traces import Trace
from cvxbandits.precision import Precision
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.progress import progress_bar
from cvxbandits.solution import Solution
from cvxbandits.validation import positive

SHORT = 20  # rounds; a trace this short is its own reproduction
EXACT = 200  # rounds; up to here, proving every last bit takes no time that anyone would notice
WIDE = 1e-3  # of the largest entry; a tolerance above this is worth a remark


class _Options(NamedTuple):
    tolerance: float | None
    lenient: bool  # has the user said what errors to accept?
    sampled: bool
    progress: bool
    exactly: bool


def judge_trace(
    trace: Trace,
    precision: str | int | None = None,
    tolerance: float | None = None,
    sampled: bool = True,
    progress: bool = False,
    explain: Callable[[Report, Trace, Precision], None] | None = None,
) -> Report:
    """The options are `check_trace`'s. `explain` may add to the report of the first run that is a mismatch."""
    tolerance = None if tolerance is None else positive(tolerance, "tolerance")
    stated = None if precision is None else Precision.named(precision)
    shown = stated or Precision.of(chunk.p for chunk in trace.chunks())
    lenient = stated is not None or tolerance is not None
    attempts = [stated or shown.attempts[0]] if lenient else shown.attempts
    options = _Options(tolerance, lenient, sampled, progress, exactly=trace.rounds <= EXACT)
    runs, reports = trace.runs(), []
    for run in runs:
        report, judged_at = _judge_run(run, attempts, options)
        if (
            report.mismatches
            and explain is not None
            and not _in_doubt(trace, run.offset + report.mismatches[0].position)
        ):
            explain(report, run, judged_at)
            explain = None
        reports.append(report)
    report = merged(runs, reports) if len(runs) > 1 else reports[0]
    if trace.doubt is not None and _in_doubt(trace, report.first_mismatch or 0):
        report = replace(report, verdict="inconclusive", failures=0, mismatches=[], diagnoses=[], worst=None, notes=[])
        report.notes.append(f"{trace.doubt[1]} From there on it disagrees. If the index counts no rounds, drop it.")
    report.notes += [*trace.notes, *(sentence for part in trace.learner.walk() for sentence in part.assumed)]
    return report


def _in_doubt(trace: Trace, position: int) -> bool:
    return trace.doubt is not None and position >= trace.doubt[0]


def _judge_run(trace: Trace, attempts: list[Precision], options: _Options) -> tuple[Report, Precision]:
    """It is a mismatch only at every precision that is attempted, and a match only at the first."""
    for judged_at in attempts:
        report = _Judge(trace, judged_at, options).run()
        if report.verdict != "mismatch":
            break
    if report.verdict == "match" and judged_at != attempts[0]:
        report.verdict = "inconclusive"
        report.notes.append(too_few_digits("The trace", judged_at))
    return report, judged_at


class _Judge:
    def __init__(self, trace: Trace, precision: Precision, options: _Options) -> None:
        self.trace, self.precision, self.options, self.tolerance = trace, precision, options, options.tolerance
        judged_at = f"a tolerance of {self.tolerance:g}" if self.tolerance else str(precision)
        self.report = Report("match", "round", trace.rounds, judged_at)
        self.replay = Replay(trace, precision, proving=True, tolerance=self.tolerance, exactly=options.exactly)
        of_sets = trace.learner.feedback == "semi-bandit"
        self.draws = sampling.SamplingTest(trace.learner.arms, of_sets) if options.sampled else None
        self.history = self.report.history = History(trace.rounds)
        self.window = self.report.window = Window(trace.learner.arms)
        self.start: AnswerComparison | None = None  # of round 1
        self.moved = False  # has the truth visibly left that?
        self.lost = False  # has any loss been other than 0?
        self.far_from: int | None = None  # the first round with an error too large for a match
        self.wide_from: int | None = None  # the first whose tolerance is `WIDE`

    def run(self) -> Report:
        report = self.report
        with progress_bar(None if self.options.progress else False, None, report.count, "rounds") as bar:
            try:
                for replayed in self.replay.run(self.trace.chunks()):
                    self._add(replayed)
                    bar.update(len(replayed.rounds.p))
            except ProofError as error:
                report.verdict = "inconclusive"
                report.notes.append(f"The replay stopped at a step that cannot be proved: {error}.")
        if report.worst is not None:
            report.worst = report.worst._replace(truth_error=self.replay.truth_error)
        if report.mismatches:
            report.verdict = "mismatch"
            return report
        if report.verdict == "match":
            self._qualify_match()
        if self.wide_from and self.tolerance is None:
            report.notes.append(
                f"From round {self.wide_from:,}, rounding alone allows errors above {WIDE:.0e} of the "
                f"largest probability, and at worst {report.widest_tolerance:.0e}. A smaller fault would not show."
            )
        return report

    def _qualify_match(self) -> None:
        """No round failed. Say why that shows nothing, or else how much it shows."""
        report = self.report
        if self.far_from and not self.options.lenient:
            report.verdict = "inconclusive"
            report.notes.append(self._too_far(self.far_from))
        elif not (self.moved and self.lost):
            report.verdict, report.blind = "inconclusive", True
            why = "every loss is 0" if self.moved else "the distribution never moves" if report.count else "it is empty"
            report.notes.append(f"The trace could not have shown a fault: {why}. Record a run with varied losses.")
        else:
            report.sampling = None if self.draws is None else self.draws.sensitivity()
            if not self.replay.engine.used:
                report.notes.append("These weights are no argmin, so they were evaluated in doubles and not proved.")

    def _too_far(self, position: int) -> str:
        off = f"In round {position:,} an entry is off by more than {MOST_ERROR:.0%}"
        if (tie := self.replay.tie_from) is not None and tie <= position:
            return f"{off}, but from round {tie:,} rounding may have broken a tie. Try losses that do not tie."
        return f"{off}, which {self.precision} could explain. {advice(self.precision)}"

    def _add(self, replayed: Replayed) -> None:
        report, rounds, comparison = self.report, replayed.rounds, replayed.comparison
        self.start = self.start or comparison.row(0)
        detectable = np.minimum(comparison.tolerance, MOST_ERROR * np.abs(comparison.truth) + comparison.resolution)
        self.moved |= bool((np.abs(comparison.truth - self.start.truth) > 2 * detectable).any())
        self.lost |= bool(np.nan_to_num(rounds.losses).any())
        if self.wide_from is None and (wide := comparison.widths > WIDE).any():
            self.wide_from = rounds.first + int(wide.argmax())
        if self.far_from is None and (far := comparison.far.any(axis=1)).any():
            self.far_from = rounds.first + int(far.argmax())
        report.measure(comparison, rounds.first, self.trace.first_arm)
        self.history.add(rounds.first, comparison)
        report.failures += int(np.count_nonzero(replayed.faults))
        if not report.mismatches and (found := self._first_fault(replayed)):
            self._fail(replayed, *found)
        self.window.add(replayed, report.first_mismatch)

    def _first_fault(self, replayed: Replayed) -> tuple[int, str] | None:
        given, truth, *_ = replayed.comparison
        bad = np.flatnonzero(replayed.faults)
        good = int(bad[0]) if bad.size else len(given)
        if self.draws is not None:  # a probability printed as 0 is taken to be the true one
            rejected = self.draws.first_rejection(
                np.where(given > 0, given, truth)[:good], replayed.rounds.drawn[:good]
            )
            if rejected is not None:
                return rejected, sampling.CAUSE
        if bad.size:
            return good, CAUSES[replayed.faults[good]]
        return (good - 1, sampling.CAUSE) if replayed.impossible else None

    def _fail(self, replayed: Replayed, index: int, cause: str) -> None:
        report, solved = self.report, [] if cause == sampling.CAUSE else replayed.solved[index]
        _confirm(solved)
        self.replay.proving = self.replay.engine.active = False
        position, comparison = replayed.rounds.first + index, replayed.comparison.row(index)
        first_arm = self.trace.first_arm
        if cause == sampling.CAUSE and self.draws is not None:
            remarks: tuple[str, ...] = (self.draws.counts(first_arm),)
        else:
            domain = SIMPLEX if "awake" in self.trace.extras else self.trace.learner.domain  # a sleeper has no floor
            remarks = infeasibilities(comparison.given, domain, self.precision, first_arm)
        if "propensity" in self.trace.extras and cause != sampling.CAUSE:
            remarks = (f"Only arm {replayed.rounds.arms[index] + first_arm} was logged; the others show the truth.",)
        report.mismatches.append(Mismatch(position, cause, comparison, first_arm=first_arm, remarks=remarks))
        report.failures += cause == sampling.CAUSE
        if position > SHORT and cause != sampling.CAUSE and self._fails_alone(solved, comparison):
            report.reproduce = partial(save_record, solved[0][0], comparison.given, f"round {position}")
            report.flags = reproduction_flags(comparison.given, self.precision, self.tolerance)
        else:
            report.reproduce = partial(self.trace.save, last=position)
            report.flags = reproduction_flags(next(self.trace.chunks(position)).p, self.precision, self.tolerance)
            report.flags += ["--forced-arms"] * (self.draws is None)

    def _fails_alone(self, solved: list[tuple[Step, Solution]], comparison: AnswerComparison) -> bool:
        """Whether the round is one step, whose record shows the mismatch without the rounds before it."""
        if (
            "propensity" in self.trace.extras
            or len(solved) != 1
            or not np.array_equal(solved[0][1].p, comparison.truth)
        ):
            return False
        return check_step(solved[0][0], comparison.given, self.precision.name, self.tolerance).verdict == "mismatch"


def _confirm(solved: list[tuple[Step, Solution]]) -> None:
    """Before anyone is told that they are wrong, the whole oracle solves the round's steps again."""
    for step, solution in solved:
        truth = solve(step).p
        if not np.allclose(truth, solution.p, rtol=3e-16, atol=5e-324):  # a tie may round either way
            raise ProofError("the conic route and the replay disagree, which is a fault in cvxbandits")
        second_opinion(step, truth)
