"""Flows, doubly stochastic matrices and seeded random MDPs, as polytopes that are written as people write them."""

from fractions import Fraction
from itertools import pairwise

import networkx as nx
import numpy as np

import cvxbandits as cb


def grid_flows(side):
    """Unit flows from one corner of a square grid to the other."""
    grid = nx.DiGraph(edge for edge in nx.grid_2d_graph(side, side).to_directed().edges if edge[0] < edge[1])
    nodes = sorted(grid)
    supply = [(node == nodes[0]) - (node == nodes[-1]) for node in nodes]
    return {"A_eq": -nx.incidence_matrix(grid, nodes, oriented=True).toarray(), "b_eq": np.array(supply)}


def doubly_stochastic(size):
    rows = [np.kron(np.eye(size), np.ones(size)), np.kron(np.ones(size), np.eye(size))]
    return {"A_eq": np.concatenate(rows), "b_eq": np.ones(2 * size)}


def occupancy_measures(rng, horizon, states, actions):
    """Of an episodic MDP with one start state, whose transition probabilities are any doubles."""
    leaving = np.kron(np.eye(1 + states * (horizon - 1)), np.ones(actions))
    entering, before = np.zeros(leaving.shape), slice(0, actions)
    for first in range(1, len(leaving), states):
        entering[first : first + states, before] = rng.dirichlet(np.ones(states), before.stop - before.start).T
        before = slice(first * actions, (first + states) * actions)
    return {"A_eq": leaving - entering, "b_eq": np.eye(len(leaving))[0]}


def random_mdp(rng, horizon, states, denominator):
    """The start and flow rows in fractions, with their totals, and each layer's row of ones. Two actions a state."""
    size = 2 + 2 * states * (horizon - 1)
    layers = [range(2), *(range(start, start + 2 * states) for start in range(2, size, 2 * states))]
    sums = [[Fraction(j in layer) for j in range(size)] for layer in layers]
    rows, spread = [sums[0]], rng.choice([0.1, 0.5, 3])
    for before, layer in pairwise(layers):
        moves = {j: rng.multinomial(denominator, rng.dirichlet(np.full(states, spread))) for j in before}
        for state in range(states):
            leaving = layer[2 * state : 2 * state + 2]
            rows.append(
                [
                    Fraction(j in leaving) - Fraction(int(moves[j][state]) if j in moves else 0, denominator)
                    for j in range(size)
                ]
            )
    return rows, [Fraction(1)] + [Fraction(0)] * (len(rows) - 1), sums[1:]


def reachable(rows):
    """The rows and columns of the states that can be reached."""
    live, kept = {0, 1}, [0]
    for number, row in enumerate(rows[1:], 1):
        if any(row[j] < 0 for j in live):
            live |= {j for j, entry in enumerate(row) if entry > 0}
            kept.append(number)
    return kept, sorted(live)


STYLES = ["plain", "sums", "sums at most", "sums both ways", "flows at most", "all both ways"]


def written(rng, rows, totals, sums, style, spoil=float):
    """The same polytope with redundant rows, in a random order. `spoil` turns each fraction into a double."""
    flows = np.array([[spoil(entry) for entry in [*row, total]] for row, total in zip(rows, totals, strict=True)])
    ones = np.c_[np.array(sums, dtype=float), np.ones(len(sums))]
    equal, at_most = {
        "plain": ([flows], []),
        "sums": ([flows, ones], []),
        "sums at most": ([flows], [ones]),
        "sums both ways": ([flows], [ones, -ones]),
        "flows at most": ([flows[:1], ones], [flows[1:]]),
        "all both ways": ([], [flows, -flows, ones, -ones]),
    }[style]
    tables = [rng.permutation(np.concatenate([flows[:0], *part])) for part in (equal, at_most)]
    return cb.Polytope(*(piece for table in tables for piece in (table[:, :-1], table[:, -1])))
