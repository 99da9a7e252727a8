"""cvxpy's affine atoms, applied exactly to affine forms. A node's entries are numbered in row-major order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.concatenate import Concatenate
from cvxpy.atoms.affine.diag import diag_mat, diag_vec
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.trace import Trace
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.vstack import Vstack
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap
from flint import fmpq
from scipy import sparse

from cvxbandits.errors import UnsupportedError
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.validation import Array


def constants(values: Array) -> Forms:
    """Forms with these exact values."""
    return Forms.single(CONSTANT, values.ravel()).without_zeros()


def spread(forms: Forms, shape: tuple[int, ...], wanted: tuple[int, ...]) -> Forms:
    """The forms of an array, broadcast to another shape."""
    if forms.count == np.prod(wanted):
        return forms
    return forms[np.broadcast_to(np.arange(forms.count).reshape(shape), wanted).ravel()]


def groups(node: Any, shape: tuple[int, ...]) -> Array:
    """For an atom that reduces some axes of an array, the numbers of the entries behind each result, one row each."""
    axes = range(len(shape)) if node.axis is None else np.atleast_1d(node.axis).tolist()
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    return np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(node.size, -1)


def added(forms: Forms, members: Array) -> Forms:
    """For each row of `members`, the sum of the forms with those numbers."""
    parts = forms[members.ravel()]
    return Forms.summed(len(members), parts.rows // members.shape[1], parts.columns, parts.entries)


def _values(forms: Forms) -> Array:
    """The value of each form. It raises unless they are constants."""
    if forms.linear.entries.size:
        raise UnsupportedError("a product or quotient of two terms that both vary cannot be certified")
    values = np.full(forms.count, fmpq(0))
    values[forms.rows] = forms.entries
    return values


def elementwise(node: Any, arguments: Sequence[Forms]) -> list[Forms]:
    """The forms of the node's arguments, broadcast to its own shape."""
    return [spread(forms, part.shape, node.shape) for forms, part in zip(arguments, node.args, strict=True)]


def _sum(node: Any, arguments: list[Forms]) -> Forms:
    parts = Forms.stacked(elementwise(node, arguments))
    return Forms.summed(node.size, parts.rows % node.size, parts.columns, parts.entries)


def _product(node: Any, arguments: list[Forms]) -> Forms:
    factors, forms = sorted(elementwise(node, arguments), key=lambda forms: forms.linear.entries.size)
    return forms.with_entries(forms.entries * _values(factors)[forms.rows])


def _quotient(node: Any, arguments: list[Forms]) -> Forms:
    forms, divisors = elementwise(node, arguments)
    if not (values := _values(divisors)).all():
        raise UnsupportedError("a division by 0 cannot be certified")
    return forms.with_entries(forms.entries / values[forms.rows])


def _matrix_product(node: Any, arguments: list[Forms]) -> Forms:
    (left, right), shapes = arguments, [part.shape for part in node.args]
    if not all(shapes):
        return _product(node, arguments)
    if max(map(len, shapes)) > 2:
        return _by_unit_vectors(node, arguments)
    inner = shapes[0][-1]
    height, width = left.count // inner, right.count // inner
    if not left.linear.entries.size:  # its entry (i, k) takes the right one's (k, j) to the result's (i, j)
        factors, forms, j = left, right, np.arange(width)
        i, k = np.divmod(left.rows[:, None], inner)
        sources = k * width + j
    else:
        _values(right)
        factors, forms, i = right, left, np.arange(height)
        k, j = np.divmod(right.rows[:, None], width)
        sources = i * inner + k
    entries = np.repeat(factors.entries, sources.shape[1])
    return Forms.summed(node.size, (i * width + j).ravel(), sources.ravel(), entries) @ forms


def _picked(node: Any, arguments: list[Forms]) -> Forms:
    """An atom that only moves entries, or puts zeros between them. It is applied to their numbers, counted from 1."""
    firsts = np.cumsum([1, *(part.size for part in node.args)])
    numbers = [first + np.arange(part.size).reshape(part.shape) for first, part in zip(firsts, node.args, strict=False)]
    return Forms.stacked([Forms.zeros(1), *arguments])[_dense(node.numeric(numbers)).astype(int).ravel()]


def _by_unit_vectors(node: Any, arguments: list[Forms]) -> Forms:
    """An atom whose coefficients are 1, or single entries of its other argument.

    It is applied to each unit vector and to the numbers of those entries, counted from 1.
    """
    varying = max(range(len(arguments)), key=lambda position: arguments[position].linear.entries.size)
    factors = _values(arguments[1 - varying]) if len(arguments) > 1 else np.array([fmpq(1)])
    given = [1.0 + np.arange(part.size).reshape(part.shape) for part in node.args]
    given[varying], columns = np.zeros(node.args[varying].shape), []
    for entry in range(arguments[varying].count):
        given[varying].flat[entry] = 1
        columns.append(sparse.csc_array(_dense(node.numeric(given)).reshape(-1, 1)))
        given[varying].flat[entry] = 0
    matrix = sparse.hstack(columns, format="coo")
    return Forms.summed(node.size, matrix.row, matrix.col, factors[matrix.data.astype(int) - 1]) @ arguments[varying]


def _promised(node: Any, arguments: list[Forms]) -> Forms:
    """The argument of a wrapper that promises a sign. It raises unless that can be seen to hold."""
    (forms,), sign = arguments, 1 if isinstance(node, nonneg_wrap) else -1
    if forms.linear.entries.size or (forms.entries * sign < 0).any():
        raise UnsupportedError(f"convexity rests on {type(node).__name__}, whose promise is not known to hold")
    return forms


def _dense(value: Any) -> Array:
    return np.asarray(value.toarray() if sparse.issparse(value) else value)


MOVING = [index, special_index, cp.reshape, cp.transpose, Promote, cp.broadcast_to, Hstack, Vstack, Concatenate]
AFFINE: dict[type, Any] = {
    AddExpression: _sum,
    NegExpression: lambda node, arguments: -arguments[0],
    Sum: lambda node, arguments: added(arguments[0], groups(node, node.args[0].shape)),
    cp.multiply: _product,
    DivExpression: _quotient,
    MulExpression: _matrix_product,
    **dict.fromkeys([*MOVING, diag_vec, diag_mat, cp.upper_tri], _picked),
    **dict.fromkeys([cp.cumsum, Trace, cp.kron, cp.convolve, cp.conv], _by_unit_vectors),
    **dict.fromkeys([nonneg_wrap, nonpos_wrap], _promised),
}
