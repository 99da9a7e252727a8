"""The standard guarantees of the baselines, in forms that hold on every path.

For a bandit that is the bound on the estimated losses, from before its proof takes expectations.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from cvxbandits.learners import AdaNormalHedge, AdaNormalHedgeTV, Corral, PastPosteriors
from cvxbandits.learners.loss_ranges import takes_any
from cvxbandits.schedules import Rate
from cvxbandits.theory.block import Block, dot
from cvxbandits.theory.comparators import WorstRounds
from cvxbandits.theory.inequality import (
    IN_PLACE_OF_ZERO,
    ONE_PATH,
    OUR_ERROR,
    Inequality,
    Sides,
    Tally,
    can_be_unmixed,
    unmet_of,
)
from cvxbandits.theory.iterates import curvature_floor, values
from cvxbandits.theory.results import InequalityResult, finite
from cvxbandits.theory.zheng import SecondOrderBound
from cvxbandits.validation import Array

KEPT_ROUNDS = {int(1.1**n) for n in range(300)}  # 10% apart, and on past the longest run
DIVERGENCE_ERROR = 1e-12  # a divergence is a difference of values of about 1, and has their rounding


class ExplorationFloor(Inequality):
    name = "exploration-floor"
    statement = "γ·u(i) ≤ p_t(i), where a share γ of the play follows the distribution u"
    source = "the learner's definition"

    def sides(self, block: Block) -> Sides:
        return Sides(np.atleast_2d(self.learner.current_exploration()[1]), block.drawn_from, block.p_error)


class _Baseline(Inequality):
    bounds_regret = True

    def requires(self) -> dict[str, bool]:
        return can_be_unmixed(self.learner)

    def right(self, block: Block, total: Any) -> Array:
        """The bound, which must rise with p, |ℓ̂| and |r|. `total` sums its one kind of term over the rounds."""
        raise NotImplementedError

    def sides(self, block: Block) -> Sides:
        right = self.right(block, partial(self.summed, "terms"))
        highest = self.right(block.rounded_up, partial(self.summed, "highest terms"))
        error = self.summed("error", block.r_error) + np.where(highest == right, 0.0, highest - right)
        return Sides(self.summed("regret", block.r), right, error)


def _never_rises(eta: Rate) -> dict[str, bool]:
    return {"a rate that never rises": eta.power <= 0}


class HedgeBound(_Baseline):
    name = "hedge-regret"
    statement = "Σ r_t(i) ≤ ln K/η_T + Σ η_t/8"
    source = "Hoeffding's lemma"

    def assumes(self) -> dict[str, bool]:
        return _never_rises(self.learner.eta)

    def right(self, block: Block, total: Any) -> Array:
        eta = block.rates(self.learner.eta)
        return math.log(self.learner.arms) / eta + total(eta) / 8


class AdaHedgeBound(_Baseline):
    name = "adahedge-regret"
    statement = "Σ r_t(i) ≤ 2√(V ln K) + (4/3) ln K + 2, with V = Σ_t Σ_j p_t(j) r_t(j)²"
    source = "de Rooij, van Erven, Grünwald and Koolen, Theorem 6"

    def right(self, block: Block, total: Any) -> Array:
        log = math.log(self.learner.arms)
        return 2 * np.sqrt(total(dot(block.p, block.r**2)) * log) + 4 / 3 * log + 2


class ProdBound(SecondOrderBound):
    name = "prod-regret"
    statement = "Σ r_t(i) ≤ ln K/η + η Σ r_t(i)²"
    source = "Gaillard, Stoltz and van Erven, Theorem 1"

    def assumes(self) -> dict[str, bool]:
        return {"a constant rate of at most ½": self.learner.eta.scale <= 0.5 and not self.learner.eta.power}


class ParameterFreeBound(_Baseline):
    """The learner's own `regret_bound`, at each arm's Σ r² or Σ |r|."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        guarantee = learner.guarantee(1)
        self.name, self.statement, self.source = f"{learner.name}-regret", guarantee.statement, guarantee.source
        if isinstance(learner, AdaNormalHedgeTV):
            self.statement = "Σ r_t(i) ≤ AdaNormalHedge's bound, with the prior of the copy that starts in round 1"

    def assumes(self) -> dict[str, bool]:
        return dict(self.learner.guarantee(max(self.rounds, 1)).assumptions)

    def right(self, block: Block, total: Any) -> Array:
        power = 1 if isinstance(self.learner, AdaNormalHedge) else 2
        return self.learner.regret_bound(block.t, total(abs(block.r) ** power))


class RegretMatchingBound(_Baseline):
    name = "regret-matching-regret"
    statement = "Σ r_t(i) ≤ √(Σ ‖r_t‖²)"
    source = "Blackwell's argument"

    def right(self, block: Block, total: Any) -> Array:
        return np.sqrt(total(dot(block.r, block.r)))


