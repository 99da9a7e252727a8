"""The rules of the game: who may play what, what the learner sees, and whom it is held against."""

from __future__ import annotations

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.comparators import Comparator, segments_or_usual
from cvxbandits.experiments.feedback import FEEDBACK
from cvxbandits.experiments.wording import counted
from cvxbandits.graphs.graph import FeedbackGraph, feedback_graph
from cvxbandits.limits import MAX_MINIMAX_ARMS, MAX_ROUNDS
from cvxbandits.validation import Array, choice, integer


class GameRules:
    """The checked rules of one game. The arguments are those of `minimax`.

    `vectors` lists the 0/1 loss vectors, and `index` finds one among them. A signal is all that a round tells the
    learner: its own arm, and the losses which that arm shows. `signal[v, a]` numbers the one of arm a under vector v,
    and `arm_of` gives each signal's arm.
    """

    def __init__(self, arms: Any, rounds: Any, feedback: Any, graph: Any, segments: Any, distinct: Any) -> None:
        self.arms = integer(arms, "arms", 1)
        if self.arms > MAX_MINIMAX_ARMS:
            size = f"{self.arms:,} arms have 2^{self.arms} loss vectors"
            raise InputError(f"arms: {size}, which are too many; the limit is {MAX_MINIMAX_ARMS} arms")
        self.rounds = integer(rounds, "rounds", 1, MAX_ROUNDS)
        self.feedback = choice(feedback, ["full", "bandit", "graph"], "feedback")
        if graph is not None:
            self.feedback, self.graph = "graph", feedback_graph(graph, self.arms)
        elif self.feedback == "graph":
            raise InputError('graph: missing; feedback="graph" needs a list of edges')
        else:
            self.graph = FeedbackGraph(np.eye(self.arms, dtype=bool) | (self.feedback == "full"))
        self.comparator = Comparator(self.arms, self.rounds, *segments_or_usual(segments, distinct))
        if not self.comparator.exact:
            raise InputError(f"distinct: {self.comparator} is too large to find exactly")

        self.vectors = np.arange(2**self.arms)[:, None] >> np.arange(self.arms) & 1
        seen = self.index(self.vectors[:, None] * self.graph.shows) + np.arange(self.arms) * len(self.vectors)
        signals, self.signal = np.unique(seen, return_inverse=True)
        self.arm_of = signals // len(self.vectors)

    @property
    def arguments(self) -> dict[str, Any]:
        """Those with which `minimax` solves this game."""
        fields: dict[str, Any] = {"arms": self.arms, "rounds": self.rounds, "feedback": self.feedback}
        if self.feedback == "graph":
            fields["graph"] = self.graph.to_record()
        if self.comparator.switches:
            fields |= {"segments": self.comparator.segments, "distinct": self.comparator.distinct}
        return fields

    @staticmethod
    def index(vectors: Array) -> Array:
        return vectors.astype(int) @ (1 << np.arange(vectors.shape[-1]))

    def tables(self, numbers: Array) -> Array:
        """The loss tables with these numbers, whose digits are the rounds' vectors with the first round in front."""
        return self.vectors[np.stack(np.unravel_index(numbers, (len(self.vectors),) * self.rounds), axis=-1)]

    def __str__(self) -> str:
        kind = f"the graph {self.graph.to_record()}" if self.feedback == "graph" else FEEDBACK[self.feedback].words
        return f"{counted(self.arms, 'arm')}, {counted(self.rounds, 'round')}, {kind}, against {self.comparator}"
