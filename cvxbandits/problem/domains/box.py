"""The box, and the bounds that it shares with the simplex."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.domains.base import Domain
from cvxbandits.validation import Array, numbers, require

if TYPE_CHECKING:
    import cvxpy as cp


class Bounded(Domain):
    """A domain with a floor and a cap for each arm. A bound is a number or a list."""

    coordinatewise = True

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower, self.upper = lower, upper
        self._bounds: dict[int, tuple[Array, Array]] = {}

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        constraints = []
        for bound, holds in [(self.lower, operator.ge), (self.upper, operator.le)]:
            bounded = np.flatnonzero(np.isfinite(np.broadcast_to(bound, p.size)))
            if bounded.size == p.size:
                constraints.append(holds(p, bound))
            elif bounded.size:
                constraints.append(holds(p[bounded], bound[bounded]))
        return constraints

    def limits(self, p: cp.Expression) -> list[cp.Expression]:
        return []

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

    @property
    def _is_uniform(self) -> bool:
        """Do all arms have the same bounds? Then the domain serves any number of them."""
        return np.ndim(self.lower) == np.ndim(self.upper) == 0

    def _bounds_of(self, kept: Array) -> list[Any]:
        return [bound[kept] if np.ndim(bound) else bound for bound in (self.lower, self.upper)]

    def _bounds_latex(self) -> str:
        lower = "l_i" if np.ndim(self.lower) else f"{self.lower:g}".replace("inf", r"\infty")
        if np.ndim(self.upper) == 0 and self.upper == np.inf:
            return rf"p_i \ge {lower}"
        return rf"{lower} \le p_i \le " + ("u_i" if np.ndim(self.upper) else f"{self.upper:g}")


class Box(Bounded):
    """The points with `lower` ≤ $p$ ≤ `upper`. None stands for no bound, so `Box(0, None)` only keeps $p ≥ 0$."""

    name = "box"
    parameters = ("lower", "upper")

    def __init__(self, lower: Any = 0.0, upper: Any = 1.0) -> None:
        super().__init__(read_bound(lower, "lower", -np.inf), read_bound(upper, "upper", np.inf))

    def of_arms(self, kept: Array) -> Box:
        return self if self._is_uniform else Box(*self._bounds_of(kept))

    def to_record(self) -> dict[str, Any]:
        bounds = {key: np.asarray(getattr(self, key)) for key in self.parameters}
        return {"name": self.name} | {k: np.where(np.isinf(b), None, b).tolist() for k, b in bounds.items()}  # type: ignore[call-overload]

    def latex(self) -> str:
        return self._bounds_latex()


def read_bound(value: Any, field: str, absent: float | None = None) -> Any:
    """A number or a list of them. If the bound may be `absent`, None stands for that infinity."""
    if absent is not None and (value is None or isinstance(value, list | tuple)):
        value = absent if value is None else [absent if entry is None else entry for entry in value]
    bound = numbers(value, field, finite=False)
    require(np.isfinite(bound) | (bound == absent), bound, field, "a finite number")
    if bound.ndim > 1:
        raise InputError(f"{field}: expected a number or a list of numbers, got shape {bound.shape}")
    return bound if bound.ndim else float(bound)
