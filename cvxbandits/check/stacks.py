"""The steps of many rounds as one batch."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.fast import solve as fast_engine
from cvxbandits.oracle.many import NEGLIGIBLE
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import combined
from cvxbandits.proof.many import applies
from cvxbandits.solution import Solution
from cvxbandits.validation import Array


def likeness(step: Step, solution: Solution) -> Hashable:
    """Equal for steps that belong in one `Stack`."""
    terms = [(type(term), getattr(term, "q", 0), getattr(term.weight, "shape", ())) for term in step.penalty.terms]
    given = step.previous is None, step.log_previous is None, "log_p" in vars(solution)
    return step.losses.shape, step.domain, len(step.regularizer.terms), given, *terms


class Stack:
    """Batches of steps with their answers. Its rows are what each has at index 0 of its first axis.

    Steps that are `stackable` differ only in their numbers, and only those are kept: thousands of objects would keep
    Python's garbage collector busy.
    """

    def __init__(self, first: Step) -> None:
        self.stackable, self._first = applies(first), first
        self._steps: list[Step] = []
        self._numbers: list[Any] = []
        self._answers: list[Any] = []

    def add(self, step: Step, solution: Solution) -> None:
        self._answers += solution.p, vars(solution).get("log_p")
        if self.stackable:
            self._numbers += (
                step.losses,
                step.previous,
                step.log_previous,
                *[term.weight for term in step.penalty.terms],
            )
        else:
            self._steps.append(step)

    def answers(self) -> tuple[Array, Array]:
        """p and ln p. The engine gives some logarithms only when it is asked, so here it is asked for all at once."""
        p, log_p = (self._rows(self._answers[k::2]) for k in range(2))
        if log_p is None:
            log_p, tiny = np.log(p), abs(p) < NEGLIGIBLE
            if self.stackable and tiny.any():
                log_p[tiny] = fast_engine(self.step).log_p[tiny]
        return p, log_p

    @cached_property
    def step(self) -> Step:
        """All the rows, if they are `stackable`."""
        first, terms, count = self._first, self._first.penalty.terms, len(self._first.regularizer.terms)
        width = 3 + len(terms)
        losses, previous, log_previous, *weights = (self._rows(self._numbers[k::width]) for k in range(width))
        weighted = [term.reweighted(weight) for term, weight in zip(terms, weights, strict=True)]
        fixed = first.fixed and combined(weighted[count:])
        return Step.unchecked(losses, combined(weighted[:count]), first.domain, previous, log_previous, fixed)

    def row(self, index: int) -> Step:
        if self.stackable:
            return self.step.row(index)
        position, *inner = map(int, np.unravel_index(index, (len(self._steps), *self._first.batch[1:])))
        return self._steps[position].row((0, *inner))

    def _rows(self, arrays: list[Any]) -> Any:
        """From one array for each batch, which broadcasts against its losses."""
        if arrays[0] is None:
            return None
        shape, whole = self._first.losses.shape, np.array(arrays)
        whole = whole.reshape(len(arrays), *[1] * (len(shape) + 1 - whole.ndim), *whole.shape[1:])
        return np.array(np.broadcast_to(whole, (len(arrays), *shape))[:, 0], order="C").reshape(-1, shape[-1])
