"""Bandits with experts' advice. Each round brings `advice`: one distribution ξ_n over the arms per expert."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner
from cvxbandits.learners.estimators import Gains, OptimisticGains
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.hedge import Hedge
from cvxbandits.learners.options import ANY_LEARNER, normalised_prior
from cvxbandits.limits import MAX_ARMS
from cvxbandits.schedules import LEAST_MODERATE
from cvxbandits.validation import Array, integer, within


class _Advised(Learner):
    """Hedge over the experts, with weights q. It plays (1 − γ) Σ q_n ξ_n + γ/K, and expert n loses ξ_n·ℓ̂."""

    state = ("over_experts",)
    takes = ANY_LEARNER - {"mixing"} | {"advice"}
    theorem_covers = frozenset({"advice"})

    def __init__(self, arms: int, experts: int, prior: Any, **options: Any) -> None:
        super().__init__(arms, **options)
        self.experts = integer(experts, "experts", 1, MAX_ARMS)
        self.prior = None if prior is None else normalised_prior(prior, self.experts, "expert")
        self.log_experts = math.log(max(self.experts, 2))  # for default rates, which must be positive

    def _build(self, gamma: float, eta: float) -> None:
        self._gamma = gamma
        self.over_experts = Hedge(self.experts, eta, prior=self.prior, engine=self.engine, batch=self.batch)

    def _advice(self) -> Array:
        if "advice" not in self._known:
            raise InputError(f"advice: missing; {self.name} needs one distribution per expert before each round")
        return self._known["advice"]

    def current_exploration(self) -> tuple[float, float]:
        return self._gamma, self._gamma / self.arms

    def distribution(self) -> Array:
        return (self.over_experts._current()[..., None] * self._advice()).sum(axis=-2)

    def learn(self, losses: Array, p: Array) -> None:
        self.over_experts.advance(np.vecdot(self._advice(), losses[..., None, :]))


class Exp4(_Advised):
    r"""`Exp3Auer` with the advice of $N$ `experts`, for bandits with losses in [0, 1].

    **Rule.** Each round brings `advice`: one distribution $ξ_n$ over the arms per expert $n$. With the estimated gains
    $\hat g$ of `Exp3Auer`,

    $$p = (1 - γ) \sum_n q_n ξ_n + γ / K, \qquad q_n ∝ \exp(S_n), \qquad S_n' = S_n + (γ / K) ⟨ξ_n, \hat g⟩.$$

    A `prior` is over the experts.

    **Defaults.** $γ = \min(1, \sqrt{K \ln N / ((e - 1) T)})$.

    **Guarantee.** If one expert always advises uniform play, the expected regret against the best expert is at most
    $(e - 1) γT + K \ln N / γ$ (Theorem 7.1).

    **Source.** Auer, Cesa-Bianchi, Freund and Schapire, "The Nonstochastic Multiarmed Bandit Problem" (2002).
    Checked against the paper: yes.

    >>> advice = [[1, 0], [0.5, 0.5]]
    >>> learner = Exp4(2, experts=2, gamma=0.2)
    >>> learner.update(arm=0, loss=0.0, advice=advice)
    >>> learner.probabilities(advice=advice).round(4)
    array([0.7071, 0.2929])
    """

    name = "exp4"
    hooks = _Advised.hooks.changed(forms=({"gamma": 0.1},))
    estimator = Gains()

    def __init__(self, arms: int, experts: int, gamma: float | None = None, prior: Any = None, **options: Any) -> None:
        super().__init__(arms, experts, prior, **options)
        if gamma is None:
            gamma = min(1.0, math.sqrt(self.arms * self.log_experts / ((math.e - 1) * self._needs_horizon("gamma"))))
        self.gamma = within(gamma, "gamma", LEAST_MODERATE, 1)
        self._build(self.gamma, self.gamma / self.arms)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "If one expert is uniform, expected regret against the best expert ≤ (e − 1)γT + K ln N/γ",
            "Auer et al., Theorem 7.1",
            {"no prior": self.prior is None},
            (math.e - 1) * self.gamma * rounds + self.arms * math.log(self.experts) / self.gamma,
        )


class Exp4P(_Advised):
    r"""`Exp4` with a bound that holds with high probability, for bandits with losses in [0, 1].

    **Rule.** It plays as `Exp4` with $γ = Km$, so that no probability is below $m = \sqrt{\ln N / (KT)}$. That needs
    $T ≥ K \ln N$. Each expert's score gets a bonus:

    $$S_n' = S_n + \frac{m}{2} (⟨ξ_n, \hat g⟩ + \sqrt{\ln(N / δ) / (KT)} \sum_i ξ_{n,i} / p_i).$$

    **Defaults.** $δ = 0.05$.

    **Guarantee.** Suppose that one expert always advises uniform play, and $\ln(N / δ) ≤ KT$. Then with probability
    $1 - δ$ the regret against the best expert is at most $6 \sqrt{KT \ln(N / δ)}$ (Theorem 2). The bound on the
    expected regret is $δT$ larger.

    **Source.** Beygelzimer, Langford, Li, Reyzin and Schapire, "Contextual Bandit Algorithms with Supervised Learning
    Guarantees" (2011), Algorithm 1. Checked against the paper: yes.

    >>> learner = Exp4P(2, experts=2, horizon=100)
    >>> learner.probabilities(advice=[[1, 0], [0.5, 0.5]]).round(4)
    array([0.7206, 0.2794])
    """

    name = "exp4-p"
    hooks = _Advised.hooks.changed(forms=({"delta": 0.05, "horizon": None},))

    def __init__(
        self, arms: int, experts: int, horizon: int, delta: float = 0.05, prior: Any = None, **options: Any
    ) -> None:
        super().__init__(arms, experts, prior, horizon=horizon, **options)
        self.delta, size = within(delta, "delta", LEAST_MODERATE, 1), self.arms * self._needs_horizon("horizon")
        floor = math.sqrt(self.log_experts / size)
        if self.arms * floor > 1:
            least = math.ceil(self.arms * self.log_experts)
            raise InputError(
                f"horizon: below K ln N the floors √(ln N/KT) add up to more than 1; give at least {least}"
            )
        self.estimator = OptimisticGains(math.sqrt(math.log(self.experts / self.delta) / size))
        self._build(self.arms * floor, floor / 2)

    def _guarantee(self, rounds: int) -> Guarantee:
        confidence = math.log(self.experts / self.delta)
        return Guarantee(
            "If one expert is uniform, then with probability 1 − δ regret against the best expert ≤ 6√(KT ln(N/δ)); "
            "in expectation, δT more",
            "Beygelzimer et al., Theorem 2",
            {
                "as many rounds as the horizon": rounds == self.horizon,
                "ln(N/δ) ≤ KT": confidence <= self.arms * rounds,
                "no prior": self.prior is None,
            },
            6 * math.sqrt(self.arms * rounds * confidence) + self.delta * rounds,
        )
