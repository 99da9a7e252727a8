"""Draw arms."""

from cvxbandits.solvers.fast.arithmetic import kernel
from cvxbandits.validation import Array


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
