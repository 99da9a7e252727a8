"""Zheng et al., Appendix C.2: the lemmas about Algorithm 3.

A trace records neither w nor z. So z is replayed, and w is then read from the recorded p ∝ w∘z.
"""

from typing import Any

import numpy as np

from cvxbandits.engines import solve
from cvxbandits.problem.domains import Box
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import LogBarrier
from cvxbandits.theory.block import Block, dot
from cvxbandits.theory.comparators import WorstRounds
from cvxbandits.theory.inequality import IN_PLACE_OF_ZERO, OUR_ERROR, Inequality, Sides, compared
from cvxbandits.theory.iterates import nearest
from cvxbandits.theory.results import InequalityResult
from cvxbandits.validation import Array, number, positive, within

CASES = "ABCDEFGHI"


class _OnBandit(Inequality):
    looks_inside = True

    def requires(self) -> dict[str, bool]:
        return {"η < 1": self.learner.eta < 1}

    def replayed(self, block: Block) -> Array:
        """p ∝ w∘z."""
        weights = block.inside["w"] * block.inside["z"]
        return weights / weights.sum(axis=1, keepdims=True)

    def played(self, block: Block) -> Array:
        """The recorded p, moved towards the replayed one by no more than rounding explains."""
        eta, p, g = self.learner.eta, self.replayed(block), block.estimates
        w, z = block.inside["w"], block.inside["z"]
        z_error = z * eta * self.summed("r error", block.r_error)  # relative, since 1/z moves by ηr
        c_error = z * (block.r_error + 2 * eta * abs(g) * block.estimate_error + z_error * abs(block.r + eta * g * g))
        total_error = self.summed("c error", c_error)
        drift = z_error + eta * w / (w + self.learner.barrier * eta) * (total_error + dot(w, total_error))
        return nearest(block.p, p, block.p_error + p * self.replay_error(block, 2 * (drift + dot(p, drift))), SIMPLEX)


class BanditOrthogonality(_OnBandit):
    name = "zheng-w-dot-c"
    statement = "w_t·c_t = −η Σ w_i z_i ℓ̂_i², measured as the difference over w·z"
    source = "Zheng et al., proof of Theorem 8"

    def sides(self, block: Block) -> Sides:
        p, g = self.replayed(block), block.estimates
        return Sides(abs(dot(p, dot(self.played(block), g) - g)), 0.0, OUR_ERROR * dot(p, abs(g)))


class _Lemma13(_OnBandit):
    source = "Zheng et al., proof of Lemma 13"

    def assumes(self) -> dict[str, bool]:
        learner = self.learner
        return {"η ≤ 1/500": learner.eta <= 1 / 500, "barrier ≥ 200K²": learner.barrier >= 200 * learner.arms**2}


class Lemma13Stability(_Lemma13):
    name = "zheng-lemma-13-stability"
    statement = "max(w_{t+1}(i)/w_t(i), w_t(i)/w_{t+1}(i)) ≤ 2"

    def sides(self, block: Block) -> Sides:
        w = np.maximum(self.played(block), IN_PLACE_OF_ZERO) / block.inside["z"]
        w /= w.sum(axis=1, keepdims=True)
        ratio = w / self.before("w", w, w[0])
        return Sides(np.maximum(ratio, 1 / ratio), 2.0)


class Lemma13Norm(_Lemma13):
    name = "zheng-lemma-13-norm"
    statement = "‖c_t‖² ≤ 1/25 in the norm of ∇⁻²ψ(w_t)"

    def sides(self, block: Block) -> Sides:
        eta, w, g = self.learner.eta, block.inside["w"], block.estimates
        c = block.inside["z"] * (block.r + eta * g * g)
        return Sides(dot(eta * w * w / (w + self.learner.barrier * eta), c * c), 1 / 25)


class Lemma14(_OnBandit):
    """The regret of z, for u = δ and u = 1 on every interval.

    That covers all sequences of u, since the bound is linear in u and adds up over segments.
    """

    name = "zheng-lemma-14"
    statement = "On every interval and for every u in [δ, 1], Σ (u − z_t(i)) r_t(i) ≤ η Σ z_t(i) r_t(i)² + 2/(ηδ)"
    source = "Zheng et al., Lemma 14"
    bounds_regret = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.worst = WorstRounds(2 / learner.eta / learner.delta, single=True)

    def sides(self, block: Block) -> Sides:
        z, r = np.tile(block.inside["z"], 2), np.tile(block.r, 2)
        u = np.repeat([self.learner.delta, 1.0], self.learner.arms)
        return self.worst.sides((u - z) * r, self.learner.eta * z * r * r, 0.0, 0.0)


class Lemma14Step(_OnBandit):
    """One step of Lemma 14, measured in round t + 1, when z_{t+1} is known."""

    name = "zheng-lemma-14-step"
    statement = "ξ(z₁ − z₂) ≤ η z₁ ξ²"
    source = "Zheng et al., proof of Lemma 14"
    _cases: frozenset[str] = frozenset()

    def sides(self, block: Block) -> Sides:
        z2 = block.inside["z"]
        z1, xi = self.before("z", z2, z2[0]), self.before("xi", -block.r, 0.0)
        self._cases |= {CASES[case] for case in np.unique(_case(z1, z2, self.learner.delta))}
        self.note = f"cases met: {', '.join(sorted(self._cases))}"
        return _one_step(z1, z2, xi, self.learner.eta)


def _one_step(z1: Any, z2: Any, xi: Any, eta: float) -> Sides:
    return Sides(xi * (z1 - z2), eta * z1 * xi * xi, 1e-12 * abs(xi))  # each z is at most 1, and right to 12 digits


def _case(z1: Any, z2: Any, delta: float) -> Array:
    """The proof's cases, in which each z is 1, between the bounds, or δ."""
    first, second = (np.where(z >= 1, 0, np.where(z > delta, 1, 2)) for z in (z1, z2))
    return 3 * first + second


def lemma_14_step(total: float, xi: float, eta: float, delta: float) -> InequalityResult:
    """Lemma 14's one step, where z₁ and z₂ minimise Lz − ln z/η and (L + ξ)z − ln z/η on [δ, 1], for L = `total`.

    >>> lemma_14_step(4, 2, eta=0.5, delta=0.1)
    zheng-lemma-14-step: holds; left 0.333333, right 1, slack 0.666667; case E
    """
    total, xi, eta = number(total, "total"), number(xi, "xi"), positive(eta, "eta")
    domain = Box(within(delta, "delta", 0, 1, above=True), 1.0)
    z1, z2 = solve(Step([total, total + xi], LogBarrier() / eta, domain), "fast").p
    case = f"case {CASES[_case(z1, z2, delta)]}"
    return compared(Lemma14Step.name, Lemma14Step.statement, Lemma14Step.source, _one_step(z1, z2, xi, eta), note=case)
