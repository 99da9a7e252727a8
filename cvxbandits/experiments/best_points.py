"""The least of a linear loss on each kind of domain. All that depends on that kind is in the table `_LEAST_LOSS`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.domains import Ball, Box, Domain, Polytope, Simplex
from cvxbandits.validation import Array

UNBOUNDED = (
    "domain: it is unbounded, so no point of it is best and regret has no meaning; "
    'give a bounded comparator, such as comparator = {name = "ball", radius = 1} or in Python comparator=cb.Ball(1)'
)


def require_best_point(domain: Domain, arms: int) -> None:
    """Raise if it is known before play that the domain's best point will not be found."""
    if type(domain) not in _LEAST_LOSS:  # a subclass may have fewer points than its parent
        raise UnsupportedError(
            f"domain: the best point of {type(domain).__name__} is not known, so regret cannot be measured "
            "against it; give a simplex, a box, a ball or a polytope as the comparator"
        )
    lower, upper = domain.bounds(arms)
    if not domain.is_ball and (np.isinf(lower) & np.isinf(upper)).any():
        raise InputError(UNBOUNDED)


def least_loss(domain: Domain, totals: Array) -> Array:
    """For each row of summed losses, the loss of the domain's best point."""
    if not np.isfinite(totals).all():
        raise InputError("losses: their sum over the rounds is too large for a double")
    least = _LEAST_LOSS[type(domain)](domain, totals)
    if not np.isfinite(least).all():
        raise InputError("losses: the loss of the domain's best point is too large for a double")
    return least


def is_of_distributions(domain: Domain) -> bool:
    """Is it all the distributions, perhaps with a floor that only serves to explore?"""
    return type(domain) is Simplex and domain.total == 1 and not domain.capped and np.min(domain.lower) >= 0


def _on_simplex(simplex: Simplex, totals: Array) -> Array:
    """Give each arm its floor, and the rest of the total to the cheapest arms, each up to its cap."""
    lower, upper = simplex.bounds(totals.shape[-1])
    order = totals.argsort(axis=-1)
    spare = simplex.total - lower.sum()
    given_so_far = np.minimum(np.minimum(upper - lower, spare)[order].cumsum(axis=-1), spare)
    return (np.sort(totals) * (lower[order] + np.diff(given_so_far, prepend=0.0))).sum(axis=-1)


def _on_box(box: Box, totals: Array) -> Array:
    lower, upper = box.bounds(totals.shape[-1])
    corner = np.where(totals > 0, lower, np.where(totals < 0, upper, 0.0))
    if np.isinf(corner).any():
        raise InputError(UNBOUNDED)
    return (totals * corner).sum(axis=-1)


def _on_ball(ball: Ball, totals: Array) -> Array:
    return -ball.radius * np.hypot.reduce(abs(totals), axis=-1)


def _on_polytope(polytope: Polytope, totals: Array) -> Array:
    from cvxbandits.experiments.best_vertex import least_on  # loads SciPy and python-flint

    least = least_on(polytope, totals)
    if np.isnan(least).any():
        raise InputError(UNBOUNDED)
    return least


_LEAST_LOSS: dict[type[Domain], Callable[[Any, Array], Array]] = {
    Simplex: _on_simplex,
    Box: _on_box,
    Ball: _on_ball,
    Polytope: _on_polytope,
}
