"""Refine any program to any accuracy, by a primal-dual interior-point method at a rising precision.

Every iterate is feasible. Bounds are kept off by a barrier of weight μ, which shrinks as the iterates close in. The
quick way lets μ fall in every step. It puts no barrier on steep variables, whose slope falls to −∞ at 0, and moves
them along power laws. The `cautious` way is the textbook method: it has a barrier on everything, and μ falls only on
the central path.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from flint import arb, ctx

from cvxbandits.balls import ZERO, bits, is_finite, midpoints
from cvxbandits.errors import UNBOUNDED, InputError, ProofError
from cvxbandits.oracle.interior import steep
from cvxbandits.oracle.interior.barrier import Barrier
from cvxbandits.oracle.interior.basis import Equation, Tableau, room
from cvxbandits.oracle.interior.elimination import Elimination
from cvxbandits.oracle.interior.feasible import DEEP, NEAR, feasible_near, inside_curves
from cvxbandits.oracle.rounded import NORMAL
from cvxbandits.oracle.start import lifted
from cvxbandits.oracle.witness import Iterate, witness_at
from cvxbandits.problem.terms.base import Curvature, added
from cvxbandits.proof.gap import Witness
from cvxbandits.proof.program import Program, stationary
from cvxbandits.validation import Array

FIRST_ATTEMPT = 130  # bits of accuracy in the objective, which is about twice those in p
VANISHED = 1e-280  # well above what barriers leave of an arm that is proved to round to 0
UNDERFLOW_BITS = 1800  # an accuracy at which the certificate can tell so
MOST_BITS = 8000  # of accuracy: four times what underflow takes
ROUNDING_BITS = 32  # the last bits of the objective, which its rounding may change

FIRST_MU = 2.0**-20  # of the objective's scale: about where a conic solver stops
FIRST_CUT = 4  # the bits by which μ falls in the first step
LONGEST_CUT = 256  # bits by which μ may fall at once; more can drag an arm that caps feed far below its true size
FAST_CUT = 16  # μ falls by more than these bits only after steps that went well
SHORT_STEP = 0.1  # of Newton's; after a shorter one μ is only halved
LOST = 12  # steps off the central path, after which the cautious way returns to it and lets μ fall by less

TO_BOUND = 64  # a step leaves at least this fraction, 1/64, of the distance to a bound, unless μ says that less is due
DUAL_FALL = 16  # a dual that Newton's step would make negative is divided by this instead
STRAIGHT = 1e-3  # below this relative change a straight step is as good as a curved one
DEGENERATE_BITS = 30  # from this accuracy on, a distance that only halves is no accident of the start
BELOW_MU = 1024  # a variable that adds this many times less than μ to the objective does not matter yet
MOST_HALVINGS = 200  # of a step's length; one that is 1e-60 of Newton's is no progress

PATIENCE = 60  # steps without a gain of an eighth in accuracy, after which the quick way gives up
CAUTIOUS_PATIENCE = 300  # more, since there is no other way left
LOGARITHM_STEPS = 200  # that are allowed for finding the logarithms of underflowed arms
COSTLY_BITS = 4096  # each time that the precision holds this many bits, a step costs as much as one more
MOST_WORK = 5e7  # operations of dense elimination, which take about 15 seconds
WORK_BITS = 1000  # each time that the precision holds this many bits, an operation costs as much as one more
RUNAWAY = 1e30  # an iterate that has grown by this factor when Newton's method gives up has no minimiser to go to
GROWTH = 1000  # if no proof is found, and the iterate has grown by this factor, there is no minimiser
RAY_LENGTH = 1e300  # times a drift: about as far as doubles go
SLIGHT = 1e-6  # of its scale: the objective, or a variable, that changes by less has settled
LEVELS_OFF = (
    "the problem has no unique minimiser: the objective levels off as the variables grow without limit, "
    "so its best value is never reached, or is reached all along a ray"
)
LAST_STRIDE = 1e-12  # a step this small leaves ln p right to the 13 digits that are promised


class Stalled(ProofError):
    """Newton's method makes no more progress."""


