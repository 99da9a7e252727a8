"""The game under bandit or graph feedback, as one linear program in sequence form.

The adversary picks a whole table of losses. The learner's variable x_t[h, a] is the chance that it plays the arms of
the history h and then arm a, if the losses agree with the signals of h. Its loss on any table is linear in x.
Histories and tables are numbered by their digits, one per round, with the first round in front.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from flint import fmpq
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cvxbandits.balls import rationals
from cvxbandits.errors import InputError
from cvxbandits.experiments.minimax.plan import Plan
from cvxbandits.experiments.minimax.responses import best_response, least_losses, worst_case
from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.experiments.minimax.vertices import ZERO, exact_solution, solve_for_vertex
from cvxbandits.experiments.wording import counted
from cvxbandits.limits import MAX_MINIMAX_COEFFICIENTS, MAX_MINIMAX_EXACT_UNKNOWNS, MAX_MINIMAX_TABLES
from cvxbandits.progress import progress_bar
from cvxbandits.validation import Array

MOST_PERMUTED = 8  # arms whose permutations are all tried; with more, the limit on tables allows only one round


@dataclass(frozen=True, eq=False, repr=False)
class SequencePlan(Plan):
    """The play under bandit or graph feedback.

    A position is a history's number. `p` has an array for each round, and `chances` an entry for each table.
    """

    p: list[Array]
    chances: Array

    def start(self) -> Array:
        return np.zeros(1, dtype=int)

    def play(self, t: int, position: Array) -> Array:
        return self.p[t][position[..., 0]].copy()

    def moved(self, t: int, position: Array, arm: Array | None, losses: Array) -> Array:
        return position * len(self.rules.arm_of) + self.rules.signal[GameRules.index(losses), arm][..., None]

    def tables(self, uniforms: Array) -> Array:
        reached = self.chances.cumsum()
        return self.rules.tables(reached.searchsorted(uniforms[:, 0] * reached[-1], side="right"))

    def support(self) -> tuple[Array, Array]:
        return self.rules.tables(np.flatnonzero(self.chances)), self.chances[self.chances > 0]


class SequenceForm(NamedTuple):
    """Minimise w[0] where `flow` @ x = (1, 0, …), x ≥ 0 and `paid` @ x + `onward` @ w ≤ `least`.

    w is the most regret that can still come after each beginning of a table. There is one inequality for each such
    beginning and next loss vector. All are given once for each class that the graph's symmetries make alike.
    """

    flow: Any
    paid: Any
    onward: Any
    least: Array
    x_class: Array  # of each x_t[h, a], round after round
    table_class: Array  # the inequality of each whole table


def in_sequence_form(rules: GameRules, progress: bool | None) -> SequencePlan:
    _check_tables(rules)
    with progress_bar(progress, "posing, solving, proving", 4, "stages") as bar:
        program = _program(rules)
        bar.update()
        flow, paid, onward, least = program[:4]
        x, w = cp.Variable(flow.shape[1], name="x", nonneg=True), cp.Variable(onward.shape[1], name="w")
        constraints = [flow @ x == _first(flow.shape[0]), paid @ x + onward @ w <= least]
        solve_for_vertex(cp.Problem(cp.Minimize(w[0]), constraints), "ipm")
        bar.update()
        found = x.value, w.value, constraints[0].dual_value, constraints[1].dual_value
        plans = [_confirmed(rules, program, rationals(found[0]), rationals(found[3]))]
        bar.update()
        if plans[0].lower < plans[0].upper and (exact := _exact_vertex(program, *found)) is not None:
            plans.append(_confirmed(rules, program, *exact))
        bar.update()
    return min(plans, key=lambda plan: plan.upper - plan.lower)


def _check_tables(rules: GameRules) -> None:
    bits = rules.arms * rules.rounds
    if bits > 64 or 2**bits > MAX_MINIMAX_TABLES:
        most = (MAX_MINIMAX_TABLES.bit_length() - 1) // rules.arms
        size = f"2^{bits}" + (f" = {2**bits:,}" if bits <= 64 else "")
        raise InputError(
            f"{rules}: {size} loss tables are too many; the limit is {MAX_MINIMAX_TABLES:,}, "
            f"which rules out more than {counted(most, 'round')}"
        )


def _check_coefficients(rules: GameRules, inequalities: Array) -> None:
    """Raise if there are too many. An inequality has one for each sequence of arms that ends on a loss of 1."""
    ones = rules.vectors.sum(axis=1)
    in_round = [np.tile(ones, len(ones) ** t) * rules.arms**t for t in range(rules.rounds)]
    if (count := np.concatenate(in_round)[inequalities].sum()) > MAX_MINIMAX_COEFFICIENTS:
        size = f"a linear program with {count:,} coefficients is too large"
        raise InputError(f"{rules}: {size}; the limit is {MAX_MINIMAX_COEFFICIENTS:,}")


def _program(rules: GameRules) -> SequenceForm:
    arms, vectors, signals = rules.arms, len(rules.vectors), len(rules.arm_of)
    history_class, x_class, w_class, move_class = _classes(rules)
    equations, inequalities = (np.unique(each, return_index=True)[1] for each in (history_class, move_class))
    _check_coefficients(rules, inequalities)

    gives = _sums(vectors, arms) @ _picking(rules.signal.ravel(), signals)  # does vector v agree with this signal?
    paid = [sparse.csr_array(rules.vectors)]
    for _ in range(rules.rounds - 1):
        paid.append(sparse.kron(gives, paid[-1], format="csr"))
    histories, beginnings = (sum(base**t for t in range(rules.rounds)) for base in (signals, vectors))

    # With the nodes of a tree numbered level by level, the children of node n are n·base + 1 to n·base + base.
    child = np.arange(histories - 1)
    came_from = _picking(child // signals * arms + rules.arm_of[child % signals], histories * arms)
    flow = _sums(histories, arms) - sparse.vstack([sparse.csr_array((1, histories * arms), dtype=int), came_from])
    moves = beginnings * vectors
    onward = sparse.eye_array(moves, beginnings, k=1, dtype=int) - _picking(np.arange(moves) // vectors, beginnings)
    least = np.append(np.zeros(beginnings - 1, dtype=int), least_losses(rules))

    merge_x, merge_w = (_picking(each, each.max() + 1) for each in (x_class, w_class))
    return SequenceForm(
        flow.tocsr()[equations] @ merge_x,
        sparse.block_diag(paid, format="csr")[inequalities] @ merge_x,
        onward.tocsr()[inequalities] @ merge_w,
        least[inequalities],
        x_class,
        move_class[beginnings - 1 :],
    )


def _picking(columns: Array, width: int) -> Any:
    """The matrix with a single 1 in each row, in these columns."""
    ones = np.ones(len(columns), dtype=int)
    return sparse.csr_array((ones, (np.arange(len(columns)), columns)), shape=(len(columns), width))


def _sums(groups: int, size: int) -> Any:
    """The matrix that adds up each of so many groups of neighbours."""
    return _picking(np.arange(groups * size) // size, groups).T.tocsr()


def _first(size: int) -> Array:
    return (np.arange(size) == 0).astype(int)


def _classes(rules: GameRules) -> list[Array]:
    """The classes of the histories, x, w and the inequalities. Averaging over a symmetry harms neither side."""
    images = []
    for new_arm in _symmetries(rules.graph.shows):
        new_vector = rules.vectors @ (1 << new_arm)
        new_signal = np.empty_like(rules.arm_of)
        new_signal[rules.signal] = rules.signal[new_vector][:, new_arm]
        history, beginning = (_on_tree(digit, rules.rounds) for digit in (new_signal, new_vector))
        images.append([history, _followed_by(history, new_arm), beginning, _followed_by(beginning, new_vector)])
    links = (sum(_picking(image, len(image)) for image in kind) for kind in zip(*images, strict=True))
    return [connected_components(each, directed=False)[1] for each in links]


def _symmetries(shows: Array) -> Iterator[Array]:
    """Renamings of the arms that keep the graph, and together generate all such: one for each first change."""
    arms = np.arange(len(shows))
    every = np.array(list(permutations(arms))) if len(arms) <= MOST_PERMUTED else arms[None]
    kept = every[(shows[every[:, :, None], every[:, None]] == shows).all(axis=(1, 2))]
    first = (kept != arms).argmax(axis=1)
    return iter(kept[np.unique(first * len(arms) + kept[np.arange(len(kept)), first], return_index=True)[1]])


def _followed_by(image: Array, digit: Array) -> Array:
    return (image[:, None] * len(digit) + digit).ravel()


def _on_tree(digit: Array, levels: int) -> Array:
    """Where each node of a tree goes, if every digit of its path is renamed."""
    image = [np.zeros(1, dtype=int)]
    for _ in range(levels - 1):
        image.append(_followed_by(image[-1], digit) + 1)
    return np.concatenate(image)


def _exact_vertex(program: SequenceForm, x: Array, w: Array, u: Array, y: Array) -> tuple[Array, Array] | None:
    """x and the multipliers y as fractions, from the constraints that the solver's answer meets with equality."""
    matrix = sparse.block_array([[program.flow, None], [program.paid, program.onward]], format="csr")
    right = np.append(_first(len(u)), program.least)
    cost = np.append(np.zeros(len(x), dtype=int), _first(len(w)))
    primal = _on_support(matrix, right, np.append(x, w))
    dual = None if primal is None else _on_support(matrix.T.tocsr(), -cost, np.append(u, y))
    return None if primal is None or dual is None else (primal[: len(x)], dual[len(u) :])


