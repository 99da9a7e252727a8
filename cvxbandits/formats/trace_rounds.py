"""A trace's rounds, from records and back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from decimal import Decimal
from itertools import groupby, islice
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.round_keys import RoundKeys
from cvxbandits.formats.steps import answer, written
from cvxbandits.learners import Learner
from cvxbandits.learners.feedback import checked_feedback
from cvxbandits.learners.known import KEYS
from cvxbandits.learners.loss_ranges import WIDE
from cvxbandits.learners.options import checked_delay, known_before_play
from cvxbandits.rounds import NEUTRAL, Rounds, Row
from cvxbandits.schedules import Logged, Rate
from cvxbandits.validation import Array, integer, numbers, shown

CHUNK_NUMBERS = 20_000  # rounds × arms that are held in memory at once
ROUNDED_RATE = 5e-3  # a rate printed with three digits is off by at most this


def round_records(rounds: Rounds) -> Iterator[Record]:
    for each in rounds.each():
        record: Record = {"propensity": written(each.p)[each.arm]} if rounds.propensities else {"p": written(each.p)}
        record |= {key: np.asarray(value).tolist() for key, value in each.known.items()}
        if np.ndim(each.arm) or each.arm >= 0:
            record["arm"] = np.flatnonzero(each.arm).tolist() if np.ndim(each.arm) else each.arm
        if isinstance(seen := each.losses.tolist(), list):
            record["losses"] = [None if math.isnan(loss) else loss for loss in seen]
        else:
            record["loss"] = seen
        yield record | ({"delay": each.delay} if "delay" in rounds.extras else {})


class RoundReader:
    """Checks rounds against a learner, and turns rewards into losses and arms from 1 into arms from 0.

    Once the rounds are read, `notes` tells what was left out or is unusual.
    """

    def __init__(self, learner: Learner, rewards: bool = False, first_arm: int = 0) -> None:
        if learner.randomised or learner.batch:
            raise InputError("learner: its updates depend on more than a trace records, so it cannot be replayed")
        self.learner, self.rewards, self.first_arm = learner, rewards, first_arm
        self.rewards_by = "flag" if rewards else None
        self.notes: list[str] = []
        self.doubt: tuple[int, str] | None = None
        self._accepted = min(learner.loss_range[0], WIDE[0]), max(learner.loss_range[1], WIDE[1])
        self._constant_keys: set[str] | None = None  # those that every round must have if one has
        self._noted: set[str] = set()
        self.counted: dict[int, tuple[str, int]] = {}  # see `RoundKeys.counted`
        self._last: Row | None = None
        self._broken_rate: InputError | None = None

    def chunks(self, records: Iterable[tuple[int, Record]], unit: str = "line") -> Iterator[Rounds]:
        """The records as chunks of rounds, none of which holds rounds of two runs."""
        keys = self._keys = RoundKeys(self.learner.feedback, "gamma" in self.learner.takes, unit)
        size, first = max(CHUNK_NUMBERS // (self.learner.arms * getattr(self.learner, "experts", 1)), 1), 1
        for label, run in groupby((self._round(line, record) for line, record in records), lambda _: keys.run):
            while rows := list(islice(run, size)):
                yield Rounds.of(first, rows, propensities="propensity" in (self._constant_keys or ()), run=label)
                first += len(rows)
        if self._broken_rate is not None:
            raise self._broken_rate
        self.notes += keys.finish()
        self.doubt, self.counted = keys.doubt, keys.counted

    def _round(self, line: int, given: Record) -> Row:
        self._place = f"{self._keys.unit} {line}"
        broken_rate, self._broken_rate = self._broken_rate, None
        try:
            record = self._keys.read(line, given)
            row = self._last = self._usual_round(record) or self._any_round_or_breakdown(record)
        except InputError:
            with located(self._place):
                raise
        if broken_rate is not None and np.isfinite(row[0]).all():
            raise broken_rate
        return row

    def _any_round_or_breakdown(self, record: Record) -> Row:
        """A round, in which the last round's inputs stand in for its own if the program has broken down.

        Once a program's p is NaN, the rest of its round often is too. That p is a fault, and no malformed input.
        Under mirror descent, a rate that is NaN spoils only the next round's p.
        """
        try:
            return self._any_round(record)
        except InputError as error:
            if self._last is None or "p" not in record:
                raise
            p, rate = answer(record["p"], self.learner.arms), record.get("eta")
            if np.isfinite(p).all():
                if not (isinstance(rate, float) and not math.isfinite(rate)):
                    raise
                self._broken_rate = InputError(f"{self._place}: {error}")
            return p, *self._last[1:]

    def _note(self, topic: str, sentence: str) -> None:
        if topic not in self._noted:
            self._noted.add(topic)
            self.notes.append(sentence)

    def _usual_round(self, record: Record) -> Row | None:
        """A plain bandit or full-information round after another, which needs no conversion."""
        learner, (low, high) = self.learner, self.learner.loss_range
        if learner.feedback == "bandit" and record.keys() == {"p", "arm", "loss"}:
            arm, seen = record["arm"], record["loss"]
            arm = int(arm) - self.first_arm if type(arm) in (float, int) and arm % 1 == 0 else -1
            usual = 0 <= arm < learner.arms and type(seen) in (float, int) and low <= seen <= high
        elif learner.feedback == "full" and record.keys() == {"p", "losses"} and type(record["losses"]) is list:
            arm, seen = -1, record["losses"]
            usual = len(seen) == learner.arms and all(type(x) in (float, int) and low <= x <= high for x in seen)
        else:
            return None
        usual = usual and not self.rewards and self._constant_keys == set()
        return (answer(record["p"], learner.arms), arm, np.float64(seen), {}) if usual else None

    def _any_round(self, record: Record) -> Row:
        learner, extras, arm = self.learner, self._extras(record), self._arm(record.get("arm"))
        p = answer(record["p"], learner.arms) if "p" in record else np.full(learner.arms, np.nan)
        loss, losses = self._losses(record, "loss", "reward"), self._losses(record, "losses", "rewards")
        with located("as a loss") if self.rewards or "reward" in record or "rewards" in record else nullcontext():
            awake = extras.get("awake")
            seen, arm = checked_feedback(learner.estimator, p.shape, self._accepted, losses, arm, loss, awake)
        if learner.feedback in ("graph", "semi-bandit"):
            seen = np.where(np.isnan(np.array(losses, dtype=float)) & ~learner.estimator.seen(arm), np.nan, seen)
        if "hint" in extras and self.rewards_by:
            self._note("hint", "The file holds rewards, but `hint` is read as a guess at the losses.")
        if (
            isinstance(arm, np.ndarray)
            and learner.domain.is_simplex
            and (size := learner.domain.total) % 1 == 0
            and arm.sum() != size
        ):
            self._note("size", f"The set in {self._place} has {arm.sum()} arms, where the domain's sets have {size:g}.")
        if "p" not in record:
            if arm is None or isinstance(arm, np.ndarray):
                raise InputError("propensity: it is the probability of the one arm that was drawn; give that, or p")
            with located("propensity"):
                p[arm] = answer([record["propensity"]], 1)[0]
        return p, -1 if arm is None else arm, seen, extras

    def _extras(self, record: Record) -> dict[str, Any]:
        """What was known before play, and the delay. What is empty or changes nothing is left out."""
        learner = self.learner
        extras = {key: record[key] for key in (*KEYS, "delay") if key in record and _matters(record[key], key)}
        if "advice" in learner.takes:
            flat = np.array(extras.get("advice"), dtype=object)
            if flat.shape == (getattr(learner, "experts", 0) * learner.arms,):  # expert by expert, as in a table
                extras["advice"] = flat.reshape(-1, learner.arms)
        delay = extras.pop("delay", None)
        extras = known_before_play(extras, learner)
        if "eta" in extras:
            extras["eta"] = self._rate(extras["eta"])
        if "advice" in learner.takes and "advice" not in extras:
            raise InputError(f"advice: missing; {learner.name} needs one distribution per expert in each round")
        constant = (extras.keys() - NEUTRAL.keys()) | ({"propensity"} if "p" not in record else set())
        if self._constant_keys is None:
            self._constant_keys = constant
        if uneven := constant ^ self._constant_keys:
            raise InputError(f"{min(uneven)}: only some rounds have it; give it in all or in none")
        return extras if delay is None else extras | {"delay": checked_delay(delay, learner)}

    def _rate(self, logged: Any) -> Any:
        """The round's own rate, unless that is only the declared one, rounded in printing."""
        declared = self.learner.eta
        if isinstance(declared, Rate) and isinstance(logged, float):
            exact, decimals = declared(self._keys.round_in_run), -int(Decimal(repr(logged)).as_tuple().exponent)
            if math.isclose(exact, logged, rel_tol=1e-15) or (
                round(exact, decimals) == logged and math.isclose(exact, logged, rel_tol=ROUNDED_RATE)
            ):
                return exact
        if not isinstance(declared, Logged):
            self._note("eta", f"The rounds were judged at their own eta, which in {self._place} is not the learner's.")
        return logged

    def _arm(self, arm: Any) -> Any:
        """Counted from 0."""
        first, arms = self.first_arm, self.learner.arms
        if self.learner.feedback == "semi-bandit" and isinstance(arm, list | tuple | np.ndarray):
            if len(arm) == arms and all(isinstance(member, bool | np.bool_) for member in arm):
                return np.array(arm)
            return [self._arm(member) for member in arm if member == member]  # a table pads a smaller set with NaN
        if arm is None:
            return None
        if isinstance(arm, list) and len(arm) == 1:  # as NumPy and R hand back one draw
            (arm,) = arm
        if not first and np.isscalar(arm) and arm == arms:
            raise InputError(f"arm: expected 0 to {arms - 1}, got {arms}; for arms from 1, give --first-arm 1")
        return integer(arm, "arm", first, arms - 1 + first) - first

    def _losses(self, record: Record, key: str, reward_key: str) -> Any:
        """A reward r in [0, 1] stands for the loss 1 − r, and a signed one for −r."""
        if record.get(key) is not None and record.get(reward_key) is not None:
            loss, reward = _filled(record[key], key), _filled(record[reward_key], reward_key)
            options = [total - reward for total in (sum(self.learner.loss_range), 0, 1) if loss.shape == reward.shape]
            if self.rewards or not any(np.allclose(loss, x, 1e-3, 1e-3, equal_nan=True) for x in options):
                given = f"{shown(record[key])} and {shown(record[reward_key])}"
                raise InputError(f"{key} and {reward_key} disagree, {given}; keep only the one that the learner saw")
            return record[key]
        if record.get(reward_key) is not None:
            self.rewards_by = "key"
            return sum(self.learner.loss_range) - _filled(record[reward_key], reward_key)
        value = record.get(key)
        return sum(self.learner.loss_range) - _filled(value, key) if self.rewards and value is not None else value


def _matters(value: Any, key: str) -> bool:
    """Does it hold anything but null, NaN and the key's neutral value? Beside arms that are awake, null is a fault."""
    entries = np.array(value, dtype=object).ravel().tolist()
    neutral = (np.isscalar(entry) and entry == NEUTRAL.get(key) for entry in entries)
    return not (all(entry is None or entry != entry for entry in entries) or all(neutral))


def _filled(value: Any, key: str) -> Array:
    """As numbers, with NaN for null."""
    return numbers(
        [math.nan if x is None else x for x in value] if isinstance(value, list) else value, key, finite=False
    )
