"""From an experiment file to the jobs that it describes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments import ENVIRONMENTS, Environment
from cvxbandits.experiments.environments.extras import EXTRAS
from cvxbandits.experiments.grid_search import GridSearch, TuningOptions, run_searches
from cvxbandits.experiments.job import fixed_seed
from cvxbandits.experiments.results import Comparison
from cvxbandits.experiments.wording import numbered
from cvxbandits.formats.experiments import SETTINGS, UNSWEPT, Entry, ExperimentFile, read_experiment, with_point
from cvxbandits.formats.files import PathLike, name_of
from cvxbandits.formats.loss_tables import listed
from cvxbandits.graphs import feedback_graph
from cvxbandits.learners import Learner
from cvxbandits.learners.registry import RECORDED_OPTIONS, learner_from_record, learner_named
from cvxbandits.limits import MAX_RECORDED, MAX_ROUNDS
from cvxbandits.validation import arguments_of, choice, flag, integer, keys, named, shown

AUDITED_ROUNDS = 10  # by default; they take the oracle well under a second
MOST_RECORDED = 5 * MAX_RECORDED  # runs × checkpoints of a whole file, whose results are all in memory together


class Experiment:
    """An experiment file, read and checked. `changes` replace its settings, such as `rounds`, `runs` or `engine`.

    Its results are all in memory together, so its runs × checkpoints may add up to 10⁸. `bounds` does not go with
    extras, such as sleeping arms or delays.

    `cvxbandits run` keeps the results in a folder. Each file there appears whole or not at all, and missing tables and
    pictures are made from the stored runs, with today's guarantees. A finished folder opens even if it is read-only.
    The command locks `.cvxbandits.lock`, which the system frees however it ends. A filesystem without locks gets the
    marker `.cvxbandits.running`; after a kill, the next command clears it, or on another machine asks you to.
    """

    def __init__(self, path: PathLike, **changes: Any) -> None:
        with located(name_of(path)):
            file = read_experiment(path, changes)
            self.record = record = file.record
            self.title = record.get("title", "")
            self.bounds = flag(record.get("bounds", False), "bounds")
            kinds = listed(record.get("pictures", "png"))
            self.pictures = list(dict.fromkeys(choice(kind, ["png", "pdf", "svg"], "picture format") for kind in kinds))
            self._graphs: dict[tuple[str, int], Any] = {}
            environments = []
            for entry in file.environments:
                with located(entry.place):
                    environments.append(_environment(entry.fields, Path(path).parent))
            self.notes = [f"{each.name}: {note}" for each in environments for note in each.notes]
            self.searches = self._searches(file, environments)
            self.jobs = [search.jobs[0] for search in self.searches]  # for a tuned learner, at its first setting
            self.trials = [trial for search in self.searches for trial in search.trials]
            recorded = sum(job.runs * len(job.checkpoints) for job in self.jobs + self.trials)
            if recorded > MOST_RECORDED:
                raise InputError(f"runs × checkpoints add up to {recorded:,}, past the limit of {MOST_RECORDED:,}")
            self.traces = self._traced_runs(record.get("traces", []))
            if self.traces or self.bounds:
                self._check_traceable()

    def _searches(self, file: ExperimentFile, environments: list[Environment]) -> list[GridSearch]:
        """A search for each combination of the file's swept settings, its environments and its learners."""
        names = numbered([entry.label for entry in file.environments])
        learners = dict(zip(numbered([entry.label for entry in file.learners]), file.learners, strict=True))
        for options, _ in file.settings:
            options["seed"] = fixed_seed(options.get("seed", 0))
        budgets = {label: len(entry.tuned) for label, entry in learners.items() if entry.tuned}
        tuning = TuningOptions(self.record.get("tuning"), budgets, [options["seed"] for options, _ in file.settings])
        searches = []
        for (options, point), k, (label, entry) in product(file.settings, range(len(names)), learners.items()):
            search = self._search(entry, environments[k], names[k], tuning, dict(options))
            swept = {
                f"environment_{key}" if key in entry.swept else key: value
                for key, value in file.environments[k].swept.items()
            }
            search.name(label, with_point(names[k], point), point | swept | entry.swept)
            searches.append(search)
        return searches

    def _search(
        self, entry: Entry, environment: Environment, setting: str, tuning: TuningOptions, options: dict[str, Any]
    ) -> GridSearch:
        if "rounds" not in options and environment.rounds is None:
            raise InputError("rounds: missing; settings belong above the first [table]")
        rounds = integer(options.pop("rounds", environment.rounds), "rounds", 1, MAX_ROUNDS)
        with located(repr(setting)):
            split = tuning.split(environment, rounds)
        engine = choice(options.pop("engine", "fast"), ["fast", "oracle"], "engine")
        graph = options.pop("graph", None)
        if graph is not None:
            key = repr(graph), environment.arms  # one graph serves all, so that its cliques are found once
            graph = self._graphs[key] = self._graphs.get(key) or feedback_graph(graph, environment.arms)
        learners = []
        for point in entry.tuned or [{}]:
            with located(f"{entry.place} ({with_point(entry.label, point)!r})"):
                learner = _learner(entry.fields | point, environment, rounds - split.held_out, engine, graph)
            learners.append(learner)
        with located(f"{entry.label!r} in {setting!r}"):
            return GridSearch(learners, entry.tuned, split, tuning, {"audit": AUDITED_ROUNDS} | options)

    def _traced_runs(self, given: Any) -> list[int]:
        if isinstance(given, bool):
            return [0] if given else []
        last = min(job.runs for job in self.jobs) - 1
        return sorted({integer(run, "traces", 0, last) for run in listed(given)})

    def _check_traceable(self) -> None:
        for job in (job for search in self.searches for job in search.jobs):
            with located(f"traces and bounds: {job.label!r}"):
                job.check_traceable()
                if self.bounds and job.environment.extras:
                    key = next(iter(job.environment.extras))
                    raise InputError(f"the inequalities are about rounds without {key}; give bounds = false")

    def run(self, workers: int | None = None, progress: bool | None = None) -> Comparison:
        """Run it in memory, and write nothing."""
        return run_searches(self.searches, workers, progress)


