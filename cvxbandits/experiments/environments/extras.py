"""What a round brings besides its losses: sleeping arms, a hint, advice, a delay, or a logged rate."""

from __future__ import annotations

import copy
import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.loss_tables import read_columns
from cvxbandits.learners import Learner
from cvxbandits.learners.known import checked_value
from cvxbandits.learners.loss_ranges import LARGEST_LOSS
from cvxbandits.learners.options import check_use, known_before_play
from cvxbandits.limits import MAX_ROUNDS
from cvxbandits.validation import Array, flag, integer, keys, numbers, require, shown, within

EXTRAS = ("awake", "hint", "advice", "delay", "eta", "gamma")  # a key's position names its random stream
SINGLE = ("delay", "eta", "gamma")  # mostly one number per round, which all runs of a batch share
ADVICE_SUM = 1e-6  # arms are drawn from the advice, so it may miss a sum of 1 by single precision's rounding at most
ROUND_AXES = {"awake": 1, "hint": 1, "advice": 2}  # of one round's value; those in `SINGLE` need none
CONSTANTS = {
    "awake": "a confidence for each arm, {chance = …}",
    "hint": "a loss for each arm, {noise = …}",
    "advice": "a distribution for each expert, {accuracy = […]}",
    "delay": "a whole number, {mean = …}, {most = …}",
    "eta": "a number",
    "gamma": "a number",
}


class Upcoming(NamedTuple):
    """What a function that gives an extra knows of its round."""

    round: int
    losses: Array | None  # None for `awake`, and where the losses depend on the play
    generator: np.random.Generator


class Extra(ABC):
    """The values of one of `EXTRAS`. A run works on the copy that `started` makes."""

    key: str
    arms: int
    record: Any  # as JSON holds it
    rounds: int | None = None  # how many there are, if they run out
    random = True  # may two runs get different values?
    peeks = False  # may it tell the learner something of the round's own losses?
    needs_losses = False
    experts = 0  # of advice, if that is known
    uniform_expert = False  # is one of them known to be uniform in every round?
    longest_delay = 0  # that all runs share
    notes: tuple[str, ...] = ()
    generators: Sequence[np.random.Generator]
    learner: Learner

    def check(self, learner: Learner) -> None:
        """Raise unless the learner has a use for it."""
        check_use(learner, self.key)
        if self.key == "hint":
            known_before_play({"hint": np.zeros(self.arms)}, learner)  # it may have hints of its own
        if self.experts and self.experts != (count := getattr(learner, "experts", 0)):
            raise InputError(f"advice: it comes from {self.experts} experts, and the learner has experts = {count}")

    def started(self, generators: Sequence[np.random.Generator], learner: Learner) -> Self:
        twin = copy.copy(self)
        twin.generators, twin.learner = generators, learner
        return twin

    def draw(self, t: Array, losses: Array | None) -> Array:
        """The values in the next rounds t, of shape (runs, rounds, …), with one row if all runs share them."""
        rows = [None] * len(self.generators) if losses is None else list(losses)
        return np.stack([self._one_run(run, t, rows[run % len(rows)]) for run in range(len(self.generators))])

    @abstractmethod
    def _one_run(self, run: int, t: Array, losses: Any) -> Array: ...


class Listed(Extra):
    """A constant, or a table with a row per round."""

    random = False

    def __init__(self, key: str, arms: int, values: Array, constant: bool, notes: tuple[str, ...] = ()) -> None:
        self.key, self.arms, self.notes = key, arms, notes
        if constant:
            self.values, self.record = _checked(key, values, arms)[None], values.tolist()
        else:
            self.values, self.rounds = _checked_table(key, values, arms), len(values)
            self.record = {"shape": list(values.shape), "sha256": hashlib.sha256(values.tobytes()).hexdigest()}
        if key == "advice":
            self.experts = self.values.shape[1]
            self.uniform_expert = bool((abs(self.values * arms - 1) <= ADVICE_SUM).all(axis=(0, 2)).any())
        if key == "delay":
            self.longest_delay = int(self.values.max())

    def check(self, learner: Learner) -> None:
        super().check(learner)
        if self.key == "eta" and self.values.shape[-1] > 1:
            check_use(learner, "eta per arm")

    def draw(self, t: Array, losses: Array | None) -> Array:
        return self._one_run(0, t, None)[None]

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        return self.values[(t - 1) % len(self.values)]


