"""Name the known faults that explain a trace.

The readings show faults of the rate, the multiplier and the exploration. A fault in the estimate changes every later
round, so it is built into a copy of the learner, which then has to match every round as a correct learner would.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import takewhile

import numpy as np

from cvxbandits.check import causes
from cvxbandits.check.comparison import Mismatch
from cvxbandits.check.fitting import fit, size_of
from cvxbandits.check.mutants import Family, extremes, families, mutants, stale_probabilities
from cvxbandits.check.ranges import range_faults
from cvxbandits.check.readings import Readings
from cvxbandits.check.replay import Change, Replay, Replayed
from cvxbandits.check.report import Diagnosis
from cvxbandits.check.samples import SLACK, Sample, played
from cvxbandits.engines import quick_engine
from cvxbandits.errors import CvxbanditsError
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.precision import Precision
from cvxbandits.rounds import Rounds
from cvxbandits.validation import Array

FIRST_LOOK = 25  # rounds; most faults that are not the trace's fail within these
WINDOW = 60  # rounds after a mismatch that a fault's number is fitted to
EARLY = 300  # rounds; up to here a number that cannot be read is looked for on a grid
MOST_NUMBERS = 2_000_000  # rounds × arms that a fit keeps in memory
NEAR = 1e-2  # the largest misfit that is worth refining
NEARER = 0.9  # of the declared learner's misfit; a copy that is no nearer than this explains nothing
AMPLIFIED = 1e3  # the most that one large importance weight may multiply the rounding so far
INSIDE = 1e-3  # relative; a limit starts so far inside a number that it must have changed
BEYOND_GRID = 1e6  # a fitted number that ends so far outside its grid was on its way to 0 or infinity

Chunks = Callable[[int], Iterator[Rounds]]  # the rounds up to a given one


def diagnose(trace: Trace, precision: Precision, mismatch: Mismatch, readings: Readings | None) -> list[Diagnosis]:
    """The simplest explanations: those with no fitted number, or else with one, or else with one per round."""
    plain = not trace.extras and not trace.learner.additions  # the range of the weights is read from p alone
    trials = _Trials(trace, precision, mismatch)
    return (
        (list(range_faults(trace, precision, mismatch.position)) if plain else [])
        or list(trials.fixed())
        or list(trials.fitted(readings))
        or ([] if readings is None else causes.read_off(readings, precision.short))
    )


def faults_shown(trace: Trace, relative: float, absolute: float) -> list[str]:
    """The known faults that a correct trace would expose at these tolerances, however they are made."""
    learner, rounds = trace.opened(), [each for chunk in trace.chunks() for each in chunk.each()]
    changes = [(mutant.fault, mutant.change) for mutant in mutants(learner)]
    changes += [(each.fault, partial(each.change, 0.5)) for each in families(learner) if each.fault == "learning-rate"]

    def is_hidden(change: Change) -> bool:
        points = played(partial(_changed, trace, change), rounds)
        agree = (abs(p - each.p) <= relative * abs(each.p) + absolute for p, each in zip(points, rounds, strict=False))
        return sum(1 for _ in takewhile(np.all, agree)) == len(rounds)

    with np.errstate(all="ignore"):
        faults = {fault for fault, _ in changes}
        return sorted(fault for fault in faults if not any(is_hidden(how) for name, how in changes if name == fault))


def first_failure(trace: Trace, precision: Precision) -> int | None:
    """The first round that does not match, by a replay without proofs."""
    try:
        for replayed in _replays(trace, precision, None, trace.chunks):
            if (failure := _failure_in(replayed)) is not None:
                return failure
    except CvxbanditsError:
        return 1
    return None


def _replays(trace: Trace, precision: Precision, change: Change | None, chunks: Chunks) -> Iterator[Replayed]:
    """The first rounds, and then all of them."""
    for last in [FIRST_LOOK] * (trace.rounds > 2 * FIRST_LOOK) + [trace.rounds]:
        yield from Replay(trace, precision, False, change).run(chunks(last))


def _failure_in(replayed: Replayed) -> int | None:
    wrong = (replayed.faults > 0) | replayed.comparison.far.any(axis=1)
    return replayed.rounds.first + int(wrong.argmax()) if wrong.any() or replayed.impossible else None


def _changed(trace: Trace, change: Change | None) -> Learner:
    learner = trace.learner.copy(quick_engine)
    return learner if change is None else change(learner)


def _logged_late(trace: Trace, last: int) -> Iterator[Rounds]:
    before = trace.opened().current()
    for rounds in trace.chunks(last):
        yield rounds._replace(p=np.vstack([before, rounds.p[:-1]]))
        before = rounds.p[-1]


class _Trials:
    """Copies of the learner with one fault each, held against the trace.

    The declared learner is right before the mismatch, so a copy must stay within `bound` there. One plain replay that
    stops at the bound refutes most copies. Only the rest get a replay with shadows, which decides.
    """

    def __init__(self, trace: Trace, precision: Precision, mismatch: Mismatch) -> None:
        self.trace, self.precision, self.mismatch = trace, precision, mismatch
        self.in_reach = mismatch.position * trace.learner.arms <= MOST_NUMBERS
        self.last = max(mismatch.position, 2) if self.in_reach else FIRST_LOOK
        self.sample = Sample(trace.chunks(self.last + WINDOW), precision)
        self.declared = self._misfit(None, self.last)
        before = abs(self.declared[: mismatch.position - 1]).max(initial=0)
        self.bound = SLACK * max(self.sample.explained, before)

    def fixed(self) -> Iterator[Diagnosis]:
        """The faults with no number."""
        trace, named = self.trace, set()
        allowed = np.clip(NEARER * abs(self.declared).max(), self.bound, AMPLIFIED * self.bound)
        for fault, description, change in (*mutants(trace.opened()), *stale_probabilities(trace)):
            if fault not in named and abs(self._glance(change)).max() <= allowed and self._explains(change):
                named.add(fault)
                yield Diagnosis(fault, description)
        if not (named or trace.extras):
            late = Sample(_logged_late(trace, self.last + 1), self.precision)
            near = late.holds(partial(_changed, trace, None), self.last + 1, allowed)
            if near and self._explains(None, partial(_logged_late, trace)):
                yield Diagnosis("clock", "probabilities that were logged after the round's update, and not before it")

    def fitted(self, readings: Readings | None) -> Iterator[Diagnosis]:
        """The faults with one number."""
        named = set()
        for family in families(self.trace.opened()) if self.in_reach else ():
            if family.fault in named:
                continue
            is_rate = family.fault == "learning-rate"
            starts = self._rate_starts(family, readings) if is_rate else self._limit_starts(family)
            best = sorted(starts, key=starts.__getitem__)[: 3 if self.last <= EARLY else 1]
            if value := next(filter(None, (self._explaining_value(family, start) for start in best)), None):
                named.add(family.fault)
                yield Diagnosis(family.fault, family.description.format(causes.factor_in_words(value)), value)

    def _misfit(self, change: Change | None, last: int, bound: float | None = None) -> Array:
        return self.sample.misfit(partial(_changed, self.trace, change), last, bound)

    def _glance(self, change: Change) -> Array:
        """The misfit up to the mismatch. It is far off if the copy leaves the bound before that."""
        return self._misfit(change, self.last, self.bound if self.mismatch.position > 1 else None)

    def _scored(self, family: Family, values: Iterable[float]) -> Iterator[tuple[float, float]]:
        """Those that stay within the bound before the mismatch, each with its misfit."""
        for value in values:
            misfit = self._glance(partial(family.change, value))
            if abs(misfit[: self.mismatch.position - 1]).max(initial=0) <= self.bound:
                yield value, size_of(misfit)

    def _rate_starts(self, family: Family, readings: Readings | None) -> dict[float, float]:
        """The factor that the first mismatch implies, or else a grid. A creeping error also starts from 1."""
        values = []
        if readings is not None and readings.conditions is not None:
            factors = readings.conditions.factor()[0][readings.failing]
            values = factors[factors > 0][:1].tolist()
        values = values or family.grid.tolist() * (self.last <= EARLY)
        creeps = abs(self.declared).max() <= self.bound
        return dict(self._scored(family, values)) or dict(self._scored(family, [1.0] * int(creeps and bool(values))))

    def _limit_starts(self, family: Family) -> dict[float, float]:
        """A limit lies just inside an estimate that came before the mismatch. The grid ends where it does nothing."""
        values, before = [], self.mismatch.position - 1
        for each in (each for each in self.sample.rounds[:before] if each.t + each.delay == before):
            chance, estimate = extremes(self.trace.learner.estimator, each)
            values += [(1 + INSIDE) * chance, (1 - INSIDE) * estimate]
        plausible = [x for x in values if family.grid.min() / BEYOND_GRID < x < family.grid.max() * BEYOND_GRID]
        grid, unchanged = family.grid[::-1].tolist() * (self.last <= EARLY), size_of(self.declared)
        starts = [pair for pair in self._scored(family, plausible) if pair[1] != unchanged]
        return dict([*starts, *takewhile(lambda pair: pair[1] != unchanged, self._scored(family, grid))])

    def _explaining_value(self, family: Family, start: float) -> float | None:
        """The number is fitted to more and more rounds, for as long as it explains them."""

        def value(x: Array) -> float:
            return start * float(np.exp(x[0]))

        def residuals(last: int, rows: Array) -> Array:
            misfits = (self._misfit(partial(family.change, value(x)), last) for x in rows)
            return np.array([misfit[max(self.last - WINDOW, 0) :].ravel() for misfit in misfits])

        x, sample = np.zeros(1), self.sample
        for last in (self.last, self.last + WINDOW // 6, self.last + WINDOW):
            near = max(NEAR, self.bound)
            if last > self.last and abs(self._misfit(partial(family.change, value(x)), last, near)).max() > near:
                return None
            best = fit(partial(residuals, last), x, sample.noise, 12 if self.last <= EARLY else 3)
            if best.misfit > self.bound:
                return None
            x = best.x
        if family.fault == "learning-rate" and abs(value(x) - 1) < self.precision.relative:  # it only absorbs rounding
            return None
        plausible = family.grid.min() / BEYOND_GRID < value(x) < family.grid.max() * BEYOND_GRID
        return value(x) if plausible and self._explains(partial(family.change, value(x))) else None

    def _explains(self, change: Change | None, chunks: Chunks | None = None) -> bool:
        """The changed learner must match, and by what it plays: not because the change has widened the tolerance."""
        position, right = self.mismatch.position, self.mismatch.comparison
        try:
            for replayed in _replays(self.trace, self.precision, change, chunks or self.trace.chunks):
                if _failure_in(replayed) is not None:
                    return False
                if 0 <= (index := position - replayed.rounds.first) < len(replayed.faults):
                    changed = replayed.comparison.row(index)._replace(tolerance=right.tolerance)
                    if not changed.excess.max() < right.excess.max() / 2:
                        return False
        except CvxbanditsError:
            return False
        return True
