"""An experiment's output folder.

`experiment.json` says what the folder is for and which files are ours. Each finished batch of runs goes
into `parts/` at once. Every file appears whole or not at all, and one that is there is never written again.
One run at a time holds the folder's lock, which the system frees when the process ends in any way.
All the runs of a folder are played under one set of versions, which `experiment.json` records.
"""

from __future__ import annotations

import errno
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any, Self

import filelock
import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.audit import Audit
from cvxbandits.experiments.environments import Portfolio
from cvxbandits.experiments.experiment import Experiment
from cvxbandits.experiments.grid_search import run_searches
from cvxbandits.experiments.job import Job, versions
from cvxbandits.experiments.play import Part
from cvxbandits.experiments.results import Comparison, write_csv
from cvxbandits.experiments.wording import figure, printable
from cvxbandits.experiments.workers import missing_runs
from cvxbandits.formats.files import SCRATCH, PathLike, replacing
from cvxbandits.limits import MAX_DRAWN_ARMS

MANIFEST, PARTS, LOCK = "experiment.json", "parts", ".cvxbandits.lock"
MARKER = ".cvxbandits.running"  # stands in for the lock where the filesystem has none
MARKER_WAIT = 0.2  # seconds; filelock removes a dead process's marker in one attempt, and takes it in the next
NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP}  # how filesystems say that they have no flock
MOST_PICTURES = 24  # of each kind
_ELSEWHERE = "choose another folder, or give --overwrite"
_PART = re.compile(r"(\d+|\d+-(?:tuning|chosen)-\d+)-runs-\d+-\d+\.npz")
_REPLAYED = re.compile(r"trace-.*|bounds\.csv")  # these come from playing a run again, and not from `parts/`

Writer = Callable[[Comparison, Path], Any]


