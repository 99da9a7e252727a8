"""What a claim is given, in doubles or in balls, and how its two sides are read."""

import inspect
import re
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import partial, reduce
from numbers import Real
from typing import Any

import numpy as np
from flint import arb

from cvxbandits.balls import balls, lower_ends, midpoints, precision, upper_ends
from cvxbandits.errors import InputError, ProofError, UnsupportedError
from cvxbandits.fast import solve as fast_engine
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer, Term, combined
from cvxbandits.theory.claims.enclosed import Undecided, plain_weight, to_balls, to_enclosed
from cvxbandits.theory.claims.floats import note, stored_floats
from cvxbandits.theory.claims.inner import enclosure
from cvxbandits.validation import Array, shown

GUESS_BITS = 128
LONG_EXPONENT = r"[eE][-+]?[\d_]{4}"  # Fraction would write out all the digits of 1e999999999
MIXED = (
    "a function such as np.log met a plain number in an array of objects, as np.array([s.p[0], 2.0]) makes. "
    "Write np.hstack([s.p[0], 2.0]) instead"
)


class State:
    """One mirror step at η = 1, from `previous` on `losses` to the minimiser `p`, its regularizer ψ, and constants."""

    def __init__(self, step: Step, p: Array) -> None:
        self._step, self._regularizer = step, step.regularizer
        self.previous, self.losses, self.p = step.anchor(np.array), step.losses.copy(), p.copy()

    def step(self, losses: Any, regularizer: Regularizer | None = None, previous: Any = None) -> Any:
        """The minimiser of another mirror step on the same domain. The defaults are the claim's own."""
        return self._of(partial(self._minimiser, regularizer), losses, self.previous if previous is None else previous)

    def _posed(self, regularizer: Regularizer | None) -> Step:
        """The step with another regularizer, and without a previous point."""
        if regularizer is None:
            return self._step.replaced(previous=None, log_previous=None)
        return Step(self._step.losses, regularizer, self._step.domain).row()

    def _minimiser(self, regularizer: Regularizer | None, losses: Array, previous: Array) -> Array:
        return guessed(self._posed(regularizer).replaced(losses=losses, previous=previous))

    def value(self, a: Any) -> Any:
        """ψ(a)."""
        return self._of(partial(self._convex, self._regularizer.value), a)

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
        return self._of(lambda x, y: self._convex(partial(self._regularizer.divergence, b=y), x), a, b)

    def _convex(self, function: Callable[[Array], Any], point: Array) -> Any:
        return function(point)

    def _of(self, function: Callable[..., Any], *points: Any) -> Any:
        for point in points:
            if np.shape(point) != self.p.shape:
                raise InputError(f"claim: expected a point with {len(self.p)} arms, got the shape {np.shape(point)}")
        return self._in_kind(function, points)

    def _in_kind(self, function: Callable[..., Any], points: tuple[Any, ...]) -> Any:
        return function(*(np.asarray(point, dtype=float) for point in points))


class InBalls(State):
    """The state in balls, where `p` is an enclosure of the minimiser. Use it inside `precision`."""

    def __init__(self, step: Step, p: Array) -> None:
        self._step, self._regularizer = step, step.regularizer
        self.previous, self.losses, self.p = map(to_enclosed, (step.anchor(balls), balls(step.losses), p))

    def _minimiser(self, regularizer: Regularizer | None, losses: Array, previous: Array) -> Array:
        if not self._step.domain.is_simplex_or_box:
            raise UnsupportedError(f"s.step takes a simplex or a box, got a {self._step.domain.name}")
        psi = self._regularizer
        if regularizer is not None:
            psi = combined(term.reweighted(plain_weight(term)) for term in regularizer.terms).for_arms(len(losses))
            regularizer = combined(_rounded(term, len(losses)) for term in psi.terms)
        if any(term.undefined(ends(previous)).any() for term in psi.terms for ends in (lower_ends, upper_ends)):
            raise Undecided
        costs = losses - psi.gradient(previous)
        rounded = self._posed(regularizer).replaced(losses=costs.astype(float))
        return enclosure(costs, psi, rounded, guessed(rounded))

    def _in_kind(self, function: Callable[..., Any], points: tuple[Any, ...]) -> Any:
        return to_enclosed(function(*map(to_balls, points)))

    def _convex(self, function: Callable[[Array], arb], point: Array) -> arb:
        """A convex function on balls, also where they reach down to 0 and its formula, such as p ln p, fails.

        The balls lie in a simplex, at whose corners the function is highest. The value at their centre is at most
        the mean of those at any two opposite points, which bounds it from below.
        """
        value = function(point)
        if value.is_finite() or any(term.dense for term in self._regularizer.terms):
            return value  # a rounded matrix may be slightly indefinite
        low = lower_ends(point)
        corners = [low, *(low + np.diag((upper_ends(point) - low) * len(point)))]
        highest = reduce(arb.max, map(function, corners))
        return highest.union(2 * function(midpoints(point)) - highest)


