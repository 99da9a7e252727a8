"""Each term as well-scaled cones.

`coefficients` gives a term's numbers in a frame, and `cones` builds its part of the problem from cvxpy parameters
with the same names. The built-in terms are written in x = p/size, which is near 1. That is only a speed-up: any
other term is posed by its own `expression`.
"""

from collections.abc import Hashable, Mapping
from fractions import Fraction
from typing import Any

import cvxpy as cp
import numpy as np

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.terms import (
    L1,
    CliqueBarrier,
    CliqueTerm,
    ComplementShannon,
    CustomRegularizer,
    Euclidean,
    LogBarrier,
    Quadratic,
    Shannon,
    Term,
    Tsallis,
    TsallisShannon,
)
from cvxbandits.solvers.conic.scaling import SMALLEST, Frame
from cvxbandits.validation import Array

LARGEST_DENOMINATOR = 1024  # cvxpy's own limit when it turns a power into second-order cones

Coefficients = tuple[Array | float, dict[str, Array]]
Posed = tuple[cp.Expression, list[cp.Constraint]]
Given = Mapping[str, cp.Parameter]


class Cones:
    """The way to pose any term, which the subclasses improve on."""

    keeps_positive = False  # do the cones alone keep every p from being negative?

    def structure(self, term: Term) -> Hashable:
        """Equal for terms whose cones differ only in the values of their parameters."""
        weights = None if type(term.weight) is float else np.asarray(self._shape(term).weight).tobytes()
        return type(term), term.signature(), weights

    def coefficients(self, term: Any, frame: Frame, model: Array) -> Coefficients:
        """What the term adds to the costs, and the values of its parameters. `model` is where it is modelled."""
        return 0.0, {
            "weight": np.array([np.asarray(term.weight).max() / frame.unit]),
            "base": frame.base,
            "span": frame.span,
        }

    def cones(self, term: Any, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        """The term's part of the objective, and the cones that define it."""
        unsigned = bool(np.all(term.weight)) and not term.signed(xi.size)
        p = cp.Variable(xi.size, name="argument", nonneg=unsigned)
        if isinstance(term, CustomRegularizer):
            expression = term.reading(xi.size).in_terms_of(p, power_cones)
        else:
            expression = self._shape(term).expression(p)
        return given["weight"][0] * expression, [p == given["base"] + cp.multiply(given["span"], xi)]

    def _shape(self, term: Term) -> Term:
        return term.reweighted(term.weight / np.max(term.weight))


class _Scaled(Cones):
    keeps_positive = True

    def structure(self, term: Term) -> Hashable:
        return type(term), term.signature()


class _Shannon(_Scaled):
    def coefficients(self, term: Shannon, frame: Frame, model: Array) -> Coefficients:
        return term.weight * np.log(frame.size), {"weight": term.weight / frame.unit * frame.size}

    def cones(self, term: Shannon, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t = _epigraph(term, given)
        return given["weight"] @ t, [cp.ExpCone(-t, x, np.ones(x.size))]  # t ≥ x ln x


class _Tsallis(_Scaled):
    def coefficients(self, term: Tsallis, frame: Frame, model: Array) -> Coefficients:
        return 0.0, {"weight": term.weight / frame.unit / abs(term.q * (1 - term.q)) * frame.size**term.q}

    def cones(self, term: Tsallis, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t = _epigraph(term, given)
        if term.q > 1:
            return given["weight"] @ t, [x >= 0, _above_power(t, x, term.q, power_cones)]
        return -(given["weight"] @ t), [_below_power(t, x, term.q, power_cones)]


class _LogBarrier(_Scaled):
    def coefficients(self, term: LogBarrier, frame: Frame, model: Array) -> Coefficients:
        return 0.0, {"weight": np.full(frame.size.shape, term.weight / frame.unit)}

    def cones(self, term: LogBarrier, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t = _epigraph(term, given)
        return given["weight"] @ t, [cp.ExpCone(-t, np.ones(x.size), x)]  # t ≥ −ln x


class _Euclidean(_Scaled):
    keeps_positive = False

    def coefficients(self, term: Euclidean, frame: Frame, model: Array) -> Coefficients:
        return term.weight * frame.base, {"weight": term.weight / frame.unit / 2 * frame.span**2}

    def cones(self, term: Euclidean, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        return cp.sum(cp.multiply(given["weight"], cp.square(xi))), []


class _ComplementShannon(_Scaled):
    keeps_positive = False

    def coefficients(self, term: ComplementShannon, frame: Frame, model: Array) -> Coefficients:
        weight = np.full(frame.size.shape, term.weight / frame.unit)
        base, span = np.where(weight > 0, frame.base, 0.0), np.where(weight > 0, frame.span, 0.0)
        return 0.0, {"weight": weight, "rest_base": 1 - base, "rest_span": span}

    def cones(self, term: Term, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t, rest = _epigraph(term, given), given["rest_base"] - cp.multiply(given["rest_span"], xi)
        return given["weight"] @ t, [cp.ExpCone(-t, rest, np.ones(x.size))]  # t ≥ (1 − p) ln(1 − p)


class _L1(_Scaled):
    keeps_positive = False

    def coefficients(self, term: L1, frame: Frame, model: Array) -> Coefficients:
        return 0.0, {"weight": term.weight / frame.unit * frame.size}

    def cones(self, term: L1, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t = _epigraph(term, given)
        return given["weight"] @ t, [cp.abs(x) <= t]


class _Quadratic(_Scaled):
    """‖Fξ‖², for a square root F of the scaled matrix."""

    keeps_positive = False

    def structure(self, term: Term) -> Hashable:
        return type(term)

    def coefficients(self, term: Quadratic, frame: Frame, model: Array) -> Coefficients:
        values, vectors = np.linalg.eigh(term.matrix)
        root = np.sqrt(np.maximum(values, 0) * (term.weight / frame.unit / 2))[:, None] * vectors.T * frame.span
        return term.gradient(frame.base), {"root": root.ravel()}

    def cones(self, term: Quadratic, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        return cp.sum_squares(cp.reshape(given["root"], (xi.size, xi.size), order="C") @ xi), []


class _CliqueBarrier(_Scaled):
    keeps_positive = False

    def coefficients(self, term: CliqueBarrier, frame: Frame, model: Array) -> Coefficients:
        return 0.0, _mass_coefficients(term, frame) | {"weight": np.full(len(term.cliques), term.weight / frame.unit)}

    def cones(self, term: CliqueBarrier, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t, (s, masses) = _epigraph(term, given), _masses(term, given, xi)
        return given["weight"] @ t, [masses, cp.ExpCone(-t, np.ones(s.size), s)]


class _TsallisShannon(_Scaled):
    """`TsallisShannon.model`, scaled."""

    def coefficients(self, term: TsallisShannon, frame: Frame, model: Array) -> Coefficients:
        weight, masses, entropies = term.weight / frame.unit, term.masses(frame.size), term.entropies(model)
        shares = frame.size / masses[term.clique_of]
        root = np.sqrt(np.maximum(term.masses(model), SMALLEST))[term.clique_of]
        return term.weight * (np.log(shares) + entropies[term.clique_of]) / root, {
            **_mass_coefficients(term, frame),
            "weight": weight * frame.size / root,
            "root_weight": weight * (term.alpha + entropies) * np.sqrt(masses),
        }

    def cones(self, term: TsallisShannon, given: Given, xi: cp.Variable, x: cp.Expression, power_cones: bool) -> Posed:
        t, (s, masses) = _epigraph(term, given), _masses(term, given, xi)
        root = cp.Variable(s.size, name="root")
        entropy = cp.ExpCone(-t, x, term.members.T @ s)  # t ≥ x ln(x/s)
        objective = given["weight"] @ t - given["root_weight"] @ root
        return objective, [masses, entropy, _below_power(root, s, 0.5, power_cones)]


_ANY = Cones()
_SCALED: dict[type, Cones] = {
    Shannon: _Shannon(),
    Tsallis: _Tsallis(),
    LogBarrier: _LogBarrier(),
    Euclidean: _Euclidean(),
    ComplementShannon: _ComplementShannon(),
    L1: _L1(),
    Quadratic: _Quadratic(),
    CliqueBarrier: _CliqueBarrier(),
    TsallisShannon: _TsallisShannon(),
}


def cones_for(term: Term) -> Cones:
    """Cones that keep every p from being negative cannot serve a term that leaves some arms out."""
    cones = _SCALED.get(type(term), _ANY)
    return _ANY if cones.keeps_positive and type(term.weight) is not float and not term.weight.all() else cones


def require_small_fraction(q: float) -> Fraction:
    """The small fraction that q stands for, which second-order cones represent exactly."""
    fraction = Fraction(q).limit_denominator(LARGEST_DENOMINATOR)
    if float(fraction) != q:
        raise UnsupportedError(
            f"solver: ECOS has no power cone, and q = {q!r} is not a fraction with a denominator of at most "
            f"{LARGEST_DENOMINATOR}, so it cannot pose this step exactly; use Clarabel or SCS"
        )
    return fraction


def _epigraph(term: Term, given: Given) -> cp.Variable:
    return cp.Variable(given["weight"].shape, name=f"t_{term.name}")


def _below_power(t: cp.Variable, x: cp.Expression, q: float, power_cones: bool) -> cp.Constraint:
    """t ≤ x^q."""
    if power_cones:
        return cp.PowCone3D(x, np.ones(x.size), t, q)
    return t <= cp.power(x, require_small_fraction(q), max_denom=LARGEST_DENOMINATOR)


def _above_power(t: cp.Variable, x: cp.Expression, q: float, power_cones: bool) -> cp.Constraint:
    """t ≥ x^q."""
    if power_cones:
        return cp.PowCone3D(t, np.ones(x.size), x, 1 / q)
    return t >= cp.power(x, require_small_fraction(q), max_denom=LARGEST_DENOMINATOR)


def _mass_coefficients(term: CliqueTerm, frame: Frame) -> dict[str, Array]:
    masses = term.masses(frame.size)
    return {"mass_base": term.masses(frame.base) / masses, "mass_span": frame.span / masses[term.clique_of]}


def _masses(term: CliqueTerm, given: Given, xi: cp.Variable) -> tuple[cp.Variable, cp.Constraint]:
    """The scaled masses, and the constraint that defines them."""
    s = cp.Variable(len(term.cliques), name="s")
    return s, s == given["mass_base"] + term.members @ cp.multiply(given["mass_span"], xi)
