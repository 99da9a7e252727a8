"""Arms that sleep, for any learner (Gaillard, Stoltz and van Erven 2014, Eq. 9), and the regrets that they rest on."""

from collections.abc import Callable

import numpy as np

from cvxbandits.fast.arithmetic import add, kernel
from cvxbandits.validation import Array

UNDERFLOW = 1e-290  # a weight below this has begun to lose digits
TIE_OF_SIZE = 2.0**-50  # a regret within four roundings of p·|ℓ| is a tie
TIE_OF_SPREAD = 1e-6  # unless it is small only because p is nearly certain, and the losses spread little under it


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
    if p.shape != losses.shape:
        p, losses = (np.array(each) for each in np.broadcast_arrays(p, losses))
    regrets = np.empty(p.shape)
    rows = -1, p.shape[-1]
    _regrets_by_row(p.reshape(rows), losses.reshape(rows), regrets.reshape(rows))
    return regrets


@kernel
def _regrets_by_row(p: Array, losses: Array, regrets: Array) -> None:
    for row in range(len(p)):
        chances, own, likeliest = p[row], losses[row], 0
        for i in range(len(own)):
            likeliest = i if chances[i] > chances[likeliest] else likeliest
        mean = lost = size = spread = 0.0
        for i in range(len(own)):
            excess = own[i] - own[likeliest]
            mean, lost = add(mean, lost, chances[i] * excess)
            size += chances[i] * abs(own[i])
            spread += chances[i] * abs(excess)
        rounding = min(TIE_OF_SIZE * size, TIE_OF_SPREAD * spread)
        for i in range(len(own)):
            regret = mean + lost - (own[i] - own[likeliest])
            regrets[row, i] = 0.0 if abs(regret) <= rounding else regret
