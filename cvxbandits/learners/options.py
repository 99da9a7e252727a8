"""The parts that combine with many learners, and which learner has a use for which."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.known import KEYS, Known, checked_value
from cvxbandits.limits import MAX_ROUNDS
from cvxbandits.schedules import Logged, Schedule, number_or_schedule
from cvxbandits.validation import Array, choice, integer, numbers, require

USES = {
    "prior": "prior",
    "mixing": "added exploration",
    "awake": "sleeping arms",
    "hint": "hints",
    "hints": "hints",
    "delay": "delays",
    "advice": "advice",
    "eta": "logged rate",
    "eta per arm": "rate per arm",
    "gamma": "logged γ",
}
ANY_LEARNER = frozenset({"mixing", "awake", "delay"})  # these are added around a learner, whatever its rule
WEIGHTED = ANY_LEARNER | {"prior"}  # for a rule that has weights to start from
STEPPED = WEIGHTED | {"hint", "eta"}  # for one that takes a step of FTRL or of mirror descent
WHY_NOT = {
    "prior": "its rule has no weights to start from",
    "mixing": "it has an exploration of its own",
    "awake": "its rule is not defined with sleeping arms",
    "hint": "its rule has no place for a guess at the losses",
    "delay": "its rule needs each round's feedback before the next",
    "advice": "only exp4 and exp4-p follow experts' advice",
    "eta": "its rule takes no rate from a round",
    "eta per arm": "its step takes one rate for all arms",
    "gamma": "only implicit exploration has a γ that a round could set",
}


def is_distribution(domain: Any) -> bool:
    """Is it a simplex whose every point is a distribution over the arms?"""
    return domain.is_simplex and domain.total == 1 and bool(np.min(domain.lower) >= 0)


def check_use(learner: Any, key: str, known: bool = False) -> None:
    """Raise unless the key has a meaning for this learner. With `known`, it must be known before play."""
    if known and key not in KEYS:
        raise InputError(f"{choice(key, KEYS, 'keyword')}: write it in lower case")
    use, domain = "hint" if key == "hints" else key, learner.domain
    if use not in learner.takes:
        why = WHY_NOT[use]
    elif use in ("prior", "mixing", "awake") and not domain.is_simplex:
        why = f"that needs a simplex, and its domain is a {domain.name}"
    elif use == "awake" and (not is_distribution(domain) or learner.feedback == "semi-bandit"):
        why = "it does not play one arm from a distribution"
    else:
        return
    raise InputError(f"{key.split()[0]}: {learner.name} takes no {USES[key]}, since {why}")


def known_before_play(known: Known, learner: Any) -> dict[str, Any]:
    """What a user says is known before play, as the learner's `_know` takes it."""
    result = {}
    for key, value in known.items():
        if value is not None:
            check_use(learner, key, known=True)
            result[key] = checked_value(key, value, learner.batch, learner.arms, getattr(learner, "experts", 0))
    if np.shape(result.get("eta", 1))[-1:] > (1,):
        check_use(learner, "eta per arm")
    if "hint" in result and learner._hints:
        raise InputError('hint: the learner already has hints="last"; give one or the other')
    return result


def checked_delay(value: Any, learner: Any) -> int:
    if rounds := integer(value, "delay", 0, MAX_ROUNDS):
        check_use(learner, "delay")
    return rounds


def checked_prior(value: Any, learner: Any) -> Array | None:
    """Positive weights, one per arm, divided by their sum."""
    if value is None:
        return None
    check_use(learner, "prior")
    return normalised_prior(value, learner.arms, "arm")


def normalised_prior(value: Any, count: int, what: str) -> Array:
    weights = numbers(value, "prior")
    if weights.shape != (count,):
        raise InputError(f"prior: expected {count} weights, one per {what}, got shape {weights.shape}")
    in_range = (weights >= 1e-100) & (weights <= 1e100)  # so that none underflows when divided by the sum
    require(in_range, weights, "prior", "a positive weight, within 1e±100")
    total = weights.sum()
    return weights if abs(total - 1) < 1e-15 else weights / total  # so that its own record gives it back


def checked_mixing(value: Any, learner: Any) -> float | Schedule | None:
    if value is None:
        return None
    share = number_or_schedule(value, "mixing", most=1)
    if isinstance(share, Logged):
        raise InputError("mixing: expected a number or a schedule; a round cannot give it")
    if share:
        check_use(learner, "mixing")
    return share or None


def checked_hints(value: Any, learner: Any) -> str | None:
    if value is None:
        return None
    check_use(learner, "hints")
    return choice(value, ["last"], "hints")
