"""What every inequality can do: measure its sides on a block of rounds, and keep the tightest."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.loss_ranges import takes_any
from cvxbandits.theory.block import Block
from cvxbandits.theory.results import Curve, InequalityResult, finite
from cvxbandits.validation import Array, shown

OUR_ERROR = 1e-10  # relative error allowed for our own sums and solves
SMALLEST_SIDE = 1e-3  # a smaller side is often a difference of larger numbers, and has their error
IN_PLACE_OF_ZERO = 1e-300  # stands for a probability of 0 in a logarithm or a divisor
BLUNT = 0.1  # a replayed p that may be off by this share can hide a fault, so the result says so
CURVE_POINTS = 400  # as many as a panel can show
ROUND, LEFT, RIGHT, ALLOWANCE, VIOLATED = range(5)  # the columns of a `Tally`'s points
ONE_PATH = "the mean over all runs (one run cannot violate it)"


class Sides(NamedTuple):
    """Arrays that broadcast to (rounds, cases), where a case is an arm, a clique or a comparator.

    `whole` is the bound against a comparator that covers the whole run, where that is not `right`.
    """

    left: Any
    right: Any
    allowance: Any = 0.0
    whole: Any = None


class Tally:
    """The tightest round of each stretch of a run, in memory that does not grow with the run."""

    def __init__(self) -> None:
        self._points = np.empty((0, 5))
        self._last = self._points
        self.first_violation: int | None = None
        self._overflowed = False

    @property
    def defined(self) -> bool:
        """Is there a verdict? A violation stands even if other rounds could not be measured."""
        return not self._overflowed or self.first_violation is not None

    def add(self, rounds: Array, sides: Sides) -> None:
        left, right, allowance, _ = np.broadcast_arrays(sides.left, sides.right, sides.allowance, rounds[:, None])
        left, right, allowance = finite(left), finite(right), finite(allowance)
        known = ~np.isnan(left + right + allowance).any(axis=1)
        self._overflowed |= not known.all()
        if not known.any():
            return
        rounds, left, right, allowance = rounds[known], left[known], right[known], allowance[known]
        allowance = allowance + OUR_ERROR * (np.minimum(abs(left), abs(right)) + SMALLEST_SIDE)
        slack = right - left
        violated = slack < -allowance
        broken = violated.any(axis=1)
        # In a round with a violation, the tightest case is sought among the violated ones.
        case = np.where(violated == broken[:, None], slack, np.inf).argmin(axis=1)
        chosen = (side[np.arange(len(rounds)), case] for side in (left, right, allowance))
        points = np.column_stack([rounds, *chosen, broken])
        if self.first_violation is None and broken.any():
            self.first_violation = int(rounds[broken.argmax()])
        self._last, points = points[-1:], _tightest_first(np.concatenate([self._points, points]))
        width = 2 ** max(math.ceil(math.log2(rounds[-1] / CURVE_POINTS)), 0)
        _, first_of_each_stretch = np.unique((points[:, ROUND] - 1) // width, return_index=True)
        self._points = points[first_of_each_stretch]

    def fields(self) -> dict[str, Any]:
        """The fields of an `InequalityResult` that come from the numbers."""
        if not (self.defined and len(self._points)):
            return {}
        round_, left, right, allowance, _ = _tightest_first(self._points)[0].tolist()
        points = np.unique(np.concatenate([self._points, self._last]), axis=0)
        curve = Curve(points[:, ROUND].astype(int), points[:, LEFT], points[:, RIGHT])
        return {
            "left": left,
            "right": right,
            "round": int(round_),
            "allowance": allowance,
            "first_violation": self.first_violation,
            "curve": curve,
        }


def _tightest_first(points: Array) -> Array:
    """The violated points first, then by slack, and then by round."""
    return points[np.lexsort((points[:, ROUND], points[:, RIGHT] - points[:, LEFT], -points[:, VIOLATED]))]


def unmet_of(conditions: dict[str, bool]) -> tuple[str, ...]:
    return tuple(condition for condition, met in conditions.items() if not met)


def exploration_share(learner: Any) -> Any:
    """This round's γ, which is 0 for a learner that mixes nothing in."""
    exploration = learner.current_exploration()
    return 0 if exploration is None else exploration[0]


def can_be_unmixed(learner: Any) -> dict[str, bool]:
    """What it takes to find the distribution from before exploration was mixed in."""
    return {"a share of exploration below 1": exploration_share(learner) < 1}


def compared(
    name: str, statement: str, source: str, sides: Sides, unmet: tuple[str, ...] = (), note: str = ""
) -> InequalityResult:
    """The result of an inequality that is measured once, and not along a run."""
    tally = Tally()
    tally.add(np.array([1]), sides)
    if not tally.defined:
        unmet += ("sides that are defined",)
    return InequalityResult(name, statement, source, unmet, note=note, **tally.fields())


