"""The rows of a table as they are, whatever its columns are called."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.tables import MISSING, NUMBER, Table, TextTable
from cvxbandits.formats.trace_tables import is_list, list_in, unless_cut_off
from cvxbandits.formats.values import plain
from cvxbandits.validation import shown

_TYPED = re.compile(r"np\.\w+\(([^()]*)\)")  # as NumPy prints a number inside a list or a dict
_TRUTH = {"true": True, "false": False}


def table_rows(table: Table) -> Iterator[tuple[int, Record]]:
    """Each row by the names of its columns. An empty cell is None."""
    if not any(table.names):
        raise InputError("expected JSON Lines, or a table with a header that names its columns; found no header")
    names = [table.names[0] or "index", *table.names[1:]]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"the column {shown(name)} stands twice; rename one")
    rows = _rows(table, {name: k for k, name in enumerate(names) if name})
    return unless_cut_off(table, rows, {"last": len(names) - 1}) if isinstance(table, TextTable) else rows


def _rows(table: Table, positions: dict[str, int]) -> Iterator[tuple[int, Record]]:
    for frame in table.frames:
        columns = [_column(table, frame.iloc[:, k], k) for k in positions.values()]
        for number, *cells in zip(frame.index.tolist(), *columns, strict=True):
            yield number, dict(zip(positions, cells, strict=True))


def _column(table: Table, column: Any, position: int) -> list[Any]:
    empty = column.isna().tolist()
    cells = [None if lacks else cell for cell, lacks in zip(column.tolist(), empty, strict=True)]
    if column.dtype.kind in "biuf":
        if any(empty) and column.dtype.kind == "f" and (column.dropna() % 1 == 0).all():
            return [cell if cell is None else int(cell) for cell in cells]  # pandas keeps gaps only among doubles
        return cells
    texts = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip().lower() not in MISSING]
    numeric = isinstance(table, TextTable) and 2 * sum(map(bool, map(NUMBER.fullmatch, texts))) > len(texts)
    read = _number if numeric else _value
    return [read(table, cell, row, position) for row, cell in zip(column.index.tolist(), cells, strict=True)]


def _number(table: Table, cell: Any, row: int, position: int) -> Any:
    """A cell in a column of mostly numbers, where a word such as NA stands for nothing."""
    if cell is None or (text := str(cell).strip()).lower() in MISSING:
        return None
    if not NUMBER.fullmatch(unicodedata.normalize("NFKC", text).replace("−", "-")):
        return _value(table, cell, row, position)
    return int(text) if text.removeprefix("-").isdecimal() else table.number(text, row, position)


def _value(table: Table, cell: Any, row: int, position: int) -> Any:
    """Text stays text, unless it is a printed list or dict."""
    if isinstance(cell, dict):  # Parquet gives every row the keys of all
        return plain({key: part for key, part in cell.items() if part is not None})
    if isinstance(cell, list) and cell and all(type(pair) is tuple and type(pair[0]) is str for pair in cell):
        return plain(dict(cell))  # a map in Parquet
    if not isinstance(cell, str):
        return plain(cell)
    if cell.lstrip().startswith(("[", "(", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return plain(parse(_TYPED.sub(r"\1", cell.strip())))
    with suppress(InputError):
        if is_list(cell):
            return list_in(table, cell, row, position)
    return _TRUTH.get(cell.strip().lower(), cell) if isinstance(table, TextTable) else cell
