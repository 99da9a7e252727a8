"""The nonlinear scalar functions that a custom regularizer is made of.

Each gives its value, its partial derivatives, and its Hessian as pieces (c, v) that stand for c·v vᵀ, with v over its
arguments. An argument is a number, or an array of them. `floor` takes balls, and gives pieces with c ≥ 0 whose sum is
below the Hessian's absolute value throughout them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

Piece = tuple[Any, dict[int, Any]]


def lifted(constant: float | Fraction, sample: Any) -> Any:
    """The constant, without rounding, as the kind of number that `sample` is or holds."""
    sample = sample.flat[0] if isinstance(sample, np.ndarray) else sample
    if isinstance(constant, float) or isinstance(sample, float):
        return type(sample)(constant)
    return type(sample)(constant.numerator) / constant.denominator


def _is_zero(z: Any) -> bool:
    """A single number that is exactly 0. In an array, such entries go through the formulas and come out as NaN."""
    return not isinstance(z, np.ndarray) and z == 0


def _zero_at_zero(z: Any, values: Any) -> Any:
    return np.where(z == lifted(0.0, z), z, values) if isinstance(z, np.ndarray) else values


class Atom(ABC):
    steep = False  # does the derivative in the first argument grow without bound at 0?
    restricted: tuple[int, ...] = ()  # the arguments that may not be negative

    @abstractmethod
    def value(self, z: Sequence[Any]) -> Any: ...

    @abstractmethod
    def partials(self, z: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def pieces(self, z: Sequence[Any]) -> list[Piece]: ...

    def floor(self, z: Sequence[Any]) -> list[Piece]:
        """The default suits a function of one argument whose curvature falls as that grows."""
        return [(abs(c), v) for c, v in self.pieces([z[0].upper()])]


class Log(Atom):
    steep = True
    restricted = (0,)

    def value(self, z: Sequence[Any]) -> Any:
        return np.log(z[0])

    def partials(self, z: Sequence[Any]) -> list[Any]:
        return [1 / z[0]]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        return [(-1 / (z[0] * z[0]), {0: 1})]


class Entropy(Atom):
    """−z ln z."""

    steep = True
    restricted = (0,)

    def value(self, z: Sequence[Any]) -> Any:
        return z[0] if _is_zero(z[0]) else _zero_at_zero(z[0], -z[0] * np.log(z[0]))

    def partials(self, z: Sequence[Any]) -> list[Any]:
        return [-np.log(z[0]) - 1]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        return [(-1 / z[0], {0: 1})]


class Exp(Atom):
    def value(self, z: Sequence[Any]) -> Any:
        return np.exp(z[0])

    def partials(self, z: Sequence[Any]) -> list[Any]:
        return [np.exp(z[0])]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        return [(np.exp(z[0]), {0: 1})]

    def floor(self, z: Sequence[Any]) -> list[Piece]:
        return self.pieces([z[0].lower()])


class Power(Atom):
    """z^a. z may be negative only if a is positive and even."""

    def __init__(self, exponent: float | Fraction) -> None:
        self.exponent = exponent
        self.steep = exponent < 1
        self.even = exponent > 0 and exponent % 2 == 0
        self.restricted = () if self.even else (0,)

    def _power(self, z: Any, lowered: int) -> Any:
        if self.even:
            return _whole_power(z, int(self.exponent) - lowered)
        if self.exponent % 1 == 0 and np.all(z != 0):  # the root is undefined below 0, where a whole power is not
            return z ** (int(self.exponent) - lowered) + 0 * np.sqrt(z)
        return z ** (lifted(self.exponent, z) - lowered)

    def value(self, z: Sequence[Any]) -> Any:
        return self._power(z[0], 0)

    def partials(self, z: Sequence[Any]) -> list[Any]:
        return [lifted(self.exponent, z[0]) * self._power(z[0], 1)]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        a = lifted(self.exponent, z[0])
        return [(a * (a - 1) * self._power(z[0], 2), {0: 1})]

    def floor(self, z: Sequence[Any]) -> list[Piece]:
        return super().floor(z) if self.exponent < 2 else self.pieces([z[0].abs_lower()])


def _whole_power(z: Any, exponent: int) -> Any:
    """By multiplication, since python-flint's power of a ball around 0 is undefined."""
    if exponent < 2:
        return z if exponent else lifted(1.0, z)
    half = _whole_power(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half


class RelativeEntropy(Atom):
    """x ln(x/y)."""

    steep = True
    restricted = (0, 1)

    def value(self, z: Sequence[Any]) -> Any:
        x, y = z
        return x if _is_zero(x) else _zero_at_zero(x, x * (np.log(x) - np.log(y)))

    def partials(self, z: Sequence[Any]) -> list[Any]:
        x, y = z
        return [np.log(x) - np.log(y) + 1, -x / y]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        x, y = z
        return [] if _is_zero(x) else [(1 / x, {0: 1, 1: -x / y})]

    def floor(self, z: Sequence[Any]) -> list[Piece]:
        x, y = z
        return [] if x == 0 else [(1 / x.upper(), {0: 1, 1: -x / y})]


class SquareOver(Atom):
    """x²/y, for y > 0."""

    restricted = (1,)

    def value(self, z: Sequence[Any]) -> Any:
        x, y = z
        return _whole_power(x / np.sqrt(y), 2)

    def partials(self, z: Sequence[Any]) -> list[Any]:
        x, y = z
        return [2 * x / y, -self.value(z) / y]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        x, y = z
        return [(2 / y, {0: 1, 1: -x / y})]

    floor = pieces


class LogSumExp(Atom):
    def value(self, z: Sequence[Any]) -> Any:
        return np.log(sum(map(np.exp, z)))

    def partials(self, z: Sequence[Any]) -> list[Any]:
        weights = [np.exp(entry) for entry in z]
        total = sum(weights)
        return [weight / total for weight in weights]

    def pieces(self, z: Sequence[Any]) -> list[Piece]:
        shares = self.partials(z)
        return [
            *((share, {i: 1}) for i, share in enumerate(shares)),
            (lifted(-1.0, z[0]), dict(enumerate(shares))),
        ]

    def floor(self, z: Sequence[Any]) -> list[Piece]:
        """The Hessian is a variance, Σ_{i<j} π_i π_j (d_i − d_j)², of which neighbours make up a part."""
        shares = self.partials(z)
        return [(shares[i] * shares[i + 1], {i: 1, i + 1: -1}) for i in range(len(z) - 1)]
