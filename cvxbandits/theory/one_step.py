"""The lemmas of the two papers that are about one step, as claims for `refute`. docs/inequalities.md has the results.

While p_t is off the floor, FTRL's p⁺_t is the mirror step from p_t with the round's whole regularizer. So a lemma about
every round is a claim about every previous point.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from cvxbandits.learners.tsallis_shannon import paper_alpha
from cvxbandits.problem.domains import Box, Simplex
from cvxbandits.problem.terms import CliqueBarrier, LogBarrier, Shannon, TsallisShannon
from cvxbandits.theory.claims import Refutation, refute
from cvxbandits.theory.claims.state import State
from cvxbandits.validation import integer, within

CLIQUES = [[0, 1], [2, 3]]
MEMBERS = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])  # times p, it is the mass of each clique
SAME_CLIQUE = MEMBERS.T @ MEMBERS  # times p, it is the mass of each arm's clique
Lemmas = dict[str, Callable[..., Refutation]]


def one_step_lemmas(
    horizon: int = 1000, t: int = 1, beta: float = 9, eta: float = 1 / 500, delta: float = 0.01
) -> Lemmas:
    """Each lemma by name, as a call of `refute` that still takes `seed`, `tries` and `progress`.

    Erez and Koren's are for round `t` of `horizon`, on two cliques of two arms with a barrier of weight `beta`. Those
    of Zheng et al. are for three arms, the rate `eta` and the floor `delta`.

    Erez and Koren's use the paper's α and γ, and cover every p that is above the floor γ. Lemma 5 and Eq. (17) take
    Lemma 2's diagonal norm at max(p, p⁺). `erez-koren-lemma-7-norm` is ‖p⁺ − p‖² ≤ 16 in the barrier's norm.
    `zheng-lemma-13-move` says that costs with ‖c‖² ≤ 1/25 move w by at most ½, in the regularizer's norms.
    """
    horizon = integer(horizon, "horizon", 2)
    eta, delta = within(eta, "eta", 0, 1, above=True), within(delta, "delta", 0, 1, above=True)
    return _erez_koren(horizon, integer(t, "t", 1, horizon), within(beta, "beta", 0, np.inf)) | _zheng(eta, delta)


def _erez_koren(horizon: int, t: int, beta: float) -> Lemmas:
    gamma = 1 / (4 * horizon)
    psi, domain = TsallisShannon(CLIQUES, paper_alpha(gamma)), Simplex(lower=gamma)

    def diagonal(p: Any) -> Any:
        """Lemma 2's floor under ∇²Ψ."""
        return 1 / (2 * p * np.sqrt(SAME_CLIQUE @ p))

    def estimates(previous: Any) -> Any:
        """The range of ℓ̂ when an arm of the first clique was played."""
        return 0, MEMBERS[0] / (SAME_CLIQUE @ previous)

    def lemma_2(s: State) -> Any:
        direction = s.losses * s.previous
        return diagonal(s.previous) @ direction**2, direction @ s.hessian(s.previous) @ direction

    def lemma_5(s: State, repair: int) -> Any:
        """The mean stability, with arm 0 as the best. The norm is bounded over the segment as in `equation_17`."""
        left, mean_ahead = 0, 0
        for clique in MEMBERS:
            chance = clique @ s.previous
            estimate = clique * s.losses / chance
            ahead = s.step(estimate)
            left += chance * ((estimate - s.losses[0]) ** 2 / diagonal(np.maximum(s.previous, ahead))).sum()
            mean_ahead += chance * ahead[1]
        return left, 56 * np.sqrt(s.previous[2:].sum()) + 8 * np.sqrt(mean_ahead) + repair * np.sqrt(s.previous[1])

    def lemma_7(s: State) -> Any:
        return SAME_CLIQUE @ s.p, 7 * (SAME_CLIQUE @ s.previous) / 3

    def lemma_7_norm(s: State) -> Any:
        masses, ahead = (MEMBERS @ p for p in (s.previous, s.p))
        return 9 * ((ahead / masses - 1) ** 2).sum(), 16

    def lemma_8(s: State) -> Any:
        return s.p @ s.losses, s.previous @ s.losses

    def equation_17(s: State) -> Any:
        """The norm is at an unknown point of the segment, where each p_i is at most the larger of its ends."""
        norm = (s.losses**2 / diagonal(np.maximum(s.previous, s.p))).sum()
        return s.losses @ (s.previous - s.p) - s.divergence(s.p, s.previous), 2 * norm / np.sqrt(t)

    whole = psi * np.sqrt(t) + CliqueBarrier(CLIQUES, beta)
    of_round = partial(refute, regularizer=whole, arms=4, losses=estimates, domain=domain)
    return {
        "erez-koren-lemma-2": partial(refute, lemma_2, psi, 4, (-1, 1), domain=domain),
        "erez-koren-lemma-5": partial(of_round, partial(lemma_5, repair=8), losses=(0, 1)),
        "erez-koren-lemma-5-printed": partial(of_round, partial(lemma_5, repair=0), losses=(0, 1)),
        "erez-koren-lemma-7": partial(of_round, lemma_7),
        "erez-koren-lemma-7-norm": partial(of_round, lemma_7_norm),
        "erez-koren-lemma-8": partial(of_round, lemma_8),
        "erez-koren-eq-17": partial(of_round, equation_17),
    }


def _zheng(eta: float, delta: float) -> Lemmas:
    arms = 3
    barrier = 200 * arms**2

    def small_costs(w: Any) -> Any:
        """The least box around the c with ‖c‖² ≤ 1/25 in the norm of ∇⁻²ψ(w)."""
        most = np.sqrt(1 / (eta * w) + barrier / w**2) / 5
        return -most, most

    def lemma_13_move(s: State) -> Any:
        curvature = s.curvature(s.previous)
        if (s.losses**2 / curvature).sum() > Fraction(1, 25):
            return 0, 1
        return np.sqrt(curvature @ (s.p - s.previous) ** 2), 0.5

    def lemma_13_stability(s: State) -> Any:
        return np.maximum(s.p / s.previous, s.previous / s.p), 2

    def lemma_14_step(s: State) -> Any:
        return s.losses * (s.previous - s.p), eta * s.previous * s.losses**2

    master = partial(refute, regularizer=Shannon() / eta + barrier * LogBarrier(), losses=small_costs)
    regrets = (-2 * arms / eta, 2 * arms / eta)  # |r| is at most twice the largest estimate, K/η
    return {
        "zheng-lemma-13-move": partial(master, lemma_13_move),
        "zheng-lemma-13-stability": partial(master, lemma_13_stability),
        "zheng-lemma-14-step": partial(refute, lemma_14_step, LogBarrier() / eta, 1, regrets, domain=Box(delta, 1)),
    }
