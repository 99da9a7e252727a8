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
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.pnorm import Pnorm
from cvxpy.atoms.quad_form import QuadForm
from scipy import sparse

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.tape.reader import Reader, is_squared_norm, require_convexity, walk, written_exponent
from cvxbandits.problem.tape.tape import Tape
from cvxbandits.validation import shown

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
        self.written = walk(written, {id(argument): p}, as_written)
        self.simplified = walk(self.written, {id(p): p}, _simplified)
        if not (self.simplified.is_convex() and self.in_terms_of(p).is_convex()):
            raise InputError(f"the expression is not convex by cvxpy's rules (DCP): {shown(str(written))}")

    def __deepcopy__(self, memo: dict[int, Any]) -> Reading:
        return self  # it never changes

    def in_terms_of(self, p: cp.Expression) -> cp.Expression:
        """The expression with `p` as its argument, in a form that cvxpy can compile."""

        def posed(node: Any, arguments: list[Any]) -> Any:
            if isinstance(node, Power):
                return cp.power(arguments[0], exponent := float(written_exponent(node)), approx=exponent in (0.5, 2))
            rebuilt = node.copy(arguments) if arguments else node
            if isinstance(node, cp.quad_over_lin | QuadForm) and node.shape == ():
                return cp.sum(rebuilt)  # cvxpy turns these into a vector of one entry, which a logarithm then refuses
            return rebuilt

        return cp.sum(walk(self.simplified, {id(self.p): p}, posed))

    @cached_property
    def tape(self) -> Tape:
        reader = Reader([self.p])
        try:
            return reader.tape([reader.forms(self.simplified)])
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; for the unproved conic answer, solve with certify=False") from None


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


def as_written(node: Any, arguments: list[Any]) -> Any:
    """A copy, with the exponents that were written and not the nearby fractions that cvxpy puts in their place."""
    if isinstance(node, cp.Constant):
        return cp.Constant(node.value.copy())
    if isinstance(node, Pnorm) and float(node.p) != float(node.original_p):
        return Pnorm(arguments[0], node.original_p, node.axis, node.keepdims)
    if isinstance(node, special_index):
        return special_index(arguments[0], copy.deepcopy(node.key))
    if isinstance(node, Power):
        return cp.power(arguments[0], written_exponent(node), approx=False)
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
    power = cp.power(arguments[0], written_exponent(node), approx=False)
    if is_squared_norm(power) and arguments[0].axis is None:
        return cp.reshape(cp.sum_squares(arguments[0].args[0]), node.shape, order="F")
    require_convexity(power)
    return power
