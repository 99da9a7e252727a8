"""Numbers that change with the round: learning rates, and shares of exploration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cvxbandits.errors import InputError, located
from cvxbandits.validation import integer, keys, number, positive, shown, within

MODERATE_DIGITS = 50  # the square of a rate within 1e±50, times that of a loss within 1e100, is still a double
LEAST_MODERATE, MOST_MODERATE = 10.0**-MODERATE_DIGITS, 10.0**MODERATE_DIGITS


class Schedule(ABC):
    """A number for each round t, from 1."""

    @abstractmethod
    def __call__(self, t: int) -> float: ...

    @abstractmethod
    def to_record(self) -> Any: ...


@dataclass(frozen=True)
class Rate(Schedule):
    """The learning rate $η_t$ = `scale` · $t^a$, where $a$ is the `power` and rounds count from 1.

    A `shift` is added to $t$, which then counts as at least 1.

    >>> Rate(2, power=-0.5)(16)
    0.5
    """

    scale: float
    power: float = 0.0
    shift: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", positive(self.scale, "scale"))
        object.__setattr__(self, "power", number(self.power, "power"))
        object.__setattr__(self, "shift", integer(self.shift, "shift", least=-(10**9)))
        if self.digits > 300:
            raise InputError(f"{self.scale:g}·t^{self.power:g} leaves the range of doubles")

    @property
    def digits(self) -> float:
        """A bound on |log₁₀ η_t| over 10¹² rounds."""
        return abs(math.log10(self.scale)) + 12 * abs(self.power)

    def __call__(self, t: int) -> float:
        if not self.power:
            return self.scale
        return self.scale * (max(t + self.shift, 1) if self.shift else t) ** self.power

    def to_record(self) -> float | dict[str, float]:
        if not self.power:
            return self.scale
        return {"scale": self.scale, "power": self.power} | ({"shift": self.shift} if self.shift else {})


@dataclass(frozen=True)
class Function(Schedule):
    """A user's function of t, whose values are checked as they come. `field` names it in messages."""

    function: Callable[[int], Any]
    field: str
    may_vanish: bool = False

    def __call__(self, t: int) -> float:
        least = 0 if self.may_vanish else LEAST_MODERATE
        return within(self.function(t), f"{self.field} in round {t}", least, MOST_MODERATE)

    def to_record(self) -> Any:
        raise InputError(f"{self.field}: {shown(self.function)} is Python code, which a file cannot hold")


@dataclass(frozen=True)
class Logged(Schedule):
    """No formula: each round must bring its own value."""

    field: str

    def __call__(self, t: int) -> float:
        raise InputError(f"{self.field}: missing; it is logged, so every round must give it before play")

    def to_record(self) -> str:
        return "logged"


def rate(value: Any, field: str = "eta") -> Schedule:
    """A schedule from a number, a `Rate`, {"scale": c, "power": a}, a function of t, or "logged"."""
    if isinstance(value, Schedule):
        return value
    if callable(value):
        return Function(value, field)
    if isinstance(value, str) and value.lower() == "logged":
        return Logged(field)
    if not isinstance(value, Mapping):
        value = {"scale": positive(value, field)}
    with located(field):
        return Rate(**keys(value, ["scale"], ["power", "shift"]))


def is_schedule(value: Any) -> bool:
    """Is it meant as more than a number?"""
    return callable(value) or isinstance(value, Mapping | str)


def number_or_schedule(value: Any, field: str, most: float = math.inf) -> float | Schedule:
    """For a quantity that may be 0, such as a share of exploration. `most` bounds it if it is a plain number."""
    if callable(value) and not isinstance(value, Schedule):
        return Function(value, field, may_vanish=True)
    return rate(value, field) if is_schedule(value) else within(value, field, 0, most)


def at(value: float | Schedule, t: int) -> float:
    """The value in round t of a number or a schedule."""
    return value(t) if callable(value) else value


def in_words(eta: Rate, digits: int = 6) -> str:
    """Such as 0.5/√t."""
    t = f"(t {'+' if eta.shift > 0 else '−'} {abs(eta.shift)})" if eta.shift else "t"
    digits = max(digits, 6)
    usual = {-0.5: f"/√{t}", -1: f"/{t}", 0: ""}
    return f"{eta.scale:.{digits}g}" + usual.get(eta.power, f"·{t}^{eta.power:.{digits}g}")


def moderate_rate(value: Any) -> Schedule:
    """A `rate` for a learner that multiplies it by itself or by a large estimate."""
    eta = rate(value)
    if isinstance(eta, Rate) and eta.digits > MODERATE_DIGITS:
        raise InputError(f"eta: expected a rate within 1e±{MODERATE_DIGITS}, got {eta.to_record()}")
    return eta
