"""What a learner is made of, in words that do not depend on its name."""

from typing import Any

from cvxbandits import schedules
from cvxbandits.learners.base import Learner, recorded
from cvxbandits.learners.templates import FollowTheLeader, MirrorDescent
from cvxbandits.validation import shown

EXPLORATION = "share of exploration"  # the name of a trait in `Account.differences`
MOST_LISTED = 8  # numbers, which fit on a line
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
        return f"{value['name']} ({', '.join(details)})" if details else str(value["name"])
    if isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value):
        return " + ".join(map(value_in_words, value))
    if isinstance(value, list) and all(isinstance(entry, float) for entry in value):
        more = ", …" if len(value) > MOST_LISTED else ""
        return f"[{', '.join(map(value_in_words, value[:MOST_LISTED]))}{more}]"
    if value is None:
        return "none"
    return value if isinstance(value, str) else shown(value)


def traits_of(learner: Learner, digits: int, rewards: bool) -> dict[str, str]:
    """The learner's traits in words. One that only fills in a template is described by its parts, and not by its name.

    With `rewards`, it is given rewards in place of losses.
    """
    left_out = ("arms", "horizon", "segments", "distinct", "graph")
    traits = {LETTERS.get(key, key): value for key, value in learner.parameters.items() if key not in left_out}
    if isinstance(learner, FollowTheLeader | MirrorDescent) and _only_fills(learner):
        kept = ("prior", "hints", "fixed", "share", "variant")
        traits = {key: value for key, value in traits.items() if key in kept} | _parts_of(learner, rewards)
    traits.setdefault("rule", f"that of `{learner.name}`")
    return {key: _described(value, digits) for key, value in traits.items() if value is not None}


def _parts_of(learner: FollowTheLeader | MirrorDescent, rewards: bool) -> dict[str, Any]:
    """What the learner has filled its template with."""
    estimator, exploration = learner.estimator, learner.current_exploration()
    baseline = getattr(estimator, "baseline", 0)
    if rewards and estimator.feedback != "full" and sum(learner.loss_range) == 0:
        baseline += 1  # a learner of signed losses reads a reward r as −r, which is the loss 1 − r less 1
    estimate = "gains" if (estimator.name, baseline) == ("importance-weighted", 1) else estimator.name
    return {
        "rule": "FTRL" if isinstance(learner, FollowTheLeader) else "mirror descent",
        "regularizer": learner.regularizer,
        "domain": learner.domain,
        "rate": learner.eta,
        "estimate": ESTIMATES.get(estimate, estimate),
        "baseline": baseline if baseline and estimate != "gains" else None,
        EXPLORATION: learner.parameters.get("mixing", exploration[0] if exploration else None),
        "γ": getattr(estimator, "gamma", None),
    }


def _only_fills(learner: FollowTheLeader | MirrorDescent) -> bool:
    """Has it no rule of its own? What follows a mirror step counts as a part if it has a `share`."""
    template = FollowTheLeader if isinstance(learner, FollowTheLeader) else MirrorDescent
    own = ["scaled_regularizer", "distribution"]
    if "share" not in learner.parameters:
        own.append("shared")
    same = all(getattr(type(learner), name, None) is getattr(template, name, None) for name in own)
    return same and "eta" in learner.parameters and learner.state == template.state


def _described(value: Any, digits: int) -> str:
    try:
        return value_in_words(recorded(value), digits)
    except ValueError:  # Python code
        return "the user's own"
