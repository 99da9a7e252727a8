"""Erez and Koren's lemmas about their Algorithm 1. Each is measured for every choice of the best arm i*."""

import dataclasses
import math
from weakref import WeakKeyDictionary

import numpy as np

from cvxbandits.learners.tsallis_shannon import PAPER_RATE, paper_alpha
from cvxbandits.limits import MAX_CLIQUES_BY_ARMS
from cvxbandits.problem.terms import CliqueTerm
from cvxbandits.theory.block import LEAST_CHANCE, Block, dot
from cvxbandits.theory.ftrl import OnIterates
from cvxbandits.theory.inequality import IN_PLACE_OF_ZERO, ONE_PATH, Sides, compared
from cvxbandits.theory.iterates import Iterates, values
from cvxbandits.theory.perspective import least_curvature
from cvxbandits.theory.results import Curve, InequalityResult
from cvxbandits.validation import Array, numbers, require, within

EVERY_ROUND_BUDGET = 20_000  # rounds × cliques × arms
TYPED_ALPHA = 1e-6  # relative: a file may give the paper's α to seven digits
SMALL_ENOUGH = f"cliques × arms of at most {MAX_CLIQUES_BY_ARMS:,}"
ENOUGH_BARRIER, ENOUGH_ALPHA = "β ≥ 9", "α ≥ 2(ln²(1/γ) + 1)"
_EXPECTATIONS: WeakKeyDictionary[Iterates, tuple[Array, Array]] = WeakKeyDictionary()  # both forms of Lemma 5 use them


def roots_outside(partition: CliqueTerm, p: Array) -> Array:
    """Σ_{k≠k*} √p(V_k), for each i*."""
    roots = np.sqrt(partition.masses(p))
    return np.maximum(roots.sum(axis=-1, keepdims=True) - roots, 0)[..., partition.clique_of]


def root_inside(partition: CliqueTerm, p: Array) -> Array:
    """√p(V_{k*} ∖ i*), for each i*."""
    return np.sqrt(np.maximum(partition.masses(p)[..., partition.clique_of] - p, 0))


def theorem_2_terms(partition: CliqueTerm, p: Array, ahead: Array, t: Array, log_size: float, printed: bool) -> Array:
    """Each round's share of Eq. (13), for each i*. The repair of Lemma 5 adds 16 to the factor 2 ln NT."""
    repair = 0 if printed else 16
    inside = (2 * log_size + repair) * root_inside(partition, p) + 16 * root_inside(partition, ahead)
    return (6 * log_size**2 * roots_outside(partition, p) + inside) / np.sqrt(t)


class _OnCliques(OnIterates):
    def enough_alpha(self) -> bool:
        return self.learner.gamma > 0 and self.learner.alpha >= paper_alpha(self.learner.gamma) * (1 - TYPED_ALPHA)

    def small_enough(self) -> bool:
        return len(self.learner.cliques) * self.learner.arms <= MAX_CLIQUES_BY_ARMS


class Floor(_OnCliques):
    name = "erez-koren-floor"
    statement = "γ ≤ p_t(i), which Lemmas 2 and 4 rest on"
    source = "Erez and Koren, Algorithm 1"

    def sides(self, block: Block) -> Sides:
        return Sides(self.learner.gamma, block.p, block.p_error)


class Lemma2(_OnCliques):
    name = "erez-koren-lemma-2"
    statement = "½ ≤ the largest m with ∇²Ψ(p_t) ⪰ m·diag(1/(p_i √p(V_k)))"
    source = "Erez and Koren, Lemma 2"

    def assumes(self) -> dict[str, bool]:
        return {ENOUGH_ALPHA: self.enough_alpha()}

    def sides(self, block: Block) -> Sides:
        p = np.maximum(self.look_ahead.of(block).played, IN_PLACE_OF_ZERO)
        return Sides(0.5, least_curvature(self.learner.regularizer, p))


class Lemma7(_OnCliques):
    name = "erez-koren-lemma-7"
    statement = "p⁺_t(V_k)/p_t(V_k) ≤ 7/3"
    source = "Erez and Koren, Lemma 7"

    def assumes(self) -> dict[str, bool]:
        return {ENOUGH_BARRIER: self.learner.beta >= 9}

    def sides(self, block: Block) -> Sides:
        iterates, masses = self.look_ahead.of(block), self.learner.regularizer.masses
        return Sides(masses(iterates.ahead) / np.maximum(masses(iterates.played), IN_PLACE_OF_ZERO), 7 / 3)


