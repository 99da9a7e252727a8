"""What a learner tells the checker about itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.validation import Array

LARGEST_SCALE = 1e308  # so that an infinite entry stays as it is


def own_size(learner: Any, name: str, array: Array) -> Array:
    """The array's size. A logarithm also has its number's relative error."""
    return abs(array) + 1 if name.startswith("log_") else abs(array)


def perturbed(learner: Any, name: str, array: Array, noise: Array) -> Array:
    return array + noise * np.fmin(learner.hooks.rounding_scale(learner, name, array), LARGEST_SCALE)


def cannot_resume(learner: Any, point: Array) -> None:
    raise InputError(f"p does not fix the state of {learner.name}")


class Hooks(NamedTuple):
    """What the checker and `identify` need to know of a learner. Most need no change.

    subtracts        its weights are differences, so that a small one has the rounding error of a large one
    scale_free       it plays alike if the losses are scaled, so that the least regret counts in full
    starts_anywhere  programs start it from any point, so a replay starts from the first logged one
    assumed          sentences on what it chose for itself, and another program may choose otherwise
    forms            usual parameters, whose floats `identify` fits; for your own class, by default its float defaults
    rounding_scale   (learner, name, array): the size of the numbers from which that part of the state is worked out
    rounded          (learner, name, array, noise): that part as rounding might leave it, for a relative noise
    resume           (learner, point): take the state in which it plays that point, or raise if that is not fixed
    """

    subtracts: bool = False
    scale_free: bool = False
    starts_anywhere: bool = False
    assumed: tuple[str, ...] = ()
    forms: tuple[dict[str, Any], ...] = ({},)
    rounding_scale: Callable[[Any, str, Array], Array] = own_size
    rounded: Callable[[Any, str, Array, Array], Array] = perturbed
    resume: Callable[[Any, Array], None] = cannot_resume

    def changed(self, **fields: Any) -> "Hooks":
        """These hooks with some replaced, as in `hooks = FollowTheLeader.hooks.changed(subtracts=True)`."""
        return self._replace(**fields)
