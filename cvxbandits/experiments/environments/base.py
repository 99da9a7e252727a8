"""What every environment can do."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments.extras import EXTRAS, Extra, as_extra
from cvxbandits.fast.draw import draw_sets
from cvxbandits.learners.base import Learner, recorded
from cvxbandits.learners.loss_ranges import ANY_FINITE
from cvxbandits.learners.options import USES
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.terms import CliqueBarrier
from cvxbandits.validation import Array, arguments_of, keys, shown

RESCALE = "; rescale = true maps the losses onto the learner's range"


class Environment(ABC):
    """A source of loss vectors. The learner's own kind of feedback decides how much of each it sees.

    A subclass writes `draw`, and keeps each constructor argument in an attribute of the same name. It is
    never changed by a run, which works on the copy that `started` makes.
    """

    name: ClassVar[str]
    arms: int
    rounds: int | None = None  # how many there are, if they run out
    loss_range: tuple[float, float] = ANY_FINITE  # of what the learner is shown
    segments = 1  # with `distinct`, the comparator that suits it
    distinct: int | None = None
    planted = False  # does that comparator hold the arm of least mean in every round?
    reacts = False  # does `react` need to see each round's play?
    oblivious = True  # does `draw` give the losses that are shown, whatever is played?
    feedback: tuple[str, ...] = ("full", "bandit", "graph", "semi-bandit")
    domain: Domain | None = None  # where learners must play, if it has points of its own
    point = ""  # and what one of them is called
    extras: Mapping[str, Extra] = {}
    notes: tuple[str, ...] = ()
    generators: Sequence[np.random.Generator]

    def with_extras(self, **extras: Any) -> Self:
        """A copy whose rounds also bring `awake`, `hint`, `advice`, `delay`, or a logged `eta` or `gamma`.

        Each is a constant, a table with a row per round, a function of `now.round`, `now.losses` and `now.generator`,
        or one of these random models. None takes it away.

        awake   {"chance": c}: each arm is awake with this chance, or its own in a list, given that one arm is
        hint    {"noise": σ}: the round's losses, with normal errors
        advice  {"accuracy": [a, …], "uniform": False}: each expert names the round's best arm with its chance, and
                otherwise a random one; `uniform` adds a uniform expert
        delay   {"mean": d}: geometric; or {"most": d}: uniform from 0 to d

        A table is an array, a DataFrame, a path, or {"file": path} with `columns`, `ignore`, `header` or `decimal`.
        Named columns are matched to named arms in any letter case. Other names are an error, unless `columns` lists
        them in the arms' order. Advice has a column for each expert and arm, expert by expert.

        `now.losses` is None for `awake`, and where the losses follow the play. Each run gets its own copy of a callable
        object, which may therefore remember. Delays or rates from a model or a function make each run play alone.

        A hint is in the units of the losses, and `rescale` maps it with them. A hint or advice from a model or a
        function may give away the round's losses, so the result has no pseudo-regret. Feedback that is due after the
        last round never arrives. An extra that the learner cannot use is an error.

        >>> import cvxbandits as cb
        >>> table = cb.LossTable([[0, 1], [1, 0]]).with_extras(awake=[[1, 1], [1, 0]])
        >>> cb.simulate(cb.Hedge(2, engine="fast"), table).regret
        array([[0.5, 0.5]])
        """
        twin, kept = copy.copy(self), dict(self.extras)
        for key, value in keys(extras, [], EXTRAS).items():
            kept.pop(key, None)
            if value is None:
                continue
            extra = as_extra(key, value, self.labels)
            if extra.needs_losses and not self.oblivious:
                raise InputError(f"{key}: it is made from the round's losses, and in {self.name} those follow the play")
            if extra.rounds and twin.rounds not in (None, extra.rounds):
                raise InputError(f"{key}: expected a row for each of {twin.rounds:,} rounds, got {extra.rounds:,}")
            twin.rounds, twin.notes = twin.rounds or extra.rounds, (*twin.notes, *extra.notes)
            if key != "delay" or extra.random or extra.longest_delay:  # a delay of 0 suits every learner
                kept[key] = extra
        twin.extras = {key: kept[key] for key in EXTRAS if key in kept}
        return twin

    def started(self, generators: Sequence[np.random.Generator], horizon: int) -> Self:
        """A copy that serves one batch of runs, each with its own generator."""
        twin = copy.copy(self)
        twin.generators = generators
        return twin

    @abstractmethod
    def draw(self, t: Array, horizon: int) -> Array:
        """The losses of the next rounds t, of shape (runs, rounds, arms), with one row if all runs share them."""

    def means_at(self, t: Array, horizon: int) -> Array | None:
        """The mean losses of the rounds t, of shape (rounds, arms), if they are known."""
        return None

    def react(self, t: int, p: Array, last_arms: Array | None, losses: Array) -> Array:
        """What the learners are shown once they have chosen p. It may write this round's `losses` first."""
        return losses

    def draw_sets(self, p: Array, generators: Sequence[np.random.Generator]) -> Array:
        """For each run's p and generator, a set of arms with that mean, as a row of booleans."""
        chosen = np.empty(p.shape, dtype=bool)
        draw_sets(p, uniforms(generators, 1)[:, 0], chosen)
        return chosen

    def own_loss(self) -> Array | None:
        """Each run's loss so far, where that is not the sum of p·ℓ."""
        return None

    def measures(self, t: int) -> dict[str, Array]:
        """Further figures for each run after round t, which was just played."""
        return {}

    def references(self, rounds: int) -> dict[str, float]:
        """Figures that describe the instance, to read results against."""
        return {}

    def check_learner(self, learner: Learner) -> None:
        """Raise unless the learner can play here."""
        if learner.feedback not in self.feedback:
            raise InputError(f"{self.name} has no meaning under {learner.feedback} feedback")
        if learner.feedback == "semi-bandit" and self.domain is None and not learner.domain.is_simplex_or_box:
            raise InputError(
                f"domain: sets are drawn on a simplex, on a box or in an MDP, not on a {learner.domain.name}"
            )
        for extra in self.extras.values():
            extra.check(learner)
        if "advice" in learner.takes and "advice" not in self.extras:
            raise InputError(f"advice: {learner.name} follows experts' advice, and {self.name} was given none")

    def check(self, rounds: int, low: float, high: float) -> None:
        """Raise if it is known beforehand that these rounds cannot be served with losses from `low` to `high`."""
        least, most = self.loss_range
        if self.loss_range != ANY_FINITE and not low <= least <= most <= high:
            raise InputError(f"{self.name} has losses from {least:g} to {most:g}, not {low:g} to {high:g}{RESCALE}")

    @property
    def extras_in_words(self) -> str:
        return " and ".join(USES[key] for key in self.extras)

    @property
    def labels(self) -> list[str]:
        return [f"arm {arm}" for arm in range(self.arms)]

    @property
    def gaps(self) -> Array | None:
        """δ_i = μ_i − min μ, where that is the same in every round."""
        return None

    def clique_gaps(self, cliques: Any) -> Array:
        """Erez and Koren's Δ_k: the least δ_i in clique k without the best arm, and ∞ if that leaves none."""
        if (gaps := self.gaps) is None:
            raise InputError(f"{self.name} has no fixed gaps")
        partition = CliqueBarrier(cliques)
        partition.check((self.arms,))
        others = np.where(np.arange(self.arms) == gaps.argmin(), math.inf, gaps)
        return np.array([others[list(clique)].min() for clique in partition.cliques])

    @property
    def parameters(self) -> dict[str, Any]:
        values = {key: getattr(self, key, None) for names in arguments_of(type(self)) for key in names}
        return {key: value for key, value in values.items() if value is not None}

    def to_record(self) -> dict[str, Any]:
        fields = {key: described(value) for key, value in self.parameters.items()}
        return {"name": self.name} | fields | {key: extra.record for key, extra in self.extras.items()}

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={shown(value)}" for key, value in self.parameters.items())
        extras = ", ".join(f"{key}={shown(extra.record)}" for key, extra in self.extras.items())
        return f"{type(self).__name__}({fields})" + (f".with_extras({extras})" if extras else "")

    def uniforms(self, *shape: int) -> Array:
        """For each run, an array of this shape from its own stream."""
        return uniforms(self.generators, *shape)


def uniforms(generators: Sequence[np.random.Generator], *shape: int) -> Array:
    values = np.empty((len(generators), *shape))
    for generator, row in zip(generators, values, strict=True):
        generator.random(out=row)
    return values


def described(value: Any) -> Any:
    """A value as JSON holds it, with Python code by its name."""
    try:
        return recorded(value)
    except InputError:
        return getattr(value, "__qualname__", None) or repr(value)
