"""From a counterexample to one with short numbers. Every step on the way is confirmed in balls too."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cvxbandits.theory.claims.space import GRID_BITS, Space
from cvxbandits.theory.claims.state import Claim, guessed
from cvxbandits.theory.claims.trial import Trial, trial
from cvxbandits.validation import Array

MOST_TRIALS = 400  # in balls; a few arms need far fewer
BITS = [*range(1, 9), 10, 12, 16, 20, 24, 32, 40]  # the lengths that are tried
Point = tuple[Array, Array]  # previous and losses


def shrunk(claim: Claim, space: Space, found: Trial) -> Trial:
    """Take the first shorter step that each kind of change offers, until none does."""
    seen: set[bytes] = set()
    changes = [(change, arm) for arm in [slice(None), *range(space.arms)] for change in (_losses, _previous)]
    while True:
        before = found
        for change, arm in changes:
            point = found.step.anchor(np.asarray), found.step.losses
            for previous, losses in change(space, *point, arm):
                key = previous.tobytes() + losses.tobytes()
                if key in seen or _length(previous, losses) >= _length(*point) or not space.contains(previous, losses):
                    continue
                if len(seen) == MOST_TRIALS:
                    return found
                seen.add(key)
                step = space.step(previous, losses)
                if (shorter := trial(claim, step, guessed(step), space.floats)) and shorter.violated:
                    found = shorter
                    break
        if found is before:
            return found


def _length(*vectors: Array) -> int:
    """The bits that it takes to write them as fractions."""
    return sum(part.bit_length() for value in np.concatenate(vectors).tolist() for part in value.as_integer_ratio())


def _rounded(values: Array, bits: int, how: Any = np.round) -> Array:
    mantissas, exponents = np.frexp(values)
    return np.ldexp(how(np.ldexp(mantissas, bits)), exponents - bits) + 0.0


def _put(whole: Array, arms: Any, values: Array) -> Array:
    changed = whole.copy()
    changed[arms] = values[arms]
    return changed


def _losses(space: Space, previous: Array, losses: Array, arms: Any) -> Iterator[Point]:
    low, high = space.range_at(previous)
    largest = abs(losses[arms]).max()
    options = [np.zeros(space.arms), np.sign(losses), np.round(losses - losses.min()), np.round(losses)]
    if largest:  # the same direction, at sizes from 1 to its own
        own = math.frexp(largest)[1]
        sizes = [size for size in (0, 1, 2, 3, own // 2, own - int(np.sign(own)), own) if abs(size) <= max(abs(own), 3)]
        options += [np.round(losses / largest * 2**bits) * 2.0 ** (size - bits) for size in sizes for bits in (0, 2)]
    options += [_rounded(losses, bits, how) for bits in BITS for how in (np.round, np.trunc)]
    for option in options:
        yield previous, _put(losses, arms, np.clip(option, low, high) + 0.0)


def _previous(space: Space, previous: Array, losses: Array, arms: Any) -> Iterator[Point]:
    for bits in BITS:
        cell = space.cell * 2.0 ** (GRID_BITS - bits)
        first, last = np.floor(space.lower / cell) + 1, np.ceil(space.upper / cell) - 1  # strictly inside
        for option in (np.clip(np.round(previous / cell), first, last) * cell + 0.0, _rounded(previous, bits)):
            moved = space.completed(_put(previous, arms, option))
            if space.admits(moved):
                yield moved, np.clip(losses, *space.range_at(moved))
