"""Random losses whose means are known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.environments.base import Environment
from cvxbandits.learners.switching import segments_and_distinct
from cvxbandits.limits import MAX_ARMS
from cvxbandits.validation import Array, integer, numbers, positive, require, shown, unmasked, within


class Coins(Environment):
    """Each loss is 1 with the chance that `means_at` gives, and otherwise 0, independently of all others."""

    loss_range = (0.0, 1.0)

    def draw(self, t: Array, horizon: int) -> Array:
        return (self.uniforms(len(t), self.arms) < self.means_at(t, horizon)).astype(float)


class Stationary(Environment):
    """Fixed `means`. With `arms` and `gap` instead, arm `best` has (1 − gap)/2 and the rest (1 + gap)/2."""

    means: Array

    def __init__(self, means: Any = None, arms: int | None = None, gap: float | None = None, best: int = 0) -> None:
        by_means = means is not None and gap is None and not best
        by_gap = means is None and gap is not None and arms is not None
        if not (by_means or by_gap):
            raise InputError("means: give them, or else arms and gap (and best)")
        if means is None:
            count, step = integer(arms, "arms", 1, MAX_ARMS), within(gap, "gap", 0, 1)
            means = np.where(np.arange(count) == integer(best, "best", 0, count - 1), 1 - step, 1 + step) / 2
        self.means = numbers(means, "means")
        if self.means.ndim != 1 or not 0 < len(self.means) <= MAX_ARMS or arms not in (None, len(self.means)):
            raise InputError(f"means: expected a list with one number per arm, got {shown(self.means.tolist())}")
        self.arms = len(self.means)
        low, high = self.loss_range
        require((self.means >= low) & (self.means <= high), self.means, "means", f"a mean from {low:g} to {high:g}")

    def means_at(self, t: Array, horizon: int) -> Array:
        return np.tile(self.means, (len(t), 1))

    @property
    def gaps(self) -> Array:
        return self.means - self.means.min()


class Bernoulli(Stationary, Coins):
    """Arm i has loss 1 with probability `means[i]`, and otherwise 0. The best arm has the least mean.

    In place of `means`, give `arms` and `gap`. Arm `best` then has the mean (1 − gap)/2, and the others (1 + gap)/2.

    >>> Bernoulli([0.25, 0.5, 1.0]).clique_gaps([[0, 2], [1]])
    array([0.75, 0.25])
    """

    name = "bernoulli"


class Beta(Stationary):
    """Losses in [0, 1] from beta distributions with these means, and variances μ(1 − μ)/(concentration + 1)."""

    name = "beta"
    loss_range = (0.0, 1.0)

    def __init__(
        self,
        means: Any = None,
        concentration: float = 4.0,
        arms: int | None = None,
        gap: float | None = None,
        best: int = 0,
    ) -> None:
        super().__init__(means, arms, gap, best)
        require((self.means > 0) & (self.means < 1), self.means, "means", "a mean strictly between 0 and 1")
        self.concentration = positive(concentration, "concentration")

    def draw(self, t: Array, horizon: int) -> Array:
        a, b = self.concentration * self.means, self.concentration * (1 - self.means)
        return np.stack([generator.beta(a, b, (len(t), self.arms)) for generator in self.generators])


class Gaussian(Stationary):
    """Normal losses, with `means` as in `Bernoulli` and this standard `deviation`.

    They have no bounds, so they suit `ftrl` and `omd`.
    """

    name = "gaussian"

    def __init__(
        self,
        means: Any = None,
        deviation: float = 1.0,
        arms: int | None = None,
        gap: float | None = None,
        best: int = 0,
    ) -> None:
        super().__init__(means, arms, gap, best)
        self.deviation = positive(deviation, "deviation")

    def draw(self, t: Array, horizon: int) -> Array:
        noise = np.stack([generator.standard_normal((len(t), self.arms)) for generator in self.generators])
        return self.means + self.deviation * noise


class IID(Stationary):
    """Any independent rounds: from a frozen SciPy distribution for each arm, or from a function and its `means`.

    `sample(generator, rounds)` returns losses of shape (rounds, arms), so the arms may depend on each other.
    """

    name = "iid"

    def __init__(self, sample: Callable[[np.random.Generator, int], Any] | list[Any], means: Any = None) -> None:
        if not callable(sample):
            if not isinstance(sample, list | tuple) or not all(hasattr(entry, "rvs") for entry in sample):
                raise InputError(f"sample: expected a function or a list of SciPy distributions, got {shown(sample)}")
            means = [float(entry.mean()) for entry in sample] if means is None else means
        elif means is None:
            raise InputError("means: give the mean loss of each arm")
        super().__init__(means)
        self.sample = sample

    def draw(self, t: Array, horizon: int) -> Array:
        return np.stack([self._one_run(generator, len(t)) for generator in self.generators])

    def _one_run(self, generator: np.random.Generator, rounds: int) -> Array:
        if callable(self.sample):
            drawn = np.asarray(unmasked(self.sample(generator, rounds), "sample"))
        else:
            drawn = np.transpose([entry.rvs(size=rounds, random_state=generator) for entry in self.sample])
        if drawn.shape != (rounds, self.arms):
            raise InputError(f"sample: expected losses of shape {(rounds, self.arms)}, got {drawn.shape}")
        return numbers(drawn.astype(float) if drawn.dtype == bool else drawn, "sample", finite=False)


class Alternating(Coins):
    """The stochastically constrained adversary: arm `best` always leads by `gap`, while all means swing.

    In phases 0, 2, … its mean is 0 and the others have `gap`; in phases 1, 3, … they have 1 − gap and 1.
    Phase k lasts ⌊growth^k⌋ rounds.
    """

    name = "alternating"

    def __init__(self, arms: int, gap: float, growth: float = 1.6, best: int = 0) -> None:
        self.arms, self.gap = integer(arms, "arms", 1, MAX_ARMS), within(gap, "gap", 0, 1)
        self.growth, self.best = within(growth, "growth", 1.001, 1e6), integer(best, "best", 0, self.arms - 1)
        # e³⁰ is past the limit on rounds, and a growth of 1.001 or more gets there in 30,000 phases.
        self._ends = np.cumsum(np.floor(self.growth ** np.arange(int(30 / np.log(self.growth)) + 1)))

    def means_at(self, t: Array, horizon: int) -> Array:
        high = np.searchsorted(self._ends, t) % 2 == 1
        return np.where(high[:, None], 1 - (self.gap - self.gaps), self.gaps)

    @property
    def gaps(self) -> Array:
        return np.where(np.arange(self.arms) == self.best, 0.0, self.gap)


class Segmented(Environment):
    """The horizon falls evenly into S `segments`, in which the first n `distinct` arms take turns to be best."""

    planted = True
    distinct: int

    def __init__(self, arms: int, segments: int, distinct: int | None, gap: float) -> None:
        self.arms, self.gap = integer(arms, "arms", 1, MAX_ARMS), within(gap, "gap", 0, 1)
        self.segments, self.distinct = segments_and_distinct(segments, distinct, self.arms)

    def best_at(self, t: Array, horizon: int) -> Array:
        """For each of the rounds t, which arm is best, as a row of booleans."""
        return ((t - 1) * self.segments // horizon % self.distinct)[:, None] == np.arange(self.arms)

    def check(self, rounds: int, low: float, high: float) -> None:
        integer(self.segments, "segments", 1, rounds)
        super().check(rounds, low, high)


class Switching(Segmented, Coins):
    """Losses of 0 or 1 with a best arm that changes: `distinct` arms take turns to be best, in `segments` segments.

    The best arm's mean is (1 − gap)/2, and that of the others is (1 + gap)/2.
    """

    name = "switching"

    def __init__(self, arms: int, segments: int, distinct: int | None = None, gap: float = 0.5) -> None:
        super().__init__(arms, segments, distinct, gap)

    def means_at(self, t: Array, horizon: int) -> Array:
        return np.where(self.best_at(t, horizon), (1 - self.gap) / 2, (1 + self.gap) / 2)
