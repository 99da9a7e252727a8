"""The box, and the bounds that it shares with the simplex."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.domains.base import Domain, StandardForm
from cvxbandits.validation import Array, numbers, require

if TYPE_CHECKING:
    import cvxpy as cp


class Bounded(Domain):
    """A domain with a floor and a cap for each arm. A bound is a number or a list."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower = _bound(lower, "lower")
        self.upper: Any = np.inf if upper is None else _bound(upper, "upper")
        self._bounds: dict[int, tuple[Array, Array]] = {}

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        return [p >= self.lower, *([p <= self.upper] if np.all(self.upper < np.inf) else [])]

    def bounds(self, arms: int) -> tuple[Array, Array]:
        bounds = self._bounds.get(arms)
        if bounds is None:
            bounds = self._checked_bounds(arms)
            self._bounds = {arms: bounds}
        return bounds

    def _checked_bounds(self, arms: int) -> tuple[Array, Array]:
        for field, bound in [("lower", self.lower), ("upper", self.upper)]:
            if np.ndim(bound) and len(bound) != arms:
                raise InputError(f"{field}: expected a number or {arms} entries, got {len(bound)}")
        ordered = np.asarray(self.lower <= self.upper)
        require(ordered, self.upper, "upper", "at least `lower`, or the domain is empty")
        return np.full(arms, self.lower), np.full(arms, self.upper)

    def _bounds_latex(self) -> str:
        lower = "l_i" if np.ndim(self.lower) else f"{self.lower:g}"
        if np.ndim(self.upper) == 0 and self.upper == np.inf:
            return rf"p_i \ge {lower}"
        return rf"{lower} \le p_i \le " + ("u_i" if np.ndim(self.upper) else f"{self.upper:g}")


class Box(Bounded):
    """{p : lower ≤ p ≤ upper}."""

    name = "box"
    parameters = ("lower", "upper")

    def __init__(self, lower: Any = 0.0, upper: Any = 1.0) -> None:
        super().__init__(lower, _bound(upper, "upper"))

    def standard_form(self, arms: int) -> StandardForm:
        return box_form(*self.bounds(arms))

    def to_record(self) -> dict[str, Any]:
        return {"name": self.name} | {key: np.asarray(getattr(self, key)).tolist() for key in self.parameters}

    def latex(self) -> str:
        return self._bounds_latex()


def box_form(lower: Array, upper: Array) -> StandardForm:
    middle = [(Fraction(low) + Fraction(high)) / 2 for low, high in zip(lower, upper, strict=True)]
    return StandardForm(np.empty((0, len(lower))), np.empty(0), lower, upper, np.array(middle))


def _bound(value: Any, field: str) -> Any:
    bound = numbers(value, field)
    if bound.ndim > 1:
        raise InputError(f"{field}: expected a number or a list of numbers, got shape {bound.shape}")
    return bound if bound.ndim else float(bound)
