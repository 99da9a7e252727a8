"""Hold out a table's first rows for tuning, since a table has the same losses under every seed."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, NamedTuple

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments import Environment, Forecasts, LossTable
from cvxbandits.experiments.environments.extras import Computed, Extra, Listed
from cvxbandits.validation import integer


class Split(NamedTuple):
    """An environment, and its parts for tuning and for the report."""

    whole: Environment
    tuning: Environment
    reported: Environment
    rounds: int | None  # that are reported
    held_out: int  # the rows before them


def split_of(environment: Environment, rounds: int | None, share: float) -> Split:
    """Hold out this share of a table's first `rounds` rows. Any other environment serves whole for both parts."""
    if not share or not is_table(environment):
        return Split(environment, environment, environment, rounds, 0)
    rows = integer(environment.rounds if rounds is None else rounds, "rounds", 1, environment.rounds or 1)
    first = round(share * rows)
    if not 0 < first < rows:
        raise InputError(f"tuning: share: {share:.3g} of {rows:,} rows leaves none to tune on or to report")
    tuning, reported = rows_of(environment, slice(0, first)), rows_of(environment, slice(first, rows))
    return Split(environment, tuning, reported, rows - first, first)


def is_table(environment: Environment) -> bool:
    """Are its losses read from a table, directly or through its `base`?"""
    base = getattr(environment, "base", None)
    return isinstance(environment, LossTable) or (isinstance(base, Environment) and is_table(base))


def rows_of(environment: Environment, rows: slice) -> Environment:
    """A copy that holds only these rows, as its rounds from 1. It keeps the range of the whole table's losses."""
    part: Any = copy.copy(environment)
    if isinstance(part, LossTable):
        lines = None if part.table.lines is None else part.table.lines[rows]
        part.table, part.losses = replace(part.table, values=part.table.values[rows], lines=lines), part.losses[rows]
    else:
        part.base = rows_of(part.base, rows)
    if isinstance(part, Forecasts):
        part.outcomes = part.outcomes[rows]
    part.rounds = rows.stop - rows.start
    part.extras = {key: _extra_rows(extra, rows) for key, extra in environment.extras.items()}
    return part


def _extra_rows(extra: Extra, rows: slice) -> Extra:
    part = copy.copy(extra)
    if isinstance(part, Computed):
        part.skipped_rows = rows.start
    elif isinstance(part, Listed) and part.rounds is not None:
        part.values, part.rounds = part.values[rows], rows.stop - rows.start
        part.record = part.record | {"rows": [rows.start, rows.stop]}
    return part
