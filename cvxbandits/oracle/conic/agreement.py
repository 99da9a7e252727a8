"""Hold a proved point against its cvxpy problem.

A proof shows that a point minimises the function that our formulas describe. These checks catch formulas that
describe another function than cvxpy's. They can only turn an answer into an error.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from flint import arb
from scipy import sparse

from cvxbandits.balls import precision
from cvxbandits.errors import ProofError
from cvxbandits.oracle.interior.basis import Tableau
from cvxbandits.oracle.interior.feasible import feasible_near
from cvxbandits.oracle.search import first_precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.step_region import custom_terms, region_of
from cvxbandits.problem.tape.reader import walk
from cvxbandits.problem.tape.tape import Tape
from cvxbandits.problem.terms import Separable
from cvxbandits.problem.terms.custom.reading import Reading, as_written
from cvxbandits.problem.textbook import textbook_problem
from cvxbandits.problem.whole import WholeProblem
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

CVXPY_ROUNDING = 1e-11  # relative: room for cvxpy's own arithmetic in doubles, on up to 100,000 arms
FAULT = "this is a fault in cvxbandits, so no answer is given"


def confirm_custom_terms(step: Step, p: Array) -> None:
    """Raise unless p is in the domain that cvxpy gives each custom term, and our value of the term is cvxpy's."""
    for term in custom_terms(step):
        reading = term.reading(step.arms)
        for limit in _limits(reading):
            excess, largest = by_cvxpy(limit, {id(reading.p): p})
            if (outside := excess.max() / (largest or 1)) > CVXPY_ROUNDING:
                raise ProofError(f"the proved point is outside the custom term's domain, by {outside:.3g}; {FAULT}")
        points = [p]
        if not p.all():  # the term may be singular there, or an arm may add nothing to it
            points.append((p + region_of(step).form.inside[: step.arms].astype(float)) / 2)
        for x in points:
            _confirm_value("the custom term", reading.tape, x, *by_cvxpy(reading.written, {id(reading.p): x}))


def confirm_power_laws(step: Step, p: Array) -> None:
    """Raise unless our value of each `Separable` term is cvxpy's.

    A second solve rescales these terms around p, where a wrong expression would no longer move the answer.
    """
    for term in (term for term in step.penalty.terms if isinstance(term, Separable)):
        variable = cp.Variable(step.arms)
        theirs, largest = by_cvxpy(term.expression(variable), {id(variable): p})
        if abs((ours := term.value(p)) - theirs.item()) > CVXPY_ROUNDING * max(largest, np.max(term.weight) * largest):
            raise ProofError(f"{term.name} has the value {ours!r}, where cvxpy has {theirs.item()!r}; {FAULT}")


def confirm_problem(whole: WholeProblem, p: Array) -> None:
    """Raise unless p meets each piecewise-linear constraint, and our value of the objective is cvxpy's."""
    problem, known = whole.problem, dict(zip(map(id, whole.variables), whole.split(p), strict=True))
    for number, constraint in enumerate(problem.constraints):
        excess, largest = violation(constraint, known)
        if (
            excess > CVXPY_ROUNDING * largest * len(p) and constraint.expr.is_pwl()
        ):  # rounding p can move a steep atom far
            raise ProofError(f"the proved point misses constraints[{number}] by {excess:.3g}; {FAULT}")
    value, largest = by_cvxpy(problem.objective.expr, known)
    sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
    _confirm_value("the objective", whole.lifting.read, p, sign * value, largest)


def violation(constraint: cp.Constraint, known: dict[int, Any]) -> tuple[float, float]:
    """By how much a point misses a constraint, and the largest number on the way to that."""
    values, largest = by_cvxpy(constraint.expr, known)
    if isinstance(constraint, cp.constraints.Equality | cp.constraints.Zero):
        values = abs(values)
    return float(np.max(-values if isinstance(constraint, cp.constraints.NonNeg) else values)), largest


def _confirm_value(what: str, tape: Tape, p: Array, theirs: Array, largest: float) -> None:
    """Raise unless the tape's first output at p is `theirs`, to within what the rounding of p could explain."""
    value = theirs.item()
    if not np.isfinite(value) or abs(tape.at(p).values(tape.outputs)[0] - value) <= CVXPY_ROUNDING * largest:
        return
    with precision(64):
        ours = tape.at(np.array([arb(x, CVXPY_ROUNDING * abs(x)) for x in p.tolist()])).values(tape.outputs)[0]
        if abs(ours - value) > CVXPY_ROUNDING * largest:  # false if ours is not finite
            raise ProofError(f"{what} was read as having the value {float(ours)!r}, where cvxpy has {value!r}; {FAULT}")


def by_cvxpy(expression: cp.Expression, known: dict[int, Any]) -> tuple[Array, float]:
    """The value by cvxpy's own formulas, and the largest number on the way to it. `known` has the variables, by id."""

    def visit(node: Any, arguments: list[Any]) -> Any:
        if not arguments:
            return node.value
        value = (as_written(node, node.args) if isinstance(node, Power | Pnorm) else node).numeric(arguments)
        return value if sparse.issparse(value) else np.asarray(value).reshape(node.shape)

    values = dict(known)
    result = walk(expression, values, visit)
    numbers = [each.data if sparse.issparse(each) else np.ravel(each) for each in values.values()]
    result = result.toarray() if sparse.issparse(result) else np.asarray(result)
    return result, float(np.fmax.reduce(abs(np.concatenate(numbers)), initial=0.0))


@lru_cache(maxsize=32)
def _limits(reading: Reading) -> Sequence[cp.Expression]:
    """The expressions that the term's domain keeps from being positive.

    cvxpy lists the base of an even power too. But a term's powers are read with `approx=False`, which leaves it free.
    """
    limits: list[cp.Expression] = []

    def visit(node: Any, arguments: list[Any]) -> None:
        is_free = isinstance(node, Power) and node.p.value >= 0 and (node.p.value % 2 == 0 or node.p.value == 1)
        if arguments and not is_free:
            limits.extend(limit.expr for limit in node._domain())

    walk(reading.written, {}, visit)
    return limits


def confirm_none_better(step: Step, p: Array, rivals: list[Array]) -> None:
    """Raise if a conic point has a clearly lower objective than p.

    A conic point gains by being slightly infeasible, so it is first moved into the domain.
    """
    with precision(first_precision(step)):
        program = Program.of(step)
        if not program.free.size:
            return
        try:
            tableau = Tableau(program)
        except ProofError:  # it is too large
            return
        moved = [feasible_near(tableau, rival) for rival in rivals]
    for x in (x[: step.arms].astype(float) for x in moved if x is not None):
        # A modelled term is exact where it is modelled, so each point gets a problem of its own.
        (ours, size), (theirs, other_size) = _objective(step, p), _objective(step, x)
        if theirs < ours - CVXPY_ROUNDING * (size + other_size):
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
