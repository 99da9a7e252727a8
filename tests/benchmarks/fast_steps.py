"""The fast engine beside plain cvxpy, opera, the entmax package and OpenSpiel. What is not installed is skipped."""

import os
import shutil
import subprocess
import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from timing import compared, duration, ratio_row, row, seconds

import cvxbandits as cb

sys.path.append(str(Path(__file__).parents[1]))
from random_separable import custom, layered_mdp, random_polytope

ROWS = 100  # of a batch
WEIGHT = 10
FORMULAS = {
    "entropy": "p ln p",
    "roots": "−√p",
    "binary": "p ln p + (1 − p) ln(1 − p)",
    "shifted": "−ln(p + 0.01)",
    "sparse": "p^1.5",
    "square": "(p − 0.1)²",
}


def _beside_cvxpy(rng, work, arms, regularizer, domain, mirror=False):
    """A row of a batch beside a DPP re-solve. The losses spread from half the weight to 200 times it."""
    losses = rng.random((ROWS, arms)) * np.geomspace(5, 2000, ROWS)[:, None]
    previous = rng.dirichlet(np.ones(arms), ROWS) if mirror else None
    step = cb.Step(losses, regularizer, domain, previous)
    costs = [each.linear_costs(np.asarray) for each in list(step.rows())[5::10]]
    p, cost = cp.Variable(arms), cp.Parameter(arms)
    problem = cp.Problem(cp.Minimize(cost @ p + step.regularizer.expression(p)), step.domain.constraints(p))

    def plain():
        for cost.value in costs:
            with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
                problem.solve(solver=cp.CLARABEL)

    ours, theirs = seconds(partial(cb.solve, step, "fast"), plain, repeats=3)
    ratio_row(f"{work}, {arms} arms", ours / ROWS, theirs / len(costs))


def custom_rows(rng, folder):
    compared(f"A custom term on the fast engine, for each of {ROWS} rows", "plain cvxpy")
    for arms in (10, 100):
        add = partial(_beside_cvxpy, rng, arms=arms, domain=None)
        for name, formula in FORMULAS.items():
            add(f"Σ {formula}", regularizer=custom(name, WEIGHT))
        add("Custom entropy, a mirror step", regularizer=custom("entropy", WEIGHT), mirror=True)
        add("Custom roots with `Shannon`", regularizer=custom("roots", WEIGHT) + cb.Shannon(rng.uniform(1, 9, arms)))


def polytope_rows(rng, folder):
    compared(f"A polytope on the fast engine, for each of {ROWS} rows", "plain cvxpy")
    for name, kind, sizes in [
        ("flows", "flows", (6, 16)),
        ("an MDP", "mdp", (5, 16)),
        ("doubly stochastic matrices", "matching", (6, 22)),
        ("flows with capacities", "capacities", (6,)),
        ("a simplex with budgets", "budgets", (10,)),
    ]:
        for domain in (random_polytope(rng, kind, size) for size in sizes):
            for label, term in [("Shannon", cb.Shannon(WEIGHT)), ("Tsallis-½", cb.Tsallis(0.5, WEIGHT))]:
                _beside_cvxpy(rng, f"{label} on {name}", domain.arms, term, domain)
    mdp = layered_mdp(rng, 5, 5, 3)
    learner = cb.OMD(mdp.arms, domain=mdp.domain, estimator="semi-bandit", eta=0.02, engine="fast")
    playing = partial(cb.simulate, learner, mdp, rounds=1000, runs=20, workers=1, progress=False)
    (whole,) = seconds(playing, repeats=1)
    row(f"`simulate` of O-REPS, {mdp.arms} arms, 20 runs of 1,000 rounds", duration(whole), "", "", "")


OPERA = """
arguments <- commandArgs(trailingOnly = TRUE)
if (arguments[3] == "") library(opera)
for (file in if (arguments[3] != "") list.files(file.path(arguments[3], "R"), full.names = TRUE)) source(file)
losses <- as.matrix(read.csv(arguments[1], header = FALSE))
run <- function() mixture(rep(0, nrow(losses)), losses, arguments[2], "absolute", loss.gradient = FALSE, quiet = TRUE)
cat(min(replicate(4, sum(system.time(run())[1:2]))))
"""


