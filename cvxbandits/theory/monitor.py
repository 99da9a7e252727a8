"""The inequalities of a live learner."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.formats.trace_rounds import CHUNK_NUMBERS
from cvxbandits.learners import Learner
from cvxbandits.learners.feedback import checked_feedback
from cvxbandits.rounds import Rounds, Row
from cvxbandits.theory.catalogue import look_after
from cvxbandits.theory.checker import Checker, refuse_extras
from cvxbandits.theory.results import Results
from cvxbandits.theory.rounding import Rounding
from cvxbandits.validation import Array, shown


class Monitor:
    """Stands in for a learner, and measures its inequalities as it plays. The options are those of `bounds`.

    The learner must not have played yet. The monitor sees its exact numbers, so it allows for almost no rounding.

    >>> import cvxbandits as cb
    >>> monitor = Monitor(cb.Hedge(2, eta=1.0, engine="fast"))
    >>> monitor.update(losses=[0, 1])
    >>> monitor.results()["hedge-regret"]
    hedge-regret: holds; left 0.5, right 0.818147, slack 0.318147
    """

    def __init__(self, learner: Learner, *, engine: str = "auto", inequalities: Any = ()) -> None:
        if not isinstance(learner, Learner) or learner.batch:
            raise InputError(f"learner: expected one learner, without a batch, got {shown(learner)}")
        if learner.round != 1:
            raise InputError(f"learner: the bounds count from round 1, and it is in round {learner.round}")
        if "advice" in learner.takes:
            raise InputError("learner: the inequalities are about learners that need no advice")
        self.learner = learner
        self._checker = Checker(learner, engine, Rounding(), inequalities)
        self._waiting: list[Row] = []
        self._inside: list[dict[str, Array]] = []
        self._round, self._additions = 1, learner._additions

    def probabilities(self) -> Array:
        return self.learner.probabilities()

    def choose(self) -> int:
        return self.learner.choose()

    def update(self, losses: Any = None, *, arm: Any = None, loss: Any = None) -> None:
        """The learner's `update`. On a graph, give the unseen losses too, and Lemmas 5 and 9 use them."""
        learner = self.learner
        if learner.round != self._round:
            raise InputError("learner: it was updated without the monitor, which must see every round")
        refuse_extras(learner._additions - self._additions)
        seen, played = checked_feedback(learner.estimator, (learner.arms,), learner.loss_range, losses, arm, loss)
        seen = np.array(losses, dtype=float) if learner.feedback in ("graph", "semi-bandit") else seen
        row: Row = learner.probabilities(), -1 if played is None else played, seen, {}
        self._checker.checked(Rounds.of(self._round, [row]))
        before = self._checker.read(learner)
        learner.update(losses, arm=arm, loss=loss)
        self._round += 1
        self._waiting.append(row)
        self._inside.append(before | look_after(learner))
        if len(self._waiting) * learner.arms >= CHUNK_NUMBERS:
            self._measure()

    def results(self) -> Results:
        """The results so far. It may be called after every round."""
        self._measure()
        return self._checker.results()

    def _measure(self) -> None:
        if self._waiting:
            self._checker.take(Rounds.of(self._round - len(self._waiting), self._waiting), self._inside)
            self._waiting, self._inside = [], []

    def __repr__(self) -> str:
        return f"Monitor({self.learner!r}, after {self._round - 1} rounds)"

    def _repr_html_(self) -> str:
        return self.results()._repr_html_()
