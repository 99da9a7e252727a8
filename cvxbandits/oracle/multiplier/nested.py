"""Witnesses for the certificate of rising slopes: a root-find on the multiplier around one for each arm.

It runs in ball arithmetic and is safeguarded throughout, so it serves any coordinatewise step, from any start.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import EXACT_BITS, INFINITY, ZERO, balls, precision
from cvxbandits.errors import UNBOUNDED, InputError
from cvxbandits.oracle.multiplier.arms import Answer, Arm
from cvxbandits.oracle.multiplier.roots import positive_root
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import ComplementShannon, Separable
from cvxbandits.proof.rising import Answers
from cvxbandits.validation import Array

NEGLIGIBLE_BITS = 1200
NEGLIGIBLE = arb(2) ** -NEGLIGIBLE_BITS  # far below the least double
BEYOND = arb(2) ** 1025  # no double is this large
GUARD_BITS = 64  # a witness keeps this many bits clear of the rounding
MOST_BITS = 40_000  # enough to tell a slope at 0 from that at the least double, for the largest q
PLAIN_STEPS = 8  # of Newton's method without safeguards, which are enough from a good start


class Bracket(NamedTuple):
    """The two claims that `rising.enclose` takes, and the answers in between."""

    short: Answers
    over: Answers
    answers: list[Answer]


def _applies(step: Step) -> bool:
    """Are the terms among those that `Arm` knows, with some curvature on every arm?"""
    smooth = [term for term in step.penalty.terms if not term.kinked]
    known = step.is_coordinatewise and all(isinstance(term, Separable | ComplementShannon) for term in smooth)
    return known and bool(np.all(sum(term.weight > 0 for term in smooth)))


def witnesses(step: Step, start: Array, bits: int) -> Iterator[Bracket]:
    """Ever more precise witnesses, or none if the method does not apply. Call it inside `precision`, which it sets."""
    if not _applies(step):
        return
    while bits < MOST_BITS:
        ctx.prec = bits
        arms = _arms(step, start)
        if step.domain.is_simplex:
            bracket = _on_simplex(arms, arb(step.domain.total))
        else:
            bracket = _on_ball(arms, arb(step.domain.radius) if step.domain.is_ball else INFINITY)
        if bracket is None:
            return
        start = np.array([float(answer.p) for answer in bracket.answers])
        if np.isinf(start).any():
            raise InputError(UNBOUNDED)
        yield bracket
        bits = max(2 * bits, bits + NEGLIGIBLE_BITS)  # what is left undecided is mostly whether an entry rounds to 0


def _arms(step: Step, start: Array) -> list[Arm]:
    """The step's arms. One that has no bound gets one that the minimiser cannot reach."""
    lower, upper = map(balls, step.bounds())
    reach = 2 * arb(step.domain.radius) if step.domain.is_ball else BEYOND
    if step.domain.is_simplex:
        reach = (2 * (abs(step.domain.total) + 2 * abs(lower).sum())).mid()
    lower, upper = np.maximum(lower, -reach), np.minimum(upper, reach)
    complements: Any = np.full(step.arms, ZERO)
    powers: list[list[tuple[arb, arb]]] = [[] for _ in lower]
    for term in step.penalty.terms:
        if isinstance(term, ComplementShannon):
            complements = complements + term.weight
        elif isinstance(term, Separable):
            for own, weight in zip(powers, np.broadcast_to(term.weight, step.arms).tolist(), strict=True):
                if weight:
                    own.append((arb(weight), arb(term.q)))
    costs = np.where(lower < upper, step.linear_costs(balls), ZERO)
    return list(map(Arm, costs, step.kinks(balls), complements, powers, lower, upper, balls(start)))


def _margin(arms: list[Arm], answers: list[Answer], multiplier: arb) -> arb:
    """A change in the multiplier that is well above the rounding of the slopes that matter."""
    free = [(arm, answer) for arm, answer in zip(arms, answers, strict=True) if answer.inverse_curvature > 0]
    sizes = [
        abs(arm.cost) + arm.kink + arm.complement + abs(each.offset) / each.inverse_curvature for arm, each in free
    ]
    size = abs(multiplier) + (max(size.mid() for size in sizes) if sizes else min(map(_weight, arms)))
    return (size * arb(2) ** (GUARD_BITS - ctx.prec)).mid()