def opera(rng, folder):
    """Needs Rscript on the path, and opera installed or its source in the folder that OPERA names."""
    compared("`simulate` on a table of 5,000 rounds, for each round", "opera")
    (script := folder / "opera.R").write_text(OPERA)
    for name, model, options in [("ml-poly", "MLpol", {"variant": "opera"}), ("boa", "BOA", {})]:
        for arms in (10, 100):
            losses = rng.random((5000, arms)) * rng.uniform(0.8, 1, arms)  # the absolute loss of a forecast of 0
            np.savetxt(table := folder / "losses.csv", losses, delimiter=",")
            arguments = ["Rscript", script, table, model, os.environ.get("OPERA", "")]
            if not shutil.which("Rscript") or (done := subprocess.run(arguments, capture_output=True)).returncode:
                return row("opera", "", "not installed", "")
            learner = cb.learner(name, arms, engine="fast", **options)
            (ours,) = seconds(partial(cb.simulate, learner, losses, progress=False), repeats=3)
            ratio_row(f"`{name}`, {arms} arms", ours / len(losses), float(done.stdout.split()[-1]) / len(losses))


def entmax(rng, folder):
    compared("A batch of entmax in doubles, with the making of its `Step`", "entmax on one core")
    try:
        import entmax as package
        import torch
    except ImportError:
        return row("entmax", "", "not installed", "")
    torch.set_num_threads(1)
    for alpha in (2, 1.5, 1.25, 3):
        theirs = {2: package.sparsemax, 1.5: package.entmax15}.get(alpha, partial(package.entmax_bisect, alpha=alpha))
        for rows, arms, spread in [(8, 10, 1), (10_000, 10, 1), (1000, 100, 1), (1000, 100, 0.01), (10, 10_000, 1)]:
            scores = spread * rng.normal(size=(rows, arms))
            term, losses, tensor, turns = cb.Tsallis(alpha), -scores, torch.tensor(scores), 1 + 10_000 // scores.size
            works = (lambda: cb.solve(cb.Step(losses, term), "fast").p), partial(theirs, tensor)  # noqa: B023
            np.testing.assert_allclose(works[0](), works[1]().numpy(), atol=1e-6)
            times = seconds(*(lambda work=work, turns=turns: [work() for _ in range(turns)] for work in works))
            ratio_row(f"α = {alpha}, {rows:,} × {arms:,}, spread {spread}", *np.divide(times, turns))


def _matching_regrets(losses):
    learner = cb.RegretMatching(losses.shape[1], engine="fast", seed=0)
    for each in losses:
        learner.choose()
        learner.update(losses=each)


def _open_spiel_regrets(losses):
    """What OpenSpiel's CFR does at one information state, and a draw."""
    from open_spiel.python.algorithms.cfr import _regret_matching

    actions, generator = list(range(losses.shape[1])), np.random.default_rng(0)
    regrets = dict.fromkeys(actions, 0.0)
    for each in losses.tolist():
        policy = _regret_matching(regrets, actions)
        generator.choice(len(actions), p=list(policy.values()))
        mean = sum(policy[action] * each[action] for action in actions)
        for action in actions:
            regrets[action] += mean - each[action]


def open_spiel(rng, folder):
    compared("One round of regret matching", "OpenSpiel's Python")
    try:
        import pyspiel
        from open_spiel.python.algorithms import cfr, regret_matching
    except ImportError:
        return row("OpenSpiel", "", "not installed", "")
    for arms in (3, 10, 100):
        losses, matrix = rng.random((1000, arms)), rng.random((arms, arms))
        times = seconds(partial(_matching_regrets, losses), partial(_open_spiel_regrets, losses))
        ratio_row(f"`choose` and `update`, {arms} arms", *np.divide(times, len(losses)))
        learner, turns = cb.RegretMatching(arms, engine="fast"), 2000 // arms**2 + 1
        game = pyspiel.create_matrix_game((-matrix).tolist(), matrix.tolist())
        solver = cfr.CFRSolver(pyspiel.convert_to_turn_based(game))
        ours, tree, arrays = seconds(
            partial(cb.self_play, matrix, learner, learner, 1000),
            lambda solver=solver, turns=turns: [solver.evaluate_and_update_policy() for _ in range(turns)],
            partial(regret_matching.regret_matching, [-matrix, matrix], iterations=1000),
            repeats=3,
        )
        ratio_row(f"`self_play` beside `CFRSolver`, {arms} arms", ours / 1000, tree / turns)
        ratio_row(f"`self_play` beside `regret_matching`, {arms} arms", ours / 1000, arrays / 1000)


SECTIONS = custom_rows, polytope_rows, opera, entmax, open_spiel
