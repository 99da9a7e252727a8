"""The search for a step at which a claim fails. Doubles propose steps, and only balls accept them.

It samples four kinds of step, near the boundary or not and with tiny losses or not, and climbs from the best of each.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.engines import engine_named
from cvxbandits.errors import ProofError, UnsupportedError
from cvxbandits.problem.step import Step
from cvxbandits.solvers.search import prove
from cvxbandits.theory.claims.space import DEEPEST, Space
from cvxbandits.theory.claims.state import Claim, Jittered, State, sides
from cvxbandits.theory.claims.trial import Trial, rank, trial
from cvxbandits.validation import Array

KINDS = [(False, False), (True, False), (False, True), (True, True)] * 2  # (near the boundary, tiny losses)
SAMPLED = 0.4  # the share of the tries that is drawn at random; the rest climb
NEIGHBOURS = 12  # that a climber tries at once
BATCH = 500  # steps that are held at once
TINY_BITS = 40  # a tiny loss is drawn down to 2⁻⁴⁰, and a climber stops at the square of that
BLURRED = 0.01  # doubles say nothing of a step whose sides rounding moves by this share
LOWEST = (-math.inf, -math.inf)


class Guess(NamedTuple):
    """A step, with the rank that doubles give it once their rounding is counted against it."""

    step: Step
    reach: Array
    p: Array
    rank: tuple[float, float]
    blurred: bool


class Climber(NamedTuple):
    guess: Guess
    rank: tuple[float, float]  # in balls


class Search:
    """`best` is the trial of highest rank so far, and `undecided` counts the trials that had no verdict."""

    def __init__(self, claim: Claim, space: Space, seed: int) -> None:
        self.claim, self.space, self.random = claim, space, np.random.default_rng(seed)
        self.best: Trial | None = None
        self.tried = self.undecided = 0
        self.has_kernel = True
        middle = space.from_logits(np.zeros((1, space.arms)))
        self.minimisers(middle, np.zeros(middle.shape))
        self.wide_bits = math.log2(max(abs(np.array(space.range_at(middle[0]))).max(), 1))  # from the bounds down to 1

    @property
    def refuted(self) -> bool:
        return self.best is not None and self.best.violated

    def run(self, tries: int, report: Callable[[int], Any]) -> None:
        """Stop at the first proved violation. `report` hears how many more tries are done."""
        climbers: list[Climber | None] = [None] * len(KINDS)
        for position, previous, reach in self._proposals(tries, climbers):
            count = min(len(reach), tries - self.tried)
            climbers[position] = self._advanced(climbers[position], self._guesses(previous[:count], reach[:count]))
            self.tried += count
            report(count)
            if self.refuted or self.tried >= tries:
                return

    def trial(self, step: Step, start: Array) -> Trial | None:
        return trial(self.claim, step, start)

    def _proposals(self, tries: int, climbers: list[Climber | None]) -> Iterator[tuple[int, Array, Array]]:
        each = math.ceil(SAMPLED * tries / len(KINDS))
        for position, kind in enumerate(KINDS):
            for first in range(0, each, BATCH):
                yield position, *self._drawn(min(BATCH, each - first), *kind)
        while True:
            for position, kind in enumerate(KINDS):
                climber = climbers[position]
                yield position, *(self._drawn(NEIGHBOURS, *kind) if climber is None else self._near(climber.guess))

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
        bits = self.wide_bits + random.uniform(0, TINY_BITS, (count, 1))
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
        return self.space.from_logits(logits), reach * (abs(reach) > 2.0 ** -(self.wide_bits + 2 * TINY_BITS))

    def minimisers(self, previous: Array, losses: Array) -> Array:
        """In doubles, for each row. It is NaN where there is none."""
        if self.has_kernel:
            try:
                return engine_named("fast")(self.space.step(previous, losses)).p
            except UnsupportedError:
                self.has_kernel = False
            except ProofError:
                pass
        p = np.full(previous.shape, np.nan)
        for row, point in enumerate(previous):
            with suppress(ProofError):
                p[row] = prove(self.space.step(point, losses[row]), point).p if self.space.admits(point) else np.nan
        return p

    def _guesses(self, previous: Array, reach: Array) -> list[Guess]:
        admitted = [self.space.admits(point) for point in previous]
        previous, reach = previous[admitted], reach[admitted]
        if not len(reach):
            return []
        losses = np.array(list(map(self.space.losses, previous, reach)))
        rows = zip(map(self.space.step, previous, losses), reach, self.minimisers(previous, losses), strict=True)
        return [self._guess(step, own, p) for step, own, p in rows if np.isfinite(p).all()]

    def _guess(self, step: Step, reach: Array, p: Array) -> Guess:
        left, right = sides(self.claim, State(step, p))
        jittered = sides(self.claim, Jittered(step, p, self.random.uniform(-1, 1, len(p))))
        if jittered[0].shape != left.shape:
            jittered = left, right
        low, high = left - 2 * abs(jittered[0] - left), right + 2 * abs(jittered[1] - right)
        known = np.isfinite(low - high)
        sharp = (left - low) + (high - right) <= BLURRED * (abs(left) + abs(right))
        ranks = map(rank, low[known].tolist(), high[known].tolist())
        return Guess(step, reach, p, max(ranks, default=LOWEST), not sharp.all())

    def _advanced(self, climber: Climber | None, guesses: list[Guess]) -> Climber | None:
        """Try the most promising guesses in balls, and some of which doubles say nothing."""
        floor = LOWEST if climber is None else climber.rank
        promising = sorted((each for each in guesses if each.rank > floor), key=lambda each: each.rank, reverse=True)
        # Rounding inside the claim can fill the top places with false hopes, so go down the list in growing strides.
        for guess in (promising[2**k - 1] for k in range(len(promising).bit_length())):
            climber, ranked = self._after(climber, guess)
            if self.refuted or _agree(ranked, guess.rank):
                break
        for guess in [each for each in guesses if each.blurred][: 1 + len(guesses) // (2 * NEIGHBOURS)]:
            if not self.refuted:
                climber, _ = self._after(climber, guess)
        return climber

    def _after(self, climber: Climber | None, guess: Guess) -> tuple[Climber | None, tuple[float, float]]:
        if not self.space.contains(guess.step.anchor(np.asarray), guess.step.losses):
            return climber, LOWEST
        if (found := self.trial(guess.step, guess.p)) is None:
            self.undecided += 1
            return climber, LOWEST
        ranked = found.rank
        if self.best is None or found.violated or ranked > self.best.rank:
            self.best = found
        return (Climber(guess, ranked) if climber is None or ranked > climber.rank else climber), ranked


def _agree(proved: tuple[float, float], guessed: tuple[float, float]) -> bool:
    """Is the proved rank as high as the guessed one, to the six digits that a result prints?"""
    return all(a >= b or math.isclose(a, b, rel_tol=1e-6) for a, b in zip(proved, guessed, strict=True))
