"""What regret is measured against: the best arm or expert, point of a domain, or sequence of segments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments import Environment, LossTable, Portfolio
from cvxbandits.fast.arithmetic import kernel
from cvxbandits.learners import Learner
from cvxbandits.learners.generic import as_domain
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.limits import MAX_COMPARATOR_CELLS, MAX_SUBSET_WORK, MAX_TABLE_CELLS
from cvxbandits.problem.domains import Ball, Box, Domain, Simplex
from cvxbandits.validation import Array

UNBOUNDED = (
    "domain: it is unbounded, so no point of it is best and regret has no meaning; "
    'give a bounded comparator, such as comparator = {name = "ball", radius = 1} or in Python comparator=cb.Ball(1)'
)


class Comparator:
    """The best sequence of at most `segments` segments among at most `distinct` arms.

    If the sets of that many arms are too many to try, the comparator may use all arms and is not `exact`:
    its loss is a lower bound, and regret against it an upper bound. With a `domain`, it is that set's best point.
    `noun` is what an arm or a point is called. With `sleeping`, it answers only for the rounds in which it is awake.
    """

    def __init__(
        self,
        arms: int,
        rounds: int,
        segments: Any = 1,
        distinct: Any = None,
        domain: Domain | None = None,
        noun: str = "",
        sleeping: bool = False,
    ) -> None:
        self.arms, self.domain, self.sleeping = arms, domain, sleeping
        self.noun = noun or ("arm" if domain is None else "point of the learner's domain")
        if domain is not None:
            lower, upper = domain.bounds(arms)
            if isinstance(domain, Box) and (np.isinf(lower) & np.isinf(upper)).any():
                raise InputError(UNBOUNDED)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, arms)
        self._layers = 1 if self.distinct == 1 else min(self.segments, rounds)
        if domain is not None and self._layers > 1:
            raise InputError(
                "segments: a sequence of arms is no comparator for this learner's domain; give segments = 1"
            )
        if self._layers * arms > MAX_COMPARATOR_CELLS:
            raise InputError(
                f"segments: {self._layers:,} × {arms:,} arms is past the limit of {MAX_COMPARATOR_CELLS:,}"
            )
        binding = 1 < self.distinct < min(self._layers, arms)
        few = binding and min(self.distinct, arms - self.distinct) < 30  # or there are over 2³⁰ sets to count
        cells = math.comb(arms, self.distinct) * self.distinct * self._layers if few else math.inf
        self.exact = not binding or (cells <= MAX_COMPARATOR_CELLS and cells * rounds <= MAX_SUBSET_WORK)
        self._width = self.distinct if binding and self.exact else arms
        self.cells = int(cells) if binding and self.exact else self._layers * arms

    @property
    def switches(self) -> bool:
        return self._layers > 1

    def subsets(self) -> Array:
        return np.array(list(combinations(range(self.arms), self._width)))

    def tracker(self, rows: int) -> FixedTracker | SwitchingTracker:
        return SwitchingTracker(rows, self.subsets(), self._layers) if self.switches else FixedTracker(rows, self)

    def least(self, totals: Array) -> Array:
        """For each row of summed losses, the loss of the best arm, or of the domain's best point."""
        return totals.min(axis=-1) if self.domain is None else _least_in(self.domain, totals)

    def __str__(self) -> str:
        awake = " while awake" * self.sleeping
        if not self.switches:
            return f"the best {self.noun}{awake}"
        limited = self.distinct < min(self.segments, self.arms)
        among = f" among {self.distinct} {self.noun}s" if limited else f" of {self.noun}s" * (self.noun != "arm")
        return f"the best {self.segments} segments{among}{awake}"


