"""Colour a graph with a given number of colours. A colouring of the complement is a clique cover."""

import time

import numpy as np

from cvxbandits.compiling import compiled
from cvxbandits.validation import Array

MOVES = 20_000  # between looks at the clock
ATTEMPTS = 50  # of so many moves each; together they take about a second on 100 nodes


def tabu_search(conflicts: Array, colours: int, deadline: float) -> Array | None:
    """A colouring found by tabu search (Hertz and de Werra), or None, which proves nothing."""
    generator = np.random.default_rng(0)
    colour = generator.integers(colours, size=len(conflicts))
    for _ in range(ATTEMPTS):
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
        if node >= 0:  # the length of the ban is that of Galinier and Hao (1999)
            barred_until[node, colour[node]] = move + 1 + int(10 * uniforms[move, 1] + 0.6 * clashing)
            for j in range(size):
                around[j, colour[node]] -= conflicts[node, j]
                around[j, new] += conflicts[node, j]
            colour[node] = new
    return False
