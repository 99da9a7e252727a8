"""A strictly feasible point from which the interior-point method can start."""

from collections.abc import Sequence

import numpy as np

from cvxbandits.balls import around, balls, midpoints
from cvxbandits.solvers.interior.basis import Tableau, room
from cvxbandits.solvers.start import lifted
from cvxbandits.validation import Array

NEAR = (1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.5, 1.0)  # shares of the way to the middle of the domain
DEEP = (0.5, 1.0, *reversed(NEAR[:-2]))


def feasible_near(tableau: Tableau, p: Array, shares: Sequence[float] = NEAR) -> Array | None:
    """p, drawn towards the middle of the domain by the first share that leaves it strictly feasible."""
    program = tableau.program
    middle, point = midpoints(around(program.form.inside)), balls(lifted(program, p)[0])
    for share in shares:
        x = midpoints(point + (middle - point) * share) if share < 1 else middle
        tableau.choose_basis(room(program, x))
        x = tableau.completed(x)
        local = program.at(x)
        is_inside = ((program.lower < x) & (x < program.upper)) | program.fixed
        if is_inside.all() and (local.constraints < 0).all() and local.value.is_finite():
            return np.asarray(midpoints(x))
    return None
