"""Exponential weights under bandit feedback."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.estimators import Gains, ImplicitExploration, ImportanceWeighted
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.options import STEPPED
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent, summed_rates
from cvxbandits.schedules import Rate, number_or_schedule, rate
from cvxbandits.validation import Array, integer, within

MOST_LOG_GROWTH = 600  # of Exp3.S's weights in a round: it cannot overflow, and leaves a share below 1e-260


class Exp3(FollowTheLeader):
    r"""Exponential weights for bandits, with losses in [0, 1].

    **Rule.** It draws the arm $I$ from $p$, and estimates $\hat ℓ_I = ℓ_I / p_I$, with 0 for the other arms. With
    $\hat L$ the sum of the estimates so far, it plays

    $$p_i ∝ \exp(-η_t \hat L_i).$$

    This form uses losses and adds no exploration. `Exp3Auer` is the original.

    **Defaults.** $η = \sqrt{2 \ln K / (KT)}$, or without a horizon $η_t = \sqrt{\ln K / (Kt)}$.

    **Guarantee.** If the rate never rises, the pseudo-regret is at most $\ln K / η_T + (K/2) \sum_t η_t$.

    **Source.** Bubeck and Cesa-Bianchi, "Regret Analysis of Stochastic and Nonstochastic Multi-armed Bandit Problems"
    (2012). Checked against the paper: no. At a constant rate the rule is that of Shalev-Shwartz, "Online Learning and
    Online Convex Optimization" (2012), Section 4.2, whose Corollary 4.2 has $K$ in place of $K/2$. The defaults are at
    second hand; the bound is derived for this rule, and tested.

    >>> learner = Exp3(2, eta=math.log(3))
    >>> learner.update(arm=1, loss=0.5)
    >>> learner.probabilities()
    array([0.75, 0.25])
    """

    name = "exp3"
    hooks = FollowTheLeader.hooks.changed(forms=({"eta": 0.1},))
    estimator = ImportanceWeighted()

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.eta = exp3_rate(self, self.arms) if eta is None else rate(eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        return exp3_guarantee(self, self.arms, rounds, "K", "Bubeck and Cesa-Bianchi", {})


def exp3_rate(learner: FollowTheLeader, variance: float) -> Rate:
    """The rate that suits estimates whose second moment under p is at most `variance`."""
    scale = math.sqrt(learner._log_arms / variance)
    return Rate(scale * math.sqrt(2 / learner.horizon)) if learner.horizon else Rate(scale, -0.5)


def exp3_guarantee(
    learner: FollowTheLeader, variance: float, rounds: int, symbol: str, source: str, more: dict[str, bool]
) -> Guarantee:
    """Exp3's bound for that `variance`, which is written as `symbol` and holds under `more` assumptions."""
    eta = learner.eta
    bound = math.log(learner.arms) / eta(rounds) + variance / 2 * summed_rates(eta, rounds)
    assumptions = {"a rate that never rises": eta.power <= 0} | more
    return Guarantee(f"Pseudo-regret ≤ ln K/η_T + ({symbol}/2) Σ η_t", source, assumptions, bound)


