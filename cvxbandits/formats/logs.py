"""Any log, read once. Its rows wait in a temporary file, so memory stays flat."""

from __future__ import annotations

import pickle
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.values import entries, numbers_in, with_arrays
from cvxbandits.precision import Precision
from cvxbandits.validation import shown

_NUMBERED = re.compile(r"(.+?)[ _./\[(-]*(?<!\d)(\d{1,9})[\])]?")  # p0, p_0, train/loss.0, p[0]
BATCH_BYTES = 100_000  # are written and read at once
BATCH_NUMBERS = 10_000  # show their precision at once


class Spool:
    """Objects in a temporary file. It can be read any number of times, also at several places at once."""

    def __init__(self, objects: Iterable[Any]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        batch, size = [], 0
        for each in objects:
            batch.append(pickle.dumps(each))
            if (size := size + len(batch[-1])) > BATCH_BYTES:
                pickle.dump(batch, self._file)
                batch, size = [], 0
        pickle.dump(batch, self._file)
        self._end = self._file.tell()

    def __iter__(self) -> Iterator[Any]:
        place = 0
        while place < self._end:
            self._file.seek(place)
            batch, place = pickle.load(self._file), self._file.tell()
            yield from map(pickle.loads, batch)


class Row(NamedTuple):
    """The row at `position`, counted from 1. `before` is the one before it in its run, which it may end."""

    position: int
    values: Record
    before: Record | None
    run: Any
    ends_run: bool


class Log:
    """`count` rows with these `names`. The rows of different runs may be mixed."""

    def __init__(self, records: Iterable[tuple[int, Record]]) -> None:
        self.count, self._widest = 0, 1
        self.names: dict[str, None] = {}
        self._fractional: set[str] = set()
        self._ends: dict[Any, int] = {}
        self._rows = Spool(self._taken(record) for _, record in records)

    def _taken(self, record: Record) -> Record:
        self.count += 1
        for stem, members in families(tuple(record)):
            record[stem] = _joined([record[member] for member in members])
        self._widest = max(self._widest, sum(len(value) for value in record.values() if type(value) in (list, dict)))
        for name in record.keys() - self._fractional:
            if float in map(type, entries(record[name])):
                self._fractional.add(name)
        if not record.keys() <= self.names.keys():
            self.names |= dict.fromkeys(record)
        if isinstance(run := record.get("run"), list | dict) or run != run:
            raise InputError(f"row {self.count:,}: run: expected text or a number, got {shown(run)}")
        self._ends[run] = self.count
        return record

    @property
    def runs(self) -> int:
        return len(self._ends)

    def __iter__(self) -> Iterator[Row]:
        latest: dict[Any, Record] = {}
        for position, values in enumerate(self._rows, 1):
            run = values.get("run")
            row = Row(position, values, latest.pop(run, None), run, self._ends[run] == position)
            if not row.ends_run:
                latest[run] = values
            yield row

    def precision(self, names: Iterable[str], rows: int | None = None) -> dict[str, Precision]:
        """What the numbers of these columns show, or those of their first rows."""
        columns = dict.fromkeys(names, Precision())
        records = islice(self._rows, rows and max(rows, 0))
        while batch := list(islice(records, max(BATCH_NUMBERS // self._widest, 1))):
            for name, column in columns.items():
                columns[name] = column.including(numbers_in([record.get(name) for record in batch]))
        return columns

    def for_rule(self, name: str, value: Any) -> Any:
        """A value as a rule gets it. Only a column of whole numbers has integers, since 0.0 is often printed as 0."""
        return with_arrays(value, name not in self._fractional)


@lru_cache(maxsize=256)
def families(names: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """The columns that are numbered from 0 or 1 without a gap, by their stem. Those of a matrix have two numbers."""
    numbered: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        if match := _NUMBERED.fullmatch(name):
            numbered.setdefault(match[1], []).append((int(match[2]), name))
    found = []
    for stem, members in numbered.items():
        numbers, in_order = zip(*sorted(members), strict=True)
        if stem not in names and numbers[0] <= 1 and numbers == tuple(range(numbers[0], numbers[0] + len(numbers))):
            found.append((stem, list(in_order)))
    stems = tuple(stem for stem, _ in found)
    return found + [family for family in (families(stems) if stems else []) if family[0] not in names]


def without_members(names: Iterable[str]) -> list[str]:
    """The names, with each family of numbered columns named once, by its stem."""
    names = list(names)
    stems = [match[1] if (match := _NUMBERED.fullmatch(name)) else None for name in names]
    return [name for name, stem in zip(names, stems, strict=True) if stem not in names]


def _joined(cells: list[Any]) -> list[Any] | None:
    """A row with fewer arms leaves the last cells empty."""
    while cells and cells[-1] is None:
        cells.pop()
    return cells or None
