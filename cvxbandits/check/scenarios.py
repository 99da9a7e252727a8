"""The situations through which a live learner is driven."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvxbandits.learners import Exp3S, Learner
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array

LONGEST_RUN = 20_000


class Scenario(NamedTuple):
    """`losses(generator, arms, run)` is a table in [0, 1], with `run` the length of a long one-sided run."""

    losses: Callable[[np.random.Generator, int, int], Array]
    forced: bool = False  # is every fifth arm the least likely one, and not drawn?


def long_run(learner: Learner) -> int:
    """Enough rounds for a weight to pass e^±745 at the learner's rate, within reason."""
    eta = getattr(learner, "eta", None)
    if isinstance(learner, Exp3S):
        eta = Rate(learner.mixing[0] / learner.arms)
    if not isinstance(eta, Rate) or eta.power:
        return 1000
    return min(max(math.ceil(900 / eta.scale), 1000), LONGEST_RUN)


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
