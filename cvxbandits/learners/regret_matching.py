"""Learners that play the positive parts of their regrets. Each is a Euclidean step on the orthant."""

from typing import Any

import numpy as np

from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.loss_ranges import WIDE
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.sleeping import exact_regrets
from cvxbandits.learners.templates import SQUARES
from cvxbandits.problem.domains import Box
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array, all_nonzero, choice, flag

ORTHANT = Box(0.0, None)


class _OnOrthant(Learner):
    loss_range = WIDE
    takes = WEIGHTED
    hooks = Learner.hooks.changed(subtracts=True, scale_free=True)

    def positive_part(self, values: Array, weight: Any = 1.0) -> Array:
        """[values]₊/weight = argmin −⟨values, x⟩ + ½ Σ weight·x² over x ≥ 0."""
        return self.solve(Step.unchecked(-values, SQUARES.reweighted(weight), ORTHANT)).p

    def in_proportion(self, weights: Array) -> Array:
        """The distribution ∝ π∘weights, or the prior π if that is 0."""
        weights = weights if self._prior is None else weights * self._prior
        total = weights.sum(axis=-1, keepdims=True)
        if all_nonzero(total):
            return weights / total
        return np.where(total > 0, weights / np.where(total > 0, total, 1), self._prior_weights())


class RegretMatching(_OnOrthant):
    r"""The usual learner in games, for full information and losses of any size.

    **Rule.** Write $[x]_+$ for $\max(x, 0)$. With the round's regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, and from $Q = 0$,

    $$p ∝ [Q]_+, \qquad Q' = Q + r.$$

    If no entry is positive, it plays uniformly. With `plus`, $Q' = [Q + r]_+$, as in CFR+. With a hint $m$ it is
    predictive regret matching, which plays $p ∝ [Q + ⟨u, m⟩ - m]_+$, where $u$ was played last. Its steps are Euclidean
    projections onto the vectors with no negative entry.

    **Defaults.** It has no rate to set.

    **Guarantee.** Without hints, $r$ is orthogonal to $[Q]_+$, so $‖[Q]_+‖^2$ grows by at most $‖r‖^2$ in a round. The
    regret is therefore at most $\sqrt{\sum_t ‖r_t‖^2}$. For losses in a range of width $Δ$, that is at most
    $Δ \sqrt{KT}$.

    **Source.** Hart and Mas-Colell, "A Simple Adaptive Procedure Leading to Correlated Equilibrium" (2000). For `plus`,
    Tammelin, Burch, Johanson and Bowling, "Solving Heads-up Limit Texas Hold'em" (2015). Checked against the paper: no.
    The rule and defaults are at second hand; the bound is derived for this rule, and tested.

    >>> learner = RegretMatching(3)
    >>> learner.update(losses=[0, 1, 5])
    >>> learner.probabilities().round(3)
    array([0.667, 0.333, 0.   ])
    """

    name = "regret-matching"
    hooks = _OnOrthant.hooks.changed(forms=({}, {"plus": True}, {"hints": "last"}, {"plus": True, "hints": "last"}))
    state = ("regret", "last_played")
    takes = WEIGHTED | {"hint"}

    def __init__(self, arms: int, plus: bool = False, **options: Any) -> None:
        super().__init__(arms, **options)
        self.plus = flag(plus, "plus")
        self.regret, self.last_played = self.filled(0.0), self._prior_weights()  # Q, before `plus` cuts it at 0

    def distribution(self) -> Array:
        positive, hint = self.positive_part(self.regret), self._current_hint()
        if hint is not None:
            guessed = self._with_mean_error(exact_regrets(self.last_played, hint), self.last_played, hint)
            positive = self.positive_part((positive if self.plus else self.regret) + guessed)
        return self.in_proportion(positive)

    def learn(self, losses: Array, p: Array) -> None:
        self.regret = (self._solution.p if self.plus else self.regret) + self.instant_regrets(p, losses)

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        played = self._current()
        super().advance(losses, arm, p, delay)
        self.last_played = played

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee("Regret ≤ √(Σ ‖r_t‖²) ≤ Δ√(KT), for losses in a range of width Δ", "Blackwell's argument")


class MLPoly(_OnOrthant):
    r"""`RegretMatching` with one rate per arm, for full information and losses of any size.

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, let $R_i = \sum_t r_{t,i}$ and $V_i = \sum_t r_{t,i}^2$. It plays

    $$p_i ∝ \frac{\max(R_i, 0)}{V_i + B},$$

    or uniformly if no $R_i$ is positive. Its step is a Euclidean projection onto the vectors with no negative entry.

    **Defaults.** $B = 1$. With `variant="opera"`, $B$ is the largest $r_i^2$ so far over all arms, which suits losses
    of any size.

    **Guarantee.** For losses in [0, 1], the regret against arm $i$ is at most $\sqrt{K (1 + \ln(1 + T)) (1 + V_i)}$
    (Theorem 5). No bound is claimed for the variant.

    **Source.** Gaillard, Stoltz and van Erven, "A Second-order Bound with Excess Losses" (2014), Algorithm 3.
    Checked against the paper: yes. The variant follows the code of the R package opera 1.2.2.

    >>> learner = MLPoly(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([1., 0.])
    """

    name = "ml-poly"
    hooks = _OnOrthant.hooks.changed(forms=({}, {"variant": "opera"}))
    state = ("regret", "variance", "offset")

    def __init__(self, arms: int, variant: str | None = None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.variant = None if variant is None else choice(variant, ["opera"], "variant")
        self.regret = self.variance = self.filled(0.0)
        self.offset = self.filled(0.0 if self.variant else 1.0, width=1)  # B

    def distribution(self) -> Array:
        weight = self.variance + self.offset
        if not all_nonzero(weight):
            weight = np.where(weight > 0, weight, 1.0)  # R = 0 there
        return self.in_proportion(self.positive_part(self.regret, weight))

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)
        squares = r * r
        self.regret, self.variance = self.regret + r, self.variance + squares
        if self.variant:
            self.offset = np.maximum(self.offset, squares.max(axis=-1, keepdims=True))

    def regret_bound(self, rounds: Any, variance: Any) -> Any:
        return np.sqrt(self.arms * (1 + np.log1p(rounds)) * (1 + variance))

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "For losses in [0, 1], regret against i ≤ √(K(1 + ln(1 + T))(1 + Σ r_t(i)²))",
            "Gaillard, Stoltz and van Erven, Theorem 5",
            {"the paper's variant": not self.variant},
        )
