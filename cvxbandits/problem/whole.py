"""Anyone's cvxpy problem as a region."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality, NonNeg, NonPos, Zero
from scipy import sparse

from cvxbandits.errors import InputError, UnsupportedError, located
from cvxbandits.limits import MAX_PROBLEM_VARIABLES
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.meant import as_meant
from cvxbandits.linear.system import System
from cvxbandits.problem.region import Lifting, Rows, plain, tightened
from cvxbandits.problem.tape.reader import Reader
from cvxbandits.validation import Array, shown

INFEASIBLE = "the problem is infeasible"
FLOORED, CAPPED = ("nonneg", "pos"), ("nonpos", "neg")  # cvxpy does not tell > from ≥


class WholeProblem:
    """A cvxpy problem, checked and read into linear `rows` and a `lifting` of all the rest.

    The unknowns are the entries of the problem's variables, one variable after another, each in row-major order.
    """

    def __init__(self, problem: cp.Problem) -> None:
        self.problem, self.variables = problem, problem.variables()
        _check_variables(self.variables)
        _check_expressions(problem)
        lower, upper = map(np.concatenate, zip(*map(_bounds, self.variables), strict=True))
        reader = Reader(self.variables)
        with located("objective"):
            objective = reader.forms(problem.objective.expr)
        outputs, limit_names = [-objective if isinstance(problem.objective, cp.Maximize) else objective], []
        rows, unequal, names = [Forms.zeros(0)], [], []
        for number, constraint in enumerate(problem.constraints):
            name, expression = f"constraints[{number}]", constraint.expr
            with located(name):
                forms = reader.forms(expression, as_meant=expression.is_pwl())
            forms = -forms if isinstance(constraint, NonNeg) else forms
            own_names = [f"{name}[{entry}]" for entry in range(forms.count)] if forms.count > 1 else [name]
            if not (forms.columns >= reader.size).any():  # it holds no atom
                rows.append(forms)
                unequal += [not isinstance(constraint, Equality | Zero)] * forms.count
                names += own_names
            elif expression.is_affine():
                raise UnsupportedError(f"{name}: cvxpy takes it for linear, although it holds a curved atom")
            else:
                outputs.append(forms)
                limit_names += own_names

        linear, is_unequal = Forms.stacked(rows), np.array(unequal, dtype=bool)
        is_bound = is_unequal & (np.diff(linear.linear.starts) == 1)
        others = np.flatnonzero(~is_bound)
        self.rows = Rows(linear[others], is_unequal[others], [names[row] for row in others.tolist()])
        lower, upper = tightened(lower, upper, linear[np.flatnonzero(is_bound)])
        self.lifting = Lifting(reader.tape(outputs), 1, limit_names, lower, upper)
        if (crossed := np.flatnonzero(self.lifting.lower > self.lifting.upper)).size:
            j = crossed[0]
            limits = f"at least {float(self.lifting.lower[j])!r} and at most {float(self.lifting.upper[j])!r}"
            raise InputError(f"{INFEASIBLE}: {self.name(j)} would have to be {limits}")

    def system(self) -> System:
        return self.lifting.system(self.rows, f"{INFEASIBLE}: no point within the bounds satisfies")

    def name(self, unknown: int) -> str:
        for variable in self.variables:
            if unknown < variable.size:
                index = ", ".join(map(str, np.unravel_index(unknown, variable.shape)))
                return f"{variable.name()}[{index}]" if index else variable.name()
            unknown -= variable.size
        return "a maximum or an absolute value"

    def split(self, unknowns: Array) -> list[Array]:
        """Each variable's value."""
        parts = np.split(unknowns, np.cumsum([variable.size for variable in self.variables])[:-1])
        return [part.reshape(variable.shape) for part, variable in zip(parts, self.variables, strict=True)]


def _check_variables(variables: list[cp.Variable]) -> None:
    if not variables:
        raise InputError("the problem has no variable")
    if (size := sum(variable.size for variable in variables)) > MAX_PROBLEM_VARIABLES:
        raise UnsupportedError(f"a problem may have {MAX_PROBLEM_VARIABLES:,} unknowns, got {size:,}")
    first: dict[int, cp.Variable] = {}
    for variable in variables:
        if first.setdefault(variable.id, variable) is not variable:  # cvxpy lists both, but gives them one value
            raise InputError(f"two variables have the id of {variable.name()}; was a part of the problem unpickled?")
        for attribute, value in variable.attributes.items():
            if value is None or value is False or attribute in (*FLOORED, *CAPPED, "bounds"):
                continue
            if attribute in ("integer", "boolean"):
                raise UnsupportedError(f"{variable.name()} is {attribute}, and an integer problem is not convex")
            raise UnsupportedError(f"{variable.name()} is declared {attribute}, which cannot be certified")


def _check_expressions(problem: cp.Problem) -> None:
    for parameter in problem.parameters():
        if parameter.value is None:
            raise InputError(f"the parameter {parameter.name()} has no value")
    if not problem.objective.is_dcp():
        raise InputError(f"objective: it is not convex by cvxpy's rules (DCP): {shown(str(problem.objective))}")
    for number, constraint in enumerate(problem.constraints):
        if type(constraint) not in (Equality, Zero, Inequality, NonNeg, NonPos):
            kind = type(constraint).__name__
            raise UnsupportedError(f"constraints[{number}]: the cone {kind} cannot be certified; use == and <=")
        if not constraint.is_dcp():
            raise InputError(
                f"constraints[{number}]: it is not convex by cvxpy's rules (DCP): {shown(str(constraint))}"
            )


def _bounds(variable: cp.Variable) -> tuple[Array, Array]:
    given = variable.bounds or (None, None)
    lower, upper = (_bound(each, absent, variable) for each, absent in zip(given, (-np.inf, np.inf), strict=True))
    if any(variable.attributes[sign] for sign in FLOORED):
        lower = np.maximum(lower, 0.0)
    if any(variable.attributes[sign] for sign in CAPPED):
        upper = np.minimum(upper, 0.0)
    return lower, upper


def _bound(given: Any, absent: float, variable: cp.Variable) -> Array:
    """One bound for each entry of the variable, read as the same bound would be in a constraint."""
    if given is None:
        given = absent
    value: Any = given.value if isinstance(given, cp.Expression) else given
    if value is None:
        raise InputError(f"a bound of {variable.name()} has no value")
    doubles = np.broadcast_to(value.toarray() if sparse.issparse(value) else value, variable.shape).astype(float)
    distinct, places = np.unique(doubles.ravel(), return_inverse=True)
    return np.array([plain(as_meant(each)) if np.isfinite(each) else each for each in distinct.tolist()])[places]
