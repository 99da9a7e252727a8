"""Look for a point strictly inside the bounds, or for a sum of rows that shows why there is none."""

import numpy as np
from flint import fmpq
from scipy import sparse

from cvxbandits.balls import rationals
from cvxbandits.linear.elimination import solve
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.linear.presolve.basis import roomy_basis
from cvxbandits.linear.presolve.simplex_method import positive_point
from cvxbandits.linear.system import System, Weights
from cvxbandits.validation import Array

MOST_WORK = 3e10  # of the simplex method: operations × the bits that the numbers can grow to. It takes about 5 seconds.
DEEP = 1e-7  # the linear solver's own tolerance: it cannot tell a smaller coordinate from 0
WORTH_A_PASS = 16  # the least factor by which a variable's likely size is lowered


class Search:
    """The system as `rows` in variables z that only have to be positive.

    Each x is measured from a bound, or is the difference of two z. An x with two bounds gets a row for the second.
    """

    def __init__(self, system: System) -> None:
        floored, capped, live = system.lower > -np.inf, system.upper < np.inf, system.live
        origins = rationals(np.where(floored, system.lower, np.where(capped, system.upper, 0.0)))
        rising, falling = np.flatnonzero(live & (floored | ~capped)), np.flatnonzero(live & ~floored)
        both = np.flatnonzero(live & floored & capped)
        signs = np.repeat([fmpq(1), fmpq(-1)], [len(rising), len(falling)])
        moves = Forms.summed(len(live), np.r_[rising, falling], np.arange(len(signs)), signs)
        self.x = moves + Forms.single(CONSTANT, origins)
        self.size, self.numbers = len(signs) + len(both), np.flatnonzero(system.kept)

        rows = system.rows[self.numbers].substituted(self.x)
        spare = Forms.single(len(signs) + np.arange(len(both)), np.full(len(both), fmpq(1)))
        rows = Forms.stacked([rows, self.x[both] + spare + Forms.single(CONSTANT, -rationals(system.upper[both]))])
        self.rows = rows.without_zeros()

    def estimate(self) -> tuple[Array, Weights]:
        """The z whose least entry is largest, in doubles, and the dual solution if that is not deep inside."""
        from scipy.optimize import linprog

        if not self.rows.count or not self.size:
            return np.ones(self.size), {}
        rows = self.rows.map(lambda entries: entries.astype(float))
        sizes = _likely_sizes(rows, self.size)
        scaled = rows.entries * sizes[rows.columns]
        largest = np.zeros(rows.count)
        np.maximum.at(largest, rows.rows, abs(scaled))
        rows = rows.with_entries(scaled / largest[rows.rows])
        if not np.isfinite(rows.entries).all():
            return np.zeros(self.size), {}
        # z = s + t, with s ≥ 0 and the one number t as large as possible.
        matrix, bounds = rows.matrix(self.size), [(0, None)] * self.size + [(None, 1)]
        with_depth = sparse.hstack([matrix, matrix.sum(axis=1)[:, None]])
        program = linprog([0] * self.size + [-1], A_eq=with_depth, b_eq=-rows.at(np.zeros(self.size)), bounds=bounds)
        if not program.success:
            return np.zeros(self.size), {}
        point, duals = (program.x[:-1] + program.x[-1]) * sizes[:-1], program.eqlin.marginals
        if program.x[-1] > DEEP:
            return point, {}
        return point, self._of_system(np.nan_to_num(np.where(abs(duals) > DEEP**2, -duals / largest, 0.0)))

    def exactly(self, guess: Array) -> tuple[Array | None, Weights]:
        """An exact x from the guess at z, or else what the simplex method finds, if that is quick."""
        guess = np.nan_to_num(guess)
        if guess.min(initial=1.0) > 0 and (z := self._made_feasible(guess)) is not None:
            return self._point(z), {}
        count, bits = self.rows.count, np.mean([entry.height_bits() for entry in self.rows.entries])
        if count**3 * (self.size + count) * bits > MOST_WORK:
            return None, {}
        order = np.argsort(-guess, kind="stable")
        z, weights = positive_point(self.rows.table(self.size)[:, [*order, self.size]])
        return (None, self._of_system(weights)) if z is None else (self._point(z[np.argsort(order)]), {})

    def _made_feasible(self, guess: Array) -> Array | None:
        """The guess, with the variables that can best afford it moved so that every row holds exactly."""
        z, linear = rationals(guess), self.rows.linear
        if not self.rows.count:
            return z
        basis = roomy_basis(linear.matrix(self.size), guess)
        moves = solve(linear.of(basis), -self.rows.at(z))
        z[list(moves)] += list(moves.values())
        return z if len(moves) == self.rows.count and (z > 0).all() else None

    def _point(self, z: Array) -> Array:
        return self.x.at(np.append(z, fmpq(0)))

    def _of_system(self, weights: Array) -> Weights:
        """The rows for second bounds need no weights there, since `System.hold` takes the bounds into account."""
        pairs = zip(self.numbers.tolist(), rationals(weights), strict=False)
        return {row: weight for row, weight in pairs if weight}


def _likely_sizes(rows: Forms, size: int) -> Array:
    """A likely size for each z, and 1 for the constant. No term of a row can exceed the row's other side."""
    linear, magnitudes = rows.linear, abs(rows.entries)
    largest, reach = np.zeros(rows.count), np.zeros(size)
    np.maximum.at(largest, linear.rows, abs(linear.entries))
    np.maximum.at(reach, linear.columns, abs(linear.entries) / largest[linear.rows])
    totals = abs(rows.at(np.zeros(size))) / largest
    sizes = np.append((totals.max() or 1) / np.where(reach > 0, reach, 1), 1.0)
    side = 2 * rows.rows + (rows.entries > 0)
    for _ in range(rows.count):
        other_sides = np.bincount(side, magnitudes * sizes[rows.columns], 2 * rows.count)[side ^ 1]
        limits = np.full(size + 1, np.inf)
        np.minimum.at(limits, rows.columns, other_sides / magnitudes)
        smaller = np.flatnonzero(((limits > 0) & (limits < sizes / WORTH_A_PASS))[:-1])
        if not smaller.size:
            break
        sizes[smaller] = limits[smaller]
    return sizes
