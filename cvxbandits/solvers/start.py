"""A strictly feasible point from which Newton's method can start."""

from collections.abc import Sequence

import numpy as np
from flint import arb

from cvxbandits.balls import around, balls, midpoints
from cvxbandits.proof.program import Program
from cvxbandits.solvers.basis import choose_basis, room
from cvxbandits.validation import Array

NEAR = (1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.5, 1.0)  # shares of the way to the middle of the domain
DEEP = (0.5, 1.0, *reversed(NEAR[:-2]))


def feasible_near(program: Program, p: Array, shares: Sequence[float] = NEAR) -> Array | None:
    """p, drawn towards the middle of the domain by the first share that leaves it strictly feasible."""
    form, arms = program.form, program.arms
    middle = midpoints(around(form.inside))
    point = np.nan_to_num(p, posinf=0.0, neginf=0.0)
    if (slacks := program.size - 2 * len(program.split)) > arms:
        count = len(form.rows) - len(program.split)
        rows, totals = form.rows[:count, :slacks].astype(float), form.totals[:count].astype(float)
        point = np.append(point, np.linalg.lstsq(rows[:, arms:], totals - rows[:, :arms] @ point)[0])
    point = np.r_[point, point[program.split], -point[program.split]]
    point = balls(np.clip(point, form.lower.astype(float), form.upper.astype(float)))
    for share in shares:
        x = midpoints(point + (middle - point) * share) if share < 1 else middle
        choose_basis(program, room(program, x))
        x = program.completed(x)
        if program.strictly_inside(x) and arb.is_finite(program.value(x)):
            return midpoints(x)
    return None
