"""A claim at one step, in ball arithmetic. Only this file can call a claim violated."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import balls, precision
from cvxbandits.errors import ProofError
from cvxbandits.oracle.search import enclosures, first_precision
from cvxbandits.problem.step import Step
from cvxbandits.theory.claims.enclosed import Undecided, is_infinite
from cvxbandits.theory.claims.floats import noting
from cvxbandits.theory.claims.state import Claim, InBalls, sides
from cvxbandits.theory.claims.tiny import off_zero
from cvxbandits.validation import Array

TIED = 2.0**-300  # sides that are known this well and still overlap are taken to be equal
SHARP = 1e-12  # relative; sides that are known this well give a ratio of ten digits
MOST_BITS = 2000  # of the minimiser, after the point; `off_zero` finds the entries that are smaller
MARGIN = 1e-9  # relative: a smaller violation may be the rounding of a float
UNDERFLOW = 2.0**-1022  # and so may one that is smaller than this, as when np.exp(-800) gives 0


class Trial(NamedTuple):
    """Balls that hold the two sides of a claim at a step, and its minimiser. Of many sides, these are the worst.

    `floats` are the floats that were taken as exact.
    """

    step: Step
    p: Array
    floats: set[float]
    left: arb
    right: arb

    @property
    def violated(self) -> bool:
        """Is left > right, and by the margin if there are `floats`?"""
        left, right = self.left, self.right
        if self.floats and left.is_finite():
            right += MARGIN * abs(left) + UNDERFLOW
        return _is_known(self) and bool(left > right)

    @property
    def proved(self) -> bool:
        """Is it violated, without any `floats`?"""
        return self.violated and not self.floats

    @property
    def ratio(self) -> float | None:
        """A lower bound on left/right, or on right/left if both are negative. It is None if the right side may be 0."""
        return None if self.right.contains(0) else self.rank[0]

    @property
    def rank(self) -> tuple[float, float]:
        with precision(64):
            left, right = _below(self.left), -_below(-self.right)
        if self.right.contains(0):
            return math.inf if self.violated else -math.inf, self.excess
        return rank(left, right)[0], self.excess

    @property
    def excess(self) -> float:
        """left − right, or 0 if the balls cannot tell it from that."""
        with precision(64):
            difference = self.left - self.right
        if not difference.is_finite():
            return float(self.left) - float(self.right)
        return 0.0 if difference.contains(0) else float(difference)


def _below(ball: arb) -> float:
    nearest = float(ball.lower())
    return nearest if ball >= nearest else math.nextafter(nearest, -math.inf)


def rank(left: float, right: float) -> tuple[float, float]:
    """How near left ≤ right is to failing: by a ratio that passes 1 where it fails, and then by the difference."""
    if right > 0:
        return left / right, left - right
    if left < 0 and right < 0:
        return right / left, left - right
    return math.inf if left > right else -math.inf, left - right


def trial(claim: Claim, step: Step, start: Array, floats: set[float]) -> Trial | None:
    """The claim at this step, or None if it is undecided.

    `start` is near the minimiser, and only saves time. `floats` are the step's; the claim's own are added to a copy.
    """
    entries = _sharpest(claim, step, start, set(floats))
    if not (entries and _has_verdict(entries)):
        return None
    return max(filter(_is_known, entries), key=lambda each: (each.violated, each.rank))


def _sharpest(claim: Claim, step: Step, start: Array, floats: set[float]) -> list[Trial] | None:
    """A trial for each entry of the sides, none at a tied comparison, or None if the minimiser has no enclosure.

    The precision rises until the verdict and the ratio are known, or more would not help.
    """
    entries: list[Trial] | None = None
    last_width = arb.pos_inf()
    with np.errstate(all="ignore"), precision(first_precision(step)), noting(floats):
        for p in _enclosures(step, start):
            try:
                left, right = sides(claim, InBalls(step, p))
                entries = [Trial(step, p, floats, *pair) for pair in zip(left, right, strict=True)]
            except Undecided:
                entries = entries or []
                continue
            if not (known := list(filter(_is_known, entries))):
                continue
            width = max((each.left.rad() + each.right.rad() for each in known if not _settled(each)), default=arb(0))
            if _has_verdict(entries) and (width < TIED or 2 * width > last_width):
                break
            last_width = width
    return entries


def _is_known(found: Trial) -> bool:
    """Is one side finite, and the other too or else exactly infinite?"""
    left, right = found.left, found.right
    return any(a.is_finite() and (b.is_finite() or is_infinite(b)) for a, b in [(left, right), (right, left)])


def _has_verdict(entries: list[Trial]) -> bool:
    """One violated entry is enough, but the claim holds at a step only if all entries are known."""
    return all(map(_is_known, entries)) or any(each.violated for each in entries)


def _settled(found: Trial) -> bool:
    """Are the sides told apart, and sharp enough for the ratio?"""
    left, right = found.left, found.right
    if is_infinite(left) or is_infinite(right):
        return True
    return (left > right or left <= right) and all(side.rad() <= SHARP * abs(side.mid()) for side in (left, right))


def _enclosures(step: Step, start: Array) -> Iterator[Array]:
    """Enclosures of the minimiser, each with at least twice the bits of the last."""
    wanted = arb.pos_inf()
    with suppress(ProofError):
        for p in enclosures(step, start):
            radius = max(ball.rad() for ball in p)
            if radius <= wanted:
                yield off_zero(step, p, step.linear_costs(balls), step.penalty)
                if 0 < radius < arb(2) ** -MOST_BITS or wanted == 0:
                    return
                wanted = (radius * radius).mid()
