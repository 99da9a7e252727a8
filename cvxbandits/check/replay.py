"""Replay one run of a trace: the true distribution of each round, and how far correct code could be from it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from cvxbandits.check import sampling
from cvxbandits.check.comparison import CAUSES, MOST_ERROR, Comparison, faults, infeasibilities
from cvxbandits.check.copies import Change, Copies
from cvxbandits.check.steps import second_opinion
from cvxbandits.check.tolerance import Rounding, Shown
from cvxbandits.check.truth import ABSOLUTE_SLACK, EnclosingEngine, ExactReplay, Solved
from cvxbandits.check.verdict import Block
from cvxbandits.engines import solve
from cvxbandits.errors import ProofError
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.users import has_users_arithmetic
from cvxbandits.precision import Precision
from cvxbandits.problem.step import SIMPLEX
from cvxbandits.rounds import Rounds
from cvxbandits.validation import Array

EXACT = 200  # rounds; up to here, proving every last bit takes no time that anyone would notice
SUM_PER_ROUND = 8  # a margin: the roundings that a sum which is never divided out may gather in each round


def unchanged(learner: Learner) -> Learner:
    return learner


class Run:
    """A run as the judge's subject. With a `change` to its learner it is a mere candidate, and gets no proofs."""

    unit = "round"

    def __init__(self, trace: Trace, change: Change | None = None) -> None:
        self.trace, self.learner, self.proving = trace, trace.learner, change is None
        self.change = change or unchanged
        self.count, self.offset, self.first_arm = trace.rounds, trace.offset, trace.first_arm
        self.of_sets = self.learner.feedback == "semi-bandit"
        self.solved: dict[int, Solved] = {}  # the steps of each round that was confirmed to be wrong

    def shown(self, rows: int | None = None) -> Shown:
        columns = {"p": Precision(), "losses": Precision()}
        for rounds in self.trace.chunks(rows):
            written = {"p": rounds.p, "losses": self.trace.as_written(rounds.losses), **rounds.extras}
            for name, values in written.items():
                columns[name] = columns.get(name, Precision()).including(values.astype(float))
        columns.pop("delay", None)
        return Shown({"p": columns.pop("p")}, columns)

    def replay(self, rounding: Rounding) -> Iterator[Block]:
        """The rounds beside the truth. If an arm cannot have been drawn, that round is the last."""
        if not self.count:
            return
        with np.errstate(all="ignore"):
            replay = _Replay(self, rounding)
        for rounds in self.trace.chunks():
            with np.errstate(all="ignore"):
                block, impossible = replay.block(rounds)
            yield block
            if impossible:
                return


