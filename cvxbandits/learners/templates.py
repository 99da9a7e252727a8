"""The two templates that most learners fill in: follow the regularized leader, and mirror descent."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner
from cvxbandits.learners.hooks import cannot_resume
from cvxbandits.learners.options import STEPPED
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Euclidean, Regularizer, Shannon, combined
from cvxbandits.schedules import Rate
from cvxbandits.validation import Array

ENTROPY = Shannon()
SQUARES = Euclidean()
NEAR_BOUND = 1e-6  # a projection may leave an entry so far inside the bound at which it belongs
SUMMED_ROUNDS = 100_000  # the rates of so many rounds are quickly added one by one
STRETCHES = 2000  # later rounds are bounded in so many stretches, each under 2% longer than the last


class _Template(Learner):
    """ψ is `regularizer`, and φ is `fixed` if there is one."""

    takes = STEPPED
    regularizer: Regularizer = ENTROPY
    fixed: Regularizer | None = None
    eta: Any = Rate(1.0)

    def scaled_regularizer(self, eta: Any) -> Regularizer:
        """ψ/η, for one rate or one per arm. A learner whose ψ depends on the past writes its own."""
        if type(eta) is not np.ndarray:
            return self.regularizer if eta == 1 else self.regularizer * (1 / eta)
        return combined(term.reweighted(term.weight * (1 / eta)) for term in self.regularizer.terms)

    def _is_plain(self, template: type["_Template"]) -> bool:
        """Does it remember no more than the template does?"""
        return self.state == template.state and type(self).scaled_regularizer is template.scaled_regularizer


class FollowTheLeader(_Template):
    """p_t = argmin ⟨L_{t−1} + m_t, p⟩ + ψ(p)/η_t + φ(p), where L sums the losses or their estimates.

    m_t is the round's hint, or 0. With a prior π, ψ(p) becomes the divergence D_ψ(p, π).
    """

    state: tuple[str, ...] = ("total",)
    shift_invariant = ("total",)
    takes = STEPPED | {"eta per arm"}

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def step_for(self, total: Array) -> Step:
        """This round's step, had the losses so far added up to `total`."""
        scaled = self.scaled_regularizer(self.current_rate())
        if self._prior is not None:
            prior = np.broadcast_to(self._prior, total.shape).copy()
            return Step.unchecked(total, scaled, self.domain, prior, None, self.fixed)
        return Step.unchecked(total, scaled if self.fixed is None else scaled + self.fixed, self.domain)

    def distribution(self) -> Array:
        hint = self._current_hint()
        return self.solve(self.step_for(self.total if hint is None else self.total + hint)).p

    def learn(self, losses: Array, p: Array) -> None:
        self.total = self.total + losses

    def _resume(self, point: Array) -> None:
        """Take the totals at which `point` is played. At the minimiser they cancel the slopes."""
        if not self._is_plain(FollowTheLeader) or not self.domain.is_simplex_or_box:
            return cannot_resume(self, point)
        step = self.step_for(self.filled(0.0))
        (lower, upper), margin = step.bounds(), np.where(step.penalty.steep(self.arms), 0, NEAR_BOUND)
        if not ((point > lower + margin) & (point < upper - margin) & (point != 0)).all():
            raise InputError("an entry of the first p is at 0 or at a bound, which hides its total loss")
        rows = zip(step.rows(), point.reshape(-1, self.arms), strict=True)
        slopes = [row.penalty.gradient(p) + row.linear_costs(np.asarray) for row, p in rows]
        self.total = -np.reshape(slopes, point.shape)

    hooks = _Template.hooks.changed(resume=_resume)


class MirrorDescent(_Template):
    """v_{t+1} = argmin ⟨ℓ_t, v⟩ + φ(v) + D_ψ(v, u_t)/η_t, and u_{t+1} = `shared(v_{t+1})`, by default v itself.

    It plays u_t, or with a hint m_t the argmin of ⟨m_t, p⟩ + D_ψ(p, u_t)/η_t. u₁ is the point of the domain that is
    nearest to the prior. A step is kept unsolved until its answer is played, so that `steps()` can show it.
    """

    state: tuple[str, ...] = ("previous", "log_previous", "pending", "pending_rate")
    previous: Any
    log_previous: Any

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.pending, self.pending_rate = self.filled(0.0), 1.0  # the losses and the rate of the step to come
        self.steps_taken = 0
        self.start_from(self._prior_weights())

    @cached_property
    def by_logarithm(self) -> bool:
        """Is u kept by its logarithm? A steep regularizer, such as entropy, can push it below the range of doubles."""
        return bool(self.regularizer.steep(self.arms).all())

    def start_from(self, point: Array) -> None:
        """Start from the point of the domain that is nearest to this, which a first step without losses finds."""
        self.previous, self.log_previous = (None, np.log(point)) if self.by_logarithm else (point, None)

    def _resume(self, point: Array) -> None:
        if not (self._is_plain(MirrorDescent) or (self.hooks.starts_anywhere and self.round == 1)):
            return cannot_resume(self, point)
        if (point[..., self.scaled_regularizer(1.0).steep(self.arms)] <= 0).any():
            raise InputError("an entry of the first p is 0, which hides how small it was")
        self.start_from(point)

    hooks = _Template.hooks.changed(resume=_resume)

    def scale_previous(self, factor: Array) -> None:
        """Scale the previous point, as if a program had missed the total by this factor and played it normalised."""
        if self.log_previous is not None:
            self.log_previous = self.log_previous + np.log(factor)
        elif self.previous is not None:
            self.previous = self.previous * factor

    def shared(self, v: Array) -> Array:
        """The point that follows from the step's answer v. If it is not v itself, it must be positive."""
        return v

    def unshared(self, u: Array) -> Array:
        """The v from which `shared` makes u. A learner that writes it lets the checker read its updates."""
        return u

    def distribution(self) -> Array:
        fixed, scaled = self.fixed if self.steps_taken else None, self.scaled_regularizer(self.pending_rate)
        answer = self.solve(Step.unchecked(self.pending, scaled, self.domain, self.previous, self.log_previous, fixed))
        u = self.shared(answer.p) if self.steps_taken else answer.p
        self._anchor = (None, answer.log_p if u is answer.p else np.log(u)) if self.by_logarithm else (u, None)
        if (hint := self._current_hint()) is None:
            return u
        scaled = self.scaled_regularizer(self.current_rate())
        return self.solve(Step.unchecked(hint, scaled, self.domain, *self._anchor)).p

    def descend(self, losses: Array, eta: Any = 1.0) -> None:
        """Take the step from u_t on these losses at this rate."""
        self._own_distribution()
        self.previous, self.log_previous = self._anchor
        self.pending, self.pending_rate = losses, eta
        self.steps_taken += 1

    def learn(self, losses: Array, p: Array) -> None:
        self.descend(losses, self.current_rate())


def summed_rates(eta: Rate, rounds: int) -> float:
    """Σ η_t, or for a long run an upper bound on it."""
    first = min(rounds, SUMMED_ROUNDS)
    total = float((eta.scale * np.maximum(np.arange(1.0, first + 1) + eta.shift, 1) ** eta.power).sum())
    ends = np.geomspace(first, rounds, STRETCHES).astype(int).tolist() if rounds > first else []
    return total + sum((b - a) * max(eta(a), eta(b)) for a, b in pairwise(ends))
