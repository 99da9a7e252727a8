"""The nonlinear functions that a tape is made of.

An atom is applied many times at once: `z[k]` is the array of its k-th arguments. The formulas take doubles, balls or
exact symbols. A Hessian is given as pieces c·v vᵀ. `floor` takes balls, and gives pieces with c ≥ 0 whose sum is below
the Hessian of a convex atom, or minus that of a concave one, wherever the balls meet the atom's domain.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import greatest, greatest_sizes, least, least_sizes, lower_ends, power, upper_ends
from cvxbandits.errors import InputError
from cvxbandits.problem.squares import split
from cvxbandits.problem.terms.base import like
from cvxbandits.validation import Array

NO_ARGUMENT, FIRST_ARGUMENT, SECOND_ARGUMENT, ALL_ARGUMENTS = slice(0), slice(1), slice(1, 2), slice(None)


class Pieces(NamedTuple):
    """Piece i of application n is `sizes[i, n]`·v vᵀ, where v has `entries[i, e, n]` at the argument `places[i, e, n]`.

    The three arrays only have to broadcast to those shapes. Without `places`, piece i is along argument i alone.
    """

    sizes: Array
    places: Any = None
    entries: Any = None


def _along(sizes: Array, direction: Array) -> Pieces:
    """One piece for each application."""
    return Pieces(sizes[None], np.arange(len(direction))[:, None], direction)


def _against(pivots: Array, sizes: Array, ratios: Array) -> Pieces:
    """For each argument i, a piece along e_i − ratio·e_pivot. That of the pivot itself is given the size 0."""
    own = np.broadcast_to(np.arange(len(sizes))[:, None], sizes.shape)
    places = np.stack([own, np.broadcast_to(pivots, sizes.shape)], axis=1)
    entries = np.stack([np.full(sizes.shape, arb(1)), -ratios], axis=1)
    return Pieces(np.where(own == pivots, arb(0), sizes), places, entries)


def _zero_at_zero(z: Array, values: Array) -> Array:
    return np.where(z == like(z, 0.0), z, values)


class Atom(ABC):
    steep = False  # does the derivative in the first argument grow without bound at 0?
    restricted: Any = NO_ARGUMENT  # an index of the arguments that may not be negative

    @abstractmethod
    def value(self, z: Array) -> Array: ...

    @abstractmethod
    def partials(self, z: Array) -> Array: ...

    @abstractmethod
    def hessian(self, z: Array) -> list[Pieces]: ...

    def floor(self, z: Array) -> list[Pieces]:
        """A floor under the Hessian. This one suits an atom of one argument whose curvature falls as that grows."""
        return [pieces._replace(sizes=abs(pieces.sizes)) for pieces in self.hessian(upper_ends(z))]

    @property
    def key(self) -> Hashable:
        """Equal for atoms that are the same function."""
        return type(self), *vars(self).values()


class Log(Atom):
    steep = True
    restricted = FIRST_ARGUMENT

    def value(self, z: Array) -> Array:
        return np.log(z[0])

    def partials(self, z: Array) -> Array:
        return 1 / z

    def hessian(self, z: Array) -> list[Pieces]:
        return [Pieces(-1 / (z * z))]


class Entropy(Atom):
    """−z ln z."""

    steep = True
    restricted = FIRST_ARGUMENT

    def value(self, z: Array) -> Array:
        return _zero_at_zero(z[0], -z[0] * np.log(z[0]))

    def partials(self, z: Array) -> Array:
        return -np.log(z) - 1

    def hessian(self, z: Array) -> list[Pieces]:
        return [Pieces(-1 / z)]


class Exp(Atom):
    def value(self, z: Array) -> Array:
        return np.exp(z[0])

    def partials(self, z: Array) -> Array:
        return np.exp(z)

    def hessian(self, z: Array) -> list[Pieces]:
        return [Pieces(np.exp(z))]

    def floor(self, z: Array) -> list[Pieces]:
        return self.hessian(lower_ends(z))


class Power(Atom):
    """z^a. z may be negative only if a is positive and even."""

    def __init__(self, exponent: Fraction) -> None:
        self.exponent = exponent
        self.steep = exponent < 1
        self.even = exponent > 0 and exponent % 2 == 0

    @property
    def restricted(self) -> slice:  # type: ignore[override]
        return NO_ARGUMENT if self.even else FIRST_ARGUMENT

    def value(self, z: Array) -> Array:
        return power(z[0], self.exponent)

    def partials(self, z: Array) -> Array:
        return power(z, self.exponent - 1) * like(z, self.exponent)

    def hessian(self, z: Array) -> list[Pieces]:
        return [Pieces(power(z, self.exponent - 2) * like(z, self.exponent * (self.exponent - 1)))]

    def floor(self, z: Array) -> list[Pieces]:
        return super().floor(z) if self.exponent < 2 else self.hessian(least_sizes(z))


class Huber(Atom):
    """z² up to |z| = `threshold`, and its tangents beyond."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def _clipped(self, z: Array) -> Array:
        return least(greatest(z, like(z, -self.threshold)), like(z, self.threshold)).astype(z.dtype)

    def value(self, z: Array) -> Array:
        clipped = self._clipped(z[0])
        return clipped * (2 * z[0] - clipped)

    def partials(self, z: Array) -> Array:
        return 2 * self._clipped(z)

    def hessian(self, z: Array) -> list[Pieces]:
        return [Pieces(np.where(abs(z) < self.threshold, like(z, 2.0), like(z, 0.0)))]

    floor = hessian  # a comparison of balls is true only if it holds all over them


