"""Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory", Algorithms 4, 5 and 6.

They are the sub-learners of the reductions. Their losses are in [−1, 1], and wider inside a reduction.
"""

import math
from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.log_barrier import rates_by_arm
from cvxbandits.learners.loss_ranges import SIGNED
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.templates import ENTROPY, MirrorDescent
from cvxbandits.problem.step import Step
from cvxbandits.schedules import moderate_rate
from cvxbandits.validation import Array, integer

SMALL_RATE = "a constant rate of at most 1/5"


def _default_eta(learner: Learner) -> float:
    return min(0.2, math.sqrt(learner._log_arms / learner._needs_horizon("eta")))


class HedgeSecondOrder(Learner):
    r"""Hedge with a penalty on squared losses, for full information and losses in [−1, 1].

    It is the default master of `LongTermMemory`.

    **Rule.** It plays

    $$p_i ∝ \exp(-\sum_t (η ℓ_{t,i} + η^2 ℓ_{t,i}^2)).$$

    **Defaults.** $η = \min(1/5, \sqrt{\ln K / T})$, which is our choice. The appendix gives only the range $η ≤ 1/5$.

    **Guarantee.** At a constant $η ≤ 1/5$, the regret against arm $i$ is at most $\ln K / η + η \sum_t ℓ_{t,i}^2$
    (Proposition 9). The squares are as in the proof. The appendix also states Propositions 9 to 11 with absolute
    values, which fails on the wider losses inside `LongTermMemory`.

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 4. Checked against the paper: partly. The rule is printed in the appendix; the main text was not read.

    >>> learner = HedgeSecondOrder(2, eta=0.2)
    >>> learner.update(losses=[-1, 1])
    >>> learner.probabilities().round(4)
    array([0.5987, 0.4013])
    """

    name = "hedge-second-order"
    hooks = Learner.hooks.changed(forms=({"eta": 0.1},))
    state = ("total",)
    takes = WEIGHTED | {"eta"}
    loss_range = SIGNED

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if eta is None:
            eta = _default_eta(self)
        self.eta = moderate_rate(eta)
        self.total = -self._relative_log_prior()

    def distribution(self) -> Array:
        return self.solve(Step.unchecked(self.total, ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        scaled = self.current_rate() * losses
        self.total = self.total + (scaled + scaled * scaled)

    def _guarantee(self, rounds: int) -> Guarantee:
        eta = self.eta.scale
        return Guarantee(
            "Regret against i ≤ ln K/η + η Σ c_t(i)²",
            "Zheng et al., Proposition 9",
            {SMALL_RATE: eta <= 0.2 and not self.eta.power},
            math.log(self.arms) / eta + eta * rounds,
        )


class FixedShareSecondOrder(MirrorDescent):
    r"""`FixedShare` with a penalty on squared losses, for full information and losses in [−1, 1].

    It is the default confidence learner of `LongTermMemory`.

    **Rule.** From the uniform distribution,

    $$v_i ∝ p_i \exp(-η ℓ_i - η^2 ℓ_i^2), \qquad p' = (1 - 1/T) v + 1 / (TK).$$

    **Defaults.** For $S$ `segments`, $η = \min(1/5, \sqrt{S \ln(KT) / T})$, which is our choice. The appendix gives
    only the range $η ≤ 1/5$.

    **Guarantee.** At a constant $η ≤ 1/5$ and for $T ≥ 2$, the regret against a sequence of arms $i_t$ in $S$ segments
    is at most $(S \ln(KT) + 2) / η + η \sum_t ℓ_{t,i_t}^2$ (Proposition 10, with squares as in its proof).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 5. Checked against the paper: partly. The rule is printed in the appendix; the main text was not read.

    >>> learner = FixedShareSecondOrder(2, horizon=10, eta=0.2)
    >>> learner.update(losses=[-1, 1])
    >>> learner.probabilities().round(4)
    array([0.5888, 0.4112])
    """

    name = "fixed-share-second-order"
    hooks = MirrorDescent.hooks.changed(forms=({"eta": 0.1, "horizon": None},))
    loss_range = SIGNED

    def __init__(self, arms: int, horizon: int, eta: Any = None, segments: int = 1, **options: Any) -> None:
        super().__init__(arms, horizon=horizon, **options)
        self.segments, rounds = integer(segments, "segments", 1), self._needs_horizon("horizon")
        if eta is None:
            eta = min(0.2, math.sqrt(self.segments * (self._log_arms + math.log(rounds)) / rounds))
        self.eta, self.gamma = moderate_rate(eta), 1 / rounds

    def shared(self, v: Array) -> Array:
        return (1 - self.gamma) * v + self.gamma / self.arms

    def learn(self, losses: Array, p: Array) -> None:
        scaled = self.current_rate() * losses
        self.descend(scaled + scaled * scaled)

    def _guarantee(self, rounds: int) -> Guarantee:
        eta = self.eta.scale
        return Guarantee(
            "Regret against S segments ≤ (S ln KT + 2t/T)/η + η Σ h_t(b_t)² after t rounds",
            "Zheng et al., Proposition 10",
            {SMALL_RATE: eta <= 0.2 and not self.eta.power, "T ≥ 2": self.gamma <= 0.5},
            (self.segments * math.log(self.arms / self.gamma) + 2 * rounds * self.gamma) / eta + eta * rounds,
            segments=self.segments,
        )


class HedgeMultiRate(Learner):
    r"""Hedge with one rate per arm and a penalty on squared regrets, for full information and losses in [−1, 1].

    It is the default master of `LongTermMemoryAdaptive`.

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, let $R_i = \sum_t r_{t,i}$ and $V_i = \sum_t r_{t,i}^2$. It plays

    $$p_i ∝ η_i \exp(η_i R_i - η_i^2 V_i).$$

    **Defaults.** Every $η_i = \min(1/5, \sqrt{\ln K / T})$, which is our choice. The appendix gives only the range
    $η_i ≤ 1/5$.

    **Guarantee.** If no rate is above $1/5$, the regret against arm $i$ is at most $\ln K / η_i + η_i V_i$ (Proposition
    11, with squares as in its proof).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 6. Checked against the paper: partly. The rule is printed in the appendix; the main text was not read.

    >>> learner = HedgeMultiRate(2, eta=[0.1, 0.2])
    >>> learner.update(losses=[-1, 1])
    >>> learner.probabilities().round(3)
    array([0.395, 0.605])
    """

    name = "hedge-multi-rate"
    hooks = Learner.hooks.changed(forms=({"eta": 0.1},))
    state = ("log_weights",)
    takes = WEIGHTED
    loss_range = SIGNED

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if eta is None:
            eta = _default_eta(self)
        self.eta = rates_by_arm(eta, self.arms)
        self.log_weights = self._relative_log_prior() + np.log(self.eta)

    def distribution(self) -> Array:
        return self.solve(Step.unchecked(-self.log_weights, ENTROPY)).p

    def learn(self, losses: Array, p: Array) -> None:
        scaled = self.eta * self.instant_regrets(p, losses)
        self.log_weights = self.log_weights + (scaled - scaled * scaled)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ ln K/η_i + η_i Σ r_t(i)²",
            "Zheng et al., Proposition 11",
            {"rates of at most 1/5": bool(self.eta.max() <= 0.2)},
            float((math.log(self.arms) / self.eta + 4 * self.eta * rounds).max()),
        )
