"""The dual certificate, for smooth terms that act on each arm alone. docs/proofs.md has the argument.

Each arm answers multipliers y with the point at which its slope is its price, (Aᵀy)_j. If the answers satisfy Ax = b,
they are the minimiser. Krawczyk's test shows that they do for some y next to the witness.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.problem.domains import Ball
from cvxbandits.problem.region import region_of
from cvxbandits.problem.step import Step
from cvxbandits.proof.equations import Equations, as_matrix, inverse
from cvxbandits.validation import Array

PLUS_MINUS = arb(0, 1)
ROUNDING = 2.0**-51  # of each operation in doubles, four times over
TINY = 1e-100  # beside this, underflow is nothing, as long as the entries of A are between TINY and 1/TINY


class Witness(NamedTuple):
    """A claim that each variable is within `reach` of x, or of its floor if `side` is 1, or its cap if that is −1."""

    side: Array
    x: Array
    reach: Array


def applies(step: Step) -> bool:
    smooth = all(term.acts_by_arm(step.arms) and not term.kinked for term in step.penalty.terms)
    return smooth and not isinstance(step.domain, Ball)


class Answers:
    """The answers near a witness: base + compliances∘(prices − slopes), for some compliances in these balls.

    A variable that is not fixed is `held` by a bound, or is a `free` arm, or is the slack of a `loose` inequality.
    The `moving` rows are those whose multipliers are left to be found.
    """

    def __init__(self, step: Step, equations: Equations, witness: Witness) -> None:
        assert applies(step)
        self.step, self.equations, self.side, self.reach = step, equations, witness.side, abs(witness.reach)
        self.held, self.free = (self.side != 0) & ~equations.fixed, (self.side == 0) & ~equations.fixed
        self.loose = self.free.copy()
        self.loose[: step.arms] = self.free[step.arms :] = False
        self.loose_rows = equations.rows_with(self.loose)
        self.moving = (equations.rows_with(self.free) > 0) & (self.loose_rows == 0)
        self.off_bound = self.held.copy()
        self.off_bound[self.held] = ~(self.reach[self.held] == ZERO)
        self.box = witness.x + self.reach * PLUS_MINUS
        self._linearise_arms(self._place(witness.x))
        self._linearise_rows()

    def _place(self, x: Array) -> Array:
        """Set each variable's `base`, and return the point at which its slope is taken."""
        _, _, lower, upper = self.equations.balls
        self.base = np.where(self.free, x, np.where(self.side < 0, upper, lower))
        point = self.base.copy()
        for j in self.off_bound.nonzero()[0]:
            point[j] += self.reach[j] * int(self.side[j])
            self.base[j] = self.base[j].union(point[j])
        return point

    def _linearise_arms(self, point: Array) -> None:
        """Each variable's slope at its point, and each free arm's compliance 1/f″ all over its box."""
        step, arms = self.step, self.step.arms
        self.slopes, self.compliances = np.full((2, len(point)), ZERO)
        self.slopes[:arms] = step.linear_costs(balls) + step.penalty.gradient(point[:arms])
        self.slopes[self.equations.fixed] = ZERO
        self.compliances[self.free] = 1 / step.penalty.hessian(self.box[:arms]).diagonal[self.free[:arms]]

    def _linearise_rows(self) -> None:
        """In doubles, the `jacobian` of the excess. Each row is divided by its scale, so that nothing underflows."""
        equations, kept = self.equations, self.moving[self.equations.rows]
        rows, columns, self.entries = equations.rows[kept], equations.columns[kept], equations.rounded_entries[kept]
        rows, count = self.moving.cumsum()[rows] - 1, int(np.count_nonzero(self.moving))
        np.add.at(scales := np.full(count, ZERO), rows, compliances := self.compliances[columns])
        self.scales = midpoints(scales)
        weighted = (compliances / self.scales[rows]).astype(float) * self.entries
        self.matrix = as_matrix(self.entries, rows, columns, (count, len(self.free)))
        self.weighted = as_matrix(weighted, rows, columns, self.matrix.shape)
        self.jacobian = self.weighted @ self.matrix.T
        self.inverse = inverse(self.jacobian)

    def pulls(self, y: Array) -> Array:
        """Each price less its slope. A loose inequality has the multiplier 0."""
        return self.equations.prices(np.where(self.loose_rows, ZERO, y)) - self.slopes

    def excess(self, pulls: Array) -> Array:
        """Ax − b at the answers, in the moving rows, divided by their scales."""
        return self.equations.excess(self.base + pulls * self.compliances)[self.moving] / self.scales

    def enclose(self, y: Array) -> Array | None:
        """Balls that hold every minimiser, if the multipliers are next to y and the witness's claim is true."""
        free, held, pulls = self.free, self.held, self.pulls(y)
        if not (self._is_inside() and self._still_rows_hold()) or (radii := self._radii(self.excess(pulls))) is None:
            return None
        pulls = pulls + balls(2 * (radii @ abs(self.matrix))) * PLUS_MINUS  # the 2 covers rounding
        moves = pulls * self.compliances
        if not (abs(moves[free]) < self.reach[free]).all():
            return None
        if not (pulls[held] * balls(self.side[held]) < ZERO).all():
            return None
        return self._with_slacks(self.base + moves)

    def _is_inside(self) -> bool:
        """The other arms have slopes only where the terms are finite, but a fixed arm needs a test of its own.

        Its margins must be positive, since a logarithm is infinite at 0.
        """
        (_, _, lower, upper), free = self.equations.balls, self.free
        tapes = region_of(self.step).tapes if np.count_nonzero(self.equations.fixed) else []
        in_domain = all(margin > 0 for tape in tapes for margin in tape.curved_margins(self.base))
        between = (lower[free] < self.box[free]) & (self.box[free] < upper[free])
        return in_domain and bool(between.all()) and all(map(arb.is_finite, self.base))

    def _still_rows_hold(self) -> bool:
        """A row of held variables alone must hold exactly, with each of them on its bound."""
        if not np.count_nonzero(still := ~self.moving & (self.loose_rows == 0)):
            return True
        equations, (floors, caps) = self.equations, self.equations.exact_bounds
        bounds = np.where(self.side < 0, caps, floors)
        used, table = np.flatnonzero(bounds), equations.table[still]
        on_bounds = not equations.rows_with(self.off_bound)[still].any()
        return on_bounds and bool((table[:, used].dot(bounds[used]) == table[:, -1]).all())

    def _radii(self, excess: Array) -> Array | None:
        """Krawczyk's test: |C| |excess| + |I − CJ| radii < radii, for C the `inverse` and every Jacobian J."""
        if not (abs(np.log(abs(self.entries))) < -np.log(TINY)).all():
            return None
        compliances, entries, weighted = self.compliances[self.free], abs(self.matrix), abs(self.weighted)
        spread = (_radius(compliances) / compliances).astype(float).max(initial=0)
        doubt = 2 * spread + ROUNDING * sum(entries.shape, 8)  # of each product in the Jacobian, relative to it
        sizes, miss = abs(self.inverse), abs(np.eye(len(excess)) - self.inverse @ self.jacobian)

        def contracted(radii: Array) -> Array:
            return miss @ radii + sizes @ (doubt * (weighted @ (radii @ entries)) + TINY * radii.sum())

        step = sizes @ (_size(excess).astype(float) + TINY) + TINY
        radii = 8 * (step + 8 * contracted(step))  # a guess
        return radii if (2 * (step + contracted(radii)) < radii).all() else None  # the 2 covers rounding

    def _with_slacks(self, x: Array) -> Array | None:
        """Each loose slack must have a row to itself, and take from it a value that is not negative."""
        equations = self.equations
        if not np.count_nonzero(self.loose):
            return x
        own = self.loose[equations.columns]
        rows, slacks = equations.rows[own], equations.columns[own]
        if self.loose_rows.max() > 1 or not np.array_equal(np.sort(slacks), self.loose.nonzero()[0]):
            return None
        x[slacks] = -equations.excess(x)[rows] / equations.balls.entries[own]
        return x if (x[slacks] >= ZERO).all() else None


_radius: Any = np.frompyfunc(arb.rad, 1, 1)
_size: Any = np.frompyfunc(arb.abs_upper, 1, 1)