def _weight(arm: Arm) -> arb:
    """The sum of the weights of the arm's smooth terms."""
    return sum((w for w, _ in arm.powers), arm.complement).mid()


def _end(arm: Arm, answer: Answer, side: int) -> arb:
    """The answer as an exact number. An offset too small to matter gives way to one further to this side."""
    origin, offset, _ = answer
    least = min(NEGLIGIBLE, arb(2) ** (-ctx.prec - GUARD_BITS))
    if 0 < abs(offset) < least:
        offset = side * least if offset * side > 0 else ZERO
    with precision(ctx.prec + EXACT_BITS):
        return min(max((origin + offset).mid(), arm.knots[0].p), arm.knots[-1].p)


def _claim(arms: list[Arm], multiplier: arb, margin: arb, nu: arb | None = None) -> Answers:
    """Intervals for the answers to the λ of a simplex, or else to the ν of a ball, a `margin` of slope wide."""
    ball_nu = ZERO if nu is None else nu
    low = [_end(arm, arm.answer(multiplier - margin, ball_nu), -1) for arm in arms]
    high = [_end(arm, arm.answer(multiplier + margin, ball_nu), 1) for arm in arms]
    return Answers(multiplier if nu is None else nu, np.array(low), np.array(high))


def _on_simplex(arms: list[Arm], total: arb) -> Bracket | None:
    """The witness on a simplex, or None if the bounds alone make up the total."""
    with precision(EXACT_BITS):
        if not sum(arm.knots[0].p for arm in arms) < total < sum(arm.knots[-1].p for arm in arms):
            return None
    multiplier = low = high = _multiplier(arms, total)
    answers = [arm.answer(multiplier) for arm in arms]
    margin, offsets = _margin(arms, answers, multiplier), [abs(answer.offset) for answer in answers]
    if max(offsets) < NEGLIGIBLE * 2**40 and any(answer.origin != 0 != answer.offset for answer in answers):
        with precision(EXACT_BITS):  # every arm is negligibly far from 0 or 1, so the multipliers must be far apart
            totals = total - NEGLIGIBLE * 2**60, total + NEGLIGIBLE * 2**60
        low, high = (_multiplier(arms, each) for each in totals)
    short, over = (_claim(arms, each.mid(), margin) for each in (low - 2 * margin, high + 2 * margin))
    return Bracket(short, over, answers)


def _excess(arms: list[Arm], total: arb, multiplier: arb) -> tuple[arb, arb]:
    """A function with the sign of Σ p − total, and its derivative. It compares what is over and short in logarithms."""
    answers = [arm.answer(multiplier) for arm in arms]
    with precision(EXACT_BITS):
        whole = sum((answer.origin for answer in answers), -total)
    sums, rates = [whole.max(ZERO), -whole.min(ZERO)], [ZERO, ZERO]
    for _, offset, inverse_curvature in answers:
        side = 1 if offset < 0 else 0  # what is over the total, and what is short of it
        sums[side] += abs(offset)
        rates[side] += inverse_curvature
    if sums[0] > 0 and sums[1] > 0:
        return (sums[0] / sums[1]).log(), rates[0] / sums[0] + rates[1] / sums[1]
    return sums[0] - sums[1], rates[0] + rates[1]


