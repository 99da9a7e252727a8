"""Draw arms."""

from cvxbandits.fast.arithmetic import kernel
from cvxbandits.validation import Array

ONE = 2**62  # sets are drawn in whole multiples of 1/ONE, which add exactly and are finer than a uniform double
WHOLE_SUM = 1e-11  # a sum this near a whole number, relative to it, misses it by no more than the engine's error


@kernel
def draw(p: Array, uniform: float) -> int:
    """The arm whose stretch of [0, 1) holds `uniform`. An arm of probability 0 is never drawn."""
    arm, total = 0, 0.0
    for i in range(len(p)):
        total += p[i]
        arm += total <= uniform
    if arm == len(p):  # the sum fell short of 1 by rounding
        arm -= 1
        while arm and p[arm] == 0:
            arm -= 1
    return arm


@kernel
def draw_rows(p: Array, uniforms: Array, arms: Array) -> None:
    for row in range(len(p)):
        arms[row] = draw(p[row], uniforms[row])


@kernel
def draw_sets(p: Array, uniforms: Array, chosen: Array) -> None:
    """Mark in each row of `chosen` a set that holds arm i with probability p_i, by Madow's systematic sampling.

    The arms' stretches lie end to end, and an arm is chosen if its stretch holds one of u, u + 1, u + 2, ….
    Where Σ p is within rounding of a whole number, the set has exactly that many members.
    """
    for row in range(len(p)):
        excess = 0  # of the sum over the nearest whole number
        for x in p[row]:
            excess = (excess + int(x * ONE) + ONE // 2) % ONE - ONE // 2
        ahead = int(uniforms[row] * ONE)  # the distance to the next point
        if abs(excess) / ONE <= WHOLE_SUM * p[row].sum():
            ahead = min(max(ahead, excess), ONE - 1 + excess)
        for i, x in enumerate(p[row]):
            ahead -= int(x * ONE)
            chosen[row, i] = ahead < 0
            ahead %= ONE
