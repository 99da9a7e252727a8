"""A domain given by linear equalities and inequalities."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache, cached

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_POLYTOPE_ENTRIES
from cvxbandits.problem.domains.base import Domain, Result, StandardForm, reduced_form
from cvxbandits.validation import Array, numbers

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.linear.system import System

EMPTY = "the polytope is empty: no p ≥ 0 satisfies"


class Polytope(Domain):
    """The points p ≥ 0 with `A_eq` p = `b_eq` and `A_ub` p ≤ `b_ub`. Either pair may be left out.

    An entry such as 0.1 or 1/3 is read as that fraction. A certified point meets every row to within a few roundings of
    that row's own terms. `implied` lists the rows of A_eq and of A_ub that follow from others. The order of the rows
    makes no difference.
    """

    name = "polytope"
    parameters = ("A_eq", "b_eq", "A_ub", "b_ub")

    def __init__(self, A_eq: Any = None, b_eq: Any = None, A_ub: Any = None, b_ub: Any = None) -> None:
        equal, at_most = _rows(A_eq, b_eq, "eq"), _rows(A_ub, b_ub, "ub")
        widths = {pair[0].shape[1] for pair in (equal, at_most) if pair}
        if len(widths) != 1:
            raise InputError("A_ub: its width differs from that of A_eq" if widths else "expected A_eq or A_ub")
        self.arms = widths.pop()
        nothing: tuple[Array, Array] = np.empty((0, self.arms)), np.empty(0)
        self.A_eq, self.b_eq = equal or nothing
        self.A_ub, self.b_ub = at_most or nothing
        entries = (len(self.b_eq) + len(self.b_ub)) * (self.arms + len(self.b_ub))
        if entries > MAX_POLYTOPE_ENTRIES:
            raise InputError(f"rows × (arms + inequalities) may be {MAX_POLYTOPE_ENTRIES:,}, got {entries:,}")
        self._table = np.r_[np.c_[self.A_eq, self.b_eq], np.c_[self.A_ub, self.b_ub]]
        self._left_out: tuple[int, ...] = ()

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        equal = [self.A_eq @ p == self.b_eq] if self.b_eq.size else []
        return [*equal, *([self.A_ub @ p <= self.b_ub] if self.b_ub.size else []), p >= 0]

    def limits(self, p: cp.Expression) -> list[cp.Expression]:
        return []

    def bounds(self, arms: int) -> tuple[Array, Array]:
        form = self.standard_form(arms)
        return form.lower[:arms], form.upper[:arms]

    def standard_form(self, arms: int) -> StandardForm:
        if arms != self.arms:
            raise InputError(f"the rows have {self.arms} entries, but there are {arms} arms")
        return self._form

    @cached_property
    def key(self) -> Hashable:
        """Equal for polytopes with the same rows."""
        return self.arms, len(self.b_eq), self._table.tobytes(), self._left_out

    @cached_property
    def system(self) -> System:
        """The rows of A_eq and then of A_ub, reduced. Do not modify."""
        return self._reduced()[0]

    @cached_property
    def _form(self) -> StandardForm:
        return self._reduced()[1]

    @cached(LRUCache(maxsize=8), lock=threading.Lock())
    def _reduced(self) -> tuple[System, StandardForm]:
        """Reduce the rows. That is costly, and a file makes a new polytope on each line, so equal ones share it."""
        from cvxbandits.balls import fractions  # these load python-flint and SciPy
        from cvxbandits.linear import presolve
        from cvxbandits.linear.forms import Forms
        from cvxbandits.linear.meant import all_as_meant
        from cvxbandits.linear.system import System

        names = [f"A_eq[{row}]" for row in range(len(self.b_eq))] + [f"A_ub[{row}]" for row in range(len(self.b_ub))]
        unequal = np.arange(len(names)) >= len(self.b_eq)
        rows = Forms.from_table(self._table).map(all_as_meant)
        system = System(rows, unequal, np.zeros(self.arms), np.full(self.arms, np.inf), names, EMPTY)
        for row in self._left_out:
            system.leave_out(row)
        return system, reduced_form(system, fractions(presolve.reduce(system)))

    @property
    def implied(self) -> tuple[list[int], list[int]]:
        left_out, equalities = ~self.system.kept, len(self.b_eq)
        return np.flatnonzero(left_out[:equalities]).tolist(), np.flatnonzero(left_out[equalities:]).tolist()

    def of_arms(self, kept: Array) -> Polytope:
        self.standard_form(len(kept))
        return Polytope(self.A_eq[:, kept], self.b_eq, self.A_ub[:, kept], self.b_ub)

    def meeting_every_row(self, attempt: Callable[[Polytope], tuple[Array, Result]]) -> Result:
        """The result of an attempt whose point meets every row as given, or an error that names the rows."""
        from cvxbandits.linear.presolve import meeting_every_row

        def with_system(left_out: tuple[int, ...]) -> tuple[System, Array, Result]:
            polytope = self.without(left_out) if left_out else self
            return polytope.system, *attempt(polytope)

        return meeting_every_row(with_system)

    def without(self, rows: tuple[int, ...]) -> Polytope:
        """The same polytope, for a solver that is to leave out these rows."""
        other = Polytope(self.A_eq, self.b_eq, self.A_ub, self.b_ub)
        other._left_out = rows
        return other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polytope) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __deepcopy__(self, memo: dict[int, Any]) -> Polytope:
        return self  # it never changes, and its reduction is costly

    def to_record(self) -> dict[str, Any]:
        given = {key: getattr(self, key).tolist() for key in self.parameters if getattr(self, key).size}
        return {"name": self.name} | given

    def latex(self) -> str:
        rows = [(r"A_{eq}\,p = b_{eq}", self.b_eq), (r"A_{ub}\,p \le b_{ub}", self.b_ub)]
        return r",\ ".join([*(text for text, totals in rows if totals.size), r"p \ge 0"])


def _rows(matrix: Any, totals: Any, kind: str) -> tuple[Array, Array] | None:
    if matrix is None and totals is None:
        return None
    if matrix is None or totals is None:
        raise InputError(f"{'A' if matrix is None else 'b'}_{kind}: missing; A_{kind} and b_{kind} go together")
    rows = numbers(matrix.toarray() if hasattr(matrix, "toarray") else matrix, f"A_{kind}")
    values = np.atleast_1d(numbers(totals, f"b_{kind}"))
    if not rows.size and not values.size:
        return None
    rows = np.atleast_2d(rows)
    if rows.ndim != 2 or not rows.size or values.shape != rows.shape[:1]:
        raise InputError(
            f"b_{kind}: expected one number per row of A_{kind}; the shapes are {values.shape} and {rows.shape}"
        )
    return rows, values
