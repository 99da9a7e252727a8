"""What regret is measured against: the best arm or expert, point of a domain, or sequence of segments."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.best_points import is_of_distributions, least_loss, require_best_point
from cvxbandits.experiments.environments import Environment, LossTable, Portfolio
from cvxbandits.experiments.feedback import FEEDBACK
from cvxbandits.experiments.wording import counted
from cvxbandits.fast.arithmetic import kernel
from cvxbandits.learners import Learner
from cvxbandits.learners.generic import as_domain
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.limits import MAX_COMPARATOR_CELLS, MAX_SUBSET_WORK, MAX_TABLE_CELLS
from cvxbandits.problem.domains import Domain
from cvxbandits.validation import Array

COUNTED_SET_SIZE = 30  # C(K, n) is at least 2ⁿ for n ≤ K/2, so beyond this it is past every limit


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
            require_best_point(domain, arms)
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
        self.exact = True
        self._width, self.cells = arms, self._layers * arms  # the arms in one set, and the numbers that a run keeps
        if 1 < self.distinct < min(self._layers, arms):  # only then can the limit on distinct arms bind
            cells = _count_sets(arms, self.distinct) * self.distinct * self._layers
            self.exact = cells <= MAX_COMPARATOR_CELLS and cells * rounds <= MAX_SUBSET_WORK
            if self.exact:
                self._width, self.cells = self.distinct, int(cells)

    @property
    def switches(self) -> bool:
        return self._layers > 1

    def subsets(self) -> Array:
        return np.array(list(combinations(range(self.arms), self._width)))

    def tracker(self, rows: int) -> FixedTracker | SwitchingTracker:
        return SwitchingTracker(rows, self.subsets(), self._layers) if self.switches else FixedTracker(rows, self)

    def least(self, totals: Array) -> Array:
        """For each row of summed losses, the loss of the best arm, or of the domain's best point."""
        return totals.min(axis=-1) if self.domain is None else least_loss(self.domain, totals)

    def __str__(self) -> str:
        awake = " while awake" if self.sleeping else ""
        if not self.switches:
            return f"the best {self.noun}{awake}"
        among = ""
        if self.distinct < min(self.segments, self.arms):
            among = f" among {self.distinct} {self.noun}s"
        elif self.noun != "arm":
            among = f" of {self.noun}s"
        return f"the best {self.segments} segments{among}{awake}"


def _count_sets(arms: int, size: int) -> float:
    return math.comb(arms, size) if min(size, arms - size) < COUNTED_SET_SIZE else math.inf


def comparator_for(
    learner: Learner, environment: Environment | None, rounds: int, segments: Any, distinct: Any, given: Any
) -> Comparator:
    """The comparator that suits the learner and the environment, unless segments or a domain are `given`."""
    extras = environment.extras if environment else {}
    arms, domain = learner.arms, domain_of(learner)
    usual: tuple[int, int | None] = (1, None)
    if given is not None:
        domain = _given_domain(given, learner, environment)
        noun = f"point of the given {domain.name}"
    elif "advice" in extras:
        arms, noun = learner.experts, "expert"  # type: ignore[attr-defined]
    else:
        noun = (environment.point if environment else "") or _sets_of(learner)
        if environment:
            usual = environment.segments, environment.distinct
    segments, distinct = segments_or_usual(segments, distinct, usual)
    return Comparator(arms, rounds, segments, distinct, domain, noun, "awake" in extras)


def segments_or_usual(segments: Any, distinct: Any, usual: tuple[int, int | None] = (1, None)) -> tuple[Any, Any]:
    """The user's `segments` and `distinct`. Without segments, the usual ones stand in for what is not given."""
    if segments is not None:
        return segments, distinct
    if distinct is None:
        return usual
    if usual[0] == 1 and distinct != 1:
        raise InputError("distinct: it limits the arms of a comparator that switches, so give segments too")
    return usual[0], distinct


def _given_domain(given: Any, learner: Learner, environment: Environment | None) -> Domain:
    if environment and "advice" in environment.extras:
        raise InputError("comparator: under advice it is the best expert, and not a point of a domain")
    if isinstance(environment, Portfolio):
        raise InputError("comparator: a portfolio's loss is not linear, so it is held against assets only")
    with located("comparator"):
        domain = as_domain(given, learner.domain)
        domain.require_point(learner.arms)
    return domain


def _sets_of(learner: Learner) -> str:
    """What the corners of the learner's domain are called, if they are the sets of arms that it draws."""
    domain = domain_of(learner)
    if domain is None or FEEDBACK[learner.feedback].draws != "set":
        return ""
    lower, upper = domain.bounds(learner.arms)
    if lower.any() or (upper != 1).any():
        return ""
    if not domain.is_simplex:
        return "set of arms"
    return f"set of {counted(int(domain.total), 'arm')}" if domain.total % 1 == 0 else ""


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
    """The domain whose best point the learner is held against, or None if that is the best arm."""
    return None if is_of_distributions(learner.domain) else learner.domain


class FixedTracker:
    """Follows the loss of a comparator that never switches."""

    def __init__(self, rows: int, against: Comparator) -> None:
        self.totals, self.against = np.zeros((rows, against.arms)), against

    def add(self, losses: Array) -> None:
        """Take in a block of shape (rows, rounds, arms)."""
        _add(self.totals, losses)

    def least(self) -> Array:
        return self.against.least(self.totals)


class SwitchingTracker:
    """Follows the loss of a comparator that switches, by dynamic programming.

    For each set of arms, D[s, i] in `ending` is the least loss so far of at most s + 1 segments that end on arm i.
    """

    def __init__(self, rows: int, subsets: Array, segments: int) -> None:
        self.subsets = subsets
        self.ending = np.zeros((rows, len(subsets), segments, subsets.shape[1]))

    def add(self, losses: Array) -> None:
        _extend(self.ending, self.subsets, losses)

    def least(self) -> Array:
        return self.ending[:, :, -1].min(axis=(1, 2))


@kernel
def _add(totals: Array, losses: Array) -> None:
    for row in range(len(totals)):
        for t in range(losses.shape[1]):
            for i in range(totals.shape[1]):
                totals[row, i] += losses[row, t, i]


@kernel
def _extend(ending: Array, subsets: Array, losses: Array) -> None:
    """Take in each round by D′[s, i] = ℓ_i + min(D[s, i], min_j D[s − 1, j])."""
    own = np.empty(subsets.shape[1])
    for row in range(len(ending)):
        for subset in range(len(subsets)):
            table = ending[row, subset]
            for t in range(losses.shape[1]):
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

    It uses dynamic programming, once for each set of that many arms. If the sets are too many to try, the answer
    may not be `exact`, and no sequence has less than its `lower_bound`.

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
        tracker.add(table[None])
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
    """The best sequence of arms. The recursion of `_extend` notes each last segment, and they are read backwards."""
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
