"""The minimiser of a step whose costs and weights are balls. Newton's method proposes it, and `_radii` proves it."""

from typing import Any

import numpy as np
from flint import arb, arb_mat, ctx

from cvxbandits.balls import balls, lower_ends, midpoints, upper_ends
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.theory.claims.enclosed import Undecided
from cvxbandits.theory.claims.tiny import off_zero
from cvxbandits.validation import Array

DELTA = 2.0**-24  # far above the error of a guess in doubles, and too short for the curvature to change much
LEAST_ENTRY = 1e-300  # an entry whose slope at 0 is −∞ is held here, if it underflows
_upper_roots: Any = np.frompyfunc(lambda ball: ball.abs_upper().sqrt(), 1, 1)


def enclosure(costs: Array, psi: Regularizer, rounded: Step, guess: Array) -> Array:
    """Balls that hold the minimiser of ⟨costs, p⟩ + ψ(p) on a simplex or a box, for all costs and weights in theirs.

    `rounded` is the same step in doubles, and `guess` is near its minimiser.
    """
    lower, upper = rounded.bounds()
    room = np.minimum(guess - lower, rounded.domain.bounds(len(guess))[1] - guess)
    free = room > LEAST_ENTRY
    x = balls(np.where(rounded.penalty.steep(len(guess)), np.maximum(guess, LEAST_ENTRY), guess))
    total = rounded.domain.total
    if total is not None:  # at a vertex, the multiplier is the highest slope of the arms that are at their caps
        pivot = np.argmax(room if free.any() else np.where(guess > lower, midpoints(costs + psi.gradient(x)), -np.inf))
    for steps_left in range((ctx.prec // 24).bit_length(), -1, -1):  # each step of Newton's doubles the right bits
        x = midpoints(np.clip(x, balls(lower), balls(upper)))
        if total is not None:
            x[pivot] = total - np.delete(x, pivot).sum()
        residual = costs + psi.gradient(x)
        if total is not None:
            residual -= residual[pivot].mid()
        if steps_left and free.any():
            inverse = _inverse(psi.hessian(x).dense()[np.ix_(free, free)])
            if total is not None:
                inverse -= np.outer(inverse.sum(axis=1), inverse.sum(axis=0) / inverse.sum())
            x[free] -= inverse @ residual[free]
    p = x + _radii(x, residual, psi, lower, upper) * arb(0, 1)
    return off_zero(rounded, np.where(lower >= 0, [ball.nonnegative_part() for ball in p], p), costs, psi)


def _radii(x: Array, residual: Array, psi: Regularizer, lower: Array, upper: Array) -> Array:
    """How far each entry of the minimiser can be from `x`. It trusts only that `x` holds a point with the total.

    Fix any costs and weights in their balls, and let F(y) = ⟨costs, y⟩ + ψ(y). Each quantity below is worked out in
    balls, so it covers this choice and every other. The residual is r = ∇F(x) − λ for any λ, which is 0 on a box.

    1. Take a point y = x + d of the domain with every |d_i| ≤ δ. Let H ⪰ 0 be a floor under the Hessian at all such
       points. On a simplex the d_i add up to 0, so F(y) − F(x) ≥ ⟨r, d⟩ + ½ dᵀHd.
    2. Call an arm pressed if −r_i points at a bound whose distance e_i is at most 2e-300. It can move only away from
       that bound, but for e_i. So r_i d_i ≥ |r_i| (d_i²/δ − 2e_i).
    3. Let M be H with 2|r_i|/δ added to the diagonal for the pressed arms, and check that it has an inverse. Let g sum
       their |r_i| e_i, and let r̃ be r with 0 in their places. Then F(y) − F(x) ≥ ⟨r̃, d⟩ + ½ dᵀMd − 2g.
    4. If F(y) ≤ F(x), Cauchy–Schwarz gives ‖d‖_M ≤ 2‖r̃‖_{M⁻¹} + 2√g. So |d_i| is at most that times √(M⁻¹)_ii, which
       is the radius of entry i.
    5. Check that every radius is below δ. If a point further out had F(y) ≤ F(x), then by convexity so would the whole
       segment to it, and that passes between the radii and δ, against step 4. So the minimiser is within the radii.
    """
    low, high = np.maximum(lower_ends(x - DELTA), balls(lower)), np.minimum(upper_ends(x + DELTA), balls(upper))
    floor = psi.hessian_floor(low, high)  # H, of step 1
    if not ((lower <= x) & (x <= upper) & (floor.diagonal >= 0)).all():
        raise Undecided
    e = np.where(residual > 0, x - low, np.where(residual < 0, high - x, arb(1)))  # step 2
    pressed = e <= 2 * LEAST_ENTRY
    r_pressed, r_tilde = np.where(pressed, abs(residual), 0), np.where(pressed, 0, residual)
    inverse = _inverse(floor.dense() + np.diag(2 * r_pressed / DELTA))  # of M, in step 3
    g = r_pressed @ e
    norm = 2 * _upper_roots(r_tilde @ inverse @ r_tilde) + 2 * _upper_roots(g)  # step 4
    radii = norm * _upper_roots(inverse.diagonal())
    if not (radii < DELTA).all():  # step 5
        raise Undecided
    return radii


def _inverse(matrix: Array) -> Array:
    """The inverse, whose entries are undefined unless every matrix in the balls has one."""
    return np.array(arb_mat(matrix.tolist()).inv(nonstop=True).tolist())