class _Replay:
    """One pass through a run at one rounding, a block at a time.

    The first faulty round, and all that it depends on, are proved to their last bit. After it nothing is proved.
    So is every round of a short run. In a long one, rounds that match are proved many at once, to 11 digits.
    """

    def __init__(self, run: Run, rounding: Rounding) -> None:
        self.run, self.trace, self.rounding, self.proving = run, run.trace, rounding, run.proving
        self.engine = EnclosingEngine(run.proving and run.count > EXACT and not has_users_arithmetic(run.learner))
        self.copies = Copies(run.trace, run.change, rounding, self.engine)
        # The tolerance of a small entry is then absolute too, unless sleep may divide it by a sum as small.
        if self.copies.subtracts and "awake" not in run.trace.extras:
            self.engine.slack = ABSOLUTE_SLACK
        self._exact = ExactReplay(run.trace)
        self._truth_error = 0.0  # relative; what enclosures and the learner's own rounding leave open
        self._start = run.trace.opened(run.change)
        self._still: Array | None = None
        self._had_a_loss = self._had_large_losses = False

    def block(self, rounds: Rounds) -> tuple[Block, bool]:
        """These rounds beside the truth, and whether they end on an arm that cannot have been drawn."""
        copies, least = self.copies, self.run.learner._least_chance
        copies.expect(rounds, self.trace.as_written(rounds.losses))
        rows, impossible = [], False
        for k, each in enumerate(rounds.each()):
            rows.append(copies.play(k, each))
            drawn_from = each.drawn_from(copies.batch, rows[-1][0])
            chance = 1.0 if drawn_from is None else drawn_from[each.arm]
            if impossible := not (chance if rounds.arms.ndim == 1 else np.min(chance, initial=1)) > least:
                break
            copies.advance(k, each, drawn_from)
        rounds, played = rounds.between(rounds.first, rounds.first + len(rows) - 1), np.array(rows)
        comparison, found = self._judged(rounds, played[:, 0].copy(), played)
        solved: list[Solved] = []
        if self.proving:
            comparison, found = self._proved(rounds, comparison, found, played, solved)
            self.proving = not found.any()
        if impossible and not found[-1]:
            found[-1] = CAUSES.index(sampling.CAUSE)
        offset, confirm = self.run.offset, partial(self._confirm, rounds, comparison.given, solved)
        still, tie = self._unmoved(rounds, comparison.truth), copies.tie and copies.tie + offset
        block = Block(rounds.first + offset, comparison, found, still, confirm, rounds.drawn, self._truth_error, tie)
        return block, impossible

    def _judged(self, rounds: Rounds, truth: Array, played: Array) -> tuple[Comparison, Array]:
        given = rounds.completed(truth)
        comparison = self.rounding.compare("p", given, truth, *self.copies.measured(rounds.first, given, truth, played))
        self._had_large_losses |= self.copies.large
        sum_error = None if rounds.propensities else self._sum_error(rounds, comparison)
        return comparison, faults(comparison, self.run.learner.domain, sum_error)

    def _sum_error(self, rounds: Rounds, comparison: Comparison) -> Array:
        """How far each entry may put the sum off. Adding up rounds once for each arm."""
        rounding, given, arms = self.rounding, comparison.given, comparison.given.shape[1]
        share = rounding.arithmetic.roundoff * (arms + SUM_PER_ROUND * self.copies.batch.round)
        if self._had_large_losses:  # they blur the multiplier that sets the sum
            share = share + arms * comparison.widths[:, None]
        share = np.minimum(share, MOST_ERROR)
        if "advice" in rounds.extras:  # the sum is only as good as that of the advice
            printing = rounding.error("advice", rounds.extras["advice"]).sum(-1).max()
            share = share + abs(comparison.truth.sum(axis=1, keepdims=True) - 1) + printing
        return rounding.one_step("p", given) + share * abs(given)

    def _proved(
        self, rounds: Rounds, comparison: Comparison, found: Array, played: Array, solved: list[Solved]
    ) -> tuple[Comparison, Array]:
        """The same with a proof. Steps that are proved to their last bit go into `solved`."""
        truth, engine, drift = comparison.truth, self.engine, self.copies.drift(rounds.first, played)
        slack = engine.slack * abs(truth).max(axis=1, keepdims=True) if engine.active else 0.0
        settled = not found.any() and engine.settle()
        self._truth_error = max(self._truth_error, engine.error + float(comparison.visible(drift + slack).max()))
        if settled:
            return comparison, found
        engine.active = False
        ends = [len(truth)]
        if found[:-1].any():  # if the first fault stands once it is proved, the later rounds need no proof
            ends.insert(0, int(np.flatnonzero(found)[0]) + 1)
        for end in ends:
            for k in range(len(solved), end):
                truth[k], steps = self._exact.round(rounds.first + k)
                solved.append(steps)
            comparison, found = self._judged(rounds, truth, played)
            if found[:end].any():
                break
        return comparison, found

    def _unmoved(self, rounds: Rounds, truth: Array) -> Array:
        """What a learner that never moves would play: the first point, among the arms that are awake.

        While every loss has been 0, there was nothing to learn, and the truth stands in.
        """
        if self._still is None:
            self._start._know({key: value for key, value in next(rounds.each()).known.items() if key != "awake"})
            self._still = self._start._current()
        self._had_a_loss |= bool(np.nan_to_num(rounds.losses).any())
        still = self._still * rounds.extras.get("awake", 1)
        if "awake" in rounds.extras:
            still = still / still.sum(axis=1, keepdims=True)
        logged = rounds.drawn if rounds.propensities else True
        return np.where(logged & self._had_a_loss, still, truth)

    def _confirm(self, rounds: Rounds, given: Array, solved: list[Solved], index: int) -> tuple[str, ...]:
        """The whole oracle solves the round's steps again, and the verifier checks that."""
        steps = self.run.solved[rounds.first + index] = solved[index] if index < len(solved) else []
        for step, solution in steps:
            truth = solve(step).p
            if not np.allclose(truth, solution.p, rtol=3e-16, atol=5e-324):  # a tie may round either way
                raise ProofError("the conic route and the replay disagree, which is a fault in cvxbandits")
            second_opinion(step, truth)
        if rounds.propensities:
            return (f"Only arm {rounds.arms[index] + self.run.first_arm} was logged.",)
        domain = SIMPLEX if "awake" in rounds.extras else self.run.learner.domain  # a sleeper has no floor
        return infeasibilities(given[index], domain, self.rounding.one_step("p", given[index]), self.run.first_arm)
