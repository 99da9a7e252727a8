"""Lay a batch of steps out as the arrays that the kernels take, and wrap up their answers."""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import Array


class FastSolution(Solution):
    """A kernel's answer."""

    engine = "fast"


class _WithSomeLogarithms(FastSolution):
    """An answer whose kernel left NaN for each ln p that p itself gives."""

    def __init__(self, p: Array, some: Array) -> None:
        self.p, self._some = p, some

    @cached_property
    def log_p(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(self.p, out=self._some, where=np.isnan(self._some))


class Unfinished(NamedTuple):
    """A kernel's answer, with NaN in each row that it could not solve to the engine's accuracy."""

    p: Array
    log_p: Array


def answered(step: Step, p: Array, some_logarithms: Array) -> Solution | Unfinished:
    """The answer from a kernel's rows."""
    solution = _WithSomeLogarithms(p.reshape(step.losses.shape), some_logarithms.reshape(step.losses.shape))
    return solution if np.isfinite(p).all() else Unfinished(solution.p, solution.log_p)


class Layout(NamedTuple):
    """A batch of steps. The first axis of each array is the row, or 1 if all rows share it."""

    losses: Array
    anchored: Array  # (terms,): which terms are divergences from the previous point
    weights: Array  # (rows, terms, arms)
    previous: Array  # no rows for FTRL
    given_as_logarithm: bool  # whether `previous` holds the logarithms of the point
    lower: Array
    upper: Array


def terms_of(step: Step) -> tuple[Any, ...]:
    """The regularizer's terms, and then the fixed ones."""
    return step.regularizer.terms if step.fixed is None else step.regularizer.terms + step.fixed.terms


def is_masked(step: Step) -> bool:
    return bool(step.losses.max() == np.inf)


def lay_out(step: Step) -> Layout:
    """The step's numbers as tables. A masked arm is held at 0, and no term acts on it."""
    terms, point = terms_of(step), step.log_previous if step.previous is None else step.previous
    anchored = np.zeros(len(terms), dtype=bool)
    anchored[: len(step.regularizer.terms)] = step.is_mirror
    weights = stacked([term.weight for term in terms], step, step.arms)
    losses, previous = as_rows(step.losses), np.empty((0, step.arms)) if point is None else as_rows(point)
    lower, upper = _bounds(step.domain, step.arms)
    if is_masked(step):
        masked = losses == np.inf
        losses, lower, upper = (np.where(masked, 0.0, values) for values in (losses, lower, upper))
        weights = np.where(masked[:, None], 0.0, weights)
    return Layout(losses, anchored, weights, previous, step.log_previous is not None, lower, upper)


def stacked(weights: list[Any], step: Step, width: int) -> Array:
    """The weights as (rows, terms, width), with a single row when they are the same for all."""
    batch: tuple[int, ...] = (1,)
    for weight in weights:
        if type(weight) is not float and weight.ndim > 1:
            batch = step.batch
    table = np.empty((*batch, len(weights), width))
    for position, weight in enumerate(weights):
        table[..., position, :] = weight
    return table if len(batch) == 1 else table.reshape(math.prod(batch), len(weights), width)


@lru_cache(maxsize=32)
def _bounds(domain: Domain, arms: int) -> tuple[Array, Array]:
    """The floors and caps. A cap that a total makes needless is replaced by a finite one, well beyond any answer."""
    lower, upper = domain.bounds(arms)
    if domain.total is None:
        return lower[None], upper[None]
    beyond = lower + 2 * (abs(domain.total) + np.abs(lower).sum())
    needless = (upper >= domain.total) & (lower.min() >= 0) & (lower < upper)
    return lower[None], np.where(needless, beyond, np.minimum(upper, beyond))[None]


def as_rows(values: Array) -> Array:
    return np.ascontiguousarray(values if values.ndim == 2 else values.reshape(-1, values.shape[-1]))
