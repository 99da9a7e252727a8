"""Choose the variables that equations are solved for."""

import numpy as np
from scipy import sparse

from cvxbandits.errors import UnsupportedError
from cvxbandits.limits import MAX_DENSE_ENTRIES
from cvxbandits.linear.elimination import independent_columns
from cvxbandits.validation import Array

LONE_SHARE = 1e-3  # a variable that stands in one row alone may take it, unless its room is less than this of another's


def roomy_basis(matrix: sparse.csr_array, room: Array) -> Array:
    """One variable for each row. They take up the others' errors, so those with much `room` to move are preferred."""
    entries = matrix.tocoo()
    (rows, columns), sizes = entries.coords, abs(entries.data) * room[entries.coords[1]]
    largest, basis = np.zeros(matrix.shape[0]), np.full(matrix.shape[0], -1)
    np.maximum.at(largest, rows, sizes)
    shares = np.divide(sizes, largest[rows], out=np.zeros(len(sizes)), where=sizes > 0)
    waiting = np.argsort(shares)
    while True:
        in_one_row = np.bincount(columns[waiting])[columns[waiting]] == 1
        if not (lone := waiting[in_one_row & (shares[waiting] > LONE_SHARE)]).size:
            break
        basis[rows[lone]] = columns[lone]
        waiting = waiting[basis[rows[waiting]] < 0]

    (left, row_places), (used, places) = (np.unique(each[waiting], return_inverse=True) for each in (rows, columns))
    if (size := len(left) * len(used)) > MAX_DENSE_ENTRIES:
        raise UnsupportedError(f"the entangled rows × their variables may be {MAX_DENSE_ENTRIES:,}, got {size:,}")
    if 0 < len(left) <= len(used):
        dense = np.zeros((len(left), len(used)))
        dense[row_places, places] = (shares * np.sign(entries.data))[waiting]
        basis[left] = used[independent_columns(dense)]
    return basis
