"""Tune by grid search: try every setting on some runs, and measure the best on runs that the tuning never saw."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments import Environment, Forecasts
from cvxbandits.experiments.holdout import Split, split_of
from cvxbandits.experiments.job import Job, Pairing
from cvxbandits.experiments.play import Part
from cvxbandits.experiments.results import Comparison, Result
from cvxbandits.experiments.simulate import job_for
from cvxbandits.experiments.tuning import Tuning
from cvxbandits.experiments.workers import run_jobs
from cvxbandits.formats.experiments import with_point
from cvxbandits.learners import Learner
from cvxbandits.limits import MAX_RECORDED
from cvxbandits.validation import choice, integer, keys, within

SEED_OFFSET = 1_000_000  # far from the seeds that people try next, such as 1 and 2
HELD_OUT = 1 / 3  # of a table's rows, so that most are still reported


class TuningOptions:
    """The user's `tuning`, checked. All the learners of a comparison share it.

    `budgets` has the number of settings of each tuned learner, and `seeds` are all those that are reported.
    """

    def __init__(self, options: Any, budgets: Mapping[str, int], seeds: Iterable[int]) -> None:
        self.tunes, seeds = bool(budgets), set(seeds)
        with located("tuning"):
            if options is not None and not budgets:
                raise InputError("no learner is tuned; give each a table `tune`, or in Python a cb.Tuned")
            if len(set(budgets.values())) > 1:
                counts = ", ".join(f"{label!r} has {count}" for label, count in budgets.items())
                raise InputError(f"every tuned learner must try the same number of settings, but {counts}")
            given = keys({} if options is None else options, [], ["runs", "seed", "share", "measure"])
            self.runs = integer(given["runs"], "runs", 1, MAX_RECORDED) if "runs" in given else None
            self.seed = integer(given.get("seed", max(seeds) + SEED_OFFSET), "seed")
            if self.seed in seeds:
                raise InputError(f"seed: the reported runs have the seed {self.seed}, so the tuning needs another")
            self.share = within(given.get("share", HELD_OUT), "share", 0, 1, above=True)
            self.measure = choice(given.get("measure", "regret"), ["regret", "forecast_loss"], "measure")

    def split(self, environment: Environment, rounds: int | None) -> Split:
        """The parts of the environment for tuning and for the report."""
        if self.measure == "forecast_loss" and not isinstance(environment, Forecasts):
            raise InputError(f"tuning: measure: only forecasts have a forecast_loss, and {environment.name} has none")
        return split_of(environment, rounds, self.share if self.tunes else 0)


class GridSearch:
    """The search for one learner's best setting in one environment.

    For each setting of the `grid`, `trials` has the job that scores it, and `jobs` the one to report if it is best.
    A learner that is not tuned has an empty grid, no trials and one job. `options` are those of `simulate`.
    """

    def __init__(
        self,
        learners: Sequence[Learner],
        grid: Sequence[Mapping[str, Any]],
        split: Split,
        tuning: TuningOptions,
        options: dict[str, Any],
    ) -> None:
        self.grid, self.measure, self.held_out = grid, tuning.measure, split.held_out
        if split.held_out:  # check the whole table first, so that a bad loss is named by its row there
            Pairing(learners[0], split.whole, split.held_out + (split.rounds or 0), options.get("rescale", False))
        self.jobs = [job_for(learner, split.reported, rounds=split.rounds, **options) for learner in learners]
        if len({(job.rounds, repr(job.comparator.domain), str(job.comparator)) for job in self.jobs}) > 1:
            raise InputError("its settings differ in their rounds or their comparator, so no regret ranks them")
        trial = options | {
            "rounds": split.held_out or self.jobs[0].rounds,
            "runs": tuning.runs or self.jobs[0].runs,
            "seed": tuning.seed,
            "checkpoints": 1,
            "audit": 0,
        }
        self.trials = [job_for(learner, split.tuning, **trial) for learner in learners] if grid else []

    def name(self, label: str, setting: str | None, swept: Mapping[str, Any]) -> None:
        """Give the jobs the learner's label, the environment's, and the values that a sweep has here."""
        for job in self.jobs + self.trials:
            job.label, job.setting, job.swept = label, setting or job.setting, dict(swept)
        for trial, point in zip(self.trials, self.grid, strict=True):
            trial.label = with_point(label, point)

    def choose(self, parts: Mapping[Job, Sequence[Part]]) -> tuple[Job, Tuning | None]:
        """The job to report, and the tuning that chose it, from the runs of all the trials."""
        if not self.trials:
            return self.jobs[0], None
        results = [Result(trial, parts[trial]) for trial in self.trials]
        scores = np.array([result.measures[result.named(self.measure)][:, -1] for result in results])
        tuning = Tuning(self.grid, scores, self.measure, self.trials[0].seed, self.held_out)
        return self.jobs[tuning.best], tuning

    def to_record(self) -> dict[str, Any]:
        records = [job.to_record() for job in self.jobs]
        names = {"environment label": self.jobs[0].setting, "label": self.jobs[0].label}
        if not self.trials:
            return names | records[0]
        learners = [record.pop("learner") for record in records]
        trial = {key: value for key, value in self.trials[0].to_record().items() if key != "learner"}
        return names | records[0] | {"tuning": {"learners": learners, "measure": self.measure} | trial}


def run_searches(
    searches: Sequence[GridSearch],
    workers: int | None,
    progress: bool | None,
    earlier: Mapping[Job, Sequence[Part]] | None = None,
    keep: Callable[[Job, Part], None] | None = None,
) -> Comparison:
    """Play all the trials, and then each search's best setting. The other arguments are those of `run_jobs`."""
    trials = [trial for search in searches for trial in search.trials]
    tried = run_jobs(trials, workers, progress, earlier, keep) if trials else {}
    chosen = dict(search.choose(tried) for search in searches)
    reported = run_jobs(list(chosen), workers, progress, earlier, keep)
    return Comparison(Result(job, reported[job], tuning) for job, tuning in chosen.items())
