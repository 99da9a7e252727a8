"""The simplex, with floors, caps and any total."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.meant import as_meant
from cvxbandits.problem.domains.base import StandardForm, box_form
from cvxbandits.problem.domains.box import Bounded, read_bound
from cvxbandits.validation import Array, number

if TYPE_CHECKING:
    import cvxpy as cp

BOUND_ROUNDING = Fraction(1, 2**51)  # relative: four roundings of each bound, as when they were divided by their sum


class Simplex(Bounded):
    r"""The points with $\sum_i p_i$ = `total` and `lower` ≤ $p$ ≤ `upper`; by default, all distributions over the arms.

    A learner that plays sets of $m$ arms uses `Simplex(upper=1, total=m)`. If the bounds were meant to add up to the
    total, as ten floors of 0.1 are, they are the domain's only point.
    """

    name = "simplex"
    parameters = ("lower", "upper", "total")

    def __init__(self, lower: Any = 0.0, upper: Any = None, total: float = 1.0) -> None:
        super().__init__(read_bound(lower, "lower"), np.inf if upper is None else read_bound(upper, "upper"))
        self.total = number(total, "total")
        self.capped = upper is not None
        self.floored = bool(np.any(self.lower))
        self.plain = self.total == 1 and not self.capped and not self.floored  # just the distributions
        self._form: StandardForm | None = None

    def constraints(self, p: cp.Expression) -> list[cp.Constraint]:
        return [p.sum() == self.total, *super().constraints(p)]

    def _checked_bounds(self, arms: int) -> tuple[Array, Array]:
        lower, upper = super()._checked_bounds(arms)
        for bound, sign in [(lower, 1), (upper, -1)] if self.capped else [(lower, 1)]:
            excess = sign * (exact_sum(bound) - Fraction(self.total))
            within_rounding = abs(excess) <= BOUND_ROUNDING * exact_sum(abs(bound))
            if within_rounding and (excess >= 0 or exact_sum(bound, as_meant) == as_meant(self.total)):
                return bound, bound
        return lower, upper

    def require_point(self, arms: int) -> None:
        lower, upper = self.bounds(arms)
        if self.plain or lower is upper:
            return
        if (excess := exact_sum(lower) - Fraction(self.total)) > 0:
            raise self._empty("lower", arms, excess, "more")
        if self.capped and (lack := Fraction(self.total) - exact_sum(upper)) > 0:
            raise self._empty("upper", arms, lack, "less")

    def _empty(self, field: str, arms: int, miss: Fraction, side: str) -> InputError:
        amount = f"{float(min(miss, Fraction(1e308))):.3g} {side} than the total of {self.total:g}"
        return InputError(f"{field}: the domain is empty, since the {arms} bounds add up to {amount}")

    def standard_form(self, arms: int) -> StandardForm:
        form = self._form
        if form is None or len(form.lower) != arms:
            lower, upper = self.bounds(arms)
            form = self._form = box_form(lower, upper) if lower is upper else simplex_form(lower, upper, self.total)
        return form

    def of_arms(self, kept: Array) -> Simplex:
        lower, upper = self._bounds_of(kept)
        return self if self._is_uniform else Simplex(lower, upper if self.capped else None, self.total)

    def to_record(self) -> dict[str, Any]:
        given = {"lower": self.floored, "upper": self.capped, "total": self.total != 1}
        return {"name": self.name} | {k: np.asarray(getattr(self, k)).tolist() for k in given if given[k]}

    def latex(self) -> str:
        return rf"\textstyle\sum_i p_i = {self.total:g},\ " + self._bounds_latex()


def simplex_form(lower: Array, upper: Array, total: float) -> StandardForm:
    """The form, taken exactly. Every arm gets the same share of the room between its bounds."""
    from cvxbandits.balls import rationals  # loads python-flint

    spare = Fraction(total) - exact_sum(lower)
    limits = list(zip(lower.tolist(), upper.tolist(), strict=True))
    kinds = Counter(limits)
    room = {(low, high): 2 * spare if high == np.inf else Fraction(high) - Fraction(low) for low, high in kinds}
    whole = sum(room[kind] * count for kind, count in kinds.items())
    if not 0 <= spare <= whole:
        raise InputError("the bounds cannot add up to the total")
    if spare in (0, whole):
        return box_form(upper, upper) if spare else box_form(lower, lower)
    inside = {kind: Fraction(kind[0]) + spare / whole * room[kind] for kind in kinds}
    row = Forms.from_table(np.append(np.ones(len(lower)), total)[None]).map(rationals)
    return StandardForm(row, lower, upper, np.array([inside[kind] for kind in limits]))


def exact_sum(values: Array, read: Callable[[Any], Fraction] = Fraction) -> Fraction:
    return sum((read(value) * count for value, count in Counter(values.tolist()).items()), Fraction(0))
