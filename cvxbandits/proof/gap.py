"""The gap certificate, which serves any step. docs/proofs.md has the argument.

It shows that a point which is no worse than the witness, and within a box around it, is well inside that box.
By convexity every minimiser is then there too.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from flint import arb

from cvxbandits.balls import ZERO, lower_ends, rounded_ends, upper_ends
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array


class Witness(NamedTuple):
    """A point near the minimiser, how hard the bounds push on each variable, and the box's half-widths."""

    point: Array
    duals: Array
    reach: Array


class Enclosure(NamedTuple):
    """Balls that hold every minimiser, or None. `flat` lists the variables that nothing was found to limit."""

    balls: Array | None
    flat: list[int]


def enclose(program: Program, witness: Witness) -> Enclosure:
    x, reach = program.completed(witness.point), witness.reach  # x holds an exactly feasible point
    spare = program.spare(x)
    if not (program.convex and program.strictly_inside(x) and spare >= 0 and program.shrink >= 0):
        return Enclosure(None, [])
    lower, upper = program.lower, program.upper
    low, high = lower_ends(x - reach), upper_ends(x + reach)
    diagonal, outers = program.hessian_floor(np.where(low > lower, low, lower), np.where(high < upper, high, upper))
    slopes = program.reduced(program.gradient(x) - witness.duals) + witness.duals  # ∇f − Aᵀy, for some y

    # In the box, f(x + d) − f(x) ≥ Σ (g_j d_j + ¼ m_j d_j²) + Σ ¼ m_j d_j² + Σ ½ c (v·d)², and the first sum is at
    # least −gap. So where f is no higher than at x, no piece can exceed the gap.
    diagonal = lower_ends(diagonal)
    free, gap, downhill = program.free.tolist(), program.shrink * spare / 2, {}
    for j in free:
        g, m = slopes[j], diagonal[j]
        downhill[j] = reach[j].min(x[j] - lower[j] if g > 0 else upper[j] - x[j] if g < 0 else reach[j])
        gap += (abs(g) * downhill[j]).min(g * g / m) if m > 0 else abs(g) * downhill[j]
    gap = gap.abs_upper()
    radii = {}
    for j in free:
        g, m = abs(slopes[j]), diagonal[j]
        by_curvature = [2 * (gap / m).sqrt()] if m > 0 else []
        by_bound = [downhill[j].max(gap / g)] if g > 0 else []
        if limits := [limit.upper() for limit in by_curvature + by_bound if limit < reach[j]]:
            radii[j] = min(limits)
    if unknown := [j for j in free if j not in radii]:
        bands = [_Band(row, ZERO) for row in program.rows()]
        for c, indices, entries in outers:
            v = {j: entry for j, entry in zip(indices, entries, strict=True) if not program.fixed[j]}
            if c > 0 and all(entry.is_finite() for entry in v.values()):
                bands.append(_Band(v, (2 * gap / c.lower()).sqrt()))
        radii |= _through(bands, radii, unknown)
    if not all(j in radii and radii[j] < reach[j] for j in free):
        return Enclosure(None, [j for j in unknown if j not in radii and not diagonal[j] > 0])
    for j in free:
        x[j] += arb(0, radii[j].upper())
    for j, a, b in program.parts:  # on a kink both parts are pressed against 0, which limits them far better
        x[j] = x[j].intersection(x[a] - x[b])
    return Enclosure(x, [])


def rounded(program: Program, enclosure: Array) -> tuple[Array, Array]:
    """The least and the greatest double that each arm can round to. Where they agree, that is the answer."""
    lower, upper = (bound[: program.arms].astype(float) for bound in (program.form.lower, program.form.upper))
    low, high = (np.clip(end, lower, upper) + 0.0 for end in rounded_ends(enclosure[: program.arms]))
    return low, high


class _Band:
    """|Σ coefficients[j] d_j| ≤ width, for some coefficients in these balls."""

    def __init__(self, coefficients: dict[int, arb], width: arb) -> None:
        self.coefficients, self.width = coefficients, width

    def substitute(self, radii: dict[int, arb]) -> None:
        for j in self.coefficients.keys() & radii.keys():
            self.width += abs(self.coefficients.pop(j)) * radii[j]


def _through(bands: list[_Band], known: dict[int, arb], unknown: list[int]) -> dict[int, arb]:
    """Bounds on the `unknown` |d_j| from the bands, by Gaussian elimination."""
    holding: dict[int, dict[_Band, None]] = defaultdict(dict)  # ordered sets, so that every run is the same
    for band in bands:
        band.substitute(known)
        for j in band.coefficients:
            holding[j][band] = None
    pivots = []
    for j in unknown:
        usable = [band for band in holding[j] if abs(band.coefficients[j]) > 0]
        if not usable:
            continue
        pivot = min(usable, key=lambda band: (len(band.coefficients), (band.width / abs(band.coefficients[j])).mid()))
        for k in pivot.coefficients:
            del holding[k][pivot]
        lead = pivot.coefficients.pop(j)
        pivots.append((j, lead, pivot))
        for band in holding[j]:
            factor = band.coefficients.pop(j) / lead
            band.width += abs(factor) * pivot.width
            for k, entry in pivot.coefficients.items():
                band.coefficients[k] = band.coefficients.get(k, ZERO) - factor * entry
                holding[k][band] = None
    radii: dict[int, arb] = {}
    for j, lead, pivot in reversed(pivots):
        pivot.substitute(radii)
        if not pivot.coefficients:
            radii[j] = pivot.width / abs(lead)
    return radii
