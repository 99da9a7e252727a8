"""Share the runs of many jobs among joblib's workers."""

from __future__ import annotations

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments.extras import SINGLE
from cvxbandits.experiments.job import Job, state_size, steps_a_round
from cvxbandits.experiments.play import Part, play
from cvxbandits.learners import Learner
from cvxbandits.learners.separately import batch_of
from cvxbandits.progress import progress_bar
from cvxbandits.validation import integer

PROBED_ROUNDS = 6  # enough for one of them to be undisturbed
# Rough seconds for: a step on the oracle; a round of a batch; a number of a learner's state; a number of the accounts.
ORACLE_STEP, BATCH_ROUND, STATE_NUMBER, KEPT_NUMBER = 3e-3, 1e-5, 1e-8, 3e-9
EXTRAS_COST = 8  # how many plain rounds take as long as one with extras or sets, roughly
BATCH_RUNS = 128  # larger batches are little faster per run
BATCH_NUMBERS = 4_000_000  # 32 MB of state in a batch
EFFICIENT_ROUND = 1e-4  # seconds; in a shorter round of a batch, Python's own overhead shows
WORTH_WORKERS = 4.0  # seconds; starting them takes one or two
PIECE = 20.0  # seconds; finished batches are what the progress bar shows and what an interrupted experiment keeps
POOL_THREADS = 2  # in the parent: one hands out the work, and one feeds the queue
PARENT_WATCH = 0.2  # seconds between a worker's looks at its parent


def run_jobs(
    jobs: Sequence[Job],
    workers: int | None = None,
    progress: bool | None = None,
    earlier: Sequence[Sequence[Part]] | None = None,
    keep: Callable[[int, Part], None] | None = None,
) -> list[list[Part]]:
    """The parts of each job: the `earlier` ones, and new ones for all other runs. `keep` gets each as it arrives."""
    parts = [list(found) for found in earlier or [[] for _ in jobs]]
    missing = [missing_runs(job, found) for job, found in zip(jobs, parts, strict=True)]
    costs = [len(runs) * _seconds_a_run(job) if runs else 0.0 for job, runs in zip(jobs, missing, strict=True)]
    seconds = sum(costs)
    count = _worker_count(workers, seconds)
    tasks = [
        (index, runs)
        for index in sorted(range(len(jobs)), key=lambda index: -costs[index] * (count > 1))
        for runs in _batches(jobs[index], missing[index], costs[index], count / (seconds or 1))
    ]
    total = sum(job.runs * job.rounds for job in jobs)
    left = sum(len(runs) * jobs[index].rounds for index, runs in tasks)
    with progress_bar(progress, None, total, "rounds", total - left) as bar:
        if count == 1 or not tasks:
            finished: Iterable[Any] = (_task(index, jobs[index], runs, len(jobs), bar.update) for index, runs in tasks)
        else:
            finished = _in_parallel([(index, jobs[index], runs, len(jobs)) for index, runs in tasks], count)
        for index, part in finished:
            if keep is not None:
                keep(index, part)
            parts[index].append(part)
            bar.update(len(part.runs) * jobs[index].rounds * (count > 1))
    return parts


def missing_runs(job: Job, parts: Sequence[Part]) -> list[int]:
    return sorted(set(range(job.runs)).difference(*(part.runs.tolist() for part in parts)))


def _task(index: int, job: Job, runs: list[int], jobs: int, progress: Any = None) -> tuple[int, Part]:
    if jobs == 1:
        return index, play(job, runs, progress)
    with located(f"{job.label!r} in {job.setting!r}"):
        return index, play(job, runs, progress)


def _in_parallel(tasks: list[tuple[Any, ...]], count: int) -> Iterable[tuple[int, Part]]:
    import joblib

    backend = joblib.parallel.get_active_backend()[0]
    options: dict[str, Any] = {"return_as": "generator_unordered" if backend.supports_return_generator else "list"}
    if type(backend).__name__ == "LokyBackend":  # a cluster's workers are not ours to end
        _require_threads()
        own = backend.backend_kwargs.get("initializer"), *backend.backend_kwargs.get("initargs", ())
        options |= {"initializer": _start_worker, "initargs": (os.getpid(), *own)}
    pool = joblib.Parallel(count, batch_size=1, max_nbytes=None, **options)
    return pool(joblib.delayed(_task)(*task) for task in tasks)


