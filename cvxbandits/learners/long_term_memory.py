"""Zheng et al., Algorithms 1 and 2: long-term memory under full information, as black-box reductions.

A master learns which arms are ever good. For each arm, a two-action confidence learner learns when.
"""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.loss_ranges import SIGNED
from cvxbandits.learners.options import ANY_LEARNER
from cvxbandits.learners.registry import gets_rate, sublearner
from cvxbandits.learners.second_order import FixedShareSecondOrder, HedgeMultiRate, HedgeSecondOrder
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.learners.users import is_batch_safe, is_ours
from cvxbandits.schedules import MOST_MODERATE, Rate
from cvxbandits.validation import Array, numbers, positive, shown, within

SAFE_TOTAL = 1e-200  # of the products w·z; above it, one that underflows is too small a share to matter
PAPER_PARTS = (HedgeSecondOrder, FixedShareSecondOrder, HedgeMultiRate)


class _Reduction(Learner):
    """The master runs over the pairs of M rates and K arms, rate by rate; `copies[j]` is a batch of K learners."""

    state = ("leader", "copies")
    loss_range = SIGNED
    takes = ANY_LEARNER - {"delay"}
    master: Any
    confidence: Any

    def _build(self, rates: list[float], master_rate: Any) -> None:
        with located("master"):
            suggested = {"eta": master_rate, "horizon": self.horizon}
            self.leader = sublearner(self.master, self, self.arms * len(rates), (), "full", suggested)
        with located("confidence"):
            self.copies = [
                sublearner(self.confidence, self, 2, (self.arms,), "full", {"eta": eta, "horizon": self.horizon})
                for eta in rates
            ]
        self._may_refuse = any(type(part) not in PAPER_PARTS for part in self._parts())
        # A part at the reduction's rate gets the losses as they are (Appendix A). Any other part that is made for
        # [0, 1] gets them rescaled to that.
        self._rescale_master = self.leader.loss_range == (0, 1) and not gets_rate(self.master, master_rate)
        self._rescale_copies = self.copies[0].loss_range == (0, 1) and not gets_rate(self.confidence, rates[0])
        assumed = tuple(
            f"The {role} `{part.name}` runs at the reduction's rate. If yours rescales its losses to [0, 1], give the "
            f'rate with it, as in {{"name": "{part.name}", "eta": {np.ravel(eta)[0]:g}}}.'
            for role, part, eta, rescaled in [
                ("master", self.leader, master_rate, self._rescale_master),
                ("confidence learner", self.copies[0], rates[0], self._rescale_copies),
            ]
            if part.loss_range == (0, 1) and not rescaled
        )
        self.hooks = self.hooks.changed(assumed=assumed)
        self._parts_tuned = _has_rate(self.leader, master_rate, self._rescale_master) and all(
            _has_rate(copies, eta, self._rescale_copies) for copies, eta in zip(self.copies, rates, strict=True)
        )

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        if not self._may_refuse:
            return super().advance(losses, arm, p)
        self._current()
        with self._undone_on_error():
            return super().advance(losses, arm, p)

    def confidences(self) -> Array:
        """z, of shape (..., M, K)."""
        return np.stack([copies._current()[..., 1] for copies in self.copies], axis=-2)

    def distribution(self) -> Array:
        z = self.confidences()
        w = self.leader._current().reshape(z.shape)
        weights = (w * z).sum(axis=-2)
        total = weights.sum(axis=-1, keepdims=True)
        if total.min() > SAFE_TOTAL:
            return weights / total
        # The products underflow, or are all 0. In the second case any p keeps w·c = 0, and w is played.
        log_z = np.stack([copies.log_probabilities()[..., 1] for copies in self.copies], axis=-2)
        logs = self.leader.log_probabilities().reshape(z.shape) + log_z
        top = logs.max(axis=(-2, -1), keepdims=True)
        with np.errstate(invalid="ignore"):
            rescued = np.where(top > -np.inf, np.exp(logs - top), w).sum(axis=-2)
        weights = np.where(total > SAFE_TOTAL, weights, rescued)
        return weights / weights.sum(axis=-1, keepdims=True)

    def _teach(self, r: Array, biases: list[Any], largest_bias: float) -> None:
        """The master gets c = −z∘r, and copy i gets (0, bias − r_i)."""
        c = -self.confidences() * r[..., None, :]
        _feed(self.leader, c.reshape((*self.batch, -1)), 2.0, self._rescale_master)
        for copies, bias in zip(self.copies, biases, strict=True):
            h = np.zeros((*r.shape, 2))
            h[..., 1] = bias - r
            _feed(copies, h, 2.0 + largest_bias, self._rescale_copies)

    def _known_parts(self, masters: tuple[str, ...]) -> dict[str, bool]:
        parameter_free = ("adapt-ml-prod", "adanormalhedge", "squint", "iprod")
        switching = ("fixed-share-second-order", "fixed-share", "adanormalhedge-tv")
        return {
            "a master that the paper names": self.leader.name in masters + parameter_free,
            "confidence learners that the paper names": self.copies[0].name in switching,
            "parts without code of your own": all(is_ours(part) and is_batch_safe(part) for part in self._parts()),
            "parts that run at its rates": self._parts_tuned,
            "parts without additions or variants": not any(
                part._additions or "variant" in part.parameters for part in self._parts()
            ),
        }


