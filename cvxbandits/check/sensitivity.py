"""How sensitive the answer to a step is to rounding, measured by copies whose slopes are perturbed."""

import numpy as np

from cvxbandits.check.tolerance import SAFETY, Perturbations, Rounding, spread
from cvxbandits.fast import solve as fast_engine
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

ROUNDINGS = 2  # the deviation of the sum of a dozen errors, each uniform within one rounding


def step_sensitivity(step: Step, truth: Array, rounding: Rounding) -> Array:
    """Rounding moves the slope of arm i by about ε(|ℓ_i| + |∇R_i|), and the multiplier by a mean of those.

    A copy solves exactly, and so takes an error of its multiplier back. That is added through the curvature.
    """
    (step, kept), noise, allowed = step.row().unmasked(), Perturbations(), np.zeros(len(truth))
    p, penalty, unit = truth[kept], step.penalty, ROUNDINGS * rounding.arithmetic.roundoff
    with np.errstate(all="ignore"):
        point = np.where(penalty.steep(step.arms), np.maximum(p, 1e-300), p)
        sizes, printing = abs(step.losses) + penalty.gradient_size(point), rounding.error("losses", step.losses)
        if step.is_mirror:
            previous = step.anchor(np.asarray)
            sizes += step.regularizer.gradient_size(previous)
            curvature = np.nan_to_num(step.regularizer.hessian(previous).whole_diagonal(), posinf=0.0)
            printing += curvature * rounding.error("previous", previous)
        compliance = np.nan_to_num(1 / penalty.hessian(point).whole_diagonal(), posinf=0.0)
        weights = compliance * (p != 0)
        shared = np.nan_to_num((weights @ sizes + abs(p).sum()) / weights.sum(), posinf=0.0)
        errors = noise.normal(1, (noise.rows, step.arms)) * (unit * sizes + unit * shared + printing / 2)
        copies = np.array([fast_engine(step.replaced(losses=step.losses + each)).p for each in errors])
    allowed[kept] = SAFETY * (spread(copies[None])[0] + unit * shared * compliance)
    return allowed + step.arms**0.5 * rounding.arithmetic.roundoff * abs(truth)  # from the sum that it divides by