class Computed(Extra):
    """A user's function of an `Upcoming` round. Each run gets its own copy, so a callable object may remember."""

    skipped_rows = 0  # of a table that is played from a later row; the function is still told the row of the whole
    _copies: list[Callable[[Upcoming], Any]]

    def __init__(self, key: str, arms: int, function: Callable[[Upcoming], Any]) -> None:
        self.key, self.arms, self.function, self.peeks = key, arms, function, key in ("hint", "advice")
        self.record = getattr(function, "__qualname__", None) or repr(function)

    def started(self, generators: Sequence[np.random.Generator], learner: Learner) -> Self:
        twin = super().started(generators, learner)
        twin._copies = [copy.deepcopy(self.function) for _ in generators]
        return twin

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        key, values = self.key, []
        for j, number in enumerate((t + self.skipped_rows).tolist()):
            seen = None if losses is None or key == "awake" else losses[j].copy()
            with located(f"round {number}"):
                answer = _doubles(self._copies[run](Upcoming(number, seen, self.generators[run])), key)
                values.append(_checked(key, answer, self.arms, getattr(self.learner, "experts", 0)))
                if key == "eta" and answer.size > 1:
                    check_use(self.learner, "eta per arm")
        return np.array(np.broadcast_arrays(*values))


class RandomSleep(Extra):
    """Each arm is awake with its `chance`, independently, given that at least one is."""

    key = "awake"

    def __init__(self, arms: int, chance: Any) -> None:
        given = numbers(chance, "chance")
        if given.shape not in [(), (arms,)]:
            raise InputError(f"chance: expected a number, or one for each of {arms} arms, got {shown(chance)}")
        require((given >= 0) & (given <= 1), given, "chance", "a probability")
        if not given.any():
            raise InputError("chance: no arm would ever be awake")
        self.arms, self.chance, self.record = arms, np.full(arms, given), {"chance": given.tolist()}
        first_awake = self.chance * np.cumprod([1.0, *(1 - self.chance[:-1])])
        self._reached = first_awake.cumsum() / first_awake.cumsum()[-1]

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        """Draw the first arm that is awake from its own distribution, and then the later ones independently."""
        drawn, arms = self.generators[run].random((len(t), self.arms + 1)), np.arange(self.arms)
        first = np.searchsorted(self._reached, drawn[:, :1], side="right")
        return ((arms == first) | ((arms > first) & (drawn[:, 1:] < self.chance))).astype(float)


class NoisyHint(Extra):
    """The round's own losses, each with a normal error whose standard deviation is `noise`."""

    key = "hint"
    peeks = needs_losses = True

    def __init__(self, arms: int, noise: float) -> None:
        self.arms, self.noise = arms, within(noise, "noise", 0, LARGEST_LOSS / 100)  # so that a hint stays in range
        self.record = {"noise": self.noise}

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        return losses + self.noise * self.generators[run].standard_normal(losses.shape)


class NoisyExperts(Extra):
    """Expert n names an arm of least loss with the chance `accuracy[n]`, and otherwise any arm at random.

    `uniform` adds a last expert, whose advice is the uniform distribution.
    """

    key = "advice"
    peeks = needs_losses = True

    def __init__(self, arms: int, accuracy: Any, uniform: bool = False) -> None:
        self.accuracy, self.uniform_expert = numbers(accuracy, "accuracy"), flag(uniform, "uniform")
        if self.accuracy.ndim != 1 or not self.accuracy.size:
            raise InputError(f"accuracy: expected a list with one chance per expert, got {shown(accuracy)}")
        require((self.accuracy >= 0) & (self.accuracy <= 1), self.accuracy, "accuracy", "a probability")
        self.arms, self.experts = arms, len(self.accuracy) + self.uniform_expert
        self.record = {"accuracy": self.accuracy.tolist(), "uniform": self.uniform_expert}

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        coins, guesses = self.generators[run].random((len(t), 2, len(self.accuracy))).swapaxes(0, 1)
        named = np.where(coins < self.accuracy, losses.argmin(axis=1)[:, None], (guesses * self.arms).astype(int))
        advice = np.full((len(t), self.experts, self.arms), 1 / self.arms)
        advice[:, : len(self.accuracy)] = named[..., None] == np.arange(self.arms)
        return advice


class RandomDelay(Extra):
    """Independent delays: geometric on 0, 1, 2, … with this `mean`, or uniform from 0 to `most`."""

    key = "delay"

    def __init__(self, arms: int, mean: float | None = None, most: int | None = None) -> None:
        if (mean is None) == (most is None):
            raise InputError("expected either mean or most")
        self.arms, self.mean = arms, None if mean is None else within(mean, "mean", 0, MAX_ROUNDS)
        self.most = integer(0 if most is None else most, "most", 0, MAX_ROUNDS)
        self.record = {"most": self.most} if mean is None else {"mean": self.mean}

    def _one_run(self, run: int, t: Array, losses: Any) -> Array:
        if self.mean is None:
            return self.generators[run].integers(self.most + 1, size=len(t))
        return np.minimum(self.generators[run].geometric(1 / (1 + self.mean), len(t)) - 1, MAX_ROUNDS)  # or never


MODELS: dict[str, tuple[Callable[..., Extra], list[str], list[str]]] = {
    "awake": (RandomSleep, ["chance"], []),
    "hint": (NoisyHint, ["noise"], []),
    "advice": (NoisyExperts, ["accuracy"], ["uniform"]),
    "delay": (RandomDelay, [], ["mean", "most"]),
}


