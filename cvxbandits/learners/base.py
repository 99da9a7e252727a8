"""What every learner can do."""

from __future__ import annotations

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cvxbandits.engines import engine_named, solve
from cvxbandits.errors import InputError
from cvxbandits.learners.estimators import LEAST_CHANCE, Estimator
from cvxbandits.learners.feedback import all_within, check_chance, checked_feedback, checked_probabilities
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.limits import MAX_ARMS, MAX_BATCH_ENTRIES
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.solution import Engine, Solution
from cvxbandits.solvers.fast.draw import draw, draw_rows
from cvxbandits.validation import Array, arguments_of, integer, shown

if TYPE_CHECKING:
    import cvxpy as cp

ANY_FINITE = (-1.7976931348623157e308, 1.7976931348623157e308)


class Learner(ABC):
    """An online learner, or with `batch` many independent ones, whose arrays have the shape (*batch, arms).

    A subclass writes `distribution` and `learn`, keeps each constructor argument in an attribute of the
    same name, and lists in `state` the attributes that change: arrays with the batch axes in front, and
    learners. It replaces those arrays and never writes into them.
    """

    name: ClassVar[str]
    state: tuple[str, ...]
    loss_range: tuple[float, float] = (0.0, 1.0)
    estimator: Estimator = Estimator()
    mixing: tuple[float, Any] = (0.0, 0.0)  # the share of exploration in what is played, and its distribution
    least_chance = LEAST_CHANCE  # an estimate above its inverse is refused
    randomised = False  # does it draw random numbers beyond the arm?
    domain: Domain = SIMPLEX  # where its points lie
    subtracts = False  # are its weights differences, so that small ones have the error of large ones?
    assumed: tuple[str, ...] = ()  # sentences on what it chose for itself, and another program may choose otherwise

    def __init__(
        self,
        arms: int,
        horizon: int | None = None,
        *,
        engine: str | Engine = "oracle",
        seed: Any = None,
        batch: int | tuple[int, ...] = (),
    ) -> None:
        self.arms = integer(arms, "arms", 1, MAX_ARMS)
        self.horizon = None if horizon is None else integer(horizon, "horizon", 1, 10**18)
        self.batch = tuple(
            integer(size, "batch", 1) for size in (batch if isinstance(batch, tuple | list) else [batch])
        )
        self._check_size(self.batch)
        self.engine = engine_named(engine)
        try:
            seed = integer(seed, "seed") if np.isscalar(seed) else copy.deepcopy(seed)
            self.generator = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise InputError(f"seed: expected a whole number that is not negative, got {shown(seed)}") from None
        self.round = 1
        self._p: Array | None = None
        self._solved: tuple[Step, Solution] | None = None

    @abstractmethod
    def distribution(self) -> Array:
        """Work out this round's distribution. It is called once a round; users call `probabilities`."""

    @abstractmethod
    def learn(self, losses: Array, p: Array) -> None:
        """Take in this round's loss vector, or its estimate, after p was played. Users call `update`."""

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee("No guarantee is known", "none", {"a theorem": False})

    # Playing

    @property
    def feedback(self) -> str:
        """What `update` takes: "full", "bandit" or "graph"."""
        return self.estimator.feedback

    def probabilities(self) -> Array:
        """This round's distribution."""
        return self.current().copy()

    def current(self) -> Array:
        """`probabilities` without the copy. Do not modify it."""
        if self._p is None:
            self._p = self.distribution()
        return self._p

    def log_probabilities(self) -> Array:
        """ln p, finite where p has underflowed if p is the answer to a step."""
        p = self.current()
        if self._solved is not None and self._solved[1].p is p:
            return self._solved[1].log_p.copy()
        with np.errstate(divide="ignore"):
            return np.log(p)

    def choose(self) -> Any:
        """Draw an arm, or one for each row of a batch."""
        if not self.batch:
            return draw(self.current(), self.generator.random())
        arms = np.empty(math.prod(self.batch), dtype=int)
        draw_rows(self.current().reshape(-1, self.arms), self.generator.random(len(arms)), arms)
        return arms.reshape(self.batch)

    def update(self, losses: Any = None, *, arm: Any = None, loss: Any = None, probabilities: Any = None) -> None:
        """End the round: `losses` for full information, `arm` and `loss` for a bandit, `arm` and `losses` on a graph.

        On a graph, a loss that was not seen may be None or NaN. `probabilities` says that the arm was
        drawn from those, and not from the learner's own, as when replaying a record. An error leaves the
        learner as it was.
        """
        estimator, (low, high) = self.estimator, self.loss_range
        if (
            type(arm) is int
            and isinstance(loss, float)
            and losses is probabilities is None
            and estimator.feedback == "bandit"
            and not self.batch
            and 0 <= arm < self.arms
            and low <= loss <= high
            and (p := self.current())[arm] > self.least_chance * (1 + abs(loss))
        ):  # the usual call, which needs no conversion
            return self.advance(loss, arm, p)
        shape = (*self.batch, self.arms)
        if (
            type(losses) is np.ndarray
            and arm is loss is probabilities is None
            and estimator.feedback == "full"
            and (losses.dtype, losses.shape) == (float, shape)
            and all_within(seen := losses.copy(), low, high)
        ):  # and the usual call under full information
            return self.advance(seen)
        seen, arm = checked_feedback(estimator, shape, self.loss_range, losses, arm, loss)
        drawn_from = None if probabilities is None else checked_probabilities(probabilities, shape)
        if estimator.feedback == "full":
            return self.advance(seen)
        p = self.current() if drawn_from is None else drawn_from
        check_chance(estimator, seen, arm, p, self.round, self.least_chance)
        return self.advance(seen, arm, drawn_from)

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None) -> None:
        """`update` without its checks, on doubles that will not be modified. For a bandit, `losses` is the loss."""
        own = self.current()
        p = own if p is None else p
        self.learn(self.estimator.estimate(losses, arm, p, self.round), p)
        self.next_round()

    def next_round(self) -> None:
        self.round += 1
        self._p = self._solved = None

    def unmixed(self, p: Array) -> Array:
        """What a played distribution was before exploration was mixed in."""
        share, exploration = self.mixing
        return (p - share * exploration) / (1 - share) if 0 < share < 1 and not self.randomised else p

    # Looking inside

    def steps(self) -> list[Step]:
        """The steps whose minimisers make up this round's distribution."""
        self.current()
        own = [] if self._solved is None else [self._solved[0]]
        return own + [step for part in self.parts() for step in part.steps()]

    def problems(self) -> list[cp.Problem]:
        """The cvxpy problems that the oracle solves for `steps`."""
        return [problem for step in self.steps() for problem in solve(step).problems]

    def guarantee(self, rounds: int | None = None) -> Guarantee:
        """The regret bound after `rounds` (by default the horizon, or else those played), and whether it applies."""
        rounds = integer(rounds, "rounds", 1) if rounds is not None else self.horizon or max(self.round - 1, 1)
        low, high = self.loss_range if self.loss_range != ANY_FINITE else (0, math.inf)
        return dataclasses.replace(self._guarantee(rounds), largest_regret=rounds * (high - low))

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, with the defaults worked out."""
        required, optional = arguments_of(type(self))
        values = {key: getattr(self, key, None) for key in [*required, *optional, "horizon"]}
        return {key: value for key, value in values.items() if value is not None}

    def to_record(self) -> dict[str, Any]:
        """The first line of a trace of this learner."""
        return {"learner": self.name} | {key: recorded(value) for key, value in self.parameters.items()}

    def __repr__(self) -> str:
        fields = (
            f"{key}={value!r}" if hasattr(value, "to_record") else f"{key}={shown(value)}"
            for key, value in self.parameters.items()
        )
        return f"{type(self).__name__}({', '.join(fields)})"

    # Copies and batches

    def parts(self) -> Iterator[Learner]:
        """The learners directly inside this one."""
        for value in map(self.__getattribute__, self.state):
            yield from (part for part in (value if isinstance(value, list) else [value]) if isinstance(part, Learner))

    def walk(self) -> Iterator[Learner]:
        yield self
        for part in self.parts():
            yield from part.walk()

    def map_state(self, function: Callable[[str, Array], Array]) -> None:
        """Replace each array of the state, here and in the learners inside, by a function of its name and value."""
        for learner in self.walk():
            learner.map_own_state(function)

    def map_own_state(self, function: Callable[[str, Array], Array]) -> None:
        for name in (*self.state, "_p"):
            if isinstance(value := getattr(self, name), np.ndarray):
                setattr(self, name, function(name, value))

    def rounding_scale(self, name: str, array: Array) -> Array:
        """The size of the numbers from which correct code works out this part of the state. Its rounding is theirs."""
        return abs(array) + 1 if name.startswith("log_") else abs(array)  # a logarithm has its number's error too

    def copy(self, engine: str | Engine | None = None) -> Self:
        """An independent learner in the same state, on another engine if one is given."""
        shared = {id(learner.engine): learner.engine for learner in self.walk()}
        twin = copy.deepcopy(self, shared)
        for learner in twin.walk() if engine is not None else ():
            learner.engine, learner._p, learner._solved = engine_named(engine or ""), None, None
        return twin

    __copy__ = copy

    def repeated(self, *sizes: int, engine: str | Engine | None = None) -> Self:
        """A batch of copies of this learner, with the new axes in front."""
        self._check_size(sizes + self.batch)
        twin = self.copy(engine)
        twin.map_state(lambda _, array: np.broadcast_to(array, sizes + array.shape).copy())
        for learner in twin.walk():
            learner._regroup(sizes + learner.batch)
        return twin

    def take(self, rows: Array) -> Self:
        """A batch of copies of the given rows of this batch."""
        twin = self.copy()
        twin.map_state(lambda _, array: array[rows])
        for learner in twin.walk():
            learner._regroup((len(rows), *learner.batch[1:]))
        return twin

    def _check_size(self, batch: tuple[int, ...]) -> None:
        if math.prod(batch) * self.arms > MAX_BATCH_ENTRIES:
            raise InputError(f"batch: the limit on rows × arms is {MAX_BATCH_ENTRIES:,}, got {batch} × {self.arms}")

    def _regroup(self, batch: tuple[int, ...]) -> None:
        self.batch, self._p, self._solved = batch, None, None

    # For subclasses

    def solve(self, step: Step) -> Solution:
        solution = self.engine(step)
        self._solved = step, solution
        return solution

    @property
    def solution(self) -> Solution:
        """The answer to this round's own step."""
        self.current()
        assert self._solved is not None
        return self._solved[1]

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """If the block fails, put this learner and its parts back. A user's own object cannot be put back."""
        saved = [(part, vars(part).copy(), part.generator.bit_generator.state) for part in self.walk()]
        try:
            yield
        except BaseException:
            for part, attributes, randomness in saved:
                part.__dict__, part.generator.bit_generator.state = attributes, randomness
            raise

    def filled(self, value: float, width: int | None = None) -> Array:
        return np.full((*self.batch, self.arms if width is None else width), value, dtype=float)

    def needs_horizon(self, field: str) -> int:
        if self.horizon is None:
            raise InputError(f"{field}: give it, or give the horizon from which its default is worked out")
        return self.horizon

    @property
    def log_arms(self) -> float:
        """ln K for default rates, which must be positive even with one arm."""
        return math.log(max(self.arms, 2))


def regrets(p: Array, losses: Array) -> Array:
    """r_i = p·ℓ − ℓ_i."""
    return np.vecdot(p, losses)[..., None] - losses


def recorded(value: Any) -> Any:
    """A parameter as JSON holds it."""
    if isinstance(value, Regularizer):
        return [term.to_record() for term in value.terms]
    if isinstance(value, list | tuple):
        return [recorded(entry) for entry in value]
    if isinstance(value, dict):
        return {key: recorded(entry) for key, entry in value.items()}
    if isinstance(value, type) and value.__module__.startswith(__package__):
        return value.name  # type: ignore[attr-defined]
    if hasattr(value, "to_record") and not isinstance(value, type):
        return value.to_record()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if not isinstance(value, str | int | float):
        raise InputError(f"{shown(value)} is Python code, which a file cannot hold")
    return value
