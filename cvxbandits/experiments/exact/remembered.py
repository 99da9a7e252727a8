"""The oracle with a memory, since a search meets the same step in many histories and many rounds."""

import json
from collections.abc import Callable

import numpy as np

from cvxbandits.engines import solve
from cvxbandits.errors import InputError
from cvxbandits.experiments.exact.equal_rows import as_words, equal_rows
from cvxbandits.learners.batches import less_least
from cvxbandits.learners.users import is_ours
from cvxbandits.limits import MAX_ROUND_NUMBERS
from cvxbandits.problem.step import Step
from cvxbandits.solution import Solution
from cvxbandits.validation import Array


class RememberingOracle:
    """An engine that has the oracle solve each step once.

    Two steps are the same if they differ by a whole number added to every loss on a simplex, or by the order of arms
    that the step treats alike. The oracle's answer is the correctly rounded minimiser, so neither changes a bit of it.
    `announce` hears how many steps are about to be solved.
    """

    def __init__(self, announce: Callable[[int], object]) -> None:
        self.announce = announce
        self.answers: dict[str, dict[bytes, Array]] = {}  # by the form of the step, and then by its numbers
        self.kept = 0  # how many numbers that holds

    def __call__(self, step: Step) -> Solution:
        form = _form(step)
        losses = less_least(step.losses) if step.domain.is_simplex else step.losses
        order = np.broadcast_to(np.arange(step.arms), losses.shape)
        if form and _treats_arms_alike(step):
            order = losses.argsort()
        answers = self._answers(step.replaced(losses=np.take_along_axis(losses, order, axis=-1)), form)
        p, log_p = (np.take_along_axis(each.reshape(losses.shape), order.argsort(), axis=-1) for each in answers)
        return Solution(p, log_p)

    def _answers(self, step: Step, form: str | None) -> Array:
        """p and ln p for each row of the step. The oracle solves only the rows that it has not met before."""
        numbers = [step.losses, step.previous, step.log_previous, *(term.weight for term in step.penalty.terms)]
        tables = [np.broadcast_to(each, step.losses.shape) for each in numbers if each is not None]
        words = as_words([table.reshape(-1, step.arms) for table in tables])
        groups, firsts = equal_rows(words)
        keys = [row.tobytes() for row in words[firsts]]
        if self.kept > MAX_ROUND_NUMBERS:
            self.answers, self.kept = {}, 0
        known = self.answers.setdefault(form, {}) if form else {}
        missing = {key: row for key, row in zip(keys, firsts, strict=True) if key not in known}
        self.announce(len(missing))
        self.kept += len(missing) * (words.shape[1] + 2 * step.arms)
        for key, row in missing.items():
            answer = solve(step.row(tuple(map(int, np.unravel_index(row, step.batch)))))
            known[key] = np.array([answer.p, answer.log_p])
        return np.array([known[key] for key in keys])[groups].swapaxes(0, 1)


def _form(step: Step) -> str | None:
    """All that makes a step but its losses, weights and previous point. A custom term has no such description."""
    parts = step.regularizer.terms, () if step.fixed is None else step.fixed.terms
    if not all(map(is_ours, (step.domain, *step.penalty.terms))):
        return None
    try:
        terms = [[term.reweighted(1.0).to_record() for term in part] for part in parts]
    except InputError:
        return None
    return json.dumps([step.arms, terms, step.domain.to_record(), step.previous is None, step.log_previous is None])


def _treats_arms_alike(step: Step) -> bool:
    one_weight = all(np.shape(term.weight)[-1:] in [(), (1,)] for term in step.penalty.terms)
    one_bound = not any(isinstance(value, list) for value in step.domain.to_record().values())
    return step.is_coordinatewise and not step.is_mirror and one_weight and one_bound
