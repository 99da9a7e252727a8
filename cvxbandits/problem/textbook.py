"""A step as a textbook writes it in cvxpy. This is the specification that every solver is held to."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np

from cvxbandits.balls import EXACT_BITS, balls, precision
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from cvxbandits.problem.step import Step


def textbook_problem(step: Step, at: Array | None) -> cp.Problem:
    """The problem of a single step. Terms that cvxpy can only model are modelled at the point `at`."""
    rest, kept = step.unmasked()
    # The sign makes some custom terms convex, and it keeps a solver's −1e-12 out of logarithms and roots.
    needs_sign = rest.bounds()[0].min() >= 0 and not all(term.signed(rest.arms) for term in rest.penalty.terms)
    p = cp.Variable(step.arms, name="p", nonneg=bool(needs_sign))
    if rest is step:
        return cp.Problem(_objective(step, p, at), constraints(step, p))
    live, masked = p[np.flatnonzero(kept)], p[np.flatnonzero(~kept)]
    return cp.Problem(_objective(rest, live, at if at is None else at[kept]), [*constraints(rest, live), masked == 0])


def constraints(step: Step, p: cp.Expression) -> list[cp.Constraint]:
    """The domain's constraints, and p ≥ 0 where only a term asks for it."""
    unsigned = np.flatnonzero(step.bounds()[0] > step.domain.bounds(step.arms)[0])
    return step.domain.constraints(p) + ([p[unsigned] >= 0] if unsigned.size else [])


def _objective(step: Step, p: cp.Expression, at: Array | None) -> cp.Minimize:
    regularizer = step.regularizer
    penalty = step.penalty.expression(p) if at is None else step.penalty.model(p, at)
    if step.is_mirror:  # D(p, x) = R(p) − R(x) − ⟨∇R(x), p − x⟩
        with precision(EXACT_BITS), np.errstate(all="ignore"):
            x = step.anchor(balls)
            value, gradient = float(regularizer.value(x)), regularizer.gradient(x).astype(float)
        lower, upper = step.bounds()
        gradient[(lower == upper) & (x == lower)] = 0  # an arm that stays put adds nothing, and may have no gradient
        penalty = penalty - value - gradient @ (p - x.astype(float))
    return cp.Minimize(step.losses @ p + penalty)


def restrictions(step: Step) -> tuple[list[cp.Variable], list[cp.Constraint]]:
    """The variable of a single step without masked arms, with the domain's constraints and those of its terms."""
    terms = [term for term in step.penalty.terms if not term.modelled]
    p = cp.Variable(step.arms, nonneg=bool(step.bounds()[0].min() >= 0))
    return [p], [*constraints(step, p), *(limit for term in terms for limit in term.expression(p).domain)]
