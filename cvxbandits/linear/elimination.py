"""Solve sparse linear equations in balls or in exact numbers, by Gaussian elimination."""

import heapq
from collections import defaultdict
from typing import Any

import numpy as np
from flint import arb, arb_mat, fmpq, fmpq_mat

from cvxbandits.linear.forms import Forms
from cvxbandits.validation import Array

DENSE_ROW = 16  # once every row is this long and a quarter full, python-flint's dense solver is quicker
MATRICES = {arb: arb_mat, fmpq: fmpq_mat}
PIVOT_SHARE = 100  # a pivot this many times smaller than its row's largest entry would make the balls grow

Row = dict[int, Any]


def solve(forms: Forms, right: Array) -> dict[int, Any]:
    """The value of each variable that the equations `forms` = `right` determine. The forms have no constants.

    With balls, the values hold every solution of every system within those balls. Only entries that are certainly not 0
    are pivots. So if as many variables are determined as there are equations, each such system has a solution.
    """
    rows, right = forms.dicts(), right.copy()
    holders: dict[int, set[int]] = defaultdict(set)  # for each variable, the rows that it is still in
    for number, row in enumerate(rows):
        for j in row:
            holders[j].add(number)
    waiting = [(len(row), number) for number, row in enumerate(rows)]
    heapq.heapify(waiting)  # the shortest row goes first, which keeps the others sparse
    pivots: list[tuple[int, Any, Row, int]] = []
    values: dict[int, Any] = {}
    while waiting:
        length, number = heapq.heappop(waiting)
        row = rows[number]
        if length != len(row) or (pivot := _pivot(row, holders)) is None:
            continue
        if length > max(DENSE_ROW, len(holders) / 4) and type(right[number]) in MATRICES:
            values = _dense(rows, right, list(holders))
            break
        rows[number] = {}
        for k in row:
            holders[k].remove(number)
        lead = row.pop(pivot)
        pivots.append((pivot, lead, row, number))
        for other in sorted(holders.pop(pivot)):
            factor = rows[other].pop(pivot) / lead
            right[other] -= right[number] * factor
            for k, entry in row.items():
                rows[other][k] = rows[other].get(k, 0) - factor * entry
                holders[k].add(other)
                if rows[other][k] == 0:
                    del rows[other][k]
                    holders[k].remove(other)
            heapq.heappush(waiting, (len(rows[other]), other))
    return _substituted_back(pivots, right, values)


def _substituted_back(pivots: list[tuple[int, Any, Row, int]], right: Array, values: dict[int, Any]) -> dict[int, Any]:
    """`values` with each pivot that they determine. A pivot is its variable, its entry, its row's rest and number."""
    for j, lead, row, number in reversed(pivots):
        if row.keys() <= values.keys():
            values[j] = (right[number] - sum(values[k] * entry for k, entry in row.items())) / lead
    return values


def _pivot(row: Row, holders: dict[int, set[int]]) -> int | None:
    """Of the row's large entries, the one that stands in the fewest other rows."""
    sizes = {j: abs(entry) for j, entry in row.items() if entry > 0 or entry < 0}
    if len(sizes) < 2:
        return next(iter(sizes), None)
    least = max(sizes.values()) / PIVOT_SHARE
    return min((j for j, size in sizes.items() if not size < least), key=lambda j: len(holders[j]))


def _dense(rows: list[Row], right: Array, variables: list[int]) -> dict[int, Any]:
    """The values of all the variables that are left, or of none."""
    left = np.array([number for number, row in enumerate(rows) if row])
    if len(left) < len(variables):
        return {}
    table = np.array([[rows[number].get(j, 0) for j in variables] for number in left], dtype=object)
    chosen = independent_columns(table.astype(float).T) if len(left) > len(variables) else slice(None)
    matrix = MATRICES[type(right[left[0]])]
    try:
        solution = matrix(table[chosen].tolist()).solve(matrix(right[left[chosen], None].tolist()))
    except ZeroDivisionError:  # it is singular, or may be
        return {}
    return dict(zip(variables, solution.entries(), strict=True))


def independent_columns(matrix: Array) -> Array:
    """As many columns as there are rows: large and independent ones, if there are such. No proof relies on that."""
    from scipy.linalg import lu

    return np.argsort(lu(np.nan_to_num(matrix.T), p_indices=True)[0])[: len(matrix)]


def echelon(table: Array) -> tuple[Array, list[int]]:
    """The independent rows of a dense table of fractions in reduced echelon form, and the column of each pivot."""
    reduced, rank = fmpq_mat(*table.shape, table.ravel().tolist()).rref()
    rows = np.array(reduced.entries()[: rank * table.shape[1]], dtype=object).reshape(rank, table.shape[1])
    return rows, [next(column for column, entry in enumerate(row) if entry) for row in rows]
