"""The rules of docs/rules.md. check_recipes.py runs them against the packages."""

import numpy as np

import cvxbandits as cb


def square_cb(row, scale=10.0, exponent=0.5):
    gaps = row.costs - row.costs.min()
    p = 1 / (len(gaps) + scale * row.learnt**exponent * gaps)
    p[gaps.argmin()] += 1 - p.sum()
    return p


def softmax_with_floor(row, rate=10.0, epsilon=0.2):
    p = cb.solve(cb.Step(row.costs, cb.Shannon() / rate)).p
    return cb.solve(cb.Step(-p, cb.Euclidean(), cb.Simplex(lower=epsilon / len(p)))).p


def epsilon_greedy(row, epsilon=0.2):
    best = row.costs == row.costs.min()
    return epsilon / len(best) + (1 - epsilon) * best / best.sum()


def domain_weights(row, last, eta=1.0, smoothing=0.001):
    excess = np.maximum(row.loss - row.reference, 0)
    v = cb.solve(cb.Step(-excess, cb.Shannon() / eta, previous=last.p)).p
    return {"excess": excess, "p": (1 - smoothing) * v + smoothing / len(v)}


def group_dro(row, last, eta=0.1):
    q = cb.solve(cb.Step(-row.loss, cb.Shannon() / eta, previous=last.q)).p
    return {"q": q, "objective": row.q @ row.loss}


def discounted_cfr(row, last, alpha=1.5, beta=0.0):
    regrets = last.regrets + last.values - last.p @ last.values
    power = last.t ** np.where(regrets > 0, alpha, beta)
    regrets = regrets * power / (power + 1)
    positive = np.maximum(regrets, 0) if regrets.max() > 0 else np.ones_like(regrets)
    return {"regrets": regrets, "p": positive / positive.sum()}


def coin_betting(row, last):
    total, wealth = last.total - last.gradient, last.wealth - last.gradient @ last.w
    return {"total": total, "wealth": wealth, "w": total / row.t * wealth}


def uniform(row, items=80):
    return np.full(items, 1 / items)


def named_softmax(row, tau=1.0):
    p = cb.solve(cb.Step([-mean for mean in row.means.values()], cb.Shannon() * tau)).p
    return {"p": dict(zip(row.means, p, strict=True))}
