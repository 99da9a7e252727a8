"""The logarithmic barrier that keeps an interior-point method off the bounds."""

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, midpoints
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

TINY_CAP = 1e-12  # of the largest variable. A full barrier on a smaller cap would push a steep variable out of sight.


class Barrier:
    """−Σ share_b ln z_b, where bound b keeps the distance z_b = sign_b (x[variable_b] − bound_b) positive.

    A `steep` variable stays off its floor by itself, and gets no barrier there. Each bound has a dual.
    """

    def __init__(self, program: Program, x: Array, steep: Array) -> None:
        self.program, form, free = program, program.form, program.free
        floors, caps = np.setdiff1d(free[form.lower[free] > -np.inf], steep), free[form.upper[free] < np.inf]
        self.variable = np.concatenate([floors, caps])
        self.sign = np.repeat([1, -1], [len(floors), len(caps)]).astype(object)
        bound, least = self.bounds(), max(x) * TINY_CAP
        tiny = (self.sign < 0) & np.isin(self.variable, steep) & (bound < least)
        self.share = midpoints(np.where(tiny, bound / least, arb(1)))
        self.duals = np.full(len(self.variable), ZERO)

    def bounds(self) -> Array:
        return np.where(self.sign > 0, self.program.lower[self.variable], self.program.upper[self.variable])

    def distances(self, x: Array) -> Array:
        return self.sign * (x[self.variable] - self.bounds())

    def changes(self, direction: Array) -> Array:
        """Of the distances, along a direction of x."""
        return self.sign * direction[self.variable]

    def forces(self, sizes: Array) -> Array:
        """The vector that pushes each variable off each of its bounds by the given amounts."""
        result = np.full(self.program.size, ZERO)
        np.add.at(result, self.variable, self.sign * sizes)
        return result

    def drop(self, bounds: list[int]) -> None:
        for name in ("variable", "sign", "share", "duals"):
            setattr(self, name, np.delete(getattr(self, name), bounds))
