"""Tsallis-INF."""

import math
from typing import Any

from cvxbandits.learners.estimators import Estimator, ImportanceWeighted, ReducedVariance
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.problem.terms import Tsallis
from cvxbandits.schedules import Rate, rate
from cvxbandits.validation import choice

RATES = {"importance-weighted": Rate(2.0, -0.5), "reduced-variance": Rate(4.0, -0.5)}
STARTS: list[dict[str, Any]] = [{}, {"eta": 1.0}, {"eta": 1.3}, {"eta": 1.7}, {"eta": 2.3}]


class TsallisINF(FollowTheLeader):
    r"""FTRL with Tsallis entropy, for bandits with losses in [0, 1], whether adversarial or stochastic.

    **Rule.** The regularizer is $-4 \sum_i \sqrt{p_i}$. With $\hat L$ the sum of the estimates so far, it plays

    $$p_i = \frac{4}{η_t^2 (\hat L_i - x)^2},$$

    for the $x$ below every $\hat L_i$ at which these add up to 1. The estimate is $\hat ℓ_I = b_I + (ℓ_I - b_I) / p_I$
    for the played arm $I$, and $b_i$ for the others. By default $b = 0$. With `estimator="reduced-variance"`,
    $b_i = 1/2$ wherever $p_i ≥ η_t^2$.

    **Defaults.** $η_t = 2 / \sqrt{t}$, or with reduced variance $η_t = 4 / \sqrt{t}$.

    **Guarantee.** At those rates the pseudo-regret is at most $4 \sqrt{KT} + 1$, or with reduced variance
    $2 \sqrt{KT} + 10 K \ln T + 16$. On stochastic losses with a single best arm and gaps $Δ_i$, both have
    $O(\sum_i \ln T / Δ_i)$ (Theorem 1).

    **Source.** Zimmert and Seldin, "Tsallis-INF: An Optimal Algorithm for Stochastic and Adversarial Bandits" (2021).
    Checked against the paper: yes.

    >>> learner = TsallisINF(2)
    >>> learner.update(arm=0, loss=1.0)
    >>> learner.probabilities().round(4)
    array([0.1594, 0.8406])
    """

    name = "tsallis-inf"
    # The estimate with reduced variance jumps with the rate, so a fit needs several starts.
    hooks = FollowTheLeader.hooks.changed(
        forms=({}, {"eta": 1.0}, *({"estimator": "reduced-variance"} | eta for eta in STARTS))
    )
    regularizer = Tsallis(0.5)

    def __init__(self, arms: int, estimator: Any = "importance-weighted", eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        name = choice(estimator.name if isinstance(estimator, Estimator) else estimator, RATES, "estimator")
        self.eta = RATES[name] if eta is None else rate(eta)
        self.estimator = ImportanceWeighted() if name == "importance-weighted" else ReducedVariance(self.eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        plain = self.estimator.name == "importance-weighted"
        formula, root = "4√(KT) + 1" if plain else "2√(KT) + 10K ln T + 16", math.sqrt(self.arms * rounds)
        return Guarantee(
            f"Pseudo-regret ≤ {formula}, and O(Σ ln T/Δ_i) on stochastic losses",
            "Zimmert and Seldin, Theorem 1",
            {"the paper's rate": self.eta == RATES[self.estimator.name]},
            4 * root + 1 if plain else 2 * root + 10 * self.arms * math.log(rounds) + 16,
        )
