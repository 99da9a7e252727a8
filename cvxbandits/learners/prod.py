"""Multiplicative weights with the factor 1 + ηr. Each is the entropy step on the logarithms of its weights."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.hooks import cannot_resume
from cvxbandits.learners.loss_ranges import WIDE
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.templates import ENTROPY
from cvxbandits.problem.step import Step
from cvxbandits.schedules import Rate, rate
from cvxbandits.validation import Array, choice


def log_factors(changes: Array) -> Array:
    """ln(1 + ηr), from ηr."""
    if changes.min() <= -1:
        raise InputError(
            f"losses: they give a weight the factor 1 + ηr = {1 + changes.min():.3g}, which is not positive; "
            "use a smaller eta, or smaller losses"
        )
    return np.log1p(changes)


class Prod(Learner):
    r"""Multiplicative weights with a linear factor, for full information and losses in [0, 1].

    **Rule.** It plays $p ∝ w$. With the round's regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, the weights become

    $$w_i' = w_i (1 + η r_i).$$

    With `variant="losses"` they become $w_i (1 - η ℓ_i)$.

    **Defaults.** $η = \min(1/2, \sqrt{\ln K / T})$, which is our choice and balances the bound.

    **Guarantee.** At a constant $η ≤ 1/2$, the regret against arm $i$ is at most $\ln K / η + η \sum_t r_{t,i}^2$
    (Theorem 1, with one rate for all arms). The variant has $ℓ$ in place of $r$.

    **Source.** Gaillard, Stoltz and van Erven, "A Second-order Bound with Excess Losses" (2014).
    Checked against the paper: yes. The variant is from Cesa-Bianchi, Mansour and Stoltz, "Improved Second-order Bounds
    for Prediction with Expert Advice" (2007), at second hand.

    >>> learner = Prod(2, eta=0.5)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.625, 0.375])
    """

    name = "prod"
    state = ("log_weights",)
    takes = WEIGHTED | {"eta"}

    def __init__(self, arms: int, eta: Any = None, variant: str | None = None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.eta = rate(min(0.5, math.sqrt(self._log_arms / self._needs_horizon("eta"))) if eta is None else eta)
        if isinstance(self.eta, Rate) and (self.eta.scale > 1 or self.eta.power > 0):
            raise InputError(f"eta: above 1 it could make a weight negative, got {self.eta.to_record()}")
        self.variant = None if variant is None else choice(variant, ["losses"], "variant")
        self.log_weights = self._relative_log_prior()

    def distribution(self) -> Array:
        return self.solve(Step.unchecked(-self.log_weights, ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        gains = -losses if self.variant else self.instant_regrets(p, losses)
        self.log_weights = self.log_weights + log_factors(self.current_rate() * gains)

    def _resume(self, point: Array) -> None:
        if point.min() <= 0:
            return cannot_resume(self, point)
        self.log_weights = np.log(point)

    hooks = Learner.hooks.changed(forms=({"eta": 0.3}, {"eta": 0.3, "variant": "losses"}), resume=_resume)

    def _guarantee(self, rounds: int) -> Guarantee:
        eta = self.eta.scale
        return Guarantee(
            f"Regret against i ≤ ln K/η + η Σ {'ℓ' if self.variant else 'r'}_t(i)²",
            "Cesa-Bianchi, Mansour and Stoltz" if self.variant else "Gaillard, Stoltz and van Erven, Theorem 1",
            {"a constant rate of at most ½": eta <= 0.5 and not self.eta.power},
            math.log(self.arms) / eta + eta * rounds,
        )


class AdaptMLProd(Learner):
    r"""`Prod` that tunes one rate per arm, for full information and losses in [0, 1].

    **Rule.** It plays $p_i ∝ η_i w_i$, from the weights $w_i = 1/K$. With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$ and
    $V_i = \sum_t r_{t,i}^2$,

    $$η_i = \min(1/2, \sqrt{\ln K / (1 + V_i)}), \qquad w_i' = (w_i (1 + η_i r_i))^{η_i' / η_i}.$$

    With `variant="opera"` the losses may have any size. The $1/2$ becomes $1/(2 M_i)$, where $M_i$ is the largest
    $|r_i|$ so far, and $w_i' = w_i^{η_i' / η_i} (1 + η_i' r_i)$ from $w_i = 1$.

    **Defaults.** It has no rate to set.

    **Guarantee.** The regret against arm $i$ is at most $c \sqrt{(1 + V_i) / \ln K} + 2c$, where
    $c = 3 \ln K + \ln(1 + K (1 + \ln(T + 1)) / (2e))$ (Corollary 4). No bound is claimed for the variant.

    **Source.** Gaillard, Stoltz and van Erven, "A Second-order Bound with Excess Losses" (2014), Algorithm 2.
    Checked against the paper: yes. The variant follows the code of the R package opera 1.2.2, except that opera forgets
    a prior and we keep it.

    >>> learner = AdaptMLProd(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.625, 0.375])
    """

    name = "adapt-ml-prod"
    hooks = Learner.hooks.changed(forms=({}, {"variant": "opera"}))
    state = ("log_weights", "variance", "largest")
    takes = WEIGHTED

    def __init__(self, arms: int, variant: str | None = None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.variant = None if variant is None else choice(variant, ["opera"], "variant")
        self.variance = self.filled(0.0)
        if self.variant:
            self.loss_range, self.log_weights, self.largest = WIDE, self.filled(0.0), self.filled(0.0)
        else:
            self.log_weights, self.largest = np.log(self._prior_weights()), self.filled(1.0)

    def _rates(self, variance: Array, largest: Array) -> Array:
        largest = np.maximum(largest, 1e-300)  # while it is 0 it sets no limit
        return np.minimum(0.5 / largest, np.sqrt(self._log_arms / (1 + variance)))

    def distribution(self) -> Array:
        logs = np.log(self._rates(self.variance, self.largest)) + self.log_weights
        return self.solve(Step.unchecked(-(logs + self._relative_log_prior() if self.variant else logs), ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)
        variance = self.variance + r * r
        largest = np.maximum(self.largest, abs(r)) if self.variant else self.largest
        before, after = self._rates(self.variance, self.largest), self._rates(variance, largest)
        if self.variant:
            self.log_weights = self.log_weights * (after / before) + log_factors(after * r)
        else:
            self.log_weights = (self.log_weights + log_factors(before * r)) * (after / before)
        self.variance, self.largest = variance, largest

    def regret_bound(self, rounds: Any, variance: Any) -> Any:
        constant = 3 * self._log_arms + np.log1p(self.arms / (2 * math.e) * (1 + np.log(rounds + 1)))
        return constant * (np.sqrt((1 + variance) / self._log_arms) + 2)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ C √((1 + Σ r_t(i)²)/ln K) + 2C, with C = 3 ln K + ln(1 + K(1 + ln(T + 1))/2e)",
            "Gaillard, Stoltz and van Erven, Corollary 4",
            {"the paper's variant": not self.variant},
            bound=float(self.regret_bound(rounds, rounds)),
        )
