"""Look into a batch of learners, for the searches that play one history in each row."""

import io
import pickle
from functools import reduce
from types import FunctionType
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.separately import Separately
from cvxbandits.learners.users import stand_ins
from cvxbandits.problem.domains import Polytope
from cvxbandits.validation import Array


def row_arrays(batch: Learner) -> list[Array] | None:
    """The arrays of a batch that have a row for each learner, or None if the rows cannot be compared.

    They are all that `_take` carries over, less the shifts that do not matter. So equal rows have the same future.
    """
    if isinstance(batch, Separately):
        return _kinds_of_members(batch)
    arrays: list[Array] = []
    for part in batch._walk():
        if type(part)._take is not Learner._take or _holds_objects(part):
            return None
        twin = object.__new__(type(part))
        twin.__dict__ = vars(part) | _shifted(part)
        # `_regroup` hands each array with rows to a function. Here that collects them, and the twin is thrown away.
        twin._regroup(part.batch, arrays.append)  # type: ignore[arg-type]
    return arrays


def _kinds_of_members(batch: Separately) -> list[Array] | None:
    """A number for each member, which is the same only for those that are equal in every attribute."""
    kinds: dict[bytes, int] = {}
    numbers = []
    for member in batch.members:
        contents = io.BytesIO()
        try:
            _Contents(contents, (batch.engine, batch.generator)).dump(member)
        except (pickle.PicklingError, TypeError, AttributeError):  # it holds an object that pickle cannot
            return None
        numbers.append(kinds.setdefault(contents.getvalue(), len(kinds)))
    return [np.array(numbers)]


class _Contents(pickle.Pickler):
    """Writes a learner only to compare it. What its copies have in common is written by its identity."""

    def __init__(self, file: io.BytesIO, shared: tuple[Any, ...]) -> None:
        super().__init__(file)
        self.shared = set(map(id, shared))

    def persistent_id(self, value: Any) -> int | None:
        return id(value) if id(value) in self.shared or isinstance(value, type | FunctionType | Polytope) else None

    def reducer_override(self, value: Any) -> Any:
        return (type(value), (), vars(value) | _shifted(value)) if isinstance(value, Learner) else NotImplemented


def _holds_objects(part: Learner) -> bool:
    values = (getattr(part, name) for name in part.state)
    return any(isinstance(value, np.ndarray) and value.dtype.hasobject for value in values)


def _shifted(part: Learner) -> dict[str, Array]:
    """The arrays that matter only up to a shift, each without it."""
    names = _shift_invariant(type(part)) if part.domain.is_simplex and not stand_ins(part) else ()
    return {name: less_least(getattr(part, name)) for name in names}


def _shift_invariant(kind: type) -> tuple[str, ...]:
    """The names in the class's `shift_invariant`. It is not inherited by a class that adds a method used in play."""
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
