"""Replay a trace: the true distribution of each round, and how far correct code could be from it."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR, AnswerComparison, compared, faults
from cvxbandits.check.rows import RowByRow, is_users_own
from cvxbandits.check.shadows import LARGE, ROWS, Shadows
from cvxbandits.check.truth import ENCLOSED, SLACK, EnclosingEngine, ExactReplay, Solved
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.precision import Precision
from cvxbandits.rounds import Rounds
from cvxbandits.validation import Array

Change = Callable[[Learner], Learner]


class Replayed(NamedTuple):
    """Rounds with their comparison. If an arm cannot have been drawn, that round is the last of the replay."""

    rounds: Rounds
    comparison: AnswerComparison
    faults: Array  # for each round, an index into `comparison.CAUSES`
    solved: list[Solved]  # the steps of the first rounds, up to a fault at least, proved to their last bit
    impossible: bool


class Replay:
    """Without `proving`, which may be switched off at any time, the truth is the fast engine's.

    With it, a faulty round and all that it depends on are proved to their last bit. So is every round if `exactly` is
    set, and otherwise only where an enclosure leaves the verdict open.
    """

    def __init__(
        self,
        trace: Trace,
        precision: Precision,
        proving: bool,
        change: Change | None = None,
        tolerance: float | None = None,
        exactly: bool = False,
    ) -> None:
        self.precision, self.proving, self.tolerance = precision, proving, tolerance
        self.truth_error = 0.0  # relative; what enclosures and the learner's own rounding leave open
        self._trace, self._change, self._large = trace, change, False
        self._users_own = is_users_own(trace.learner)
        too_fine = tolerance is not None and tolerance < 100 * ENCLOSED
        self.engine = EnclosingEngine(proving and not (exactly or too_fine or self._users_own))
        self._exact = ExactReplay(trace)

    @cached_property
    def _shadows(self) -> Shadows:
        learner, change = self._trace.learner, self._change or (lambda same: same)
        if self._users_own:
            batch: Any = RowByRow([change(learner.copy(self.engine)) for _ in range(ROWS)])
        else:
            batch = change(learner.repeated(ROWS, engine=self.engine))
        shadows = Shadows(batch, self._trace.opened(), self.precision)
        # The tolerance of a small entry is then absolute too, unless sleep may divide it by a sum as small.
        if shadows.subtracts and self.tolerance is None and "awake" not in self._trace.extras:
            self.engine.slack = SLACK
        return shadows

    @property
    def tie_from(self) -> int | None:
        return self._shadows.tie_from

    def run(self, chunks: Iterator[Rounds]) -> Iterator[Replayed]:
        for rounds in chunks:
            with np.errstate(all="ignore"):
                replayed = self._replay(rounds)
            yield replayed
            if replayed.impossible:
                return

    def _replay(self, rounds: Rounds) -> Replayed:
        shadows, batch = self._shadows, self._shadows.batch
        shadows.expect(rounds)
        played, impossible = [], False
        for k, each in enumerate(rounds.each()):
            played.append(shadows.play(k, each))
            drawn_from = each.drawn_from(batch, played[-1][0])
            chance = 1.0 if drawn_from is None else drawn_from[each.arm]
            if impossible := not (chance if rounds.arms.ndim == 1 else np.min(chance, initial=1)) > batch.least_chance:
                break
            shadows.advance(k, each, drawn_from)
        kept, rows = rounds.between(rounds.first, rounds.first + len(played) - 1), np.array(played)
        replayed = Replayed(kept, *self._judged(kept, rows[:, 0].copy(), rows), [], impossible)
        return self._proved(replayed, rows) if self.proving else replayed

    def _proved(self, quick: Replayed, played: Array) -> Replayed:
        rounds, (given, truth, tolerance, _) = quick.rounds, quick.comparison
        drift = self._shadows.drift(rounds.first, played)
        slack = self.engine.active * self.engine.slack * abs(truth).max(axis=1, keepdims=True)
        errors = abs(given - truth) + ENCLOSED * abs(truth) + slack
        if self.engine.fed_back:  # only then do better answers lessen the drift
            errors += drift
        doubtful = (quick.faults > 0) | (errors > tolerance).any(axis=1)
        settled = not doubtful.any() and self.engine.settle()
        self.truth_error = max(
            self.truth_error, self.engine.error + float(quick.comparison.visible(drift + slack).max())
        )
        if settled:
            return quick
        self.engine.active = False
        solved: list[Solved] = []
        for end in [*np.flatnonzero(doubtful[:-1])[:1] + 1, len(truth)]:  # after a fault nothing needs a proof
            for k in range(len(solved), end):
                truth[k], steps = self._exact.round(rounds.first + k)
                solved.append(steps)
            comparison, faults = self._judged(rounds, truth, played)
            if faults[:end].any():
                break
        return Replayed(rounds, comparison, faults, solved, quick.impossible)

    def _judged(self, rounds: Rounds, truth: Array, played: Array) -> tuple[AnswerComparison, Array]:
        precision, batch, given = self.precision, self._shadows.batch, rounds.completed(truth)
        if self.tolerance is None:
            tolerance = self._shadows.tolerance(rounds.first, given, truth, played)
            comparison = compared(given, truth, tolerance, precision, self._shadows.largest(rounds.first, truth))
            sum_tolerance: Any = precision.relative + precision.roundoff * (batch.arms + 8 * batch.round)
            self._large |= bool((abs(rounds.losses) > LARGE).any())
            if self._large:  # they blur a multiplier, and with it a sum that is not divided out
                sum_tolerance += np.minimum(comparison.widths[:, None] * batch.arms, MOST_ERROR)
        else:
            comparison, sum_tolerance = AnswerComparison.within(self.tolerance, given, truth), self.tolerance
        if "advice" in rounds.extras:  # the sum is only as good as that of the advice
            sum_tolerance = sum_tolerance + abs(truth.sum(axis=1, keepdims=True) - 1)
        return comparison, faults(comparison, batch.domain, precision, None if rounds.propensities else sum_tolerance)
