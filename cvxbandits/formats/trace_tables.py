"""The rows of a table as the rounds of a trace."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.round_keys import LISTS, layout, missing_p
from cvxbandits.formats.tables import MISSING, NUMBER, Table, TextTable, texts
from cvxbandits.validation import shown

_WRAPPING = re.compile(r"[\w.]+\(|,\s*(dtype|device|grad_fn)=.*|[\[\](){}'\"]")  # as NumPy, PyTorch and R print lists


def table_records(table: Table) -> tuple[int | None, Iterator[tuple[int, Record]]]:
    """The number of arms if the header shows it, and each row as a round. Other columns come along as they stand."""
    first = next(table.frames, None)
    cells = [None] * len(table.names) if first is None else first.iloc[0].tolist()
    holds_list = [is_list(cell) for cell in cells]
    found = layout(table.names, holds_list)
    if "p" not in found and "propensity" not in found:
        if any(table.names):
            raise InputError(missing_p(table.names))
        raise InputError("expected JSON Lines, or a table with a header such as p0,p1,arm,loss; found no header")
    frames = [] if first is None else chain([first], table.frames)
    records = chain.from_iterable(_records(table, frame, found, holds_list) for frame in frames)
    arms = len(found["p"]) if isinstance(found.get("p"), list) else None
    return arms, unless_cut_off(table, records, found) if isinstance(table, TextTable) else records


def _positions(found: dict[str, Any], keys: Iterable[str]) -> list[int]:
    return np.hstack([found.get(key, []) for key in keys]).astype(int).tolist()


def _records(table: Table, frame: Any, found: dict[str, Any], holds_list: list[bool]) -> Iterator[tuple[int, Record]]:
    used = set(_positions(found, found))
    if 0 not in used:
        table.refuse_totals(frame.iloc[:, 0])
    needed = _positions(found, ["p" if "p" in found else "propensity", "arm", "loss", "reward", "round"])
    if isinstance(table, TextTable) and len(empty := np.argwhere(frame.iloc[:, needed].isna())):
        row, k = empty[0]
        raise InputError(
            f"line {frame.index[row]}, {table.column(needed[k])}: it is empty, so the file may be cut off "
            "or the row is no round; for a NaN, write nan"
        )
    names = [table.names[0] or "index", *table.names[1:]]
    columns = {name.lower(): frame.iloc[:, k].tolist() for k, name in enumerate(names) if k not in used and name}
    for key, at in found.items():
        if isinstance(at, list):
            columns[key] = table.numbers(frame, at).tolist()
        elif key == "gamma" or (key == "propensity" and "p" in found):  # the learner may have no use for it
            columns[key] = frame.iloc[:, at].tolist()
        elif key == "run":
            columns[key] = list(map(_label, texts(frame.iloc[:, at])))
        elif holds_list[at] and key in LISTS:
            columns[key] = [list_in(table, cell, row, at) for row, cell in frame.iloc[:, at].items()]
        else:
            columns[key] = table.numbers(frame, [at])[:, 0].tolist()
    for row, *values in zip(frame.index, *columns.values(), strict=True):
        yield row, dict(zip(columns, values, strict=True))


def _label(text: str) -> Any:
    return int(whole[1]) if (whole := re.fullmatch(r"(-?\d{1,30})(\.0)?", text)) else text or None


def is_list(cell: Any) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, list | np.ndarray)
    entries = [] if NUMBER.fullmatch(cell.strip()) else _entries(cell)
    if len(entries) < 2:  # only its brackets show a set of one arm or none
        return bool(re.fullmatch(r"\[\s*\d*\s*\]", cell.strip()))
    return bool(NUMBER.fullmatch(entries[0]) or entries[0].lower() in MISSING)


def _entries(cell: str) -> list[str]:
    """The entries of a list that is printed in one cell. Where no comma stands between them, it is the decimal mark."""
    text = _WRAPPING.sub("", cell)
    return re.findall(r"[^\s;|]+" if re.search(r"\d[\s;|]+\d", text) else r"[^\s;|,]+", text)


def list_in(table: Table, cell: Any, row: int, column: int) -> Any:
    if isinstance(cell, str):
        return [table.number(entry, row, column, in_list=True) for entry in _entries(cell)]
    if isinstance(cell, np.ndarray):  # Parquet gives a list of lists as an array of arrays
        return [entry.tolist() if isinstance(entry, np.ndarray) else entry for entry in cell.tolist()]
    return cell


def unless_cut_off(
    table: TextTable, records: Iterator[tuple[int, Record]], found: dict[str, Any]
) -> Iterator[tuple[int, Record]]:
    """Refuse a last line with no line break if its last number is plainly shorter than others, or spoils Σ p."""
    last, error, worst = len(table.names) - 1, 0.0, 0.0
    ends_in_p = last in _positions(found, ["p"])
    for line, record in records:
        if ends_in_p:
            worst, error = max(worst, error), abs(sum(record["p"]) - 1)
        yield line, record
    if not table.tail or table.tail[-1][1].endswith("\n") or last not in _positions(found, found):
        return
    *above, cell = (text.rsplit(table.separator, 1)[-1].strip() for _, text in table.tail)
    lengths = [len(other) for other in above if other and other != above[0]]  # the uniform start is a round number
    if NUMBER.fullmatch(cell) and len(lengths) >= 5:
        spoiled = len(cell) < max(lengths) and error > 3 * worst + 1e-15
        if spoiled or min(lengths) - len(cell) >= (1 if len(set(lengths)) == 1 and len(lengths) >= 100 else 3):
            raise InputError(
                f"line {line}: the file seems cut off inside its last number, {shown(cell)}; "
                "if it is whole, end the line with a line break"
            )
