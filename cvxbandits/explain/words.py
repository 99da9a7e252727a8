"""A first line in words, and the difference between two learners."""

from typing import Any

from cvxbandits import schedules
from cvxbandits.check.readings import EXPLORATION
from cvxbandits.formats.jsonl import Record
from cvxbandits.learners import Learner
from cvxbandits.learners.base import recorded
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.validation import shown

LETTERS = {"eta": "η", "gamma": "γ", "alpha": "α", "beta": "β", "delta": "δ", "epsilon": "ε"}
NOUNS = ("rule", "regularizer", "domain", "rate", "estimate", "prior", EXPLORATION, *LETTERS.values())
PHRASES = {
    "rewards": "its losses read as rewards",
    "first_arm": "arms counted from 1",
    "hints": "the last losses as hints",
}
ESTIMATES = {
    "full": "the losses themselves",
    "importance-weighted": "ℓ/p",
    "gains": "the gains (1 − ℓ)/p",
    "optimistic-gains": "the gains (1 − ℓ)/p with a bonus",
    "implicit-exploration": "ℓ/(p + γ)",
}


def value_in_words(value: Any, digits: int = 6) -> str:
    """A number, a schedule, a term or a domain, from its record."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    if isinstance(value, dict) and "scale" in value:
        return schedules.in_words(schedules.Rate(**value))
    if isinstance(value, dict) and "name" in value:
        details = [
            f"{key} {value_in_words(x)}" for key, x in value.items() if key != "name" and (key, x) != ("weight", 1)
        ]
        return str(value["name"]) + f" ({', '.join(details)})" * bool(details)
    if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        return " + ".join(map(value_in_words, value))
    if isinstance(value, list) and all(isinstance(entry, float) for entry in value):
        return f"[{', '.join(map(value_in_words, value[:8]))}{', …' * (len(value) > 8)}]"
    return value if isinstance(value, str) else "none" if value is None else shown(value)


def in_words(header: Record) -> str:
    """Such as `exp3-auer` with γ = 0.1."""
    details = [
        PHRASES.get(key) or (key if value is True else f"{LETTERS.get(key, key)} = {value_in_words(value)}")
        for key, value in header.items()
        if key not in ("learner", "arms", "experts")
    ]
    return f"`{header['learner']}`" + f" with {listed(details)}" * bool(details)


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def differences(found: Learner, declared: Learner) -> dict[str, str]:
    """For each trait in which the two differ, a sentence. Learners with rules of their own differ only in those."""
    theirs, ours = _traits(found, 6), _traits(declared, 6)
    if theirs == ours:
        theirs, ours = _traits(found, 14), _traits(declared, 14)
    comparable = theirs["rule"] == ours["rule"] or ("regularizer" in theirs and "regularizer" in ours)
    return {
        trait: (f"Its {trait} is" if trait in NOUNS else f"It has {trait} =")
        + f" {theirs.get(trait, 'none')}, where {ours.get(trait, 'none')} was declared."
        for trait in (theirs | ours if comparable else ["rule"])
        if theirs.get(trait) != ours.get(trait)
    }


def _traits(learner: Learner, digits: int) -> dict[str, str]:
    """A learner that only fills in a template is described by its parts, so that its name does not matter."""
    traits = {LETTERS.get(key, key): value for key, value in learner.parameters.items()}
    traits = {
        key: value for key, value in traits.items() if key not in ("arms", "horizon", "segments", "distinct", "graph")
    }
    template = next((kind for kind in (FollowTheLeader, MirrorDescent) if isinstance(learner, kind)), None)
    if template and isinstance(learner, FollowTheLeader | MirrorDescent) and _only_fills(learner, template):
        estimator, share = learner.estimator, (learner.current_exploration() or [None])[0]
        traits = {
            key: value
            for key, value in traits.items()
            if key in ("prior", "hints", "fixed", "share", "variant", "baseline")
        } | {
            "rule": "FTRL" if template is FollowTheLeader else "mirror descent",
            "regularizer": learner.regularizer,
            "domain": learner.domain,
            "rate": learner.eta,
            "estimate": ESTIMATES.get(estimator.name, estimator.name),
            EXPLORATION: learner.parameters.get("mixing", share),
            "γ": getattr(estimator, "gamma", None),
        }
    traits.setdefault("rule", f"that of `{learner.name}`")
    return {key: _described(value, digits) for key, value in traits.items() if value is not None}


def _only_fills(learner: Learner, template: type) -> bool:
    own_rule = any(
        getattr(type(learner), name) is not getattr(template, name) for name in ("scaled_regularizer", "distribution")
    )
    return (
        not own_rule
        and "eta" in learner.parameters
        and type(learner).__name__ not in ("PastPosteriors", "FixedShareSecondOrder")
    )


def _described(value: Any, digits: int) -> str:
    try:
        return value_in_words(recorded(value), digits)
    except ValueError:  # Python code
        return "the user's own"
