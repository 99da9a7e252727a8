"""Reduce a polytope: hold at 0 the variables that must be 0, leave out implied rows, and find a point inside."""

from typing import NamedTuple

import numpy as np

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.balls import rationals
from cvxbandits.problem.domains import interior
from cvxbandits.problem.domains.dependence import dependent_rows
from cvxbandits.problem.domains.tableau import ROUNDING, RowSum, Tableau, simple_weights
from cvxbandits.validation import Array

CLEAR = 10**9  # a conclusion from a sum of rows must stand this far above the rounding in that sum


class Combination(NamedTuple):
    """A weighted sum of rows. `row` is the one that it shows to follow from the others, if it does not hold zeros."""

    weights: Array
    row: int | None
    exact: bool


class Reduction:
    """Narrows the table's `live` variables and `kept` rows. Earlier rows are kept in preference to later ones.

    `combinations` justify each change, in order. `inside` is a point that is positive in every live variable.
    """

    def __init__(self, table: Tableau) -> None:
        self.table = table
        self.combinations: list[Combination] = []
        self.inside = np.full(len(table.live), interior.ZERO)
        while self._hold_by_single_rows() or self._leave_out_dependent_rows() or not self._find_point():
            pass

    def _hold_by_single_rows(self) -> bool:
        """A row of one sign that adds up to 0 holds all its variables at 0. Returns whether there was one."""
        table = self.table
        signs = np.sign(table.doubles[:, :-1]) * table.live * (table.kept & (table.doubles[:, -1] == 0))[:, None]
        net = signs.sum(axis=1)
        rows = np.flatnonzero((net != 0) & (abs(net) == abs(signs).sum(axis=1)))
        return sum(self._use(rationals(np.sign(net) * (np.arange(len(net)) == row))) for row in rows) > 0

    def _leave_out_dependent_rows(self) -> bool:
        table, before = self.table, len(self.combinations)
        for row, weights in () if table.exact else dependent_rows(table):
            total = table.sum(weights, trust_totals=False)
            if total.rounding[-1]:
                self._conclude(weights, total, row)
            elif total.negative[-1] or not table.loose[row]:  # or else it is an inequality that is never tight
                raise table.empty(weights)
        return len(self.combinations) > before

    def _find_point(self) -> bool:
        """Find a point inside, or else use the sum of rows that shows why there is none, and return False."""
        table = self.table
        part = table.entries[np.ix_(table.kept, table.columns)]
        guess, hint = interior.estimate(part)
        if hint is not None and self._use_hint(hint := self._of_all_rows(hint)):
            return False
        point, weights = interior.exactly(part, guess)
        if point is not None:
            if hint is not None and guess is not None and self._is_thin_by_rounding(hint, guess):
                raise table.in_doubt(hint)
            self.inside[table.live] = point
            return True
        if weights is None:
            rows = "its rows" if hint is None else table.named(hint)
            raise UnsupportedError(
                f"the polytope is too large to decide exactly whether {rows} leave any room. Write what must "
                "hold with equality as equalities, and leave out redundant rows and variables that must be 0"
            )
        if not self._use(weights := self._of_all_rows(weights)):
            raise table.in_doubt(weights)
        return False

    def _of_all_rows(self, weights: Array) -> Array:
        whole = np.zeros(len(self.table.kept), dtype=weights.dtype)
        whole[self.table.kept] = weights
        return rationals(whole)

    def _use_hint(self, weights: Array) -> bool:
        """Use weights that were found in doubles, if they show clearly that there is no point, or are simple."""
        values, _, shares = self.table.sum(weights)
        if values[-1] < 0 and shares[-1] >= ROUNDING and ((values >= 0) | (shares < ROUNDING))[:-1].all():
            raise self.table.empty(weights)
        simple = simple_weights(weights)
        return simple is not None and self._use(simple)

    def _is_thin_by_rounding(self, weights: Array, guess: Array) -> bool:
        """Do inequalities with long coefficients leave a room that is no more than their rounding?"""
        table, used = self.table, weights != 0
        point = np.zeros(len(table.live))
        point[table.live] = guess
        loose = np.flatnonzero(used & table.loose)
        if table.exact or used.sum() < 2 or not loose.size or not table.long[used, :-1].any():
            return False
        only_slacks = np.isin(np.flatnonzero(table.sum(weights).positive[:-1]), table.slacks).all()
        terms = abs(table.doubles[loose]) @ np.append(abs(point), 1.0)
        return bool(only_slacks and (point[table.slacks[loose]] <= ROUNDING * terms).all())

    def _use(self, weights: Array) -> bool:
        """Draw the conclusion from a sum with no negative coefficient and no positive total. False if there is none."""
        total = self.table.sum(weights)
        if total.negative[:-1].any() or total.positive[-1]:
            return False
        if total.negative[-1]:
            raise self.table.empty(weights)
        if total.values[-1] > 0 and not total.values[:-1][total.rounding[:-1]].any():
            return False  # a thin polytope, such as caps of 1 and 1e-20, and no rounding is to blame
        return self._conclude(weights, total, None)

    def _conclude(self, weights: Array, total: RowSum, row: int | None) -> bool:
        """From Σ c_j x_j = 0, hold at 0 each x_j that has c_j > 0. If nothing else is left, `row` is implied."""
        table, largest = self.table, max(abs(weights))
        doubt = abs((weights / largest).astype(float)) @ table.doubt
        if not table.exact and (total.positive & ((total.values / largest).astype(float) <= doubt)).any():
            raise table.in_doubt(weights)
        rounding = max(abs(total.values[total.rounding]))
        held = (total.positive & (total.values > CLEAR * rounding))[:-1]
        if held.any():
            table.live &= ~held
            self.combinations.append(Combination(weights, None, not rounding))
        elif row is None and rounding:
            row = int(np.flatnonzero(weights)[-1])
        if row is None or total.positive[:-1][~held].any():
            return bool(held.any())
        if CLEAR * rounding > abs(weights[row]) * max(abs(table.entries[row, table.columns])):
            raise table.in_doubt(weights)
        table.kept[row] = False
        self.combinations.append(Combination(weights, row, not rounding))
        return True