class Exp3IX(FollowTheLeader):
    r"""`Exp3` with implicit exploration, for bandits with losses in [0, 1].

    **Rule.** It is `Exp3` with another estimate for the played arm $I$:

    $$\hat ℓ_I = \frac{ℓ_I}{p_I + γ_t}.$$

    Its mean is $ℓ_i p_i / (p_i + γ_t)$, which is a little too low, but it varies less.

    **Defaults.** $η = 2γ = \sqrt{2 \ln K / (KT)}$. If you give only one of `eta` and `gamma`, the other follows from
    $η_t = 2γ_t$. If you give `eta` and a horizon, $γ$ stays at $η_T / 2$.

    **Guarantee.** If the rate never rises, the pseudo-regret is at most $\ln K / η_T + K \sum_t (η_t / 2 + γ_t)$.

    **Source.** Neu, "Explore No More: Improved High-probability Regret Bounds for Non-stochastic Bandits" (2015).
    Checked against the paper: no. The rule and defaults are at second hand; the bound is derived for this rule, and
    tested.

    >>> learner = Exp3IX(2, eta=math.log(3), gamma=0.5)
    >>> learner.update(arm=1, loss=1.0)
    >>> learner.probabilities()
    array([0.75, 0.25])
    """

    name = "exp3-ix"
    hooks = FollowTheLeader.hooks.changed(forms=({"eta": 0.1, "gamma": 0.05},))
    takes = FollowTheLeader.takes | {"gamma"}

    def __init__(self, arms: int, eta: Any = None, gamma: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        gamma = None if gamma is None else number_or_schedule(gamma, "gamma")
        if eta is None and callable(gamma):
            if not isinstance(gamma, Rate):
                raise InputError("eta: give it; its default 2γ needs a γ of the form c·tᵃ")
            eta = replace(gamma, scale=2 * gamma.scale)
        elif eta is None:
            eta = 2 * gamma if gamma else math.sqrt(2 * self._log_arms / (self.arms * self._needs_horizon("eta")))
        self.eta = rate(eta)
        if gamma is None and isinstance(self.eta, Rate) and (self.horizon or not self.eta.power):
            gamma = self.eta(self.horizon or 1) / 2
        self.gamma, self.estimator = gamma, ImplicitExploration(gamma, self.eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        eta, gamma, arms = self.eta, self.gamma, self.arms
        rates = summed_rates(eta, rounds)
        if gamma is None:
            gammas = rates / 2
        elif callable(gamma):
            gammas = summed_rates(gamma, rounds)
        else:
            gammas = gamma * rounds
        return Guarantee(
            "Pseudo-regret ≤ ln K/η_T + K Σ (η_t/2 + γ_t)",
            "Exp3's bound, with the bias of Neu's estimate",
            {"a rate that never rises": eta.power <= 0},
            math.log(arms) / eta(rounds) + arms * (rates / 2 + gammas),
        )


class Exp3Auer(FollowTheLeader):
    r"""The original Exp3, on gains and with uniform exploration, for bandits with losses in [0, 1].

    **Rule.** It estimates the gain of the played arm $I$ as $\hat g_I = (1 - ℓ_I) / p_I$, with 0 for the other arms.
    With $\hat G$ the sum of the estimates so far, it plays

    $$p = (1 - γ) q + γ / K, \qquad q_i ∝ \exp(η \hat G_i).$$

    **Defaults.** $γ = \min(1, \sqrt{K \ln K / ((e - 1) T)})$ (Corollary 3.2), and $η = γ / K$.

    **Guarantee.** At $η = γ / K$, the expected regret is at most $(e - 1) γT + K \ln K / γ$ (Theorem 3.1).

    **Source.** Auer, Cesa-Bianchi, Freund and Schapire, "The Nonstochastic Multiarmed Bandit Problem" (2002).
    Checked against the paper: yes.

    >>> learner = Exp3Auer(2, gamma=0.2)
    >>> learner.update(arm=0, loss=0.0)
    >>> learner.probabilities().round(4)
    array([0.5399, 0.4601])
    """

    name = "exp3-auer"
    hooks = FollowTheLeader.hooks.changed(forms=({"gamma": 0.1}, {"eta": 0.05, "gamma": 0.1}))
    estimator = Gains()
    takes = FollowTheLeader.takes - {"mixing"}

    def __init__(self, arms: int, gamma: float | None = None, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if gamma is None:
            gamma = min(1.0, math.sqrt(self.arms * self._log_arms / ((math.e - 1) * self._needs_horizon("gamma"))))
        self.gamma = within(gamma, "gamma", 0, 1, above=True)
        self.eta = rate(self.gamma / self.arms if eta is None else eta)

    def current_exploration(self) -> tuple[float, float]:
        return self.gamma, self.gamma / self.arms

    def _guarantee(self, rounds: int) -> Guarantee:
        bound = (math.e - 1) * self.gamma * rounds + self.arms * math.log(self.arms) / self.gamma
        usual = {"η = γ/K": not self.eta.power and math.isclose(self.eta.scale, self.gamma / self.arms)}
        return Guarantee("Expected regret ≤ (e − 1)γT + K ln K/γ", "Auer et al., Theorem 3.1", usual, bound)


class Exp3S(MirrorDescent):
    r"""`Exp3Auer` for a best arm that changes, for bandits with losses in [0, 1].

    **Rule.** With the estimated gains $\hat g$ of `Exp3Auer`, the total weight $W = \sum_i w_i$ and the `share` $a$,

    $$p = (1 - γ) w / W + γ / K, \qquad w_i' = w_i \exp(γ \hat g_i / K) + e a W / K.$$

    **Defaults.** For $S$ `segments`, $a = 1/T$ and $γ = \min(1, \sqrt{K (S \ln(KT) + e) / ((e - 1) T)})$ (Corollary
    8.3).

    **Guarantee.** If $a > 0$, the expected regret against any sequence of arms in $S$ segments is at most
    $K (S \ln(K / a) + e a T) / γ + (e - 1) γT$ (Theorem 8.1).

    **Source.** Auer, Cesa-Bianchi, Freund and Schapire, "The Nonstochastic Multiarmed Bandit Problem" (2002).
    Checked against the paper: yes.

    >>> learner = Exp3S(2, gamma=0.2, share=0.1)
    >>> learner.update(arm=0, loss=0.0)
    >>> learner.probabilities().round(3)
    array([0.532, 0.468])
    """

    name = "exp3-s"
    hooks = MirrorDescent.hooks.changed(forms=({"gamma": 0.1, "share": 0.01},))
    estimator = Gains()
    takes = STEPPED - {"mixing", "eta"}

    def __init__(
        self,
        arms: int,
        gamma: float | None = None,
        share: float | None = None,
        segments: int = 1,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.segments = integer(segments, "segments", 1)
        if gamma is None:
            horizon = self._needs_horizon("gamma")
            cost = self.arms * (self.segments * math.log(self.arms * horizon) + math.e)
            gamma = min(1.0, math.sqrt(cost / ((math.e - 1) * horizon)))
        self.gamma = within(gamma, "gamma", 0, 1, above=True)
        self.share = within(1 / self._needs_horizon("share") if share is None else share, "share", 0, 1)
        self.eta = Rate(self.gamma / self.arms)

    def current_exploration(self) -> tuple[float, float]:
        return self.gamma, self.gamma / self.arms

    def shared(self, v: Array) -> Array:
        """w′/Σw′, from v and the growth Σ w exp(γĝ/K)/Σw."""
        if not self.share:
            return v
        exponents = self.log_previous - self.pending_rate * self.pending
        growth = np.exp(np.minimum(exponents, MOST_LOG_GROWTH)).sum(axis=-1, keepdims=True)
        shared = math.e * self.share
        return (growth * v + shared / self.arms) / (growth + shared)

    def _guarantee(self, rounds: int) -> Guarantee:
        arms, share = self.arms, self.share
        cost = self.segments * math.log(arms / share) + math.e * share * rounds if share else math.inf
        return Guarantee(
            "Expected regret against S segments ≤ K(S ln(K/a) + e·aT)/γ + (e − 1)γT",
            "Auer et al., Theorem 8.1",
            {"a positive share": share > 0},
            arms * cost / self.gamma + (math.e - 1) * self.gamma * rounds,
            segments=self.segments,
        )
