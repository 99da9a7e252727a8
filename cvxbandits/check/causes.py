"""Name the fault that the readings show, for steps and rounds alike.

A name must account for every mismatch that was read, with more numbers than it has to fit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np

from cvxbandits.check.patterns import without_pattern
from cvxbandits.check.readings import Readings
from cvxbandits.check.report import Diagnosis
from cvxbandits.engines import solve
from cvxbandits.errors import CvxbanditsError
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Separable
from cvxbandits.validation import Array

LOOSE = 0.02  # the largest error of the sum that still looks like an attempt to solve for λ
SOLVED = 1e-3  # and the largest error, beside the largest entry, that still looks like a solver's
EARLY = 20  # rounds, in which a power of t bends too much to look smooth
HUGE = 1e30  # stands for an entry at or past a pole, which takes all of the sum
KEPT = 1e-3  # with less of its own point than this a program is uniform, and does not explore


def read_off(readings: Readings, few_digits: bool) -> list[Diagnosis]:
    """The first fault that fits. Those with one number or none come before those with a number per row.

    The latter could be fitted to anything that has few digits, and most to any error that is not `clear`.
    """
    causes = [_divided_by_sum, _constant_factor, _constant_mixing] if readings.clear else []
    if not few_digits:
        causes += [
            _multiplier,
            *([_wrong_root, _changing_rate, _changing_mixing] if readings.clear else []),
            _loose_solver,
        ]
    return list(islice(filter(None, (cause(readings) for cause in causes)), 1))


def factor_in_words(factor: float) -> str:
    """With enough digits to differ from 1."""
    return f"{factor:.{4 + (factor != 1 and max(0, -int(np.ceil(np.log10(abs(factor - 1))))))}g}"


def _power(step: Step) -> float | None:
    """The q of a step whose only term has the curvature p^(q − 2)."""
    term = step.penalty
    return term.q if isinstance(term, Separable) and isinstance(step.domain, Simplex) else None


def _constant_factor(readings: Readings) -> Diagnosis | None:
    """For steps. In a trace a rate changes later rounds too, so there a replay decides."""
    if (conditions := readings.conditions) is None or readings.unit != "step" or conditions.sum_error.any():
        return None
    factors, reach = conditions.factor()
    if not (known := np.isfinite(factors)).any() or not conditions.evidence.any():
        return None
    if conditions.evidence.sum() > 1 and conditions.holds(-1.0).all():  # one step on two arms may be only reversed
        return Diagnosis("rewards", "rewards taken for losses: the sign of each loss is flipped")
    factor = float(np.average(factors[known], weights=(reach[known].min() / reach[known]) ** 2))
    # With a power of p below 1, one answer at another rate is also one that was divided by its sum.
    rows = np.count_nonzero(conditions.evidence)
    tested = conditions.evidence.sum() > 2 and (
        rows > 1 or (_power(readings.steps[0]) or 0) >= 1 or _power(readings.steps[0]) is None
    )
    # Near the uniform point, a little exploration looks like a slightly smaller rate.
    tested = tested and (_power(readings.steps[0]) == 2 or abs(factor - 1) > LOOSE or not _constant_mixing(readings))
    return wrong_rate(factor) if tested and factor > 0 and conditions.holds(factor).all() else None


def wrong_rate(factor: float) -> Diagnosis:
    return Diagnosis("learning-rate", f"a learning rate that is {factor_in_words(factor)} times the right one", factor)


def _constant_mixing(readings: Readings) -> Diagnosis | None:
    for mixtures in readings.mixtures:
        kept, added, holds = mixtures.in_common()
        explores = readings.shares.any() or abs(added) > 10 * mixtures.allowed.max()
        if holds and explores and KEPT < kept < 2 and len(np.unique(mixtures.own[readings.failing].round(6))) > 3:
            formula = f"it plays {kept:.6g} times the learner's own point plus {added:.6g} times the uniform one"
            return Diagnosis("mixing", f"exploration that is mixed in wrongly: {formula}", 1 - kept)
    return None


def _changing_mixing(readings: Readings) -> Diagnosis | None:
    if readings.unit == "round" and readings.explains("mixing"):
        shares, mixtures = readings.implied["mixing"][readings.failing], readings.mixtures[0]
        tested = np.mean([len(np.unique(row)) > 2 for row in mixtures.p[readings.failing]]) > 0.5
        whole = (abs(mixtures.p.sum(axis=1) - mixtures.own.sum(axis=1)) <= mixtures.allowed.sum(axis=1)).all()
        if (
            tested
            and whole
            and len(shares) >= EARLY
            and shares.min() > 0
            and _smoothness(np.log(shares), np.zeros(1))[0]
        ):
            return Diagnosis("mixing", "exploration that is mixed in wrongly: its share follows another schedule")
    return None


def _divided_by_sum(readings: Readings) -> Diagnosis | None:
    """Without the sum's multiplier, or without the bounds; then clipped to the bounds, and divided by the sum."""
    if (conditions := readings.conditions) is None or any(_power(step) is None for step in readings.steps):
        return None
    rows = [(step, row) for row, step in enumerate(readings.steps) if readings.failing[row]]
    if conditions.evidence[readings.failing].sum() + np.count_nonzero(conditions.floored[readings.failing]) < 1:
        return None

    def explains(shortcut: Callable[[Step], Array], step: Step, row: int) -> bool:
        try:
            point = np.clip(shortcut(step), *step.domain.bounds(step.arms))
        except CvxbanditsError:
            return False
        p, allowed = conditions.p[row, : step.arms], conditions.allowed[row, : step.arms]
        return bool((abs(point * (conditions.total[row] / point.sum()) - p) <= 2 * allowed).all())

    shortcuts: list[Callable[[Step], Array]] = [
        _without_bounds,
        *(partial(_at_multiplier, start, shifted) for start in (None, 1, -1) for shifted in (0, 1)),
    ]
    if any(all(explains(shortcut, *pair) for pair in rows) for shortcut in shortcuts):
        return Diagnosis("divide-by-sum", "dividing by the sum in place of solving for the multiplier")
    return None


