"""Could the recorded arms have been drawn from the recorded probabilities?

Each alternative, such as "arm 3 comes up a little more often", has a likelihood ratio. If the draws are
honest then the mean of those ratios is a nonnegative martingale that starts at 1, so by Ville's
inequality it ever reaches 1/FALSE_ALARM with probability at most FALSE_ALARM.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxbandits.text import table
from cvxbandits.validation import Array

FALSE_ALARM = 1e-9
TILTS = np.array([-3, -1, -0.3, -0.1, -0.03, 0.03, 0.1, 0.3, 1, 3])  # one arm's odds, multiplied by e^tilt
POWERS = np.array([0, 0.5, 0.8, 1.25, 2, 16])  # draws from p^power, from uniform to greedy
PRIOR_DRAWS = 10  # the learnt alternative starts as if each arm had had this many honest draws
FAMILIES = 3  # the tilts, the powers and the other samplers, which count alike in the mean
ARMS_SHOWN = 12


class SamplingTest:
    """The running likelihood ratios of the draws so far.

    Of sets only each arm's own chance is known, so they meet only the alternatives that tilt one arm.
    """

    def __init__(self, arms: int, of_sets: bool = False) -> None:
        self.of_sets = of_sets
        self.tilted, self.powered, self.others = np.zeros((arms, len(TILTS))), np.zeros(len(POWERS)), np.zeros(3)
        self.drawn, self.expected, self.variance = np.zeros((3, arms))

    def first_rejection(self, p: Array, drawn: Array) -> int | None:
        """Take in more rounds, and return the index of the first at which the draws stop being credible."""
        rows = np.flatnonzero(drawn.any(axis=1) | self.of_sets)
        if not rows.size:
            return None
        p, drawn = np.minimum(p[rows], 1) if self.of_sets else p[rows] / p[rows].sum(axis=1, keepdims=True), drawn[rows]
        counts, expected = self.drawn + drawn.cumsum(axis=0), self.expected + p.cumsum(axis=0)
        tilted = self.tilted + np.cumsum(drawn[..., None] * TILTS - np.log1p(p[..., None] * np.expm1(TILTS)), axis=0)
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            if self.of_sets:
                powered = others = np.zeros((len(p), 1))
            else:
                powered, others = self._against_rivals(p, drawn, counts, expected)
            means = np.exp(tilted).mean(axis=(1, 2)), np.exp(powered).mean(axis=1), np.exp(others).mean(axis=1)
        rejected = np.flatnonzero(np.nansum(means, axis=0) / FAMILIES >= 1 / FALSE_ALARM)
        last = rejected[0] if rejected.size else -1
        self.tilted, self.powered, self.others = tilted[last], powered[last], others[last]
        self.drawn, self.expected, self.variance = (
            counts[last],
            expected[last],
            self.variance + (p * (1 - p)).sum(axis=0),
        )
        return int(rows[last]) if rejected.size else None

    def _against_rivals(self, p: Array, drawn: Array, counts: Array, expected: Array) -> tuple[Array, Array]:
        """The running log-likelihood ratios of the powers of p, and of the other samplers."""
        chance = p[drawn][:, None]
        ratios = (POWERS - 1) * np.log(chance) - np.log((p[..., None] ** POWERS).sum(axis=1))
        powered = self.powered + np.cumsum(np.where(chance > 0, ratios, np.inf), axis=0)
        # Any lasting bias, learnt from the earlier draws alone; and a fresh random number at each arm.
        learnt = p * (counts - drawn + PRIOR_DRAWS) / (expected - p + PRIOR_DRAWS)
        rivals = [learnt / learnt.sum(axis=1, keepdims=True), _coin_by_coin(p), _coin_by_coin(p.cumsum(axis=1))]
        others = self.others + np.log(np.stack([rival[drawn] for rival in rivals], axis=1) / chance).cumsum(axis=0)
        return powered, others

    def counts(self, names: Sequence[Any]) -> str:
        """The draws so far beside their expected numbers, for the arms that are furthest off."""
        arms = np.sort(np.argsort(-abs(self.drawn - self.expected) / np.sqrt(self.expected + 1))[:ARMS_SHOWN])
        expected = [f"{count:.1f}" for count in self.expected[arms]]
        return table(
            {"arm": [names[arm] for arm in arms], "drawn": self.drawn[arms].astype(int).tolist(), "expected": expected}
        )

    def detectable_bias(self) -> str | None:
        """A sentence on the least bias that these draws would have shown.

        A tilt τ of one arm gains about τ² Σ p(1 − p)/2 in the logarithm of the evidence.
        """
        if not self.drawn.any():
            return None
        needed, best = math.log(FAMILIES * self.tilted.size / FALSE_ALARM), self.variance.max()
        if not best > 2 * needed:
            return "There are too few draws to show any but a gross sampling bias."
        bias = math.expm1(math.sqrt(2 * needed / best))
        return f"The draws fit. A sampling bias of about {bias:.0%} in the odds of a likely arm would have shown."


def _coin_by_coin(chances: Array) -> Array:
    """The distribution of a sampler that tosses a new coin at each arm in turn, and ends on the last."""
    chances = np.minimum(chances, 1)
    chances[:, -1] = 1
    return chances * np.cumprod(np.column_stack([np.ones(len(chances)), 1 - chances[:, :-1]]), axis=1)


CAUSE = f"the arms so far were not drawn from these probabilities (false-alarm rate 1e{math.log10(FALSE_ALARM):.0f})"
