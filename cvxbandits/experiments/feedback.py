"""The kinds of feedback, and the one way in which every experiment plays a round.

All that depends on a learner's kind of feedback is in the table `FEEDBACK`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cvxbandits.experiments.environments.base import Environment, uniforms
from cvxbandits.fast.draw import draw_rows
from cvxbandits.learners import Learner
from cvxbandits.validation import Array

UNIFORMS_AT_ONCE = 1024  # rounds; one call to each run's generator takes as long as a round of the whole batch

Generators = Sequence[np.random.Generator]
Sampler = Callable[[Array], Any]  # from each run's distribution to what it draws


def play_round(learner: Learner, losses: Array, arms: Any, delay: int = 0) -> Any:
    """End a round in which these `arms` were drawn: show the learner its part of the losses, and return that part.

    For a batch, `arms` has an entry for each row, and `losses` has a row for each or one for all.
    """
    observed = FEEDBACK[learner.feedback].observed(learner, losses, arms)
    learner.advance(observed, arms, None, delay)
    return observed


class Feedback:
    """Full information: the learner draws nothing, pays p·ℓ and sees every loss. The other kinds change parts of it."""

    words = "full information"
    draws: str | None = None  # or an "arm", or a "set" of them

    def sampler(self, environment: Environment, generators: Generators) -> Sampler:
        """The function that draws for a batch of runs, round after round, each run from its own generator."""
        return lambda p: None

    def observed(self, learner: Learner, losses: Array, arms: Any) -> Any:
        """What the learner is given. Where that is a whole vector, its estimator reads only what it may see."""
        return learner.filled(losses)

    def realised(self, losses: Array, arms: Array) -> Array:
        """The loss of what was drawn, for a kind that `draws`. The first two axes are (runs, rounds)."""
        raise NotImplementedError

    def logged(self, learner: Learner, observed: Array, arms: Any) -> tuple[Any, Any]:
        """The first run's arm and losses as a trace holds them: −1 for no arm, and NaN for a loss that is not seen."""
        return -1, observed[0]

    # For the exact experiments. An outcome is a loss vector that stands for all that look the same to the learner.

    def count_outcomes(self, arms: int, values: int) -> int:
        """How many outcomes there are, if each loss has one of so many values."""
        return values**arms

    def outcomes(self, arms: int, values: Array) -> Array:
        return loss_vectors(arms, values)

    def outcome_of(self, vectors: Array, values: Array) -> Array:
        """For each of the `loss_vectors` and each arm that may be drawn, the number of its outcome."""
        return np.indices(vectors.shape)[0]

    def chances(self, each_loss: Array) -> Array:
        """The chance of each outcome given each arm, from the chances of its independent losses."""
        return each_loss.prod(axis=1, keepdims=True)


class OneArm(Feedback):
    """The learner draws an arm from p, and pays that arm's loss."""

    draws = "arm"

    def sampler(self, environment: Environment, generators: Generators) -> Sampler:
        rounds = _uniforms_by_round(generators)

        def draw(p: Array) -> Array:
            arms = np.empty(len(p), dtype=np.int64)
            draw_rows(p, next(rounds), arms)
            return arms

        return draw

    def realised(self, losses: Array, arms: Array) -> Array:
        return np.take_along_axis(losses, arms[..., None], axis=-1)[..., 0]


class Bandit(OneArm):
    """It sees only that loss."""

    words = "bandit feedback"

    def observed(self, learner: Learner, losses: Array, arms: Any) -> Any:
        if learner.batch:
            return losses[np.arange(len(losses)), arms]
        return float(losses[arms])

    def logged(self, learner: Learner, observed: Array, arms: Any) -> tuple[Any, Any]:
        return arms[0], observed[0]

    def count_outcomes(self, arms: int, values: int) -> int:
        return values

    def outcomes(self, arms: int, values: Array) -> Array:
        return np.repeat(values[:, None], arms, axis=1)

    def outcome_of(self, vectors: Array, values: Array) -> Array:
        return values.searchsorted(vectors)

    def chances(self, each_loss: Array) -> Array:
        return each_loss


class Graph(OneArm):
    """It sees the losses of that arm's neighbours."""

    words = "graph feedback"

    def logged(self, learner: Learner, observed: Array, arms: Any) -> tuple[Any, Any]:
        graph = getattr(learner, "graph", None)
        shown = learner.estimator.seen(arms[0]) if graph is None else graph.shows[arms[0]]
        return arms[0], np.where(shown, observed[0], np.nan)


class SemiBandit(Feedback):
    """The learner draws a set of arms with mean p, as a row of booleans. It pays and sees the losses in that set."""

    words = "semi-bandit feedback"
    draws = "set"

    def sampler(self, environment: Environment, generators: Generators) -> Sampler:
        return lambda p: environment.draw_sets(p, generators)

    def realised(self, losses: Array, arms: Array) -> Array:
        return np.where(arms, losses, 0.0).cumsum(axis=-1)[..., -1]  # in order, whatever the shape of the batch

    def logged(self, learner: Learner, observed: Array, arms: Any) -> tuple[Any, Any]:
        return arms[0], np.where(arms[0], observed[0], np.nan)


FEEDBACK = {"full": Feedback(), "bandit": Bandit(), "graph": Graph(), "semi-bandit": SemiBandit()}


def loss_vectors(arms: int, values: Array) -> Array:
    """Every vector of these values, with the first arm changing slowest."""
    return np.stack(np.meshgrid(*[values] * arms, indexing="ij", copy=False), axis=-1).reshape(-1, arms)


def _uniforms_by_round(generators: Generators) -> Iterator[Array]:
    while True:
        yield from uniforms(generators, UNIFORMS_AT_ONCE).T.copy()
