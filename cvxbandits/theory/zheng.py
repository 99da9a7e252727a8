"""Zheng et al. under full information: Propositions 9 to 11, the reductions, and Theorem 12."""

import math
from typing import Any

import numpy as np

from cvxbandits.learners import FixedShareSecondOrder, HedgeMultiRate, HedgeSecondOrder, LongTermMemory
from cvxbandits.schedules import Rate
from cvxbandits.theory.block import DOUBLE_ROUNDING, Block, dot
from cvxbandits.theory.comparators import WorstRounds
from cvxbandits.theory.inequality import Inequality, Sides
from cvxbandits.validation import Array

SECOND_ORDER_ERROR = 2  # the allowance of r − ηr², in units of that of r, where η|r| ≤ ½


def _small(eta: Rate) -> dict[str, bool]:
    return {"a constant rate of at most 1/5": eta.scale <= 0.2 and not eta.power}


def _all_small(rates: Array) -> dict[str, bool]:
    return {"rates of at most 1/5": bool(rates.max() <= 0.2)}


class SecondOrderBound(Inequality):
    """Σ r_t(i) ≤ ln K/η + η Σ x_t(i)² for every arm, where x is r unless a subclass says otherwise."""

    bounds_regret = True

    def squared(self, block: Block) -> Array:
        return block.r

    def sides(self, block: Block) -> Sides:
        eta = getattr(self.learner.eta, "scale", self.learner.eta)  # a `Rate`, or one number for each arm
        right = math.log(self.learner.arms) / eta + eta * self.summed("squares", self.squared(block) ** 2)
        return Sides(self.summed("regret", block.r), right, SECOND_ORDER_ERROR * self.summed("error", block.r_error))


class Proposition9(SecondOrderBound):
    name = "zheng-proposition-9"
    statement = "Σ r_t(i) ≤ ln K/η + η Σ c_t(i)²"
    source = "Zheng et al., Proposition 9, with squares"

    def assumes(self) -> dict[str, bool]:
        return _small(self.learner.eta)

    def squared(self, block: Block) -> Array:
        return block.estimates


class Proposition11(SecondOrderBound):
    name = "zheng-proposition-11"
    statement = "Σ r_t(i) ≤ ln K/η_i + η_i Σ r_t(i)²"
    source = "Zheng et al., Proposition 11, with squares"

    def assumes(self) -> dict[str, bool]:
        return _all_small(self.learner.eta)


class Proposition10(Inequality):
    name = "zheng-proposition-10"
    statement = "On every interval of n rounds, Σ r_t(b) ≤ (ln KT + 2n/T)/η + η Σ h_t(b)²"
    source = "Zheng et al., Proposition 10, with squares"
    bounds_regret = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.worst = WorstRounds(math.log(learner.arms / learner.gamma) / learner.eta.scale, single=True)

    def assumes(self) -> dict[str, bool]:
        return _small(self.learner.eta) | {"T ≥ 2": self.learner.gamma <= 0.5}

    def sides(self, block: Block) -> Sides:
        eta = self.learner.eta.scale
        charge = 2 * self.learner.gamma / eta + eta * block.estimates**2
        return self.worst.sides(block.r, charge, 0.0, SECOND_ORDER_ERROR * block.r_error)


class _OnReduction(Inequality):
    """An inequality about Algorithm 1 or 2, with a column for each of M rates and K arms. Algorithm 1 has M = 1."""

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.rates = [learner.eta] if isinstance(learner, LongTermMemory) else learner.rates
        self.eta = np.repeat(self.rates, learner.arms)

    def by_pair(self, by_arm: Array) -> Array:
        return np.tile(by_arm, len(self.rates))

    def default_master(self) -> dict[str, bool]:
        master = self.learner.leader
        if isinstance(self.learner, LongTermMemory):
            usual = type(master) is HedgeSecondOrder and master.eta == Rate(self.rates[0])
        else:
            usual = type(master) is HedgeMultiRate and np.array_equal(master.eta, self.eta)
        return {"the default master, whose constants are known": usual and not master._additions}

    def mean_error(self, block: Block) -> Array:
        """How far rounding can put the recorded p·ℓ from the replayed one, whose weights add up all rounding."""
        drift = 4 * max(self.rates) * self.summed("drift", block.estimate_error.max(axis=1, keepdims=True))
        return dot(block.p_error + self.replay_error(block, drift) * block.inside["p"], abs(block.r))


