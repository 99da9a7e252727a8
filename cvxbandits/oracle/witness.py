"""Make a witness for the gap argument from an accurate point and its multipliers."""

from typing import NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import INFINITY, ZERO, balls, is_finite, midpoints
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.presolve.basis import roomy_basis
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

ROUNDS_TO_ZERO = arb(2) ** -1080  # as does all that is smaller
STEEP_REACH = 2.0**-20  # of a steep variable's value, over which its curvature hardly changes
LEAST_ROOM = 1e-8  # of the scale. Smaller rooms keep their order, but stay above the rounding of doubles.


class Iterate(NamedTuple):
    """A point whose objective is right to `accuracy` bits of `unit`, with the typical `scales` of its variables."""

    x: Array
    multipliers: Array
    accuracy: int
    scales: Array
    unit: arb


def witness_at(program: Program, iterate: Iterate, basis: Array | None = None) -> Witness:
    """The witness at an iterate. Its box is safely wider than the error in x, which is about √(that in f)."""
    x, accuracy, scales = iterate.x, iterate.accuracy, iterate.scales
    local = program.at(x)
    normals = local.normals.map(lambda entries: np.where(is_finite(entries), entries, ZERO))
    equations = Forms.stacked([program.rows.linear.like(scales), normals.like(scales)])

    # A constraint that does not bind needs a multiplier of exactly 0, or else its slack would have to be limited.
    influence = abs(iterate.multipliers) * equations.map(abs).at(scales)
    multipliers = np.where(influence < iterate.unit * arb(2) ** (-accuracy // 3), ZERO, iterate.multipliers)
    y, nu = np.split(multipliers, [program.rows.count])
    nu[nu < 0] = ZERO
    is_used = ~(multipliers == 0)

    reach, steep = balls(scales) * arb(2) ** (-accuracy // 4), program.steep
    reach[steep] = np.minimum(
        reach[steep], np.where(x[steep] > ROUNDS_TO_ZERO, midpoints(x[steep] * STEEP_REACH), ROUNDS_TO_ZERO)
    )
    if program.size > program.arms:
        is_idle = program.rows.add_gradient(y, local.gradient(nu)) == 0
        is_idle[: program.arms] = is_idle[equations.columns[is_used[equations.rows]]] = False
        reach[is_idle] = INFINITY

    rooms = _rooms(program, x, scales)
    binding = equations[np.flatnonzero(is_used | (np.arange(len(is_used)) < len(y)))].matrix(program.size)
    wider = roomy_basis(binding, rooms) if is_used[len(y) :].any() else None
    if basis is None:
        among = 1.0 if wider is None else np.where(np.isin(np.arange(program.size), wider), 1.0, LEAST_ROOM)
        basis = roomy_basis(binding[: len(y)], rooms * among)
    return Witness(x, basis, multipliers, reach, basis[:0] if wider is None else np.setdiff1d(wider, basis))


def _rooms(program: Program, x: Array, scales: Array) -> Array:
    """Each variable's distance to its nearer bound, in doubles. Those below `LEAST_ROOM` keep only their order."""
    distances = midpoints(np.minimum(x - program.lower, program.upper - x))
    rooms = np.minimum(distances.astype(float) / scales, 1.0)
    small = (rooms < LEAST_ROOM) & (distances > 0)
    depths = np.log(distances[small] / scales[small]).astype(float)
    rooms[small] = LEAST_ROOM * np.log(LEAST_ROOM) / depths
    return np.where(program.fixed, 0.0, np.maximum(rooms, LEAST_ROOM**2) * scales)
