"""A user's function, read as a checked cvxpy expression for a number of arms."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any

import cvxpy as cp
import numpy as np
from cachetools import LRUCache, cached
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.index import special_index
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from scipy import sparse

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.custom.by_arm import ByArm, by_arm
from cvxbandits.problem.terms.custom.tape import Tape
from cvxbandits.problem.terms.custom.translate import translate, written_exponent
from cvxbandits.validation import Array, shown

Function = Callable[[cp.Variable], cp.Expression]


def read(function: Function, arms: int) -> Reading:
    """The function as it is now. A recent reading of an equal expression serves again, with all that it worked out."""
    with suppress(InputError):  # it may be convex only where p ≥ 0
        p = _argument(arms, nonneg=False)
        if (reading := _reading(_called(function, p), p)) is not None:
            return reading
    p = _argument(arms, nonneg=True)
    written = _called(function, p)
    return _reading(written, p) or Reading(written, p)  # which raises with the reason


@lru_cache(maxsize=32)
def _argument(arms: int, nonneg: bool) -> cp.Variable:
    return cp.Variable(arms, name="p", nonneg=nonneg)


def _key(written: Any, p: cp.Variable) -> Hashable:
    return p.size, p.attributes["nonneg"], _fingerprint(written, {id(p): 0})


@cached(LRUCache(maxsize=32), key=_key, lock=threading.Lock())
def _reading(written: Any, p: cp.Variable) -> Reading | None:
    """None if the expression is refused, so that this is remembered too."""
    with suppress(InputError):
        return Reading(written, p)
    return None


@lru_cache(maxsize=32)
def masked(reading: Reading, kept: tuple[bool, ...]) -> Reading:
    """The reading with 0 in place of the arms that are not kept."""
    spread = sparse.eye_array(len(kept), format="csc")[:, np.flatnonzero(kept)]
    return read(lambda p: reading.in_terms_of(spread @ p), sum(kept))


class Reading:
    """It shares nothing with the function, so that later changes to what that refers to do not reach it."""

    def __init__(self, written: Any, argument: cp.Variable) -> None:
        _check_form(written, argument)
        self.p = p = cp.Variable(argument.size, name="p", nonneg=argument.is_nonneg())
        self.written = _rewritten(written, {id(argument): p}, _as_written)
        self.simplified = _rewritten(self.written, {id(p): p}, _simplified)
        if not (self.simplified.is_convex() and self.in_terms_of(p).is_convex()):
            raise InputError(f"the expression is not convex by cvxpy's rules (DCP): {shown(str(written))}")

    def __getstate__(self) -> dict[str, Any]:
        """A copy works these out again: two hold ids, and `by_arm` must follow a copy that is given another tape."""
        return {key: value for key, value in vars(self).items() if key not in ("_value", "_limits", "by_arm")}

    def __deepcopy__(self, memo: dict[int, Any]) -> Reading:
        return self  # it never changes

    def variable(self) -> cp.Variable:
        """A new variable with the sign that the expression's convexity rests on."""
        return cp.Variable(self.p.size, name="p", nonneg=self.p.is_nonneg())

    def in_terms_of(self, p: cp.Expression, power_cones: bool = True) -> cp.Expression:
        """The expression with `p` as its argument, in a form that cvxpy can compile."""

        def posed(node: Any, arguments: list[Any]) -> Any:
            if isinstance(node, Power):
                return _power(arguments[0], float(written_exponent(node)), power_cones)
            rebuilt = node.copy(arguments) if arguments else node
            if isinstance(node, cp.quad_over_lin | QuadForm) and node.shape == ():
                return cp.sum(rebuilt)  # cvxpy turns these into a vector of one entry, which a logarithm then refuses
            return rebuilt

        return cp.sum(_rewritten(self.simplified, {id(self.p): p}, posed))

    def cvxpy_value(self, p: Array) -> tuple[float, float]:
        """cvxpy's own value of the expression as it was written, and the largest number on the way to it."""
        value, largest = self._value(p)
        return value.item(), largest

    def cvxpy_violation(self, p: Array) -> float:
        """How far p is outside what cvxpy lists as the expression's domain, relative to the numbers that say so."""
        excesses = (limit(p) for limit in self._limits)
        shares = (float(excess.max()) / (largest or 1) for excess, largest in excesses)
        return max([0.0, *(share for share in shares if share > 0)])

    @cached_property
    def _value(self) -> _Evaluation:
        return _Evaluation(self.written, self.p)

    @cached_property
    def _limits(self) -> list[_Evaluation]:
        """What may not be positive. cvxpy lists the base of a power such as x⁶ too, but does not restrict it."""
        atoms = [node for node in _nodes(self.written) if node.args]
        free = [isinstance(n, Power) and n.p.value >= 0 and (n.p.value % 2 == 0 or n.p.value == 1) for n in atoms]
        limits = [limit for node, skip in zip(atoms, free, strict=True) if not skip for limit in node._domain()]
        return [_Evaluation(limit.expr, self.p) for limit in limits]

    @cached_property
    def tape(self) -> Tape:
        try:
            return translate(self.simplified, self.p)
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; for the unproved conic answer, solve with certify=False") from None
        except (NotImplementedError, TypeError) as error:  # an atom in a use that cvxpy cannot differentiate
            raise UnsupportedError(f"the expression cannot be read for a proof: {error!r}") from error

    @cached_property
    def by_arm(self) -> ByArm | None:
        """The tape in its quicker form, if the function is a sum of functions of one arm each."""
        return by_arm(self.tape)


