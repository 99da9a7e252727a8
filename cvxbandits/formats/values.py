"""The values of a log and of a rule: numbers, text, and lists and dicts of those, to any depth."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from cvxbandits.validation import Array

NUMBERS = {float, int, bool}
SCALARS = {*NUMBERS, str, type(None)}


def plain(value: Any) -> Any:
    """A copy that is made of Python's own types. Arrays and tensors become lists, and unknown objects text."""
    if type(value) in SCALARS:
        return value
    if type(value) is np.ndarray and value.dtype.kind in "fiub":
        return value.tolist()
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {key.item() if isinstance(key, np.generic) else key: plain(part) for key, part in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return list(value) if set(map(type, value)) <= NUMBERS else list(map(plain, value))
    return float(value) if isinstance(value, Real | Decimal) else str(value)


def entries(value: Any) -> list[Any]:
    """The numbers and texts in a plain value. Those of a dict stand in the order of their keys."""
    if type(value) is dict:
        value = [value[key] for key in sorted(value, key=str)]
    elif type(value) is not list:
        return [value]
    return value if set(map(type, value)) <= SCALARS else [entry for part in value for entry in entries(part)]


def labels(value: Any, first: int = 0) -> list[str]:
    """The key or position of each of the `entries`. Positions count from `first`."""
    if type(value) is dict:
        parts: Any = [(repr(str(key)), value[key]) for key in sorted(value, key=str)]
    elif type(value) is list:
        parts = enumerate(value, first)
    else:
        return [""]
    return [f"{key} {label}".strip() for key, part in parts for label in labels(part, first)]


def numbers_in(value: Any) -> Array:
    """The `entries` as doubles, with NaN for those that are no numbers."""
    return np.array([entry if type(entry) in NUMBERS else None for entry in entries(value)], float)


def with_entries(value: Any, numbers: Array) -> Any:
    """A plain value with other numbers as its `entries`. Text stays, and so does an integer that has a key."""
    if type(value) is list and set(map(type, value)) <= NUMBERS:
        return numbers.tolist()
    others = iter(numbers.tolist())

    def rebuilt(part: Any, kinds: set[type]) -> Any:
        if type(part) is dict:
            changed = {key: rebuilt(part[key], {float}) for key in sorted(part, key=str)}
            return {key: changed[key] for key in part}
        if type(part) is list:
            return [rebuilt(each, {float, int}) for each in part]
        other = next(others)
        return other if type(part) in kinds else part

    return rebuilt(value, {float, int})


def has_keys(value: Any) -> bool:
    return type(value) is dict or (type(value) is list and bool(value) and has_keys(value[0]))


def with_arrays(value: Any, whole: bool) -> Any:
    """A new copy of a plain value in which lists are arrays. They hold doubles, unless they are to stay `whole`."""
    kind = type(value)
    if kind is dict:
        return {key: with_arrays(part, whole) for key, part in value.items()}
    if kind is not list:
        return value
    kinds = set(map(type, value))
    if kinds == {str} or kinds == {bool} or (whole and kinds <= {int}):
        return np.array(value, None if value else int)
    if kinds <= {*NUMBERS, type(None)}:
        return np.array(value, float)  # JSON and tables write a NaN as nothing
    parts = [with_arrays(part, whole) for part in value]
    return np.array(parts) if kinds == {list} and len(set(map(_shape, parts))) == 1 and _shape(parts[0]) else parts


def _shape(part: Any) -> tuple[int, ...]:
    return part.shape if isinstance(part, np.ndarray) else ()
