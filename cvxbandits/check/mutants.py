"""The known faults, each as a change that makes one of our learners commit it."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.replay import Change
from cvxbandits.engines import quick_engine
from cvxbandits.errors import InputError
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import FTRL, OMD, Learner
from cvxbandits.learners.estimators import Estimator, Observed
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Shannon
from cvxbandits.rounds import Round
from cvxbandits.schedules import Function, Rate
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

FACTORS = 2.0 ** np.arange(-12, 12.1, 1.5)
FLOORS = np.geomspace(1e-6, 1, 25)


class Mutant(NamedTuple):
    fault: str
    description: str
    change: Change


class Family(NamedTuple):
    """A fault with a number in it. `grid` spans the plausible numbers, and `description` has a place for one."""

    fault: str
    description: str
    change: Callable[[float, Learner], Learner]
    grid: Array


def mutants(learner: Learner) -> Iterator[Mutant]:
    for kind in (_clocks, _rewards, _importance_weights, _transposed, _other_templates):
        yield from kind(learner)


def stale_probabilities(trace: Trace) -> Iterator[Mutant]:
    """A late loss is divided by its arm's probability in the round of its arrival, or in the next."""
    if trace.learner.feedback != "bandit" or trace.extras & {"delay", "propensity"} != {"delay"}:
        return
    for later in (0, 1):
        waiting: dict[int, list[Round]] = {}
        ratios = np.ones(trace.rounds + 1)
        for each in (each for rounds in trace.chunks() for each in rounds.each()):
            waiting.setdefault(each.t + each.delay + later * bool(each.delay), []).append(each)
            for earlier in waiting.pop(each.t, []):
                ratios[earlier.t] = each.p[earlier.arm] / earlier.p[earlier.arm]
        yield Mutant(
            "stale-probability",
            "a stale probability: a delayed loss is divided by its arm's probability on arrival, and not at its draw",
            partial(_patched, "estimate", lambda f, loss, arm, p, t, ratios=ratios: f(loss, arm, p * ratios[t], t)),
        )


def families(learner: Learner) -> Iterator[Family]:
    description = "a learning rate that is {} times the right one"
    if "eta" in learner.additions or isinstance(learner.parameters.get("eta"), Function):
        yield Family("learning-rate", description, _scaled_round_rate, FACTORS)
    elif "eta" in learner.parameters:
        yield Family("learning-rate", description, _scaled_rate, FACTORS)
    if "eta" not in learner.parameters or learner.estimator.name == "reduced-variance":
        yield Family("learning-rate", description, _scaled_losses, FACTORS)
    if learner.feedback != "full":
        fault, clipped = "clipped-importance-weight", "a clipped importance weight: "
        yield Family(fault, clipped + "a probability is raised to at least {}", _floored, FLOORS)
        yield Family(fault, clipped + "an estimate is cut off at {}", _cut_off, 1 / FLOORS)
        yield Family(fault, clipped + "{} is added to the probability", _padded, FLOORS)


def extremes(estimator: Estimator, each: Round) -> tuple[float, float]:
    """The least chance that this round's estimate divides by, and its largest entry. A limit acts on these first."""
    watched, chances = copy.copy(estimator := estimator.given(each.known)), []

    def chance(p: Array, arm: Any) -> Any:
        chances.append(estimator.chance(p, arm))
        return chances[-1]

    watched.chance = chance  # type: ignore[method-assign]
    estimate, seen = watched.estimate(each.losses, each.arm, each.p, each.t), estimator.seen(each.arm)
    least = np.min([x if seen is None else np.min(x, where=seen, initial=1) for x in chances], initial=1)
    return float(least), float(abs(estimate).max())


def _clocks(learner: Learner) -> Iterator[Mutant]:
    eta = getattr(learner, "eta", None)
    if isinstance(eta, Rate) and eta.power:
        for shift, sign in [(1, "+"), (-1, "−")]:
            description = f"a clock that is off by one: the rate of round t is that of t {sign} 1"
            # The estimator follows the clock, or it does not.
            for change in (_rebuilt, _with) if "eta" in learner.parameters else (_with,):
                yield Mutant("clock", description, partial(change, eta=replace(eta, shift=eta.shift + shift)))


def _rewards(learner: Learner) -> Iterator[Mutant]:
    turns: list[tuple[str, Callable[[Any], Any]]] = [
        ("rewards taken for losses: each ℓ is read as 1 − ℓ", lambda loss: 1 - loss),
        ("rewards taken for losses: the sign of each loss is flipped", np.negative),
        ("estimating the rewards 1 − ℓ, where this learner estimates losses", lambda loss: loss - 1),
        ("estimating losses, where this learner estimates the rewards 1 − ℓ", lambda loss: loss + 1),
    ]
    for description, turn in turns[: 2 if learner.feedback == "semi-bandit" else 4]:
        change = partial(_patched, "estimate", lambda f, loss, *rest, turn=turn: f(turn(loss), *rest))
        yield Mutant("rewards", description, change)


def _importance_weights(learner: Learner) -> Iterator[Mutant]:
    if learner.feedback == "full":
        return
    yield Mutant(
        "missing-importance-weight",
        "a missing importance weight: the loss is not divided by its chance of being seen",
        partial(_patched, "chance", lambda f, p, arm: np.ones_like(f(p, arm))),
    )
    if learner.current_exploration() is not None:
        yield Mutant(
            "before-mixing",
            "dividing by the probability before exploration is mixed in",
            lambda twin: _patched("chance", lambda f, p, arm: f(np.maximum(twin.unmixed(p), 1e-20), arm), twin),
        )


