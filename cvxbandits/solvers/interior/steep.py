"""Long moves of steep variables: those whose derivative falls to −∞ at 0.

Such a variable may have to change by thousands of orders of magnitude, which Newton's straight step cannot do.
A `pull` is that step relative to the variable.
"""

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.proof.program import Program
from cvxbandits.solvers.interior.balance import balanced
from cvxbandits.solvers.interior.basis import Tableau
from cvxbandits.validation import Array

ENTROPY = 1e-13  # an exponent this near 0 is 0, up to the rounding of its measurement
NEAR_ENTROPY = 0.1  # with exponents this small, the model of entropy is still a good guide
FAR = 4  # a pull from which a straight step is no guide at all


def exponents(program: Program, x: Array, variables: Array, curvature: Array) -> Array:
    """The a for which x·f″ grows like x^a: 0 for entropy, −1 for a barrier. It is measured by halving x."""
    if not variables.size:
        return np.empty(0)
    halved = x.copy()
    halved[variables] /= 2
    ratios = (
        2
        * curvature[variables]
        / program.at(halved).hessian(np.full(program.curved.count, ZERO)).whole_diagonal()[variables]
    ).astype(float)
    return np.clip(np.nan_to_num(np.log2(ratios)), -4, 1)


def along_power_laws(x: Array, pulls: Array, powers: Array) -> Array:
    """Where the variables go if the local law x·f″ ∝ x^a holds all the way: x (1 + a·pull)^(1/a)."""
    moved = []
    for start, pull, a in zip(x, midpoints(pulls), powers.tolist(), strict=True):
        least = arb(1e-10) if abs(a) < 0.01 else arb(2) ** (-ctx.prec // 2)  # a is measured, and a small one less well
        change = pull if abs(a) < ENTROPY else (1 + a * pull).max(least).log() / a
        depth = -start.log()
        if pull > 0:  # rise no further than the straight step, √x or e⁻¹⁰⁰, whichever is highest
            change = change.min(pull.log1p().max(depth / 2).max(depth - 100))
        else:  # fall in stages, since another term may take over on the way
            change = change.max(-(depth * (depth if abs(a) < ENTROPY else 2)).max(arb(1000)))
        moved.append(start * change.mid().exp())
    return np.array(moved, dtype=object)


def needs_balancing(tableau: Tableau, x: Array, steep: Array, slopes: Array, stiffness: Array) -> bool:
    """Is the local model entropy in every arm, with a minimiser that is far away and tied by several equations?"""
    program, free = tableau.program, tableau.program.free
    if len(tableau.equations) < 2 or not np.isin(free[free < program.arms], steep).all():
        return False
    far = steep[abs((slopes / stiffness)[steep].astype(float)) > FAR]
    if not (far.size and np.isfinite((slopes / stiffness)[free].astype(float)).all()):
        return False
    return bool(abs(exponents(program, x, far, stiffness / x)).max() < NEAR_ENTROPY)


def balanced_point(tableau: Tableau, x: Array, slopes: Array, stiffness: Array, unit: arb) -> Array | None:
    """The minimiser of that local model, to the accuracy of doubles."""
    program, free = tableau.program, tableau.program.free
    position = dict(zip(free.tolist(), range(len(free)), strict=True))
    table = np.zeros((len(tableau.equations), len(free) + 1))
    for entries, row, equation in zip(table, tableau.rows(), tableau.equations, strict=True):
        entries[[*map(position.__getitem__, row), -1]] = [*map(float, row.values()), -float(arb(equation.total))]
    basis = [position[row.basic] for row in tableau.equations]
    pulls, compliance = ((part / stiffness)[free].astype(float) for part in (-slopes, unit))
    falling = np.flatnonzero((pulls < -FAR) & (free < program.arms))
    powers = exponents(program, x, free[falling], stiffness / x)
    bent = powers < -ENTROPY  # a term that is only near entropy lets its arm fall much less far
    pulls[falling[bent]] = np.log1p(powers[bent] * pulls[falling[bent]]) / powers[bent]
    logs = balanced(table, basis, np.log(x[free]).astype(float), pulls, compliance)
    if logs is None:
        return None
    point = x.copy()
    point[free] = midpoints(np.exp(balls(logs)))
    return point
