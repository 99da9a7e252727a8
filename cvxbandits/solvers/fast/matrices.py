"""The loops over whole matrices that `dense` needs. A matrix in double-double is a pair of arrays, high and low."""

from cvxbandits.solvers.fast.arithmetic import add, fma, plain_kernel
from cvxbandits.solvers.fast.double_double import DoubleDouble, Wide
from cvxbandits.validation import Array


@plain_kernel
def weighted_sum(matrices: Array, factors: Array, diagonals: Array, high: Array, low: Array) -> None:
    """The symmetric part of Σ factor·matrix, plus the rows of `diagonals` along the diagonal."""
    for i in range(len(high)):
        for j in range(i + 1):
            entry: Wide = DoubleDouble(0.0, 0.0)
            for t in range(len(factors)):
                mean, rounding = add(matrices[t, i, j] / 2, 0.0, matrices[t, j, i] / 2)
                product = factors[t] * mean
                term = DoubleDouble(*add(product, 0.0, fma(factors[t], mean, -product) + factors[t] * rounding))
                entry = entry + term if t else term
            for t in range(len(diagonals) if i == j else 0):
                entry = entry + diagonals[t, i]
            high[i, j] = high[j, i] = entry.high
            low[i, j] = low[j, i] = entry.low


@plain_kernel
def add_column(high: Array, low: Array, x: Wide, blur: float, total: Array, error: Array, size: Array) -> None:
    """Add x times a column to total + error, and to `size` the product's size and `blur` times the column's."""
    for i in range(len(high)):
        product = high[i] * x.high
        rounding = fma(high[i], x.high, -product) + (high[i] * x.low + low[i] * x.high)
        total[i], error[i] = add(total[i], error[i] + rounding, product)
        size[i] += abs(product) + abs(high[i] * blur)


@plain_kernel
def invert(matrix: Array, least: Array) -> bool:
    """In place, by Gauss–Jordan elimination. No pivot is taken below its `least`, and the answer says if none was."""
    regular = True
    for a in range(len(matrix)):
        regular &= matrix[a, a] > least[a]
        scale, matrix[a, a], line = 1 / max(matrix[a, a], least[a]), 1.0, matrix[a]
        for b in range(len(line)):
            line[b] *= scale
        for b in range(len(line)):
            factor, other = matrix[b, a], matrix[b]
            if factor and b != a:
                other[a] = 0.0
                for c in range(len(line)):
                    other[c] = fma(-factor, line[c], other[c])
    return regular
