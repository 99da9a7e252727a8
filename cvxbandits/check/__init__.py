"""Hold someone else's numbers against the oracle."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from cvxbandits.check.report import Report
from cvxbandits.check.steps import check_step, check_steps
from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import PathLike, name_of
from cvxbandits.formats.jsonl import is_json, json_records
from cvxbandits.formats.steps import step_records
from cvxbandits.validation import shown

if TYPE_CHECKING:
    from cvxbandits.learners import Learner

__all__ = ["Report", "check_file", "check_rounds", "check_step"]


def check_file(
    path: PathLike,
    learner: Mapping[str, Any] | Learner | None = None,
    *,
    precision: str | int | None = None,
    tolerance: float | None = None,
    sampled: bool = True,
    progress: bool = False,
) -> Report:
    """Check a file against the oracle, and return a `Report`. The file is a trace, or step records that carry `p`.

    learner    a dict that adds to a trace's first line, or a `Learner` (also your own) that takes that line's place
    precision  "double", "single", "float16", "bfloat16" or a number of digits; by default read from the numbers
    tolerance  one relative tolerance for every entry, in place of the one that follows from the precision
    sampled    false if the arms were not drawn from `p`, which skips the test of the draws
    progress   whether to show a progress bar
    """
    declared = {} if learner is None else learner if isinstance(learner, Mapping) else {"learner": learner}
    with located(name_of(path)):
        json_lines, lines = is_json(path)
        if json_lines:
            records = json_records(lines)
            first = next(records, None)
            if first is None:
                raise InputError("it is empty: expected step records or a trace")
            records = chain([first], records)
            if (
                not declared
                and "learner" not in first[1]
                and ("regularizer" in first[1] or not {"arm", "loss", "propensity"} & first[1].keys())
            ):
                return check_steps(step_records(records), precision, tolerance)

        from cvxbandits.check.traces import check_trace  # the learners load numba, which steps do not need
        from cvxbandits.formats.traces import Source, table_source, trace_from_source

        trace = trace_from_source(Source(records) if json_lines else table_source(path, lines), declared)
        return check_trace(trace, precision, tolerance, sampled, progress)


def check_rounds(learner: Mapping[str, Any] | Learner, rounds: Iterable[Mapping[str, Any]], **options: Any) -> Report:
    """Judge rounds held in memory, each a dict like a line of a trace. The options are `check_file`'s.

    `learner` is a `Learner`, or a dict like the first line of a trace, such as `identify` finds.

    >>> import cvxbandits as cb
    >>> check_rounds(cb.Hedge(2, eta=1), [{"p": [0.5, 0.5], "losses": [0, 1]}] * 2).first_mismatch
    2
    """
    from cvxbandits.check.traces import check_trace
    from cvxbandits.formats.trace_rounds import RoundReader
    from cvxbandits.formats.traces import Trace, trace_from_records
    from cvxbandits.learners import Learner

    records = enumerate(map(dict, rounds), 1)
    if isinstance(learner, Mapping):
        return check_trace(trace_from_records(records, dict(learner)), **options)
    if not isinstance(learner, Learner):
        raise InputError(f"learner: expected a Learner, or the first line of a trace as a dict, got {shown(learner)}")
    return check_trace(Trace.read(RoundReader(learner), records), **options)
