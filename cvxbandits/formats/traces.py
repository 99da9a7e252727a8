"""Traces: a learner's parameters, and then what it played and saw, round by round."""

from __future__ import annotations

import copy
import math
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from itertools import chain, groupby, islice, pairwise
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import PathLike, is_parquet, name_of, replacing
from cvxbandits.formats.jsonl import Record, is_json, json_line, json_records
from cvxbandits.formats.round_keys import RoundKeys, missing_p, record_layout
from cvxbandits.formats.steps import answer, written
from cvxbandits.formats.tables import TextTable, parquet_table
from cvxbandits.formats.trace_tables import table_records
from cvxbandits.learners import Learner, learner_from_record
from cvxbandits.learners.estimators import Observed
from cvxbandits.learners.feedback import checked_feedback
from cvxbandits.problem.step import FORMAT
from cvxbandits.rounds import Rounds
from cvxbandits.validation import Array, flag, integer, numbers, shown

CHUNK_NUMBERS = 20_000


def round_records(rounds: Rounds) -> Iterator[Record]:
    for p, arm, seen in zip(map(written, rounds.p), rounds.arms.tolist(), rounds.losses.tolist(), strict=True):
        record: Record = {"p": p} if arm < 0 else {"p": p, "arm": arm}
        if isinstance(seen, list):
            yield record | {"losses": [None if math.isnan(loss) else loss for loss in seen]}
        else:
            yield record | {"loss": seen}


class Trace:
    """A learner before its first round, and the rounds. Those wait in a temporary file, so memory stays flat.

    `notes` tells what was left out of the source. One of its `runs()` has the source's value of `run` as its
    `label`, and `offset` rounds of the source come before it.
    """

    def __init__(self, learner: Learner, chunks: Iterable[Rounds], first_arm: int = 0) -> None:
        self.learner, self.rounds = learner, 0
        self.first_arm = first_arm  # how the source numbered the arms; here they count from 0
        self.notes: list[str] = []
        self.label: Any = None
        self.offset = 0
        self._labels: dict[int, Any] = {}  # of the runs, by their offsets
        self._positions = {0: 0}  # of the chunks in the file, by their offsets
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._owner: Trace | None = None  # a run shares the file, and so keeps the whole trace alive
        weakref.finalize(self, self._file.close)
        for chunk in chunks:
            pickle.dump(chunk, self._file)
            self.rounds += len(chunk.p)
            self._positions[self.rounds] = self._file.tell()

    def runs(self) -> list[Trace]:
        """Each run as a trace of its own, whose rounds count from 1."""
        if len(self._labels) < 2:
            return [self]
        runs = []
        for offset, end in pairwise([*self._labels, self.rounds]):
            runs.append(run := copy.copy(self))
            run.learner, run.notes, run._owner, run._labels = self.learner.copy(), list(self.notes), self, {}
            run.label, run.offset, run.rounds = self._labels[offset], offset, end - offset
        return runs

    def chunks(self, last: int | None = None, first: int = 1) -> Iterator[Rounds]:
        """The rounds from `first` up to `last`."""
        last = self.rounds if last is None else min(last, self.rounds)
        position, start = self._positions[self.offset], 1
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
            for run in self.runs():
                label = {} if run is self else {"run": run.label}
                chunks = run.chunks(last if last is None or run is self else last - run.offset)
                file.writelines(json_line(record | label) for chunk in chunks for record in round_records(chunk))


def read_trace(path: PathLike, declared: Mapping[str, Any] | None = None) -> Trace:
    """A trace from JSON Lines, CSV or Parquet. `declared` adds to its first line, or stands in for that."""
    with located(name_of(path)):
        json_lines, lines = is_json(path)
        if json_lines:
            return trace_from_records(json_records(lines), declared or {})
        return trace_from_table(path, lines, declared or {})


