"""Judge a trace, run by run, from wherever its log starts."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.check.replay import Run, unchanged
from cvxbandits.check.report import Report
from cvxbandits.check.steps import check_steps, save_record
from cvxbandits.check.tolerance import Options
from cvxbandits.check.verdict import Judgement, joined, judge
from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike
from cvxbandits.formats.steps import StepRecord
from cvxbandits.formats.traces import Trace
from cvxbandits.validation import shown

SHORT = 20  # rounds; a trace this short is its own reproduction


class Refuted(NamedTuple):
    """What a mismatch is explained from: the whole trace, the `run` of it that failed first, and how that went."""

    trace: Trace
    run: Trace
    judged: Judgement


def check_trace(trace: Trace, options: Options | None = None) -> Report:
    """Replay the trace, and compare every round with its proved distribution."""
    runs = trace.runs()
    report = reduce(joined, (_check_run(trace, run, options or Options()) for run in runs))
    if len(runs) > 1:
        report.notes.append(f"There are {len(runs):,} runs, and each was replayed from its start.")
    if trace.doubt is not None and (report.first_mismatch or 0) >= trace.doubt[0]:
        report = Report("inconclusive", report.unit, report.count, report.precision, history=report.history)
        advice = "Log every round. If that key counts something else, leave it out."
        report.notes.append(f"{trace.doubt[1]} The program disagrees, but rounds may be missing. {advice}")
    report.notes += [*trace.notes, *(sentence for part in trace.learner._walk() for sentence in part.hooks.assumed)]
    return report


def _check_run(trace: Trace, run: Trace, options: Options) -> Report:
    judged = _from_its_start(run, options)
    assert isinstance(judged.subject, Run)
    report, run = judged.report, judged.subject.trace
    if report.mismatches:
        if report.mismatches[0].cause != sampling.CAUSE:
            report.evidence = Refuted(trace, run, judged)
        _offer_reproduction(judged, judged.subject)
    if report and not run.opened().steps():
        report.notes.append("These weights are no argmin, so they were evaluated in doubles and not proved.")
    if run.start > 1 and run.counted:
        counting = f"Counting {run.counted[0]} from {run.counted[1] + 1 - run.start}"
        report.notes.append(
            f"{counting}, the log starts in round {run.start:,}, so the replay starts from its first p."
        )
    if run.rounds < trace.rounds and (not report or report.notes):
        report.notes.insert(0, f"This is about run {shown(run.label)}, which starts in round {run.offset + 1:,} here.")
    return report


def _from_its_start(run: Trace, options: Options) -> Judgement:
    """Judge a run from the round in which its log starts.

    A counter that starts late means that earlier rounds were played, unless the learner is where it began. Whether that
    counter counts from 1 or from 0 is not known, so both are tried.
    """
    if run.counted is None:
        return judge(Run(run), options)
    (name, number), p, fresh = run.counted, next(run.chunks(1)).p, None
    if run.learner.hooks.starts_anywhere:
        begins = not p.any()
    else:
        begins = not judge(Run(run.head(1), unchanged), options).report.mismatches
    if begins or not np.isfinite(p).any():
        fresh = judge(Run(run), options)
        if not fresh.report.mismatches:
            return fresh
    attempts = [] if fresh is None else [fresh]
    for start in (number, number + 1):
        try:
            judged = judge(Run(run.starting_in(start)), options)
        except InputError as error:
            if fresh is not None:
                return fresh
            raise InputError(f"{name}: it starts at {number:,}, so earlier rounds are missing: {error}") from None
        if not judged.report.mismatches:
            if start > number and name == "round" and judged.report:
                doubt = "It matches only if `round` counts from 0. If that counts from 1, the clock is a round ahead."
                judged.report = replace(judged.report, verdict="inconclusive", notes=[doubt])
            return judged
        attempts.append(judged)
    return max(attempts, key=lambda each: each.report.first_mismatch or 0)


def _offer_reproduction(judged: Judgement, run: Run) -> None:
    """One step record if that shows the mismatch without the rounds before it, or else the start of the trace."""
    report, options = judged.report, judged.options
    position, _, comparison, *_ = report.mismatches[0]
    solved = run.solved.get(position - run.offset, [])
    report.reproduce, report.flags = partial(_save_start, judged, run), options.flags()
    whole = (
        len(solved) == 1 and np.array_equal(solved[0][1].p, comparison.truth) and "propensity" not in run.trace.extras
    )
    if whole and position - run.offset > SHORT and judged.certain == position:
        alone = check_steps([StepRecord(1, None, solved[0][0], comparison.given)], options)
        if alone.mismatches:
            report.reproduce = partial(save_record, solved[0][0], comparison.given, f"round {position}")


def _save_start(judged: Judgement, run: Run, path: PathLike) -> None:
    """Save the run up to the mismatch, or as much further as it takes for the numbers to show their precision."""
    last, unproved = judged.certain - run.offset, judged.options._replace(progress=False)
    while last < run.count and not judge(Run(run.trace.head(last), unchanged), unproved).report.mismatches:
        last *= 2
    run.trace.save(path, last)
