"""The marking of the notebooks' exercises."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import cvxpy as cp
import numpy as np

import cvxbandits as cb


class NotSolved(Exception):
    """Not a NotImplementedError, which the checks would report as a fault of the code."""


class Verdict(NamedTuple):
    """For an exercise whose check gives no report of its own."""

    right: bool
    reason: str

    def __bool__(self) -> bool:
        return bool(self.right)

    def __str__(self) -> str:
        return self.reason


def todo() -> NoReturn:
    """Stands where the student's code belongs."""
    raise NotSolved


def mark(check: Callable[[], Any]) -> None:
    """Run an exercise's check, and print the outcome."""
    try:
        report = check()
    except NotSolved:
        print("Not solved yet: replace todo() in the cell above, and run both cells again.")
    else:
        print(f"{'Right' if report else 'Not right yet'}.\n{report}")


def check_problem(problem: cp.Problem, step: cb.Step) -> Verdict:
    """Prove the student's problem, hold its minimiser against that of `step`, and show its multipliers."""
    p = cb.solve(problem).p
    if not (report := cb.check_step(step, p, "double")):
        return Verdict(False, f"Your problem has another minimiser, which is the one given here.\n{report}")
    lines = [f"For the losses {step.losses}, the proved minimiser is {p.round(4)}."]
    for number, constraint in enumerate(problem.constraints):
        lines.append(f"Constraint {number} has the multiplier {np.round(constraint.dual_value, 3) + 0.0}.")
    return Verdict(True, "\n".join(lines))
