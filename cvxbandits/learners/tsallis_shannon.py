"""Erez and Koren, "Towards Best-of-All-Worlds Online Learning with Feedback Graphs", Algorithm 1."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.graphs import feedback_graph
from cvxbandits.learners.estimators import InClique
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.terms import CliqueBarrier, TsallisShannon
from cvxbandits.schedules import Rate, rate
from cvxbandits.validation import within

PAPER_RATE = Rate(1.0, -0.5)


class TsallisShannonFTRL(FollowTheLeader):
    r"""One learner for adversarial, stochastic and corrupted losses in [0, 1], on a feedback graph.

    The $N$ arms are split into $K$ `cliques` $V_k$, and playing an arm shows its whole clique. Given a `graph` instead,
    it looks for a smallest clique cover.

    **Rule.** Let $s_k = \sum_{i ∈ V_k} p_i$. The estimate is $\hat ℓ_i = ℓ_i / s_k$ in the played arm's clique, and 0
    elsewhere. With $\hat L$ the sum of the estimates so far, it plays the distribution with every $p_i ≥ γ$ that
    minimises

    $$⟨\hat L, p⟩ + Ψ(p) / η_t + Φ(p).$$

    $Ψ$ is the `TsallisShannon` term with the parameter $α$, and $Φ$ is the `CliqueBarrier` of weight $β$.

    **Defaults.** They are the paper's: $γ = 1 / (NT)$, $α = 2 (\ln^2(1 / γ) + 1)$, $β = 9$ and $η_t = 1 / \sqrt{t}$.
    They are made for the proof, and learn very slowly.

    **Guarantee.** With the defaults and $NT ≥ 3^{11}$, the pseudo-regret is at most (Theorem 1)

    $$184 \ln^2(NT) \min(\sqrt{KT}, \ln^2(NT) Z + \sqrt{CZ}), \qquad Z = \sum_k \ln T / Δ_k.$$

    The second term is for stochastic losses, of which a total of $C$ is corrupted. $Δ_k$ is the least gap in clique
    $k$, leaving out the best arm.

    **Source.** Erez and Koren, "Towards Best-of-All-Worlds Online Learning with Feedback Graphs" (NeurIPS 2021),
    Algorithm 1. Checked against the paper: partly. The rule is derived from the proofs in the appendix. The main text
    was not read, and may differ where the proofs leave a choice.

    >>> learner = TsallisShannonFTRL(3, cliques=[[0, 1], [2]], horizon=100)
    >>> learner.update(arm=0, losses=[0.0, 1.0, None])
    >>> learner.probabilities().round(3)
    array([0.365, 0.135, 0.5  ])
    """

    name = "tsallis-shannon"
    hooks = FollowTheLeader.hooks.changed(
        forms=({"horizon": None}, {"eta": 0.3, "horizon": None}, {"eta": 0.3, "alpha": 100.0, "beta": 9.0, "gamma": 0})
    )
    takes = FollowTheLeader.takes - {"eta per arm"}

    def __init__(
        self,
        arms: int,
        cliques: Any = None,
        graph: Any = None,
        alpha: float | None = None,
        beta: float = 9.0,
        gamma: float | None = None,
        eta: Any = PAPER_RATE,
        **options: Any,
    ) -> None:
        super().__init__(arms, **options)
        if cliques is None and graph is None:
            raise InputError("cliques: give them, or a graph to cover")
        self.graph = None if graph is None else feedback_graph(graph, self.arms)
        if cliques is None and self.graph is not None:
            cliques = self.graph.clique_cover().value
            assumed = f"The clique cover {cliques} was assumed (from 0). If yours differs, give it."
            self.hooks = self.hooks.changed(assumed=(assumed,))
        self.beta = within(beta, "beta", 0, math.inf)
        self.fixed = barrier = CliqueBarrier(cliques, self.beta)
        barrier.check((self.arms,))
        self.cliques = barrier.cliques
        if self.graph is not None:
            for clique in self.cliques:
                if not self.graph.shows[np.ix_(clique, clique)].all():
                    raise InputError(f"cliques: in the graph, not every arm of {clique} shows all of them")
        if gamma is None:
            self.gamma = self._paper_gamma(self._needs_horizon("gamma"))
        else:
            self.gamma = within(gamma, "gamma", 0, 1 / self.arms)
        self.domain = Simplex(lower=self.gamma)
        self.domain.require_point(self.arms)
        if alpha is None:
            alpha = paper_alpha(self.gamma or self._paper_gamma(self._needs_horizon("alpha")))
        self.regularizer = entropy = TsallisShannon(self.cliques, alpha)
        self.alpha, self.eta, self.estimator = entropy.alpha, rate(eta), InClique(entropy)

    def _paper_gamma(self, rounds: int) -> float:
        gamma = 1 / (self.arms * rounds)
        return math.nextafter(gamma, 0) if Fraction(gamma) * self.arms > 1 else gamma  # rounded up, at T = 1

    def assumptions(self, rounds: int) -> dict[str, bool]:
        """What Theorems 1 and 2 need."""
        return {
            "γ = 1/(NT)": math.isclose(self.gamma, self._paper_gamma(rounds)),
            "α = 2(ln²(1/γ) + 1)": self.gamma > 0 and math.isclose(self.alpha, paper_alpha(self.gamma)),
            "β = 9": self.beta == 9,
            "η_t = 1/√t": self.eta == PAPER_RATE,
            "NT ≥ 3¹¹": self.arms * rounds >= 3**11,
        }

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "With K cliques, pseudo-regret ≤ 184 ln²(NT)·min{√(KT), ln²(NT)·Z + √(CZ)}, Z = Σ_k ln T/Δ_k",
            "Erez and Koren, Theorem 1",
            self.assumptions(rounds),
            184 * math.log(self.arms * rounds) ** 2 * math.sqrt(len(self.cliques) * rounds),
        )


def paper_alpha(gamma: float) -> float:
    return 2 * (math.log(1 / gamma) ** 2 + 1)
