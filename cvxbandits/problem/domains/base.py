"""What every domain can do."""

from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any, ClassVar, NamedTuple

from cvxbandits.validation import Array


class StandardForm(NamedTuple):
    """A domain as {x : rows · x = totals, lower ≤ x ≤ upper}, with x the arms and then any slack variables.

    `inside` is an exact point of it. Where lower < upper it lies strictly between them; a
    coordinate that the domain leaves no choice has lower = upper.
    """

    rows: Array
    totals: Array
    lower: Array
    upper: Array
    inside: list[Fraction]


class Domain(ABC):
    """The set that a step minimises over."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]

    @abstractmethod
    def check(self, arms: int) -> None:
        """Raise unless the domain has this many arms and at least one point."""

    @abstractmethod
    def bounds(self, arms: int) -> tuple[Array, Array]:
        """Each arm's floor and cap, equal where the domain holds the arm at one of them. Do not modify."""

    @abstractmethod
    def standard_form(self, arms: int) -> StandardForm: ...

    @abstractmethod
    def to_record(self) -> dict[str, Any]: ...

    @abstractmethod
    def latex(self) -> str: ...

    def __repr__(self) -> str:
        fields = [f"{key}={value!r}" for key, value in self.to_record().items() if key != "name"]
        return f"{type(self).__name__}({', '.join(fields)})"
