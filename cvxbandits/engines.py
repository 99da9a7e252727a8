"""Choose an engine. Each is imported on first use, since cvxpy and numba are slow to load."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.step import Step
from cvxbandits.solution import Engine, Solution
from cvxbandits.validation import choice, shown

if TYPE_CHECKING:
    import cvxpy as cp

ENGINES = {"oracle": "cvxbandits.oracle.steps", "fast": "cvxbandits.fast"}


class Solving(NamedTuple):
    """While a rule runs: what it has `solved`, and whether a `quick` answer to a step will do."""

    quick: bool
    solved: list[tuple[Any, Solution]]


SOLVING: ContextVar[Solving | None] = ContextVar("solving", default=None)


def engine_named(engine: str | Engine) -> Engine:
    """The function that solves steps for "oracle" or "fast". A function of your own stands for itself."""
    if callable(engine):
        return engine
    return import_module(ENGINES[choice(engine, ENGINES, "engine")]).solve


def is_problem(value: object) -> bool:
    """Is it a cvxpy problem? Whoever has made one has loaded cvxpy."""
    return "cvxpy" in sys.modules and isinstance(value, sys.modules["cvxpy"].Problem)


def solve(
    step: Step | cp.Problem, engine: str = "oracle", *, solver: str | None = None, certify: bool = True
) -> Solution:
    """Solve a step, or a cvxpy problem.

    The oracle poses a step in cvxpy, solves it with `solver` (Clarabel, SCS or ECOS), and proves the
    correctly rounded minimiser. With `certify=False` it returns the conic solver's unproved answer.
    The fast engine uses closed forms and root-finds, which prove nothing, and asks the oracle where they do not serve.
    ECOS takes only exponents that are fractions with a denominator up to 1,024. Several threads may call this at once.

    >>> import cvxbandits as cb
    >>> cb.solve(cb.Step([0, 50], cb.Shannon())).p.tolist()
    [1.0, 1.9287498479639178e-22]

    For a cvxpy problem, this takes the place of `problem.solve()`. It sets each variable's value to the correctly
    rounded minimiser, or raises an error and leaves them without a value.

    >>> import cvxpy as cp
    >>> x = cp.Variable(2)
    >>> cb.solve(cp.Problem(cp.Maximize(cp.sum(x)), [cp.norm(x) <= 1])).certified, x.value.tolist()
    (True, [0.7071067811865476, 0.7071067811865476])
    """
    if (solving := SOLVING.get()) is None:
        return _solve(step, engine, solver, certify)
    quick = solving.quick and isinstance(step, Step)
    solution = engine_named("fast")(step) if quick else _solve(step, engine, solver, certify)
    solving.solved.append((step, solution))
    return solution


def _solve(step: Step | cp.Problem, engine: str, solver: str | None, certify: bool) -> Solution:
    if is_problem(step):
        if choice(engine, ENGINES, "engine") != "oracle":
            raise UnsupportedError("engine: only the oracle solves a cvxpy problem")
        from cvxbandits.oracle.problems import solve_problem

        return solve_problem(step, solver, certify)
    if not isinstance(step, Step):
        raise InputError(f"expected a Step (for a record, use Step.from_record) or a cvxpy Problem, got {shown(step)}")
    if choice(engine, ENGINES, "engine") == "oracle":
        return _oracle()(step, solver, certify)
    if solver is not None:
        raise InputError("solver: only the oracle uses a conic solver")
    return engine_named(engine)(step)


@cache
def _oracle() -> Any:
    return import_module(ENGINES["oracle"]).solve
