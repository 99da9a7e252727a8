"""What every domain can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from cvxbandits.linear.forms import Forms
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.linear.system import System


class StandardForm(NamedTuple):
    """A domain as the x between `lower` and `upper` at which the `rows` are 0. x is the arms, and then any slacks.

    Every number is exact: a double or a fraction. `inside` is a point of the domain, if one is known. Where
    lower < upper it lies strictly between them; a variable that the domain holds on a bound has lower = upper.
    """

    rows: Forms
    lower: Array
    upper: Array
    inside: Any


def reduced_form(system: System, inside: Array | None) -> StandardForm:
    return StandardForm(system.rows[np.flatnonzero(system.kept)], system.lower.copy(), system.upper.copy(), inside)


class Domain(ABC):
    """The set that a step minimises over."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]
    total: Any = None  # what the entries add up to, if that is all that ties them together
    radius: Any = None  # the most that their norm may be, if that is all

    @abstractmethod
    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        """The domain in cvxpy, with its equality first."""

    def curved_limits(self, p: cp.Expression) -> list[cp.Expression]:
        """What the standard form leaves out, as convex expressions that may not be positive."""
        return []

    @abstractmethod
    def bounds(self, arms: int) -> tuple[Array, Array]:
        """Each arm's floor and cap, equal where the domain holds the arm at one of them. Do not modify.

        A bound that the domain does not set is infinite. Raises unless the domain has this many arms.
        """

    @abstractmethod
    def standard_form(self, arms: int) -> StandardForm: ...

    @abstractmethod
    def of_arms(self, kept: Array) -> Domain:
        """The domain of the arms that are marked in `kept`, as if the others had never been there."""

    def require_point(self, arms: int) -> None:
        """Raise unless the domain has this many arms and at least one point."""
        self.bounds(arms)

    @abstractmethod
    def to_record(self) -> dict[str, Any]: ...

    @cached_property
    def key(self) -> Hashable:
        """Equal for equal domains."""
        return repr(self.to_record())

    @abstractmethod
    def latex(self) -> str: ...

    def __repr__(self) -> str:
        fields = [f"{key}={value!r}" for key, value in self.to_record().items() if key != "name"]
        return f"{type(self).__name__}({', '.join(fields)})"
