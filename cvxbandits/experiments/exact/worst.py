"""The table of losses, each from a few values, on which a learner has the most regret."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.experiments.comparators import Comparator, comparator_for
from cvxbandits.experiments.exact.growth import in_figures
from cvxbandits.experiments.exact.histories import Children, Histories, States
from cvxbandits.experiments.feedback import FEEDBACK, Feedback, loss_vectors
from cvxbandits.experiments.job import checked_learner
from cvxbandits.experiments.wording import html_table
from cvxbandits.learners import Learner
from cvxbandits.learners.batches import least_entries
from cvxbandits.limits import MAX_ROUND_NUMBERS, MAX_ROUNDS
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
    Each table then needs its own mean, so only a few rounds can be searched. States merge as in `exact_regret`, and
    fewer do with more values.

    >>> import cvxbandits as cb
    >>> worst = worst_sequence(cb.Hedge(2, eta=math.log(3), engine="fast"), rounds=2)
    >>> round(worst.regret, 12), worst.sequences
    (0.75, 16)
    """
    draws = FEEDBACK[checked_learner(learner).feedback].draws
    if draws == "set":
        raise UnsupportedError("histories with sets of arms cannot be enumerated; sample them with simulate")
    if "advice" in learner.takes:
        raise UnsupportedError("histories with advice cannot be enumerated; sample them with simulate")
    rounds = integer(learner.horizon if rounds is None else rounds, "rounds", 1, MAX_ROUNDS)
    values = ZERO_AND_ONE if values is None else _checked_values(values, learner)
    against = comparator_for(learner, None, rounds, None, None, comparator)
    search = _worst_table if draws else _worst_path
    losses, regret = search(learner, rounds, against, values, progress)
    sequences = len(values) ** (learner.arms * rounds)
    return WorstSequence(losses.astype(float), regret, sequences, tuple(map(float, values)))


def _checked_values(given: Any, learner: Learner) -> Array:
    """The given losses in rising order, each once."""
    values, (low, high) = numbers(given, "values"), learner.loss_range
    if values.ndim != 1 or len(np.unique(values)) < 2:
        raise InputError(f"values: expected a list of two or more different losses, got {shown(given)}")
    require((low <= values) & (values <= high), values, "values", f"a loss from {low:g} to {high:g}")
    return np.unique(values)


class _Trail(NamedTuple):
    """How each row came about: by which loss vector, from which row of the round before."""

    vector: Array
    row: Array
    before: _Trail | None

    def vectors_to(self, row: int) -> list[int]:
        """The loss vectors that led to this row, from the first round on."""
        vectors = []
        trail: _Trail | None = self
        while trail is not None:
            vectors.append(trail.vector[row])
            row, trail = trail.row[row], trail.before
        return vectors[::-1]


def _worst_path(
    learner: Learner, rounds: int, against: Comparator, values: Array, progress: bool | None
) -> tuple[Array, float]:
    """The worst table under full information, and its regret.

    Of the sequences that leave learner and comparator in one state, the worst so far goes on. The comparator's state
    is the arms' totals. If its weights add up to a fixed mass, a loss that all arms share costs it that mass for
    certain, so only the totals less their least decide what is to come.
    """
    tree = Histories(learner, len(values), rounds, "sequences")
    vectors = loss_vectors(learner.arms, values)
    mass = 1.0 if against.domain is None else against.domain.total
    worst, chosen = -math.inf, []

    def expand(states: States, p: Array) -> Iterator[States]:
        nonlocal worst, chosen
        own_before, totals_before, trail = states.carried
        for part in tree.chunks(len(p) * len(vectors), merging=not tree.is_last(states)):
            rows, vector = np.divmod(np.arange(part.start, part.stop, dtype=np.int32), len(vectors))
            losses = vectors.take(vector, axis=0).astype(float)
            own = own_before[rows] + np.vecdot(p.take(rows, axis=0), losses)
            totals = totals_before.take(rows, axis=0) + losses
            if tree.is_last(states):
                regrets = own - against.least(totals)
                if regrets.max() > worst:
                    worst, chosen = float(regrets.max()), _Trail(vector, rows, trail).vectors_to(regrets.argmax())
                continue
            shared = np.zeros(len(own)) if mass is None else least_entries(totals)
            children = tree.advance(states, p, rows, losses, None, totals - shared[:, None])
            kept = _largest_of_each(children, own - (mass or 0) * shared)
            yield children.kept(kept, (own[kept], totals[kept], _Trail(vector[kept], rows[kept], trail)))

    tree.explore((np.zeros(1), np.zeros((1, learner.arms)), None), expand, progress)
    return vectors[chosen], worst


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


