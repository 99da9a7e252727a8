"""Smallest covers and largest independent sets: proved within a time limit, or else the best found.

A graph often has several smallest covers, and a trace or an experiment that gives only the graph is replayed with the
one found here. So the order of the methods, and of the rows that the MILP gets, must not change.
"""

import time
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.validation import Array

TIME_LIMIT = 10.0  # seconds
MOST_EXACT_ARMS = 300  # beyond this a proof rarely ends in time, so the greedy answer is given at once
MOST_CLIQUES = 100_000  # listing them takes about a second
CLIQUES_AT_ONCE = 1000  # between looks at the clock, so that a shorter list never depends on it
FEW_CLIQUES = 1500  # the MILP chooses among so many quickly, with no help from a local search
MOST_ROWS = 5000  # with more the MILP proves nothing in time, and runs past its limit
FEW_GROUPS = 6  # to rule out a cover this small, assigning nodes to groups is quicker than choosing cliques
SPARSE_DEGREE = 7  # neighbours, with the node itself: below it the MILP is quick, and above it branching is
MARGIN = 1e-9  # far above the rounding in a sum of prices


class Found(NamedTuple):
    """`optimal` is true if `value` is proved best, and false if it is only the best that a heuristic found."""

    value: Any
    optimal: bool


def set_cover(sets: Array, time_limit: float) -> Found:
    """The fewest rows that together have a true entry in every column."""
    deadline = time.monotonic() + time_limit
    chosen, missing, gains = [], np.ones(sets.shape[1], dtype=bool), sets.sum(axis=1)
    while missing.any():
        chosen.append(int(gains.argmax()))
        gains -= sets[:, missing & sets[chosen[-1]]].sum(axis=1)
        missing &= ~sets[chosen[-1]]
    if len(chosen) <= 1 or sets.shape[1] > MOST_EXACT_ARMS:
        return Found(sorted(chosen), len(chosen) <= 1)
    best, optimal = _smaller_cover(sets, len(chosen), deadline)
    return Found(sorted(best or chosen), optimal)


def independent_set(adjacent: Array, time_limit: float) -> Found:
    """The most nodes with no edge between them."""
    start, size = time.monotonic(), len(adjacent)
    chosen = _greedy_independent_set(adjacent)
    optimal = len(chosen) == len(_greedy_cover(adjacent))  # no clique holds two of them
    if optimal or size > MOST_EXACT_ARMS:
        return Found(chosen, optimal)
    sparse = adjacent.sum() < SPARSE_DEGREE * size
    chosen, optimal = _branch(adjacent, chosen, start + time_limit * (0.01 if sparse else 0.7))
    if not optimal:
        groups = _maximal_cliques(adjacent, start + 0.8 * time_limit) or np.argwhere(np.triu(adjacent, 1)).tolist()
        best, optimal = _binary_program(-np.ones(size), _membership(groups, size), 0, 1, start + time_limit)
        chosen = max(chosen, best or [], key=len)
    return Found(chosen, optimal)


def clique_cover(adjacent: Array, time_limit: float) -> Found:
    """A partition into the fewest cliques.

    A greedy cover is proved by an independent set of its size. Otherwise a MILP chooses among the maximal cliques,
    after a local search if they are many. Each stage has its share of the time.
    """
    start, size = time.monotonic(), len(adjacent)
    cover, apart = _greedy_cover(adjacent), _greedy_independent_set(adjacent)
    if len(cover) == len(apart) or size > MOST_EXACT_ARMS:
        return Found(cover, len(cover) == len(apart))
    cliques = _maximal_cliques(adjacent, start + time_limit / 10)
    if cliques is None or len(cliques) >= FEW_CLIQUES:
        conflicts = ~(adjacent | np.eye(size, dtype=bool))
        apart = _branch(adjacent, apart, time.monotonic() + time_limit / 20).value
        cover = _recoloured(conflicts, cover, len(apart), start + time_limit / 2)
        if len(apart) < len(cover) <= FEW_GROUPS:
            return _reassigned(conflicts, cover, apart, start + time_limit)
    if cliques is None or len(cover) == len(apart):
        return Found(cover, len(cover) == len(apart))
    members = _membership(cliques, size)
    best, optimal = _smaller_cover(members, len(cover), start + time_limit)
    return Found(cover if best is None else _groups(members[best].argmax(axis=0)), optimal)