def _on_support(matrix: Any, right: Array, rough: Array) -> Array | None:
    support, tight = np.flatnonzero(abs(rough) > ZERO), np.flatnonzero(abs(matrix @ rough - right) < ZERO)
    if len(support) > MAX_MINIMAX_EXACT_UNKNOWNS:
        return None
    if (solution := exact_solution(matrix[tight][:, support], right[tight])) is None:
        return None
    exact = rationals(np.zeros(len(rough)))
    exact[support] = solution
    return exact


def _confirmed(rules: GameRules, program: SequenceForm, x: Array, y: Array) -> SequencePlan:
    """Make a learner and an adversary of the program's answer, and find exactly what each is sure of."""
    starts = np.cumsum([len(rules.arm_of) ** t for t in range(rules.rounds - 1)], dtype=int)
    p = np.split(_distributions(x[program.x_class].reshape(-1, rules.arms)), starts)
    chances = _distributions(y[program.table_class] / np.bincount(program.table_class)[program.table_class])
    bounds = best_response(rules, chances), worst_case(rules, p)
    return SequencePlan(rules, *bounds, [each.astype(float) for each in p], chances.astype(float))


def _distributions(weights: Array) -> Array:
    """Distributions in proportion to the positive weights. A history that is never reached plays uniformly."""
    weights = np.where(weights > 0, weights, fmpq(0))
    weights = np.where(weights.sum(axis=-1, keepdims=True) == 0, fmpq(1), weights)
    return weights / weights.sum(axis=-1, keepdims=True)
