"""Judge a trace, and explain a mismatch."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.check.accounts import faults_between, other_account
from cvxbandits.check.comparison import MOST_ERROR, Mismatch
from cvxbandits.check.diagnosis import diagnose, first_failure
from cvxbandits.check.judge import judge_trace
from cvxbandits.check.replay import Replay
from cvxbandits.check.report import Report
from cvxbandits.check.round_readings import read_rounds
from cvxbandits.check.sentences import sentences
from cvxbandits.check.window import MOST_ROUNDS, Window
from cvxbandits.errors import CvxbanditsError
from cvxbandits.formats.traces import Trace
from cvxbandits.precision import SINGLE, Precision

MAYBE_SINGLE = "Every error is within what single precision allows. If the code uses it, give --precision single."
# These fit a number in each round, so they give way if the program is exactly another learner.
FLEXIBLE = ("loose-solver", "loose-root", "rate-schedule")
# No known learner commits these, so there is no other account to look for.
NO_LEARNERS = ("missing-importance-weight", "before-mixing", "stale-probability", "overflow", "underflow", "wrong-root")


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

    def explain(report: Report, run: Trace, judged_at: Precision) -> None:
        if report.mismatches[0].cause == sampling.CAUSE:
            return
        if tolerance is None or first_failure(run, judged_at) is not None:  # or else the right learner explains it
            options = {"precision": precision, "tolerance": tolerance, "sampled": sampled}
            report.find_account = cache(partial(other_account, trace, report.mismatches[0], **options))
            if tolerance is not None:  # the readings need to know what rounding alone allows
                report.window = _window(run, judged_at, report.mismatches[0].position)
            with np.errstate(all="ignore"):
                _explain(report, run, judged_at)
        if _single_explains(run, judged_at, report.mismatches[0]):
            report.notes.append(MAYBE_SINGLE)

    return judge_trace(trace, precision, tolerance, sampled, progress, explain)


def _window(run: Trace, precision: Precision, first_bad: int) -> Window | None:
    window = Window(run.learner.arms)
    with suppress(CvxbanditsError):
        for replayed in Replay(run, precision, proving=False).run(run.chunks(first_bad + MOST_ROUNDS)):
            window.add(replayed, first_bad)
        return window if replayed.rounds.first + len(replayed.faults) > first_bad else None
    return None


def _single_explains(run: Trace, precision: Precision, mismatch: Mismatch) -> bool:
    given, truth, *_ = mismatch.comparison
    gross = abs(given - truth).max() > 2 * MOST_ERROR * abs(truth).max() + precision.printing(given).max()
    return not (precision.narrow or gross) and first_failure(run, replace(precision, possible=(SINGLE,))) is None


def _explain(report: Report, run: Trace, precision: Precision) -> None:
    report.readings = None if report.window is None else read_rounds(run, precision, report.window)
    report.diagnoses = diagnose(run, precision, report.mismatches[0], report.readings)
    if any(each.fault in NO_LEARNERS for each in report.diagnoses):
        report.find_account = None
    if all(each.fault in FLEXIBLE for each in report.diagnoses) and report.account is not None:
        report.diagnoses = list(faults_between(report.account, run.learner))
    if report.readings is not None:
        faults = [each.fault for each in report.diagnoses]
        report.told = sentences(report.readings, faults, getattr(run.learner, "eta", None))
