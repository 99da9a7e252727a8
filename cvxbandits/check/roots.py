"""Recognise faults in solving for the multiplier.

With one Tsallis or log-barrier term, a correct answer has p_i = (w/(|a|(c_i − λ)))^(1/|a|), where a = q − 1,
for the λ below every cost c_i that makes the sum 1. These faults keep that form and get λ wrong.

Such a curve, divided by its sum, is also the right answer at another learning rate. The two are told apart
over time: a schedule of rates is smooth, and the error of a root follows the losses.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cvxbandits.check.replay import Replay
from cvxbandits.check.report import Diagnosis
from cvxbandits.errors import CvxbanditsError
from cvxbandits.formats.traces import Trace
from cvxbandits.precision import Precision
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import LogBarrier, Tsallis
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

LOOSE = 0.02  # the largest error of the sum that still looks like an attempt to solve for λ
EARLY, RATES_KEPT = 20, 300  # rounds


def root_faults(trace: Trace, precision: Precision, first_bad: int) -> Iterator[Diagnosis]:
    forms = _Forms()
    learner = trace.learner.copy(forms.follow)
    try:
        for rounds, (_, truth, tolerance, _), *_ in Replay(trace, precision, proving=False).run(trace.chunks()):
            points = learner.unmixed(rounds.p)
            allowed = (2 * tolerance / truth + 4 * precision.printing(rounds.p) / np.abs(rounds.p)) * rounds.p / points
            for each, point, tolerance in zip(rounds.each(), points, allowed, strict=True):
                forms.p, forms.tolerance, forms.faulty = point, tolerance, each.t >= first_bad
                each.replay(learner)
    except _Unexplained:
        return
    if forms.followed and (diagnosis := _named(forms, first_bad)):
        yield diagnosis


def _named(forms: _Forms, first_bad: int) -> Diagnosis | None:
    if forms.shortcuts.any():
        return Diagnosis("divide-by-sum", "dividing by the sum in place of solving for the multiplier")
    if forms.wrong_root:
        return Diagnosis("wrong-root", "the wrong root: the multiplier found lies past the smallest cost")
    if not forms.unnormalised:
        if len(forms.p) == 2 and (first_bad > EARLY or forms.worst_sum > LOOSE):  # two arms fit some rate always
            return None
        smooth, rough = _course(np.array(forms.rates))
        if smooth and len(forms.p) > 2:
            return Diagnosis("rate-schedule", "a learning rate that follows another schedule")
        if not rough:
            return None
        if forms.worst_sum > LOOSE:
            return Diagnosis("divide-by-sum", "dividing by the sum after a poor guess at the multiplier")
    description = f"a loose root tolerance: the multiplier leaves the sum off by up to {forms.worst_sum:.1e}"
    return Diagnosis("loose-root", description, forms.worst_sum) if 0 < forms.worst_sum <= LOOSE else None


def _course(rates: Array) -> tuple[bool, bool]:
    """Whether the logarithms of the implied factors on the rate, each with its noise, are plainly smooth or rough."""
    if len(rates) < EARLY:
        return False, True
    logs, noise = rates[EARLY // 2 :, 0], np.median(rates[:, 1])  # a power of t bends in the first rounds
    slope, bend = (np.quantile(np.abs(np.diff(logs, order)), 0.98) for order in (1, 2))
    rough = bool(bend > max(slope / 4, noise / 8))
    return not rough and bool(np.median(np.abs(logs)) > noise), rough


class _Unexplained(CvxbanditsError):
    pass


class _Forms:
    """An engine that answers each step with the recorded point `p`, and notes which forms that has."""

    def __init__(self) -> None:
        self.p = self.tolerance = np.empty(0)
        self.shortcuts = np.ones(5, dtype=bool)
        self.followed = self.faulty = self.wrong_root = self.unnormalised = False
        self.worst_sum = 0.0
        self.rates: list[tuple[float, float]] = []

    def follow(self, step: Step) -> Solution:
        term, p = step.regularizer, self.p
        plain = isinstance(step.domain, Simplex) and step.domain.plain
        if not (isinstance(term, Tsallis | LogBarrier) and plain and step.losses.shape == p.shape):
            raise _Unexplained
        self.followed = True  # a learner that takes no step has no multiplier
        previous = step.previous if step.log_previous is None else np.exp(step.log_previous)
        self.term, self.costs = term, step.losses if previous is None else step.losses - term.gradient(previous)
        if self.shortcuts.any():
            self.shortcuts &= [self._fits(guess / guess.sum()) for guess in self._shortcuts()]
        if self.faulty and not (self._on_curve() or self._rescaled(previous is None) or self.shortcuts.any()):
            raise _Unexplained
        return Solution(p)

    def _curve(self, multiplier: float) -> Array:
        a = self.term.q - 1
        return np.abs(a * (multiplier - self.costs) / self.term.weight) ** (1 / a)

    def _fits(self, candidate: Array) -> bool:
        return bool((np.abs(candidate / np.abs(self.p) - 1) <= self.tolerance.max()).all())

    def _shortcuts(self) -> list[Array]:
        """The curves at the multipliers that are used without solving: none, or those for a start of 1 or 1/K."""
        arms = len(self.p)
        fixed = np.array([np.mean(self.term.gradient(np.full(arms, start))) for start in (1.0, 1 / arms)])
        return [self._curve(guess) for guess in (0.0, *fixed, *(self.costs.min() + fixed))]

    def _on_curve(self) -> bool:
        """Whether p is the curve itself, at the wrong root or with the wrong sum."""
        size = np.abs(self.p)
        top, error = int(size.argmax()), float(abs(self.p.sum() - 1))
        slope, unnormalised = self.term.gradient(size)[top], bool(error > size @ self.tolerance / 8)
        for multiplier in (self.costs[top] + slope, self.costs[top] - slope):
            wrong_root = bool((self.costs < multiplier).any())
            if (wrong_root or unnormalised) and self._fits(self._curve(multiplier)):
                self.wrong_root |= wrong_root
                self.unnormalised |= unnormalised
                self.worst_sum = max(self.worst_sum, error)
                return True
        return False

    def _rescaled(self, has_rate: bool) -> bool:
        """Whether p is a curve divided by its sum s. The slopes are then scaled by s^a, which two arms reveal."""
        slopes, costs, noise = self.term.gradient(np.abs(self.p)), self.costs, self.tolerance.max()
        top, low, high = int(np.abs(self.p).argmax()), int(slopes.argmin()), int(slopes.argmax())
        spread = 1 - slopes[high] / slopes[low]
        scale = (costs[low] - costs[high]) / (slopes[high] - slopes[low]) if spread > noise else 1.0
        candidate = self._curve(costs[top] + scale * slopes[top])
        if not (scale > 0 and abs(self.p.sum() - 1) <= noise and self._fits(candidate / candidate.sum())):
            return False
        if abs(np.log(scale)) * spread > noise / 8:
            self.worst_sum = max(self.worst_sum, float(abs(candidate.sum() - 1)))
        if has_rate and spread > noise and len(self.rates) < RATES_KEPT:
            self.rates.append((np.log(scale), noise / spread))
        return True
