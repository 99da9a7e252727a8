"""Gaussian elimination without pivoting, for a matrix whose row and column k are 0 from `reach[k]` on."""

import numpy as np

from cvxbandits.compiling import compiled
from cvxbandits.fast.arithmetic import dot
from cvxbandits.validation import Array

band_kernel = compiled(error_model="numpy", nogil=True, _nrt=False, fastmath={"reassoc", "contract"})


@band_kernel
def factorise(matrix: Array, reach: Array, diagonal: Array) -> float:
    """Replace the matrix by L and U. Returns the least share of its diagonal entry that a pivot keeps."""
    least = 1.0
    for k in range(len(reach)):
        diagonal[k] = abs(matrix[k, k])
    for k in range(len(reach)):
        share, inverse, line = matrix[k, k] / diagonal[k], 1 / matrix[k, k], matrix[k, k + 1 : reach[k]]
        least = min(least, share) if share < np.inf else 0.0
        for row in range(k + 1, reach[k]):
            if matrix[row, k]:
                factor = matrix[row, k] = matrix[row, k] * inverse
                other = matrix[row, k + 1 : reach[k]]
                for j in range(len(line)):
                    other[j] -= factor * line[j]
    return least


@band_kernel
def solve(factors: Array, reach: Array, x: Array) -> None:
    """Replace the right-hand side by the solution."""
    first = 0
    for k in range(len(reach)):
        while reach[first] <= k:
            first += 1
        x[k] -= dot(factors[k, first:k], x[first:k])
    for k in range(len(reach) - 1, -1, -1):
        x[k] = (x[k] - dot(factors[k, k + 1 : reach[k]], x[k + 1 : reach[k]])) / factors[k, k]
