"""The headline theorems as values. Those that the papers state with O(·) are given with a constant of 1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.learners import LongTermMemoryBandit
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.problem.terms import CliqueBarrier
from cvxbandits.theory.erez_koren import theorem_2_terms
from cvxbandits.validation import Array, integer, numbers, require, within


@dataclass(frozen=True, repr=False)
class Value:
    """A regret bound at given sizes. Unless it is `explicit`, it is a rate: the bound up to an unknown constant."""

    source: str
    value: float
    largest_regret: float
    explicit: bool = False
    unmet: tuple[str, ...] = ()

    @property
    def applies(self) -> bool:
        return not self.unmet

    @property
    def vacuous(self) -> bool:
        return self.value >= self.largest_regret

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        text = f"{self.source}: {self.value:.6g}{'' if self.explicit else ' times a constant'}"
        text += f"; vacuous, since regret cannot exceed {self.largest_regret:g}" if self.vacuous else ""
        return text + (f"; does not apply: needs {', and '.join(self.unmet)}" if self.unmet else "")


def erez_koren_theorem_1(arms: int, cliques: int, rounds: int, gaps: Any = None, corruption: float = 0.0) -> Value:
    """The bound in the guarantee of `TsallisShannonFTRL`. Its $Z$ sums over the cliques' `gaps` that are positive.

    >>> erez_koren_theorem_1(10, 5, 10**6)
    Erez and Koren, Theorem 1: 1.06888e+08; vacuous, since regret cannot exceed 1e+06
    """
    arms, rounds = integer(arms, "arms", 1), integer(rounds, "rounds", 1)
    log = math.log(arms * rounds)
    least = math.sqrt(integer(cliques, "cliques", 1, arms) * rounds)
    corruption = within(corruption, "corruption", 0, math.inf)
    if gaps is not None:
        given = np.atleast_1d(numbers(gaps, "gaps"))
        require(given >= 0, given, "gaps", "a gap that is not negative")
        if not 1 <= np.count_nonzero(given) <= cliques:
            raise InputError(f"gaps: expected from 1 to {cliques} positive gaps, got {np.count_nonzero(given)}")
        z = math.log(rounds) * float((1 / given[given > 0]).sum())
        least = min(least, log**2 * z + math.sqrt(corruption * z))
    return Value("Erez and Koren, Theorem 1", 184 * log**2 * least, rounds, True, _large_enough(arms, rounds))


def erez_koren_theorem_2(cliques: Any, p: Any, ahead: Any, best: int, printed: bool = False) -> Value:
    """Eq. (13) for the `best` arm, from the means of p_t and p⁺_t with one row per round.

    Unless `printed`, it includes Lemma 9's 1 and the term that the proof of Lemma 5 drops.
    """
    partition = CliqueBarrier(cliques)
    means = [numbers(value, name) for name, value in [("p", p), ("ahead", ahead)]]
    for name, mean in zip(("p", "ahead"), means, strict=True):
        if mean.shape != (*means[0].shape[:1], len(partition.order)) or mean.ndim != 2 or not mean.size:
            raise InputError(
                f"{name}: expected a row of {len(partition.order)} numbers per round, got shape {mean.shape}"
            )
        require((mean >= 0) & (mean <= 1), mean, name, "a probability")
    rounds, arms = means[0].shape
    log = math.log(arms * rounds)
    terms = theorem_2_terms(partition, means[0], means[1], np.arange(1, rounds + 1)[:, None], log, printed)
    price_of_floor = 0 if printed else 1  # Lemma 9
    value = price_of_floor + 9 * len(partition.cliques) * log + terms[:, integer(best, "best", 0, arms - 1)].sum()
    return Value("Erez and Koren, Theorem 2", float(value), rounds, True, _large_enough(arms, rounds))


def _large_enough(arms: int, rounds: int) -> tuple[str, ...]:
    return () if arms * rounds >= 3**11 else ("NT ≥ 3¹¹",)


def zheng_theorem_3(arms: int, rounds: int, segments: int, distinct: int) -> Value:
    r"""The regret rate of `LongTermMemory`: $\sqrt{T (S \ln T + n \ln K)}$."""
    return _rate(3, math.sqrt(_complexity(arms, rounds, segments, distinct) * rounds), rounds)


def zheng_theorem_5(arms: int, rounds: int, segments: Any, distinct: int | None = None, gaps: Any = None) -> Value:
    r"""The regret rate of `LongTermMemoryAdaptive`: $\sqrt{T (S \ln T + n \ln(K \ln T))}$.

    For stochastic losses, give one gap $α_i$ per arm of the comparator, and list in `segments` how many segments $S_i$
    each has. The rate is then $\sum_i (S_i \ln T + \ln(K \ln T)) / α_i$.
    """
    arms, rounds = integer(arms, "arms", 1), integer(rounds, "rounds", 1)
    cost = math.log(arms * max(math.log(rounds), 1))
    if gaps is None:
        count, distinct = segments_and_distinct(segments, distinct, arms)
        return _rate(5, math.sqrt(rounds * (count * math.log(rounds) + distinct * cost)), rounds)
    alpha, counts = _gaps(gaps), np.atleast_1d(numbers(segments, "segments"))
    if counts.shape != alpha.shape:
        raise InputError(f"segments: expected one count for each of the {alpha.size} gaps, got {counts.size}")
    require(counts >= 1, counts, "segments", "a count of at least 1")
    return _rate(5, float(((counts * math.log(rounds) + cost) / alpha).sum()), rounds)


def zheng_theorem_8(arms: int, rounds: int, segments: int, distinct: int, sparsity: int) -> Value:
    """The regret rate in the guarantee of `LongTermMemoryBandit`, at its default η and δ."""
    rounds = integer(rounds, "rounds", 1)
    learner = LongTermMemoryBandit(
        arms, segments=segments, distinct=distinct, sparsity=sparsity, horizon=rounds, engine="fast"
    )
    eta, delta, arms = learner.eta, learner.delta, learner.arms
    each = rounds * (delta + learner.sparsity * eta) + math.log(arms) / eta + arms**3 * math.log(rounds)
    return _rate(8, learner.distinct * each + learner.segments / (eta * delta), rounds)


def zheng_theorem_12(
    arms: int, rounds: int, segments: int, distinct: int, variance: float | None = None, gaps: Any = None
) -> Value:
    r"""The regret rate in the guarantee of `PastPosteriorsDoubling`, whose $V$ is at most $T$.

    With `gaps` $α_i$ on stochastic losses, the rate is $B / \min_i α_i$. The term $B \ln T$, which the paper drops, is
    kept: if one of $K$ arms gains 1, the regret is about 1 while $V$ is about $1/K$.
    """
    complexity = _complexity(arms, rounds, segments, distinct)
    variance = rounds if variance is None else within(variance, "variance", 0, math.inf)
    main = math.sqrt(complexity * variance) if gaps is None else complexity / float(_gaps(gaps).min())
    return _rate(12, main + complexity * math.log(rounds), rounds)


def _complexity(arms: int, rounds: int, segments: int, distinct: int) -> float:
    segments, distinct = segments_and_distinct(segments, distinct, integer(arms, "arms", 1))
    return segments * math.log(integer(rounds, "rounds", 1)) + distinct * math.log(arms)


def _gaps(gaps: Any) -> Array:
    given = np.atleast_1d(numbers(gaps, "gaps"))
    if not given.size:
        raise InputError("gaps: expected at least one")
    require(given > 0, given, "gaps", "a positive gap")
    return given


def _rate(theorem: int, value: float, rounds: int) -> Value:
    return Value(f"Zheng et al., Theorem {theorem}", value, 2 * rounds)  # the losses are in [−1, 1]
