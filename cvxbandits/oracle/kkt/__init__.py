"""Newton's method on the optimality conditions: the quick way to a witness for the gap argument.

It first follows a barrier of weight μ far enough to see which bounds hold their variables. Then it keeps those in
place, and corrects the rest from residuals in balls. One factorisation in doubles gains about 40 bits each time. It
gives up on anything awkward. A bound's multiplier is called its dual.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import INFINITY, ZERO, around, balls, bits, midpoints
from cvxbandits.oracle.kkt.conditions import Conditions, balances
from cvxbandits.oracle.kkt.linear_system import LinearSystem, Singular
from cvxbandits.oracle.start import lifted
from cvxbandits.oracle.witness import Iterate, witness_at
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program
from cvxbandits.validation import Array

# Distances are in units of each variable's scale, and μ in those of the objective.
FIRST_MU, LAST_MU = 1e-6, 1e-15  # about where a conic solver stops, and where the rounding of doubles begins to show
FIRST_DISTANCE = 1e-5  # a conic solver cannot tell a smaller one from 0
SETTLED = 1e-6  # after a step this small, the error is its square
HELD = 1e-6  # a bound that is met with a dual of 0 keeps its variable √μ away, and holds it too
LEAST_FALL = 1e-3  # of a distance or of μ in one step
STRAIGHT = 0.1  # up to this relative change, the exponent of a steep variable's power law hardly matters
MOST_STEPS = 25  # along the barrier, after which the other routes take over
FIRST_FALL = 50  # in ln x: how far a variable with several terms may fall at first
ZERO_EXPONENT = 1e-9  # an exponent this near 0 is 0, up to the rounding of its measurement
OFF_BOUNDS = 1e-2  # if all variables are this far from their bounds, the barrier is not needed
DUAL_SHARE = 0.1  # of the largest dual: the least unit of the objective
MOST_REBALANCINGS = 2  # after one long step; they reuse its factors, so more gain little
MOST_FAILURES = 6  # corrections that gain too little
MOST_SWAPS = 6  # of the set of held variables

FIRST_ACCURACY = 150  # of accuracy in the objective, beyond the smallest steep variable: 2 · 53, and room to spare
LATER_ACCURACIES = (400, 1250, 2400)  # enough to guess a fraction; to round a pressed variable to 0; and any other
DEEPEST_BITS = 1000  # a smaller steep variable is only shown to round to 0
MARGIN_BITS = 30  # by which the errors must be smaller than the distances that keep the point feasible
GOOD_GAIN = 2.0**-16  # if a correction does not gain this much, the matrix is factorised again


def witnesses(program: Program, start: Array) -> Iterator[Witness]:
    """Ever more accurate witnesses. This sets the precision, so call it inside `precision`."""
    spare = ctx.prec - 128  # the bits that the range of the data takes, and a word more
    try:
        for newton in _beginnings(program, start):
            if newton.approach():
                break
        else:
            return
        smallest = min([*(newton.x / newton.scales)[newton.steep], arb(1)])
        first = FIRST_ACCURACY + min(bits(1 / smallest), DEEPEST_BITS)
        for accuracy in [first, *(later for later in LATER_ACCURACIES if later > first)]:
            ctx.prec = accuracy + MARGIN_BITS + spare
            if not newton.refine(accuracy):
                return
            x, scales = newton.x[: program.size], newton.scales[: program.size]
            yield witness_at(program, Iterate(x, newton.multipliers, accuracy, scales, newton.unit))
    except Singular:
        return


def _beginnings(program: Program, start: Array) -> Iterator[Newton]:
    """The iterates to try: at `start`, and then at a point inside.

    A conic solver's tiny entries are noise. If that leads astray, a point inside at least meets the equations.
    """
    yield Newton(program, start, FIRST_DISTANCE)
    if program.form.inside is not None and program.steep.any():
        yield Newton(program, program.form.inside[: program.arms].astype(float), 0.0)


class Newton:
    """The iterate x, whose last entries are the slacks of the curved constraints, with its multipliers.

    Only a variable's nearer bound counts: `sides` is 1 for its floor, −1 for its cap, and 0 if neither does. A steep
    variable stays off its floor by itself, and moves along a power law.
    """

    def __init__(self, program: Program, start: Array, least_distance: float) -> None:
        self.program, count = program, program.curved.count
        self.steep, self.fixed = (np.append(mask, np.full(count, False)) for mask in (program.steep, program.fixed))
        self.multipliers, self.mu = np.full(program.rows.count + count, ZERO), FIRST_MU
        # A stand-in for a maximum that does not bind drifts towards the middle of its room, and may go on doing so.
        self._must_settle = self.steep.copy()
        self._must_settle[: program.arms] = self._must_settle[program.size :] = True
        self._take_bounds()
        x, self.scales = lifted(program, start)
        lower, upper = program.form.lower.astype(float), program.form.upper.astype(float)
        margins = np.minimum(least_distance * self.scales, (upper - lower) / 4)
        x = np.clip(x, lower + margins, upper - margins)
        self.x = np.append(np.where(program.fixed, program.lower, balls(x)), np.full(count, ZERO))
        at = Conditions(program, self.x)
        if count:
            sizes = at.normals.map(lambda entries: abs(entries.astype(float))).at(self.scales)
            self.scales = np.append(self.scales, sizes := np.where(sizes > 0, sizes, 1.0))
            self.x[program.size :] = balls(np.fmax(-at.local.constraints.astype(float), FIRST_DISTANCE * sizes))
        self.sides, self.distances = self._nearer_bounds(self.x)
        self.unit = self._unit(at)
        self.slope_units = midpoints(self.unit / balls(self.scales))
        self.held = self.fixed
        self.system: LinearSystem | None = None

    def _unit(self, at: Conditions) -> arb:
        """The objective's own scale: from its curvature, or else from its slopes."""
        sizes, free = self._sizes(), ~self.fixed
        energies = midpoints(at.hessian(self.multipliers[self.program.rows.count :]).whole_diagonal() * sizes * sizes)
        if not (energies[free] > 0).any():
            energies = midpoints(abs(at.slopes(self.multipliers) * self.scales))
        return max(energies[free & (energies > 0)], default=arb(1))  # type: ignore[no-any-return]

    def _bounds(self, sides: Array) -> Array:
        """Each variable's floor, or its cap if its side is negative."""
        return np.where(sides < 0, self.upper, self.lower)

    def _take_bounds(self) -> None:
        """Set `lower` and `upper`, as balls at the precision in force."""
        program, count = self.program, self.program.curved.count
        self.lower, self.upper = np.append(program.lower, [ZERO] * count), np.append(program.upper, [INFINITY] * count)

    def _nearer_bounds(self, x: Array) -> tuple[Array, Array]:
        """The sides, and the distances to them. A distance is at most 1, and negative past the bound."""
        above, below = (x - self.lower).astype(float), (self.upper - x).astype(float)
        distances = np.minimum(np.minimum(above, below) / self.scales, 1.0)
        nearer = np.where(below < above, -1, np.where(self.steep, 0, 1))
        sides = np.where((distances < 1) & ~self.fixed, nearer, 0)
        return sides, np.where(sides != 0, distances, 1.0)

    def _sizes(self) -> Array:
        """The unit of each variable's step: its own value if it is steep, and else the distance to its bound."""
        return np.where(self.steep & (self.sides == 0), self.x, balls(self.scales * abs(self.distances)))

    # Following the barrier

    def approach(self) -> bool:
        """Follow the barrier. Returns whether its weight came down, and the point settled."""
        with suppress(Singular):
            return self._approach()
        return False

    def _approach(self) -> bool:
        is_balance = balances(self.program)
        if self.distances.min() < OFF_BOUNDS:
            self._estimate_duals(is_balance)
        stride = 0.0
        for _ in range(MOST_STEPS):
            mu = max(self.mu * LEAST_FALL, LAST_MU) if stride < STRAIGHT else self.mu
            if self.distances.min() > OFF_BOUNDS and stride < STRAIGHT:
                mu = LAST_MU
            in_logarithms = is_balance & (stride == 0 or stride > STRAIGHT)  # in the first step, and after long ones
            stride = self._barrier_step(mu, in_logarithms)
            if stride < SETTLED and mu == LAST_MU:
                self.held = self.fixed | (self.distances < HELD)
                return True
        return False

    def _estimate_duals(self, is_balance: Array) -> None:
        """Estimate the multipliers, and so the duals of the near bounds, by a first step that x does not take."""
        self._move_multipliers(*self._linearised(self.mu, is_balance)[:3])
        slopes = midpoints(Conditions(self.program, self.x).slopes(self.multipliers) * self.scales * self.sides)
        is_near = self.distances < OFF_BOUNDS
        least_units = [abs(slope) * DUAL_SHARE for slope in slopes[is_near] if slope.is_finite()]
        self.unit = max([self.unit, *least_units]).mid()
        self.slope_units = midpoints(self.unit / balls(self.scales))
        duals = np.where(is_near, (slopes / self.unit).astype(float), 0.0)
        self._centre(self.x, np.fmax(duals, self.mu / self.distances), self.mu)

    def _linearised(self, mu: float, is_balance: Array) -> tuple[LinearSystem, Array, Array, Curvature]:
        """Newton's equations for the weight μ, their slopes and residuals, and the Hessian without the barrier."""
        at, sides, distances = Conditions(self.program, self.x), self.sides, self.distances
        own, of_barrier = self._hessian(at), abs(sides) * self.mu / distances**2 / self.scales
        hessian = own._replace(diagonal=own.diagonal + self.slope_units * of_barrier)
        rewritten, residuals = at.in_logarithms(is_balance)
        system = LinearSystem(hessian, at.jacobian, rewritten, self._sizes(), self.slope_units, self.fixed)
        return system, at.slopes(self.multipliers) - self.slope_units * (sides * mu / distances), residuals, own

    def _hessian(self, at: Conditions) -> Curvature:
        """The Lagrangian's Hessian. A curved constraint counts with its slack's dual, which is never negative."""
        return at.hessian((self.slope_units * (self.mu / self.distances))[self.program.size :])

    def _move_multipliers(self, system: LinearSystem, slopes: Array, residuals: Array) -> Array:
        """Take the multipliers' part of Newton's step. Returns the variables' part, as shares of their sizes."""
        shares, changes, norm = system.solve(slopes, residuals)
        self.multipliers = midpoints(self.multipliers + changes * norm)
        return shares * float(norm)

    def _barrier_step(self, mu: float, is_balance: Array) -> float:
        """One step to the weight μ. Returns the largest move, which is a relative one if the variable is steep."""
        system, slopes, residuals, own = self._linearised(mu, is_balance)
        shares, sides, distances = self._move_multipliers(system, slopes, residuals), self.sides, self.distances
        x, falling = self.x + self._sizes() * shares, self.steep & (sides == 0)
        x[falling] = self.x[falling] * np.exp(balls(self._along_power_laws(falling, shares[falling], own)))
        if is_balance.any() and abs(shares[falling]).max(initial=0) > 1:
            x = self._rebalanced(x, falling, system, is_balance)
        self._centre(midpoints(x), (abs(sides) * mu - self.mu * sides * shares) / distances, mu)
        return float(abs(shares * distances)[self._must_settle].max())

    def _rebalanced(self, x: Array, falling: Array, system: LinearSystem, is_balance: Array) -> Array:
        """Mend the rows alone. A long step leaves their two sides far apart, and spoils slopes such as x/y."""

        def imbalance(x: Array) -> tuple[Array, float]:
            of_rows = Conditions(self.program, x).in_logarithms(is_balance)[1][: len(is_balance)]
            residuals = np.where(is_balance, of_rows, ZERO)
            return np.append(residuals, [ZERO] * self.program.curved.count), abs(residuals.astype(float)).max()

        residuals, worst = imbalance(x)
        if not worst > STRAIGHT:
            return x
        for _ in range(MOST_REBALANCINGS):
            shares, changes, norm = system.solve(np.full(len(x), ZERO), residuals)
            trial = np.where(falling, x * np.exp(balls(shares) * norm), x)
            residuals, now = imbalance(trial)
            if not now < worst / 2:
                break
            x, worst, self.multipliers = trial, now, midpoints(self.multipliers + changes * norm)
        return x

    def _along_power_laws(self, falling: Array, steps: Array, own: Curvature) -> Array:
        """The changes in ln x, if the local law x·f″ ∝ x^a holds all the way. a is measured by halving x."""
        if abs(steps).max(initial=0) < STRAIGHT:
            return steps
        halved = self._hessian(Conditions(self.program, np.where(falling, self.x / 2, self.x))).whole_diagonal()
        exponents = np.clip(np.nan_to_num(np.log2((2 * own.whole_diagonal() / halved)[falling].astype(float))), -4, 1)
        depths = np.log(self.scales[falling] / self.x[falling]).astype(float)
        bent = np.log(np.maximum(1 + exponents * steps, LEAST_FALL**2)) / exponents
        in_stages = np.maximum(bent, -FIRST_FALL - 2 * depths)  # another term may take over on the way
        return np.where(abs(exponents) < ZERO_EXPONENT, steps, np.minimum(in_stages, np.maximum(depths, 1)))  # type: ignore[no-any-return]

    def _centre(self, x: Array, duals: Array, mu: float) -> None:
        """Move to x, with each distance times its dual made μ and their difference kept.

        So a step may cross a bound, or make its dual negative.
        """
        x = np.where(self.steep & ~(x > 0), self.x * LEAST_FALL, x)
        sides, distances = self._nearer_bounds(x)
        is_same = sides == self.sides
        difference = distances - np.where(is_same, duals, 0.0)
        larger = (abs(difference) + np.sqrt(difference**2 + 4 * mu)) / 2
        distances = np.where(difference > 0, larger, mu / larger)
        distances = np.maximum(distances, np.where(is_same, self.distances, 1.0) * LEAST_FALL / 10)
        widths = (self.upper - self.lower).astype(float) / self.scales
        self.sides, self.distances = sides, np.where(sides != 0, np.minimum(distances, widths / 2), 1.0)
        self.x = np.where(sides != 0, midpoints(self._bounds(sides) + sides * self.distances * self.scales), x)
        self.mu = mu

    # Correcting

    def refine(self, accuracy: int) -> bool:
        """Correct x to that accuracy. Returns whether that worked, within the bounds and with no dual negative."""
        self._take_bounds()
        for _ in range(MOST_SWAPS):
            if (slopes := self._correct(accuracy)) is None:
                return False
            least_dual = self.slope_units * -(arb(2) ** (-accuracy // 2))  # 0, less the error of a slope
            released = self.held & ~self.fixed & (self.sides * slopes < least_dual)
            crossed = ~self.held & ~((self.lower < self.x) & (self.x < self.upper))
            if not (released.any() or crossed.any()):
                return True
            self.sides = np.where(crossed, np.where(self.x < self.upper, 1, -1), self.sides)
            self.held, self.system = (self.held & ~released) | crossed, None
        return False

    def _correct(self, accuracy: int) -> Array | None:
        """Correct the variables that are not held. Returns the Lagrangian's slopes, or None if that stalls.

        Held variables are put just off their bounds, on the way to a point inside if one is known. Where the equations
        need some of them as basic variables, that leaves room for the errors of the others.
        """
        is_pressed, bounds, inside = self.held & ~self.fixed, self._bounds(self.sides), self.program.form.inside
        offsets = balls(self.sides * self.scales)
        if inside is not None and is_pressed.any():
            offsets[: len(inside)] = around(inside) - bounds[: len(inside)]
        self.x = np.where(self.fixed, bounds, self.x)
        self.x[is_pressed] = midpoints(bounds[is_pressed] + offsets[is_pressed] * arb(2) ** -accuracy)
        sizes = np.where(self.steep & ~self.held, self.x, balls(self.scales))
        last, least_norm, failures = INFINITY, INFINITY, 0
        while failures < MOST_FAILURES:
            at = Conditions(self.program, self.x)
            if self.system is None:
                hessian = at.hessian(self.multipliers[self.program.rows.count :])
                self.system = LinearSystem(hessian, at.jacobian, at.jacobian, sizes, self.slope_units, self.held)
                self._unknown_sizes, self._is_curved = sizes, (hessian.diagonal > 0)[~self.fixed].all()
            shares, changes, norm = self.system.solve(slopes := at.slopes(self.multipliers), at.residuals())
            stride = norm * abs(shares).max()
            self.x = midpoints(self.x + self._unknown_sizes * shares * norm)
            self.multipliers = midpoints(self.multipliers + changes * norm)
            gain = stride / last if last < INFINITY else arb(1)
            # The gap is about the square of the error if every variable is free and curved, and else the error itself.
            wanted_bits = accuracy // 2 if self._is_curved and not is_pressed.any() else accuracy
            goal = arb(2) ** -(wanted_bits + MARGIN_BITS // 2)
            if stride * gain.min(1) < goal:
                return slopes
            # The error may pass back and forth between x and the multipliers. Then only the residuals fall steadily.
            if last < INFINITY and not (gain < GOOD_GAIN or norm < least_norm * GOOD_GAIN):
                self.system, failures = None, failures + 1
            last, least_norm = stride, min(norm.mid(), least_norm)
        return slopes if last < goal * 2**MARGIN_BITS else None
