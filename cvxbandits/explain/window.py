"""The steps or rounds around a first mismatch, each with its residual."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import Comparison
from cvxbandits.check.steps import Answer
from cvxbandits.check.traces import Refuted
from cvxbandits.errors import CvxbanditsError
from cvxbandits.explain.residual import Conditions, allowance, is_readable, stacked
from cvxbandits.formats.traces import Trace
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import combined
from cvxbandits.rounds import Round
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

BEFORE, MOST_ROUNDS = 200, 1000  # rounds that are read before the first mismatch, and in all
MOST_NUMBERS = 1_000_000  # rows × arms
CLEAR = 30  # times the tolerance; a smaller error fits almost any account that has a number to fit


class Window(NamedTuple):
    """One row per step or round, at `positions`. `failing` marks the mismatches, and an entry may be off by `allowed`.

    It is `clear` if some error is far above the tolerance. `steps` and `conditions` are missing if the learner does not
    play the answer to one step. `updates` reads each row as a step from the one before, whose costs are the losses or
    the estimate of its round in `sources`. `rates` and `shares` are the declared rate and exploration.
    """

    unit: str
    positions: Array
    failing: Array
    comparison: Comparison
    allowed: Array
    clear: bool
    steps: Sequence[Step] = ()
    conditions: Conditions | None = None
    updates: Conditions | None = None
    sources: Sequence[Round] = ()
    rates: Any = 1.0
    shares: Any = 0.0

    @property
    def first(self) -> int:
        return int(self.failing.argmax())


def of_steps(answers: Sequence[Answer]) -> Window | None:
    most = MOST_NUMBERS // max(each.step.arms for each in answers)
    positions, steps, comparisons, roundings, failing = zip(*answers[:most], strict=True)
    if not (all(map(is_readable, steps)) and any(failing)):
        return None
    steep = [step.penalty.steep(step.arms) for step in steps]
    conditions = Conditions.along(
        steps, [each.given for each in comparisons], map(allowance, comparisons, roundings, steep)
    )
    comparison = Comparison(*map(stacked, zip(*comparisons, strict=True)))
    clear = any(each.excess.max() > CLEAR for each in comparisons)
    updates = _with_costs(conditions, stacked(step.losses for step in steps))
    return Window(
        "step",
        np.array(positions),
        np.array(failing),
        comparison,
        conditions.allowed,
        clear,
        steps,
        conditions,
        updates,
    )


def of_rounds(refuted: Refuted) -> Window:
    (_, run, judged), blocks = refuted, refuted.judged.around
    length, start = max(min(MOST_ROUNDS, MOST_NUMBERS // run.learner.arms), 4), blocks[0].first
    first = max(judged.report.mismatches[0].position - min(BEFORE, length // 2), start)
    kept, columns = slice(first - start, first - start + length), zip(*(x.comparison for x in blocks), strict=True)
    comparison = Comparison(*(np.concatenate(column)[kept] for column in columns))
    failing, opened = np.concatenate([block.faults for block in blocks])[kept] > 0, run.opened()
    steep = all(step.penalty.steep(step.arms).all() for step in opened.steps()) and not opened.hooks.subtracts
    allowed, positions = allowance(comparison, judged.rounding, steep), first + np.arange(len(failing))
    window = Window("round", positions, failing, comparison, allowed, judged.excess > CLEAR)
    if _plays_one_step(opened, run.extras):
        with suppress(CvxbanditsError):  # the logged numbers may have broken down
            return _followed(window, run, isinstance(opened, FollowTheLeader))
    return window


def _plays_one_step(learner: Any, extras: set[str]) -> bool:
    """Does the logged p show the answer to one step? Not where arms sleep, or only propensities are logged."""
    if not isinstance(learner, FollowTheLeader | MirrorDescent) or extras & {"awake", "propensity"}:
        return False
    if isinstance(learner, MirrorDescent):
        owner = next(kind for kind in type(learner).__mro__ if "shared" in vars(kind))
        if "unshared" not in vars(owner) or extras & {"hint", "delay"}:
            return False
    return len(steps := learner.steps()) == 1 and is_readable(steps[0])


def _followed(window: Window, run: Trace, is_ftrl: bool) -> Window:
    """The window with its steps and residuals.

    The learner is made to answer each step with the logged point, so that each round is read alone.
    """
    rows, source, right = list[Any](), None, np.zeros(run.learner.arms)
    learner: Any = run.started(run.learner.copy(lambda _: Solution(point)))
    for each in (each for rounds in run.chunks(window.positions[-1] - run.offset) for each in rounds.each()):
        learner._know(each.known)
        point = learner._unmixed(each.p)
        if not is_ftrl and learner.steps_taken:
            point = learner.unshared(point)
        if each.t + run.offset >= window.positions[0]:
            (step,), rate = learner.steps(), learner.current_rate() if is_ftrl else learner.pending_rate
            if is_ftrl and learner.fixed is not None and step.fixed is None:  # FTRL has added the two up
                scaled = combined(step.regularizer.terms[: -len(learner.fixed.terms)])
                step = step.replaced(regularizer=scaled, fixed=learner.fixed)
            share = np.max((learner.current_exploration() or [0])[0])
            rows.append((step, source, point, right, learner.total if is_ftrl else step.losses, np.mean(rate), share))
        estimator, source = learner.estimator.given(each.known), each
        right = estimator.estimate(each.losses, each.arm, each.drawn_from(learner), learner.round)
        each.replay(learner)
    steps, sources, *numbers = zip(*rows, strict=True)
    points, rights, fed, rates, shares = map(np.array, numbers)
    conditions = Conditions.along(steps, points, window.allowed / np.maximum(1 - shares, 1e-9)[:, None])
    earlier = conditions.rows(np.maximum(np.arange(len(steps)) - 1, 0))
    slack = conditions.slack + 2 * np.nan_to_num(earlier.slack)  # the point before was rounded too
    updates = _with_costs(conditions._replace(slack=slack), rights)
    if is_ftrl:  # its residuals add up, and a bound hides what came before
        free, fed = updates.free & earlier.free, np.diff(fed, axis=0, prepend=fed[:1])
        neither = np.zeros_like(free)
        updates = updates._replace(anchor=updates.anchor + earlier.residual, free=free, floored=neither, capped=neither)
    else:
        conditions = conditions._replace(slack=slack)
    updates = updates._replace(free=updates.free & (np.arange(len(steps)) > 0)[:, None])
    direct = (abs(fed - rights) <= slack)[updates.free].all()  # or else it does more than hand the estimate to its step
    return window._replace(
        steps=steps,
        conditions=conditions,
        updates=updates if direct else None,
        sources=sources,
        rates=rates,
        shares=shares,
    )


def _with_costs(conditions: Conditions, costs: Array) -> Conditions:
    """The same residual, with all but these costs counted as a part of where the step starts."""
    return conditions._replace(costs=costs, anchor=conditions.anchor - (conditions.costs - costs))
