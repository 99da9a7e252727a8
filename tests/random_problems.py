"""Seeded random problems, as people write them in cvxpy. `size` is about the number of unknowns."""

import cvxpy as cp
import numpy as np
from scipy import sparse


def tsallis_inf(rng, size):
    p = cp.Variable(size, nonneg=True)
    return cp.Problem(cp.Maximize(5 * rng.normal(size=size) @ p + 2 * cp.sum(cp.sqrt(p))), [cp.sum(p) == 1])


def kl_ball(rng, size):
    p, q = cp.Variable(size), rng.dirichlet(np.full(size, 5))
    return cp.Problem(cp.Maximize(rng.random(size) @ p), [cp.sum(p) == 1, cp.sum(cp.rel_entr(p, q)) <= 0.1])


def l1_ball(rng, size):
    x = cp.Variable(size)
    return cp.Problem(cp.Minimize(cp.sum_squares(x - rng.normal(size=size))), [cp.norm1(x) <= rng.random() * size / 4])


def transport(rng, size):
    side = max(round(size**0.5), 2)
    plan, (a, b) = cp.Variable((side, side)), rng.dirichlet(np.full(side, 5), 2)
    cost = cp.sum(cp.multiply(3 * rng.random((side, side)), plan)) - 0.5 * cp.sum(cp.entr(plan))
    return cp.Problem(cp.Minimize(cost), [cp.sum(plan, axis=1) == a, cp.sum(plan, axis=0) == b])


def p_norm(rng, size):
    w = cp.Variable(size)
    return cp.Problem(cp.Minimize(rng.normal(size=size) @ w + 0.5 * cp.square(cp.pnorm(w, 1.5))))


def worst_scenario(rng, size):
    p = cp.Variable(size)
    return cp.Problem(cp.Minimize(cp.max(rng.random((5, size)) @ p) - 0.25 * cp.sum(cp.entr(p))), [cp.sum(p) == 1])


def logistic_regression(rng, size):
    w, features = cp.Variable(size), sparse.random(2 * size + 9, size, min(5 / size, 1), random_state=rng)
    labels = rng.choice([-1, 1], features.shape[0])
    return cp.Problem(cp.Minimize(cp.sum(cp.logistic(cp.multiply(-labels, features @ w))) + cp.sum_squares(w) / 2))


FAMILIES = {
    "Tsallis-INF": tsallis_inf,
    "KL ball": kl_ball,
    "ℓ₁ ball": l1_ball,
    "transport": transport,
    "p-norm": p_norm,
    "worst scenario": worst_scenario,
    "logistic regression": logistic_regression,
}


def game_tree(rng, depth, spread=1.0):
    """Dilated entropy on the sequence form of a game with three actions after each sequence. Sequence 0 is empty."""
    size = (3 ** (depth + 1) - 1) // 2
    parents, x = (np.arange(1, size) - 1) // 3, cp.Variable(size)
    choices = sparse.csr_array((np.ones(size - 1), (parents, np.arange(1, size))))
    objective = spread * rng.random(size) @ x + cp.sum(cp.rel_entr(x[1:], x[parents]))
    return cp.Problem(cp.Minimize(objective), [x[0] == 1, choices @ x == x[: choices.shape[0]]])
