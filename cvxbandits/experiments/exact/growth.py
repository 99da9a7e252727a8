"""Foresee the size of a search from its first rounds."""

import math

import numpy as np

from cvxbandits.validation import Array

LEAST_ROUNDS = 5  # the growth over fewer says little about the rest
LARGEST_POWER = 50  # it is far past every limit, and keeps a forecast within the doubles


def forecast(counts: list[int], rounds: int) -> Array:
    """The counts of the first rounds, continued to all `rounds` by the power of t that fits their last quarter.

    That is too low for an exponential, and a little too low for (t + 1)^d. So it errs towards letting a search go on.

    >>> forecast([0, 1, 4, 9, 16], 7).round()
    array([ 0.,  1.,  4.,  9., 16., 25., 36.])
    """
    now = len(counts) - 1
    if len(counts) < LEAST_ROUNDS:
        return np.pad(counts, (0, rounds - len(counts)), mode="edge")
    before = 3 * now // 4
    growth = max(counts[now] / max(counts[before], 1), 1)
    power = min(math.log(growth) / math.log(now / before), LARGEST_POWER)
    return np.append(counts, counts[now] * (np.arange(now + 1, rounds) / now) ** power)


def in_figures(count: float) -> str:
    """A count that may have thousands of digits.

    >>> in_figures(65536), in_figures(4**1000)
    ('65,536', '1.1e+602')
    """
    if count < 10**15:
        return f"{round(count):,}"
    exponent, rest = divmod(math.log10(count), 1)
    mantissa, carry = f"{10**rest:.1e}".split("e")
    return f"{mantissa}e+{int(exponent) + int(carry)}"
