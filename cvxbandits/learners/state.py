"""A learner's state: copies of it, batches of it, and putting it back after an error."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from cvxbandits.engines import engine_named
from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_BATCH_ENTRIES
from cvxbandits.solution import Engine
from cvxbandits.validation import Array


class Stateful:
    """`state` names the attributes that change: arrays with the batch axes in front, and learners.

    `shift_invariant` names those of them to which one number can be added at every arm without changing what is played
    on a simplex, now or later. A subclass with methods of its own may read them otherwise, so it must say so again.
    """

    state: tuple[str, ...] = ()
    shift_invariant: tuple[str, ...] = ()
    arms: int
    batch: tuple[int, ...]
    engine: Engine
    generator: np.random.Generator

    def _parts(self) -> Iterator[Any]:
        """The learners directly inside this one."""
        for value in map(self.__getattribute__, self.state):
            yield from (part for part in (value if isinstance(value, list) else [value]) if isinstance(part, Stateful))

    def _walk(self) -> Iterator[Any]:
        """This learner, and all that are inside it at any depth."""
        yield self
        for part in self._parts():
            yield from part._walk()

    def _map_state(self, function: Callable[[str, Array], Array]) -> None:
        """Replace each array of this learner's own state by a function of its name and value."""
        for name in self.state:
            if isinstance(value := getattr(self, name), np.ndarray):
                setattr(self, name, function(name, value))

    def copy(self, engine: str | Engine | None = None) -> Self:
        """An independent learner in the same state, on another engine if one is given."""
        shared = {id(learner.engine): learner.engine for learner in self._walk()}
        twin = copy.deepcopy(self, shared)
        if engine is not None:
            for learner in twin._walk():
                learner.engine = engine_named(engine)
                learner._forget()
        return twin

    __copy__ = copy

    def repeated(self, *sizes: int, engine: str | Engine | None = None) -> Self:
        """A batch of copies of this learner, with the new axes in front."""
        self._check_size(sizes + self.batch)
        twin = self.copy(engine)
        for learner in twin._walk():
            learner._regroup(sizes + learner.batch, lambda array: np.broadcast_to(array, sizes + array.shape).copy())
        return twin

    def _take(self, rows: Array) -> Self:
        """A batch of copies of the given rows of this batch."""
        twin = self.copy()
        for learner in twin._walk():
            learner._regroup((len(rows), *learner.batch[1:]), lambda array: array[rows])
        return twin

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        """If the block fails, put this learner and its parts back."""
        put_back = self._saved()
        try:
            yield
        except BaseException:
            put_back()
            raise

    def _saved(self) -> Callable[[], None]:
        """A function that puts this learner and its parts back as they are now. A user's own object is not put back."""
        attributes, randomness = vars(self).copy(), self.generator.bit_generator.state
        parts = [part._saved() for part in self._parts()]

        def put_back() -> None:
            self.__dict__, self.generator.bit_generator.state = attributes, randomness
            for put_part_back in parts:
                put_part_back()

        return put_back

    def _check_size(self, batch: tuple[int, ...]) -> None:
        if math.prod(batch) * self.arms > MAX_BATCH_ENTRIES:
            raise InputError(f"batch: the limit on rows × arms is {MAX_BATCH_ENTRIES:,}, got {batch} × {self.arms}")

    def _regroup(self, batch: tuple[int, ...], rows_of: Callable[[Array], Array]) -> None:
        """Become another batch, whose arrays `rows_of` makes from the present ones."""
        self._map_state(lambda _, array: rows_of(array))
        self.batch = batch
        self._forget()

    def _forget(self) -> None:
        """Drop what was worked out from the state."""
        self._p: Array | None = None  # what is played in this round
        self._own: Array | None = None  # the same before exploration and sleep
        self._solved: tuple[Any, ...] = ()  # this round's steps, each with its solution
