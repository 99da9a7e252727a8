"""What every regularizer can do.

The formulas are written once for any kind of number. They take a vector of doubles, or an object
array of balls or exact numbers, and answer in kind.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.limits import MAX_TERMS
from cvxbandits.linear.forms import Forms
from cvxbandits.validation import Array, numbers, register, require

if TYPE_CHECKING:
    import cvxpy as cp


TERMS: dict[str, type[Term]] = {}  # by the name in their records


class Outer(NamedTuple):
    """The matrix coefficient · v vᵀ, where v holds `entries` at `indices` and is zero elsewhere."""

    coefficient: Any
    indices: list[int]
    entries: list[Any]


def _as_matrix(operation: str) -> Any:
    return lambda curvature, other: getattr(np.asarray(curvature), operation)(np.asarray(other))


class _Parts(NamedTuple):
    diagonal: Array
    outers: list[Outer]


class Curvature(_Parts):
    """A symmetric matrix: a diagonal plus matrices of rank one. NumPy and arithmetic take it as the dense matrix."""

    __slots__ = ()

    def whole_diagonal(self) -> Array:
        diagonal = self.diagonal.copy()
        for coefficient, indices, entries in self.outers:
            for index, entry in zip(indices, entries, strict=True):
                diagonal[index] += coefficient * entry * entry
        return diagonal

    def times(self, factor: Any) -> Curvature:
        return Curvature(self.diagonal * factor, [Outer(size * factor, *rest) for size, *rest in self.outers])

    def dense(self) -> Array:
        matrix = np.diag(self.diagonal)
        for coefficient, indices, entries in self.outers:
            matrix[np.ix_(indices, indices)] += np.outer(entries, entries) * coefficient
        return matrix

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self.diagonal.ndim != 1:
            raise InputError(f"a Hessian is a matrix only at one point, and p has the shape {self.diagonal.shape}")
        return np.asarray(self.dense(), dtype)

    __matmul__, __rmatmul__ = _as_matrix("__matmul__"), _as_matrix("__rmatmul__")
    __add__ = __radd__ = _as_matrix("__add__")  # a tuple's own + and * would silently join and repeat it
    __mul__ = __rmul__ = _as_matrix("__mul__")
    __sub__, __rsub__, __truediv__ = _as_matrix("__sub__"), _as_matrix("__rsub__"), _as_matrix("__truediv__")


class Regularizer(ABC):
    """The base of every regularizer: a convex function of p.

    Add regularizers with `+`, and weight them with `*` and `/`, as in `2 * Tsallis(0.5) + LogBarrier() / 10`.
    `value(p)`, `gradient(p)` and `hessian(p)` evaluate one at an array p.
    """

    __array_ufunc__ = None  # so that array * regularizer comes to __rmul__

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]: ...

    @abstractmethod
    def __mul__(self, factor: Any) -> Regularizer: ...

    @abstractmethod
    def expression(self, p: cp.Expression) -> cp.Expression:
        """The function in cvxpy. This is its meaning, and every other formula must agree with it."""

    def model(self, p: cp.Expression, at: Array) -> cp.Expression:
        """An expression with the function's value and gradient at `at`. It differs only for a `modelled` term."""
        return self.expression(p)

    def for_arms(self, arms: int) -> Self:
        """The regularizer as a step of this size holds it. From then on nothing outside can change it."""
        return self

    @abstractmethod
    def value(self, p: Array) -> Any: ...

    @abstractmethod
    def gradient(self, p: Array) -> Array: ...

    @abstractmethod
    def hessian(self, p: Array) -> Curvature: ...

    @abstractmethod
    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        """A matrix that the Hessian dominates wherever lower ≤ p ≤ upper, with no negative coefficient of rank one."""

    def divergence(self, a: Any, b: Any) -> Any:
        """The Bregman divergence R(a) − R(b) − ⟨∇R(b), a − b⟩. If either point holds balls, the result is a ball.

        In doubles the subtraction leaves an error of about 1e-16·|R|, which is all there is when a is near b.
        """
        a, b = np.asarray(a), np.asarray(b)
        if a.shape[-1:] != b.shape[-1:] or not a.ndim:
            raise InputError(f"a divergence needs two points with as many arms, got shapes {a.shape} and {b.shape}")
        sample = a if a.dtype == object else b
        kind = np.frompyfunc(type(sample.flat[0]), 1, 1) if sample.dtype == object else np.float64
        a, b = (point if point.dtype == object else kind(point.astype(float)) for point in (a, b))
        return self.value(a) - self.value(b) - (self.gradient(b) * (a - b)).sum(axis=-1)

    def gradient_size(self, p: Array) -> Array:
        """In doubles, the size of the parts of each slope, which its rounding is relative to; 0 where infinite."""
        return np.nan_to_num(abs(self.gradient(p)), posinf=0.0)

    def steep(self, arms: int) -> Array:
        """The arms whose derivative falls to −∞ as their p falls to 0."""
        return np.zeros(arms, dtype=bool)

    @abstractmethod
    def latex(self) -> str: ...

    def __rmul__(self, factor: Any) -> Regularizer:
        return self * factor

    def __truediv__(self, eta: Any) -> Regularizer:
        if hasattr(eta, "ball"):  # a number in the proof of a claim, which weights the terms itself
            return NotImplemented
        rates = numbers(eta, "rate")
        require(rates > 0, rates, "rate", "a positive number")
        if any(map(_is_enclosed, self.terms)):  # 1/3 as a double would spoil the proof
            return combined(
                term.reweighted(np.divide(term.weight, eta)) if _is_enclosed(term) else term / eta
                for term in self.terms
            )
        return self * (1 / rates)

    def __add__(self, other: Regularizer) -> Regularizer:
        return Sum(self.terms + other.terms) if isinstance(other, Regularizer) else NotImplemented

    def __radd__(self, other: int) -> Regularizer:
        return self if other == 0 else NotImplemented  # the start of sum(...)

    def _repr_latex_(self) -> str:
        return f"${self.latex()}$"


