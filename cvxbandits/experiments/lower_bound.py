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

MOST_PILOTS = 100_000  # they are played as one batch, which must fit in memory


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
    pilots = batch_of(learner, integer(runs, "runs", 1, MOST_PILOTS))
    pilots.generator = np.random.default_rng(fixed_seed(seed))
    enough = math.sqrt(pairing.rounds * learner.arms / segments)
    plan: list[list[int]] = []
    for start, stop in pairwise(layout.edges(pairing.rounds).tolist()):
        length = min(layout.stretch(pairing.rounds), stop - start)
        stretches, rest = divmod(stop - start, length)
        trial = pilots.copy()
        others = np.array([_plays(trial, pairing, length)[1:] for _ in range(stretches)])  # all arms but arm 0
        if others.sum() + _plays(trial, pairing, rest)[1:].sum() >= enough:
            plan.append([])
            pilots = trial
        else:
            stretch, other = divmod(int(others.argmin()), learner.arms - 1)
            switch, arm = start + stretch * length, other + 1
            plan.append([switch, arm])
            _plays(pilots, pairing, switch - start)
            _plays(pilots, pairing, stop - switch, best=arm)
    return TwoSparse(learner.arms, segments, plan)


def _plays(pilots: Learner, pairing: Pairing, rounds: int, best: int | None = None) -> Array:
    """Play rounds in which arm 0 loses −½ and the `best` arm, if any, −1. Return each arm's expected plays."""
    losses = np.zeros((1, pilots.arms))
    losses[0, 0] = -0.5
    if best is not None:
        losses[0, best] = -1.0
    expected = np.zeros(pilots.arms)
    for _ in range(rounds):
        expected += pilots._current().mean(axis=0)
        play_round(pilots, pairing.rescaled(losses), pilots.choose())
    return expected
