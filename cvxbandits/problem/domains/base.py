"""What every domain can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.linear.forms import Forms
from cvxbandits.validation import Array, register, shown

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.linear.system import System

Result = TypeVar("Result")


class StandardForm(NamedTuple):
    """A domain as the x between `lower` and `upper` at which the `rows` are 0. x is the arms, and then any slacks.

    Every number is exact: a double or a fraction. `inside` is a point of the domain, if one is known. Where
    lower < upper it lies strictly between them; a variable that the domain holds on a bound has lower = upper.
    """

    rows: Forms
    lower: Array
    upper: Array
    inside: Any


def box_form(lower: Array, upper: Array) -> StandardForm:
    inside = list(map(_between, lower.tolist(), upper.tolist()))
    return StandardForm(Forms.zeros(0), lower, upper, np.array(inside))


def _between(low: float, high: float) -> Fraction:
    """A point between two bounds, either of which may be infinite."""
    if high == np.inf:
        return Fraction(0) if low == -np.inf else Fraction(low) + max(abs(Fraction(low)), Fraction(1))
    return -_between(-high, np.inf) if low == -np.inf else (Fraction(low) + Fraction(high)) / 2


def reduced_form(system: System, inside: Array | None) -> StandardForm:
    return StandardForm(system.rows[np.flatnonzero(system.kept)], system.lower.copy(), system.upper.copy(), inside)


DOMAINS: dict[str, type[Domain]] = {}  # by the name in their records


class Domain(ABC):
    """The set that a step minimises over. A new one needs only a `name`, its `parameters` and its `constraints`.

    The other members let the solvers use a structure. The general proof reads the constraints instead.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    coordinatewise: ClassVar[bool] = False  # do `bounds`, with a `total` or a `radius`, describe it completely?
    total: Any = None  # what the entries then add up to, on a simplex
    radius: Any = None  # the most that their norm may be, on a ball
    plain = False  # is it just the distributions?
    system: Any = None  # the linear rows of a polytope

    def __init_subclass__(cls) -> None:
        """Refuse new constraints on a built-in domain: the proofs read its bounds and rows, and would miss them."""
        for parent in cls.__mro__[1:]:
            is_built_in = "name" in vars(parent) and parent.__module__.startswith("cvxbandits.")
            if is_built_in and issubclass(parent, Domain) and cls.constraints is not parent.constraints:
                raise UnsupportedError(
                    f"{cls.__name__}: a subclass of {parent.__name__} cannot change its constraints; "
                    "subclass cvxbandits.problem.domains.Domain, and give all of them"
                )
        register(DOMAINS, cls)

    @property
    def is_simplex(self) -> bool:
        return self.coordinatewise and self.total is not None

    @property
    def is_ball(self) -> bool:
        return self.coordinatewise and self.radius is not None

    @property
    def is_simplex_or_box(self) -> bool:
        return self.coordinatewise and not self.is_ball

    @abstractmethod
    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        """The domain in cvxpy, with its equality first."""

    def limits(self, p: cp.Expression) -> list[cp.Expression]:
        """What the standard form leaves out, as convex expressions that may not be positive."""
        import cvxpy as cp

        limits = []
        for constraint in self.constraints(p):
            if type(constraint) not in (cp.constraints.Inequality, cp.constraints.Equality) or not constraint.is_dcp():
                raise InputError(f"domain: expected convex constraints with <=, >= or ==, got {shown(str(constraint))}")
            is_equality = type(constraint) is cp.constraints.Equality
            limits += [constraint.expr, -constraint.expr] if is_equality else [constraint.expr]
        return limits

    def bounds(self, arms: int) -> tuple[Array, Array]:
        """Each arm's floor and cap, equal where the domain holds the arm at one of them. Do not modify.

        A bound that the domain does not set is infinite. Raises unless the domain has this many arms.
        """
        return np.full(arms, -np.inf), np.full(arms, np.inf)

    def standard_form(self, arms: int) -> StandardForm:
        return box_form(*self.bounds(arms))

    def of_arms(self, kept: Array) -> Domain:
        """The domain of the arms that are marked in `kept`, as if the others had never been there."""
        raise UnsupportedError(f"domain: {self.name} takes no masked arms")

    def meeting_every_row(self, attempt: Callable[[Any], tuple[Array, Result]]) -> Result:
        """The result of `attempt(domain)`, which also returns its point. A polytope may first leave rows out."""
        return attempt(self)[1]

    def require_point(self, arms: int) -> None:
        """Raise unless the domain has this many arms and at least one point."""
        self.bounds(arms)

    def to_record(self) -> dict[str, Any]:
        return {"name": self.name} | {key: np.asarray(getattr(self, key)).tolist() for key in self.parameters}

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal domains."""
        return repr(self.to_record())

    def latex(self) -> str:
        return r"p \in \text{the domain}"

    def __repr__(self) -> str:
        fields = [f"{key}={value!r}" for key, value in self.to_record().items() if key != "name"]
        return f"{type(self).__name__}({', '.join(fields)})"
