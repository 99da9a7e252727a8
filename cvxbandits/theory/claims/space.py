"""The steps that a claim is about: previous points strictly inside the domain, and losses in a range."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from scipy.special import expit, logit

from cvxbandits.balls import balls, precision
from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.domains.simplex import exact_sum
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.theory.claims.enclosed import Undecided, to_balls, to_enclosed
from cvxbandits.theory.claims.floats import noting, stored_floats
from cvxbandits.theory.claims.state import require_one_argument
from cvxbandits.validation import Array, numbers, require, shown

GRID_BITS = 50  # doubles on a grid this fine add up without rounding, so a previous point is exactly in the domain
DEEPEST = 30.0  # the logit of a point's place between its bounds; e⁻³⁰ is 1e-13, or about 100 cells of the grid
BISECTIONS = 60  # more than a double has bits
INWARD = 1 - 2.0**-44  # the end of a range, rounded to a double, may be outside the true one


class Space:
    """The steps to search. Each is a `previous`, and a `reach` in [−1, 1]: how far each loss goes towards a bound."""

    def __init__(self, regularizer: Regularizer, arms: int, losses: Any, domain: Domain | None) -> None:
        step = Step(np.zeros(arms), regularizer, domain).row()
        self.regularizer = step.regularizer
        self.domain = step.domain
        self.arms = arms
        if not self.domain.is_simplex_or_box:
            raise UnsupportedError(f"domain: the search takes a simplex or a box, got a {self.domain.name}")
        self.lower, self.upper = step.bounds()
        self.total = self.domain.total
        if self.total is not None:
            self.upper = np.minimum(self.upper, self.lower + (self.total - self.lower.sum()))
        self.width = width = self.upper - self.lower
        require(np.isfinite(width), width, "domain: upper − lower", "a finite number, for the search to cover")
        if not (width > 0).all() or (self.total is not None and arms == 1):
            raise InputError("domain: it holds an arm at one value, and the search needs room for each to move")
        size = max(abs(self.lower).max(), abs(self.upper).max(), abs(self.total or 0))
        self.cell = 2.0 ** (math.ceil(math.log2(size)) - GRID_BITS)
        self._losses = losses if callable(losses) else lambda _: losses
        require_one_argument(self._losses, "losses", "lambda previous: (0, 1 / previous)")
        self.middle = self.from_logits(np.zeros((1, arms)))[0]
        self._exact_ends = not callable(losses) and all(map(np.all, map(np.equal, self.range_at(self.middle), losses)))
        self.floats = stored_floats([self.regularizer, self.domain.to_record()], arms)

    def step(self, previous: Array, losses: Array) -> Step:
        return Step.unchecked(losses, self.regularizer, self.domain, previous)

    def logits(self, previous: Array) -> Array:
        return logit((previous - self.lower) / self.width)

    def from_logits(self, logits: Array) -> Array:
        """A previous point for each row. On a simplex the row is shifted, by bisection, until it has the total."""

        def placed(shift: Any) -> Array:
            return self.lower + self.width * expit(np.clip(logits + shift, -DEEPEST, DEEPEST))

        shift, stride = np.zeros((len(logits), 1)), abs(logits).max() + DEEPEST
        if self.total is not None:
            for _ in range(BISECTIONS):
                stride /= 2
                shift -= stride * np.sign(placed(shift).sum(axis=1, keepdims=True) - self.total)
        return np.array([self.completed(row) for row in np.round(placed(shift) / self.cell) * self.cell])

    def completed(self, previous: Array) -> Array:
        """The point with its total restored, by the arm that has most room for it."""
        if self.total is None:
            return previous
        moved = previous + math.fsum([self.total, *-previous])
        room = np.minimum(moved - self.lower, self.upper - moved)
        arm = np.argmax(np.where(room > 0, moved - self.lower, -np.inf))
        return np.where(np.arange(self.arms) == arm, moved, previous)

    def range_at(self, previous: Array) -> tuple[Array, Array]:
        """Each arm's least and greatest loss."""
        given = self._losses(previous.copy())
        given = given.tolist() if isinstance(given, np.ndarray) else given
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise InputError(f"losses: expected the range (low, high), got {shown(given)}")
        ends = [numbers(end, f"losses[{position}]") for position, end in enumerate(given)]
        if any(end.shape not in ((), (self.arms,)) for end in ends):
            raise InputError(f"losses: each end must be a number or {self.arms} numbers, got {shown(given)}")
        low, high = (np.full(self.arms, end) for end in ends)
        require(low <= high, high, "losses: high", "at least `low`")
        return low, high

    def losses(self, previous: Array, reach: Array) -> Array:
        """The losses of that reach. It is measured from the loss nearest 0, so that a tiny reach is a tiny loss."""
        low, high = self.range_at(previous)
        origin = np.clip(0.0, low, high)
        end = np.where((low == origin) | ((reach > 0) & (high > origin)), high, low)
        share = abs(reach) * (1.0 if self._exact_ends else INWARD)
        return np.clip(origin + share * (end - origin), low, high) + 0.0

    def admits(self, previous: Array) -> bool:
        """Is it strictly between the bounds, where the regularizer has a gradient?"""
        inside = ((self.lower < previous) & (previous < self.upper)).all()
        return bool(inside and np.isfinite(self.regularizer.gradient(previous)).all())

    def contains(self, previous: Array, losses: Array) -> bool:
        """Is it certain that this is one of the steps? A counterexample from outside would refute nothing.

        It notes the floats in the range of the losses.
        """
        if not self.admits(previous) or (self.total is not None and exact_sum(previous) != Fraction(self.total)):
            return False
        if any(term.undefined(previous).any() for term in self.regularizer.terms):
            return False
        with precision(4 * GRID_BITS), noting(self.floats), suppress(Undecided):
            try:
                low, high = map(to_balls, self._losses(to_enclosed(balls(previous))))
            except (TypeError, AttributeError) as error:
                raise InputError(f"losses: the function cannot be evaluated on balls: {error}") from error
            return bool(((low <= balls(losses)) & (balls(losses) <= high)).all())
        return False
