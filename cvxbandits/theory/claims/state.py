"""What a claim is given, in doubles or in balls, and how its two sides are read."""

import inspect
from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
from flint import arb

from cvxbandits.errors import InputError
from cvxbandits.problem.balls import balls, lower_ends, midpoints, precision, upper_ends
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Quadratic
from cvxbandits.theory.claims.enclosed import Undecided, to_balls, to_enclosed
from cvxbandits.validation import Array, shown

JITTER = 2.0**-48  # relative: about the error of a few operations on doubles
GUESS_BITS = 128
MIXED = (
    "a function such as np.log met a plain number in an array of objects, as np.array([s.p[0], 2.0]) makes. "
    "Write np.hstack([s.p[0], 2.0]) instead"
)


class State:
    """One mirror step at η = 1, from `previous` on `losses` to the minimiser `p`, and its regularizer ψ."""

    def __init__(self, step: Step, p: Array) -> None:
        self._step, self._regularizer = step, step.regularizer
        self.previous, self.losses, self.p = step.anchor(np.array), step.losses.copy(), p.copy()

    def value(self, a: Any) -> Any:
        """ψ(a)."""
        return self._of(self._regularizer.value, a)

    def gradient(self, a: Any) -> Any:
        """∇ψ(a)."""
        return self._of(self._regularizer.gradient, a)

    def hessian(self, a: Any) -> Any:
        """∇²ψ(a), as a matrix."""
        return self._of(lambda x: self._regularizer.hessian(x).dense(), a)

    def curvature(self, a: Any) -> Any:
        """The diagonal of ∇²ψ(a)."""
        return self._of(lambda x: self._regularizer.hessian(x).whole_diagonal(), a)

    def divergence(self, a: Any, b: Any) -> Any:
        """ψ(a) − ψ(b) − ⟨∇ψ(b), a − b⟩."""
        return self._of(self._regularizer.divergence, a, b)

    def _of(self, function: Callable[..., Any], *points: Any) -> Any:
        for point in points:
            if np.shape(point) != self.p.shape:
                raise InputError(f"claim: expected a point with {len(self.p)} arms, got the shape {np.shape(point)}")
        return self._in_kind(function, points)

    def _in_kind(self, function: Callable[..., Any], points: tuple[Any, ...]) -> Any:
        return function(*(np.asarray(point, dtype=float) for point in points))


class Jittered(State):
    """Doubles with errors of the size that rounding makes. What they change in a claim cannot be trusted."""

    def __init__(self, step: Step, p: Array, signs: Array) -> None:
        super().__init__(step, p * (1 + JITTER * signs))

    def divergence(self, a: Any, b: Any) -> Any:
        return super().divergence(a, b) + JITTER * (1 + abs(self.value(b)))


class InBalls(State):
    """`p` is an enclosure of the minimiser. Use it inside `precision`."""

    def __init__(self, step: Step, p: Array) -> None:
        self._step, self._regularizer = step, step.regularizer
        self.previous, self.losses, self.p = map(to_enclosed, (step.anchor(balls), balls(step.losses), p))

    def value(self, a: Any) -> Any:
        return self._of(partial(self._convex, self._regularizer.value), a)

    def divergence(self, a: Any, b: Any) -> Any:
        def enclosed(x: Array, y: Array) -> arb:
            return self._convex(partial(self._regularizer.divergence, b=self._off_kinks(y)), x)

        return self._of(enclosed, a, b)

    def gradient(self, a: Any) -> Any:
        return self._of(lambda x: self._regularizer.gradient(self._off_kinks(x)), a)

    def _in_kind(self, function: Callable[..., Any], points: tuple[Any, ...]) -> Any:
        return to_enclosed(function(*map(to_balls, points)))

    def _off_kinks(self, point: Array) -> Array:
        """The slope of |p| is only known where the sign is."""
        kinked = any(term.kinked for term in self._regularizer.terms)
        if kinked and not ((point > 0) | (point < 0) | (point == 0)).all():
            raise Undecided
        return point

    def _convex(self, function: Callable[[Array], arb], point: Array) -> arb:
        """A convex function on balls, also where they reach down to 0 and its formula, such as p ln p, fails.

        The balls lie in a simplex, at whose corners the function is highest. The value at their centre is at most
        the mean of those at any two opposite points, which bounds it from below.
        """
        value = function(point)
        if value.is_finite() or any(isinstance(term, Quadratic) for term in self._regularizer.terms):
            return value  # a rounded matrix may be slightly indefinite
        low = lower_ends(point)
        corners = [low, *(low + np.diag((upper_ends(point) - low) * len(point)))]
        highest = reduce(arb.max, map(function, corners))
        return highest.union(2 * function(midpoints(point)) - highest)


Claim = Callable[[State], Any]


def require_one_argument(function: Callable[..., Any], field: str, example: str) -> None:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions do not tell
        return
    try:
        signature.bind(None)
    except TypeError:
        wanted = f"a function of one argument, such as {example}"
        raise InputError(f"{field}: expected {wanted}, got one that takes {signature}") from None


def sides(claim: Claim, state: State) -> tuple[Array, Array]:
    """The left and the right side as flat arrays of one length, of the kind of number that the state holds."""
    if not isinstance(state, InBalls):
        try:
            return _flat(claim(state), _as_doubles)
        except TypeError as error:
            if not _met_plain_number(error):
                raise
        return _midpoints_of_sides(claim, state)
    try:
        return _flat(claim(state), to_balls)
    except (TypeError, AttributeError) as error:
        reason = MIXED if _met_plain_number(error) else f"{error}. Use NumPy's arithmetic on the numbers that `s` holds"
        raise InputError(
            f"claim: it cannot be evaluated on balls, so nothing about it can be proved: {reason}"
        ) from error


def _met_plain_number(error: Exception) -> bool:
    """On an array of objects np.log calls each entry's method `log`, which a float or a Fraction does not have."""
    return isinstance(cause := error.__cause__, AttributeError) and isinstance(cause.obj, Real)


def _midpoints_of_sides(claim: Claim, state: State) -> tuple[Array, Array]:
    """Doubles plus a Fraction make an array of objects, so such a claim needs balls even for a guess."""
    with precision(GUESS_BITS):
        try:
            left, right = sides(claim, InBalls(state._step, balls(state.p)))
        except Undecided:
            return np.full(1, np.nan), np.full(1, np.nan)
        return left.astype(float), right.astype(float)


def _as_doubles(side: Any) -> Array:
    if (values := np.asarray(side)).dtype.kind not in "fiuO" or side is None:
        raise InputError(f"claim: each side must be a number or an array of numbers, got {shown(side)}")
    return values.astype(float)


def _flat(returned: Any, convert: Callable[[Any], Array]) -> tuple[Array, Array]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        raise InputError(f"claim: it must return the two sides (left, right) of left ≤ right, got {shown(returned)}")
    left, right = map(convert, returned)
    if not (left.size and right.size and (left.shape == right.shape or 1 in (left.size, right.size))):
        raise InputError(f"claim: its sides have the shapes {left.shape} and {right.shape}, which do not match")
    left, right = np.broadcast_arrays(left, right)
    return left.ravel(), right.ravel()
