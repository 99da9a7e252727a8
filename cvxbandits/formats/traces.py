"""Traces: a learner's parameters, and then what it played and saw, round by round."""

from __future__ import annotations

import math
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import PathLike, name_of, replacing, text_lines
from cvxbandits.formats.jsonl import Record, is_json, json_line, json_records
from cvxbandits.formats.steps import answer, written
from cvxbandits.formats.trace_tables import table_records
from cvxbandits.learners import Learner, learner_from_record
from cvxbandits.learners.estimators import Observed
from cvxbandits.learners.feedback import checked_feedback
from cvxbandits.problem.step import FORMAT
from cvxbandits.validation import Array, flag, integer, keys, numbers

ROUND_KEYS = ("arm", "loss", "losses", "reward", "rewards", "round", "t")
CHUNK_NUMBERS = 20_000


class Rounds(NamedTuple):
    """Consecutive rounds, from round `first`.

    `arms` is −1 where none was recorded. `losses` has one number a round for a bandit, and otherwise
    one an arm, with NaN for what was not seen.
    """

    first: int
    p: Array
    arms: Array
    losses: Array

    def between(self, first: int, last: int) -> Rounds:
        """Those of the rounds from `first` to `last`."""
        first = max(first, self.first)
        return Rounds(first, *(column[first - self.first : last - self.first + 1] for column in self[1:]))

    def records(self) -> Iterator[Record]:
        for p, arm, seen in zip(map(written, self.p), self.arms.tolist(), self.losses.tolist(), strict=True):
            record: Record = {"p": p} if arm < 0 else {"p": p, "arm": arm}
            if isinstance(seen, list):
                yield record | {"losses": [None if math.isnan(loss) else loss for loss in seen]}
            else:
                yield record | {"loss": seen}


class Trace:
    """A learner before its first round, and the rounds. Those wait in a temporary file, so memory stays flat."""

    def __init__(self, learner: Learner, chunks: Iterable[Rounds], first_arm: int = 0) -> None:
        self.learner, self.rounds = learner, 0
        self.first_arm = first_arm  # how the source numbered the arms; here they count from 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for chunk in chunks:
            pickle.dump(chunk, self._file)
            self.rounds += len(chunk.p)

    def chunks(self, last: int | None = None, first: int = 1) -> Iterator[Rounds]:
        """The rounds from `first` up to `last`."""
        last, position, start = self.rounds if last is None else min(last, self.rounds), 0, 1
        while start <= last:
            self._file.seek(position)
            chunk = pickle.load(self._file)._replace(first=start)
            position, start = self._file.tell(), start + len(chunk.p)
            if start > first:
                yield chunk.between(first, last)

    def save(self, path: PathLike, last: int | None = None, overwrite: bool = False) -> None:
        """Write it as JSON Lines."""
        with replacing(path, overwrite) as scratch, scratch.open("w", encoding="utf-8") as file:
            file.write(json_line(self.learner.to_record()))
            file.writelines(json_line(record) for chunk in self.chunks(last) for record in chunk.records())


def read_trace(path: PathLike, declared: Mapping[str, Any] | None = None) -> Trace:
    """A trace from JSON Lines or CSV. `declared` adds to its first line, or stands in for that."""
    with located(name_of(path)):
        return trace_from_lines(text_lines(path), declared or {})


def trace_from_lines(lines: Iterable[str], declared: Mapping[str, Any]) -> Trace:
    json_lines, lines = is_json(lines)
    if json_lines:
        return trace_from_records(json_records(lines), declared)
    arms, records = table_records(lines)
    return trace_from_records(records, {"arms": arms, **declared})


def trace_from_records(records: Iterable[tuple[int, Record]], declared: Mapping[str, Any]) -> Trace:
    records = iter(records)
    line, first = next(records, (1, {}))
    header = dict(declared)
    if "learner" in first:
        header = first | header
    elif first:
        records = chain([(line, first)], records)
        if isinstance(first.get("p"), list):
            header.setdefault("arms", len(first["p"]))
    with located(f"line {line}" if "learner" in first or "learner" not in declared else "the learner"):
        if "learner" not in header:
            raise InputError("learner: missing; name it in the first line, or with --learner")
        reader = RoundReader.from_header(header)
    return Trace(reader.learner, reader.chunks(records), reader.first_arm)


