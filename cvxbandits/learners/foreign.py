"""A user's own learner, as a part of one of ours."""

from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner
from cvxbandits.learners.estimators import Estimator, ImportanceWeighted
from cvxbandits.learners.loss_ranges import ANY_FINITE
from cvxbandits.validation import Array, numbers, require, shown


class Foreign(Learner):
    """A `Learner` around a user's object, which needs `probabilities()`, and `update` with our keywords.

    If it has a `loss_range` of (0, 1), a reduction rescales its losses to that.
    """

    name = "a user's learner"
    batch_safe = False

    def __init__(self, member: Any, arms: int, feedback: str, **options: Any) -> None:
        super().__init__(arms, **options)
        if not (hasattr(member, "probabilities") and hasattr(member, "update")):
            raise InputError(f"expected an object with probabilities() and update(), got {shown(member)}")
        self.member, self.estimator = member, Estimator() if feedback == "full" else ImportanceWeighted()
        self.loss_range = tuple(getattr(member, "loss_range", ANY_FINITE))  # type: ignore[assignment]

    def distribution(self) -> Array:
        field = "the probabilities of the user's learner"
        p = numbers(self.member.probabilities(), field)
        if p.shape != (self.arms,):
            raise InputError(f"{field}: expected {self.arms} numbers, got shape {p.shape}")
        sums_to_one = abs(p.sum() - 1) < 1e-6  # it may work in single precision
        require((p >= 0) & sums_to_one, p, field, "a distribution")
        return p

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        if self.feedback == "full":
            self.member.update(losses=losses)
        else:
            self.member.update(arm=arm, loss=losses)
        self._next_round()

    def learn(self, losses: Array, p: Array) -> None:
        self.advance(losses)