class Orthogonality(_OnReduction):
    name = "zheng-w-dot-c"
    statement = "w_t·c_t = 0, measured as |w·c|/(w·z)"
    source = "Zheng et al., proofs of Theorems 3 and 5"
    looks_inside = True

    def sides(self, block: Block) -> Sides:
        weights = block.inside["w"] * block.inside["z"]
        mass = np.maximum(weights.sum(axis=1, keepdims=True), 1e-200)  # the weights may all have underflowed
        return Sides(abs(dot(weights, self.by_pair(block.r))) / mass, 0.0, self.mean_error(block))


class MasterBound(_OnReduction):
    statement = "Σ z_t(i) r_t(i) ≤ ln(KM)/η + η Σ (z_t(i) r_t(i))², for each of the M rates"
    looks_inside = bounds_regret = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        equation = 12 if isinstance(learner, LongTermMemory) else 17
        self.name, self.source = f"zheng-eq-{equation}", f"Zheng et al., Eq. ({equation}), with squares"

    def assumes(self) -> dict[str, bool]:
        return self.default_master() | _all_small(self.eta)

    def sides(self, block: Block) -> Sides:
        z = block.inside["z"]
        gain = z * self.by_pair(block.r)
        right = math.log(len(self.eta)) / self.eta + self.eta * self.summed("squares", gain**2)
        return Sides(
            self.summed("gain", gain), right, SECOND_ORDER_ERROR * self.summed("error", z * self.mean_error(block))
        )


class _PerArm(_OnReduction):
    """Σ_{t∈A} r_t(i) ≤ (ln KM + S_i ln 2T + 2t/T)/η + …, for any set A whose indicator has S_i segments.

    The paper hides the constants in O(·), so each subclass derives its own. There r and z are one arm's regret and
    confidence, C = S_i ln 2T + 2t/T, and the rates are at most 1/5. Dynamic programming finds the worst A.
    """

    bounds_regret = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.gamma = learner.copies[0].gamma if isinstance(learner.copies[0], FixedShareSecondOrder) else 0.5
        self.segment = math.log(2 / self.gamma) / self.eta
        self.worst = WorstRounds(math.log(len(self.eta)) / self.eta + self.segment)

    def requires(self) -> dict[str, bool]:
        usual = all(
            type(copies) is FixedShareSecondOrder and copies.eta == Rate(eta) and not copies._additions
            for copies, eta in zip(self.learner.copies, self.rates, strict=True)
        )
        return self.default_master() | {"the default confidence learners, whose constants are known": usual}

    def assumes(self) -> dict[str, bool]:
        return _all_small(self.eta) | {"T ≥ 2": self.gamma <= 0.5}

    def against_all_sets(self, block: Block, charge: Any, every_round: Any = 0.0) -> Sides:
        entry = np.where(block.t == 1, 0.0, 2 * self.segment)  # the gap before an interval is a segment too
        sides = self.worst.sides(self.by_pair(block.r), charge, entry, 4 * self.by_pair(block.r_error))
        anyway = block.t * (2 * self.gamma / self.eta + every_round)
        return sides._replace(right=sides.right + anyway, whole=sides.whole + anyway)


