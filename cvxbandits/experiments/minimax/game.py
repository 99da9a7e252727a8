"""`minimax`, and what it returns."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from cvxbandits.experiments.minimax.induction import by_induction
from cvxbandits.experiments.minimax.plan import Plan
from cvxbandits.experiments.minimax.players import MinimaxAdversary, MinimaxLearner
from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.experiments.minimax.sequence_form import in_sequence_form

LONGEST_SHOWN = 10**20  # a fraction with a larger denominator tells a reader nothing


class Minimax:
    """A solved game.

    value         the minimax regret, as a float; it lies halfway between the bounds
    lower, upper  proved bounds on it, as fractions: the best response to `adversary`, and the worst case of `learner`
    fraction      the value itself if the bounds meet, and otherwise None
    adversary     the hardest adversary, an environment; `sample(seed)` draws one table, and `support()` lists all
                  with their chances

    A game often has several optimal strategies and hardest adversaries, and this has one of each. The proofs are about
    strategies in fractions, which the two sides play rounded to doubles.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan, self.lower, self.upper = plan, plan.lower, plan.upper
        self.value = float((plan.lower + plan.upper) / 2)
        self.fraction: Fraction | None = plan.lower if plan.lower == plan.upper else None
        self.adversary = MinimaxAdversary(plan)

    def learner(self, *, seed: Any = None, batch: int | tuple[int, ...] = ()) -> MinimaxLearner:
        """A new learner that plays the optimal strategy. It refuses a loss other than 0 or 1, and a round too many."""
        return MinimaxLearner(self._plan, seed=seed, batch=batch)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        if self.fraction is None:
            proof = f"between bounds that are {float(self.upper - self.lower):.1e} apart"
        else:
            proof = f"exactly {self.fraction}" if self.fraction.denominator < LONGEST_SHOWN else "known as a fraction"
        return f"Minimax regret {self.value:.14g}, {proof}: {self._plan.rules}"


def minimax(
    arms: int,
    rounds: int,
    feedback: str = "full",
    graph: Any = None,
    *,
    segments: int | None = None,
    distinct: int | None = None,
    progress: bool | None = None,
) -> Minimax:
    """The least expected regret that a learner can be sure of on every table of 0/1 losses, with both sides' play.

    feedback  "full" or "bandit"
    graph     a list of edges, or any other feedback graph; if given, it decides what is seen
    segments  with `distinct`, a comparator that switches; by default it is the best arm
    progress  whether long work shows a bar; by default it does in a terminal or a notebook

    A bandit game may have 7 rounds with 2 arms, 5 with 3, and 4 with 4. Refusing a game with a comparator that
    switches can take some seconds, since its states must be listed to be counted.

    >>> minimax(2, 4, feedback="bandit")
    Minimax regret 0.825, exactly 33/40: 2 arms, 4 rounds, bandit feedback, against the best arm
    >>> minimax(2, 4).fraction
    Fraction(3, 4)
    """
    rules = GameRules(arms, rounds, feedback, graph, segments, distinct)
    solve = by_induction if rules.graph.shows.all() else in_sequence_form
    return Minimax(solve(rules, progress))
