"""Fit a candidate's numbers to the first rounds of a trace, by replaying it, within a bound on the work."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.report import Report
from cvxbandits.check.tolerance import Rounding
from cvxbandits.errors import CvxbanditsError
from cvxbandits.fast import solve as fast_engine
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.records import Path, value_at, with_value
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.precision import TINY
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

SIGNED = ("power", "baseline", "lower", "upper")  # the other numbers are positive, and are fitted by their logarithms
SCAN = 3.0 ** np.arange(-5, 5)  # from 1/243 to 81 times a start
DIFFERENCE = 1.5e-8  # the square root of a double's precision, which balances rounding against curvature
LONGEST = 3.0  # the first step; the numbers are logarithms or exponents, so 1 is a large change
SHORTEST = 1e-7  # of the way so far; the method squares the error, so a step this short leaves only rounding
STUCK = 0.02  # a step that removes a smaller share of the squared misfit is the last
FAR = 1e3  # the misfit of a learner that cannot be made, or cannot play the rounds
DOUBLES, LOOSEST = 1e-14, 1e-9  # the noise of a program in doubles, and the most that its root-finding may add
SLACK = 30  # importance weights and long sums raise the noise above that of the printing
SMALL = 1e-3  # of the largest entry; the error of a smaller one is measured against this
STRIDE = 8  # rounds between two looks at a bound, since a look takes as long as a round


class OutOfWork(Exception):
    """The search has done all the work that it may."""


class Work:
    """Counts work in rounds of a small learner, so that a search ends at the same place on every machine."""

    MAKING = 15  # the cost of a new learner
    ORACLE = 1000  # of a step that the oracle solves
    NUMBERS = 150  # so many numbers cost as much as one round

    def __init__(self, budget: float, spent: Callable[[int], Any] = int) -> None:
        self.left, self._spent = budget, spent

    def spend(self, amount: float) -> None:
        if amount > self.left:
            raise OutOfWork
        self.left -= amount
        self._spent(round(amount))

    def engine(self, step: Step) -> Solution:
        """The fast engine, charging for the oracle, and for the linear algebra of terms that couple the arms."""
        if not step.is_coordinatewise:
            self.spend(3 + step.losses.size * step.arms / 20)
        if (solution := fast_engine(step)).certified:
            self.spend(self.ORACLE + 20 * step.losses.size)
        return solution


class Sample:
    """The first rounds of a run, in memory. `noise` is the misfit that rounding leaves in an entry."""

    def __init__(self, run: Trace, rounding: Rounding, work: Work) -> None:
        self.run, self.work, chunks = run, work, list(run.chunks())
        self.rounds = [each for chunk in chunks for each in chunk.each()]
        self.p, self._propensities = np.concatenate([chunk.p for chunk in chunks]), chunks[0].propensities
        size, printing = np.nan_to_num(abs(self.p), posinf=0.0), rounding.error("p", self.p)
        largest = np.maximum(size.max(axis=1, keepdims=True), SMALL * size.max()) + TINY
        printed = float(np.median(printing.max(axis=1, keepdims=True) / largest))
        seen = np.nan_to_num(run.as_written(chunks[0].losses))  # the rounding of the losses reaches p too
        losses = np.median(rounding.error("losses", seen)) + rounding.arithmetic.roundoff * max(abs(seen).max(), 2)
        self.noise = max(printed, float(losses), DOUBLES)
        self.explained = max(SLACK * self.noise, LOOSEST)  # a misfit below this may be rounding
        self.blur = np.maximum(SMALL * largest, printing / self.noise)
        self._measured = np.arcsinh(self.p / self.blur)
        self._moved = np.cumsum(np.append(False, (self.p[1:] != self.p[:-1]).any(axis=1)))

    def after_moves(self, moves: int) -> int:
        """The number of rounds that it takes for p to change so often."""
        return min(int(np.searchsorted(self._moved, moves)) + 1, len(self.p))

    def misfit(self, make: Callable[[], Learner], last: int, bound: float = np.inf) -> Array:
        """For each entry up to round `last`, about its relative error, or for a large error its logarithm.

        The replay stops soon after an error above the `bound`. Rounds that were not played are `FAR` off.
        """
        points, played, numbers = np.full(self.p[:last].shape, np.nan), 0, 0
        with suppress(CvxbanditsError, ArithmeticError):
            learner = self.run.started(make())
            for index, each in enumerate(self.rounds[:last]):
                if index:
                    self.rounds[index - 1].replay(learner)
                points[index], played = each.truth(learner), index + 1
                looks = bound < np.inf and (index < STRIDE or index % STRIDE == 0)
                if looks and not abs(self._errors(points[index], index)).max() <= bound:
                    break
            states = (getattr(part, name) for part in learner._walk() for name in part.state)
            numbers = sum(Work.NUMBERS // 2 + state.size for state in states if isinstance(state, np.ndarray))
        self.work.spend(Work.MAKING + played * (1 + numbers / Work.NUMBERS))
        errors = self._errors(points, slice(last))
        return np.where(np.isfinite(errors), errors, FAR)

    def _errors(self, points: Array, rows: int | slice) -> Array:
        errors = np.arcsinh(points / self.blur[rows]) - self._measured[rows]
        return np.where(np.isnan(self.p[rows]), 0.0, errors) if self._propensities else errors


def size_of(residuals: Array) -> float:
    return float(np.sqrt(np.mean(residuals * residuals)))


def _least_squares(residuals: Callable[[Array], Array], count: int, noise: float) -> tuple[Array, Array, Array]:
    """SciPy's least squares, for a search in which almost every model is wrong. Misfits below `noise` are all good.

    It returns the `count` numbers, from 0, their residuals, and how far each can move, the others following, before the
    misfit doubles in square.
    """
    if not len(start := np.zeros(count)):
        return start, residuals(start), start
    from scipy import optimize  # slow to load, and a match has no use for it

    @lru_cache(1)  # a Jacobian is asked for at the last point
    def errors(*move: float) -> Array:
        return residuals(np.array(move)) / noise

    def jacobian(move: Array) -> Array:
        here = errors(*move)
        return np.array([errors(*moved) - here for moved in move + DIFFERENCE * np.eye(count)]).T / DIFFERENCE

    options = {"x_scale": LONGEST, "ftol": STUCK, "xtol": SHORTEST, "max_nfev": 30}
    found = optimize.least_squares(lambda move: errors(*move), start, jacobian, **options)
    padded = np.vstack([found.jac, np.zeros((count, count))])  # there may be fewer residuals than numbers
    _, singular, directions = np.linalg.svd(padded, full_matrices=False)
    spread = np.linalg.norm(directions / np.maximum(singular, 1e-100)[:, None], axis=0)
    return found.x, noise * found.fun, spread * max(size_of(found.fun), 1) * np.sqrt(len(found.fun))


class Candidate(NamedTuple):
    """A program that may have written the `sample`: a first line, or a fault of the declared learner.

    `make` builds it from its `header`, and `check` judges the whole trace by it. The numbers at the paths in `free` are
    fitted. Once they are, up to round `last`, it has `residuals`, and `reach` says how far each of them could be moved.
    """

    sample: Sample
    make: Callable[[Record], Learner]
    check: Callable[[Record], Report]
    header: Record
    free: tuple[Path, ...] = ()
    last: int = 0
    residuals: Array = np.array(FAR)
    reach: dict[Path, float] = {}  # noqa: RUF012

    @property
    def misfit(self) -> float:
        return size_of(self.residuals)

    def errors(self, last: int, bound: float = np.inf) -> Array:
        return self.sample.misfit(lambda: self.make(self.header), last, bound)

    def holds(self, last: int, bound: float) -> bool:
        return bool(abs(self.errors(last, bound)).max() <= bound)

    def having(self, path: Path, value: Any) -> Candidate:
        return self._replace(header=with_value(self.header, path, value))

    def scanned(self, path: Path, last: int) -> list[Candidate]:
        """With one positive number at its best orders of magnitude, the best first."""
        trials = [self.having(path, value_at(self.header, path) * factor) for factor in SCAN.tolist()]
        sizes = np.array([np.inf, *(size_of(trial.errors(last)) for trial in trials), np.inf])
        dips = np.flatnonzero((sizes[1:-1] <= sizes[:-2]) & (sizes[1:-1] <= sizes[2:]))
        return [trials[k] for k in sorted(dips, key=lambda k: (sizes[k + 1], abs(np.log(SCAN[k]))))]

    def fitted(self, last: int) -> Candidate:
        """The candidate with its free numbers fitted to the rounds up to `last`."""
        start = np.array([value_at(self.header, path) for path in self.free])
        signed = np.array([path[-1] in SIGNED for path in self.free], bool) | (start == 0)

        def values(x: Array) -> Array:
            return np.where(signed, start + x, start * np.exp(np.clip(x, -200, 200)))

        def moved(x: Array) -> Candidate:
            candidate = self
            for path, value in zip(self.free, values(x).tolist(), strict=True):
                candidate = candidate.having(path, value)
            return candidate

        x, residuals, reach = _least_squares(lambda x: moved(x).errors(last).ravel(), len(start), self.sample.noise)
        reaches = dict(zip(self.free, reach * np.where(signed, 1.0, abs(values(x))), strict=True))
        return moved(x)._replace(last=last, residuals=residuals.reshape(-1, self.sample.p.shape[1]), reach=reaches)
