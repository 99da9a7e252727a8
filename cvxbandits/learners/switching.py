"""The classic learners for a comparator that switches."""

import math
from typing import Any

import numpy as np

from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.schedules import rate
from cvxbandits.validation import Array, choice, integer, within


def segments_and_distinct(segments: Any, distinct: Any, arms: int) -> tuple[int, int]:
    """S and n for a comparator of S segments among n arms. By default every segment may have a new arm."""
    count = integer(segments, "segments", 1)
    return count, min(count, arms) if distinct is None else integer(distinct, "distinct", 1, min(count, arms))


def sharing_cost(share: float, segments: int, rounds: int, choices: float) -> float:
    """−ln of the prior weight of a sequence that, at each of its switches, picks one of `choices`."""
    switches = min(segments, rounds) - 1
    if (switches and not share) or (share == 1 and rounds - 1 > switches):
        return math.inf
    stays = -(rounds - 1) * math.log1p(-share) if share < 1 else 0.0
    return stays + (switches * math.log(choices / share) if switches else 0.0)


def _sum_of_others(v: Array) -> Array:
    """1 − v, without the cancellation at an entry near 1."""
    return np.where(v > 0.75, np.where(v > 0.75, 0.0, v).sum(axis=-1, keepdims=True), 1 - v)


class FixedShare(MirrorDescent):
    r"""Hedge for a best arm that changes, with full information and losses in [0, 1].

    **Rule.** After each step of Hedge, it spreads a `share` $a$ of the weight evenly:

    $$v_i ∝ p_i e^{-η ℓ_i}, \qquad p_i' = (1 - a) v_i + a / K.$$

    With `variant="others"` an arm shares only with the others, so $p_i' = (1 - a) v_i + a (1 - v_i) / (K - 1)$.

    **Defaults.** For $S$ `segments`, $a = \min(1/2, \max(S - 1, 1) / T)$, and we choose the $η$ that minimises the
    bound.

    **Guarantee.** At a constant rate, the regret against any sequence of arms in $S$ segments is at most

    $$\frac{\ln K + (S - 1) \ln(K / a) - (T - 1) \ln(1 - a)}{η} + \frac{ηT}{8}.$$

    This is Lemma 6, which is about mixable losses; Hoeffding's lemma adds the $ηT/8$. The variant has $(K - 1) / a$ in
    place of $K / a$.

    **Source.** Bousquet and Warmuth, "Tracking a Small Set of Experts by Mixing Past Posteriors" (2002).
    Checked against the paper: yes. The variant is from Herbster and Warmuth, "Tracking the Best Expert" (1998), at
    second hand.

    >>> learner = FixedShare(2, eta=math.log(3), share=0.2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.7, 0.3])
    """

    name = "fixed-share"
    hooks = MirrorDescent.hooks.changed(forms=({"eta": 0.3, "share": 0.05},))
    variant: str | None = None

    def __init__(
        self,
        arms: int,
        eta: Any = None,
        share: float | None = None,
        segments: int = 1,
        variant: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.segments = integer(segments, "segments", 1)
        self.variant = None if variant is None else choice(variant, ["others"], "variant")
        self._tune(eta, share)

    def _tune(self, eta: Any, share: float | None) -> None:
        if share is None:
            share = min(max(self.segments - 1, 1) / self._needs_horizon("share"), 0.5)
        self.share = within(share, "share", 0, 1)
        if eta is None:
            horizon = self._needs_horizon("eta")
            eta = math.sqrt(8 * min(max(self._complexity(horizon), self._log_arms), horizon * self._log_arms) / horizon)
        self.eta = rate(eta)

    def _complexity(self, rounds: int) -> float:
        choices = max(self.arms - 1, 1) if self.variant else self.arms
        return math.log(self.arms) + sharing_cost(self.share, self.segments, rounds, choices)

    def shared(self, v: Array) -> Array:
        if not self.share or self.arms == 1:
            return v
        if self.variant:  # rounding could leave a share of 1 nothing to give
            return (1 - self.share) * v + self.share * np.maximum(_sum_of_others(v), 1e-300) / (self.arms - 1)
        return (1 - self.share) * v + self.share / self.arms

    def unshared(self, u: Array) -> Array:
        floor = self.share / max(self.arms - 1, 1) if self.variant else self.share / self.arms
        return (u - floor) / (1 - self.share - (floor if self.variant else 0))

    def _guarantee(self, rounds: int) -> Guarantee:
        if self.variant:
            return self._bound(rounds, "ln K + (S − 1) ln((K − 1)/a)", "Herbster and Warmuth")
        return self._bound(rounds, "ln K + (S − 1) ln(K/a)", "Bousquet and Warmuth, Lemma 6")

    def _bound(self, rounds: int, cost: str, source: str) -> Guarantee:
        eta, complexity = self.eta.scale, self._complexity(rounds)
        return Guarantee(
            f"Regret against S segments ≤ ({cost} − (T − 1) ln(1 − a))/η + ηT/8",
            source,
            {"a constant rate": not self.eta.power, "a share between 0 and 1": complexity < math.inf},
            complexity / eta + eta * rounds / 8,
            segments=self.segments,
        )


class PastPosteriors(FixedShare):
    r"""`FixedShare` that remembers arms which were good before, with full information and losses in [0, 1].

    **Rule.** With $\bar v$ the mean of all the earlier $v$, the uniform start included, and the `share` $a$,

    $$v_i ∝ p_i e^{-η ℓ_i}, \qquad p' = (1 - a) v + a \bar v.$$

    **Defaults.** The share is that of `FixedShare`, and we choose the $η$ that minimises the bound.

    **Guarantee.** At a constant rate, the regret against $S$ `segments` that use $n$ `distinct` arms is at most

    $$\frac{n \ln K + (S - 1) \ln(T / a) - (T - 1) \ln(1 - a)}{η} + \frac{ηT}{8}.$$

    This is Corollary 8, which is about mixable losses; Hoeffding's lemma adds the $ηT/8$.

    **Source.** Bousquet and Warmuth, "Tracking a Small Set of Experts by Mixing Past Posteriors" (2002).
    Checked against the paper: yes.

    >>> learner = PastPosteriors(2, eta=math.log(3), share=0.2)
    >>> learner.update(losses=[0, 1])
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities()
    array([0.825, 0.175])
    """

    name = "past-posteriors"
    state = (*FixedShare.state, "past")

    def __init__(
        self,
        arms: int,
        eta: Any = None,
        share: float | None = None,
        segments: int = 1,
        distinct: int | None = None,
        **options: Any,
    ) -> None:
        MirrorDescent.__init__(self, arms, **options)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, self.arms)
        self._tune(eta, share)
        self.past = self.filled(0.0)  # the sum of the earlier v

    def _complexity(self, rounds: int) -> float:
        return self.distinct * math.log(self.arms) + sharing_cost(self.share, self.segments, rounds, rounds)

    def shared(self, v: Array) -> Array:
        return (1 - self.share) * v + self.share / self.steps_taken * self.past if self.share else v

    def learn(self, losses: Array, p: Array) -> None:
        past = self.past + self._solution.p
        super().learn(losses, p)
        self.past = past

    def _guarantee(self, rounds: int) -> Guarantee:
        return self._bound(rounds, "n ln K + (S − 1) ln(T/a)", "Bousquet and Warmuth, Corollary 8")