def _environment(record: Any, folder: Path) -> Environment:
    kind, fields = named(record, ENVIRONMENTS, "environment")
    required, optional = ([("file" if key == "source" else key) for key in names] for names in arguments_of(kind))
    fields = _keys(fields, required, [*optional, *EXTRAS])
    extras = {key: fields.pop(key) for key in EXTRAS if key in fields}
    for key, value in extras.items():
        table = {"file": value} if isinstance(value, str) and value.lower() != "last" else value
        if isinstance(table, dict) and "file" in table:
            with located(key):
                extras[key] = table | {"file": _path(table["file"], folder)}
    if "file" in fields:
        fields["source"] = _path(fields.pop("file"), folder)
    if "base" in fields:
        with located("base"):
            fields["base"] = _environment(fields["base"], folder)
    return kind(**fields).with_extras(**extras)


def _path(source: Any, folder: Path) -> Path:
    if not isinstance(source, str) or "\0" in source:
        raise InputError(f"file: expected the path of a CSV file, got {shown(source)}")
    return folder / source


def _learner(fields: Mapping[str, Any], environment: Environment, rounds: int, engine: str, graph: Any) -> Learner:
    kind = learner_named(fields["name"])
    required, optional = arguments_of(kind)
    fields = _keys(fields, ["name"], [*required, *optional, *RECORDED_OPTIONS])
    options = {"arms": environment.arms, "horizon": rounds, "engine": engine}
    if "horizon" in fields and fields["horizon"] is False:
        del fields["horizon"], options["horizon"]
    generic = kind.name in ("ftrl", "omd") and fields.get("estimator") != "graph"
    if graph is not None and "graph" in required + optional and not generic:
        fields.setdefault("graph", graph)
    if "domain" in optional and environment.domain is not None:
        fields.setdefault("domain", environment.domain)
    if "experts" in required:
        if "advice" not in environment.extras:
            raise InputError(f"advice: {kind.name} follows experts' advice, and {environment.name} was given none")
        fields.setdefault("experts", environment.extras["advice"].experts)
    return learner_from_record(fields, **options)


def _keys(fields: Mapping[str, Any], required: list[str], optional: list[str]) -> dict[str, Any]:
    """A table's fields, checked. TOML puts into it any setting that was written below its heading by mistake."""
    for key in fields:
        if key in SETTINGS + UNSWEPT and key not in required + optional:
            hint = "; a learner's own lists go under `tune`" if key == "tuning" else ""
            raise InputError(
                f"{key}: it is a setting of the whole experiment, and belongs above the first [table]{hint}"
            )
    checked = keys(fields, required, [*optional, "label", "sweep", "tune"])  # those three only to be suggested
    if {"label", "sweep"} & checked.keys():
        raise InputError("label and sweep belong to the learner or the environment itself")
    if "tune" in checked:
        raise InputError("tune: only a learner is tuned; to try several environments, give a sweep")
    return checked
