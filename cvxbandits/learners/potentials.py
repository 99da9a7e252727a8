"""Parameter-free learners whose weights come from a potential. They are no argmin, so they have no steps.

With r = p·ℓ − ℓ, they keep R = Σ r and one of C = Σ |r| and V = Σ r².
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners.base import Learner
from cvxbandits.learners.guarantee import Guarantee
from cvxbandits.learners.options import WEIGHTED
from cvxbandits.learners.prod import log_factors
from cvxbandits.validation import Array, numbers, require

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


class _Potential(Learner):
    takes = WEIGHTED

    @abstractmethod
    def log_weights(self) -> Array:
        """Of shape (..., copies, arms); an arm's weight is the sum over its copies."""

    def _relative_logs(self) -> Array:
        """Less the largest. If every weight is 0, they are the prior's."""
        logs = self.log_weights()
        top = logs.max(axis=(-2, -1), keepdims=True)
        with np.errstate(invalid="ignore"):
            logs = np.where(top > -np.inf, logs - top, 0.0)
        return logs if self._prior is None else logs + np.log(self._prior)

    def distribution(self) -> Array:
        weights = np.exp(self._relative_logs()).sum(axis=-2)
        return weights / weights.sum(axis=-1, keepdims=True)

    def _log_of(self, p: Array) -> Array:
        if p is not self._own:
            return super()._log_of(p)
        logs = np.logaddexp.reduce(self._relative_logs(), axis=-2)
        return logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)


class AdaNormalHedge(_Potential):
    r"""A learner without parameters, for full information and losses in [0, 1].

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, let $R_i = \sum_t r_{t,i}$ and $C_i = \sum_t |r_{t,i}|$. It plays

    $$p_i ∝ Φ(R_i + 1, C_i + 1) - Φ(R_i - 1, C_i + 1), \qquad Φ(R, C) = \exp(\max(R, 0)^2 / (3C)).$$

    The weights are no argmin, so there is no step for the oracle to certify, and the engine makes no difference.

    **Defaults.** It has no parameters.

    **Guarantee.** The regret against arm $i$ is at most $\sqrt{3 C_i (\ln K + \ln(5/2 + (3/2) \ln(1 + T)))}$ (Lemma 6).
    Theorem 1, which is for mixtures of arms, adds 1 to the logarithms.

    **Source.** Luo and Schapire, "Achieving All with No Parameters: AdaNormalHedge" (2015), Algorithm 1.
    Checked against the paper: yes.

    >>> learner = AdaNormalHedge(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(3)
    array([0.919, 0.081])
    """

    name = "adanormalhedge"
    state = ("regret", "magnitude")
    hooks = _Potential.hooks.changed(subtracts=True)

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.regret = self.magnitude = self.filled(0.0)[..., None, :]

    def log_weights(self) -> Array:
        scale = 3 * (self.magnitude + 1)
        upper = np.maximum(self.regret + 1, 0) ** 2 / scale
        difference = np.where(self.regret > 1, 4 * self.regret / scale, upper)
        with np.errstate(divide="ignore"):
            return upper + np.log(-np.expm1(-difference))

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)[..., None, :]
        self.regret, self.magnitude = self.regret + r, self.magnitude + abs(r)

    def regret_bound(self, rounds: Any, magnitude: Any) -> Any:
        return np.sqrt(3 * magnitude * (math.log(self.arms) + np.log(2.5 + 1.5 * np.log1p(rounds))))

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ √(3 Σ|r_t(i)| (ln K + ln(5/2 + (3/2) ln(1 + T))))",
            "Luo and Schapire, Lemma 6",
            bound=float(self.regret_bound(rounds, rounds)),
        )