def _without_bounds(step: Step) -> Array:
    """By the oracle, since a file of steps has no other use for the fast engine, which is slow to load."""
    return solve(step.replaced(domain=Simplex(total=step.domain.total))).p  # type: ignore[attr-defined]


def _at_multiplier(start: int | None, shifted: int, step: Step) -> Array:
    """At the multiplier 0, or that of a start of 1 or 1/K; `shifted`, after the least cost is taken from all."""
    costs, term = step.linear_costs(np.asarray), step.penalty
    level = 0.0 if start is None else np.mean(term.gradient(np.full(step.arms, float(step.arms) ** min(start, 0))))
    assert isinstance(term, Separable)
    # The slope is f′(1) + w (p^(q − 1) − 1)/(q − 1), and must cancel the cost.
    rise = (level + shifted * costs.min() - costs - term.gradient(np.ones(step.arms))) / term.weight
    p = np.exp(rise) if term.q == 1 else np.maximum(1 + (term.q - 1) * rise, 0) ** (1 / (term.q - 1))
    return np.minimum(p, HUGE)


def _multiplier(readings: Readings) -> Diagnosis | None:
    if (conditions := readings.conditions) is None or not readings.shifted:
        return None
    sums = (conditions.p.sum(axis=1) / conditions.total)[readings.failing]
    worst = float(np.nanmax(abs(sums - 1)))
    if worst <= LOOSE and np.isfinite(sums).all() and _power(readings.steps[-1]) != 1:  # softmax has no root to find
        return _loose_root(worst)
    return Diagnosis(
        "wrong-multiplier",
        f"the wrong multiplier: each answer is optimal for one, which leaves the sum off by up to {worst:.2g}",
        worst,
    )


def _loose_root(worst: float) -> Diagnosis:
    return Diagnosis(
        "loose-root", f"a loose root tolerance: the multiplier leaves the sum off by up to {worst:.1e}", worst
    )