def _has_rate(part: Learner, eta: Any, rescaled: bool) -> bool:
    """Does it run at this rate on the reduction's own losses? True also of a learner that has no rate."""
    if not hasattr(part, "eta"):
        return True
    own = part.eta.to_record() if isinstance(part.eta, Rate) else part.eta
    return not rescaled and bool(np.all(own == eta))


def _feed(learner: Learner, losses: Array, largest: float, rescale: bool) -> None:
    learner.advance((losses + largest) / (2 * largest) if rescale else losses)


class LongTermMemory(_Reduction):
    r"""A learner for a best arm that changes and comes back, with full information and losses in [−1, 1].

    **Rule.** A `master` learns weights $w$: which arms are ever good. Each arm has its own `confidence` learner with
    two actions, which plays $(1 - z_i, z_i)$: whether the arm is good now. Together they play

    $$p_i ∝ w_i z_i.$$

    With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, the master gets the losses $-z_i r_i$. The confidence learner of arm $i$ gets
    $(0, b - r_i)$, where $b$ is the `bias`. Any full-information learners can be the parts.

    Give a part by its name or record, as a `Learner`, as an object with `probabilities()` and `update(losses=…)`, or as
    a function that makes one from the number of arms. One that takes the rate $η$ gets its losses as they are. Any
    other gets them rescaled to its `loss_range`. The guarantee covers the default parts, the masters `prod`,
    `adapt-ml-prod`, `adanormalhedge`, `squint` and `iprod`, and the confidences `fixed-share` and `adanormalhedge-tv`.

    **Defaults.** The parts are `HedgeSecondOrder` and `FixedShareSecondOrder` at the rate $η$. For $S$ `segments` that
    use $n$ `distinct` arms, let $B = S \ln T + n \ln K$. Then $η = \min(1/5, \sqrt{B / T})$ and $b = 5η$. A bias of 0
    gives the variant of Appendix B.2. The appendix does not print this $η$: it is from memory, and is neither checked
    nor derived.

    **Guarantee.** With the defaults, the regret against such segments is $O(\sqrt{TB})$ (Theorem 3).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 1. Checked against the paper: partly. The rule is derived from the proofs in the appendix. The main text
    was not read, and may differ where the proofs leave a choice.

    >>> learner = LongTermMemory(3, horizon=100, eta=0.1, master="squint")
    >>> learner.update(losses=[-1, 0, 1])
    >>> learner.probabilities().round(3)
    array([0.362, 0.334, 0.304])
    """

    name = "long-term-memory"
    hooks = _Reduction.hooks.changed(forms=({"eta": 0.1, "horizon": None},))

    def __init__(
        self,
        arms: int,
        eta: float | None = None,
        segments: int = 1,
        distinct: int | None = None,
        bias: float | None = None,
        master: Any = "hedge-second-order",
        confidence: Any = "fixed-share-second-order",
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, self.arms)
        self.eta = self._default_eta(self._needs_horizon("eta")) if eta is None else positive(eta, "eta")
        self.bias = 5 * self.eta if bias is None else within(bias, "bias", 0, MOST_MODERATE)
        self.master, self.confidence = master, confidence
        self._build([self.eta], self.eta)

    def _default_eta(self, rounds: int) -> float:
        return min(0.2, math.sqrt((self.segments * math.log(rounds) + self.distinct * self._log_arms) / rounds))

    def learn(self, losses: Array, p: Array) -> None:
        self._teach(self.instant_regrets(p, losses), [self.bias], self.bias)

    def _guarantee(self, rounds: int) -> Guarantee:
        assumptions = self._known_parts(("hedge-second-order", "prod")) | {
            "the default η for these rounds": math.isclose(self.eta, self._default_eta(rounds)),
            "the bias 5η": math.isclose(self.bias, 5 * self.eta),
        }
        statement = "Regret against S segments among n arms is O(√(T(S ln T + n ln K)))"
        return Guarantee(statement, "Zheng et al., Theorem 3", assumptions, segments=self.segments)


