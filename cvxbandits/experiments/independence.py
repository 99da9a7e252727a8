"""Choose independent rows of a matrix of whole numbers, exactly."""

from typing import Any

from flint import nmod_mat
from scipy import sparse

PRIME = 2**62 - 57  # rows that are independent modulo a prime are independent


def independent_rows(matrix: Any) -> list[int]:
    """Each row that does not depend on those before it."""
    echelon, rank = filled(nmod_mat(*matrix.T.shape, PRIME), matrix.T).rref()
    rows, row = [], 0
    for pivot in range(rank):
        while echelon[pivot, row] == 0:
            row += 1
        rows.append(row)
    return rows


def filled(zeros: Any, matrix: Any) -> Any:
    """One of python-flint's matrices, once it has been given the entries of a dense or sparse one."""
    entries = sparse.coo_array(matrix)
    for row, column, value in zip(entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True):
        zeros[row, column] = value
    return zeros
