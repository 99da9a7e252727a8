"""Judge a trace."""

from dataclasses import replace
from functools import partial

import numpy as np
from tqdm import tqdm

from cvxbandits.check import sampling
from cvxbandits.check.comparison import CAUSES, Comparison, Mismatch
from cvxbandits.check.diagnosis import diagnose, first_failure
from cvxbandits.check.history import History
from cvxbandits.check.precision import Precision
from cvxbandits.check.replay import Replay, Replayed
from cvxbandits.check.report import Report
from cvxbandits.check.steps import check_step, reproduction_flags, save_record, second_opinion
from cvxbandits.engines import solve
from cvxbandits.errors import ProofError
from cvxbandits.formats.traces import Trace
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import positive

SHORT = 20  # rounds; a trace this short is its own reproduction
SINGLE = "Every error is within what rounding in single precision allows. If the code uses it, give --precision single."


def check_trace(
    trace: Trace,
    precision: str | int | None = None,
    tolerance: float | None = None,
    sampled: bool = True,
    progress: bool = False,
) -> Report:
    """Replay the trace, and compare every round with its proved distribution.

    `tolerance`, if given, is relative and replaces the default. With `sampled` false, the arms need not
    have been drawn from the probabilities.
    """
    tolerance = None if tolerance is None else positive(tolerance, "tolerance")
    shown = Precision.named(precision) if precision is not None else _precision_of(trace)
    judged_at = shown if precision is not None else shown.at_least()
    report = _Judge(trace, judged_at, tolerance, sampled).run(progress)
    if report.verdict == "mismatch" and precision is None and tolerance is None and shown.too_few:
        judged_at = shown.at_least(shown.digits)
        report = _Judge(trace, judged_at, tolerance, sampled).run(progress)
        if report.verdict != "mismatch":
            report.verdict = "inconclusive"
            report.notes.append(f"The trace agrees to its {report.precision}, which are too few to show a fault.")
    if report.mismatches and report.mismatches[0].cause != sampling.CAUSE:
        if tolerance is None or first_failure(trace, judged_at) is not None:  # or else the right learner explains it
            report.diagnoses = diagnose(trace, judged_at, report.mismatches[0].position)
        if not judged_at.single and first_failure(trace, replace(judged_at, single=True)) is None:
            report.notes.append(SINGLE)
    return report


def _precision_of(trace: Trace) -> Precision:
    precision = Precision()
    for chunk in trace.chunks():
        precision = precision.including(chunk.p)
    return precision


class _Judge:
    def __init__(self, trace: Trace, precision: Precision, tolerance: float | None, sampled: bool) -> None:
        self.trace, self.precision, self.tolerance = trace, precision, tolerance
        self.report = Report(
            "match", "round", trace.rounds, f"a tolerance of {tolerance:g}" if tolerance else str(precision)
        )
        self.replay = Replay(trace, precision, proving=True, tolerance=tolerance)
        self.draws = sampling.SamplingTest(trace.learner.arms) if sampled else None
        self.history = self.report.history = History(trace.rounds)
        self.start: Comparison | None = None
        self.moved = self.lost = self.proved = False
        self.wide_from: int | None = None

    def run(self, progress: bool) -> Report:
        report = self.report
        with tqdm(total=report.count, unit="round", delay=1, leave=False, disable=None if progress else True) as bar:
            try:
                for replayed in self.replay.run(self.trace.chunks()):
                    self._add(replayed)
                    bar.update(len(replayed.rounds.p))
            except ProofError as error:
                report.verdict = "inconclusive"
                report.notes.append(f"The replay stopped at a step that cannot be proved: {error}.")
        if report.mismatches:
            report.verdict = "mismatch"
        elif report.verdict == "match" and not (self.moved and self.lost):
            report.verdict = "inconclusive"
            why = "every loss is 0" if self.moved else "the distribution never moves" if report.count else "it is empty"
            report.notes.append(f"The trace could not have shown a fault: {why}.")
        elif report.verdict == "match" and not self.proved:
            report.notes.append("These weights are no argmin, so they were evaluated in doubles and not proved.")
        if self.wide_from and self.tolerance is None and not report.mismatches:
            report.notes.append(
                f"From round {self.wide_from:,}, rounding alone allows errors above {self.precision.usual:.0e} of the "
                f"largest probability, and at worst {report.widest_tolerance:.0e}. A smaller fault would not show."
            )
        return report

    def _add(self, replayed: Replayed) -> None:
        report, rounds, comparison = self.report, replayed.rounds, replayed.comparison
        self.start = self.start or comparison.row(0)
        self.moved |= bool((np.abs(comparison.truth - self.start.truth) > 2 * comparison.tolerance).any())
        self.lost |= bool(np.nan_to_num(rounds.losses).any())
        self.proved |= any(replayed.solved)
        if self.wide_from is None and (wide := comparison.widths > self.precision.usual).any():
            self.wide_from = rounds.first + int(wide.argmax())
        report.measure(comparison)
        self.history.add(rounds.first, comparison)
        report.failures += int(np.count_nonzero(replayed.faults))
        if not report.mismatches and (found := self._first_fault(replayed)):
            self._fail(replayed, *found)

    def _first_fault(self, replayed: Replayed) -> tuple[int, str] | None:
        given, truth, _ = replayed.comparison
        bad = np.flatnonzero(replayed.faults)
        good = int(bad[0]) if bad.size else len(given)
        if self.draws is not None:  # a probability printed as 0 is taken to be the true one
            rejected = self.draws.first_rejection(np.where(given > 0, given, truth)[:good], replayed.rounds.arms[:good])
            if rejected is not None:
                return rejected, sampling.CAUSE
        if bad.size:
            return good, CAUSES[replayed.faults[good]]
        return (good - 1, sampling.CAUSE) if replayed.impossible else None

    def _fail(self, replayed: Replayed, index: int, cause: str) -> None:
        report, solved = self.report, replayed.solved[index]
        _confirm(solved)
        self.replay.proving = False
        position, comparison = replayed.rounds.first + index, replayed.comparison.row(index)
        report.mismatches.append(Mismatch(position, cause, comparison, first_arm=self.trace.first_arm))
        report.failures += cause == sampling.CAUSE
        if position > SHORT and cause != sampling.CAUSE and self._fails_alone(solved, comparison):
            report.reproduce = partial(save_record, solved[0][0], comparison.given, f"round {position}")
            report.flags = reproduction_flags(comparison.given, self.precision, self.tolerance)
        else:
            report.reproduce = partial(self.trace.save, last=position)
            report.flags = reproduction_flags(next(self.trace.chunks(position)).p, self.precision, self.tolerance)
            report.flags += ["--forced-arms"] * (self.draws is None)

    def _fails_alone(self, solved: list[tuple[Step, Solution]], comparison: Comparison) -> bool:
        """Whether the round is one step, whose record shows the mismatch without the rounds before it."""
        if len(solved) != 1 or not np.array_equal(solved[0][1].p, comparison.truth):
            return False
        return check_step(solved[0][0], comparison.given, self.precision.name, self.tolerance).verdict == "mismatch"


def _confirm(solved: list[tuple[Step, Solution]]) -> None:
    """Before anyone is told that they are wrong, the whole oracle solves the round's steps again."""
    for step, solution in solved:
        truth = solve(step).p
        if not np.allclose(truth, solution.p, rtol=3e-16, atol=5e-324):  # a tie may round either way
            raise ProofError("the conic route and the replay disagree, which is a fault in cvxbandits")
        second_opinion(step, truth)
