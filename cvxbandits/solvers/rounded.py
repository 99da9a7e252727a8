"""From what a certificate returns to the correctly rounded minimiser."""

from typing import NamedTuple

import numpy as np

from cvxbandits.balls import nearest_double
from cvxbandits.errors import InputError
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.proof import ties
from cvxbandits.proof.program import Program
from cvxbandits.solvers.basis import choose_basis, room
from cvxbandits.solvers.refine import UNBOUNDED
from cvxbandits.validation import Array

NORMAL = 1e-300  # below this, the logarithm of a rounded p may have lost digits


class Proof(NamedTuple):
    """A minimiser and its logarithm, with the step as it was read."""

    p: Array
    log_p: Array
    step: Step


def from_fractions(step: Step, minimiser: Array) -> Proof:
    try:
        p = np.array([nearest_double(value) for value in minimiser]) + 0.0
    except OverflowError:
        raise InputError(UNBOUNDED) from None
    return Proof(p, np.log(p), step)


def untied(step: Step, enclosure: Array, low: Array, high: Array) -> Array | None:
    """The rounded minimiser, if the sum on a simplex decides the arms that lie halfway between two doubles."""
    if not isinstance(step.domain, Simplex) or (program := Program(step)).split.size:
        return None
    choose_basis(program, room(program, enclosure))
    return ties.by_equations(program, enclosure, low, high)