class Lemma4(_OnCliques):
    """The penalty term, against the point pᵞ that has γ on every arm but i*."""

    name = "erez-koren-lemma-4"
    statement = (
        "Φ(pᵞ) − Φ(p₁) + Σ (√t − √(t − 1))(Ψ(pᵞ) − Ψ(p_t)) "
        "≤ 9KL + 5L² Σ Σ_{k≠k*} √(p_t(V_k)/t) + 2L Σ √(p_t(V_{k*} ∖ i*)/t), with L = ln(1/γ)"
    )
    source = "Erez and Koren, Lemma 4"
    bounds_regret = True
    _at_corners: list[Array] | None = None

    def requires(self) -> dict[str, bool]:
        return super().requires() | {"γ > 0": self.learner.gamma > 0, SMALL_ENOUGH: self.small_enough()}

    def assumes(self) -> dict[str, bool]:
        learner = self.learner
        return {
            "α ≤ 2(ln²(1/γ) + 1)": not learner.gamma or learner.alpha <= paper_alpha(learner.gamma) * (1 + TYPED_ALPHA),
            "β ≤ 9": learner.beta <= 9,
            "γ ≤ 1/e": learner.gamma <= 1 / math.e,
            "η_t = 1/√t": learner.eta == PAPER_RATE,
        }

    def sides(self, block: Block) -> Sides:
        learner, iterates = self.learner, self.look_ahead.of(block)
        psi, phi, p, log = learner.regularizer, learner.fixed, iterates.played, -math.log(learner.gamma)
        if self._at_corners is None:  # the value at pᵞ depends only on the clique of i*
            corners = np.full((len(psi.cliques), learner.arms), learner.gamma)
            corners[np.arange(len(corners)), psi.order[psi.starts[:-1]]] += 1 - learner.arms * learner.gamma
            self._at_corners = [term.value(corners)[psi.clique_of] for term in (psi, phi)]
        weight = 1 / iterates.eta
        penalty = (weight - self.before("weight", weight, 0.0)) * (self._at_corners[0] - values(psi, p))
        left = self.summed("left", penalty + np.where(block.t == 1, self._at_corners[1] - values(phi, p), 0.0))
        terms = (5 * log**2 * roots_outside(psi, p) + 2 * log * root_inside(psi, p)) / np.sqrt(block.t)
        return Sides(left, 9 * len(psi.cliques) * log + self.summed("right", terms))


