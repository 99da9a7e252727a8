"""Prove that many answers are near their minimisers, from one Newton step in doubles."""

import numpy as np

from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.proof.double_balls import ROUNDOFF
from cvxbandits.proof.many import Claim, Slopes, enclose, encloses_logarithms
from cvxbandits.validation import Array

NEGLIGIBLE = 1e-303  # an entry below this is only shown to be that small; every tolerance is wider
LOGARITHM_ERROR = 1e-13  # relative, in the logarithm of such an entry: the digits that the oracle gives it


def enclosures(step: Step, p: Array, log_p: Array) -> tuple[Array, Array]:
    """Proved ends of each minimiser of a batch, from answers that are right to rounding. NaN where that fails.

    A learner may go on from the logarithm of a negligible entry, so that too must be right, to `LOGARITHM_ERROR`.
    """
    slopes, (lower, upper), zero = Slopes(step), step.bounds(), abs(p) < NEGLIGIBLE
    x = np.where(zero, NEGLIGIBLE, p)
    at_x, curvature = slopes.at(x), total(term.hessian(x).diagonal for term in slopes.terms)
    # Each arm's answer is about x + (λ − slope)/curvature. An end must clear the error of two slopes, and its own.
    slope_error = 3 * at_x.radius + 4 * ROUNDOFF * (abs(at_x.mid) + abs(x) * curvature)
    multiplier = margin = np.zeros((len(p), 1))
    if step.domain.is_simplex:
        inverse_curvature = np.where(~zero & (lower < x) & (x < upper), 1 / curvature, 0.0)

        def summed(values: Array) -> Array:
            return values.sum(axis=-1, keepdims=True)

        sum_per_multiplier = summed(inverse_curvature)
        multiplier = (summed(inverse_curvature * at_x.mid) - (summed(p) - step.domain.total)) / sum_per_multiplier
        sum_error = 2 * summed(inverse_curvature * slope_error) + 4 * (step.arms + 2) * ROUNDOFF * summed(abs(x))
        margin = sum_error / sum_per_multiplier

    def claim(multiplier: Array) -> Claim:
        ends = (
            np.where(zero, side * NEGLIGIBLE, x + (multiplier - at_x.mid + side * slope_error) / curvature)
            for side in (-1, 1)
        )
        return Claim(multiplier, *(np.clip(end, lower, upper) for end in ends))

    claims = claim(multiplier - margin), claim(multiplier + margin)
    low, high = enclose(slopes, *claims)
    if (underflowed := zero & (log_p > -np.inf)).any():
        right = encloses_logarithms(slopes, *claims, log_p * (1 + LOGARITHM_ERROR), log_p * (1 - LOGARITHM_ERROR))
        low[underflowed & ~right] = np.nan
    return low, high