class LongTermMemoryAdaptive(_Reduction):
    r"""`LongTermMemory` that need not know how often the best arm changes, with full information and losses in [−1, 1].

    **Rule.** It has a weight $w_{ij}$ and a confidence $z_{ij}$ for each pair of an arm $i$ and one of the `rates`
    $η_j$. It plays

    $$p_i ∝ \sum_j w_{ij} z_{ij}.$$

    With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, the master gets the losses $-z_{ij} r_i$. The confidence learner of the pair
    gets $(0, 5 η_j |r_i| - r_i)$.

    **Defaults.** The parts are `HedgeMultiRate` and `FixedShareSecondOrder`, with the rate $η_j$ for each pair. The
    rates are $η_j = \min(1/5, 2^{j-1} / \sqrt{T})$ for $j$ from 1 to $\max(1, ⌊\log_2(\sqrt{T} / 5)⌋ + 1)$. The
    appendix does not print them: they are from memory, and are neither checked nor derived.

    **Guarantee.** With the defaults, the regret against any $S$ segments that use $n$ arms is
    $O(\sqrt{T (S \ln T + n \ln(K \ln T))})$. On stochastic losses it is logarithmic in $T$ (Theorem 5).

    **Source.** Zheng, Luo, Diakonikolas and Wang, "Equipping Experts/Bandits with Long-term Memory" (NeurIPS 2019),
    Algorithm 2. Checked against the paper: partly. The rule is derived from the proofs in the appendix. The main text
    was not read, and may differ where the proofs leave a choice.

    >>> learner = LongTermMemoryAdaptive(2, horizon=100)
    >>> learner.update(losses=[-1, 1])
    >>> learner.probabilities().round(4)
    array([0.5999, 0.4001])
    """

    name = "long-term-memory-adaptive"
    hooks = _Reduction.hooks.changed(forms=({"horizon": None},))

    def __init__(
        self,
        arms: int,
        horizon: int,
        rates: Any = None,
        master: Any = "hedge-multi-rate",
        confidence: Any = "fixed-share-second-order",
        **options: Any,
    ) -> None:
        super().__init__(arms, horizon, **options)
        given = self._default_rates(self._needs_horizon("rates")) if rates is None else rates
        listed = numbers(given, "rates")
        if listed.ndim > 1 or not listed.size:
            raise InputError(f"rates: expected a list of rates, got {shown(given)}")
        self.rates = [positive(eta, f"rates[{j}]") for j, eta in enumerate(listed.flat)]
        self.master, self.confidence = master, confidence
        self._build(self.rates, np.repeat(self.rates, self.arms) if len(self.rates) > 1 else self.rates[0])

    @staticmethod
    def _default_rates(rounds: int) -> list[float]:
        count = max(1, ((rounds // 25).bit_length() + 1) // 2)  # ⌊log₂(√T/5)⌋ + 1, in whole numbers
        return [min(0.2, 2**j / math.sqrt(rounds)) for j in range(count)]

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)
        self._teach(r, [5 * eta * abs(r) for eta in self.rates], 10 * max(self.rates))

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "For every S and n, regret is O(√(T(S ln T + n ln(K ln T)))), and O(Σ_i (S_i ln T + ln(K ln T))/Δ_i) "
            "on stochastic losses",
            "Zheng et al., Theorem 5",
            self._known_parts(("hedge-multi-rate",))
            | {"the default rates for these rounds": self.rates == self._default_rates(rounds)},
        )
