"""Check the feedback that a user passes to a learner."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.estimators import Estimator, Observed
from cvxbandits.solvers.fast.arithmetic import kernel
from cvxbandits.validation import Array, integer, numbers, require

CALLS = {"full": "losses=…", "bandit": "arm=…, loss=…", "graph": "arm=…, losses=…"}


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
) -> tuple[Any, Any]:
    """The losses seen and the arm, as arrays for distributions of this shape. What is not seen becomes 0."""
    kind, batch = estimator.feedback, shape[:-1]
    wanted, unwanted = (loss, losses) if kind == "bandit" else (losses, loss)
    if wanted is None or unwanted is not None or (arm is None and kind != "full"):
        name = "full information" if kind == "full" else f"{kind} feedback"
        raise InputError(f"this learner takes {name}: give it {CALLS[kind]}")
    if arm is not None:
        arm = _arms(arm, batch, shape[-1])
    field, seen = "loss" if kind == "bandit" else "losses", None
    if isinstance(estimator, Observed):
        seen = estimator.seen(arm)
        if not (isinstance(wanted, np.ndarray) and wanted.dtype != object):
            wanted = np.array(wanted, dtype=object)
            wanted = np.where(np.equal(wanted, None), np.nan, wanted)  # type: ignore[call-overload]
    values = _shaped(numbers(wanted, field, finite=False), batch if kind == "bandit" else shape, field)
    if seen is not None:
        require(~(seen & np.isnan(values)), values, field, "the loss that the played arm shows")
        values = np.where(np.isnan(values), 0.0, values)
    low, high = loss_range
    if not low <= values.min() <= values.max() <= high:
        wording = f"a loss from {low:g} to {high:g}" if high < 1e300 else "a finite loss"
        require((values >= low) & (values <= high), values, field, wording)
    return (values if values.ndim else float(values)), arm


def check_chance(estimator: Estimator, losses: Any, arm: Any, p: Array, t: int, least: float) -> None:
    """Refuse feedback whose estimate would be too large to keep."""
    with np.errstate(over="ignore"):
        if not np.abs(estimator.estimate(losses, arm, p, t)).max() <= 1 / least:
            raise InputError(
                f"arm: the loss, divided by its chance of being seen, is above {1 / least:g}; "
                "the arm cannot have been drawn from these probabilities"
            )


def checked_probabilities(probabilities: Any, shape: tuple[int, ...]) -> Array:
    p = _shaped(numbers(probabilities, "probabilities"), shape, "probabilities")
    require((p >= 0) & (p <= 1 + 1e-4), p, "probabilities", "a probability")
    require(abs(p.sum(axis=-1) - 1) < 1e-3, p.sum(axis=-1), "the sum of the probabilities", "1")
    return p


def _arms(arm: Any, batch: tuple[int, ...], arms: int) -> Any:
    if not batch:
        return integer(arm[()] if isinstance(arm, np.ndarray) else arm, "arm", 0, arms - 1)
    values = _shaped(numbers(arm, "arm"), batch, "arm")
    require((values >= 0) & (values < arms) & (values % 1 == 0), values, "arm", f"an arm from 0 to {arms - 1}")
    return values.astype(int)


def _shaped(values: Array, shape: tuple[int, ...], field: str) -> Array:
    """In a batch, what is given for one row serves all."""
    if values.shape == shape:
        return values
    if values.shape == (() if field in ("arm", "loss") else shape[-1:]):
        return np.broadcast_to(values, shape).copy()
    wanted = "one number" if not shape else f"{shape[0]} numbers" if len(shape) == 1 else f"shape {shape}"
    raise InputError(f"{field}: expected {wanted}, got {'one number' if not values.ndim else f'shape {values.shape}'}")