class Term(Regularizer):
    """One weighted term.

    `weight` is a number, or an array that broadcasts against the losses: (arms,) gives a weight an
    arm, and (..., 1) a weight to each row of a batch.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    per_arm: ClassVar[bool] = False  # may the weight differ between arms?
    modelled: ClassVar[bool] = False  # does cvxpy have only a `model` of it?
    kinked: ClassVar[bool] = False  # is it w|p|, whose slope jumps at 0?
    by_tape: ClassVar[bool] = False  # is it read from its cvxpy expression, as a `reading`?
    dense: ClassVar[bool] = False  # has it a dense `matrix`, which rounding may have left slightly indefinite?
    cap: ClassVar[float] = math.inf  # the term is infinite where a p is above this
    weight: Any

    def __init_subclass__(cls, in_records: bool = True) -> None:
        if in_records:
            register(TERMS, cls)

    def __init__(self, weight: Any = 1.0) -> None:
        self.weight = _weight(weight)

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self,)

    def reweighted(self, weight: Any) -> Self:
        """This term with another weight, which the caller vouches for."""
        term = object.__new__(type(self))
        term.__dict__ = {**self.__dict__, "weight": weight}
        return term

    def row(self, shape: tuple[int, ...], index: int | tuple[int, ...]) -> Self:
        """The term for one step of a batch whose losses have this shape. Equal weights become one number."""
        if type(self.weight) is float:
            return self
        weight = np.broadcast_to(self.weight, shape)[index]
        return self.reweighted(float(weight[0]) if (weight == weight[0]).all() else weight)

    def of_arms(self, kept: Array) -> Term:
        """The term of a single step, as a function of the arms that are marked in `kept`."""
        return self.reweighted(self.weight[kept]) if np.ndim(self.weight) else self

    def __mul__(self, factor: Any) -> Self:
        if type(factor) is float and type(self.weight) is float and 0 <= factor * self.weight < math.inf:
            return self.reweighted(factor * self.weight)
        if hasattr(factor, "ball"):  # as in `__truediv__`
            return NotImplemented
        if _is_enclosed(self):
            _weight(factor)  # for its checks
            return self.reweighted(np.multiply(self.weight, factor))
        try:
            with np.errstate(over="ignore"):
                product = _weight(factor) * self.weight
        except InputError:
            raise
        except ValueError:
            shapes = f"{np.shape(factor)} and {np.shape(self.weight)}"
            raise InputError(f"weight: cannot multiply weights of shapes {shapes}") from None
        return self.reweighted(_weight(product))

    __rmul__ = __mul__

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise unless the term fits losses of this shape."""
        if type(self.weight) is float:
            return
        own = np.shape(self.weight)
        if own[-1] != 1 and not self.per_arm:
            raise InputError(f"weight: {self.name} takes one number, not one an arm")
        if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False)):
            got = f"{own[0]} entries" if len(own) == 1 else f"shape {own}"
            raise InputError(f"weight: expected a number or one for each of the {shape[-1]} arms, got {got}")

    def signature(self) -> Hashable:
        """Equal for terms of one kind whose expressions differ only in their weights."""
        return repr([getattr(self, key) for key in self.parameters])

    def signed(self, arms: int) -> bool:
        """May p be negative?"""
        return False

    def undefined(self, p: Array) -> Array:
        """The entries of p, of shape (..., arms), at which the term has no gradient."""
        return (p <= 0) & (np.asarray(self.weight) > 0) & (not self.signed(p.shape[-1]))

    def infinite(self, zero: Array) -> Array:
        """The arms that make the term infinite when all those marked in `zero` are 0."""
        return np.zeros_like(zero)

    def to_record(self) -> dict[str, Any]:
        record = {"name": self.name} | {key: getattr(self, key) for key in self.parameters}
        return record | {"weight": np.asarray(self.weight).tolist()}

    def __repr__(self) -> str:
        fields = [f"{key}={value!r}" for key, value in self.to_record().items() if key != "name"]
        return f"{type(self).__name__}({', '.join(fields)})"

    def _weighted_sum(self, index: str, summand: str) -> str:
        if np.ndim(self.weight):
            return rf"\sum_{index} w_{index}\, {summand}"
        return ("" if self.weight == 1 else rf"{self.weight:g}\,") + rf"\sum_{index} {summand}"


