"""How sensitive the answer to a step is to rounding, measured by copies whose slopes are perturbed.

At the minimiser every free arm has the same slope, ℓ_i + ∇R_i(p) = λ. Let h_i be its curvature, and ε the relative
error of a short calculation. To first order:

1. Slope i is worked out from numbers of the size s_i = |ℓ_i| + |∇R_i|, so it is off by some δ_i of about ε s_i.
2. That, and an error δλ of the multiplier, move p_i by (δλ − δ_i)/h_i.
3. The program makes the entries add up only to within ε Σ|p_i|. So |δλ| ≤ ε (Σ s_i/h_i + Σ|p_i|) / Σ 1/h_i.

The copies get the errors of 1 and 3 in their losses. But a copy solves exactly, and so takes back whatever error all
arms share. So δλ/h_i is added to how far they move. Last, a sum over K arms rounds K times, which as a random walk
is about √K roundings, and dividing by that sum passes them on to every entry.
"""

import numpy as np

from cvxbandits.check.tolerance import SAFETY, Perturbations, Rounding, spread
from cvxbandits.fast import solve as fast_engine
from cvxbandits.precision import TINY
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

# ε, in roundoffs. An error that is uniform within ±1 has the variance 1/3, so a dozen add up to the deviation 2.
ROUNDINGS = 2


def step_sensitivity(step: Step, truth: Array, rounding: Rounding) -> Array:
    """How far rounding may move each entry of the step's minimiser, `truth`."""
    step, kept = step.row().unmasked()
    noise, roundoff = Perturbations(), rounding.arithmetic.roundoff
    p, penalty, epsilon = truth[kept], step.penalty, ROUNDINGS * roundoff
    with np.errstate(all="ignore"):
        point = np.where(penalty.steep(step.arms), np.maximum(p, TINY), p)
        slope_sizes = abs(step.losses) + penalty.gradient_size(point)
        printing = rounding.error("losses", step.losses)
        if step.is_mirror:
            previous = step.anchor(np.asarray)
            slope_sizes += step.regularizer.gradient_size(previous)
            curvature = np.nan_to_num(step.regularizer.hessian(previous).whole_diagonal(), posinf=0.0)
            printing += curvature * rounding.error("previous", previous)
        inverse_curvature = np.nan_to_num(1 / penalty.hessian(point).whole_diagonal(), posinf=0.0)
        weights = inverse_curvature * (p != 0)  # an arm at 0 is not free
        multiplier_size = np.nan_to_num((weights @ slope_sizes + abs(p).sum()) / weights.sum(), posinf=0.0)
        multiplier_error = epsilon * multiplier_size
        deviations = epsilon * slope_sizes + multiplier_error + printing / 2  # about that of a uniform printing error
        errors = noise.normal(1, (noise.rows, step.arms)) * deviations
        copies = np.array([fast_engine(step.replaced(losses=step.losses + each)).p for each in errors])
    allowed = np.zeros(len(truth))
    allowed[kept] = SAFETY * (spread(copies[None])[0] + multiplier_error * inverse_curvature)
    return allowed + step.arms**0.5 * roundoff * abs(truth)
