"""Look into a record, such as the first line of a trace, and make changed copies of it."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

from cvxbandits.formats.jsonl import Record

Path = tuple[Any, ...]  # the keys and positions that lead to a value


def paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """Where the decimal numbers stand. Whole numbers are part of the form."""
    if isinstance(value, float):
        yield path
    elif isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(entry, (*path, key))


def value_at(header: Record, path: Path) -> Any:
    return reduce(lambda value, key: value[key], path, header)


def with_value(value: Any, path: Path, entry: Any) -> Any:
    if not path:
        return entry
    changed = value.copy()
    changed[path[0]] = with_value(value[path[0]], path[1:], entry)
    return changed


def without(header: Record, *keys: str) -> Record:
    return {key: value for key, value in header.items() if key not in keys}
