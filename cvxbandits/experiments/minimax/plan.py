"""What solving a game leaves behind: both sides' play, and the bounds that it proves."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.validation import Array


@dataclass(frozen=True, eq=False, repr=False)
class Plan(ABC):
    """Both sides' play in a solved game.

    A position is what the learner keeps of the past, as whole numbers after any batch axes. t counts from 0.
    """

    rules: GameRules
    lower: Fraction  # no learner has less regret against the adversary
    upper: Fraction  # no table gives the learner more

    @abstractmethod
    def start(self) -> Array:
        """The position before the first round."""

    @abstractmethod
    def play(self, t: int, position: Array) -> Array:
        """The learner's distribution."""

    @abstractmethod
    def moved(self, t: int, position: Array, arm: Array | None, losses: Array) -> Array:
        """The position after this round."""

    @abstractmethod
    def tables(self, uniforms: Array) -> Array:
        """The adversary's losses, of shape (runs, rounds, arms), from random numbers of shape (runs, rounds)."""

    @abstractmethod
    def support(self) -> tuple[Array, Array]:
        """Every table that the adversary may draw, and the chance of each."""

    def __deepcopy__(self, memo: Any) -> Self:
        """The plan itself. It never changes and may be large, so the copies of a learner share it."""
        return self