class RelativeEntropy(Atom):
    """x ln(x/y)."""

    steep = True
    restricted = ALL_ARGUMENTS

    def value(self, z: Array) -> Array:
        x, y = z
        return _zero_at_zero(x, x * (np.log(x) - np.log(y)))

    def partials(self, z: Array) -> Array:
        x, y = z
        return np.stack([np.log(x) - np.log(y) + 1, -_zero_at_zero(x, x / y)])

    def hessian(self, z: Array) -> list[Pieces]:
        return self._pieces(z, z[0])

    def floor(self, z: Array) -> list[Pieces]:
        return self._pieces(z, upper_ends(z[0]))

    def _pieces(self, z: Array, largest_x: Array) -> list[Pieces]:
        x, y = z
        direction = np.stack([np.full(x.shape, like(x, 1.0)), -_zero_at_zero(x, x / y)])
        return [_along(_zero_at_zero(x, 1 / largest_x), direction)]


class SquareOver(Atom):
    """x²/y, for y > 0."""

    restricted = SECOND_ARGUMENT

    def value(self, z: Array) -> Array:
        x, y = z
        return _zero_at_zero(x, x * x / y)

    def partials(self, z: Array) -> Array:
        ratio = z[0] / z[1]
        return np.stack([2 * ratio, -ratio * ratio])

    def hessian(self, z: Array) -> list[Pieces]:
        x, y = z
        return [_along(2 / y, np.stack([np.full(x.shape, like(x, 1.0)), -x / y]))]

    floor = hessian


class LogSumExp(Atom):
    def value(self, z: Array) -> Array:
        return np.log(np.exp(z).sum(axis=0)) if z.dtype == object else np.logaddexp.reduce(z)

    def partials(self, z: Array) -> Array:
        weights = np.exp(z if z.dtype == object else z - z.max(axis=0))
        return weights / weights.sum(axis=0)

    def hessian(self, z: Array) -> list[Pieces]:
        shares = self.partials(z)
        return [Pieces(shares), _along(np.full(z.shape[1], like(z, -1.0)), shares)]

    def floor(self, z: Array) -> list[Pieces]:
        """Of the Hessian Σ_{i<j} π_i π_j (d_i − d_j)², with π the partials, the pairs that hold the largest π."""
        shares, pivots = self.partials(z), z.astype(float).argmax(axis=0)
        return [_against(pivots, shares * shares[pivots, np.arange(len(pivots))], np.full(z.shape, arb(1)))]


