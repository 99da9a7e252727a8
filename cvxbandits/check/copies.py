"""How sensitive a learner's play is to rounding, measured by copies whose state and inputs are perturbed.

Row 0 of the batch is the learner itself. Row 1 differs from it only by a root-finder that always stops short on the
same side. The other rows get the errors of the arithmetic and of the printing.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR
from cvxbandits.check.sensitivity import step_sensitivity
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
EXACT_ROWS = 2
LARGE = 4  # a loss above this is beyond the usual ranges; smaller ones stay exact, and so keep their ties
BELOW_ONE = 1 - 1e-9
JUMP = 256  # roundings; a copy that is further off than this, and by 1% or by twelve digits, has gone another way
PERIOD = 16  # rounds whose roundings in doubles are applied at once, which saves most of the time
ROOT = 0.25  # of the error of one step: how far from its total row 1 leaves each sum
GROWTH = 4  # a program may take so many times the share of row 1's error that it has needed so far


class Copies:
    """Of the trace's learner after a `change`. They solve their steps with `engine`."""

    def __init__(self, trace: Trace, change: Change, rounding: Rounding, engine: Any) -> None:
        self.rounding, self.kind, self.fresh = rounding, rounding.arithmetic, trace.opened(change)
        self.noise = Perturbations(EXACT_ROWS)
        learner, rows = trace.learner, self.noise.rows
        if has_users_arithmetic(learner):
            self.batch: Learner = Separately(lambda: change(learner.copy(engine)), (rows,))
        else:
            self.batch = change(learner.repeated(rows, engine=engine))
        self._coarseness = self.kind.roundoff  # the largest relative size of the perturbations
        if trace.starts_from_log(learner):
            self._start(trace)
        self.tie: int | None = None  # the round from which a tie, broken by rounding, may decide the play
        self._has_ties = learner.hooks.scale_free
        self._period = PERIOD if self.kind is DOUBLE else 1
        self._repetition = 0.0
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
        """From the first logged point, which was rounded too. The program's sums held all its earlier losses."""
        first = next(trace.chunks())
        points = self._perturbed("p", first.p[:1], self.kind.roundoff * abs(first.p[:1]))[0]
        earlier = (trace.start - 1) * float(np.nanmean(abs(first.losses)))
        for rows, learner in self._learners():
            trace.started(learner, points[rows])
            for name in learner.shift_invariant if learner.domain.is_simplex else ():
                setattr(learner, name, getattr(learner, name) + earlier)

    def _solving_error(self) -> float:
        """The relative error of solving one step, which is large for a regularizer with large, cancelling slopes."""
        if self.kind is DOUBLE or not self.fresh.steps():
            return 0.0
        step = next(self.fresh.steps()[0].rows())
        truth = self.fresh.engine(step).p
        allowed = step_sensitivity(step, truth, Rounding(self.kind, {}))
        return float(allowed.max() / max(np.abs(truth).max(), 1 / step.arms))

    def _perturbed(self, name: str, values: Array, arithmetic: Array) -> Array:
        # Beside 0.7, a loss of 1 has as many decimals as that, although it has no more digits.
        printing = self.rounding.error(
            name, np.where(abs(values) == 1, BELOW_ONE, values) if name == "losses" else values
        )
        if name not in ("p", "losses"):  # a confidence or an advice of 0 or 1 is meant
            printing = printing * ((values != 0) & (abs(values) != 1))
        if printing.any():
            self._coarseness = max(self._coarseness, float(printing.max() / (np.nanmax(abs(values)) or 1)))
        return self.noise.applied(values, printing + np.nan_to_num(arithmetic, posinf=0.0))

    def expect(self, rounds: Rounds, written: Array) -> None:
        """Draw the errors of the next rounds' inputs. The log has the losses, or their rewards, as `written`."""
        losses, roundoff = rounds.losses, self.kind.roundoff
        # Adding the same fraction again and again rounds the same way each time, so the error drifts.
        repeats = (losses[1:] == losses[:-1]) & (losses[1:] % 1 != 0)
        self._repetition = max(self._repetition, float(repeats.mean()) if repeats.size else 0.0)
        self.large = bool((abs(losses) > LARGE).any())
        offsets = np.where(abs(losses) > LARGE, 16 * roundoff * abs(losses), 0.0)  # lost in the first product or sum
        self._losses = losses[:, None] + (self._perturbed("losses", written, offsets) - written[:, None])
        self._arms = np.repeat(rounds.arms[:, None], self.noise.rows, axis=1)
        self._known = {
            key: self._perturbed(key, column, 2 * roundoff * abs(column) * (column % 1 != 0))
            for key, column in rounds.extras.items()
            if key != "delay"
        }
        self._awake_may_tie = self.subtracts and "awake" in self._known  # the weight of those arms, with 0
        if self._awake_may_tie:
            self._period, self._has_ties = 1, True  # a projection would wipe out a rarer perturbation
        self._own_chances = rounds.propensities
        if self.fresh.feedback != "full":  # only an estimate takes in the rounding of p
            p = rounds.p
            self._factors = np.where(p[:, None] > 0, self._perturbed("p", p, 2 * roundoff * abs(p)) / p[:, None], 1.0)

    def play(self, index: int, each: Round) -> Array:
        """What the rows play in one of the expected rounds."""
        self.batch._know({key: rows[index] for key, rows in self._known.items()})
        if self._awake_may_tie and self.tie is None and not self.fresh.current_exploration():
            weights = np.vecdot(self._known["awake"][index], self.batch._own_distribution())
            if ((weights > 0) & (weights < JUMP * self.kind.roundoff)).any():  # only rounding is awake
                self.tie = each.t
        return self.batch._current()

    def advance(self, index: int, each: Round, drawn_from: Array | None) -> None:
        """End that round."""
        batch, p = self.batch, None if drawn_from is None else drawn_from * self._factors[index]
        if p is not None and self._own_chances:  # a program goes on with its own values of what it did not log
            p = np.where(np.isnan(each.p), batch._current(), p)
        if (
            self.fresh.hooks.scale_free or self.large
        ):  # rounding in p·ℓ may then break a tie, or be all that a regret is
            errors = self.noise.normal(self.kind.roundoff * (8 if self.kind is DOUBLE else 2), (self.noise.rows, 1))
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
        short = 1 + (np.arange(self.noise.rows) == 1)[:, None] * (rounds * ROOT * self.kind.relative)
        for rows, learner in self._learners():
            for part in learner._walk():
                part._map_state(partial(self._rounded, part, rows))
            if isinstance(learner, MirrorDescent) and learner.domain.is_simplex:
                learner.scale_previous(short[rows])

    def _rounded(self, part: Learner, rows: Any, name: str, array: Array) -> Array:
        """Two roundings a round, which in a period of doubles add up to less than sixteen."""
        if array.dtype != float:
            return array
        shape = array.shape if isinstance(rows, slice) else (self.noise.rows, *array.shape)
        errors = self.noise.normal(self.kind.roundoff * (PERIOD if self.kind is DOUBLE else 2), shape)
        if self._repetition:
            errors += self.noise.leaning(shape) * (self.kind.roundoff * self._period * self._repetition / SAFETY)
        return part.hooks.rounded(part, name, array, errors[rows])

    def measured(self, first: int, given: Array, truth: Array, played: Array) -> tuple[Array, Array | float]:
        """The sensitivity in the rounds from `first`, and the size of what the learner has subtracted so far.

        The rows played `played`, of shape (rounds, rows, arms).
        """
        roundoff, (largest_before, needed_before) = self.kind.roundoff, self._before[first]
        positions = first + np.arange(len(truth))[:, None]
        t = positions + self.fresh.round - 1
        allowed = sensitivity(np.delete(played, 1, axis=1), truth, self.subtracts)
        if self._has_ties:  # ten copies cannot take every way through them, so after one anything may follow
            split = spread(played).max(axis=1) > max(min(MOST_ERROR, 1e12 * self._coarseness), JUMP * roundoff)
            if split.any():
                self.tie = min(first + int(split.argmax()), self.tie or first + len(truth))
            allowed = np.where(positions >= (self.tie or np.inf), 1.0, allowed)
        # A program may keep its state in another form than ours, such as products for sums. Each round then rounds a
        # few times more. Such errors add up as a random walk, or in step as far as the losses repeat.
        allowed += (self._solving + roundoff * (16 * np.sqrt(t + truth.shape[1]) + 2 * t * self._repetition)) * abs(
            truth
        )
        sizes = np.maximum.accumulate(np.maximum(np.abs(truth).max(axis=1), largest_before))
        # While the learner still rests at the origin, its first move stands in for its largest entry.
        largest = np.maximum(sizes, sizes[(sizes > 0).argmax()])[:, None] if self.subtracts else 0.0
        allowed += roundoff * (64 + 8 * t) * largest  # a threshold sums many entries, and its error may never cancel

        # A root-finder's residuals add up, but gradually. A program that has been exact cannot claim them at a stroke.
        scale = abs(truth) + largest + self.kind.underflow
        root = (abs(played[:, 1] - played[:, 0]) / scale).max(axis=1)
        used = ((abs(given - truth) - self.rounding.error("p", given)) / scale).max(axis=1)
        needed = np.fmax.accumulate(np.append(needed_before, np.minimum(used / (root + ROOT * self.kind.relative), 1)))
        self._before[first + len(truth)] = sizes[-1], needed[-1]
        return allowed + (np.minimum(GROWTH * needed[:-1], 2) * root)[:, None] * scale, largest

    def drift(self, first: int, played: Array) -> Array:
        """How far the rounding of doubles may have taken row 0 itself: the spread, scaled to that precision.

        After a tie the spread shows the other ways to break it, and no longer the rounding.
        """
        untied = first + np.arange(len(played))[:, None] < (self.tie or np.inf)
        return np.where(untied, spread(np.delete(played, 1, axis=1)) * (DOUBLE.roundoff / self._coarseness), 0.0)
