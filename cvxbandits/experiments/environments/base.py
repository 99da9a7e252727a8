"""What every environment can do."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import ANY_FINITE, recorded
from cvxbandits.problem.terms import CliqueBarrier
from cvxbandits.validation import Array, arguments_of, shown

RESCALE = "; rescale = true maps the losses onto the learner's range"


class Environment(ABC):
    """A source of loss vectors. The learner's own kind of feedback decides how much of each it sees.

    A subclass writes `draw`, and keeps each constructor argument in an attribute of the same name. It is
    never changed by a run, which works on the copy that `started` makes.
    """

    name: ClassVar[str]
    arms: int
    rounds: int | None = None  # how many there are, if they run out
    loss_range: tuple[float, float] = ANY_FINITE  # of what the learner is shown
    segments = 1  # with `distinct`, the comparator that suits it
    distinct: int | None = None
    planted = False  # does that comparator hold the arm of least mean in every round?
    reacts = False  # does `react` need to see each round's play?
    feedback: tuple[str, ...] = ("full", "bandit", "graph")
    notes: tuple[str, ...] = ()
    generators: Sequence[np.random.Generator]

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        """A copy that serves one batch of runs, each with its own generator."""
        twin = copy.copy(self)
        twin.generators = generators
        return twin

    @abstractmethod
    def draw(self, t: Array, horizon: int) -> Array:
        """The losses of the next rounds t, of shape (runs, rounds, arms), with one row if all runs share them."""

    def means_at(self, t: Array, horizon: int) -> Array | None:
        """The mean losses of the rounds t, of shape (rounds, arms), if they are known."""
        return None

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        """What the learners are shown once they have chosen p. It may write this round's `losses` first."""
        return losses

    def own_loss(self) -> Array | None:
        """Each run's loss so far, where that is not the sum of p·ℓ."""
        return None

    def measures(self, t: int) -> dict[str, Array]:
        """Further figures for each run after round t, which was just played."""
        return {}

    def references(self, rounds: int) -> dict[str, float]:
        """Figures that describe the instance, to read results against."""
        return {}

    def check(self, rounds: int, low: float, high: float) -> None:
        """Raise if it is known beforehand that these rounds cannot be served with losses from `low` to `high`."""
        least, most = self.loss_range
        if self.loss_range != ANY_FINITE and not low <= least <= most <= high:
            raise InputError(f"{self.name} has losses from {least:g} to {most:g}, not {low:g} to {high:g}{RESCALE}")

    @property
    def labels(self) -> list[str]:
        return [f"arm {arm}" for arm in range(self.arms)]

    @property
    def gaps(self) -> Array | None:
        """δ_i = μ_i − min μ, where that is the same in every round."""
        return None

    def clique_gaps(self, cliques: Any) -> Array:
        """Erez and Koren's Δ_k: the least δ_i in clique k without the best arm, and ∞ if that leaves none."""
        if (gaps := self.gaps) is None:
            raise InputError(f"{self.name} has no fixed gaps")
        partition = CliqueBarrier(cliques)
        partition.check((self.arms,))
        others = np.where(np.arange(self.arms) == gaps.argmin(), math.inf, gaps)
        return np.array([others[list(clique)].min() for clique in partition.cliques])

    @property
    def parameters(self) -> dict[str, Any]:
        values = {key: getattr(self, key, None) for names in arguments_of(type(self)) for key in names}
        return {key: value for key, value in values.items() if value is not None}

    def to_record(self) -> dict[str, Any]:
        return {"name": self.name} | {key: described(value) for key, value in self.parameters.items()}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={shown(value)}' for key, value in self.parameters.items())})"

    def uniforms(self, *shape: int) -> Array:
        """For each run, an array of this shape from its own stream."""
        return uniforms(self.generators, *shape)


def uniforms(generators: Sequence[np.random.Generator], *shape: int) -> Array:
    values = np.empty((len(generators), *shape))
    for generator, row in zip(generators, values, strict=True):
        generator.random(out=row)
    return values


def described(value: Any) -> Any:
    """A value as JSON holds it, with Python code by its name."""
    try:
        return recorded(value)
    except InputError:
        return getattr(value, "__qualname__", None) or repr(value)
