"""The search for a step at which a claim fails. Doubles propose steps, and only balls accept them.

It samples four kinds of step, near the boundary or not and with tiny losses or not, and climbs from the best of each.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.step import Step
from cvxbandits.theory.claims.space import DEEPEST, Space
from cvxbandits.theory.claims.state import Claim, State, guessed, sides
from cvxbandits.theory.claims.trial import Trial, rank, trial
from cvxbandits.validation import Array

KINDS = [(False, False), (True, False), (False, True), (True, True)] * 2  # (near the boundary, tiny losses), twice each
SAMPLED = 0.4  # the share of the tries that is drawn at random; the rest climb
NEIGHBOURS = 12  # that a climber tries at once
BATCH = 500  # steps that are held at once
LEAST_LOSS_BITS = 40  # a tiny loss is drawn down to 2⁻⁴⁰, and a climber stops at the square of that
LOWEST = (-math.inf, -math.inf)
UNKNOWN = (math.inf, math.inf)  # where doubles fail, balls come first


class Guess(NamedTuple):
    """A step, with its rank in doubles. A climber is one that has been given its rank in balls."""

    step: Step
    reach: Array
    p: Array
    rank: tuple[float, float]


class Search:
    """`best` is the trial of highest rank so far, and `undecided` counts the trials that had no verdict."""

    def __init__(self, claim: Claim, space: Space, seed: int) -> None:
        self.claim, self.space, self.random = claim, space, np.random.default_rng(seed)
        self.best: Trial | None = None
        self.tried = self.undecided = 0
        self.wide_bits = math.log2(max(abs(np.array(space.range_at(space.middle))).max(), 1))  # from the bounds to 1

    @property
    def refuted(self) -> bool:
        return self.best is not None and self.best.violated

    def run(self, tries: int, report: Callable[[int], Any]) -> None:
        """Stop at the first proved violation. `report` hears how many more tries are done."""
        climbers: list[Guess | None] = [None] * len(KINDS)
        for position, previous, reach in self._proposals(tries, climbers):
            count = min(len(reach), tries - self.tried)
            guesses = [guess for guess in map(self._guess, previous[:count], reach[:count]) if guess is not None]
            climbers[position] = self._advanced(climbers[position], guesses)
            self.tried += count
            report(count)
            if self.refuted or self.tried >= tries:
                return

    def _proposals(self, tries: int, climbers: list[Guess | None]) -> Iterator[tuple[int, Array, Array]]:
        each = math.ceil(SAMPLED * tries / len(KINDS))
        for position, kind in enumerate(KINDS):
            for first in range(0, each, BATCH):
                yield position, *self._drawn(min(BATCH, each - first), *kind)
        while True:
            for position, kind in enumerate(KINDS):
                climber = climbers[position]
                yield position, *(self._drawn(NEIGHBOURS, *kind) if climber is None else self._near(climber))

    def _drawn(self, count: int, near_boundary: bool, tiny: bool) -> tuple[Array, Array]:
        random, shape = self.random, (count, self.space.arms)
        least, most = (3, DEEPEST) if near_boundary else (0.1, 3)
        spread = least * (most / least) ** random.random((count, 1))
        logits = spread * random.normal(size=shape)
        # With many arms, one has to be raised for the point to be near a corner.
        logits[:, 0] += near_boundary * spread[:, 0] * random.integers(0, 2, count) * math.log(self.space.arms)
        # Ends of the range are the usual worst cases: any share of the arms may sit at 0, or at a bound.
        reach = np.where(random.random(shape) < random.random((count, 1)) ** 2, 1.0, random.random(shape))
        reach *= random.choice([-1.0, 1.0], shape) * (random.random(shape) > random.random((count, 1)) * 0.9)
        bits = self.wide_bits + random.uniform(0, LEAST_LOSS_BITS, (count, 1))
        if not tiny:  # half of these are as large as the range allows
            bits = random.uniform(0, self.wide_bits + 3, (count, 1)) * (random.random((count, 1)) < 0.5)
        bits = bits * np.where(random.random((count, 1)) < 0.5, 1.0, random.random(shape))
        return self.space.from_logits(random.permuted(logits, axis=1)), reach * 2.0**-bits

    def _near(self, guess: Guess) -> tuple[Array, Array]:
        """Moves of every size, each in a few of the numbers."""
        random, shape = self.random, (NEIGHBOURS, self.space.arms)
        size = np.exp(random.uniform(-5, 2.5, (NEIGHBOURS, 1)))
        share = random.uniform(0.1, 0.7, (NEIGHBOURS, 1))

        def move(columns: int = shape[1]) -> Array:
            return size * random.normal(size=(NEIGHBOURS, columns)) * (random.random((NEIGHBOURS, columns)) < share)

        logits = self.space.logits(guess.step.anchor(np.asarray)) + move()
        reach = guess.reach * np.exp(move() + move(1))
        reach += move() * (abs(guess.reach).max() or 1.0) * (random.random((NEIGHBOURS, 1)) < 0.3)
        ends = random.choice([-1.0, 0.0, 0.0, 1.0], shape)
        reach = np.where(random.random(shape) < 0.2 / shape[1], ends, np.clip(reach, -1, 1))
        least = 2.0 ** -(self.wide_bits + 2 * LEAST_LOSS_BITS)
        return self.space.from_logits(logits), np.where(abs(reach) > least, reach, 0.0)

    def _guess(self, previous: Array, reach: Array) -> Guess | None:
        if not self.space.admits(previous):
            return None
        step = self.space.step(previous, self.space.losses(previous, reach))
        if not np.isfinite(p := guessed(step)).all():
            return None
        left, right = sides(self.claim, State(step, p))
        ranks = map(rank, left.tolist(), right.tolist())
        return Guess(step, reach, p, max(ranks) if np.isfinite(left - right).all() else UNKNOWN)

    def _advanced(self, climber: Guess | None, guesses: list[Guess]) -> Guess | None:
        """The climber, or a better one among the most promising guesses, which are tried in balls."""
        floor = LOWEST if climber is None else climber.rank
        promising = sorted((each for each in guesses if each.rank > floor), key=lambda each: each.rank, reverse=True)
        # Rounding inside the claim can fill the top places with false hopes, so go down the list in growing strides.
        for guess in (promising[2**k - 1] for k in range(len(promising).bit_length())):
            climber, ranked = self._after(climber, guess)
            if self.refuted or _agree(ranked, guess.rank):
                break
        return climber

    def _after(self, climber: Guess | None, guess: Guess) -> tuple[Guess | None, tuple[float, float]]:
        """Try one guess in balls. Return the better of it and the climber, and the guess's rank in balls."""
        if not self.space.contains(guess.step.anchor(np.asarray), guess.step.losses):
            return climber, LOWEST
        if (found := trial(self.claim, guess.step, guess.p, self.space.floats)) is None:
            self.undecided += 1
            return climber, LOWEST
        ranked = found.rank
        if self.best is None or found.violated or ranked > self.best.rank:
            self.best = found
        return (guess._replace(rank=ranked) if climber is None or ranked > climber.rank else climber), ranked


def _agree(proved: tuple[float, float], guessed: tuple[float, float]) -> bool:
    """Is the proved rank as high as the guessed one, to the six digits that a result prints?"""
    return all(a >= b or math.isclose(a, b, rel_tol=1e-6) for a, b in zip(proved, guessed, strict=True))
