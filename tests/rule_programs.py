"""Programs as people write them, in any floating-point type, each beside the rule that its paper states.

A program shares no code with its rule. With `faulty` it has the fault that its `Pair` describes.
"""

from typing import NamedTuple

import numpy as np

import cvxbandits as cb


def reweighting(rng, real, rows, faulty):
    logits, eta = np.zeros(5, real), real(0.6 if faulty else 0.3)
    for step in range(rows):
        loss, reference = (3 + rng.normal(0, 0.2, (2, 5))).astype(real)
        excess = np.clip(loss - reference, 0, None)
        weights = np.exp(logits + eta * excess)
        p = real(0.99) * weights / weights.sum() + real(0.002)
        logits = np.log(p)
        yield {"step": 500 + step, "loss": loss, "reference": reference, "excess": excess, "p": p}


def reweighting_rule(row, last, eta=0.3, smoothing=0.01):
    excess = np.maximum(row.loss - row.reference, 0)
    v = cb.solve(cb.Step(-excess, cb.Shannon() / eta, previous=last.p)).p
    return {"excess": excess, "p": (1 - smoothing) * v + smoothing / len(v)}


def adam(rng, real, rows, faulty):
    w, m, v = rng.normal(size=4).astype(real), np.zeros(4, real), np.zeros(4, real)
    first, second = real(0.8 if faulty else 0.9), real(0.999)
    yield {"t": 0, "w": w}
    for t in range(1, rows):
        g = (w + rng.normal(size=4)).astype(real)
        m, v = m + (1 - first) * (g - m), v + (1 - second) * (g * g - v)
        w = w - real(0.1) / (1 - first**t) * m / (np.sqrt(v) / np.sqrt(1 - second**t) + real(1e-8))
        yield {"t": t, "g": g, "w": w}


def adam_rule(row, last, rate=0.1, beta1=0.9, beta2=0.999):
    m, v = beta1 * last.m + (1 - beta1) * row.g, beta2 * last.v + (1 - beta2) * row.g**2
    return {"m": m, "v": v, "w": last.w - rate * m / (1 - beta1**row.t) / (np.sqrt(v / (1 - beta2**row.t)) + 1e-8)}


def logistic(rng, real, rows, faulty):
    """The data are separable, so that σ − y cancels more and more."""
    w = np.zeros(3, real)
    for _ in range(rows):
        x = rng.normal(size=3).astype(real) * 3
        y = int(x[0] + x[1] > 0)
        gradient = ((1 + np.tanh(w @ x / 2)) / 2 - y) * x + (real(0.01) * w if faulty else 0)
        yield {"x": x, "y": y, "w": w, "gradient": gradient}
        w = w - real(0.5) * gradient


def logistic_rule(row, last, rate=0.5):
    chance = 1 / (1 + np.exp(-row.w @ row.x))
    return {"w": last.w - rate * last.gradient, "gradient": (chance - 1 if row.y == 1 else chance) * row.x}


def projection(rng, real, rows, faulty):
    p = np.full(6, 1 / 6, real)
    for _ in range(rows):
        loss = rng.random(6).astype(real)
        yield {"p": p, "loss": loss}
        point = p - real(0.2) * loss
        ordered = np.sort(point)[::-1]
        level = ((np.cumsum(ordered) - 1) / np.arange(1, 7, dtype=real)).max()
        p = np.maximum(point, 0) / np.maximum(point, 0).sum() if faulty else np.maximum(point - level, 0)


def projection_rule(row, last, eta=0.2):
    return cb.solve(cb.Step(last.loss, cb.Euclidean() / eta, previous=last.p)).p


def exp3(rng, real, rows, faulty):
    weights = np.ones(4, real)
    for _ in range(rows):
        p = real(0.9) * weights / weights.sum() + real(0.025)
        arm = int(rng.choice(4, p=p.astype(float) / p.astype(float).sum()))
        reward = real(rng.random() * (arm + 1) / 4)
        yield {"arm": arm, "propensity": p[arm], "reward": reward}
        weights[arm] *= np.exp(real(0.025) * reward / (1 if faulty else p[arm]))
        weights /= weights.max()


def exp3_rule(row, last, gamma=0.1):
    totals = last.totals + (np.arange(4) == last.arm) * last.reward / last.propensity
    return {"totals": totals, "p": (1 - gamma) * cb.solve(cb.Step(-totals * gamma / 4, cb.Shannon())).p + gamma / 4}


