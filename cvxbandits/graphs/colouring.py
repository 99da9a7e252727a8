"""Colour a graph with a given number of colours. A colouring of the complement is a clique cover."""

import time

import numpy as np

from cvxbandits.compiling import compiled
from cvxbandits.validation import Array

MOVES = 20_000  # between looks at the clock


def local_search(conflicts: Array, colours: int, spells: int, deadline: float) -> Array | None:
    """A colouring found by tabu search (Hertz and de Werra), or None, which proves nothing."""
    generator = np.random.default_rng(0)
    colour = generator.integers(colours, size=len(conflicts))
    for _ in range(spells):
        if time.monotonic() > deadline:
            break
        if _recolour(conflicts, colour, colours, generator.random((MOVES, 2))):
            return colour
    return None


@compiled()
def _recolour(conflicts: Array, colour: Array, colours: int, uniforms: Array) -> bool:
    """Make the move that leaves the fewest clashes, again and again, and for a while never undo one."""
    size = len(colour)
    around = np.zeros((size, colours), dtype=np.int64)  # a node's neighbours of each colour
    barred_until = np.zeros((size, colours), dtype=np.int64)
    for i in range(size):
        for j in range(size):
            around[i, colour[j]] += conflicts[i, j]
    for move in range(len(uniforms)):
        clashing = new = 0
        node, least = -1, size
        first = int(uniforms[move, 0] * size)
        for offset in range(size):
            i = first + offset - size * (first + offset >= size)
            clashes = around[i, colour[i]]
            if clashes:
                clashing += 1
                for c in range(colours):
                    if around[i, c] - clashes < least and c != colour[i] and barred_until[i, c] <= move:
                        node, new = i, c
                        least = around[i, c] - clashes
        if not clashing:
            return True
        if node >= 0:
            barred_until[node, colour[node]] = move + 1 + int(10 * uniforms[move, 1] + 0.6 * clashing)
            for j in range(size):
                around[j, colour[node]] -= conflicts[node, j]
                around[j, new] += conflicts[node, j]
            colour[node] = new
    return False


def exhaustive_search(conflicts: Array, colours: int, deadline: float) -> tuple[Array | None, bool]:
    """A colouring or None, and whether the search ended in time."""
    size = len(conflicts)
    colour, order = np.full(size, -1), np.full(size + 1, -1)
    around, seen = np.zeros((colours, size), dtype=np.int16), np.zeros(size, dtype=np.int16)
    rows, free = conflicts.astype(np.int16), conflicts.sum(axis=1, dtype=np.int16)
    used, depth = np.zeros(size + 1, dtype=int), 0
    while 0 <= depth < size and time.monotonic() < deadline:
        depth = _backtrack(rows, around, seen, free, colour, order, used, depth)
    return colour if depth == size else None, not 0 <= depth < size


@compiled()
def _backtrack(
    conflicts: Array, around: Array, seen: Array, free: Array, colour: Array, order: Array, used: Array, depth: int
) -> int:
    """Go on with Brélaz's search, which colours next the node that has `seen` most colours, and return its depth.

    Ties go to the node with most `free` (uncoloured) neighbours. `used` counts the colours at each depth.
    """
    colours, size = around.shape
    for _ in range(10 * MOVES):
        if depth < 0 or depth == size:
            break
        if order[depth] < 0:
            most = -1
            for i in range(size):
                if colour[i] < 0 and seen[i] * size + free[i] > most:
                    order[depth], most = i, seen[i] * size + free[i]
        node = order[depth]
        row, old = conflicts[node], colour[node]
        if old >= 0:
            for j in range(size):
                around[old, j] -= row[j]
                seen[j] -= row[j] & (around[old, j] == 0)
                free[j] += row[j]
        new, limit = old + 1, min(used[depth] + 1, colours)  # unused colours are alike, so one is tried
        while new < limit and around[new, node]:
            new += 1
        if new >= limit:
            colour[node] = order[depth] = -1
            depth -= 1
            continue
        for j in range(size):
            seen[j] += row[j] & (around[new, j] == 0)
            around[new, j] += row[j]
            free[j] -= row[j]
        colour[node], used[depth + 1] = new, max(used[depth], new + 1)
        depth += 1
    return depth
