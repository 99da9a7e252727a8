"""Corral: a bandit over bandit learners."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.learners.base import drawn_arms
from cvxbandits.learners.estimators import ImportanceWeighted, played
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.log_barrier import BARRIER, rates_by_arm
from cvxbandits.learners.registry import sublearner
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.validation import Array, shown


class Corral(MirrorDescent):
    r"""A bandit learner that chooses among other bandit learners, with losses in [0, 1].

    **Rule.** It takes the step of `LogBarrierOMD` with one rate per arm, and draws from

    $$\bar p = (1 - 1/T) p + 1 / (TK).$$

    Each arm has a threshold $ρ_i$, which starts at $2K$. When $1 / \bar p_i$ passes it, $ρ_i$ becomes $2 / \bar p_i$,
    and $η_i$ grows by the factor $e^{1 / \ln T}$.

    With `learners`, $K$ is their number, and `arms` counts the actions that they share. Learner $i$ is drawn from
    $\bar p$, and its action is played. It gets the loss $ℓ / \bar p_i$, which can be far above 1. Each other learner
    gets a loss of 0, on an action that it draws itself. They are never restarted or retuned.

    **Defaults.** $η = \sqrt{K / T}$.

    **Guarantee.** The expected regret against learner $i$, as it runs inside Corral, is at most
    $O(K \ln T / η + ηT) - E[ρ_i] / (40 η \ln T)$ (Lemma 13).

    **Source.** Agarwal, Luo, Neyshabur and Schapire, "Corralling a Band of Bandit Algorithms" (2017), Algorithm 1.
    Checked against the paper: yes.

    >>> learner = Corral(2, horizon=100, eta=0.75)
    >>> learner.update(arm=0, loss=1.0)
    >>> learner.probabilities()
    array([0.335, 0.665])
    """

    name = "corral"
    hooks = MirrorDescent.hooks.changed(forms=({"eta": 0.3, "horizon": None},))
    state = (*MirrorDescent.state, "rates", "thresholds", "bases")
    regularizer = BARRIER
    by_logarithm = False
    takes = frozenset[str]()
    estimator = ImportanceWeighted()

    def __init__(self, arms: int, horizon: int, eta: Any = None, learners: Any = None, **options: Any) -> None:
        super().__init__(arms, horizon=horizon, **options)
        if learners is not None and (not isinstance(learners, list | tuple) or not learners):
            raise InputError(f"learners: expected a list of bandit learners, got {shown(learners)}")
        self.learners, self.bases = learners, []
        for position, base in enumerate(learners or []):
            with located(f"learners[{position}]"):
                self.bases.append(sublearner(base, self, self.arms, (), "bandit", {"horizon": horizon}))
        self.randomised = bool(self.bases)
        for part in (part for base in self.bases for part in base._walk() if part.randomised):
            part.generator = np.random.default_rng(self.generator.integers(2**63))
        count, rounds = len(self.bases) or self.arms, self._needs_horizon("corral")
        rates = rates_by_arm(math.sqrt(count / rounds) if eta is None else eta, count)
        self.eta = float(rates[0]) if (rates == rates[0]).all() else rates
        self.growth = math.exp(1 / math.log(max(rounds, 2)))
        self._exploration = 1 / rounds, 1 / rounds * (1 / count)
        self.previous, self.pending = self.filled(1 / count, count), self.filled(0.0, count)
        self.rates, self.thresholds = self.pending + rates, self.filled(2.0 * count, count)

    def _smoothed(self, p: Array) -> Array:
        share, floor = self._exploration
        return (1 - share) * p + floor

    def current_exploration(self) -> tuple[float, float] | None:
        return None if self.bases else self._exploration

    def distribution(self) -> Array:
        p = super().distribution()
        if not self.bases:
            return p
        weights = self._smoothed(p)
        return np.sum([weights[..., [i]] * base._current() for i, base in enumerate(self.bases)], axis=0)

    def learn(self, losses: Array, p: Array) -> None:
        p = np.where(p > 0, p, self._smoothed(self._solution.p))  # a record may have rounded it to 0
        raised = 1 / p > self.thresholds
        self.thresholds = np.where(raised, 2 / p, self.thresholds)
        self.rates = np.where(raised, self.rates * self.growth, self.rates)
        self.descend(losses, self.rates)

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        if not self.bases:
            return super().advance(losses, arm, p)
        self._current()
        with self._undone_on_error():
            return self._teach(losses, arm)

    def _teach(self, losses: Any, arm: Any) -> None:
        # Drawing the learner given the action is the same as drawing the learner first.
        weights = self._smoothed(self._solution.p)
        joint = weights * np.stack([base._current()[played(arm)] for base in self.bases], axis=-1)
        if not joint.any(axis=-1).all():
            raise InputError("arm: none of the learners could have played it")
        chosen = self._draw(joint / joint.sum(axis=-1, keepdims=True))
        estimate = self.estimator.estimate(losses, chosen, weights, self.round)
        for i, base in enumerate(self.bases):
            action = np.where(chosen == i, arm, self._draw(base._current()))
            base.advance(estimate[..., i][()], action if self.batch else int(action))
        self.learn(estimate, weights)
        self._next_round()

    def _draw(self, p: Array) -> Any:
        drawn = drawn_arms(p, self.generator)
        return drawn if self.batch else int(drawn)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Expected regret against learner i, as it runs inside Corral, ≤ O(K ln T/η + ηT) − E[ρ_i]/(40η ln T)",
            "Agarwal, Luo, Neyshabur and Schapire, Lemma 13",
            {"no more rounds than the horizon": rounds <= (self.horizon or 0)},
        )
