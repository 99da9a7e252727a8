"""The derivatives of the separable terms in double-double."""

import math

import numpy as np

from cvxbandits.solvers.fast.arithmetic import allocating_kernel, plain_kernel
from cvxbandits.solvers.fast.arms import ABSOLUTE, COMPLEMENT, near_shannon
from cvxbandits.solvers.fast.double_double import Wide, exp, log, wide
from cvxbandits.validation import Array


@plain_kernel
def slope(q: float, p: Wide, log_p: Wide) -> tuple[Wide, float, Wide]:
    """g at p for weight 1, the size in proportion to which it is rounded, and dg/dp."""
    if q == 2:
        return p, abs(p.high), wide(1)
    if q == ABSOLUTE:
        return wide(np.sign(p.high)), 1.0, wide(0)
    if q == COMPLEMENT:
        rest = 1 - p
        g = -1 * log(rest)
        return g, abs(g.high) + min(1 / rest.high, abs(g.high) * 1e16), 1 / rest  # as good as doubles, at least
    if q == 1:
        return log_p, 1 + abs(log_p.high), 1 / p
    a = wide(q) - 1
    power = exp(a * log_p) if math.isfinite(log_p.high) else wide(0.0 if q > 1 else np.inf)
    size = power.high * (1 / abs(a.high) + abs(log_p.high)) if power.high else 0.0
    if near_shannon(a.high):
        return (power - 1) / a, size + 1 / abs(a.high), power / p
    return power / a, size, power / p


@allocating_kernel
def linear_part(
    q: Array, anchored: Array, weights: Array, previous: float, given_as_logarithm: bool
) -> tuple[Wide, float]:
    """What an arm's terms add to its loss, and the size in proportion to which that is rounded.

    An `anchored` term adds −g(previous), and any other the constant that is kept out of its g.
    """
    p = log_p = wide(previous)
    if given_as_logarithm:
        p = exp(log_p)
    elif anchored.any():
        log_p = log(p)
    part, size = wide(0), 0.0
    for t, w in enumerate(weights):
        if w and anchored[t]:
            g, own_size, _ = slope(q[t], p, log_p)
            part, size = part - w * g, size + w * own_size * (1 + abs(previous) * given_as_logarithm)
        elif w and (q[t] == COMPLEMENT or near_shannon(q[t] - 1)):
            constant = wide(-w) if q[t] == COMPLEMENT else wide(w) if q[t] == 1 else wide(w) / (q[t] - 1)
            part, size = part + constant, size + abs(constant.high)
    return part, size
