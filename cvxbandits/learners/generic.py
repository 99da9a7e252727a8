"""FTRL and mirror descent with any regularizer, domain, rate and estimator."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.graphs import feedback_graph
from cvxbandits.learners import estimators
from cvxbandits.learners.base import ANY_FINITE, Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import ENTROPY, FollowTheLeader
from cvxbandits.problem.domains import Domain, domain_from_record
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import Regularizer, regularizer_from_record
from cvxbandits.schedules import rate
from cvxbandits.validation import Array, choice, within

ESTIMATORS = ("full", "importance-weighted", "reduced-variance", "implicit-exploration", "graph")


class _Generic(Learner):
    loss_range = ANY_FINITE

    def configure(self, regularizer: Any, domain: Any, eta: Any, estimator: Any, gamma: Any, graph: Any) -> None:
        self.regularizer = _regularizer(regularizer, self.arms)
        self.domain = (
            SIMPLEX if domain is None else domain if isinstance(domain, Domain) else domain_from_record(domain)
        )
        self.eta = rate(eta)
        self.gamma = None if gamma is None else within(gamma, "gamma", 0, np.inf)
        self.graph = None if graph is None else feedback_graph(graph, self.arms)
        if isinstance(estimator, estimators.Estimator):
            self.estimator = estimator
            return
        name = choice(estimator or ("full" if graph is None else "graph"), ESTIMATORS, "estimator")
        for field, value, user in [("gamma", gamma, "implicit-exploration"), ("graph", graph, "graph")]:
            if (value is None) == (name == user):
                raise InputError(f"{field}: it goes with the estimator {user!r}, and only with that")
        self.estimator = {
            "full": estimators.Estimator,
            "importance-weighted": estimators.ImportanceWeighted,
            "reduced-variance": lambda: estimators.ReducedVariance(self.eta),
            "implicit-exploration": lambda: estimators.ImplicitExploration(self.gamma or 0.0),
            "graph": lambda: estimators.Observed(feedback_graph(self.graph, self.arms)),
        }[name]()

    def choose(self) -> Any:
        p = self.current()
        if p.min() < 0 or abs(p.sum(axis=-1) - 1).max() > 1e-9:
            raise InputError("choose: the points of this domain are not distributions over the arms")
        return super().choose()


class FTRL(_Generic, FollowTheLeader):
    """Follow the regularized leader: p_t = argmin ⟨L_{t−1}, p⟩ + ψ(p)/η_t + φ(p) over the domain.

    ψ is `regularizer` and φ is `fixed`. Losses may be any finite numbers.

    >>> import cvxbandits as cb
    >>> learner = cb.FTRL(2, cb.Euclidean(), eta=0.25)
    >>> learner.update(losses=[0, 2])
    >>> learner.probabilities()
    array([0.75, 0.25])
    """

    name = "ftrl"

    def __init__(
        self,
        arms: int,
        regularizer: Any = ENTROPY,
        domain: Any = None,
        eta: Any = 1.0,
        estimator: Any = None,
        fixed: Any = None,
        gamma: float | None = None,
        graph: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.configure(regularizer, domain, eta, estimator, gamma, graph)
        self.fixed = None if fixed is None else _regularizer(fixed, self.arms)
        Step(np.zeros(self.arms), self.step_for(self.total).regularizer, self.domain)  # for its checks

    def learn(self, losses: Array, p: Array) -> None:
        with np.errstate(over="ignore"):
            total = self.total + losses
        if not np.isfinite(total).all():
            raise InputError("losses: their sum over the rounds is too large for a double")
        self.total = total

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ φ(u) − φ(p₁) + Σ (1/η_t − 1/η_{t−1})(ψ(u) − ψ(p_t)) + 2 Σ η_t ‖ℓ_t‖²_{t,*}"
        return Guarantee(statement, "Erez and Koren, Theorem 3")


class OMD(_Generic):
    """Online mirror descent: p_{t+1} = argmin ⟨ℓ_t, p⟩ + D_ψ(p, p_t)/η_t over the domain.

    It starts from the minimiser of ψ, or from the point nearest to `start`. Losses may be any finite numbers.
    """

    name = "omd"
    state = ("previous", "log_previous", "pending")

    def __init__(
        self,
        arms: int,
        regularizer: Any = ENTROPY,
        domain: Any = None,
        eta: Any = 1.0,
        estimator: Any = None,
        start: Any = None,
        gamma: float | None = None,
        graph: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.configure(regularizer, domain, eta, estimator, gamma, graph)
        self.start = Step(np.zeros(self.arms), self.regularizer, self.domain, start).previous
        self.pending = self.filled(0.0)
        self.previous = None if self.start is None else self.pending + self.start
        self.log_previous: Array | None = None
        # Entropy can push p below the range of doubles, so then the point is kept by its logarithm.
        self._by_logarithm = bool(self.regularizer.steep(self.arms).all())

    def distribution(self) -> Array:
        scaled = self.regularizer * (1 / self.eta(max(self.round - 1, 1)))
        return self.solve(Step.unchecked(self.pending, scaled, self.domain, self.previous, self.log_previous)).p

    def learn(self, losses: Array, p: Array) -> None:
        if self._by_logarithm and float(abs(losses).max()) * self.eta(self.round) > 1e280:
            log_p = self.solution.log_p
            with np.errstate(over="ignore"):
                moved = log_p - self.eta(self.round) * (losses - losses.min(axis=-1, keepdims=True))
            if (np.isinf(moved) & np.isfinite(log_p)).any():
                raise InputError("losses: their sum over the rounds, times the rate, is too large for a double")
        point = (None, self.solution.log_p) if self._by_logarithm else (self.solution.p, None)
        self.pending, (self.previous, self.log_previous) = losses, point

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ D_ψ(u, p₁)/η + Σ (⟨ℓ_t, p_t − p_{t+1}⟩ − D_ψ(p_{t+1}, p_t)/η)"
        return Guarantee(statement, "the three-point identity", {"a constant rate": not self.eta.power})


def _regularizer(value: Any, arms: int) -> Regularizer:
    return (value if isinstance(value, Regularizer) else regularizer_from_record(value)).for_arms(arms)
