"""Show that variables are exactly on their bounds. Without this, an entry of 0 needs an enclosure of 2⁻¹⁰⁷⁵.

At a minimiser whose basic variables are off their bounds, any other variable can move while those follow. If f would
fall along that move wherever in the enclosure the minimiser is, then the variable has no room to make it.
"""

import numpy as np

from cvxbandits.balls import ZERO, balls, is_finite, radii
from cvxbandits.linear.forms import Forms
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program, stationary
from cvxbandits.validation import Array


def with_witness(program: Program, witness: Witness, enclosure: Array) -> Array | None:
    """The enclosure from `gap.enclose`, with the variables that it leaves unlimited at the witness's values.

    Basic ones among them follow. That only restricts the program, and the witness stays feasible.
    """
    is_limited = is_finite(enclosure)
    x = np.where(is_limited, enclosure, witness.point)
    completed = x if is_limited[witness.basis].all() else program.completed(x, witness.basis)
    return None if completed is None else np.where(is_limited, enclosure, completed)


def pinned(program: Program, witness: Witness, enclosure: Array) -> tuple[Array, Array]:
    """The variables that every minimiser has on a bound, and the enclosure as that narrows it."""
    nothing = np.full(program.size, False), enclosure
    basis = np.concatenate([witness.basis, witness.followers])
    x = with_witness(program, witness, enclosure)
    if x is None or not ((program.lower[basis] < x[basis]) & (x[basis] < program.upper[basis])).all():
        return nothing
    local, is_active = program.at(x), witness.multipliers[program.rows.count :] > 0
    if not (local.constraints[~is_active] < 0).all():
        return nothing
    equations = Forms.stacked([program.rows.linear.map(balls), local.normals[np.flatnonzero(is_active)]])
    slopes = local.gradient(np.full(len(is_active), ZERO))
    if (y := stationary(equations, basis, slopes)) is None:
        return nothing
    slopes = equations.add_gradient(y, slopes)
    slopes[basis] = ZERO
    if not (slopes[~is_finite(enclosure)] == 0).all():  # then the restriction has cost nothing
        return nothing
    on_floor, on_cap = slopes > 0, slopes < 0
    x = np.where(on_floor, program.lower, np.where(on_cap, program.upper, np.where(is_finite(enclosure), x, enclosure)))
    completed = program.completed(x, witness.basis)
    return on_floor | on_cap, x if completed is None else np.where(radii(completed) < radii(x), completed, x)
