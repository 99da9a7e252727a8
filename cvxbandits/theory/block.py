"""Consecutive rounds of a run, as arrays, so that an inequality is measured on many rounds at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.validation import Array

DOUBLE_ROUNDING = 1e-14  # relative: what a program in doubles may add to a p or a short sum, about 100 roundings
LEAST_CHANCE = 1e-140  # an estimate that is divided by a smaller chance may overflow when it is squared and summed


@dataclass(eq=False)
class Block:
    """Arrays with one row per round.

    t           the round, as a column
    drawn_from  the recorded distribution, from which the arm was drawn
    p           the same, before any exploration was mixed in
    losses      the recorded losses, with NaN where none is known
    estimates   ℓ̂, which under full information is ℓ
    inside      what was read from the learner in each round, such as the attributes that an inequality `reads`

    `p_error` and `estimate_error` bound what the rounding of the record does to `p` and `estimates`.
    """

    t: Array
    drawn_from: Array
    p: Array
    p_error: Array
    losses: Array
    estimates: Array
    estimate_error: Array
    inside: dict[str, Array]

    @cached_property
    def r(self) -> Array:
        """The regret of each round against each arm, p·ℓ̂ − ℓ̂."""
        return dot(self.p, self.estimates) - self.estimates

    @cached_property
    def r_error(self) -> Array:
        return dot(self.p_error, abs(self.r)) + dot(self.p + self.p_error, self.estimate_error) + self.estimate_error

    @cached_property
    def rounded_up(self) -> "Block":
        """The block with p, |ℓ̂| and |r| as large as rounding allows."""
        block = replace(self, p=self.p + self.p_error, estimates=abs(self.estimates) + self.estimate_error)
        block.r = abs(self.r) + self.r_error
        return block

    def rates(self, eta: Any) -> Array:
        """η_t, as a column."""
        return np.array([[eta(t)] for t in self.t[:, 0].tolist()]) if eta.power else np.full(self.t.shape, eta.scale)


def dot(a: Array, b: Array) -> Array:
    """The inner product of each pair of rows, as a column."""
    return (a * b).sum(axis=-1, keepdims=True)
