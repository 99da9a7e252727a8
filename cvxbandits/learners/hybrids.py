"""FTRL with Tsallis entropy and a second term: for sets of arms, and for delayed feedback."""

import math
from typing import Any

from cvxbandits.learners.estimators import ImportanceWeighted, SemiBandit
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.loss_ranges import SIGNED
from cvxbandits.learners.options import STEPPED
from cvxbandits.learners.templates import ENTROPY, FollowTheLeader
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.terms import ComplementShannon, Regularizer, Tsallis
from cvxbandits.schedules import MOST_MODERATE, Rate, rate
from cvxbandits.validation import Array, integer, within

ROOTS = Tsallis(0.5, 0.25)  # −Σ √p
ANYTIME = Rate(1.0, -0.5)


class SemiBanditHybrid(FollowTheLeader):
    r"""FTRL that plays a set of $m$ = `size` arms and sees the loss of each, with losses in [−1, 1].

    **Rule.** The entries of $p$ lie in [0, 1] and add up to $m$, and the set holds arm $i$ with probability $p_i$. The
    estimate is $\hat ℓ_i = (ℓ_i + 1) / p_i - 1$ for an arm in the set, and $-1$ for the others. The regularizer is

    $$ψ(p) = \sum_i (-\sqrt{p_i} + γ (1 - p_i) \ln(1 - p_i)).$$

    **Defaults.** $η_t = 1 / \sqrt{t}$, and $γ = 1$ for $m ≤ K/2$. For larger sets we take $γ = \min(1, 1 / \sqrt{c})$
    with $c = \ln(K / (K - m))$. That balances the second term's range, $γ (K - m) c$, against its cost in stability,
    which is of the order $(K - m) / γ$. The authors' code has $γ = 1 / \sqrt{\ln m}$ for $m ≥ K/2$, so pass `gamma` to
    match it.

    **Guarantee.** For given $K$ and $m$ the pseudo-regret is $O(\sqrt{T})$, and $O(\ln T)$ on stochastic losses.

    **Source.** Zimmert, Luo and Wei, "Beating Stochastic and Adversarial Semi-bandits Optimally and Simultaneously"
    (2019). Checked against the paper: no. The rule follows the authors' code, and the guarantee is as the abstract
    states it.

    >>> learner = SemiBanditHybrid(3, size=2)
    >>> learner.update(arm=[0, 1], losses=[1, -1, None])
    >>> learner.probabilities().round(3)
    array([0.258, 0.871, 0.871])
    """

    name = "semi-bandit-hybrid"
    hooks = FollowTheLeader.hooks.changed(forms=({"gamma": 1.0},))
    loss_range = SIGNED
    estimator = SemiBandit(baseline=-1.0)

    def __init__(self, arms: int, size: int, gamma: float | None = None, eta: Any = ANYTIME, **options: Any) -> None:
        super().__init__(arms, **options)
        self.size = integer(size, "size", 1, self.arms - 1)  # with every arm in the set there is nothing to learn
        self.domain = Simplex(upper=1.0, total=self.size)
        self.gamma = within(self._default_gamma() if gamma is None else gamma, "gamma", 0, MOST_MODERATE)
        self.regularizer = ROOTS + ComplementShannon(self.gamma) if self.gamma else ROOTS
        self.eta = rate(eta)

    def _default_gamma(self) -> float:
        return 1.0 if 2 * self.size <= self.arms else min(1.0, math.log(self.arms / (self.arms - self.size)) ** -0.5)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "For given K and m, pseudo-regret is O(√T), and O(ln T) on stochastic losses",
            "Zimmert, Luo and Wei",
            {"the default γ and rate": math.isclose(self.gamma, self._default_gamma()) and self.eta == ANYTIME},
        )


class DelayedTsallis(FollowTheLeader):
    r"""`TsallisINF` for feedback that arrives late, for bandits with losses in [0, 1].

    **Rule.** It is FTRL on the estimates of `Exp3` that have arrived. In round $t$ the regularizer is

    $$-2 \sqrt{t} \sum_i \sqrt{p_i} + \sqrt{2 D_t / \ln K} \sum_i p_i \ln p_i.$$

    At the start of each round, count the earlier rounds whose feedback is still on its way. $D_t$ is the sum of those
    counts up to round $t$. Without delays it is 0, and the learner is `TsallisINF`.

    **Defaults.** It has no parameters.

    **Guarantee.** If the delays add up to $D$, the pseudo-regret is $O(\sqrt{KT} + \sqrt{D \ln K})$.

    **Source.** Zimmert and Seldin, "An Optimal Algorithm for Adversarial Bandits with Arbitrary Delays" (2020).
    Checked against the paper: no. The rule is at second hand, and the guarantee is as the abstract states it.

    >>> learner = DelayedTsallis(2)
    >>> learner.update(arm=0, loss=1.0, delay=1)
    >>> learner.update(arm=1, loss=0.0)
    >>> learner.probabilities().round(4)
    array([0.3374, 0.6626])
    """

    name = "delayed-tsallis"
    estimator = ImportanceWeighted()
    takes = STEPPED - {"eta"}
    theorem_covers = frozenset({"delay"})

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.learnt = self.total_delay = 0  # the rounds whose feedback has arrived, and D_t

    def scaled_regularizer(self, eta: Any) -> Regularizer:
        roots = ROOTS * (2 * math.sqrt(self.round))
        return roots + ENTROPY * math.sqrt(2 * self.total_delay / self._log_arms) if self.total_delay else roots

    def learn(self, losses: Array, p: Array) -> None:
        super().learn(losses, p)
        self.learnt += 1

    def _next_round(self) -> None:
        self.total_delay += self.round - self.learnt
        super()._next_round()

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee("Pseudo-regret is O(√(KT) + √(D ln K)), for a total delay of D", "Zimmert and Seldin")
