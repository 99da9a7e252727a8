"""Exponential weights under full information."""

import math
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.templates import ENTROPY, FollowTheLeader, summed_rates
from cvxbandits.problem.step import Step
from cvxbandits.schedules import Rate, rate
from cvxbandits.validation import Array


class Hedge(FollowTheLeader):
    r"""Exponential weights, for full information and losses in [0, 1].

    **Rule.** With $L_i$ the total loss of arm $i$ before round $t$, it plays

    $$p_i ∝ \exp(-η_t L_i).$$

    **Defaults.** $η = \sqrt{8 \ln K / T}$, or without a horizon $η_t = 2 \sqrt{\ln K / t}$.

    **Guarantee.** If the rate never rises, the regret is at most $\ln K / η_T + \sum_t η_t / 8$. This is Hoeffding's
    lemma together with Lemma 2 of de Rooij et al. (see `AdaHedge`).

    **Source.** Freund and Schapire, "A Decision-Theoretic Generalization of On-Line Learning and an Application to
    Boosting" (1997). Checked against the paper: partly. At a constant rate the rule is its Figure 1, with $β = e^{-η}$.
    The defaults and the bound are not the paper's: it takes $η = \ln(1 + \sqrt{2 \ln K / T})$, for a regret of at most
    $\sqrt{2T \ln K} + \ln K$. Our smaller bound is derived for this rule, and tested.

    >>> learner = Hedge(2, eta=math.log(3))
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.75, 0.25])
    """

    name = "hedge"
    hooks = FollowTheLeader.hooks.changed(forms=({"eta": 0.3}, {"eta": 0.3, "hints": "last"}))

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if eta is None:
            eta = math.sqrt(8 * self._log_arms / self.horizon) if self.horizon else Rate(2 * self._log_arms**0.5, -0.5)
        self.eta = rate(eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret ≤ ln K/η_T + Σ η_t/8",
            "Hoeffding's lemma, with Lemma 2 of de Rooij et al. for a falling rate",
            {"a rate that never rises": self.eta.power <= 0},
            math.log(self.arms) / self.eta(rounds) + summed_rates(self.eta, rounds) / 8,
        )


class AdaHedge(Learner):
    r"""Hedge that tunes its own rate, for full information and losses in [0, 1].

    **Rule.** It plays `Hedge` at the rate $η = \ln K / Δ$, where $Δ$ sums the earlier rounds' mixability gaps

    $$⟨p, ℓ⟩ + \frac{1}{η} \ln \sum_i p_i e^{-η ℓ_i}.$$

    While $Δ = 0$ all arms have had equal losses, so any rate plays the same.

    **Defaults.** It has no parameters.

    **Guarantee.** The regret is at most $\sqrt{T \ln K} + (4/3) \ln K + 2$ (Corollary 9).

    **Source.** De Rooij, van Erven, Grünwald and Koolen, "Follow the Leader If You Can, Hedge If You Must" (2014).
    Checked against the paper: yes.

    >>> learner = AdaHedge(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.8, 0.2])
    """

    name = "adahedge"
    state = ("total", "gap")
    takes = WEIGHTED

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.total, self.gap = self.filled(0.0), self.filled(0.0, width=1)

    def _rounding_scale(self, name: str, array: Array) -> Array:
        if name != "gap":
            return abs(array)
        # The usual code takes each mix loss as a difference of two sums, and clips it at 0, so its errors add up.
        return np.where(array > 0, array + abs(self.total).max(axis=-1, keepdims=True) * (1 + self.round**0.5 / 16), 0)

    hooks = Learner.hooks.changed(scale_free=True, rounding_scale=_rounding_scale)

    def _weight(self) -> Array:
        return np.where(self.gap > 0, self.gap / self._log_arms, 1.0)  # 1/η

    def distribution(self) -> Array:
        prior = None if self._prior is None else self._prior_weights()
        return self.solve(Step.unchecked(self.total, ENTROPY.reweighted(self._weight()), previous=prior)).p

    def learn(self, losses: Array, p: Array) -> None:
        excess, weight = losses - losses.min(axis=-1, keepdims=True), self._weight()
        exponents = self._solution.log_p - excess / weight
        top = exponents.max(axis=-1, keepdims=True)
        mix_loss = -weight * (top + np.log(np.exp(exponents - top).sum(axis=-1, keepdims=True)))
        gap = np.vecdot(self._solution.p, excess)[..., None] - np.where(self.gap > 0, mix_loss, 0.0)
        self.total, self.gap = self.total + losses, self.gap + np.maximum(gap, 0)  # negative only by rounding

    def _guarantee(self, rounds: int) -> Guarantee:
        log_arms = math.log(self.arms)
        bound = math.sqrt(rounds * log_arms) + 4 / 3 * log_arms + 2
        return Guarantee("Regret ≤ √(T ln K) + (4/3) ln K + 2", "de Rooij et al., Corollary 9", {}, bound)
