"""Tables of numbers with one row per round and one column per arm: losses, forecasts or price relatives."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import is_parquet, name_of, text_lines
from cvxbandits.formats.tables import MISSING, NUMBER, SAMPLE, Table, TextTable, parquet_table, texts
from cvxbandits.limits import MAX_TABLE_CELLS
from cvxbandits.validation import Array, choice, flag, integer, numbers, shown

_MEANT_AS_NUMBER = re.compile(  # such as $1.20, (0.5), 1,234.5, 0.3 s or TRUE: an error to report, and not a label
    r"true|false|yes|no|#.*[!?]|[$€£¥(].*\d.*|(?!\d+\.\d+\.\d+$)[+-]?\d[\d.,' ]*(\s*[^\d\s]{1,3})?", re.IGNORECASE
)
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average)\W*", re.IGNORECASE)
_DATE_NAME = re.compile(r"date|datetime|time|timestamp|year|datum|fecha", re.IGNORECASE)
_COUNTER_NAME = re.compile(
    r"(day|week|month|period|round|step|trial|row|index|id|no|nr)([ _.]*(id|no|nr|number|index))?\.?|[t#]",
    re.IGNORECASE,
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")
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
    source: Any, columns: Any = None, ignore: Any = (), header: bool | None = None, gaps: bool = False
) -> Columns:
    """The numbers of a CSV or Parquet file, a DataFrame, a dict of columns or an array.

    `columns` picks columns by name, or by position from 0. Otherwise all are taken but those in `ignore`
    and those that label the rows. `header` says whether a file has one, where that cannot be seen.
    With `gaps`, a missing value is NaN, and not an error.
    """
    if isinstance(source, str | os.PathLike):
        with located(name_of(source)):
            header = None if header is None else flag(header, "header")
            table = parquet_table(source) if is_parquet(source) else TextTable(text_lines(source), header)
            found = replace(_from_table(table, columns, ignore), source=name_of(source))
    elif isinstance(source, Mapping) or hasattr(source, "columns"):
        found = _from_table(_frame_table(source), columns, ignore)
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


def _from_table(table: Table, columns: Any, ignore: Any) -> Columns:
    import pandas

    frames, size = [], 0
    for frame in table.frames:
        _check_size(size := size + frame.size)
        frames.append(frame)
    if not size:
        raise InputError(_NO_ROWS)
    frame = pandas.concat(frames)
    frames.clear()
    if frame.iloc[:, 0].dtype.kind not in "biuf":
        labels = texts(frame.iloc[:, 0])
        for row, label in zip(frame.index, labels, strict=True):
            if _SUMMARY.fullmatch(label):
                raise InputError(f"{table.unit} {row}: {shown(label)} sums up other rows and is not a round; delete it")
        if re.match(r"\d{4}-\d\d", labels[0]) and labels[0] > labels[-1]:
            span = f"from {shown(labels[0])} to {shown(labels[-1])}"
            table.notes.append(f"the dates run backwards, {span}; rounds follow the table's order")
    kept = _wanted(table.names, columns, ignore)
    if columns is None:
        left_out = {k: what for k in kept if (what := _labels(table, k, frame.iloc[:, k]))}
        table.notes[:0] = [f"{table.column(k)} holds {what}, and is not an arm" for k, what in left_out.items()]
        kept = [k for k in kept if k not in left_out]
    lines = frame.index.to_numpy() if table.unit == "line" else None
    return _built(table, table.numbers(frame, kept), kept, lines)


def _labels(table: Table, index: int, column: Any) -> str | None:
    """What a column holds, if that is not an arm's numbers. Its name alone never decides."""
    name = table.names[index]
    cells = [cell for cell in texts(column.iloc[:SAMPLE]) if cell.lower() not in MISSING]
    unnamed = name.lower().startswith("unnamed: 0") or (not name and any(table.names))
    if (index == 0 and unnamed) or (not name and column.isna().all()):
        return "labels or text"
    if column.dtype.kind not in "biuf":
        text = cells and not any(NUMBER.fullmatch(cell) or _MEANT_AS_NUMBER.fullmatch(cell) for cell in cells)
        return "labels or text" if text else None
    dated, counted = _DATE_NAME.fullmatch(name), _COUNTER_NAME.fullmatch(name)
    values = column.astype(float).to_numpy()
    steps, whole = np.diff(values), bool((np.floor(values) == values).all())
    rises = len(steps) > 0 and bool((steps > 0).all())
    runs = whole and len(values) >= 3 and (steps == 1).all() and (values[0] in (0, 1) or len(values) >= 10 or not name)
    if runs and (index == 0 or unnamed or dated or counted):
        return "a running number"
    if whole and ((dated and rises) or ((dated or counted) and all(map(_COMPACT_DATE.fullmatch, cells)))):
        return "dates"
    if whole and counted and rises:
        raise InputError(
            f"{table.column(index)}: its rising whole numbers may label the rows or be an arm; "
            "leave it out with ignore, or list the arms in columns"
        )
    if dated or unnamed or (counted and (whole or rises)) or (whole and rises and len(values) >= 3):
        table.notes.append(f"{table.column(index)} is read as an arm; if it labels the rows, leave it out with ignore")
    return None


def _frame_table(source: Any) -> Table:
    import pandas

    if not isinstance(source, pandas.DataFrame):
        try:
            source = pandas.DataFrame(
                {k: source[k] for k in (source if isinstance(source, Mapping) else source.columns)}
            )
        except (TypeError, ValueError):
            raise InputError("expected columns of equal length") from None
    return Table(source.columns, [source.set_axis(range(1, len(source) + 1))])


def _from_array(source: Any, columns: Any, ignore: Any) -> Columns:
    if isinstance(source, np.ndarray):
        _check_size(source.size)
        source = np.ma.filled(source.astype(float), np.nan) if source.dtype.kind in "biuf" else source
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
