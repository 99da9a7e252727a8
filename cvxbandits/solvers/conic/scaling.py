"""Choose the units in which a step is posed.

A conic solver is accurate only where numbers are near 1. A `Frame` changes variables and shifts the
objective to get there. Every frame poses the same problem, so a poor one costs accuracy and nothing else.
"""

from typing import NamedTuple

import numpy as np

from cvxbandits.problem.domains import Ball, Box, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CliqueBarrier, Quadratic, Separable, Term, Tsallis, TsallisShannon
from cvxbandits.problem.terms.base import total
from cvxbandits.solvers.conic.polytope_rows import polytope_rows
from cvxbandits.solvers.rough import ceiling, marginal_arm, middle, rough_costs
from cvxbandits.validation import Array

SMALLEST = 1e-150


class Frame(NamedTuple):
    """p = base + span∘ξ, with the objective (⟨costs, p⟩ + R(p))/unit.

    `size` is the expected magnitude of p, by which the cones are scaled. `costs` differ from the
    step's by multiples of the equality rows, which adds a constant to the objective.
    """

    base: Array
    span: Array
    size: Array
    costs: Array
    unit: float


def first_frame(step: Step) -> Frame:
    """A frame from the step's data alone."""
    costs = rough_costs(step)
    terms = step.penalty.terms
    grouped = TsallisShannon | CliqueBarrier
    known = all(isinstance(term, grouped) or (isinstance(term, Separable) and term.q <= 2) for term in terms)
    bounded = isinstance(step.domain, Box) and np.isfinite(step.domain.bounds(step.arms)).all()
    if not (known and (bounded or isinstance(step.domain, Simplex))):
        return _plain_frame(step, costs)
    top = ceiling(step)
    slopes = costs + total(_slopes_at_top(term, top) for term in terms)
    multiplier = slopes[marginal_arm(step, slopes, top)] if isinstance(step.domain, Simplex) else 0.0
    guess = _guess(terms, top, np.maximum(slopes - multiplier, 0))
    if isinstance(step.domain, Simplex) and not step.domain.capped and guess.min() >= 0:
        for term in (term for term in terms if isinstance(term, TsallisShannon)):
            for _ in range(3):  # the shares inside a clique depend on its mass, so the masses must be near right
                masses, whole = term.masses(guess), guess.sum()
                compliance = 2 * (masses**1.5).sum() / (term.weight * term.alpha)
                multiplier -= max(whole * (np.sqrt(whole / step.domain.total) - 1) / compliance, 0.0)
                guess = _guess(terms, top, np.maximum(slopes - multiplier, 0))
        guess = guess * (step.domain.total / guess.sum())
    return frame_around(step, guess, costs - multiplier, slopes - multiplier if step.is_separable else None)


def _plain_frame(step: Step, costs: Array) -> Frame:
    """One size for every arm: that of a point in the middle of the domain."""
    inside = middle(step.domain.standard_form(step.arms))[: step.arms]
    typical = step.domain.radius if isinstance(step.domain, Ball) else np.abs(inside).max() or 1.0
    lower, upper = step.domain.bounds(step.arms)
    size = np.where((lower == 0) & (upper == 0), SMALLEST, typical)
    if isinstance(step.domain, Polytope):
        costs = polytope_rows(step.domain).reduced(costs)
    weights = [
        np.asarray(t.weight).max() * (abs(t.matrix).max() if isinstance(t, Quadratic) else 1)
        for t in step.penalty.terms
    ]
    return Frame(np.zeros(step.arms), size, size, costs, float(max(weights)) or 1.0)


