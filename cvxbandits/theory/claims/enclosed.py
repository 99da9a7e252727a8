"""The numbers that a claim gets in a proof: balls that NumPy can compute with, and that refuse to guess.

python-flint's own balls turn into a float when asked to, and answer a comparison that they cannot decide with False.
Either would let a claim take a wrong value or a wrong branch, so here both raise.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from fractions import Fraction
from numbers import Integral
from typing import Any, NoReturn

import numpy as np
from flint import arb

from cvxbandits.balls import rational
from cvxbandits.problem.terms import Regularizer, Term, combined
from cvxbandits.theory.claims.floats import note, stored_floats
from cvxbandits.validation import Array

# On objects, NumPy's other functions may mean something else than on doubles: np.logical_or returns an operand.
ALLOWED = frozenset(
    """add subtract multiply divide power negative positive absolute fabs square reciprocal sqrt sign conjugate real
    exp exp2 expm1 log log2 log10 log1p logaddexp sin cos tan arctan sinh cosh tanh arcsinh
    less less_equal greater greater_equal equal not_equal maximum minimum clip where
    sum prod cumsum cumprod mean average var std max min amax amin ptp argmax argmin sort argsort diff
    dot vdot matmul inner outer kron trace norm diag diagonal transpose reshape ravel squeeze expand_dims atleast_1d
    atleast_2d broadcast_to concatenate stack hstack vstack column_stack append delete take flip roll tile repeat
    copy copyto zeros_like ones_like full_like empty_like shape ndim size""".split()  # noqa: SIM905
)


class Undecided(BaseException):
    """The balls are too wide for a comparison. It is no Exception, so that a claim's own `except` lets it pass."""


def as_ball(value: Any) -> arb:
    """A ball that holds the number."""
    if isinstance(value, Enclosed):
        return value.ball
    if isinstance(value, arb):
        return value
    if isinstance(value, Integral | np.bool_):
        return arb(int(value))
    if isinstance(value, Fraction):
        return arb(rational(value))
    if isinstance(value, float | np.float32):
        note(float(value))
        return arb(float(value))
    raise TypeError(f"expected a double, a whole number or a Fraction, got a {type(value).__name__}")


def _require_allowed(function: Any) -> None:
    if function.__name__ not in ALLOWED:
        raise TypeError(f"{function.__name__} is not among the NumPy functions that balls allow")


def is_infinite(ball: arb) -> bool:
    """Is it exactly +∞ or −∞, and not just unknown?"""
    return bool(ball.is_exact() and abs(ball) == arb.pos_inf())


def _logarithm(function: Callable[[arb], arb], pole: int = 0) -> Callable[[arb], arb]:
    """The function with −∞ exactly at its pole, as in NumPy, where python-flint leaves it undefined."""
    return lambda x: arb.neg_inf() if x == pole else function(x)


def _power(base: arb, exponent: arb) -> arb:
    if not exponent.is_integer():
        if exponent > 0 and base >= 0 and base.contains(0) and base.rad() > 0:
            return arb(0, (base.abs_upper() ** exponent).abs_upper()).nonnegative_part()
        return base**exponent
    whole = int(exponent.unique_fmpz())
    if whole <= 0 or not base.contains(0):
        return base**whole
    power = arb(0, (base.abs_upper() ** whole).abs_upper())  # python-flint's power of a ball around 0 is undefined
    return power if whole % 2 else power.nonnegative_part()


def _keeping_sign(operation: Callable[[arb, arb], arb]) -> Callable[[arb, arb], arb]:
    """The operation, with no negative result from two balls that have none. So a sum of squares keeps its root."""

    def kept(a: arb, b: arb) -> arb:
        result = operation(a, b)
        return result.nonnegative_part() if a >= 0 and b >= 0 and result.is_finite() else result

    return kept


def _product(a: arb, b: arb) -> arb:
    return _power(a, arb(2)) if a is b else a * b


_times, _over = _keeping_sign(_product), _keeping_sign(operator.truediv)


def _unary(function: Callable[[arb], arb]) -> Any:
    return lambda self: Enclosed(function(self.ball))


