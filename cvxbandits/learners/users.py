"""Which code in a learner is a user's. `is_ours` says that of one piece, and three questions rest on it.

has_users_arithmetic  Must the checker play its copies one at a time, and prove their steps one at a time?
overridden            Which members has a user replaced, so that our theorems may no longer hold?
is_batch_safe         May the experiments play its runs as one batch? This one takes the user's word.
"""

from __future__ import annotations

from collections.abc import Iterator
from inspect import isfunction
from typing import TYPE_CHECKING, Any

from cvxbandits.schedules import Function, Schedule

if TYPE_CHECKING:
    from cvxbandits.learners.base import Learner

# Members that take no part in play, so a subclass may replace them and keep our theorems.
ONLY_DESCRIBE = frozenset({"name", "batch_safe", "shift_invariant", "hooks", "theorem_covers", "_guarantee"})


def is_ours(code: Any) -> bool:
    """Is this function or class, or the class of this object, the package's?"""
    return str(getattr(code, "__module__", "")).startswith("cvxbandits.")


def has_users_arithmetic(learner: Learner) -> bool:
    """Does any of its arithmetic come from outside the package? That may never have been written for a batch."""
    return not all(is_ours(part) and is_ours(part.estimator) and not stand_ins(part) for part in learner._walk())


def stand_ins(learner: Learner) -> dict[str, Any]:
    """The functions that were set on this learner in place of its methods."""
    return {name: value for name, value in vars(learner).items() if isfunction(getattr(type(learner), name, None))}


def overridden(learner: Learner, since: type) -> set[str]:
    """The members that take part in play, and that a user has replaced after the class `since` was written."""
    kinds = type(learner).__mro__
    names = {name for kind in kinds[: kinds.index(since)] if not is_ours(kind) for name in vars(kind)}
    names |= set(stand_ins(learner))
    return {name for name in names - ONLY_DESCRIBE if hasattr(since, name) and not name.startswith(("__", "_abc"))}


def unchanged(learner: Learner, kind: type) -> dict[str, bool]:
    """The unmet assumption that a user's subclass has kept the members of our class `kind`, or {} if it has."""
    names = ", ".join(sorted(overridden(learner, kind))) if is_ours(kind) else ""
    return {f"{kind.__name__}'s own {names}": False} if names else {}


def is_batch_safe(learner: Learner) -> bool:
    """May it be played as the rows of one batch? Each piece of a user's code in it must declare `batch_safe`."""
    return all(_declares(code) for part in learner._walk() for code in _code_in(part))


def _code_in(part: Learner) -> Iterator[Any]:
    """The learner, and what it calls in play."""
    yield from (part, part.engine, part.estimator, *stand_ins(part).values())
    for value in [*vars(part).values(), *vars(part.estimator).values()]:
        if isinstance(value, Schedule):
            yield value.function if isinstance(value, Function) else value


def _declares(code: Any) -> bool:
    """Does it set `batch_safe` itself, or is it ours? A subclass brings its own code, so it inherits neither."""
    declared = {**vars(type(code)), **getattr(code, "__dict__", {})}
    return bool(declared.get("batch_safe", is_ours(code)))