class AdaNormalHedgeTV(AdaNormalHedge):
    r"""`AdaNormalHedge` for a best arm that changes, with full information and losses in [0, 1].

    **Rule.** In every round $τ$ it starts a new copy of `AdaNormalHedge`'s weights. An arm's weight is the sum over the
    copies, where copy $τ$ counts $1/τ^2$ times. So round $t$ takes $O(Kt)$ time and memory. The weights are no argmin,
    so there is no step for the oracle to certify, and the engine makes no difference.

    **Defaults.** It has no parameters.

    **Guarantee.** On every interval of rounds, the regret against arm $i$ is $O(\sqrt{C_i \ln(KT)})$, where $C_i$ sums
    $|⟨p, ℓ⟩ - ℓ_i|$ over the interval (Section 5.1).

    **Source.** Luo and Schapire, "Achieving All with No Parameters: AdaNormalHedge" (2015).
    Checked against the paper: yes.

    >>> learner = AdaNormalHedgeTV(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(3)
    array([0.827, 0.173])
    """

    name = "adanormalhedge-tv"

    def log_weights(self) -> Array:
        return super().log_weights() - 2 * np.log(np.arange(1.0, self.regret.shape[-2] + 1))[:, None]

    def learn(self, losses: Array, p: Array) -> None:
        super().learn(losses, p)
        fresh = self.filled(0.0)[..., None, :]
        self.regret, self.magnitude = (np.concatenate([past, fresh], axis=-2) for past in (self.regret, self.magnitude))

    def regret_bound(self, rounds: Any, magnitude: Any) -> Any:
        """The same argument with the prior 1/(Kτ²Σ τ⁻²), for the copy that starts in the first round."""
        potential = math.pi**2 / 6 * (2.5 + 1.5 * np.log1p(rounds))
        return np.sqrt(3 * magnitude * (math.log(self.arms) + np.log(potential)))

    def _guarantee(self, rounds: int) -> Guarantee:
        statement = "On every interval, regret against i is O(√(Σ|r_t(i)| ln KT))"
        return Guarantee(statement, "Luo and Schapire, Section 5.1", bound=float(self.regret_bound(rounds, rounds)))


class Squint(_Potential):
    r"""An average over all learning rates, for full information and losses in [0, 1].

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, let $R_i = \sum_t r_{t,i}$ and $V_i = \sum_t r_{t,i}^2$. It plays

    $$p_i ∝ \int_0^{1/2} \exp(η R_i - η^2 V_i) dη.$$

    This is the paper's form with the improper prior $1/η$ on the rates. The weights are no argmin, so there is no step
    for the oracle to certify, and the engine makes no difference.

    **Defaults.** It has no parameters.

    **Guarantee.** With $c = 1/2 + \ln(T + 1)$, the regret against arm $i$ is at most
    $\sqrt{2 V_i} (1 + \sqrt{2 \ln(Kc)}) + 5 \ln(1 + 2Kc)$ (Theorem 4).

    **Source.** Koolen and van Erven, "Second-order Quantile Methods for Experts and Combinatorial Games" (2015).
    Checked against the paper: yes.

    >>> learner = Squint(2)
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(4)
    array([0.5615, 0.4385])
    """

    name = "squint"
    state = ("regret", "variance")

    def __init__(self, arms: int, **options: Any) -> None:
        super().__init__(arms, **options)
        self.regret, self.variance = self.filled(0.0), self.filled(0.0)

    def log_weights(self) -> Array:
        return log_squint_integral(self.regret, self.variance)[..., None, :]

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)
        self.regret, self.variance = self.regret + r, self.variance + r * r

    def regret_bound(self, rounds: Any, variance: Any) -> Any:
        complexity = np.log(self.arms * (0.5 + np.log(rounds + 1)))
        constant = 5 * np.log1p(self.arms * (1 + 2 * np.log(rounds + 1)))
        return np.sqrt(2 * variance) * (1 + np.sqrt(2 * complexity)) + constant

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ √(2V)(1 + √(2 ln(K(½ + ln(T + 1))))) + 5 ln(1 + K(1 + 2 ln(T + 1))), V = Σ r_t(i)²",
            "Koolen and van Erven, Theorem 4",
            bound=float(self.regret_bound(rounds, rounds)),
        )


