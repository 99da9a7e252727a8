"""A strictly feasible point from which Newton's method can start."""

from collections.abc import Sequence

import numpy as np
from flint import arb

from cvxbandits.problem.balls import around, balls, midpoints
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

NEAR = (1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.5, 1.0)  # shares of the way to the middle of the domain
DEEP = (0.5, 1.0, *reversed(NEAR[:-2]))
STEEP_ROOM = 64  # in the basis a steep variable can follow the bounds' slack down, so it counts for more


def room(program: Program, x: Array, steep: Array | None = None) -> Array:
    """Each variable's distance to its nearer bound, by which a basis is chosen."""
    above = midpoints(x - program.lower)
    if steep is not None:
        above[steep] *= STEEP_ROOM
    return np.minimum(above, midpoints(program.upper - x))


def feasible_near(program: Program, p: Array, shares: Sequence[float] = NEAR) -> Array | None:
    """p, drawn towards the middle of the domain by the first share that leaves it strictly feasible."""
    form, arms = program.form, program.arms
    middle = midpoints(around(form.inside))
    point = np.nan_to_num(p, posinf=0.0, neginf=0.0)
    if program.size > arms:
        rows, totals = form.rows.astype(float), form.totals.astype(float)
        point = np.append(point, np.linalg.lstsq(rows[:, arms:], totals - rows[:, :arms] @ point)[0])
    point = balls(np.clip(point, form.lower.astype(float), form.upper.astype(float)))
    for share in shares:
        x = midpoints(point + (middle - point) * share) if share < 1 else middle
        program.choose_basis(room(program, x))
        x = program.completed(x)
        if program.strictly_inside(x) and arb.is_finite(program.value(x)):
            return midpoints(x)
    return None
