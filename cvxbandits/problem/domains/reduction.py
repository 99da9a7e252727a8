"""Find the variables that a polytope's rows hold at 0, and the rows that follow from others.

In an MDP, "each layer adds up to 1" follows from the flow rows only if the transition probabilities add up
to 1, and as doubles they rarely do. Taken exactly, such a row would cut away most of the polytope. So in a
combination of rows, a coefficient that cancels down to the rounding of its terms counts as 0.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.problem.balls import rational, rationals
from cvxbandits.problem.domains import interior
from cvxbandits.problem.domains.meant import GRAIN, TYPED_DIGITS, is_difference
from cvxbandits.validation import Array

ROUNDING = 1e-11  # of the terms of a coefficient; it covers entries that were printed with 12 digits
TOTAL_ROUNDING = 1e-13  # for a total alone, which may be close on purpose; it covers entries printed with 15
LONG = 10  # decimals; a coefficient with more than this may have been rounded by ROUNDING
SINGLE = 1e-6  # entries that passed through single precision are this uncertain
FEWEST_DECIMALS = 2  # people choose 0.1 and 0.3, but they round to 0.33
CHANCE = 1e-4  # a near miss that is likelier than this may be a coincidence, and is taken as it stands
CLEAR = 1e9  # a variable is held at 0 only if its coefficient is this far above the rounding in the others
NEAR = 0.05  # a row further than this from the span of the others is independent at any of those roundings
NAMES_SHOWN = 12


class Combination(NamedTuple):
    """A weighted sum of rows. `row` is the one that it shows to follow from the others, if it does not hold zeros."""

    weights: Array
    row: int | None
    exact: bool


class Reduction:
    """Reduces {x ≥ 0 : A x = b}, given exactly as the table [A | b]. Earlier rows are kept in preference to later.

    `live` marks the variables that can be positive, and `kept` the rows that remain. `combinations` justify
    both, in order. `inside` is a point that is positive in every live variable. `slacks` gives each row's slack
    variable, or −1. With `doubt` of None the rows are exact; otherwise it holds each entry's widest rounding.
    """

    def __init__(self, table: Array, names: Sequence[str], slacks: Array, doubt: Array | None) -> None:
        self.table, self.names, self.slacks, self.doubt = table, names, slacks, doubt
        self.doubles = table.astype(float)
        self._sizes = abs(self.doubles)  # what each entry's rounding is relative to
        self._sizes[:, :-1] += is_difference(self.doubles[:, :-1]) * 8 * GRAIN / ROUNDING
        self._long = (self.doubles.round(LONG) != self.doubles)[:, :-1].any(axis=1)
        self.live = np.ones(table.shape[1] - 1, dtype=bool)
        self.kept = np.ones(len(table), dtype=bool)
        self.combinations: list[Combination] = []
        self.inside = np.full(len(self.live), interior.ZERO)
        while True:
            self._hold_by_single_rows()
            if doubt is not None and self._leave_out_dependent_rows():
                continue
            part = table[np.ix_(self.kept, self._columns)]
            guess, hint = interior.estimate(part)
            if hint is not None and self._follow_hint(self._of_all_rows(hint)):
                continue
            point, weights = interior.exactly(part, guess)
            if point is not None:
                if hint is not None and doubt is not None:
                    self._refuse_if_thin_by_rounding(self._of_all_rows(hint), guess)
                self.inside[self.live] = point
                return
            if weights is None:
                rows = "its rows" if hint is None else self._named(self._of_all_rows(hint))
                raise UnsupportedError(
                    f"the polytope is too large to decide exactly whether {rows} leave any room. Write what must "
                    "hold with equality as equalities, and leave out redundant rows and variables that must be 0"
                )
            weights = self._of_all_rows(weights)
            if not self._apply(weights):
                raise self._open(weights)

    @property
    def _columns(self) -> Array:
        return np.append(self.live, True)

    def _of_all_rows(self, weights: Array) -> Array:
        whole = np.zeros(len(self.table), dtype=weights.dtype)
        whole[self.kept] = weights
        return rationals(whole)

    def _hold_by_single_rows(self) -> None:
        """A row of one sign that adds up to 0 holds all its variables at 0."""
        while True:
            signs = np.sign(self.doubles[:, :-1]) * self.live * (self.kept & (self.doubles[:, -1] == 0))[:, None]
            sums = signs.sum(axis=1)
            rows = np.flatnonzero((sums != 0) & (abs(sums) == abs(signs).sum(axis=1)))
            if not sum(self._apply(rationals(np.sign(sums) * (np.arange(len(sums)) == row))) for row in rows):
                return

    def _follow_hint(self, weights: Array) -> bool:
        """Use a combination that was found in doubles, if it shows emptiness or has simple weights."""
        sums, _, rounding = self._combined(weights, forgiving=True)
        if sums[-1] < 0 and not rounding[-1] and (rounding | (sums >= 0))[:-1].all():
            raise self._empty(weights)
        simple = _simple(weights)
        return simple is not None and self._apply(simple)

    def _refuse_if_thin_by_rounding(self, weights: Array, guess: Array | None) -> None:
        """Raise if inequalities with long coefficients leave a room that is no more than their rounding."""
        assert guess is not None
        used, point = np.flatnonzero(weights), np.zeros(len(self.live))
        point[self.live] = guess
        loose = [row for row in used if self.slacks[row] >= 0 and self.live[self.slacks[row]]]
        terms = abs(self.doubles[loose]) @ np.append(abs(point), 1.0)
        sums, _, rounding = self._combined(weights)
        only_slacks = np.isin(np.flatnonzero(((sums > 0) & ~rounding)[:-1]), self.slacks).all()
        no_room = loose and (point[self.slacks[loose]] <= ROUNDING * terms).all()
        if len(used) > 1 and self._long[used].any() and only_slacks and no_room:
            raise self._open(weights)

    def _leave_out_dependent_rows(self) -> bool:
        """Test each row against the span of the equalities before it. Returns whether anything changed."""
        before = len(self.combinations)
        loose = (self.slacks >= 0) & self.live[self.slacks]
        arms = self.live.copy()
        arms[self.slacks[loose]] = False
        rows = self.doubles[:, :-1][:, arms]
        for axis in (1, 0, 1):
            rows = rows / np.maximum(abs(rows).max(axis=axis, keepdims=True, initial=0), np.finfo(float).tiny)
        basis, mixtures = rows[:0], np.empty((0, len(rows)))  # an orthonormal basis, and the rows that make it up
        for row in (*np.flatnonzero(self.kept & ~loose), *np.flatnonzero(self.kept & loose)):
            rest, mixture = rows[row], np.where(np.arange(len(rows)) == row, 1.0, 0.0)
            for _ in range(2):  # the second pass removes the first one's rounding
                shares = basis @ rest
                rest, mixture = rest - shares @ basis, mixture - shares @ mixtures
            distance = abs(rest).max(initial=0)
            if distance < NEAR * abs(mixture).max():
                # A factor no larger than the distance only fits the rounding.
                others = np.flatnonzero(abs(mixture) > max(10 * distance, TOTAL_ROUNDING * abs(mixture).max()))
                if self._settle(row, others[others != row], arms):
                    continue
            if distance > TOTAL_ROUNDING and not loose[row]:
                norm = np.linalg.norm(rest)
                basis, mixtures = np.vstack([basis, rest / norm]), np.vstack([mixtures, mixture / norm])
        return len(self.combinations) > before

    def _settle(self, row: int, others: Array, arms: Array) -> bool:
        """Deal with a row that is near the span of others. Returns whether it follows from them."""
        assert self.doubt is not None
        weights = self._fitted(row, others, arms, self._sizes)
        if (simple := _simple(weights)) is not None and self._cancels(simple, arms):
            weights = simple * (1 if simple[row] > 0 else -1)
        if not self._cancels(weights, arms):
            self._refuse_if_in_doubt(self._fitted(row, others, arms, self.doubt).astype(float), arms)
            self._refuse_if_nearly_the_sum(row, weights.astype(float), arms)
            return False
        sums, _, rounding = self._combined(weights)
        if self.slacks[row] >= 0 and self.live[self.slacks[row]] and sums[-1] > 0 and not rounding[-1]:
            return True  # an inequality that is never tight
        if not rounding[-1]:
            raise self._empty(weights)
        return self._apply(weights, row, thin=True)

    def _refuse_if_in_doubt(self, fitted: Array, arms: Array) -> None:
        """Raise if coarser rounding would explain why the combination nearly cancels, and chance would not."""
        assert self.doubt is not None
        columns, whole = np.append(arms, True), np.where(abs(fitted - fitted.round()) < NEAR, fitted.round(), fitted)
        for weights in (whole, fitted):
            sums, sizes, doubt = (
                part[columns]
                for part in (weights @ self.doubles, abs(weights) @ abs(self.doubles), abs(weights) @ self.doubt)
            )
            # Each weight that was fitted freely can cancel one coefficient at no cost.
            chances = np.sort((doubt / sizes)[:-1][sizes[:-1] > 0])[np.count_nonzero(weights % 1) :]
            if (abs(sums) <= doubt).all() and chances.prod() < CHANCE:
                raise self._open(weights)

    def _refuse_if_nearly_the_sum(self, row: int, fitted: Array, arms: Array) -> None:
        """Raise if the row is a plain sum that several others nearly add up to, as in a discounted MDP.

        There the probabilities were rounded before they were discounted, so their digits no longer show it.
        """
        own = self.doubles[row, :-1][arms]
        weights = (fitted / abs(fitted).max()).round()
        weights[row] = 0
        if len(np.unique(own[own != 0])) == 1 and self.doubles[row, -1] and np.count_nonzero(weights) > 1:
            weights[row] = -(weights @ self.doubles[:, -1]) / self.doubles[row, -1]
            sums, sizes = abs(weights @ self.doubles)[:-1][arms], (abs(weights) @ self._sizes)[:-1][arms]
            if weights[row] and (sums <= np.where(own != 0, NEAR / 2, ROUNDING) * sizes).all():
                raise self._open(weights)

    def _fitted(self, row: int, others: Array, arms: Array, uncertainty: Array) -> Array:
        """Weights, with 1 on `row`, under which the coefficients cancel best in units of their uncertainty."""
        weights = np.zeros(len(self.table))
        weights[row] = 1
        rows, sizes = self.doubles[:, :-1][:, arms], uncertainty[:, :-1][:, arms]
        norms = abs(rows[others]).max(axis=1, initial=0)
        units = sizes[row] + (abs(rows[row]).max(initial=0) / norms) @ sizes[others]
        for _ in range(3):  # each pass corrects the last one's rounding, in better units
            used = units > 0
            scaled = rows[others][:, used] / units[used]
            norms = abs(scaled).max(axis=1, initial=np.finfo(float).tiny)
            weights[others] -= np.linalg.lstsq(scaled.T / norms, (weights @ rows)[used] / units[used])[0] / norms
            units = abs(weights) @ sizes
        return rationals(weights)

    def _cancels(self, weights: Array, arms: Array) -> bool:
        return bool(self._combined(weights)[2][:-1][arms].all())

    def _combined(self, weights: Array, forgiving: bool = False) -> tuple[Array, Array, Array]:
        """The combination's live coefficients and total, the size of their terms, and which are only rounding."""
        used = np.flatnonzero(weights)
        sums = np.full(self.table.shape[1], interior.ZERO)
        sizes = sums.copy()
        for row in used:
            columns = np.flatnonzero(self._columns & (self.doubles[row] != 0))
            terms = self.table[row, columns] * weights[row]
            sums[columns] += terms
            sizes[columns] += rationals(self._sizes[row, columns]) * abs(weights[row])
        if self.doubt is None and not forgiving:
            return sums, sizes, sums == 0
        shares = (abs(sums) / np.where(sizes == 0, interior.ONE, sizes)).astype(float)
        rounding = shares < ROUNDING
        # Weights can pass the rounding of long coefficients on to the total.
        rounding[-1] &= shares[-1] <= TOTAL_ROUNDING or self._long[used].any()
        return sums, sizes, rounding

    def _apply(self, weights: Array, row: int | None = None, thin: bool = False) -> bool:
        """Hold at 0 what the combination holds, and leave out a row if the rest then cancels. False if it is no use."""
        sums, _, rounding = self._combined(weights)
        positive = (sums > 0) & ~rounding
        if ((sums < 0) & ~rounding)[:-1].any() or positive[-1]:
            return False
        if not rounding[-1]:
            raise self._empty(weights)
        if sums[-1] > 0 and not thin and not sums[:-1][rounding[:-1]].any():
            return False  # a thin polytope, such as caps of 1 and 1e-20, and no rounding is to blame
        noise = max(abs(sums[rounding]))
        if self.doubt is not None:
            doubt = abs((weights / max(abs(weights))).astype(float)) @ self.doubt
            if (positive & ((sums / max(abs(weights))).astype(float) <= doubt)).any():
                raise self._open(weights)
        held = (positive & (sums > noise * rational(CLEAR)))[:-1]
        if held.any():
            self.live &= ~held
            self.combinations.append(Combination(weights, None, not noise))
        elif row is None and noise:
            row = int(np.flatnonzero(weights)[-1])
        if row is None or positive[:-1][~held].any():
            return bool(held.any())
        if noise * rational(CLEAR) > abs(weights[row]) * max(abs(self.table[row, self._columns])):
            raise self._open(weights)
        self.kept[row] = False
        self.combinations.append(Combination(weights, row, not noise))
        return True

    def _named(self, weights: Array) -> str:
        names = sorted((self.names[row] for row in np.flatnonzero(weights).tolist()), key=lambda n: (n[:4], len(n), n))
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        return ", ".join(names[:NAMES_SHOWN]) + more

    def _empty(self, weights: Array) -> InputError:
        sums, sizes, _ = self._combined(weights)
        share = float(abs(sums[-1]) / sizes[-1])
        close = f" (they miss by {share:.1e} of their totals; if that is rounding, give more digits)" * (share < NEAR)
        return InputError(f"the polytope is empty: no p ≥ 0 satisfies {self._named(weights)}{close}")

    def _open(self, weights: Array) -> InputError:
        return InputError(
            f"the rows {self._named(weights)} nearly follow from one another, and the answer depends on whether the "
            "difference is rounding. If it is, leave one row out or give more digits. If it is meant, write the "
            "difference as a row in place of one of them"
        )


def widest_rounding(doubles: Array) -> Array:
    """How far each entry may be from what was meant: by single precision, or by half of its last decimal."""
    decimals = np.full(doubles.shape, np.inf)
    for places in range(TYPED_DIGITS, -1, -1):
        decimals[doubles.round(places) == doubles] = places
    # An entry such as 0.5 may have lost its last zeros, if the others have more decimals.
    decimals[(decimals > 0) & (decimals < FEWEST_DECIMALS)] = decimals.max()
    return SINGLE * abs(doubles) + np.where(decimals >= FEWEST_DECIMALS, 0.5 * 10**-decimals, 0.0)


def _simple(weights: Array) -> Array | None:
    """The simple fractions that the weights stand for, with the largest at ±1, if there are such."""
    shares = (weights / (max(abs(weights)) or 1)).astype(float)
    simple = [Fraction(share).limit_denominator(10_000) if share else 0 for share in shares]
    # Fractions with such denominators are 1e-8 apart, so few weights are within 1e-10 of one by chance.
    return rationals(simple) if any(simple) and abs(np.array(simple, dtype=float) - shares).max() < 1e-10 else None