def _multiplier(arms: list[Arm], total: arb) -> arb:
    """The λ at which the answers add up to the total."""

    def room(arm: Arm) -> arb:
        p = arm.latest.p
        return (p - arm.knots[0].p).min(arm.knots[-1].p - p).min(abs(p)).mid()

    pivot = max(arms, key=room)
    flat = any(exponent > 1 for arm in arms for _, exponent in arm.powers)  # then a tiny error in λ can move an arm
    slope = pivot.slope(pivot.latest.p)
    multiplier = guess = slope if slope.is_finite() else pivot.cost.mid()
    for _ in range(PLAIN_STEPS):
        value, derivative = _excess(arms, total, multiplier)
        if not (change := (value / derivative).mid()).is_finite() or not abs(value) < 1:
            break
        multiplier = (multiplier - change).mid()
        if abs(value) + abs(change) / (abs(multiplier) + _weight(pivot)) < arb(2) ** (-ctx.prec // 2) and not flat:
            return multiplier
    slopes = [slope for arm in arms for knot in arm.knots for slope in knot[1:] if slope.is_finite()]
    return _between_knots(arms, total, [-INFINITY, *sorted({guess, *slopes}), INFINITY], multiplier)


def _between_knots(arms: list[Arm], total: arb, knots: list[arb], guess: arb) -> arb:
    """λ by a safeguarded search, as an offset from a knot's slope. Between those slopes the sum is smooth."""
    place = bisect_left(knots, True, 1, len(knots) - 1, key=lambda knot: not _excess(arms, total, knot)[0] < 0)
    low, high = knots[place - 1 : place + 1]
    for knot, side in [(high, -1), (low, 1)]:
        if knot.is_finite():
            margin = _margin(arms, [arm.answer(knot) for arm in arms], knot) / 4
            if not _excess(arms, total, (knot + side * margin).mid())[0] * side < 0:
                return knot
    if high.is_finite() and (after := knots[place + 1]).is_finite():  # the bounds alone may make up the total
        value, derivative = _excess(arms, total, middle := ((high + after) / 2).mid())
        if derivative == 0 and not (value > 0 or value < 0):
            return middle
    base, side = (low, 1) if low.is_finite() else (high, -1)

    def f(t: arb) -> tuple[arb, arb, int]:
        value, derivative = _excess(arms, total, (base + side * t).mid())
        return value * side, derivative, 1

    return (base + side * positive_root(f, margin, (high - low).mid(), (side * (guess - base)).mid())).mid()


def _on_ball(arms: list[Arm], radius: arb) -> Bracket:
    """The witness on a ball. A box has an infinite `radius`, so that its ν is 0."""

    def f(nu: arb) -> tuple[arb, arb, int]:
        answers = [arm.answer(ZERO, nu) for arm in arms]
        square = sum((answer.p**2 for answer in answers), ZERO)
        ratio = radius / square.sqrt()
        return ratio - 1, ratio / square * sum(answer.p**2 * answer.inverse_curvature for answer in answers), 1

    nu = ZERO
    if radius < INFINITY:
        pivot = max(arms, key=lambda arm: abs(arm.latest.p))
        guess = -pivot.slope(pivot.latest.p) / pivot.latest.p
        nu = positive_root(f, ZERO, INFINITY, guess.mid()) if f(ZERO)[0] < 0 else ZERO
    answers = [arm.answer(ZERO, nu) for arm in arms]
    margin, change = _margin(arms, answers, ZERO), ZERO
    if radius < INFINITY and not sum(answer.p**2 for answer in answers) < radius**2 * (1 - 2.0**-40):
        moves = [sum(abs(answer.p) ** power * answer.inverse_curvature for answer in answers) for power in (1, 2)]
        change = 4 * margin * (moves[0] / moves[1] if moves[1] > 0 else 1 / radius)
    nus = dict.fromkeys([(nu + change).mid(), (nu - change).mid().max(ZERO)])
    claims = [_claim(arms, ZERO, margin, each) for each in nus]
    tiny = min(NEGLIGIBLE, arb(2) ** (-3 * ctx.prec // 4))  # it shows in a slope, and its square does not in the norm
    for j, arm in enumerate(arms):
        if answers[j].p == 0:  # then it is 0 whatever the multiplier
            for claim in claims:
                claim.low[j], claim.high[j] = max(-tiny, arm.knots[0].p), min(tiny, arm.knots[-1].p)
    return Bracket(claims[0], claims[-1], answers)
