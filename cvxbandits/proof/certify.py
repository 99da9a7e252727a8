"""Prove that every minimiser lies in a small box around a point. docs/oracle.md has the argument."""

from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.problem.balls import ZERO, lower_ends, midpoints, upper_ends
from cvxbandits.problem.terms.base import Outer
from cvxbandits.proof.elimination import Elimination
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array


class Certificate(NamedTuple):
    """Balls that hold every minimiser, or None; and the variables with no curvature of their own."""

    enclosure: Array | None
    flat: list[int]


def certify(program: Program, point: Array, duals: Array, reach: arb) -> Certificate:
    """Try to enclose the minimiser within `reach` of `point`.

    `duals` estimates how hard the bounds push on each variable. Any values are safe.
    """
    free = program.free
    x = program.completed(point)  # holds an exactly feasible point
    if not program.strictly_inside(x):
        return Certificate(None, [])
    to_floor, to_cap = x - program.lower, program.upper - x
    floored = to_floor < reach
    capped = ~floored & (to_cap < reach)
    low = np.where(lower_ends(x - reach) > program.lower, lower_ends(x - reach), program.lower)
    high = np.where(upper_ends(x + reach) < program.upper, upper_ends(x + reach), program.upper)

    # The gradient is a sum of three parts: multiples of the equations, pushes from near bounds, and a residual.
    duals = np.where(floored | capped, duals, ZERO)
    slopes = program.reduced(program.gradient(x) - duals) + duals
    pushes = np.where((floored & (slopes > 0)) | (capped & (slopes < 0)), midpoints(slopes), ZERO)
    residuals = slopes - pushes
    pressed = free[pushes[free] != 0]
    gap = 2 * sum(abs(pushes[pressed]) * np.where(floored, to_floor, to_cap)[pressed], ZERO)

    curvature, outers = program.hessian_floor(low, high)
    diagonal = {int(j): _at_least_zero(curvature[j]) + 2 * abs(pushes[j]) / reach for j in free}
    flat = [j for j, entry in diagonal.items() if not entry > 0]
    if flat:
        radii = _coupled_radii(program, diagonal, outers, residuals, gap, reach, flat)
    else:
        norm = sum((residuals[j] * residuals[j] / entry for j, entry in diagonal.items()), ZERO)
        radius = _radius(norm, gap)
        radii = {j: radius * entry.rsqrt() for j, entry in diagonal.items()}
    if not all(radius < reach for radius in radii.values()):
        return Certificate(None, flat)
    for j, radius in radii.items():
        x[j] += arb(0, radius.upper())
    return Certificate(x, flat)


def _radius(norm: arb, gap: arb) -> arb:
    """The largest ‖d‖ with ½‖d‖² − √norm·‖d‖ − gap ≤ 0, or more."""
    return 2 * norm.abs_upper().sqrt() + (2 * gap).abs_upper().sqrt()


def _coupled_radii(
    program: Program,
    diagonal: dict[int, arb],
    outers: list[Outer],
    residuals: Array,
    gap: arb,
    reach: arb,
    flat: list[int],
) -> dict[int, arb]:
    """Bounds on each |d_j| when some variables owe their curvature to the equations or to other variables."""
    exact = []
    for coefficient, indices, entries in outers:
        kept = [(j, entry) for j, entry in zip(indices, entries, strict=True) if j in diagonal]
        if kept and coefficient > 0 and all(entry.is_finite() for _, entry in kept):
            # (v·d)² ≥ ½ (mid(v)·d)² − (Σ rad(v)·reach)²
            weight = coefficient.lower()
            gap += weight * (sum(entry.rad() for _, entry in kept) * reach) ** 2
            exact.append(Outer(weight / 2, [j for j, _ in kept], [entry.mid() for _, entry in kept]))
    # Since |d_j| ≤ reach, curvature may be borrowed at a price in the gap; that makes the diagonal positive.
    loan = (gap.abs_upper() + reach**2 * arb(2) ** (-ctx.prec // 4)).upper()
    gap += loan * len(flat)
    borrowed = diagonal | dict.fromkeys(flat, loan / reach**2)
    system = Elimination({j: entry.lower() for j, entry in borrowed.items()}, exact, program.rows())
    solved = system.solve({j: residuals[j] for j in diagonal})
    radius = _radius(sum((residuals[j] * solved[j] for j in diagonal), ZERO), gap)
    radii = {j: radius * entry.rsqrt() for j, entry in borrowed.items()}
    return radii | {j: radius * system.solve({j: arb(1)})[j].abs_upper().sqrt() for j in flat}


def _at_least_zero(ball: arb) -> arb:
    return ball.lower() if ball > 0 else ZERO