def comparator_for(
    learner: Learner, environment: Environment | None, rounds: int, segments: Any, distinct: Any, given: Any
) -> Comparator:
    """The one that suits the learner and the environment, unless the user asks for segments or has `given` a domain."""
    extras, domain = environment.extras if environment else {}, domain_of(learner)
    arms, noun, advised = learner.arms, "", "advice" in extras
    if given is not None:
        if advised:
            raise InputError("comparator: under advice it is the best expert, and not a point of a domain")
        if isinstance(environment, Portfolio):
            raise InputError("comparator: a portfolio's loss is not linear, so it is held against assets only")
        with located("comparator"):
            domain = as_domain(given, learner.domain)
            domain.require_point(arms)
        noun = f"point of the given {domain.name}"
    elif advised:
        arms, noun = learner.experts, "expert"  # type: ignore[attr-defined]
    elif environment and environment.point:
        noun = environment.point
    elif learner.feedback == "semi-bandit" and domain is not None:
        noun = _sets_of(domain)
    if segments is None:
        of_arms = not advised and given is None  # an environment's own segments are about its arms
        segments, usual = (environment.segments, environment.distinct) if environment and of_arms else (1, None)
        if distinct is None:
            distinct = usual
        elif segments == 1 and distinct != 1:
            raise InputError("distinct: it limits the arms of a comparator that switches, so give segments too")
    return Comparator(arms, rounds, segments, distinct, domain, noun, "awake" in extras)


def _sets_of(domain: Domain) -> str:
    """What the corners of a domain are called, if they are sets of arms."""
    if not isinstance(domain, Simplex | Box) or np.any(domain.lower) or np.any(domain.upper != 1):
        return ""
    if isinstance(domain, Box):
        return "set of arms"
    return f"set of {domain.total:g} arm{'s' * (domain.total != 1)}" if domain.total % 1 == 0 else ""


def as_compared(losses: Array, own: Array, extras: Mapping[str, Array]) -> Array:
    """What each rival of the learner loses, from the arms' `losses` and the learner's `own`, round by round.

    A sleeping arm loses what the learner does, so that regret against arm i sums a_i r_i. An expert loses ξ·ℓ.
    """
    if "awake" in extras:
        losses = extras["awake"] * losses + (1 - extras["awake"]) * own[..., None]
    if "advice" in extras:
        losses = (extras["advice"] * losses[..., None, :]).sum(axis=-1)
    return np.ascontiguousarray(losses)


def domain_of(learner: Learner) -> Domain | None:
    """The learner's domain, unless that is the distributions, perhaps with a floor that only serves to explore."""
    domain = learner.domain
    if type(domain) is Simplex and domain.total == 1 and not domain.capped and np.min(domain.lower) >= 0:
        return None
    return domain


def _least_in(domain: Domain, totals: Array) -> Array:
    if not np.isfinite(totals).all():
        raise InputError("losses: their sum over the rounds is too large for a double")
    lower, upper = domain.bounds(totals.shape[-1])
    if isinstance(domain, Ball):
        least = -domain.radius * np.hypot.reduce(abs(totals), axis=-1)
    elif isinstance(domain, Box):
        corner = np.where(totals > 0, lower, np.where(totals < 0, upper, 0.0))
        if np.isinf(corner).any():
            raise InputError(UNBOUNDED)
        least = (totals * corner).sum(axis=-1)
    elif isinstance(domain, Simplex):  # fill the cheapest arms first
        order, spare = totals.argsort(axis=-1), domain.total - lower.sum()
        filled = np.minimum(np.minimum(upper - lower, spare)[order].cumsum(axis=-1), spare)
        least = (np.sort(totals) * (lower[order] + np.diff(filled, prepend=0.0))).sum(axis=-1)
    else:
        from cvxbandits.experiments.best_vertex import least_on  # loads SciPy and python-flint

        least = least_on(domain, totals)  # type: ignore[arg-type]
        if np.isnan(least).any():
            raise InputError(UNBOUNDED)
    if not np.isfinite(least).all():
        raise InputError("losses: the loss of the domain's best point is too large for a double")
    return least


class FixedTracker:
    """Follows the loss of a comparator that never switches."""

    def __init__(self, rows: int, against: Comparator) -> None:
        self.totals, self.against = np.zeros((rows, against.arms)), against

    def add(self, losses: Array, start: int, stop: int) -> None:
        """Take in the rounds start:stop of a block of shape (rows, rounds, arms)."""
        _add(self.totals, losses, start, stop)

    def least(self) -> Array:
        return self.against.least(self.totals)


class SwitchingTracker:
    """D[s, i] is the least loss so far of at most s + 1 segments that end on arm i, for each set of arms."""

    def __init__(self, rows: int, subsets: Array, segments: int) -> None:
        self.subsets = subsets
        self.ending = np.zeros((rows, len(subsets), segments, subsets.shape[1]))

    def add(self, losses: Array, start: int, stop: int) -> None:
        _extend(self.ending, self.subsets, losses, start, stop)

    def least(self) -> Array:
        return self.ending[:, :, -1].min(axis=(1, 2))


