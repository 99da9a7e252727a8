"""Losses in [−1, 1] with few entries that are not 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments.base import Environment
from cvxbandits.experiments.environments.stochastic import Segmented
from cvxbandits.limits import MAX_ARMS, MAX_COMPARATOR_CELLS
from cvxbandits.validation import Array, integer, shown


class Sparse(Segmented):
    """At most ρ = `sparsity` losses per round are not 0.

    The segment's best arm has loss −1 with chance `gap`. Of the others, ρ − 1 are drawn each round to
    have loss −1 or 1, with equal chances.
    """

    name = "sparse"
    loss_range = (-1.0, 1.0)

    def __init__(
        self, arms: int, sparsity: int, segments: int = 1, distinct: int | None = None, gap: float = 0.5
    ) -> None:
        super().__init__(arms, segments, distinct, gap)
        self.sparsity = integer(sparsity, "sparsity", 1, self.arms)

    def means_at(self, t: Array, horizon: int) -> Array:
        return np.where(self.best_at(t, horizon), -self.gap, 0.0)

    def draw(self, t: Array, horizon: int) -> Array:
        best, drawn = self.best_at(t, horizon), self.uniforms(len(t), self.arms + self.sparsity)
        ranks, coins = drawn[..., : self.arms] + best, drawn[..., self.arms :]
        losses = np.where(best & (coins[..., :1] < self.gap), -1.0, 0.0)
        others = np.argsort(ranks, axis=-1)[..., : self.sparsity - 1]
        np.put_along_axis(losses, others, np.where(coins[..., 1:] < 0.5, -1.0, 1.0), axis=-1)
        return losses


class TwoSparse(Environment):
    r"""The losses behind Theorem 6 of Zheng et al., which shows that a bandit can fail even if only two are not 0.

    For $S$ `segments`, the horizon is split evenly into $⌊S/2⌋$ intervals. Arm 0 always has loss −½. In each interval,
    one other arm has loss −1 from some round until the interval ends. Each run draws that arm, and draws the round from
    the starts of stretches of $\sqrt{TK/S} / 2$ rounds. `plan` fixes them instead: for each interval it holds a pair
    [round, arm], or an empty list.
    """

    name = "two-sparse"
    loss_range = (-1.0, 0.0)
    _switches: tuple[Array, ...]  # for each run and interval, the round and the arm

    def __init__(self, arms: int, segments: int = 2, plan: Any = None) -> None:
        self.arms = integer(arms, "arms", 2, MAX_ARMS)
        self.segments = integer(segments, "segments", 2, MAX_COMPARATOR_CELLS)
        self.intervals, self.plan = self.segments // 2, None
        if plan is not None:
            if not isinstance(plan, list | tuple) or len(plan) != self.intervals:
                raise InputError(f"plan: expected an entry for each of {self.intervals} intervals, got {shown(plan)}")
            self.plan = [self._checked(entry, f"plan[{k}]") for k, entry in enumerate(plan)]

    def _checked(self, entry: Any, field: str) -> list[int]:
        if entry is not None and (not isinstance(entry, list | tuple) or len(entry) not in (0, 2)):
            raise InputError(f"{field}: expected [round, arm], or [] for no switch, got {shown(entry)}")
        return [integer(entry[0], field, 1), integer(entry[1], field, 1, self.arms - 1)] if entry else []

    def edges(self, horizon: int) -> Array:
        """The first round of each interval, and the round after the last."""
        return 1 - (-np.arange(self.intervals + 1) * horizon // self.intervals)

    def stretch(self, horizon: int) -> int:
        return max(1, round(math.sqrt(horizon * self.arms / self.segments) / 2))

    def check(self, rounds: int, low: float, high: float) -> None:
        integer(self.segments, "segments", 2, rounds)
        edges = self.edges(rounds)
        for k, entry in enumerate(self.plan or []):
            if entry:
                integer(entry[0], f"plan[{k}]: round", edges[k], edges[k + 1] - 1)
        super().check(rounds, low, high)

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin, edges, stretch = super().started(generators, horizon), self.edges(horizon), self.stretch(horizon)
        if self.plan is None:
            when, which = twin.uniforms(2, self.intervals).transpose(1, 0, 2)
            starts = edges[:-1] + stretch * (when * np.maximum(np.diff(edges) // stretch, 1)).astype(int)
            twin._switches = starts, 1 + (which * (self.arms - 1)).astype(int)
        else:
            twin._switches = tuple(np.array([entry or [horizon + 1, 1] for entry in self.plan]).T[:, None])
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        starts, arms = (values[:, (t - 1) * self.intervals // horizon] for values in self._switches)
        losses = np.where((t >= starts)[..., None] & (arms[..., None] == np.arange(self.arms)), -1.0, 0.0)
        losses[..., 0] = -0.5
        return losses
