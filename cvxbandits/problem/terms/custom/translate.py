"""Translate a cvxpy expression to a tape, with its constants kept exact."""

from __future__ import annotations

import sys
from fractions import Fraction
from functools import reduce
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from cvxpy.atoms.elementwise.power import Power
from cvxpy.atoms.quad_form import QuadForm
from scipy import sparse

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.custom import atoms
from cvxbandits.problem.terms.custom.tape import Affine, Tape
from cvxbandits.validation import Array

CONSTANT = -1
ARITHMETIC: dict[type, Any] = {
    AddExpression: np.add,
    cp.multiply: np.multiply,
    MulExpression: lambda left, right: np.matmul(left, right) if left.ndim and right.ndim else left * right,
    DivExpression: np.divide,
    cp.kron: np.kron,
    cp.convolve: np.convolve,
}
PROMISED_SIGNS = {nonneg_wrap: 1, nonpos_wrap: -1}
SUPPORTED = "affine maps, entr, log, power, sqrt, exp, rel_entr, kl_div, log_sum_exp and quadratics"


class _Form(dict[int, Fraction]):
    """An affine form under construction. It maps slots, and CONSTANT, to coefficients."""

    def __add__(self, other: Any) -> _Form:
        if isinstance(other, np.ndarray):
            return NotImplemented
        return _Form(self).absorb(_form(other))

    def absorb(self, other: _Form) -> _Form:
        for slot, coefficient in other.items():
            self[slot] = self.get(slot, 0) + coefficient
        return self

    def __mul__(self, other: Any) -> _Form:
        if isinstance(other, np.ndarray):
            return NotImplemented
        varying, fixed = (self, _form(other)) if _form(other).keys() <= {CONSTANT} else (other, self)
        if not fixed.keys() <= {CONSTANT}:
            raise UnsupportedError("a product of two terms that both depend on p")
        factor = fixed.get(CONSTANT)
        return _Form({slot: coefficient * factor for slot, coefficient in varying.items()} if factor else {})

    def __truediv__(self, other: Any) -> _Form:
        divisor = _form(other)
        if divisor.keys() != {CONSTANT} or not divisor[CONSTANT]:
            raise UnsupportedError("a division by anything but a plain number other than 0")
        return self * (1 / divisor[CONSTANT])

    def __neg__(self) -> _Form:
        return self * -1

    def __sub__(self, other: Any) -> _Form:
        return NotImplemented if isinstance(other, np.ndarray) else self + _form(other) * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def finished(self, renumbered: dict[int, int]) -> Affine:
        coefficients = {renumbered[slot]: _plain(c) for slot, c in self.items() if slot != CONSTANT and c}
        return Affine(_plain(self.get(CONSTANT, Fraction(0))), coefficients)


def _form(value: Any) -> _Form:
    return value if isinstance(value, _Form) else _Form({CONSTANT: Fraction(value)} if value else {})


def _plain(value: Fraction) -> float | Fraction:
    return float(value) if abs(value) < 1e308 and float(value) == value else value


def written_exponent(node: Power) -> float | Fraction:
    """The exponent as the user wrote it, and not the nearby fraction that cvxpy puts in its place by default."""
    written = node._p_orig
    return _plain(written) if isinstance(written, Fraction) else float(node.p.value)


def translate(expression: cp.Expression, p: cp.Variable) -> Tape:
    translator = _Translator(p)
    result = translator.forms(expression).item()
    # As in cvxpy, an atom restricts p even where its value is not used.
    margins = [forms[k] for atom, forms in translator.atoms for k in atom.restricted]
    used = {slot for form in (result, *margins) for slot, coefficient in form.items() if coefficient}
    for slot, (_, forms) in reversed(list(enumerate(translator.atoms, p.size))):
        if slot in used:
            used.update(inner for form in forms for inner, coefficient in form.items() if coefficient)
    kept = sorted((used - {CONSTANT}) | set(range(p.size)))
    renumbered = {slot: position for position, slot in enumerate(kept)}
    steps = [translator.atoms[slot - p.size] for slot in kept[p.size :]]
    finished = [(atom, [form.finished(renumbered) for form in forms]) for atom, forms in steps]
    distinct = {form.key: form for form in (margin.finished(renumbered) for margin in margins)}
    total, arguments = result.finished(renumbered), [form for _, forms in finished for form in forms]
    factors = [c for form in (total, *arguments) for c in form.coefficients.values()]
    if max(map(abs, [0, *factors, *(form.constant for form in arguments)])) > sys.float_info.max:
        raise UnsupportedError("the expression's constants combine to a number that is too large for a double")
    return Tape(p.size, finished, total, list(distinct.values()))


def _rearranged(node: AffAtom, arguments: list[Array]) -> Array | None:
    """An atom that picks, stacks and sums entries, or spreads a constant over them. cvxpy's Jacobian of it is exact."""
    stand_ins = [cp.Variable(argument.shape, value=np.zeros(argument.shape)) for argument in arguments]
    try:
        linear = node.copy(stand_ins)
    except ValueError:
        return None
    if not linear.is_affine():
        return None
    entries = np.array([_Form() for _ in range(node.size)], dtype=object)
    for stand_in, jacobian in linear.grad.items():
        source = arguments[list(map(id, stand_ins)).index(id(stand_in))].ravel(order="F")
        matrix = sparse.coo_array(jacobian if sparse.issparse(jacobian) else np.reshape(jacobian, (source.size, -1)))
        if (matrix.data % 1).any():
            return None
        for row, column, factor in zip(matrix.row, matrix.col, matrix.data.tolist(), strict=True):
            entries[column].absorb(source[row] * factor)
    return entries.reshape(node.shape, order="F")


