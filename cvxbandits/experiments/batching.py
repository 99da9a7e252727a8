"""Short trials of a learner in a batch: does it play as it does alone, and how fast?"""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

from cvxbandits.learners import Learner
from cvxbandits.validation import Array

ROWS, ROUNDS = 3, 20  # a missing axis or a shared number shows as soon as the rows have seen different losses
ALIKE = 1e-8  # NumPy may add up a batch in another order, and a few rounds widen that rounding


def batch_fault(learner: Learner, rounds: int, shuffled: bool = False) -> str | None:
    """What goes wrong in a batch, if a short trial shows anything. Rows are `shuffled` as a search does with `take`."""
    if all(type(part).__module__.startswith("cvxbandits.") for part in learner.walk()):
        return None
    rounds = min(rounds, ROUNDS)
    losses, draws = _trial_rounds(learner, rounds, ROWS)
    try:
        singles = [learner.repeated(1) for _ in range(ROWS)]
        alone = np.hstack([list(_played(singles[i], losses[:, [i]], draws[:, [i]])) for i in range(ROWS)])
    except Exception:  # it cannot play plain rounds, which is no fault of batching; the real ones will tell
        return None
    if _randomness(singles[0]) != _randomness(learner):
        return "it draws from `generator`, and does not set `randomised`"
    try:
        together = np.array(list(_played(learner.repeated(ROWS), losses, draws, shuffled)))
    except Exception as error:
        return f"it plays alone, and in a batch it raises {type(error).__name__}: {error}"
    if together.shape != alone.shape:
        return f"a batch of {ROWS} gave probabilities of shape {together.shape[1:]}"
    apart = ~np.isclose(together, alone, rtol=ALIKE, atol=ALIKE, equal_nan=True).reshape(rounds, -1).all(axis=1)
    return f"in round {apart.argmax() + 1} it plays otherwise in a batch than alone" if apart.any() else None


def seconds_a_round(learner: Learner, rows: int, rounds: int) -> float:
    """The quickest of so many plain rounds of a batch. The first is left out, since its step is often trivial."""
    times = [time.perf_counter() for _ in _played(learner.repeated(rows), *_trial_rounds(learner, rounds, rows))]
    return float(np.diff(times).min())


def _trial_rounds(learner: Learner, rounds: int, rows: int) -> tuple[Array, Array]:
    """Losses of 0 and 1, and the random numbers that draw the arms."""
    generator = np.random.default_rng(0)
    losses = generator.integers(2, size=(rounds, rows, learner.arms))
    return np.clip(losses, *learner.loss_range).astype(float), generator.random((rounds, rows, 1))


def _randomness(learner: Learner) -> list[object]:
    return [part.generator.bit_generator.state for part in learner.walk()]


def _played(batch: Learner, losses: Array, draws: Array, shuffled: bool = False) -> Iterator[Array]:
    """Play each round, and then give its distributions by row."""
    rows = np.arange(losses.shape[1])
    for table, draw in zip(losses, draws, strict=True):
        if shuffled:
            batch, rows = batch.take(np.roll(np.arange(len(rows)), 1)), np.roll(rows, 1)
        p = batch.current()
        # `draw_rows` would compile a kernel, which a user of the oracle has no other need of.
        arms = None if batch.feedback == "full" else (p.cumsum(axis=-1) > draw[rows]).argmax(axis=-1)
        played = p[rows.argsort()]
        batch.advance(table[rows, arms] if batch.feedback == "bandit" else table[rows], arms)
        yield played
