"""Zheng et al., Algorithm 7: mixing past posteriors with a doubling trick."""

import math
from typing import Any

import numpy as np

from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.loss_ranges import SIGNED
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.validation import Array


class PastPosteriorsDoubling(MirrorDescent):
    r"""`PastPosteriors` that tunes its rate by restarting, with full information and losses in [−1, 1].

    **Rule.** It runs in epochs, each from the uniform distribution. With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, and $\bar v$
    the mean of this epoch's earlier $v$,

    $$v_i ∝ p_i e^{η r_i}, \qquad p' = (1 - 1/T) v + \bar v / T.$$

    When the epoch's $V = \sum_t \sum_i p_{t,i} r_{t,i}^2$ passes $D$, then $D$ doubles and a new epoch starts.

    **Defaults.** For $S$ `segments` that use $n$ `distinct` arms, let $B = S \ln T + n \ln K$. Then
    $η = \min(1/5, \sqrt{B / D})$, and $D$ starts at 1.

    **Guarantee.** With $V$ summed over the whole run, the regret against such segments is $O(\sqrt{BV} + B \ln T)$
    (Theorem 12).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 7. Checked against the paper: partly. The rule is printed in the appendix; the main text was not read.

    >>> learner = PastPosteriorsDoubling(2, horizon=10)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(4)
    array([0.5449, 0.4551])
    """

    name = "past-posteriors-doubling"
    hooks = MirrorDescent.hooks.changed(forms=({"horizon": None},))
    state = (*MirrorDescent.state, "past", "age", "variance", "epoch")
    loss_range = SIGNED
    takes = WEIGHTED

    def __init__(self, arms: int, horizon: int, segments: int = 1, distinct: int | None = None, **options: Any) -> None:
        super().__init__(arms, horizon=horizon, **options)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, self.arms)
        rounds = self._needs_horizon("horizon")
        self.gamma = 1 / rounds
        self.complexity = self.segments * math.log(rounds) + self.distinct * self._log_arms
        self.past, self.variance = self.filled(0.0), self.filled(0.0, width=1)  # Σ p̃ and V over the epoch
        self.age = self.epoch = np.zeros((*self.batch, 1), dtype=int)  # t − t₀, and log₂ D

    def rates(self) -> Array:
        return np.minimum(0.2, np.sqrt(self.complexity / 2.0**self.epoch))

    def shared(self, v: Array) -> Array:
        return np.where(self.age > 0, (1 - self.gamma) * v + self.gamma / np.maximum(self.age, 1) * self.past, v)

    def learn(self, losses: Array, p: Array) -> None:
        r, v = self.instant_regrets(p, losses), self._solution.p
        variance = self.variance + np.vecdot(p, r * r)[..., None]
        going = variance <= 2.0**self.epoch
        self.descend(-self.rates() * r * going)
        self.log_previous = np.where(going, self.log_previous, np.log(self._prior_weights()))  # type: ignore[arg-type]
        self.past, self.age, self.variance = (self.past + v) * going, (self.age + 1) * going, variance * going
        self.epoch = self.epoch + ~going

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against S segments among n arms is O(√(B Σ_t Σ_i p_t(i) r_t(i)²) + B ln T), B = S ln T + n ln K",
            "Zheng et al., Theorem 12",
            {"no more rounds than the horizon": rounds <= self._needs_horizon("horizon")},
            segments=self.segments,
        )
