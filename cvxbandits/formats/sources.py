"""A log as records, wherever it is kept."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.cells import table_rows
from cvxbandits.formats.files import PathLike, is_parquet, name_of
from cvxbandits.formats.jsonl import Record, is_json, json_records
from cvxbandits.formats.tables import Table, TextTable, parquet_table
from cvxbandits.formats.trace_tables import table_records
from cvxbandits.formats.values import plain
from cvxbandits.progress import progress_bar
from cvxbandits.validation import shown, untensored

FRAME_ROWS = 10_000  # of a DataFrame become Python objects at once
FIRST_RECORDS = 2  # show a log's columns, also if the first is a header
BAR_ROWS = 1000  # are read between two updates of the progress bar


class Source(NamedTuple):
    """Records, each with its number in the `unit`. A table's `notes` are whole once its records have been read."""

    records: Iterable[tuple[int, Record]]
    unit: str = "line"
    notes: Sequence[str] = ()
    arms: int | None = None  # if a table's header shows it


@contextmanager
def opened_source(log: Any, progress: bool | None = False, as_it_is: bool = False) -> Iterator[Source]:
    """The records of a JSON Lines, CSV or Parquet file, of a DataFrame, or of dicts. An error inside names the file.

    They are read as the rounds of a trace, unless the log is wanted `as_it_is`.
    """
    is_path, names = isinstance(log, str | os.PathLike), dict[str, None]()
    with located(name_of(log)) if is_path else nullcontext(), progress_bar(progress, "reading", 0, "rows") as bar:

        def counted(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
            for count, record in enumerate(records, 1):
                if count <= FIRST_RECORDS and not isinstance(opened, Table):
                    names.update(dict.fromkeys(record[1]))
                if count % BAR_ROWS == 0:
                    bar.update(BAR_ROWS)
                yield record
            bar.close()

        try:
            opened = (
                _file(log, as_it_is) if is_path else _frame(log) if _is_frame(log) else _memory_source(log, as_it_is)
            )
            names.update(dict.fromkeys(filter(None, opened.names if isinstance(opened, Table) else [])))
            source = _table_source(opened, as_it_is) if isinstance(opened, Table) else opened
            yield source._replace(records=counted(source.records))
        except InputError as error:
            error.columns = tuple(names)
            raise


def _file(path: PathLike, as_it_is: bool) -> Source | Table:
    json_lines, lines = is_json(path)
    if json_lines:
        return Source(json_records(lines, keep_case=as_it_is))
    return parquet_table(path) if is_parquet(path) else TextTable(lines)


def _is_frame(log: Any) -> bool:
    return "pandas" in sys.modules and isinstance(log, sys.modules["pandas"].DataFrame)  # pandas is slow to load


def _frame(frame: Any) -> Table:
    """Its index is a column too, as in a file that pandas wrote, unless it just counts from 0."""
    unnamed = frame.index.names == [None] and frame.index.equals(sys.modules["pandas"].RangeIndex(len(frame)))
    frame = frame.reset_index(drop=unnamed or not set(frame.index.names).isdisjoint(frame.columns))
    for k in np.flatnonzero(frame.dtypes == "object"):
        frame.isetitem(k, frame.iloc[:, k].map(lambda cell: untensored(list(cell) if type(cell) is tuple else cell)))
    frame = frame.set_axis(range(1, len(frame) + 1))
    parts = (frame.iloc[first : first + FRAME_ROWS] for first in range(0, len(frame), FRAME_ROWS))
    return Table(frame.columns, parts)


def _table_source(table: Table, as_it_is: bool) -> Source:
    if as_it_is:
        return Source(table_rows(table), table.unit)
    arms, records = table_records(table)
    return Source(records, table.unit, table.notes, arms)


def _memory_source(rounds: Any, as_it_is: bool) -> Source:
    def records() -> Iterator[tuple[int, Record]]:
        for position, each in enumerate(rounds if isinstance(rounds, Iterable) else [rounds], 1):
            if not isinstance(each, Mapping):
                wanted = "a path, a DataFrame, or rounds that are dicts such as {'p': [0.5, 0.5], 'losses': [0, 1]}"
                raise InputError(f"expected {wanted}, got {shown(each)}")
            if as_it_is:
                yield position, {str(key): plain(value) for key, value in each.items()}
            else:
                yield position, {key: untensored(value) for key, value in each.items()}

    return Source(records(), "round")