def _recoloured(conflicts: Array, cover: list[list[int]], fewest: int, deadline: float) -> list[list[int]]:
    """The cover after a local search has removed as many groups as it can. No cover has less than `fewest`."""
    from cvxbandits.graphs.colouring import tabu_search  # loads numba

    while len(cover) > fewest and (colours := tabu_search(conflicts, len(cover) - 1, deadline)) is not None:
        cover = _groups(colours)
    return cover


def _reassigned(conflicts: Array, cover: list[list[int]], apart: list[int], deadline: float) -> Found:
    """The cover after a MILP has removed groups one by one, until it proves that no more can go."""
    while len(cover) > len(apart):
        colours, ended = _assignment(conflicts, apart, len(cover) - 1, deadline)
        if colours is None:
            return Found(cover, ended)
        cover = _groups(colours)
    return Found(cover, True)


def _groups(labels: Array) -> list[list[int]]:
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))


def _greedy_cover(adjacent: Array) -> list[list[int]]:
    """Grow one clique at a time, from the nodes with the fewest neighbours."""
    order = np.argsort(adjacent.sum(axis=1), kind="stable")
    ordered, left, cover = adjacent[np.ix_(order, order)], np.ones(len(order), dtype=bool), []
    while left.any():
        fitting, clique = left.copy(), []
        while fitting.any():
            clique.append(int(fitting.argmax()))
            left[clique[-1]] = False
            fitting &= ordered[clique[-1]] & left
        cover.append(sorted(order[clique].tolist()))
    return sorted(cover)


def _greedy_independent_set(adjacent: Array) -> list[int]:
    chosen, allowed = [], np.ones(len(adjacent), dtype=bool)
    for node in np.argsort(adjacent.sum(axis=1), kind="stable").tolist():
        if allowed[node]:
            chosen.append(node)
            allowed &= ~adjacent[node]
    return sorted(chosen)


def _branch(adjacent: Array, known: list[int], deadline: float) -> Found:
    """An independent set by branch and bound on sets of bits. The bound is a greedy cover of the candidates.

    networkx's `max_weight_clique` works alike, but cannot be stopped at a deadline.
    """
    order = np.argsort(adjacent.sum(axis=1), kind="stable").tolist()
    neighbours = [sum(1 << j for j in np.flatnonzero(row).tolist()) for row in adjacent[np.ix_(order, order)]]
    best = known

    def extend(chosen: list[int], candidates: int) -> bool:
        nonlocal best
        best = max(best, chosen, key=len)
        ranked, left, bound = [], candidates, len(chosen)
        while fitting := left:
            bound += 1
            while fitting:
                node = (fitting & -fitting).bit_length() - 1
                left ^= 1 << node
                fitting &= neighbours[node] & left
                ranked.append((bound, node))
        for bound, node in reversed(ranked):
            if bound <= len(best):
                break
            candidates ^= 1 << node
            if time.monotonic() > deadline or not extend([*chosen, order[node]], candidates & ~neighbours[node]):
                return False
        return True

    ended = extend([], (1 << len(order)) - 1)
    return Found(sorted(best), ended)


def _maximal_cliques(adjacent: Array, deadline: float) -> list[list[int]] | None:
    """All the maximal cliques, or None if there are too many."""
    import networkx

    cliques: list[list[int]] = []
    search = networkx.find_cliques(networkx.from_numpy_array(np.triu(adjacent, 1)))
    while found := list(islice(search, CLIQUES_AT_ONCE)):
        cliques += found
        if len(found) == CLIQUES_AT_ONCE and (len(cliques) > MOST_CLIQUES or time.monotonic() > deadline):
            return None
    return cliques


