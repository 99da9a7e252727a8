"""Hold a sample of an engine's steps against the oracle."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cvxbandits.engines import solve
from cvxbandits.errors import CvxbanditsError, located
from cvxbandits.problem.step import Step
from cvxbandits.solution import Engine, Solution
from cvxbandits.validation import Array

TOLERANCE = 1e-9  # relative; far above the fast engine's rounding, and far below any fault
UNDERFLOW = 1e-290  # a smaller entry has begun to lose digits
SMALL_SHARE = 1e-3  # of the largest entry: one that comes from a difference is judged as if it were this large


class AuditError(CvxbanditsError):
    """An engine disagreed with the oracle on `step`, by more than a relative 1e-9 in some probability.

    Where the regularizer allows an entry of exactly 0, a small entry counts as a thousandth of the largest.
    An audited round has every step of one run solved again, or of one of its smaller learners if it holds a batch.
    Half of those rounds are spread on a logarithmic scale, and the rest are random. Tuning runs are not audited,
    and a learner that solves no step, such as Squint, adds nothing to the count.
    """

    step: Step


class Audit(NamedTuple):
    """How many steps were held against the oracle, and the largest relative error of a probability among them."""

    steps: int = 0
    worst_error: float = 0.0

    @staticmethod
    def of_all(audits: Iterable[Audit]) -> Audit:
        counts, errors = zip(Audit(), *audits, strict=True)
        return Audit(sum(counts), max(errors))

    def __str__(self) -> str:
        if not self.steps:
            return "no step was audited"
        return f"{self.steps:,} steps agree with the oracle; the worst relative error is {self.worst_error:.1e}"


def audit_plan(count: int, rounds: int, runs: int, generator: np.random.Generator) -> dict[int, int]:
    """For each round to audit, the run. The first and last are among them, and the early ones are denser."""
    count = min(count, rounds)
    early = np.geomspace(rounds, 1, (count + 1) // 2).round().astype(int).tolist()
    chosen = dict.fromkeys([*early, *(1 + generator.choice(rounds, count, replace=False)).tolist()])
    return dict(zip(list(chosen)[:count], generator.integers(runs, size=count).tolist(), strict=True))


class Auditor:
    """An engine that answers as `engine` does. While it is `watching` a row, it checks that row of every step."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.audit = engine, Audit()
        self.watching: tuple[tuple[int, ...], int, int] | None = None  # the index of a run's row, the run, the round

    def __call__(self, step: Step) -> Solution:
        solution = self.engine(step)
        if self.watching is not None:
            row, run, t = self.watching
            index = (*row, *np.random.default_rng([run, t]).integers(step.batch[len(row) :]).tolist())
            with located(f"audit of run {run}, round {t}"):
                self._hold(step.row(index), solution.p[index])
        return solution

    def _hold(self, step: Step, p: Array) -> None:
        truth = solve(step).p
        # An entry that may be exactly 0 comes from a difference, and has no relative accuracy near 0.
        floor = np.where(step.penalty.steep(step.arms), UNDERFLOW, max(SMALL_SHARE * abs(truth).max(), UNDERFLOW))
        errors = abs(p - truth) / np.maximum(abs(truth), floor)
        arm = int(errors.argmax())
        if not errors[arm] <= TOLERANCE:
            error = AuditError(
                f"the engine gave arm {arm} {float(p[arm])!r}, and the oracle {float(truth[arm])!r}: "
                f"a relative error of {errors[arm]:.1e}, above {TOLERANCE:g}"
            )
            error.step = step
            raise error
        self.audit = Audit.of_all([self.audit, Audit(1, float(errors[arm]))])
