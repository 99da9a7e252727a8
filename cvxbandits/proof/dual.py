"""The dual certificate, for smooth terms that act on each arm alone, on any polyhedron. docs/proofs.md has the argument.

Each arm answers multipliers y with the point at which its slope is its price, (Aᵀy)_j. If the answers satisfy Ax = b,
they are the minimiser. Krawczyk's test shows that they do for some y next to the witness.
"""

from typing import NamedTuple

import numpy as np
from flint import arb
from scipy import sparse

from cvxbandits.problem.balls import ZERO, balls, midpoints, rationals
from cvxbandits.problem.domains import Ball
from cvxbandits.problem.step import Step
from cvxbandits.proof.equations import Equations, as_matrix
from cvxbandits.validation import Array

PLUS_MINUS = arb(0, 1)
ROUNDING = 2.0**-51  # of each operation in doubles, four times over
TINY = 1e-100  # beside this, underflow is nothing, as long as the entries of A are between TINY and 1/TINY
_radii, _sizes = np.frompyfunc(arb.rad, 1, 1), np.frompyfunc(arb.abs_upper, 1, 1)


class Witness(NamedTuple):
    """A claim that each variable is within `reach` of x, or of its floor if `side` is 1, or its cap if that is −1."""

    side: Array
    x: Array
    reach: Array


def applies(step: Step) -> bool:
    smooth = all(term.acts_by_arm(step.arms) and not term.kinked for term in step.penalty.terms)
    return smooth and not isinstance(step.domain, Ball)


