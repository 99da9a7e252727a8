"""The baselines for feedback graphs."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.graphs import feedback_graph
from cvxbandits.learners.estimators import Observed
from cvxbandits.learners.exp3 import exp3_guarantee, exp3_rate
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import FollowTheLeader
from cvxbandits.problem.terms import Tsallis
from cvxbandits.schedules import rate
from cvxbandits.validation import Array, integer, shown, within


class _OnGraph(FollowTheLeader):
    """FTRL on ℓ̂_i = ℓ_i·1{i is seen}/P(i is seen)."""

    def __init__(self, arms: int, graph: Any, directed: bool | None, self_loops: bool | None, **options: Any) -> None:
        super().__init__(arms, **options)
        self.graph = feedback_graph(graph, self.arms, directed, self_loops)
        if self.graph.observability == "none":
            raise InputError(f"graph: no arm shows arm {int(self.graph.shows.any(axis=0).argmin())}")
        self.estimator = Observed(self.graph)


class Exp3Set(_OnGraph):
    r"""`Exp3` on a feedback `graph`, with losses in [0, 1].

    **Rule.** Let $P_i$ be the probability that the loss of arm $i$ is seen: the sum of $p_j$ over the arms $j$ that
    show it. The estimate is $\hat ℓ_i = ℓ_i / P_i$ if it is seen, and 0 if not. With $\hat L$ the sum of the estimates
    so far, it plays

    $$p_i ∝ \exp(-η_t \hat L_i).$$

    `graph`, `directed` and `self_loops` are read as by `FeedbackGraph`.

    **Defaults.** With the graph's independence number $a$, $η = \sqrt{2 \ln K / (aT)}$, or without a horizon
    $η_t = \sqrt{\ln K / (at)}$.

    **Guarantee.** If the graph is undirected, every arm shows itself and the rate never rises, the pseudo-regret is at
    most $\ln K / η_T + (a/2) \sum_t η_t$.

    **Source.** Alon, Cesa-Bianchi, Gentile, Mannor, Mansour and Shamir, "Nonstochastic Multi-armed Bandits with
    Graph-structured Feedback" (2017). Checked against the paper: no. The rule and defaults are at second hand; the
    bound is derived for this rule, and tested.

    >>> learner = Exp3Set(3, graph=[[0, 1]], eta=1)
    >>> learner.update(arm=0, losses=[1, 0, None])
    >>> learner.probabilities().round(4)
    array([0.1004, 0.4498, 0.4498])
    """

    name = "exp3-set"
    hooks = _OnGraph.hooks.changed(forms=({"eta": 0.1},))

    def __init__(
        self,
        arms: int,
        graph: Any,
        eta: Any = None,
        directed: bool | None = None,
        self_loops: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, graph, directed, self_loops, **options)
        self.eta = exp3_rate(self, self.graph.independence_number()) if eta is None else rate(eta)

    def _guarantee(self, rounds: int) -> Guarantee:
        graph = self.graph
        independent = graph.independent_set()
        size = len(independent.value if independent.optimal else graph.clique_cover().value)  # an upper bound
        plain = graph.self_loops and not graph.directed
        source = "Alon, Cesa-Bianchi, Gentile, Mannor, Mansour and Shamir"
        return exp3_guarantee(self, size, rounds, "a", source, {"an undirected graph with loops": plain})


class Exp3G(_OnGraph):
    r"""`Exp3Set` with exploration, for graphs on which an arm need not show itself, with losses in [0, 1].

    **Rule.** With the estimates of `Exp3Set`, and $u$ the uniform distribution on the arms in `exploration`, it plays

    $$p = (1 - γ) q + γ u, \qquad q_i ∝ \exp(-η \hat L_i).$$

    **Defaults.** On a strongly observable graph with independence number $a$, it explores all arms, with
    $γ = \min(1/2, 1 / \sqrt{aT})$ and $η = γ / 2$. The paper prints $η = 2γ$. But its proof needs $η \hat ℓ_i ≤ 1$ for
    an arm that does not show itself, and such an arm may be seen with a probability of only $γ / 2$.

    On a weakly observable graph it explores a smallest set of $d$ arms that shows every weakly observable arm, with
    $γ = \min(1/2, (d \ln K / T)^{1/3})$ and $η = γ^2 / d$.

    **Guarantee.** With the defaults, the expected regret is $O(\sqrt{aT} \ln(KT))$ on a strongly observable graph. That
    holds for $η = 2γ$ too if every arm shows itself. On a weakly observable graph it is $O((d \ln K)^{1/3} T^{2/3})$,
    if $T ≥ K^3 \ln K / d^2$ (Theorem 2).

    **Source.** Alon, Cesa-Bianchi, Dekel and Koren, "Online Learning with Feedback Graphs: Beyond Bandits" (2015).
    Checked against the paper: yes.

    >>> learner = Exp3G(3, graph=[[0, 1]], eta=1, gamma=0.3)
    >>> learner.update(arm=0, losses=[1, 0, None])
    >>> learner.probabilities().round(3)
    array([0.17 , 0.415, 0.415])
    """

    name = "exp3-g"
    hooks = _OnGraph.hooks.changed(forms=({"eta": 0.1, "gamma": 0.1},))
    takes = FollowTheLeader.takes - {"mixing"}

    def __init__(
        self,
        arms: int,
        graph: Any,
        eta: Any = None,
        gamma: float | None = None,
        exploration: Any = None,
        directed: bool | None = None,
        self_loops: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, graph, directed, self_loops, **options)
        self._weak = self.graph.observability == "weak"
        if exploration is None:
            exploration = self.graph.dominating_set(weak=True).value if self._weak else range(self.arms)
        exploration = exploration.tolist() if isinstance(exploration, np.ndarray) else exploration
        if not isinstance(exploration, list | tuple | range | set | frozenset) or not exploration:
            raise InputError(f"exploration: expected a list of arms, got {shown(exploration)}")
        self.exploration = sorted({integer(arm, "exploration", 0, self.arms - 1) for arm in exploration})
        self.gamma = within(
            self._default_gamma(self._needs_horizon("gamma")) if gamma is None else gamma, "gamma", 0, 1
        )
        self.eta = rate(self._default_eta() if eta is None else eta)
        self._floor = self.gamma * (np.isin(np.arange(self.arms), self.exploration) / len(self.exploration))

    def _default_gamma(self, rounds: int) -> float:
        if self._weak:
            return min(0.5, (len(self.exploration) * self._log_arms / rounds) ** (1 / 3))
        return min(0.5, 1 / math.sqrt(self.graph.independence_number() * rounds))

    def _default_eta(self) -> float:
        return self.gamma**2 / len(self.exploration) if self._weak else self.gamma / 2

    def current_exploration(self) -> tuple[float, Array]:
        return self.gamma, self._floor

    def _guarantee(self, rounds: int) -> Guarantee:
        needed = self.graph.weakly_observable if self._weak else np.ones(self.arms, dtype=bool)
        rates = [self._default_eta(), 2 * self.gamma] if self.graph.self_loops else [self._default_eta()]
        return Guarantee(
            "Expected regret is " + ("O((d ln K)^⅓ T^⅔)" if self._weak else "O(√(aT) ln KT)"),
            "Alon, Cesa-Bianchi, Dekel and Koren, Theorem 2",
            {
                "the default γ": math.isclose(self.gamma, self._default_gamma(rounds)),
                "the default η, or 2γ if every arm has a loop": not self.eta.power
                and any(math.isclose(self.eta.scale, eta) for eta in rates),
                "T ≥ K³ ln K/d² on a weakly observable graph": not self._weak
                or rounds * len(self.exploration) ** 2 >= self.arms**3 * math.log(self.arms),
                "exploration that shows every arm it should": bool(
                    self.graph.shows[self.exploration][:, needed].any(axis=0).all()
                ),
            },
        )


class QFTRL(_OnGraph):
    r"""FTRL with a Tsallis entropy that is tuned to the feedback `graph`, with losses in [0, 1].

    **Rule.** It is FTRL on the estimates of `Exp3Set`, with the regularizer

    $$ψ(p) = \frac{1 - \sum_i p_i^q}{1 - q}.$$

    **Defaults.** With the graph's independence number $a$ and $x = \ln(K / a)$,

    $$q = \frac{1}{2} + \frac{x}{2 \sqrt{x^2 + 4} + 4}, \qquad η = \sqrt{\frac{2 q K^{1-q}}{T (1 - q) a^q}}.$$

    **Guarantee.** With the defaults, on an undirected graph in which every arm shows itself, the expected regret is at
    most $2 \sqrt{e a T (2 + x)}$.

    **Source.** Eldowa, Esposito, Cesari and Cesa-Bianchi, "On the Minimax Regret for Online Learning with Feedback
    Graphs" (2023). Checked against the paper: no. The rule and defaults are at second hand; the bound is derived for
    this rule, and tested.

    >>> learner = QFTRL(3, graph=[[0, 1]], q=0.5, eta=1)
    >>> learner.update(arm=0, losses=[1, 0, None])
    >>> learner.probabilities().round(4)
    array([0.1111, 0.4444, 0.4444])
    """

    name = "q-ftrl"
    hooks = _OnGraph.hooks.changed(forms=({"eta": 0.1, "q": 0.7},))

    def __init__(
        self,
        arms: int,
        graph: Any,
        q: float | None = None,
        eta: Any = None,
        directed: bool | None = None,
        self_loops: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(arms, graph, directed, self_loops, **options)
        term = Tsallis(self._default_q() if q is None else q)
        if term.q > 1:
            raise InputError(f"q: expected a number between 0 and 1, got {term.q!r}")
        self.q, self.regularizer = term.q, term.q * term
        self.eta = rate(self._default_eta(self._needs_horizon("eta")) if eta is None else eta)

    def _default_q(self) -> float:
        spread = math.log(self.arms / self.graph.independence_number())
        return (1 + spread / (math.sqrt(spread**2 + 4) + 2)) / 2

    def _default_eta(self, rounds: int) -> float:
        q = self.q
        return math.sqrt(2 * q * self.arms ** (1 - q) / (rounds * (1 - q) * self.graph.independence_number() ** q))

    def _guarantee(self, rounds: int) -> Guarantee:
        graph, size = self.graph, self.graph.independence_number()
        tuned = math.isclose(self.q, self._default_q()) and math.isclose(self.eta.scale, self._default_eta(rounds))
        return Guarantee(
            "Expected regret ≤ 2√(e·aT(2 + ln(K/a)))",
            "Eldowa, Esposito, Cesari and Cesa-Bianchi",
            {
                "an undirected graph with loops": graph.self_loops and not graph.directed,
                "a proved independence number": graph.independent_set().optimal,
                "the default q and η for these rounds": tuned and not self.eta.power,
            },
            2 * math.sqrt(math.e * size * rounds * (2 + math.log(self.arms / size))),
        )