class _Evaluation:
    """An expression's value at p by cvxpy's own formulas, with the largest number on the way to it."""

    def __init__(self, expression: cp.Expression, p: cp.Variable) -> None:
        nodes, self.p = _nodes(expression), id(p)
        self.atoms = [
            (id(node), node, [id(part) for part in node.args]) for node in nodes if node.variables() and node.args
        ]
        self.constants = {id(node): node.value for node in nodes if not node.variables()}
        self.largest = max((float(abs(value).max()) for value in self.constants.values()), default=0.0)
        self.expression = expression

    def __call__(self, p: Array) -> tuple[Any, float]:
        values, numbers = self.constants | {self.p: p}, [p]
        for key, node, parts in self.atoms:
            value = values[key] = _numeric(node, [values[part] for part in parts])
            numbers.append(value.data if sparse.issparse(value) else value.ravel())
        return values[id(self.expression)], float(np.fmax.reduce(abs(np.concatenate(numbers)), initial=self.largest))


def _nodes(expression: cp.Expression) -> list[Any]:
    """Each node once, after its arguments."""
    nodes: dict[int, Any] = {}
    _rewritten(expression, nodes, lambda node, _: node)
    return list(nodes.values())


def _called(function: Function, p: cp.Variable) -> Any:
    try:
        return function(p)
    except MemoryError:
        raise
    except Exception as error:
        raise InputError(f"the function failed on a cvxpy variable of {p.size} arms: {error!r}") from error


def _check_form(written: Any, p: cp.Variable) -> None:
    if not isinstance(written, cp.Expression) or written.size != 1:
        got = f"shape {written.shape}" if isinstance(written, cp.Expression) else shown(written)
        raise InputError(f"expected the function to return one cvxpy scalar, such as a cp.sum, got {got}")
    if written.parameters() or any(variable is not p for variable in written.variables()):
        raise InputError("the expression may hold only p and plain numbers, and no other variable or parameter")


def _fingerprint(item: Any, seen: dict[int, int]) -> Hashable:
    """Equal only for equal expressions in one variable, which is in `seen`. A part that stands twice is numbered."""
    if item is None or type(item) in (bool, int, float, str):
        return repr(item)
    if type(item) in (list, tuple):
        return type(item), *[_fingerprint(part, seen) for part in item]
    if id(item) in seen:
        return seen[id(item)]
    if isinstance(item, cp.Constant):
        return cp.Constant, _fingerprint(item.value, seen)
    if isinstance(item, cp.Expression):
        seen[id(item)] = len(seen)
        return (
            (type(item), _fingerprint(item.args, seen), _fingerprint(item.get_data(), seen)) if item.args else object()
        )
    if sparse.issparse(item):
        entries = item.tocoo()
        return _fingerprint(["sparse", entries.shape, entries.coords, entries.data], seen)
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.str, item.shape, item.tobytes()
    return repr(item) if isinstance(item, int | float | Fraction | str | slice | None) else object()


def _rewritten(node: Any, done: dict[int, Any], rebuild: Callable[[Any, list[Any]], Any]) -> Any:
    """The tree with each node rebuilt from its rewritten arguments."""
    if id(node) not in done:
        done[id(node)] = rebuild(node, [_rewritten(part, done, rebuild) for part in node.args])
    return done[id(node)]


def _numeric(node: Any, values: list[Any]) -> Any:
    value = node.numeric(values)
    return value if sparse.issparse(value) else np.asarray(value).reshape(node.shape)


def _as_written(node: Any, arguments: list[Any]) -> Any:
    """A copy, with the exponents that were written and not the nearby fractions that cvxpy puts in their place."""
    if isinstance(node, cp.Constant):
        return cp.Constant(node.value.copy())
    if isinstance(node, Pnorm) and float(node.p) != float(node.original_p):
        return Pnorm(arguments[0], node.original_p, node.axis, node.keepdims)
    if isinstance(node, special_index):
        return special_index(arguments[0], copy.deepcopy(node.key))
    if isinstance(node, Power):
        return cp.power(arguments[0], written_exponent(node), approx=isinstance(node, PowerApprox))
    return node.copy(arguments)


def _simplified(node: Any, arguments: list[Any]) -> Any:
    if not arguments:
        return node
    if not isinstance(node, AffAtom) and not node.variables():
        return cp.Constant(node.value)  # such as cp.log(2), which cvxpy would round too
    if isinstance(node, cp.rel_entr | cp.kl_div):
        arguments = [part if part.shape == node.shape else part + np.zeros(node.shape) for part in arguments]
    if not isinstance(node, Power):
        return node.copy(arguments)
    (base,), exponent = arguments, written_exponent(node)
    if exponent == 2 and isinstance(base, Pnorm) and base.p == 2 and base.axis is None:
        return cp.reshape(cp.sum_squares(base.args[0]), node.shape, order="F")
    # For most even powers cvxpy's rules take the base to be positive, and we do not.
    if exponent > 2 and exponent % 2 == 0 and not (base.is_affine() or base.is_nonneg()):
        raise InputError(
            f"the expression is not convex by cvxpy's rules (DCP): the sign of {shown(str(base))} is unknown"
        )
    return cp.power(base, exponent, approx=isinstance(node, PowerApprox))


def _power(base: cp.Expression, exponent: float, power_cones: bool) -> cp.Expression:
    power = cp.power(base, exponent, approx=not power_cones or exponent == 2)
    if float(power.p_used) != exponent:
        raise UnsupportedError(f"solver: ECOS has no power cone, and cannot pose the exponent {exponent!r} exactly")
    return power
