"""ln p where the rounded p does not tell it: next to 1, and where p has underflowed. It is no part of a proof."""

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, balls, midpoints
from cvxbandits.oracle.rounded import NORMAL
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

DEEPEST = 1e19  # −ln p is less than this under Tsallis with the least q above 1 that a double can be
HALVINGS = 52  # of the range of ln(−ln p), which leave 14 digits
RESOLVED = 1e-12  # relative
NOISE = 2.0**20  # times the gap: how far a witness may keep a variable off its bound
FAINT = 2.0**-80  # of a slope's parts: a smaller slope at the floor is the witness's own error


def are_resolved(program: Program, witness: Witness, enclosure: Array) -> bool:
    """Do the equations bear out the witness's steep variables? A proof does not need those that underflow."""
    x, steep = witness.point[program.steep], midpoints(enclosure[program.steep])
    return bool((abs(steep - x) < x * RESOLVED).all())


def logarithms(program: Program, witness: Witness, enclosure: Array, p: Array) -> Array:
    """ln p for the rounded minimiser p, from the witness and the enclosure that proved it."""
    log_p, is_near_one = np.log(p), abs(p - 1) < 0.5
    is_tiny = (p < NORMAL) & ((program.form.lower == 0) & ~program.fixed)[: program.arms]
    from_witness = is_tiny & program.steep[: program.arms]
    log_p[from_witness] = np.log(witness.point[: program.arms][from_witness]).astype(float)
    logs = np.log(midpoints(enclosure[: program.arms][is_near_one]))
    noise = witness.reach[: program.arms][is_near_one] ** 4 * NOISE  # the reach is the fourth root of the gap
    log_p[is_near_one] = np.where(abs(logs) < noise, ZERO, logs).astype(float)
    if program.step is not None and (others := np.flatnonzero(is_tiny & ~from_witness)).size:
        raised, logs = _off_the_floor(program, witness, others)
        log_p[raised] = logs
    return log_p


def _off_the_floor(program: Program, witness: Witness, arms: Array) -> tuple[Array, Array]:
    """The arms whose slope is negative at 0 although they have underflowed, and the ln p at which it is 0."""
    y, nu = np.split(witness.multipliers, [program.rows.count])
    of_rows = program.rows.gradient(y, program.size) if len(y) else np.full(program.size, ZERO)

    def slopes(values: Array) -> Array:
        x = witness.point.copy()
        x[arms] = values
        return np.asarray((program.at(x).gradient(nu) + of_rows)[arms])

    arms = arms[slopes(np.full(len(arms), ZERO)) < -abs(of_rows[arms]) * FAINT - arb(NORMAL) ** 2]
    low, high = np.full(len(arms), np.log(-np.log(NORMAL)) - 1), np.full(len(arms), np.log(DEEPEST))
    for _ in range(HALVINGS if arms.size else 0):
        middle = (low + high) / 2
        is_above = slopes(np.exp(-np.exp(balls(middle)))) > 0
        low, high = np.where(is_above, middle, low), np.where(is_above, high, middle)
    return arms, -np.exp(low)
