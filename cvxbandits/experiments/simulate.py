"""Run a learner against an environment."""

from __future__ import annotations

from inspect import signature
from typing import Any

from cvxbandits.experiments.job import Job
from cvxbandits.experiments.results import Result
from cvxbandits.experiments.workers import run_jobs
from cvxbandits.learners import Learner


def simulate(
    learner: Learner,
    environment: Any,
    rounds: int | None = None,
    runs: int = 1,
    seed: int | None = 0,
    *,
    checkpoints: Any = 100,
    segments: int | None = None,
    distinct: int | None = None,
    comparator: Any = None,
    rescale: Any = False,
    audit: int = 0,
    workers: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Play independent copies of the learner, on its own engine, against an environment or a table of losses.

    rounds       by default the table's rows, or else the learner's horizon
    seed         with a run's index, it fixes that run; the learner's own seed plays no part
    checkpoints  the rounds at which regret is kept: how many, a list, "log" or "all"
    segments     with `distinct`, the comparator; by default the environment's, which is mostly the best arm
    comparator   a domain whose best point stands in for that; a learner on an unbounded domain needs one
    rescale      true or [least, most]: map the losses onto the learner's range; regret keeps their own units
    audit        in so many rounds, hold one run's steps against the oracle, and raise AuditError if they differ
    workers      by default as `joblib.parallel_config` says, or else all cores once the work repays starting them

    >>> import cvxbandits as cb
    >>> result = simulate(cb.TsallisINF(2, engine="fast"), cb.Bernoulli([0.2, 0.8]), rounds=1000, runs=20)
    >>> result.regret.shape, result.checkpoints[-1]
    ((20, 100), np.int64(1000))
    """
    job = Job(learner, environment, rounds, runs, seed, checkpoints, segments, distinct, rescale, audit, comparator)
    return Result(job, run_jobs([job], workers, progress)[0])


def job_for(learner: Learner, environment: Any, **options: Any) -> Job:
    """What `simulate` would play with these options."""
    call = signature(simulate).bind(learner, environment, **options)
    call.apply_defaults()
    return Job(*(call.arguments[name] for name in signature(Job).parameters))
