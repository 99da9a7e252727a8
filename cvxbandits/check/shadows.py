"""How far rounding alone could take correct code from the truth.

It is measured, by shadow copies of the learner whose state and inputs are disturbed at the precision of the trace.
"""

from functools import partial

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR
from cvxbandits.check.conditioning import step_tolerance
from cvxbandits.errors import InputError, located
from cvxbandits.learners import Learner
from cvxbandits.precision import ALL_DIGITS, DOUBLE, ENOUGH_DIGITS, Precision
from cvxbandits.rounds import Round, Rounds
from cvxbandits.validation import Array

ROWS = 11  # row 0 is undisturbed
LARGE = 4  # a loss above this is beyond the usual ranges; smaller ones stay exact, and so keep their ties
JUMP = 256  # roundings; a shadow that is further off than this, and by more than 1%, has gone another way
SAFETY = 6  # the tolerance is this many times the furthest shadow


class Shadows:
    """`batch` holds the rows, and `fresh` is one learner before its first round."""

    def __init__(self, batch: Learner, fresh: Learner, precision: Precision) -> None:
        self.batch, self.precision = batch, precision
        self._generator = np.random.default_rng(0)
        self._leanings: dict[tuple[int, ...], Array] = {}
        self._repetition = 0.0
        self._largest_before: dict[int, float] = {}  # by the first round of a chunk
        # The largest relative size of the disturbances. Only an estimate takes in the printing of p.
        self._coarseness = max(precision.roundoff, 10.0**-precision.digits * (fresh.feedback != "full"))
        self.tie_from: int | None = None  # the round from which a tie, broken by rounding, may decide the play
        self._has_ties = batch.scale_free
        self._period = 1 if precision.narrow else 16  # doubles have digits to spare
        self._solving = _solving_error(fresh, precision)
        # A projection, or a difference of potentials, leaves small probabilities with the error of large ones.
        self.subtracts = any(part.subtracts for part in fresh.walk()) or not all(
            step.penalty.steep(step.arms).all() for step in fresh.steps()
        )

    def expect(self, rounds: Rounds) -> None:
        """Draw the errors of the next rounds' inputs."""
        p, losses, precision = rounds.p, rounds.losses, self.precision
        # Adding the same fraction again and again rounds the same way each time, so the error drifts.
        repeats = (losses[1:] == losses[:-1]) & (losses[1:] % 1 != 0)
        self._repetition = max(self._repetition, float(repeats.mean()) if repeats.size else 0.0)
        self._losses = losses[:, None] + self._moves(self._loss_rounding(losses) + self._offset_rounding(losses))
        self._large = bool((abs(losses) > LARGE).any())
        self._arms, self._own_chances = np.repeat(rounds.arms[:, None], ROWS, axis=1), rounds.propensities
        self._known = {key: self._known_rows(key, column) for key, column in rounds.extras.items() if key != "delay"}
        self._awake_may_tie = self.subtracts and "awake" in self._known  # the weight of those arms, with 0
        if self._awake_may_tie:
            self._period, self._has_ties = 1, True  # a projection would wipe out a rarer disturbance
        if self.batch.feedback != "full":
            rounding = precision.printing(p) / np.abs(p) + precision.roundoff
            self._factors = np.exp(self._moves(np.nan_to_num(np.minimum(rounding, 0.5))))

    def play(self, index: int, each: Round) -> Array:
        """What the rows play in one of the expected rounds."""
        self.batch.know({key: rows[index] for key, rows in self._known.items()})
        if self._awake_may_tie and self.tie_from is None and self._only_rounding_is_awake(index):
            self.tie_from = each.t
        return self.batch.current()

    def _only_rounding_is_awake(self, index: int) -> bool:
        """In some row, is the weight of the arms that are awake 0 but for rounding, which then decides the play?"""
        if not isinstance(self.batch, Learner) or self.batch.current_exploration():
            return False
        weights = np.vecdot(self._known["awake"][index], self.batch.own_distribution())
        return bool(((weights > 0) & (weights < JUMP * self.precision.roundoff)).any())

    def advance(self, index: int, each: Round, drawn_from: Array | None) -> None:
        """End that round."""
        batch, p = self.batch, None if drawn_from is None else drawn_from * self._factors[index]
        if p is not None and self._own_chances:  # a program goes on with its own values of what it did not log
            p = np.where(np.isnan(each.p), batch.current(), p)
        if batch.scale_free or self._large:  # rounding in p·ℓ may then break a tie, or be all that is left of a regret
            noise = self._generator.normal(0, self.precision.roundoff * (2 if self.precision.narrow else 8), (ROWS, 1))
            batch.mean_error = noise * (np.arange(ROWS) > 0)[:, None]
        try:
            batch.advance(self._losses[index], self._arms[index], p, each.delay)
        except InputError:
            with located(f"round {each.t}"):
                raise
        if (self.batch.round - 1) % self._period == 0 or self.batch.round <= self._period:
            for part in self.batch.walk():
                part.map_state(partial(self._disturbed, part))

    def tolerance(self, first: int, given: Array, truth: Array, played: Array) -> Array:
        """For the rounds from `first`, in which the rows played `played`, of shape (rounds, ROWS, arms)."""
        precision, t = self.precision, first + np.arange(len(truth))[:, None]
        summing = precision.roundoff * (16 * np.sqrt(t + self.batch.arms) + 2 * t * self._repetition)
        tolerance = SAFETY * _spread(played)
        if self._has_ties:  # ten rows cannot take every way through them, so after one anything may follow
            split = tolerance.max(axis=1) > SAFETY * max(MOST_ERROR, JUMP * precision.roundoff)
            if self.tie_from is None and split.any():
                self.tie_from = first + int(split.argmax())
            tolerance = np.where(t >= (self.tie_from or np.inf), 1.0, tolerance)
        if not self.subtracts:  # an error in an exponent grows as a factor
            logs = np.log(np.fmax(played, 1e-300))
            factors = np.expm1(np.fmin(SAFETY * _spread(logs), 700))
            tolerance = np.fmax(tolerance, np.fmin(factors * np.fmax(truth, 1e-300), truth.max(axis=1, keepdims=True)))
        tolerance += (self._solving + summing) * np.abs(truth) + precision.underflow
        tolerance += np.nan_to_num(precision.printing(given))
        return tolerance + precision.roundoff * (64 + 8 * t) * self.largest(first, truth)

    def largest(self, first: int, truth: Array) -> Array | float:
        """For each round, the size of what a learner that `subtracts` has subtracted: its largest entry so far.

        While it still rests at the origin, its first move stands in for that.
        """
        if not self.subtracts:
            return 0.0
        sizes = np.maximum.accumulate(np.maximum(np.abs(truth).max(axis=1), self._largest_before.get(first, 0.0)))
        self._largest_before[first + len(truth)] = sizes[-1]
        return np.maximum(sizes, sizes[(sizes > 0).argmax()])[:, None]

    def drift(self, first: int, played: Array) -> Array:
        """How far the rounding of doubles may have taken row 0 itself: the spread, scaled to that precision.

        After a tie the spread shows the other ways to break it, and no longer the rounding.
        """
        untied = first + np.arange(len(played))[:, None] < (self.tie_from or np.inf)
        return np.where(untied, _spread(played) * (2.0**-DOUBLE.bits / self._coarseness), 0.0)

    def _known_rows(self, key: str, column: Array) -> Array:
        """What was known before play, for each round and row. It is rounded as losses are, and 0 and 1 are exact."""
        rounding = self._loss_rounding(column) + self.precision.roundoff * abs(column) * (column % 1 != 0)
        if key != "hint":  # the others are never negative
            rounding = np.minimum(rounding, column / 8)
        return column[:, None] + self._moves(rounding)

    def _offset_rounding(self, losses: Array) -> Array:
        """Large losses lose digits in the first product or sum, before any state is disturbed."""
        return np.where(abs(losses) > LARGE, 8 * self.precision.roundoff * abs(losses), 0.0)

    def _loss_rounding(self, losses: Array) -> Array:
        """Losses may have been rounded in printing if they have six decimals, or about as many digits as p has."""
        shown, rounding = self.precision, np.zeros(losses.shape)
        inexact = np.isfinite(losses) & (
            (losses % 1 != 0) | (abs(losses) >= 10 ** (min(shown.digits, ENOUGH_DIGITS) - 1))
        )
        for printed in (losses, np.round(1 - losses, 15)):  # the file may have held rewards
            own = Precision().including(printed[inexact][:200])
            alike = own.digits >= min(
                shown.digits - 1, ENOUGH_DIGITS if shown.digits <= ENOUGH_DIGITS + 2 else ALL_DIGITS
            )
            alike = not shown.in_full and (alike or own.decimals == shown.decimals)
            if own.digits < ALL_DIGITS - 1 and not own.widened and (alike or own.decimals >= ENOUGH_DIGITS):
                places = own.at_least(min(shown.digits, ENOUGH_DIGITS)).printing(printed)
                rounding = np.fmax(rounding, np.where(inexact, places, 0.0))
        if rounding.any():
            self._coarseness = max(self._coarseness, float(rounding.max() / abs(losses[inexact]).max()))
        return rounding

    def _moves(self, size: Array) -> Array:
        """For each round and row, an error of about `size`, at random and a little to one side.

        The last two rows always move by all of it, opposite ways, so that one crosses any threshold within reach.
        """
        shape = (len(size), ROWS, *size.shape[1:])
        if not size.any():
            return np.zeros(shape)
        moves = self._generator.standard_normal(shape) + self._leaning(shape[1:]) / 4
        moves[:, 0] = 0
        moves[:, -1] = np.copysign(1.01, moves[:, -1])
        moves[:, -2] = -moves[:, -1]
        return size[:, None] * moves

    def _disturbed(self, learner: Learner, name: str, array: Array) -> Array:
        """The state as a period's roundings might leave it."""
        if array.dtype != float:
            return array
        roundoff = self.precision.roundoff
        noise = self._generator.normal(0, roundoff * (2 if self.precision.narrow else 16), array.shape)
        if self._repetition:
            noise += self._leaning(array.shape) * (roundoff * self._period * self._repetition / 6)
        noise[0] = 0
        return learner.rounded(name, array, noise)

    def _leaning(self, shape: tuple[int, ...]) -> Array:
        if shape not in self._leanings:
            if len(self._leanings) > 16:  # the state of one learner grows every round
                self._leanings.clear()
            self._leanings[shape] = np.random.default_rng(1).uniform(-1, 1, shape)
        return self._leanings[shape]


def _spread(played: Array) -> Array:
    """How far the furthest shadow is from row 0, in each round and arm."""
    return np.fmax.reduce(np.abs(played - played[:, :1]), axis=1)


def _solving_error(fresh: Learner, precision: Precision) -> float:
    """The relative error of solving one step, which is large for a regularizer with large, cancelling slopes."""
    if not precision.narrow or not fresh.steps():
        return precision.relative
    step = next(fresh.steps()[0].rows())
    truth = fresh.engine(step).p
    allowed = step_tolerance(step, truth, precision)
    return max(precision.relative, float(allowed.max() / max(np.abs(truth).max(), 1 / step.arms)))
