"""Experiment files: TOML that names environments, learners and what to sweep or tune."""

import math
import tomllib
from collections.abc import Mapping, Sized
from difflib import get_close_matches
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import PathLike, text_lines
from cvxbandits.limits import MAX_JOBS, MAX_LINE_CHARACTERS
from cvxbandits.problem.step import FORMAT
from cvxbandits.validation import keys, shown

COMPARATOR = ("segments", "distinct", "comparator")
SETTINGS = ("rounds", "runs", "seed", "checkpoints", *COMPARATOR, "rescale", "audit", "engine", "graph")
UNSWEPT = ("title", "traces", "bounds", "pictures", "tuning")
LISTS = ("environment", "environments", "learner", "learners")


class Entry(NamedTuple):
    """A learner or an environment at one point of its sweep. `swept` is the part of `fields` that varies.

    `tuned` holds the settings that a learner's tuning tries, each of which adds to `fields`.
    """

    place: str
    label: str
    fields: dict[str, Any]
    swept: dict[str, Any]
    tuned: list[dict[str, Any]]


class ExperimentFile(NamedTuple):
    record: dict[str, Any]
    settings: list[tuple[dict[str, Any], dict[str, Any]]]  # at each point of the file's own sweep: all, and the swept
    environments: list[Entry]
    learners: list[Entry]


def read_experiment(path: PathLike, changes: Mapping[str, Any]) -> ExperimentFile:
    """The file, with the `changes` in place of its own settings and of their sweeps."""
    text = ""
    for line in text_lines(path):
        text += line
        if len(text) > MAX_LINE_CHARACTERS:
            raise InputError(f"longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
    try:
        parsed = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"broken TOML: {error}") from None
    except RecursionError:
        raise InputError("broken TOML: it is nested too deeply") from None
    record = keys(_lower_case(parsed) | dict(changes), [], [*SETTINGS, *UNSWEPT, *LISTS, "sweep", "format"])
    if record.get("format", FORMAT) != FORMAT:
        raise InputError(f"format: this release reads version {FORMAT}, got {shown(record['format'])}")
    if isinstance(record.get("sweep"), dict):
        record["sweep"] = {key: values for key, values in _lower_case(record["sweep"]).items() if key not in changes}
        with located("sweep (of settings; a learner or an environment has its own, such as sweep = {eta = [1, 2]})"):
            keys(record["sweep"], [], SETTINGS)
    if not isinstance(record.get("title", ""), str):
        raise InputError(f"title: expected text, got {shown(record['title'])}")
    fixed = {key: record[key] for key in SETTINGS if key in record}
    settings = [(fixed | point, point) for point in sweep_points(record.get("sweep", {}), fixed)]
    found = ExperimentFile(record, settings, _entries(record, "environment"), _entries(record, "learner"))
    _check_count(len(settings) * len(found.environments) * sum(1 + len(each.tuned) for each in found.learners))
    return found


def sweep_points(sweep: Any, fixed: Mapping[str, Any], word: str = "sweep") -> list[dict[str, Any]]:
    """Every combination of the listed values. A record may hold lists too, as in eta = {scale = [1, 2], power = -1}."""
    with located(word):
        if not isinstance(sweep, Mapping):
            raise InputError(f"expected lists by name, such as eta = [0.1, 0.2], got {shown(sweep)}")
        lists = {}
        for key, values in sweep.items():
            if isinstance(values, Mapping) and any(map(_is_list, values.values())):
                parts = {name: part if _is_list(part) else [part] for name, part in values.items()}
                values = sweep_points(parts, {}, key)
            if not _is_list(values) or not len(values):
                raise InputError(f"{key}: expected a list of values, got {shown(values)}")
            if key in fixed:
                raise InputError(f"{key}: it is also given outside the {word}")
            lists[key] = values
        _check_count(math.prod(map(len, lists.values())))
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def tuning_points(grid: Any, fixed: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The settings of a tuning. One that stood twice would count towards the budget, and try nothing."""
    points = sweep_points(grid, fixed, "tune")
    if not grid:
        raise InputError("tune: expected lists by name, such as eta = [0.1, 0.2], and got none")
    seen: set[object] = set()
    for point in points:
        if (key := value_key(point)) in seen:
            raise InputError(f"tune: the setting {point} stands twice")
        seen.add(key)
    return points


def value_key(value: Any) -> object:
    """A hashable key, the same for one value in two spellings, such as 1 and 1.0, or a list and an array."""
    if isinstance(value, Mapping):
        return frozenset((key, value_key(part)) for key, part in value.items())
    if isinstance(value, np.ndarray | list | tuple) and _is_list(value):
        return tuple(map(value_key, value))
    return value if isinstance(value, Real) else repr(value)


def _is_list(values: Any) -> bool:
    return isinstance(values, Sized) and np.iterable(values) and not isinstance(values, str | Mapping)


def with_point(label: str, point: Mapping[str, Any]) -> str:
    """The label with the values of a point of its sweep, such as `exp3, eta=0.1`."""
    return ", ".join([label, *(f"{key}={short(value)}" for key, value in point.items())])


def short(value: Any) -> str:
    """A value as a label shows it."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return value if isinstance(value, str) else shown(value)


def _entries(record: dict[str, Any], kind: str) -> list[Entry]:
    if kind in record and f"{kind}s" in record:
        raise InputError(f"{kind}: give it or {kind}s, not both")
    given = record.get(kind, record.get(f"{kind}s"))
    if not given:
        raise InputError(f'{kind}: missing; add a table [[{kind}s]] with name = "…"')
    entries: list[Entry] = []
    for number, table in enumerate(given if isinstance(given, list) else [given], 1):
        place = f"{kind} {number}"
        with located(place):
            entries += _swept_entries(table, kind, place)
            _check_count(len(entries))
    return entries


def _swept_entries(table: Any, kind: str, place: str) -> list[Entry]:
    """One learner or environment of the file, at each point of its sweep."""
    if not isinstance(table, str | dict):
        raise InputError(f"expected a name or a table, got {shown(table)}")
    fields: dict[str, Any] = {"name": table} if isinstance(table, str) else _lower_case(table)
    if "name" not in fields:
        near = get_close_matches("name", fields, n=1)
        raise InputError(f"unknown key {shown(near[0])}; did you mean 'name'?" if near else "name: missing")
    label = fields.pop("label", fields["name"])
    sweep = fields.pop("sweep", {})
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"name or label: expected text, got {shown(label)}")
    grid = fields.pop("tune", None) if kind == "learner" else None
    grid = _lower_case(grid) if isinstance(grid, dict) else grid
    points = sweep_points(sweep, fields)
    tuned = [] if grid is None else tuning_points(grid, fields | _lower_case(points[0]))
    return [Entry(place, with_point(label, at), fields | at, at, tuned) for at in points]


def _lower_case(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise InputError(f"the key {shown(max(lowered, key=[key.lower() for key in table].count))} stands twice")
    return lowered


def _check_count(count: int) -> None:
    if count > MAX_JOBS:
        raise InputError(f"it makes {count:,} combinations, and the limit is {MAX_JOBS:,}")
