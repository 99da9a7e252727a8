"""The gap argument, which serves any program. docs/proofs.md has it in full.

It shows that a point which is no worse than the witness, and within a box around it, is well inside that box.
By convexity every minimiser is then there too.
"""

from typing import NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import (
    INFINITY,
    ZERO,
    balls,
    greatest,
    is_finite,
    least,
    lower_ends,
    rounded_ends,
    unions,
    upper_ends,
)
from cvxbandits.linear.elimination import solve
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.terms.base import Outer, directions
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

_within = np.frompyfunc(lambda radius: arb(0, radius), 1, 1)


class Witness(NamedTuple):
    """A claim about the minimiser, in exact numbers. Nothing about it is assumed.

    point        near the minimiser, once the equations are solved for the variables in `basis`
    basis        one variable for each equation
    multipliers  of the equations, and then of the curved constraints
    reach        the box's half-widths. A variable that was not asked for may have an infinite one.
    followers    one more variable for each curved constraint whose multiplier is positive, which it can be solved for
    """

    point: Array
    basis: Array
    multipliers: Array
    reach: Array
    followers: Array


class Enclosure(NamedTuple):
    """Balls that hold every minimiser, or None. `flat` lists the variables that nothing was found to limit."""

    balls: Array | None
    flat: list[int]


def enclose(program: Program, witness: Witness) -> Enclosure:
    """Balls that hold every minimiser, if the witness proves any. The steps are numbered as in docs/proofs.md."""
    lower, upper, reach = program.lower, program.upper, np.where(program.fixed, ZERO, witness.reach)
    y, nu = np.split(witness.multipliers, [program.rows.count])
    is_limited = is_finite(reach)

    # 1. x holds a feasible point.
    x = program.completed(np.where(program.fixed, lower, witness.point), witness.basis)
    if x is None or program.fixed[witness.basis].any() or not program.convex:
        return Enclosure(None, [])
    local = program.at(x)
    slacks = -local.constraints
    if not (((lower <= x) & (x <= upper)) | program.fixed).all() or not local.is_feasible:
        return Enclosure(None, [])
    if not ((nu >= 0).all() and is_limited[: program.arms].all()):
        return Enclosure(None, [])

    # 2. With g and m the Lagrangian's slopes and least curvature, and s the slacks, a feasible x + d in the box has
    #    f(x + d) − f(x) ≥ Σ (g d + ¼ m d²) + Σ ν (s(x + d) − s(x)) + Σ ¼ m d² + Σ ½ k (v·d)².
    low, high = lower_ends(x - reach), upper_ends(x + reach)
    low, high = np.where(low > lower, low, lower), np.where(high < upper, high, upper)
    diagonal, outers = program.hessian_floor(low, high, nu)
    m = lower_ends(diagonal)
    g = np.where(program.fixed, ZERO, program.rows.add_gradient(y, local.gradient(nu)))

    # 3. The first two sums are at least −gap.
    steepness, is_curved = abs(g), m > 0
    downhill = least(reach, np.where(g > 0, x - lower, np.where(g < 0, upper - x, INFINITY)))
    falls = np.where(g == 0, ZERO, steepness * downhill)
    falls[is_curved] = least(falls[is_curved], (g * g / m)[is_curved])
    gap = (falls.sum() + sum(nu * slacks)).abs_upper()
    if not gap.is_finite():
        return Enclosure(None, [])

    # 4. So where f is no higher than at x, no term exceeds the gap. That limits each variable, or some sums of them.
    radii, is_pressed = np.where(program.fixed, ZERO, INFINITY), steepness > 0
    radii[is_curved] = np.minimum(radii[is_curved], upper_ends(2 * np.sqrt(gap / m[is_curved])))
    by_slope = upper_ends(greatest(downhill[is_pressed], gap / steepness[is_pressed]))
    radii[is_pressed] = np.where(by_slope < radii[is_pressed], by_slope, radii[is_pressed])
    is_open = is_limited & ~program.fixed & ~(radii < reach)
    found: dict[int, arb] = {}
    if is_open.any():
        box = unions(low, high)
        bands = _bands(program, gap, outers, box, nu, slacks)
        found = _through(*bands, np.where(is_open | ~is_limited, ZERO, _within(radii)), is_open, is_limited)
        radii[list(found)] = [ball.abs_upper() for ball in found.values()]
        radii = _by_floors(program.rows.linear, np.where(radii <= reach, radii, INFINITY), x - lower)

    # 5. Those limits are inside the box.
    if not (radii < reach)[is_limited & ~program.fixed].all():
        unlimited = np.flatnonzero(is_open & ~is_curved & ~(radii < reach)).tolist()
        return Enclosure(None, [j for j in unlimited if j not in found])
    return Enclosure(x + _within(np.where(is_limited, radii, INFINITY)), [])


def _bands(
    program: Program, gap: arb, outers: list[Outer], box: Array, nu: Array, slacks: Array
) -> tuple[Forms, Array]:
    """Forms v and widths w, such that |v·d| ≤ w for some coefficients in the balls of each v."""
    outers = [outer for outer in outers if outer.coefficient > 0]
    forms = [program.rows.linear.map(balls), directions(outers)]
    widths = [ZERO] * program.rows.count + [(2 * gap / outer.coefficient.lower()).sqrt() for outer in outers]
    if (active := np.flatnonzero(nu > 0)).size:  # the mean value theorem, with 0 ≤ s(x + d) ≤ gap/ν
        forms.append(program.at(box).normals[active])
        widths += list(gap / nu[active] + slacks[active])
    return Forms.stacked(forms), np.array(widths, dtype=object)


def _through(bands: Forms, widths: Array, known: Array, is_open: Array, is_limited: Array) -> dict[int, arb]:
    """Balls that hold d at the open variables, from the bands and the `known` balls of the others."""
    bands = bands.where(is_open[bands.columns] | ~is_limited[bands.columns] | ~(known == 0)[bands.columns])
    is_useless = ~is_limited[bands.columns] | ~is_finite(bands.entries)
    useful = np.setdiff1d(bands.rows[is_open[bands.columns]], bands.rows[is_useless])
    bands = bands[useful]
    return solve(bands.where(is_open[bands.columns]), _within(upper_ends(widths[useful])) - bands.at(known))


def _by_floors(rows: Forms, radii: Array, heights: Array) -> Array:
    """The radii, with those that follow from the floors. `heights` are the distances to the floors.

    If a row's variables without a radius all have one sign, each rises by no more than the others can give up.
    """
    sizes, is_positive = abs(rows.entries), rows.entries > 0
    while (is_open := ~is_finite(radii)[rows.columns]).any():
        signs = np.bincount(2 * rows.rows[is_open] + is_positive[is_open], minlength=2 * rows.count).reshape(-1, 2)
        spare = rows.with_entries(sizes).at(np.where(is_finite(radii), radii, heights))
        chosen = is_open & ((signs.min(axis=1) == 0) & is_finite(spare))[rows.rows]
        if not chosen.any():
            break
        radii[rows.columns[chosen]] = upper_ends(spare[rows.rows[chosen]] / sizes[chosen])
    return radii


def rounded(program: Program, enclosure: Array) -> tuple[Array, Array]:
    """The least and the greatest double that each arm can round to. Where they agree, that is the answer."""
    lower, upper = (bound[: program.arms].astype(float) for bound in (program.form.lower, program.form.upper))
    low, high = (np.clip(end, lower, upper) + 0.0 for end in rounded_ends(enclosure[: program.arms]))
    return low, high