def _worst_table(
    learner: Learner, rounds: int, against: Comparator, values: Array, progress: bool | None
) -> tuple[Array, float]:
    """The worst table under bandit or graph feedback, and its regret.

    The table cannot depend on the draws, so each table gets its own expected loss.
    """
    arms = learner.arms
    _check_tables(len(values), arms, rounds, done=0, states=1)
    tree = Histories(learner, len(values), rounds, "histories", chunked=False)
    plays, successors = [], []  # for each round: by state and arm, and by state, outcome and arm

    def expand(states: States, p: Array) -> Iterator[States]:
        plays.append(p)
        if tree.is_last(states):
            return
        outcomes = tree.feedback.outcomes(arms, values).astype(float)
        following = np.zeros((len(p), len(outcomes), arms), dtype=np.int32)  # an arm never drawn may lead anywhere
        rows, outcome, arm = np.nonzero(np.broadcast_to(p[:, None], following.shape))
        children = tree.advance(states, p, rows, outcomes[outcome], arm)
        _check_tables(len(values), arms, rounds, states.done + 1, len(children.first))
        following[rows, outcome, arm] = children.group
        successors.append(following)
        yield children.kept(children.first, None)

    tree.explore(None, expand, progress)
    vectors = loss_vectors(arms, values)
    regrets = _expected_losses(tree.feedback, plays, successors, vectors, values)
    early = _totals_of_tables(vectors, rounds - rounds // 2)  # in two halves, since all totals would not fit in memory
    late = _totals_of_tables(vectors, rounds // 2)
    for part in tree.chunks(len(regrets), merging=False):
        first, second = np.divmod(np.arange(part.start, part.stop), len(late))
        regrets[part] -= against.least((early[first] + late[second]).astype(float))
    chosen = np.unravel_index(regrets.argmax(), (len(vectors),) * rounds)
    return vectors[list(chosen)], float(regrets.max())


def _expected_losses(
    feedback: Feedback, plays: list[Array], successors: list[Array], vectors: Array, values: Array
) -> Array:
    """The learner's expected loss on every table, with the first round changing slowest.

    Let V(s, table) be the expected loss from state s on a table for the rounds to come. Backwards from the last round,
    V(s, (ℓ, rest)) = Σ_i p_i(s)·(ℓ_i + V(the state after s draws i and sees its part of ℓ, rest)).
    """
    expected = np.einsum("si,vi->sv", plays[-1], vectors)
    for t in reversed(range(len(successors))):
        p, later = plays[t], expected
        outcome = feedback.outcome_of(vectors, values)
        expected = np.zeros((len(p), len(vectors), later.shape[1]))
        for (vector, i), loss in np.ndenumerate(vectors):
            following = successors[t][:, outcome[vector, i], i]
            expected[:, vector] += p[:, [i]] * (loss + later[following])
        expected = expected.reshape(len(p), -1)
    return expected[0]


def _totals_of_tables(vectors: Array, rounds: int) -> Array:
    """The arms' total losses in every table, with the first round changing slowest."""
    totals = np.zeros_like(vectors[:1])
    for _ in range(rounds):
        totals = (totals[:, None] + vectors).reshape(-1, vectors.shape[1])
    return totals


def _check_tables(values: int, arms: int, rounds: int, done: int, states: int) -> None:
    """Raise unless each of the `states` after `done` rounds can keep a loss for every way that the table goes on."""
    entries = arms * (rounds - done)
    if entries * math.log2(values) + math.log2(states) > math.log2(MAX_ROUND_NUMBERS):
        need = f"{states:,} states × {values}^{entries} endings are" if done else "that is"
        raise InputError(
            f"{values}^{arms * rounds} tables are too many: each has its own expected regret, "
            f"and {need} past the limit of {MAX_ROUND_NUMBERS:,}"
        )
