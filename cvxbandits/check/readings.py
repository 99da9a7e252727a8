"""What a program's answers imply about it: its rate, multiplier, estimate and exploration in each step or round."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.check.comparison import finite_or_none
from cvxbandits.check.optimality import Conditions, Mixtures
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CLEAR = 30  # times the tolerance
RECORDED = 100  # readings in a JSON report, from just before the first mismatch
EXPLORATION = "share of exploration"  # the name of a trait in `Account.differences`, and of its reading
TITLES = {
    "rate": "rate",
    "multiplier": "multiplier λ",
    "estimate": "estimate of the drawn arm",
    "mixing": EXPLORATION,
}


@dataclass(kw_only=True)
class Readings:
    """One row per step or round, at `positions`. `failing` marks the mismatches.

    `conditions` and `steps` are missing if the learner does not play the answer to one step. `rates` holds each step's
    declared rate and `clock` the round of that rate; without them the rate is read as a factor. `mixtures` has one
    way to read the exploration or two, and `shares` the declared share. `estimates` pairs the drawn arm's declared
    estimate in the round before with that arm.
    """

    unit: str
    positions: Array
    failing: Array
    excess: float  # the largest error, in units of the tolerance
    mixtures: list[Mixtures]
    shares: Array
    steps: list[Step] = field(default_factory=list)
    conditions: Conditions | None = None
    rates: Array | None = None
    clock: Array | None = None
    estimates: tuple[Array, Array] | None = None
    implied: dict[str, Array] = field(init=False)  # each reading by its name, with NaN where it explains nothing

    def __post_init__(self) -> None:
        self.implied = {}
        if (conditions := self.conditions) is not None:
            factor, has_sum = conditions.factor()[0], ~np.isnan(conditions.total)
            self.implied["rate"] = np.where(conditions.holds(factor), factor * self.declared("rate"), np.nan)
            self.implied["multiplier"] = np.where(conditions.holds() & has_sum, conditions.multiplier(), np.nan)
            if self.estimates is not None:
                self.implied["estimate"] = self._implied_estimates(conditions, *self.estimates)
        for mixtures in self.mixtures[:1]:
            kept, _, holds = mixtures.by_row()
            self.implied["mixing"] = np.where(holds, 1 - kept, np.nan)

    @cached_property
    def true_conditions(self) -> Conditions:
        assert self.conditions is not None
        with np.errstate(all="ignore"):
            return self.conditions.at_truth(self.steps)

    def without_steps(self) -> Readings:
        twin = copy.copy(self)
        if self.conditions is not None:
            twin.true_conditions = self.true_conditions
        twin.steps = []
        return twin

    def declared(self, name: str) -> Array:
        """What the reading would be for a correct program."""
        if name == "multiplier":
            with np.errstate(all="ignore"):
                return self.true_conditions.multiplier()
        if name == "rate":
            return np.ones(len(self.failing)) if self.rates is None else self.rates
        return self.estimates[0] if name == "estimate" and self.estimates else self.shares

    def _implied_estimates(self, conditions: Conditions, declared: Array, arms: Array) -> Array:
        """What was added for the drawn arm, if nothing else changed. FTRL's costs add up, so their differences tell."""
        own = arms[:, None] == np.arange(conditions.p.shape[1])
        change = conditions._replace(
            free=conditions.free & ~own, floored=conditions.floored & ~own, capped=conditions.capped & ~own
        )
        if not self.steps[-1].is_mirror or self.clock is None or (self.clock == self.positions).all():
            parts = {name: getattr(conditions, name) for name in ("slopes", "anchor", "costs")}
            change = change._replace(**{name: np.diff(part, axis=0, prepend=part[:1]) for name, part in parts.items()})
            change = change._replace(slack=conditions.slack + np.roll(conditions.slack, 1, axis=0))
        excess = (change.slopes - change.anchor + change.costs - change.multiplier()[:, None]) * own
        return np.where(change.holds() & (conditions.free & own).any(axis=1), declared - excess.sum(axis=1), np.nan)

    @property
    def clear(self) -> bool:
        """An error that is hardly above the tolerance fits any account."""
        return self.excess > CLEAR

    @property
    def shifted(self) -> bool:
        """Does the multiplier alone account for the mismatches? Most must be numbers, and some must test it."""
        if self.conditions is None:
            return False
        wrong = self.conditions.rows(self.failing)
        finite = np.isfinite(wrong.p).all(axis=1)
        return bool(wrong.shifted.all() and finite.mean() > 0.5 and wrong.evidence[finite].any())

    def explains(self, name: str) -> bool:
        """Does this reading alone account for every mismatch?"""
        return name in self.implied and bool(np.isfinite(self.implied[name][self.failing]).all())

    def to_record(self) -> dict[str, Any]:
        start = max(int(self.failing.argmax()) - 2, 0)
        kept = slice(start, start + RECORDED)
        series = {name: [finite_or_none(x) for x in implied[kept]] for name, implied in self.implied.items()}
        return {"positions": self.positions[kept].tolist(), **series}

    def worth_drawing(self) -> list[str]:
        """The readings that account for all the mismatches, or else for most of them."""
        shares = {name: np.isfinite(implied[self.failing]).mean() for name, implied in self.implied.items()}
        return [name for name in shares if shares[name] == 1] or [name for name in shares if shares[name] > 0.5]

    def draw(self, ax: Axes, name: str, offset: int = 0) -> None:
        implied, declared = self.implied[name], self.declared(name)
        ax.plot(self.positions + offset, declared, color="0.4", linewidth=1, label="declared")
        ax.plot(self.positions + offset, implied, ".", color="C1", markersize=3, label="implied by the answers")
        ax.set(xlabel=self.unit, ylabel="factor on the rate" if name == "rate" and self.rates is None else TITLES[name])
        ax.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
