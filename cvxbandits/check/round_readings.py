"""Take the readings of a trace. The learner is made to follow the recorded points, so that each round is read alone."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import AnswerComparison
from cvxbandits.check.optimality import Conditions, Mixtures, allowance, is_readable
from cvxbandits.check.readings import Readings
from cvxbandits.check.window import Window
from cvxbandits.engines import quick_engine
from cvxbandits.errors import CvxbanditsError
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.precision import Precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import combined
from cvxbandits.rounds import Round
from cvxbandits.solution import Solution
from cvxbandits.validation import Array


def read_rounds(trace: Trace, precision: Precision, window: Window) -> Readings | None:
    """Where arms sleep or only propensities are logged, p is not the learner's own point, and there are none."""
    if trace.extras & {"awake", "propensity"}:
        return None
    (comparison, failing), opened = window.rows(), trace.opened()
    steep = all(step.penalty.steep(step.arms).all() for step in opened.steps()) and not opened.subtracts
    follower = _Follower(trace.learner) if _plays_one_step(opened, trace.extras) else None
    explorer = None if opened.current_exploration() is None else _Explorer(trace.learner)
    readers: list[_Explorer | _Follower] = [reader for reader in (explorer, follower) if reader is not None]
    count = 0
    with suppress(CvxbanditsError):  # if the numbers break down, what came before still stands
        for rounds in trace.chunks(window.first + len(failing) - 1):
            for each in rounds.each():
                for reader in readers:
                    reader.follow(each, read=each.t >= window.first)
                count += each.t >= window.first
    if not failing[:count].any():
        return None
    comparison = AnswerComparison(*(column[:count] for column in comparison))
    shares, own, uniform = np.zeros(count), comparison.truth, np.full(comparison.truth.shape, 1 / opened.arms)
    if explorer is not None:
        shares, own, uniform = map(np.array, zip(*explorer.rows[:count], strict=True))
    readings = Readings(
        unit="round",
        positions=window.first + np.arange(count),
        failing=failing[:count],
        excess=float(comparison.excess.max()),
        mixtures=[Mixtures(comparison.given, own, uniform, allowance(comparison, precision, steep))],
        shares=shares,
    )
    return readings if follower is None else follower.added_to(readings)


class _Explorer:
    """The learner as declared. Each of its `rows` has the share of exploration, its own point, and how it explores."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner.copy(quick_engine)
        self.rows: list[tuple[float, Array, Array]] = []

    def follow(self, each: Round, read: bool) -> None:
        each.truth(self.learner)
        if read:
            (share, floor), own = self.learner.current_exploration() or (0, 1), self.learner.own_distribution()
            floor = floor + np.zeros(own.shape)
            self.rows.append((np.max(share), own, floor / (floor.sum() or 1)))
        each.replay(self.learner)


def _plays_one_step(learner: Learner, extras: set[str]) -> bool:
    if not isinstance(learner, FollowTheLeader | MirrorDescent) or len(steps := learner.steps()) != 1:
        return False
    if isinstance(learner, MirrorDescent) and (
        type(learner).shared is not MirrorDescent.shared or extras & {"hint", "delay"}
    ):
        return False
    return is_readable(steps[0]) and learner.own_distribution() is learner.solution.p


class _Row(NamedTuple):
    """A step with its recorded answer, and its true one if that is not the declared learner's own point.

    `estimate` is what the round before added for its drawn `arm`.
    """

    step: Step
    point: Array
    truth: Array | None
    rate: float
    estimate: float
    arm: int


class _Follower:
    """A learner whose engine answers each step with the recorded point, less the declared exploration."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner.copy(self._answer)
        self.rows: list[_Row] = []
        self._estimate = 0.0, -1
        self._strayed = False  # has it gone on from a recorded point, and so left the declared learner's path?

    def _answer(self, step: Step) -> Solution:
        self._step = step
        return Solution(self._point)

    def follow(self, each: Round, read: bool) -> None:
        learner = self.learner
        learner.know(each.known)
        self._point = each.p if learner.current_exploration() is None else learner.unmixed(each.p)
        learner.current()
        self._strayed |= isinstance(learner, MirrorDescent) or each.usable is not None
        if read:
            self._read(self._step)
        if learner.feedback == "bandit":
            p: Any = each.drawn_from(learner)
            estimate = learner.estimator.given(each.known).estimate(each.losses, each.arm, p, each.t)
            self._estimate = float(estimate[each.arm]), each.arm
        each.replay(learner)

    def _read(self, step: Step) -> None:
        learner, truth = self.learner, _answer_to(step) if self._strayed else None
        assert isinstance(learner, FollowTheLeader | MirrorDescent)
        if isinstance(learner, FollowTheLeader) and learner.fixed is not None and step.fixed is None:
            scaled = combined(step.regularizer.terms[: -len(learner.fixed.terms)])  # FTRL has added the two up
            step = step.replaced(regularizer=scaled, fixed=learner.fixed)
        pending = isinstance(learner, MirrorDescent) and learner.steps_taken
        rate = learner.pending_rate if pending else learner.current_rate()  # type: ignore[union-attr]
        self.rows.append(_Row(step, self._point, truth, rate if isinstance(rate, float) else np.nan, *self._estimate))

    def added_to(self, readings: Readings) -> Readings:
        learner, (mixture,), mirror = self.learner, readings.mixtures, isinstance(self.learner, MirrorDescent)
        steps, points, answers, *declared = zip(*self.rows[: len(readings.positions)], strict=True)
        rates, estimates, arms = map(np.array, declared)
        truth = [own if answer is None else answer for own, answer in zip(mixture.own, answers, strict=True)]
        allowed = mixture.allowed / np.maximum(1 - readings.shares, 1e-9)[:, None]
        conditions = Conditions.along(steps, points, truth, list(allowed))
        if mirror:  # the point that a step starts from was rounded too, and may have had the exploration mixed in
            before = np.nan_to_num(np.roll(conditions.slack, 1, axis=0))
            conditions = conditions._replace(slack=conditions.slack + 2 * before)
        direct = learner.feedback == "bandit" and learner.additions <= {"mixing", "prior"}  # one estimate per step
        return replace(
            readings,
            mixtures=[mixture, mixture._replace(own=conditions.truth)] if mirror else [mixture],
            steps=list(steps),
            conditions=conditions,
            rates=rates if np.isfinite(rates).all() and "eta" in learner.parameters else None,
            clock=readings.positions - mirror,
            estimates=(estimates, arms) if direct else None,
        )


def _answer_to(step: Step) -> Array:
    """NaN if the step starts from a recorded point at which its regularizer has no slope."""
    start = step.anchor(np.asarray) if step.is_mirror else np.ones(step.arms)
    usable = np.isfinite(start).all() and (start[step.penalty.steep(step.arms)] > 0).all()
    return quick_engine(step).p if usable else np.full(step.arms, np.nan)
