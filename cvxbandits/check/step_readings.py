"""Take the readings of single steps."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvxbandits.check.comparison import AnswerComparison
from cvxbandits.check.optimality import Conditions, Mixtures, allowance, is_readable
from cvxbandits.check.readings import Readings
from cvxbandits.check.window import MOST_NUMBERS
from cvxbandits.precision import Precision
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step


class Answer(NamedTuple):
    """A step of a file, counted from 1, as it was judged."""

    position: int
    step: Step
    comparison: AnswerComparison
    precision: Precision
    failed: bool


def read_steps(answers: Sequence[Answer]) -> Readings | None:
    steps = [answer.step for answer in answers]
    arms = np.array([[step.arms] for step in steps])
    if not all(map(is_readable, steps)) or len(steps) * arms.max() > MOST_NUMBERS:
        return None
    given, truth, *_ = zip(*(answer.comparison for answer in answers), strict=True)
    allowed = [allowance(each.comparison, each.precision, each.step.penalty.steep(each.step.arms)) for each in answers]
    conditions = Conditions.along(steps, given, truth, allowed)
    mixtures = Mixtures(conditions.p, conditions.truth, (np.arange(arms.max()) < arms) / arms, conditions.allowed)
    return Readings(
        unit="step",
        positions=np.array([answer.position for answer in answers]),
        failing=np.array([answer.failed for answer in answers]),
        excess=max(float(answer.comparison.excess.max()) for answer in answers),
        mixtures=[mixtures] if all(isinstance(step.domain, Simplex) for step in steps) else [],
        shares=np.zeros(len(steps)),
        steps=steps,
        conditions=conditions,
    )
