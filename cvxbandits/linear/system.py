"""Rows as someone gave them, and the changes that may be made to them.

A proof needs independent rows, and a point that is strictly inside the bounds. In an MDP, "each layer adds up to 1"
follows from the flow rows only if the transition probabilities add up to 1, and as doubles they rarely do. Taken
exactly, such a row would cut away most of the domain.

So a row may be left out, an inequality may be loosened, and a variable may be held on a bound once a sum of rows proves
that it is there. None of these removes a point. If the minimiser of what is left meets every row as given, up to that
row's rounding, it is the answer. So the search for such changes, in `presolve`, need not be trusted.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from flint import fmpq

from cvxbandits.balls import rational, rationals
from cvxbandits.errors import InputError
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.meant import all_as_meant
from cvxbandits.validation import Array

ALLOWANCE = fmpq(1, 2**47)  # of a row's terms: 64 roundings, as a row that follows from others takes on theirs too
UNDERFLOW = fmpq(1, 2**1074)  # the least double, which is the rounding of an entry that is smaller still
LOOSENING = 2.0**-50  # of each entry: 8 roundings, more than computed probabilities miss their sum by
CLOSE_MISS = 0.05  # of the totals: rows that contradict each other by less may have been rounded
NAMES_SHOWN = 12

Weights = dict[int, fmpq]  # of a sum of rows, by row number


class System:
    """The x between `lower` and `upper` at which the `given` forms are 0, or at most 0 where they are `unequal`.

    `rows` are the same as equations: each inequality has a slack variable, and those follow the given variables. Only
    the rows that are `kept` count. `holds` are the sums of rows that have put variables on their bounds. `no_point` is
    how a message begins that names rows which contradict each other.
    """

    def __init__(
        self, given: Forms, unequal: Array, lower: Array, upper: Array, names: Sequence[str], no_point: str
    ) -> None:
        self.no_point = no_point
        self.given, self.unequal, self.names, self.variables = given, unequal, names, len(lower)
        inequalities = np.flatnonzero(unequal)
        self.slacks = np.full(given.count, -1)
        self.slacks[inequalities] = self.variables + np.arange(len(inequalities))
        ones = np.full(len(inequalities), fmpq(1))
        self.rows = given + Forms(given.count, inequalities, self.slacks[inequalities], ones)
        self.lower = np.append(lower, np.zeros(len(inequalities)))
        self.upper = np.append(upper, np.full(len(inequalities), np.inf))
        if object in (self.lower.dtype, self.upper.dtype):  # either may have to take a fraction of the other
            self.lower, self.upper = self.lower.astype(object), self.upper.astype(object)
        self.kept, self.loosened = np.full(given.count, True), np.full(given.count, False)
        self.holds: list[Weights] = []
        self.sources: dict[int, Array] = {}  # for a row that is not kept, the weights under which it cancels others

    @property
    def live(self) -> Array:
        """The variables that are not held on a bound."""
        return self.lower < self.upper

    @property
    def loose(self) -> Array:
        """The rows that count, and are still inequalities."""
        return self.kept & self.unequal & self.live[self.slacks]

    def combination(self, weights: Weights) -> Forms:
        """The weighted sum of the rows, as one form."""
        rows, factors = np.array(list(weights)), np.array(list(weights.values()))
        return (Forms(1, np.zeros_like(rows), rows, factors) @ self.rows).without_zeros()

    def least(self, form: Forms) -> fmpq | None:
        """The least value of one form between the bounds, or None if it has none."""
        ends = self._lowest_ends(form)
        if (abs(ends) == np.inf).any():
            return None
        return sum(form.linear.entries * rationals(ends), rational(form.constants[0]))

    def _lowest_ends(self, form: Forms) -> Array:
        linear = form.linear
        return np.where(linear.entries > 0, self.lower[linear.columns], self.upper[linear.columns])

    def hold(self, weights: Weights) -> bool:
        """If a sum of rows is 0 only with its variables on their bounds, hold them there. Returns whether any moved."""
        form = self.combination(weights)
        variables = form.linear.columns
        if not self.kept[list(weights)].all() or self.least(form) != 0:
            return False
        if (self.lower[variables] == self.upper[variables]).all():
            return False
        self.lower[variables] = self.upper[variables] = self._lowest_ends(form)
        self.holds.append(weights)
        return True

    def leave_out(self, row: int) -> None:
        self.kept[row] = False
        if self.unequal[row]:  # its slack stands in no other row
            self.upper[self.slacks[row]] = 0.0

    def loosen(self) -> None:
        """Loosen the inequalities by a few roundings. Entries stay doubles as meant, so that a record can hold them."""
        self.loosened, rows = self.loose, self.rows
        is_given = rows.columns < self.variables
        never_negative = np.append(self.lower >= 0, True)[rows.columns]
        chosen = self.loosened[rows.rows] & is_given & never_negative
        doubles, entries = rows.entries[chosen].astype(float), rows.entries.copy()
        lowered = all_as_meant(doubles - LOOSENING * abs(doubles))
        entries[chosen] = np.minimum(entries[chosen], lowered)
        self.rows = rows.with_entries(entries)

    def broken(self, p: Array) -> Array:
        """The rows as given that the doubles p miss by more than rounding. Only changed rows can be among them."""
        changed = np.flatnonzero(~self.kept | self.loosened)
        if not changed.size:
            return changed
        rows, x = self.given[changed], rationals(p)
        excess = rows.at(x)
        allowed = ALLOWANCE * rows.map(abs).at(abs(x) + UNDERFLOW / ALLOWANCE)
        return changed[(excess > allowed) | ((-excess > allowed) & ~self.unequal[changed])]

    def with_sources(self, rows: Array) -> list[int]:
        """The rows, and those that they were found to follow from."""
        return [*rows, *(other for row in rows for other in np.flatnonzero(self.sources.get(row, 0)).tolist())]

    def named(self, rows: Iterable[int]) -> str:
        """The rows' names, for a message."""
        names = sorted({self.names[row] for row in rows}, key=lambda name: (name[:4], len(name), name))
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        return ", ".join(names[:NAMES_SHOWN]) + more

    def empty(self, rows: Iterable[int], miss: float) -> InputError:
        """The error for rows that contradict each other, by the share `miss` of their totals."""
        hint = f" (they miss by {miss:.1e} of their totals; if that is rounding, give more digits)"
        return InputError(f"{self.no_point} {self.named(rows)}{hint if miss < CLOSE_MISS else ''}")

    def in_doubt(self, rows: Iterable[int]) -> InputError:
        """The error for rows that nearly follow from one another, when the answer depends on which is left out."""
        return InputError(
            f"the rows {self.named(rows)} nearly follow from one another, and the answer depends on whether the "
            "difference is rounding. If it is, leave one row out or give more digits. If it is meant, write the "
            "difference as a row in place of one of them"
        )
