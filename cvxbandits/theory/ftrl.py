"""Erez and Koren's results for any FTRL learner, p_t = argmin ⟨L̂_{t−1}, p⟩ + ψ(p)/η_t + φ(p)."""

from typing import Any

import numpy as np

from cvxbandits.theory.block import Block, dot
from cvxbandits.theory.inequality import OUR_ERROR, Inequality, Sides, can_be_unmixed
from cvxbandits.theory.iterates import Iterates, LookAhead, curvature_floor, values
from cvxbandits.validation import Array

TEMPLATE_STEP = "a step made of `regularizer`, `eta` and `fixed` alone"


class OnIterates(Inequality):
    """An inequality that needs p⁺."""

    def __init__(self, learner: Any, look_ahead: LookAhead) -> None:
        super().__init__(learner)
        self.look_ahead = look_ahead

    def requires(self) -> dict[str, bool]:
        return can_be_unmixed(self.learner) | {TEMPLATE_STEP: self.look_ahead.by_template}


class Lemma8(OnIterates):
    """p⁺_t loses no more than p_t. That is so for any step, since their objectives differ by ⟨ℓ̂_t, p⟩."""

    name = "erez-koren-lemma-8"
    statement = "p⁺_t·ℓ̂_t ≤ p_t·ℓ̂_t"
    source = "Erez and Koren, Lemma 8"

    def __init__(self, learner: Any, look_ahead: LookAhead) -> None:
        super().__init__(learner, look_ahead)
        self.looks_inside, self._minimises = not look_ahead.by_template, True

    def requires(self) -> dict[str, bool]:
        return can_be_unmixed(self.learner) | {"a distribution that is the answer to one step": self._minimises}

    def take(self, block: Block) -> None:
        if self.looks_inside:
            self._minimises &= all(step is not None for step in block.inside["step"])
        super().take(block)

    def sides(self, block: Block) -> Sides:
        iterates, g = self.look_ahead.of(block), block.estimates
        self.note = f"the oracle proved p⁺ in {self.look_ahead.proved:,} of {self.rounds:,} rounds"
        return Sides(dot(iterates.ahead, g), dot(iterates.played, g), OUR_ERROR * dot(abs(iterates.ahead), abs(g)))


class _LocalNorms(OnIterates):
    """A bound in the dual norm at an unknown point between p_t and p⁺_t, which is bounded over that whole segment."""

    def requires(self) -> dict[str, bool]:
        ones = np.ones((1, self.learner.arms))
        curved = curvature_floor(self.learner.regularizer, ones, ones) > 0
        return super().requires() | {"a ψ whose curvature has a known diagonal floor": bool(curved.all())}

    def stability(self, iterates: Iterates) -> Array:
        """2η_t ‖ℓ̂_t‖*²."""
        g, floor = iterates.block.estimates, curvature_floor(self.learner.regularizer, iterates.played, iterates.ahead)
        return 2 * iterates.eta * dot(g, np.where(g == 0, 0.0, g / floor))


class Equation17(_LocalNorms):
    name = "erez-koren-eq-17"
    statement = "F⁺_t(p_t) − F⁺_t(p⁺_t) ≤ 2η_t ‖ℓ̂_t‖*², where p⁺_t minimises F⁺_t"
    source = "Erez and Koren, Eq. (17)"

    def sides(self, block: Block) -> Sides:
        iterates, learner = self.look_ahead.of(block), self.learner
        at_played, at_ahead = (
            np.hstack([iterates.totals * p, values(learner.regularizer, p) / iterates.eta, values(learner.fixed, p)])
            for p in (iterates.played, iterates.ahead)
        )
        left = (at_played - at_ahead).sum(axis=1, keepdims=True)
        return Sides(left, self.stability(iterates), OUR_ERROR * abs(at_ahead).sum(axis=1, keepdims=True))


class Theorem3(_LocalNorms):
    """The regret of FTRL against u = p⁺_T. That is the worst u, as the slack is ⟨L̂_T, u⟩ + R_T(u) plus a constant."""

    name = "erez-koren-theorem-3"
    statement = "Σ ℓ̂_t·(p_t − u) ≤ φ(u) − φ(p₁) + Σ (1/η_t − 1/η_{t−1})(ψ(u) − ψ(p_t)) + 2 Σ η_t ‖ℓ̂_t‖*², for all u"
    source = "Erez and Koren, Theorem 3 and Lemma 3"
    bounds_regret = True

    def sides(self, block: Block) -> Sides:
        iterates, psi, phi = self.look_ahead.of(block), self.learner.regularizer, self.learner.fixed
        p, u, weight = iterates.played, iterates.ahead, 1 / iterates.eta
        growth = weight - self.before("weight", weight, 0.0)
        penalty = np.where(growth == 0, 0.0, growth * values(psi, p)) + np.where(block.t == 1, values(phi, p), 0.0)
        at_u = values(phi, u) + weight * values(psi, u)
        left = self.summed("loss", dot(p, block.estimates)) - dot(u, iterates.totals)
        right = at_u + self.summed("right", self.stability(iterates) - penalty)
        return Sides(left, right, OUR_ERROR * (abs(at_u) + dot(abs(u), abs(iterates.totals))))
