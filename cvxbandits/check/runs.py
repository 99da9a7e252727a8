"""One report for a file that holds several runs."""

from collections.abc import Sequence
from dataclasses import replace

from cvxbandits.check.report import Report
from cvxbandits.formats.traces import Trace
from cvxbandits.validation import shown


def merged(runs: Sequence[Trace], reports: Sequence[Report]) -> Report:
    """The report of the run that decides, with the counts and errors of all. Rounds count through the whole file."""

    def gravity(index: int) -> int:
        report = reports[index]  # a run that could show nothing takes nothing away from those that match
        return 0 if report.blind else ["match", "inconclusive", "mismatch"].index(report.verdict) + 1

    decisive = max(range(len(runs)), key=gravity)
    run, report = runs[decisive], reports[decisive]
    worst = [
        each.worst._replace(position=each.worst.position + own.offset)
        for own, each in zip(runs, reports, strict=True)
        if each.worst is not None
    ]
    notes = [f"There are {len(runs):,} runs, and each was replayed from its start."]
    if report.verdict != "match" or report.notes:
        notes.append(f"What follows is about run {shown(run.label)}, whose round 1 is round {run.offset + 1:,} here.")
    if report.history is not None:
        report.history.offset = run.offset
    return replace(
        report,
        count=sum(each.count for each in reports),
        failures=sum(each.failures for each in reports),
        max_relative_error=max(each.max_relative_error for each in [report, *reports]),
        max_absolute_error=max(each.max_absolute_error for each in [report, *reports]),
        widest_tolerance=max(each.widest_tolerance for each in reports),
        worst=max(worst, key=lambda each: each.error + each.truth_error, default=None),
        mismatches=[each._replace(position=each.position + run.offset) for each in report.mismatches],
        notes=notes + report.notes,
    )
