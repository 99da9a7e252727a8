"""A program's equations, solved for a basis.

A basic variable takes up the changes in the others, so it must have room for them. Then small variables keep their
digits, and no basis is used that only the rounding of the rows keeps from being singular.
"""

from typing import NamedTuple

import numpy as np
from flint import arb, ctx, fmpq

from cvxbandits.balls import ZERO, balls, midpoints, rationals
from cvxbandits.errors import ProofError
from cvxbandits.limits import MAX_TABLEAU_ENTRIES
from cvxbandits.linear.elimination import echelon
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

STEEP_ROOM = 64  # in the basis a steep variable can follow the bounds' slack down, so its room counts for more
EXCHANGE_RATIO = 16  # a basis is kept until another variable could move a basic one by this many times its room


class Equation(NamedTuple):
    """x[basic] + Σ coefficients∘x[others] = total, exactly. No basic variable is among any `others`."""

    basic: int
    others: Array
    coefficients: Array
    total: fmpq


def room(program: Program, x: Array, steep: Array | None = None) -> Array:
    """Each variable's distance to its nearer bound."""
    above = midpoints(x - program.lower)
    if steep is not None:
        above[steep] *= STEEP_ROOM
    return np.minimum(above, midpoints(program.upper - x))


class Tableau:
    """The program's equations, solved exactly for a basis that `choose_basis` keeps roomy."""

    def __init__(self, program: Program) -> None:
        if (entries := program.rows.count * program.size) > MAX_TABLEAU_ENTRIES:
            raise ProofError(
                f"the problem is degenerate or badly scaled, and with rows × variables = {entries:,} it is too large "
                f"for the method that serves such problems, which takes {MAX_TABLEAU_ENTRIES:,}"
            )
        self.program, self._table = program, rationals(program.rows.table(program.size))
        fixed = np.flatnonzero(program.fixed & (program.form.lower != 0))
        self._table[:, -1] -= self._table[:, fixed].dot(rationals(program.form.lower[fixed]))
        self.equations: list[Equation] = []
        self.work = 0.0  # that has been spent on systems with these equations
        self._in_balls: tuple[int, list[Array]] = (0, [])

    @property
    def basis(self) -> Array:
        return np.array([row.basic for row in self.equations], dtype=int)

    def choose_basis(self, space: Array) -> None:
        """Exchange basic variables until each has room for the others' moves. `space` is each variable's room."""
        free = self.program.free.tolist()
        if not self.equations:
            self._solve_for(sorted(free, key=space.__getitem__, reverse=True))
        rows = dict(zip((row.basic for row in self.equations), self.rows(), strict=True))
        waiting, changed = set(rows), False
        while waiting:  # each exchange multiplies the scaled determinant by more than that ratio, so this ends
            basic = waiting.pop()
            row = rows[basic]
            largest_move, entering = max(((abs(entry) * space[j]).mid(), j) for j, entry in row.items())
            if not largest_move > EXCHANGE_RATIO * space[basic] or entering == basic:
                continue
            pivot = {j: entry / row[entering] for j, entry in rows.pop(basic).items()}
            for other in [other for other, entries in rows.items() if entering in entries]:
                rows[other] = _eliminated(rows[other], pivot, entering)
                waiting.add(other)
            rows[entering], changed = pivot, True
        if changed:
            self._solve_for([*rows, *(j for j in free if j not in rows)])

    def rows(self) -> list[dict[int, arb]]:
        """Each equation's coefficients by variable."""
        return [
            {row.basic: arb(1), **dict(zip(row.others.tolist(), entries, strict=True))}
            for row, entries in zip(self.equations, self._coefficients(), strict=True)
        ]

    def completed(self, x: Array) -> Array:
        """x with its basic variables at the values which the equations give them."""
        x = np.where(self.program.fixed, self.program.lower, x)
        for row, entries in zip(self.equations, self._coefficients(), strict=True):
            x[row.basic] = arb(row.total) - entries.dot(x[row.others])
        return x

    def reduced(self, gradient: Array) -> Array:
        """The gradient less the multiples of the equations that make it 0 at the basic variables."""
        result = gradient.copy()
        for row, entries in zip(self.equations, self._coefficients(), strict=True):
            result[row.others] -= entries * gradient[row.basic]
            result[row.basic] = ZERO
        return result

    def _solve_for(self, variables: list[int]) -> None:
        """Solve the equations exactly, for the earliest of the free `variables` that they can be solved for."""
        order = np.array(variables, dtype=int)
        self.equations, self._in_balls = [], (0, [])
        for row, pivot in zip(*echelon(self._table[:, [*variables, -1]]), strict=True):
            rest = pivot + 1 + np.flatnonzero(row[pivot + 1 : -1])
            self.equations.append(Equation(int(order[pivot]), order[rest], row[rest], row[-1]))

    def _coefficients(self) -> list[Array]:
        if self._in_balls[0] != ctx.prec:
            self._in_balls = ctx.prec, [balls(row.coefficients) for row in self.equations]
        return self._in_balls[1]


def _eliminated(row: dict[int, arb], pivot: dict[int, arb], column: int) -> dict[int, arb]:
    entries = row | {j: row.get(j, ZERO) - row[column] * entry for j, entry in pivot.items()}
    return {j: entry for j, entry in entries.items() if not entry.contains(0)}
