"""First estimates in doubles, which the conic scaling and Newton's method share."""

import numpy as np

from cvxbandits.balls import balls, precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Coordinatewise, Separable
from cvxbandits.problem.terms.base import total
from cvxbandits.validation import Array


def log_derivatives(term: Separable, log_p: Array) -> tuple[Array, Array]:
    """w f′(p) and w p f″(p) as functions of ln p, which still serve when p has underflowed."""
    if term.q == 1:
        return term.weight * (log_p + 1), np.full(log_p.shape, term.weight)
    power = term.weight * np.exp((term.q - 1) * log_p)
    if type(term.weight) is not float:
        power[term.weight == 0] = 0
    return power / (term.q - 1), power


def cost_offset(step: Step) -> float:
    """On the simplex a constant can be taken out of the losses, so that their differences keep their digits."""
    return float(step.losses.min()) if step.domain.is_simplex else 0.0


def rough_costs(step: Step, offset: float | None = None) -> Array:
    """`Step.linear_costs` in doubles. They are less `offset`, by default `cost_offset`."""
    losses = step.losses - (cost_offset(step) if offset is None else offset)
    if not step.is_mirror:
        return losses
    if step.previous is not None and all(isinstance(term, Coordinatewise) for term in step.regularizer.terms):
        costs = losses - step.regularizer.gradient(step.previous)
    elif all(isinstance(term, Separable) and term.q <= 2 for term in step.regularizer.terms):
        costs = losses - total(log_derivatives(t, step.log_previous)[0] for t in step.regularizer.terms)  # type: ignore[arg-type]
    else:
        with precision(128):
            shifted = step.replaced(losses=losses)
            costs = shifted.linear_costs(balls).astype(float)
    return np.where(np.isfinite(costs), costs, 0.0)


def middle(step: Step) -> Array:
    """A point inside the domain."""
    return np.asarray(step.domain.standard_form(step.arms).inside[: step.arms].astype(float))


def ceiling(step: Step) -> Array:
    """The most that each arm can hold."""
    lower, upper = step.domain.bounds(step.arms)
    if not step.domain.is_simplex:
        return upper
    return np.minimum(upper, lower + max(step.domain.total - lower.sum(), 0.0))


def marginal_arm(step: Step, slopes: Array, top: Array) -> int:
    """The arm that completes the total when arms are filled to `top` in the order of their `slopes`."""
    if np.isinf(step.domain.bounds(step.arms)[1]).all():
        return int(slopes.argmin())
    lower = step.domain.bounds(step.arms)[0]
    order = np.argsort(slopes)
    filled = np.cumsum((top - lower)[order])
    return int(order[min(np.searchsorted(filled, (step.domain.total - lower.sum()) * (1 - 1e-13)), step.arms - 1)])