def trace_from_table(path: PathLike, lines: Iterable[str], declared: Mapping[str, Any]) -> Trace:
    """From a Parquet file, or else from the lines of a CSV file."""
    table = parquet_table(path, with_index=True) if is_parquet(path) else TextTable(lines)
    arms, records = table_records(table)
    trace = trace_from_records(records, {"arms": arms, **declared} if arms else declared, table.unit)
    trace.notes[:0] = [f"{note[0].upper()}{note[1:]}." for note in table.notes]
    return trace


def trace_from_records(records: Iterable[tuple[int, Record]], declared: Mapping[str, Any], unit: str = "line") -> Trace:
    records = iter(records)
    line, first = next(records, (1, {}))
    header = dict(declared)
    with located(f"{unit} {line}"):
        p = record_layout(first).get("p")
    if opens := "learner" in first and p is None:
        header = first | header
    elif first:
        records = chain([(line, first)], records)
        if p is None:
            raise InputError(f"{unit} {line}: {missing_p(first)}")
        if isinstance(entries := first[p] if isinstance(p, str) else p, list):
            header.setdefault("arms", len(entries))
    with located(f"{unit} {line}" if opens or "learner" not in declared else "the learner"):
        if "learner" not in header:
            raise InputError("learner: missing; name it in the first line, or with --learner")
        reader = RoundReader.from_header(header)
    return reader.trace(records, unit)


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

    def trace(self, records: Iterable[tuple[int, Record]], unit: str = "line") -> Trace:
        """The rounds as a trace, with its runs and its notes."""
        trace = Trace(self.learner, self.chunks(records, unit), self.first_arm)
        trace.notes, trace._labels = self._notes, {offset: label for label, offset in self._keys.offsets.items()}
        trace.label = self._keys.run if len(trace._labels) == 1 else None
        return trace

    def chunks(self, records: Iterable[tuple[int, Record]], unit: str = "line") -> Iterator[Rounds]:
        """No chunk holds rounds of two runs."""
        self._keys = RoundKeys(self.learner.feedback == "bandit", unit)
        size, first = max(CHUNK_NUMBERS // self.learner.arms, 1), 1
        for _, run in groupby((self._round(line, record) for line, record in records), lambda _: self._keys.run):
            while rounds := list(islice(run, size)):
                yield Rounds(first, *(np.array(column) for column in zip(*rounds, strict=True)))
                first += len(rounds)
        self._notes = self._keys.finish()

    def _round(self, line: int, given: Record) -> tuple[Array, int, Any]:
        try:
            record = self._keys.read(line, given)
            return self._usual_round(record) or self._any_round(record)
        except InputError:
            with located(f"{self._keys.unit} {line}"):
                raise

    def _usual_round(self, record: Record) -> tuple[Array, int, Any] | None:
        """A plain bandit or full-information round, which needs no conversion."""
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
        return (answer(record["p"], learner.arms), arm, np.float64(seen)) if usual and not self.rewards else None

    def _any_round(self, record: Record) -> tuple[Array, int, Any]:
        learner, arm = self.learner, record.get("arm")
        p = answer(record["p"], learner.arms)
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
        if record.get(key) is not None and record.get(reward_key) is not None:
            loss, reward = _filled(record[key], key), _filled(record[reward_key], reward_key)
            options = [total - reward for total in (sum(self.learner.loss_range), 0) if loss.shape == reward.shape]
            if self.rewards or not any(np.allclose(loss, x, 1e-3, 1e-3, equal_nan=True) for x in options):
                given = f"{shown(record[key])} and {shown(record[reward_key])}"
                raise InputError(f"{key} and {reward_key} disagree, {given}; keep only the one that the learner saw")
            return record[key]
        if record.get(reward_key) is not None:
            return sum(self.learner.loss_range) - _filled(record[reward_key], reward_key)
        value = record.get(key)
        return sum(self.learner.loss_range) - _filled(value, key) if self.rewards and value is not None else value


def _filled(value: Any, key: str) -> Array:
    """As numbers, with NaN for null."""
    return numbers(
        [math.nan if x is None else x for x in value] if isinstance(value, list) else value, key, finite=False
    )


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
