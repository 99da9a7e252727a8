"""Zheng et al.'s learners with one setting for two worlds, beside rivals whose rate suits one of them.

It prints the final regrets as CSV, which the course keeps in notebooks/results and docs/experiments.md discusses.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

import cvxbandits as cb

ARMS, SEGMENTS, DISTINCT = 10, 4, 2
SEED = 2019
RATES = [0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4]
COINS = cb.Switching(ARMS, SEGMENTS, distinct=DISTINCT, gap=0.5)


def turns(rounds: int) -> np.ndarray:
    """Arms 0 and 1 take turns to have no loss. Every other loss is 1."""
    return 1 - np.eye(ARMS)[np.arange(rounds) % 2]


def past_posteriors(rounds: int, eta: float | None = None) -> cb.Learner:
    return cb.PastPosteriors(ARMS, eta, horizon=rounds, segments=SEGMENTS, distinct=DISTINCT, engine="fast")


def fixed_share(rounds: int, eta: float) -> cb.Learner:
    return cb.FixedShare(ARMS, eta, horizon=rounds, segments=SEGMENTS, engine="fast")


def best_on_coins(make: Callable[[int, float], cb.Learner], rounds: int, runs: int) -> float:
    """The best of the rates. `compare` chooses it on runs of another seed."""
    rival = cb.Tuned(lambda eta: make(rounds, eta), {"eta": RATES})
    return cb.compare({"rival": rival}, COINS, rounds, runs, SEED)["rival"].tuning.chosen["eta"]


def learners(rounds: int, posteriors_rate: float, sharing_rate: float) -> dict[str, cb.Learner]:
    return {
        "Algorithm 2": cb.LongTermMemoryAdaptive(ARMS, rounds, engine="fast"),
        "Algorithm 7": cb.PastPosteriorsDoubling(ARMS, rounds, SEGMENTS, DISTINCT, engine="fast"),
        "past posteriors, rate for T": past_posteriors(rounds),
        "past posteriors, η = 0.2": past_posteriors(rounds, 0.2),  # the highest rate that Algorithms 2 and 7 use
        f"past posteriors, tuned: η = {posteriors_rate}": past_posteriors(rounds, posteriors_rate),
        f"Fixed-share, tuned: η = {sharing_rate}": fixed_share(rounds, sharing_rate),
    }


def measure(
    horizons: tuple = (1000, 4000, 16_000, 64_000, 256_000), runs: int = 20, tuning_rounds: int = 16_000
) -> pd.DataFrame:
    """The mean regret against the best four segments, and half of its 95% interval."""
    rates = [best_on_coins(make, tuning_rounds, runs) for make in (past_posteriors, fixed_share)]
    rows = []
    for rounds in horizons:
        for result in cb.compare(learners(rounds, *rates), COINS, rounds, runs, SEED):
            mean, _, high = (curve[-1] for curve in result.interval())
            rows.append(("coins", rounds, result.job.label, mean, high - mean))
        for result in cb.compare(learners(rounds, *rates), turns(rounds), segments=SEGMENTS):
            rows.append(("turns", rounds, result.job.label, result.regret[0, -1], 0))  # nothing here is random
    return pd.DataFrame(rows, columns=["world", "rounds", "learner", "regret", "margin"])


if __name__ == "__main__":
    print(measure().round(1).to_csv(index=False), end="")
