"""Seeded random steps with separable custom terms, and on the polytopes that people use."""

import cvxpy as cp
import networkx as nx
import numpy as np
from random_polytopes import STYLES, random_mdp, written
from random_steps import log_uniform, random_domain

import cvxbandits as cb

STEEP = {
    "entropy": lambda p: -cp.entr(p),
    "roots": lambda p: -cp.sqrt(p),
    "barrier": lambda p: -cp.log(p),
    "inverse": cp.inv_pos,
    "power": lambda p: -cp.power(3 * p, 0.3),
    "divergence": lambda p: cp.kl_div(p, np.linspace(0.1, 0.7, p.size)),
    "reverse": lambda p: cp.rel_entr(np.linspace(0.1, 0.7, p.size), p) + 0.3 * p,
}
OTHERS = {
    "binary": lambda p: -cp.entr(p) - cp.entr(1 - p),
    "shifted": lambda p: -cp.log(p + 0.01),
    "raised": lambda p: -cp.entr(3 * p - 0.001),
    "square": lambda p: cp.square(p - 0.1),
    "quartic": lambda p: cp.power(0.3 - p, 4),
    "sparse": lambda p: cp.power(p, 1.5),
    "exponential": lambda p: cp.exp(-3 * p),
}
SHAPES = STEEP | OTHERS
POLYTOPES = ["flows", "mdp", "matching", "capacities", "budgets", "rewritten"]


def custom(name, weight=1.0):
    return cb.CustomRegularizer(lambda p: cp.sum(SHAPES[name](p)), weight)


def random_losses(rng, scale, arms, widest):
    losses = scale * log_uniform(rng, 1e-2, widest) * rng.random(arms) ** rng.choice([1, 6])
    return rng.choice(losses[: max(arms // 3, 1)], arms) if rng.random() < 0.2 else losses


def in_some_form(rng, losses, regularizer, domain, least=0.0):
    """As FTRL, or as a mirror step from a point above `least`, which may have a fixed term."""
    if rng.random() < 0.6:
        return cb.Step(losses, regularizer, domain)
    previous = least + 0.9 * log_uniform(rng, rng.choice([1e-2, 1e-12]), 1, len(losses))
    fixed = cb.Shannon(regularizer.terms[0].weight / 10) if rng.random() < 0.2 else None
    if rng.random() < 0.3:
        return cb.Step(losses, regularizer, domain, log_previous=np.log(previous), fixed=fixed)
    return cb.Step(losses, regularizer, domain, previous, fixed=fixed)


def separable_step(seed, name=None, arms=None):
    rng = np.random.default_rng(seed)
    name, arms = name or rng.choice(list(SHAPES)), arms or int(rng.choice([2, 3, 5, 10]))
    scale = log_uniform(rng, 1e-2, 1e4)
    regularizer = custom(name, scale)
    if rng.random() < 0.4:
        weights = scale * log_uniform(rng, 0.01, 10, arms)
        extras = [cb.Shannon(weights), cb.Tsallis(0.5, weights), cb.Euclidean(weights), custom("sparse", scale)]
        regularizer += extras[rng.integers(len(extras))]
    kind = rng.choice(["plain", "plain", "floor", "bounds", "box"])
    losses = random_losses(rng, scale, arms, rng.choice([10, 1e3, 1e9]))
    if kind == "box":
        losses -= losses.mean() * rng.random()
    elif rng.random() < 0.3:
        losses += rng.choice([-1, 1]) * log_uniform(rng, 1e3, 1e12)
    return in_some_form(rng, losses, regularizer, random_domain(rng, kind, arms), 0.001 * (name == "raised"))


def grid_flows(side):
    """The rows and totals of unit flows across a grid, from one corner to the other."""
    grid = nx.DiGraph(edge for edge in nx.grid_2d_graph(side, side).to_directed().edges if edge[0] < edge[1])
    supply = [(node == (0, 0)) - (node == (side - 1, side - 1)) for node in grid]
    return -nx.incidence_matrix(grid, oriented=True).toarray(), supply


def doubly_stochastic(side):
    return np.r_[np.kron(np.eye(side), np.ones(side)), np.kron(np.ones(side), np.eye(side))], np.ones(2 * side)


def layered_mdp(rng, layers, states, actions):
    tables = [rng.dirichlet(np.ones(states), (states if layer else 1, actions)) for layer in range(layers - 1)]
    return cb.EpisodicMDP(tables, cb.Bernoulli(rng.random(actions * (1 + states * (layers - 1)))))


def random_polytope(rng, kind, size):
    if kind == "flows":
        return cb.Polytope(*grid_flows(size))
    if kind == "mdp":
        return layered_mdp(rng, size, size, 2).domain
    if kind == "matching":
        return cb.Polytope(*doubly_stochastic(size))
    if kind == "capacities":
        rows, supply = grid_flows(size)
        return cb.Polytope(rows, supply, np.eye(rows.shape[1]), np.full(rows.shape[1], rng.choice([0.6, 0.75])))
    if kind == "budgets":
        prices = rng.random((size, size * size)).round(2)
        return cb.Polytope(np.ones((1, size * size)), [1], prices, (1.1 * prices.mean(axis=1)).round(3))
    return written(rng, *random_mdp(rng, size, 2, rng.choice([8, 10, 21])), rng.choice(STYLES))


def polytope_step(seed, kind=None, size=None, widest=None):
    rng = np.random.default_rng(seed)
    domain = random_polytope(rng, kind or rng.choice(POLYTOPES), size or int(rng.integers(2, 5)))
    scale = log_uniform(rng, 1e-2, 1e3)
    weights = scale * log_uniform(rng, 0.3, 3, domain.arms)
    terms = [cb.Shannon(scale), cb.Shannon(weights), cb.Tsallis(0.5, scale), cb.Tsallis(rng.uniform(0.1, 0.99), scale)]
    terms += [cb.Shannon(scale) + cb.Euclidean(weights), custom("entropy", scale)]
    if domain.bounds(domain.arms)[1].all():  # a barrier is infinite on an arm that the domain holds at 0
        terms += [cb.LogBarrier(weights), cb.Shannon(scale) + cb.LogBarrier(scale / 100)]
    losses = random_losses(rng, scale, domain.arms, widest or rng.choice([10, 1e3, 1e6]))
    return in_some_form(rng, losses, terms[rng.integers(len(terms))], domain)
