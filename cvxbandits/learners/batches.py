"""Look into a batch of learners, for the searches that play one history in each row."""

from collections import deque
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.problem.domains import Simplex
from cvxbandits.validation import Array


def peek(batch: Learner) -> Array:
    """This round's distributions, leaving the batch as it was even if `distribution` changes the state."""
    put_back = batch._saved()
    try:
        return batch.current()
    finally:
        put_back()


def row_arrays(batch: Learner) -> list[Array] | None:
    """All that `take` carries over for a row, less the shifts that do not matter. The rest is common to the batch.

    So rows that are equal in these arrays have the same future. None if the rows cannot be compared.
    """
    arrays: list[Array] = []
    for part in batch.walk():
        if type(part).take is not Learner.take or _holds_objects(part):
            return None
        shifted = _shift_invariant(type(part)) if isinstance(part.domain, Simplex) else ()
        _emptied(part, arrays, {name: less_least(getattr(part, name)) for name in shifted})
    return arrays


def unlisted_arrays(batch: Learner) -> dict[int, Array]:
    """The arrays within the batch that `take` does not carry, by their identity."""
    parts = [part for part in batch.walk() if not _holds_objects(part)]
    seen: dict[int, Any] = {id(each): each for part in parts for each in (part, part.engine)}
    waiting: list[Any] = [_emptied(part, [], {}) for part in parts]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            if isinstance(value, list | tuple | deque | dict):
                waiting += value.values() if isinstance(value, dict) else value
            elif not isinstance(value, type | ModuleType):
                waiting += getattr(value, "__dict__", {}).values()
    return {key: value for key, value in seen.items() if isinstance(value, np.ndarray)}


def _holds_objects(part: Learner) -> bool:
    values = (getattr(part, name) for name in part.state)
    return any(isinstance(value, np.ndarray) and value.dtype.hasobject for value in values)


def _emptied(part: Learner, arrays: list[Array], replaced: dict[str, Array]) -> Learner:
    """A shallow copy with some attributes `replaced`, whose arrays of rows have been moved into `arrays`."""
    twin = object.__new__(type(part))
    twin.__dict__ = vars(part) | replaced
    twin._regroup(part.batch, arrays.append)  # type: ignore[arg-type]
    return twin


def _shift_invariant(kind: type) -> tuple[str, ...]:
    """What the class declares or inherits, unless methods that take part in play were added after that was declared."""
    for attributes in map(vars, kind.__mro__):
        if "shift_invariant" in attributes:
            return tuple(attributes["shift_invariant"])
        methods = (name for name, value in attributes.items() if hasattr(value, "__get__"))
        if any(name != "_guarantee" and not name.startswith("__") for name in methods):
            break
    return ()


def least_entries(rows: Array) -> Array:
    """The least along the last axis. Going by columns is many times faster when that axis is short."""
    return reduce(np.minimum, np.moveaxis(rows, -1, 0)) if rows.size > rows.shape[-1] ** 2 else rows.min(axis=-1)


def less_least(rows: Array) -> Array:
    """Each row less its least entry, where all are whole numbers whose differences a double holds exactly."""
    whole = (rows == np.rint(rows)) & (abs(rows) < 2.0**52)
    return rows - np.where(least_entries(whole), least_entries(rows), 0)[..., None]