class MLPolyBound(ParameterFreeBound):
    """The same, if the losses are in [0, 1]. The learner takes losses of any size, and its theorem does not."""

    in_range = True

    def assumes(self) -> dict[str, bool]:
        return super().assumes() | {"losses in [0, 1]": self.in_range}

    def sides(self, block: Block) -> Sides:
        self.in_range &= bool(0 <= block.losses.min() <= block.losses.max() <= 1)
        return super().sides(block)


class SharingBound(_Baseline):
    """Fixed-share on every interval, and mixing past posteriors on every set of rounds."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.name, self.remembers = f"{learner.name}-regret", isinstance(learner, PastPosteriors)
        self.source = f"Bousquet and Warmuth, proof of {'Corollary 8' if self.remembers else 'Lemma 6'}"
        where, cost = ("set", "ln((s − 1)/a)") if self.remembers else ("interval", "ln(1/a)")
        self.statement = (
            f"For every arm and {where} A of rounds, Σ_A r_t(i) ≤ (ln K + |A| ln(1/(1 − a)))/η + η|A|/8, "
            f"plus {cost}/η for an interval that starts in a round s > 1"
        )
        self.worst = WorstRounds(math.log(learner.arms) / learner.eta.scale, single=not self.remembers)

    def requires(self) -> dict[str, bool]:
        return {"a share below 1": self.learner.share < 1}

    def assumes(self) -> dict[str, bool]:
        return {"a constant rate": not self.learner.eta.power}

    def sides(self, block: Block) -> Sides:
        eta, share = self.learner.eta.scale, self.learner.share
        entry = np.where(block.t == 1, 0.0, np.log((block.t - 1 if self.remembers else np.ones(1)) / share) / eta)
        return self.worst.sides(block.r, eta / 8 - math.log1p(-share) / eta, entry, block.r_error)


class LocalNormBound(_Baseline):
    """FTRL with Shannon or Tsallis entropy ψ on estimates that are not negative."""

    name = "estimated-regret"
    statement = "Σ r̂_t(i) ≤ (ψ(e_i) − min ψ)/η_T + ½ Σ_t η_t Σ_j ℓ̂_t(j)²/ψ″(p_t(j))"
    source = "the local-norm bound behind Exp3 and Tsallis-INF"

    def assumes(self) -> dict[str, bool]:
        signed = self.learner.estimator.name == "reduced-variance"
        return _never_rises(self.learner.eta) | {"estimates that are never negative": not signed}

    def right(self, block: Block, total: Any) -> Array:
        psi, arms, eta = self.learner.regularizer, self.learner.arms, block.rates(self.learner.eta)
        span = psi.value(np.eye(1, arms)[0]) - psi.value(np.full(arms, 1 / arms))
        return span / eta + total(eta * dot(1 / curvature_floor(psi, block.p, block.p), block.estimates**2) / 2)


class GainsBound(_Baseline):
    """Exp3 and Exp3.S of Auer et al., on the estimated gains, for which ηĝ ≤ 1 at η ≤ γ/K."""

    name = "estimated-regret"
    source = "Auer, Cesa-Bianchi, Freund and Schapire, proofs of Theorems 3.1 and 8.1"

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.eta, self.share = learner.eta.scale, getattr(learner, "share", 0.0)
        self.statement = "Σ r̂_t(i) ≤ ln K/η + (e − 2)η Σ_t Σ_j p_t(j) ĝ_t(j)²" + (
            ", on every interval of n rounds, plus (ln(1 + 1/a) + e·an)/η" if self.share else ""
        )
        self.worst = WorstRounds(math.log(learner.arms) / self.eta, single=True)

    def assumes(self) -> dict[str, bool]:
        small = self.eta * self.learner.arms <= self.learner.gamma * (1 + 1e-15)  # γ/K was rounded
        return {"a constant rate of at most γ/K": small and not self.learner.eta.power}

    def sides(self, block: Block) -> Sides:
        moment, highest = (dot(each.p, each.estimates**2) for each in (block, block.rounded_up))
        entry = np.where(block.t == 1, 0.0, math.log1p(1 / self.share) / self.eta if self.share else np.inf)
        charge = (math.e - 2) * self.eta * moment + math.e * self.share / self.eta
        return self.worst.sides(block.r, charge, entry, block.r_error + self.eta * (highest - moment))


class LogBarrierBound(_Baseline):
    """Mirror descent with the log-barrier. It covers Corral, whose rates only rise, which only lowers the bound."""

    name = "estimated-regret"
    statement = "Σ ℓ̂_t·(p_t − u) ≤ D(u, p₁) + Σ_t Σ_j η_j p_t(j)² ℓ̂_t(j)², for u = (1 − 1/T)e_i + 1/(TK)"
    source = "Agarwal, Luo, Neyshabur and Schapire, Lemma 12"

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.reads = ("rates",) if isinstance(learner, Corral) else ()

    def requires(self) -> dict[str, bool]:
        return super().requires() | {"no learners under it": not self.learner.randomised}

    def assumes(self) -> dict[str, bool]:
        return {"no rate that changes with t": not getattr(self.learner.eta, "power", 0)}

    def right(self, block: Block, total: Any) -> Array:
        arms, t = self.learner.arms, block.t
        first = np.broadcast_to(getattr(self.learner.eta, "scale", self.learner.eta), arms)
        eta = block.inside["rates"] * self.learner.growth if self.reads else first  # it may rise this round
        low, high = (ratio - 1 - np.log(ratio) for ratio in (1 / t, arms * (1 - 1 / t) + 1 / t))
        return low * (1 / first).sum() + (high - low) / first + total(dot(eta * block.p**2, block.estimates**2))

    def sides(self, block: Block) -> Sides:
        t, (regret, right, allowance, _) = block.t, super().sides(block)
        left, allowance = ((1 - 1 / t) * x + x.mean(axis=1, keepdims=True) / t for x in (regret, allowance))
        return Sides(left, right, allowance)


class MirrorDescentBound(Inequality):
    """The regret of mirror descent against its latest iterate, a comparator that is sure to lie in the domain."""

    name = "omd-regret"
    statement = "Σ ℓ̂_t·(p_t − u) ≤ D(u, p₁)/η + Σ (ℓ̂_t·(p_t − p_{t+1}) − D(p_{t+1}, p_t)/η), for u = p_{T+1}"
    source = "the three-point identity"
    looks_inside = bounds_regret = True

    def assumes(self) -> dict[str, bool]:
        return {"a constant rate": not self.learner.eta.power}

    def sides(self, block: Block) -> Sides:
        eta, g, p, after = self.learner.eta.scale, block.estimates, block.inside["p"], block.inside["next"]
        start = self.summed("start", np.where(block.t == 1, p, 0.0))
        stability = self.summed("stability", dot(g, p - after) - self._divergence(after, p) / eta)
        totals = self.summed("totals", g)
        left = self.summed("loss", dot(block.p, g)) - dot(after, totals)
        error = self.summed("estimate error", block.estimate_error)
        drift = 2 * eta * (error + error.max(axis=1, keepdims=True)) / self._curvature(p)
        p_error = block.p_error + drift + OUR_ERROR * abs(p)
        allowance = self.summed("error", dot(p_error, abs(g)) + DIVERGENCE_ERROR / eta)
        return Sides(left, self._divergence(after, start) / eta + stability, allowance)

    def _curvature(self, p: Array) -> Array:
        psi = self.learner.regularizer
        floor = curvature_floor(psi, p, p)
        floor = floor if floor.all() else np.array([psi.hessian(row).whole_diagonal() for row in p])
        return np.maximum(floor, 1e-100)  # it is 0 at p = 0 for q > 2, and then any error allows any move

    def _divergence(self, a: Array, b: Array) -> Array:
        psi = self.learner.regularizer
        b = np.where(b == 0, IN_PLACE_OF_ZERO, b)
        return values(psi, a) - values(psi, b) - dot(np.array([psi.gradient(row) for row in b]), a - b)


class StatedGuarantee(Inequality):
    """`learner.guarantee()`. Under full information it is held against the best arm, at rounds 10% apart."""

    name = "guarantee"

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._regrets: dict[int, tuple[float, float]] = {}

    def take(self, block: Block) -> None:
        if self.rounds not in KEPT_ROUNDS:
            self._regrets.pop(self.rounds, None)
        first, self.rounds = self.rounds + 1, int(block.t[-1, 0])
        regret, _, error, _ = self.sides(block)
        for t in {t for t in KEPT_ROUNDS if first <= t <= self.rounds} | {self.rounds}:
            self._regrets[t] = regret[t - first].max(), error[t - first].max()

    def sides(self, block: Block) -> Sides:
        return Sides(self.summed("regret", block.r), None, self.summed("error", block.r_error))

    def result(self) -> InequalityResult:
        learner, tally = self.learner, Tally()
        guarantee, pathwise = learner.guarantee(max(self.rounds, 1)), learner.feedback == "full"
        conditions = {ONE_PATH: pathwise, "explicit constants": guarantee.bound is not None}
        conditions |= {**guarantee.assumptions, "at least one round": self.rounds > 0}
        if all(conditions.values()):
            by_round = {t: learner.guarantee(t) for t in sorted(self._regrets)}
            rounds = [t for t, earlier in by_round.items() if earlier.applies]
            points = np.array([[self._regrets[t][0], by_round[t].bound, self._regrets[t][1]] for t in rounds])
            tally.add(np.array(rounds), Sides(*points.T[:, :, None]))
        bounded = guarantee.bound is not None and not takes_any(learner.loss_range)
        return InequalityResult(
            self.name,
            guarantee.statement,
            guarantee.source,
            unmet_of(conditions),
            bound=None if guarantee.bound is None else float(finite(guarantee.bound)),
            largest_regret=guarantee.largest_regret if bounded else None,
            **tally.fields(),
        )
