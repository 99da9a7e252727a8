"""Find the rows whose coefficients follow from those of earlier equalities, exactly or up to rounding."""

from collections.abc import Iterator

import numpy as np

from cvxbandits.problem.balls import rationals
from cvxbandits.problem.domains.tableau import NEAR, ROUNDING, TOTAL_ROUNDING, Tableau, simple_weights
from cvxbandits.validation import Array

CHANCE = 1e-4  # a near miss that is likelier than this may be a coincidence, and is taken as it stands
TINY = np.finfo(float).tiny


def dependent_rows(table: Tableau) -> Iterator[tuple[int, Array]]:
    """Each such row, with weights under which the coefficients cancel. The row's own weight is positive.

    Raises where they cancel only to so few digits that it may or may not be rounding.
    """
    loose, arms = table.loose, table.live.copy()
    arms[table.slacks[loose]] = False
    rows = table.doubles[:, :-1][:, arms]
    for axis in (1, 0, 1):
        rows = rows / np.maximum(abs(rows).max(axis=axis, keepdims=True, initial=0), TINY)
    basis, mixtures = rows[:0], np.empty((0, len(rows)))  # an orthonormal basis, and the rows that make it up
    for row in (*np.flatnonzero(table.kept & ~loose).tolist(), *np.flatnonzero(table.kept & loose).tolist()):
        rest, mixture = rows[row], np.where(np.arange(len(rows)) == row, 1.0, 0.0)
        for _ in range(2):  # the second pass removes the first one's rounding
            shares = basis @ rest
            rest, mixture = rest - shares @ basis, mixture - shares @ mixtures
        distance, largest = abs(rest).max(initial=0), abs(mixture).max()
        if distance < NEAR * largest:
            # A factor no larger than the distance only fits the rounding.
            others = np.flatnonzero(abs(mixture) > max(10 * distance, TOTAL_ROUNDING * largest))
            if (weights := _cancelling(table, row, others[others != row], arms)) is not None:
                yield row, weights
                continue
        if distance > TOTAL_ROUNDING and not loose[row]:
            norm = np.linalg.norm(rest)
            basis, mixtures = np.vstack([basis, rest / norm]), np.vstack([mixtures, mixture / norm])


def _cancelling(table: Tableau, row: int, others: Array, arms: Array) -> Array | None:
    fitted = _fitted(table, row, others, arms, table.sizes)
    for weights in (simple_weights(rationals(fitted)), rationals(fitted)):
        if weights is not None and weights[row] and table.sum(weights).rounding[:-1][arms].all():
            return weights
    if _printed_coarsely(table, _fitted(table, row, others, arms, table.doubt), arms):
        raise table.in_doubt(fitted)
    if _nearly_the_sum(table, row, fitted, arms):
        raise table.in_doubt(fitted)
    return None


def _fitted(table: Tableau, row: int, others: Array, arms: Array, uncertainty: Array) -> Array:
    """Weights, with 1 on `row`, under which the coefficients cancel best in units of their uncertainty."""
    weights = np.zeros(len(table.doubles))
    weights[row] = 1
    rows, sizes = table.doubles[:, :-1][:, arms], uncertainty[:, :-1][:, arms]
    units = sizes[row] + (abs(rows[row]).max(initial=0) / abs(rows[others]).max(axis=1, initial=0)) @ sizes[others]
    for _ in range(3):  # each pass corrects the last one's rounding, in better units
        used = units > 0
        scaled = rows[others][:, used] / units[used]
        norms = abs(scaled).max(axis=1, initial=TINY)
        weights[others] -= np.linalg.lstsq(scaled.T / norms, (weights @ rows)[used] / units[used])[0] / norms
        units = abs(weights) @ sizes
    return weights


def _printed_coarsely(table: Tableau, fitted: Array, arms: Array) -> bool:
    """Would coarser rounding explain why the sum nearly cancels, when chance would not?"""
    doubles, doubts = (part[:, np.append(arms, True)] for part in (table.doubles, table.doubt))
    for weights in (np.where(abs(fitted - fitted.round()) < NEAR, fitted.round(), fitted), fitted):
        sizes, doubt = abs(weights) @ abs(doubles), abs(weights) @ doubts
        # Each weight that was fitted freely can cancel one coefficient at no cost.
        chances = np.sort((doubt / sizes)[:-1][sizes[:-1] > 0])[np.count_nonzero(weights % 1) :]
        if (abs(weights @ doubles) <= doubt).all() and chances.prod() < CHANCE:
            return True
    return False


def _nearly_the_sum(table: Tableau, row: int, fitted: Array, arms: Array) -> bool:
    """Is the row a plain sum that several others nearly add up to, as in a discounted MDP?

    There the probabilities were rounded before they were discounted, so their digits no longer show it.
    """
    own, totals = table.doubles[row, :-1][arms], table.doubles[:, -1]
    weights = (fitted / abs(fitted).max()).round()
    weights[row] = 0
    if len(np.unique(own[own != 0])) != 1 or not totals[row] or np.count_nonzero(weights) < 2:
        return False
    weights[row] = -(weights @ totals) / totals[row]
    left, sizes = abs(weights @ table.doubles)[:-1][arms], (abs(weights) @ table.sizes)[:-1][arms]
    return bool(weights[row] and (left <= np.where(own != 0, NEAR / 2, ROUNDING) * sizes).all())
