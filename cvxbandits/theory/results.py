"""What a check reports."""

from __future__ import annotations

import html
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.text import table
from cvxbandits.validation import Array, choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Curve(NamedTuple):
    """Both sides by round. A long run keeps the tightest round of each stretch, and the last round."""

    rounds: Array = np.empty(0, dtype=int)
    left: Array = np.empty(0)
    right: Array = np.empty(0)

    @property
    def slack(self) -> Array:
        return finite(self.right - self.left)


@dataclass(frozen=True, eq=False, repr=False)
class InequalityResult:
    """An inequality left ≤ right, at the `round` and for the arm or comparator where it is tightest.

    unmet            the assumptions that are not met; the sides are still given if they can be worked out
    first_violation  the first round in which left passed right by more than rounding explains
    allowance        how far rounding could move right − left at `round`
    bound            for a bound on regret, its value over the whole run, to compare with `largest_regret`
    note             anything else, such as how many iterates the oracle proved
    curve            both sides by round

    `holds` and `slack` are None unless it `applies`. An infinite side is given as ±10³⁰⁰.
    """

    name: str
    statement: str
    source: str
    unmet: tuple[str, ...] = ()
    left: float | None = None
    right: float | None = None
    round: int | None = None
    allowance: float | None = None
    first_violation: int | None = None
    bound: float | None = None
    largest_regret: float | None = None
    note: str = ""
    curve: Curve = field(default_factory=Curve)

    @property
    def applies(self) -> bool:
        return not self.unmet

    @property
    def exceeded(self) -> bool:
        """Did the left side pass the right, whether or not the inequality applies?"""
        return self.first_violation is not None

    @property
    def holds(self) -> bool | None:
        return not self.exceeded if self.applies else None

    @property
    def slack(self) -> float | None:
        """right − left. Rounding can make it negative, down to −`allowance`, in an inequality that holds."""
        if self.unmet or self.left is None or self.right is None:
            return None
        return float(finite(self.right - self.left))

    @property
    def vacuous(self) -> bool | None:
        """Is the bound at or above the largest possible regret? None if it is no bound on regret."""
        return None if self.bound is None or self.largest_regret is None else self.bound >= self.largest_regret

    @property
    def verdict(self) -> str:
        return "does not apply" if self.unmet else "VIOLATED" if self.exceeded else "holds"

    def remarks(self) -> list[str]:
        remarks = [f"needs {', and '.join(self.unmet)}"] if self.unmet else []
        if self.holds is False:
            remarks.append(f"first violated in round {self.first_violation}")
        if self.vacuous:
            remarks.append(f"vacuous: the bound is {self.bound:.4g}, and regret cannot exceed {self.largest_regret:g}")
        elif self.unmet and self.bound is not None:
            remarks.append(f"its value is {self.bound:.4g}")
        if self.note:
            remarks.append(self.note)
        return remarks

    def to_record(self) -> dict[str, Any]:
        """A dict that is strict JSON."""
        names = "name applies holds slack left right round allowance first_violation vacuous bound largest_regret"
        record = {name: getattr(self, name) for name in names.split()}
        return record | {
            "unmet": list(self.unmet),
            "statement": self.statement,
            "source": self.source,
            "note": self.note,
        }

    def plot(self) -> Figure:
        return Results([self]).plot()

    def __repr__(self) -> str:
        sides = [] if self.slack is None else [f"left {self.left:.6g}, right {self.right:.6g}, slack {self.slack:.6g}"]
        return "; ".join([f"{self.name}: {self.verdict}", *sides, *self.remarks()])

    def _repr_html_(self) -> str:
        return Results([self])._repr_html_()


class Results(list[InequalityResult]):
    """A list of results that prints as a table, and can also be indexed by name."""

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return Results(super().__getitem__(key))
        if not isinstance(key, str):
            return super().__getitem__(key)
        by_name = {result.name: result for result in self}
        return by_name[choice(key, by_name, "inequality")]

    @property
    def violated(self) -> list[str]:
        """The names of the inequalities that apply and do not hold."""
        return [result.name for result in self if result.holds is False]

    def summary(self) -> str:
        verdicts = [result.holds for result in self]
        counts = f"{verdicts.count(True)} hold, {verdicts.count(False)} violated, {verdicts.count(None)} do not apply"
        return counts + ("" if any(result.applies for result in self) else "; nothing was checked")

    def plot(self) -> Figure:
        """The slack by round, one panel for each inequality that applies."""
        from cvxbandits.theory.plot import plot_slack

        return plot_slack(self)

    def _columns(self) -> dict[str, list[str]]:
        def column(name: str, form: str) -> list[str]:
            return ["" if result.slack is None else format(getattr(result, name), form) for result in self]

        return {
            "inequality": [result.name for result in self],
            "verdict": [f"{result.verdict}, vacuous" if result.vacuous else result.verdict for result in self],
            **{name: column(name, ".5g") for name in ("left", "right", "slack")},
            "round": column("round", "d"),
        }

    def __repr__(self) -> str:
        remarks = ["\n    ".join([f"{result.name}: {result.statement}", *result.remarks()]) for result in self]
        return "\n\n".join(filter(None, [table(self._columns()), "\n".join(remarks), self.summary()]))

    def _repr_html_(self) -> str:
        columns = self._columns()
        rows = ["".join(f"<th style='text-align:left'>{name}</th>" for name in columns)]
        for result, cells in zip(self, zip(*columns.values(), strict=True), strict=True):
            style = {True: "", False: ";color:#d62728;font-weight:bold", None: ";opacity:0.7"}[result.holds]
            name, *figures = map(html.escape, cells)
            remarks = "".join(f"<br><small>{html.escape(remark)}</small>" for remark in result.remarks())
            stated = f"<b>{name}</b><br>{html.escape(result.statement)}{remarks}"
            numbers = "".join(f"<td style='text-align:left;white-space:nowrap{style}'>{cell}</td>" for cell in figures)
            rows.append(f"<td style='text-align:left{style}'>{stated}</td>{numbers}")
        return f"<table><caption>{self.summary()}</caption>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def finite(values: Any) -> Array:
    """Infinities as ±10³⁰⁰, which JSON can hold and which can still be subtracted."""
    return np.clip(values, -1e300, 1e300)
