"""What is known before a round is played: who is awake, a hint, the experts' advice, and a logged rate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.feedback import shaped
from cvxbandits.schedules import MODERATE_DIGITS
from cvxbandits.validation import Array, numbers, require, unmasked, untensored

Known = Mapping[str, Any]  # arrays with the batch axes in front; `eta` and `gamma` may also be plain numbers
KEYS = ("awake", "hint", "advice", "eta", "gamma")
LARGEST_LOSS = 1e100  # sums of squares of such losses still fit in a double
WIDE = (-LARGEST_LOSS, LARGEST_LOSS)
ADVICE_ROUNDING = 1e-2  # of its sum: half precision, or three printed decimals on twenty arms


def takes_any(accepted: tuple[float, float]) -> bool:
    """Is a learner's range only there to keep its arithmetic within doubles?"""
    return accepted[0] <= -LARGEST_LOSS and accepted[1] >= LARGEST_LOSS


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
    least, most = 10.0**-MODERATE_DIGITS * (key == "eta"), 10.0**MODERATE_DIGITS
    require((values >= least) & (values <= most), values, key, f"a number from {least:g} to {most:g}")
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