class Answers:
    """The arms' answers near a witness, as linear functions of the multipliers with slopes in balls.

    A variable is `held` by a bound, or is a `free` arm, or is the slack of an inequality that is `loose`.
    The `moving` rows are those whose excess depends on the multipliers.
    """

    def __init__(self, step: Step, equations: Equations, witness: Witness) -> None:
        assert applies(step)
        self.equations, self.side, self.reach = equations, witness.side, abs(witness.reach)
        self.held = (self.side != 0) & ~equations.fixed
        self.free = (self.side == 0) & ~equations.fixed
        self.off_bound = self.held.copy()
        self.off_bound[self.held] = ~(self.reach[self.held] == ZERO)
        self.loose = self.free.copy()
        self.loose[: step.arms] = self.free[step.arms :] = False
        self.loose_rows = equations.rows_with(self.loose)
        self.moving = (equations.rows_with(self.free) > 0) & (self.loose_rows == 0)
        self._place(step, witness.x)
        self._linearise()

    def _place(self, step: Step, x: Array) -> None:
        """Each variable's slope at its point, and each free arm's compliance 1/f″ over its `box`."""
        _, _, lower, upper = self.equations.balls
        arms, free, held = step.arms, self.free, self.held
        self.base = np.where(free, x, np.where(self.loose, ZERO, np.where(self.side < 0, upper, lower)))
        point = self.base.copy()
        if (near := np.flatnonzero(self.off_bound)).size:
            point[near] += self.reach[near] * self.side[near].astype(object)
            self.base[near] = list(map(arb.union, self.base[near], point[near]))
        self.box = x + self.reach * PLUS_MINUS
        self.slopes, self.compliances = np.full((2, len(x)), ZERO)
        self.slopes[:arms] = step.linear_costs(balls) + step.penalty.gradient(point[:arms])
        self.slopes[~(free | held)] = ZERO
        self.compliances[free] = 1 / step.penalty.hessian(self.box[:arms]).diagonal[free[:arms]]

    def _linearise(self) -> None:
        """In doubles: the Jacobian of the scaled excess is `weighted` Aᵀ, and `inverse` is near its inverse."""
        equations, self.scales = self.equations, np.full(len(self.moving), ZERO)
        kept = self.moving[equations.rows]
        rows, columns, self.entries = equations.rows[kept], equations.columns[kept], equations.rounded_entries[kept]
        np.add.at(self.scales, rows, compliances := self.compliances[columns])
        self.scales = midpoints(self.scales)
        weighted = (compliances / self.scales[rows]).astype(float) * self.entries
        places = (self.moving.cumsum() - 1)[rows], columns, (int(self.moving.sum()), len(self.free))
        self.matrix, self.weighted = as_matrix(self.entries, *places), as_matrix(weighted, *places)
        self.jacobian = self.weighted @ self.matrix.T
        try:
            self.inverse = np.linalg.inv(self.jacobian.toarray() if sparse.issparse(self.jacobian) else self.jacobian)
        except np.linalg.LinAlgError:
            self.inverse = np.full(self.jacobian.shape, np.nan)

    def pulls(self, y: Array) -> Array:
        """Each price less its slope. A loose inequality has the multiplier 0."""
        return self.equations.prices(np.where(self.loose_rows, ZERO, y)) - self.slopes

    def excess(self, pulls: Array) -> Array:
        """Ax − b at the answers, in the moving rows, and scaled so that doubles can hold it."""
        return self.equations.excess(self.base + pulls * self.compliances)[self.moving] / self.scales[self.moving]

    def enclose(self, y: Array) -> Array | None:
        """Balls that hold every minimiser, if the multipliers are next to y and the witness's claim is true."""
        _, _, lower, upper = self.equations.balls
        free, held, box = self.free, self.held, self.box[self.free]
        if not ((lower[free] < box) & (box < upper[free]) & (self.compliances[free] > ZERO)).all():
            return None
        if (radii := self._radii(self.excess(pulls := self.pulls(y)))) is None:
            return None
        pulls = pulls + balls(2 * (radii @ abs(self.matrix))) * PLUS_MINUS  # the 2 covers rounding
        moves = pulls * self.compliances
        if not (abs(moves[free]) < self.reach[free]).all():
            return None
        if not (pulls[held] * self.side[held].astype(object) < ZERO).all():
            return None
        return self._with_slacks(self.base + moves) if self._still_rows_hold() else None

    def _radii(self, excess: Array) -> Array | None:
        """Krawczyk's test. With J any Jacobian in the balls, |R| |excess| + |I − RJ| radii must be below the radii."""
        compliances, entries, weighted = self.compliances[self.free], abs(self.matrix), abs(self.weighted)
        if not (abs(np.log(abs(self.entries))) < -np.log(TINY)).all():
            return None
        doubt = 2 * (_radii(compliances) / compliances).astype(float).max(initial=0) + ROUNDING * sum(entries.shape, 8)
        inverse, miss = abs(self.inverse), abs(np.eye(len(excess)) - self.inverse @ self.jacobian)

        def contracted(radii: Array) -> Array:
            return miss @ radii + inverse @ (doubt * (weighted @ (entries.T @ radii)) + TINY * radii.sum())

        step = inverse @ (_sizes(excess).astype(float) + TINY) + TINY
        radii = 8 * (step + 8 * contracted(step))
        return radii if (2 * (step + contracted(radii)) < radii).all() else None

    def _still_rows_hold(self) -> bool:
        """A row of held variables alone must hold exactly, with each of them on its bound."""
        equations, form = self.equations, self.equations.form
        if not (still := ~self.moving & (self.loose_rows == 0)).any():
            return True
        if equations.rows_with(self.off_bound)[still].any():
            return False
        bounds = np.where(self.held, np.where(self.side < 0, form.upper, form.lower), 0)
        used, table = np.flatnonzero(bounds), equations.table[still]
        return bool((table[:, used].dot(rationals(bounds[used])) == table[:, -1]).all())

    def _with_slacks(self, x: Array) -> Array | None:
        """Each loose slack must have a row to itself, and take from it a value between its bounds."""
        equations, (entries, _, lower, upper) = self.equations, self.equations.balls
        if not self.loose.any():
            return x
        own = self.loose[equations.columns]
        rows, slacks = equations.rows[own], equations.columns[own]
        if self.loose_rows.max() > 1 or sorted(slacks) != np.flatnonzero(self.loose).tolist():
            return None
        x[slacks] = -equations.excess(x)[rows] / entries[own]
        return x if ((lower[slacks] <= x[slacks]) & (x[slacks] <= upper[slacks])).all() else None
