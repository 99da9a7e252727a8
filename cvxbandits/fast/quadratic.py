"""One positive definite quadratic term, as in Online Newton Step, by LAPACK and an active set.

The optimality conditions are w·A(p − previous) + ℓ + λ·normal = 0 on the arms that no bound holds. The normal is all
ones on the simplex, and p on the surface of a ball. Newton's method solves them from residuals in twice the precision.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from cvxbandits.fast import squares
from cvxbandits.fast.arithmetic import ALLOWED, PAIR_ROUNDINGS, ROUNDINGS, kernel
from cvxbandits.fast.double_double import wide
from cvxbandits.fast.layout import Unfinished, answered, is_masked, terms_of
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

BULK_ROUNDS = 8  # changing every wrong arm at once is quick but can cycle, so later rounds change one (Murty's rule)
MOST_ROUNDS = 200  # two or three are the rule
WORST_CONDITION = 1e12  # up to here an inverse in doubles is good to three digits, which its use as a bound needs


def solve(step: Any) -> Solution | Unfinished | None:
    if len(terms_of(step)) > 1 or step.log_previous is not None or is_masked(step):
        return None
    p = np.full(step.losses.shape, np.nan)
    for index in np.ndindex(step.batch):
        try:
            with np.errstate(all="ignore"):
                p[index] = _minimiser(step.row(index))
        except (LinAlgError, OverflowError, ValueError):  # exact sums raise the last two beyond the range of doubles
            continue
    return answered(step, p, np.full(p.shape, np.nan))


def _minimiser(step: Any) -> Array:
    """The answer to one step. Raises `LinAlgError` where doubles are not enough."""
    matrix, domain = step.regularizer.matrix, step.domain
    np.linalg.cholesky(matrix)  # which raises unless it is positive definite
    if not np.array_equal(matrix, matrix.T):
        raise LinAlgError
    lower, upper = domain.bounds(step.arms)
    previous = np.zeros(step.arms) if step.previous is None else step.previous
    p, multiplier = _on_ball(step, previous) if domain.radius else (np.clip(previous, lower, upper), 0.0)
    is_held = (p == lower) | (p == upper)
    for attempt in range(MOST_ROUNDS):
        if is_held.all() and domain.total is not None:  # some arm must make up the total
            is_held[:] = lower == upper
        for _ in range(2):  # the first step goes to the answer, and the second mends its rounding
            p, multiplier, slopes, errors = _newton_step(step, previous, p, multiplier, is_held)
        moves_inwards = ((slopes < 0) & (p < upper)) | ((slopes > 0) & (p > lower))
        wrong = np.flatnonzero(np.where(is_held, moves_inwards, (p < lower) | (p > upper)))
        if not wrong.size:
            break
        is_held[wrong if attempt < BULK_ROUNDS else wrong[0]] ^= True
        p = np.clip(p, lower, upper)
    if wrong.size or not (errors <= np.where(is_held, abs(slopes), ALLOWED * abs(p))).all():
        raise LinAlgError
    if domain.radius and multiplier <= 0:
        is_well_inside = multiplier == 0 and np.linalg.norm(p) < domain.radius * (1 - ALLOWED)
        if not is_well_inside:
            raise LinAlgError
    return p + 0.0  # never −0


def _on_ball(step: Any, previous: Array) -> tuple[Array, float]:
    """A start and its multiplier. Along the axes of the matrix, the step is one for `squares`."""
    curvatures, axes = np.linalg.eigh(step.regularizer.weight * step.regularizer.matrix)
    descents, p = curvatures * (previous @ axes) - step.losses @ axes, np.empty((1, step.arms))
    if np.linalg.norm(descents / curvatures) <= step.domain.radius:
        return previous, 0.0
    no, everywhere = np.array([False]), np.full(p.shape, np.inf)
    terms = -descents[None], no, no, curvatures[None, None], p[:0]
    if not squares.solve_rows(*terms, -everywhere, everywhere, step.domain.radius, p):
        raise LinAlgError
    return axes @ p[0], p[0] @ (descents - curvatures * p[0]) / step.domain.radius**2


def _newton_step(
    step: Any, previous: Array, p: Array, multiplier: float, is_held: Array
) -> tuple[Array, float, Array, Array]:
    """The next p, multiplier and slopes, and the errors of the free arms' p and of the held arms' slopes."""
    term, domain, arms = step.regularizer, step.domain, step.arms
    on_surface = bool(domain.radius and multiplier > 0)
    normal = p if on_surface else np.ones(arms)
    jacobian = np.zeros((arms + 1, arms + 1))
    jacobian[:arms, :arms] = term.weight * term.matrix
    if on_surface:
        jacobian[:arms, :arms] += multiplier * np.eye(arms)
    jacobian[:arms, arms] = jacobian[arms, :arms] = normal
    residuals, sizes = np.empty(arms + 1), np.zeros(arms + 1)
    _fill_slopes(term.matrix, term.weight, step.losses, previous, p, multiplier, normal, residuals, sizes)
    residuals[arms] = _outside(p, domain.radius) if on_surface else math.fsum([*p.tolist(), -(domain.total or 0.0)])

    free = np.flatnonzero(np.append(~is_held, on_surface or domain.total is not None))
    block = jacobian[free][:, free]
    inverse, change, errors = np.linalg.inv(block), np.zeros(arms + 1), np.zeros(arms + 1)
    if not (abs(inverse) @ abs(block).sum(axis=1) < WORST_CONDITION).all():
        raise LinAlgError
    change[free] = -inverse @ residuals[free]
    left = residuals + jacobian @ change
    noise = PAIR_ROUNDINGS * sizes + ROUNDINGS * arms * (abs(jacobian) @ abs(change))
    if on_surface:  # Newton's method leaves out the products of changes
        noise += np.append(abs(change[arms] * change[:arms]), change[:arms] @ change[:arms])
    errors[free] = abs(inverse) @ (noise + abs(left))[free]
    errors = np.where(is_held, (noise + abs(jacobian) @ errors)[:arms], errors[:arms])
    return p + change[:arms], multiplier + change[arms], left[:arms], errors


def _outside(p: Array, radius: float) -> float:
    """(‖p‖² − r²)/2, to a rounding."""
    return float(sum(Fraction(x) ** 2 for x in p.tolist()) - Fraction(radius) ** 2) / 2


@kernel
def _fill_slopes(
    matrix: Array,
    weight: float,
    losses: Array,
    previous: Array,
    p: Array,
    multiplier: float,
    normal: Array,
    slopes: Array,
    sizes: Array,
) -> None:
    """Fill in each arm's slope, and the size that its error is relative to. A sum of two doubles has none."""
    for i in range(len(p)):
        product, size = wide(0), 0.0
        for j in range(len(p)):
            term = (wide(p[j]) - previous[j]) * matrix[i, j]
            product, size = product + term, size + abs(term.high)
        slopes[i] = (product * weight + losses[i] + wide(multiplier) * normal[i]).high
        if size or normal[i] != 1:
            sizes[i] = size * weight + abs(losses[i]) + abs(multiplier * normal[i])
