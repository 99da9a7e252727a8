"""Rounds whose learner is not known, and what they show without one."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.round_keys import RoundKeys, record_layout
from cvxbandits.formats.traces import Trace, trace_from_records
from cvxbandits.limits import MAX_GRAPH_ARMS
from cvxbandits.validation import Array, integer

BATCH = 1000  # records that are stored at once


class UnnamedTrace:
    """The records as they were given. They wait in a temporary file, since each account reads them in its own way.

    `rounds` counts those of the first run. `rewards` says whether the file itself calls its numbers rewards.
    """

    def __init__(self, records: Iterable[tuple[int, Record]], unit: str = "line") -> None:
        self.unit, self.rounds = unit, 0
        self.keys: set[str] = set()
        self.played: set[int] = set()
        self._shown: dict[int, list[bool]] = {}  # for each played arm, the losses that it showed
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        records, reader = iter(records), None
        while batch := list(islice(records, BATCH)):
            pickle.dump(batch, self._file)
            for line, record in batch:
                with located(f"{unit} {line}"):
                    if reader is None:
                        found = record_layout(record)
                        self._single = bool({"loss", "reward"} & found.keys())
                        self._single &= "arm" in found or not {"losses", "rewards"} & found.keys()
                        reader = RoundKeys("bandit" if self._single else "full", True, unit)
                    self._survey(reader.read(line, record))
                self.rounds += len(reader.offsets) == 1
        if reader is None:
            raise InputError("it has no rounds")
        self.rewards = bool({"reward", "rewards"} & self.keys) and not {"loss", "losses"} & self.keys

    def _survey(self, record: Record) -> None:
        if not self.keys:
            self.first = record
        self.keys |= record.keys()
        arm = record.get("arm")
        losses: Any = record.get("losses", record.get("rewards"))
        members = [] if arm is None else [k for k in np.ravel(np.array(arm, dtype=object)) if k == k]
        self.played |= {integer(k, "arm") for k in members if not isinstance(k, bool | np.bool_)}
        if not self._single and arm is not None and not np.ndim(arm) and np.ndim(losses) == 1:
            self._shown.setdefault(int(arm), [loss is not None and loss == loss for loss in losses])

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        position, end = 0, self._file.seek(0, 2)
        while position < end:
            self._file.seek(position)
            batch = pickle.load(self._file)
            position = self._file.tell()
            yield from batch

    def trace(self, header: Record, rounds: int | None = None) -> Trace:
        """As it reads under this first line: all of it, or the first run's first `rounds`."""
        return trace_from_records(islice(self, rounds and min(rounds, self.rounds)), header, self.unit)

    @property
    def feedback(self) -> str:
        if self._single:
            return "bandit"
        if np.ndim(self.first.get("arm", 0)):
            return "semi-bandit"
        return "graph" if "awake" not in self.keys and not all(map(all, self._shown.values())) else "full"

    @property
    def reader(self) -> Record:
        """The start of a first line under which any such rounds can be read."""
        if "advice" in self.keys and self._single:
            return {"learner": "exp4", "gamma": 0.5}
        if self._single and "gamma" in self.keys:
            return {"learner": "exp3-ix", "eta": 1, "gamma": "logged"}
        named = {"full": "hedge", "bandit": "exp3", "graph": "exp3-set"}
        return (
            {"learner": named[self.feedback]}
            if self.feedback in named
            else {"learner": "ftrl", "estimator": self.feedback}
        )

    def conventions(self) -> list[Record]:
        """The number of arms, and whether they count from 1. If neither end was ever played, both ways are open."""
        highest, lowest = max(self.played, default=0), min(self.played, default=0)
        if "p" not in self.first:  # only the played arms show how many there are
            return (
                [{"arms": highest + 1}] if lowest == 0 else [{"arms": highest, "first_arm": 1}, {"arms": highest + 1}]
            )
        arms = int(np.size(np.array(self.first["p"], dtype=object)))
        from_zero, from_one = {"arms": arms}, {"arms": arms, "first_arm": 1}
        if lowest == 0:
            return [from_zero]
        if highest >= arms:
            return [from_one]
        return [from_zero] if self.feedback == "full" else [from_zero, from_one]

    def parameters(self, convention: Record) -> Record:
        """The number of experts, or the graph that the hidden losses show."""
        if (advice := np.size(np.array(self.first.get("advice", []), dtype=object))) > 1:
            return {"experts": advice // convention["arms"]}
        return self._graph(convention["arms"], convention.get("first_arm", 0)) if self.feedback == "graph" else {}

    def _graph(self, arms: int, first_arm: int) -> Record:
        """The graph that the hidden losses show. An arm that was never played is taken to show those that show it."""
        shows, known = np.zeros((integer(arms, "arms", 1, MAX_GRAPH_ARMS),) * 2, dtype=bool), np.zeros(arms, dtype=bool)
        for arm, row in self._shown.items():
            if len(row) == arms and 0 <= arm - first_arm < arms:
                shows[arm - first_arm], known[arm - first_arm] = row, True
        shows[~known] = (shows.T | np.eye(arms, dtype=bool))[~known]
        directed, loops = not (shows == shows.T).all(), bool(shows.diagonal().all())
        edges = np.argwhere((shows if directed else np.triu(shows)) & ~(np.eye(arms, dtype=bool) & loops)) + first_arm
        graph: Record = {"edges": edges.tolist()}
        if directed:
            graph["directed"] = True
        if not loops:
            graph["self_loops"] = False
        return {"graph": graph if len(graph) > 1 else graph["edges"]}


def domain_of(p: Array, noise: float) -> Record:
    """The plainest domain that holds the points."""
    p = p[np.isfinite(p).all(axis=1)]
    if not len(p):  # as in a log of propensities
        return {"name": "simplex"}
    total = round(float(np.median(p.sum(axis=1))))
    if total >= 1 and np.median(abs(p.sum(axis=1) - total)) < 0.01 and np.median(p.min(axis=1)) >= 0:
        return {"name": "simplex"} | ({} if total == 1 else {"upper": 1, "total": total})
    p = p[1:] if len(p) > 1 else p  # every entry starts at 0, which is no bound
    upper, lower = _met(p.ravel(), noise), _met(-p.ravel(), noise)
    if upper is None and lower is None and (radius := _met(np.linalg.norm(p, axis=1), noise)):
        return {"name": "ball", "radius": radius}
    return {"name": "box", "lower": None if lower is None else 0.0 - lower, "upper": upper}


def _met(values: Array, noise: float) -> float | None:
    """The largest value, if it is met twice and so may be a bound."""
    top = float(values.max())
    return top if np.count_nonzero(values >= top - noise * abs(top)) > 1 else None
