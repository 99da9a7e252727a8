"""Check any program's log against a rule that its user wrote."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from cvxbandits.check import sampling
from cvxbandits.check.report import Report
from cvxbandits.check.rule import Rule
from cvxbandits.check.rule_replay import MOST_FAILURES, Rows
from cvxbandits.check.rule_truth import Truths
from cvxbandits.check.tolerance import Options
from cvxbandits.check.verdict import Judgement, judge
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.jsonl import json_line
from cvxbandits.formats.logs import Log, without_members
from cvxbandits.formats.sources import opened_source
from cvxbandits.formats.values import plain
from cvxbandits.text import some_names
from cvxbandits.validation import integer


class RefutedRule(NamedTuple):
    """What a rule's mismatch is explained from."""

    rows: Rows
    judged: Judgement


def check_rule(
    rule: Callable[..., Any],
    log: Any,
    start: Mapping[str, Any] | None = None,
    *,
    precision: str | int | None = None,
    tolerance: float | None = None,
    sampled: bool = True,
    first_arm: int = 0,
    progress: bool = False,
) -> Report:
    """Check a log against a `rule`: a function of a `row`, and perhaps of the `last` one, that returns named values.

    A value that the log holds is compared. One that it lacks is carried into the next row's `last`.

    log        the path of a JSON Lines, CSV or Parquet file, a DataFrame, or dicts
    start      the values that the first row of each run lacks
    first_arm  1 if `arm` counts from 1

    The other options are `check_file`'s.

    >>> def average(row, last, rate=0.5):
    ...     return {"mean": last.mean + rate * (row.x - last.mean)}
    >>> report = check_rule(average, [{"mean": 0}, {"x": 8, "mean": 2}, {"x": 6, "mean": 3}, {"x": 7, "mean": 4}])
    >>> report.verdict, report.first_mismatch, report.first_wrong, report.fitted
    ('mismatch', 2, 'mean', {'rate': 0.25})
    """
    options, ours = Options.of(precision, tolerance, sampled, progress), Rule(rule, start)
    first_arm = integer(first_arm, "first_arm", 0, 1)
    with opened_source(log, None if progress else False, as_it_is=True) as source:
        judged = judge_rule(ours, Log(source.records), options, first_arm)
    report, rows = judged.report, judged.subject
    assert isinstance(rows, Rows)
    if report.mismatches:
        report.reproduce, report.flags = partial(_save_start, rows, judged), _flags(rows, options)
        if report.mismatches[0].cause != sampling.CAUSE:
            report.evidence = RefutedRule(rows, judged)
    return report


def judge_rule(rule: Rule, log: Log, options: Options, first_arm: int) -> Judgement:
    truths = Truths(rule, log, first_arm, options)
    judged = judge(Rows(truths), options)
    report = judged.report
    if report.blind and (why := _why_nothing_was_checked(truths)):
        report.notes, report.worst = [f"Nothing was checked: {why}."], None
    for name, blanks in truths.blanks.items():
        if report and name in truths.columns and not blanks.are_meant(truths.judged):
            report.verdict = "inconclusive"
            report.notes.append(
                f"`{name}` is empty in row {blanks.first:,}, which may stand for a NaN. "
                "If it was not logged there, leave its key out of those rows."
            )
    report.notes += _remarks(report, truths)
    return judged


def _why_nothing_was_checked(truths: Truths) -> str | None:
    if not truths.judged:
        return "each run has just one row, which is only its start" if truths.log.count else "the log is empty"
    if not truths.columns:
        names = some_names(without_members(truths.log.names))
        return f"none of the rule's values is in the log. It gives {some_names(truths.returned)}; the log has {names}"
    if all(column.handed_back for column in truths.columns.values()):
        return "the rule only hands back the log's own numbers"
    return None


def _remarks(report: Report, truths: Truths) -> Iterator[str]:
    columns = truths.columns
    handed_back = [name for name, column in columns.items() if column.handed_back]
    proved = [name for name, column in columns.items() if column.proved and name not in handed_back]
    steps = f", with {truths.proofs:,} proved steps" * bool(truths.proofs)
    kinds = {
        "Proved": proved,
        f"Only computed, in doubles{steps}": [name for name in columns if name not in (*proved, *handed_back)],
        "Only handed back, and so not checked": handed_back,
        "Not in the log, and so not compared": [name for name in truths.returned if name not in columns],
    }
    if sentences := [f"{kind}: {some_names(names)}." for kind, names in kinds.items() if names]:
        yield " ".join(sentences)
    if report.first_wrong == "arm" and truths.log.runs > 1:
        yield "The draws of all runs were tested together, so runs that share a seed would fail too."
    if report.failures >= MOST_FAILURES:
        yield f"The check stopped after {MOST_FAILURES} rows had failed."
    if report.mismatches and truths.error is not None:
        yield f"The rule could not go on to the end: {truths.error}"


def _flags(rows: Rows, options: Options) -> list[str]:
    """How the command is told of this rule."""
    rule, flags = rows.truths.rule, options.flags()
    function = rule.function.func if isinstance(rule.function, partial) else rule.function
    if inspect.isfunction(function):
        flags += ["--rule", f"{function.__code__.co_filename}:{function.__qualname__}"]
    for name, value in getattr(rule.function, "keywords", {}).items():
        flags += ["--set", f"{name}={json.dumps(plain(value))}"]
    flags += ["--start", json.dumps(plain(rule.start))] * bool(rule.start)
    return flags + ["--first-arm", "1"] * rows.first_arm


def _save_start(rows: Rows, judged: Judgement, path: PathLike) -> None:
    """Up to the mismatch, or as much further as it takes for the numbers to show their precision."""
    log, last, quiet = rows.truths.log, judged.certain, judged.options._replace(progress=False)
    while last < log.count:
        head = Log((row.position, row.values) for row in islice(log, last))
        if judge_rule(rows.truths.rule, head, quiet, rows.first_arm).report.mismatches:
            break
        last *= 2
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.writelines(json_line(row.values) for row in islice(log, last))