def counts_softmax(rng, real, rows, faulty):
    totals = np.array([5000, 5001, 5002])
    for _ in range(rows):
        totals = totals + rng.integers(0, 2, 3)
        logits = -real(0.37) * totals.astype(real) * (-1 if faulty else 1)
        weights = np.exp(logits - logits.max())
        yield {"totals": totals, "p": weights / weights.sum()}


def counts_softmax_rule(row, eta=0.37):
    weights = np.exp(-eta * (row.totals - row.totals.min()))
    return weights / weights.sum()


def betting(rng, real, rows, faulty):
    wealth, fraction = real(1), real(0)
    for t in range(1, rows + 1):
        coin, bet = real(rng.uniform(-0.9, 1)), fraction * wealth
        yield {"t": t, "bet": bet, "coin": coin}
        wealth += coin * bet
        fraction = (fraction * t + coin) / (t + 1 + faulty)


def betting_rule(row, last):
    wealth, total = last.wealth + last.coin * last.bet, last.total + last.coin
    return {"wealth": wealth, "total": total, "bet": total / row.t * wealth}


def regret_matching(rng, real, rows, faulty):
    regrets = np.zeros(3, real)
    for _ in range(rows):
        positive = np.maximum(regrets, 0)
        p = positive / positive.sum() if positive.any() else np.full(3, 1 / 3, real)
        utility = rng.normal(size=3).astype(real)
        yield {"p": p, "utility": utility}
        regrets = regrets + (utility - (p * utility).sum())
        regrets = np.maximum(regrets, 0) if faulty else regrets


def regret_matching_rule(row, last):
    regrets = last.regrets + last.utility - last.p @ last.utility
    positive = np.maximum(regrets, 0) if regrets.max() > 0 else np.ones(3)
    return {"regrets": regrets, "p": positive / positive.sum()}


def shop(rng, real, rows, faulty):
    for _ in range(rows):
        names = rng.choice(list("ABCdefg"), rng.integers(2, 6), replace=False).tolist()
        scores = rng.normal(size=len(names)).astype(real)
        weights = np.exp(scores / real(0.7))
        p = weights / weights.sum() * (real(0.95) if faulty else 1) + (real(0.05 / len(names)) if faulty else 0)
        arm = names[rng.choice(len(names), p=p.astype(float) / p.astype(float).sum())]
        yield {"Scores": dict(zip(names, scores, strict=True)), "p": dict(zip(names, p, strict=True)), "arm": arm}


def shop_rule(row, temperature=0.7, epsilon=0.0):
    total = sum(np.exp(score / temperature) for score in row.Scores.values())
    shares = {name: np.exp(score / temperature) / total for name, score in row.Scores.items()}
    return {"p": {name: (1 - epsilon) * shares[name] + epsilon / len(shares) for name in sorted(shares)}}


class Pair(NamedTuple):
    program: object
    rule: object
    start: dict | None
    first_wrong: str
    fitted: dict | None


PAIRS = {
    "reweighting": Pair(reweighting, reweighting_rule, None, "p", {"eta": 0.6}),
    "adam": Pair(adam, adam_rule, {"m": 0, "v": 0}, "w", {"beta1": 0.8}),
    "logistic": Pair(logistic, logistic_rule, None, "gradient", None),
    "projection": Pair(projection, projection_rule, None, "p", None),
    "exp3": Pair(exp3, exp3_rule, {"totals": 0}, "propensity", None),
    "counts": Pair(counts_softmax, counts_softmax_rule, None, "p", {"eta": -0.37}),
    "betting": Pair(betting, betting_rule, {"wealth": 1, "total": 0}, "bet", None),
    "regrets": Pair(regret_matching, regret_matching_rule, {"regrets": 0}, "p", None),
    "shop": Pair(shop, shop_rule, None, "p", {"epsilon": 0.05}),
}


def printed(value, form):
    """As it is read back from a file. The form "s" is the shortest text of its own type, and None keeps every bit."""
    if isinstance(value, dict):
        return {key: printed(part, form) for key, part in value.items()}
    if isinstance(value, np.ndarray):
        return [printed(part, form) for part in value]
    if isinstance(value, np.floating):
        return float(value if form is None else str(value) if form == "s" else format(value, form))
    return int(value) if isinstance(value, np.integer) else value


def log_of(name, real=np.float64, form=None, rows=60, faulty=False, seed=0):
    return [printed(row, form) for row in PAIRS[name].program(np.random.default_rng(seed), real, rows, faulty)]
