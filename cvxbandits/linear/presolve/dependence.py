"""Find the rows that follow from earlier equalities, exactly or up to rounding."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from cvxbandits.errors import UnsupportedError
from cvxbandits.limits import MAX_DENSE_ENTRIES
from cvxbandits.linear.system import System
from cvxbandits.validation import Array

ROUNDING = 2e-12  # rows that cancel this well may differ only by rounding, even that of printing 12 decimals
NEAR = 1e-5  # equalities that cancel this well may have passed through single precision, or 6 decimals
NOISE = 1e-13  # of the largest weight: a smaller one only fits the rounding


def leave_out_dependent_rows(system: System) -> bool:
    """Returns whether there were any. Equalities that cancel to too few digits for rounding are an error."""
    live, loose, before = system.live, system.loose, system.kept.sum()
    live[system.slacks[loose]] = False
    whole = system.rows.matrix(len(live))
    held, constants = np.where(system.live, 0.0, system.lower).astype(float), system.rows.constants.astype(float)
    matrix, factors = _equilibrated(whole[:, np.flatnonzero(live)])
    totals, sizes = factors * (constants + whole @ held), factors * (abs(constants) + abs(whole) @ abs(held))

    rows = _without_lone_rows(matrix, system.kept)
    if not rows.any():
        return False
    equalities, inequalities = _in_order(system, np.flatnonzero(rows & ~loose)), np.flatnonzero(rows & loose)
    for row, weights in _near_combinations(matrix, equalities, inequalities):
        left, terms, rows = abs(weights @ matrix), abs(weights) @ abs(matrix), np.flatnonzero(weights)
        largest = abs(weights).max()
        miss = weights @ totals / (largest * sizes[rows].max() or 1)
        coefficients_cancel = left.max(initial=0) <= ROUNDING * largest
        if coefficients_cancel and (abs(miss) <= ROUNDING or (loose[row] and miss < 0)):
            system.leave_out(row)
            system.sources[row] = weights * factors
        elif coefficients_cancel:
            raise system.empty(rows, abs(miss))
        elif not loose[row] and abs(miss) <= NEAR and (left <= NEAR * terms + ROUNDING * largest).all():
            raise system.in_doubt(rows)
    return bool(system.kept.sum() < before)


def _equilibrated(matrix: sparse.csr_array) -> tuple[sparse.csr_array, Array]:
    """The matrix with the largest entry of each row and column near 1, and each row's factor."""
    entries, factors = matrix.tocoo(), np.ones(matrix.shape[0])
    for axis in (0, 1, 0):
        largest = np.zeros(matrix.shape[axis])
        np.maximum.at(largest, entries.coords[axis], abs(entries.data))
        largest[largest == 0] = 1
        entries.data = entries.data / largest[entries.coords[axis]]
        factors = factors / largest if axis == 0 else factors
    return entries.tocsr(), factors


def _without_lone_rows(matrix: sparse.csr_array, rows: Array) -> Array:
    """A row cancels no others if it has a sizeable entry where they have none."""
    present, sizeable = (matrix != 0).astype(int), (abs(matrix) > NEAR).astype(int)
    while (lone := rows & (sizeable @ (rows @ present == 1) > 0)).any():
        rows = rows & ~lone
    return rows


def _in_order(system: System, rows: Array) -> Array:
    """An order that does not depend on the given one. Rows with a total come last: their terms are never all tiny."""
    if (entries := len(rows) * system.variables) > MAX_DENSE_ENTRIES:
        raise UnsupportedError(
            f"equalities that may follow from one another × variables may be {MAX_DENSE_ENTRIES:,}, got {entries:,}"
        )
    table = system.given[rows].map(lambda entries: entries.astype(float)).table(system.variables)
    return rows[np.lexsort([*table.T, np.count_nonzero(table, axis=1), table[:, -1] != 0, system.unequal[rows]])]


def _near_combinations(matrix: sparse.csr_array, equalities: Array, inequalities: Array) -> Iterator[tuple[int, Array]]:
    """Each row that is near the span of earlier equalities, with weights under which they cancel. Its own is 1.

    This is the Gram–Schmidt process: the equalities in `chosen` are `triangle` times the orthonormal `basis`.
    """
    basis, triangle = np.zeros((len(equalities), matrix.shape[1])), np.zeros((len(equalities),) * 2)
    chosen: list[int] = []

    def projected(rest: Array) -> tuple[Array, Array]:
        shares = np.zeros(len(chosen))
        for _ in range(2):  # the second pass removes the first one's rounding
            more = basis[: len(chosen)] @ rest
            rest, shares = rest - more @ basis[: len(chosen)], shares + more
        return rest, shares

    def combination(row: int, rest: Array, shares: Array) -> Array | None:
        weights = np.zeros(matrix.shape[0])
        weights[row] = 1
        if chosen:
            weights[chosen] = -solve_triangular(triangle[: len(chosen), : len(chosen)], shares, "T", lower=True)
        distance, largest = abs(rest).max(initial=0), abs(weights).max()
        weights[chosen] *= abs(weights[chosen]) > NOISE * largest
        return weights if distance <= NEAR * largest else None

    for row, entries in zip(equalities.tolist(), matrix[equalities].toarray(), strict=True):
        rest, shares = projected(entries)
        weights = combination(row, rest, shares) if abs(rest).max(initial=0) < np.sqrt(NEAR) else None
        if weights is not None:
            yield row, weights
        if weights is None or abs(weights @ matrix).max(initial=0) > ROUNDING * abs(weights).max():
            norm = np.linalg.norm(rest)
            basis[len(chosen)], triangle[len(chosen), : len(chosen) + 1] = rest / norm, [*shares, norm]
            chosen.append(row)
    candidates = matrix[inequalities]
    squares = (candidates * candidates).sum(axis=1)
    for row in inequalities[squares - ((candidates @ basis.T) ** 2).sum(axis=1) <= NEAR * squares].tolist():
        if (weights := combination(row, *projected(matrix[[row]].toarray()[0]))) is not None:
            yield row, weights


def largest_rows(system: System, p: Array) -> tuple[int, ...]:
    """Rows to leave out in place of those that are. From each set that cancels, it is the one that is largest at p.

    A row that is left out takes on the rounding of the others, which is too much for that of a rare state.
    """
    sizes = system.given.map(lambda entries: abs(entries.astype(float))).at(abs(p))
    sources, chosen = dict(system.sources), []
    while sources:
        row, weights = sources.popitem()
        is_equality = not system.unequal[row] or any(row in held for held in system.holds)
        largest = (abs(weights) * sizes).argmax() if is_equality else row
        chosen.append(int(largest))
        sources = {other: each - weights * (each[largest] / weights[largest]) for other, each in sources.items()}
    return tuple(sorted(chosen))