def as_extra(key: str, value: Any, labels: list[str]) -> Extra:
    """The extra that a constant, a table, a random model's parameters or a function gives. `labels` name the arms."""
    arms = len(labels)
    if callable(value):
        return Computed(key, arms, value)
    if key == "hint" and isinstance(value, str) and value.lower() == "last":
        raise InputError('hint: the last losses are a learner\'s own guess, so give the learner hints = "last"')
    if isinstance(value, Mapping) and "file" not in value and key in MODELS:
        model, required, optional = MODELS[key]
        with located(key):
            keys(value, [], [*required, *optional, "file"])
            return model(arms, **keys(value, required, optional))
    if isinstance(value, Mapping | str | os.PathLike) or hasattr(value, "columns"):
        return _from_table(key, value, labels)
    values = _doubles(value, key)
    axes = ROUND_AXES.get(key, 0)
    if not (values.size and axes <= values.ndim <= max(axes + 1, 2)):
        raise InputError(
            f"{key}: expected {CONSTANTS[key]}, a table with a row per round, or a function; got {shown(value)}"
        )
    if values.shape == (arms,) and axes == 1 and hasattr(value, "to_frame"):  # a Series names its arms
        with located(key):
            values = values[_by_arm([str(name).strip() for name in value.index], labels, in_order=False)]
    return Listed(key, arms, values, constant=values.ndim == axes)


def _from_table(key: str, source: Any, labels: list[str]) -> Listed:
    """An extra from a file or a DataFrame. Advice has a column for each expert and arm, expert by expert."""
    with located(key):
        options = {"file": source}
        if isinstance(source, Mapping):
            options = keys(source, ["file"], ["columns", "ignore", "header", "decimal"])
        table = read_columns(options.pop("file"), **options)
        values, arms = table.values, len(labels)
        if key == "advice":
            if values.shape[1] % arms:
                raise InputError(f"expected {arms} columns for each expert, got {values.shape[1]} in all")
            experts = np.arange(values.shape[1]).reshape(-1, arms)
            order = [own[_by_arm([table.names[k] for k in own], labels, in_order=True)] for own in experts]
            values = values.take(order, axis=1)
        elif values.shape[1] == arms > 1:
            values = values.take(_by_arm(table.names, labels, in_order="columns" in options), axis=1)
    return Listed(key, arms, values, False, tuple(f"{key}: {note}" for note in table.notes))


def _by_arm(names: list[str], labels: list[str], in_order: bool) -> list[int]:
    """For each arm, its position among the names. Other names than the arms' go by order only if `in_order` says so."""
    arms = list(range(len(labels)))
    for spelled in (str, lambda name: name.lower().removeprefix("arm ")):
        places = {spelled(name): k for k, name in enumerate(names)}
        if len(places) == len(names) and places.keys() == set(map(spelled, labels)):
            return [places[spelled(label)] for label in labels]
    unnamed = ([f"arm {arm}" for arm in arms], [str(arm) for arm in arms])  # as arrays and DataFrames have them
    if in_order or names == labels or names in unnamed or labels in unnamed:
        return arms
    raise InputError(
        f"the columns {shown(names)} do not name the arms {shown(labels)}; "
        "rename them, or list them in the arms' order, as in {file = …, columns = […]}"
    )


def _doubles(value: Any, key: str) -> Array:
    """The value as an array of doubles. For `awake`, true and false count as 1 and 0."""

    def counted(entry: Any) -> Any:
        if isinstance(entry, list | tuple):
            return [counted(each) for each in entry]
        return 1.0 * entry if isinstance(entry, bool) or getattr(entry, "dtype", None) == np.dtype(bool) else entry

    return numbers(counted(value) if key == "awake" else value, key)


def _checked(key: str, values: Array, arms: int, experts: int = 0, batch: tuple[int, ...] = ()) -> Array:
    """One round's value as an array, or with `batch` those of many. A rate has an axis, as if for the arms."""
    if key == "delay":
        if math.prod(values.shape[len(batch) :]) != 1:
            raise InputError(f"delay: expected one number per round, got {math.prod(values.shape[len(batch) :])}")
        whole = (values >= 0) & (values <= MAX_ROUNDS) & (values % 1 == 0)
        require(whole, values, key, f"a whole number from 0 to {MAX_ROUNDS:,}")
        return values.reshape(batch).astype(np.int64)
    if key in SINGLE and values.ndim == len(batch):
        values = values[..., None]
    if key == "advice" and not experts:
        experts = values.shape[-2]
    values = checked_value(key, values, batch, arms, experts)
    if key == "advice":
        require(abs((sums := values.sum(axis=-1)) - 1) <= ADVICE_SUM, sums, "the sum of advice", "1")
    return values


def _checked_table(key: str, values: Array, arms: int) -> Array:
    try:
        return _checked(key, values, arms, batch=(len(values),))
    except InputError:
        for t, row in enumerate(values, 1):  # only to name the round
            with located(f"round {t}"):
                _checked(key, np.asarray(row), arms)
        raise