def _with_infinities(function: Callable[[arb, arb], arb], a: arb, b: arb) -> arb:
    """function(a, b). With one infinite operand, it is infinite if it is so at both ends of the finite ball."""
    if is_infinite(a) == is_infinite(b) or not (finite := b if is_infinite(a) else a).is_finite():
        return function(a, b)
    low, high = (function(a, end) if is_infinite(a) else function(end, b) for end in (finite.lower(), finite.upper()))
    return low if is_infinite(low) and low == high and function is not _power else function(a, b)


def _binary(function: Callable[[arb, arb], arb]) -> tuple[Any, Any]:
    """The method and its reflection. An array on the other side comes back through `__array_ufunc__`."""

    def method(a: Any, b: Any) -> Any:
        if isinstance(b, np.ndarray):
            return NotImplemented
        if isinstance(b, Regularizer) and function is _times:
            a, b = b, a
        if isinstance(a, Regularizer) and function in (_times, _over):
            # The weights stay `Enclosed`, to note the floats that they meet, as in psi.value([0.1, 0.9]).
            factor = function(arb(1), b.ball)
            return combined(term.reweighted(to_enclosed(factor * plain_weight(term))) for term in a.terms)
        return Enclosed(_with_infinities(function, as_ball(a), as_ball(b)))

    return method, lambda self, other: method(other, self)


def plain_weight(term: Term) -> Any:
    """The weight in python-flint's own balls, or in doubles, whose floats it notes."""
    note(*stored_floats(term.weight, 0))
    return to_balls(term.weight)[()] if isinstance(term.weight, Enclosed | EnclosedArray) else term.weight


