"""Choose the units in which a step is posed.

A conic solver is accurate only where numbers are near 1. A `Frame` shifts and scales the objective to get there. Every
frame poses the same problem, so a poor one costs accuracy and nothing else.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.oracle.rough import ceiling, marginal_arm, rough_costs
from cvxbandits.problem.domains import Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic
from cvxbandits.validation import Array

SMALLEST = 1e-150  # stands in for a p of 0, where a slope is needed
LARGEST = 1e300  # of a cost that is fitted, so that sums of them do not overflow
WIDEST_COST = 1e7  # in units; from about 1e9 on, Clarabel gives no answer
ACTIVE = 1e-9  # relative: a cap or a row that the minimiser is this near to is taken to hold with equality


class Frame(NamedTuple):
    """The objective (⟨costs, p⟩ + R(p))/unit. `costs` differ from the step's by multiples of the equality rows.

    If there is a `span`, the problem is posed in a second variable ξ, with p = base + span∘ξ. `size` is then the
    expected magnitude of p. A term that is a power law takes p/size, which is near 1, with other weights.
    """

    costs: Array
    unit: float
    base: Any = None
    span: Any = None
    size: Any = None


def first_frame(step: Step) -> Frame:
    """A frame from the step's data alone."""
    costs, domain = rough_costs(step), step.domain
    if isinstance(domain, Simplex):
        costs = costs - costs[marginal_arm(step, costs, ceiling(step))]
    elif isinstance(domain, Polytope):
        costs = costs - _fitting(domain) @ np.clip(costs, -LARGEST, LARGEST) @ domain.A_eq
    sizes = [np.max(t.weight) * (abs(t.matrix).max() if isinstance(t, Quadratic) else 1) for t in step.penalty.terms]
    return Frame(costs, float(max(*sizes, abs(costs).max() / WIDEST_COST)) or 1.0)


@lru_cache(maxsize=8)
def _fitting(domain: Polytope) -> Array:
    """The matrix that takes costs to the multiples of the equalities that fit them best."""
    return np.linalg.pinv(domain.A_eq.T)


def frame_at_minimiser(step: Step, p: Array) -> Frame:
    """The best frame, for when the first was not good enough."""
    (lower, upper), costs, domain = step.bounds(), rough_costs(step), step.domain
    inward = np.where(p == upper, np.nextafter(p, lower), np.where((p < SMALLEST) & (lower == 0), SMALLEST, p))
    slopes = np.nan_to_num(costs + step.penalty.gradient(inward), posinf=LARGEST, neginf=-LARGEST)
    room = np.minimum(np.minimum(p - lower, upper - p), abs(p).max())
    if isinstance(domain, Polytope):
        rows = np.concatenate([domain.A_eq, domain.A_ub[np.isclose(domain.A_ub @ p, domain.b_ub, ACTIVE, 0)]])
        costs = costs - np.linalg.lstsq((rows * p).T, slopes * p)[0][: len(domain.A_eq)] @ domain.A_eq
    elif isinstance(domain, Simplex):
        capped = p > upper * (1 - ACTIVE)
        is_vertex = capped.any() and room.max() < ACTIVE * p.max()
        costs = costs - (slopes[capped].max() if is_vertex else slopes[room.argmax()])
    energies = np.nan_to_num(step.penalty.hessian(inward).whole_diagonal() * room * room, posinf=0.0)
    unit = float(energies.max() or abs(costs * room).max() or first_frame(step).unit)
    base = np.where(p == upper, upper, np.where(p == lower, lower, 0.0))
    size = np.where(step.penalty.steep(step.arms), np.maximum(p, SMALLEST), abs(p).max() or 1.0)
    bound_multipliers = abs(np.nan_to_num(costs + step.penalty.gradient(inward)))
    return Frame(costs, unit, base, np.where(room == 0, np.fmin(size, unit / bound_multipliers), size), size)