def _membership(groups: list[list[int]], size: int) -> Array:
    members = np.zeros((len(groups), size), dtype=bool)
    for row, group in zip(members, groups, strict=True):
        row[group] = True
    return members


def _smaller_cover(sets: Array, count: int, deadline: float) -> tuple[list[int] | None, bool]:
    """The smallest cover found with fewer than `count` rows, if any, and whether nothing smaller is left to find.

    A row wastes 1 minus the prices of its columns. The wastes in a cover by k rows add up to at most k minus all the
    prices, so the MILP needs no row that wastes more than that.
    """
    prices = _prices(sets, deadline)
    wastes = 1 - sets @ prices
    rows = np.argsort(wastes, kind="stable")
    rows = rows[wastes[rows] <= count - 1 - prices.sum() + MARGIN]
    if not sets[rows].any(axis=0).all():
        return None, True
    if len(rows) > MOST_ROWS:
        return None, False
    constraints = np.vstack([sets[rows].T, -np.ones(len(rows))])
    low = np.append(np.ones(sets.shape[1]), 1 - count)
    found, ended = _binary_program(np.ones(len(rows)), constraints, low, np.inf, deadline)
    return None if found is None else rows[found].tolist(), ended


def _assignment(conflicts: Array, apart: list[int], count: int, deadline: float) -> tuple[Array | None, bool]:
    """One of `count` groups for each node, or None, and whether the search ended.

    Nodes in conflict share no group. Those in `apart` all conflict, so they may as well have the first groups.
    """
    from scipy import sparse

    size = len(conflicts)
    rivals = _membership(_maximal_cliques(conflicts, deadline) or np.argwhere(np.triu(conflicts)).tolist(), size)
    at_most_one = sparse.kron(rivals, np.eye(count))
    one_group = sparse.kron(np.eye(size), np.ones(count))
    fixed = _membership([[node * count + group] for group, node in enumerate(apart)], size * count)
    low = np.repeat([0, 1], [len(rivals) * count, size + len(apart)])
    rows = sparse.vstack([at_most_one, one_group, fixed])
    found, ended = _binary_program(np.zeros(size * count), rows, low, 1, deadline)
    return None if found is None else np.array(found) % count, ended


def _prices(sets: Array, deadline: float) -> Array:
    """The duals of the fractional cover, from a growing choice of rows, scaled so that they hold for all."""
    from scipy import optimize

    rows = np.unique(sets.argmax(axis=0))
    while True:
        result = optimize.linprog(-np.ones(sets.shape[1]), A_ub=sets[rows], b_ub=np.ones(len(rows)))
        prices = np.maximum(result.x, 0)
        worth = sets @ prices
        if worth.max() < 1 + 1e-6 or time.monotonic() > deadline:  # the solver's own tolerance is 1e-7
            return prices / max(worth.max(), 1)
        rows = np.union1d(rows, np.argsort(-worth)[:200])  # enough to end in a few passes


def _binary_program(costs: Array, rows: Array, low: Any, high: Any, deadline: float) -> tuple[list[int] | None, bool]:
    """The variables set to 1 in the cheapest choice found with low ≤ rows·x ≤ high, and whether the search ended."""
    from scipy import optimize, sparse

    if time.monotonic() >= deadline:
        return None, False
    result = optimize.milp(
        costs,
        integrality=np.ones(len(costs)),
        bounds=optimize.Bounds(0, 1),
        constraints=optimize.LinearConstraint(sparse.csr_array(rows).astype(float), low, high),
        options={"time_limit": max(deadline - time.monotonic(), 0), "mip_rel_gap": 0},
    )
    return None if result.x is None else np.flatnonzero(result.x > 0.5).tolist(), result.status in (0, 2)
