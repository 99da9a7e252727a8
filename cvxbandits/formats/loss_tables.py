"""Tables of numbers with one row per round and one column per arm: losses, forecasts or price relatives."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import is_parquet, name_of, text_lines
from cvxbandits.formats.row_labels import check_index, row_labels
from cvxbandits.formats.tables import Table, TextTable, parquet_table
from cvxbandits.limits import MAX_TABLE_CELLS
from cvxbandits.validation import Array, choice, flag, integer, numbers, shown


@dataclass(frozen=True, eq=False)
class Columns:
    """Finite `values` under their `names`, with the place in the source of each row and column."""

    values: Array
    names: list[str]
    places: list[str]
    lines: Array | None = None
    source: str = ""
    notes: tuple[str, ...] = ()

    def require(self, holds: Array, wanted: str, values: Array | None = None, hint: str = "") -> None:
        """Raise at the first cell where `holds` is false."""
        if holds.all():
            return
        row, column = divmod(int(np.argmin(holds)), holds.shape[1])
        value = float((self.values if values is None else values)[row, column])
        where = f"row {row + 1}" if self.lines is None else f"line {self.lines[row]} (row {row + 1})"
        problem = "the value is missing" if math.isnan(value) else f"expected {wanted}, got {value!r}{hint}"
        if self.source:
            where = f"{self.source}: {where}"
        raise InputError(f"{where}, {self.places[column]}: {problem}")


def read_columns(
    source: Any,
    columns: Any = None,
    ignore: Any = (),
    header: bool | None = None,
    decimal: str | None = None,
    gaps: bool = False,
) -> Columns:
    """The numbers of a CSV or Parquet file, a DataFrame, a dict of columns or an array.

    `columns` picks columns by name, or by position from 0. Otherwise all are taken but those in `ignore`
    and those that label the rows. `header` says whether a CSV file has one, and `decimal` gives its decimal mark.
    With `gaps`, a missing value is NaN, and not an error.
    """
    path = name_of(source) if isinstance(source, str | os.PathLike) else ""
    with located(path) if path else nullcontext():
        if not path:
            table, frame = _in_memory(source, decimal)
        elif is_parquet(source):
            table, frame = _in_memory(_joined(parquet_table(source, with_index=False).frames), decimal)
        else:
            table = TextTable(text_lines(source), None if header is None else flag(header, "header"), decimal)
            frame = _joined(table.frames)
        arms = _arms(table, frame, columns, ignore)
        values = np.ascontiguousarray(table.numbers(frame, arms))
    names = [table.names[k] or f"arm {arm}" for arm, k in enumerate(arms)]
    lines = frame.index.to_numpy() if table.unit == "line" else None
    found = Columns(values, names, list(map(table.column, arms)), lines, path, tuple(table.notes))
    found.require(np.isfinite(found.values) | (gaps & np.isnan(found.values)), "a finite number")
    return found


def _position(column: Any, names: Sequence[str]) -> int:
    """The position, from 0, of a column that is given by its name or by that position."""
    if not isinstance(column, str):
        return integer(column, "column", 0, len(names) - 1)
    name = choice(column.strip(), names, "column")
    if names.count(name) > 1:
        raise InputError(f"{names.count(name)} columns are called {shown(name)}; give a position, from 0")
    return names.index(name)


def listed(columns: Any) -> list[Any]:
    """One column or several, as a list."""
    return list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]


def _joined(frames: Iterable[Any]) -> Any:
    import pandas

    kept, size = [], 0
    for frame in frames:
        kept.append(frame)
        size += frame.size
        if size > MAX_TABLE_CELLS:
            raise InputError(f"the limit for a table is {MAX_TABLE_CELLS:,} numbers")
    if not size:
        raise InputError("expected a row of numbers for each round, and found none")
    return pandas.concat(kept)


def _in_memory(source: Any, decimal: str | None) -> tuple[Table, Any]:
    """The table, and its rows numbered from 1."""
    import pandas

    if isinstance(source, pandas.DataFrame):
        frame = source
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        try:
            frame = pandas.DataFrame({name: source[name] for name in getattr(source, "columns", source)})
        except (TypeError, ValueError):
            raise InputError("expected columns of equal length") from None
    else:
        # A numeric array goes to pandas as it is, which makes NaN of what is masked.
        is_numeric = isinstance(source, np.ndarray) and source.dtype.kind in "biuf"
        values = source if is_numeric else numbers(source, "table", finite=False)
        if values.ndim != 2:
            raise InputError(f"table: expected one row per round and one column per arm, got shape {values.shape}")
        frame = pandas.DataFrame(values, columns=[""] * values.shape[1], dtype=float, copy=False)
    table, rows = Table(frame.columns, [], decimal), range(1, len(frame) + 1)
    numbered = _joined([frame.set_axis(rows)])
    for level in range(frame.index.nlevels):
        check_index(table, "the index", pandas.Series(frame.index.get_level_values(level), rows))
    return table, numbered


def _arms(table: Table, frame: Any, columns: Any, ignore: Any) -> list[int]:
    """The positions of the arms. Labels are checked even if the user picked the arms."""
    every = range(len(table.names))
    picked = [] if columns is None else [_position(column, table.names) for column in listed(columns)]
    dropped = {_position(column, table.names) for column in listed(ignore)}
    is_array = table.unit == "row" and not any(table.names)
    for k in every:
        if is_array or k in dropped or k in picked:
            continue
        if kind := row_labels(table, frame, k, bool(picked)):
            table.notes.append(f"{table.column(k)} holds {kind}, and is not an arm")
            dropped.add(k)
    arms = [k for k in (every if columns is None else picked) if k not in dropped]
    if not arms:
        raise InputError("expected a column of numbers for each arm, and found none")
    if 0 not in arms:
        table.refuse_totals(frame.iloc[:, 0])
    return arms
