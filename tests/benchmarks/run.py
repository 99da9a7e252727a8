"""Time every feature beside its alternative, and print Markdown tables.

    python tests/benchmarks/run.py [--seed N] [SECTION ...]

Inputs are drawn afresh unless a seed is given. Packages that are not installed are skipped.
"""

import argparse
import json
import os
import platform
import secrets
import tempfile
import time
from functools import partial
from pathlib import Path

import alternatives
import explaining
import fast_steps
import numpy as np
from oracle_steps import custom_steps, fives, loss_table, polytope_steps, solving, steps
from problems import problems
from rules import rules
from timing import command, compared, duration, heading, process, ratio_row, row, seconds

import cvxbandits as cb
from cvxbandits.verify import rejection

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def certificates(rng, folder):
    heading("One certificate", "Work", "Solving", "Writing it, with one verification", "Verifying")
    for arms in (10, 100, 1000):
        paper = cb.TsallisShannon(fives(arms), 20, 10) + cb.CliqueBarrier(fives(arms))
        for name, term in [("Tsallis-½", cb.Tsallis(0.5, 10)), ("Tsallis–Shannon", paper)]:
            step = cb.Step(100 * rng.random(arms), term)
            record = cb.certificate(step)
            works = (
                partial(cb.solve, step),
                partial(cb.certificate, step, np.array(record["p"])),
                partial(rejection, record),
            )
            row(f"{name}, {arms:,} arms", *map(duration, seconds(*works, repeats=2)))


def write_trace(path, rng, name, rounds, arms=10, sleeping=False, **parameters):
    learner = cb.learner(name, arms=arms, engine="fast", **parameters)
    environment = cb.Bernoulli(rng.uniform(0.3, 0.7, arms))
    if sleeping:
        environment = environment.with_extras(awake=np.maximum(rng.random((rounds, arms)) < 0.8, np.eye(arms)[0]))
    cb.simulate(learner, environment, rounds=rounds, progress=False).trace().save(path, overwrite=True)
    return path


def checks(rng, folder):
    compared("A correct trace of 10,000 rounds and 10 arms", "a plain solve per round")
    for work, name, term, options in [
        ("Tsallis-INF", "tsallis-inf", "Tsallis-½", {}),
        ("Exp3", "exp3", "Shannon", {}),
        ("Hedge", "hedge", "Shannon", {}),
        ("fixed share", "fixed-share", "Shannon", {"eta": 0.1, "share": 0.001}),
        ("Hedge with sleeping arms", "hedge", "Shannon", {"sleeping": True}),
        ("projected gradient descent", "omd", "Euclidean", {"regularizer": cb.Euclidean(), "eta": 0.01}),
    ]:
        path = write_trace(folder / "trace.jsonl", rng, name, 10_000, **options)
        sample = partial(alternatives.plain_cvxpy(term, 10, 10), np.tile(loss_table(rng, 10), (20, 1)))
        ours, theirs = seconds(partial(cb.check_file, path), sample, repeats=2)
        ratio_row(f"`cb.check_file`, {work}", ours, theirs * 10_000 / 600)
        if name == "tsallis-inf":
            ratio_row("`cvxbandits check`, start-up included", command("check", path)[0], theirs * 10_000 / 600)
            ratio_row("`cb.bounds`", *seconds(partial(cb.bounds, path), repeats=2), theirs * 10_000 / 600)


def simulating(name, means, rounds, runs=100):
    arms = len(means)
    extra = {"cliques": fives(arms)} if name == "tsallis-shannon" else {}
    if name in ("exp3-set", "exp3-g", "q-ftrl"):
        extra = {"graph": [[i, j] for clique in fives(arms) for i in clique for j in clique]}
    environment = cb.Bernoulli(means)
    if name in ("exp4", "exp4-p"):
        extra, environment = {"experts": arms}, environment.with_extras(advice=np.eye(arms))
    extra = {"size": 2} if name == "semi-bandit-hybrid" else extra
    learner = cb.learner(name, arms=arms, horizon=10_000, engine="fast", **extra)
    against = {"comparator": cb.Ball()} if name in ("adagrad", "ftrl-proximal") else {}
    return lambda: cb.simulate(learner, environment, rounds=rounds, runs=runs, workers=1, progress=False, **against)


