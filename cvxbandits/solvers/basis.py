"""Choose the variables that the equations are solved for.

A basic variable takes up the changes in the others, so it must have room for them. Then small variables keep their
digits, and no basis is used that only the rounding of the rows keeps from being singular.
"""

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, midpoints
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

STEEP_ROOM = 64  # in the basis a steep variable can follow the bounds' slack down, so its room counts for more
STRAIN = 16  # a basis is kept until another variable could move a basic one by this many times its room


def room(program: Program, x: Array, steep: Array | None = None) -> Array:
    """Each variable's distance to its nearer bound."""
    above = midpoints(x - program.lower)
    if steep is not None:
        above[steep] *= STEEP_ROOM
    return np.minimum(above, midpoints(program.upper - x))


def choose_basis(program: Program, space: Array) -> None:
    """`space` is each variable's room."""
    if not program.has_basis:
        program.solve_for(sorted(program.free.tolist(), key=space.__getitem__, reverse=True))
    rows = dict(zip((row.basic for row in program.equations), program.rows(), strict=True))
    waiting, changed = set(rows), False
    while waiting:  # each exchange multiplies the scaled determinant by more than STRAIN, so this ends
        basic = waiting.pop()
        row = rows[basic]
        strain, entering = max(((abs(entry) * space[j]).mid(), j) for j, entry in row.items())
        if not strain > STRAIN * space[basic] or entering == basic:
            continue
        pivot = {j: entry / row[entering] for j, entry in rows.pop(basic).items()}
        for other in [other for other, entries in rows.items() if entering in entries]:
            rows[other] = _eliminated(rows[other], pivot, entering)
            waiting.add(other)
        rows[entering], changed = pivot, True
    if changed:
        program.solve_for([*rows, *(j for j in program.free.tolist() if j not in rows)])


def _eliminated(row: dict[int, arb], pivot: dict[int, arb], column: int) -> dict[int, arb]:
    entries = row | {j: row.get(j, ZERO) - row[column] * entry for j, entry in pivot.items()}
    return {j: entry for j, entry in entries.items() if not entry.contains(0)}
