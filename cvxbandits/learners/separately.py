"""A batch that is made of single learners, for code that has not declared `batch_safe`."""

import copy
import math
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.feedback import mapped
from cvxbandits.learners.known import Known
from cvxbandits.learners.users import is_batch_safe
from cvxbandits.problem.step import Step
from cvxbandits.solution import Engine
from cvxbandits.validation import Array

# What the batch copies from its first member, so that it describes itself as they do.
TRAITS = ("name", "loss_range", "estimator", "domain", "takes", "_least_chance", "_additions", "round", "eta")


def batch_of(learner: Learner, *sizes: int, engine: Engine | None = None) -> Learner:
    """Copies of a single learner, which play as it does alone: one batch if that is safe, or else separate learners."""
    if is_batch_safe(learner):
        return learner.repeated(*sizes, engine=engine)
    return Separately(lambda: learner.copy(engine), sizes)


class Separately(Learner):
    """A batch whose rows are single learners from `make`. They share `engine` and `generator`."""

    state = ("members",)
    batch_safe = False  # its steps lack the axis of the runs, by which an audit would find them

    def __init__(self, make: Callable[[], Learner], batch: tuple[int, ...]) -> None:
        first = make()
        super().__init__(first.arms, engine=first.engine, seed=first.generator, batch=batch)
        others = [make() for _ in range(math.prod(batch) - 1)]
        self.members: Any = np.fromiter([first, *others], dtype=object).reshape(batch)
        vars(self).update({name: getattr(first, name) for name in TRAITS if hasattr(first, name)})
        self.randomised = any(part.randomised for part in first._walk())

    @property
    def parameters(self) -> dict[str, Any]:
        return self.members.flat[0].parameters

    def distribution(self) -> Array:
        return self._stacked(lambda member: member._current())

    def log_probabilities(self) -> Array:
        return self._stacked(lambda member: member.log_probabilities())

    def steps(self) -> list[Step]:
        return [step for _, member in self._rows() for step in member.steps()]

    def _know(self, known: Known) -> None:
        for index, member in self._rows():
            member._know(mapped(known, itemgetter(index)))
        self._forget()

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        for index, member in self._rows():
            member.advance(_row(losses, index), _row(arm, index), _row(p, index), delay)
        self._next_round()

    def learn(self, losses: Array, p: Array) -> None:
        self.advance(losses)

    def _rows(self) -> Iterator[tuple[tuple[int, ...], Learner]]:
        """Each member, on the engine and with the generator that the batch has now."""
        for index, member in np.ndenumerate(self.members):
            if member.engine is not self.engine:
                self.members[index] = member = member.copy(self.engine)
            if member.generator is not self.generator:
                for part in member._walk():
                    part.generator = self.generator
            yield index, member

    def _stacked(self, read: Callable[[Learner], Array]) -> Array:
        return np.array([read(member) for _, member in self._rows()], dtype=float).reshape(self._shape)

    def _regroup(self, batch: tuple[int, ...], rows_of: Callable[[Array], Array]) -> None:
        super()._regroup(batch, rows_of)
        shared = {id(each): each for each in (self.engine, self.generator)}
        for index, member in np.ndenumerate(self.members):
            self.members[index] = copy.deepcopy(member, dict(shared))

    def _take(self, rows: Array) -> "Separately":
        """A batch of copies of these rows. Unlike `Learner._take`, it does not copy the other members first."""
        twin = object.__new__(Separately)
        vars(twin).update(vars(self))
        twin._regroup((len(rows), *self.batch[1:]), itemgetter(rows))
        return twin

    def _saved(self) -> Callable[[], None]:
        saved = [super()._saved(), *(member._saved() for _, member in self._rows())]

        def put_back() -> None:
            for each in saved:
                each()

        return put_back


def _row(values: Any, index: tuple[int, ...]) -> Any:
    """One row as a single learner gets it: a Python number, or an array of its own."""
    if values is None:
        return None
    row = np.asarray(values)[index]
    return row.copy() if row.ndim else row.item()
