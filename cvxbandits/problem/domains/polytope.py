"""A domain given by linear equalities and inequalities."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache, cached

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_POLYTOPE_ENTRIES
from cvxbandits.problem.domains.base import Domain, StandardForm
from cvxbandits.problem.domains.meant import as_meant, is_residue
from cvxbandits.validation import Array, numbers

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.problem.domains.reduction import Reduction

SMALL_ROW = 1e-3  # a row that is left out takes on the others' rounding, and loses three digits if it is this small


class Polytope(Domain):
    """{p ≥ 0 : A_eq p = b_eq, A_ub p ≤ b_ub}. Either pair may be left out.

    An entry such as 0.1 or 1/3 is read as that fraction. A row that follows from others up to rounding is left
    out, and `implied` lists those of A_eq and of A_ub. The order of the rows makes no difference.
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
        self._given = given = np.r_[np.c_[self.A_eq, self.b_eq], np.c_[self.A_ub, self.b_ub]]
        self._cleaned = is_residue(given[:, :-1])
        given[:, :-1][self._cleaned] = 0
        # Rows are taken in an order of their own. Those with a total come last, and so are the ones to be left out:
        # their terms are never all tiny.
        unequal = np.arange(len(given)) >= len(self.b_eq)
        self.order = np.lexsort([*given.T, np.count_nonzero(given, axis=1), given[:, -1] != 0, unequal])

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        equal = [self.A_eq @ p == self.b_eq] if self.b_eq.size else []
        return [*equal, *([self.A_ub @ p <= self.b_ub] if self.b_ub.size else []), p >= 0]

    def bounds(self, arms: int) -> tuple[Array, Array]:
        form = self.standard_form(arms)
        return form.lower[:arms], form.upper[:arms]

    def standard_form(self, arms: int) -> StandardForm:
        if arms != self.arms:
            raise InputError(f"the rows have {self.arms} entries, but there are {arms} arms")
        return self._form

    @cached_property
    def key(self) -> Hashable:
        """Equal for polytopes that are read alike."""
        return self.arms, len(self.b_eq), self._given.tobytes(), self.order.tobytes()

    @cached_property
    def reduction(self) -> Reduction:
        """The rows in `order`, reduced. Each inequality has a slack variable, in the same order."""
        return self._reduced()[0]

    @cached_property
    def _form(self) -> StandardForm:
        return self._reduced()[1]

    @cached(LRUCache(maxsize=8), lock=threading.Lock())
    def _reduced(self) -> tuple[Reduction, StandardForm]:
        """This is costly, so equal polytopes share it. A file of steps makes a new one on each line."""
        from cvxbandits.problem.balls import fractions, rationals  # loads python-flint
        from cvxbandits.problem.domains.reduction import Reduction
        from cvxbandits.problem.domains.tableau import Tableau

        equalities, rows = len(self.b_eq), self._given[self.order]
        slacks = np.where(self.order < equalities, -1, self.arms - 1 + np.cumsum(self.order >= equalities))
        doubles = np.c_[rows[:, :-1], np.eye(len(rows))[:, self.order >= equalities], rows[:, -1]]
        values, places = np.unique(doubles, return_inverse=True)
        entries = rationals(list(map(as_meant, values.tolist())))[places].reshape(doubles.shape)
        names = [f"A_eq[{row}]" if row < equalities else f"A_ub[{row - equalities}]" for row in self.order]
        with np.errstate(all="ignore"):
            reduction = Reduction(table := Tableau(entries, names, slacks, exact=False))
        rows, upper = table.entries[table.kept], np.where(table.live, np.inf, 0.0)
        return reduction, StandardForm(
            rows[:, :-1], rows[:, -1], np.zeros(len(upper)), upper, fractions(reduction.inside)
        )

    @property
    def implied(self) -> tuple[list[int], list[int]]:
        rows, equalities = sorted(self.order[~self.reduction.table.kept].tolist()), len(self.b_eq)
        return [row for row in rows if row < equalities], [row - equalities for row in rows if row >= equalities]

    @cached_property
    def equalities(self) -> tuple[Array, Array]:
        """A_eq and b_eq without the implied rows."""
        rows = np.delete(self._given[: len(self.b_eq)], self.implied[0], axis=0)
        return rows[:, :-1], rows[:, -1]

    @cached_property
    def inequalities(self) -> tuple[Array, Array]:
        """A_ub and b_ub without the implied rows."""
        rows = np.delete(self._given[len(self.b_eq) :], self.implied[1], axis=0)
        return rows[:, :-1], rows[:, -1]

    def of_arms(self, kept: Array) -> Polytope:
        self.standard_form(len(kept))
        return Polytope(self.A_eq[:, kept], self.b_eq, self.A_ub[:, kept], self.b_ub)

    def read_for(self, p: Array) -> Polytope:
        """If a row that was left out for its rounding has only tiny terms at p, leave out a large one instead."""
        rounded = [each for each in self.reduction.combinations if each.row is not None and not each.exact]
        if not rounded:
            return self
        rows = abs(self._given[self.order])
        sizes = rows @ np.append(p, 1.0)
        terms = [(abs(each.weights.astype(float)) * sizes, each.row) for each in rounded]
        if all(weighted[row] >= SMALL_ROW * weighted.max() for weighted, row in terms):
            return self
        other = Polytope(self.A_eq, self.b_eq, self.A_ub, self.b_ub)
        other.order = self.order[np.argsort(sizes / np.maximum(rows.max(axis=1), 5e-324), kind="stable")]
        return other

    def as_read(self) -> Polytope:
        """A polytope that says exactly what this one was taken to mean. It differs only if rounding was forgiven."""
        if all(each.exact for each in self.reduction.combinations) and not self._cleaned.any():
            return self
        rows, table = self._given[self.order], self.reduction.table
        equal, at_most, held = rows[table.kept & ~table.loose], rows[table.kept & table.loose], ~table.live[: self.arms]
        if held.any() or not table.kept.any():
            equal = np.vstack([equal, np.append(held, 0)])
        return Polytope(equal[:, :-1], equal[:, -1], at_most[:, :-1], at_most[:, -1]).as_read()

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