def _require_threads() -> None:
    """joblib waits for ever if one of its threads cannot start, so try first. The C library keeps their stacks."""
    tried, started = threading.Event(), []
    try:
        for _ in range(POOL_THREADS):
            (thread := threading.Thread(target=tried.wait)).start()
            started.append(thread)
    except RuntimeError:
        reason = "the threads that serve the workers cannot start, perhaps for lack of memory; one worker needs none"
        raise OSError(errno.ENOMEM, reason) from None
    finally:
        tried.set()
        for thread in started:
            thread.join()


def _start_worker(parent: int, initializer: Callable[..., object] | None, *arguments: Any) -> None:
    """A killed parent cannot stop its workers, so each watches for itself. `initializer` is the user's, if any."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_WATCH)
        os._exit(1)

    if os.name == "posix":  # on Windows the parent's number never changes, and may be that of a launcher
        threading.Thread(target=watch, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)


def _worker_count(workers: int | None, seconds: float) -> int:
    """What is asked for here or by `joblib.parallel_config`; otherwise all cores, if the work repays starting them."""
    if workers is not None and not integer(workers, "workers", -1, 100_000):
        raise InputError("workers: expected a positive number, or −1 for all cores")
    if workers == 1 or (workers is None and seconds < WORTH_WORKERS and "joblib" not in sys.modules):
        return 1
    import joblib

    backend, configured = joblib.parallel.get_active_backend()
    local = type(backend).__name__ == "LokyBackend"
    if workers is None and configured is None and local and seconds < WORTH_WORKERS:
        return 1
    count = joblib.effective_n_jobs(int(workers or configured or -1))
    return max(count, 2) if type(backend).__name__ == "DaskDistributedBackend" else count  # even one remote worker


def _seconds_a_run(job: Job) -> float:
    """A rough guess, which only steers how the work is shared out. A long job's learner is timed for a few rounds."""
    learner, size = job.learner, min(job.runs, _largest_batch(job))
    if job.engine == "oracle":
        return job.rounds * steps_a_round(learner) * ORACLE_STEP
    learning = BATCH_ROUND / size + STATE_NUMBER * state_size(learner)
    if job.environment.extras or learner.feedback == "semi-bandit":  # the probe plays only plain rounds
        learning *= EXTRAS_COST
    elif job.engine == "fast" and job.rounds >= 50 * PROBED_ROUNDS:  # so the probe costs at most 2% of a batch
        learning = _seconds_a_round(batch_of(learner, size)) / size
    return job.rounds * (learning + KEPT_NUMBER * (learner.arms + job.comparator.cells))


def _seconds_a_round(batch: Learner) -> float:
    """The quickest of a few rounds on losses of 0 and 1. The first is left out, since its step is often trivial."""
    (rows,), times = batch.batch, []
    coins = np.random.default_rng(0).integers(2, size=(PROBED_ROUNDS, rows, batch.arms))
    for losses in np.clip(coins, *batch.loss_range).astype(float):
        arms = None if batch.feedback == "full" else batch.current().argmax(axis=-1)
        batch.advance(losses[np.arange(rows), arms] if batch.feedback == "bandit" else losses, arms)
        times.append(time.perf_counter())
    return float(np.diff(times).min())


def _largest_batch(job: Job) -> int:
    extras = job.environment.extras.values()
    if job.plays_alone or any(e.random and e.key in SINGLE for e in extras):
        return 1
    waiting = min(sum(1 + extra.longest_delay for extra in extras), job.rounds) * job.round_numbers
    return max(1, min(BATCH_RUNS, BATCH_NUMBERS // (state_size(job.learner) + job.comparator.cells + waiting)))


def _batches(job: Job, runs: list[int], seconds: float, workers_a_second: float) -> list[list[int]]:
    """Even batches for the job's share of the workers. A long job is cut further, while batches stay efficient."""
    if not runs:
        return []
    efficient = math.ceil(EFFICIENT_ROUND * job.rounds * len(runs) / seconds)
    size = min(_largest_batch(job), max(int(PIECE * len(runs) / seconds), efficient))
    pieces = max(math.ceil(seconds * workers_a_second - 0.01), 1)
    count = min(len(runs), pieces * math.ceil(len(runs) / size / pieces))
    return [runs[k * len(runs) // count : (k + 1) * len(runs) // count] for k in range(count)]
