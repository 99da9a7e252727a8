"""Time things side by side, and print the rows."""

import subprocess
import sys
import time


def seconds(*works, repeats=5):
    """The least processor time of each function. They take turns, so that a busy machine slows all alike."""
    for work in works:
        work()
    best = [float("inf")] * len(works)
    for _ in range(repeats):
        for position, work in enumerate(works):
            start = time.process_time()
            work()
            best[position] = min(best[position], time.process_time() - start)
    return best


# A child inherits its parent's peak memory, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(*arguments, env=None):
    """The seconds on the clock and the peak megabytes of a new Python process."""
    launch = [sys.executable, "-c", LAUNCHER, sys.executable, *map(str, arguments)]
    elapsed, peak = map(float, subprocess.check_output(launch, env=env).split())
    return elapsed, peak / (2**20 if sys.platform == "darwin" else 2**10)


def command(*arguments, env=None):
    return process("-m", "cvxbandits", *arguments, env=env)


def duration(value):
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{value * scale:.3g} {unit}"


def heading(title, *columns):
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compared(title, alternative):
    heading(title, "Work", "cvxbandits", alternative, "Ratio")


def ratio_row(work, ours, theirs):
    row(work, duration(ours), duration(theirs), f"{ours / theirs:.3g}")
