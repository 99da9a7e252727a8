"""The two templates that most learners fill in."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer, Shannon
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array

ENTROPY = Shannon()


class FollowTheLeader(Learner):
    """p_t = argmin ⟨L_{t−1}, p⟩ + ψ(p)/η_t + φ(p), where L sums the losses or their estimates.

    ψ is `regularizer`, and φ is `fixed` if there is one.
    """

    state: tuple[str, ...] = ("total",)
    regularizer: Regularizer = ENTROPY
    fixed: Regularizer | None = None
    eta: Rate = Rate(1.0)

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def step_for(self, total: Array) -> Step:
        """This round's step, had the losses so far added up to `total`."""
        scaled = self.regularizer * (1 / self.eta(self.round))
        return Step.unchecked(total, scaled if self.fixed is None else scaled + self.fixed, self.domain)

    def distribution(self) -> Array:
        return self.solve(self.step_for(self.total)).p

    def learn(self, losses: Array, p: Array) -> None:
        self.total = self.total + losses


class EntropicMirror(Learner):
    """v_{t+1} ∝ u_t exp(−pending), the mirror step of Shannon entropy from a point u_t that the subclass chooses.

    `pending` holds the rate times the last losses. The first step goes nowhere from the uniform point.
    """

    state: tuple[str, ...] = ("log_start", "pending")

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.log_start = self.filled(-math.log(self.arms))
        self.pending = self.filled(0.0)

    def posterior(self) -> Array:
        return self.solve(Step.unchecked(self.pending, ENTROPY, log_previous=self.log_start)).p

    def log_of(self, p: Array, share: float) -> Array:
        """ln p for a p that mixes in a `share` of something positive. With no share, p is the posterior."""
        return np.log(p) if share else self.solution.log_p


def summed_rates(eta: Rate, rounds: int) -> float:
    """Σ η_t, or for a long run an upper bound on it."""
    first = min(rounds, 100_000)
    total = float((eta.scale * np.maximum(np.arange(1.0, first + 1) + eta.shift, 1) ** eta.power).sum())
    ends = np.geomspace(first, rounds, 2000).astype(int).tolist() if rounds > first else []
    return total + sum((b - a) * max(eta(a), eta(b)) for a, b in pairwise(ends))