def _wrong_root(readings: Readings) -> Diagnosis | None:
    """With q < 1 the entries are a power of |c − λ|, and the sum has another root with λ above some cost c."""
    if (conditions := readings.conditions) is None or not all(
        (q := _power(step)) is not None and q < 1 for step in readings.steps
    ):
        return None
    wrong = conditions.rows(readings.failing)
    costs, sizes, arms = wrong.costs - wrong.anchor, abs(wrong.slopes), wrong.slack > 0
    top = np.arange(len(costs)), abs(wrong.p).argmax(axis=1)
    before_the_poles = past_a_pole = np.zeros(len(costs), dtype=bool)
    for sign in (1, -1):
        gaps = costs - (costs[top] + sign * sizes[top])[:, None]
        fits = ((abs(abs(gaps) - sizes) <= wrong.slack + wrong.slack[top][:, None]) | ~arms).all(axis=1)
        past = ((gaps < 0) & arms).any(axis=1)
        before_the_poles, past_a_pole = before_the_poles | (fits & ~past), past_a_pole | (fits & past)
    # With equal costs both sides fit, which shows nothing.
    if (before_the_poles | past_a_pole).all() and not before_the_poles.all() and np.isfinite(wrong.p).all():
        return Diagnosis("wrong-root", "the wrong root: the multiplier found lies past the smallest cost")
    return None


def _changing_rate(readings: Readings) -> Diagnosis | None:
    """With a power of p, a point that was divided by its sum is also right at another rate.

    The two are told apart over time: a schedule of rates is smooth, and the error of a root follows the losses.
    """
    if (conditions := readings.conditions) is None or conditions.sum_error.any():
        return None
    wrong = conditions.rows(readings.failing)
    tested = np.mean(wrong.evidence > 1) > 0.5
    (factors, reach), q = wrong.factor(), _power(readings.steps[-1])
    if readings.unit == "round" and readings.explains("rate") and (factors > 0).all():
        smooth, rough = _smoothness(np.log(factors), reach / factors)
        if smooth and tested:
            return Diagnosis("rate-schedule", "a learning rate that follows another schedule")
        if not rough:
            return None
    if q is None or q >= 1 or len(factors) < 3 or any(_power(step) != q for step in readings.steps):
        return None
    scaled = wrong._replace(anchor=0 * wrong.anchor, costs=wrong.costs - wrong.anchor)
    factors = np.nan_to_num(scaled.factor()[0], nan=1.0)
    if not (scaled.holds(factors) & (factors > 0)).all():
        return None
    worst = float(abs(factors ** (1 / (1 - q)) - 1).max())  # dividing by the sum S scales the slopes by S^(1 − q)
    # Two arms fit some rate always. In a trace, a rough one from the start is still no schedule's.
    early = readings.unit == "round" and readings.positions[readings.failing][0] <= EARLY <= len(factors)
    if worst <= LOOSE and (tested or early):
        return _loose_root(worst)
    if tested and readings.unit == "round":
        return Diagnosis("divide-by-sum", "dividing by the sum after a poor guess at the multiplier")
    return None


def _smoothness(logs: Array, noise: Array) -> tuple[bool, bool]:
    """Whether some logarithms, each with its noise, are plainly smooth or plainly rough."""
    if len(logs) < EARLY:
        return False, True
    logs, typical = logs[EARLY // 2 :], np.median(noise)
    slope, bend = (np.quantile(np.abs(np.diff(logs, order)), 0.98) for order in (1, 2))
    rough = bool(bend > max(slope / 4, typical / 4, 1e-12))
    return not rough and bool(np.median(np.abs(logs)) > typical), rough


def _loose_solver(readings: Readings) -> Diagnosis | None:
    """Small errors in many steps, with no pattern."""
    if (conditions := readings.conditions) is None or readings.failing.mean() < 0.25:
        return None
    wrong = conditions.rows(readings.failing)
    worst = float((abs(wrong.p - wrong.truth).max(axis=1) / abs(wrong.truth).max(axis=1)).max())
    if not 0 < worst <= SOLVED or not without_pattern(wrong, readings.true_conditions.rows(readings.failing)):
        return None
    digits = int(-np.log10(worst))
    return Diagnosis(
        "loose-solver", f"a loose solver: it is the right problem, solved to about {digits} digits", digits
    )
