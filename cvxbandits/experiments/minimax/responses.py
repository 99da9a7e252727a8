"""What a learner, or an adversary that draws a whole table, is sure of. Every sum is exact, and no solver is used."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.validation import Array


def least_losses(rules: GameRules) -> Array:
    """The best comparator's loss on every table."""
    tables = rules.tables(np.arange(len(rules.vectors) ** rules.rounds)).astype(float)
    tracker = rules.comparator.tracker(len(tables))
    tracker.add(tables)
    return tracker.least().astype(int)


def worst_case(rules: GameRules, p: list[Array]) -> Fraction:
    """The largest expected regret, over all tables, of the learner that plays p[t][h] after the history h."""
    reach, loss = np.ones(1, dtype=object), np.zeros(1, dtype=object)
    for t, each in enumerate(p):
        plays = reach[:, None] * each
        reach = plays[:, rules.arm_of].ravel()
        plays = plays.reshape(*[len(rules.arm_of)] * t, rules.arms)
        for axis in range(t):  # from signals to loss vectors: add up the signals that a vector gives, one per arm
            plays = plays.take(rules.signal, axis).sum(axis=axis + 1)
        loss = (loss[:, None] + plays.reshape(-1, rules.arms) @ rules.vectors.T).ravel()
    return _fraction((loss - least_losses(rules)).max())


def best_response(rules: GameRules, chances: Array) -> Fraction:
    """The least expected regret of any learner, if the table is drawn with these chances."""
    signals = range(len(rules.arm_of))
    giving = [np.flatnonzero(rules.signal[:, rules.arm_of[signal]] == signal) for signal in signals]
    joint, later = chances.reshape([len(rules.vectors)] * rules.rounds), None
    for t in reversed(range(rules.rounds)):
        losses, joint = joint @ rules.vectors, joint.sum(axis=-1)
        for axis in range(t):  # from loss vectors to signals: add up the vectors that give a signal
            losses = np.stack([losses.take(vectors, axis).sum(axis=axis) for vectors in giving], axis)
        if later is not None:
            losses = losses + later @ np.eye(rules.arms, dtype=int)[rules.arm_of]
        later = losses.min(axis=-1)
    return _fraction(later - chances @ least_losses(rules))


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.numerator), int(value.denominator))
