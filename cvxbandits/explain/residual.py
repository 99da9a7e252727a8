"""The optimality conditions of steps at someone's answers, read backwards.

At the minimiser, ∇R(p) − ∇R(previous) + ℓ equals the multiplier λ on the free arms, is at least λ at a floor, and is at
most λ at a cap. What is left of that at another answer is its *residual*. It shows which losses, which rate or which λ
the answer is optimal for. That needs only the gradient, so it works for any term. Arrays have one row per step.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR, Comparison
from cvxbandits.check.tolerance import Rounding
from cvxbandits.precision import TINY
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

MOVED = 2  # the tolerance was worked out at the truth, and is used at the answer


def allowance(comparison: Comparison, rounding: Rounding, relative: Any) -> Array:
    """The tolerance, moved to the answers. Where it is `relative` to an entry, it scales with that entry."""
    given, truth, tolerance, _ = comparison
    kind, printing = rounding.arithmetic, rounding.error("p", given)
    share = np.clip((tolerance - printing) / np.maximum(abs(truth), TINY), kind.relative, MOST_ERROR)
    return MOVED * np.where(relative, share * abs(given) + printing + kind.underflow, tolerance)


def is_readable(step: Step) -> bool:
    return step.domain.coordinatewise


def stacked(rows: Iterable[Any]) -> Array:
    """Rows of any lengths, filled up with zeros."""
    rows = list(rows)
    width = max(map(np.size, rows))
    return np.array([row if np.size(row) == width else np.pad(row, (0, width - len(row))) for row in rows])


class Conditions(NamedTuple):
    """`slopes` is ∇R(p) and `anchor` is ∇R(previous). `costs` holds the losses and the slopes of any fixed terms.

    An entry of p may be off by `allowed`, and so its slope by `slack`. `free`, `floored` and `capped` say which
    condition an arm must meet; one that is none of them shows nothing. `total` is NaN where there is no sum to meet.
    """

    p: Array
    allowed: Array
    slopes: Array
    anchor: Array
    costs: Array
    slack: Array
    free: Array
    floored: Array
    capped: Array
    total: Array

    @staticmethod
    def along(steps: Iterable[Step], p: Iterable[Array], allowed: Iterable[Array]) -> Conditions:
        """The rate divides each step's regularizer, and no fixed term."""
        rows = [_conditions(*each) for each in zip(steps, p, allowed, strict=True)]
        return Conditions(*map(stacked, zip(*rows, strict=True)))

    def rows(self, kept: Any) -> Conditions:
        return Conditions(*(part[kept] for part in self))

    @property
    def residual(self) -> Array:
        return self.slopes - self.anchor + self.costs

    @property
    def has_sum(self) -> Array:
        return ~np.isnan(self.total)

    @property
    def inside(self) -> Array:
        """Is the answer finite and within its bounds? An entry that is not is marked in all three ways."""
        return np.isfinite(self.p).all(axis=1) & ~np.any(self.free & self.floored, axis=1)

    @property
    def sum_error(self) -> Array:
        """Relative to the total; 0 where rounding explains it or there is no sum."""
        error = np.nan_to_num(abs(self.p.sum(axis=1) - self.total))
        return np.where(error > self.allowed.sum(axis=1) / (2 * MOVED), error / np.fmax(abs(self.total), TINY), 0.0)

    @property
    def evidence(self) -> Array:
        """The number of conditions that the multiplier leaves to be met. Arms that tie count as one."""
        order = np.argsort(np.where(self.free, self.p, np.inf), axis=1)
        p, allowed, free = (np.take_along_axis(part, order, axis=1) for part in (self.p, self.allowed, self.free))
        gaps = free[:, 1:] & (np.diff(p, axis=1) > 4 * allowed[:, 1:])
        return gaps.sum(axis=1) + (~self.has_sum & self.free.any(axis=1))

    def multiplier(self, values: Array) -> Array:
        """For each row, the constant that is nearest to its values at the free arms, or 0 if it has no sum to meet."""
        least = np.where(self.free, self.slack, np.inf).min(axis=1, keepdims=True)
        squares = np.where(self.free, least / self.slack, 0.0) ** 2
        return np.where(self.has_sum, np.vecdot(squares, np.where(self.free, values, 0.0)) / squares.sum(axis=1), 0.0)

    def centred(self, values: Array) -> Array:
        """The values less what a multiplier explains, in units of the slack."""
        return np.where(self.free, (values - self.multiplier(values)[:, None]) / self.slack, 0.0)

    def factor(self) -> tuple[Array, Array]:
        """The factor on the rate that each answer implies, and how far rounding could move it."""
        slopes, costs = self.centred(self.slopes - self.anchor), self.centred(self.costs)
        size = np.sqrt(np.vecdot(costs, costs))
        return np.where(size > 1, -np.vecdot(slopes, costs) / size**2, np.nan), np.sqrt(self.free.sum(axis=1)) / size

    def holds(self, factor: Any = 1.0) -> Array:
        """Is there a multiplier for which each answer is optimal, at this factor on the rate?"""
        levels = self.slopes - self.anchor + np.reshape(factor, (-1, 1)) * self.costs
        least = np.where(self.free | self.capped, levels - self.slack, -np.inf).max(axis=1)
        most = np.where(self.free | self.floored, levels + self.slack, np.inf).min(axis=1)
        return self.inside & np.where(self.has_sum, least <= most, (least <= 0) & (most >= 0))


def _conditions(step: Step, p: Array, allowed: Array) -> tuple[Any, ...]:
    regularizer, fixed, penalty = step.regularizer, step.fixed, step.penalty
    (lower, upper), steep = step.domain.bounds(step.arms), penalty.steep(step.arms)
    low, high = p <= lower + allowed, p >= upper - allowed
    point = np.where(steep & (abs(p) < allowed), allowed, p)
    anchor = regularizer.gradient(step.anchor(np.asarray)) if step.is_mirror else np.zeros(step.arms)
    slopes, hessian = regularizer.gradient(point), penalty.hessian(point)
    costs = step.losses if fixed is None else step.losses + fixed.gradient(point)
    slack = abs(hessian.dense()) @ allowed if hessian.outers else abs(hessian.diagonal) * allowed
    slack = slack + 1e-15 * (abs(slopes) + abs(anchor) + abs(costs))
    kinked = (lower < 0) & (abs(p) <= allowed) & any(term.kinked for term in penalty.terms)  # it has no one slope there
    silent = ~np.isfinite(anchor + costs) | kinked | (low & high)
    if step.domain.is_ball:  # on its boundary, any multiple of p may have been added to the costs
        silent |= np.linalg.norm(abs(p) + allowed) >= step.domain.radius
    outside = (p < lower - allowed) | (p > upper + allowed)
    return (
        p,
        allowed,
        *(np.where(silent, 0.0, part) for part in (slopes, anchor, costs, slack)),
        *(~silent & (state | outside) for state in (~low & ~high, low, high)),
        step.domain.total if step.domain.is_simplex else np.nan,
    )
