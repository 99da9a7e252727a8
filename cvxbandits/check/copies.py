"""How sensitive a learner's play is to rounding, measured by copies whose state and inputs are perturbed.

Row 0 of the batch is the learner itself. Row 1 differs from it only by a root-finder that always stops short on the
same side. The other rows get the errors of the arithmetic and of the printing.

The copies round only what our learner keeps, and a program may keep something else, such as products of weights where
we add up losses. Two terms allow for that. With u the roundoff, t the round and K the number of arms:

u (16 √(t + K) + 2 t r), of each entry
    Such a weight is rounded a few times in each round, and a sum of the weights K times. Independent errors add up as
    a random walk, to about u √(t + K). But a loss that repeats is rounded the same way each time. So if a share r of
    the losses repeat, those errors add up in step, to u t r for each rounding in a round.
u (64 + 8 t), of the largest entry so far, for a learner that subtracts
    A projection takes one threshold from all entries. So a small entry gets the threshold's error, which is some
    roundings of the largest. That error stays in the state and may have the same sign in every round, so it grows as t.

This gives the form of the terms. Their factors are only margins, chosen so that correct programs pass, and no bounds.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR
from cvxbandits.check.sensitivity import ROUNDINGS, step_sensitivity
from cvxbandits.check.tolerance import SAFETY, Perturbations, Rounding, sensitivity, spread
from cvxbandits.errors import InputError, located
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.separately import Separately
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.learners.users import has_users_arithmetic
from cvxbandits.precision import DOUBLE
from cvxbandits.rounds import Round, Rounds
from cvxbandits.validation import Array

Change = Callable[[Learner], Learner]
EXACT_ROWS = 2  # rows 0 and 1 get no random errors
LARGE = 4  # a loss above this is beyond the usual ranges; smaller ones stay exact, and so keep their ties
BELOW_ONE = 1 - 1e-9  # stands for a loss of 1, which beside 0.7 has as many decimals as that, but no more digits
PERIOD = 16  # rounds whose roundings in doubles are applied at once, which saves most of the time
RESIDUAL = 0.25  # of the error of one step: how far from its total row 1 leaves each sum

# The margins of the two terms above, in roundoffs.
RANDOM_WALK, IN_STEP = 16, 2
THRESHOLD, THRESHOLD_PER_ROUND = 64, 8

# The sizes of perturbations, in roundoffs. An input or a state gets `ROUNDINGS` a round. The rest are margins.
PERIOD_ROUNDINGS = 16  # twice the random walk of a period, ROUNDINGS × √PERIOD
LARGE_LOSS_ROUNDINGS = 16  # what a large loss loses in its first product or sum
DOUBLE_MEAN_ROUNDINGS = 8  # of p·ℓ in doubles, where the copies' own rounding would blunt a smaller change

# A copy has broken a tie another way if it is further off than rounding could take it. These are margins too.
TIE_ROUNDINGS = 256  # it must be off by more roundoffs than this,
TIE_GROWTH = 1e12  # and also by `MOST_ERROR`, or by so many times the largest perturbation

GROWTH = 4  # a program may take so many times the share of row 1's error that it has needed so far,
LARGEST_SHARE = 2  # but never more than so many times that error


class Copies:
    """Perturbed copies of the trace's learner, after a `change` to it. They solve their steps with `engine`.

    For each chunk of rounds, call `expect`, then `play` and `advance` for each round, and then `measured`.
    """

    def __init__(self, trace: Trace, change: Change, rounding: Rounding, engine: Any) -> None:
        self.rounding, self.arithmetic = rounding, rounding.arithmetic
        self.fresh = trace.opened(change)  # one that never plays, and is only asked what kind of learner it is
        self.noise = Perturbations(EXACT_ROWS)
        learner, rows = trace.learner, self.noise.rows
        if has_users_arithmetic(learner):
            self.batch: Learner = Separately(lambda: change(learner.copy(engine)), (rows,))
        else:
            self.batch = change(learner.repeated(rows, engine=engine))
        self._coarseness = self.arithmetic.roundoff  # the largest relative size of the perturbations
        if trace.starts_from_log(learner):
            self._start(trace)
        self.tie: int | None = None  # the round from which a tie, broken by rounding, may decide the play
        self._has_ties = learner.hooks.scale_free
        self._period = PERIOD if self.arithmetic is DOUBLE else 1
        self._repetition = 0.0  # r, the largest share of a chunk's losses that are the fraction of the round before
        self._before = {1: (0.0, 0.0)}  # by a chunk's first round: the largest entry, and the share of row 1's error
        self._solving = self._solving_error()
        # A projection, or a difference of potentials, leaves small probabilities with the error of large ones.
        self.subtracts = any(part.hooks.subtracts for part in self.fresh._walk()) or not all(
            step.penalty.steep(step.arms).all() for step in self.fresh.steps()
        )

    def _learners(self) -> Iterator[tuple[Any, Learner]]:
        """The batch, or each of its separate learners, with the index of its rows."""
        if isinstance(self.batch, Separately):
            yield from enumerate(self.batch.members)
        else:
            yield slice(None), self.batch

    def _start(self, trace: Trace) -> None:
        """Start from the first logged point, which was rounded too. The program's sums held all earlier losses."""
        first = next(trace.chunks())
        points = self._perturbed("p", first.p[:1], self.arithmetic.roundoff * abs(first.p[:1]))[0]
        earlier = (trace.start - 1) * float(np.nanmean(abs(first.losses)))
        for rows, learner in self._learners():
            trace.started(learner, points[rows])
            if learner.domain.is_simplex:
                for name in learner.shift_invariant:
                    setattr(learner, name, getattr(learner, name) + earlier)

    def _solving_error(self) -> float:
        """The relative error of solving one step, which is large for a regularizer with large, cancelling slopes."""
        if self.arithmetic is DOUBLE or not self.fresh.steps():
            return 0.0
        step = next(self.fresh.steps()[0].rows())
        truth = self.fresh.engine(step).p
        allowed = step_sensitivity(step, truth, Rounding(self.arithmetic, {}))
        return float(allowed.max() / max(np.abs(truth).max(), 1 / step.arms))

    def _perturbed(self, name: str, values: Array, arithmetic_error: Array) -> Array:
        """A column's values as each copy has them, after the errors of their printing and their arithmetic."""
        printed = np.where(abs(values) == 1, BELOW_ONE, values) if name == "losses" else values
        printing = self.rounding.error(name, printed)
        if name not in ("p", "losses"):  # a confidence or an advice of 0 or 1 is meant
            printing = printing * ((values != 0) & (abs(values) != 1))
        if printing.any():
            self._coarseness = max(self._coarseness, float(printing.max() / (np.nanmax(abs(values)) or 1)))
        return self.noise.applied(values, printing + np.nan_to_num(arithmetic_error, posinf=0.0))

    def expect(self, rounds: Rounds, written: Array) -> None:
        """Draw the errors of the next rounds' inputs. The log has the losses, or their rewards, as `written`."""
        losses, roundoff = rounds.losses, self.arithmetic.roundoff
        # Adding the same fraction again and again rounds the same way each time, so the error drifts.
        repeats = (losses[1:] == losses[:-1]) & (losses[1:] % 1 != 0)
        self._repetition = max(self._repetition, float(repeats.mean()) if repeats.size else 0.0)
        self.large = bool((abs(losses) > LARGE).any())
        offsets = np.where(abs(losses) > LARGE, LARGE_LOSS_ROUNDINGS * roundoff * abs(losses), 0.0)
        self._losses = losses[:, None] + (self._perturbed("losses", written, offsets) - written[:, None])
        self._arms = np.repeat(rounds.arms[:, None], self.noise.rows, axis=1)
        self._known = {
            key: self._perturbed(key, column, ROUNDINGS * roundoff * abs(column) * (column % 1 != 0))
            for key, column in rounds.extras.items()
            if key != "delay"
        }
        # Where weights can be 0, rounding may decide whether the arms that are awake have any.
        self._awake_may_tie = self.subtracts and "awake" in self._known
        if self._awake_may_tie:
            self._period, self._has_ties = 1, True  # a projection would wipe out a rarer perturbation
        self._own_chances = rounds.propensities
        if self.fresh.feedback != "full":  # only an estimate takes in the rounding of p
            p = rounds.p
            perturbed = self._perturbed("p", p, ROUNDINGS * roundoff * abs(p))
            self._factors = np.where(p[:, None] > 0, perturbed / p[:, None], 1.0)

    def play(self, index: int, each: Round) -> Array:
        """What the rows play in one of the expected rounds."""
        self.batch._know({key: rows[index] for key, rows in self._known.items()})
        if self._awake_may_tie and self.tie is None and not self.fresh.current_exploration():
            weights = np.vecdot(self._known["awake"][index], self.batch._own_distribution())
            if ((weights > 0) & (weights < TIE_ROUNDINGS * self.arithmetic.roundoff)).any():  # only rounding is awake
                self.tie = each.t
        return self.batch._current()

    def advance(self, index: int, each: Round, drawn_from: Array | None) -> None:
        """End that round."""
        batch, p = self.batch, None if drawn_from is None else drawn_from * self._factors[index]
        if p is not None and self._own_chances:  # a program goes on with its own values of what it did not log
            p = np.where(np.isnan(each.p), batch._current(), p)
        if self.fresh.hooks.scale_free or self.large:  # rounding in p·ℓ may then break a tie, or be a whole regret
            roundings = DOUBLE_MEAN_ROUNDINGS if self.arithmetic is DOUBLE else ROUNDINGS
            errors = self.noise.normal(self.arithmetic.roundoff * roundings, (self.noise.rows, 1))
            for rows, learner in self._learners():
                learner._mean_error = errors[rows]
        try:
            batch.advance(self._losses[index], self._arms[index], p, each.delay)
        except InputError:
            with located(f"round {each.t}"):
                raise
        if each.t < self._period or each.t % self._period == 0:
            self._round_state(self._period if each.t > self._period else 1)

    def _round_state(self, rounds: int) -> None:
        """Leave the state as so many rounds' roundings might, and row 1's root-finder."""
        sums = np.ones((self.noise.rows, 1))
        sums[1] += rounds * RESIDUAL * self.arithmetic.relative
        for rows, learner in self._learners():
            for part in learner._walk():
                part._map_state(partial(self._rounded, part, rows))
            if isinstance(learner, MirrorDescent) and learner.domain.is_simplex:
                learner.scale_previous(sums[rows])

    def _rounded(self, part: Learner, rows: Any, name: str, array: Array) -> Array:
        """One array of a learner's state, after the roundings of a round, or in doubles of a period."""
        if array.dtype != float:
            return array
        shape = array.shape if isinstance(rows, slice) else (self.noise.rows, *array.shape)
        roundoff = self.arithmetic.roundoff
        errors = self.noise.normal(roundoff * (PERIOD_ROUNDINGS if self.arithmetic is DOUBLE else ROUNDINGS), shape)
        if self._repetition:  # this drift is a worst case already, so `SAFETY` must not multiply it
            errors += self.noise.leaning(shape) * (roundoff * self._period * self._repetition / SAFETY)
        return part.hooks.rounded(part, name, array, errors[rows])

    def measured(self, first: int, given: Array, truth: Array, played: Array) -> tuple[Array, Array | float]:
        """The sensitivity in the rounds from `first`, and the size of what the learner has subtracted so far.

        The rows played `played`, of shape (rounds, rows, arms).
        """
        roundoff, (largest_before, needed_before) = self.arithmetic.roundoff, self._before[first]
        positions, arms = first + np.arange(len(truth))[:, None], truth.shape[1]
        t = positions + self.fresh.round - 1
        allowed = sensitivity(np.delete(played, 1, axis=1), truth, self.subtracts)
        if self._has_ties:  # ten copies cannot take every way through them, so after one anything may follow
            self._find_tie(first, played)
            allowed = np.where(positions >= (self.tie or np.inf), 1.0, allowed)

        # The two terms at the top of this file.
        roundings = RANDOM_WALK * np.sqrt(t + arms) + IN_STEP * t * self._repetition
        allowed += (self._solving + roundoff * roundings) * abs(truth)
        sizes = np.maximum.accumulate(np.maximum(np.abs(truth).max(axis=1), largest_before))
        # While the learner still rests at the origin, its first move stands in for its largest entry.
        largest = np.maximum(sizes, sizes[(sizes > 0).argmax()])[:, None] if self.subtracts else 0.0
        allowed += roundoff * (THRESHOLD + THRESHOLD_PER_ROUND * t) * largest

        # A root-finder's residuals add up, but gradually. A program that has been exact cannot claim them at a stroke.
        scale = abs(truth) + largest + self.arithmetic.underflow
        root_error = (abs(played[:, 1] - played[:, 0]) / scale).max(axis=1)
        own_error = ((abs(given - truth) - self.rounding.error("p", given)) / scale).max(axis=1)
        shares = np.minimum(own_error / (root_error + RESIDUAL * self.arithmetic.relative), 1)
        needed = np.fmax.accumulate(np.append(needed_before, shares))
        allowed += (np.minimum(GROWTH * needed[:-1], LARGEST_SHARE) * root_error)[:, None] * scale

        self._before[first + len(truth)] = sizes[-1], needed[-1]
        return allowed, largest

    def _find_tie(self, first: int, played: Array) -> None:
        """Note the first round in which a copy has gone another way."""
        limit = max(min(MOST_ERROR, TIE_GROWTH * self._coarseness), TIE_ROUNDINGS * self.arithmetic.roundoff)
        split = spread(played).max(axis=1) > limit
        if split.any():
            self.tie = min(first + int(split.argmax()), self.tie or first + len(played))

    def drift(self, first: int, played: Array) -> Array:
        """How far the rounding of doubles may have taken row 0 itself: the spread, scaled to that precision.

        After a tie the spread shows the other ways to break it, and no longer the rounding.
        """
        untied = first + np.arange(len(played))[:, None] < (self.tie or np.inf)
        return np.where(untied, spread(np.delete(played, 1, axis=1)) * (DOUBLE.roundoff / self._coarseness), 0.0)
