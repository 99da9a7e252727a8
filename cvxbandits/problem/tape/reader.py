"""Read cvxpy expressions into a tape, with their constants kept exact."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.huber import HuberAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.pnorm import Pnorm, PnormApprox
from cvxpy.atoms.quad_form import QuadForm
from flint import fmpq
from scipy import sparse

from cvxbandits.balls import rational, rationals
from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.limits import MAX_ORACLE_MATRIX_ARMS
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.linear.meant import all_as_meant
from cvxbandits.problem.tape import atoms
from cvxbandits.problem.tape.affine import AFFINE, added, constants, elementwise, groups, spread
from cvxbandits.problem.tape.tape import Layer, Tape
from cvxbandits.validation import Array, shown

SUPPORTED = (
    "affine maps, entr, log, exp, power, rel_entr, kl_div, log_sum_exp, logistic, huber, quadratics, norms, abs, max, "
    "min, maximum, minimum and pos"
)


def walk(node: Any, done: dict[int, Any], visit: Callable[[Any, list[Any]], Any], parts: Any = None) -> Any:
    """`visit(node, the results for its parts)`, from the leaves up. `done` has the results so far, by their node's id.

    The parts are a node's arguments, unless the function `parts` says otherwise.
    """
    if id(node) not in done:
        results = [walk(part, done, visit, parts) for part in (node.args if parts is None else parts(node))]
        done[id(node)] = visit(node, results)
    return done[id(node)]


def written_exponent(node: Any) -> Fraction:
    """The exponent as the user wrote it, and not the nearby fraction that cvxpy puts in its place by default."""
    written = node.original_p if isinstance(node, Pnorm) else node._p_orig
    return written if isinstance(written, Fraction) else Fraction(float(getattr(written, "value", written)))


def require_convexity(node: Power) -> None:
    """Raise if the base of a power above 1 may have the wrong sign. cvxpy's rules assume the right one."""
    (base,) = node.args
    if written_exponent(node) > 1 and written_exponent(node) != 2 and not (base.is_affine() or base.is_nonneg()):
        is_even = written_exponent(node) % 2 == 0
        if not (is_even and base.is_nonpos() and base.is_concave()):
            raise InputError(
                f"the expression is not convex by cvxpy's rules (DCP): the sign of {shown(str(base))} is unknown"
            )


class Reader:
    """Turns expressions into affine forms in slots. The first slots are the entries of the variables, in order."""

    def __init__(self, variables: Sequence[cp.Variable]) -> None:
        self.size = self.slots = sum(variable.size for variable in variables)
        self.layers: list[Layer] = []
        self.margins = [Forms.zeros(0)]
        self._exact: dict[int, Forms] = {}
        self._meant: dict[int, Forms] = {}
        self._read: list[Any] = []  # which keeps the ids of their nodes from being used again
        first = 0
        for variable in variables:
            self.bind(variable, first)
            first += variable.size

    def bind(self, variable: cp.Variable, first: int) -> None:
        """Let the variable stand for the slots from `first` on."""
        forms = Forms.single(first + np.arange(variable.size), np.full(variable.size, fmpq(1)))
        self._exact[id(variable)] = self._meant[id(variable)] = forms

    def forms(self, expression: cp.Expression, as_meant: bool = False) -> Forms:
        """The expression's entries. Its constants are the doubles that they are, or else read as a polytope's."""

        def visit(node: Any, arguments: list[Forms]) -> Forms:
            if not arguments:
                return _constant(node, all_as_meant if as_meant else rationals)
            if type(node) in AFFINE:
                return AFFINE[type(node)](node, arguments).without_zeros()
            return ATOMS[type(node)](self, node, *arguments)

        self._read.append(expression)
        return walk(expression, self._meant if as_meant else self._exact, visit, _parts)  # type: ignore[no-any-return]

    def tape(self, outputs: Sequence[Forms]) -> Tape:
        tape = Tape(self.size, self.layers, Forms.stacked([Forms.zeros(0), *outputs]), Forms.stacked(self.margins))
        tape = tape.merged()
        for forms in [tape.outputs.linear, *(layer.arguments for layer in tape.layers)]:
            if (abs(forms.entries) > rational(sys.float_info.max)).any():
                raise UnsupportedError("the expression's constants combine to a number that is too large for a double")
        return tape

    def apply(self, atom: atoms.Atom, arguments: Forms, count: int, sources: Sequence[Any] = ()) -> Forms:
        """The results of `count` applications. `sources` are the expressions behind the first arguments."""
        layer = Layer(atom, arguments, self.slots + np.arange(count))
        self.layers.append(layer)
        self.slots += count
        restricted = np.arange(len(layer.places))[atom.restricted]
        # cvxpy's rules allow a restricted argument that is not concave only if it cannot be negative anyway.
        needed = [k for k in restricted.tolist() if k >= len(sources) or sources[k].is_concave()]
        self.margins.append(arguments[layer.places[needed].ravel()])
        return Forms.single(layer.slots, np.full(count, fmpq(1)))

    def each(self, atom: atoms.Atom, node: Any, *arguments: Forms) -> Forms:
        """The atom of each entry of the arguments, which have the shapes of the node's own."""
        return self.apply(atom, _interleaved(*elementwise(node, arguments)), node.size, node.args)

    def along(self, atom: atoms.Atom, node: Any, argument: Forms) -> Forms:
        """The atom of the entries along the node's axis."""
        return self.apply(atom, argument[groups(node, node.args[0].shape).ravel()], node.size)

    def absolute(self, source: Any, forms: Forms) -> Forms:
        """The absolute value of each form. `source` is their expression, whose sign may be known."""
        if source.is_nonneg() or source.is_nonpos():
            return forms if source.is_nonneg() else -forms
        return self.apply(atoms.Largest(), _interleaved(forms, -forms), forms.count)

    def squares(self, forms: Forms) -> Forms:
        return self.apply(atoms.Power(Fraction(2)), forms, forms.count)


