"""The optimality conditions of steps at someone's answers, read backwards.

At the minimiser, ∇R(p) − ∇R(previous) + ℓ equals the multiplier λ on the free arms, is at least λ at a floor, and is at
most λ at a cap. Put a factor s before ℓ, and an answer shows which s and which λ it is optimal for. That needs only the
gradient, so it works for any term. Arrays have one row per step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR, AnswerComparison
from cvxbandits.check.stacks import Stack, likeness
from cvxbandits.precision import Precision
from cvxbandits.problem.domains import Box, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

EXACT = 1e-12  # the relative error of the fast engine
SAFETY = 2  # the tolerance was worked out at the truth, and is used at the answer


def allowance(comparison: AnswerComparison, precision: Precision, relative: Any) -> Array:
    """The tolerance, moved to the answers. Where it is `relative` to an entry, it scales with that entry."""
    given, truth, tolerance, _ = comparison
    printing = np.nan_to_num(precision.printing(given))
    share = np.clip((tolerance - printing) / np.maximum(abs(truth), 1e-300), precision.relative, MOST_ERROR)
    return SAFETY * np.where(relative, share * abs(given) + printing + precision.underflow, tolerance)


def is_readable(step: Step) -> bool:
    return isinstance(step.domain, Simplex | Box)


def _batches(steps: Sequence[Step]) -> Iterator[tuple[slice, Step]]:
    """Neighbours that differ only in their numbers become one step with a batch."""
    start, unsolved = 0, Solution(np.empty(0))
    for _, alike in groupby(steps, lambda step: likeness(step, unsolved)):
        group = list(alike)
        if len(group) > 1 and (stack := Stack(group[0].replaced(losses=group[0].losses[None]))).stackable:
            for step in group:
                stack.add(step, unsolved)
            yield slice(start, start + len(group)), stack.step
        else:
            yield from ((slice(row, row + 1), step) for row, step in enumerate(group, start))
        start += len(group)


class Conditions(NamedTuple):
    """`slopes` is ∇R(p) and `anchor` is ∇R(previous). `costs` holds the losses and the slopes of any fixed terms.

    An entry of p may be off by `allowed`, and so its slope by `slack`. `free`, `floored` and `capped` say which
    condition an arm must meet; one that is none of them shows nothing. `total` is NaN where there is no sum to meet.
    """

    p: Array
    truth: Array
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
    def of(step: Step, p: Array, truth: Array, allowed: Array) -> Conditions:
        """For one step, or a batch of separable ones. The rate divides the regularizer, and no fixed term."""
        regularizer, fixed = step.regularizer, step.fixed
        (lower, upper), steep = step.domain.bounds(step.arms), step.penalty.steep(step.arms)
        low, high = p <= lower + allowed, p >= upper - allowed
        point = np.where(steep & (abs(p) < allowed), allowed, p)
        anchor = regularizer.gradient(step.anchor(np.asarray)) if step.is_mirror else np.zeros(step.arms)
        slopes, hessian = regularizer.gradient(point), step.penalty.hessian(point)
        costs = step.losses if fixed is None else step.losses + fixed.gradient(point)
        slack = abs(hessian.dense()) @ allowed if hessian.outers else abs(hessian.diagonal) * allowed
        kinked = (lower < 0) & (abs(p) <= allowed)  # an l1 term has no one slope there
        silent = ~np.isfinite(anchor + costs) | kinked | (low & high)
        slack = slack + 1e-15 * (abs(slopes) + abs(anchor) + abs(costs))
        parts = (np.where(silent, 0.0, part) for part in (slopes, anchor, costs, slack))
        total = step.domain.total if isinstance(step.domain, Simplex) else np.nan
        outside = (p < lower - allowed) | (p > upper + allowed)
        states = (~low & ~high, low, high)
        columns = np.atleast_2d(p, truth, allowed, *parts, *(~silent & (state | outside) for state in states))
        return Conditions(*columns, np.full(len(columns[0]), total))  # type: ignore[call-arg]

    @staticmethod
    def along(
        steps: Sequence[Step], p: Sequence[Array], truth: Sequence[Array], allowed: Sequence[Array]
    ) -> Conditions:
        """For many steps. Those with fewer arms are filled up with arms that show nothing."""
        blocks = [
            Conditions.of(step, *(np.reshape(column[rows], step.losses.shape) for column in (p, truth, allowed)))
            for rows, step in _batches(steps)
        ]
        arms = max(step.arms for step in steps)

        def filled(x: Array) -> Array:
            return np.pad(x, [(0, 0), (0, arms - x.shape[1])]) if x.ndim > 1 and x.shape[1] < arms else x

        return Conditions(*(np.concatenate(list(map(filled, column))) for column in zip(*blocks, strict=True)))

    def at_truth(self, steps: Sequence[Step]) -> Conditions:
        """The conditions of the same steps at their minimisers."""
        truth = [row[: step.arms] for row, step in zip(self.truth, steps, strict=True)]
        return Conditions.along(steps, truth, truth, [EXACT * abs(row) for row in truth])

    def rows(self, kept: Any) -> Conditions:
        return Conditions(*(part[kept] for part in self))

    @property
    def inside(self) -> Array:
        """Is the answer finite and within its bounds? An entry that is not is marked in all three ways."""
        return np.isfinite(self.p).all(axis=1) & ~np.any(self.free & self.floored, axis=1)

    @property
    def sum_error(self) -> Array:
        """Relative to the total; 0 where rounding explains it or there is no sum."""
        error = np.nan_to_num(abs(self.p.sum(axis=1) - self.total))
        return np.where(error > self.allowed.sum(axis=1) / (2 * SAFETY), error / np.fmax(abs(self.total), 1e-300), 0.0)

    @property
    def shifted(self) -> Array:
        """Are the entries all off to one side, and optimal for another multiplier? One that is NaN gives NaN."""
        errors = self.p - self.truth
        one_sided = abs(errors.sum(axis=1)) >= 0.9 * abs(errors).sum(axis=1)
        return ~np.isnan(self.total) & (np.isnan(self.p).any(axis=1) | (one_sided & self.holds()))

    @property
    def evidence(self) -> Array:
        """The number of conditions that the multiplier leaves to be met. Arms that tie count as one."""
        order = np.argsort(np.where(self.free, self.p, np.inf), axis=1)
        p, allowed, free = (np.take_along_axis(part, order, axis=1) for part in (self.p, self.allowed, self.free))
        gaps = free[:, 1:] & (np.diff(p, axis=1) > 4 * allowed[:, 1:])
        return gaps.sum(axis=1) + (np.isnan(self.total) & self.free.any(axis=1))

    def centred(self, values: Array) -> tuple[Array, Array]:
        """The values less their mean over the free arms, in units of the slack, and that mean."""
        least = np.where(self.free, self.slack, np.inf).min(axis=1, keepdims=True)
        squares = np.where(self.free, least / self.slack, 0.0) ** 2
        mean = np.where(
            np.isnan(self.total), 0.0, np.vecdot(squares, np.where(self.free, values, 0.0)) / squares.sum(axis=1)
        )
        return np.where(self.free, (values - mean[:, None]) / self.slack, 0.0), mean

    def multiplier(self) -> Array:
        """The λ that the answers imply at the right rate."""
        return self.centred(self.slopes - self.anchor + self.costs)[1]

    def factor(self) -> tuple[Array, Array]:
        """The factor s on the rate that each answer implies, and how far rounding could move it."""
        (slopes, _), (costs, _) = self.centred(self.slopes - self.anchor), self.centred(self.costs)
        size = np.sqrt(np.vecdot(costs, costs))
        return np.where(size > 1, -np.vecdot(slopes, costs) / size**2, np.nan), np.sqrt(self.free.sum(axis=1)) / size

    def holds(self, factor: Any = 1.0) -> Array:
        """Is there a multiplier for which each answer is optimal, at this factor on the rate?"""
        levels = self.slopes - self.anchor + np.reshape(factor, (-1, 1)) * self.costs
        no_sum = np.isnan(self.total)  # the multiplier is then 0
        least = np.where(self.free | self.capped, levels - self.slack, -np.inf).max(axis=1)
        most = np.where(self.free | self.floored, levels + self.slack, np.inf).min(axis=1)
        return self.inside & np.where(no_sum, (least <= 0) & (most >= 0), least <= most)


class Mixtures(NamedTuple):
    """Played points p, each beside the learner's `own` point and the distribution that it explores with."""

    p: Array
    own: Array
    uniform: Array
    allowed: Array

    def _fitted(self, axis: Any) -> tuple[Array, Array, Array]:
        """The a and b of p = a·own + b·uniform, and whether each row is that."""
        p, own, uniform = (np.where(self.allowed > 0, x / np.maximum(self.allowed, 1e-100), 0.0) for x in self[:3])

        def along(x: Array, direction: Array) -> Array:
            return np.nan_to_num((x * direction).sum(axis, keepdims=True) / (direction**2).sum(axis, keepdims=True))

        across = own - along(own, uniform) * uniform
        a = np.where((across**2).sum(axis, keepdims=True) > 1, along(p, across), np.nan)
        b = along(p - np.nan_to_num(a) * own, uniform)
        return a[:, 0], b[:, 0], (abs(p - np.nan_to_num(a) * own - b * uniform) <= 1).all(axis=1)

    def by_row(self) -> tuple[Array, Array, Array]:
        return self._fitted(1)

    def in_common(self) -> tuple[float, float, bool]:
        a, b, holds = self._fitted((0, 1))
        return float(a[0]), float(b[0]), bool(holds.all())