Claim = Callable[[State], Any]


def _rounded(term: Term, arms: int) -> Term:
    """The term with its weight in doubles. It notes the term's other floats."""
    note(*stored_floats(unit := term.reweighted(1.0), arms))
    rounded = np.asarray(term.weight, dtype=float)
    if not np.all((term.weight > 0) & (rounded > 0) | (term.weight == 0)):
        raise Undecided
    return unit * rounded


def guessed(step: Step) -> Array:
    """The minimiser in doubles, or NaN where they cannot hold the step."""
    with suppress(ProofError):
        if np.isfinite(step.linear_costs(np.asarray)).all():
            return fast_engine(step).p
    return np.full(step.arms, np.nan)


def with_constants(claim: Claim, given: Mapping[str, Any] | None) -> Claim:
    """The claim, with each constant on its state as the kind of number that the state holds."""
    require_one_argument(claim, "claim", "lambda s: (s.p[0], 1)")
    if not isinstance(given, Mapping | None):
        raise InputError(f'constants: expected a dict such as {{"eta": "5e-4"}}, got {shown(given)}')
    constants = {name: _constant(name, value) for name, value in (given or {}).items()}

    def stated(s: State) -> Any:
        vars(s).update({name: s._in_kind(lambda x: x[()], (value,)) for name, value in constants.items()})
        try:
            return claim(s)
        except AttributeError as error:
            if error.obj is not s:
                raise
            known = ", ".join(name for name in dir(s) if not name.startswith("_"))
            raise InputError(
                f'claim: there is no `s.{error.name}`. If it is a number, give it as constants={{"{error.name}": …}}. '
                f"`s` has {known}"
            ) from error

    return stated


def _constant(name: str, value: Any) -> Any:
    """A constant as a fraction. But a float stays one, and so rules out "proved"."""
    if re.fullmatch("p|previous|losses|_.*", str(name)) or name in dir(State):
        raise InputError(f"constants: `s.{name}` is taken, so choose another name")
    with suppress(ValueError, ArithmeticError):
        if not re.search(LONG_EXPONENT, str(value)) and np.isfinite(float(exact := Fraction(str(value)))):
            return value if isinstance(value, float | np.floating) else exact
    raise InputError(f'constants: {name}: expected a number such as "5e-4" or "1/3", below 1e308; got {shown(value)}')


def require_one_argument(function: Callable[..., Any], field: str, example: str) -> None:
    try:
        with suppress(ValueError):  # some built-in functions do not tell
            inspect.signature(function).bind(None)
    except TypeError as error:
        raise InputError(f"{field}: expected a function of one argument, such as {example}; {error}") from None


def sides(claim: Claim, state: State) -> tuple[Array, Array]:
    """The left and the right side as flat arrays of one length, of the kind of number that the state holds."""
    if isinstance(state, InBalls):
        try:
            return _flat(claim(state), to_balls)
        except (TypeError, AttributeError, ValueError, IndexError) as error:
            # On an array of objects np.log calls each entry's method `log`, which a plain number does not have.
            reason = MIXED if isinstance(getattr(error.__cause__, "obj", None), Real) else error
            raise InputError(f"claim: it cannot be evaluated on balls, in `{_failed_line(error)}`: {reason}") from error
    # Doubles times a Fraction are Python's own floats, which have no logarithm and do not divide by 0. Then even a
    # guess needs balls.
    with suppress(TypeError, ArithmeticError):
        return _flat(claim(state), _as_doubles)
    with precision(GUESS_BITS), suppress(Undecided):
        left, right = sides(claim, InBalls(state._step, balls(state.p)))
        return left.astype(float), right.astype(float)
    return np.full(1, np.nan), np.full(1, np.nan)


def _failed_line(error: Exception) -> str | None:
    """The innermost line in the claim's own file. The first two frames are `sides` and `with_constants`."""
    frames = traceback.extract_tb(error.__traceback__)[2:]
    return next((frame.line for frame in reversed(frames) if frame.filename == frames[0].filename), "return")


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
