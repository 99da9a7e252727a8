"""Traces: a learner's parameters, and then what it played and saw, round by round."""

from __future__ import annotations

import copy
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.fast import solve as fast_engine
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.jsonl import Record, json_line
from cvxbandits.formats.round_keys import missing_p, record_layout
from cvxbandits.formats.sources import Source, opened_source
from cvxbandits.formats.trace_rounds import RoundReader, round_records
from cvxbandits.learners import Learner, learner_from_record
from cvxbandits.learners.registry import learner_named
from cvxbandits.problem.step import FORMAT
from cvxbandits.rounds import Rounds, hidden_by
from cvxbandits.validation import Array, arguments_of, flag, integer, shown


class Trace:
    """A learner before its first round, and the rounds. Those wait in a temporary file, so memory stays flat.

    `notes` tells what was left out of the source. One of its `runs()` has the source's value of `run` as its
    `label`, and `offset` rounds of the source come before it.
    """

    def __init__(self, learner: Learner, chunks: Iterable[Rounds], first_arm: int = 0) -> None:
        self.learner, self.rounds = learner, 0
        self.first_arm = first_arm  # how the source numbered the arms; here they count from 0
        self.notes: list[str] = []
        self.doubt: tuple[int, str] | None = None  # the round from which some may be missing or out of order, and why
        self.rewards: str | None = None  # whether the source held rewards, and said so by a "flag" or by their "key"
        self.label: Any = None
        self.offset = 0
        self.extras: set[str] = set()  # the keys of `Rounds.extras`, and "propensity", that some round has
        self.start = 1  # the learner's own number for the first round
        self._counted: dict[int, tuple[str, int]] = {}  # by the offset of a run: a counter that starts late, and where
        self._labels: dict[int, Any] = {}  # of the runs, by their offsets
        self._positions = {0: 0}  # of the chunks in the file, by their offsets
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._owner: Trace | None = None  # a run shares the file, and so keeps the whole trace alive
        weakref.finalize(self, self._file.close)
        for chunk in chunks:
            if not self._labels or chunk.run != self.label:
                self._labels[self.rounds] = self.label = chunk.run
            self.extras.update(chunk.extras)
            if chunk.propensities:
                self.extras.add("propensity")
            pickle.dump(chunk, self._file)
            self.rounds += len(chunk.p)
            self._positions[self.rounds] = self._file.tell()

    @staticmethod
    def read(reader: RoundReader, records: Iterable[tuple[int, Record]], unit: str = "line") -> Trace:
        trace = Trace(reader.learner.copy(), reader.chunks(records, unit), reader.first_arm)
        trace.notes, trace.doubt, trace.rewards = reader.notes, reader.doubt, reader.rewards_by
        trace._counted = reader.counted
        return trace

    @property
    def counted(self) -> tuple[str, int] | None:
        """The name and the first value of the run's counter, if that says that earlier rounds were played."""
        return self._counted.get(self.offset)

    def head(self, rounds: int) -> Trace:
        """The first rounds of a run."""
        return self._part(rounds=min(rounds, self.rounds))

    def starting_in(self, start: int) -> Trace:
        """The run, with its first round as the learner's round `start`."""
        return self._part(start=start)

    def _part(self, **attributes: Any) -> Trace:
        part = copy.copy(self)
        vars(part).update(attributes, _owner=self, _labels={})
        return part

    def starts_from_log(self, learner: Learner) -> bool:
        """Does this learner begin at the first logged point, and not at its own start?"""
        if self.start > 1 or not (learner.hooks.starts_anywhere and self.rounds):
            return self.start > 1
        first = next(next(self.chunks(1)).each())
        return bool(np.isfinite(first.p).all()) and not hidden_by(first, learner)

    def started(self, learner: Learner, points: Array | None = None) -> Learner:
        """Put a learner that has not played where the log starts. A batch is given its own first `points`."""
        if self.starts_from_log(learner):
            first = next(next(self.chunks(1)).each())
            if self.start > 1 and (cause := hidden_by(first, learner, self.extras)):
                raise InputError(f"p does not fix the state of a learner with {cause}")
            learner.round = self.start
            learner._know(first.known)
            learner.hooks.resume(learner, learner._unmixed(first.p if points is None else points))
        return learner

    def opened(self, change: Callable[[Learner], Learner] = lambda same: same) -> Learner:
        """A copy of the learner, on the fast engine where that serves, that knows what the first round brings."""
        learner = self.started(change(self.learner.copy(fast_engine)))
        for rounds in self.chunks(1):
            learner._know(next(rounds.each()).known)
        return learner

    def as_written(self, losses: Array) -> Array:
        """Losses as the source has them, which may be as rewards."""
        if not self.rewards:
            return losses
        return np.round(total - losses, 15) if (total := sum(self.learner.loss_range)) else -losses

    def runs(self) -> list[Trace]:
        """Each run as a trace of its own, whose rounds count from 1."""
        if len(self._labels) < 2:
            return [self]
        ends = pairwise([*self._labels, self.rounds])
        return [self._part(label=self._labels[offset], offset=offset, rounds=end - offset) for offset, end in ends]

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

    def records(self) -> Iterator[Record]:
        """The rounds in the source's own conventions: with its rewards, and its numbers for the arms."""
        runs = self.runs()
        names = {"loss": "reward", "losses": "rewards"} if self.rewards == "key" else {}
        for run in runs:
            label = {"run": run.label} if len(runs) > 1 else {}
            for chunk in run.chunks():
                for record in run._numbered(chunk._replace(losses=self.as_written(chunk.losses))):
                    if "arm" in record:
                        record["arm"] = (np.array(record["arm"], dtype=int) + self.first_arm).tolist()
                    yield {names.get(key, key): value for key, value in record.items()} | label

    def save(self, path: PathLike, last: int | None = None, overwrite: bool = False) -> None:
        """Write it as JSON Lines."""
        with replacing(path, overwrite) as scratch, scratch.open("w", encoding="utf-8") as file:
            file.write(json_line(self.learner.to_record()))
            for run in self.runs():
                label = {} if run is self else {"run": run.label}
                chunks = run.chunks(last if last is None or run is self else last - run.offset)
                file.writelines(json_line(record | label) for chunk in chunks for record in run._numbered(chunk))

    def _numbered(self, rounds: Rounds) -> Iterator[Record]:
        """The records, with their counter if that starts late."""
        name, start = ("round", self.start) if self.start > 1 else self.counted or ("round", 1)
        for t, record in enumerate(round_records(rounds), start + rounds.first - 1):
            yield {name: t} | record if start > 1 else record


