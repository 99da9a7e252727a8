"""Hold a proved point against the step's cvxpy problem.

A proof shows that a point minimises the function that our formulas describe. These checks catch formulas that
describe another function than cvxpy's. They can only turn an answer into an error.
"""

import numpy as np
from flint import arb

from cvxbandits.balls import precision
from cvxbandits.errors import ProofError
from cvxbandits.problem.region import region_of
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CustomRegularizer
from cvxbandits.problem.terms.custom.reading import Reading
from cvxbandits.problem.textbook import textbook_problem
from cvxbandits.proof.program import Program
from cvxbandits.solvers.rough import middle
from cvxbandits.solvers.search import first_precision
from cvxbandits.solvers.start import feasible_near
from cvxbandits.validation import Array

ROUNDING = 1e-11  # relative: room for cvxpy's own arithmetic in doubles, on up to 100,000 arms
FAULT = "this is a fault in cvxbandits, so no answer is given"


def confirm_custom_terms(step: Step, p: Array) -> None:
    """p must lie in each term's domain by cvxpy's account, and our value of the term must be cvxpy's."""
    for term in step.penalty.terms:
        if not isinstance(term, CustomRegularizer):
            continue
        reading = term.reading(step.arms)
        if (outside := reading.cvxpy_violation(p)) > ROUNDING:
            raise ProofError(f"the proved point is outside the custom term's domain, by {outside:.3g}; {FAULT}")
        if not (_confirm_value(reading, p) and p.all()):  # the term is singular there, or an arm adds nothing to it
            _confirm_value(reading, (p + middle(region_of(step).form)[: step.arms]) / 2)


def _confirm_value(reading: Reading, p: Array) -> bool:
    """Returns whether doubles agree. If they do not, balls show whether the rounding of p could explain it."""
    theirs, largest = reading.cvxpy_value(p)
    function = reading.by_arm or reading.tape
    if reading.by_arm and np.isfinite(theirs) and abs(function.value(p) - theirs) <= ROUNDING * largest:
        return True
    with precision(64):
        ours = function.value(np.array([arb(x, ROUNDING * abs(x)) for x in p.tolist()]))
        if np.isfinite(theirs) and abs(ours - theirs) > ROUNDING * largest:  # false if ours is not finite
            values = f"{float(ours)!r}, where cvxpy has {theirs!r}"
            raise ProofError(f"the custom term was read as having the value {values}; {FAULT}")
    return False


def confirm_none_better(step: Step, p: Array, rivals: list[Array]) -> None:
    """No conic point may have a clearly lower objective than p.

    A conic point gains by being slightly infeasible, so it is first moved into the domain.
    """
    with precision(first_precision(step)):
        program = Program(step)
        if not program.free.size:
            return
        moved = [feasible_near(program, rival) for rival in rivals]
    for x in (x[: step.arms].astype(float) for x in moved if x is not None):
        x = x * min(program.radius / np.hypot.reduce(abs(x)), 1.0)
        # A modelled term is exact where it is modelled, so each point gets a problem of its own.
        (ours, size), (theirs, other_size) = _objective(step, p), _objective(step, x)
        if theirs < ours - ROUNDING * (size + other_size):
            values = f"{theirs!r}, below the proved point's {ours!r}"
            raise ProofError(f"the conic solver found a point with the objective {values}; {FAULT}")


def _objective(step: Step, p: Array) -> tuple[float, float]:
    """cvxpy's value of the objective, and the size of its parts, which its rounding and that of p is relative to."""
    try:
        problem = textbook_problem(step, p)
    except ValueError:  # a number in it overflows doubles
        return np.nan, np.inf
    problem.var_dict["p"].value = p
    parts = [float(part.value) for part in problem.objective.expr.args]
    slopes = abs(step.losses) + step.penalty.gradient_size(p)
    return sum(parts), sum(map(abs, parts)) + float(slopes.dot(abs(p)))
