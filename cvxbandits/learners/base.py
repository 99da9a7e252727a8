"""What every learner can do."""

from __future__ import annotations

import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np

from cvxbandits.engines import engine_named
from cvxbandits.errors import InputError
from cvxbandits.fast.draw import draw, draw_rows, draw_sets
from cvxbandits.learners.estimators import LEAST_CHANCE, Estimator
from cvxbandits.learners.feedback import Feedback, check_chance, checked_feedback, checked_probabilities, mapped
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.hooks import Hooks
from cvxbandits.learners.known import Known
from cvxbandits.learners.loss_ranges import takes_any
from cvxbandits.learners.options import (
    ANY_LEARNER,
    USES,
    checked_delay,
    checked_hints,
    checked_mixing,
    checked_prior,
    known_before_play,
)
from cvxbandits.learners.sleeping import among_awake, exact_regrets, with_sleepers
from cvxbandits.learners.state import Stateful
from cvxbandits.learners.users import unchanged
from cvxbandits.limits import MAX_ARMS
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.schedules import Rate, Schedule, at
from cvxbandits.solution import Engine, Solution
from cvxbandits.validation import Array, arguments_of, integer, register, shown

if TYPE_CHECKING:
    import cvxpy as cp

NAMED: WeakValueDictionary[str, type[Learner]] = WeakValueDictionary()  # every class with a name, also a user's
SUM_ROUNDING = 1e-9  # of a distribution that a learner worked out: a million arms, each rounded a few times


