"""Share the runs of many jobs among joblib's workers."""

from __future__ import annotations

import errno
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.experiments.environments.extras import SINGLE
from cvxbandits.experiments.job import Job, state_size
from cvxbandits.experiments.play import Part, play
from cvxbandits.progress import progress_bar
from cvxbandits.validation import integer

BATCH_RUNS = 128  # larger batches are little faster per run
BATCH_NUMBERS = 4_000_000  # 32 MB of state in a batch
LONG_WORK = 200_000  # rounds of batches; they take a few seconds at least, which repays starting the workers
LONG_ORACLE_WORK = 1000  # the same on the oracle, whose rounds take milliseconds
POOL_THREADS = 2  # in the parent: one hands out the work, and one feeds the queue
PARENT_WATCH = 0.2  # seconds between a worker's looks at its parent


def run_jobs(
    jobs: Sequence[Job],
    workers: int | None = None,
    progress: bool | None = None,
    earlier: Mapping[Job, Sequence[Part]] | None = None,
    keep: Callable[[Job, Part], None] | None = None,
) -> dict[Job, list[Part]]:
    """Play the runs that `earlier` lacks, and return all the parts of each job. `keep` gets each new one at once."""
    parts = {job: list((earlier or {}).get(job, [])) for job in jobs}
    missing = {job: runs for job in jobs if (runs := missing_runs(job, parts[job]))}
    count = _worker_count(workers, _is_long(missing))
    tasks = [
        (job, batch) for job, runs in missing.items() for batch in _batches(job, runs, math.ceil(count / len(missing)))
    ]
    total = sum(job.runs * job.rounds for job in jobs)
    left = sum(len(runs) * job.rounds for job, runs in tasks)
    task = play if len(jobs) == 1 else _play_by_name
    with progress_bar(progress, None, total, "rounds", total - left) as bar:
        if count == 1 or not tasks:
            finished: Iterable[tuple[Job, Part]] = ((job, task(job, runs, bar.update)) for job, runs in tasks)
        else:
            finished = _in_parallel(task, tasks, count, bar.update)
        for job, part in finished:
            if keep is not None:
                keep(job, part)
            parts[job].append(part)
    return parts


def missing_runs(job: Job, parts: Sequence[Part]) -> list[int]:
    return sorted(set(range(job.runs)).difference(*(part.runs.tolist() for part in parts)))


def _is_long(missing: Mapping[Job, list[int]]) -> bool:
    """Is there enough to play, in more than one run, to repay starting the workers?"""
    work = 0.0
    for job, runs in missing.items():
        rounds = job.rounds * math.ceil(len(runs) / _largest_batch(job))
        work += rounds / (LONG_ORACLE_WORK if job.engine == "oracle" else LONG_WORK)
    return work >= 1 and sum(map(len, missing.values())) > 1


def _largest_batch(job: Job) -> int:
    """The most runs to play together. The oracle solves a batch row by row, so there a batch gains nothing."""
    extras = job.environment.extras.values()
    if job.engine == "oracle" or job.plays_alone or any(extra.random and extra.key in SINGLE for extra in extras):
        return 1
    waiting = min(sum(1 + extra.longest_delay for extra in extras), job.rounds) * job.round_numbers
    numbers = state_size(job.learner) + job.comparator.cells + waiting
    return max(1, min(BATCH_RUNS, BATCH_NUMBERS // numbers))


def _batches(job: Job, runs: list[int], workers: int) -> list[list[int]]:
    """Split the runs evenly, so that each of the job's workers gets the same number of batches."""
    each = math.ceil(len(runs) / _largest_batch(job) / workers)
    return [batch.tolist() for batch in np.array_split(runs, min(each * workers, len(runs)))]


def _play_by_name(job: Job, runs: list[int], progress: Callable[[int], object] | None = None) -> Part:
    """`play`, with the learner and the environment named in any error."""
    with located(f"{job.label!r} in {job.setting!r}"):
        return play(job, runs, progress)


def _in_parallel(
    task: Callable[..., Part], tasks: list[tuple[Job, list[int]]], count: int, progress: Callable[[int], object]
) -> Iterator[tuple[Job, Part]]:
    """Play the batches in `count` workers, and yield each as it ends."""
    import joblib

    backend = joblib.parallel.get_active_backend()[0]
    options: dict[str, Any] = {"return_as": "generator_unordered" if backend.supports_return_generator else "list"}
    if type(backend).__name__ == "LokyBackend":  # a cluster's workers are not ours to end
        _require_threads()
        own = backend.backend_kwargs.get("initializer"), *backend.backend_kwargs.get("initargs", ())
        options |= {"initializer": _start_worker, "initargs": (os.getpid(), *own)}
    pool = joblib.Parallel(count, batch_size=1, max_nbytes=None, **options)
    for index, part in pool(joblib.delayed(_numbered)(index, task, *batch) for index, batch in enumerate(tasks)):
        job = tasks[index][0]
        progress(len(part.runs) * job.rounds)
        yield job, part


def _numbered(index: int, task: Callable[..., Part], job: Job, runs: list[int]) -> tuple[int, Part]:
    return index, task(job, runs)


def _require_threads() -> None:
    """Raise unless joblib's threads can start, or it would wait for ever. The C library keeps their stacks."""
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
    """Make this worker end with its parent, even a killed one. Then call the user's own `initializer`, if any."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(PARENT_WATCH)
        os._exit(1)

    if os.name == "posix":  # on Windows the parent's number never changes, and may be that of a launcher
        threading.Thread(target=watch, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)


def _worker_count(workers: int | None, is_long: bool) -> int:
    """The number that is asked for here or by `joblib.parallel_config`; otherwise all cores, if the work is long."""
    if workers is not None and not integer(workers, "workers", -1, 100_000):
        raise InputError("workers: expected a positive number, or −1 for all cores")
    if workers == 1 or (workers is None and not is_long and "joblib" not in sys.modules):
        return 1
    import joblib

    backend, configured = joblib.parallel.get_active_backend()
    local = type(backend).__name__ == "LokyBackend"
    if workers is None and configured is None and local and not is_long:
        return 1
    count = joblib.effective_n_jobs(int(workers or configured or -1))
    return max(count, 2) if type(backend).__name__ == "DaskDistributedBackend" else count  # even one remote worker
