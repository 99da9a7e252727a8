"""Refine any step on a ball: the secant method on the ball's multiplier, around a refinement without the ball."""

from collections.abc import Callable, Iterator
from copy import copy

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, midpoints
from cvxbandits.errors import ProofError
from cvxbandits.proof.program import Program
from cvxbandits.solvers.refine import Refinement, bits
from cvxbandits.validation import Array

FIRST_BITS = 150  # of accuracy in the objective, which is about twice those in the norm
MOST_ACCURACY = 5000  # the square root of the error in the norm then rounds to 0
MOST_ITERATIONS = 150


def iterates(program: Program, start: Array, relaxed: Callable[[Array], Iterator[Refinement]]) -> Iterator[Refinement]:
    """Iterates that are inside the ball, and all but on its surface unless `program.shrink` is 0."""
    accuracy = FIRST_BITS

    program.shrink = ZERO
    for iterate in relaxed(start):
        if (value := _excess(program, iterate)) < -(arb(2) ** (-iterate.accuracy // 4)):
            break
        yield iterate if value > 0 else _inside(iterate, value, iterate.accuracy // 2)
    else:
        return
    low, high, slope = ZERO, arb.pos_inf(), arb.nan()
    last = (ZERO, value, ZERO)  # the last ν, its excess, and a change in that which is more than noise
    pull = abs(np.nan_to_num(program.step.linear_costs(np.asarray))).max() or 1.0
    shrink, stride = (arb(pull) / program.radius).mid(), arb(4)
    for _ in range(MOST_ITERATIONS):
        program.shrink = shrink
        for iterate in relaxed(start):
            if iterate.accuracy >= accuracy:
                break
        value, start = _excess(program, iterate), iterate.x[: program.arms].astype(float)
        correct = bits(1 / abs(value)) if value != 0 else iterate.accuracy
        if correct > FIRST_BITS // 3:
            yield _inside(iterate, value, correct)
        if 2 * correct > MOST_ACCURACY:
            return
        if correct <= FIRST_BITS // 3:  # later the sign may be that of the refinement's own error
            low, high = (shrink, high) if value < 0 else (low, shrink)
        accuracy = min(max(accuracy, 4 * correct + 32), MOST_ACCURACY + 64)
        if abs(value - last[1]) > last[2]:
            slope = (value - last[1]) / (shrink - last[0])
        last, shrink = (shrink, value, arb(2) ** (-iterate.accuracy // 2)), (shrink - value / slope).mid()
        if not low < shrink < high:
            if low == 0 and stride > 2 ** (FIRST_BITS // 3):  # at 0 the answer is outside, and just above 0 inside
                raise ProofError("the minimiser is not unique, or has next to no curvature")
            stride *= stride if not (low > 0 and high.is_finite()) else 1
            shrink = (high / stride if low == 0 else (low * high).sqrt() if high.is_finite() else low * stride).mid()


def _excess(program: Program, iterate: Refinement) -> arb:
    """radius/‖p‖ − 1, which rises with the multiplier, and nearly in a straight line. It is capped for p near 0."""
    p = iterate.x[: program.arms]
    return (program.radius / (p.dot(p).sqrt().max(arb(program.radius) / 1024)) - 1).mid()


def _inside(iterate: Refinement, excess: arb, correct: int) -> Refinement:
    """A copy that is scaled into the ball, for an iterate whose norm is right to so many bits."""
    moved, factor = copy(iterate), (1 + excess.min(ZERO)) * (1 - arb(2) ** -min(2 * correct, ctx.prec - 16))
    moved.x, moved.accuracy = midpoints(iterate.x * factor), min(correct, iterate.accuracy)
    return moved