def simulations(rng, folder):
    compared("`simulate`: 100 runs of 10,000 rounds, for each round of a run", "one numba loop")
    means, unit = {arms: rng.uniform(0.3, 0.7, arms) for arms in (10, 100)}, {}
    for arms in means:
        loops = [
            partial(alternatives.fused_tsallis_inf, means[arms], 10_000, 100, rng, every) for every in (True, False)
        ]
        unit[arms], same, leaner = np.divide(seconds(simulating("tsallis-inf", means[arms], 10_000), *loops), 1e6)
        ratio_row(f"Tsallis-INF, {arms} arms", unit[arms], same)
        ratio_row("beside a loop that draws only the played arm's loss", unit[arms], leaner)
    heading("Every learner, as a multiple of Tsallis-INF (100 runs of 500 rounds)", "Learner", "10 arms", "100 arms")
    for name in cb.LEARNERS:
        runs = 2 if name in ("online-newton-step", "semi-bandit-hybrid") else 100  # a batch does not help them
        times = [seconds(simulating(name, means[k], 500, runs), repeats=2)[0] / (500 * runs) / unit[k] for k in means]
        row(f"`{name}`", *(f"{multiple:.1f}" for multiple in times))


def playing(name, table, **parameters):
    learner = cb.learner(name, arms=table.shape[1], engine="fast", seed=0, **parameters)
    if learner.feedback == "full":
        for losses in table:
            learner.choose()
            learner.update(losses=losses)
    else:
        for losses in table.tolist():
            arm = learner.choose()
            learner.update(arm=arm, loss=losses[arm])


def rounds(rng, folder):
    compared("One `choose` and `update` on the fast engine", "the package")
    for package, theirs, name, parameters in [
        ("river's Exp3", alternatives.river_exp3, "exp3-auer", {"gamma": 0.1}),
        ("noregret's multiplicative weights", alternatives.noregret_weights, "hedge", {"eta": 0.1}),
        ("coba's log-barrier step", alternatives.coba_barrier, "log-barrier-omd", {"eta": 0.01}),
        ("SMPyBandits' Tsallis-INF", alternatives.smpybandits_tsallis, "tsallis-inf", {}),
    ]:
        for arms in (10, 100):
            table = rng.random((2000, arms)) * rng.uniform(0.5, 1, arms)
            try:
                times = seconds(partial(playing, name, table, **parameters), partial(theirs, table))
            except ImportError:
                row(package, "", "not installed", "")
                break
            ratio_row(f"{package}, {arms} arms", *np.divide(times, len(table)))


def commands(rng, folder):
    compared("Starting a command, on the clock", "`import cvxpy`")
    step = folder / "step.jsonl"
    step.write_text(json.dumps(cb.Step(rng.random(10), cb.Tsallis()).to_record()))
    for work, arguments in [
        ("`--help`", ["--help"]),
        ("`solve` of one step", ["solve", step]),
        ("`solve --engine fast`", ["solve", step, "--engine", "fast"]),
        ("`check` of 100 rounds", ["check", EXAMPLES / "tsallis-inf.jsonl"]),
        ("`vectors`", ["vectors"]),
    ]:
        times = [(command(*arguments)[0], process("-c", "import cvxpy")[0]) for _ in range(5)]
        ratio_row(work, *np.min(times, axis=0))

    heading("Compilation, from an empty cache", "Command", "First run", "Second run", "Kernels compiled", "Again")
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}

    def kernels():
        return len(list((folder / "cache").rglob("*.nbc")))

    cliques = folder / "cliques.jsonl"
    cliques.write_text(json.dumps(cb.Step(rng.random(10), cb.TsallisShannon(fives(10), 2)).to_record()))
    for work, arguments in [
        ("`solve`", [step]),
        ("then `--engine fast`", [step, "--engine", "fast"]),
        ("then on cliques", [cliques, "--engine", "fast"]),
    ]:
        before, first, between = kernels(), command("solve", *arguments, env=fresh)[0], kernels()
        second = command("solve", *arguments, env=fresh)[0]
        row(work, duration(first), duration(second), between - before, kernels() - between)


