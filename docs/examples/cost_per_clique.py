"""Erez and Koren's regularizer on graphs made of cliques, beside its rivals. Every learner is tuned alike.

It prints the final regrets as CSV, which the course keeps in notebooks/results and docs/experiments.md discusses.
"""

from itertools import combinations

import numpy as np
import pandas as pd

import cvxbandits as cb

SEED = 2021
RATES = [0.5, 1, 2, 4, 8, 16, 32]  # every learner tries each c in the rate c/√t
SETTINGS = {  # the sizes of the cliques, and the best arm
    "8 + 8, best alone": ([1] * 8 + [8], 0),
    "8 + 56, best alone": ([1] * 8 + [56], 0),
    "8 + 248, best alone": ([1] * 8 + [248], 0),
    "8 + 248, best in the clique": ([1] * 8 + [248], 255),
    "4 cliques of 64": ([64] * 4, 0),
}


def learners(sizes: list[int], rounds: int) -> dict[str, cb.Tuned]:
    arms = sum(sizes)
    cliques = [clique.tolist() for clique in np.split(np.arange(arms), np.cumsum(sizes)[:-1])]
    graph = cb.FeedbackGraph([edge for clique in cliques for edge in combinations(clique, 2)])
    alpha = np.ceil(100 * (1 + np.log(max(sizes)) ** 2 / 4)) / 100  # just enough for convexity
    by_clique = np.repeat([1 / (len(sizes) * size) for size in sizes], sizes)  # every clique starts with equal weight

    def tuned(kind: type, **options: object) -> cb.Tuned:
        return cb.Tuned(lambda c: kind(arms, eta=cb.Rate(c, -0.5), engine="fast", **options), {"c": RATES})

    return {
        "Tsallis–Shannon": tuned(cb.TsallisShannonFTRL, cliques=cliques, horizon=rounds, alpha=alpha, beta=0),
        "Exp3-SET": tuned(cb.Exp3Set, graph=graph),
        "q-ftrl": tuned(cb.QFTRL, graph=graph, q=0.5),
        "Exp3-SET, prior by clique": tuned(cb.Exp3Set, graph=graph, prior=by_clique),
        "q-ftrl, prior by clique": tuned(cb.QFTRL, graph=graph, q=0.5, prior=by_clique),
    }


def measure(settings: dict = SETTINGS, rounds: int = 4000, runs: int = 60, tuning_runs: int = 15) -> pd.DataFrame:
    """The mean regret, half of its 95% interval, and the c that the tuning runs chose."""
    rows = []
    for setting, (sizes, best) in settings.items():
        coins = cb.Bernoulli(arms=sum(sizes), gap=0.25, best=best)
        race = cb.compare(learners(sizes, rounds), coins, rounds, runs, SEED, tuning={"runs": tuning_runs})
        for result in race:
            mean, _, high = (curve[-1] for curve in result.interval())
            rows.append((setting, result.job.label, mean, high - mean, result.tuning.chosen["c"]))
    return pd.DataFrame(rows, columns=["setting", "learner", "regret", "margin", "c"])


if __name__ == "__main__":
    print(measure().round(1).to_csv(index=False), end="")
