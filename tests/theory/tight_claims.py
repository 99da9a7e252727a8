"""True and tight claims, typed with floats as a researcher would type them: 26 lemmas, each at four rates.

`tight(eta, c)` gives them with the constant on the right multiplied by c, as the arguments of `refute`.
"""

import math

import cvxpy as cp
import numpy as np

import cvxbandits as cb

RATES = {"5e-4": 5e-4, "0.1": 0.1, "1/3": 1 / 3, "sqrt(ln 3/100)": math.sqrt(math.log(3) / 100)}


def stability_term(s, losses, p):
    return losses @ (s.previous - p) - s.divergence(p, s.previous)


def expected_stability(s):
    """The mean over the drawn arm, with importance weights."""
    estimates = np.eye(len(s.p), dtype=int) * s.losses / s.previous
    return sum(q * stability_term(s, g, s.step(g)) for q, g in zip(s.previous, estimates, strict=True))


def tight(eta, c):
    entropy, tsallis, barrier, square = (
        psi / eta for psi in (cb.Shannon(), cb.Tsallis(0.5), cb.LogBarrier(), cb.Euclidean())
    )
    custom = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)) / eta)
    prod = (-eta - np.log(1 - eta)) / eta**2
    bernstein = (np.exp(eta) - 1 - eta) / eta**2
    floor, cap = eta / 3, (1 + eta) / 3
    unit, signed = {"losses": (0, 1)}, {"losses": (-1, 1)}

    def stability(s):
        return stability_term(s, s.losses, s.p)

    def local_norm(power):
        return lambda s: (stability(s), c * eta / 2 * np.sum(s.previous**power * s.losses**2))

    def mixability_gap(s):
        return s.previous @ s.losses + np.log(s.previous @ np.exp(-eta * s.losses)) / eta

    def pinsker(s):
        return np.linalg.norm(s.p - s.previous, 1) ** 2, c * 2 * eta * s.divergence(s.p, s.previous)

    def closed_form(s):
        weights = s.previous * np.exp(-eta * s.losses)
        return s.p, c * weights / weights.sum()

    def three_points(s):
        u = np.array([0.2, 0.3, 0.5])
        return s.divergence(u, s.p) + s.divergence(s.p, s.previous) + s.losses @ s.p, c * (
            s.divergence(u, s.previous) + s.losses @ u
        )

    return {
        "Prod": (
            lambda s: (eta * s.losses - np.log(1 + eta * s.losses), c * prod * (eta * s.losses) ** 2),
            entropy,
            signed,
        ),
        "Bernstein": (lambda s: (mixability_gap(s), c * bernstein * eta * s.previous @ s.losses**2), entropy, signed),
        "Hoeffding": (lambda s: (mixability_gap(s), c * eta / 8), entropy, unit),
        "Hedge's local norm": (local_norm(1), entropy, unit),
        "the same in cvxpy": (local_norm(1), custom, unit),
        "Tsallis's local norm": (local_norm(1.5), tsallis, unit),
        "the barrier's local norm": (local_norm(2), barrier, unit),
        "gradient descent": (lambda s: (stability(s), c * 0.5 * eta * s.losses @ s.losses), square, signed),
        "a projection contracts": (
            lambda s: (np.linalg.norm(s.p - s.previous), c * eta * np.linalg.norm(s.losses)),
            square,
            signed,
        ),
        "Pinsker": (pinsker, entropy, unit),
        "strong convexity": (
            lambda s: (np.sum((s.p - s.previous) ** 2) / (2 * eta), c * s.divergence(s.p, s.previous)),
            square,
            unit,
        ),
        "the closed form": (closed_form, entropy, unit),
        "three points": (three_points, entropy, unit),
        "growth": (lambda s: (s.p, c * np.exp(eta) * s.previous), entropy, unit),
        "decay": (lambda s: (s.previous, c * s.p / math.exp(-eta)), entropy, unit),
        "a move in l1": (lambda s: (abs(s.p - s.previous).sum(), c * 2 * np.tanh(eta / 4)), entropy, unit),
        "the range of entropy": (lambda s: (-s.value(s.p), c * np.log(3) / eta), entropy, unit),
        "the range of Tsallis": (lambda s: (np.sum(s.p**0.5), c * 3**0.5), tsallis, unit),
        "a chord": (lambda s: ((1 - np.exp(-eta)) * s.losses, c * (1 - np.exp(-eta * s.losses))), entropy, unit),
        "a floor": (lambda s: (1 / s.p, c * 3 / eta), entropy, {"domain": cb.Simplex(lower=floor)}),
        "a cap": (lambda s: (3 * s.p, c * (1 + eta)), entropy, {"domain": cb.Simplex(upper=cap)}),
        "a range": (lambda s: (s.p @ s.losses / eta, c * 3), entropy, {"losses": (0, 3 * eta)}),
        "importance weights": (lambda s: (s.previous * s.losses / eta, c), entropy, {"losses": lambda p: (0, eta / p)}),
        "a loss that underflows": (
            lambda s: (np.exp(-800 * s.p.sum()) + eta * s.losses, c * (np.exp(-800) + eta * s.losses)),
            entropy,
            unit,
        ),
        "Exp3 in the mean": (lambda s: (expected_stability(s), c * eta / 2 * np.sum(s.losses**2)), entropy, unit),
        "Tsallis-INF in the mean": (
            lambda s: (expected_stability(s), c * eta / 2 * np.sqrt(s.previous) @ s.losses**2),
            tsallis,
            unit,
        ),
    }
