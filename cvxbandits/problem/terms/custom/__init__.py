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

    from cvxbandits.problem.tape.tape import Evaluation
    from cvxbandits.problem.terms.custom.reading import Reading


class CustomRegularizer(Term, in_records=False):
    """w·f(p), where `function` takes a cvxpy variable and returns a convex scalar expression.

    The function is read each time a step or a learner is made, which then keeps that reading. As in cvxpy, the
    expression's own domain restricts p. The variable is declared nonnegative only if convexity needs that. Values
    and derivatives come from the expression's tree, so the oracle certifies the answer like any other.

    The function gets 0 for a masked arm. Unlike in a problem, every even power allows a negative base. If mirror
    descent rounds onto a bound where the term has no gradient, it stops with an error; FTRL has no such limit.

    >>> import cvxpy as cp, cvxbandits as cb
    >>> entropy = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))
    >>> cb.solve(cb.Step([0, 50], entropy)).p.tolist()
    [1.0, 1.9287498479639178e-22]
    """

    name = "custom"
    by_tape = True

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
        at = self._at(p)
        values = at.values(at.tape.outputs)[..., 0]
        return np.where(at.outside().any(axis=-1), like(p, np.nan), values)[()] * self.weight

    def gradient(self, p: Array) -> Array:
        """NaN in the arms that put p outside the expression's domain."""
        at = self._at(p)
        gradient = at.gradient(np.array([like(p, 1.0)])) * self.weight
        if p.dtype == object and not hasattr(p.flat[0], "is_finite"):
            return gradient  # symbols have no order, and are only used where balls have found a gradient
        outside = at.outside() if self.signed(p.shape[-1]) else at.outside() | ~(p >= 0)
        return np.where(outside, like(p, np.nan), gradient)

    def hessian(self, p: Array) -> Curvature:
        return self._at(p).curvature(np.array([like(p, 1.0)])).times(self.weight)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        box = np.array([low.union(high) for low, high in zip(lower, upper, strict=True)])
        return self._at(box).curvature(np.array([like(box, 1.0)]), floor=True).times(self.weight)

    def _at(self, p: Array) -> Evaluation:
        return self.reading(p.shape[-1]).tape.at(p)

    def steep(self, arms: int) -> Array:
        return self.reading(arms).tape.steep

    def signed(self, arms: int) -> bool:
        return not self.reading(arms).p.is_nonneg()

    def undefined(self, p: Array) -> Array:
        from cvxbandits.balls import EXACT_BITS, balls, is_finite, precision

        for bits in (64, EXACT_BITS):  # a few are enough, unless p is next to the edge of the domain
            with precision(bits), np.errstate(all="ignore"):
                if (finite := is_finite(self.reweighted(1.0).gradient(balls(p)))).all():
                    break
        return ~finite & (np.asarray(self.weight) > 0)

    def to_record(self) -> dict[str, Any]:
        raise UnsupportedError("a custom regularizer is Python code, which a record cannot hold")

    def latex(self) -> str:
        return ("" if np.ndim(self.weight) or self.weight == 1 else rf"{self.weight:g}\,") + r"f_{\text{custom}}(p)"

    def __repr__(self) -> str:
        return f"CustomRegularizer({self.function!r}, weight={self.weight!r})"
