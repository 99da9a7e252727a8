"""The known faults that a first line cannot always describe, as changes that make the declared learner commit them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.estimators import Observed


class Fault(NamedTuple):
    """`change(learner)` commits it. If it has a number, that comes first, and its `description` has a place for it.

    `start(right, applied, chance)` then proposes the number from one wrong estimate. A fault is `configurable` if some
    first line may describe it.
    """

    name: str
    description: str
    change: Callable[..., Learner]
    start: Callable[[float, float, float], float] | None = None
    configurable: bool = True


def known_faults(run: Trace) -> Iterator[Fault]:
    """The faults that this run's learner could commit. Those with no number come first."""
    learner = run.opened()
    for kind in (_rewards, _importance_weights, _transposed):
        yield from kind(learner)
    yield from _stale_probabilities(run)
    yield Fault(
        "learning-rate",
        "a learning rate that is {} times the right one",
        _scaled_rate if "eta" in learner.takes else _scaled_losses,
        start=lambda right, applied, chance: applied / right,
    )
    if learner.feedback != "full":
        yield from _clipped_weights()


def _clipped_weights() -> Iterator[Fault]:
    name, clipped = "clipped-importance-weight", "a clipped importance weight: "
    yield Fault(
        name,
        clipped + "a probability is raised to at least {}",
        _floored,
        start=lambda right, applied, chance: chance * right / applied,
        configurable=False,
    )
    yield Fault(
        name,
        clipped + "an estimate is cut off at {}",
        _cut_off,
        start=lambda right, applied, chance: abs(applied),
        configurable=False,
    )
    yield Fault(
        name,
        clipped + "{} is added to the probability",
        _padded,
        start=lambda right, applied, chance: chance * (right / applied - 1),
    )


def _stale_probabilities(run: Trace) -> Iterator[Fault]:
    """A late loss is divided by its arm's probability in the round of its arrival, or in the next."""
    if run.learner.feedback != "bandit" or run.extras & {"delay", "propensity"} != {"delay"}:
        return
    chunks = list(run.chunks())
    p, arms = np.concatenate([each.p for each in chunks]), np.concatenate([each.arms for each in chunks])
    delays = np.concatenate([each.extras.get("delay", np.zeros_like(each.arms)) for each in chunks])
    t = np.arange(len(p))
    for later in (0, 1):
        ratios = p[np.minimum(t + delays + later * (delays > 0), len(p) - 1), arms] / p[t, arms]
        yield Fault(
            "stale-probability",
            "a stale probability: a delayed loss is divided by its arm's probability on arrival, and not at its draw",
            partial(_patched, "estimate", lambda f, loss, arm, p, t, ratios=ratios: f(loss, arm, p * ratios[t - 1], t)),
            configurable=False,
        )


def _rewards(learner: Learner) -> Iterator[Fault]:
    turns: list[tuple[str, Callable[[Any], Any]]] = [
        ("rewards taken for losses: each ℓ is read as 1 − ℓ", lambda loss: 1 - loss),
        ("rewards taken for losses: the sign of each loss is flipped", np.negative),
    ]
    if learner.feedback != "semi-bandit":
        turns += [
            ("estimating the rewards 1 − ℓ, where this learner estimates losses", lambda loss: loss - 1),
            ("estimating losses, where this learner estimates the rewards 1 − ℓ", lambda loss: loss + 1),
        ]
    for description, turn in turns:
        change = partial(_patched, "estimate", lambda f, loss, *rest, turn=turn: f(turn(loss), *rest))
        yield Fault("rewards", description, change)


def _importance_weights(learner: Learner) -> Iterator[Fault]:
    if learner.feedback == "full":
        return
    yield Fault(
        "missing-importance-weight",
        "a missing importance weight: the loss is not divided by its chance of being seen",
        partial(_patched, "chance", lambda f, p, arm: np.ones_like(f(p, arm))),
        configurable=False,
    )
    if learner.current_exploration() is not None:
        yield Fault(
            "before-mixing",
            "dividing by the probability before exploration is mixed in",
            lambda twin: _patched("chance", lambda f, p, arm: f(np.maximum(twin._unmixed(p), 1e-20), arm), twin),
            configurable=False,
        )


def _transposed(learner: Learner) -> Iterator[Fault]:
    graph = getattr(learner, "graph", None)
    if graph is not None and graph.directed and type(learner.estimator) is Observed:
        other = Observed(graph.transposed())
        fault = partial(Fault, "transposed-graph", "a transposed graph: an edge [i, j] is read as j showing i")
        yield fault(partial(_patched, "chance", lambda _, p, arm: other.chance(p, arm)), configurable=False)
        yield fault(partial(_with, estimator=other), configurable=False)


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


def _scaled_rate(factor: float, learner: Learner) -> Learner:
    rate = learner.current_rate
    return _with(learner, current_rate=lambda: factor * rate())


def _scaled_losses(factor: float, learner: Learner) -> Learner:
    engine = learner.engine
    return learner.copy(lambda step: engine(step.replaced(losses=step.losses * factor)))
