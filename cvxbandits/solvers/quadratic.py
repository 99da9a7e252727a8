"""A Euclidean step on the simplex or the box, whose minimiser is rational, in exact arithmetic."""

from typing import Any

import numpy as np
from flint import fmpq

from cvxbandits.problem.balls import nearest_double, rational
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.validation import Array

rationals: Any = np.frompyfunc(rational, 1, 1)
MOST_WEIGHTS = 50  # each distinct weight lengthens the multiplier's denominator


def prove_quadratic(step: Step, start: Array) -> Array | None:
    """The correctly rounded minimiser, by Newton's method on the bounds that hold at `start`, or None.

    p = clip((λ − c)/w) meets every optimality condition but the sum, and that is tested exactly.
    """
    terms = step.regularizer.terms
    if step.log_previous is not None or any(
        term.name != "euclidean" or np.unique(term.weight).size > MOST_WEIGHTS for term in terms
    ):
        return None
    lower, upper = step.domain.bounds(step.arms)
    weights = total(rationals(np.broadcast_to(term.weight, step.arms)) for term in terms)
    aims = -rationals(step.losses) / weights + (0 if step.previous is None else rationals(step.previous))
    floors = rationals(lower)
    if not isinstance(step.domain, Simplex):
        return _rounded(np.minimum(np.maximum(aims, floors), rationals(upper)))
    wanted = rational(step.domain.total)
    caps = rationals(upper) if step.domain.capped else floors + (wanted - floors.sum() + 1)
    room = np.minimum(start - lower, upper - start)
    free = room >= min(1e-4 * np.abs(start).max(), room.max())
    p = np.where(start - lower < upper - start, floors, caps)
    for _ in range(20):
        multiplier = (wanted - sum(p[~free], fmpq(0)) - aims[free].sum()) / (1 / weights[free]).sum()
        unclipped = aims + multiplier / weights
        p = np.minimum(np.maximum(unclipped, floors), caps)
        if p.sum() == wanted:
            return _rounded(p)
        if not (free := p == unclipped).any():
            break
    return None


def _rounded(p: Array) -> Array:
    return np.array([nearest_double(value) for value in p]) + 0.0
