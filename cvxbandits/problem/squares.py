"""A symmetric matrix as a sum of squares, which shows how much curvature it has."""

from functools import lru_cache
from typing import Any

import numpy as np
from flint import ctx

from cvxbandits.balls import balls, precision, rational, rationals
from cvxbandits.errors import ProofError
from cvxbandits.problem.terms.base import Curvature, Outer
from cvxbandits.validation import Array


def squares(matrix: Array) -> list[Outer] | None:
    """A matrix of balls or fractions as Σ c vvᵀ with every c > 0, by Gaussian elimination, if that is certain."""
    outers, size = [], len(matrix)
    for j in range(size):
        pivot, row, matrix = matrix[0, 0], matrix[0], matrix[1:, 1:]
        if pivot > 0:
            outers.append(Outer(pivot, list(range(j, size)), list(v := row / pivot)))
            matrix = matrix - np.outer(v[1:], row[1:])
        elif not (row == 0).all():
            return None
    return outers


def split(matrix: Array) -> tuple[float, Curvature]:
    """A shift σ, and the matrix's symmetric part in balls as σI + Σ c vvᵀ with every c > 0.

    σ is positive if the matrix is clearly definite, and else 0 if it is exactly semidefinite. Otherwise it is
    negative, as it is for most matrices of low rank once their entries are rounded.
    """
    return _split(matrix.tobytes(), len(matrix), max(ctx.prec, 128 + 4 * len(matrix)))


@lru_cache(maxsize=8)
def _split(entries: bytes, size: int, bits: int) -> tuple[float, Curvature]:
    matrix = np.frombuffer(entries).reshape(size, size)
    values = np.linalg.eigvalsh(matrix / 2 + matrix.T / 2)  # they only suggest the shift
    least, noise = float(values[0]), float(abs(values).max()) * size * 2.0**-50
    exact: Any = (rationals(matrix) + rationals(matrix.T)) / 2
    for shift in [least / 2] * (least > noise) + [0.0, min(least, 0.0) - noise]:
        with precision(bits):
            rest = exact - np.eye(size, dtype=object) * rational(shift)
            if (outers := squares(balls(rest) if shift else rest)) is not None:
                in_balls = [Outer(balls(c), indices, list(balls(v))) for c, indices, v in outers]
                return shift, Curvature(balls(np.full(size, shift)), in_balls)
    raise ProofError("the quadratic term's matrix could not be factorised")