class Equation15(_PerArm):
    """Algorithm 1, with a bias b ≤ 1. At b = 5η the last two terms are at most 14η|A|.

    Proposition 9 gives Σ z r ≤ ln K/η + 4η Σ z, since |r| ≤ 2. Proposition 10 gives
    Σ z (b − r) ≤ Σ_A (b − r) + C/η + η Σ_A (b − r)². Add the two.
    """

    name = "zheng-eq-15"
    statement = (
        "For every arm and set A of rounds, Σ_A r_t(i) ≤ (ln K + S_i ln 2T + 2t/T)/η + (b + η(2 + b)²)|A| + (4η − b)₊ t"
    )
    source = "Zheng et al., Eq. (15), with explicit constants"

    def assumes(self) -> dict[str, bool]:
        return super().assumes() | {"a bias b of at most 1": self.learner.bias <= 1}

    def sides(self, block: Block) -> Sides:
        eta, bias = self.learner.eta, self.learner.bias
        return self.against_all_sets(block, bias + eta * (2 + bias) * (2 + bias), max(4 * eta - bias, 0))


class Equation16(_PerArm):
    """Algorithm 2, for each of its M rates η.

    Proposition 11 gives Σ z r ≤ ln(KM)/η + 2η Σ z|r|, and the loss h of a confidence learner has h² ≤ 8|r|. Adding as
    in `Equation15` leaves 3η Σ z|r| to spare. That pays for Proposition 10's use of exp(x − x²) ≤ 1 + x, which fails
    below x = −0.683, where this algorithm reaches −0.8.
    """

    name = "zheng-eq-16"
    statement = (
        "For every arm, rate and set A of rounds, Σ_A r_t(i) ≤ (ln KM + S_i ln 2T + 2t/T)/η_j + 13η_j Σ_A |r_t(i)|"
    )
    source = "Zheng et al., Eq. (16), with explicit constants"

    def sides(self, block: Block) -> Sides:
        return self.against_all_sets(block, 13 * self.eta * self.by_pair(abs(block.r)))


class Theorem12(Inequality):
    """The bound of one epoch, for one arm. Summed over the arms of a comparator it is the paper's."""

    name = "zheng-theorem-12-epoch"
    statement = (
        "For every arm and set A of rounds in an epoch, in S intervals beyond any at its start, "
        "Σ_A r_t(i) ≤ (ln K + |A| ln(1/(1 − γ)) + S ln(T/γ))/η + η Σ_A Σ_j p_t(j) r_t(j)²"
    )
    source = "Zheng et al., proof of Theorem 12"
    bounds_regret = True

    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.epoch, self.finished = -1, 0.0
        self._restart()

    def _restart(self) -> None:
        self.epoch += 1
        self.age, self.variance, self.variance_error = 0, 0.0, 0.0
        self.eta = min(0.2, math.sqrt(self.learner.complexity / 2**self.epoch))
        self.worst = WorstRounds(math.log(self.learner.arms) / self.eta)
        self.whole: Any = 0.0

    def requires(self) -> dict[str, bool]:
        return {"T ≥ 2": self.learner.gamma <= 0.5}

    def sides(self, block: Block) -> Sides:
        gamma, variances = self.learner.gamma, dot(block.p, block.r**2)
        errors = dot(block.p_error, block.r**2) + 2 * dot(block.p * abs(block.r), block.r_error)
        errors += DOUBLE_ROUNDING * variances
        uniform = (abs(block.p - 1 / self.learner.arms) <= block.p_error + DOUBLE_ROUNDING).all(axis=1)
        rows = []
        for row in range(len(block.t)):
            over = self.variance - 2**self.epoch
            if over > self.variance_error or (over >= -self.variance_error and uniform[row]):  # p decides a near tie
                self.finished += self.whole
                self._restart()
            charge = -math.log1p(-gamma) / self.eta + self.eta * variances[row]
            entry = math.log(max(self.age, 1 / gamma) / gamma) / self.eta if self.age else 0.0
            rows.append(
                self.worst.sides(block.r[[row]], charge, entry, SECOND_ORDER_ERROR * block.r_error[row] + errors[row])
            )
            self.whole = rows[-1].whole
            self.age, self.variance = self.age + 1, self.variance + variances[row, 0]
            self.variance_error += errors[row, 0]
        self.note = f"{self.epoch + 1} epochs" if self.epoch else "1 epoch"
        left, right, allowance, _ = map(np.concatenate, zip(*rows, strict=True))
        return Sides(left, right, allowance, self.finished + self.whole)
