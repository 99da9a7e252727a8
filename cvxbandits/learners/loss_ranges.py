"""The values of a learner's `loss_range`, other than the usual [0, 1]."""

import sys

LARGEST_LOSS = 1e100  # sums of squares of such losses still fit in a double

SIGNED = (-1.0, 1.0)
WIDE = (-LARGEST_LOSS, LARGEST_LOSS)  # for a rule that takes losses of any size, and squares them
ANY_FINITE = (-sys.float_info.max, sys.float_info.max)


def takes_any(accepted: tuple[float, float]) -> bool:
    """Is a learner's range only there to keep its arithmetic within doubles?"""
    return accepted[0] <= -LARGEST_LOSS and accepted[1] >= LARGEST_LOSS