class Folder:
    """`with` claims the folder for an experiment, or raises. `overwrite` removes an earlier experiment's files."""

    def __init__(
        self, path: PathLike, experiment: Experiment, overwrite: bool = False, more: Mapping[str, Writer] | None = None
    ) -> None:
        self.path, self.experiment, self.overwrite = Path(path), experiment, overwrite
        self.outputs = self._planned() | dict(more or {})
        self.earlier: dict[Job, list[Part]] = {}  # the stored runs
        self.versions = versions()  # under which all runs are played
        self._names = _job_names(experiment)
        self._lock = self.path / LOCK
        self._lock_file: os.stat_result | None = None

    def __enter__(self) -> Self:
        experiment = self.experiment
        jobs = [search.to_record() for search in experiment.searches]
        manifest = {"title": experiment.title, "versions": versions(), "files": list(self.outputs), "jobs": jobs}
        try:
            with ExitStack() as stack:
                self.path.mkdir(parents=True, exist_ok=True)
                if any(os.access(path, os.W_OK) for path in (self.path, self.path / PARTS)):  # else we can only read
                    self._lock = _locked(self.path, stack)
                    self._lock_file = self._lock.stat()
                self._claim(json.loads(json.dumps(manifest)))
                self._held = stack.pop_all()
        except filelock.Timeout as error:
            stale = f". If none is, delete {MARKER} in it" if Path(error.lock_file).name == MARKER else ""
            raise InputError(f"{self.path}: another run is using it; wait, or choose another folder{stale}") from None
        except OSError as error:
            raise InputError(f"{self.path}: cannot use it as the output folder: {error.strerror}") from None
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def run(self, workers: int | None = None, progress: bool | None = None) -> Comparison:
        """Play the runs that are missing, and write the files that are."""
        results = run_searches(self.experiment.searches, workers, progress, self.earlier, self._keep)
        for name, write in self.outputs.items():
            if not (self.path / name).exists():
                with self._writing(self.path / name) as scratch:
                    write(results, scratch)
        return results

    @contextmanager
    def _writing(self, path: Path) -> Iterator[Path]:
        """A scratch file that then takes this path, unless the folder has been replaced, perhaps by another run's."""
        with replacing(path) as scratch:
            yield scratch
            lock = self._lock
            if self._lock_file is None or not lock.exists() or not os.path.samestat(lock.stat(), self._lock_file):
                raise InputError(f"{self.path}: it was replaced during the run, or its lock was")

    def _claim(self, manifest: dict[str, Any]) -> None:
        """Make it this experiment's folder. Nothing is changed before every check has passed."""
        old = self._old_manifest()
        listed = [name for name in (old or {}).get("files", []) if isinstance(name, str) and Path(name).name == name]
        parts = [] if old is None else list(self.path.glob(f"{PARTS}/*"))
        made = [self.path / name for name in listed if (self.path / name).is_file()]
        made += [file for file in parts if _PART.fullmatch(file.name)]
        if old is not None and made and not self.overwrite:
            self._resume(old, manifest)
            manifest |= {"versions": self.versions, "files": list(dict.fromkeys([*listed, *manifest["files"]]))}
        self._require_free([name for name in self.outputs if name not in listed])
        if old is None:
            self._require_free([PARTS])
        else:
            scraps = [file for file in [*self.path.iterdir(), *parts] if SCRATCH.fullmatch(file.name)]
            for file in scraps + made if self.overwrite else scraps:
                file.unlink()
        if manifest != old:
            with replacing(self.path / MANIFEST, overwrite=True) as scratch:
                scratch.write_text(json.dumps(manifest, indent=1) + "\n", encoding="utf-8")
        (self.path / PARTS).mkdir(exist_ok=True)

    def _resume(self, old: dict[str, Any], manifest: dict[str, Any]) -> None:
        if old["jobs"] != manifest["jobs"]:
            raise InputError(f"{self.path}: it holds another experiment; {_ELSEWHERE}")
        self.earlier, self.versions = self._read_parts(), old["versions"]
        if left := self._left_to_play():
            self._require_same_versions(left)

    def _require_free(self, names: list[str]) -> None:
        for path in map(self.path.joinpath, names):
            if os.path.lexists(path):
                raise InputError(f"{path}: it exists already, and is not overwritten; choose another folder")

    def _left_to_play(self) -> str | None:
        """The first thing that still needs play, in words. A search needs all its trials, and one reported job."""
        finished = {job for job, parts in self.earlier.items() if not missing_runs(job, parts)}
        for search in self.experiment.searches:
            if not finished.issuperset(search.trials) or finished.isdisjoint(search.jobs):
                return "the missing runs"
        replayed = filter(_REPLAYED.fullmatch, self.outputs)
        return next((name for name in replayed if not (self.path / name).exists()), None)

    def _require_same_versions(self, left: str) -> None:
        if self.versions != versions():
            raise InputError(
                f"{self.path}: {self.origin()}, and other versions must not add {left}; install those, {_ELSEWHERE}"
            )

    def origin(self) -> str:
        """Which release played the runs, and every version that differs from what is installed."""
        made, installed = self.versions, versions()
        names = [
            f"{name} {version}" + (f" (now {installed.get(name, 'unused')})" if version != installed.get(name) else "")
            for name, version in made.items()
            if name == "cvxbandits" or version != installed.get(name)
        ]
        return printable(f"its runs were played with {', '.join(names)}")

    def _old_manifest(self) -> dict[str, Any] | None:
        path = self.path / MANIFEST
        if not path.exists():
            return None
        try:
            old = json.loads(path.read_bytes())
        except ValueError:
            old = None
        kinds = {"versions": dict, "files": list, "jobs": list}
        if not isinstance(old, dict) or not all(isinstance(old.get(key), kind) for key, kind in kinds.items()):
            raise InputError(f"{path}: it is not the record of an experiment, and is not overwritten")
        return old

    def _keep(self, job: Job, part: Part) -> None:
        self._require_same_versions("the missing runs")  # a tuning's stored scores may now choose another setting
        arrays: dict[str, Any] = {f"measure {name}": values for name, values in part.measures.items()}
        file = f"{self._names[job]}-runs-{part.runs[0]}-{part.runs[-1]}.npz"
        with self._writing(self.path / PARTS / file) as scratch:
            np.savez(scratch, runs=part.runs, probabilities=part.probabilities, audit=part.audit, **arrays)

    def _read_parts(self) -> dict[Job, list[Part]]:
        parts: dict[str, list[Part]] = {name: [] for name in self._names.values()}
        for path in sorted(self.path.glob(f"{PARTS}/*")):
            if match := _PART.fullmatch(path.name):
                try:
                    with path.open("rb") as file, np.load(file) as saved:
                        measures = {key.split(" ", 1)[1]: saved[key] for key in saved if key.startswith("measure ")}
                        audit = Audit(int(saved["audit"][0]), float(saved["audit"][1]))
                        parts[match[1]].append(Part(saved["runs"], measures, saved["probabilities"], audit))
                except (ValueError, LookupError, EOFError, zipfile.BadZipFile):
                    raise InputError(f"{path}: it is damaged; delete it, and its runs are played again") from None
        return {job: parts[name] for job, name in self._names.items()}

    def _planned(self) -> dict[str, Writer]:
        """The files to write, by name."""
        experiment = self.experiment
        outputs: dict[str, Writer] = {
            "regret.csv": lambda results, path: results.to_csv(path),
            "summary.csv": lambda results, path: write_csv(results.summary(), path),
        }
        if experiment.trials:
            outputs["tuning.csv"] = lambda results, path: write_csv(results.tried(), path)
        for (index, job), run in product(enumerate(experiment.jobs), experiment.traces):
            outputs[f"trace-{_stem(index, job)}-run-{run}.jsonl"] = partial(_write_trace, index, run)
        for (name, draw), kind in product(_pictures(experiment).items(), experiment.pictures):
            outputs[f"{name}.{kind}"] = partial(_write_picture, draw)
        return outputs | {"instances.csv": lambda results, path: self._write_instances(path)}

    @cached_property
    def instances(self) -> dict[str, dict[str, float]]:
        """For each environment, the figures that describe it."""
        found: dict[str, dict[str, float]] = {}
        for job in self.experiment.jobs:
            if job.setting not in found:
                found[job.setting] = job.environment.references(job.rounds)
            found[job.setting] |= _gap_figures(job)
        return found

    def instances_text(self) -> str:
        lines = []
        for setting, figures in self.instances.items():
            shown = {name: value for name, value in figures.items() if not name.startswith("Δ_")}
            lines += [f"{printable(setting)}: {name}: {figure(value, 7)}" for name, value in shown.items()]
        return "\n".join(lines)

    def _write_instances(self, path: Path) -> None:
        import pandas

        rows = [(setting, *entry) for setting, figures in self.instances.items() for entry in figures.items()]
        write_csv(pandas.DataFrame(rows, columns=["environment", "quantity", "value"]), path)


