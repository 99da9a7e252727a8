"""Losses that someone tampers with or chooses."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments.base import Environment
from cvxbandits.learners.loss_ranges import ANY_FINITE
from cvxbandits.limits import MAX_ARMS
from cvxbandits.validation import Array, integer, numbers, shown, within


class Corrupted(Environment):
    """The stochastic losses of `base`, which an adversary changes until its `budget` is spent.

    A round costs the largest change that is made to any arm's loss. From round `start` on, the best arm gets the
    largest possible loss and all others the least. The last change goes only as far as the budget allows. Pseudo-regret
    uses the means before corruption, and the measure "corruption" is what a run has spent.
    """

    name = "corrupted"
    _spent: Array  # by the end of each round that was drawn last
    _first: int

    def __init__(self, base: Environment, budget: float, start: int = 1) -> None:
        if not isinstance(base, Environment) or base.gaps is None or base.loss_range == ANY_FINITE:
            raise InputError(f"base: expected bounded losses with fixed gaps, such as Bernoulli, got {shown(base)}")
        self.base, self.arms, self.loss_range = base, base.arms, base.loss_range
        self.extras, self.rounds, self.notes = base.extras, base.rounds, base.notes
        self.budget, self.start = within(budget, "budget", 0, math.inf), integer(start, "start", 1)
        least, most = self.loss_range
        self._wanted = np.where(base.gaps == 0, most, least)

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin = super().started(generators, horizon)
        twin.base, twin._spent = self.base.started(generators, horizon), np.zeros((len(generators), 1))
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        losses = self.base.draw(t, horizon)
        before = self._spent[:, -1:]
        self._first = int(t[0])
        if before.min() >= self.budget or t[-1] < self.start:
            self._spent = np.repeat(before, len(t), axis=1)
            return losses
        change = self._wanted - losses
        costs = np.where(t >= self.start, abs(change).max(axis=-1), 0.0)
        spent = np.minimum(np.cumsum(np.hstack([before, costs]), axis=1), self.budget)
        self._spent = spent[:, 1:]
        left = np.where(costs > 0, self.budget - spent[:, :-1], 0.0)[..., None]
        return np.where(abs(change) <= left, self._wanted, losses + np.sign(change) * left)

    def means_at(self, t: Array, horizon: int) -> Array | None:
        return self.base.means_at(t, horizon)

    def measures(self, t: int) -> dict[str, Array]:
        return {"corruption": self._spent[:, t - self._first]}

    def references(self, rounds: int) -> dict[str, float]:
        return {"corruption budget C": self.budget}

    @property
    def gaps(self) -> Array | None:
        return self.base.gaps


class Situation(NamedTuple):
    """What an adversary knows: this round's distribution, but not the arm that will be drawn from it."""

    round: int
    p: Array
    last_arm: int | list[int] | None  # a list if a set was played; None in round 1, and under full information
    generator: np.random.Generator


class Adaptive(Environment):
    """Your own adversary: a function that takes the situation `now`, and returns that round's losses.

    It sees `now.round`, this round's distribution `now.p`, and `now.last_arm`, and may draw from `now.generator`. An
    adversary that remembers must be a callable object, of which each run gets its own copy.

    >>> import cvxbandits as cb
    >>> punish = Adaptive(lambda now: np.eye(2)[now.p.argmax()], arms=2)
    >>> cb.simulate(cb.Hedge(2, eta=50.0, engine="fast"), punish, rounds=100).regret[0, -1].round(6)
    np.float64(25.0)
    """

    name = "adaptive"
    reacts = True
    oblivious = False
    _copies: list[Callable[[Situation], Any]]

    def __init__(self, adversary: Callable[[Situation], Any], arms: int) -> None:
        if not callable(adversary):
            raise InputError(f"adversary: expected a function of the situation, got {shown(adversary)}")
        self.adversary, self.arms = adversary, integer(arms, "arms", 1, MAX_ARMS)

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin = super().started(generators, horizon)
        twin._copies = [copy.deepcopy(self.adversary) for _ in generators]
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        return np.zeros((len(self.generators), len(t), self.arms))

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        with located(f"round {t}"):
            for row, (adversary, generator) in enumerate(zip(self._copies, self.generators, strict=True)):
                last = None if last_arms is None else _as_listed(last_arms[row])
                answer = adversary(Situation(t, p[row].copy(), last, generator))
                if isinstance(answer, np.ndarray) and answer.dtype == bool:
                    answer = answer.astype(float)
                chosen = numbers(answer, "the adversary's losses")
                if chosen.shape != (self.arms,):
                    raise InputError(f"the adversary's losses: expected {self.arms} numbers, got {shown(answer)}")
                losses[row] = chosen
        return losses


def _as_listed(drawn: Array) -> int | list[int]:
    """An arm as a number, or a row of booleans as the list of its arms."""
    return np.flatnonzero(drawn).tolist() if drawn.ndim else int(drawn)
