"""A regularizer written as a cvxpy expression."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.base import Curvature, Term, like
from cvxbandits.validation import Array, shown

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.problem.terms.custom.reading import Reading


class CustomRegularizer(Term):
    """w·f(p), where `function` takes a cvxpy variable and returns a convex scalar expression.

    The function is read each time a step or a learner is made, which then keeps that reading. As in cvxpy, the
    expression's own domain restricts p. The variable is declared nonnegative only if convexity needs that. Values
    and derivatives come from the expression's tree, so the oracle certifies the answer like any other.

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
        self._kept: Reading | None = None

    def reading(self, arms: int) -> Reading:
        from cvxbandits.problem.terms.custom.reading import read  # loads cvxpy

        if self._kept is not None and self._kept.p.size == arms:
            return self._kept
        return read(self.function, arms)

    def for_arms(self, arms: int) -> CustomRegularizer:
        reading = self.reading(arms)
        if reading is self._kept:
            return self
        term = self.reweighted(self.weight)
        term._kept = reading
        return term

    def of_arms(self, kept: Array) -> CustomRegularizer:
        """The function with 0 in place of the other arms."""
        from cvxbandits.problem.terms.custom.reading import masked

        reading = masked(self.reading(len(kept)), tuple(kept.tolist()))
        term = CustomRegularizer(reading.in_terms_of, self.weight)
        term._kept = reading
        return term

    def signature(self) -> Hashable:
        return self._kept

    def expression(self, p: cp.Expression) -> cp.Expression:
        expression = self.reading(p.size).in_terms_of(p)
        return expression if self.weight == 1 else self.weight * expression

    def value(self, p: Array) -> Any:
        tape = self.reading(len(p)).tape
        return like(p, np.nan) if tape.outside(p).any() else tape.value(p) * self.weight

    def gradient(self, p: Array) -> Array:
        """NaN in the arms that put p outside the expression's domain."""
        reading = self.reading(len(p))
        if p.dtype == object and not hasattr(p.flat[0], "is_finite"):
            # Symbols have no order, and are only used where balls have found a gradient.
            return reading.tape.gradient(p) * self.weight
        outside = reading.p.is_nonneg() and ~(p >= 0)
        if reading.by_arm:
            (gradient,) = reading.by_arm.derivatives(p, (1,), checked=True)
        else:
            gradient, outside = reading.tape.gradient(p), outside | reading.tape.outside(p)
        return (gradient if outside is False else np.where(outside, like(p, np.nan), gradient)) * self._weight_like(p)

    def hessian(self, p: Array) -> Curvature:
        reading = self.reading(len(p))
        if reading.by_arm:
            return Curvature(reading.by_arm.derivatives(p, (2,), checked=True)[0] * self._weight_like(p), [])
        return reading.tape.hessian(p).times(self.weight)

    def _weight_like(self, p: Array) -> Any:
        return like(p, self.weight) if type(self.weight) is float else self.weight

    def acts_by_arm(self, arms: int) -> bool:
        return self.reading(arms).by_arm is not None

    def is_parabola(self, arms: int) -> bool:
        by_arm = self.reading(arms).by_arm
        return by_arm is not None and all(group.is_parabola for _, group in by_arm.groups)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self.reading(len(lower)).tape.hessian_floor(lower, upper).times(self.weight)

    def steep(self, arms: int) -> Array:
        return self.reading(arms).tape.steep()

    def signed(self, arms: int) -> bool:
        return not self.reading(arms).p.is_nonneg()

    def undefined(self, p: Array) -> Array:
        from cvxbandits.balls import EXACT_BITS, balls, precision

        for bits in (64, EXACT_BITS):  # a few are enough, unless p is next to the edge of the domain
            with precision(bits), np.errstate(all="ignore"):
                finite = [
                    slope.is_finite() for row in balls(p).reshape(-1, p.shape[-1]) for slope in self.gradient(row)
                ]
            if all(finite):
                break
        return ~np.reshape(finite, p.shape) & (np.asarray(self.weight) > 0)

    def to_record(self) -> dict[str, Any]:
        raise UnsupportedError("a custom regularizer is Python code, which a record cannot hold")

    def latex(self) -> str:
        return ("" if np.ndim(self.weight) or self.weight == 1 else rf"{self.weight:g}\,") + r"f_{\text{custom}}(p)"

    def __repr__(self) -> str:
        return f"CustomRegularizer({self.function!r}, weight={self.weight!r})"
