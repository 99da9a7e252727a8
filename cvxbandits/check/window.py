"""The part of a replay that lies around its first mismatch. It is kept so that explaining needs no second replay."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.check.comparison import AnswerComparison
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from cvxbandits.check.replay import Replayed

BEFORE, MOST_ROUNDS = 200, 2000  # rounds that are read before the first mismatch, and in all
MOST_NUMBERS = 1_000_000  # rounds × arms


class Window:
    """Give it every chunk of a replay. It holds the rounds from `first` to `last`, as far as the replay went."""

    def __init__(self, arms: int) -> None:
        self._length = max(min(MOST_ROUNDS, MOST_NUMBERS // arms), 4)
        self.first, self.last = 1, self._length
        self._chunks: list[tuple[int, AnswerComparison, Array]] = []  # the first round, the comparison and the faults

    def add(self, replayed: Replayed, first_bad: int | None) -> None:
        """`first_bad` is None while there has been no mismatch, which may then be in the very next round."""
        start = replayed.rounds.first
        self.first = max((first_bad or start + len(replayed.faults)) - min(BEFORE, self._length // 2), 1)
        self.last = self.first + self._length - 1
        chunks = [*self._chunks, (start, replayed.comparison, replayed.faults)]
        self._chunks = [chunk for chunk in chunks if self.first - len(chunk[2]) < chunk[0] <= self.last]

    def rows(self) -> tuple[AnswerComparison, Array]:
        """The comparison of its rounds, and which of them failed."""
        starts, comparisons, faults = zip(*self._chunks, strict=True)
        kept = slice(self.first - starts[0], self.last - starts[0] + 1)
        columns = (np.concatenate(column)[kept] for column in zip(*comparisons, strict=True))
        return AnswerComparison(*columns), np.concatenate(faults)[kept] > 0
