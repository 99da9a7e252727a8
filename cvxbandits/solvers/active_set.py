"""Witnesses for a step with straight slopes. With the right arms on their bounds, it is a linear system."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx, fmpq, fmpq_mat

from cvxbandits.balls import ZERO, around, balls, midpoints, product, rational, rationals
from cvxbandits.problem.domains import Ball, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Separable
from cvxbandits.proof.straight import NOUGHT, Lines, Planes, is_straight
from cvxbandits.solvers.roots import INFINITY, positive_root
from cvxbandits.validation import Array

MOST_ITERATIONS = 80
MOST_WEIGHTS = 50  # of a square on the simplex: each distinct weight lengthens the exact multiplier's denominator
ALL_AT_ONCE = 10  # iterations that move every misplaced arm, which can cycle. Later ones move only the first.
NEAR_BOUND = 1e-4  # of the largest entry: a conic solver leaves an arm about this far from the bound that holds it
ZERO_BITS = 2400  # enough for the square root of an error to round to 0


def applies(step: Step) -> bool:
    straight = all(map(is_straight, step.penalty.terms)) and step.log_previous is None
    return straight and not isinstance(step.domain, Polytope)


def has_lines(step: Step) -> bool:
    if not (applies(step) and step.is_coordinatewise):
        return False
    weights = [term.weight for term in step.penalty.terms if isinstance(term, Separable)]
    few = not isinstance(step.domain, Simplex) or all(np.size(w) == 1 or len(set(w)) <= MOST_WEIGHTS for w in weights)
    return few and bool(np.all(sum(each > 0 for each in weights)))


def _held(bounds: tuple[Array, Array], kinked: Any, start: Array) -> Array:
    """The bound or kink that each arm seems to be on, or NaN. At least one arm is free."""
    lower, upper = bounds
    nearest = np.where(start - lower < upper - start, lower, upper)
    nearest = np.where(kinked & (lower < 0) & (upper > 0) & (abs(start) < abs(start - nearest)), 0.0, nearest)
    room = np.where(lower < upper, abs(start - nearest), -1)
    return np.where((room > NEAR_BOUND * abs(start).max()) | (np.arange(len(room)) == room.argmax()), np.nan, nearest)


def along_lines(step: Step, start: Array) -> Array | None:
    """The exact minimiser without quadratic forms, by Newton's method on the multiplier."""
    lines = Lines(step)
    if not isinstance(step.domain, Simplex):
        return lines.minimiser(NOUGHT)
    held = _held(lines.bounds, lines.kinked, start)
    free = np.isnan(held)
    p = rationals(np.where(free, start, held))
    for _ in range(MOST_ITERATIONS):
        if not free.any():
            break
        costs = lines.costs + np.where(p < 0, -lines.kinks, lines.kinks) if lines.kinked else lines.costs
        compliances, spare = lines.compliances[free], rational(step.domain.total) - p[~free].sum()
        multiplier = (costs[free].dot(compliances) + spare) / compliances.sum()
        if (minimiser := lines.minimiser(multiplier)) is not None:
            return minimiser
        p = lines.answers(multiplier)
        free = (p != 0) | (lines.kinks == 0)
        free[lines.floored] &= p[lines.floored] > lines.lower
        free[lines.capped] &= p[lines.capped] < lines.upper
    return None


