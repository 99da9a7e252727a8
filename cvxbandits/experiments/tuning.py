"""What a learner's tuning tried, and what it chose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from cvxbandits.experiments.wording import counted
from cvxbandits.formats.experiments import short, value_key
from cvxbandits.problem.domains import Ball, Box, Simplex
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array


class Tuning:
    """One learner's tuning in one environment.

    tried      the settings, each a dict of parameters
    scores     (settings, runs): the final value of `measure` in each tuning run
    chosen     the setting with the least mean score, at the position `best`
    edges      for each parameter whose chosen value is the "smallest" or the "largest" that was tried, that word
    seed       of the tuning runs, which is not that of any reported run
    held_out   how many of a table's first rows served for tuning, and so are not reported; 0 for generated losses
    """

    def __init__(self, tried: Sequence[Mapping[str, Any]], scores: Array, measure: str, seed: int, held_out: int):
        self.tried, self.scores, self.measure = [dict(setting) for setting in tried], scores, measure
        self.seed, self.held_out, self.runs = seed, held_out, scores.shape[1]
        flat = [_flattened(setting) for setting in tried]
        values = {key: _distinct([each[key] for each in flat if key in each]) for each in flat for key in each}
        self.axes = {key: seen for key, seen in values.items() if len(seen) > 1 or not all(key in at for at in flat)}
        self.varied = [{key: value for key, value in each.items() if key in self.axes} or each for each in flat]
        means = scores.mean(axis=1)
        self.best = min(range(len(flat)), key=lambda k: (means[k], len(self._edges_at(k))))  # a tie goes inward
        self.chosen, self.edges = self.tried[self.best], self._edges_at(self.best)

    def _edges_at(self, k: int) -> dict[str, str]:
        edges = {}
        for key, value in self.varied[k].items():
            ordered = [each for each in self.axes.get(key, []) if _is_number(each)]
            if _is_number(value) and len(ordered) > 1 and not min(ordered) < value < max(ordered):
                edges[key] = "smallest" if value == min(ordered) else "largest"
        return edges

    def words(self, k: int | None = None) -> str:
        """A setting, by default the chosen one, such as `eta.scale=2, q=0.5`."""
        return ", ".join(f"{key}={short(value)}" for key, value in self.varied[self.best if k is None else k].items())

    def grid_words(self) -> str:
        """Such as `eta = 0.1, 1 and q = 0.5, 0.75`."""
        lists = [f"{key} = {', '.join(map(short, values))}" for key, values in self.axes.items()]
        return " and ".join(lists) or self.words()

    def edge_words(self) -> str:
        """Such as `the largest eta`."""
        return " and ".join(f"the {end} {key}" for key, end in self.edges.items())

    def warning(self) -> str:
        """Why the budget may not have found this learner's best, if there is a sign of that."""
        if len(self.tried) > 1 and (self.scores == self.scores[0]).all():
            return "had the same scores at all its settings, so they may have no effect."
        if self.edges:
            return f"did best at {self.edge_words()} that it tried, so a wider grid may do better."
        return ""

    def method_words(self) -> str:
        """Such as `3 settings by their mean regret in 5 runs of seed 1000000`."""
        runs = f"{counted(self.runs, 'run')} of seed {self.seed}"
        rows = f" on the first {self.held_out:,} rows, which are not reported" if self.held_out else ""
        return f"{counted(len(self.tried), 'setting')} by their mean {self.measure.replace('_', ' ')} in {runs}{rows}"

    def __repr__(self) -> str:
        edge = f"; that is {self.edge_words()} that was tried" if self.edges else ""
        return f"Chose {self.words()}, after comparing {self.method_words()}{edge}."


def _flattened(setting: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The setting with the parts of each record under dotted names, such as `eta.scale`."""
    flat: dict[str, Any] = {}
    for key, value in setting.items():
        value = value.to_record() if isinstance(value, Rate | Simplex | Box | Ball) else value
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _distinct(values: list[Any]) -> list[Any]:
    return list({value_key(value): value for value in values}.values())


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
