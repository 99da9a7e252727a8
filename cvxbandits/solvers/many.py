"""Prove that many answers are near their minimisers, from one Newton step in doubles."""

import numpy as np

from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms.base import total
from cvxbandits.proof.double_balls import ROUNDOFF
from cvxbandits.proof.many import Claim, Slopes, enclose
from cvxbandits.validation import Array

NEGLIGIBLE = 1e-303  # an entry below this is only shown to be that small; every tolerance is wider


def enclosures(step: Step, p: Array) -> tuple[Array, Array]:
    """Proved ends of each minimiser of a batch, from answers p that are right to rounding. NaN where that fails."""
    slopes, (lower, upper), zero = Slopes(step), step.bounds(), abs(p) < NEGLIGIBLE
    x = np.where(zero, NEGLIGIBLE, p)
    at_x, curvature = slopes.at(x), total(term.hessian(x).diagonal for term in slopes.terms)
    # Each arm's answer is about x + (λ − slope)/curvature. An end must clear the error of two slopes, and its own.
    blur = 3 * at_x.radius + 4 * ROUNDOFF * (abs(at_x.mid) + abs(x) * curvature)
    multiplier = margin = np.zeros((len(p), 1))
    if isinstance(step.domain, Simplex):
        compliance = np.where(~zero & (lower < x) & (x < upper), 1 / curvature, 0.0)

        def summed(values: Array) -> Array:
            return values.sum(axis=-1, keepdims=True)

        multiplier = (summed(compliance * at_x.mid) - (summed(p) - step.domain.total)) / summed(compliance)
        margin = (2 * summed(compliance * blur) + 4 * (step.arms + 2) * ROUNDOFF * summed(abs(x))) / summed(compliance)

    def claim(multiplier: Array) -> Claim:
        ends = (
            np.where(zero, side * NEGLIGIBLE, x + (multiplier - at_x.mid + side * blur) / curvature) for side in (-1, 1)
        )
        return Claim(multiplier, *(np.clip(end, lower, upper) for end in ends))

    return enclose(slopes, claim(multiplier - margin), claim(multiplier + margin))
