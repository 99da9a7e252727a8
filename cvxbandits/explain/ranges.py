"""Recognise exponential weights that have left the range of the floating-point numbers."""

import numpy as np

from cvxbandits.check.report import Diagnosis
from cvxbandits.check.tolerance import Rounding
from cvxbandits.explain.window import Window
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Shannon
from cvxbandits.validation import Array

DENORMAL = 60  # logarithms by which the least number of a type lies below its `underflow`, at most
NEARLY = 0.9  # of the logarithm of the largest number; a weight that may be so large may also have overflowed
UNDERFLOW = Diagnosis(
    "underflow", "underflow that never recovers: a weight became too small for its type, and lost its digits"
)
OVERFLOW = Diagnosis("overflow", "overflow: the weights are right until they pass the largest number of their type")


def range_fault(window: Window, rounding: Rounding) -> Diagnosis | None:
    """Underflow or overflow, if the learner has exponential weights and one of those explains the mismatches."""
    if not window.steps or type(window.steps[0].regularizer) is not Shannon:
        return None
    log_weights = np.array([_log_weights(step) for step in window.steps])
    if _underflows(window, rounding, log_weights):
        return UNDERFLOW
    return OVERFLOW if _overflows(window, rounding, log_weights) else None


def _log_weights(step: Step) -> Array:
    """The logarithms of weights that are never normalised. A mirror step starts from normalised ones, and gets 0."""
    return np.zeros(step.arms) if step.is_mirror else -step.losses / step.regularizer.terms[0].weight


def _underflows(window: Window, rounding: Rounding, log_weights: Array) -> bool:
    """Did some weights become too small for their type, while the others keep their true proportions?"""
    first, failing, least = window.first, window.failing, rounding.arithmetic.underflow
    given, truth, tolerance, _ = window.comparison
    # Weights that are never normalised show their loss of digits soon after the largest of them has underflowed.
    unnormalised = log_weights[first].max() > np.log(least) - DENORMAL and not (given[failing][-1] > 0).all()
    underflowed = np.logical_or.accumulate((unnormalised & (log_weights < np.log(least))) | (truth < least))
    jumped_back = (given > 2 * truth + 1e3 * least)[first].any()
    ours, theirs = ((p * ~underflowed).sum(axis=1, keepdims=True) for p in (truth, given))
    allowed = 4 * (tolerance * theirs + rounding.error("p", given))
    in_proportion = underflowed | (abs(given * ours - truth * theirs) <= allowed)
    whole = np.isnan(given[first]).all() or np.isfinite(given[first]).all()  # 0/0 spoils every entry, ∞/∞ only some
    return bool(underflowed[first].any() and not jumped_back and whole and in_proportion[failing].all())


def _overflows(window: Window, rounding: Rounding, log_weights: Array) -> bool:
    """Do the numbers break just as weights that are never normalised could reach the largest number?"""
    first, given, limit = window.first, window.comparison.given, np.log(rounding.arithmetic.largest)
    # Code that works with rewards has weights that are larger by a factor of e^η in each round.
    from_rewards = window.positions[first] / np.min(window.steps[first].regularizer.terms[0].weight)
    reach = abs(log_weights[first]).max() + from_rewards
    stays_broken = reach > NEARLY * limit and not np.isfinite(given[window.failing]).all()
    at_the_limit = NEARLY < log_weights[first].max() / limit < 1 / NEARLY
    return bool(not (given[first] > 0).all() and (stays_broken or at_the_limit))
