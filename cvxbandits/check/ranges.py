"""Recognise weights that have left the range of the floating-point numbers."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from cvxbandits.check.comparison import AnswerComparison
from cvxbandits.check.replay import Replay
from cvxbandits.check.report import Diagnosis
from cvxbandits.engines import quick_engine
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.precision import Precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Shannon
from cvxbandits.solution import Solution
from cvxbandits.validation import Array


def range_faults(trace: Trace, precision: Precision, first_bad: int) -> Iterator[Diagnosis]:
    """Overflow: all is right until the numbers break, and either they stay broken or it
    happens just as weights that are never normalised would reach the largest number.

    Underflow: every error comes after some weights became too small for their type, one of which was
    then recorded as 0, and the other arms keep their true proportions.
    """
    learner, steps = trace.learner, trace.learner.copy(quick_engine).steps()
    if steps and not any(type(step.regularizer) is Shannon for step in steps):
        return  # only exponential weights grow or shrink so fast
    weights = _RawWeights(learner.arms) if len(steps) == 1 else None
    replay = Replay(trace, precision, False, None if weights is None else lambda twin: twin.copy(weights.watch))
    share = np.max((learner.current_exploration() or [0])[0])
    largest = np.log(precision.arithmetic.largest)
    sunk: Array = np.zeros(learner.arms, dtype=bool)
    overflow, underflow, vanished, at_limit = first_bad > 10, True, False, False
    for rounds, comparison, faults, *_ in replay.run(chain(trace.chunks(first_bad), trace.chunks(first=first_bad + 1))):
        given, bad = comparison.given, faults > 0
        logs, highest, reach = (np.log(comparison.truth), None, None) if weights is None else weights.take()
        if 0 <= (index := first_bad - rounds.first) < len(bad):
            # 0/0 spoils every entry, and ∞/∞ only some.
            underflow = bool(np.isnan(given[index]).all() or np.isfinite(given[index]).all())
            if highest is not None and reach is not None:
                overflow &= bool(reach[index] > 0.9 * largest)
                at_limit = 0.9 * largest < highest[index] < largest + 30
        broken = ~np.isfinite(given).all(axis=1) | ~(learner.unmixed(given) > 1e-6).any(axis=1)
        overflow &= at_limit or bool(np.asarray(broken)[bad].all())

        small = np.logical_or.accumulate((logs < np.log(precision.underflow)) & (logs > -np.inf), axis=0) | sunk
        sunk = small[-1]
        zero = ~(learner.unmixed(given) > precision.underflow + 4 * precision.roundoff * share)
        vanished |= bool((small & zero)[bad].any())
        underflow &= bool(_others_in_proportion(learner, comparison, small, precision)[bad].all())
        if not (overflow or underflow):
            return
    if underflow and vanished:
        yield Diagnosis("underflow", "underflow that never recovers: a weight became 0, and no factor brings it back")
    elif overflow:
        yield Diagnosis("overflow", "overflow: the weights are right until they pass the largest number of their type")


def _others_in_proportion(learner: Learner, comparison: AnswerComparison, small: Array, precision: Precision) -> Array:
    """For each round, whether some arms are small and the rest, if any, keep their true proportions."""
    given, truth = (learner.unmixed(p) * ~small for p in comparison[:2])
    given_mass, true_mass = given.sum(axis=1, keepdims=True), truth.sum(axis=1, keepdims=True)
    allowed = 4 * (comparison.tolerance * given_mass + precision.printing(given))
    kept = np.abs(given * true_mass - truth * given_mass) <= allowed
    return np.asarray(small.all(axis=1) | (small.any(axis=1) & kept.all(axis=1)))


class _RawWeights:
    """An engine for entropy steps that follows the logarithms of weights that are never normalised."""

    def __init__(self, arms: int) -> None:
        self._raw, self._steps = np.zeros(arms), 0
        self._noted: list[tuple[Array, float, float]] = []

    def watch(self, step: Step) -> Solution:
        solution, weight = quick_engine(step), step.regularizer.terms[0].weight
        self._raw, self._steps = self._raw * step.is_mirror - (step.losses / weight)[0], self._steps + 1
        lowest = np.fmin(solution.log_p[0], 0.0 if step.is_mirror else self._raw)
        self._noted.append((lowest, self._raw.max(), np.abs(self._raw).max() + self._steps / np.min(weight)))
        return solution

    def take(self) -> list[Array]:
        """For the rounds since the last call: how small each weight might be, the largest, and how large one might be.

        Code that works with rewards, or subtracts the worst loss, has larger weights than these.
        """
        noted, self._noted = self._noted, []
        return [np.array(column) for column in zip(*noted, strict=True)]
