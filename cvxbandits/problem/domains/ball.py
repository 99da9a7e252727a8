"""The Euclidean ball."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.problem.domains.base import Domain, StandardForm, box_form
from cvxbandits.validation import Array, positive

if TYPE_CHECKING:
    import cvxpy as cp


class Ball(Domain):
    """The points whose Euclidean norm is at most `radius`. Their entries may be negative."""

    name = "ball"
    parameters = ("radius",)
    coordinatewise = True

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = positive(radius, "radius")

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        import cvxpy as cp

        return [cp.norm(p, 2) <= self.radius]

    def limits(self, p: cp.Expression) -> list[cp.Expression]:
        import cvxpy as cp

        return [cp.sum_squares(p) - cp.Constant(self.radius) * self.radius]  # cvxpy keeps the product exact

    def standard_form(self, arms: int) -> StandardForm:
        return box_form(np.full(arms, -2 * self.radius), np.full(arms, 2 * self.radius))

    def of_arms(self, kept: Array) -> Ball:
        return self

    def latex(self) -> str:
        return rf"\|p\|_2 \le {self.radius:g}"
