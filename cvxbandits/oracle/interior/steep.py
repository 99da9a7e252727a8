"""Long moves of steep variables: those whose derivative falls to −∞ at 0.

Such a variable may have to change by thousands of orders of magnitude, which Newton's straight step cannot do.
Here a `step` is Newton's, relative to the variable, and `scaled_curvature` is x·f″.
"""

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.oracle.interior.balance import balanced
from cvxbandits.oracle.interior.basis import Tableau
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

ENTROPY = 1e-13  # an exponent this near 0 is 0, up to the rounding of its measurement
NEAR_ENTROPY = 0.1  # with exponents this small, the model of entropy is still a good guide
LONG_STEP = 4  # from this relative size on, a straight step is no guide at all


def exponents(program: Program, x: Array, variables: Array, curvature: Array) -> Array:
    """The a for which x·f″ grows like x^a: 0 for entropy, −1 for a barrier. It is measured by halving x."""
    if not variables.size:
        return np.empty(0)
    halved = x.copy()
    halved[variables] /= 2
    at_half = program.at(halved).hessian(np.full(program.curved.count, ZERO)).whole_diagonal()
    ratios = (2 * curvature[variables] / at_half[variables]).astype(float)
    return np.clip(np.nan_to_num(np.log2(ratios)), -4, 1)


def along_power_laws(x: Array, steps: Array, powers: Array) -> Array:
    """Where the variables go if the local law x·f″ ∝ x^a holds all the way: x (1 + a·step)^(1/a)."""
    moved = []
    for start, step, a in zip(x, midpoints(steps), powers.tolist(), strict=True):
        least = arb(1e-10) if abs(a) < 0.01 else arb(2) ** (-ctx.prec // 2)  # a is measured, and a small one less well
        change = step if abs(a) < ENTROPY else (1 + a * step).max(least).log() / a
        depth = -start.log()
        if step > 0:  # rise no further than the straight step, √x or e⁻¹⁰⁰, whichever is highest
            change = change.min(step.log1p().max(depth / 2).max(depth - 100))
        else:  # fall in stages, since another term may take over on the way
            change = change.max(-(depth * (depth if abs(a) < ENTROPY else 2)).max(arb(1000)))
        moved.append(start * change.mid().exp())
    return np.array(moved, dtype=object)


def needs_balancing(tableau: Tableau, x: Array, steep: Array, slopes: Array, scaled_curvature: Array) -> bool:
    """Is the local model entropy in every arm, with a minimiser that is far away and tied by several equations?"""
    program, free = tableau.program, tableau.program.free
    if len(tableau.equations) < 2 or not np.isin(free[free < program.arms], steep).all():
        return False
    far = steep[abs((slopes / scaled_curvature)[steep].astype(float)) > LONG_STEP]
    if not (far.size and np.isfinite((slopes / scaled_curvature)[free].astype(float)).all()):
        return False
    return bool(abs(exponents(program, x, far, scaled_curvature / x)).max() < NEAR_ENTROPY)


def balanced_point(tableau: Tableau, x: Array, slopes: Array, scaled_curvature: Array, unit: arb) -> Array | None:
    """The minimiser of that local model, to the accuracy of doubles."""
    program, free = tableau.program, tableau.program.free
    position = dict(zip(free.tolist(), range(len(free)), strict=True))
    table = np.zeros((len(tableau.equations), len(free) + 1))
    for entries, row, equation in zip(table, tableau.rows(), tableau.equations, strict=True):
        entries[[*map(position.__getitem__, row), -1]] = [*map(float, row.values()), -float(arb(equation.total))]
    basis = [position[row.basic] for row in tableau.equations]
    steps, inverse_curvature = ((part / scaled_curvature)[free].astype(float) for part in (-slopes, unit))
    falling = np.flatnonzero((steps < -LONG_STEP) & (free < program.arms))
    powers = exponents(program, x, free[falling], scaled_curvature / x)
    bent = powers < -ENTROPY  # a term that is only near entropy lets its arm fall much less far
    steps[falling[bent]] = np.log1p(powers[bent] * steps[falling[bent]]) / powers[bent]
    logs = balanced(table, basis, np.log(x[free]).astype(float), steps, inverse_curvature)
    if logs is None:
        return None
    point = x.copy()
    point[free] = midpoints(np.exp(balls(logs)))
    return point
