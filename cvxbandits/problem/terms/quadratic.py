"""A quadratic form."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_MATRIX_ARMS
from cvxbandits.problem.terms.base import Curvature, Outer, Term
from cvxbandits.validation import Array, numbers, require

if TYPE_CHECKING:
    import cvxpy as cp

MATRIX_ROUNDING = 1e-12  # of the largest entry: how far products and inverses in doubles miss symmetry, or a 0


class Quadratic(Term):
    r"""$\frac{1}{2} w p^\top A p$, for a symmetric positive semidefinite `matrix` $A$.

    Its mirror step is a projection in the norm of $A$. In a batch the matrix may have the shape (..., arms, arms), with
    one matrix per row.

    A matrix from doubles may miss symmetry, or have a negative eigenvalue, by 1e-12 of its largest entry. It is taken
    exactly as it is. So beside one such as `np.outer(g, g)`, other terms must make the step convex on the whole domain.
    """

    name = "quadratic"
    parameters = ("matrix",)
    dense = True

    def __init__(self, matrix: Any, weight: Any = 1.0) -> None:
        super().__init__(weight)
        self.matrix = a = numbers(matrix.toarray() if hasattr(matrix, "toarray") else matrix, "matrix")
        if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.size:
            raise InputError(f"matrix: expected a square matrix, as a list of rows, got shape {a.shape}")
        if a.shape[-1] > MAX_MATRIX_ARMS:
            raise InputError(f"matrix: the limit is {MAX_MATRIX_ARMS:,} rows, got {a.shape[-1]:,}")
        largest = np.maximum(abs(a).max(axis=(-2, -1), keepdims=True), 5e-324)
        unit = a / largest
        symmetric = abs(unit - unit.swapaxes(-2, -1)) <= MATRIX_ROUNDING
        require(symmetric, a, "matrix", "the same as across the diagonal, since the matrix must be symmetric")
        least = np.linalg.eigvalsh(unit)[..., :1, None]
        if (negative := least < -MATRIX_ROUNDING).any():
            eigenvalue = (least * largest)[negative][0]
            raise InputError(f"matrix: it must be positive semidefinite, but has the eigenvalue {eigenvalue:.3g}")

    @staticmethod
    def unchecked(matrix: Array, weight: Any = 1.0) -> Quadratic:
        """A term from an array of doubles that the caller vouches for and will not modify."""
        term = object.__new__(Quadratic)
        term.matrix, term.weight = matrix, weight
        return term

    def check(self, shape: tuple[int, ...]) -> None:
        super().check(shape)
        own, wanted = self.matrix.shape, (*shape, shape[-1])
        if own[-1] != shape[-1]:
            raise InputError(f"matrix: it has {own[-1]} rows, but there are {shape[-1]} arms")
        if len(own) > len(wanted) or any(a not in (1, b) for a, b in zip(own[::-1], wanted[::-1], strict=False)):
            raise InputError(f"matrix: expected one matrix, or one for each row of losses of shape {shape}, got {own}")

    def row(self, shape: tuple[int, ...], index: int | tuple[int, ...]) -> Quadratic:
        term = super().row(shape, index)
        if self.matrix.ndim == 2:
            return term
        return Quadratic.unchecked(np.broadcast_to(self.matrix, (*shape, shape[-1]))[index], term.weight)

    def of_arms(self, kept: Array) -> Quadratic:
        return Quadratic.unchecked(self.matrix[np.ix_(kept, kept)], self.weight)

    def signature(self) -> Hashable:
        return self.matrix.tobytes()

    def expression(self, p: cp.Expression) -> cp.Expression:
        import cvxpy as cp

        return self.weight / 2 * cp.quad_form(p, self.matrix / 2 + self.matrix.T / 2, assume_PSD=True)

    def value(self, p: Array) -> Any:
        return (self.gradient(p) * p).sum(axis=-1) / 2

    def gradient(self, p: Array) -> Array:
        """w (A + Aᵀ) p/2, since only the symmetric part of the matrix counts in pᵀAp."""
        rows, columns = self.matrix @ p[..., None], p[..., None, :] @ self.matrix
        return (rows[..., 0] + columns[..., 0, :]) * self.weight / 2

    def gradient_size(self, p: Array) -> Array:
        return abs(self.matrix) @ abs(p) * self.weight

    def hessian(self, p: Array) -> Curvature:
        if p.dtype == object:
            from cvxbandits.problem.squares import split  # loads python-flint

            return split(self.matrix)[1].times(self.weight)
        values, vectors = np.linalg.eigh(self.matrix)
        least, arms = max(values[0], 0.0), list(range(len(p)))
        outers = [Outer(c - least, arms, list(v)) for c, v in zip(values, vectors.T, strict=True) if c > least]
        return Curvature(np.full(len(p), least), outers).times(self.weight)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        """The Hessian itself. Its diagonal is slightly negative if rounding has left the matrix indefinite."""
        return self.hessian(upper)

    def signed(self, arms: int) -> bool:
        return True

    def to_record(self) -> dict[str, Any]:
        return super().to_record() | {"matrix": self.matrix.tolist()}

    def latex(self) -> str:
        return ("" if np.ndim(self.weight) or self.weight == 1 else rf"{self.weight:g}\,") + r"\tfrac12 p^\top A p"
