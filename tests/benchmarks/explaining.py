"""Time the report of a mismatch beside that of a match, and `identify`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
from timing import duration, heading, row, seconds

import cvxbandits as cb

ARMS = 10
LEARNERS = {
    "tsallis-shannon": {"cliques": [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]},
    "hedge": {},
    "prod": {},
    "exp3": {},
    "tsallis-inf": {},
}
FAULTS = ["wrong rate", "clock", "wrong estimate", "loose solver", "late fault", "random points"]


def faulty_rounds(rng, learner, rounds, fault):
    """A wrong estimate takes the square of each loss. The late fault does so after four fifths of the rounds."""
    means = rng.uniform(0.3, 0.7, ARMS)
    for t in range(rounds):
        losses, p = rng.beta(2 * means, 2 - 2 * means), learner.probabilities()
        if fault == "loose solver":
            p *= 1 + 10 ** rng.uniform(-7, -5) * rng.normal(size=ARMS)
        elif fault == "random points":
            p = rng.dirichlet([5] * ARMS)
        arm = int(rng.choice(ARMS, p=p / p.sum()))
        learnt = losses**2 if fault == "wrong estimate" or (fault == "late fault" and t > 0.8 * rounds) else losses
        if learner.feedback == "bandit":
            yield {"p": p.tolist(), "arm": arm, "loss": losses[arm]}
            learner.advance(learnt[arm], arm, p)
        else:
            seen = losses if learner.feedback == "full" else np.where(learner.estimator.seen(arm), losses, None)
            yield {"p": p.tolist(), "arm": arm, "losses": seen.tolist()}
            learner.advance(learnt, arm, p)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_trace(rng, folder, name, rounds, fault=None):
    """Its first line declares the learner without the fault."""
    make = partial(cb.learner, name, ARMS, horizon=1000, engine="fast", **LEARNERS[name])
    eta = {"scale": rng.uniform(0.2, 0.33), "power": -0.5}
    change = {"wrong rate": {"scale": 1.5 * eta["scale"]}, "clock": {"shift": 1}}.get(fault, {})
    records = [make(eta=eta).to_record(), *faulty_rounds(rng, make(eta=eta | change), rounds, fault)]
    return write_lines(folder / f"{name} {rounds} {fault}.jsonl", records)


def reported(path, verdict):
    report = cb.check_file(path)
    assert report.verdict == verdict, (path, report)
    return str(report)


def beside(took, base):
    return f"{duration(took)}, {took / base:.1f}×"


def mismatches(rng, folder):
    heading(f"Reporting a mismatch on {ARMS} arms, beside a match", "Learner", "Rounds", "A match", *FAULTS)
    for name, rounds in [*((name, 300) for name in LEARNERS), ("tsallis-inf", 10_000)]:
        right, *wrong = (write_trace(rng, folder, name, rounds, fault) for fault in [None, *FAULTS])
        works = [partial(reported, right, "match"), *(partial(reported, path, "mismatch") for path in wrong)]
        match, *times = seconds(*works, repeats=2)
        row(f"`{name}`", f"{rounds:,}", duration(match), *(beside(took, match) for took in times))

    heading(f"A file of 300 steps on {ARMS} arms", "Term", "A match", "A wrong rate")
    for name, term in [("Shannon", cb.Shannon()), ("Tsallis-½", cb.Tsallis())]:
        steps, works = [cb.Step(losses, term) for losses in 5 * rng.random((300, ARMS))], []
        for factor, verdict in [(1, "match"), (1.5, "mismatch")]:
            answers = (cb.solve(cb.Step(factor * step.losses, term), "fast").p.tolist() for step in steps)
            records = (step.to_record() | {"p": p} for step, p in zip(steps, answers, strict=True))
            works.append(partial(reported, write_lines(folder / f"{verdict}.jsonl", records), verdict))
        match, mismatch = seconds(*works, repeats=2)
        row(name, duration(match), beside(mismatch, match))


def on_the_clock(path, status, cache):
    command, start = [sys.executable, "-m", "cvxbandits", "check", path], time.perf_counter()
    done = subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": str(cache)}, stdout=subprocess.DEVNULL)
    assert done.returncode == status
    return time.perf_counter() - start


def first_mismatch(rng, folder):
    columns = "Learner", "Fault", "Before it", "The second", "The first", "Kernels compiled"
    heading("The first `check` of a mismatch from an empty cache, on the clock", *columns)
    for name in ("tsallis-shannon", "hedge", "tsallis-inf"):
        right = write_trace(rng, folder, name, 300)
        for fault, after_a_match in [("wrong rate", False), ("wrong rate", True), ("random points", True)]:
            wrong, cache = write_trace(rng, folder, name, 300, fault), folder / tempfile.mkdtemp(dir=folder)
            if after_a_match:
                on_the_clock(right, 0, cache)
            before = len(list(cache.rglob("*.nbc")))
            first, second = on_the_clock(wrong, 1, cache), on_the_clock(wrong, 1, cache)
            kernels, earlier = len(list(cache.rglob("*.nbc"))) - before, "a match" if after_a_match else "nothing"
            row(f"`{name}`", fault, earlier, duration(second), beside(first, second), kernels)


def identifying(rng, folder):
    heading(f"`identify` on 1,000 rounds of {ARMS} arms, at a rate that is not the default", "Learner", "Time")
    for name in LEARNERS:
        naming = partial(cb.identify, write_trace(rng, folder, name, 1000))
        row(f"`{name}`", duration(*seconds(naming, repeats=2)) + ("" if naming() else ", not found"))


SECTIONS = [mismatches, first_mismatch, identifying]
