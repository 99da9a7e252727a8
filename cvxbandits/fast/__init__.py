"""The fast engine: a table of kernels that ends in the oracle. The kernels share no solving code with it.

A kernel promises each entry above 1e-295 to a relative error of 1e-11, and gives up a row where it cannot. Start with
`closed_forms`, and then read `separable`, which solves one `arm` at a time from a table of `atoms`. `polytope` does
the same with several multipliers, and rests on `equations`, `residuals` and `band`. `cliques` rests on `clique`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from cvxbandits.fast import cliques, closed_forms, polytope, quadratic, separable, squares
from cvxbandits.fast.layout import FastSolution, Unfinished, is_masked, terms_of
from cvxbandits.problem.domains import Ball, Box, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import (
    L1,
    CliqueBarrier,
    ComplementShannon,
    CustomRegularizer,
    Euclidean,
    LogBarrier,
    Quadratic,
    Shannon,
    Tsallis,
    TsallisShannon,
)
from cvxbandits.solution import Solution


class Kernel(NamedTuple):
    """`solve` is offered the steps that have only these terms, on one of these domains. It may decline with None."""

    solve: Callable[[Step], Solution | Unfinished | None]
    terms: set[type]
    domains: set[type]


SUMS_OVER_ARMS: set[type] = {Shannon, Tsallis, LogBarrier, Euclidean, ComplementShannon, L1, CustomRegularizer}
KERNELS = (
    Kernel(closed_forms.shannon, {Shannon}, {Simplex}),
    Kernel(closed_forms.shannon_mirror, {Shannon}, {Simplex}),
    Kernel(closed_forms.tsallis_half, {Tsallis}, {Simplex}),
    Kernel(closed_forms.log_barrier, {LogBarrier}, {Simplex}),
    Kernel(closed_forms.entmax, {Tsallis, Euclidean}, {Simplex}),
    Kernel(closed_forms.projection, {Euclidean}, {Simplex}),
    Kernel(closed_forms.clipped, {Euclidean}, {Box}),
    Kernel(squares.solve, {Euclidean, L1}, {Box, Ball}),
    Kernel(separable.solve, SUMS_OVER_ARMS, {Simplex, Box}),
    Kernel(polytope.solve, SUMS_OVER_ARMS, {Polytope}),
    Kernel(cliques.solve, {TsallisShannon, CliqueBarrier}, {Simplex}),
    Kernel(quadratic.solve, {Quadratic}, {Simplex, Box, Ball}),
)


def solve(step: Step) -> Solution:
    """The minimiser of each step of a batch, by the first kernel that takes it, or else by the oracle."""
    answer = _by_kernel(step)
    if isinstance(answer, Solution):
        return answer
    if step.batch or is_masked(step):
        return _row_by_row(step, answer)
    return _alone(step.row())


def _by_kernel(step: Step) -> Solution | Unfinished | None:
    for kernel in _kernels_for(type(step.domain), *map(type, terms_of(step))):
        if (answer := kernel(step)) is not None:
            return answer
    return None


@cache
def _kernels_for(domain: type, *terms: type) -> list[Callable[[Step], Solution | Unfinished | None]]:
    return [kernel.solve for kernel in KERNELS if domain in kernel.domains and kernel.terms.issuperset(terms)]


def _row_by_row(step: Step, begun: Unfinished | None) -> Solution:
    """Solve the rows that are left, each without its masked arms and its terms of weight 0."""
    p, log_p = begun or (np.full(step.losses.shape, np.nan), np.empty(step.losses.shape))
    is_left = ~np.isfinite(p).all(axis=-1)
    engines = set() if is_left.all() else {"fast"}
    for index in map(tuple, np.argwhere(is_left).tolist()):
        row, kept = step.row(index).unmasked()
        own = _alone(row)
        p[index], log_p[index] = 0.0, -np.inf
        p[index][kept], log_p[index][kept] = own.p, own.log_p
        engines.add(str(own.engine))
    solution = FastSolution(p, log_p)
    solution.engine = ", ".join(sorted(engines))
    if engines == {"oracle"}:
        solution.certify(p)
    return solution


def _alone(step: Step) -> Solution:
    if isinstance(answer := _by_kernel(step), Solution):
        return answer
    from cvxbandits.oracle import steps  # loads cvxpy

    return steps.solve(step)
