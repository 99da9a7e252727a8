"""Each term as cones.

`coefficients` gives a term's numbers in a frame, and `cones` builds its part of the problem from
cvxpy parameters with the same names. Most terms are written in x = p/size, which is near 1.
"""

from collections.abc import Mapping
from fractions import Fraction

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.terms import (
    CliqueBarrier,
    CliqueTerm,
    CustomRegularizer,
    Euclidean,
    LogBarrier,
    Shannon,
    Term,
    Tsallis,
    TsallisShannon,
)
from cvxbandits.solvers.conic.scaling import SMALLEST, Frame
from cvxbandits.validation import Array

LARGEST_DENOMINATOR = 1024  # cvxpy's own limit when it turns a power into second-order cones


def coefficients(term: Term, frame: Frame, model: Array) -> tuple[Array | float, dict[str, Array]]:
    """What the term adds to the costs, and the values of its parameters.

    `model` is the point at which Tsallis–Shannon, which has no DCP form, is matched by a model that has.
    """
    weight, size = term.weight / frame.unit, frame.size
    if isinstance(term, Shannon):
        return term.weight * np.log(size), {"weight": weight * size}
    if isinstance(term, Tsallis):
        return 0.0, {"weight": weight / (term.q * (1 - term.q)) * size**term.q}
    if isinstance(term, LogBarrier):
        return 0.0, {"weight": np.full(size.shape, weight)}
    if isinstance(term, Euclidean):
        return term.weight * frame.base, {"weight": weight / 2 * frame.span**2}
    if isinstance(term, CustomRegularizer):
        return 0.0, {"weight": np.array([weight]), "base": frame.base, "span": frame.span}
    assert isinstance(term, CliqueTerm)
    masses = term.masses(size)
    shares = size / masses[term.clique_of]
    if isinstance(term, CliqueBarrier):
        return 0.0, _mass_coefficients(term, frame, masses) | {"weight": np.full(masses.shape, weight)}
    assert isinstance(term, TsallisShannon)
    # With s̄ and H̄ the masses and entropies of `model`, a clique contributes
    #     Σ rel_entr(p_i, s)/√s̄ − (α + H̄) √s + H̄ s/√s̄,
    # which has the true gradient at `model`, and the true curvature along s.
    root = np.sqrt(np.maximum(term.masses(model), SMALLEST))[term.clique_of]
    entropies = term.entropies(model)
    return term.weight * (np.log(shares) + entropies[term.clique_of]) / root, {
        **_mass_coefficients(term, frame, masses),
        "weight": weight * size / root,
        "root_weight": weight * (term.alpha + entropies) * np.sqrt(masses),
    }


def cones(
    term: Term, given: Mapping[str, cp.Parameter], xi: cp.Variable, x: cp.Expression, power_cones: bool
) -> tuple[cp.Expression, list[cp.Constraint]]:
    """The term's part of the objective, and the cones that define it."""
    weight, ones = given["weight"], np.ones(xi.size)
    if isinstance(term, Euclidean):
        return cp.sum(cp.multiply(weight, cp.square(xi))), []
    t = cp.Variable(weight.shape, name=f"t_{term.name}")
    if isinstance(term, CustomRegularizer):
        p = term.expression(xi.size).variable()
        expression = term.expression(xi.size).in_terms_of(p, power_cones)
        return weight @ t, [p == given["base"] + cp.multiply(given["span"], xi), t >= cp.sum(expression)]
    if isinstance(term, Shannon):
        return weight @ t, [cp.ExpCone(-t, x, ones)]  # t ≥ x ln x
    if isinstance(term, Tsallis):
        return -(weight @ t), [_below_power(t, x, term.q, power_cones)]
    if isinstance(term, LogBarrier):
        return weight @ t, [cp.ExpCone(-t, ones, x)]  # t ≥ −ln x
    assert isinstance(term, CliqueTerm)
    members = sparse.csr_array((ones, (term.clique_of, np.arange(xi.size))))
    s = cp.Variable(members.shape[0], name="s")
    masses = s == given["mass_base"] + members @ cp.multiply(given["mass_span"], xi)
    if isinstance(term, CliqueBarrier):
        return weight @ t, [masses, cp.ExpCone(-t, np.ones(s.size), s)]
    root = cp.Variable(s.size, name="root")
    entropy = cp.ExpCone(-t, x, members.T @ s)  # t ≥ x ln(x/s)
    return weight @ t - given["root_weight"] @ root, [
        masses,
        entropy,
        _below_power(root, s, 0.5, power_cones),
    ]


def require_small_fraction(q: float) -> Fraction:
    """The small fraction that q stands for, which second-order cones represent exactly."""
    fraction = Fraction(q).limit_denominator(LARGEST_DENOMINATOR)
    if float(fraction) != q:
        raise UnsupportedError(
            f"solver: ECOS has no power cone, and q = {q!r} is not a fraction with a denominator of at most "
            f"{LARGEST_DENOMINATOR}, so it cannot pose this step exactly; use Clarabel or SCS"
        )
    return fraction


def _below_power(t: cp.Variable, x: cp.Expression, q: float, power_cones: bool) -> cp.Constraint:
    """t ≤ x^q."""
    if power_cones:
        return cp.PowCone3D(x, np.ones(x.size), t, q)
    return t <= cp.power(x, require_small_fraction(q), max_denom=LARGEST_DENOMINATOR)


def _mass_coefficients(term: CliqueTerm, frame: Frame, masses: Array) -> dict[str, Array]:
    return {"mass_base": term.masses(frame.base) / masses, "mass_span": frame.span / masses[term.clique_of]}
