"""Seeded random steps whose custom terms have domains of their own, with their answers from `reference`."""

from fractions import Fraction

import cvxpy as cp
import mpmath as mp
import numpy as np
from random_steps import log_uniform
from reference import barrier_minimiser

import cvxbandits as cb

# Convex functions of a margin z ≥ 0: in cvxpy, and as a value with two derivatives.
SHAPES = {
    "log": (lambda z: -cp.log(z), lambda z: (-mp.log(z), -1 / z, 1 / z**2)),
    "sqrt": (lambda z: -cp.sqrt(z), lambda z: (-mp.sqrt(z), -(z**-0.5) / 2, z**-1.5 / 4)),
    "inverse": (cp.inv_pos, lambda z: (1 / z, -1 / z**2, 2 / z**3)),
    "entropy": (lambda z: -cp.entr(z), lambda z: (z * mp.log(z), mp.log(z) + 1, 1 / z)),
    "power": (lambda z: z**1.5, lambda z: (z**1.5, 1.5 * z**0.5, 0.75 * z**-0.5)),
    "cube": (lambda z: z**3, lambda z: (z**3, 3 * z**2, 6 * z)),
}
FALLING = ["log", "sqrt", "inverse"]  # only these may take a concave margin
BASES = {
    "shannon": (cb.Shannon, SHAPES["entropy"][1]),
    "barrier": (cb.LogBarrier, SHAPES["log"][1]),
    "euclidean": (cb.Euclidean, lambda z: (z * z / 2, z, 1)),
}


def random_custom_step(seed, arms=None):
    """A step, and a function that works out its answer."""
    rng = np.random.default_rng(seed)
    arms = arms or int(rng.integers(2, 5))
    inside = rng.multinomial(1024 - 8 * arms, rng.dirichlet(np.ones(arms))) / 1024 + 1 / 128
    pieces = []  # the weight and shape of each, and its margin: constant + slopes·p − bend·‖p‖²
    for _ in range(rng.integers(1, 4)):
        kind = rng.choice(["arm", "row", "curved"])
        slopes = rng.choice([1, -1, 3, -0.7]) * np.eye(arms)[rng.integers(arms)]
        slopes = slopes if kind == "arm" else rng.normal(size=arms).round(rng.choice([1, 17]))
        bend = float(kind == "curved") * rng.choice([1, 5])
        constant = log_uniform(rng, 1e-4, 0.3) - slopes @ inside + bend * inside @ inside
        shape = rng.choice(FALLING if bend else list(SHAPES))
        pieces.append((log_uniform(rng, 1e-12, 10), shape, constant, slopes, bend))

    def function(p):
        margins = [
            c + slopes @ p - bend * cp.sum_squares(p) if bend else c + slopes @ p for *_, c, slopes, bend in pieces
        ]
        return sum(weight * SHAPES[shape][0](z) for (weight, shape, *_), z in zip(pieces, margins, strict=True))

    base, weight = BASES[rng.choice(list(BASES))], log_uniform(rng, 0.01, 10)
    losses = log_uniform(rng, 0.1, 1e4) * rng.normal(size=arms)
    domain = [cb.Simplex(), cb.Box(), cb.Polytope([[1] * arms], [1])][rng.integers(3)]
    step = cb.Step(losses, base[0](weight) + cb.CustomRegularizer(function), domain)

    def margins(p):
        flat, units = mp.zeros(arms), [mp.eye(arms)[:, j] for j in range(arms)]
        own = [
            (
                c + mp.fdot(slopes, p) - bend * mp.fdot(p, p),
                mp.matrix(list(slopes)) - p * 2 * bend,
                mp.eye(arms) * -2 * bend,
            )
            for *_, c, slopes, bend in pieces
        ]
        caps = [(1 - p[j], -units[j], flat) for j in range(arms)] if domain.name == "box" else []
        return own + [(p[j], units[j], flat) for j in range(arms)] + caps

    def derivatives(p):
        value, gradient, hessian = mp.fdot(losses, p), mp.matrix(list(losses)), mp.zeros(arms)
        functions = [(w, SHAPES[shape][1]) for w, shape, *_ in pieces] + [(weight, base[1])] * arms
        for (w, f), (z, slope, bend) in zip(functions, margins(p), strict=False):
            own, first, second = (part * mp.mpf(w) for part in f(z))
            value, gradient, hessian = (
                value + own,
                gradient + slope * first,
                hessian + slope * slope.T * second + bend * first,
            )
        return value, gradient, hessian

    rows = [] if domain.name == "box" else [[1] * arms]
    return step, lambda: barrier_minimiser(derivatives, margins, rows, list(map(Fraction, inside)))