class Norm(Atom):
    """(Σ |z|^a)^(1/a). It is convex for a > 1. For a < 1 it is concave, and z may not be negative."""

    def __init__(self, exponent: Fraction) -> None:
        self.exponent = exponent

    @property
    def restricted(self) -> slice:  # type: ignore[override]
        return ALL_ARGUMENTS if self.exponent < 1 else NO_ARGUMENT

    def value(self, z: Array) -> Array:
        return power(power(abs(z), self.exponent).sum(axis=0), 1 / self.exponent)

    def partials(self, z: Array) -> Array:
        u = z / self.value(z)
        if self.exponent % 2 == 0 or self.exponent < 1:
            return power(u, self.exponent - 1)
        above, below = (greatest(side, like(z, 0.0)).astype(z.dtype) for side in (u, -u))
        return power(above, self.exponent - 1) - power(below, self.exponent - 1)

    def hessian(self, z: Array) -> list[Pieces]:
        norm = self.value(z)
        scale = like(z, self.exponent - 1) / norm
        return [Pieces(power(abs(z / norm), self.exponent - 2) * scale), _along(-scale, self.partials(z))]

    def floor(self, z: Array) -> list[Pieces]:
        """The pairs of the Hessian that hold the largest entry.

        With u = z/‖z‖, the Hessian is (a − 1)/‖z‖ Σ_{i<j} |u_i|^(a−2) |u_j|^a (d_i − d_j z_i/z_j)².
        """
        norm, pivots = self.value(z), abs(z.astype(float)).argmax(axis=0)
        largest, flattest = z[pivots, np.arange(len(pivots))], greatest_sizes if self.exponent < 2 else least_sizes
        scale = like(z, abs(self.exponent - 1)) / norm * power(abs(largest) / norm, self.exponent)
        return [_against(pivots, power(flattest(z / norm), self.exponent - 2) * scale, z / largest)]


class QuadraticForm(Atom):
    """zᵀAz, for a positive semidefinite matrix of doubles."""

    def __init__(self, matrix: Array) -> None:
        if split(matrix)[0] < 0:  # cvxpy's own test allows a tolerance
            raise InputError("quad_form: as doubles, its matrix is not semidefinite; write sum_squares(A @ p)")
        self.matrix = matrix

    @property
    def key(self) -> Hashable:
        return self

    def value(self, z: Array) -> Array:
        return (np.tensordot(self.matrix, z, 1) * z).sum(axis=0)

    def partials(self, z: Array) -> Array:
        return np.tensordot(self.matrix, z, 1) + np.tensordot(self.matrix.T, z, 1)

    def hessian(self, z: Array) -> list[Pieces]:
        diagonal, outers = split(self.matrix)[1].times(2)
        pieces = [Pieces(diagonal[:, None].astype(z.dtype))]
        for size, places, entries in outers:
            direction = np.array(entries, z.dtype)[:, None]
            pieces.append(Pieces(np.array([[size]], z.dtype), np.array(places)[:, None], direction))
        return pieces

    floor = hessian


class Largest(Atom):
    """The largest argument. It has no slopes at a kink, so a proof gives it a variable of its own instead."""

    def value(self, z: Array) -> Array:
        return greatest.reduce(z).astype(z.dtype)

    def partials(self, z: Array) -> Array:
        may_be_largest, one, zero = ~(z < self.value(z)), like(z, 1.0), like(z, 0.0)
        is_alone = may_be_largest.sum(axis=0) == 1
        return np.where(may_be_largest, one / np.where(is_alone, one, zero), zero)

    def hessian(self, z: Array) -> list[Pieces]:
        return []

    floor = hessian
