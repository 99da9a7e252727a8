"""A user's own learner, as a part of one of ours."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import ANY_FINITE, Learner
from cvxbandits.learners.estimators import Estimator, ImportanceWeighted
from cvxbandits.validation import Array, numbers, require, shown


class Foreign(Learner):
    """Runs one object for each row of the batch. It needs `probabilities()`, and `update` with our keywords.

    If it has a `loss_range` of (0, 1), a reduction rescales its losses to that.
    """

    name = "a user's learner"
    state = ("members",)

    def __init__(self, make: Callable[[], Any], arms: int, feedback: str, **options: Any) -> None:
        super().__init__(arms, **options)
        self.estimator = Estimator() if feedback == "full" else ImportanceWeighted()
        self.members: Any = np.empty(self.batch, dtype=object)
        for index in np.ndindex(self.batch):
            self.members[index] = member = make()
            if not (hasattr(member, "probabilities") and hasattr(member, "update")):
                raise InputError(f"expected an object with probabilities() and update(), got {shown(member)}")
        self.loss_range = tuple(getattr(member, "loss_range", ANY_FINITE))  # type: ignore[assignment]

    def distribution(self) -> Array:
        field = "the probabilities of the user's learner"
        p = numbers([member.probabilities() for member in self.members.flat], field)
        if p.shape[1:] != (self.arms,):
            raise InputError(f"{field}: expected {self.arms} numbers, got shape {p.shape[1:]}")
        sums_to_one = abs(p.sum(axis=1, keepdims=True) - 1) < 1e-6  # it may work in single precision
        require((p >= 0) & sums_to_one, p, field, "a distribution")
        return p.reshape((*self.batch, self.arms))

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        for index in np.ndindex(self.batch):
            if self.feedback == "full":
                self.members[index].update(losses=losses[index].copy())
            else:
                self.members[index].update(arm=int(np.asarray(arm)[index]), loss=float(np.asarray(losses)[index]))
        self.next_round()

    def learn(self, losses: Array, p: Array) -> None:
        self.advance(losses)

    def _regroup(self, batch: tuple[int, ...], rows_of: Callable[[Array], Array]) -> None:
        super()._regroup(batch, rows_of)
        for index in np.ndindex(batch):
            self.members[index] = copy.deepcopy(self.members[index])
