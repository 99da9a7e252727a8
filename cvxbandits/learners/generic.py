"""FTRL and mirror descent with any regularizer, domain, rate and estimator."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.graphs import feedback_graph
from cvxbandits.learners import estimators
from cvxbandits.learners.feedback import all_within
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.loss_ranges import ANY_FINITE
from cvxbandits.learners.templates import ENTROPY, FollowTheLeader, MirrorDescent, _Template
from cvxbandits.problem.domains import Domain, domain_from_record
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import Regularizer, regularizer_from_record
from cvxbandits.schedules import number_or_schedule, rate
from cvxbandits.validation import Array, choice, number

ESTIMATORS = ("full", "importance-weighted", "reduced-variance", "implicit-exploration", "graph", "semi-bandit")
SAFE_EXPONENT = 1e280  # no run is long enough for steps ηℓ of this size to overflow ln p
WITH_BASELINE = ("importance-weighted", "implicit-exploration", "semi-bandit")
# The forms that `identify` tries: each of these terms with each of these estimates.
_TERMS = [{"name": "shannon"}, {"name": "euclidean"}, {"name": "log_barrier"}, {"name": "tsallis", "q": 0.7}]
_ESTIMATES: list[dict[str, Any]] = [{"estimator": "semi-bandit"}, {"estimator": "importance-weighted"}]
_ESTIMATES += [each | {"baseline": 0.5} for each in _ESTIMATES] + [{}, {"hints": "last"}]
FORMS = tuple({"regularizer": [term], "eta": 0.3} | estimate for term in _TERMS for estimate in _ESTIMATES)


class _Generic(_Template):
    loss_range = ANY_FINITE

    def configure(self, regularizer: Any, fixed: Any, eta: Any) -> None:
        self.regularizer = as_regularizer(regularizer, self.arms)
        self.fixed = None if fixed is None else as_regularizer(fixed, self.arms)
        self.eta = rate(eta)
        per_arm = all(term.per_arm for term in self.regularizer.terms)
        self.takes = self.takes | {"eta per arm"} if per_arm else self.takes - {"eta per arm"}

    def configure_estimator(self, estimator: Any, gamma: Any, graph: Any, baseline: Any) -> None:
        self.gamma = None if gamma is None else number_or_schedule(gamma, "gamma")
        self.graph = None if graph is None else feedback_graph(graph, self.arms)
        self.baseline = None if baseline is None else number(baseline, "baseline")
        if isinstance(estimator, estimators.Estimator):
            self.estimator = estimator
        else:
            self.estimator = self._estimator_named(estimator or ("full" if graph is None else "graph"))
        if isinstance(self.estimator, estimators.ImplicitExploration):
            self.takes |= {"gamma"}
        if self.feedback == "semi-bandit" and self.domain.is_simplex_or_box:
            self.domain.require_point(self.arms)
            lower, upper = self.domain.bounds(self.arms)
            if lower.min() < 0 or min(upper.max(), self.domain.total or np.inf) > 1:
                raise InputError("domain: a set is drawn with mean p, so every entry must lie from 0 to 1")

    def _estimator_named(self, given: Any) -> estimators.Estimator:
        name = choice(given, ESTIMATORS, "estimator")
        for field, value, user in [("gamma", self.gamma, "implicit-exploration"), ("graph", self.graph, "graph")]:
            if (value is None) == (name == user):
                raise InputError(f"{field}: it goes with the estimator {user!r}, and only with that")
        if self.baseline is not None and name not in WITH_BASELINE:
            raise InputError(f"baseline: it goes only with the estimators {', '.join(WITH_BASELINE)}")
        baseline = self.baseline or 0.0
        return {
            "full": estimators.Estimator,
            "importance-weighted": lambda: estimators.ImportanceWeighted(baseline),
            "reduced-variance": lambda: estimators.ReducedVariance(self.eta),
            "implicit-exploration": lambda: estimators.ImplicitExploration(self.gamma, None, baseline),
            "graph": lambda: estimators.Observed(feedback_graph(self.graph, self.arms)),
            "semi-bandit": lambda: estimators.SemiBandit(baseline),
        }[name]()


class FTRL(_Generic, FollowTheLeader):
    r"""Follow the regularized leader, with your own regularizer, domain, rate and estimator, for any finite losses.

    **Rule.** With $L$ the sum of the losses or their estimates so far, it plays the point of the `domain` that
    minimises

    $$⟨L, p⟩ + ψ(p) / η_t + φ(p).$$

    $ψ$ is the `regularizer`, and $φ$ is the `fixed` term. The `estimator` is one of these:

    - `"full"`: the losses themselves.
    - `"importance-weighted"`, as in `Exp3`, or `"reduced-variance"`, as in `TsallisINF`.
    - `"implicit-exploration"` with a `gamma`, as in `Exp3IX`.
    - `"graph"` with a `graph`, as in `Exp3Set`.
    - `"semi-bandit"`: a set of arms is played. The estimate is $b + (ℓ_i - b) / p_i$ in the set and $b$ outside it, for
      the `baseline` $b$. The importance-weighted and implicit-exploration estimators take a baseline too.

    `choose()` needs a domain whose points are distributions, or semi-bandit feedback.

    **Defaults.** Shannon entropy on the simplex, $η = 1$, no $φ$, full information and $b = 0$.

    **Guarantee.** With $‖ℓ_t‖$ measured in the local dual norm of $ψ$, and $1 / η_0 = 0$, the regret against the point
    $u$ is at most (Theorem 3)

    $$φ(u) - φ(p_1) + \sum_t (1 / η_t - 1 / η_{t-1}) (ψ(u) - ψ(p_t)) + 2 \sum_t η_t ‖ℓ_t‖^2.$$

    **Source.** For the bound, Erez and Koren, "Towards Best-of-All-Worlds Online Learning with Feedback Graphs"
    (NeurIPS 2021). Checked against the paper: partly. Only its appendix was read.

    >>> import cvxbandits as cb
    >>> learner = cb.FTRL(2, cb.Euclidean(), eta=0.25)
    >>> learner.update(losses=[0, 2])
    >>> learner.probabilities()
    array([0.75, 0.25])
    """

    name = "ftrl"
    hooks = FollowTheLeader.hooks.changed(forms=FORMS)
    shift_invariant = ("total",)

    def __init__(
        self,
        arms: int,
        regularizer: Any = ENTROPY,
        domain: Any = None,
        eta: Any = 1.0,
        estimator: Any = None,
        fixed: Any = None,
        gamma: Any = None,
        graph: Any = None,
        baseline: float | None = None,
        **options: Any,
    ) -> None:
        self.domain = as_domain(domain, SIMPLEX)
        super().__init__(arms, **options)
        self.configure(regularizer, fixed, eta)
        self.configure_estimator(estimator, gamma, graph, baseline)
        Step(np.zeros(self.arms), self.regularizer, self.domain, self._prior, fixed=self.fixed)  # for its checks

    def learn(self, losses: Array, p: Array) -> None:
        with np.errstate(over="ignore"):
            total = self.total + losses
        if not np.isfinite(total).all():
            raise InputError("losses: their sum over the rounds is too large for a double")
        self.total = total

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ φ(u) − φ(p₁) + Σ (1/η_t − 1/η_{t−1})(ψ(u) − ψ(p_t)) + 2 Σ η_t ‖ℓ_t‖²_{t,*}"
        return Guarantee(statement, "Erez and Koren, Theorem 3")


class OMD(_Generic, MirrorDescent):
    r"""Online mirror descent, with your own regularizer, domain, rate and estimator, for any finite losses.

    **Rule.** With $D$ the Bregman divergence of the `regularizer` $ψ$, the next point $p_{t+1}$ is the point of the
    `domain` that minimises

    $$⟨ℓ_t, p⟩ + φ(p) + D(p, p_t) / η_t.$$

    $φ$ is the `fixed` term. With entropy for both $ψ$ and $φ$, this is magnetic mirror descent. It starts from the
    minimiser of $ψ$, or from the point that is nearest to `start` or to the prior.

    **Defaults.** The defaults and the estimators are those of `FTRL`.

    **Guarantee.** At a constant rate and without $φ$, the three-point identity of divergences bounds the regret against
    the point $u$ by

    $$D(u, p_1) / η + \sum_t (⟨ℓ_t, p_t - p_{t+1}⟩ - D(p_{t+1}, p_t) / η).$$

    **Source.** McMahan, "A Survey of Algorithms and Analysis for Adaptive Online Learning" (2017), Eq. (27).
    Checked against the paper: partly. The rule is the paper's, and the bound is derived for it. What Shalev-Shwartz
    (2012) calls online mirror descent is our `FTRL`, and the two can differ once a point meets a bound of the domain.

    >>> import cvxbandits as cb
    >>> learner = cb.OMD(2, cb.Euclidean(), eta=0.25, start=[0.25, 0.75])
    >>> learner.update(losses=[0, 2])
    >>> learner.probabilities()
    array([0.5, 0.5])
    """

    name = "omd"
    hooks = MirrorDescent.hooks.changed(forms=(*FORMS, {"eta": 0.3, "fixed": [{"name": "shannon", "weight": 0.1}]}))

    def __init__(
        self,
        arms: int,
        regularizer: Any = ENTROPY,
        domain: Any = None,
        eta: Any = 1.0,
        estimator: Any = None,
        start: Any = None,
        gamma: Any = None,
        graph: Any = None,
        fixed: Any = None,
        baseline: float | None = None,
        **options: Any,
    ) -> None:
        self.domain = as_domain(domain, SIMPLEX)
        super().__init__(arms, **options)
        self.configure(regularizer, fixed, eta)
        self.configure_estimator(estimator, gamma, graph, baseline)
        if start is not None and self._prior is not None:
            raise InputError("prior: mirror descent starts from it, so give it or start, not both")
        first = self._prior if start is None else start
        point = Step(np.zeros(self.arms), self.regularizer, self.domain, first).previous
        if self.fixed is not None:
            Step(np.zeros(self.arms), self.regularizer, self.domain, point, fixed=self.fixed)  # for its checks
        self.start = None if start is None else point
        self.by_logarithm = bool(self.regularizer.steep(self.arms).all())  # the regularizer is only now the given one
        self.previous, self.log_previous = None if point is None else self.filled(point), None

    def learn(self, losses: Array, p: Array) -> None:
        eta = self.current_rate()
        harmless = SAFE_EXPONENT / (eta if type(eta) is float else float(eta.max()))
        if self.by_logarithm and not all_within(losses, -harmless, harmless):
            log_p = self._solution.log_p
            with np.errstate(over="ignore"):
                moved = log_p - eta * (losses - losses.min(axis=-1, keepdims=True))
            if (np.isinf(moved) & np.isfinite(log_p)).any():
                raise InputError("losses: their sum over the rounds, times the rate, is too large for a double")
        self.descend(losses, eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ D_ψ(u, p₁)/η + Σ (⟨ℓ_t, p_t − p_{t+1}⟩ − D_ψ(p_{t+1}, p_t)/η)"
        assumptions = {"a constant rate": not self.eta.power, "no fixed term": self.fixed is None}
        return Guarantee(statement, "the three-point identity", assumptions)


def as_regularizer(value: Any, arms: int) -> Regularizer:
    return (value if isinstance(value, Regularizer) else regularizer_from_record(value)).for_arms(arms)


def as_domain(value: Any, default: Domain) -> Domain:
    if value is None:
        return default
    return value if isinstance(value, Domain) else domain_from_record(value)
