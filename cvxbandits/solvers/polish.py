"""Refine an ordinary step on the simplex in doubles, which is many times quicker than `refine`.

It is Newton's method with an active set, multiplicative in p, and last corrections from residuals
in balls. It gives up on anything awkward, and like `refine` it is not trusted.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program
from cvxbandits.solvers.rough import rough_costs
from cvxbandits.validation import Array

LEAST_P = 1e-14  # a smaller p is lost in the rounding of the sum
BITS = 320  # enough to hold an arm REACH³ off its bound
MOST_ITERATIONS = 15  # from a conic solver's answer it takes about four
LONGEST_RISE = 3  # in ln p; Newton's model is no guide beyond it
ROUGHLY = 1e-2  # after a relative step this small, the multiplier shows which bounds should let go
SAME_HESSIAN = 1e-4  # after one this small, the last factorisation still gains four digits a step
SETTLED = 1e-10  # and after one this small, only rounding is left
CORRECTIONS = 2  # cancellation can leave doubles with 12 digits, and then one correction may not decide the rounding
REACH = 2.0**-70  # wider than the error after a correction, and well inside the rounding of the least p that matters
NEAR_BOUND = 1e-3  # a conic solver leaves an arm about this far, relatively, from the bound that holds it


def applies(step: Step) -> bool:
    return isinstance(step.domain, Simplex) and bool(step.penalty.steep(step.arms).all())


def witnesses(program: Program, start: Array) -> Iterator[Witness]:
    """Strictly feasible points, the first right to over 20 digits and each better. Call it at `BITS` bits."""
    step: Any = program.step
    lower, upper = program.form.lower.astype(float), program.form.upper.astype(float)
    if not program.size == program.free.size == step.arms or (found := _in_doubles(step, lower, upper, start)) is None:
        return
    p, side = found
    if (newton := _factorised(step.penalty.hessian(p), side == 0)) is None:
        return
    program.solve_for(np.argsort(-np.minimum(p - lower, upper - p), kind="stable").tolist())
    x = balls(p)
    for _ in range(CORRECTIONS):
        gradient = program.gradient(x)
        residuals = (gradient - gradient[(p * (side == 0)).argmax()]).astype(float)
        x = midpoints(x + newton(residuals, float(step.domain.total - x.sum()))[0])
        yield Witness(midpoints(x + side * REACH**3), np.full(step.arms, ZERO), np.full(step.arms, arb(REACH)))


def _in_doubles(step: Any, lower: Array, upper: Array, start: Array) -> tuple[Array, Array] | None:
    """The minimiser, and each arm's side: 1 on its floor, −1 on its cap, and 0 if it is free."""
    costs, p = rough_costs(step), np.minimum(np.maximum(start, np.maximum(lower, 2 * LEAST_P)), upper)
    side, size = (p <= lower * (1 + NEAR_BOUND)).astype(int) - (p >= upper * (1 - NEAR_BOUND)), np.inf
    for _ in range(MOST_ITERATIONS):
        free = side == 0
        p = np.where(free, p, np.where(side > 0, lower, upper))
        if not (free.any() and p.min() > LEAST_P):
            break
        if size > SAME_HESSIAN and (newton := _factorised(step.penalty.hessian(p), free)) is None:
            break
        assert newton is not None
        changes, multiplier = newton(slopes := costs + step.penalty.gradient(p), step.domain.total - p.sum())
        p, size = p * np.exp(np.minimum(changes / p, LONGEST_RISE)), abs(changes / p).max()
        stopped = ((p < lower).astype(int) - (p > upper)) * free
        released = (side * (slopes + multiplier) < 0) & (size < ROUGHLY)
        if released.any() or stopped.any():
            side, size = np.where(released, 0, side + stopped), np.inf
        elif size < SETTLED:
            return p, side
    return None


def _factorised(hessian: Curvature, free: Array) -> Callable[[Array, float], tuple[Array, float]] | None:
    """Newton's step and the multiplier, as a function of the slopes and of what the sum lacks.

    Each matrix of rank one gets an unknown of its own, as the sum does, so the system stays sparse.
    """
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    arms, outers = len(free), hessian.outers
    size = arms + len(outers) + 1
    scale = free / np.sqrt(hessian.diagonal)
    rows = np.fromiter(chain(*(outer.indices for outer in outers), range(arms)), np.int32)
    entries = np.fromiter(chain(*(outer.entries for outer in outers), [1.0] * arms), float) * scale[rows]
    columns = np.repeat(np.arange(arms, size, dtype=np.int32), [*(len(outer.indices) for outer in outers), arms])
    diagonal = np.concatenate([np.ones(arms), [-1 / outer.coefficient for outer in outers], [0]])
    each = np.arange(size, dtype=np.int32)
    rows, columns = np.concatenate([rows, columns, each]), np.concatenate([columns, rows, each])
    entries, order = np.concatenate([entries, entries, diagonal]), np.lexsort((rows, columns))
    if not np.isfinite(entries).all():
        return None
    starts = np.searchsorted(columns[order], np.arange(size + 1)).astype(np.int32)
    try:
        factors = splu(csc_array((entries[order], rows[order], starts), (size, size)), "NATURAL", diag_pivot_thresh=0.0)
    except RuntimeError:  # singular
        return None

    def newton(slopes: Array, lack: float) -> tuple[Array, float]:
        unknowns = factors.solve(np.concatenate([-slopes * scale, np.zeros(len(outers)), [lack]]))
        return unknowns[:arms] * scale, float(unknowns[-1])

    return newton
