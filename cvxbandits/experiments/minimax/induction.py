"""The game under full information, by backward induction in whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cvxbandits.errors import InputError, ProofError
from cvxbandits.experiments.minimax.one_round import OneRound, Strategies
from cvxbandits.experiments.minimax.plan import Plan
from cvxbandits.experiments.minimax.rules import GameRules
from cvxbandits.experiments.minimax.states import Moves, all_moves
from cvxbandits.limits import MAX_MINIMAX_TABLES
from cvxbandits.progress import progress_bar
from cvxbandits.validation import Array


@dataclass(frozen=True, eq=False, repr=False)
class StatePlan(Plan):
    """The play under full information.

    A position is a state's number, followed by the real arm behind each of that state's arms.
    The lists have an array for each round, with a row for each state.
    """

    moves: list[Moves]
    p: list[Array]
    vectors: list[Array]  # those that the adversary may play
    chances: list[Array]

    def start(self) -> Array:
        return np.append(0, np.arange(self.rules.arms))

    def play(self, t: int, position: Array) -> Array:
        return _for_real_arms(self.p[t][position[..., 0]], position)

    def moved(self, t: int, position: Array, arm: Array | None, losses: Array) -> Array:
        state, arms = position[..., 0], position[..., 1:]
        move = state, GameRules.index(np.take_along_axis(losses, arms, axis=-1))
        arms = np.take_along_axis(arms, self.moves[t].order[move], axis=-1)
        return np.concatenate([self.moves[t].after[move][..., None], arms], axis=-1)

    def tables(self, uniforms: Array) -> Array:
        position, rounds = np.tile(self.start(), (len(uniforms), 1)), []
        for t in range(self.rules.rounds):
            reached = self.chances[t][position[:, 0]].cumsum(axis=1)
            rounds.append(self._losses(t, position, (reached <= uniforms[:, [t]] * reached[:, -1:]).sum(axis=1)))
            position = self.moved(t, position, None, rounds[-1])
        return np.stack(rounds, axis=1)

    def support(self) -> tuple[Array, Array]:
        position, tables, chances = self.start()[None], np.zeros((1, 0, self.rules.arms), dtype=np.int8), np.ones(1)
        for t in range(self.rules.rounds):
            joint = chances[:, None] * self.chances[t][position[:, 0]]
            rows, choices = np.nonzero(joint)
            if len(rows) > MAX_MINIMAX_TABLES:
                size = f"the adversary has {len(rows):,} tables by round {t + 1}"
                raise InputError(f"{size}, and the limit is {MAX_MINIMAX_TABLES:,}; draw some with sample")
            losses = self._losses(t, position[rows], choices)
            position, chances = self.moved(t, position[rows], None, losses), joint[rows, choices]
            tables = np.concatenate([tables[rows], losses[:, None]], axis=1)
        return tables, chances

    def _losses(self, t: int, position: Array, choices: Array) -> Array:
        return _for_real_arms(self.rules.vectors[self.vectors[t][position[:, 0], choices]], position).astype(np.int8)


def _for_real_arms(values: Array, position: Array) -> Array:
    return np.take_along_axis(values, position[..., 1:].argsort(axis=-1), axis=-1)


def by_induction(rules: GameRules, progress: bool | None) -> StatePlan:
    """V_t(s) = min_p max_ℓ [p·ℓ − the comparator's loss + V_{t+1}(the state after ℓ)], from V = 0 after the end."""
    with progress_bar(progress, "listing states", rules.rounds, "rounds") as bar:
        moves = all_moves(rules, bar)
    one_round, p, vectors, chances = OneRound(rules.vectors), [], [], []
    values, unit = np.zeros(1, dtype=object), 1  # in multiples of 1/unit
    with progress_bar(progress, "solving states", sum(len(each.after) for each in moves), "states") as bar:
        for each in reversed(moves):
            costs = values[each.after] - each.best_loss.astype(object) * unit
            strategies = one_round.solve(costs, unit)
            values = confirmed_values(strategies, rules.vectors, costs, unit)
            scale = strategies.scale.astype(object)
            p.append((strategies.p / (scale * unit)[:, None]).astype(float))
            vectors.append(strategies.vectors)
            chances.append(strategies.q / strategies.scale[:, None])
            common = math.lcm(*set(scale))
            values, unit = values * (common // scale), unit * common
            shared = math.gcd(unit, *values)
            values, unit = values // shared, unit // shared
            bar.update(len(costs))
    value = Fraction(values[0], unit)
    return StatePlan(rules, value, value, moves, p[::-1], vectors[::-1], chances[::-1])


def confirmed_values(strategies: Strategies, vectors: Array, costs: Array, unit: int) -> Array:
    """Each state's value times its scale and the unit, once it has been confirmed from both sides.

    Both plays must be distributions, and the worst case of p must equal the best response to q.
    """
    p, q, scale = strategies.p, strategies.q.astype(object), strategies.scale.astype(object)
    distributions = (scale > 0) & (p >= 0).all(axis=1) & (q >= 0).all(axis=1)
    distributions &= (p.sum(axis=1) == scale * unit) & (q.sum(axis=1) == scale)
    worst_case = (p @ vectors.T + costs * scale[:, None]).max(axis=1)
    best_arm = (strategies.q[..., None] * vectors[strategies.vectors]).sum(axis=1).min(axis=1).astype(object)
    best_response = best_arm * unit + (q * np.take_along_axis(costs, strategies.vectors, axis=1)).sum(axis=1)
    if not (distributions & (worst_case == best_response)).all():
        raise ProofError("the plays that were found for one state of the game are not optimal")
    return worst_case
