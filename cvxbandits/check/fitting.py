"""SciPy's least squares, set up for a search in which almost every model is wrong."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cvxbandits.validation import Array

DIFFERENCE = 1.5e-8  # the square root of a double's precision, which balances rounding against curvature
LONGEST = 3.0  # the first step; the numbers are logarithms or exponents, so 1 is a large change
SHORTEST = 1e-7  # of the way so far; the method squares the error, so a step this short leaves only rounding
STUCK = 0.02  # a step that removes a smaller share of the squared misfit is the last


class Fit(NamedTuple):
    """`reach` is how far each number can move, the others following, before the misfit doubles in square."""

    x: Array
    residuals: Array
    reach: Array

    @property
    def misfit(self) -> float:
        return size_of(self.residuals)


def sizes_of(rows: Array) -> Array:
    """The root mean square of each row."""
    return np.sqrt(np.vecdot(rows, rows) / rows.shape[-1])


def size_of(residuals: Array) -> float:
    return float(sizes_of(residuals.ravel()))


def fit(residuals: Callable[[Array], Array], x: Array, noise: float, trials: int = 40) -> Fit:
    """Least squares from x. `residuals` maps each row of numbers to a row of residuals, so a Jacobian is one batch.

    Misfits below `noise` count as equally good.
    """
    if not len(x):
        return Fit(x, residuals(x[None])[0], x)
    from scipy.optimize import least_squares  # slow to load, and a match has no use for it

    @lru_cache(1)  # a Jacobian is asked for at the last point
    def errors(*move: float) -> Array:
        return residuals((x + move)[None])[0] / noise

    def jacobian(move: Array) -> Array:
        return (residuals(x + move + DIFFERENCE * np.eye(len(x))) / noise - errors(*move)).T / DIFFERENCE

    found = least_squares(
        lambda move: errors(*move), 0 * x, jacobian, x_scale=LONGEST, ftol=STUCK, xtol=SHORTEST, max_nfev=trials + 1
    )
    reach = _spread(found.jac) * max(size_of(found.fun), 1) * np.sqrt(len(found.fun))
    return Fit(x + found.x, noise * found.fun, reach)


def _spread(jacobian: Array) -> Array:
    """How far each number can move for a change of the residuals that has length 1."""
    padded = np.vstack([jacobian, np.zeros((jacobian.shape[1],) * 2)])  # there may be fewer residuals than numbers
    _, singular, directions = np.linalg.svd(padded, full_matrices=False)
    return np.linalg.norm(directions / np.maximum(singular, 1e-100)[:, None], axis=0)
