"""The two sides of a solved game, as a learner and as an environment."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments import Environment
from cvxbandits.experiments.job import fixed_seed
from cvxbandits.experiments.minimax.plan import Plan
from cvxbandits.learners import Guarantee, Learner
from cvxbandits.learners.estimators import Estimator, ImportanceWeighted, Observed
from cvxbandits.validation import Array, require


class MinimaxLearner(Learner):
    """Plays the optimal strategy of a game that `minimax` has solved. Its losses must be 0 or 1."""

    name = "minimax"
    state = ("position",)
    takes: frozenset[str] = frozenset()

    def __init__(self, plan: Plan, seed: Any = None, batch: int | tuple[int, ...] = ()) -> None:
        rules = plan.rules
        super().__init__(rules.arms, rules.rounds, engine="fast", seed=seed, batch=batch)  # it has no step to solve
        self.plan, self.segments, self.distinct = plan, rules.comparator.segments, rules.comparator.distinct
        self.graph = rules.graph if rules.feedback == "graph" else None
        estimators = {"full": Estimator(), "bandit": ImportanceWeighted(), "graph": Observed(rules.graph)}
        self.estimator = estimators[rules.feedback]  # it only says what `update` takes: nothing is estimated
        self.position = np.tile(plan.start(), (*self.batch, 1))

    def distribution(self) -> Array:
        if self.round > self.plan.rules.rounds:
            raise InputError(f"round {self.round}: this strategy's game ended with round {self.horizon}")
        return self.plan.play(self.round - 1, self.position)

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        self._current()  # it refuses a round after the last
        seen = np.asarray(losses)
        if self.graph is not None:
            seen = np.where(self.graph.shows[arm], seen, 0.0)
        is_one_loss = seen.shape == self.batch
        field = f"round {self.round}: {'loss' if is_one_loss else 'losses'}"
        require((seen == 0) | (seen == 1), seen, field, "0 or 1, as in the minimax game")
        if is_one_loss:
            seen = seen[..., None] * np.eye(self.arms)[arm]
        self.position = self.plan.moved(self.round - 1, self.position, arm, seen)
        self._next_round()

    def learn(self, losses: Array, p: Array) -> None:
        self.advance(losses)

    def _guarantee(self, rounds: int) -> Guarantee:
        """The game's value. It also holds for fewer rounds, since losses of 0 for the rest change no regret."""
        rules = self.plan.rules
        statement = f"On any 0/1 losses, expected regret against {rules.comparator} is at most the game's value"
        assumptions = {f"at most {rules.rounds:,} rounds": rounds <= rules.rounds}
        return Guarantee(statement, "exact computation", assumptions, float(self.plan.upper), segments=self.segments)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.plan.rules.arguments


class MinimaxAdversary(Environment):
    """The hardest adversary of a game that `minimax` has solved. It draws its whole table before play begins."""

    name = "minimax-adversary"
    loss_range = (0.0, 1.0)
    _tables: Array

    def __init__(self, plan: Plan) -> None:
        rules = plan.rules
        self.plan, self.arms, self.rounds = plan, rules.arms, rules.rounds
        self.segments, self.distinct = rules.comparator.segments, rules.comparator.distinct

    def sample(self, seed: Any = None) -> Array:
        """One of its tables, with a row per round."""
        generator = np.random.default_rng(fixed_seed(seed))
        return self.plan.tables(generator.random((1, self.plan.rules.rounds)))[0].astype(float)

    def support(self) -> tuple[Array, Array]:
        """Every table that it may draw, in an array of shape (tables, rounds, arms), and the chance of each."""
        tables, chances = self.plan.support()
        return tables.astype(float), chances

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin = super().started(generators, horizon)
        twin._tables = self.plan.tables(twin.uniforms(self.plan.rules.rounds))
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        return self._tables[:, t - 1].astype(float)

    @property
    def parameters(self) -> dict[str, Any]:
        return self.plan.rules.arguments
