"""Multiplicative weights with the factor 1 + ηr. Each is the entropy step on the logarithms of its weights."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner, regrets
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import ENTROPY
from cvxbandits.problem.step import Step
from cvxbandits.schedules import rate
from cvxbandits.validation import Array


class Prod(Learner):
    """w′ = w(1 + ηr), with r = p·ℓ − ℓ. By default η = min(½, √(ln K/T))."""

    name = "prod"
    state = ("log_weights",)

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.eta = rate(min(0.5, math.sqrt(self.log_arms / self.needs_horizon("eta"))) if eta is None else eta)
        if self.eta.scale > 1 or self.eta.power > 0:
            raise InputError(f"eta: above 1 it could make a weight negative, got {self.eta.to_record()}")
        self.log_weights = self.filled(0.0)

    def distribution(self) -> Array:
        return self.solve(Step.unchecked(-self.log_weights, ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        changes = self.eta(self.round) * regrets(p, losses)
        if changes.min() <= -1:
            raise InputError("eta: at a rate of 1 these losses round a weight to 0; use a smaller rate")
        self.log_weights = self.log_weights + np.log1p(changes)

    def _guarantee(self, rounds: int) -> Guarantee:
        eta = self.eta.scale
        return Guarantee(
            "Regret against i ≤ ln K/η + η Σ r_t(i)²",
            "Cesa-Bianchi, Mansour and Stoltz",
            {"a constant rate of at most ½": eta <= 0.5 and not self.eta.power},
            math.log(self.arms) / eta + eta * rounds,
        )


class AdaptMLProd(Learner):
    """Prod with a rate an arm, playing p ∝ ηw.

    η_t = min(½, √(ln K/(1 + Σr²))), w_t = (w_{t−1}(1 + η_{t−1} r_t))^(η_t/η_{t−1}).
    """

    name = "adapt-ml-prod"
    state = ("log_weights", "variance")

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.log_weights, self.variance = self.filled(-math.log(self.arms)), self.filled(0.0)

    def _rates(self) -> Array:
        return np.minimum(0.5, np.sqrt(self.log_arms / (1 + self.variance)))

    def distribution(self) -> Array:
        return self.solve(Step.unchecked(-np.log(self._rates()) - self.log_weights, ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        r, before = regrets(p, losses), self._rates()
        self.variance = self.variance + r * r
        self.log_weights = (self.log_weights + np.log1p(before * r)) * (self._rates() / before)

    def regret_bound(self, rounds: Any, variance: Any) -> Any:
        constant = 3 * self.log_arms + np.log1p(self.arms / (2 * math.e) * (1 + np.log(rounds + 1)))
        return constant * (np.sqrt((1 + variance) / self.log_arms) + 2)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ C √((1 + Σ r_t(i)²)/ln K) + 2C, with C = 3 ln K + ln(1 + K(1 + ln(T + 1))/2e)",
            "Gaillard, Stoltz and van Erven, Corollary 4",
            bound=float(self.regret_bound(rounds, rounds)),
        )
