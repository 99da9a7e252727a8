"""A round as data, and the one way in which a learner replays it.

Importance weighting amplifies rounding until two correct programs disagree completely. So a replay builds its
estimates from the recorded probabilities.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cvxbandits.learners import Learner
from cvxbandits.validation import Array


class Round(NamedTuple):
    """What was played in round `t`, and what was seen. `usable` marks the entries of p that can be divided by."""

    t: int
    p: Array
    arm: int
    losses: Array
    usable: Array | None  # None if all can

    def drawn_from(self, learner: Learner, truth: Array | None = None) -> Array | None:
        """The probabilities for the learner's estimate, if it makes one.

        The truth, by default the learner's own, stands in for an entry that was printed as 0 or is no probability.
        """
        if learner.feedback == "full":
            return None
        if self.usable is None:
            return self.p
        return np.where(self.usable, self.p, learner.current() if truth is None else truth)

    def replay(self, learner: Learner) -> None:
        """End the learner's round with this feedback."""
        learner.advance(self.losses, self.arm, self.drawn_from(learner))


class Rounds(NamedTuple):
    """Consecutive rounds, from round `first`.

    `arms` is −1 where none was recorded. `losses` has one number a round for a bandit, and otherwise
    one an arm, with NaN for what was not seen.
    """

    first: int
    p: Array
    arms: Array
    losses: Array

    def between(self, first: int, last: int) -> Rounds:
        """Those of the rounds from `first` to `last`."""
        first = max(first, self.first)
        return Rounds(first, *(column[first - self.first : last - self.first + 1] for column in self[1:]))

    def each(self) -> Iterator[Round]:
        usable = (self.p > 0) & ((self.p >= 0) & (self.p <= 2)).all(axis=1, keepdims=True)  # 2 is past any rounding
        complete = np.asarray(usable.all(axis=1)).tolist()
        for k, (arm, whole) in enumerate(zip(self.arms.tolist(), complete, strict=True)):
            yield Round(self.first + k, self.p[k], arm, self.losses[k], None if whole else usable[k])
