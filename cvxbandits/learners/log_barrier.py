"""Mirror descent with the log-barrier under bandit feedback."""

import math
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.estimators import ImportanceWeighted
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.problem.terms import LogBarrier
from cvxbandits.schedules import MODERATE_DIGITS, Rate, is_schedule, moderate_rate
from cvxbandits.validation import Array, numbers, require

BARRIER = LogBarrier()


def rates_by_arm(eta: Any, arms: int) -> Array:
    """One positive rate for each arm, from a list or from one number for all."""
    rates = numbers(eta, "eta")
    if rates.shape not in ((), (arms,)):
        raise InputError(f"eta: expected a number or {arms} numbers, got shape {rates.shape}")
    require(rates > 0, rates, "eta", "a number above 0")
    require(abs(np.log10(rates)) <= MODERATE_DIGITS, rates, "eta", f"a rate within 1e±{MODERATE_DIGITS}")
    return np.broadcast_to(rates, arms).copy()


class LogBarrierOMD(MirrorDescent):
    r"""Mirror descent with the log-barrier, for bandits with losses in [0, 1].

    **Rule.** It starts from the uniform distribution. With the estimates $\hat ℓ$ of `Exp3`,

    $$\frac{1}{p_i'} = \frac{1}{p_i} + η_i (\hat ℓ_i - λ),$$

    for the $λ$ at which the $p_i'$ add up to 1. `eta` is a rate, or a list with one rate per arm.

    **Defaults.** $η = \sqrt{K \ln T / T}$, which is our choice and balances the bound.

    **Guarantee.** At constant rates the pseudo-regret is at most $K \ln T / \min_i η_i + T \max_i η_i + 1$. We work
    this out from Lemma 12.

    **Source.** Agarwal, Luo, Neyshabur and Schapire, "Corralling a Band of Bandit Algorithms" (2017), Algorithm 2.
    Checked against the paper: yes.

    >>> learner = LogBarrierOMD(2, eta=0.75)
    >>> learner.update(arm=0, loss=1.0)
    >>> learner.probabilities().round(4)
    array([0.3333, 0.6667])
    """

    name = "log-barrier-omd"
    hooks = MirrorDescent.hooks.changed(forms=({"eta": 0.1},))
    regularizer = BARRIER
    by_logarithm = False
    takes = MirrorDescent.takes | {"eta per arm"}
    estimator = ImportanceWeighted()

    def __init__(self, arms: int, eta: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if eta is None:
            horizon = max(self._needs_horizon("eta"), 2)
            eta = math.sqrt(self.arms * math.log(horizon) / horizon)
        shared = is_schedule(eta) or np.isscalar(eta)
        self.eta = moderate_rate(eta) if shared else rates_by_arm(eta, self.arms)

    def learn(self, losses: Array, p: Array) -> None:
        eta = self.current_rate()
        self.descend(losses, self.filled(eta) if isinstance(eta, np.ndarray) else eta)  # state has the batch axes

    def _guarantee(self, rounds: int) -> Guarantee:
        constant = not (isinstance(self.eta, Rate) and self.eta.power)
        rates = np.broadcast_to(self.eta.scale if isinstance(self.eta, Rate) else self.eta, self.arms)
        return Guarantee(
            "Pseudo-regret ≤ K ln T/min η_i + T max η_i + 1",
            "from Agarwal et al., Lemma 12",
            {"constant rates": constant},
            float(self.arms * math.log(rounds) / rates.min() + rounds * rates.max() + 1),
        )
