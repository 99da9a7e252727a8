"""What every domain can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp


class StandardForm(NamedTuple):
    """A domain as {x : rows · x = totals, lower ≤ x ≤ upper}, with x the arms and then any slack variables.

    Every number is exact: a double or a fraction. `inside` is a point of the domain. Where lower < upper it
    lies strictly between them; a variable that the domain holds on a bound has lower = upper.
    """

    rows: Array
    totals: Array
    lower: Array
    upper: Array
    inside: Array


class Domain(ABC):
    """The set that a step minimises over."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]

    @abstractmethod
    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        """The domain in cvxpy, with its equality first."""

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

    @abstractmethod
    def latex(self) -> str: ...

    def __repr__(self) -> str:
        fields = [f"{key}={value!r}" for key, value in self.to_record().items() if key != "name"]
        return f"{type(self).__name__}({', '.join(fields)})"
