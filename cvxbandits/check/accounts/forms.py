"""The learners whose rule cannot be read backwards, as first lines whose decimal numbers are still to be fitted."""

from collections.abc import Iterator

import numpy as np

from cvxbandits.check.accounts.headers import without
from cvxbandits.formats.jsonl import Record
from cvxbandits.validation import Array

SCHEDULE = {"scale": 0.3, "power": -0.25}  # between a constant rate and 1/√t
SQUARES, LAST, EVERYWHERE = [{"name": "euclidean"}], {"hints": "last"}, {"name": "box", "lower": None, "upper": None}
GRADIENT_METHODS: list[Record] = [
    {"learner": "omd", "regularizer": SQUARES, "eta": SCHEDULE},
    {"learner": "omd", "regularizer": SQUARES, "eta": SCHEDULE} | LAST,
    {"learner": "ftrl", "regularizer": SQUARES, "eta": SCHEDULE},
    {"learner": "adagrad", "eta": 0.3, "delta": 0.1},
    {"learner": "adagrad", "eta": 0.3, "initial": 0.1},
    {"learner": "online-newton-step", "beta": 1.0, "epsilon": 1.0},
]
FORMS: dict[str, list[Record]] = {  # a horizon of 0 stands for the number of rounds
    "full": [
        *({"learner": name} for name in ["adahedge", "adanormalhedge", "adanormalhedge-tv", "squint", "iprod", "boa"]),
        *({"learner": name} | form for name in ["ml-poly", "adapt-ml-prod"] for form in [{}, {"variant": "opera"}]),
        *({"learner": "regret-matching"} | plus | hints for plus in [{}, {"plus": True}] for hints in [{}, LAST]),
        *(
            {"learner": name, "horizon": 0}
            for name in ["iprod", "past-posteriors-doubling", "long-term-memory-adaptive"]
        ),
        {"learner": "hedge", "eta": SCHEDULE},
        {"learner": "omd", "eta": SCHEDULE},
        *({"learner": "prod", "eta": eta} | form for eta in (0.3, SCHEDULE) for form in [{}, {"variant": "losses"}]),
        {"learner": "fixed-share", "eta": 0.3, "share": 0.05},
        {"learner": "past-posteriors", "eta": 0.3, "share": 0.05},
        {"learner": "hedge-second-order", "eta": 0.1},
        {"learner": "hedge-multi-rate", "eta": 0.1},
        {"learner": "fixed-share-second-order", "eta": 0.1, "horizon": 0},
        {"learner": "long-term-memory", "eta": 0.1, "horizon": 0},
        *(form | {"domain": {"name": "simplex"}} for form in GRADIENT_METHODS),
    ],
    "bandit": [
        {"learner": "tsallis-inf"},
        {"learner": "delayed-tsallis"},
        {"learner": "exp3-plus-plus"},
        {"learner": "exp3", "eta": SCHEDULE},
        {"learner": "exp3", "eta": SCHEDULE, "mixing": 0.1},
        {"learner": "exp3", "eta": SCHEDULE, "mixing": {"scale": 1.0, "power": -0.5}},
        {"learner": "exp3-auer", "eta": 0.05, "gamma": 0.1},
        {"learner": "exp3-ix", "eta": SCHEDULE, "gamma": 0.05},
        {"learner": "exp3-ix", "eta": SCHEDULE, "gamma": SCHEDULE},
        {"learner": "tsallis-inf", "eta": SCHEDULE},
        {"learner": "tsallis-inf", "eta": {"scale": 1.0, "power": -0.5}, "estimator": "reduced-variance"},
        {"learner": "log-barrier-omd", "eta": SCHEDULE},
        {"learner": "exp3-s", "gamma": 0.1, "share": 0.01},
        {"learner": "exp3-p", "gamma": 0.1, "alpha": 4.0, "horizon": 0},
        {"learner": "exp3-plus-plus", "c": 0.05},
        {"learner": "corral", "eta": 0.3, "horizon": 0},
        {"learner": "exp4", "gamma": 0.1},
        {"learner": "exp4-p", "delta": 0.05, "horizon": 0},
    ],
    "graph": [
        {"learner": "tsallis-shannon", "horizon": 0},
        {"learner": "tsallis-shannon", "eta": SCHEDULE, "horizon": 0},
        {"learner": "tsallis-shannon", "eta": SCHEDULE, "alpha": 100.0, "beta": 9.0, "gamma": 0},
        {"learner": "exp3-set", "eta": SCHEDULE},
        {"learner": "exp3-g", "eta": 0.1, "gamma": 0.1},
    ],
    "semi-bandit": [
        {"learner": "ftrl", "eta": SCHEDULE, "estimator": "semi-bandit"},
        {"learner": "semi-bandit-hybrid", "gamma": 1.0},
    ],
}
PROXIMAL: Record = {"learner": "ftrl-proximal", "alpha": 0.3, "beta": 1.0}
READ_BACKWARDS = frozenset(  # on plain rounds, `backwards` finds these without a replay
    ["hedge", "omd", "fixed-share", "exp3", "exp3-auer", "exp3-ix", "tsallis-inf", "log-barrier-omd", "exp3-set"]
)


def forms(feedback: str, domain: Record | None, rounds: int) -> Iterator[Record]:
    """`domain` is None for the distributions."""
    if domain is None or domain["name"] == "simplex":
        listed = FORMS[feedback]
    else:
        listed = GRADIENT_METHODS + [PROXIMAL | more for more in [{}, {"l1": 0.3}, {"l1": 0.3, "initial": 0.1}]]
    for form in listed:
        if form["learner"] == "semi-bandit-hybrid":
            form = form | {"size": (domain or {}).get("total", 1)}
        elif domain is not None and form["learner"] != "ftrl-proximal":
            form = form | {"domain": domain}
        yield form | {"horizon": rounds} if "horizon" in form else form


def near_forms(header: Record, p: Array, noise: float, rewards: bool) -> Iterator[Record]:
    """Changes of a first line that a fit cannot find: the clock, a floor that p shows, and perhaps `rewards`."""
    if isinstance(eta := header.get("eta"), dict):
        yield from (header | {"eta": eta | {"shift": eta.get("shift", 0) + shift}} for shift in (1, -1))
    if header["learner"] == "tsallis-shannon" and _met(-p.ravel(), noise) is not None:
        yield from (each | {"gamma": float(p.min())} for each in (header, without(header, "alpha")))
    if rewards:
        yield without(header, "rewards") if "rewards" in header else header | {"rewards": True}


def domain_of(p: Array, noise: float) -> Record | None:
    """The plainest domain that holds the points, or None for the distributions."""
    p = p[np.isfinite(p).all(axis=1)]
    if not len(p):
        return None
    total = round(float(np.median(p.sum(axis=1))))
    if total >= 1 and np.median(abs(p.sum(axis=1) - total)) < 0.01 and np.median(p.min(axis=1)) >= 0:
        return None if total == 1 else {"name": "simplex", "upper": 1, "total": total}
    p = p[1:] if len(p) > 1 else p  # every entry starts at 0, which is no bound
    upper, lower = _met(p.ravel(), noise), _met(-p.ravel(), noise)
    if upper is None and lower is None and (radius := _met(np.linalg.norm(p, axis=1), noise)):
        return {"name": "ball", "radius": radius}
    return EVERYWHERE | {"lower": None if lower is None else 0.0 - lower, "upper": upper}


def _met(values: Array, noise: float) -> float | None:
    """The largest value, if it is met twice and so may be a bound."""
    top = float(values.max())
    return top if np.count_nonzero(values >= top - noise * abs(top)) > 1 else None