class RoundReader:
    """Checks rounds against a learner, and turns rewards into losses and arms from 1 into arms from 0."""

    def __init__(self, learner: Learner, rewards: bool = False, first_arm: int = 0) -> None:
        if learner.randomised or learner.batch:
            raise InputError("learner: its updates depend on more than a trace records, so it cannot be replayed")
        self.learner, self.rewards, self.first_arm = learner, rewards, first_arm

    @staticmethod
    def from_header(header: Record) -> RoundReader:
        if header.pop("format", FORMAT) != FORMAT:
            raise InputError(f"format: this release reads version {FORMAT}")
        rewards = flag(header.pop("rewards", False), "rewards")
        first_arm = integer(header.pop("first_arm", 0), "first_arm", 0, 1)
        header = {key: value for key, value in header.items() if key not in ("id", "seed")}  # for people
        for key in ("cliques", "graph", "exploration") if first_arm else ():
            if key in header:
                header[key] = _from_zero(header[key])
        return RoundReader(learner_from_record(header, engine="fast"), rewards, first_arm)

    def chunks(self, records: Iterable[tuple[int, Record]]) -> Iterator[Rounds]:
        records, size, first = iter(records), max(CHUNK_NUMBERS // self.learner.arms, 1), 1
        self._label: int | None = None
        while rounds := [self._round(line, record) for line, record in islice(records, size)]:
            yield Rounds(first, *(np.array(column) for column in zip(*rounds, strict=True)))
            first += len(rounds)

    def _round(self, line: int, record: Record) -> tuple[Array, int, Any]:
        try:
            return self._usual_round(record) or self._any_round(keys(record, ["p"], ROUND_KEYS))
        except InputError:
            with located(f"line {line}"):
                raise

    def _usual_round(self, record: Record) -> tuple[Array, int, Any] | None:
        """A plain bandit or full-information round, which needs no conversion."""
        learner, (low, high) = self.learner, self.learner.loss_range
        if learner.feedback == "bandit" and record.keys() == {"p", "arm", "loss"} and type(record["arm"]) is int:
            arm, seen = record["arm"] - self.first_arm, record["loss"]
            usual = 0 <= arm < learner.arms and type(seen) in (float, int) and low <= seen <= high
        elif learner.feedback == "full" and record.keys() == {"p", "losses"} and type(record["losses"]) is list:
            arm, seen = -1, record["losses"]
            usual = len(seen) == learner.arms and all(type(x) in (float, int) and low <= x <= high for x in seen)
        else:
            return None
        return (answer(record["p"], learner.arms), arm, np.float64(seen)) if usual and not self.rewards else None

    def _any_round(self, record: Record) -> tuple[Array, int, Any]:
        learner, arm = self.learner, record.get("arm")
        p = answer(record["p"], learner.arms)
        if "round" in record or "t" in record:
            label = integer(record.get("round", record.get("t")), "round")
            if self._label is not None and label != self._label + 1:
                raise InputError(f"round: expected {self._label + 1}, got {label}; a trace needs every round")
            self._label = label
        if arm is not None:
            if arm == learner.arms and not self.first_arm:
                raise InputError(f"arm: expected 0 to {arm - 1}, got {arm}; for arms from 1, give --first-arm 1")
            arm = integer(arm, "arm", self.first_arm, learner.arms - 1 + self.first_arm) - self.first_arm
        loss, losses = self._losses(record, "loss", "reward"), self._losses(record, "losses", "rewards")
        with located("as a loss") if self.rewards or "reward" in record or "rewards" in record else nullcontext():
            seen, arm = checked_feedback(learner.estimator, p.shape, learner.loss_range, losses, arm, loss)
        if isinstance(learner.estimator, Observed):
            seen = np.array(losses, dtype=float)  # with NaN again for what was not seen
        return p, -1 if arm is None else arm, seen

    def _losses(self, record: Record, key: str, reward_key: str) -> Any:
        """A reward r in [0, 1] stands for the loss 1 − r, and a signed one for −r."""
        if key in record and reward_key in record:
            raise InputError(f"{key}: give it or {reward_key}, not both")
        value = record.get(reward_key, record.get(key))
        if value is None or not (self.rewards or reward_key in record):
            return value
        listed = [math.nan if entry is None else entry for entry in value] if isinstance(value, list) else value
        return sum(self.learner.loss_range) - numbers(listed, reward_key, finite=False)


def _from_zero(value: Any) -> Any:
    """Lists of arms that count from 1, made to count from 0. If they hold a 0 they already do."""
    if isinstance(value, dict):
        return value | {"edges": _from_zero(value.get("edges"))}
    if not isinstance(value, list):
        return value
    groups = [entry if isinstance(entry, list) else [entry] for entry in value]
    if not all(type(arm) is int and arm > 0 for group in groups for arm in group):
        return value
    return [[arm - 1 for arm in entry] if isinstance(entry, list) else entry - 1 for entry in value]
