"""A regularizer written as a cvxpy expression."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.base import Curvature, Outer, Term
from cvxbandits.validation import Array, shown

if TYPE_CHECKING:
    from cvxbandits.problem.terms.custom.expression import UserExpression


class CustomRegularizer(Term):
    """w·f(p), where `function` takes a cvxpy variable and returns a convex scalar expression.

    The variable is declared nonnegative only if convexity needs that. Values and derivatives come from the
    expression's tree, so the oracle certifies the answer like any other.

    >>> import cvxpy as cp, cvxbandits as cb
    >>> entropy = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))
    >>> cb.solve(cb.Step([0, 50], entropy)).p.tolist()
    [1.0, 1.9287498479639178e-22]
    """

    name = "custom"

    def __init__(self, function: Callable[[Any], Any], weight: Any = 1.0) -> None:
        super().__init__(weight)
        if not callable(function):
            raise InputError(f"expected a function such as lambda p: cp.sum_squares(p), got {shown(function)}")
        self.function = function
        self._expressions: dict[int, UserExpression] = {}  # shared by reweighted copies

    def expression(self, arms: int) -> UserExpression:
        from cvxbandits.problem.terms.custom.expression import UserExpression  # loads cvxpy

        expression = self._expressions.get(arms)
        if expression is None:
            expression = UserExpression(self.function, arms)
            self._expressions.clear()
            self._expressions[arms] = expression
        return expression

    def check(self, shape: tuple[int, ...]) -> None:
        super().check(shape)
        self.expression(shape[-1])

    def value(self, p: Array) -> Any:
        return self.expression(len(p)).tape.value(p) * self.weight

    def gradient(self, p: Array) -> Array:
        return self.expression(len(p)).tape.gradient(p) * self.weight

    def hessian(self, p: Array) -> Curvature:
        return self._weighted(self.expression(len(p)).tape.hessian(p))

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        box = np.array([low.union(high) for low, high in zip(lower, upper, strict=True)])
        return self._weighted(self.expression(len(box)).tape.hessian(box, floor=True))

    def steep(self, arms: int) -> Array:
        return self.expression(arms).tape.steep()

    def signed(self, arms: int) -> bool:
        return not self.expression(arms).p.is_nonneg()

    def undefined(self, p: Array) -> Array:
        with np.errstate(all="ignore"):
            gradients = np.apply_along_axis(self.expression(p.shape[-1]).tape.gradient, -1, p)
        return np.isnan(gradients) | (np.isinf(gradients) & ~((p > 0) & (p < 1e-100)))

    def _weighted(self, curvature: Curvature) -> Curvature:
        outers = [Outer(coefficient * self.weight, *rest) for coefficient, *rest in curvature.outers]
        return Curvature(curvature.diagonal * self.weight, outers)

    def to_record(self) -> dict[str, Any]:
        raise UnsupportedError("a custom regularizer is Python code, which a record cannot hold")

    def latex(self) -> str:
        return ("" if np.ndim(self.weight) or self.weight == 1 else rf"{self.weight:g}\,") + r"f_{\text{custom}}(p)"

    def __repr__(self) -> str:
        return f"CustomRegularizer({self.function!r}, weight={self.weight!r})"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_expressions": {}}
