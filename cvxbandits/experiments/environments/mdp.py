"""An episodic Markov decision process, whose occupancy measures a learner plays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments.base import Environment, uniforms
from cvxbandits.experiments.environments.data import as_environment
from cvxbandits.fast.draw import draw_rows
from cvxbandits.learners import Learner
from cvxbandits.limits import MAX_POLYTOPE_ENTRIES
from cvxbandits.problem.domains import Polytope
from cvxbandits.validation import Array, numbers, require, shown

ROUNDING = 1e-12  # of a sum of probabilities that were worked out in doubles


class EpisodicMDP(Environment):
    """A layered MDP with known transitions. A round is an episode, which starts in the first layer's only state.

    `transitions[h][s][a]` is the distribution over the states of layer h + 1 after action a in state s of layer h.
    The last layer has as many actions as the one before it. The arms are the `pairs` (layer, state, action), in that
    order, and `base` is an environment or a table that gives their losses.

    The learner plays a point p of `domain`, which gives the chance that an episode visits each pair. Under semi-bandit
    feedback the episode follows `policy(p)`, and shows the losses on its way. Mirror descent with entropy is then
    O-REPS: Zimin and Neu, "Online Learning in Episodic Markovian Decision Processes by Relative Entropy Policy Search"
    (2013). Regret is against the best policy. The learner needs full information or semi-bandit feedback.

    >>> import cvxbandits as cb
    >>> mdp = EpisodicMDP([[[[1, 0], [0.5, 0.5]]]], cb.Bernoulli([0.1, 0.3, 0.9, 0.8, 0.5, 0.1]))
    >>> o_reps = cb.OMD(mdp.arms, domain=mdp.domain, estimator="semi-bandit", eta=0.1)
    >>> cb.simulate(o_reps, mdp, rounds=5).caption()
    '5 rounds, 1 run, against the best policy'
    """

    name = "mdp"
    feedback = ("full", "semi-bandit")
    point = "policy"
    domain: Polytope

    def __init__(self, transitions: Any, base: Any) -> None:
        self.transitions, self.base = _checked(transitions), as_environment(base)
        _, last_actions, last_states = self.transitions[-1].shape
        self._shapes = [*(table.shape[:2] for table in self.transitions), (last_states, last_actions)]
        self._starts = np.cumsum([0, *(states * actions for states, actions in self._shapes)]).tolist()
        self.arms, base = self._starts[-1], self.base
        if base.arms != self.arms:
            layers = " + ".join(f"{states}×{actions}" for states, actions in self._shapes)
            raise InputError(f"base: expected {self.arms} arms, one per state and action ({layers}), got {base.arms}")
        if "semi-bandit" not in base.feedback or base.domain is not None:
            raise InputError(f"base: {base.name} gives no losses that add up along an episode")
        self.rounds, self.loss_range, self.notes, self.extras = base.rounds, base.loss_range, base.notes, base.extras
        self.reacts, self.oblivious = base.reacts, base.oblivious
        self.domain = self._occupancies()

    def _occupancies(self) -> Polytope:
        """The polytope of occupancy measures. It has a row for each state: as much leaves it as arrives."""
        states = sum(count for count, _ in self._shapes)
        if states * self.arms > MAX_POLYTOPE_ENTRIES:
            raise InputError(f"transitions: states × pairs may be {MAX_POLYTOPE_ENTRIES:,}, got {states * self.arms:,}")
        rows = []
        for h, (count, _) in enumerate(self._shapes):
            for state in range(count):
                rows.append(row := np.zeros(self.arms))
                self._layer(row, h)[state] = 1
                if h:
                    self._layer(row, h - 1)[:] -= self.transitions[h - 1][:, :, state]
        return Polytope(rows, [1] + [0] * (states - 1))

    def _layer(self, values: Array, h: int) -> Array:
        """A view of layer h's entries, by state and action."""
        return values[..., self._starts[h] : self._starts[h + 1]].reshape(*values.shape[:-1], *self._shapes[h])

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        return [(h, *pair) for h, shape in enumerate(self._shapes) for pair in np.ndindex(shape)]

    @property
    def labels(self) -> list[str]:
        return ["layer {}, state {}, action {}".format(*pair) for pair in self.pairs]

    def policy(self, p: Any) -> list[Array]:
        """For each layer, π(a | s) = p(s, a)/Σ_b p(s, b). It is uniform in a state that p never visits."""
        p = numbers(p, "p")
        if p.shape != (self.arms,):
            raise InputError(f"p: expected {self.arms} numbers, got shape {p.shape}")
        require(p >= 0, p, "p", "a probability")
        return [_in_proportion(self._layer(p, h)) for h in range(len(self._shapes))]

    def draw_sets(self, p: Array, generators: Sequence[np.random.Generator]) -> Array:
        visited, runs = np.zeros(p.shape, dtype=bool), np.arange(len(p))
        states, actions = np.zeros((2, len(p)), dtype=int)
        drawn = uniforms(generators, len(self._shapes), 2).transpose(1, 2, 0).copy()
        for h, (for_actions, for_states) in enumerate(drawn):
            draw_rows(_in_proportion(self._layer(p, h)[runs, states]), for_actions, actions)
            self._layer(visited, h)[runs, states, actions] = True
            if h < len(self.transitions):
                draw_rows(self.transitions[h][states, actions], for_states, states)
        return visited

    def check_learner(self, learner: Learner) -> None:
        if learner.domain.to_record() != self.domain.to_record():
            raise InputError(
                "domain: in an MDP the learner plays occupancy measures; use one that takes a domain, such as omd, "
                "and give it the MDP's own"
            )
        super().check_learner(learner)

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        twin = super().started(generators, horizon)
        twin.base = self.base.started(generators, horizon)
        return twin

    def draw(self, t: Array, horizon: int) -> Array:
        return self.base.draw(t, horizon)

    def means_at(self, t: Array, horizon: int) -> Array | None:
        return self.base.means_at(t, horizon)

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        return self.base.react(t, p, last_arms, losses)

    def measures(self, t: int) -> dict[str, Array]:
        return self.base.measures(t)

    def check(self, rounds: int, low: float, high: float) -> None:
        self.base.check(rounds, low, high)


def _in_proportion(weights: Array) -> Array:
    """Each row divided by its sum, or uniform if that is 0."""
    weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1.0)
    return weights / weights.sum(axis=-1, keepdims=True)


def _checked(transitions: Any) -> list[Array]:
    if not isinstance(transitions, list | tuple | np.ndarray) or not np.iterable(transitions) or not len(transitions):
        raise InputError(f"transitions: expected a table for each layer but the last, got {shown(transitions)}")
    tables, states = [], 1
    for h, given in enumerate(transitions):
        table = numbers(given, field := f"transitions[{h}]")
        if table.ndim != 3 or len(table) != states or not table.size:
            raise InputError(f"{field}: expected the shape ({states}, actions, next states), got {table.shape}")
        require(table >= 0, table, field, "a probability")
        require(abs((sums := table.sum(axis=2)) - 1) <= ROUNDING, sums, f"the sum of {field}", "1")
        tables.append(table)
        states = table.shape[2]
    return tables
