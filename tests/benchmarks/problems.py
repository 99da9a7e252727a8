"""Time proved cvxpy problems beside a fresh `problem.solve()`."""

import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from timing import compared, ratio_row, seconds

import cvxbandits as cb

sys.path.append(str(Path(__file__).parents[1]))
from random_problems import FAMILIES, game_tree


def plainly(problem):
    with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
        problem.solve(solver=cp.CLARABEL)


def add(work, build, count):
    """Each side builds its own problems, and that is not timed."""
    sides = [[[build(np.random.default_rng(seed)) for seed in range(count)] for _ in range(4)] for _ in range(2)]
    works = [
        partial(lambda solve, left: list(map(solve, left.pop())), *pair)
        for pair in zip((cb.solve, plainly), sides, strict=True)
    ]
    ratio_row(work, *np.divide(seconds(*works, repeats=3), count))


def problems(rng, folder):
    compared("One proved cvxpy problem", "a fresh `problem.solve()`")
    for name, family in FAMILIES.items():
        for size in (3, 30, 1000):
            add(f"{name}, size {size:,}", partial(family, size=size), 2 if size > 100 else 6)
    add("dilated entropy on a game tree, 1,093 sequences", partial(game_tree, depth=6), 2)
