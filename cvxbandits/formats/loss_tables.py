"""Tables of numbers with one row per round and one column per arm: losses, forecasts or price relatives."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import is_parquet, name_of, text_lines
from cvxbandits.formats.row_labels import check_index, row_labels
from cvxbandits.formats.tables import Table, TextTable, parquet_frames
from cvxbandits.limits import MAX_TABLE_CELLS
from cvxbandits.validation import Array, choice, flag, integer, numbers, shown

_NO_ROWS = "expected a row of numbers for each round, and found none"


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
        raise InputError(f"{self.source and self.source + ': '}{where}, {self.places[column]}: {problem}")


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
    if isinstance(source, str | os.PathLike):
        with located(name_of(source)):
            if is_parquet(source):
                found = _from_frame(_joined(parquet_frames(source)), columns, ignore)
            else:
                table = TextTable(text_lines(source), None if header is None else flag(header, "header"), decimal)
                found = _from_table(table, _joined(table.frames), columns, ignore)
        found = replace(found, source=name_of(source))
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        found = _from_frame(source, columns, ignore)
    else:
        found = _from_array(source, columns, ignore)
    found.require(np.isfinite(found.values) | (gaps & np.isnan(found.values)), "a finite number")
    return found


def position(column: Any, names: Sequence[str]) -> int:
    """Of a column given by its name, or by its position."""
    if not isinstance(column, str):
        return integer(column, "column", 0, len(names) - 1)
    name = choice(column.strip(), names, "column")
    if names.count(name) > 1:
        raise InputError(f"{names.count(name)} columns are called {shown(name)}; give a position, from 0")
    return names.index(name)


def listed(columns: Any) -> list[Any]:
    return list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]


def _wanted(names: list[str], columns: Any, ignore: Any) -> list[int]:
    ignored = {position(column, names) for column in listed(ignore)}
    wanted = range(len(names)) if columns is None else [position(column, names) for column in listed(columns)]
    return [k for k in wanted if k not in ignored]


def _joined(frames: Iterable[Any]) -> Any:
    import pandas

    kept, size = [], 0
    for frame in frames:
        _check_size(size := size + frame.size)
        if len(frame):
            kept.append(frame)
    if not size:
        raise InputError(_NO_ROWS)
    return pandas.concat(kept)


def _from_table(table: Table, frame: Any, columns: Any, ignore: Any) -> Columns:
    kept = _wanted(table.names, columns, ignore)
    picked = set() if columns is None else set(kept)
    for k in _wanted(table.names, None, ignore):
        if k not in picked and (kind := row_labels(table, frame, k, bool(picked))):
            table.notes.append(f"{table.column(k)} holds {kind}, and is not an arm")
            kept = [other for other in kept if other != k]
    if 0 not in kept:
        table.refuse_totals(frame.iloc[:, 0])
    lines = frame.index.to_numpy() if table.unit == "line" else None
    return _built(table, table.numbers(frame, kept), kept, lines)


def _from_frame(source: Any, columns: Any, ignore: Any) -> Columns:
    import pandas

    if not isinstance(source, pandas.DataFrame):
        try:
            source = pandas.DataFrame({name: source[name] for name in getattr(source, "columns", source)})
        except (TypeError, ValueError):
            raise InputError("expected columns of equal length") from None
    table, rows = Table(source.columns, []), range(1, len(source) + 1)
    frame = _joined([source.set_axis(rows)])
    for level in range(source.index.nlevels):
        check_index(table, "the index", pandas.Series(source.index.get_level_values(level), rows))
    return _from_table(table, frame, columns, ignore)


def _from_array(source: Any, columns: Any, ignore: Any) -> Columns:
    if isinstance(source, np.ndarray) and source.dtype.kind in "biuf":
        _check_size(source.size)
        source = np.ma.filled(source.astype(float), np.nan)
    values = numbers(source, "table", finite=False)
    if values.ndim != 2:
        raise InputError(f"table: expected one row per round and one column per arm, got shape {values.shape}")
    table = Table([""] * values.shape[1], [])
    kept = _wanted(table.names, columns, ignore)
    return _built(table, values[:, kept], kept)


def _built(table: Table, values: Array, kept: list[int], lines: Array | None = None) -> Columns:
    if not values.size:
        raise InputError(_NO_ROWS if kept else "expected a column of numbers for each arm, and found none")
    names = [table.names[k] or f"arm {arm}" for arm, k in enumerate(kept)]
    return Columns(np.ascontiguousarray(values), names, list(map(table.column, kept)), lines, notes=tuple(table.notes))


def _check_size(cells: int) -> None:
    if cells > MAX_TABLE_CELLS:
        raise InputError(f"the limit for a table is {MAX_TABLE_CELLS:,} numbers")