class Inequality(ABC):
    """left ≤ right in every round of a run of `learner`.

    A subclass writes `sides`. For one of your own, give the class to `Monitor` or `bounds`. It may also set these:

    name               what the results are indexed by, so it must be unique; by default that of the class
    statement, source  what the result shows
    reads              attributes of the learner to copy into `block.inside` before each update, such as `("total",)`;
                       `self.learner` itself is not at that round
    """

    name = ""  # by default, that of the class
    statement = "left ≤ right"
    source = "your own"
    reads: tuple[str, ...] = ()  # attributes of the learner, which `block.inside` holds from before each update
    bounds_regret = False
    looks_inside = False  # does it read the learner's state, so that a trace must be replayed?
    note = ""

    def __init__(self, learner: Any) -> None:
        self.learner = learner
        self.tally = Tally()
        self.rounds = 0
        self.bound: float | None = None
        self._latest: dict[str, Array] = {}  # what `summed` and `before` carry from one block to the next
        self._carried_at: dict[str, int] = {}
        self._premises: dict[str, bool] = {}

    @abstractmethod
    def sides(self, block: Block) -> Sides:
        """(left, right) in the rounds of this block. Each is a number, or an array with a row for each round.

        An array has a column for each case, such as an arm. A third value is an allowance for rounding, beyond the
        usual 1e-10 of the smaller side plus 1e-13. A trace needs one, from `block.p_error`, `block.estimate_error` or
        `block.r_error`.
        """

    def assumes(self) -> dict[str, bool]:
        """Whether each assumption of the proof is met. The sides are measured even if one is not."""
        return {}

    def requires(self) -> dict[str, bool]:
        """Whether each condition is met without which the sides cannot be measured."""
        return {}

    def assuming(self, premises: dict[str, bool]) -> Self:
        """Add to what it `assumes`."""
        self._premises |= premises
        return self

    def measured_rows(self, block: Block) -> Any:
        """The rows of the block that `sides` answers for."""
        return slice(None)

    def take(self, block: Block) -> None:
        """Measure the sides in the next rounds of the run."""
        self.rounds, rounds = int(block.t[-1, 0]), block.t[self.measured_rows(block), 0]
        if not (all(self.requires().values()) and rounds.size):
            return
        sides = self.sides(block)
        # A flat array is refused, since it could be by round or by arm.
        if not isinstance(sides, tuple) or len(sides) < 2 or {np.ndim(side) for side in sides} - {0, 2}:
            raise InputError(
                f"{type(self).__name__}.sides: expected (left, right), each a number or an array with a row for each "
                f"round and a column for each case, as sum(axis=1, keepdims=True) gives; got {shown(sides)}"
            )
        sides = Sides(*sides)
        self.tally.add(rounds, sides)
        if self.bounds_regret:
            by_round = np.atleast_2d(sides.right if sides.whole is None else sides.whole)
            bound = float(finite(by_round[-1].min()))
            self.bound = None if math.isnan(bound) else bound

    def result(self) -> InequalityResult:
        conditions = self.requires() | self.assumes() | self._premises
        conditions |= {"at least one round": self.rounds > 0, "sides that doubles can hold": self.tally.defined}
        low, high = self.learner.loss_range
        bounded = self.bound is not None and not takes_any((low, high))
        return InequalityResult(
            self.name or type(self).__name__,
            self.statement,
            self.source,
            unmet_of(conditions),
            bound=self.bound,
            largest_regret=self.rounds * (high - low) if bounded else None,
            note=self.note,
            **self.tally.fields(),
        )

    def summed(self, key: str, terms: Array) -> Array:
        """Σ of the terms from round 1 up to each round of this block. No other call may use the same key."""
        totals = self._latest.get(key, 0.0) + np.cumsum(terms, axis=0)
        self._carry(key, totals)
        return totals

    def replay_error(self, block: Block, log_error: Array) -> Array:
        """The relative error of a replayed p, from that of its logarithm. The note says when it blunts the check."""
        blunt = (log_error > BLUNT).any(axis=1)
        if blunt.any() and not self.note:
            self.note = (
                f"from round {block.t[blunt.argmax(), 0]:,}, rounding could add up to {BLUNT:.0%} of a replayed p"
            )
        return np.expm1(np.minimum(log_error, 50))  # e⁵⁰ allows anything, and does not overflow

    def before(self, key: str, values: Array, start: Any) -> Array:
        """Each round's values of the round before, which are `start` before round 1."""
        first = self._latest.get(key, start)
        self._carry(key, values)
        return np.concatenate([np.broadcast_to(first, values[:1].shape), values[:-1]])

    def _carry(self, key: str, values: Array) -> None:
        """Keep a copy of the last row for the next block. A misuse would make the result depend on where blocks end."""
        if self._carried_at.get(key) == self.rounds or np.ndim(values) < 2:
            raise InputError(
                f"{key}: each call of `summed` or `before` needs its own key, and an array with a row for each round, "
                "as sum(axis=1, keepdims=True) gives"
            )
        self._latest[key] = values[-1].copy()
        self._carried_at[key] = self.rounds
