"""A user's function, as a checked cvxpy expression for a number of arms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.elementwise.power import Power, PowerApprox
from cvxpy.atoms.pnorm import Pnorm

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.terms.custom.tape import Tape
from cvxbandits.problem.terms.custom.translate import translate, written_exponent
from cvxbandits.validation import shown


class UserExpression:
    def __init__(self, function: Callable[[cp.Variable], cp.Expression], arms: int) -> None:
        try:
            self._read(function, cp.Variable(arms, name="p"))
        except InputError:  # it may be convex only where p ≥ 0
            self._read(function, cp.Variable(arms, name="p", nonneg=True))

    def variable(self) -> cp.Variable:
        """A new variable with the sign that the expression's convexity rests on."""
        return cp.Variable(self.p.size, name="argument", nonneg=self.p.is_nonneg())

    def _read(self, function: Callable[[cp.Variable], cp.Expression], p: cp.Variable) -> None:
        self.p, arms = p, p.size
        try:
            written = function(self.p)
        except Exception as error:
            raise InputError(f"the function failed on a cvxpy variable of {arms} arms: {error!r}") from error
        if not isinstance(written, cp.Expression) or written.size != 1:
            got = f"shape {written.shape}" if isinstance(written, cp.Expression) else shown(written)
            raise InputError(f"expected the function to return one cvxpy scalar, such as a cp.sum, got {got}")
        if written.parameters() or any(variable is not self.p for variable in written.variables()):
            raise InputError("the expression may hold only p and plain numbers, and no other variable or parameter")
        self.expression = _rewritten(written, {id(self.p): self.p}, _simplified)
        if not (self.expression.is_convex() and self.in_terms_of(self.p).is_convex()):
            raise InputError(f"the expression is not convex by cvxpy's rules (DCP): {shown(str(written))}")

    def in_terms_of(self, p: cp.Expression, power_cones: bool = True) -> cp.Expression:
        """The expression with `p` as its argument, and each power at exactly the exponent that was written."""

        def exact(node: Any, arguments: list[Any]) -> Any:
            if isinstance(node, Power):
                return _power(arguments[0], float(written_exponent(node)), power_cones)
            return node.copy(arguments)

        return _rewritten(self.expression, {id(self.p): p}, exact)

    @cached_property
    def tape(self) -> Tape:
        try:
            return translate(self.expression, self.p)
        except UnsupportedError as error:
            raise UnsupportedError(f"{error}; for the unproved conic answer, solve with certify=False") from None


def _rewritten(node: Any, done: dict[int, Any], rebuild: Callable[[Any, list[Any]], Any]) -> Any:
    """The tree with each inner node rebuilt from its rewritten arguments."""
    if id(node) not in done:
        done[id(node)] = rebuild(node, [_rewritten(part, done, rebuild) for part in node.args]) if node.args else node
    return done[id(node)]


def _simplified(node: Any, arguments: list[Any]) -> Any:
    if not isinstance(node, AffAtom) and not node.variables():
        return cp.Constant(node.value)  # such as cp.log(2), which cvxpy would round too
    if isinstance(node, cp.rel_entr | cp.kl_div):
        arguments = [part if part.shape == node.shape else cp.broadcast_to(part, node.shape) for part in arguments]
    if not isinstance(node, Power):
        return node.copy(arguments)
    (base,), exponent = arguments, written_exponent(node)
    if exponent == 2 and isinstance(base, Pnorm) and base.p == 2 and base.axis is None:
        return cp.sum_squares(base.args[0])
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
