"""Two ways to prove a replay: each step to its last bit, or many at once to well inside any tolerance."""

from collections.abc import Hashable, Iterator

import numpy as np

from cvxbandits.check.stacks import Stack, likeness
from cvxbandits.fast import solve as fast_engine
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.learners.users import has_users_arithmetic
from cvxbandits.oracle.many import LOGARITHM_ERROR, NEGLIGIBLE, enclosures
from cvxbandits.oracle.search import check_size, prove_near
from cvxbandits.problem.step import Step
from cvxbandits.rounds import Round
from cvxbandits.solution import Solution
from cvxbandits.validation import Array

ENCLOSED = 1e-11  # relative; a hundredth of the least default tolerance
ABSOLUTE_SLACK = 4e-15  # of the largest entry; half of the least tolerance for a small entry that is a difference
MANY = 16  # fewer steps than this are proved sooner one by one
MOST_WAITING = 1_000_000  # entries of the steps that wait for their proof, which bounds the memory

Solved = list[tuple[Step, Solution]]


class ExactReplay:
    """The learner on correctly rounded answers. Their proofs start from the fast engine, and not a conic solve.

    An answer that is neither asked for nor learnt from needs no proof.
    """

    def __init__(self, trace: Trace) -> None:
        self._solved: Solved = []
        self._rounds = self._played(trace)
        self._wanted, self._needed = 1, True

    def round(self, t: int) -> tuple[Array, Solved]:
        """What it plays in round t, and from which steps. t must be later than any that was asked for before."""
        self._wanted = t
        return next((truth, solved) for played, truth, solved in self._rounds if played == t)

    def _played(self, trace: Trace) -> Iterator[tuple[int, Array, Solved]]:
        learner = trace.started(trace.learner.copy(self._solve))
        for rounds in trace.chunks():
            for each in rounds.each():
                self._needed = each.t == self._wanted or _learns_from_answer(learner, each)
                yield each.t, each.truth(learner), self._solved
                self._solved = []
                each.replay(learner)

    def _solve(self, step: Step) -> Solution:
        check_size(step)
        solution = fast_engine(step)
        if self._needed and not solution.certified:
            solution = Solution(*prove_near(step, solution.log_p, solution.p))
        self._solved.append((step, solution))
        return solution


def _learns_from_answer(learner: Learner, each: Round) -> bool:
    """Plain FTRL only adds up estimates. Its own point enters them for a sleeper, or where the recorded one fails."""
    only_adds = type(learner).learn is FollowTheLeader.learn and not has_users_arithmetic(learner)
    return not only_adds or "awake" in each.known or (learner.feedback != "full" and each.usable is not None)


class EnclosingEngine:
    """The fast engine, for a batch of learners. While it is `active` it keeps the first one's steps, to prove later."""

    def __init__(self, active: bool) -> None:
        self.active = active
        self.slack = 0.0  # of the largest entry; this much does not count in `error`, in a step with no steep term
        self.error = 0.0  # a proved bound on the relative error of every answer that was settled
        self._stacks: dict[Hashable, Stack] = {}
        self._entries = 0

    def __call__(self, step: Step) -> Solution:
        if self._entries > MOST_WAITING:
            self.settle()
        solution = fast_engine(step)
        if self.active and not solution.certified:
            if (stack := self._stacks.get(kind := likeness(step, solution))) is None:
                check_size(step)
                stack = self._stacks[kind] = Stack(step)
            stack.add(step, solution)
            self._entries += step.losses.size
        return solution

    def settle(self) -> bool:
        """Prove the answers that wait. Has every one so far been within `ENCLOSED` of its minimiser?"""
        errors = (_largest_error(stack, self.slack) for stack in self._stacks.values())
        error = max(errors, default=0.0) if self.active else np.inf
        self._stacks, self._entries, self.active = {}, 0, error <= ENCLOSED
        self.error = max(self.error, error if self.active else 0.0)
        return self.active


def _largest_error(stack: Stack, slack: float) -> float:
    """What the proof for many leaves open is proved alone."""
    p, log_p = stack.answers()
    errors = np.full(len(p), np.inf)
    slack = 0.0 if slack and stack.row(0).penalty.steep(p.shape[1]).any() else slack
    if len(p) >= MANY and stack.stackable:
        errors = np.maximum(*(_relative_errors(p, end, slack) for end in enclosures(stack.step, p, log_p)))
    for row in np.flatnonzero(errors > ENCLOSED).tolist():
        proved, logs = prove_near(stack.row(row), log_p[row], p[row])
        tiny = (proved >= 0) & (proved < NEGLIGIBLE)
        if slack or np.allclose(log_p[row, tiny], logs[tiny], rtol=LOGARITHM_ERROR, atol=0):
            errors[row] = _relative_errors(p[row], proved, slack) + np.finfo(float).eps
    errors += _relative_errors(p, np.where(p < 0, p, np.exp(log_p)))  # mirror descent goes on from the logarithms
    return float(errors.max())


def _relative_errors(p: Array, truth: Array, slack: float = 0.0) -> Array:
    """The largest in each row, beyond what is negligible; infinite for NaN."""
    negligible = 2 * NEGLIGIBLE + slack * abs(p).max(axis=-1, keepdims=True)
    errors = np.maximum(abs(p - truth) - negligible, 0) / (abs(p) + NEGLIGIBLE)
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(axis=-1)