def _transposed(learner: Learner) -> Iterator[Mutant]:
    graph = getattr(learner, "graph", None)
    if graph is not None and graph.directed and type(learner.estimator) is Observed:
        other = Observed(graph.transposed())
        mutant = partial(Mutant, "transposed-graph", "a transposed graph: an edge [i, j] is read as j showing i")
        yield mutant(partial(_patched, "chance", lambda _, p, arm: other.chance(p, arm)))
        yield mutant(partial(_with, estimator=other))


def _other_templates(learner: Learner) -> Iterator[Mutant]:
    steps, eta = learner.steps(), getattr(learner, "eta", None)
    if len(steps) != 1 or steps[0].domain is not learner.domain or learner.additions & {"prior", "hint", "hints"}:
        return
    if isinstance(learner, MirrorDescent) and learner.fixed is not None:  # no FTRL step has its fixed term
        return
    mirror = steps[0].is_mirror or isinstance(learner, MirrorDescent)  # whose first step may only find its start
    description = "FTRL in place of mirror descent" if mirror else "mirror descent in place of FTRL"
    mutant = partial(Mutant, "ftrl-or-mirror", description)
    if not mirror:
        yield mutant(lambda twin: _with(twin, engine=_AsMirrorDescent(lagging=False)))
        yield mutant(lambda twin: _with(twin, engine=_AsMirrorDescent(lagging=True)))
        return
    yield mutant(lambda twin: _with(twin, engine=_AsFTRL()))
    if isinstance(eta, Rate):
        yield mutant(lambda twin: _with(twin, engine=_AsFTRL(), eta=replace(eta, shift=eta.shift + 1)))


def _floored(floor: float, learner: Learner) -> Learner:
    return _patched("chance", lambda f, *arguments: np.maximum(f(*arguments), floor), learner)


def _cut_off(cap: float, learner: Learner) -> Learner:
    return _patched("estimate", lambda f, *arguments: np.clip(f(*arguments), -cap, cap), learner)


def _padded(padding: float, learner: Learner) -> Learner:
    return _patched("chance", lambda f, *arguments: f(*arguments) + padding, learner)


def _patched(method: str, faulty: Callable[..., Any], learner: Learner) -> Learner:
    """The learner with a method of its estimator replaced by `faulty(the right method, *arguments)`."""
    estimator = copy.copy(learner.estimator)
    setattr(estimator, method, partial(faulty, getattr(learner.estimator, method)))
    return _with(learner, estimator=estimator)


def _with(learner: Learner, **attributes: Any) -> Learner:
    vars(learner).update(attributes)
    return learner


def _rebuilt(learner: Learner, **changes: Any) -> Learner:
    parameters = learner.parameters | changes
    if "bias" in parameters and parameters["bias"] == 5 * learner.parameters["eta"]:
        del parameters["bias"]  # it follows the rate
    if isinstance(learner, FTRL | OMD):
        parameters["estimator"] = learner.estimator.name
    try:
        return type(learner)(**parameters, engine=quick_engine, batch=learner.batch)
    except TypeError:
        raise InputError("a user's learner need not be made from its parameters alone") from None


def _scaled_round_rate(factor: float, learner: Learner) -> Learner:
    rate = learner.current_rate
    return _with(learner, current_rate=lambda: factor * rate())


def _scaled_rate(factor: float, learner: Learner) -> Learner:
    eta = learner.parameters["eta"]
    return _rebuilt(learner, eta=replace(eta, scale=eta.scale * factor) if isinstance(eta, Rate) else eta * factor)


def _scaled_losses(factor: float, learner: Learner) -> Learner:
    def engine(step: Step) -> Solution:
        return quick_engine(step.replaced(losses=step.losses * factor))

    return learner.copy(engine)


class _AsFTRL:
    """An engine that answers mirror steps as FTRL would: from the first step's start, on all the losses so far."""

    def __init__(self) -> None:
        self.first: Step | None = None
        self.total: Any = 0.0

    def __call__(self, step: Step) -> Solution:
        self.first, self.total = self.first or step, self.total + step.losses
        if not isinstance(step.domain, Simplex):
            return quick_engine(Step.unchecked(self.total, step.regularizer, step.domain))
        start = self.first.previous, self.first.log_previous
        return quick_engine(Step.unchecked(self.total, step.regularizer, step.domain, *start))


class _AsMirrorDescent:
    """An engine that answers FTRL steps as mirror descent would, at this round's rate or the `lagging` one."""

    def __init__(self, lagging: bool) -> None:
        self.lagging = lagging
        self.last: tuple[Step, Solution] | None = None

    def __call__(self, step: Step) -> Solution:
        self.last = step, quick_engine(step if self.last is None else self._posed(step, *self.last))
        return self.last[1]

    def _posed(self, step: Step, before: Step, answer: Solution) -> Step:
        """It is posed as FTRL on ℓ − ∇ψ(previous), so that no other kernel is compiled."""
        term = (before if self.lagging else step).regularizer
        posed = Step.unchecked(step.losses - before.losses, term, step.domain)
        if isinstance(term, Shannon):  # p may have underflowed
            slopes = term.gradient(np.ones(step.arms)) + term.weight * answer.log_p
        elif posed.is_coordinatewise:
            slopes = term.gradient(answer.p)
        else:
            rows = [posed.row(row).regularizer.gradient(answer.p[row]) for row in np.ndindex(step.batch)]
            slopes = np.reshape(rows, answer.p.shape)
        if not (slopes < np.inf).all():
            raise InputError("mirror descent cannot go on from a point at which ψ has no slope")
        return posed.replaced(losses=posed.losses - slopes)
