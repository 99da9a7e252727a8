"""A polytope's rows, and what a weighted sum of them comes to once rounding is set aside.

In an MDP, "each layer adds up to 1" follows from the flow rows only if the transition probabilities add up
to 1, and as doubles they rarely do. Taken exactly, such a row would cut away most of the polytope. So in a
sum of rows, a coefficient that cancels down to the rounding of its terms counts as 0.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.balls import rationals
from cvxbandits.problem.domains.interior import ONE, ZERO
from cvxbandits.problem.domains.meant import GRAIN, TYPED_DIGITS, is_difference
from cvxbandits.validation import Array

ROUNDING = 1e-11  # of the terms of a coefficient; it covers entries that were printed with 12 digits
TOTAL_ROUNDING = 1e-13  # for a total alone, which may be close on purpose; it covers entries printed with 15
LONG = 10  # decimals; an entry with more than this may have been rounded by ROUNDING
SINGLE = 1e-6  # entries that passed through single precision are this uncertain
FEWEST_DECIMALS = 2  # people choose 0.1 and 0.3, but they round to 0.33
NEAR = 0.05  # rows that cancel no better than this are independent at any of those roundings
NAMES_SHOWN = 12


class RowSum(NamedTuple):
    """A weighted sum of rows: each live coefficient and then the total, and which of them are only rounding."""

    values: Array
    rounding: Array
    shares: Array  # the size of each beside its terms

    @property
    def positive(self) -> Array:
        return (self.values > 0) & ~self.rounding

    @property
    def negative(self) -> Array:
        return (self.values < 0) & ~self.rounding


class Tableau:
    """{x ≥ 0 : A x = b}, as the exact `entries` [A | b]. `slacks` has each row's slack variable, or −1.

    `live` marks the variables that may still be positive, and `kept` the rows that still count. `doubt` is how far
    each entry could be from what was meant. An `exact` table has no rounding.
    """

    def __init__(self, entries: Array, names: Sequence[str], slacks: Array, exact: bool) -> None:
        self.entries, self.names, self.slacks, self.exact = entries, names, slacks, exact
        self.doubles = doubles = entries.astype(float)
        self.live, self.kept = np.ones(entries.shape[1] - 1, dtype=bool), np.ones(len(entries), dtype=bool)
        self.long = doubles.round(LONG) != doubles
        self.sizes = abs(doubles)  # what each entry's rounding is relative to
        self.sizes[:, :-1] += is_difference(doubles[:, :-1]) * 8 * GRAIN / ROUNDING
        self.doubt = np.zeros(doubles.shape) if exact else _widest_rounding(doubles)

    @property
    def columns(self) -> Array:
        """The live variables, and the totals."""
        return np.append(self.live, True)

    @property
    def loose(self) -> Array:
        """The rows that are still inequalities."""
        return (self.slacks >= 0) & self.live[self.slacks]

    def sum(self, weights: Array, trust_totals: bool = True) -> RowSum:
        """Without `trust_totals`, a long total may be as far off as a long coefficient."""
        used, values = np.flatnonzero(weights), np.full(self.entries.shape[1], ZERO)
        sizes = values.copy()
        for row in used:
            columns = np.flatnonzero(self.columns & (self.doubles[row] != 0))
            values[columns] += self.entries[row, columns] * weights[row]
            sizes[columns] += rationals(self.sizes[row, columns]) * abs(weights[row])
        shares = (abs(values) / np.where(sizes == 0, ONE, sizes)).astype(float)
        rounding = shares < ROUNDING
        # Weights can pass the rounding of long coefficients on to the total.
        rounding[-1] &= shares[-1] <= TOTAL_ROUNDING or self.long[used, : -1 if trust_totals else None].any()
        return RowSum(values, values == 0 if self.exact else rounding, shares)

    def named(self, weights: Array) -> str:
        names = sorted((self.names[row] for row in np.flatnonzero(weights).tolist()), key=lambda n: (n[:4], len(n), n))
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        return ", ".join(names[:NAMES_SHOWN]) + more

    def empty(self, weights: Array) -> InputError:
        share = self.sum(weights).shares[-1]
        close = f" (they miss by {share:.1e} of their totals; if that is rounding, give more digits)"
        return InputError(f"the polytope is empty: no p ≥ 0 satisfies {self.named(weights)}{close * int(share < NEAR)}")

    def in_doubt(self, weights: Array) -> InputError:
        return InputError(
            f"the rows {self.named(weights)} nearly follow from one another, and the answer depends on whether the "
            "difference is rounding. If it is, leave one row out or give more digits. If it is meant, write the "
            "difference as a row in place of one of them"
        )


def simple_weights(weights: Array) -> Array | None:
    """The simple fractions that the weights stand for, with the largest at ±1, if there are such."""
    shares = (weights / (max(abs(weights)) or 1)).astype(float)
    simple = [Fraction(share).limit_denominator(10_000) if share else 0 for share in shares]
    # Fractions with such denominators are 1e-8 apart, so few weights are within 1e-10 of one by chance.
    return rationals(simple) if any(simple) and abs(np.array(simple, dtype=float) - shares).max() < 1e-10 else None


def _widest_rounding(doubles: Array) -> Array:
    """That of single precision, or half of the last decimal that was typed."""
    decimals = np.full(doubles.shape, np.inf)
    for places in range(TYPED_DIGITS, -1, -1):
        decimals[doubles.round(places) == doubles] = places
    # An entry such as 0.5 may have lost its last zeros, if the others have more decimals.
    decimals[(decimals > 0) & (decimals < FEWEST_DECIMALS)] = decimals.max()
    return SINGLE * abs(doubles) + np.where(decimals >= FEWEST_DECIMALS, 0.5 * 10**-decimals, 0.0)
