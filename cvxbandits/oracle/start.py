"""From a guess at the variables that were asked for to one at all of a program's variables, in doubles."""

import numpy as np

from cvxbandits.balls import rational
from cvxbandits.problem.tape.affine import constants
from cvxbandits.problem.tape.atoms import Largest
from cvxbandits.problem.tape.tape import Layer, Tape
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array


def lifted(program: Program, p: Array, clearance: float = 0.0) -> tuple[Array, Array]:
    """The point p with its maxima and slacks filled in, within its bounds, and a typical size for each variable.

    Each maximum is put `clearance` above its largest argument.
    """
    region, form = program.region, program.form
    lower, upper = form.lower.astype(float), form.upper.astype(float)
    x, kinks = np.zeros(program.size), region.first_kink + np.arange(len(region.kinks))
    x[: program.arms] = np.clip(np.nan_to_num(p, posinf=0.0, neginf=0.0), lower[: program.arms], upper[: program.arms])
    if kinks.size:
        x[kinks] = np.nan_to_num(_raised(region.read, clearance).at(x[: program.arms]).slots[region.kinks])
    scales = np.maximum(abs(x), abs(x[: program.arms]).max() or 1.0)

    is_slack = np.arange(program.size) >= program.arms
    is_slack[kinks] = False
    rows = program.rows.like(x)
    own = rows.linear.where(is_slack[rows.linear.columns] & ~program.fixed[rows.linear.columns])  # one a row at most
    x[own.columns] = -rows.at(x)[own.rows] / own.entries
    largest = np.zeros(rows.count)
    np.maximum.at(largest, rows.linear.rows, abs(rows.linear.entries) * (scales * ~is_slack)[rows.linear.columns])
    scales[own.columns] = np.where(largest[own.rows] > 0, largest[own.rows] / abs(own.entries), scales[own.columns])
    return np.clip(x, lower, upper), scales


def _raised(tape: Tape, clearance: float) -> Tape:
    """The tape with each maximum raised, so that one which holds another is clear of the raised one."""

    def raised(layer: Layer) -> Layer:
        if not isinstance(layer.atom, Largest):
            return layer
        shifts = constants(np.full(layer.arguments.count, rational(clearance)))
        return layer._replace(arguments=layer.arguments + shifts)

    return Tape(tape.size, list(map(raised, tape.layers)), tape.outputs, tape.margins) if clearance else tape
