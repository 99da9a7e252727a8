"""What is known before a round is played: who is awake, a hint, the experts' advice, and a logged rate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.feedback import shaped
from cvxbandits.learners.loss_ranges import LARGEST_LOSS
from cvxbandits.schedules import LEAST_MODERATE, MOST_MODERATE
from cvxbandits.validation import Array, numbers, require, unmasked, untensored

Known = Mapping[str, Any]  # arrays with the batch axes in front; `eta` and `gamma` may also be plain numbers
KEYS = ("awake", "hint", "advice", "eta", "gamma")
ADVICE_ROUNDING = 1e-2  # of its sum: half precision, or three printed decimals on twenty arms


def checked_value(key: str, value: Any, batch: tuple[int, ...], arms: int, experts: int) -> Any:
    """One of `KEYS` in the shape that learners take."""
    if key == "awake":
        return _awake(value, (*batch, arms))
    values = numbers(value, key)
    if key == "hint":
        require(abs(values) <= LARGEST_LOSS, values, key, f"a loss within ±{LARGEST_LOSS:g}")
        return shaped(values, (*batch, arms), key, 1)
    if key == "advice":
        values = shaped(values, (*batch, experts, arms), key, 2)
        require(values >= 0, values, key, "a probability")
        require(abs((sums := values.sum(axis=-1)) - 1) <= ADVICE_ROUNDING, sums, "the sum of advice", "1")
        return values
    least = LEAST_MODERATE if key == "eta" else 0.0
    wanted = f"a number from {least:g} to {MOST_MODERATE:g}"
    require((values >= least) & (values <= MOST_MODERATE), values, key, wanted)
    if not values.ndim:
        return float(values)
    return shaped(values, (*batch, arms if key == "eta" and values.shape[-1] > 1 else 1), key, 1)


def _awake(value: Any, shape: tuple[int, ...]) -> Array:
    value = unmasked(untensored(value), "awake")
    entries = value if isinstance(value, np.ndarray) else np.array(value, dtype=object)
    if entries.dtype == bool or all(isinstance(entry, bool | np.bool_) for entry in entries.flat):
        value = entries.astype(float)
    awake = shaped(numbers(value, "awake"), shape, "awake", 1)
    require((awake >= 0) & (awake <= 1), awake, "awake", "a confidence from 0 to 1")
    if not awake.any(axis=-1).all():
        raise InputError("awake: every arm sleeps, so there is nothing to play")
    return awake
