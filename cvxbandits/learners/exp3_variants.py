"""Exp3 made to hold with high probability, and Exp3 made to suit stochastic losses too."""

import math
from typing import Any

import numpy as np

from cvxbandits.learners.estimators import ImportanceWeighted, OptimisticGains
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.hooks import cannot_resume
from cvxbandits.learners.options import STEPPED
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.schedules import LEAST_MODERATE, MOST_MODERATE, Rate
from cvxbandits.validation import Array, positive, within


class Exp3P(FollowTheLeader):
    r"""`Exp3Auer` with a bound that holds with high probability, for bandits with losses in [0, 1].

    **Rule.** To the estimated gains $\hat g$ of `Exp3Auer` it adds a bonus for every arm, played or not:

    $$G_i' = G_i + \hat g_i + \frac{α}{p_i \sqrt{KT}}, \qquad p = (1 - γ) q + γ / K, \qquad q_i ∝ \exp(γ G_i / (3K)).$$

    **Defaults.** $δ = 0.05$, $α = 2 \sqrt{\ln(KT / δ)}$ and $γ = \min(3/5, 2 \sqrt{3 K \ln K / (5T)})$.

    **Guarantee.** With those $α$ and $γ$, and with probability $1 - δ$, the regret is at most
    $4 \sqrt{KT \ln(KT / δ)} + 4 \sqrt{5 KT \ln K / 3} + 8 \ln(KT / δ)$ (Theorem 6.3). The bound on the expected regret
    is $δT$ larger.

    **Source.** Auer, Cesa-Bianchi, Freund and Schapire, "The Nonstochastic Multiarmed Bandit Problem" (2002).
    Checked against the paper: yes.

    >>> learner = Exp3P(2, horizon=100)
    >>> learner.update(arm=0, loss=0.0)
    >>> learner.probabilities().round(4)
    array([0.5124, 0.4876])
    """

    name = "exp3-p"
    hooks = FollowTheLeader.hooks.changed(forms=({"gamma": 0.1, "alpha": 4.0, "horizon": None},))
    takes = STEPPED - {"mixing", "eta"}

    def __init__(
        self,
        arms: int,
        horizon: int,
        gamma: float | None = None,
        alpha: float | None = None,
        delta: float = 0.05,
        **options: Any,
    ) -> None:
        super().__init__(arms, horizon=horizon, **options)
        rounds = self._needs_horizon("horizon")
        self.delta = within(delta, "delta", LEAST_MODERATE, 1)
        gamma_default, alpha_default = self._defaults(rounds)
        self.gamma = within(gamma_default if gamma is None else gamma, "gamma", LEAST_MODERATE, 1)
        self.alpha = within(alpha_default if alpha is None else alpha, "alpha", 0, MOST_MODERATE)
        self.eta = Rate(self.gamma / (3 * self.arms))
        self.estimator = OptimisticGains(self.alpha / math.sqrt(self.arms * rounds))

    def _defaults(self, rounds: int) -> tuple[float, float]:
        gamma = min(0.6, 2 * math.sqrt(0.6 * self.arms * self._log_arms / rounds))
        return gamma, 2 * math.sqrt(math.log(self.arms * rounds / self.delta))

    def current_exploration(self) -> tuple[float, float]:
        return self.gamma, self.gamma / self.arms

    def _guarantee(self, rounds: int) -> Guarantee:
        size = self.arms * rounds
        confidence = math.log(size / self.delta)
        tuned = rounds == self.horizon and np.allclose((self.gamma, self.alpha), self._defaults(rounds))
        likely = 4 * math.sqrt(size * confidence) + 4 * math.sqrt(5 / 3 * size * math.log(self.arms)) + 8 * confidence
        return Guarantee(
            "With probability 1 − δ, regret ≤ 4√(KT ln(KT/δ)) + 4√(5KT ln K/3) + 8 ln(KT/δ); in expectation, δT more",
            "Auer et al., Theorem 6.3",
            {"the default γ and α for these rounds": bool(tuned)},
            likely + self.delta * rounds,
        )


class Exp3PlusPlus(FollowTheLeader):
    r"""`Exp3` that also does well on stochastic losses, for bandits with losses in [0, 1].

    **Rule.** With the summed estimates $\hat L$ of `Exp3` and $η_t = \sqrt{\ln K / (tK)} / 2$, it plays

    $$p_i = (1 - \sum_j ε_j) q_i + ε_i, \qquad q_i ∝ \exp(-η_t \hat L_i).$$

    The exploration $ε_i$ falls as arm $i$ looks worse. With the estimated gap
    $\hat Δ_i = \min(1, (\hat L_i - \min_j \hat L_j) / (t - 1))$,

    $$ε_i = \min(1 / (2K), η_t, c \ln^2 t / (t \hat Δ_i^2)),$$

    where the last term is infinite if $\hat Δ_i = 0$.

    **Defaults.** $c = 18$. With it the last term of $ε_i$ is never the least before about round $6 · 10^8$. So a match
    on a shorter trace says nothing about your code for the gaps; test that with a small $c$, such as 0.05. The
    exploration is not free either: on easy stochastic losses the regret can be twice that of `Exp3`.

    **Guarantee.** On any losses the pseudo-regret is at most $4 \sqrt{KT \ln K}$ (Theorem 1). For $c ≥ 18$ and
    stochastic losses with gaps $Δ_i$, it is $O(\sum_i \ln^3 T / Δ_i)$ plus a constant that is exponential in
    $1 / Δ_i^2$ (Theorem 3).

    **Source.** Seldin and Slivkins, "One Practical Algorithm for Both Stochastic and Adversarial Bandits" (2014).
    Checked against the paper: yes.

    >>> learner = Exp3PlusPlus(2)
    >>> learner.update(arm=0, loss=1.0)
    >>> learner.probabilities().round(4)
    array([0.4401, 0.5599])
    """

    name = "exp3-plus-plus"
    # It cannot resume, since its exploration depends on the totals that would be sought.
    hooks = FollowTheLeader.hooks.changed(forms=({}, {"c": 0.05}), resume=cannot_resume)
    estimator = ImportanceWeighted()
    takes = STEPPED - {"mixing", "eta"}

    def __init__(self, arms: int, c: float = 18.0, **options: Any) -> None:
        super().__init__(arms, **options)
        self.c, self.eta = positive(c, "c"), Rate(math.sqrt(self._log_arms / self.arms) / 2, -0.5)

    def current_exploration(self) -> tuple[Array, Array]:
        t = self.round
        gaps = np.minimum(1, (self.total - self.total.min(axis=-1, keepdims=True)) / max(t - 1, 1))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            by_gap = np.where(gaps > 0, self.c * math.log(t) ** 2 / (t * gaps**2), np.inf)
        floor = np.minimum(by_gap, min(0.5 / self.arms, self.eta(t)))
        return floor.sum(axis=-1, keepdims=True), floor

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = (
            "Pseudo-regret ≤ 4√(KT ln K), and with c ≥ 18 it is O(Σ ln³T/Δ_i) plus a constant on stochastic losses"
        )
        bound = 4 * math.sqrt(self.arms * rounds * math.log(self.arms))
        return Guarantee(statement, "Seldin and Slivkins, Theorems 1 and 3", bound=bound)
