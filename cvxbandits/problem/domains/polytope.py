"""A domain given by linear equalities and inequalities."""

from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_POLYTOPE_ENTRIES
from cvxbandits.problem.domains.base import Domain, StandardForm
from cvxbandits.problem.domains.redundancy import implied_rows
from cvxbandits.validation import Array, numbers


class Polytope(Domain):
    """{p ≥ 0 : A_eq p = b_eq, A_ub p ≤ b_ub}. Either pair may be left out.

    A row that follows from earlier equalities up to rounding is redundant, and is left out. `implied` lists
    those rows of A_eq and of A_ub, and `equalities` and `inequalities` hold the rest.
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
        self.implied = equal_rows, unequal_rows = implied_rows(np.c_[self.A_eq, self.b_eq], np.c_[self.A_ub, self.b_ub])
        self.equalities = np.delete(self.A_eq, equal_rows, axis=0), np.delete(self.b_eq, equal_rows)
        self.inequalities = np.delete(self.A_ub, unequal_rows, axis=0), np.delete(self.b_ub, unequal_rows)

    def check(self, arms: int) -> None:
        if arms != self.arms:
            raise InputError(f"the rows have {self.arms} entries, but there are {arms} arms")
        self.standard_form(arms)

    def bounds(self, arms: int) -> tuple[Array, Array]:
        return self._form.lower[:arms], self._form.upper[:arms]

    def standard_form(self, arms: int) -> StandardForm:
        return self._form

    @cached_property
    def _form(self) -> StandardForm:
        from cvxbandits.problem.domains.interior import interior_point  # loads python-flint

        (A_eq, b_eq), (A_ub, b_ub) = self.equalities, self.inequalities
        rows = np.block([[A_eq, np.zeros((len(b_eq), len(b_ub)))], [A_ub, np.eye(len(b_ub))]])
        totals = np.concatenate([b_eq, b_ub])
        inside = interior_point(rows, totals)
        if inside is None:
            raise InputError("the polytope is empty: no p ≥ 0 satisfies all its rows")
        upper = np.array([np.inf if value else 0.0 for value in inside])
        return StandardForm(rows, totals, np.zeros(len(inside)), upper, inside)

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
            f"b_{kind}: expected a number a row of A_{kind}; the shapes are {values.shape} and {rows.shape}"
        )
    return rows, values
