"""From what a learner sees to an estimate of the whole loss vector."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cvxbandits.graphs import FeedbackGraph
from cvxbandits.problem.terms import CliqueTerm
from cvxbandits.schedules import at
from cvxbandits.validation import Array

NEGLIGIBLE = 1e-300  # added to a divisor so that 0/0 is 0; it vanishes in rounding beside any that is accepted
LEAST_CHANCE = 1e-280  # far enough above NEGLIGIBLE for that, and sums of its inverse stay within doubles


def played(arm: Any) -> Any:
    """The index of each row's played arm in an array of shape (..., arms)."""
    return arm if type(arm) is int else (*_rows(arm.shape), arm)


@lru_cache(maxsize=8)
def _rows(batch: tuple[int, ...]) -> tuple[Array, ...]:
    return np.indices(batch, sparse=True)


class Estimator:
    """Full information: the losses themselves."""

    name = "full"
    feedback = "full"
    depends_on_round = False

    def seen(self, arm: Any) -> Any:
        """The losses that the estimate needs, if it takes a whole vector of which only some are seen."""
        return None

    def given(self, known: Mapping[str, Any]) -> "Estimator":
        """The estimator of a round that brings its own `eta` or `gamma`."""
        return self

    def chance(self, p: Array, arm: Any) -> Any:
        """What an observed loss is divided by."""
        return 1.0

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        """ℓ̂ in round t, from the losses seen after `arm` was drawn from p."""
        return losses

    def to_record(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return repr(self.name)


class ImportanceWeighted(Estimator):
    """ℓ̂ = b + e_I (ℓ_I − b)/p_I for the `baseline` b, by default 0. It is unbiased."""

    name = "importance-weighted"
    feedback = "bandit"
    baseline = 0.0

    def __init__(self, baseline: float = 0.0) -> None:
        self.baseline = baseline

    def chance(self, p: Array, arm: Any) -> Any:
        return p[played(arm)] + NEGLIGIBLE

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        estimate = np.zeros(p.shape)
        estimate[played(arm)] = (losses - self.baseline if self.baseline else losses) / self.chance(p, arm)
        return estimate + self.baseline if self.baseline else estimate


class Gains(ImportanceWeighted):
    """ℓ̂ = −e_I (1 − ℓ_I)/p_I: minus the estimated gains, whose mean is ℓ − 1."""

    name = "gains"

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        return super().estimate(losses - 1, arm, p, t)


class OptimisticGains(Gains):
    """Minus the gains x̂_j + bonus/p_j. Every arm gets the bonus, so their sum is an upper confidence bound."""

    name = "optimistic-gains"

    def __init__(self, bonus: float) -> None:
        self.bonus = bonus

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        return super().estimate(losses, arm, p, t) - self.bonus / np.where(p > 0, p, np.inf)  # a sleeping arm has 0


class ImplicitExploration(ImportanceWeighted):
    """ℓ̂ = e_I ℓ_I/(p_I + γ_t), whose mean is ℓ p/(p + γ_t). Without a `gamma`, γ_t = η_t/2."""

    name = "implicit-exploration"
    depends_on_round = True

    def __init__(self, gamma: Any, eta: Any = None, baseline: float = 0.0) -> None:
        self.gamma, self.eta, self.baseline = gamma, eta, baseline

    def given(self, known: Mapping[str, Any]) -> Estimator:
        if "gamma" not in known and "eta" not in known:
            return self
        return ImplicitExploration(known.get("gamma", self.gamma), known.get("eta", self.eta), self.baseline)

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        gamma = at(self.eta, t) / 2 if self.gamma is None else at(self.gamma, t)
        return super().estimate(losses, arm, p + gamma, t)


class ReducedVariance(ImportanceWeighted):
    """ℓ̂ = B + e_I (ℓ_I − B_I)/p_I with B_i = ½·1{p_i ≥ η_t²}, which is unbiased."""

    name = "reduced-variance"
    depends_on_round = True

    def __init__(self, eta: Any) -> None:
        self.eta = eta

    def given(self, known: Mapping[str, Any]) -> Estimator:
        return ReducedVariance(known["eta"]) if "eta" in known else self

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        baseline = 0.5 * (p >= at(self.eta, t) ** 2)
        return baseline + super().estimate(losses - baseline[played(arm)], arm, p, t)


class SemiBandit(Estimator):
    """ℓ̂_i = b + 1{i was in the set}(ℓ_i − b)/p_i for the `baseline` b, which is unbiased. `arm` is true on the set."""

    name = "semi-bandit"
    feedback = "semi-bandit"

    def __init__(self, baseline: float = 0.0) -> None:
        self.baseline = baseline

    def seen(self, arm: Any) -> Array:
        return arm

    def chance(self, p: Array, arm: Any) -> Any:
        return p + NEGLIGIBLE

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        return self.baseline + np.where(arm, losses - self.baseline, 0.0) / self.chance(p, arm)


class Observed(Estimator):
    """ℓ̂_i = ℓ_i·1{i is seen}/P(i is seen), which is unbiased."""

    name = "graph"
    feedback = "graph"

    def __init__(self, graph: FeedbackGraph) -> None:
        self.graph = graph
        self._shows = graph.shows.astype(float)

    def seen(self, arm: Any) -> Array:
        return self.graph.shows[arm]

    def chance(self, p: Array, arm: Any) -> Any:
        return (p[..., None, :] @ self._shows)[..., 0, :] + NEGLIGIBLE  # row by row, so the batch cannot matter

    def estimate(self, losses: Any, arm: Any, p: Array, t: int) -> Array:
        return np.where(self.seen(arm), losses, 0.0) / self.chance(p, arm)


class InClique(Observed):
    """ℓ̂_i = ℓ_i/p(V_k) for i in the played arm's clique V_k, and 0 elsewhere, which is unbiased."""

    name = "clique"

    def __init__(self, partition: CliqueTerm) -> None:
        self.partition = partition

    def seen(self, arm: Any) -> Array:
        return self.partition.clique_of == self.partition.clique_of[arm][..., None]

    def chance(self, p: Array, arm: Any) -> Any:
        return self.partition.masses(p)[..., self.partition.clique_of] + NEGLIGIBLE
