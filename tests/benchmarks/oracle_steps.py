"""Time certified steps beside the same problem solved again through one DPP problem in plain cvxpy."""

import sys
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import alternatives
import cvxpy as cp
import numpy as np
from scipy import sparse
from timing import compared, ratio_row, seconds

import cvxbandits as cb

sys.path.append(str(Path(__file__).parents[1]))
from random_polytopes import doubly_stochastic, grid_flows, occupancy_measures

WEIGHT = 10
TERMS = {"Shannon": cb.Shannon(), "Tsallis-½": cb.Tsallis(), "log-barrier": cb.LogBarrier()}
CUSTOM = {
    "entropy": lambda p: -cp.sum(cp.entr(p)),
    "hybrid": lambda p: -cp.sum(cp.sqrt(p)) - 0.5 * cp.sum(cp.entr(1 - p)),
    "weighted entropy and barrier": lambda p: -np.linspace(1, 2, p.size) @ cp.entr(p) - 0.1 * cp.sum(cp.log(p)),
    "power 1.5": lambda p: cp.sum(p**1.5),
    "exponential": lambda p: cp.sum(cp.exp(2 * p)),
}


def loss_table(rng, arms):
    """Thirty steps whose losses spread from half the weight of 10 to 200 times it."""
    return rng.random((30, arms)) * np.geomspace(5, 2000, 30)[:, None]


def solving(table, regularizer, domain=None, engine="oracle", previous=None):
    return lambda: [cb.solve(cb.Step(losses, regularizer, domain, previous), engine) for losses in table]


def fives(arms):
    return [list(range(start, start + 5)) for start in range(0, arms, 5)]


def resolving(table, function, constraints):
    p, losses = cp.Variable(table.shape[1]), cp.Parameter(table.shape[1])
    problem = cp.Problem(
        cp.Minimize(losses @ p + cp.Parameter(nonneg=True, value=WEIGHT) * function(p)), constraints(p)
    )

    def solve():
        for losses.value in table:
            with suppress(cp.SolverError), warnings.catch_warnings(action="ignore"):
                problem.solve(solver=cp.CLARABEL)

    return solve


def add(rng, work, arms, regularizer, function, domain=None, previous=None):
    """`function` is the regularizer of weight 1 in cvxpy. For a mirror step cvxpy gets the costs ready made."""
    is_costly = arms > 100 or isinstance(domain, cb.Polytope)
    table, domain = loss_table(rng, arms)[:: 5 if is_costly else 1], domain or cb.Simplex()
    costs = table if previous is None else table - regularizer.gradient(previous)
    constraints = partial(sparse_constraints, domain) if isinstance(domain, cb.Polytope) else domain.constraints
    ours = solving(table, regularizer, domain, previous=previous)
    times = seconds(ours, resolving(costs, function, constraints), repeats=3)
    ratio_row(f"{work}, {arms:,} arms", *np.divide(times, len(table)))


def sparse_constraints(domain, p):
    at_most = [sparse.csr_array(domain.A_ub) @ p <= domain.b_ub] if domain.b_ub.size else []
    return [sparse.csr_array(domain.A_eq) @ p == domain.b_eq, p >= 0, *at_most]


def steps(rng, folder):
    compared("One certified step", "plain cvxpy")
    plain = alternatives.EXPRESSIONS
    for name, term in TERMS.items():
        for arms in (10, 100, 1000):
            add(rng, name, arms, WEIGHT * term, plain[name])
    for arms in (10, 100):
        learner = cb.TsallisShannonFTRL(arms, fives(arms), horizon=10_000)
        regularizer = WEIGHT * learner.regularizer + learner.fixed
        theirs, table = alternatives.plain_cvxpy("Tsallis-½", arms, WEIGHT), loss_table(rng, arms)
        times = seconds(solving(table, regularizer, learner.domain), partial(theirs, table))
        ratio_row(f"Tsallis–Shannon (beside Tsallis-½), {arms} arms", *np.divide(times, len(table)))
    for arms in (10, 100):
        add(rng, "Euclidean", arms, cb.Euclidean(WEIGHT), plain["Euclidean"])


def custom_steps(rng, folder):
    compared("One certified step with a custom term", "plain cvxpy")
    for arms in (10, 100):
        terms = {name: (cb.CustomRegularizer(function, WEIGHT), function) for name, function in CUSTOM.items()}
        for name, term in terms.items():
            add(rng, name, arms, *term)
        add(rng, "entropy, mirror step", arms, *terms["entropy"], previous=rng.dirichlet(np.ones(arms)))
        add(rng, "entropy with a floor", arms, *terms["entropy"], cb.Simplex(lower=0.1 / arms))
        add(rng, "entropy on the box", arms, *terms["entropy"], cb.Box())
        add(rng, "hybrid on sets of 3", arms, *terms["hybrid"], cb.Simplex(upper=1, total=3))


def polytope_steps(rng, folder):
    compared("One certified step on a polytope", "plain cvxpy")
    dense = np.r_[np.ones((1, 1000)), rng.random((99, 1000))]
    polytopes = [
        *(("flows", grid_flows(side)) for side in (6, 16)),
        ("flows with capacities", grid_flows(6) | {"A_ub": np.eye(60), "b_ub": np.full(60, 0.6)}),
        *(("an MDP", occupancy_measures(rng, *size)) for size in [(5, 6, 3), (11, 12, 4)]),
        *(("doubly stochastic matrices", doubly_stochastic(size)) for size in (10, 22)),
    ]
    for work, rows in polytopes:
        domain = cb.Polytope(**rows)
        for name, term in (TERMS | {"Euclidean": cb.Euclidean()}).items():
            add(rng, f"{name} on {work}", domain.arms, WEIGHT * term, alternatives.EXPRESSIONS[name], domain)
        previous = cb.solve(cb.Step(rng.random(domain.arms), cb.Shannon(), domain)).p
        entropy = cb.Shannon(WEIGHT), alternatives.EXPRESSIONS["Shannon"]
        add(rng, f"Shannon mirror step on {work}", domain.arms, *entropy, domain, previous)
    domain = cb.Polytope(dense, dense @ rng.dirichlet(np.ones(1000)))
    add(rng, "Shannon on 100 dense rows", 1000, *entropy, domain)
