"""The answer to a step."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.step import Step
from cvxbandits.text import preformatted
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class Solution:
    """The minimiser `p` of a step, with what is known about it.

    engine       which engine answered: "oracle" or "fast", or "fast, oracle" for a batch that needed both
    certified    true only with a proof that each entry of `p` is the correctly rounded double
    error_bound  a proved bound on the largest error of an entry; infinite without a proof
    conic_p      the conic solver's own answer, and `solver` its name; None if no solver answered, and then
                 `solver_failures` says what each reported
    """

    engine: str | None = None
    certified = False
    error_bound = math.inf
    conic_p: Array | None = None
    solver: str | None = None
    solver_failures: tuple[str, ...] = ()
    pose: Callable[[], list[cp.Problem]] | None = None

    def __init__(self, p: Array, log_p: Array | None = None) -> None:
        self.p = p
        if log_p is not None:
            self.log_p = log_p

    @cached_property
    def log_p(self) -> Array:
        """ln p, finite even where `p` has underflowed to 0. It is −∞ only where the minimiser is exactly 0,
        and NaN where that is negative.

        It has about 13 digits, and is no part of the proof. It is rougher for an entry that underflows while another
        entry's 1 − p does too, and on the fast engine below −10,000 under Tsallis with q just above 1.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(self.p)

    @cached_property
    def problems(self) -> list[cp.Problem]:
        """The cvxpy problems that were solved, in order, as fresh copies with a variable named "p".

        There is one for each row of a batch, and a short sequence of models for a Tsallis–Shannon step. Up to 2,000
        arms their numbers are parameters: `cost` is the linear part, and `weight_k` belongs to term k.
        """
        if self.pose is None:
            raise UnsupportedError('no cvxpy problem lies behind this solution; solve with engine="oracle"')
        return self.pose()

    @property
    def problem(self) -> cp.Problem | None:
        """The last of `problems`, or None where none was posed, as on the fast engine."""
        return None if self.pose is None else self.problems[-1]

    def certify(self, entries: Array) -> None:
        """Note that all these entries are proved. Each is then within half the gap to the next double."""
        self.certified, self.error_bound = True, max(math.ulp(abs(entries).max()) / 2, 5e-324)

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in self.__dict__.items() if key != "problems"}

    def standing(self) -> str:
        proof = f"certified, error at most {self.error_bound:.1e}" if self.certified else "not certified"
        if self.solver_failures:
            return f"{proof}, no conic answer ({'; '.join(self.solver_failures)})"
        return proof + (f", conic solve by {self.solver}" if self.solver else "")

    def __repr__(self) -> str:
        return f"Solution(p={self.p!r}, {self.standing()})"

    def _repr_html_(self) -> str:
        if self.p.ndim > 1 or self.p.size > 50:
            return preformatted(repr(self))
        columns = {"arm": range(self.p.size), "p": self.p.tolist()}
        if self.conic_p is not None:
            columns["conic_p"] = self.conic_p.tolist()
        head = "".join(f"<th>{name}</th>" for name in columns)
        rows = ("".join(f"<td>{cell}</td>" for cell in row) for row in zip(*columns.values(), strict=True))
        body = "".join(f"<tr>{row}</tr>" for row in [head, *rows])
        return f"<table><caption>{self.standing()}</caption>{body}</table>"


class ProblemSolution(Solution):
    """The answer to a cvxpy problem. `values` has each variable's value, by its name.

    `p` and `conic_p` are None unless the problem has just one variable.
    """

    def __init__(self, problem: cp.Problem, values: list[Array], conic: list[Array] | None, solver: str | None) -> None:
        self.values = {each.name(): np.array(value) for each, value in zip(problem.variables(), values, strict=True)}
        self.p = np.array(values[0]) if len(values) == 1 else None  # type: ignore[assignment]
        self.conic_p = conic[0] if conic is not None and len(values) == 1 else None
        self.engine, self.solver = "oracle", solver

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        return f"Solution({values}, {self.standing()})"

    def _repr_html_(self) -> str:
        return super()._repr_html_() if np.ndim(self.p) == 1 else preformatted(repr(self))


Engine = Callable[[Step], Solution]