def frame_around(step: Step, guess: Array, costs: Array, slopes_at_top: Array | None = None) -> Frame:
    """A frame for a minimiser near `guess`, given costs from which the multipliers have been taken out."""
    lower, upper = step.bounds()
    floor = np.where(lower == 0, SMALLEST, lower)
    point = np.maximum(np.minimum(guess, upper), floor)
    size = np.abs(point)
    if not (steep := step.penalty.steep(step.arms)).all():
        lone = step.penalty if isinstance(step.penalty, CliqueBarrier) else None
        size = np.where(steep, size, max(size.max(), SMALLEST) if lone is None else lone.masses(size)[lone.clique_of])
    # The curvature of a sparse Tsallis term at 0 is 0 or infinite, and says nothing about the scale.
    sparse = any(isinstance(term, Tsallis) and term.q > 1 for term in step.penalty.terms)
    hessian = step.penalty.hessian(size if sparse else point)
    if isinstance(step.domain, Simplex) and step.domain.plain and slopes_at_top is not None:
        unit = float((hessian.diagonal * size * size).max())
        return Frame(lower, size, size, costs, unit)
    curvature = hessian.diagonal if hessian.diagonal.all() else hessian.whole_diagonal()
    push = costs + step.penalty.gradient(point)
    floored = (point == floor) & (push > 0)
    capped = (point == upper) & (push < 0)
    energy = curvature * size * size
    if isinstance(step.domain, Ball):  # its multiplier adds to the curvature
        energy = energy + abs(np.nan_to_num(push * point)).max()
    energy[~np.isfinite(energy)] = 0
    inner = energy[~(floored | capped)]
    unit = float((inner.max() if inner.size else 0) or energy.max() or np.abs(costs * size).max() or 1)
    pinned = floored | capped
    # An arm pressed against a bound is measured from it, in units that make the pressure near 1.
    span = np.where(pinned, np.fmin(size, unit / np.abs(push)), size)
    base = np.where(capped, upper, np.where(floored, lower, 0.0))
    return Frame(base, span, size, costs, unit)


def _slopes_at_top(term: Term, top: Array) -> Array:
    """The derivative along each arm when it alone is at its ceiling."""
    if isinstance(term, TsallisShannon | CliqueBarrier):
        mass = np.maximum(np.maximum.reduceat(top[term.order], term.starts[:-1]), SMALLEST)[term.clique_of]
        return -term.weight * (term.alpha / (2 * np.sqrt(mass)) if isinstance(term, TsallisShannon) else 1 / mass)
    return term.gradient(np.where(top == 0, SMALLEST, top))


def _guess(terms: tuple[Term, ...], top: Array, deficit: Array) -> Array:
    """How far each arm must fall from its ceiling if the most yielding term alone absorbs its `deficit`."""
    guesses = []
    for term in terms:
        if isinstance(term, Separable):
            if term.q == 2:
                guesses.append(top - deficit / term.weight)
                continue
            drop = deficit * top ** (1 - term.q) / term.weight
            base = np.maximum(1 + (1 - term.q) * drop, 0)
            guesses.append(top * (np.exp(-drop) if term.q == 1 else base ** (1 / (term.q - 1))))
            continue
        assert isinstance(term, TsallisShannon | CliqueBarrier)
        least = np.minimum.reduceat(deficit[term.order], term.starts[:-1])[term.clique_of]
        if isinstance(term, CliqueBarrier):
            guesses.append(top / (1 + least * top / term.weight) * (deficit == least))
            continue
        mass = top / (1 + 2 * least * np.sqrt(top) / (term.weight * term.alpha)) ** 2
        barrier = sum(other.weight for other in terms if isinstance(other, CliqueBarrier))
        mass = np.fmax(mass, top * barrier / (barrier + least * top))
        shares = np.exp((least - deficit) * np.sqrt(mass) / term.weight)
        guesses.append(mass * shares / term.masses(shares)[term.clique_of])
    return np.fmax.reduce(guesses) if len(guesses) > 1 else guesses[0]


def frame_at_minimiser(step: Step, p: Array) -> Frame:
    """The best frame, for when the first was not good enough."""
    if not p.any():  # the origin says nothing about the scale
        return first_frame(step)
    lower, upper = step.bounds()
    costs = rough_costs(step)
    inward = np.where(p == upper, np.nextafter(p, lower), np.where((p < SMALLEST) & (lower == 0), SMALLEST, p))
    slopes = np.nan_to_num(costs + step.penalty.gradient(inward))
    room = np.minimum(p - lower, upper - p)
    if isinstance(step.domain, Polytope):
        costs = costs - _spanned(step.domain, slopes, p)
    elif isinstance(step.domain, Simplex):
        capped = p > upper * (1 - 1e-9)
        costs = costs - (
            slopes[capped].max() if capped.any() and room.max() < 1e-9 * p.max() else slopes[room.argmax()]
        )
    return frame_around(step, p, costs)


def _spanned(domain: Polytope, slopes: Array, p: Array) -> Array:
    """The part of the slopes that multiples of the equality rows explain, with the rows tight at p helping."""
    tight = domain.A_ub[np.isclose(domain.A_ub @ p, domain.b_ub, rtol=1e-9, atol=0)]
    rows = np.concatenate([domain.A_eq, tight])
    multipliers = np.linalg.lstsq((rows * p).T, np.clip(slopes * p, -1e300, 1e300))[0]
    return multipliers[: len(domain.A_eq)] @ domain.A_eq
