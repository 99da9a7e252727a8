"""The adversary in the proof of Theorem 6 of Zheng et al., aimed at a given learner."""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments import TwoSparse
from cvxbandits.experiments.feedback import play_round
from cvxbandits.experiments.job import Pairing, checked_learner, fixed_seed
from cvxbandits.learners import Learner
from cvxbandits.learners.separately import batch_of
from cvxbandits.validation import Array, integer


def two_sparse_against(
    learner: Learner, rounds: int, segments: int = 2, runs: int = 100, seed: int | None = 0, rescale: Any = False
) -> TwoSparse:
    """The `TwoSparse` sequence that the proof picks for a bandit learner, with expectations taken from pilot runs.

    In each interval the learner is tried on −½e₀. If it leaves arm 0 at least √(TK/S) times, that sequence
    stands. Otherwise the arm that it plays least in some stretch gets loss −1 from the start of that stretch.
    """
    if checked_learner(learner).feedback != "bandit":
        raise InputError(f"the construction is for a bandit, and this learner takes {learner.feedback} feedback")
    if "advice" in learner.takes:
        raise InputError(f"the construction has no experts, and {learner.name} follows experts' advice")
    layout = TwoSparse(learner.arms, segments)
    pairing = Pairing(learner, layout, rounds, rescale)
    pilots, stretch = batch_of(learner, integer(runs, "runs", 1, 100_000)), layout.stretch(pairing.rounds)
    pilots.generator = np.random.default_rng(fixed_seed(seed))

    def plays(batch: Learner, count: int, best: int = 0) -> Array:
        """How often each arm is expected to be played in the next rounds."""
        losses, expected = np.zeros(batch.arms), np.zeros(batch.arms)
        losses[best], losses[0] = -1.0, -0.5
        for _ in range(count):
            expected += batch.current().mean(axis=0)
            play_round(batch, pairing.rescaled(losses)[None], batch.choose())
        return expected

    plan: list[list[int]] = []
    for start, stop in pairwise(layout.edges(pairing.rounds).tolist()):
        trial, length = pilots.copy(), min(stretch, stop - start)
        counts = np.array([plays(trial, length)[1:] for _ in range((stop - start) // length)])
        departures = counts.sum() + plays(trial, (stop - start) % length)[1:].sum()
        if departures >= math.sqrt(pairing.rounds * learner.arms / segments):
            plan.append([])
            pilots = trial
            continue
        which, arm = divmod(int(counts.argmin()), learner.arms - 1)
        plan.append([start + which * length, arm + 1])
        plays(pilots, which * length)
        plays(pilots, stop - plan[-1][0], arm + 1)
    return TwoSparse(learner.arms, segments, plan)