class Sum(Regularizer):
    """The sum of several terms."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self._terms = tuple(terms)
        if not 1 <= len(self._terms) <= MAX_TERMS:
            raise InputError(f"expected from 1 to {MAX_TERMS} terms, got {len(self._terms)}")

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._terms

    def __mul__(self, factor: Any) -> Regularizer:
        return Sum(term * factor for term in self._terms)

    def expression(self, p: cp.Expression) -> cp.Expression:
        return total(term.expression(p) for term in self._terms)

    def model(self, p: cp.Expression, at: Array) -> cp.Expression:
        return total(term.model(p, at) for term in self._terms)

    def for_arms(self, arms: int) -> Sum:
        terms = tuple(term.for_arms(arms) for term in self._terms)
        return self if terms == self._terms else Sum(terms)

    def value(self, p: Array) -> Any:
        return sum(term.value(p) for term in self._terms)

    def gradient(self, p: Array) -> Array:
        return total(term.gradient(p) for term in self._terms)

    def gradient_size(self, p: Array) -> Array:
        return total(term.gradient_size(p) for term in self._terms)

    def hessian(self, p: Array) -> Curvature:
        return added([term.hessian(p) for term in self._terms])

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return added([term.hessian_floor(lower, upper) for term in self._terms])

    def steep(self, arms: int) -> Array:
        return total(term.steep(arms) for term in self._terms)

    def latex(self) -> str:
        return " + ".join(term.latex() for term in self._terms)

    def __repr__(self) -> str:
        return " + ".join(map(repr, self._terms))


def combined(terms: Iterable[Term]) -> Regularizer:
    """The sum of the terms; one term stands for itself."""
    whole = Sum(terms)
    return whole.terms[0] if len(whole.terms) == 1 else whole


def total(parts: Iterable[Any]) -> Any:
    first, *rest = parts
    return sum(rest, first)


def like(p: Array, constant: float | Fraction) -> Any:
    """`constant` as the kind of number that p holds, so that arithmetic on it is not rounded to a double."""
    if p.dtype != object:
        return float(constant)
    kind = type(p.flat[0])
    return kind(constant.numerator) / constant.denominator if isinstance(constant, Fraction) else kind(constant)


def x_log_x(p: Array) -> Array:
    """p ln p, which is 0 at 0."""
    return p * np.log(np.where(p == 0, like(p, 1.0), p))


def directions(outers: list[Outer]) -> Forms:
    """The vectors v, as linear forms."""
    rows = np.repeat(np.arange(len(outers)), [len(outer.indices) for outer in outers])
    columns = np.fromiter(chain.from_iterable(outer.indices for outer in outers), int, len(rows))
    entries = np.fromiter(chain.from_iterable(outer.entries for outer in outers), object, len(rows))
    return Forms(len(outers), rows, columns, entries)


def added(parts: list[Curvature]) -> Curvature:
    return Curvature(total(part.diagonal for part in parts), [o for part in parts for o in part.outers])


def _is_enclosed(term: Term) -> bool:
    """Is its weight made of balls, as that of `psi / s.eta` is in the proof of a claim?"""
    return type(term.weight) is not float and np.asarray(term.weight).dtype == object


def _weight(value: Any) -> Any:
    weight = numbers(value, "weight")
    require(weight >= 0, weight, "weight", "a number that is not negative")
    return weight if weight.ndim else float(weight)
