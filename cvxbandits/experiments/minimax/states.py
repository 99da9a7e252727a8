"""The states of the game under full information. Only the comparator's standing matters, and not the history."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from cvxbandits.errors import InputError
from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.learners.batches import least_entries
from cvxbandits.limits import MAX_MINIMAX_CELLS, MAX_MINIMAX_MOVES, MAX_MINIMAX_ROUNDS
from cvxbandits.validation import Array, integer


class Moves(NamedTuple):
    """What each loss vector does to each state of one round. The first two axes are (state, vector)."""

    after: Array  # the state of the next round
    order: Array  # for each arm of that state, the arm of this one that it was
    best_loss: Array  # what the best comparator's loss grows by


def all_moves(rules: GameRules, bar: tqdm) -> list[Moves]:
    """The moves of every round, from the one state of round 1.

    A state is a table `behind[set, s, i]`: how far the best sequence that stays within a set of arms, has switched at
    most s times and now stands on arm i, is behind the best of all. Two rules merge states that have the same future.
    With r rounds left, being more than r behind is as good as being r behind, since neither can get ahead. And the
    arms are renamed in the order of their standing.
    """
    against, vectors = rules.comparator, rules.vectors.astype(np.int16)
    sets = np.zeros((len(against.subsets()), rules.arms), dtype=bool)
    np.put_along_axis(sets, against.subsets(), True, axis=1)
    shape = (len(sets), min(against.segments, rules.rounds) if against.switches else 1, rules.arms)
    cells = math.prod(shape)
    if not against.switches:  # a state is then a sorted list of gaps, each at most the rounds played and those left
        halves = (rules.rounds // 2, (rules.rounds - 1) // 2)
        _check_size(rules, sum(math.comb(half + rules.arms, rules.arms) for half in halves), cells, "")
    integer(rules.rounds, "rounds", 1, MAX_MINIMAX_ROUNDS)

    moves: list[Moves] = []
    states, count = np.zeros((1, *shape), dtype=np.int16), 0
    for played in range(rules.rounds):
        count += len(states)
        # Losses of 0 keep a state as it is, so each lasts until the rounds that are left begin to merge it.
        _check_size(rules, count + len(states) * max(rules.rounds - 2 * played - 1, 0), cells)
        left = rules.rounds - played - 1
        following, after, order, best_loss = _after(states, vectors, sets, left)
        parts = after.astype(np.int32), order.astype(np.int8), best_loss.astype(np.int8)
        moves.append(Moves(*(part.reshape(len(states), len(vectors), *part.shape[1:]) for part in parts)))
        states = following
        bar.update()
    return moves


def _after(states: Array, vectors: Array, sets: Array, left: int) -> tuple[Array, Array, Array, Array]:
    """The states that one more round leads to, and the fields of `Moves` with a row for each move."""
    behind = (states[:, None] + vectors[:, None, None]).reshape(-1, *states.shape[1:])
    best_loss, behind = _standing(behind, sets, left)
    order, behind = _renamed(behind, sets)
    whole = behind.reshape(len(behind), -1).view(f"V{behind[0].nbytes}").ravel()
    _, first, after = np.unique(whole, return_index=True, return_inverse=True)
    return behind[first], after, order, best_loss


def _standing(losses: Array, sets: Array, most: int) -> tuple[Array, Array]:
    """The least loss, and how far each sequence is behind it once it has had the chance to switch, up to `most`."""
    inside, never = sets[:, None], np.iinfo(losses.dtype).max
    least = least_entries(np.where(inside, losses, never))[..., None]
    losses[:, :, 1:] = np.minimum(losses[:, :, 1:], least[:, :, :-1])
    best = least.min(axis=(1, 2), keepdims=True)
    return best.ravel(), np.where(inside, np.minimum(losses - best, most), 0)


def _renamed(behind: Array, sets: Array) -> tuple[Array, Array]:
    """The arms in the order of their standing, and the tables in that order. Any order would be correct."""
    order = np.lexsort(behind.sum(axis=1).transpose(1, 0, 2))
    position = np.zeros(2 ** sets.shape[1], dtype=int)
    position[GameRules.index(sets)] = np.arange(len(sets))
    old_sets = position[(1 << order) @ sets.T]
    behind = behind[np.arange(len(behind))[:, None], old_sets]
    return order, np.ascontiguousarray(np.take_along_axis(behind, order[:, None, None], axis=-1))


def _check_size(rules: GameRules, states: int, cells: int, least: str = "at least ") -> None:
    moves = states * len(rules.vectors)
    size = f"{rules}: {least}{states:,} states × {len(rules.vectors):,} loss vectors"
    if moves > MAX_MINIMAX_MOVES:
        raise InputError(f"{size} = {moves:,} moves are too many; the limit is {MAX_MINIMAX_MOVES:,}")
    if moves * cells > MAX_MINIMAX_CELLS:
        size += f" × {cells:,} numbers in a state = {moves * cells:,}"
        raise InputError(f"{size} are too many; the limit is {MAX_MINIMAX_CELLS:,}")
