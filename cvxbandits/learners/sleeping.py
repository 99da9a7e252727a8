"""Arms that sleep, for any learner (Gaillard, Stoltz and van Erven 2014, Eq. 9), and the regrets that they rest on."""

from collections.abc import Callable

import numpy as np

from cvxbandits.validation import Array

UNDERFLOW = 1e-290  # a weight below this has begun to lose digits
TIE = 2.0**-50  # four roundings of a sum
CANCELLED = 1e-6  # a regret that is small only because p is nearly certain is no tie


def among_awake(p: Array, awake: Array, log_p: Callable[[], Array]) -> Array:
    """The distribution ∝ a∘p, or ∝ a where that is 0. Weights that have underflowed are read from `log_p()`."""
    weights = awake * p
    tiny = ((weights < UNDERFLOW) & (awake > 0)).any(axis=-1, keepdims=True)  # by row, so the batch cannot matter
    if tiny.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(awake) + log_p()
            top = logs.max(axis=-1, keepdims=True)
            weights = np.where(tiny, np.where(top > -np.inf, np.exp(logs - top), awake), weights)
    return weights / weights.sum(axis=-1, keepdims=True)


def with_sleepers(losses: Array, regrets: Array, awake: Array) -> tuple[Array, Array]:
    """The losses a∘ℓ + (1 − a)(p·ℓ) that the learner gets, and their regrets a∘r, which are 0 for a sleeping arm."""
    return losses + (1 - awake) * regrets, awake * regrets


def exact_regrets(p: Array, losses: Array) -> Array:
    """r = p·ℓ − ℓ, measured from the likeliest arm's loss so that nothing large cancels. A tie gives exactly 0."""
    excess = losses - np.take_along_axis(losses, p.argmax(axis=-1)[..., None], axis=-1)
    regrets = np.vecdot(p, excess)[..., None] - excess
    rounding = np.minimum(TIE * np.vecdot(p, abs(losses)), CANCELLED * np.vecdot(p, abs(excess)))
    return np.where(abs(regrets) <= rounding[..., None], 0.0, regrets)
