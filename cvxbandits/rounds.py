"""A round as data, and the one way in which a learner replays it.

Importance weighting amplifies rounding until two correct programs disagree completely. So a replay builds its
estimates from the recorded probabilities.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.learners import Learner
from cvxbandits.learners.known import Known
from cvxbandits.validation import Array

NEUTRAL = {"awake": 1.0, "hint": 0.0, "delay": 0}  # at these values a key changes nothing
Row = tuple[Array, Any, Any, Mapping[str, Any]]  # one round's p, arm, losses and extras


class Round(NamedTuple):
    """What was `known` before round `t`, what was played, and what was seen, `delay` rounds later.

    `usable` marks the entries of p that can be divided by.
    """

    t: int
    p: Array
    arm: Any
    losses: Array
    usable: Array | None  # None if all can
    known: Known
    delay: int

    def truth(self, learner: Learner) -> Array:
        """What the learner plays in this round."""
        learner._know(self.known)
        return learner._current()

    def drawn_from(self, learner: Learner, truth: Array | None = None) -> Array | None:
        """The probabilities for the learner's estimate, if it makes one.

        The truth, by default the learner's own, stands in for an entry that was not logged, was printed as 0 or is no
        probability.
        """
        if learner.feedback == "full":
            return None
        if self.usable is None:
            return self.p
        return np.where(self.usable, self.p, learner._current() if truth is None else truth)

    def replay(self, learner: Learner) -> None:
        """End the learner's round with this feedback."""
        learner._know(self.known)
        try:
            learner.advance(self.losses, self.arm, self.drawn_from(learner), self.delay)
        except InputError:
            with located(f"round {self.t}"):
                raise


def hidden_by(first: Round, learner: Learner, extras: Collection[str] = ()) -> str | None:
    """What keeps a round's p from showing where the learner stands, if anything does. The run has these `extras`."""
    if np.any(first.known.get("hint", 0)) or "hints" in learner._additions:
        return "hints"
    if np.any(first.known.get("awake", 1) != 1):
        return "arms that sleep"
    if "delay" in extras:
        return "delays"
    return "only a propensity" if "propensity" in extras else None


class Rounds(NamedTuple):
    """Consecutive rounds of one `run`, from round `first`.

    `arms` is −1 where none was recorded, and for sets it has a row of booleans per round. `losses` has one number
    per round for a bandit, and otherwise one per arm, with NaN for what was not seen. `extras` has a row per round for
    each of `known.KEYS` and `delay` that some round has. With `propensities`, only the drawn arm's entry of p is known,
    and the others are NaN.
    """

    first: int
    p: Array
    arms: Array
    losses: Array
    extras: Mapping[str, Array] = {}
    propensities: bool = False
    run: Any = None

    @staticmethod
    def of(first: int, rows: Sequence[Row], **fields: Any) -> Rounds:
        """Rounds from their rows. A key that is not `NEUTRAL` must be in all of them or none."""
        p, arms, losses, extras = zip(*rows, strict=True) if rows else ([], [], [], [])
        columns = {}
        for key in {key for each in extras for key in each}:
            values = [each[key] if key in each else NEUTRAL[key] for each in extras]
            shapes = set(map(np.shape, values))
            shape = np.broadcast_shapes(*shapes, () if key == "delay" else (1,))
            alike = values if len(shapes) == 1 else [np.broadcast_to(value, shape) for value in values]
            columns[key] = np.array(alike).reshape(len(values), *shape)
        return Rounds(first, np.array(p), np.array(arms), np.array(losses), columns, **fields)

    def between(self, first: int, last: int) -> Rounds:
        """Those of the rounds from `first` to `last`."""
        first = max(first, self.first)
        kept = slice(first - self.first, last - self.first + 1)
        extras = {key: column[kept] for key, column in self.extras.items()}
        return self._replace(first=first, p=self.p[kept], arms=self.arms[kept], losses=self.losses[kept], extras=extras)

    @property
    def drawn(self) -> Array:
        """True at each round's drawn arms."""
        return self.arms if self.arms.ndim > 1 else self.arms[:, None] == np.arange(self.p.shape[1])

    def completed(self, truth: Array) -> Array:
        """p, with the truth for the entries that were not logged."""
        return np.where(self.drawn, self.p, truth) if self.propensities else self.p

    def each(self) -> Iterator[Round]:
        plausible = (self.p >= 0) & (self.p <= 2)  # 2 is past any rounding
        usable = (self.p > 0) & (plausible if self.propensities else plausible.all(axis=1, keepdims=True))
        complete = np.asarray(usable.all(axis=1)).tolist()
        arms = self.arms if self.arms.ndim > 1 else self.arms.tolist()
        delays = self.extras["delay"].tolist() if "delay" in self.extras else [0] * len(complete)
        columns = {key: _by_round(key, column) for key, column in self.extras.items() if key != "delay"}
        for k, (arm, whole, delay) in enumerate(zip(arms, complete, delays, strict=True)):
            known = {key: column[k] for key, column in columns.items()}
            yield Round(self.first + k, self.p[k], arm, self.losses[k], None if whole else usable[k], known, delay)


def _by_round(key: str, column: Array) -> Any:
    """One rate for all arms is a plain number."""
    return column[:, 0].tolist() if key in ("eta", "gamma") and column.shape[1] == 1 else column