def _comparison(holds: Callable[[arb, arb], bool], fails: Callable[[arb, arb], bool]) -> Any:
    def method(self: Enclosed, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        a, b = (arb(0), arb(0)) if other is self and self.ball.is_finite() else (self.ball, as_ball(other))
        if not (holds(a, b) or fails(a, b)):
            raise Undecided
        return np.bool_(holds(a, b))

    return method


def _apply(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """Run a ufunc on objects, whose loops call the methods of `Enclosed`."""
    _require_allowed(ufunc)
    if method not in ("__call__", "reduce", "accumulate", "outer") or options.get("where", True) is not True:
        raise TypeError(f"np.{ufunc.__name__} is used with `where`, `at` or `reduceat`")
    if options.get("dtype") not in (None, object):
        raise TypeError(f"np.{ufunc.__name__} is asked for the dtype {options['dtype']}")
    operands = [np.asarray(_enclosed(np.asarray(each, dtype=object)), dtype=object) for each in inputs]
    result = _wrapped(getattr(_WITHOUT_COMPARING.get(ufunc.__name__, ufunc), method)(*operands, **options))
    if out is None:
        return result
    out[0][...] = result
    return out[0]


def _call(_: Any, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """Run NumPy's own code for np.sum, np.hstack and their like. To them a ball is an array without axes."""
    _require_allowed(function)
    arguments = _as_arrays(arguments)
    if function is np.linalg.norm and (norm := _vector_norm(*arguments, **options)) is not None:
        return norm
    result = function.__wrapped__(*arguments, **options)
    if isinstance(result, np.ndarray) and result.dtype == object and function is not np.empty_like:
        result = _enclosed(np.asarray(result))
    return _wrapped(result)


def _wrapped(result: Any) -> Any:
    if isinstance(result, np.ndarray) and result.dtype == object:
        return result.view(EnclosedArray)
    return result


class Enclosed:
    """A real number that is known to lie in `ball`."""

    __slots__ = ("ball",)
    __array_ufunc__, __array_function__ = _apply, _call

    def __init__(self, ball: Any) -> None:
        ball = as_ball(ball)
        self.ball = ball if ball.is_finite() or ball.is_exact() else arb.nan()  # 1/0 is not "some real number"

    __add__, __radd__ = _binary(_keeping_sign(operator.add))
    __sub__, __rsub__ = _binary(operator.sub)
    __mul__, __rmul__ = _binary(_times)
    __truediv__, __rtruediv__ = _binary(_over)
    __pow__, __rpow__ = _binary(_power)
    __lt__, __ge__ = _comparison(operator.lt, operator.ge), _comparison(operator.ge, operator.lt)
    __gt__, __le__ = _comparison(operator.gt, operator.le), _comparison(operator.le, operator.gt)
    __eq__, __ne__ = _comparison(operator.eq, operator.ne), _comparison(operator.ne, operator.eq)
    __neg__, __abs__ = _unary(operator.neg), _unary(lambda x: abs(x).nonnegative_part())
    exp, expm1, sqrt = map(_unary, (arb.exp, arb.expm1, arb.sqrt))
    log, log1p = _unary(_logarithm(arb.log)), _unary(_logarithm(arb.log1p, -1))
    sin, cos, tan, arctan = map(_unary, (arb.sin, arb.cos, arb.tan, arb.atan))
    sinh, cosh, tanh, arcsinh = map(_unary, (arb.sinh, arb.cosh, arb.tanh, arb.asinh))
    log2, log10 = _unary(_logarithm(lambda x: x.log_base(2))), _unary(_logarithm(lambda x: x.log_base(10)))
    exp2, fabs = _unary(lambda x: 2**x), __abs__
    __pos__ = conjugate = sum = max = min = mean = item = copy = _unary(lambda x: x)  # as NumPy's own scalars have

    def __bool__(self) -> NoReturn:
        raise TypeError("a ball is taken as true or false, as by `if x` or np.logical_or, where x != 0 would do")

    def __float__(self) -> NoReturn:
        raise TypeError(
            "a ball would be rounded to a float, as by float(), math.log or writing into np.zeros(n), "
            "where np.zeros_like(s.p) would do"
        )

    def __repr__(self) -> str:
        return f"Enclosed({self.ball.str(20)})"


class EnclosedArray(np.ndarray):
    """An array of `Enclosed` numbers, whose maximum needs no comparison and so is also known at a tie."""

    __array_ufunc__, __array_function__ = _apply, _call  # type: ignore[assignment]


def _as_arrays(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return np.array(value, dtype=object).view(EnclosedArray) if isinstance(value, Enclosed) else value


def _vector_norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """(Σ |x|^ord)^(1/ord), whose exponent NumPy would round. It is None for the norms that NumPy can do itself."""
    if ord in (None, "fro", "nuc", 0, 1, 2, np.inf, -np.inf) or not (x.ndim == 1 or isinstance(axis, Integral)):
        return None
    return (abs(x) ** ord).sum(axis=axis, keepdims=keepdims) ** (1 / _enclosed(ord))


def _greater(a: Any, b: Any) -> Enclosed:
    """The greater ball itself where that is clear, since python-flint's maximum widens a 0 to include negatives."""
    x, y = as_ball(a), as_ball(b)
    if x >= y or y >= x:
        return Enclosed(x if x >= y else y)
    return Enclosed(x.max(y).nonnegative_part() if x >= 0 or y >= 0 else x.max(y))


def _lesser(a: Any, b: Any) -> Enclosed:
    return -_greater(-a, -b)


_enclosed: Any = np.frompyfunc(lambda value: value if isinstance(value, Enclosed) else Enclosed(value), 1, 1)
_WITHOUT_COMPARING: dict[str, Any] = {
    "maximum": np.frompyfunc(_greater, 2, 1, identity=None),
    "minimum": np.frompyfunc(_lesser, 2, 1, identity=None),
    "clip": np.frompyfunc(lambda x, low, high: _lesser(_greater(x, low), high), 3, 1),
    "logaddexp": np.frompyfunc(lambda a, b: (a.exp() + b.exp()).log(), 2, 1, identity=None),
}


def to_enclosed(balls: Any) -> Any:
    """A ball, or an array of them, as a claim may have it."""
    return _wrapped(_enclosed(balls))


def to_balls(values: Any) -> Array:
    """Whatever numbers a claim made, as an array of plain balls."""
    return np.asarray(np.frompyfunc(as_ball, 1, 1)(np.asarray(values, dtype=object)), dtype=object)
