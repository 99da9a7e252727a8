"""Refine any step to any accuracy, by Newton's method at a rising precision.

Every iterate is feasible. A variable whose derivative falls to −∞ at 0 is *soft*: it never reaches
that bound, and moves multiplicatively. Every other bound is kept off by a primal-dual barrier of
weight μ, which shrinks as the iterates close in. Nothing here is trusted: `certify` has the last word.
"""

import math
from fractions import Fraction

import numpy as np
from flint import arb, ctx

from cvxbandits.errors import InputError, ProofError
from cvxbandits.problem.balls import ZERO, balls, midpoints, rational
from cvxbandits.problem.terms.base import Curvature
from cvxbandits.proof.elimination import Elimination
from cvxbandits.proof.program import Program
from cvxbandits.solvers.balance import balanced
from cvxbandits.validation import Array

UNDERFLOW_BITS = 1800  # the accuracy at which the certificate can tell that a coordinate rounds to 0
MOST_BITS = 8000
LONGEST_CUT = 256  # bits by which μ may fall at once; more can drag an arm that caps feed far below its true size
MOST_EFFORT = 30_000  # Newton steps, with a shortened or very precise one counted as several


class Refinement:
    """The iterate x. Bound b keeps the distance z_b = sign_b (x[arm_b] − bound_b) positive, and has dual s_b."""

    def __init__(self, program: Program, start: Array) -> None:
        self.program = program
        form, free = program.form, program.free
        steep = np.zeros(len(form.lower), dtype=bool)
        steep[: program.arms] = program.step.regularizer.steep(program.arms)
        soft = (steep & (form.lower == 0))[free]
        floors, caps = free[~soft], free[np.isfinite(form.upper[free])]
        self.soft = free[soft]
        self.arm = np.concatenate([floors, caps])
        self.sign = np.repeat([1, -1], [len(floors), len(caps)]).astype(object)
        self.bound = np.concatenate([program.lower[floors], program.upper[caps]])
        self.x = self._feasible(start)
        # A tiny cap gets a barrier in proportion, which would otherwise push a soft variable out of sight.
        tiny = (self.sign < 0) & np.isin(self.arm, self.soft) & (self.bound < max(self.x) * 1e-12)
        self.share = midpoints(np.where(tiny, self.bound / max(self.x) * 1e12, arb(1)))
        self._first_size = max(abs(self.x))
        self.stride = math.inf  # the largest relative move of a soft variable in the last step
        self.accuracy = 0  # the bits gained so far
        self._effort, self._cut, self._leapt = 0, 4, False

        slopes = midpoints(program.reduced(program.gradient(self.x)))
        energy = [e for e in (program.hessian(self.x).diagonal * self.x * self.x)[free] if e > 0]
        pushes = [abs(e) for e in (slopes * self.x)[free] if abs(e) > 0]
        self.unit = max(energy or pushes or [arb(1)]).mid()  # the scale of the objective
        self._range = _bits(max([*pushes, *abs(slopes[free]), self.unit]) / min(self.unit, arb(1)))
        self._range += max((_bits(abs(bound)) for bound in self.bound), default=0)
        self.mu = self.unit * 2.0**-20
        self.s = midpoints(np.maximum(self.mu * self.share / self.distances(self.x), self.sign * slopes[self.arm]))

    def distances(self, x: Array) -> Array:
        return self.sign * (x[self.arm] - self.bound)

    def forces(self, sizes: Array) -> Array:
        """The vector that pushes each variable off each of its bounds by the given amounts."""
        result = np.full(len(self.x), ZERO)
        np.add.at(result, self.arm, self.sign * sizes)
        return result

    def advance(self) -> None:
        """Take one Newton step. This sets the precision, so call it inside `precision`."""
        self._prepare()
        program, x, s, soft = self.program, self.x, self.s, self.soft
        z, targets = self.distances(x), self.mu * self.share  # on the central path z∘s = targets
        slopes = midpoints(program.reduced(program.gradient(x) - self.forces(targets / z)))
        hessian, barrier = program.hessian(x), self.forces(self.sign * s / z)
        curvature = hessian.whole_diagonal()
        stiffness = (curvature + barrier) * x
        # An ordinary step follows each leap, to mend what its model leaves out.
        self._leapt = not self._leapt and self._leap(slopes, stiffness)
        if self._leapt:
            return

        # A soft variable can give up no more than it holds, however hard it is pushed.
        damping = np.where(slopes[soft] > stiffness[soft], slopes[soft], ZERO)
        diagonal = hessian.diagonal + barrier
        diagonal[soft] += damping / x[soft]
        direction = self._direction(Curvature(diagonal, hessian.outers), slopes)
        length = self._search(direction, direction[soft] / x[soft] * (1 + damping / stiffness[soft]), curvature)
        duals = s + length * ((targets - s * self.sign * direction[self.arm]) / z - s)
        self.s = midpoints(np.where(duals > 0, duals, np.minimum(s, targets / self.distances(self.x)) / 16))
        self._assess(x, length, abs(slopes[program.free].dot(direction[program.free])))

    def _prepare(self) -> None:
        """Choose μ, the precision and the basis for the next step."""
        wanted = 2 * self.accuracy
        if self.s.size:
            self.mu = ((self.distances(self.x) * self.s / self.share).sum() / self.s.size * arb(2) ** -self._cut).mid()
            wanted = max(wanted, _bits(self.unit / self.mu))
        ctx.prec = max(ctx.prec, 64 * (2 + (2 * wanted + 2 * self._range) // 64))
        self.program.choose_basis(self._room(self.x))
        self.x = midpoints(self.program.completed(self.x))

    def _direction(self, hessian: Curvature, slopes: Array) -> Array:
        free = self.program.free.tolist()
        least = self.unit * arb(2) ** (-ctx.prec // 3)  # for a slack whose bound was released
        diagonal = midpoints(np.where(hessian.diagonal == 0, least, hessian.diagonal)[free])
        system = Elimination(dict(zip(free, diagonal, strict=True)), hessian.outers, self.program.rows())
        direction = np.full(len(self.x), ZERO)
        direction[free] = midpoints(list(system.solve(dict(zip(free, -slopes[free], strict=True))).values()))
        if not all(map(arb.is_finite, direction)):
            raise ProofError("Newton's step is not finite: the problem is unbounded, or not smooth at its minimiser")
        return direction

    def _assess(self, before: Array, length: arb, decrement: arb) -> None:
        """Estimate the accuracy after a step, decide how far μ may fall next, and give up if it is hopeless."""
        soft = self.x[self.soft]
        smooth = length == 1 and not ((soft > 2 * before[self.soft]) & (soft * self.unit > self.mu / 1024)).any()
        self._effort += (4 if smooth else 40) + (ctx.prec // 2048) ** 2
        if (abs(self.x) > (1.7e308 if self._effort <= MOST_EFFORT else self._first_size * 1e30)).any():
            raise InputError("the problem is unbounded: the objective keeps falling as p grows")
        if self._effort > MOST_EFFORT:
            raise ProofError("Newton's method does not converge; the problem may be unbounded, or flat")
        error = decrement * (min(self.stride, 1.0) ** 2 if smooth and soft.size else 1)
        error += (self.distances(self.x) * self.s).sum()
        self.accuracy = min(_bits(self.unit / error) if error > 0 else MOST_BITS, ctx.prec // 2, MOST_BITS)
        if self.stride:  # the objective does not feel underflowed variables, which must catch up
            self.accuracy = min(self.accuracy, UNDERFLOW_BITS + 4 * _bits(1 / arb(self.stride)))
        longer = min(4 * self._cut, self.accuracy + 8, LONGEST_CUT)
        self._cut = longer if smooth else max(self._cut // 2 * (length > 0.1), 1)

    def _search(self, direction: Array, undamped: Array, curvature: Array) -> arb:
        """Move as far along the step as lowers the barrier objective, and return that fraction.

        The first try lets soft variables fall by their `undamped` relative steps.
        """
        program, x, soft = self.program, self.x, self.soft
        z = self.distances(x)
        nearest = np.minimum(z / 64, self.mu * self.share / (8 * self.s))
        pulls = direction[soft] / x[soft]
        bold = np.minimum(undamped, pulls)
        far = abs(bold.astype(float)) > 1e-3
        exponents = self._exponents(soft[far], curvature)
        merit = self._merit(x)
        basics = [row.basic for row in program.equations]
        overshoot = max(map(_bits, abs(direction[basics]) / (64 * abs(x[basics]))), default=0)
        for halvings in range(-1 if far.any() else 0, 200):
            length = arb(2) ** -(0 if halvings <= 0 else halvings + overshoot)
            trial = x + direction * length
            if far.any():
                curved = _scaled(x[soft[far]], (bold if halvings < 0 else length * pulls)[far], exponents)
                straight = (halvings >= 0) & (pulls[far] < 0) & (trial[soft[far]] > 0)
                trial[soft[far]] = np.where(straight, trial[soft[far]], curved)
            # On the first try, a variable that loses nearly all its distance is taken to be pressed on the bound.
            crossed = self.distances(trial) < (z / 64 if halvings < 0 and self._cut > 16 else nearest)
            trial[self.arm[crossed]] = (self.bound + self.sign * nearest)[crossed]
            trial = midpoints(program.completed(midpoints(trial)))
            if self._improves(trial, merit):
                relative = abs((np.log(trial[soft] / x[soft]) if far.any() else pulls).astype(float))
                self.x, self.stride = trial, float(relative.max(initial=0.0))
                return length
        raise ProofError("Newton's method is stuck: the minimiser may lie where the regularizer is not smooth")

    def _leap(self, slopes: Array, stiffness: Array) -> bool:
        """Go to the minimiser of the local model if that is entropy, is far away and has several equations."""
        program, x, free = self.program, self.x, self.program.free
        if len(program.equations) < 2 or len(self.soft) < (free < program.arms).sum():
            return False
        pulls = (-slopes / stiffness)[free].astype(float)
        far = self.soft[abs(pulls[: len(self.soft)]) > 4]
        if not (far.size and np.isfinite(pulls).all() and abs(self._exponents(far, stiffness / x)).max() < 0.1):
            return False
        position = dict(zip(free.tolist(), range(len(free)), strict=True))
        table = np.zeros((len(program.equations), len(free) + 1))
        for entries, row, equation in zip(table, program.rows(), program.equations, strict=True):
            entries[[*map(position.__getitem__, row), -1]] = [*map(float, row.values()), -float(arb(equation.total))]
        basis = [position[row.basic] for row in program.equations]
        logs = balanced(table, basis, np.log(x[free]).astype(float), pulls, (self.unit / stiffness[free]).astype(float))
        if logs is None:
            return False
        trial = x.copy()
        trial[free] = midpoints(np.exp(balls(logs)))
        program.choose_basis(self._room(trial))
        trial = midpoints(program.completed(trial))
        if self._improves(trial, self._merit(x)):
            self.x = trial
        return True

    def _improves(self, trial: Array, merit: arb) -> bool:
        if not ((self.distances(trial) > 0).all() and (trial[self.soft] > 0).all()):
            return False
        change = self._merit(trial) - merit
        return change.is_finite() and not change > self.unit * arb(2) ** (32 - ctx.prec)

    def _merit(self, x: Array) -> arb:
        return self.program.value(x) - self.mu * self.share.dot(np.log(self.distances(x)))

    def _exponents(self, variables: Array, curvature: Array) -> Array:
        """The a for which x·f″ grows like x^a: 0 for entropy, −1 for a barrier."""
        if not variables.size:
            return np.empty(0)
        halved = self.x.copy()
        halved[variables] /= 2
        ratios = (2 * curvature[variables] / self.program.hessian(halved).whole_diagonal()[variables]).astype(float)
        return np.clip(np.nan_to_num(np.log2(ratios)), -4, 1)

    def _room(self, x: Array) -> Array:
        room = np.full(len(x), arb.pos_inf())
        room[self.soft] = x[self.soft] * 64  # in the basis a soft variable can follow the bounds' slack down
        np.minimum.at(room, self.arm, midpoints(self.distances(x)))
        return room

    def _feasible(self, start: Array) -> Array:
        """The start, drawn towards the middle of the domain until it is strictly feasible."""
        program, form = self.program, self.program.form
        inside = np.array([arb(rational(Fraction(value))).mid() for value in form.inside], dtype=object)
        slacks = (form.totals - form.rows[:, : program.arms] @ start) @ form.rows[:, program.arms :]
        point = balls(np.clip(np.nan_to_num(np.concatenate([start, slacks]), posinf=0.0), form.lower, form.upper))
        self.x = inside
        for share in [1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 0.03, 0.5, 1.0]:
            x = midpoints(point + (inside - point) * share)
            program.choose_basis(self._room(x))
            x = program.completed(x)
            if program.strictly_inside(x) and program.value(x).is_finite():
                return midpoints(x)
        raise ProofError("found no point of the domain at which the regularizer is finite")

    def release_bounds(self) -> None:
        """Drop the bounds whose barrier alone keeps underflowed soft variables from their true size."""
        released = []
        for row in self.program.equations:
            if self._room(self.x)[row.basic] < arb(2) ** -1075:
                entries = {row.basic: 1, **dict(zip(row.others.tolist(), row.coefficients, strict=True))}
                side = {entries[j] > 0 for j in self.soft if j in entries}
                feeding = [
                    b for b, j in enumerate(self.arm) if j in entries and {self.sign[b] * entries[j] < 0} == side
                ]
                near = [b for b in feeding if self.distances(self.x)[b] < arb(2) ** -1075]
                released += sorted(near, key=lambda b: (self.s[b] / abs(arb(entries[self.arm[b]]))).mid())[:1]
        self.soft = np.setdiff1d(self.soft, self.arm[released])
        for name in ("arm", "sign", "bound", "share", "s"):
            setattr(self, name, np.delete(getattr(self, name), released))


def _scaled(x: Array, pulls: Array, exponents: Array) -> Array:
    """Where soft variables go if the local law x·f″ ∝ x^a holds all the way: x (1 + a·pull)^(1/a)."""
    moved = []
    for start, pull, a in zip(x, midpoints(pulls), exponents.tolist(), strict=True):
        least = arb(1e-10) if abs(a) < 0.01 else arb(2) ** (-ctx.prec // 2)  # a is measured, and a small one less well
        change = pull if abs(a) < 1e-13 else (1 + a * pull).max(least).log() / a
        depth = -start.log()
        if pull > 0:  # rise no further than the linear step, √x or e⁻¹⁰⁰, whichever is highest
            change = change.min(pull.log1p().max(depth / 2).max(depth - 100))
        else:  # fall in stages, since another term may take over on the way
            change = change.max(-(depth * (depth if abs(a) < 1e-13 else 2)).max(arb(1000)))
        moved.append(start * change.mid().exp())
    return np.array(moved, dtype=object)


def _bits(ratio: arb) -> int:
    """About log₂ of the ratio, and at least 0."""
    mantissa, exponent = ratio.mid().man_exp()
    return max(int(mantissa.bit_length() + exponent), 0)