class ActiveSet:
    """The primal-dual active-set method for `Planes`. It remembers which arms are held, and the signs of the rest."""

    def __init__(self, planes: Planes, start: Array) -> None:
        self.planes, self.start, self.kinked = planes, start, planes.kinks > 0
        self.held = _held(planes.bounds, self.kinked, start)
        self.signs = np.where((start < 0) & (planes.bounds[0] < 0) | (planes.bounds[1] <= 0), -1, 1)

    def exact(self) -> tuple[Array, fmpq]:
        """The minimiser and its multiplier, if the method settles. A ball's radius is ignored."""
        planes = self.planes
        return self._settled(planes.matrix, planes.costs, planes.kinks, rationals)

    def on_sphere(self, bits: int) -> Iterator[tuple[Array, fmpq]]:
        """Points just inside a ball, with their multipliers. This sets the precision, so call it inside `precision`."""
        planes = self.planes
        assert isinstance(planes.domain, Ball)
        slopes = planes.costs + planes.matrix.dot(p := rationals(self.start)) + planes.kinks * self.signs
        radius, shrink = arb(planes.domain.radius), -arb(slopes.dot(p)) / arb(p.dot(p))
        for ctx.prec in (bits, 3 * bits, bits + ZERO_BITS, 2 * (bits + ZERO_BITS)):
            data = [midpoints(balls(part)) for part in (planes.matrix, planes.costs, planes.kinks)]

            def f(shrink: arb, data: list[Array] = data) -> tuple[arb, arb, int]:
                matrix = data[0] + np.diag(np.full(len(data[0]), shrink))
                self.point = p = self._settled(matrix, data[1], data[2], around)[0]
                free, square = np.isnan(self.held), p.dot(p)
                ratio = radius / square.sqrt()
                self.drift = np.full(len(p), ZERO)  # dp/dν
                self.drift[free], self.at = -_solved(matrix[np.ix_(free, free)], p[free]), shrink
                return ratio - 1, -ratio / square * p.dot(self.drift), 1

            shrink = positive_root(f, ZERO, INFINITY, shrink.mid())
            p = self.point + self.drift * (shrink - self.at)
            inside = radius / p.dot(p).sqrt() * (1 - arb(2) ** (16 - ctx.prec))
            yield planes.clipped(rationals(p * inside)), rational(shrink)

    def _settled(self, matrix: Array, costs: Array, kinks: Array, convert: Any) -> tuple[Array, Any]:
        held, signs, (lower, upper) = self.held, self.signs, self.planes.bounds
        on_simplex = isinstance(self.planes.domain, Simplex)
        for iteration in range(MOST_ITERATIONS + 4 * len(held)):
            free = np.isnan(held)
            p, multiplier = self._stationary(matrix, costs + kinks * signs, convert(np.where(free, 0.0, held)))
            # A free arm must stay between its bounds, and on its side of a kink. A held one must not want to leave.
            floor = np.where(self.kinked & (signs > 0), np.maximum(lower, 0), lower)
            cap = np.where(self.kinked & (signs < 0), np.minimum(upper, 0), upper)
            below, above = (
                free & np.isfinite(end) & ((p - convert(np.where(np.isfinite(end), end, 0.0))) * side > 0)
                for end, side in [(floor, -1), (cap, 1)]
            )
            slopes = np.zeros(len(p), dtype=object)
            slopes[~free] = costs[~free] + product(matrix[~free], p) - multiplier
            rises = (held < upper) & (slopes + np.where(held < 0, -kinks, kinks) < 0)
            falls = (held > lower) & (slopes + np.where(held > 0, kinks, -kinks) > 0)
            misplaced = np.flatnonzero(below | above | rises | falls)
            if not misplaced.size:
                break
            for j in misplaced[: None if iteration < ALL_AT_ONCE else 1]:
                if not free[j]:
                    signs[j], held[j] = 1 if held[j] > 0 or (held[j] == 0 and rises[j]) else -1, np.nan
                else:
                    held[j] = floor[j] if below[j] else cap[j]
            if on_simplex and not np.isnan(held).any():  # the cheapest arm that can make up the total is let go
                side = 1 if held.sum() < self.planes.domain.total else -1  # type: ignore[attr-defined]
                if not (movable := np.flatnonzero(held < upper if side > 0 else held > lower)).size:
                    break
                j = min(movable, key=lambda j: (costs[j] + matrix[j].dot(convert(held))) * side)
                signs[j], held[j] = np.sign(held[j]) or side, np.nan
        return p, multiplier

    def _stationary(self, matrix: Array, costs: Array, p: Array) -> tuple[Array, Any]:
        """p with the values that give its free arms one slope, and that slope."""
        free, domain = np.isnan(self.held), self.planes.domain
        system, right = matrix[np.ix_(free, free)], -costs[free] - matrix[np.ix_(free, ~free)].dot(p[~free])
        if not isinstance(domain, Simplex):
            p[free] = _solved(system, right)
            return p, NOUGHT
        ones = np.ones((len(right), 1), dtype=object)
        system = np.block([[system, -ones], [ones.T, np.zeros((1, 1), dtype=object)]])
        *p[free], multiplier = _solved(system, np.append(right, rational(domain.total) - p.sum()))
        return p, multiplier


def _solved(matrix: Array, right: Array) -> Array:
    if not right.size:
        return right
    if isinstance(right[0], fmpq):
        return np.array(fmpq_mat(matrix.tolist()).solve(fmpq_mat(right[:, None].tolist())).entries())
    return np.array(arb_mat(matrix.tolist()).solve(arb_mat(right[:, None].tolist()), algorithm="approx").entries())
