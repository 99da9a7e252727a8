"""A fair comparison: learners are tuned with equal budgets, and then measured on runs that the tuning never saw."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments import Environment, Forecasts
from cvxbandits.experiments.holdout import is_table, rows_of
from cvxbandits.experiments.job import Job, Pairing
from cvxbandits.experiments.play import Part
from cvxbandits.experiments.results import Comparison, Result
from cvxbandits.experiments.simulate import job_for
from cvxbandits.experiments.tuning import Tuning
from cvxbandits.experiments.workers import missing_runs, run_jobs
from cvxbandits.formats.experiments import with_point
from cvxbandits.learners import Learner
from cvxbandits.limits import MAX_RECORDED
from cvxbandits.validation import choice, integer, keys, within

SEED_OFFSET = 1_000_000  # far from the seeds that people try next, such as 1 and 2
HELD_OUT = 1 / 3


class Stages(NamedTuple):
    """The environment, and its parts for tuning and for the report. Only a table is divided."""

    whole: Environment
    tuning: Environment
    reported: Environment
    rounds: int | None  # that are reported
    held_out: int


class Contender(NamedTuple):
    """A learner in an environment. At each of its `settings` it has a trial, and the job to report if that wins.

    One that is not tuned has no settings, no trials and one job.
    """

    jobs: list[Job]
    trials: list[Job]
    settings: Sequence[Mapping[str, Any]]
    measure: str
    held_out: int

    def name(self, label: str, setting: str | None = None, swept: Mapping[str, Any] | None = None) -> None:
        for job in [*self.jobs, *self.trials]:
            job.label, job.setting, job.swept = label, setting or job.setting, dict(swept or {})
        for trial, point in zip(self.trials, self.settings, strict=True):
            trial.label = with_point(label, point)

    def named_jobs(self, index: int) -> dict[str, Job]:
        """Every job that may be played, under the name that its stored runs have."""
        if not self.trials:
            return {str(index): self.jobs[0]}
        stages = {"tuning": self.trials, "chosen": self.jobs}
        return {f"{index}-{stage}-{k}": job for stage, jobs in stages.items() for k, job in enumerate(jobs)}

    def is_finished(self, index: int, parts: Mapping[str, Sequence[Part]]) -> bool:
        """Do these stored runs hold all of every trial, and all of the job that won?"""
        whole = {job for name, job in self.named_jobs(index).items() if not missing_runs(job, parts[name])}
        return whole.issuperset(self.trials) and not whole.isdisjoint(self.jobs)

    def to_record(self) -> dict[str, Any]:
        records = [job.to_record() for job in self.jobs]
        names = {"environment label": self.jobs[0].setting, "label": self.jobs[0].label}
        if not self.trials:
            return names | records[0]
        learners = [record.pop("learner") for record in records]
        trial = {key: value for key, value in self.trials[0].to_record().items() if key != "learner"}
        return names | records[0] | {"tuning": {"learners": learners, "measure": self.measure} | trial}


class Rules:
    """What the tuning of all learners shares.

    `options` are the user's `tuning`, `budgets` the number of settings of each tuned learner, and `seeds` all that
    are reported.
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

    def stages(self, environment: Environment, rounds: Any) -> Stages:
        if self.measure == "forecast_loss" and not isinstance(environment, Forecasts):
            raise InputError(f"tuning: measure: only forecasts have a forecast_loss, and {environment.name} has none")
        if not self.tunes or not is_table(environment):
            return Stages(environment, environment, environment, rounds, 0)
        rows = integer(environment.rounds if rounds is None else rounds, "rounds", 1, environment.rounds or 1)
        first = round(self.share * rows)
        if not 0 < first < rows:
            raise InputError(f"tuning: share: {self.share:.3g} of {rows:,} rows leaves none to tune on or to report")
        tuning, reported = (rows_of(environment, part) for part in (slice(0, first), slice(first, rows)))
        return Stages(environment, tuning, reported, rows - first, first)

    def contender(
        self, learners: Sequence[Learner], settings: Sequence[Mapping[str, Any]], stages: Stages, **options: Any
    ) -> Contender:
        """From a learner for each of the `settings`, or from one learner and no settings. `options` are simulate's."""
        if stages.held_out:  # so that a bad loss is named by its row in the whole table
            Pairing(learners[0], stages.whole, stages.held_out + (stages.rounds or 0), options.get("rescale", False))
        options["rounds"] = stages.rounds
        jobs = [job_for(learner, stages.reported, **options) for learner in learners]
        if len({(job.rounds, repr(job.comparator.domain), str(job.comparator)) for job in jobs}) > 1:
            raise InputError("its settings differ in their rounds or their comparator, so no regret ranks them")
        options |= {"rounds": stages.held_out or jobs[0].rounds, "runs": self.runs or jobs[0].runs}
        options |= {"seed": self.seed, "checkpoints": 1, "audit": 0}
        trials = [job_for(learner, stages.tuning, **options) for learner in learners if settings]
        return Contender(jobs, trials, settings, self.measure, stages.held_out)


def hold_contest(
    contenders: Sequence[Contender],
    workers: int | None,
    progress: bool | None,
    earlier: Mapping[str, Sequence[Part]] | None = None,
    keep: Callable[[str, Part], None] | None = None,
) -> Comparison:
    """Play all trials, and then the winners. `earlier` and `keep` hold runs under the names of `named_jobs`."""
    names = {job: name for index, each in enumerate(contenders) for name, job in each.named_jobs(index).items()}

    def kept(job: Job, part: Part) -> None:
        if keep is not None:
            keep(names[job], part)

    def played(jobs: list[Job]) -> list[list[Part]]:
        stored = {job: (earlier or {}).get(names[job], []) for job in jobs}
        return run_jobs(jobs, workers, progress, stored, kept) if jobs else []

    trials = [trial for each in contenders for trial in each.trials]
    outcomes = dict(zip(trials, map(Result, trials, played(trials)), strict=True))
    tunings = [_tuning(each, [outcomes[trial] for trial in each.trials]) for each in contenders]
    winners = [each.jobs[tuning.best if tuning else 0] for each, tuning in zip(contenders, tunings, strict=True)]
    return Comparison(map(Result, winners, played(winners), tunings))


def _tuning(contender: Contender, trials: Sequence[Result]) -> Tuning | None:
    if not trials:
        return None
    scores = np.array([trial.measures[trial.named(contender.measure)][:, -1] for trial in trials])
    return Tuning(contender.settings, scores, contender.measure, trials[0].job.seed, contender.held_out)
