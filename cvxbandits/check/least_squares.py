"""The Levenberg–Marquardt method, for a search in which almost every model is wrong.

A general solver polishes a wrong model to its best. This one gives up as soon as the linearised model cannot remove
the residuals. It also asks for all the differences of a Jacobian in one call, so that they can be one batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxbandits.validation import Array

DIFFERENCE = 1.5e-8  # the square root of a double's precision, which balances rounding against curvature
LONGEST, SHORTEST = 3.0, 1e-14  # steps; the numbers are logarithms or exponents, so 1 is a large change
DAMPINGS = 2.0 ** np.arange(-80, 8.0)[:, None]  # in units of the damping that is sure to make a step short enough
RETRIES = 6  # each with a step a quarter as long
SETTLED, STUCK, SLOW = 1e-4, 0.02, 0.5  # shares of the squared misfit that a step could still remove
PATIENCE = 4  # slow steps


class Fit(NamedTuple):
    """`reach` is how far each number can move, the others following, before the misfit doubles in square."""

    x: Array
    residuals: Array
    reach: Array

    @property
    def misfit(self) -> float:
        return size_of(self.residuals)


def size_of(residuals: Array) -> float:
    """The root mean square."""
    return float(np.sqrt(np.vdot(residuals, residuals) / residuals.size))


def fit(residuals: Callable[[Array], Array], x: Array, noise: float, goal: float, iterations: int = 40) -> Fit:
    """Least squares from x. `residuals` maps each row of numbers to a row of residuals.

    Misfits below `noise` count as equally good. While the misfit is above `goal`, only quick progress is worth a step.
    """
    errors, radius, slow = residuals(x[None])[0], LONGEST, 0
    if not len(x):
        return Fit(x, errors, x)
    for _ in range(iterations):
        model = _Linearised((residuals(x + DIFFERENCE * np.eye(len(x))) - errors).T / DIFFERENCE, errors)
        near, hope = size_of(errors) < goal, model.step(LONGEST)[1]
        slow += not near and hope < SLOW * model.squares
        if hope <= (SETTLED if near else STUCK) * model.squares or slow > PATIENCE:
            break
        for _ in range(RETRIES):
            step, expected = model.step(radius)
            trial, length = residuals((x + step)[None])[0], float(np.linalg.norm(step))
            gain = errors @ errors - trial @ trial
            if not gain > expected / 4:
                radius = length / 4
            elif gain > 3 * expected / 4:
                radius = min(max(radius, 3 * length), LONGEST)
            if gain > 0 or length < SHORTEST:
                break
        if not gain > 0:
            break
        x, errors, slow = x + step, trial, slow + (gain < STUCK * model.squares)
        if length < SHORTEST or size_of(errors) < noise / 20:
            break
    return Fit(x, errors, model.spread() * max(size_of(errors), noise) * np.sqrt(len(errors)))


class _Linearised:
    """The residuals as a linear function of the step, along the Jacobian's singular vectors."""

    def __init__(self, jacobian: Array, errors: Array) -> None:
        count = jacobian.shape[1]
        padded = np.vstack([jacobian, np.zeros((count, count))])  # there may be fewer residuals than numbers
        left, self.singular, self.directions = np.linalg.svd(padded, full_matrices=False)
        self.errors = errors @ left[:-count]
        self.squares = errors**2 @ jacobian.any(axis=1)  # an entry that is stuck at a bound may come loose later

    def step(self, radius: float) -> tuple[Array, float]:
        """The least damped step that is within the radius, and what it should take off the sum of squares."""
        pull = self.singular * self.errors
        steps = -pull / (self.singular**2 + DAMPINGS * np.linalg.norm(pull) / radius + 1e-300)
        step = steps[np.argmax(np.vecdot(steps, steps) <= radius**2)]
        return step @ self.directions, float(-step @ (2 * pull + self.singular**2 * step))

    def spread(self) -> Array:
        """How far each number can move for a change of the residuals that has length 1."""
        return np.linalg.norm(self.directions / np.maximum(self.singular, 1e-100)[:, None], axis=0)