def log_squint_integral(regret: Array, variance: Array) -> Array:
    """ln ∫₀^½ exp(ηR − η²V) dη: by erfcx, or by quadrature where the integrand is so flat that erfcx would cancel."""
    from scipy.special import erf, erfcx

    result = np.empty(regret.shape)
    flat = abs(regret) + variance < 4  # the exponent then varies by under 2, so 16 nodes give every digit
    eta = (_NODES + 1) / 4
    result[flat] = np.log(np.vecdot(np.exp(eta * (regret[flat, None] - eta * variance[flat, None])), _WEIGHTS) / 4)
    regret, variance = regret[~flat], variance[~flat]
    root, end = np.sqrt(variance), regret / 2 - variance / 4  # `end` is the exponent at η = ½
    a = -regret / (2 * root)
    b = a + root / 2
    with np.errstate(all="ignore"):
        falling = np.log(erfcx(abs(a)) - np.exp(end) * erfcx(abs(b)))
        rising = end + np.log(erfcx(abs(b)) - np.exp(-end) * erfcx(abs(a)))
        peaked = a * a + np.log(erf(b) - erf(a))
    log_factor = np.log(math.sqrt(math.pi) / (2 * root))
    result[~flat] = np.where(a >= 0, falling, np.where(b <= 0, rising, peaked)) + log_factor
    return result


class IProd(_Potential):
    r"""`Prod` averaged over a `grid` of rates, for full information and losses in [0, 1].

    **Rule.** With the regrets $r_i = ⟨p, ℓ⟩ - ℓ_i$, it plays

    $$p_i ∝ \sum_η η \prod_t (1 + η r_{t,i}).$$

    The weights are no argmin, so there is no step for the oracle to certify, and the engine makes no difference.

    **Defaults.** The grid is $1/2, 1/4, …$ until it reaches $1/(2 \sqrt{T})$, with $T = 2^{30}$ if there is no horizon.
    That is our choice. The paper's grid (Theorem 8) is longer: $2^{-j}$ for $j ≤ ⌈1 + \log_2 T⌉$.

    **Guarantee.** With $G$ rates of at most $1/2$, the regret against arm $i$ is at most
    $\ln(KG) / η + η \sum_t r_{t,i}^2$ for every $η$ in the grid. We derive this from the paper's potential.

    **Source.** Koolen and van Erven, "Second-order Quantile Methods for Experts and Combinatorial Games" (2015), Eq.
    (9). Checked against the paper: yes.

    >>> learner = IProd(2, grid=[0.5, 0.25])
    >>> learner.update(losses=[0, 1])
    >>> learner.probabilities().round(4)
    array([0.6042, 0.3958])
    """

    name = "iprod"
    hooks = _Potential.hooks.changed(forms=({}, {"horizon": None}))
    state = ("log_products",)

    def __init__(self, arms: int, grid: Any = None, **options: Any) -> None:
        super().__init__(arms, **options)
        if grid is None:
            grid = 0.5 ** np.arange(1, 2 + math.ceil(math.log2(self.horizon or 2**30) / 2))
        self.grid = numbers(grid, "grid")
        if self.grid.ndim != 1 or not self.grid.size:
            raise InputError("grid: expected a list of rates")
        require((self.grid > 0) & (self.grid < 1), self.grid, "grid", "a rate between 0 and 1")
        self.log_products = np.zeros((*self.batch, len(self.grid), self.arms))

    def log_weights(self) -> Array:
        return self.log_products + np.log(self.grid)[:, None]

    def learn(self, losses: Array, p: Array) -> None:
        r = self.instant_regrets(p, losses)[..., None, :]
        self.log_products = self.log_products + log_factors(self.grid[:, None] * r)

    def regret_bound(self, rounds: Any, variance: Any) -> Any:
        """The mean of the products stays 1, and ln(1 + x) ≥ x − x² for x ≥ −½."""
        complexity = math.log(self.arms * len(self.grid))
        return np.min([complexity / eta + eta * variance for eta in self.grid], axis=0)

    def _guarantee(self, rounds: int) -> Guarantee:
        return Guarantee(
            "Regret against i ≤ ln(K·|grid|)/η + η Σ r_t(i)², for every η in the grid",
            "from the potential of Koolen and van Erven, Eq. (9)",
            {"rates of at most ½": bool(self.grid.max() <= 0.5)},
            float(self.regret_bound(rounds, rounds)),
        )
