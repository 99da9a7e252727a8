"""Learners by name."""

import copy
import inspect
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import NAMED, Learner
from cvxbandits.learners.foreign import Foreign
from cvxbandits.learners.separately import Separately, batch_of
from cvxbandits.learners.users import is_ours
from cvxbandits.validation import arguments_of, choice, keys, shown

LEARNERS: dict[str, type[Learner]] = {}  # filled by the package, which imports every learner
RECORDED_OPTIONS = ("horizon", "prior", "mixing", "hints")
OPTIONS = (*RECORDED_OPTIONS, "engine", "seed", "batch")


def users_learners() -> dict[str, type[Learner]]:
    """The classes with a name of their own that the user has defined."""
    return {name: kind for name, kind in NAMED.items() if not is_ours(kind)}


def learner_named(name: Any) -> type[Learner]:
    """The class with this name, among those that are already defined. A subclass of `Learner` stands for itself."""
    if isinstance(name, type) and issubclass(name, Learner):
        return name
    if isinstance(name, str) and ":" in name:
        raise InputError(f"learner: a file cannot name code such as {shown(name)}; give it with --learner")
    if isinstance(name, str) and (kind := NAMED.get(name)) and not is_ours(kind):
        return kind
    return LEARNERS[choice(name.replace("_", "-") if isinstance(name, str) else name, LEARNERS, "learner")]


def learner(name: str | type[Learner], /, arms: int | None = None, **parameters: Any) -> Learner:
    """Make the learner of this name, with its own parameters and those that every `Learner` takes.

    With a networkx `graph`, `arms` may be left out.

    >>> learner("tsallis-inf", arms=4, engine="fast", seed=0).probabilities()
    array([0.25, 0.25, 0.25, 0.25])
    """
    kind = learner_named(name)
    required, optional = arguments_of(kind)
    if arms is None and hasattr(parameters.get("graph"), "number_of_nodes"):
        arms = len(parameters["graph"])
    given = parameters if arms is None else {"arms": arms, **parameters}
    options = OPTIONS if _takes_options(kind) else ()
    return kind(**keys(given, required, [*optional, *options]))


@lru_cache(maxsize=256)
def _takes_options(kind: type[Learner]) -> bool:
    """Has its constructor `**options`? A user's class need not pass them on."""
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(kind).parameters.values())


def learner_from_record(record: Mapping[str, Any], **options: Any) -> Learner:
    """The learner that a trace's first line describes. Its name is under "learner" or "name"."""
    fields = dict(record)
    name = fields.pop("learner", None) or fields.pop("name", None)
    if name is None:
        raise InputError("learner: missing")
    required, optional = arguments_of(learner_named(name))
    keys(fields | dict.fromkeys(options.keys() & {"arms", "horizon"}), required, [*optional, *RECORDED_OPTIONS])
    return learner(name, **(options | fields))


def _as_record(part: Any) -> dict[str, Any] | None:
    """The record of a part that is given by one, by a name or by one of our classes, and otherwise None."""
    part = next((name for name, kind in LEARNERS.items() if kind is part), part)
    if isinstance(part, str):
        return {"name": part}
    return dict(part) if isinstance(part, Mapping) else None


def _fits(kind: type[Learner], key: str, value: Any) -> bool:
    if value is None or key not in {"horizon", *arguments_of(kind)[1]}:
        return False
    return not np.ndim(value) or kind.name == "hedge-multi-rate"  # only it takes a list of rates


def gets_rate(choice: Any, eta: Any) -> bool:
    """Does `sublearner` give this part the suggested rate?"""
    record = _as_record(choice)
    if record is None or "eta" in map(str.lower, record):
        return False
    return _fits(learner_named(record.get("learner", record.get("name"))), "eta", eta)


def sublearner(
    choice: Any,
    owner: Learner,
    arms: int,
    copies: tuple[int, ...],
    feedback: str,
    suggested: Mapping[str, Any],
) -> Learner:
    """A part of `owner`, on its engine, with the batch (*owner.batch, *copies).

    `choice` is a name or a record, to which the `suggested` parameters are added where they fit; one of
    our learners or classes; a user's object, which is copied; or a function that makes one from the
    number of arms.
    """
    batch = owner.batch + copies
    if (record := _as_record(choice)) is not None:
        kind = learner_named(record.get("learner", record.get("name")))
        fitting = {key: value for key, value in suggested.items() if _fits(kind, key, value)}
        part = learner_from_record({"arms": arms} | fitting | record, engine=owner.engine)
    else:
        made = callable(choice) and (isinstance(choice, type) or not hasattr(choice, "update"))
        part = choice(arms) if made else choice
        if not isinstance(part, Learner):
            make = (lambda: choice(arms)) if made else (lambda: copy.deepcopy(choice))
            return Separately(lambda: Foreign(make(), arms, feedback, engine=owner.engine), batch)
    if part.feedback != feedback or "advice" in part.takes or part.arms != arms or part.batch:
        wanted = (
            f"{'full-information' if feedback == 'full' else feedback} learner with {arms} arms and no batch or advice"
        )
        raise InputError(f"expected a {wanted}, got {shown(part)}")
    return batch_of(part, *batch, engine=owner.engine)