class Model(NamedTuple):
    """The barrier objective to second order. `scaled_curvature` is each variable's curvature times its value."""

    slopes: Array
    hessian: Curvature
    own_curvature: Array  # along each variable, without the bounds' barrier
    scaled_curvature: Array


class Curves(NamedTuple):
    """The steep variables that have far to go, with their relative steps and the exponents of their power laws."""

    variables: Array
    relative_steps: Array
    longest_steps: Array
    exponents: Array


def iterates(program: Program, start: Array, deepest: Callable[[], Array]) -> Iterator["Refinement"]:
    """The iterate, each time that it is accurate enough for another attempt at a proof. Call it inside `precision`.

    `deepest` finds a point that is well inside the curved constraints, if that is needed.
    """
    first_bits, tableau = ctx.prec, Tableau(program)
    ways = [True] if program.curved.count else [False, True]  # the quick way would crawl along a curve
    for cautious in ways:
        ctx.prec = first_bits
        iterate, attempt = Refinement(tableau, _feasible(tableau, start, cautious, deepest), cautious), FIRST_ATTEMPT
        try:
            while iterate.accuracy < MOST_BITS:
                iterate.advance()
                if iterate.accuracy >= attempt:
                    attempt = min(iterate.accuracy + iterate.accuracy // 4, UNDERFLOW_BITS)
                    yield iterate
                    iterate.refuse_if_receding()
        except Stalled as error:
            if cautious:
                iterate.refuse_if_unbounded(GROWTH)
                where = ": the minimiser may be degenerate or not unique, lie where an atom is not smooth, or not exist"
                raise ProofError(f"{error}{where if program.tape.layers else ''}") from None


def _feasible(tableau: Tableau, start: Array, deep: bool, deepest: Callable[[], Array]) -> Array:
    """A strictly feasible start. It is near `start`, unless it is to be `deep` or there are curved constraints."""
    if tableau.program.curved.count:
        x = inside_curves(tableau, start, deepest)
    else:
        x = feasible_near(tableau, start, DEEP if deep else NEAR)
        while x is None and ctx.prec < MOST_BITS:  # the domain is thinner than the precision
            ctx.prec *= 2
            x = feasible_near(tableau, start, DEEP)
    if x is None:
        raise ProofError(
            "the problem is degenerate: no point was found strictly inside its constraints and its atoms' domains"
        )
    return x


class Refinement:
    """The iterate x, and the barrier with its weight μ. `accuracy` is the bits gained so far in the objective."""

    def __init__(self, tableau: Tableau, x: Array, cautious: bool = False) -> None:
        self.tableau, self.x, self.cautious = tableau, x, cautious
        self.program = program = tableau.program
        self._first = self._earlier = x
        self.steep = program.free[:0] if cautious else np.flatnonzero(program.steep)
        self.barrier = Barrier(program, x, self.steep)
        self._first_size = max((size for size in [*abs(x), *room(program, x)] if 0 < size < np.inf), default=arb(1))
        self._released = program.free[:0]  # variables that may cross their bound by a negligible amount
        self.steps = self.accuracy = 0
        self.stride = math.inf  # the largest relative move of a steep variable in the last step
        self._best = self._idle = 0  # the accuracy at the last gain of an eighth, and the steps since
        self._cut = FIRST_CUT  # the bits by which μ falls next
        self._balanced = self._doubled = False  # what the last step was
        self._central: tuple[Array, Array, arb] | None = None  # x, the duals and μ when they were last on the path
        self._off_path = 1  # steps since then
        self._choose_scales()

    def _choose_scales(self) -> None:
        """The objective's `unit`, the range of its numbers in bits, and the first μ and duals."""
        x, free, barrier, local = self.x, self.program.free, self.barrier, self.program.at(self.x)
        slopes = midpoints(self.tableau.reduced(local.gradient(nothing := barrier.of_curved(barrier.duals))))
        curvatures = [each for each in (local.hessian(nothing).diagonal * x * x)[free] if each > 0]
        changes = [abs(each) for each in (slopes * x)[free] if abs(each) > 0]
        self.unit = max(curvatures or changes or [arb(1)]).mid()
        self._range = bits(max([*changes, *abs(slopes[free]), self.unit]) / min(self.unit, arb(1)))
        self._range += max(map(bits, abs(barrier.bounds())), default=0)
        if self._range > 3 * MOST_BITS:
            raise ProofError(f"the slopes span 2^{self._range:,}, which is more precision than the oracle works with")
        self.mu = max([*changes, self.unit]).mid() if self.cautious else self.unit * FIRST_MU
        barrier.duals = midpoints(self.mu * barrier.share / barrier.distances(x))
        if not self.cautious:
            barrier.duals = midpoints(np.maximum(barrier.duals, barrier.changes(local, slopes)))

    def witness(self) -> Witness:
        program, barrier, basis = self.program, self.barrier, self.tableau.basis
        nu = barrier.of_curved(barrier.duals)
        y = stationary(program.rows, basis, program.at(self.x).gradient(nu) - barrier.on_variables(barrier.duals))
        multipliers = np.append(np.full(len(basis), ZERO) if y is None else midpoints(y), nu)
        scales = lifted(program, self.x[: program.arms].astype(float))[1]
        scales = np.maximum(scales, min(float(self._first_size), np.finfo(float).max))
        return witness_at(program, Iterate(self.x, multipliers, self.accuracy, scales, self.unit), basis)

    def refuse_if_unbounded(self, growth: float | arb) -> None:
        """Raise if an arm without a bound has grown by this factor. A barrier alone can drive a kink's variable far."""
        form, far = self.program.form, self._first_size * growth
        is_far = ((self.x > far) & (form.upper == np.inf)) | ((self.x < -far) & (form.lower == -np.inf))
        if is_far[: self.program.arms].any():
            halfway, now = (self.program.at(x).value for x in ((self._first + self.x) / 2, self.x))
            raise InputError(LEVELS_OFF if halfway - now < self.unit * SLIGHT else UNBOUNDED)

    def refuse_if_receding(self) -> None:
        """Raise if the objective is no worse very far along the way that the iterate went since the last call.

        Newton's method follows e⁻ˣ by steps of 1, so that it would take long to see x grow.
        """
        drift, self._earlier = midpoints(self.x - self._earlier), self.x
        drift[abs(drift) < self._first_size * SLIGHT] = ZERO
        far = midpoints(self.tableau.completed(self.x + drift * RAY_LENGTH))
        is_inside = not (drift == 0).all() and (self.barrier.distances(far) > 0).all() and (far[self.steep] > 0).all()
        if is_inside and self.program.at(far).value <= self.program.at(self.x).value:
            raise InputError(LEVELS_OFF)

    def _stalled(self, reason: str) -> Stalled:
        self.refuse_if_unbounded(RUNAWAY)
        return Stalled(reason)

    # One step

    def advance(self) -> None:
        """Take one step. This sets the precision, so call it inside `precision`."""
        self.steps += 1
        self._prepare()
        model = self._model()
        # An ordinary step follows each balancing, to mend what that leaves out.
        self._balanced = not self._balanced and self._balance(model)
        if not self._balanced:
            self._newton_step(model)

    def _prepare(self) -> None:
        """Choose μ, the precision and the basis for the next step."""
        barrier, count = self.barrier, self.barrier.duals.size
        if self.cautious:
            self.mu = self.mu if self._off_path else self.mu * arb(2) ** -self._cut
        elif count:
            mean_gap = (barrier.distances(self.x) * barrier.duals / barrier.share).sum() / count
            self.mu = (mean_gap * arb(2) ** -self._cut).mid()
        wanted = max(2 * self.accuracy, bits(self.unit / self.mu) if count else 0)  # Newton's step doubles the digits
        ctx.prec = max(ctx.prec, 64 * (2 + (2 * wanted + 2 * self._range) // 64))  # in whole words, with two to spare
        self.tableau.choose_basis(self._room(self.x))
        self.x = midpoints(self.tableau.completed(self.x))

    def _room(self, x: Array) -> Array:
        space = room(self.program, x, self.steep)
        space[self._released] = self._first_size
        return space

    def _model(self) -> Model:
        program, barrier, x, mu = self.program, self.barrier, self.x, self.mu
        z = barrier.distances(x)
        local, central_duals = program.at(x), mu * barrier.share / z
        gradient = local.gradient(barrier.of_curved(central_duals)) - barrier.on_variables(central_duals)
        slopes = midpoints(self.tableau.reduced(gradient))
        own, of_barrier = local.hessian(barrier.of_curved(barrier.duals)), barrier.curvature(local, barrier.duals / z)
        curvature = own.whole_diagonal()
        return Model(slopes, added([own, of_barrier]), curvature, (curvature + of_barrier.diagonal) * x)

    def _newton_step(self, model: Model) -> None:
        x, free, falling = self.x, self.program.free, self.steep
        # A steep variable can give up no more than it holds, however steep its slope.
        damping = np.where(model.slopes[falling] > model.scaled_curvature[falling], model.slopes[falling], ZERO)
        model.hessian.diagonal[falling] += damping / x[falling]
        direction = self._direction(model)
        undamped = direction[falling] / x[falling] * (1 + damping / model.scaled_curvature[falling])
        changes = self.barrier.changes(self.program.at(x), direction)
        factor = self._lengthening(changes / self.barrier.distances(x))
        move = direction * factor
        move[falling] = np.where(abs(undamped) > STRAIGHT, direction[falling], move[falling])
        length = self._line_search(move, self._curves(move, undamped, model))
        self._move_duals(x, changes, length * factor)
        self._assess(x, length, abs(model.slopes[free].dot(direction[free])))

    def _direction(self, model: Model) -> Array:
        free, hessian = self.program.free.tolist(), model.hessian
        least = self.unit * arb(2) ** (-ctx.prec // 3)  # for a slack whose bound was released
        diagonal = midpoints(np.where(hessian.diagonal == 0, least, hessian.diagonal)[free])
        system = Elimination(dict(zip(free, diagonal, strict=True)), hessian.outers, self.tableau.rows())
        self.tableau.work += system.fill * (1 + ctx.prec / WORK_BITS)
        if self.tableau.work > MOST_WORK:
            raise ProofError("the problem is degenerate or badly scaled, and too large for the method that serves such")
        direction = np.full(len(self.x), ZERO)
        direction[free] = midpoints(list(system.solve(dict(zip(free, -model.slopes[free], strict=True))).values()))
        if not is_finite(direction).all():
            raise self._stalled("Newton's step is not finite")
        return direction

    def _lengthening(self, changes: Array) -> arb:
        """The factor on Newton's step: nearly 2 if that only halves the distance to a bound whose dual is 0, or 1."""
        halving = self.accuracy > DEGENERATE_BITS and not self.cautious and (abs(changes + 0.5) < STRAIGHT).any()
        self._doubled = bool(halving) and not self._doubled  # an ordinary step follows, for the other variables
        return 2 - arb(2) ** (-self.accuracy // 8) if self._doubled else arb(1)

    def _move_duals(self, before: Array, changes: Array, length: arb) -> None:
        """Newton's step towards the central path, on which each distance times its dual is μ·share."""
        barrier, duals, targets = self.barrier, self.barrier.duals, self.mu * self.barrier.share
        moved = duals + length * ((targets - duals * changes) / barrier.distances(before) - duals)
        lowered = np.minimum(duals, targets / barrier.distances(self.x)) / DUAL_FALL
        barrier.duals = midpoints(np.where(moved > 0, moved, lowered))

    def _balance(self, model: Model) -> bool:
        """Try a long step of all the variables together, if one is called for. Returns whether one was found."""
        x = self.x
        if not steep.needs_balancing(self.tableau, x, self.steep, model.slopes, model.scaled_curvature):
            return False
        if (trial := steep.balanced_point(self.tableau, x, model.slopes, model.scaled_curvature, self.unit)) is None:
            return False
        self.tableau.choose_basis(self._room(trial))
        trial = midpoints(self.tableau.completed(trial))
        if self._improves(trial, self._merit(x)):
            self.x = trial
        return True

    # The line search

    def _curves(self, move: Array, undamped: Array, model: Model) -> Curves:
        relative_steps = move[self.steep] / self.x[self.steep]
        longest = np.minimum(undamped, relative_steps)
        far = abs(longest.astype(float)) > STRAIGHT
        exponents = steep.exponents(self.program, self.x, self.steep[far], model.own_curvature)
        return Curves(self.steep[far], relative_steps[far], longest[far], exponents)

    def _line_search(self, move: Array, curves: Curves) -> arb:
        """Move as far along the step as lowers the barrier objective, and return that fraction.

        If steep variables have far to go, a first try lets them fall without damping.
        """
        x, merit, curved = self.x, self._merit(self.x), bool(curves.variables.size)
        basics = [row.basic for row in self.tableau.equations]
        overshoot = max(map(bits, abs(move[basics]) / (TO_BOUND * abs(x[basics]))), default=0)
        tries = [(0, True)] if curved else []  # how often the step is halved, and whether it is undamped
        tries += [(0, False), *((halvings + overshoot, False) for halvings in range(1, MOST_HALVINGS))]
        for halvings, undamped in tries:
            length = arb(2) ** -halvings
            if self._improves(trial := self._trial(move, length, curves, undamped), merit):
                relative = np.log(trial[self.steep] / x[self.steep]) if curved else move[self.steep] / x[self.steep]
                self.x, self.stride = trial, float(abs(relative.astype(float)).max(initial=0.0))
                return length
        raise self._stalled("no step lowers the objective")

    def _trial(self, move: Array, length: arb, curves: Curves, undamped: bool) -> Array:
        trial, far = self.x + move * length, curves.variables
        if far.size:
            relative_steps = curves.longest_steps if undamped else length * curves.relative_steps
            straight = (not undamped) & (curves.relative_steps < 0) & (trial[far] > 0)
            trial[far] = np.where(
                straight, trial[far], steep.along_power_laws(self.x[far], relative_steps, curves.exponents)
            )
        self._stop_short_of_bounds(trial, pressing=undamped and self._cut > FAST_CUT)
        return midpoints(self.tableau.completed(midpoints(trial)))

    def _stop_short_of_bounds(self, trial: Array, pressing: bool) -> None:
        """Move the variables of `trial` that are too near a bound back inside, in place.

        While μ falls fast, a variable that loses nearly all its distance is taken to be `pressing` on the bound.
        """
        barrier, z = self.barrier, self.barrier.to_bounds(self.x)
        inside_the_path = (self.mu * barrier.share / (8 * barrier.duals))[: len(z)]
        nearest = np.minimum(z / TO_BOUND, inside_the_path)
        crossed = barrier.to_bounds(trial) < (z / TO_BOUND if pressing else nearest)
        trial[barrier.variable[crossed]] = (barrier.bounds() + barrier.sign * nearest)[crossed]

    def _improves(self, trial: Array, merit: arb) -> bool:
        if not ((self.barrier.to_bounds(trial) > 0).all() and (trial[self.steep] > 0).all()):
            return False
        change = self._merit(trial) - merit  # it is not finite beyond a curved constraint
        return change.is_finite() and not change > self.unit * arb(2) ** (ROUNDING_BITS - ctx.prec)

    def _merit(self, x: Array) -> arb:
        return self.program.at(x).value - self.mu * sum(self.barrier.share * np.log(self.barrier.distances(x)))

    # After a step

    def _assess(self, before: Array, length: arb, decrement: arb) -> None:
        """Estimate the accuracy, give up if it is hopeless, and decide how far μ may fall next."""
        now = self.x[self.steep]
        rising = (now > 2 * before[self.steep]) & (now * self.unit > self.mu / BELOW_MU)
        smooth = length == 1 and not rising.any()
        self.refuse_if_unbounded(np.finfo(float).max / self._first_size)
        self.accuracy = self._accuracy(decrement * (min(self.stride, 1.0) ** 2 if smooth and now.size else 1))
        if length < 1:  # the model is poor, and so is its estimate
            self.accuracy = min(self.accuracy, self._best)
        self._spend_patience(length)
        # A straight step leaves a curved constraint by its square.
        ahead = self.accuracy // 2 if self.program.curved.count else self.accuracy
        longest = min(ahead + 8, LONGEST_CUT)
        if self.cautious:
            central = smooth and decrement < self.mu / 4  # the usual test of Newton's decrement
            self._follow_path(central, min(longest + bits(self.mu / self.unit), LONGEST_CUT))
        elif smooth:
            self._cut = min(4 * self._cut, longest)
        elif length > SHORT_STEP:
            self._cut = max(self._cut // 2, 1)
        else:
            self._cut = 1

    def _accuracy(self, decrement: arb) -> int:
        """The bits that are right in the objective. Its error is about Newton's decrement plus the duality gap."""
        error = decrement + (self.barrier.distances(self.x) * self.barrier.duals).sum()
        accuracy = min(bits(self.unit / error) if error > 0 else MOST_BITS, ctx.prec // 2, MOST_BITS)
        if self.stride:  # the objective does not feel underflowed variables, which must catch up
            return min(accuracy, UNDERFLOW_BITS + 4 * bits(1 / arb(self.stride)))
        return accuracy

    def _spend_patience(self, length: arb) -> None:
        """Count the steps without a gain, and raise `Stalled` after too many.

        A much shortened step counts as several, and so does a very precise one while there is another way to try.
        """
        cost = 1 + bits(1 / length) // 8 + (0 if self.cautious else ctx.prec // COSTLY_BITS)
        gained = self.accuracy > self._best + self._best // 8
        self._best, self._idle = (self.accuracy, 0) if gained else (self._best, self._idle + cost)
        if self._idle > (CAUTIOUS_PATIENCE if self.cautious else PATIENCE) or ctx.prec > 8 * MOST_BITS:
            raise self._stalled("Newton's method does not converge")

    def _follow_path(self, central: bool, longest_cut: int) -> None:
        """Choose μ's next fall, or go back to the central path. The sooner that was reached, the further μ falls."""
        if central:
            self._cut = min(2 * self._cut, longest_cut) if self._off_path < LOST // 3 else self._cut
            self._central, self._off_path = (self.x, self.barrier.duals, self.mu), 0
            if not self.mu < self.unit:  # until μ is that small, its fall is all the progress there can be
                self._idle = 0
        elif self._off_path >= LOST and self._central is not None and self._cut > 1:
            self.x, self.barrier.duals, self.mu = self._central
            self._cut, self._off_path = max(self._cut // 3, 1), 0
        else:
            self._off_path += 1

    # The logarithms of underflowed variables

    def with_true_sizes(self, p: Array) -> Array:
        """x, once the steep variables at which p has underflowed have stopped moving. Else they are upper bounds."""
        x = self.x
        if (self.program.steep[: len(p)] & (p < NORMAL)).any():
            self._release_bounds()
            with suppress(Stalled):
                for _ in range(LOGARITHM_STEPS):
                    self.accuracy = 0  # the precision is ample already
                    self.advance()
                    if self.stride < LAST_STRIDE:
                        return np.where(self.program.steep & (x < NORMAL), self.x, x)
        return x

    def _release_bounds(self) -> None:
        """Drop the barriers that alone keep underflowed steep variables from their true size."""
        self.cautious, self._idle, self.stride = False, -LOGARITHM_STEPS, math.inf
        barrier, self.steep = self.barrier, np.flatnonzero(self.program.steep)
        barrier.drop(np.flatnonzero((barrier.sign > 0) & np.isin(barrier.variable, self.steep)).tolist())
        self.tableau.choose_basis(space := self._room(self.x))
        near = np.flatnonzero(barrier.to_bounds(self.x) < VANISHED).tolist()
        tiny_rows = [row for row in self.tableau.equations if space[row.basic] < VANISHED]
        released = [bound for row in tiny_rows for bound in self._weakest_feeder(row, near)]
        self._released = barrier.variable[released]
        self.steep = np.setdiff1d(self.steep, self._released)
        barrier.drop(released)

    def _weakest_feeder(self, row: Equation, near: list[int]) -> list[int]:
        """Of the `near` bounds whose distances feed the row's steep variables, the one that holds least firmly."""
        barrier, entries = self.barrier, {row.basic: 1, **dict(zip(row.others.tolist(), row.coefficients, strict=True))}
        side = {entries[j] > 0 for j in self.steep if j in entries}
        in_row = {b: entries[barrier.variable[b]] for b in near if barrier.variable[b] in entries}
        feeding = [b for b, entry in in_row.items() if {barrier.sign[b] * entry < 0} == side]
        return sorted(feeding, key=lambda b: (barrier.duals[b] / abs(arb(in_row[b]))).mid())[:1]
