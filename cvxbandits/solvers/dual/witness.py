"""From Newton's answer in doubles to enclosures, by further steps whose residuals are worked out in balls."""

import math
from collections.abc import Iterator

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.problem.step import Step
from cvxbandits.proof.dual import Answers, Witness
from cvxbandits.proof.equations import Equations
from cvxbandits.solvers.dual.newton import Newton
from cvxbandits.solvers.rough import cost_offset
from cvxbandits.validation import Array

BITS = 128  # a point that is right to 12 digits gives an enclosure of over 20
SPARE_BITS = 16  # of those, an arm can lose this many by being near a bound other than 0
WORD = 64  # the precision rises by whole machine words, since a part of one costs as much
FIRST_REACH = 2.0**-32  # of an arm's distance from its bound: a few hundred times the error that doubles leave
GAIN = 1e-4  # each step in balls is taken to cut the error by at least this factor
DEEPEST = 120  # bits; an arm nearer than this to a bound other than 0 is only claimed to be that near
ROUNDS = 4  # an entry that these cannot round is most likely a tie, which no precision decides
LEAST_REACH_BITS = 96  # a reach is this far above the working precision, so that rounding stays well inside it
LEAST_LOG = -700.0  # below this the exponential of a double underflows


def enclosures(step: Step, equations: Equations, newton: Newton) -> Iterator[Array]:
    """Ever narrower balls that hold the minimiser. This sets the precision, so call it inside `precision`."""
    equations, y = _multipliers(step, equations, newton)
    witness, z = _first_witness(equations, newton)
    for _ in range(ROUNDS):
        answers = Answers(step, equations, witness)
        y[answers.moving] -= balls(answers.inverse @ answers.excess(answers.pulls(y)).astype(float))
        if (enclosure := answers.enclose(y)) is not None:
            yield enclosure
        ctx.prec += WORD
        moves = answers.pulls(y) * answers.compliances
        if not (stride := abs((moves / z)[answers.free].astype(float)).max(initial=0)) < GAIN:
            return
        reach = np.where(answers.free, z * arb(max(GAIN * stride, 2.0 ** (LEAST_REACH_BITS - ctx.prec))), witness.reach)
        witness = Witness(witness.side, midpoints(witness.x + moves), reach)


def _multipliers(step: Step, equations: Equations, newton: Newton) -> tuple[Equations, Array]:
    """The equations in the form that Newton's method ended with, and their multipliers."""
    y = newton.y.copy()
    if basis := newton.basis:
        y[basis.chosen] = newton.prices()[basis.variables]
        equations = equations.solved_for(basis.chosen, basis.variables)
    return equations, balls(y) + arb(cost_offset(step))


def _first_witness(equations: Equations, newton: Newton) -> tuple[Witness, Array]:
    """The witness, and each arm's distance from its origin."""
    arms, slacks = newton.arms, len(newton.slack_rows)
    side, log_z = arms.side, arms.log_z
    ctx.prec = BITS
    if arms.shifted:
        depths = np.where((side == 0) & (arms.origin != 0), np.log2(abs(arms.origin)) - log_z / np.log(2), 0)
        ctx.prec += WORD * math.ceil((min(depths.max(initial=0), DEEPEST) - SPARE_BITS) / WORD)
        side = np.where(deep := depths > DEEPEST + 1, arms.sign.astype(int), side)
        log_z = log_z + deep * (depths - DEEPEST) * np.log(2)
    x = z = balls(np.exp(log_z))
    if log_z.min() < LEAST_LOG:
        z[log_z < LEAST_LOG] = midpoints(np.exp(balls(log_z[log_z < LEAST_LOG])))
    reach = z * arb(FIRST_REACH)
    if arms.shifted or arms.hard_bounds:
        x = midpoints(balls(arms.origin) + z * balls(arms.sign))
        reach = np.where(side == 0, reach, np.where(arms.side == 0, z, ZERO))
    if slacks:
        side = np.append(side, newton.tight[newton.slack_rows])
        x, reach, z = (np.append(part, np.full(slacks, ZERO)) for part in (x, reach, z))
    return Witness(side, x, reach), z
