"""Make a fitted candidate as short and as round as the rounds allow."""

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from math import lcm

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.explain.fit import Candidate
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.records import Path, paths, value_at, with_value, without

WORSE = 1.5  # a rounder number or a default may multiply the misfit by this
NEAR_DEFAULT = 1e-2  # a default that is further off than this in some entry is not tried
DRIFT = 1e-13  # relative; a fit in doubles may move a number so far, to absorb rounding that has built up
# These keys say what the rounds hold, or which cover was assumed, and so stay even where their default would serve.
NEEDED = ("learner", "arms", "first_arm", "experts", "size", "graph", "cliques", "rewards", "value")


def tidied(candidate: Candidate, rounds: int, declared: Record) -> Candidate:
    """The candidate with round numbers, and without the keys whose defaults serve, also for a horizon of `rounds`.

    A `declared` number counts as round.
    """
    return _Tidying(candidate, declared).run(rounds)


class _Tidying:
    """Each change is followed by a fit of the numbers that are still free, and is kept if the misfit hardly grows."""

    def __init__(self, candidate: Candidate, declared: Record) -> None:
        self.best, self.declared = candidate, declared
        self.allowed = WORSE * max(candidate.misfit, candidate.sample.noise, 10 * DRIFT)

    def _accept(self, header: Record, settled: Callable[[Path], bool]) -> bool:
        trial = self.best._replace(header=header, free=tuple(path for path in self.best.free if not settled(path)))
        if not trial.holds(trial.last, max(NEAR_DEFAULT, 20 * self.allowed)):
            return False
        trial = trial.fitted(trial.last)
        if accepted := trial.misfit <= self.allowed:
            self.best = trial
        return accepted

    def run(self, rounds: int) -> Candidate:
        optional = [key for key in self.best.header if key not in NEEDED][::-1]
        for key in sorted(optional, key="horizon".__eq__):  # last, since other defaults follow from it
            self._drop(key, rounds)
        if whole := _in_whole_numbers(self.best.header.get("prior"), self.best.sample.explained):
            self._accept(self.best.header | {"prior": whole}, lambda path: path[0] == "prior")
        left = [path for path in self.best.free if path[0] != "prior"]
        while left:  # the roundest first, since each rounding leaves less room for the next
            path = min(left, key=lambda path: min((len(repr(abs(x))) for x in self._near(path)), default=99))
            left.remove(path)
            for value in self._near(path)[:3]:
                if self._accept(with_value(self.best.header, path, value), path.__eq__):
                    break
        constant = {
            key: x["scale"] for key, x in self.best.header.items() if isinstance(x, dict) and x.get("power") == 0
        }
        return self.best._replace(header=self.best.header | constant)

    def _drop(self, key: str, rounds: int) -> None:
        """A key that was not fitted goes only if it changes nothing. A rate of 1 is a number like any other."""
        header = without(self.best.header, key)
        if (value := self.best.header[key]) == "logged" or (isinstance(value, float) and abs(value - 1) < NEAR_DEFAULT):
            return
        if any(path[0] == key for path in self.best.free) or key == "horizon":
            trials = [header]
            if key != "horizon" and "horizon" not in header:
                trials.append(header | {"horizon": rounds})
            for trial in trials:
                if self._accept(trial, lambda path: path[0] == key):
                    return
        with suppress(InputError):
            if self.best.make(header).to_record() == self.best.make(self.best.header).to_record():
                self.best = self.best._replace(header=header, free=tuple(x for x in self.best.free if x[0] != key))

    def _near(self, path: Path) -> list[float]:
        """Round numbers within reach of a fitted one, the shortest first.

        A power is more often −½ than −0.4, and a learner may refuse to have it moved at all.
        """
        value = value_at(self.best.header, path)
        reach = max(self.best.reach[path], DRIFT * abs(value), 1e-3 * (path[-1] == "power"))
        declared = [value_at(self.declared, path)] if path in paths(self.declared) else []
        roundings = [0.0, round(2 * value) / 2, *(float(f"{value:.{digits}g}") for digits in range(1, 16))]
        return [x for x in dict.fromkeys([*declared, *roundings]) if abs(x - value) <= reach]


def _in_whole_numbers(weights: list[float] | None, accuracy: float) -> list[int] | None:
    if weights is None:
        return None
    ratios = [Fraction(weight / max(weights)).limit_denominator(100) for weight in weights]
    if not np.allclose(np.array(ratios, float) * max(weights), weights, accuracy, 0):
        return None
    return [int(ratio * lcm(*(other.denominator for other in ratios))) for ratio in ratios]
