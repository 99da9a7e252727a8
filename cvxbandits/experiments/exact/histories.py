"""Play all histories round by round, as the rows of a batch, within limits on work and memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.experiments.exact.equal_rows import as_words, equal_rows
from cvxbandits.experiments.exact.growth import forecast, in_figures
from cvxbandits.experiments.exact.remembered import RememberingOracle
from cvxbandits.experiments.feedback import FEEDBACK, play_round
from cvxbandits.experiments.job import engine_name, state_size, steps_a_round
from cvxbandits.experiments.wording import counted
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
MOST_FANNED = 16  # a chunk leaves room for each of its rows to branch in up to so many ways
TRUSTED_MOVES, TRUSTED_STEPS = 200_000, 200  # a forecast is trusted after this much work, which takes under a second
SEPARATE_SIZE = 64  # numbers of a batch that cost a search as much memory as a learner that is an object of its own
COUNTED_BITS = 50  # a number of histories with more bits is past every limit, and is left as a power
RANDOMISED = "this learner draws random numbers of its own, so its histories cannot be enumerated"


class States(NamedTuple):
    """The states that some histories have reached after `done` rounds, as the rows of a batch."""

    batch: Learner
    done: int
    share: float  # of that round's work, for the progress bar
    carried: Any  # what the search knows of each row


class Children(NamedTuple):
    """Rows after one more round. Those in the same `group` have the same future, and `first` has a row of each."""

    states: States
    group: Array
    first: Array

    def kept(self, rows: Array, carried: Any) -> States:
        """Only these rows, which are in rising order, with what the search now knows of them."""
        batch = self.states.batch
        return self.states._replace(batch=batch if len(rows) == len(self.group) else batch._take(rows), carried=carried)


class Histories:
    """The tree of all the ways in which a game can go, if each loss has one of so many `values`.

    A round has `branches` ways to go, each an outcome of the losses with a drawn arm. One way from one state is a move.
    If the tree is `small`, it can be played whether or not states merge, a chunk at a time. Otherwise each round is one
    batch, so that all its equal states meet, and the search stops as soon as its growth points past a limit.
    `leaves` is what messages call the tree's leaves. Without `chunked`, no tree counts as small.
    """

    def __init__(self, learner: Learner, values: int, rounds: int, leaves: str, chunked: bool = True) -> None:
        if any(part.randomised for part in learner._walk()):
            raise UnsupportedError(RANDOMISED)
        self.learner, self.rounds, self.leaves, self.chunked = learner, rounds, leaves, chunked
        self.feedback = FEEDBACK[learner.feedback]
        self.branches = self.feedback.count_outcomes(learner.arms, values)
        if self.feedback.draws:
            self.branches *= learner.arms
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
                self._refuse(f"equal states are merged over at most {MAX_MERGED_ROUNDS:,} rounds")
            self._check_moves(self.branches * rounds, self.branches, "at least")

    def explore(self, carried: Any, expand: Callable[[States, Array], Iterable[States]], progress: bool | None) -> None:
        """Walk the tree depth first. `expand(states, p)` hears what each state plays, and yields those that follow."""
        advice = 'On the oracle (engine="fast" is quicker)' if engine_name(self.learner) == "oracle" else None
        with progress_bar(progress, advice, self.rounds, "rounds") as bar:
            waiting = [States(self._root(), 0, 1.0, carried)]
            while waiting:
                states = waiting.pop()
                self._count_moves(states)
                p = _distributions(states.batch)
                bar.update(max(min(states.share, self.rounds - bar.n), 0))
                waiting += expand(states, p)

    def is_last(self, states: States) -> bool:
        """Are these states about to play the last round?"""
        return states.done + 1 == self.rounds

    def chunks(self, moves: int, merging: bool = True) -> Iterator[slice]:
        """The moves of a round, in the parts that are played together. States merge only within a part."""
        size = max(CHUNK_NUMBERS // ((self.size + self.overhead) * min(self.branches, MOST_FANNED)), 1)
        if merging and not self.small:
            size = moves
        return (slice(start, min(start + size, moves)) for start in range(0, moves, size))

    def advance(self, states: States, p: Array, rows: Array, losses: Array, arms: Any, *others: Array) -> Children:
        """Play one move from each of the `rows`. `others` is whatever decides the future, besides the learner."""
        batch = states.batch._take(rows)
        randomness = _randomness(batch)
        repeats = self.batch_safe or np.array_equal(batch._current(), p[rows], equal_nan=True)
        play_round(batch, losses, arms if self.feedback.draws else None)
        if _randomness(batch) != randomness or not repeats:
            raise UnsupportedError(RANDOMISED)
        after = States(batch, states.done + 1, states.share * len(rows) / (len(p) * self.branches), None)
        if (arrays := row_arrays(batch)) is None:  # the rows cannot be compared, so none merge
            return Children(after, np.arange(len(rows)), np.arange(len(rows)))
        alike = np.zeros(len(rows))  # for a learner without any state
        return Children(after, *equal_rows(as_words([*arrays, *others] or [alike])))

    def _root(self) -> Learner:
        """The learner as a batch of one."""
        learner = self.learner.copy()
        oracle = RememberingOracle(self._count_steps)
        for part in learner._walk():
            if engine_name(part) == "oracle":
                part.engine = oracle
        return batch_of(learner, 1)

    # The limits

    def _fits(self, rows: int, rounds: int) -> bool:
        """Can these rows be played for so many rounds if nothing merges?"""
        if not self.chunked or rounds * math.log2(self.branches) > COUNTED_BITS:
            return False
        return rows * self.branches**rounds <= self.most_leaves

    def _count_moves(self, states: States) -> None:
        rows = states.batch.batch[0]
        self.small = self.small or self._fits(rows, self.rounds - states.done)
        if self.small:
            return
        self.moves.append(rows * self.branches)
        self.steps.append(0)
        self.size = max(self.size, state_size(states.batch) // rows)  # a state may grow with the rounds
        if sum(self.moves) > TRUSTED_MOVES or self.moves[-1] * (self.size + self.overhead) > MAX_ROUND_NUMBERS:
            moves = forecast(self.moves, self.rounds)
            widest = moves[:-1].max(initial=0)  # the last round is played in chunks
            self._check_moves(moves.sum(), widest, self._by_growth())

    def _check_moves(self, total: float, widest: float, about: str) -> None:
        most_moves = min(MAX_MOVES, MAX_HISTORY_NUMBERS // self.size)
        self._check(total, most_moves, f"moves {about}", "for this learner")
        most_at_once = MAX_ROUND_NUMBERS // (self.size + self.overhead)
        self._check(widest, most_at_once, f"moves in one round {about}", "for this learner")

    def _count_steps(self, count: int) -> None:
        if self.small or not count:
            return
        self.steps[-1] += count
        if sum(self.steps) > TRUSTED_STEPS:
            total = forecast(self.steps, self.rounds).sum()
            where = 'on the oracle (engine="fast" goes further)'
            self._check(total, MAX_ORACLE_HISTORY_STEPS, f"steps {self._by_growth()}", where)

    def _by_growth(self) -> str:
        return f"if they grow as in the first {len(self.moves)} rounds"

    def _check(self, count: float, most: int, what: str, where: str) -> None:
        if count > most:
            need = f"with equal states merged they take {in_figures(count)} {what}"
            self._refuse(f"{need}, and the limit {where} is {most:,}")

    def _refuse(self, reason: str) -> NoReturn:
        size = f"{in_figures(self.branches)}^{self.rounds}"
        if self.rounds * math.log2(self.branches) < COUNTED_BITS:
            size += f" = {in_figures(self.branches**self.rounds)}"
        if self.chunked and (most := int(math.log(max(self.most_leaves, 1) + 0.5, self.branches))):
            reason += f"; {counted(most, 'round')} would fit without merging"
        if not self.batch_safe:
            reason += "; your own code may go further if it declares `batch_safe`"
        raise InputError(f"{size} {self.leaves} are too many: {reason}")


def _distributions(batch: Learner) -> Array:
    """What each row plays. A copy works it out, since that may change the state, and each child does it for itself."""
    twin = batch.copy()
    p = twin._current()
    if _randomness(twin) != _randomness(batch):
        raise UnsupportedError(RANDOMISED)
    if p.shape != (*batch.batch, batch.arms):
        raise InputError(
            f"{batch.name}: a batch of {batch.batch[0]} gave probabilities of shape {p.shape}; "
            "list in `state` every attribute that changes, with the batch axes in front"
        )
    return p


def _randomness(batch: Learner) -> list[object]:
    return [part.generator.bit_generator.state for part in batch._walk()]
