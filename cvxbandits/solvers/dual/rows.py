"""The rows of Ax = b as Newton's method sees them, in doubles."""

from typing import Any

import numpy as np

from cvxbandits.proof.equations import as_matrix
from cvxbandits.solvers.dual.arms import Arms
from cvxbandits.validation import Array

NOTHING = -1e300  # the logarithm of 0, in a form that can be subtracted from itself
NEGLIGIBLE = -200.0  # the logarithm of a share that adds nothing, and is kept from the slow denormal numbers
EXACTLY = 1e-15  # relative; bounds that miss a row's total by less than this are taken to meet it


class Rows:
    """`table` is [A | b]. Its columns are the arms and then the slacks, and `matrix` is the arms' part."""

    def __init__(self, table: Array, arms: int) -> None:
        self.table, self.matrix = table, np.ascontiguousarray(table[:, :arms])
        self.rows, self.columns = np.nonzero(self.matrix)  # where each entry stands
        self.entries = self.matrix[self.rows, self.columns]
        self._latest: tuple[Any, Any] = None, None

    def sums(self, values: Array) -> Array:
        """Of one value for each entry, by row."""
        return np.bincount(self.rows, values, len(self.table))

    def jacobian(self, values: Array, used: Array | None) -> Array:
        """V Aᵀ in the `used` rows, where V has these values in place of the entries of A."""
        rows, columns, entries, count = self.rows, self.columns, self.entries, len(self.table)
        if used is not None:
            kept, count = used[rows], int(used.sum())
            rows, columns, entries, values = (used.cumsum() - 1)[rows[kept]], columns[kept], entries[kept], values[kept]
        left, right = (as_matrix(each, rows, columns, (count, self.matrix.shape[1])) for each in (values, entries))
        product = left @ right.T
        return product if isinstance(product, np.ndarray) else product.toarray()

    def residuals(self, arms: Arms) -> "Residuals":
        """Consecutive steps mostly share these, since they depend only on where each arm is measured from."""
        key, latest = (arms.steep, arms.side.tobytes(), arms.sign.tobytes(), arms.origin.tobytes()), self._latest
        if key != latest[0]:
            latest = self._latest = key, (LogRatios if arms.steep else Residuals)(self, arms)
        return latest[1]


class Residuals:
    """Each row of Ax − b, as a constant and a term in the distance z of each free arm."""

    def __init__(self, rows: Rows, arms: Arms) -> None:
        terms, self.rows = rows.entries * arms.anchors()[rows.columns], rows
        self.constants = rows.sums(terms) - rows.table[:, -1]
        self.constants[abs(self.constants) < EXACTLY * rows.sums(abs(terms))] = 0
        self.factors = rows.entries * (arms.sign * (arms.side == 0))[rows.columns]
        self.moving = rows.sums(abs(self.factors)) > 0

    def at(self, log_z: Array) -> tuple[Array, Array]:
        """Each row's excess, and for each entry its derivative in ln z."""
        terms = self.factors * np.exp(np.maximum(log_z, NEGLIGIBLE))[self.rows.columns]
        return self.rows.sums(terms) + self.constants, terms


class LogRatios(Residuals):
    """ln(a row's positive terms) − ln(its negative terms), which is nearly linear however far steep arms must move."""

    def __init__(self, rows: Rows, arms: Arms) -> None:
        super().__init__(rows, arms)
        self.signs = np.sign(self.factors)
        self.sides = rows.rows + len(rows.table) * (self.factors < 0)  # the positive sides, and then the negative
        self.log_factors = np.fmax(np.log(abs(self.factors)), NOTHING)
        self.log_constants = np.fmax(np.log(np.concatenate([self.constants, -self.constants])), NOTHING)

    def at(self, log_z: Array) -> tuple[Array, Array]:
        logs, top, sides = self.log_factors + log_z[self.rows.columns], self.log_constants.copy(), self.sides
        np.maximum.at(top, sides, logs)
        terms = np.exp(np.maximum(logs - top[sides], NEGLIGIBLE))
        sums = np.bincount(sides, terms, len(top)) + np.exp(self.log_constants - top)
        totals, count = top + np.log(sums), len(self.constants)
        return totals[:count] - totals[count:], self.signs * terms / sums[sides]
