"""What a learner is made of, in words that do not depend on its name."""

from typing import Any

from cvxbandits import schedules
from cvxbandits.learners.base import Learner, recorded
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.validation import shown

EXPLORATION = "share of exploration"  # the name of a trait in `Account.differences`
LETTERS = {"eta": "η", "gamma": "γ", "alpha": "α", "beta": "β", "delta": "δ", "epsilon": "ε"}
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


def traits_of(learner: Learner, digits: int, rewards: bool) -> dict[str, str]:
    """A learner that only fills in a template is described by its parts, so that its name does not matter.

    With `rewards`, it is given rewards in place of losses.
    """
    traits = {LETTERS.get(key, key): value for key, value in learner.parameters.items()}
    traits = {
        key: value for key, value in traits.items() if key not in ("arms", "horizon", "segments", "distinct", "graph")
    }
    template = next((kind for kind in (FollowTheLeader, MirrorDescent) if isinstance(learner, kind)), None)
    if template and isinstance(learner, FollowTheLeader | MirrorDescent) and _only_fills(learner, template):
        estimator, share = learner.estimator, (learner.current_exploration() or [None])[0]
        # A learner of any losses reads a reward r as −r, which is the loss 1 − r less a baseline of 1.
        baseline = getattr(estimator, "baseline", 0) + (
            rewards and estimator.feedback != "full" and not sum(learner.loss_range)
        )
        estimate = "gains" if (estimator.name, baseline) == ("importance-weighted", 1) else estimator.name
        traits = {
            key: value for key, value in traits.items() if key in ("prior", "hints", "fixed", "share", "variant")
        } | {
            "rule": "FTRL" if template is FollowTheLeader else "mirror descent",
            "regularizer": learner.regularizer,
            "domain": learner.domain,
            "rate": learner.eta,
            "estimate": ESTIMATES.get(estimate, estimate),
            "baseline": baseline if baseline and estimate != "gains" else None,
            EXPLORATION: learner.parameters.get("mixing", share),
            "γ": getattr(estimator, "gamma", None),
        }
    traits.setdefault("rule", f"that of `{learner.name}`")
    return {key: _described(value, digits) for key, value in traits.items() if value is not None}


def _only_fills(learner: FollowTheLeader | MirrorDescent, template: type[Learner]) -> bool:
    """Has it no rule of its own? What follows a mirror step counts as a part if it has a `share`."""
    own = ["scaled_regularizer", "distribution", *["shared"] * ("share" not in learner.parameters)]
    same = all(getattr(type(learner), name, None) is getattr(template, name, None) for name in own)
    return same and "eta" in learner.parameters and learner.state == template.state


def _described(value: Any, digits: int) -> str:
    try:
        return value_in_words(recorded(value), digits)
    except ValueError:  # Python code
        return "the user's own"