def _parts(node: Any) -> list[Any]:
    """The arguments to be read. An atom of constants, such as cp.log(2), is the double that cvxpy works out."""
    if type(node) in AFFINE or not node.args:
        return list(node.args)
    if not node.variables():
        return []
    if type(node) not in ATOMS:
        raise UnsupportedError(f"the atom {type(node).__name__} is outside what can be certified ({SUPPORTED})")
    if is_squared_norm(node):  # the norm itself has no slope at 0
        return list(node.args[0].args)
    return node.args[:1] if isinstance(node, QuadForm) else list(node.args)


def is_squared_norm(node: Any) -> bool:
    if not (isinstance(node, Power) and isinstance(node.args[0], Pnorm)):
        return False
    return written_exponent(node) == written_exponent(node.args[0]) == 2


def _constant(node: Any, read: Callable[[Array], Array]) -> Forms:
    if (value := node.value) is None:
        raise InputError(f"{node.name()} has no value")
    if sparse.issparse(value):
        entries = sparse.coo_array(value)
        rows, values = np.ravel_multi_index(entries.coords, entries.shape), entries.data
    else:
        rows, values = np.flatnonzero(value), np.ravel(value)[np.flatnonzero(value)]
    if values.dtype.kind == "c" or not np.isfinite(values).all():
        raise InputError("the expression holds a constant that is not a finite real number")
    if (node.is_nonneg() and (values < 0).any()) or (node.is_nonpos() and (values > 0).any()):
        raise InputError(f"{node.name()} does not quite have the sign that it is declared to have")  # cvxpy lets it by
    return Forms.summed(node.size, rows, np.full(len(rows), CONSTANT), read(values.astype(float))).without_zeros()


def _exponent(node: Any, used: Any) -> Fraction:
    """The written exponent. cvxpy's rules went by the fraction that it `used`, so both must be of one kind."""
    written = written_exponent(node)
    if used != written and (used == 1 or used % 2 == 0):
        raise UnsupportedError(f"cvxpy takes the exponent {float(written)!r} for {used}; write it with approx=False")
    return written


def _power(reader: Reader, node: Power, base: Forms) -> Forms:
    if is_squared_norm(node):
        return added(reader.squares(base), groups(node.args[0], node.args[0].args[0].shape))
    require_convexity(node)
    exponent = _exponent(node, node.p_used)
    if exponent in (0, 1):
        return base if exponent else constants(np.full(node.size, fmpq(1)))
    if isinstance(node, PowerApprox) and exponent % 2 == 0 and node._domain() and node.args[0].is_concave():
        reader.margins.append(base)  # by default cvxpy poses x⁶ for x ≥ 0 only, although not x⁴
    return reader.each(atoms.Power(exponent), node, base)


