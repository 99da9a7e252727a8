"""Programs in mixed styles, right and wrong, with their logs as people print them. Nothing comes from the package."""

import numpy as np

PRINTERS = {
    "repr": float,
    "shortest": lambda x: float(str(x)),
    **{
        form: lambda x, form=form: float(form % x)
        for form in ["%g", "%f", "%.2f", "%.3f", "%.4f", "%.8f", "%.10g", "%.4g"]
    },
}
LEARNERS = ["hedge", "exp3", "exp3-auer", "exp3-ix", "tsallis-inf", "log-barrier-omd", "fixed-share", "omd"]
RATE = {"learning-rate"}
FAULTS = {  # each with the names that would be true of it
    "rate": RATE,
    "slightly": RATE,
    "clock": {"clock"},
    "power": {"rate-schedule"},
    "sign": {"rewards"},
    "frozen": set(),
    "late": set(),
    "lost": set(),
    "twice": set(),
    "restart": set(),
    "discount": set(),
    "cap": {"clipped-importance-weight"},
    "floor": {"clipped-importance-weight"},
    "unweighted": {"missing-importance-weight"},
    "epsilon": {"mixing"},
    "squared": set(),
}


def root_of(gaps, power, real, tolerance):
    """p = (gaps + x)^(−power) with the sum 1, by Newton's method, to a tolerance that the manual accepts."""
    x, tolerance = real(1), 1e-6 if real is np.float32 else tolerance
    for _ in range(200):
        p = (gaps + x) ** -power
        if abs(p.sum() - 1) < tolerance:
            break
        x = x + (p.sum() - 1) / (power * (p / (gaps + x)).sum())
    return p


def run(name, fault, seed, real=np.float64, rounds=None):
    """The first line that the program should match, and its rounds in its own arithmetic."""
    rng = np.random.default_rng(seed)
    arms, rounds = int(rng.choice([2, 3, 4, 8, 20])), rounds or int(rng.choice([30, 100, 300]))
    bandit, falls = name not in ("hedge", "fixed-share", "omd"), name == "tsallis-inf" or rng.random() < 0.4
    scale = round(float(rng.uniform(0.3, 1) * (2 if name == "tsallis-inf" else 0.2 if bandit else 0.6)), 3)
    falls = falls or fault in ("clock", "power")
    header = {"learner": name, "arms": arms, "eta": {"scale": scale, "power": -0.5} if falls else scale}
    header |= {"exp3-auer": {"gamma": 0.1}, "exp3-ix": {"gamma": 0.02}, "fixed-share": {"share": 0.02}}.get(name, {})
    header |= {"regularizer": [{"name": "euclidean"}]} if name == "omd" else {}
    factor = {"rate": rng.choice([0.5, 1.5, 2, 3]), "slightly": 1 + 10 ** rng.uniform(-7, -2)}.get(fault, 1)
    style, when, tolerance = rng.integers(3), rng.integers(3, rounds - 5), 10 ** rng.uniform(-14, -10)
    means, kind, normalises = rng.uniform(0.2, 0.8, arms), rng.integers(4), rng.random() < 0.5
    total, u = np.zeros(arms, real), np.full(arms, 1 / arms, real)
    held, records = total, []
    for t in range(1, rounds + 1):
        eta = real(factor * scale * (t + (fault == "clock")) ** ((-0.45 if fault == "power" else -0.5) * falls))
        if name == "tsallis-inf":
            p = root_of(eta * (total - total.min()) / 2, 2, real, tolerance)
            p = p / p.sum() if normalises else p
        elif name in ("log-barrier-omd", "fixed-share", "omd"):
            p = u
        elif style == 0:
            p = np.exp(-eta * total - np.logaddexp.reduce(-eta * total))
        else:
            p = np.exp(-eta * (total - total.min()))
            p = p / p.sum() if style == 1 else p * (1 / p.sum())
        share = 0.1 * (name == "exp3-auer") + 0.03 * (fault == "epsilon")
        p = real(1 - share) * p + real(share / arms)
        draw = rng.random(arms)
        losses = [draw * means, 1.0 * (draw < means), (draw * means).round(2), (0.5 * draw + means / 2)][kind]
        arm = int(rng.choice(arms, p=(w := p.astype(float)) / w.sum()))
        records.append({"p": p} | ({"arm": arm, "loss": losses[arm]} if bandit else {"losses": losses}))
        update = (losses**2 if fault == "squared" else losses).astype(real)
        if bandit:
            chance = {"floor": max(p[arm], real(0.9 / arms)), "unweighted": real(1)}.get(fault, p[arm])
            chance = chance + real(0.02 * (name == "exp3-ix" and fault != "unweighted"))
            update = (np.arange(arms) == arm) * (update[arm] - (name == "exp3-auer")) / chance
        if fault == "late":
            update, held = held, update
        if fault == "restart" and t == when:
            total, u = 0 * total, np.full(arms, 1 / arms, real)
        update = np.clip(update, -0.4 * arms**bandit, 0.4 * arms**bandit) if fault == "cap" else update
        times = {"sign": -1, "frozen": 0, "lost": t != when, "twice": 1 + (t == when)}.get(fault, 1)
        update = (update * times).astype(real)
        total = real(0.95 if fault == "discount" else 1) * total + update
        if name == "log-barrier-omd":
            gaps = 1 / u + eta * update
            u = root_of(gaps - gaps.min(), 1, real, tolerance)
            u = u / u.sum() if normalises else u
        elif name == "fixed-share":
            u = u * np.exp(-eta * update)
            u = real(0.98) * u / u.sum() + real(0.02 / arms)
        elif name == "omd":
            v = u - eta * update
            u = np.maximum(v - ((np.sort(v)[::-1].cumsum() - 1) / np.arange(1, arms + 1, dtype=real)).max(), 0)
    return header, records


def printed(records, for_p, for_losses="repr"):
    def written(key, value):
        write = int if key == "arm" else PRINTERS[for_p if key == "p" else for_losses]
        return [write(x) for x in value] if np.ndim(value) else write(value)

    return [{key: written(key, value) for key, value in record.items()} for record in records]


def case(seed, rounds=None):
    """A random program: its fault or None, its first line, its rounds before printing, and its log."""
    rng = np.random.default_rng([seed, 1])
    fault = rng.choice(list(FAULTS)) if seed % 2 else None
    header, records = run(rng.choice(LEARNERS), fault, seed, np.float32 if rng.random() < 0.3 else np.float64, rounds)
    for_p = rng.choice(list(PRINTERS))
    return fault, header, records, printed(records, for_p, rng.choice(["repr", "repr", for_p, "%.4f"]))