@kernel
def _add(totals: Array, losses: Array, start: int, stop: int) -> None:
    for row in range(len(totals)):
        for t in range(start, stop):
            for i in range(totals.shape[1]):
                totals[row, i] += losses[row, t, i]


@kernel
def _extend(ending: Array, subsets: Array, losses: Array, start: int, stop: int) -> None:
    """D′[s, i] = ℓ_i + min(D[s, i], min_j D[s − 1, j])."""
    own = np.empty(subsets.shape[1])
    for row in range(len(ending)):
        for subset in range(len(subsets)):
            table = ending[row, subset]
            for t in range(start, stop):
                for i in range(len(own)):
                    own[i] = losses[row, t, subsets[subset, i]]
                fewer = np.inf
                for s in range(len(table)):
                    least = np.inf
                    for i in range(len(own)):
                        least = min(least, table[s, i])
                    for i in range(len(own)):
                        table[s, i] = min(table[s, i], fewer) + own[i]
                    fewer = least


class BestSequence(NamedTuple):
    """An arm for each round, and their summed `loss`. No allowed sequence has less than `lower_bound`."""

    arms: Array
    loss: float
    lower_bound: float

    @property
    def exact(self) -> bool:
        """Is this sequence known to be the best? If not, `loss` is an upper bound on the least."""
        return self.loss <= self.lower_bound


def best_sequence(losses: Any, segments: int, distinct: int | None = None) -> BestSequence:
    """The best sequence of at most `segments` segments among at most `distinct` arms, for a table of losses.

    >>> best_sequence([[0, 1], [0, 1], [1, 0], [0.25, 0.5]], segments=2)
    BestSequence(arms=array([0, 0, 1, 1]), loss=0.5, lower_bound=0.5)
    """
    table = (losses if isinstance(losses, LossTable) else LossTable(losses)).losses
    rounds, arms = table.shape
    against = Comparator(arms, rounds, segments, distinct)
    tracker, layers, allowed = against.tracker(1), 1, np.arange(arms)
    if isinstance(tracker, SwitchingTracker):
        layers = tracker.ending.shape[2]
        if layers * rounds > MAX_TABLE_CELLS:
            raise InputError(f"segments: {layers:,} × {rounds:,} rounds is past the limit of {MAX_TABLE_CELLS:,}")
        tracker.add(table[None], 0, rounds)
        allowed = tracker.subsets[tracker.ending[0, :, -1].min(axis=1).argmin()]

    def best_among(allowed: Array) -> tuple[Array, float]:
        path = allowed[_best_path(np.ascontiguousarray(table[:, allowed]), layers)]
        return path, math.fsum(table[np.arange(rounds), path])

    path, least = best_among(allowed)
    used, counts = np.unique(path, return_counts=True)
    if len(used) <= against.distinct:
        return BestSequence(path, least, least)
    return BestSequence(*best_among(used[np.argsort(-counts, kind="stable")[: against.distinct]]), least)


@kernel
def _best_path(losses: Array, segments: int) -> Array:
    """The recursion of `_extend`, remembering the last arm and its first round for the best sequence to each round."""
    rounds, arms = losses.shape
    table, since = np.zeros((segments, arms)), np.zeros((segments, arms), dtype=np.int32)
    last_arm, last_since = np.empty((rounds, segments), dtype=np.int32), np.empty((rounds, segments), dtype=np.int32)
    for t in range(rounds):
        fewer = np.inf
        for s in range(segments):
            least = table[s].min()
            for i in range(arms):
                if fewer < table[s, i]:
                    table[s, i], since[s, i] = fewer, t
                table[s, i] += losses[t, i]
            fewer, last_arm[t, s] = least, table[s].argmin()
            last_since[t, s] = since[s, last_arm[t, s]]
    path, end, s = np.empty(rounds, dtype=np.int64), rounds, segments - 1
    while end:
        path[last_since[end - 1, s] : end] = last_arm[end - 1, s]
        end, s = last_since[end - 1, s], s - 1
    return path
