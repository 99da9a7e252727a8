"""Hold someone else's numbers against the oracle."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from cvxbandits.check.report import Report
from cvxbandits.check.rules import check_rule
from cvxbandits.check.steps import check_step, check_steps
from cvxbandits.check.tolerance import Options
from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike
from cvxbandits.formats.sources import opened_source
from cvxbandits.formats.steps import step_records
from cvxbandits.validation import shown

if TYPE_CHECKING:
    from cvxbandits.learners import Learner

__all__ = ["Report", "check_file", "check_rounds", "check_rule", "check_step"]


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
    precision  "double", "single", "float16" or "bfloat16" for the arithmetic, or a number of digits for the printing;
               by default both are read from the numbers
    tolerance  a relative error that every entry may have, on top of what rounding explains
    sampled    false if the arms were not drawn from `p`, which skips the test of the draws
    progress   whether to show progress bars

    A trace has one precision, and each step record its own. Numbers count as singles if they could be, and as half
    precision only if they fit it too well for luck. Those with one or two digits, such as 0.5, match only if they are
    right as they stand. Inputs with six decimals or more count as rounded. With 17 digits stated, all are exact.

    Probabilities below 1e-300 (1e-36 for singles, 1e-6 for float16) may be 0. A method that subtracts, such as a
    projection, need not resolve anything below 1e-6 of its largest entry. With a stated precision a match may have
    errors above 1%, up to a quarter of the truth's largest move.

    A counter that starts late may count from 1 or from 0. Both are tried, and a note says which was taken. Each `run`
    is replayed from its start, unless its counter goes on from the run before.
    """
    options = Options.of(precision, tolerance, sampled, progress)
    declared = {} if learner is None else learner if isinstance(learner, Mapping) else {"learner": learner}
    with opened_source(path, None if progress else False) as source:
        records = iter(source.records)
        if (first := next(records, None)) is None and source.arms is None and not declared:
            raise InputError("it is empty: expected step records or a trace")
        source = source._replace(records=records if first is None else chain([first], records))
        if first is not None and not declared and "regularizer" in first[1] and "learner" not in first[1]:
            return check_steps(step_records(source.records), options)

        from cvxbandits.check.traces import check_trace  # the learners load numba, which steps do not need
        from cvxbandits.formats.traces import trace_from_source

        return check_trace(trace_from_source(source, declared), options)


def check_rounds(learner: Mapping[str, Any] | Learner, rounds: Iterable[Mapping[str, Any]], **options: Any) -> Report:
    """Judge rounds held in memory, as a DataFrame or each a dict like a line of a trace.

    The options are `check_file`'s.

    `learner` is a `Learner`, or a dict like the first line of a trace, such as `identify` finds.

    >>> import cvxbandits as cb
    >>> check_rounds(cb.Hedge(2, eta=1), [{"p": [0.5, 0.5], "losses": [0, 1]}] * 2).first_mismatch
    2
    """
    from cvxbandits.learners import Learner

    if not isinstance(learner, Learner | Mapping):
        raise InputError(f"learner: expected a Learner, or the first line of a trace as a dict, got {shown(learner)}")
    return check_file(rounds, learner, **options)  # type: ignore[arg-type]
