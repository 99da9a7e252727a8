"""The fast engine: closed forms and root-finds in numba. It shares no solving code with the oracle."""

from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.problem.domains import Box, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Euclidean, LogBarrier, Shannon, Term, Tsallis
from cvxbandits.solution import Solution
from cvxbandits.solvers.fast import closed_forms
from cvxbandits.solvers.fast.arithmetic import TINY
from cvxbandits.solvers.fast.general import solve_general
from cvxbandits.validation import Array

MANY = 500  # from this many numbers on, NumPy's quicker logarithm makes up for the cost of calling it


class _WithoutLogarithms(Solution):
    """A solution whose `log_p` is worked out only if it is asked for."""

    def __init__(self, p: Array, step: Step) -> None:
        self.p = p
        self._step = step

    @cached_property
    def log_p(self) -> Array:
        log_p = np.log(np.maximum(self.p, TINY))
        if self.p.min() < TINY:
            np.copyto(log_p, _general(self._step).log_p, where=self.p < TINY)
        return log_p


def solve(step: Step) -> Solution:
    """The minimiser of each step of a batch, without a proof."""
    term, losses, domain = step.regularizer, step.losses, step.domain
    p = np.empty(losses.shape)
    mirror = step.previous is not None or step.log_previous is not None
    if type(domain) is Box and type(term) is Euclidean and not mirror and step.fixed is None:
        if closed_forms.clipped(losses, _by_row(term.weight, losses), *domain.bounds(losses.shape[-1]), p):
            return Solution(p)
    elif type(domain) is not Simplex or not domain.plain:
        pass
    elif mirror and type(term) is Shannon:
        fixed = step.fixed
        if _alike(term) and (fixed is None or (type(fixed) is Shannon and _alike(fixed))):
            weight, added = _by_row(term.weight, losses), 0.0 if fixed is None else _by_row(fixed.weight, losses)
            point, logarithms = (step.log_previous, True) if step.previous is None else (step.previous, False)
            if step.previous is not None and losses.size > MANY:
                with np.errstate(divide="ignore"):  # a masked arm may be at 0
                    point, logarithms = np.log(step.previous), True
            log_p = np.empty(losses.shape)
            if closed_forms.shannon_mirror(losses, weight, added, point, logarithms, p, log_p):
                return Solution(p, log_p)
    elif step.fixed is not None:
        pass
    elif type(term) is Shannon:
        if _alike(term) and closed_forms.shannon(losses, _by_row(term.weight, losses), p):
            return _WithoutLogarithms(p, step)
    elif type(term) is Tsallis and term.q == 0.5 and _alike(term) and not mirror:
        if closed_forms.tsallis_half(losses, _by_row(term.weight, losses), p):
            return _WithoutLogarithms(p, step)
    elif type(term) is LogBarrier and step.log_previous is None:
        if closed_forms.log_barrier(losses, _by_row(term.weight, losses), step.previous, p):
            return _WithoutLogarithms(p, step)
    elif isinstance(term, Tsallis | Euclidean) and term.q in (1.5, 2) and _alike(term) and not mirror:  # noqa: SIM102
        if closed_forms.entmax(losses, _by_row(term.weight, losses), 1 if term.q == 2 else 2, p):
            return Solution(p)
    return _general(step)


def _alike(term: Term) -> bool:
    """Whether the term weights all arms alike."""
    return type(term.weight) is float or term.weight.shape[-1] == 1


def _general(step: Step) -> Solution:
    with np.errstate(all="ignore"):
        return solve_general(step)


def _by_row(weight: Any, losses: Array) -> Any:
    if type(weight) is float:
        return weight
    width = weight.shape[-1]
    if weight.shape == losses.shape:
        return np.ascontiguousarray(weight).reshape(-1, width)
    rows = np.empty((*losses.shape[:-1], width))
    rows[...] = weight
    return rows.reshape(-1, width)
