"""What a round teaches a learner, and the checks on what a user passes for it."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.fast.arithmetic import kernel
from cvxbandits.learners.estimators import Estimator
from cvxbandits.validation import Array, integer, numbers, require, shown, unmasked, untensored

ENTRY_ROUNDING, RECORDED_SUM_ROUNDING = 1e-4, 1e-3  # probabilities may come from a log with four decimals
CALLS = {
    "full": "losses=…",
    "bandit": "arm=…, loss=…",
    "graph": "arm=…, losses=…",
    "semi-bandit": "arm=[…], losses=…",
}


class Feedback(NamedTuple):
    """One round's losses or their estimate, as `learn` takes them, however late they arrive.

    `p` is the distribution of that round before any arm was put to sleep, and `known` what was known before it.
    `regrets` is given only if some arm slept.
    """

    losses: Array
    p: Array
    known: Mapping[str, Any]
    regrets: Array | None = None

    def mapped(self, function: Callable[[Array], Array]) -> "Feedback":
        regrets = None if self.regrets is None else function(self.regrets)
        return Feedback(function(self.losses), function(self.p), mapped(self.known, function), regrets)


def mapped(known: Mapping[str, Any], function: Callable[[Array], Array]) -> dict[str, Any]:
    return {key: function(value) if isinstance(value, np.ndarray) else value for key, value in known.items()}


@kernel
def all_within(values: Array, low: float, high: float) -> bool:
    count = 0
    for value in values.flat:
        count += (low <= value) & (value <= high)
    return count == values.size


def checked_feedback(
    estimator: Estimator,
    shape: tuple[int, ...],
    loss_range: tuple[float, float],
    losses: Any,
    arm: Any,
    loss: Any,
    awake: Array | None = None,
) -> tuple[Any, Any]:
    """The losses seen and the arm, as arrays for distributions of this shape. What is not seen becomes 0.

    The two usual calls already have that form, and converting them would double the time of a round.
    """
    kind, (low, high) = estimator.feedback, loss_range
    if kind == "bandit" and losses is None and awake is None:
        plain_numbers = type(arm) is int and isinstance(loss, float) and len(shape) == 1
        if plain_numbers and 0 <= arm < shape[0] and low <= loss <= high:
            return float(loss), arm
    elif kind == "full" and arm is None and loss is None:
        plain_array = type(losses) is np.ndarray and (losses.dtype, losses.shape) == (float, shape)
        if plain_array and all_within(copied := losses.copy(), low, high):
            return copied, None
    _check_keywords(kind, losses, arm, loss)
    losses, arm = untensored(losses), untensored(arm)
    if arm is not None:
        arm = _sets(arm, shape) if kind == "semi-bandit" else _arms(arm, shape[:-1], shape[-1])
    if kind == "bandit":
        field, values = "loss", shaped(numbers(loss, "loss", finite=False), shape[:-1], "loss", 0)
    else:
        field, values = "losses", _seen_losses(losses, shape, estimator.seen(arm), awake)
    if not low <= values.min() <= values.max() <= high:
        wording = f"a loss from {low:g} to {high:g}" if high < 1e300 else "a finite loss"
        require((values >= low) & (values <= high), values, field, wording)
    return (values if values.ndim else float(values)), arm


def _check_keywords(kind: str, losses: Any, arm: Any, loss: Any) -> None:
    wanted, unwanted = (loss, losses) if kind == "bandit" else (losses, loss)
    if wanted is None or unwanted is not None or (arm is None and kind != "full"):
        name = "full information" if kind == "full" else f"{kind} feedback"
        raise InputError(f"this learner takes {name}: give it {CALLS[kind]}")


def _seen_losses(losses: Any, shape: tuple[int, ...], seen: Array | None, awake: Array | None) -> Array:
    """The losses, with 0 for each None or NaN. Those may stand only for an arm that is not seen, or that sleeps."""
    if seen is None and awake is None:
        return shaped(numbers(losses, "losses", finite=False), shape, "losses", 1)
    if not (isinstance(losses, np.ndarray) and losses.dtype != object):
        losses = np.array(unmasked(losses, "losses"), dtype=object)
        losses = np.where(np.equal(losses, None), np.nan, losses)  # type: ignore[call-overload]
    values = shaped(numbers(losses, "losses", finite=False), shape, "losses", 1)
    needed = (True if seen is None else seen) & (True if awake is None else awake > 0)
    wanted = "the loss of an arm that is awake" if seen is None else "the loss that the played arm shows"
    require(~(needed & np.isnan(values)), values, "losses", wanted)
    return np.where(np.isnan(values), 0.0, values)


def check_chance(estimator: Estimator, losses: Any, arm: Any, p: Array, t: int, least: float) -> None:
    """Refuse feedback whose estimate would be too large to keep."""
    with np.errstate(over="ignore"):
        if not np.abs(estimator.estimate(losses, arm, p, t)).max() <= 1 / least:
            raise InputError(
                f"arm: the loss, divided by its chance of being seen, is above {1 / least:g}; "
                "the arm cannot have been drawn from these probabilities"
            )


def checked_probabilities(probabilities: Any, shape: tuple[int, ...], of_sets: bool) -> Array:
    """The recorded probabilities of a draw, as an array. The chances of being in a set need not add up to 1."""
    p = shaped(numbers(probabilities, "probabilities"), shape, "probabilities", 1)
    require((p >= 0) & (p <= 1 + ENTRY_ROUNDING), p, "probabilities", "a probability")
    sums = p.sum(axis=-1)
    require((abs(sums - 1) < RECORDED_SUM_ROUNDING) | of_sets, sums, "the sum of the probabilities", "1")
    return p


def _arms(arm: Any, batch: tuple[int, ...], arms: int) -> Any:
    if not batch:
        return integer(arm[()] if isinstance(arm, np.ndarray) else arm, "arm", 0, arms - 1)
    values = shaped(numbers(arm, "arm"), batch, "arm", 0)
    require((values >= 0) & (values < arms) & (values % 1 == 0), values, "arm", f"an arm from 0 to {arms - 1}")
    return values.astype(int)


def _sets(arm: Any, shape: tuple[int, ...]) -> Array:
    """True for each arm that was played, from a list of the arms or from such booleans."""
    if isinstance(arm, np.ndarray) and arm.dtype == bool:
        return shaped(unmasked(arm, "arm").copy(), shape, "arm", 1)
    if not isinstance(arm, list | tuple | set | frozenset | range) and np.ndim(arm) != 1:
        raise InputError(f"arm: expected the list of the arms that were played, got {shown(arm)}")
    members = [integer(member, "arm", 0, shape[-1] - 1) for member in arm]
    if len(set(members)) < len(members):
        raise InputError(f"arm: expected a list of different arms, got {shown(members)}")
    chosen = np.zeros(shape, dtype=bool)
    chosen[..., members] = True
    return chosen


def shaped(values: Array, shape: tuple[int, ...], field: str, axes: int) -> Array:
    """The values in this shape, whose last `axes` axes are one row's. What is given for one row serves them all."""
    if values.shape == shape:
        return values
    if values.shape == shape[len(shape) - axes :]:
        return np.broadcast_to(values, shape).copy()
    wanted = "one number" if not shape else f"{shape[0]} numbers" if len(shape) == 1 else f"shape {shape}"
    raise InputError(f"{field}: expected {wanted}, got {'one number' if not values.ndim else f'shape {values.shape}'}")
