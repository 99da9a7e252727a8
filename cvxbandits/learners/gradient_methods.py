"""Online convex optimisation with a metric that is learnt from the gradients. A round's `losses` are its gradient g."""

from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.generic import as_domain, as_regularizer
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.hooks import perturbed
from cvxbandits.learners.loss_ranges import WIDE
from cvxbandits.learners.options import STEPPED
from cvxbandits.learners.templates import SQUARES, FollowTheLeader, MirrorDescent
from cvxbandits.limits import MAX_MATRIX_ARMS
from cvxbandits.problem.domains import Box
from cvxbandits.problem.step import SIMPLEX, Step
from cvxbandits.problem.terms import L1, Euclidean, Quadratic, Regularizer
from cvxbandits.schedules import LEAST_MODERATE, MOST_MODERATE, moderate_rate
from cvxbandits.validation import Array, integer, within

EVERYWHERE = Box(None, None)


def _diagonal(weights: Array, hint: Array | None, remedy: str, movable: Any = False) -> Regularizer:
    """½ Σ w x². A weight is 0 only where every gradient has been 0.

    Unless a fixed term has made such a coordinate `movable`, it is as near to 0 as it can be, and staying is best at
    any weight. So it gets the weight 1, which makes staying the only best.
    """
    if hint is not None and hint[weights == 0].any():
        raise InputError(f"hint: where no gradient has been seen, its step has no bound; give a {remedy} above 0")
    return SQUARES.reweighted(np.where((weights > 0) | movable, weights, 1.0))


