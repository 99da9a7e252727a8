"""Fit the decimal numbers of a first line, and make it as short and as round as the rounds allow."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial, reduce
from math import lcm
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.fitting import fit, size_of
from cvxbandits.check.samples import Sample
from cvxbandits.engines import quick_engine
from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import learner_of
from cvxbandits.validation import Array

Path = tuple[Any, ...]
SIGNED = ("power", "baseline", "lower", "upper")  # the other numbers are positive, and are fitted by their logarithms
SCAN = 3.0 ** np.arange(-6, 5)  # from 1/729 to 81 times a start
FITTED_PRIOR = 32  # with more arms, the prior stays as the first round shows it
WORSE = 1.5  # a rounder number or a default may multiply the misfit by this
NEAR = 1e-3  # a default that starts further off than this is not tried
DRIFT = 1e-13  # relative; a fit in doubles may move a number so far, to absorb rounding that has built up
PEAK = 10  # the largest of many errors is at most so many times their root mean square
EARLY_MOVES = 5  # changes of p before which rounding has not built up
NEEDED = ("learner", "arms", "first_arm", "experts", "size", "graph", "rewards")  # keys that have no default to try
FEEDBACK = ("importance-weighted", "implicit-exploration", "semi-bandit", "logged")  # they say what the rounds hold


class Attempt(NamedTuple):
    """A fitted first line, its residuals on a sample, and how far each of its fitted numbers could be moved."""

    header: Record
    residuals: Array
    reach: dict[Path, float]
    sample: Sample

    @property
    def misfit(self) -> float:
        return size_of(self.residuals)

    @property
    def explains(self) -> bool:
        return self.misfit < self.sample.explained


def paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """Where the decimal numbers stand. Whole numbers are part of the form."""
    if isinstance(value, float):
        yield path
    elif isinstance(value, dict | list):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(entry, (*path, key))


def numbers_beyond_prior(header: Record) -> int:
    return sum(path[0] != "prior" for path in paths(header))


def value_at(header: Record, path: Path) -> Any:
    return reduce(lambda value, key: value[key], path, header)


def without(header: Record, *keys: str) -> Record:
    return {key: value for key, value in header.items() if key not in keys}


def _with(value: Any, path: Path, entry: Any) -> Any:
    if not path:
        return entry
    changed = value.copy()
    changed[path[0]] = _with(value[path[0]], path[1:], entry)
    return changed


class Fitter:
    """Fits first lines to the rounds of a sample up to `last`."""

    def __init__(self, sample: Sample, last: int, declared: Record | None = None) -> None:
        self.sample, self.last, self.declared = sample, last, declared or {}

    def residuals(self, header: Record) -> Array:
        return self.sample.misfit(partial(learner_of, header, engine=quick_engine), self.last)

    def holds(self, header: Record, bound: float) -> bool:
        return self.sample.holds(partial(learner_of, header, engine=quick_engine), self.last, bound)

    def free(self, header: Record) -> list[Path]:
        """A prior has no scale, so its first weight stays."""
        kept = [path for path in paths(header) if path[0] != "prior" or (path[1] and header["arms"] <= FITTED_PRIOR)]
        return [path for path in kept if path[-1] in SIGNED or value_at(header, path) > 0]

    def starts(self, header: Record) -> list[Record]:
        """The first positive number at its best orders of magnitude, and then each of the others at its own."""
        scanned = [path for path in self.free(header) if path[-1] not in SIGNED and path[0] not in ("prior", "domain")]
        starts = [header]
        for path in scanned:
            starts = [best for start in starts for best in self._dips(start, path)[: 2 if path == scanned[0] else 1]]
        return starts

    def _dips(self, header: Record, path: Path) -> list[Record]:
        trials = [_with(header, path, value_at(header, path) * factor) for factor in SCAN.tolist()]
        sizes = np.array([np.inf, *(size_of(self.residuals(trial)) for trial in trials), np.inf])
        dips = np.flatnonzero((sizes[1:-1] <= sizes[:-2]) & (sizes[1:-1] <= sizes[2:]))
        return [trials[k] for k in sorted(dips, key=lambda k: (sizes[k + 1], abs(np.log(SCAN[k]))))]

    def fitted(self, header: Record, free: list[Path] | None = None) -> Attempt:
        """The best first line of this form."""
        free = self.free(header) if free is None else free
        start, signed = (
            np.array([value_at(header, path) for path in free]),
            np.array([path[-1] in SIGNED for path in free], bool),
        )

        def values(x: Array) -> Array:
            return np.where(signed, start + x, start * np.exp(np.clip(x, -200, 200)))

        def moved(x: Array) -> Record:
            return reduce(
                lambda changed, pair: _with(changed, *pair), zip(free, values(x).tolist(), strict=True), header
            )

        def residuals(rows: Array) -> Array:
            return np.array([self.residuals(moved(x)).ravel() for x in rows])

        best = fit(residuals, np.zeros(len(free)), self.sample.noise)
        reach = dict(zip(free, (best.reach * np.where(signed, 1.0, values(best.x))).tolist(), strict=True))
        return Attempt(moved(best.x), best.residuals.reshape(-1, self.sample.p.shape[1]), reach, self.sample)

    def tidied(self, attempt: Attempt, rounds: int, only_fitted: bool = False) -> Record:
        """Without the keys whose defaults serve, also for a horizon of `rounds`, and with its numbers rounded.

        With `only_fitted`, whatever was not fitted keeps its value.
        """
        return _Tidying(self, attempt).run(rounds, only_fitted)


class FirstFitter(Fitter):
    """For a first look. It does not fit a prior, which is the first round's point less the form's exploration."""

    def free(self, header: Record) -> list[Path]:
        return [path for path in super().free(header) if path[0] != "prior"]

    def residuals(self, header: Record) -> Array:
        return super().residuals(self._with_prior(header))

    def fitted(self, header: Record, free: list[Path] | None = None) -> Attempt:
        attempt = super().fitted(header, free)
        return attempt._replace(header=self._with_prior(attempt.header))

    def _with_prior(self, header: Record) -> Record:
        if "prior" in header:
            with suppress(InputError):
                learner, first = learner_of(header, engine=quick_engine), self.sample.rounds[0]
                learner.know(first.known)
                if (prior := learner.unmixed(first.p)).min() > 0 and not {"awake", "hint"} & first.known.keys():
                    return header | {"prior": prior.tolist()}
        return header


class _Tidying:
    """Each change is followed by a fit of the numbers that are still free, and is kept if the misfit hardly grows."""

    def __init__(self, fitter: Fitter, attempt: Attempt) -> None:
        self.fitter, self.header, self.reach = fitter, attempt.header, attempt.reach
        self.early = fitter.sample.after_moves(EARLY_MOVES)
        self.allowed = WORSE * np.maximum(self._misfits(attempt), max(fitter.sample.noise, 10 * DRIFT))

    def _misfits(self, attempt: Attempt) -> Array:
        """Noise builds up, so the early rounds are held to their own."""
        return np.array([attempt.misfit, size_of(attempt.residuals[: self.early])])

    def _accept(self, header: Record, settled: Callable[[Path], bool]) -> bool:
        attempt = self.fitter.fitted(header, [path for path in self.reach if not settled(path)])
        if accepted := bool((self._misfits(attempt) <= self.allowed).all()):
            self.header, self.reach = attempt.header, attempt.reach
        return accepted

    def run(self, rounds: int, only_fitted: bool) -> Record:
        self.header = _without_defaults(self.header)
        self.reach = {path: reach for path, reach in self.reach.items() if path[0] in self.header}
        fitted = {path[0] for path in self.reach}
        for key in _optional(self.header)[::-1]:
            if self.header[key] not in FEEDBACK and (key in fitted or key == "horizon" or not only_fitted):
                self._drop(key, rounds)
        if whole := _in_whole_numbers(self.header.get("prior"), self.fitter.sample.explained):
            self._accept(self.header | {"prior": whole}, lambda path: path[0] == "prior")
        left = [path for path in self.reach if path[0] != "prior"]
        while left:  # the roundest first, since each rounding leaves less room for the next
            path = min(left, key=self._length)
            left.remove(path)
            any(self._accept(_with(self.header, path, x), path.__eq__) for x in self._near(path)[:3])
        return {key: _plain(value) for key, value in self.header.items()}

    def _drop(self, key: str, rounds: int) -> None:
        header = without(self.header, key)
        for trial in [header] + [header | {"horizon": rounds}] * (key in ("eta", "gamma", "alpha", "share")):
            near = self.fitter.holds(trial, PEAK * max(NEAR, 2 * self.allowed[0]))
            if near and self._accept(trial, lambda path: path[0] == key):
                return

    def _length(self, path: Path) -> int:
        """Of the number that it would become. The declared one costs nothing."""
        near, declared = self._near(path), self.fitter.declared
        return (
            99
            if not near
            else 0
            if path in paths(declared) and near[0] == value_at(declared, path)
            else len(repr(abs(near[0])))
        )

    def _near(self, path: Path) -> list[float]:
        """Prod refuses a power above 0, so the fit cannot measure how far a power may move."""
        value = value_at(self.header, path)
        reach = max(self.reach[path], DRIFT * abs(value), NEAR * (path[-1] == "power"))
        declared = [value_at(self.fitter.declared, path)] if path in paths(self.fitter.declared) else []
        return [x for x in dict.fromkeys([*declared, *_roundings(value)]) if abs(x - value) <= reach]


def _optional(header: Record) -> list[str]:
    """The keys that may be left to their defaults. The generic learners' rate of 1 is a number like any other."""
    generic = header["learner"] in ("ftrl", "omd", "adagrad")
    return [key for key in header if key not in NEEDED and not (generic and key == "eta")]


def _without_defaults(header: Record) -> Record:
    """The same learner in fewer keys. Cliques stay, since a cover that was assumed earns a note."""

    def meaning(each: Record) -> Record | None:
        with suppress(InputError):
            return learner_of(each, engine=quick_engine).to_record()
        return None

    whole = meaning(header)
    for key in _optional(header) if whole else []:
        if key != "cliques" and meaning(without(header, key)) == whole:
            header = without(header, key)
    return header


def _roundings(value: float) -> list[float]:
    """The shortest first. A schedule's power is more often −½ than −0.4."""
    return [0.0, round(2 * value) / 2, *(float(f"{value:.{digits}g}") for digits in range(1, 16))]


def _in_whole_numbers(weights: list[float] | None, accuracy: float) -> list[int] | None:
    if weights is None:
        return None
    ratios = [Fraction(weight / max(weights)).limit_denominator(100) for weight in weights]
    if not np.allclose(np.array(ratios, float) * max(weights), weights, accuracy, 0):
        return None
    return [int(ratio * lcm(*(other.denominator for other in ratios))) for ratio in ratios]


def _plain(value: Any) -> Any:
    """A schedule that does not change is a number."""
    return value["scale"] if isinstance(value, dict) and value.get("power") == 0 else value
