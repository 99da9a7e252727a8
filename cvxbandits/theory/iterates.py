"""The look-ahead iterate of FTRL, p⁺_t = argmin ⟨L̂_t, p⟩ + R_t(p): this round's step, knowing this round's losses."""

from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, ProofError
from cvxbandits.fast import solve as fast_engine
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.learners.users import overridden
from cvxbandits.oracle.search import check_size, prove
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer, TsallisShannon, combined
from cvxbandits.problem.terms.separable import Separable
from cvxbandits.schedules import Rate
from cvxbandits.theory.block import Block, dot
from cvxbandits.validation import Array, numbers, shown

ENGINES = ("auto", "oracle", "fast")
PROVED_AT_FIRST, PROVED_ARMS = 16, 200  # "auto" proves these rounds and every power of two, up to so many arms
# A subclass may set these and still have the step of the FTRL template.
TEMPLATE_SETTINGS = {"regularizer", "fixed", "eta", "domain", "estimator", "loss_range", "takes"}


def look_ahead(learner: FollowTheLeader, estimate: Any) -> Array:
    """The look-ahead iterate p⁺: what an FTRL learner would play now if it had already added `estimate` to its losses.

    The oracle proves it. The learner does not change.

    >>> import cvxbandits as cb
    >>> look_ahead(cb.Hedge(2, eta=np.log(3)), [0, 1])
    array([0.75, 0.25])
    """
    if not isinstance(learner, FollowTheLeader) or learner.batch:
        raise InputError(f"learner: expected one FTRL learner, got {shown(learner)}")
    estimate = numbers(estimate, "estimate")
    if estimate.shape != (learner.arms,):
        raise InputError(f"estimate: expected {learner.arms} numbers, got shape {estimate.shape}")
    step = learner.step_for(learner.total + estimate)
    return _proved(step.row(), fast_engine(step).p)


def _proved(step: Step, start: Array) -> Array:
    check_size(step)
    return prove(step, start).p


def curvature_floor(regularizer: Regularizer, a: Array, b: Array) -> Array:
    """For each row, a diagonal that the Hessian dominates at all points between a and b; 0 where none is known."""
    floor, lower, upper = np.zeros(a.shape), np.minimum(a, b), np.maximum(a, b)
    for term in regularizer.terms:
        if isinstance(term, Separable):
            flattest = upper if term.q <= 2 else lower
            floor += np.where(np.asarray(term.weight) > 0, term.weight * flattest ** (term.q - 2), 0.0)
        elif isinstance(term, TsallisShannon):
            floor += [term.hessian_floor(row, row).diagonal for row in upper]
    return floor


def values(regularizer: Regularizer | None, points: Array) -> Array:
    """The regularizer at each row, as a column."""
    total = np.zeros(len(points))
    for term in () if regularizer is None else regularizer.terms:
        inside = np.minimum(points, term.cap)  # scaling a rounded p to its total can take an entry just past the cap
        total += [term.value(row) for row in inside] if term.by_tape else term.value(inside)
    return total[:, None]


class Iterates:
    """The FTRL iterates of one block, from the summed estimates `earlier` that come before each round.

    The learner has the template's step, so one batch holds the steps of all the rounds.
    """

    def __init__(self, learner: FollowTheLeader, block: Block, earlier: Array, earlier_error: Array) -> None:
        self.learner, self.block, self.earlier, self._earlier_error = learner, block, earlier, earlier_error
        self.totals = earlier + block.estimates

    @cached_property
    def eta(self) -> Array:
        return self.block.rates(self.learner.eta)

    def step(self, totals: Array, rows: Any = slice(None)) -> Step:
        """The steps of the block's `rows`, had the estimates added up to `totals`."""
        learner = self.learner
        weight = 1 / (self.eta[rows] if learner.eta.power else learner.eta.scale)
        terms = [term.reweighted(term.weight * weight) for term in learner.regularizer.terms]
        terms += () if learner.fixed is None else learner.fixed.terms
        return Step.unchecked(totals, combined(terms), learner.domain)

    def minimisers(self, totals: Array, rows: Any = slice(None)) -> Array:
        return fast_engine(self.step(totals, rows)).p

    def step_ahead(self, row: int) -> Step:
        """The step whose minimiser is that round's p⁺."""
        return self.step(self.totals[[row]], [row]).row(0)

    @cached_property
    def ahead(self) -> Array:
        return self.minimisers(self.totals)

    def replayed(self) -> Array:
        return self.minimisers(self.earlier)

    def curvature(self, p: Array) -> Array:
        """A floor under each round's curvature at p, or 0 where none is known without its Hessian."""
        return curvature_floor(self.learner.regularizer, p, p) / self.eta

    @cached_property
    def played(self) -> Array:
        """The recorded p, moved towards the replayed iterate by no more than rounding explains.

        That is its own rounding, and the first-order effect of the rounding in all earlier estimates.
        """
        replayed, radius = self.replayed(), self.block.p_error
        if self._earlier_error.any():
            floor = self.curvature(replayed)
            for row in np.flatnonzero((floor == 0).any(axis=1)).tolist():
                floor[row] = self.step_ahead(row).penalty.hessian(replayed[row]).whole_diagonal()
            sensitivity = np.where(floor > 0, 1 / floor, 0.0)
            multiplier_error = dot(sensitivity, self._earlier_error) / sensitivity.sum(axis=1, keepdims=True)
            # Where ψ has no curvature, as at 0 for q > 2, the first order sets no limit.
            radius = np.where(floor > 0, radius + 2 * sensitivity * (self._earlier_error + multiplier_error), np.inf)
        return nearest(self.block.p, replayed, radius, self.learner.domain)


