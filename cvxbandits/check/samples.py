"""How near a learner comes to the first rounds of a trace."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from cvxbandits.errors import CvxbanditsError
from cvxbandits.learners import Learner
from cvxbandits.precision import Precision
from cvxbandits.rounds import Round, Rounds
from cvxbandits.validation import Array

FAR = 1e3  # the misfit of a learner that cannot be made, or cannot play the rounds
DOUBLES, LOOSEST = 1e-14, 1e-9  # the noise of a program in doubles, and the most that its root-finding may add
SLACK = 30  # importance weights and long sums raise the noise above that of the printing
FIRST_MOVES = 8  # changes of p that are enough to fit a few numbers, and to refute most rules
STRIDE = 8  # rounds between two looks at the bound, since a look takes as long as a round
SMALL = 1e-3  # of the largest entry; the error of a smaller one is measured against this


def played(make: Callable[[], Learner], rounds: list[Round]) -> Iterator[Array]:
    """The points of a new learner in these rounds, for as long as it can play them."""
    with suppress(CvxbanditsError):
        learner = make()
        for each in rounds:
            yield each.truth(learner)
            if each is not rounds[-1]:
                each.replay(learner)


class Sample:
    """The first rounds of a trace, in memory. `noise` is the misfit that rounding leaves in an entry."""

    def __init__(self, chunks: Iterable[Rounds], precision: Precision) -> None:
        chunks = list(chunks)
        self.rounds = [each for chunk in chunks for each in chunk.each()]
        self.p, self._propensities = np.concatenate([chunk.p for chunk in chunks]), chunks[0].propensities
        size, printing = np.nan_to_num(abs(self.p), posinf=0.0), np.nan_to_num(precision.printing(self.p))
        largest = np.maximum(size.max(axis=1, keepdims=True), SMALL * size.max()) + 1e-300
        self.noise = max(
            float(np.median(printing.max(axis=1, keepdims=True) / largest)), 2 * precision.roundoff, DOUBLES
        )
        self.blur = np.maximum(SMALL * largest, printing / self.noise)
        self._measured = np.arcsinh(self.p / self.blur)
        self._moved = np.cumsum(np.append(False, (self.p[1:] != self.p[:-1]).any(axis=1)))

    def after_moves(self, moves: int) -> int:
        """The number of rounds that it takes for p to change so often."""
        return min(int(np.searchsorted(self._moved, moves)) + 1, len(self.p))

    @property
    def explained(self) -> float:
        """A misfit below this may be rounding."""
        return max(SLACK * self.noise, LOOSEST)

    def misfit(self, make: Callable[[], Learner], last: int, bound: float | None = None) -> Array:
        """For each entry up to round `last`, about its relative error, or for a large error its logarithm.

        The replay stops soon after an error above the `bound`. Rounds that were not played are `FAR` off.
        """
        points = np.full(self.p[:last].shape, np.nan)
        for index, p in enumerate(played(make, self.rounds[:last])):
            points[index] = p
            looks = bound is not None and (index < STRIDE or index % STRIDE == 0)
            if looks and not abs(self._errors(p, index)).max() <= bound:
                break
        errors = self._errors(points, slice(last))
        return np.where(np.isfinite(errors), errors, FAR)

    def holds(self, make: Callable[[], Learner], last: int, bound: float) -> bool:
        return bool(abs(self.misfit(make, last, bound)).max() <= bound)

    def _errors(self, points: Array, rows: int | slice) -> Array:
        errors = np.arcsinh(points / self.blur[rows]) - self._measured[rows]
        return np.where(np.isnan(self.p[rows]), 0.0, errors) if self._propensities else errors
