"""Exact symbolic numbers, for the equalities that no enclosure can prove."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import Any

from flint import fmpq, fmpz

from cvxbandits.balls import rational
from cvxbandits.errors import ProofError

Monomial = frozenset[tuple[Hashable, int]]
ONE: Monomial = frozenset()
# Both only limit the work. What is past them stays a symbol, which can lose a proof but not make a wrong one.
LARGEST_POWER = 64  # of a fraction that is multiplied out
FACTOR_BITS = 28  # of the primes that are looked for in the argument of a logarithm


class Symbolic:
    """A polynomial, with rational coefficients, in symbols that stand for logarithms, powers and the like.

    Two that compare equal are equal as real numbers. The converse can fail, which only loses a proof.
    """

    def __init__(self, value: Any) -> None:
        if isinstance(value, Symbolic):
            value = value.parts
        parts = value if isinstance(value, dict) else {ONE: rational(value)}
        self.parts: dict[Monomial, fmpq] = {monomial: c for monomial, c in parts.items() if c}

    @staticmethod
    def symbol(*name: Hashable) -> Symbolic:
        return Symbolic({frozenset([(name, 1)]): fmpq(1)})

    @property
    def rational(self) -> fmpq | None:
        return self.parts.get(ONE, fmpq(0)) if self.parts.keys() <= {ONE} else None

    def __eq__(self, other: object) -> bool:
        return self.parts == Symbolic(other).parts

    def __lt__(self, other: Any) -> bool:
        difference = (self - other).rational
        if difference is None:
            raise ProofError("the sign of an irrational entry cannot be decided exactly")
        return difference < 0

    def __gt__(self, other: Any) -> bool:
        return Symbolic(other) < self

    def __hash__(self) -> int:
        return hash(frozenset(self.parts.items()))

    def __add__(self, other: Any) -> Symbolic:
        parts = dict(self.parts)
        for monomial, c in Symbolic(other).parts.items():
            parts[monomial] = parts.get(monomial, 0) + c
        return Symbolic(parts)

    def __mul__(self, other: Any) -> Symbolic:
        parts: dict[Monomial, fmpq] = {}
        for left, a in self.parts.items():
            for right, b in Symbolic(other).parts.items():
                powers = Counter(dict(left))
                powers.update(dict(right))
                monomial = frozenset(item for item in powers.items() if item[1])
                parts[monomial] = parts.get(monomial, 0) + a * b
        return Symbolic(parts)

    def __pow__(self, exponent: Any) -> Symbolic:
        value, power = self.rational, Symbolic(exponent).rational
        if value and power is not None and power.denominator == 1 and abs(power) <= LARGEST_POWER:
            return Symbolic(value ** int(power))
        if value == 1 or (value == 0 and power is not None and power > 0):
            return self
        return Symbolic.symbol("power", self, Symbolic(exponent))

    def log(self) -> Symbolic:
        value = self.rational
        if value is None or value <= 0:
            return Symbolic.symbol("log", self)
        result = Symbolic(0)
        for whole, sign in [(value.numerator, 1), (value.denominator, -1)]:
            for factor, count in fmpz(whole).factor_smooth(bits=FACTOR_BITS):
                result += Symbolic.symbol("log", int(factor)) * (sign * count)
        return result

    def exp(self) -> Symbolic:
        return Symbolic(1) if self == 0 else Symbolic.symbol("exp", self)

    def sqrt(self) -> Symbolic:
        return self**0.5

    def __abs__(self) -> Symbolic:
        return -self if self < 0 else self

    def __neg__(self) -> Symbolic:
        return self * -1

    def __sub__(self, other: Any) -> Symbolic:
        return self + -Symbolic(other)

    def __rsub__(self, other: Any) -> Symbolic:
        return -self + other

    def __truediv__(self, other: Any) -> Symbolic:
        return self * Symbolic(other) ** -1

    def __rtruediv__(self, other: Any) -> Symbolic:
        return self**-1 * other

    __radd__ = __add__
    __rmul__ = __mul__