def growth(rng, folder):
    heading("Ten times the size", "Work", "Size", "Time", "Ten times the size", "Ratio")

    def add(work, size, make):
        small, large = seconds(make(size), make(10 * size), repeats=2)
        row(work, f"{size:,}", duration(small), duration(large), f"{large / small:.1f}")

    def cliques(arms):
        return cb.TsallisShannon(fives(arms), 20, 10) + cb.CliqueBarrier(fives(arms))

    add("Oracle, Tsallis, by arms", 200, lambda arms: solving(100 * rng.random((1, arms)), cb.Tsallis(0.5, 10)))
    add("Oracle, Tsallis–Shannon, by arms", 200, lambda arms: solving(100 * rng.random((1, arms)), cliques(arms)))
    add(
        "Fast, Tsallis, by arms",
        50_000,
        lambda arms: solving(100 * rng.random((1, arms)), cb.Tsallis(0.7), engine="fast"),
    )
    add(
        "Fast, Tsallis–Shannon, by arms",
        10_000,
        lambda arms: solving(100 * rng.random((1, arms)), cliques(arms), engine="fast"),
    )
    add("`simulate`, by rounds", 5000, lambda rounds: simulating("tsallis-inf", rng.uniform(0.3, 0.7, 10), rounds))
    add("`simulate`, by arms", 100, lambda arms: simulating("tsallis-inf", rng.uniform(0.3, 0.7, arms), 1000))
    exact = partial(cb.exact_regret, cb.TsallisINF(2, engine="fast"), rng.random((16, 2)))
    row("`exact_regret`, 2 arms, by rounds", 16, duration(*seconds(exact)), "", "")


def memory(rng, folder):
    heading("Whole processes", "Work", "Time", "Peak memory")

    def python(code):
        return process("-c", f"import cvxbandits as cb, numpy\n{code}")

    def add(work, measured):
        row(work, duration(measured[0]), f"{measured[1]:.0f} MB")

    for count in (100_000, 1_000_000):
        add(
            f"`check`, {count:,} rounds",
            command("check", write_trace(folder / "long.jsonl", rng, "tsallis-inf", count)),
        )
    for count in (100_000, 1_000_000):
        code = f"cb.simulate(cb.TsallisINF(2, engine='fast'), cb.Bernoulli([0.4, 0.6]), rounds={count})"
        add(f"`simulate`, {count:,} rounds", python(code))
    for arms in (10_000, 100_000):
        code = f"cb.solve(cb.Step(numpy.linspace(0, 99, {arms}), cb.Tsallis()))"
        add(f"A certified step, {arms:,} arms", python(code))
    for count in (200, 2000):
        code = f"for k in range({count}): cb.solve(cb.Step(range(100), cb.Tsallis((k + 1) / {count + 1})))"
        add(f"{count:,} steps that each need a new cvxpy problem", python(code))


def workers(rng, folder):
    heading("A sweep, on the clock", "One worker", "Two workers", "Speed-up")
    environment, times = cb.Bernoulli(rng.uniform(0.3, 0.7, 10)), []
    for count in (1, 2):
        start = time.perf_counter()
        rates = {"eta": np.geomspace(1e-3, 1e-1, 16).tolist()}
        cb.sweep(
            lambda eta: (cb.Exp3(10, eta, engine="fast"), environment),
            rates,
            rounds=60_000,
            runs=200,
            workers=count,
            progress=False,
        )
        times.append(time.perf_counter() - start)
    row(*map(duration, times), f"{times[0] / times[1]:.2f}")


SECTIONS = {
    f.__name__: f
    for f in (
        steps,
        custom_steps,
        polytope_steps,
        problems,
        certificates,
        checks,
        rules,
        simulations,
        rounds,
        commands,
        growth,
        memory,
        workers,
    )
}
SECTIONS |= {f.__name__: f for f in fast_steps.SECTIONS}
SECTIONS |= {f.__name__: f for f in explaining.SECTIONS}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    options = parser.parse_args()
    print(f"Seed {options.seed}, Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as scratch:
        for section in options.sections or SECTIONS:
            SECTIONS[section](np.random.default_rng(options.seed), Path(scratch))