class _Translator:
    def __init__(self, p: cp.Variable) -> None:
        self.arms = p.size
        self.atoms: list[tuple[atoms.Atom, list[_Form]]] = []
        self.seen = {id(p): np.array([_Form({arm: Fraction(1)}) for arm in range(p.size)], dtype=object)}

    def forms(self, node: cp.Expression) -> Array:
        """The node's entries, as affine forms in the arms and the atoms so far."""
        if id(node) not in self.seen:
            entries = np.asarray(np.frompyfunc(_form, 1, 1)(self._translate(node)), dtype=object)
            self.seen[id(node)] = entries.reshape(node.shape)
        return self.seen[id(node)]

    def apply(self, atom: atoms.Atom, *arguments: Any) -> Any:
        """The atom of each entry of the arguments."""

        def one(*forms: _Form) -> _Form:
            self.atoms.append((atom, list(forms)))
            return _Form({self.arms + len(self.atoms) - 1: Fraction(1)})

        if not any(isinstance(argument, np.ndarray) for argument in arguments):
            return one(*arguments)
        return np.frompyfunc(one, len(arguments), 1)(*arguments)

    def _translate(self, node: Any) -> Any:
        if isinstance(node, cp.Constant):
            value = np.asarray(node.value.toarray() if sparse.issparse(node.value) else node.value)
            if value.dtype.kind == "c" or not np.isfinite(value).all():
                raise InputError("the expression holds a constant that is not a finite real number")
            return value.astype(float)
        arguments = [self.forms(argument) for argument in node.args]
        kind = type(node)
        simple: dict[type, Any] = {
            cp.log: atoms.Log,
            cp.entr: atoms.Entropy,
            cp.exp: atoms.Exp,
            cp.rel_entr: atoms.RelativeEntropy,
        }
        if kind in simple:
            return self.apply(simple[kind](), *arguments)
        if kind is cp.log1p:
            return self.apply(atoms.Log(), arguments[0] + 1)
        if kind is cp.kl_div:
            return self.apply(atoms.RelativeEntropy(), *arguments) - arguments[0] + arguments[1]
        if isinstance(node, Power):
            exponent = written_exponent(node)
            if exponent in (0, 1):
                return arguments[0] if exponent else np.ones(node.shape)
            return self.apply(atoms.Power(exponent), arguments[0])
        if kind is cp.quad_over_lin:
            entries, divisor = arguments[0], arguments[1].item()
            if divisor.keys() == {CONSTANT} and divisor[CONSTANT] > 0:
                return np.sum(self.apply(atoms.Power(2.0), entries), axis=node.axis) / divisor
            return np.sum(self.apply(atoms.SquareOver(), entries, arguments[1]), axis=node.axis)
        if kind is cp.log_sum_exp:
            axes = range(arguments[0].ndim) if node.axis is None else np.atleast_1d(node.axis).tolist()
            groups = np.moveaxis(arguments[0], axes, range(-len(axes), 0)).reshape(node.size, -1)
            return np.array([self.apply(atoms.LogSumExp(), *group) for group in groups], dtype=object)
        if kind is QuadForm:
            return self._quadratic(arguments[0].ravel(), arguments[1], 1 if node.is_convex() else -1)
        if kind in ARITHMETIC:
            return reduce(lambda left, right: ARITHMETIC[kind](np.asarray(left), right), arguments)
        if kind is NegExpression:
            return -arguments[0]
        if kind in PROMISED_SIGNS and not all(
            form.keys() <= {CONSTANT} and form.get(CONSTANT, 0) * PROMISED_SIGNS[kind] >= 0
            for form in arguments[0].flat
        ):
            raise UnsupportedError(f"convexity rests on {kind.__name__}, whose promise is not known to hold")
        if isinstance(node, AffAtom) and (moved := _rearranged(node, arguments)) is not None:
            return moved
        raise UnsupportedError(f"the atom {kind.__name__} is outside what can be certified ({SUPPORTED})")

    def _quadratic(self, x: Array, matrix: Array, sign: int) -> _Form:
        """xᵀPx as a sum of squares, by exact elimination. cvxpy's own test of P allows a tolerance."""
        if any(entry.keys() - {CONSTANT} for entry in matrix.flat):
            raise UnsupportedError("the atom quad_form needs a matrix of plain numbers")
        rest = np.array([entry.get(CONSTANT, Fraction(0)) for entry in matrix.flat]).reshape(len(x), -1)
        rest = (rest + rest.T) * Fraction(sign, 2)
        result = _Form()
        for i in range(len(x)):
            used = np.flatnonzero(rest[i])
            if not used.size:
                continue
            if rest[i, i] <= 0:
                raise InputError("quad_form: as doubles, its matrix is not semidefinite; write sum_squares(A @ p)")
            pivot, row = rest[i, i], rest[i, used] / rest[i, i]
            result += self.apply(atoms.Power(2.0), (x[used] * row).sum()) * (sign * pivot)
            rest[np.ix_(used, used)] -= np.outer(row, row) * pivot
        return result
