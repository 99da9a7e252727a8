"""The logarithmic barrier that keeps an interior-point method off the bounds and the curved constraints."""

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, is_finite, midpoints
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.terms.base import Curvature, Outer
from cvxbandits.proof.program import Local, Program
from cvxbandits.validation import Array

SMALL_CAP = 1e-12  # of the largest variable. A full barrier on a smaller cap would make a steep variable far too small.


class Barrier:
    """The barrier −Σ share_b ln z_b over distances z, each of which has a dual.

    Bound b keeps z_b = sign_b (x[variable_b] − bound_b) positive. The slacks of the curved constraints follow those. A
    `steep` variable stays off its floor by itself, and gets no barrier there.
    """

    def __init__(self, program: Program, x: Array, steep: Array) -> None:
        self.program, form, free = program, program.form, program.free
        floors, caps = np.setdiff1d(free[form.lower[free] > -np.inf], steep), free[form.upper[free] < np.inf]
        self.variable = np.concatenate([floors, caps])
        self.sign = np.repeat([1, -1], [len(floors), len(caps)]).astype(object)
        bound, least = self.bounds(), max(x) * SMALL_CAP
        tiny = (self.sign < 0) & np.isin(self.variable, steep) & (bound < least)
        self.share = np.append(midpoints(np.where(tiny, bound / least, arb(1))), [arb(1)] * program.curved.count)
        self.duals = np.full(len(self.share), ZERO)

    def bounds(self) -> Array:
        return np.where(self.sign > 0, self.program.lower[self.variable], self.program.upper[self.variable])

    def to_bounds(self, x: Array) -> Array:
        return self.sign * (x[self.variable] - self.bounds())

    def distances(self, x: Array) -> Array:
        return np.append(self.to_bounds(x), -self.program.at(x).constraints)

    def changes(self, local: Local, direction: Array) -> Array:
        """How fast each distance changes along a direction of x."""
        return np.append(self.sign * direction[self.variable], -_normals(local).at(direction))

    def of_curved(self, values: Array) -> Array:
        """Those of the values that belong to the curved constraints."""
        return values[len(self.variable) :]

    def on_variables(self, sizes: Array) -> Array:
        """The gradient of Σ size_b z_b over the bounds, with one entry for each variable."""
        result = np.full(self.program.size, ZERO)
        np.add.at(result, self.variable, self.sign * sizes[: len(self.variable)])
        return result

    def curvature(self, local: Local, sizes: Array) -> Curvature:
        """The Hessian in x, given the curvature along each distance."""
        normals = zip(self.of_curved(sizes), _normals(local).dicts(), strict=True)
        outers = [Outer(size, list(normal), list(normal.values())) for size, normal in normals]
        return Curvature(self.on_variables(self.sign * sizes[: len(self.variable)]), outers)

    def drop(self, bounds: list[int]) -> None:
        for name in ("variable", "sign", "share", "duals"):
            setattr(self, name, np.delete(getattr(self, name), bounds))


def _normals(local: Local) -> Forms:
    return local.normals.where(is_finite(local.normals.entries))
