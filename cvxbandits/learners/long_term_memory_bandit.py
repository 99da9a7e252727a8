"""Zheng et al., Algorithm 3: long-term memory for sparse losses under bandit feedback."""

import math
from typing import Any

from cvxbandits.learners.base import Learner
from cvxbandits.learners.estimators import ImportanceWeighted
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.log_barrier import BARRIER
from cvxbandits.learners.loss_ranges import SIGNED
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.problem.domains import Box
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array, integer, within


class Master(FollowTheLeader):
    """w = argmin ⟨Σc, w⟩ + Σ w ln w/η − γ Σ ln w, where γ is `barrier`."""

    name = "entropy with a barrier"

    def __init__(self, arms: int, eta: float, barrier: float, **options: Any) -> None:
        super().__init__(arms, **options)
        self.eta, self.fixed = Rate(eta), barrier * BARRIER if barrier else None


class Confidence(MirrorDescent):
    """Each z_i takes the mirror step of −ln z/η on [δ, 1], from 1. So z′ = max(δ, 1/max(1, 1/z + η·loss))."""

    name = "confidence"
    regularizer = BARRIER
    by_logarithm = False

    def __init__(self, arms: int, eta: float, delta: float, **options: Any) -> None:
        super().__init__(arms, **options)
        self.eta, self.domain = Rate(eta), Box(delta, 1.0)
        self.start_from(self.filled(1.0))


class LongTermMemoryBandit(Learner):
    r"""`LongTermMemory` for bandits, with losses in [−1, 1] of which at most $ρ$ = `sparsity` per round are not 0.

    **Rule.** With $p_i ∝ w_i z_i$, it draws the arm $I$ from $q = (1 - η) p + η / K$. It estimates
    $\hat ℓ_I = ℓ_I / q_I$, with 0 for the other arms, and $r_i = ⟨p, \hat ℓ⟩ - \hat ℓ_i$. Let $C_i$ be the sum so far
    of $-z_i r_i - η z_i \hat ℓ_i^2$, and $γ$ the `barrier`. The weights $w$ are the distribution that minimises

    $$⟨C, w⟩ + \frac{1}{η} \sum_i w_i \ln w_i - γ \sum_i \ln w_i.$$

    Each confidence starts at 1, and takes a log-barrier mirror step on $[δ, 1]$:

    $$z_i' = \max(δ, 1 / \max(1, 1 / z_i - η r_i)).$$

    **Defaults.** $ρ = K$ and $γ = 200 K^2$. For $S$ `segments` that use $n$ `distinct` arms,
    $η = \min(1/500, \max((S / (nT))^{1/3} ρ^{-2/3}, \sqrt{\ln K / (Tρ)}))$ and $δ = \min(1, \sqrt{S / (ηnT)})$. The
    appendix prints neither those two nor the start at 1: they are from memory, and are neither checked nor derived.

    **Guarantee.** With that barrier and $η ≤ 1/500$, the expected regret against such segments is
    $O(nTδ + S / (ηδ) + nTρη + n \ln K / η + n K^3 \ln T)$ (Theorem 8).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 3. Checked against the paper: partly. The rule is derived from the proofs in the appendix. The main text
    was not read, and may differ where the proofs leave a choice.

    >>> learner = LongTermMemoryBandit(2, eta=0.1, delta=0.5, barrier=0)
    >>> learner.update(arm=0, loss=1.0)
    >>> learner.probabilities().round(4)
    array([0.4429, 0.5571])
    """

    name = "long-term-memory-bandit"
    state = ("master", "confidence")
    loss_range = SIGNED
    estimator = ImportanceWeighted()
    takes = frozenset[str]()
    _least_chance = 1e-140  # estimates are squared

    def __init__(
        self,
        arms: int,
        eta: float | None = None,
        delta: float | None = None,
        barrier: float | None = None,
        segments: int = 1,
        distinct: int | None = None,
        sparsity: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, self.arms)
        self.sparsity = self.arms if sparsity is None else integer(sparsity, "sparsity", 1, self.arms)
        eta = self._default_eta(self._needs_horizon("eta")) if eta is None else eta
        self.eta = within(eta, "eta", 0, 1, above=True)
        delta = self._default_delta(self._needs_horizon("delta")) if delta is None else delta
        self.delta = within(delta, "delta", 0, 1, above=True)
        self.barrier = within(200 * self.arms**2 if barrier is None else barrier, "barrier", 0, math.inf)
        self.master = Master(self.arms, self.eta, self.barrier, engine=self.engine, batch=self.batch)
        self.confidence = Confidence(self.arms, self.eta, self.delta, engine=self.engine, batch=self.batch)

    def _default_eta(self, rounds: int) -> float:
        switching = (self.segments / (self.distinct * rounds)) ** (1 / 3) * self.sparsity ** (-2 / 3)
        return min(1 / 500, max(switching, math.sqrt(math.log(self.arms) / (rounds * self.sparsity))))

    def _default_delta(self, rounds: int) -> float:
        return min(1.0, math.sqrt(self.segments / (self.eta * self.distinct * rounds)))

    def current_exploration(self) -> tuple[float, float]:
        return self.eta, self.eta / self.arms

    def distribution(self) -> Array:
        weights = self.master._current() * self.confidence._current()
        return weights / weights.sum(axis=-1, keepdims=True)

    def learn(self, losses: Array, p: Array) -> None:
        own = p is self._current() or self.eta == 1  # a replay builds r, like ℓ̂, from the recorded distribution
        r = self.instant_regrets(self._own_distribution() if own else self._unmixed(p), losses)
        z = self.confidence._current()
        self.master.advance(-z * (r + self.eta * losses * losses))
        self.confidence.advance(-r)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Expected regret against S segments among n arms is O(nTδ + S/(ηδ) + nTρη + n ln K/η + nK³ ln T)",
            "Zheng et al., Theorem 8",
            {"η ≤ 1/500": self.eta <= 1 / 500, "barrier = 200K²": self.barrier == 200 * self.arms**2},
            segments=self.segments,
        )
