"""The situations through which a learner is driven in live checks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.fast.draw import draw, draw_sets
from cvxbandits.learners import Learner
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array

LONGEST_RUN = 20_000
EXTRAS = ("awake", "hint", "advice", "eta", "gamma", "delay")
LONGEST_DELAY = 5


class Scenario(NamedTuple):
    """`losses(generator, arms, run)` is a table in [0, 1], with `run` the length of a long one-sided run."""

    losses: Callable[[np.random.Generator, int, int], Array]
    forced: bool = False  # is every fifth arm the least likely one, and not drawn?


def long_run(learner: Learner) -> int:
    """Enough rounds for a weight to pass e^±745 at the learner's rate, within reason."""
    eta = getattr(learner, "eta", None)
    if not isinstance(eta, Rate) or eta.power:
        return 1000
    return min(max(math.ceil(900 / eta.scale), 1000), LONGEST_RUN)


def drawn_extras(keys: list[str], learner: Learner, losses: Array, generator: np.random.Generator) -> dict[str, Any]:
    """Random values of some `EXTRAS` for one round. An arm is asleep, awake or between, and one is always awake."""
    arms = learner.arms
    makers: dict[str, Callable[[], Any]] = {
        "awake": lambda: generator.permutation([1, *np.clip(generator.uniform(-1, 2, arms - 1), 0, 1)]),
        "hint": lambda: losses + generator.uniform(-0.25, 0.25, arms),
        "advice": lambda: generator.dirichlet(np.ones(arms), getattr(learner, "experts", 0)),
        "delay": lambda: int(generator.integers(LONGEST_DELAY + 1)),
    }
    return {key: makers[key]() if key in makers else generator.uniform(0.05, 0.3) for key in keys}


def drawn_arm(learner: Learner, p: Array, uniform: float) -> Any:
    """An arm or a set of arms from someone's probabilities, which may be a little off. Full information needs none."""
    if learner.feedback == "semi-bandit":
        draw_sets(np.clip(p, 0, 1)[None], np.array([uniform]), chosen := np.empty((1, len(p)), dtype=bool))
        return chosen[0]
    return None if learner.feedback == "full" else draw(np.maximum(p, 0) / np.maximum(p, 0).sum(), uniform)


def shown_feedback(learner: Learner, losses: Array, arm: Any) -> dict[str, Any]:
    """The keywords of `update`, with NaN for the losses that the play does not show."""
    if learner.feedback == "full":
        return {"losses": losses}
    if learner.feedback == "bandit":
        return {"arm": arm, "loss": float(losses[arm])}
    graph = getattr(learner, "graph", None)
    seen = np.where(learner.estimator.seen(arm) if graph is None else graph.shows[arm], losses, np.nan)
    return {"arm": np.flatnonzero(arm).tolist() if learner.feedback == "semi-bandit" else arm, "losses": seen}


def _ordinary(generator: np.random.Generator, arms: int, run: int) -> Array:
    return generator.random((400, arms)) * generator.uniform(0.4, 1, arms)


def _ties(generator: np.random.Generator, arms: int, run: int) -> Array:
    """First all arms tie; then two groups take turns, so that their totals tie again every other round."""
    turns = (np.arange(60)[:, None] + np.arange(arms)) % 2
    return np.vstack([np.zeros((5, arms)), np.full((10, arms), 0.5), turns])


def _one_sided(generator: np.random.Generator, arms: int, run: int) -> Array:
    return np.tile(np.arange(arms) > 0, (run, 1)).astype(float)


def _all_lose(generator: np.random.Generator, arms: int, run: int) -> Array:
    return 1 - 0.125 * (generator.random((run, arms)) < np.linspace(0.01, 0.02, arms))


def _reversal(generator: np.random.Generator, arms: int, run: int) -> Array:
    table = _one_sided(generator, arms, run)
    return np.vstack([table, 1 - table, 1 - table[: run // 10]])


def _extremes(generator: np.random.Generator, arms: int, run: int) -> Array:
    return generator.choice([0.0, 1.0, 2.0**-30, 1 - 2.0**-30], (200, arms), p=[0.4, 0.4, 0.1, 0.1])


SCENARIOS = {
    "ordinary": Scenario(_ordinary),
    "ties": Scenario(_ties),
    "extremes": Scenario(_extremes),
    "rare-arms": Scenario(_ordinary, forced=True),
    "one-sided": Scenario(_one_sided),
    "all-lose": Scenario(_all_lose),
    "reversal": Scenario(_reversal),
}
