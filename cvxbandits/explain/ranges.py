"""Recognise exponential weights that have left the range of the floating-point numbers."""

import numpy as np

from cvxbandits.check.report import Diagnosis
from cvxbandits.check.tolerance import Rounding
from cvxbandits.explain.window import Window
from cvxbandits.problem.terms import Shannon

DENORMAL = 60  # logarithms by which the least number of a type lies below its `underflow`, at most
NEARLY = 0.9  # of the logarithm of the largest number; a weight that may be so large may also have overflowed


def range_fault(window: Window, rounding: Rounding) -> Diagnosis | None:
    """Underflow: some weights became too small for their type. The others keep their true proportions.

    Overflow: the numbers break just as weights that are never normalised could reach the largest number.
    """
    steps, first, failing, kind = window.steps, window.first, window.failing, rounding.arithmetic
    if not steps or type(steps[0].regularizer) is not Shannon:
        return None
    given, truth, tolerance, _ = window.comparison
    raw = np.array([-step.losses / step.regularizer.terms[0].weight * (not step.is_mirror) for step in steps])
    # Weights that are never normalised show their loss of digits soon after the largest of them has sunk.
    unnormalised = raw[first].max() > np.log(kind.underflow) - DENORMAL and not (given[failing][-1] > 0).all()
    sunk = np.logical_or.accumulate((unnormalised & (raw < np.log(kind.underflow))) | (truth < kind.underflow))
    lost = sunk[first].any() and not (given > 2 * truth + 1e3 * kind.underflow)[first].any()  # and did not jump back
    ours, theirs = ((p * ~sunk).sum(axis=1, keepdims=True) for p in (truth, given))
    in_proportion = sunk | (abs(given * ours - truth * theirs) <= 4 * (tolerance * theirs + rounding.error("p", given)))
    whole = np.isnan(given[first]).all() or np.isfinite(given[first]).all()  # 0/0 spoils every entry, ∞/∞ only some
    if lost and whole and in_proportion[failing].all():
        return Diagnosis(
            "underflow", "underflow that never recovers: a weight became too small for its type, and lost its digits"
        )
    # Code that works with rewards has weights that are larger by a factor of e^η in each round.
    reach = abs(raw[first]).max() + window.positions[first] / np.min(steps[first].regularizer.terms[0].weight)
    limit = np.log(kind.largest)
    stays_broken = reach > NEARLY * limit and not np.isfinite(given[failing]).all()
    if not (given[first] > 0).all() and (stays_broken or NEARLY < raw[first].max() / limit < 1 / NEARLY):
        return Diagnosis("overflow", "overflow: the weights are right until they pass the largest number of their type")
    return None
