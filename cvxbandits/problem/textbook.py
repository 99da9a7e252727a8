"""A step as a textbook writes it in cvxpy. This is the specification that every solver is held to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from cvxbandits.problem.balls import EXACT_BITS, balls, precision
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from cvxbandits.problem.step import Step


def textbook_problem(step: Step, at: Array | None) -> cp.Problem:
    """The problem of a single step. Terms that cvxpy can only model are modelled at the point `at`."""
    regularizer = step.regularizer
    lower, upper = step.domain.bounds(step.arms)
    # The sign makes some custom terms convex, and it keeps a solver's −1e-12 out of logarithms and roots.
    needs_sign = lower.min() >= 0 and not all(term.signed(step.arms) for term in regularizer.terms)
    p = cp.Variable(step.arms, name="p", nonneg=bool(needs_sign))
    penalty = regularizer.expression(p) if at is None else regularizer.model(p, at)
    if step.is_mirror:  # D(p, x) = R(p) − R(x) − ⟨∇R(x), p − x⟩
        with precision(EXACT_BITS), np.errstate(all="ignore"):
            x = step.anchor(balls)
            value, gradient = float(regularizer.value(x)), regularizer.gradient(x).astype(float)
        gradient[(lower == upper) & (x == 0)] = 0  # an arm that stays at 0 adds nothing, although it has no gradient
        penalty = penalty - value - gradient @ (p - x.astype(float))
    return cp.Problem(cp.Minimize(step.losses @ p + penalty), step.domain.constraints(p))
