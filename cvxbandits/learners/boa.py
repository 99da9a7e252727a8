"""Bernstein online aggregation."""

from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.loss_ranges import WIDE
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.templates import ENTROPY
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array, all_nonzero


class BOA(Learner):
    r"""Bernstein online aggregation, for full information and losses of any size.

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, $V_i = \sum_t r_{t,i}^2$ and the prior $π$,

    $$η_i = 1 / \sqrt{2.2 V_i}, \qquad Q_i' = Q_i + r_i - η_i' r_i^2, \qquad p_i ∝ π_i η_i \exp(η_i Q_i).$$

    The rate $η_i'$ already counts this round's $r_i$. An arm with $V_i = 0$ keeps its prior weight, and the others
    share the rest.

    **Defaults.** It has no rate to set, and the prior is uniform.

    **Guarantee.** No bound is claimed for these rates.

    **Source.** Wintenberger, "Optimal Learning with Bernstein Online Aggregation" (2017).
    Checked against the paper: no. The rule follows the R package opera as its repository has it, at version 1.2.2.
    Release 1.2.0 on CRAN has another rule.

    >>> learner = BOA(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(3)
    array([0.794, 0.206])
    """

    name = "boa"
    state = ("corrected_regret", "variance")
    loss_range = WIDE
    takes = WEIGHTED
    hooks = Learner.hooks.changed(scale_free=True)

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.corrected_regret = self.variance = self.filled(0.0)

    def _rates(self) -> Array:
        variance = self.variance if all_nonzero(self.variance) else np.where(self.variance > 0, self.variance, 1.0)
        return np.reciprocal(np.sqrt(2.2 * variance))  # at V = 0 no rate is used

    def distribution(self) -> Array:
        eta = self._rates()
        costs = -(np.log(eta if self._prior is None else eta * self._prior) + eta * self.corrected_regret)
        if all_nonzero(self.variance):
            return self.solve(Step.unchecked(costs, ENTROPY)).p
        moved = self.variance > 0
        masked = ~moved & moved.any(axis=-1, keepdims=True)
        shares, prior = self.solve(Step.unchecked(np.where(masked, np.inf, costs), ENTROPY)).p, self._prior_weights()
        return np.where(moved, shares * (prior * moved).sum(axis=-1, keepdims=True), prior)

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)
        self.variance = self.variance + r * r
        self.corrected_regret = self.corrected_regret + r - self._rates() * r * r
