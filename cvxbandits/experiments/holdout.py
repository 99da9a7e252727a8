"""A table has the same losses under every seed, so tuning needs rows of its own."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

from cvxbandits.experiments.environments import Environment, Forecasts, LossTable
from cvxbandits.experiments.environments.extras import Computed, Extra, Listed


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