def _job_names(experiment: Experiment) -> dict[Job, str]:
    """For every job that may be played, the name under which its runs are stored."""
    names: dict[Job, str] = {}
    for index, search in enumerate(experiment.searches):
        if search.trials:
            names |= {job: f"{index}-tuning-{k}" for k, job in enumerate(search.trials)}
            names |= {job: f"{index}-chosen-{k}" for k, job in enumerate(search.jobs)}
        else:
            names[search.jobs[0]] = str(index)
    return names


def _pictures(experiment: Experiment) -> dict[str, Callable[[Comparison], Any]]:
    """The function that draws each picture, by its file's name without the ending."""
    pictures: dict[str, Callable[[Comparison], Any]] = {}
    settings = {job.setting: job for job in experiment.jobs}
    for number, (setting, job) in enumerate(list(settings.items())[:MOST_PICTURES], 1):
        stem = f"{number}-{_slug(setting)}"
        pictures[f"regret-{stem}"] = partial(_plot_setting, setting, "regret")
        if isinstance(job.environment, Portfolio):
            pictures[f"wealth-{stem}"] = partial(_plot_setting, setting, "wealth")
        if experiment.trials:
            pictures[f"tuning-{stem}"] = partial(_plot_tuning, setting)
    for index, job in enumerate(experiment.jobs[:MOST_PICTURES]):
        if job.kept_runs:
            pictures[f"probabilities-{_stem(index, job)}"] = partial(_plot_probabilities, index)
    drawable = [job.learner for job in experiment.jobs if job.learner.arms <= MAX_DRAWN_ARMS]
    if on_graphs := [learner for learner in drawable if getattr(learner, "graph", None)]:
        pictures["graph"] = partial(_plot_graph, max(on_graphs, key=lambda learner: hasattr(learner, "cliques")))
    return pictures


def _stem(index: int, job: Job) -> str:
    return f"{index + 1}-{_slug(job.setting)}-{_slug(job.label)}"


def _locked(folder: Path, stack: ExitStack) -> Path:
    """Hold the folder until the stack closes, and return the file that says so.

    The marker counts by its presence, so it cannot have the name of the lock file, which stays when a run ends.
    """
    try:
        stack.enter_context(filelock.FileLock(folder / LOCK, timeout=0, fallback_to_soft=False))
        return folder / LOCK
    except OSError as error:
        if error.errno not in NO_LOCKS:
            raise
    stack.enter_context(filelock.SoftFileLock(folder / MARKER, timeout=MARKER_WAIT))
    return folder / MARKER


def _gap_figures(job: Job) -> dict[str, float]:
    """Erez and Koren's instance quantities, for a learner that has cliques."""
    cliques = getattr(job.learner, "cliques", None)
    if cliques is None or job.environment.gaps is None:
        return {}
    gaps = job.environment.clique_gaps(cliques)
    with np.errstate(divide="ignore", invalid="ignore"):
        complexity = float((np.log(job.rounds) / gaps).sum())
    each = {f"Δ_k of the clique {list(clique)}": float(gap) for clique, gap in zip(cliques, gaps, strict=True)}
    return each | {f"Z = Σ ln T/Δ_k over {len(gaps)} cliques": complexity}


def _slug(label: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", label.lower()))[:40].strip("-") or "unnamed"


def _plot_setting(setting: str, measure: str, results: Comparison) -> Any:
    return Comparison(results.settings()[setting]).plot(measure)


def _plot_tuning(setting: str, results: Comparison) -> Any:
    return Comparison(results.settings()[setting]).plot_tuning()


def _plot_probabilities(index: int, results: Comparison) -> Any:
    return results[index].plot_probabilities()


def _plot_graph(learner: Any, results: Comparison) -> Any:
    from cvxbandits.experiments.plots import plot_graph

    return plot_graph(learner.graph, getattr(learner, "cliques", None))


def _write_picture(draw: Callable[[Comparison], Any], results: Comparison, path: Path) -> None:
    from cvxbandits.plotting import save_figure

    save_figure(draw(results), path)


def _write_trace(index: int, run: int, results: Comparison, path: Path) -> None:
    results[index].trace(run).save(path)