def _relative_entropy(reader: Reader, node: Any, x: Forms, y: Forms) -> Forms:
    x, y = elementwise(node, [x, y])
    reader.margins.append(-x[np.flatnonzero(np.diff(y.starts) == 0)])  # it is finite at y = 0 only if x = 0
    entropies = reader.apply(atoms.RelativeEntropy(), _interleaved(x, y), node.size, node.args)
    return entropies + y + -x if isinstance(node, cp.kl_div) else entropies


def _quad_over_lin(reader: Reader, node: Any, x: Forms, y: Forms) -> Forms:
    if y.columns.tolist() == [CONSTANT] and y.entries[0] > 0:
        parts = reader.squares(x).map(lambda entries: entries / y.entries[0])
    else:
        parts = reader.apply(atoms.SquareOver(), _interleaved(x, spread(y, (1,), (x.count,))), x.count, node.args)
    return added(parts, groups(node, node.args[0].shape))


def _quad_form(reader: Reader, node: QuadForm, x: Forms) -> Forms:
    if node.args[1].variables():
        raise UnsupportedError("the atom quad_form needs a matrix of plain numbers")
    sign = 1 if node.is_atom_convex() else -1
    matrix = sparse.coo_array(node.args[1].value).astype(float) * sign
    if node.is_atom_affine() and matrix.data.any():
        raise UnsupportedError(
            "quad_form: its matrix is so small that cvxpy takes it for both convex and concave; "
            "write it as a small number times the quad_form of a larger matrix"
        )
    if np.array_equal(*matrix.coords) and (matrix.data >= 0).all():  # it is diagonal
        result = Forms.summed(1, 0 * matrix.row, matrix.row, rationals(matrix.data)) @ reader.squares(x)
    elif x.count > MAX_ORACLE_MATRIX_ARMS:
        raise UnsupportedError(f"quad_form takes up to {MAX_ORACLE_MATRIX_ARMS} rows, unless its matrix is diagonal")
    else:
        result = reader.apply(atoms.QuadraticForm(matrix.toarray()), x, 1)
    return result if sign > 0 else -result


def _norm(reader: Reader, node: Pnorm, x: Forms) -> Forms:
    if node.size == x.count and written_exponent(node) > 1:
        return reader.absolute(node.args[0], x)
    exponent = written_exponent(node)
    return reader.along(atoms.Norm(exponent if exponent > 1 else _exponent(node, node.p)), node, x)


def _logistic(reader: Reader, node: Any, z: Forms) -> Forms:
    return reader.apply(atoms.LogSumExp(), _interleaved(z, Forms.zeros(z.count)), z.count)


def _interleaved(*parts: Forms) -> Forms:
    """The first form of each part, then the second of each, and so on."""
    if len(parts) == 1:
        return parts[0]
    return Forms.stacked(parts)[np.arange(len(parts) * parts[0].count).reshape(len(parts), -1).T.ravel()]


ATOMS: dict[type, Callable[..., Forms]] = {
    cp.log: lambda reader, node, z: reader.each(atoms.Log(), node, z),
    cp.log1p: lambda reader, node, z: reader.each(atoms.Log(), node, z + constants(np.full(z.count, fmpq(1)))),
    cp.entr: lambda reader, node, z: reader.each(atoms.Entropy(), node, z),
    cp.exp: lambda reader, node, z: reader.each(atoms.Exp(), node, z),
    HuberAtom: lambda reader, node, z: reader.each(atoms.Huber(float(node.M.value)), node, z),
    cp.logistic: _logistic,
    cp.log_sum_exp: lambda reader, node, z: reader.along(atoms.LogSumExp(), node, z),
    **dict.fromkeys([Power, PowerApprox], _power),
    **dict.fromkeys([Pnorm, PnormApprox], _norm),
    **dict.fromkeys([cp.rel_entr, cp.kl_div], _relative_entropy),
    cp.quad_over_lin: _quad_over_lin,
    QuadForm: _quad_form,
    cp.abs: lambda reader, node, z: reader.absolute(node.args[0], z),
    cp.norm1: lambda reader, node, z: added(reader.absolute(node.args[0], z), groups(node, node.args[0].shape)),
    cp.norm_inf: lambda reader, node, z: reader.along(atoms.Largest(), node, reader.absolute(node.args[0], z)),
    cp.max: lambda reader, node, z: reader.along(atoms.Largest(), node, z),
    cp.min: lambda reader, node, z: -reader.along(atoms.Largest(), node, -z),
    cp.maximum: lambda reader, node, *z: reader.each(atoms.Largest(), node, *z),
    cp.minimum: lambda reader, node, *z: -reader.each(atoms.Largest(), node, *(-forms for forms in z)),
}
