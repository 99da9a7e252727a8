"""Lay a batch of steps out as the arrays that the kernels take."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import L1, CliqueTerm, ComplementShannon, CustomRegularizer, Quadratic, Separable, Term
from cvxbandits.solvers.fast.arms import ABSOLUTE, COMPLEMENT
from cvxbandits.solvers.fast.atoms import no_kernel
from cvxbandits.validation import Array

CUSTOM = -3.0  # stands for the q of a custom term


class Part(NamedTuple):
    """A term of a step."""

    term: Any
    anchored: bool  # whether it is a divergence from the previous point


class Parts(NamedTuple):
    """The terms of a step that have any weight."""

    separable: list[Part]  # the powers first
    matrices: list[Part]
    cliques: list[Part]


class Layout(NamedTuple):
    """A batch of steps with its separable terms. The first axis of each array is the row, or 1 if all rows share it."""

    losses: Array
    q: Array  # (terms,): the powers first, and then COMPLEMENT, ABSOLUTE or CUSTOM
    anchored: Array  # (terms,)
    weights: Array  # (rows, terms, arms)
    previous: Array  # no rows for FTRL
    given_as_logarithm: bool  # whether `previous` holds the logarithms of the point
    lower: Array
    upper: Array
    total: float  # NaN off the simplex


def parts_of(step: Step) -> Parts:
    parts, others = Parts([], [], []), []
    for regularizer, anchored in ((step.regularizer, step.is_mirror), (step.fixed, False)):
        for term in () if regularizer is None else regularizer.terms:
            if not (term.weight if type(term.weight) is float else term.weight.any()):
                continue
            if isinstance(term, Separable):
                parts.separable.append(Part(term, anchored))
            elif isinstance(term, CliqueTerm):
                parts.cliques.append(Part(term, anchored))
            elif isinstance(term, (L1, ComplementShannon, CustomRegularizer)):
                others.append(Part(term, anchored))
            elif isinstance(term, Quadratic):
                parts.matrices.append(Part(term, anchored))
            else:
                raise no_kernel(f"a {term.name} regularizer")
    parts.separable.extend(others)
    return parts


def lay_out(step: Step, parts: list[Part], masked: Array | None) -> Layout:
    """The bounds are cut down to where the built-in terms are finite, and hold each masked arm at 0."""
    domain, arms, total = step.domain, step.arms, np.nan
    q = [_q_of(part.term) for part in parts]
    weights = stacked([part.term.weight for part in parts], step, arms)
    if isinstance(domain, Simplex):
        total, (lower, upper) = domain.total, _simplex_bounds(domain, arms)
    else:
        lower, upper = (bound[None] for bound in domain.bounds(arms))
        for t, part in enumerate(parts):
            if not part.term.signed(arms) and lower.min() < 0:
                lower = np.where(weights[:, t] > 0, np.maximum(lower, 0.0), lower)
    point = step.log_previous if step.previous is None else step.previous
    losses, previous = _rows(step.losses), np.empty((0, arms)) if point is None else _rows(point)
    if masked is not None:
        losses, lower, upper = (np.where(masked, 0.0, values) for values in (losses, lower, upper))
        weights = np.where(masked[:, None], np.array(q)[:, None] >= 0, weights)  # only the powers act on such an arm
        if point is not None:
            previous = np.where(masked, 0.0 if step.log_previous is None else -np.inf, previous)
    if COMPLEMENT in q:
        upper = np.where(weights[:, np.equal(q, COMPLEMENT)].any(axis=1), np.minimum(upper, 1.0), upper)
        if total % 1 == 0:  # where only ones make up the total, they are the domain's one point
            lower = np.where(np.where(upper % 1, np.nan, upper).sum(axis=1, keepdims=True) == total, upper, lower)
    anchored = np.array([part.anchored for part in parts], dtype=bool)
    return Layout(losses, np.array(q), anchored, weights, previous, step.log_previous is not None, lower, upper, total)


def stacked(weights: list[Any], step: Step, width: int) -> Array:
    """The weights as (rows, terms, width), with a single row when they are the same for all."""
    batch: tuple[int, ...] = (1,)
    for weight in weights:
        batch = step.batch if type(weight) is not float and weight.ndim > 1 else batch
    table = np.empty((*batch, len(weights), width))
    for position, weight in enumerate(weights):
        table[..., position, :] = weight
    return table if len(batch) == 1 else table.reshape(math.prod(batch), len(weights), width)


def _q_of(term: Term) -> float:
    if isinstance(term, Separable):
        return term.q
    return ABSOLUTE if isinstance(term, L1) else COMPLEMENT if isinstance(term, ComplementShannon) else CUSTOM


@lru_cache(maxsize=32)
def _simplex_bounds(domain: Simplex, arms: int) -> tuple[Array, Array]:
    """A cap that the total makes needless is replaced by one that is finite, and well beyond any answer."""
    lower, upper = domain.bounds(arms)
    beyond = lower + 2 * (abs(domain.total) + np.abs(lower).sum())
    needless = (upper >= domain.total) & (lower.min() >= 0) & (lower < upper)
    return lower[None], np.where(needless, beyond, np.minimum(upper, beyond))[None]


def _rows(values: Array) -> Array:
    return np.ascontiguousarray(values if values.ndim == 2 else values.reshape(-1, values.shape[-1]))