class Lemma5(_OnCliques):
    """The stability term, by its exact expectation over the clique of the next arm.

    The norm is Lemma 2's diagonal one, which is the larger and the one that the proof bounds, at the
    worst of p_t, p⁺_t and their midpoint. The lemma holds for any losses, so an unseen one counts as 1.
    """

    name = "erez-koren-lemma-5"
    statement = "E_t ‖ℓ̂_t − ℓ_t(i*)·1‖*² ≤ 56 Σ_{k≠k*} √p_t(V_k) + 8 √E_t p⁺_t(V_{k*} ∖ i*) + 8 √p_t(V_{k*} ∖ i*)"
    source = "Erez and Koren, Lemma 5, with the term that its proof drops"
    repair = 8  # the factor of that term

    def requires(self) -> dict[str, bool]:
        return super().requires() | {SMALL_ENOUGH: self.small_enough()}

    def assumes(self) -> dict[str, bool]:
        return {ENOUGH_ALPHA: self.enough_alpha(), ENOUGH_BARRIER: self.learner.beta >= 9}

    def measured_rows(self, block: Block) -> Array:
        """The first rounds, and a sample of the later ones, since a round costs one solve for each clique."""
        cliques, t = len(self.learner.cliques), block.t[:, 0]
        first, stride = max(EVERY_ROUND_BUDGET // (cliques * self.learner.arms), 1), 4 * cliques
        if t[-1] > first and self.small_enough():
            self.note = f"after round {first:,}, measured in one round of {stride:,}"
        return np.flatnonzero((t <= first) | (t % stride == 0))

    def sides(self, block: Block) -> Sides:
        iterates, psi, rows = self.look_ahead.of(block), self.learner.regularizer, self.measured_rows(block)
        if iterates not in _EXPECTATIONS:
            _EXPECTATIONS[iterates] = self._expectations(iterates, rows)
        p, (left, mean_ahead) = iterates.played[rows], _EXPECTATIONS[iterates]
        right = 56 * roots_outside(psi, p) + 8 * root_inside(psi, mean_ahead) + self.repair * root_inside(psi, p)
        return Sides(left, right)

    def _expectations(self, iterates: Iterates, rows: Array) -> tuple[Array, Array]:
        """The left side for each i*, and E_t p⁺_t."""
        psi, p = self.learner.regularizer, iterates.played[rows]
        losses = np.nan_to_num(iterates.block.losses[rows], nan=1.0)
        left, mean_ahead = np.zeros(p.shape), np.zeros(p.shape)
        for k, chance in enumerate(psi.masses(p).T[:, :, None]):
            g = np.where((psi.clique_of == k) & (chance > LEAST_CHANCE), losses / chance, 0.0)
            ahead = iterates.minimisers(iterates.earlier[rows] + g, rows)
            norms = []
            for between in (p, (p + ahead) / 2, ahead):
                w = 2 * between * np.sqrt(psi.masses(between))[:, psi.clique_of]
                norms.append(dot(w, g * g) - 2 * losses * dot(w, g) + losses**2 * w.sum(axis=1, keepdims=True))
            left += chance * np.max(norms, axis=0)
            mean_ahead += chance * ahead
        return left, mean_ahead


class Lemma5AsPrinted(Lemma5):
    """Lemma 5 without the repair. Its proof has a gap, so it can be `exceeded`, but is never called violated."""

    name = "erez-koren-lemma-5-printed"
    statement = "E_t ‖ℓ̂_t − ℓ_t(i*)·1‖*² ≤ 56 Σ_{k≠k*} √p_t(V_k) + 8 √E_t p⁺_t(V_{k*} ∖ i*)"
    source = "Erez and Koren, Lemma 5, as printed"
    repair = 0

    def assumes(self) -> dict[str, bool]:
        return super().assumes() | {"a proof that does without the dropped term": False}


class Lemma9(_OnCliques):
    """What the floor γ costs on the true losses. It holds for any, so an unseen one counts as 1."""

    name = "erez-koren-lemma-9"
    statement = "(pᵞ − e_{i*})·Σ ℓ_t ≤ γTN"
    source = "Erez and Koren, Lemma 9"

    def sides(self, block: Block) -> Sides:
        totals = self.summed("losses", np.nan_to_num(block.losses, nan=1.0))
        return _price_of_floor(totals, block.t, self.learner.gamma)


def _price_of_floor(totals: Array, rounds: Array | int, gamma: float) -> Sides:
    arms = totals.shape[-1]
    return Sides(gamma * (totals.sum(axis=-1, keepdims=True) - arms * totals), gamma * rounds * arms)


def lemma_9(losses: object, gamma: float) -> InequalityResult:
    """Measure Lemma 9 of Erez and Koren, the price of the floor on p, for a table with one row of losses per round."""
    table = np.atleast_2d(numbers(losses, "losses"))
    require(np.array(table.ndim == 2 and table.size > 0), np.array(table.ndim), "losses", "a table, with 2 axes")
    sides = _price_of_floor(table.sum(axis=0), len(table), within(gamma, "gamma", 0, 1 / table.shape[1]))
    unmet = () if 0 <= table.min() <= table.max() <= 1 else ("losses in [0, 1]",)
    return compared(Lemma9.name, Lemma9.statement, Lemma9.source, sides, unmet)


class Theorem2(_OnCliques):
    """A value only, with this run's p_t and p⁺_t in place of their means."""

    name = "erez-koren-theorem-2"
    statement = "Pseudo-regret ≤ 1 + Eq. (13), with the term that Lemma 5 drops"
    source = "Erez and Koren, Theorem 2"
    bounds_regret = True

    def requires(self) -> dict[str, bool]:
        return super().requires() | {"γ > 0": self.learner.gamma > 0}

    def assumes(self) -> dict[str, bool]:
        return {ONE_PATH: False} | self.learner.assumptions(self.learner.horizon or max(self.rounds, 1))

    def sides(self, block: Block) -> Sides:
        iterates, psi, log = self.look_ahead.of(block), self.learner.regularizer, -math.log(self.learner.gamma)
        terms = theorem_2_terms(psi, iterates.played, iterates.ahead, block.t, log, printed=False)
        return Sides(0.0, 1 + 9 * len(psi.cliques) * log + self.summed("right", terms))

    def result(self) -> InequalityResult:
        measured = super().result()
        return dataclasses.replace(measured, left=None, right=None, round=None, allowance=None, curve=Curve())