class FTRLProximal(FollowTheLeader):
    r"""Online convex optimisation with sparse answers. A round's `losses` are the gradient $g$ at the point $x$.

    **Rule.** It keeps two sums per coordinate, $n_i' = n_i + g_i^2$ and
    $z_i' = z_i + g_i - x_i (\sqrt{n_i'} - \sqrt{n_i}) / α$. From $x = 0$, it plays the minimiser of

    $$⟨z, x⟩ + λ_1 ‖x‖_1 + \frac{1}{2} \sum_i (λ_2 + (β + \sqrt{n_i}) / α) x_i^2.$$

    $λ_1$ is `l1`, $λ_2$ is `l2`, and $n$ starts at `initial`. Keras's `l2_regularization_strength` is $λ_2 / 2$.

    **Defaults.** $α = β = 1$, and 0 for the rest. They are our choice, so tune them to the problem.

    **Guarantee.** If $D$ bounds every $|u_i - x_{t,i}|$, the regret against the point $u$ is at most
    $λ_1 ‖u‖_1 + (λ_2 + β / α) ‖u‖^2 / 2 + (D^2 / (2α) + α) \sum_i \sqrt{n_i}$ (Theorem 10 for this regularizer, summed
    by Lemma 4).

    **Source.** The rule is from McMahan et al., "Ad Click Prediction: a View from the Trenches" (2013). The bound is
    from McMahan, "A Survey of Algorithms and Analysis for Adaptive Online Learning" (2017), Section 3.4.
    Checked against the paper: partly. Only the survey was read.

    >>> learner = FTRLProximal(2, alpha=1, beta=1, l1=0.5)
    >>> learner.update(losses=[-1, 0.25])
    >>> learner.probabilities()
    array([0.25, 0.  ])
    """

    name = "ftrl-proximal"
    state = ("total", "squares")  # z and n
    loss_range = WIDE
    domain = EVERYWHERE
    takes = STEPPED - {"eta"}

    def __init__(
        self,
        arms: int,
        alpha: float = 1.0,
        beta: float = 1.0,
        l1: float = 0.0,
        l2: float = 0.0,
        initial: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        self.alpha, self.beta = (
            within(alpha, "alpha", LEAST_MODERATE, MOST_MODERATE),
            within(beta, "beta", 0, MOST_MODERATE),
        )
        self.l1, self.l2 = within(l1, "l1", 0, MOST_MODERATE), within(l2, "l2", 0, MOST_MODERATE)
        self.initial = within(initial, "initial", 0, MOST_MODERATE)
        self.fixed, self.squares = L1(self.l1) if self.l1 else None, self.filled(self.initial)

    def scaled_regularizer(self, eta: Any) -> Regularizer:
        return _diagonal(self.l2 + (self.beta + np.sqrt(self.squares)) / self.alpha, self._current_hint(), "beta")

    def learn(self, losses: Array, p: Array) -> None:
        squares = self.squares + losses * losses
        self.total = self.total + losses - p * (np.sqrt(squares) - np.sqrt(self.squares)) / self.alpha
        self.squares = squares

    def _rounding_scale(self, name: str, array: Array) -> Array:
        return abs(array) + np.sqrt(self.squares) if name == "total" else abs(array)  # z sums gradients that cancel

    hooks = FollowTheLeader.hooks.changed(
        forms=tuple({"alpha": 0.3, "beta": 1.0} | more for more in [{}, {"l1": 0.3}, {"l1": 0.3, "initial": 0.1}]),
        rounding_scale=_rounding_scale,
    )

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ λ₁‖u‖₁ + (λ₂ + β/α)‖u‖²/2 + (D²/2α + α) Σ √n_i, where D bounds each |u_i − x_ti|"
        return Guarantee(statement, "from McMahan, Theorem 10 and Lemma 4")


class AdaGrad(MirrorDescent):
    r"""Gradient descent with one rate per coordinate. A round's `losses` are the gradient $g$ at the point $x$.

    **Rule.** Let $n_i$ be `initial` plus the sum of $g_i^2$, this round included. From $x = 0$, the next point is the
    $y$ in the `domain` that minimises

    $$⟨g, y⟩ + φ(y) + \frac{1}{2η} \sum_i (δ + \sqrt{n_i}) (y_i - x_i)^2.$$

    $φ$ is the `fixed` term, such as an `L1`. Where $δ + \sqrt{n_i}$ is 0, only $φ$ moves $x_i$. If a custom $φ$
    then leaves it undecided, the oracle says so, and a $δ$ above 0 settles it.

    **Defaults.** $η = 1$, $δ = 0$, no $φ$, no bounds, and an `initial` of 0, where Keras has 0.1. They are our choice,
    so tune them to the problem.

    **Guarantee.** Suppose a constant rate, no $φ$ and an `initial` of 0. If $D$ bounds every $|u_i - x_{t,i}|$, the
    regret against the point $u$ is at most $δ ‖u‖^2 / (2η) + (D^2 / (2η) + η) \sum_i \sqrt{n_i}$ (Theorem 5 and
    Corollary 6). The paper leaves out the first term, which a large $δ$ needs.

    **Source.** Duchi, Hazan and Singer, "Adaptive Subgradient Methods for Online Learning and Stochastic Optimization"
    (2011). Checked against the paper: yes.

    >>> learner = AdaGrad(2, eta=0.5, delta=1)
    >>> learner.update(losses=[-1, 3])
    >>> learner.probabilities()
    array([ 0.25 , -0.375])
    """

    name = "adagrad"
    hooks = MirrorDescent.hooks.changed(
        forms=({"eta": 0.3}, {"eta": 0.3, "delta": 0.1}, {"eta": 0.3, "initial": 0.1}), starts_anywhere=True
    )
    state = (*MirrorDescent.state, "squares")
    loss_range = WIDE
    by_logarithm = False
    takes = STEPPED - {"prior"} | {"eta per arm"}

    def __init__(
        self,
        arms: int,
        eta: Any = 1.0,
        delta: float = 0.0,
        domain: Any = None,
        fixed: Any = None,
        initial: float = 0.0,
        **options: Any,
    ) -> None:
        self.domain = as_domain(domain, EVERYWHERE)
        super().__init__(arms, **options)
        self.eta, self.delta = moderate_rate(eta), within(delta, "delta", 0, MOST_MODERATE)
        self.initial = within(initial, "initial", 0, MOST_MODERATE)
        self.fixed = None if fixed is None else as_regularizer(fixed, self.arms)
        if not (self.delta or self.initial) and (self.domain.is_simplex or not self.domain.coordinatewise):
            raise InputError(f"delta: on a {self.domain.name} give one above 0, or a gradient of 0 has no single step")
        Step(np.zeros(self.arms), SQUARES, self.domain, np.zeros(self.arms), fixed=self.fixed)  # for its checks
        self._movable = np.zeros(self.arms, dtype=bool)  # where φ may lead away from 0
        if self.fixed is not None:
            for term in self.fixed.terms:
                if not isinstance(term, L1 | Euclidean):
                    self._movable |= term.weight > 0
        self.squares = self.filled(self.initial)
        self.start_from(self.filled(0.0))

    def scaled_regularizer(self, eta: Any) -> Regularizer:
        weights, hint = (self.delta + np.sqrt(self.squares)) / eta, self._current_hint()
        movable = self._movable if self.steps_taken else False  # the step that finds the start has no φ
        if hint is not None and (movable & (weights == 0)).any():
            raise InputError("hint: with no gradient seen, a coordinate may go anywhere; give a delta above 0")
        return _diagonal(weights, hint, "delta", movable)

    def learn(self, losses: Array, p: Array) -> None:
        super().learn(losses, p)
        self.squares = self.squares + losses * losses

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "Regret ≤ δ‖u‖²/2η + (D²/2η + η) Σ_i √(Σ_t g_ti²), where D bounds each |u_i − x_ti|"
        assumptions = {"a constant rate": not self.eta.power, "no fixed term": self.fixed is None}
        assumptions["an `initial` of 0"] = not self.initial
        return Guarantee(statement, "Duchi, Hazan and Singer, Theorem 5, with the term in δ", assumptions)


class OnlineNewtonStep(MirrorDescent):
    r"""A learner for curved losses, such as a portfolio's. A round's `losses` are the gradient $g$ at the point $x$.

    **Rule.** Let $A = εI + \sum_t g_t g_t^\top$, this round included. From the uniform point, the next point is the $y$
    in the `domain` that minimises

    $$⟨g, y⟩ + \frac{β}{2} (y - x)^\top A (y - x).$$

    **Defaults.** $β = ε = 1$, on the simplex. They are our choice, so tune them to the problem.

    **Guarantee.** Suppose that each round's loss $f$ has $f(u) ≥ f(x) + ⟨g, u - x⟩ + (β/2) ⟨g, u - x⟩^2$, as an
    exp-concave loss does for a small enough $β$. Then the regret against the point $u$ is at most
    $βε ‖u - x_1‖^2 / 2 + \ln \det(A / ε) / (2β)$, by summing the steps' optimality conditions. For bounded gradients
    that is $O(K \ln T)$. The learner sees only gradients, so it cannot show that the assumption holds, and never says
    that the guarantee applies. The default $β = 1$ is too large for a portfolio's log loss.

    **Source.** Hazan, Agarwal and Kale, "Logarithmic Regret Algorithms for Online Convex Optimization" (2007).
    Checked against the paper: no. The rule and defaults are at second hand; the bound is derived for this rule, and
    tested.

    >>> learner = OnlineNewtonStep(2, beta=1, epsilon=1)
    >>> learner.update(losses=[1, 0])
    >>> learner.probabilities().round(4)
    array([0.1667, 0.8333])
    """

    name = "online-newton-step"
    state = (*MirrorDescent.state, "matrix")
    loss_range = WIDE
    by_logarithm = False
    takes = STEPPED - {"eta"}

    def __init__(self, arms: int, beta: float = 1.0, epsilon: float = 1.0, domain: Any = None, **options: Any) -> None:
        self.domain = as_domain(domain, SIMPLEX)
        super().__init__(integer(arms, "arms", 1, MAX_MATRIX_ARMS), **options)
        self._check_size((*self.batch, self.arms))
        self.beta, self.epsilon = (
            within(beta, "beta", LEAST_MODERATE, MOST_MODERATE),
            within(epsilon, "epsilon", LEAST_MODERATE, MOST_MODERATE),
        )
        self.domain.require_point(self.arms)
        self.matrix = np.broadcast_to(self.epsilon * np.eye(self.arms), (*self.batch, self.arms, self.arms)).copy()

    def scaled_regularizer(self, eta: Any) -> Regularizer:
        return Quadratic.unchecked((self.matrix + self.matrix.swapaxes(-1, -2)) / 2, self.beta)

    def learn(self, losses: Array, p: Array) -> None:
        super().learn(losses, p)
        self.matrix = self.matrix + losses[..., :, None] * losses[..., None, :]

    def _rounded(self, name: str, array: Array, noise: Array) -> Array:
        """The state as rounding might leave it. Solving with A loses digits in proportion to A/ε; A stays definite."""
        if name != "matrix":
            return perturbed(self, name, array, noise)
        sizes, axes = np.linalg.eigh(array)
        error = np.clip(noise * (sizes[..., -1:, None] / self.epsilon), -0.5 / self.arms, 0.5 / self.arms)
        root = axes * np.sqrt(np.maximum(sizes, self.epsilon))[..., None, :] @ (np.eye(self.arms) + error)
        return np.where(noise.any(axis=(-2, -1), keepdims=True), root @ root.swapaxes(-1, -2), array)

    hooks = MirrorDescent.hooks.changed(forms=({"beta": 1.0, "epsilon": 1.0},), rounded=_rounded)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "If f(u) ≥ f(x) + g·(u − x) + (β/2)(g·(u − x))² in each round, regret ≤ βε‖u − x₁‖²/2 + ln det(A/ε)/2β",
            "the steps' optimality conditions, after Hazan, Agarwal and Kale",
            {"losses that are known to be curved enough for β, which gradients cannot show": False},
        )