class OwnIterates(Iterates):
    """The iterates of a learner that poses its own steps, which were read from it into `block.inside`."""

    def step_ahead(self, row: int) -> Step:
        step = self.block.inside["step"][row]
        return step.replaced(losses=step.losses + self.block.estimates[row]).row()

    @cached_property
    def ahead(self) -> Array:
        return np.array([fast_engine(self.step_ahead(row)).p for row in range(len(self.totals))])

    def replayed(self) -> Array:
        return self.block.inside["p"]

    def curvature(self, p: Array) -> Array:
        return np.zeros(p.shape)


def has_template_step(learner: Any) -> bool:
    """Is each round's step ⟨L̂, p⟩ + ψ(p)/η_t + φ(p), for the learner's `regularizer`, `eta` and `fixed`?"""
    if not isinstance(learner, FollowTheLeader) or not isinstance(learner.eta, Rate):
        return False
    posing = ("distribution", "step_for", "scaled_regularizer", "current_rate")
    inherited = all(getattr(type(learner), name) is getattr(FollowTheLeader, name) for name in posing)
    return inherited and overridden(learner, FollowTheLeader) <= TEMPLATE_SETTINGS


def nearest(p: Array, target: Array, radius: Array, domain: Any) -> Array:
    """The point within `radius` of p that is nearest to `target`."""
    moved = np.clip(target, p - radius, p + radius)
    if domain.is_simplex and domain.total > 0:
        moved *= domain.total / moved.sum(axis=-1, keepdims=True)
    return moved


class LookAhead:
    """Works out the `Iterates` of each block once, for all the inequalities of a run."""

    def __init__(self, learner: FollowTheLeader, engine: str) -> None:
        self.learner, self.engine = learner, engine
        self.proved, self.by_template = 0, has_template_step(learner)
        self._carried = np.zeros((2, 1, learner.arms))  # the sums so far of the estimates, and of their errors
        self._iterates: Iterates | None = None

    def of(self, block: Block) -> Iterates:
        if self._iterates is None or self._iterates.block is not block:
            sums = np.concatenate([self._carried, [block.estimates, block.estimate_error]], axis=1).cumsum(axis=1)
            if not np.isfinite(sums[0]).all():
                raise InputError("losses: their sum over the rounds is too large for a double")
            self._carried = sums[:, -1:]
            kind = Iterates if self.by_template else OwnIterates
            self._iterates = kind(self.learner, block, sums[0, :-1], sums[1, :-1])
            self._prove(self._iterates)
        return self._iterates

    def _prove(self, iterates: Iterates) -> None:
        for row, t in enumerate(iterates.block.t[:, 0].tolist()):
            if not self._is_proved_in(t):
                continue
            try:
                iterates.ahead[row] = _proved(iterates.step_ahead(row), iterates.ahead[row])
                self.proved += 1
            except ProofError:
                if self.engine == "oracle":  # under "auto", the count says that it was not proved
                    raise

    def _is_proved_in(self, t: int) -> bool:
        if self.engine != "auto":
            return self.engine == "oracle"
        is_power_of_two = t.bit_count() == 1
        return (t <= PROVED_AT_FIRST or is_power_of_two) and self.learner.arms <= PROVED_ARMS
