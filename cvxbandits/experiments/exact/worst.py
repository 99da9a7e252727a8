"""The table of losses, each from a few values, on which a learner has the most regret."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.experiments.comparators import Comparator, comparator_for
from cvxbandits.experiments.exact.growth import in_figures
from cvxbandits.experiments.exact.histories import Children, Histories, count_ways, loss_vectors
from cvxbandits.experiments.job import checked_learner
from cvxbandits.experiments.results import html_table
from cvxbandits.learners import Learner
from cvxbandits.learners.batches import least_entries
from cvxbandits.limits import MAX_ROUND_NUMBERS, MAX_ROUNDS
from cvxbandits.problem.domains import Simplex
from cvxbandits.text import table
from cvxbandits.validation import Array, integer, numbers, require, shown

SHOWN_ROUNDS = 30  # more do not fit across a screen
ZERO_AND_ONE = np.array([0, 1], dtype=np.int8)  # the vectors of 24 arms would not fit in memory as doubles


class WorstSequence(NamedTuple):
    """`losses`, with a row per round, give the largest `regret` of all the `sequences` made of `values`.

    Losses between the values were not searched, and may give more regret.
    """

    losses: Array
    regret: float
    sequences: int
    values: tuple[float, ...]

    def _shown(self) -> tuple[str, dict[str, list[str]]]:
        columns = {"round": [f"arm {arm}" for arm in range(self.losses.shape[1])]}
        for t, row in enumerate(self.losses, 1):
            hidden = SHOWN_ROUNDS // 2 < t <= len(self.losses) - SHOWN_ROUNDS // 2
            columns["…" if hidden else str(t)] = ["…" if hidden else f"{loss:g}" for loss in row]
        *others, last = (f"{value:g}" for value in self.values)
        searched = f"{in_figures(self.sequences)} sequences with only losses of {', '.join(others)} and {last}"
        return f"The worst of {searched}, with regret {self.regret:.12g}", columns

    def __repr__(self) -> str:
        caption, columns = self._shown()
        return f"{caption}\n{table(columns)}"

    def _repr_html_(self) -> str:
        return html_table(*self._shown())


def worst_sequence(
    learner: Learner,
    rounds: int | None = None,
    *,
    values: Any = None,
    comparator: Any = None,
    progress: bool | None = None,
) -> WorstSequence:
    """The sequence on which a learner has the most regret, of those whose losses are all among `values`.

    The default values are 0 and 1. Other losses may give more regret.

    Under bandit or graph feedback it is fixed before play, and the regret is the exact mean over the learner's draws.

    >>> import cvxbandits as cb
    >>> worst = worst_sequence(cb.Hedge(2, eta=math.log(3), engine="fast"), rounds=2)
    >>> round(worst.regret, 12), worst.sequences
    (0.75, 16)
    """
    if checked_learner(learner).feedback == "semi-bandit":
        raise UnsupportedError("histories with sets of arms cannot be enumerated; sample them with simulate")
    if "advice" in learner.takes:
        raise UnsupportedError("histories with advice cannot be enumerated; sample them with simulate")
    rounds = integer(learner.horizon if rounds is None else rounds, "rounds", 1, MAX_ROUNDS)
    values = ZERO_AND_ONE if values is None else _checked_values(values, learner)
    full, branches = learner.feedback == "full", count_ways(learner.feedback, learner.arms, len(values))
    if not full:
        _check_tables(len(values), learner.arms, rounds, done=0, states=1)
    with Histories(learner, branches, rounds, "sequences" if full else "histories", progress, chunked=full) as tree:
        against = comparator_for(learner, None, rounds, None, None, comparator)
        losses, regret = (_worst_path if full else _worst_table)(tree, against, values)
    sequences = len(values) ** (learner.arms * rounds)
    return WorstSequence(losses.astype(float), regret, sequences, tuple(map(float, values)))


def _checked_values(given: Any, learner: Learner) -> Array:
    """In rising order, each once."""
    values, (low, high) = numbers(given, "values"), learner.loss_range
    if values.ndim != 1 or len(np.unique(values)) < 2:
        raise InputError(f"values: expected a list of two or more different losses, got {shown(given)}")
    require((low <= values) & (values <= high), values, "values", f"a loss from {low:g} to {high:g}")
    return np.unique(values)


def _worst_path(tree: Histories, against: Comparator, values: Array) -> tuple[Array, float]:
    """Full information. Of the sequences that leave learner and comparator in one state, the worst so far goes on.

    The comparator's state is the arms' totals. If its weights add up to a fixed mass, a loss that all arms share costs
    it that mass for certain, so only the totals less their least decide what is to come.
    """
    vectors, domain = loss_vectors(tree.learner.arms, values), against.domain
    mass = 1.0 if domain is None else domain.total if isinstance(domain, Simplex) else None
    count, arms = vectors.shape
    worst, worst_trail = -math.inf, None
    # A trail holds the move that made each row, as (the row before) · count + (its vector), and the trail before.
    waiting: list[Any] = [(0, 1.0, tree.root(), np.zeros(1), np.zeros((1, arms)), None)]
    while waiting:
        done, share, batch, own_before, totals_before, trail = waiting.pop()
        p, last = tree.play(batch, done, share), done + 1 == tree.rounds
        for part in tree.chunks(len(p) * count, last):
            moves = np.arange(part.start, part.stop, dtype=np.int32)
            rows, way = np.divmod(moves, count)
            losses = vectors.take(way, axis=0).astype(float)
            own = own_before[rows] + np.vecdot(p.take(rows, axis=0), losses)
            totals = totals_before.take(rows, axis=0) + losses
            if not last:
                shared = np.zeros(len(own)) if mass is None else least_entries(totals)
                children = tree.advance(batch, rows, losses, None, totals - shared[:, None])
                kept = _largest_of_each(children, own - (mass or 0) * shared)
                portion = share * len(moves) / (len(p) * count)
                waiting.append((done + 1, portion, children.kept(kept), own[kept], totals[kept], (moves[kept], trail)))
            elif (regrets := own - against.least(totals)).max() > worst:
                worst, worst_trail = float(regrets.max()), (moves[[regrets.argmax()]], trail)
    row, chosen = 0, []
    while worst_trail is not None:
        moves, worst_trail = worst_trail
        row, vector = divmod(int(moves[row]), count)
        chosen.append(vector)
    return vectors[chosen[::-1]], worst


def _largest_of_each(children: Children, values: Array) -> Array:
    """The first row with the largest value in each group, in rising order."""
    group, count = children.group, len(children.first)
    if count == len(group):
        return children.first
    largest, kept = np.full(count, -np.inf), np.full(count, len(group))
    np.maximum.at(largest, group, values)
    winners = np.flatnonzero(values == largest[group])
    np.minimum.at(kept, group[winners], winners)
    return np.sort(kept)


def _worst_table(tree: Histories, against: Comparator, values: Array) -> tuple[Array, float]:
    """Bandit or graph feedback. The table cannot depend on the draws, so each table gets its own expected loss.

    Let V(s, table) be the expected loss from state s on a table for the rounds to come. Backwards from the last round,
    V(s, (ℓ, rest)) = Σ_i p_i(s)·(ℓ_i + V(the state after s draws i and sees its part of ℓ, rest)).
    """
    feedback, arms = tree.learner.feedback, tree.learner.arms
    vectors, batch, layers = loss_vectors(arms, values), tree.root(), []
    outcomes = values if feedback == "bandit" else vectors
    for done in range(1, tree.rounds):
        p = tree.play(batch, done - 1)
        arm, outcome = np.divmod(np.arange(tree.branches), len(outcomes))
        rows, taken = np.nonzero(p[:, arm])
        children = tree.advance(batch, rows, outcomes[outcome[taken]].astype(float), arm[taken])
        _check_tables(len(values), arms, tree.rounds, done, len(children.first))
        following = np.zeros((len(p), len(arm)), dtype=np.int32)  # an arm that is never drawn may lead anywhere
        following[rows, taken] = children.group
        layers.append((p, following))
        batch = children.kept(children.first)

    expected = np.einsum("si,vi->sv", tree.play(batch, tree.rounds - 1), vectors)
    for p, following in reversed(layers):
        later, expected = expected, np.zeros((len(p), len(vectors), expected.shape[1]))
        for (index, i), loss in np.ndenumerate(vectors):
            way = i * len(outcomes) + (values.searchsorted(loss) if feedback == "bandit" else index)
            expected[:, index] += p[:, [i]] * (loss + later[following[:, way]])
        expected = expected.reshape(len(p), -1)

    regrets, halves = expected[0], (tree.rounds - tree.rounds // 2, tree.rounds // 2)
    early, late = (_totals_of_tables(vectors, rounds) for rounds in halves)
    for part in tree.chunks(len(regrets), last=True):
        first, second = np.divmod(np.arange(part.start, part.stop), len(late))
        regrets[part] -= against.least((early[first] + late[second]).astype(float))
    chosen = np.unravel_index(regrets.argmax(), (len(vectors),) * tree.rounds)
    return vectors[list(chosen)], float(regrets.max())


def _totals_of_tables(vectors: Array, rounds: int) -> Array:
    """The arms' total losses in every table, with the first round changing slowest."""
    totals = np.zeros_like(vectors[:1])
    for _ in range(rounds):
        totals = (totals[:, None] + vectors).reshape(-1, vectors.shape[1])
    return totals


def _check_tables(values: int, arms: int, rounds: int, done: int, states: int) -> None:
    """Each of the `states` after `done` rounds needs an expected loss for every way that the table can go on."""
    entries = arms * (rounds - done)
    if entries * math.log2(values) + math.log2(states) > math.log2(MAX_ROUND_NUMBERS):
        need = f"{states:,} states × {values}^{entries} endings are" if done else "that is"
        raise InputError(
            f"{values}^{arms * rounds} tables are too many: each has its own expected regret, "
            f"and {need} past the limit of {MAX_ROUND_NUMBERS:,}"
        )
