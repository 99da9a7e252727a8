"""A strictly feasible point from which the interior-point method can start."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cvxbandits.balls import around, balls, is_finite, midpoints
from cvxbandits.oracle.interior.basis import Tableau, room
from cvxbandits.oracle.start import lifted
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

NEAR = (1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.5, 1.0)  # shares of the way to the middle of the domain
DEEP = (0.5, 1.0, *reversed(NEAR[:-2]))
CLEARANCES = (0.0, 1e-2, 1e-5)  # of a kink's variable above its pieces, from a roomy one to a conic solver's accuracy


def feasible_near(tableau: Tableau, p: Array, shares: Sequence[float] = NEAR, clearance: float = 0.0) -> Array | None:
    """p, drawn towards the middle of the domain by the first share that leaves it strictly feasible."""
    program = tableau.program
    middle, point = midpoints(around(program.form.inside)), balls(lifted(program, p, clearance)[0])
    for share in shares:
        x = midpoints(point + (middle - point) * share) if share < 1 else middle
        tableau.choose_basis(room(program, x))
        x = tableau.completed(x)
        local = program.at(x)
        is_inside = ((program.lower < x) & (x < program.upper)) | program.fixed
        if is_inside.all() and (local.constraints < 0).all() and local.value.is_finite():
            return np.asarray(midpoints(x))
    return None


def inside_curves(tableau: Tableau, start: Array, deepest: Callable[[], Array]) -> Array | None:
    """A point strictly inside the curved constraints, at which they have slopes. At its centre a norm has none."""

    def guesses() -> Iterator[Array]:
        yield np.zeros(len(start))
        yield (centre := deepest())
        yield (centre + start) / 2

    for guess in guesses():
        for clearance in CLEARANCES:
            x = feasible_near(tableau, guess, DEEP, clearance)
            if x is not None and _has_slopes(tableau.program, x):
                return x
    return None


def _has_slopes(program: Program, x: Array) -> bool:
    slopes = program.at(x).gradient(balls(np.ones(program.curved.count)))
    return bool(is_finite(slopes[program.free]).all())
