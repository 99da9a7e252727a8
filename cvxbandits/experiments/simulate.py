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

    rounds       the length of a run; by default the table's rows, or else the learner's horizon
    runs         how many independent games to play
    seed         fixes all random numbers, or None draws a seed and records it; the learner's own seed is not used
    checkpoints  the rounds at which regret is kept: how many, a list, "log" or "all"
    segments     measure regret against the best sequence with this many segments, and at most `distinct` arms; by
                 default the environment decides, and most choose the best single arm
    comparator   a domain, to measure regret against its best point; a learner on an unbounded domain, or on one of
                 your own, needs one; no bound is then shown, and it does not go with advice or a portfolio
    rescale      true or [least, most]: map the losses onto the learner's range; regret keeps their own units
    audit        how many rounds the oracle solves again; if it disagrees, AuditError is raised
    workers      how many processes to use; by default as `joblib.parallel_config` says, or all cores for long work
    progress     whether to show a bar; by default it does in a terminal or a notebook

    The losses, the draws and each extra have separate random streams, so learners with one seed face the same losses.
    Runs are played in batches, which joblib shares out; inside `joblib.parallel_config("dask")` a cluster plays them.
    A learner with code of your own plays one run at a time, unless it declares `batch_safe`. Memory grows with runs ×
    checkpoints, and not with the rounds, unless the learner's state does.

    >>> import cvxbandits as cb
    >>> result = simulate(cb.TsallisINF(2, engine="fast"), cb.Bernoulli([0.2, 0.8]), rounds=1000, runs=20)
    >>> result.regret.shape, result.checkpoints[-1]
    ((20, 100), np.int64(1000))
    """
    job = Job(learner, environment, rounds, runs, seed, checkpoints, segments, distinct, rescale, audit, comparator)
    return Result(job, run_jobs([job], workers, progress)[job])


def job_for(learner: Learner, environment: Any, **options: Any) -> Job:
    """What `simulate` would play with these options."""
    call = signature(simulate).bind(learner, environment, **options)
    call.apply_defaults()
    return Job(*(call.arguments[name] for name in signature(Job).parameters))