def read_trace(path: PathLike, declared: Mapping[str, Any] | None = None) -> Trace:
    """A trace from a file. `declared` adds to its first line, or stands in for that."""
    with opened_source(path) as source:
        return trace_from_source(source, declared or {})


def trace_from_source(source: Source, declared: Mapping[str, Any]) -> Trace:
    trace = trace_from_records(
        source.records, {"arms": source.arms, **declared} if source.arms else declared, source.unit
    )
    trace.notes[:0] = [f"{note[0].upper()}{note[1:]}." for note in source.notes]
    return trace


def trace_from_records(records: Iterable[tuple[int, Record]], declared: Mapping[str, Any], unit: str = "line") -> Trace:
    """A trace from numbered records. `declared` adds to its first line, or stands in for that.

    `declared["learner"]` may be a name, a subclass of `Learner`, or a learner that stands for all the parameters.
    """
    records = iter(records)
    line, first = next(records, (1, {}))
    header, place = dict(declared), "the learner" if "learner" in declared else f"{unit} {line}"
    with located(f"{unit} {line}"):
        opens = "learner" in first and not _played(first)
    if opens:
        header, place = first | header, f"{unit} {line}"
        line, first = next(records, (line, {}))
    if first:
        records = chain([(line, first)], records)
        with located(f"{unit} {line}"):
            if not (opens or _played(first)):
                raise InputError(missing_p(first))
            values = {
                key: [first[k] for k in at] if isinstance(at, list) else first[at]
                for key, at in record_layout(first).items()
            }
    with located(place):
        reader = _reader(header, values if first else {})
    return Trace.read(reader, records, unit)


def without_first_line(records: Iterable[tuple[int, Record]]) -> Iterator[tuple[int, Record]]:
    for position, (line, record) in enumerate(records):
        if position or "learner" not in record or _played(record):
            yield line, record


def _played(record: Record) -> bool:
    return bool({"p", "propensity"} & record_layout(record).keys())


def _reader(header: Record, first_round: Record) -> RoundReader:
    if "learner" not in header:
        raise InputError("learner: missing; name it in the first line, or with --learner")
    if header.pop("format", FORMAT) != FORMAT:
        raise InputError(f"format: this release reads version {FORMAT}")
    rewards = flag(header.pop("rewards", False), "rewards")
    first_arm = integer(header.pop("first_arm", 0), "first_arm", 0, 1)
    if isinstance(learner := header["learner"], Learner):
        if learner.round > 1:
            raise InputError(f"expected a learner that has not played yet, and this one is in round {learner.round}")
        return RoundReader(learner, rewards, first_arm)
    header = _implied(learner_named(learner), first_round, header.get("arms")) | header
    options = {"engine": "fast"} if isinstance(learner, str) else {}  # a match need not wait for cvxpy to load
    return RoundReader(learner_of(header | {"first_arm": first_arm}, **options).copy("fast"), rewards, first_arm)


def learner_of(header: Record, **options: Any) -> Learner:
    """The learner of a whole first line, which also says how the rounds are written."""
    fields = {key: value for key, value in header.items() if key not in ("id", "seed", "rewards", "first_arm")}
    if header.get("first_arm"):
        for key in fields.keys() & {"cliques", "graph", "exploration"}:
            fields[key] = _from_zero(fields[key])
    return learner_from_record(fields, **options)


def _implied(kind: type[Learner], first_round: Record, arms: Any) -> Record:
    """The parameters that the first round shows."""
    implied: Record = {}
    if isinstance(p := first_round.get("p"), list | tuple) or (isinstance(p, np.ndarray) and p.ndim == 1):
        implied["arms"] = arms = len(p)
    elif p is not None and arms is None:
        raise InputError(f"p: expected a list of numbers, got {shown(p)}; the drawn arm's alone is called propensity")
    elif arms is None and "propensity" in first_round:
        raise InputError("arms: missing; propensities do not show how many there are, so give it, as with --arms")
    parameters = {*chain(*arguments_of(kind))}
    for key in parameters & kind.takes & {"eta", "gamma"}:
        if (value := first_round.get(key)) is not None and value == value:
            implied[key] = "logged"
    if (
        "experts" in parameters
        and isinstance(advice := first_round.get("advice"), list)
        and advice
        and isinstance(arms, int)
    ):
        implied["experts"] = len(advice) if isinstance(advice[0], list) else len(advice) // max(arms, 1)
    return implied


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