class Learner(Stateful, ABC):
    """An online learner, or with `batch` many independent ones, whose arrays have the shape (*batch, arms).

    To play, call `probabilities` or `choose`, and then `update`. To look inside, there are `steps`, `problems` and
    `guarantee`. The other members are for subclasses, and `hooks` is for the checker.

    A subclass writes `distribution` and `learn`, keeps each constructor argument in an attribute of the
    same name, and lists in `state` the attributes that change: arrays with the batch axes in front, and
    learners. It replaces those arrays and never writes into them. Mixing, sleeping arms and delays are
    added around those two methods, here.

    The experiments play copies of your learner one at a time, unless its class sets `batch_safe = True`. That
    promises, unchecked, that each row of a batch plays as it would alone: the code works along the last axis, and all
    that differs between rows is in `state`. A subclass must promise it again, and so must each estimator, engine or
    function of the round that you give to a learner, as in `rate.batch_safe = True`.
    """

    name: ClassVar[str] = "custom"
    loss_range: tuple[float, float] = (0.0, 1.0)
    estimator: Estimator = Estimator()
    domain: Domain = SIMPLEX  # where its points lie
    takes: frozenset[str] = ANY_LEARNER  # which of `options.USES` have a meaning for it
    theorem_covers: frozenset[str] = frozenset()  # and which of them its guarantee allows for
    _least_chance = LEAST_CHANCE  # an estimate above its inverse is refused
    batch_safe: bool  # see above; the package's own learners are safe unless they say otherwise
    randomised = False  # does it draw random numbers beyond the arm?
    hooks = Hooks()  # what the checker needs to know
    _mean_error: Array | None = None  # a relative error in p·ℓ, which the checker sets to measure what rounding does
    eta: Any

    def __init_subclass__(cls) -> None:
        register(NAMED, cls)
        for name in vars(cls).keys() & {"subtracts", "assumed", "rounding_scale"}:  # the checker would not see it
            raise InputError(f"{cls.__name__}.{name}: write it as hooks = Learner.hooks.changed({name}=…)")

    def __init__(
        self,
        arms: int,
        horizon: int | None = None,
        *,
        engine: str | Engine = "oracle",
        seed: Any = None,
        batch: int | tuple[int, ...] = (),
        prior: Any = None,
        mixing: Any = None,
        hints: str | None = None,
    ) -> None:
        self.arms = integer(arms, "arms", 1, MAX_ARMS)
        self.horizon = None if horizon is None else integer(horizon, "horizon", 1, 10**18)
        self.batch = tuple(
            integer(size, "batch", 1) for size in (batch if isinstance(batch, tuple | list) else [batch])
        )
        self._check_size(self.batch)
        self._shape = (*self.batch, self.arms)
        self.engine = engine_named(engine)
        try:
            seed = integer(seed, "seed") if np.isscalar(seed) else copy.deepcopy(seed)
            self.generator = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise InputError(f"seed: expected a whole number that is not negative, got {shown(seed)}") from None
        self._prior = checked_prior(prior, self)
        self._mixing = checked_mixing(mixing, self)
        self._hints = checked_hints(hints, self)
        self._last_losses = self.filled(0.0) if self._hints else None
        self._additions = frozenset(self._options())  # which of `options.USES` it has been given so far
        self.round = 1
        self._known: Known = {}
        self._waiting: dict[int, tuple[Feedback, ...]] = {}  # by the round after which it arrives
        self._regrets: Array | None = None  # those of the feedback that is being learnt, if some arm slept
        self._forget()

    @abstractmethod
    def distribution(self) -> Array:
        """Work out this round's distribution. It is called once per round; users call `probabilities`."""

    @abstractmethod
    def learn(self, losses: Array, p: Array) -> None:
        """Take in a round's loss vector, or its estimate, after p was played. Users call `update`."""

    def current_exploration(self) -> tuple[Any, Any] | None:
        """This round's exploration, if any, as (γ, floor): the learner plays (1 − γ)·`distribution()` + floor."""
        if self._mixing is None:
            return None
        share = min(at(self._mixing, self.round), 1.0)
        return share, share * self.domain.total / self.arms  # type: ignore[attr-defined]

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee("No guarantee is known", "none", {"a theorem": False})

    # Playing

    @property
    def feedback(self) -> str:
        """What `update` takes: "full", "bandit", "graph" or "semi-bandit"."""
        return self.estimator.feedback

    def probabilities(self, **known: Any) -> Array:
        """This round's distribution.

        The keywords are what is known before play: `awake`, `hint`, `advice`, and this round's own `eta` or
        `gamma`. They hold until the round ends.

        With `awake` confidences a, it learns from the losses a·ℓ + (1 − a)⟨p, ℓ⟩ (Gaillard, Stoltz and van Erven,
        Eq. 9). Exploration is mixed in first, so a sleeping arm is never played. FTRL adds a `hint` to its total, and
        mirror descent takes one more step on it. Under FTRL a round's `eta` is the rate behind this round's p, and
        under mirror descent that of the step on its loss. Most learners also take one rate per arm.
        """
        if known:
            with self._undone_on_error():
                self._know({**self._known, **known_before_play(known, self)})
                return self._current().copy()
        return self._current().copy()

    def choose(self, **known: Any) -> Any:
        """Draw an arm, or one for each row of a batch. The keywords are those of `probabilities`.

        Under semi-bandit feedback it draws a list of arms, or for a batch an array that is true at those drawn.
        """
        p = self.probabilities(**known) if known else self._current()
        if self.domain is not SIMPLEX:
            _check_drawable(p, self.domain, self.estimator.feedback)
        if self.estimator.feedback == "semi-bandit":
            chosen = np.empty((math.prod(self.batch), self.arms), dtype=bool)
            draw_sets(p.reshape(chosen.shape), self.generator.random(len(chosen)), chosen)
            return chosen.reshape(p.shape) if self.batch else np.flatnonzero(chosen).tolist()
        if not self.batch:
            return draw(p, self.generator.random())
        return drawn_arms(p, self.generator)

    def update(
        self,
        losses: Any = None,
        *,
        arm: Any = None,
        loss: Any = None,
        probabilities: Any = None,
        delay: Any = None,
        **known: Any,
    ) -> None:
        """End the round: `losses` for full information, `arm` and `loss` for a bandit, else `arm` and `losses`.

        A loss that was not seen may be None or NaN. With a `delay`, the feedback arrives after that many
        more rounds. `probabilities` says that the arm was drawn from those, and not from the learner's own,
        as when replaying a record. Other keywords are those of `probabilities()`. An error leaves the
        learner as it was.

        Feedback that arrives together is used in the order of its rounds, each with the probability of its own draw.
        """
        if known:
            with self._undone_on_error():
                self.probabilities(**known)
                return self.update(losses, arm=arm, loss=loss, probabilities=probabilities, delay=delay)
        estimator, shape, before = self.estimator, self._shape, self._known
        seen, arm = checked_feedback(estimator, shape, self.loss_range, losses, arm, loss, before.get("awake"))
        delay = 0 if delay is None else checked_delay(delay, self)
        if probabilities is not None:
            probabilities = checked_probabilities(probabilities, shape, estimator.feedback == "semi-bandit")
        if estimator.feedback == "full":
            return self.advance(seen, None, None, delay)
        p = self._current() if probabilities is None else probabilities
        is_plainly_safe = type(seen) is float and p[arm] > self._least_chance * (1 + abs(seen))  # a usual bandit round
        if not is_plainly_safe:
            check_chance(estimator.given(before), seen, arm, p, self.round, self._least_chance)
        return self.advance(seen, arm, p, delay)

    # Playing without the checks, on doubles that will not be modified

    def _know(self, known: Known) -> None:
        """Set what is known before this round is played."""
        if known is not self._known and (known or self._known):
            self._known, self._additions = known, self._additions.union(known)
            self._forget()

    def _current(self) -> Array:
        """`probabilities` without the copy. Do not modify it."""
        if self._p is None:
            p = self._mixed()
            self._p = among_awake(p, self._known["awake"], partial(self._log_of, p)) if "awake" in self._known else p
        return self._p

    def advance(self, losses: Any, arm: Any = None, p: Array | None = None, delay: int = 0) -> None:
        """End the round as `update` does, without checks. For a bandit `losses` is the loss; `p` is `probabilities`."""
        own, known = self._current() if self._p is None else self._p, self._known
        p = own if p is None else p
        if known or delay or self._waiting or self._hints:
            estimate = self.estimator.given(known).estimate(losses, arm, p, self.round)
            if "awake" in known:
                regrets = self._with_mean_error(exact_regrets(p, estimate), p, estimate)
                estimate, regrets = with_sleepers(estimate, regrets, known["awake"])
                self._receive(Feedback(estimate, self._mixed(), known, regrets), delay)
            else:
                self._receive(Feedback(estimate, p, known), delay)
        else:
            self.learn(self.estimator.estimate(losses, arm, p, self.round), p)
        self._next_round()

    def _receive(self, feedback: Feedback, delay: int) -> None:
        """Learn from all that arrives now, in the order of its rounds, and keep what is delayed."""
        with self._undone_on_error():
            arrived = self._waiting.get(self.round, ())
            if not delay:
                arrived += (feedback,)
            for each in arrived:
                self._known, self._regrets = each.known, each.regrets
                self.learn(each.losses, each.p)
                self._last_losses = each.losses if self._hints else None
                self._forget()
        self._known, self._regrets = {}, None
        self._waiting.pop(self.round, None)
        if delay:
            self._waiting[self.round + delay] = (*self._waiting.get(self.round + delay, ()), feedback)
            self._additions |= {"delay"}

    def _next_round(self) -> None:
        self.round += 1
        self._p, self._own, self._solved = None, None, ()

    def _mixed(self) -> Array:
        """The distribution with its exploration, before any arm is put to sleep."""
        p, exploration = self._own_distribution(), self.current_exploration()
        return p if exploration is None else (1 - exploration[0]) * p + exploration[1]

    def _regroup(self, batch: tuple[int, ...], rows_of: Callable[[Array], Array]) -> None:
        super()._regroup(batch, rows_of)
        self._shape = (*batch, self.arms)
        self._known = mapped(self._known, rows_of)
        self._waiting = {due: tuple(each.mapped(rows_of) for each in queue) for due, queue in self._waiting.items()}
        self._last_losses = None if self._last_losses is None else rows_of(self._last_losses)

    # Looking inside

    def log_probabilities(self) -> Array:
        """ln p, finite where p has underflowed if p is the answer to a step."""
        return self._log_of(self._current()).copy()

    def _log_of(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return next((solution.log_p for _, solution in self._solved if solution.p is p), np.log(p))

    def _unmixed(self, p: Array) -> Array:
        """What a distribution that is played in this round was before exploration was mixed in."""
        share, floor = self.current_exploration() or (0, 0)
        return (p - floor) / (1 - share) if np.all(share < 1) else p

    def steps(self) -> list[Step]:
        """The steps whose minimisers make up this round's distribution."""
        self._own_distribution()
        return [step for step, _ in self._solved] + [step for part in self._parts() for step in part.steps()]

    def problems(self) -> list[cp.Problem]:
        """The `steps` as a textbook writes them in cvxpy."""
        return [row.problem() for step in self.steps() for row in step.rows()]

    def guarantee(self, rounds: int | None = None) -> Guarantee:
        """The regret bound after `rounds` (by default the horizon, or else those played), and whether it applies."""
        rounds = integer(rounds, "rounds", 1) if rounds is not None else self.horizon or max(self.round - 1, 1)
        low, high = (0, math.inf) if takes_any(self.loss_range) else self.loss_range
        if any(isinstance(value, Schedule) and not isinstance(value, Rate) for value in self.parameters.values()):
            guarantee = Guarantee("No guarantee is known", "none", {"schedules of the form c·tᵃ": False})
        else:
            guarantee = self._guarantee(rounds)
        beyond = {f"no {USES[key]}": False for key in sorted(self._additions - self.theorem_covers)}
        author = next(kind for kind in type(self).__mro__ if "_guarantee" in vars(kind))
        assumptions = {**guarantee.assumptions, **beyond}
        if author is not Learner:
            assumptions |= unchanged(self, author)
        return dataclasses.replace(guarantee, assumptions=assumptions, largest_regret=rounds * (high - low))

    @property
    def parameters(self) -> dict[str, Any]:
        """The constructor's arguments, with the defaults worked out."""
        required, optional = arguments_of(type(self))
        names = [key for key in [*required, *optional, "horizon"] if key not in ("engine", "seed", "batch")]
        values = {key: getattr(self, key, None) for key in names} | self._options()
        return {key: value for key, value in values.items() if value is not None}

    def _options(self) -> dict[str, Any]:
        given = {"prior": self._prior, "mixing": self._mixing, "hints": self._hints}
        return {key: value for key, value in given.items() if value is not None}

    def to_record(self) -> dict[str, Any]:
        """The first line of a trace of this learner."""
        return {"learner": self.name} | {key: recorded(value) for key, value in self.parameters.items()}

    def __repr__(self) -> str:
        fields = (
            f"{key}={value!r}" if hasattr(value, "to_record") else f"{key}={shown(value)}"
            for key, value in self.parameters.items()
        )
        return f"{type(self).__name__}({', '.join(fields)})"

    # For subclasses

    def solve(self, step: Step) -> Solution:
        """Solve a step on the learner's engine, and keep it for `steps`."""
        solution = self.engine(step)
        self._solved += ((step, solution),)
        return solution

    def _own_distribution(self) -> Array:
        """The result of `distribution`, before any exploration or sleep."""
        if self._own is None:
            self._solved = ()
            self._own = self.distribution()
        return self._own

    @property
    def _solution(self) -> Solution:
        """The answer to this round's own step, or to the first if there are several."""
        self._own_distribution()
        return self._solved[0][1]

    def current_rate(self) -> Any:
        """η_t: the round's own if it brought one, and otherwise that of the schedule `eta`."""
        if self._known and "eta" in self._known:
            return self._known["eta"]
        eta = self.eta
        return eta(self.round) if callable(eta) else eta

    def _current_hint(self) -> Array | None:
        """The guess at this round's losses, if there is one."""
        return self._known.get("hint", self._last_losses)

    def instant_regrets(self, p: Array, losses: Array) -> Array:
        """r = p·ℓ − ℓ, for use in `learn`. It is exactly 0 for an arm that slept."""
        if self._regrets is not None:
            return self._regrets
        wide = self.hooks.scale_free or takes_any(self.loss_range)
        regrets = exact_regrets(p, losses) if wide else np.vecdot(p, losses)[..., None] - losses
        return self._with_mean_error(regrets, p, losses)

    def _with_mean_error(self, regrets: Array, p: Array, losses: Array) -> Array:
        """The regrets with the checker's error in p·ℓ, if it has set one. The mean of a single loss has none."""
        if self._mean_error is None:
            return regrets
        return regrets + self._mean_error * (np.vecdot(p, abs(losses)) * (np.count_nonzero(p, axis=-1) > 1))[..., None]

    def _prior_weights(self) -> Array:
        """π, which is uniform unless a `prior` was given."""
        return self.filled(1 / self.arms if self._prior is None else self._prior)

    def _relative_log_prior(self) -> Array:
        """ln Kπ, which is 0 without a prior."""
        return self.filled(0.0 if self._prior is None else np.log(self.arms * self._prior))

    def filled(self, value: Any, width: int | None = None) -> Array:
        """An array of this value with the batch axes in front, and then one entry per arm, or `width` entries."""
        return np.full((*self.batch, self.arms if width is None else width), value, dtype=float)

    def _needs_horizon(self, field: str) -> int:
        if self.horizon is None:
            raise InputError(f"{field}: give it, or give the horizon from which its default is worked out")
        return self.horizon

    @property
    def _log_arms(self) -> float:
        """ln K for default rates, which must be positive even with one arm."""
        return math.log(max(self.arms, 2))


def drawn_arms(p: Array, generator: np.random.Generator) -> Array:
    """One arm from each distribution along the last axis."""
    rows = p.reshape(-1, p.shape[-1])
    arms = np.empty(len(rows), dtype=int)
    draw_rows(rows, generator.random(len(rows)), arms)
    return arms.reshape(p.shape[:-1])


def _check_drawable(p: Array, domain: Domain, feedback: str) -> None:
    if feedback == "semi-bandit":
        if not domain.is_simplex_or_box:
            raise InputError(
                f"choose: only the problem knows the sets of a {domain.name}; draw one with mean p yourself"
            )
    elif p.min() < 0 or abs(p.sum(axis=-1) - 1).max() > SUM_ROUNDING:
        raise InputError("choose: the points of this domain are not distributions over the arms")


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
