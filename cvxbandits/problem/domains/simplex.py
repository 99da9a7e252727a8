"""The simplex, with floors, caps and any total."""

from collections import Counter
from fractions import Fraction
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.domains.base import StandardForm
from cvxbandits.problem.domains.box import Bounded
from cvxbandits.validation import Array, number


class Simplex(Bounded):
    """{p : Σ p_i = total, lower ≤ p ≤ upper}. The m-sets are `Simplex(upper=1, total=m)`."""

    name = "simplex"
    parameters = ("lower", "upper", "total")

    def __init__(self, lower: Any = 0.0, upper: Any = None, total: float = 1.0) -> None:
        super().__init__(lower, upper)
        self.total = number(total, "total")
        self.capped = upper is not None
        self.plain = self.total == 1 and not self.capped and not np.any(self.lower)  # just the distributions

    def _checked_bounds(self, arms: int) -> tuple[Array, Array]:
        lower, upper = super()._checked_bounds(arms)
        for field, bound, sign in [("lower", lower, 1), ("upper", upper, -1)][: 1 + self.capped]:
            excess = sign * (_exact_sum(bound) - Fraction(self.total))
            if excess == 0:
                return bound, bound
            if excess > 0:
                side = "more" if sign > 0 else "less"
                raise InputError(
                    f"{field}: the domain is empty, since the {arms} bounds, as doubles, add up to "
                    f"{float(min(excess, Fraction(1e308))):.3g} {side} than the total of {self.total:g}"
                )
        return lower, upper

    def standard_form(self, arms: int) -> StandardForm:
        lower, upper = self.bounds(arms)
        spare = Fraction(self.total) - _exact_sum(lower)
        limits = list(zip(lower.tolist(), upper.tolist(), strict=True))
        kinds = Counter(limits)
        room = {(low, high): spare if high == np.inf else Fraction(high) - Fraction(low) for low, high in kinds}
        share = spare and spare / sum(room[kind] * count for kind, count in kinds.items())
        inside = {kind: Fraction(kind[0]) + share * room[kind] for kind in kinds}
        point = [inside[kind] for kind in limits]
        return StandardForm(np.ones((1, arms)), np.array([self.total]), lower, upper, point)

    def to_record(self) -> dict[str, Any]:
        given = {"lower": np.any(self.lower), "upper": self.capped, "total": self.total != 1}
        return {"name": self.name} | {k: np.asarray(getattr(self, k)).tolist() for k in given if given[k]}

    def latex(self) -> str:
        return rf"\textstyle\sum_i p_i = {self.total:g},\ " + self._bounds_latex()


def _exact_sum(values: Array) -> Fraction:
    return sum((Fraction(value) * count for value, count in Counter(values.tolist()).items()), Fraction(0))
