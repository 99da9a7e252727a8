"""Play all histories round by round, as the rows of a batch, within limits on work and memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple, NoReturn, Self

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.experiments.exact.equal_rows import as_words, equal_rows
from cvxbandits.experiments.exact.growth import forecast, in_figures
from cvxbandits.experiments.exact.remembered import RememberingOracle
from cvxbandits.experiments.job import engine_name, state_size, steps_a_round
from cvxbandits.learners import Learner
from cvxbandits.learners.batches import row_arrays
from cvxbandits.learners.separately import batch_of
from cvxbandits.learners.users import is_batch_safe
from cvxbandits.limits import (
    MAX_HISTORIES,
    MAX_HISTORY_NUMBERS,
    MAX_MERGED_ROUNDS,
    MAX_MOVES,
    MAX_ORACLE_HISTORY_STEPS,
    MAX_ROUND_NUMBERS,
)
from cvxbandits.progress import progress_bar
from cvxbandits.validation import Array

CHUNK_NUMBERS = 400_000  # of state in one batch, which then stays in the processor's cache
PROBE_MOVES, PROBE_STEPS = 200_000, 200  # a forecast is trusted after this much work, which takes under a second
SEPARATE_SIZE = 64  # numbers of a batch that cost a search as much memory as a learner that is an object of its own
RANDOMISED = "this learner draws random numbers of its own, so its histories cannot be enumerated"


class Children(NamedTuple):
    """A batch after one more round. Rows in the same `group` have the same future; `first` has a row of each."""

    batch: Learner
    group: Array
    first: Array

    def kept(self, rows: Array) -> Learner:
        """The batch of these rows, which are in rising order."""
        return self.batch if len(rows) == len(self.group) else self.batch.take(rows)


class Histories:
    """The tree in which each of the `rounds` can go in `branches` ways. Playing one way from one state is a move.

    If the tree is `small`, it can be played whether or not states merge, a chunk at a time. Otherwise each round is one
    batch, so that all its equal states meet, and the search stops as soon as its growth points past a limit.
    `what` names the leaves in messages. Use it in a `with` block, which shows the progress.
    """

    def __init__(
        self, learner: Learner, branches: int, rounds: int, what: str, progress: bool | None, chunked: bool = True
    ) -> None:
        if any(part.randomised for part in learner.walk()):
            raise UnsupportedError(RANDOMISED)
        self.learner, self.branches, self.rounds, self.what = learner, branches, rounds, what
        self.progress, self.chunked = progress, chunked
        self.batch_safe = is_batch_safe(learner)
        self.size = state_size(learner)
        self.overhead = 0 if self.batch_safe else SEPARATE_SIZE
        self.most_leaves = min(MAX_HISTORIES, MAX_HISTORY_NUMBERS // self.size)
        if engine_name(learner) == "oracle":
            self.most_leaves = min(self.most_leaves, MAX_ORACLE_HISTORY_STEPS // steps_a_round(learner))
        self.moves: list[int] = []  # of each round so far
        self.steps: list[int] = []  # that the oracle has solved, likewise
        self.small = self._fits(1, rounds)
        if not self.small:
            if rounds > MAX_MERGED_ROUNDS:
                self.refuse(f"equal states are merged over at most {MAX_MERGED_ROUNDS:,} rounds")
            self._check_moves(branches * rounds, branches, "at least")

    def __enter__(self) -> Self:
        advice = 'On the oracle (engine="fast" is quicker)' if engine_name(self.learner) == "oracle" else None
        self._open = ExitStack()
        self.bar = self._open.enter_context(progress_bar(self.progress, advice, self.rounds, "rounds"))
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def root(self) -> Learner:
        """The learner as a batch of one."""
        learner, oracle = self.learner.copy(), RememberingOracle(self._count_steps, lambda: self.bar.update(0))
        for part in learner.walk():
            if engine_name(part) == "oracle":
                part.engine = oracle
        return batch_of(learner, 1)

    def play(self, batch: Learner, done: int, share: float = 1.0) -> Array:
        """The distributions of states that have played `done` rounds, and are this `share` of that round's work."""
        rows = batch.batch[0]
        self.small = self.small or self._fits(rows, self.rounds - done)
        if not self.small:
            self.moves.append(rows * self.branches)
            self.steps.append(0)
            self.size = max(self.size, state_size(batch) // rows)  # a state may grow with the rounds
            self._foresee_moves()
        twin = batch.copy()  # `distribution` may change the state, and each child calls it for itself
        p = self._played = twin.current()
        if _randomness(twin) != _randomness(batch):
            raise UnsupportedError(RANDOMISED)
        if p.shape != (rows, batch.arms):
            raise InputError(
                f"{batch.name}: a batch of {rows} gave probabilities of shape {p.shape}; "
                "list in `state` every attribute that changes, with the batch axes in front"
            )
        self.bar.update(max(min(share, self.rounds - self.bar.n), 0))
        return p

    def chunks(self, moves: int, last: bool = False) -> Iterator[slice]:
        """The moves of a round, in the parts that are played together. Nothing merges after the `last` round."""
        numbers = (self.size + self.overhead) * min(self.branches, 16)
        size = max(CHUNK_NUMBERS // numbers, 1) if self.small or last else moves
        return (slice(start, min(start + size, moves)) for start in range(0, moves, size))

    def advance(self, batch: Learner, rows: Array, seen: Array, arm: Array | None, *others: Array) -> Children:
        """Play one move from each of the `rows`. `others` is whatever decides the future, besides the learner."""
        child = batch.take(rows)
        randomness = _randomness(child)
        p = child.current()
        child.advance(seen, arm)
        repeats = self.batch_safe or np.array_equal(p, self._played[rows], equal_nan=True)
        if _randomness(child) != randomness or not repeats:
            raise UnsupportedError(RANDOMISED)
        if (state := row_arrays(child)) is None:
            return Children(child, np.arange(len(rows)), np.arange(len(rows)))
        return Children(child, *equal_rows(as_words([*state, *others] or [np.zeros(len(rows))])))

    def refuse(self, reason: str) -> NoReturn:
        size = f"{in_figures(self.branches)}^{self.rounds}"
        if self.rounds * math.log2(self.branches) < 50:
            size += f" = {in_figures(self.branches**self.rounds)}"
        if self.chunked and (most := int(math.log(max(self.most_leaves, 1) + 0.5, self.branches))):
            reason += f"; {most} round{'s' * (most > 1)} would fit without merging"
        if not self.batch_safe:
            reason += "; your own code may go further if it declares `batch_safe`"
        raise InputError(f"{size} {self.what} are too many: {reason}")

    def _fits(self, rows: int, rounds: int) -> bool:
        """Can these rows be played for so many rounds if nothing merges?"""
        if not self.chunked or rounds * math.log2(self.branches) > 64:
            return False
        return rows * self.branches**rounds <= self.most_leaves

    def _foresee_moves(self) -> None:
        if sum(self.moves) > PROBE_MOVES or self.moves[-1] * (self.size + self.overhead) > MAX_ROUND_NUMBERS:
            moves = forecast(self.moves, self.rounds)
            self._check_moves(moves.sum(), moves[:-1].max(initial=0), self._by_growth())

    def _check_moves(self, total: float, widest: float, about: str) -> None:
        most_moves = min(MAX_MOVES, MAX_HISTORY_NUMBERS // self.size)
        most_at_once = MAX_ROUND_NUMBERS // (self.size + self.overhead)
        for count, where, most in [(total, "", most_moves), (widest, " in one round", most_at_once)]:
            if count > most:
                self.refuse(
                    f"with equal states merged they take {in_figures(count)} moves{where} {about}, "
                    f"and the limit for this learner is {most:,}"
                )

    def _count_steps(self, count: int) -> None:
        if self.small or not count:
            return
        self.steps[-1] += count
        total = forecast(self.steps, self.rounds).sum()
        if sum(self.steps) > PROBE_STEPS and total > MAX_ORACLE_HISTORY_STEPS:
            self.refuse(
                f"with equal states merged they take {in_figures(total)} steps {self._by_growth()}, "
                f'and the limit on the oracle is {MAX_ORACLE_HISTORY_STEPS:,} (engine="fast" goes further)'
            )

    def _by_growth(self) -> str:
        return f"if they grow as in the first {len(self.moves)} rounds"


def _randomness(batch: Learner) -> list[object]:
    return [part.generator.bit_generator.state for part in batch.walk()]


def ways(feedback: str, means: Array, coins: bool) -> tuple[Array, Array, Array]:
    """For each way that a round can go: the arm, what is seen, and its chance given the arm."""
    arms = np.arange(1 if feedback == "full" else len(means))
    if feedback == "bandit":
        if not coins:
            return arms, means, np.ones(len(arms))
        return np.tile(arms, 2), np.repeat([0.0, 1.0], len(arms)), np.concatenate([1 - means, means])
    vectors = loss_vectors(len(means), np.array([0.0, 1.0])) if coins else means[None]
    odds = np.where(vectors == 1, means, 1 - means).prod(axis=1) if coins else np.ones(1)
    return np.repeat(arms, len(vectors)), np.tile(vectors, (len(arms), 1)), np.tile(odds, len(arms))


def count_ways(feedback: str, arms: int, values: int) -> int:
    """How many ways a round can go, if each loss has one of so many values."""
    outcomes = values if feedback == "bandit" else values**arms
    return outcomes * (1 if feedback == "full" else arms)


def loss_vectors(arms: int, values: Array) -> Array:
    """Every vector of these values, with the first arm changing slowest."""
    return np.stack(np.meshgrid(*[values] * arms, indexing="ij", copy=False), axis=-1).reshape(-1, arms)
