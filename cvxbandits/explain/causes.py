"""Faults in the solving of a step. They have a number of their own in each step, so only the residual can show them.

A name must leave nothing but rounding in every mismatch that was read, with more numbers shown than it has to fit.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from cvxbandits.check.report import Diagnosis
from cvxbandits.check.tolerance import Rounding
from cvxbandits.errors import CvxbanditsError
from cvxbandits.explain.residual import Conditions
from cvxbandits.explain.updates import in_digits
from cvxbandits.explain.window import Window
from cvxbandits.fast import solve as fast_engine
from cvxbandits.precision import USUAL_DIGITS
from cvxbandits.problem.domains import Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Separable
from cvxbandits.validation import Array

LOOSE = 0.02  # the largest error of the sum that still looks like an attempt to solve for λ
EARLY = 20  # rounds, in which a power of t bends too much to look smooth
HUGE = 1e30  # stands for an entry at or past a pole, which takes all of the sum
KEPT = 1e-3  # with less of its own point than this a program is uniform, and does not explore
ANOTHER_SCHEDULE = Diagnosis("rate-schedule", "a learning rate that follows another schedule")


def read_off(window: Window, rounding: Rounding) -> list[Diagnosis]:
    """The first fault that fits. Those with a number per row come last, and would fit anything with few digits."""
    if (conditions := window.conditions) is None:
        found = _constant_mixing(window) if window.clear else None
        return [found] if found else []
    wrong, many_digits = conditions.rows(window.failing), rounding.shown.outputs["p"].digits >= USUAL_DIGITS
    if not (wrong.free | wrong.floored | wrong.capped).any(axis=1).all():  # a row that shows nothing fits every name
        return []
    # Errors that built up in a trace may be too small to be read in any one step.
    visible = window.clear and (~wrong.holds() | (wrong.sum_error > 0)).mean() > 0.5
    found = None
    if visible:
        found = _divided_by_sum(window, wrong) or _constant_factor(window, wrong)
    if not found and window.clear:
        found = _constant_mixing(window)
    if not found and many_digits:
        found = _multiplier(window, wrong)
    if not found and visible and many_digits:
        found = _wrong_root(window, wrong) or _changing_rate(window, wrong)
    return [found] if found else []


def mixtures(window: Window, axis: Any) -> tuple[Array, Array, Array]:
    """The a and b of p = a·truth + b·uniform, by row or for all, and whether each row is that."""
    weights = np.where(window.allowed > 0, 1 / np.maximum(window.allowed, 1e-100), 0.0)
    p, own = (weights * x for x in window.comparison[:2])
    uniform = weights / np.count_nonzero(weights, axis=1, keepdims=True)

    def along(x: Array, direction: Array) -> Array:
        return (x * direction).sum(axis, keepdims=True) / (direction**2).sum(axis, keepdims=True)

    across = own - along(own, uniform) * uniform
    a = np.where((across**2).sum(axis, keepdims=True) > 1, along(p, across), 1.0)
    b = along(p - a * own, uniform)
    return a[:, 0], b[:, 0], (abs(p - a * own - b * uniform) <= 1).all(axis=1)


def wrong_rate(factor: float) -> Diagnosis:
    return Diagnosis("learning-rate", f"a learning rate that is {in_digits(factor)} times the right one", factor)


def _power(window: Window) -> float | None:
    """The q of steps whose only term has the curvature p^(q − 2)."""
    terms = [step.penalty if step.domain.is_simplex else None for step in window.steps]
    powers = {term.q if isinstance(term, Separable) else None for term in terms}
    return powers.pop() if len(powers) == 1 else None


def _constant_factor(window: Window, wrong: Conditions) -> Diagnosis | None:
    """A wrong rate or sign in steps. In a trace a rate changes later rounds too, so there a replay decides."""
    (factors, reach), evidence, q = wrong.factor(), wrong.evidence, _power(window)
    if window.unit != "step" or window.conditions is None or wrong.sum_error.any():
        return None
    if evidence.sum() > 1 and window.conditions.holds(-1.0).all():  # one step on two arms may be only reversed
        return Diagnosis("rewards", "rewards taken for losses: the sign of each loss is flipped")
    factor = float(factors[np.nan_to_num(reach, nan=np.inf).argmin()])
    # With a power of p below 1, one answer at another rate is also one that was divided by its sum.
    tested = evidence.sum() > 2 and (np.count_nonzero(evidence) > 1 or q is None or q >= 1)
    # Near the uniform point, a little exploration looks like a slightly smaller rate.
    tested = tested and (q == 2 or abs(factor - 1) > LOOSE or not _constant_mixing(window))
    return wrong_rate(factor) if tested and factor > 0 and window.conditions.holds(factor).all() else None


def _constant_mixing(window: Window) -> Diagnosis | None:
    (kept,), (added,), holds = mixtures(window, (0, 1))
    truth = window.comparison.truth[window.failing]
    explores = truth.min() >= 0 and (np.any(window.shares) or abs(added) > 10 * window.allowed.max())
    if holds.all() and explores and KEPT < kept < 2 and len(np.unique(truth.round(6))) > 3:
        formula = f"it plays {kept:.6g} times the right point plus {added:.6g} times the uniform one"
        share = 1 - kept * (1 - np.max(window.shares))
        return Diagnosis("mixing", f"exploration that is mixed in wrongly: {formula}", float(share))
    return None


def _divided_by_sum(window: Window, wrong: Conditions) -> Diagnosis | None:
    """Without the sum's multiplier, or without the bounds; then clipped to the bounds, and divided by the sum."""
    steps = list(compress(window.steps, window.failing))
    if _power(window) is None or not (wrong.evidence.any() or wrong.floored.any()):
        return None

    def explains(shortcut: Callable[[Step], Array], row: int) -> bool:
        step = steps[row]
        if not np.isfinite(step.linear_costs(np.asarray)).all():  # it starts from a logged point that is broken
            return False
        try:
            point = np.clip(shortcut(step), *step.domain.bounds(step.arms))
        except CvxbanditsError:
            return False
        p, allowed = wrong.p[row, : step.arms], wrong.allowed[row, : step.arms]
        return bool((abs(point * (wrong.total[row] / point.sum()) - p) <= 2 * allowed).all())

    shortcuts = [partial(_at_multiplier, start, shifted) for start in (None, 1, -1) for shifted in (0, 1)]
    if any(all(explains(shortcut, row) for row in range(len(steps))) for shortcut in [_without_bounds, *shortcuts]):  # type: ignore[arg-type]
        return Diagnosis("divide-by-sum", "dividing by the sum in place of solving for the multiplier")
    return None


def _without_bounds(step: Step) -> Array:
    return fast_engine(step.replaced(domain=Simplex(total=step.domain.total))).p  # type: ignore[attr-defined]


def _at_multiplier(start: int | None, shifted: int, step: Step) -> Array:
    """The point for a guessed multiplier: 0, or the slope at 1 (`start` is 1) or at 1/K (`start` is −1).

    If it is `shifted`, the least cost is first taken from all.
    """
    costs, term = step.linear_costs(np.asarray), step.penalty
    level = 0.0 if start is None else np.mean(term.gradient(np.full(step.arms, float(step.arms) ** min(start, 0))))
    assert isinstance(term, Separable)
    # The slope is f′(1) + w (p^(q − 1) − 1)/(q − 1), and must cancel the cost.
    rise = (level + shifted * costs.min() - costs - term.gradient(np.ones(step.arms))) / term.weight
    p = np.exp(rise) if term.q == 1 else np.maximum(1 + (term.q - 1) * rise, 0) ** (1 / (term.q - 1))
    return np.minimum(p, HUGE)


def _multiplier(window: Window, wrong: Conditions) -> Diagnosis | None:
    """Each answer is optimal for some multiplier, and misses the total. A multiplier that is NaN gives NaN."""
    finite = np.isfinite(wrong.p).all(axis=1)
    worst = float(np.nanmax(abs(wrong.p.sum(axis=1) / wrong.total - 1), initial=0))
    misses = abs(wrong.p.sum(axis=1) - wrong.total) > np.where(wrong.free, wrong.allowed, np.inf).min(axis=1) / 4
    shifted = np.isnan(wrong.p).any(axis=1) | (wrong.holds() & (misses | (wrong.sum_error > 0)))
    if not (shifted.all() and finite.mean() > 0.5 and wrong.evidence[finite].any()):
        return None
    if worst <= LOOSE and finite.all() and _power(window) != 1:  # softmax has no root to find
        return _loose_root(worst)
    description = f"the wrong multiplier: each answer is optimal for one, which leaves the sum off by up to {worst:.2g}"
    return Diagnosis("wrong-multiplier", description, worst)


def _loose_root(worst: float) -> Diagnosis:
    return Diagnosis(
        "loose-root", f"a loose root tolerance: the multiplier leaves the sum off by up to {worst:.1e}", worst
    )


def _wrong_root(window: Window, wrong: Conditions) -> Diagnosis | None:
    """With q < 1 the entries are a power of |c − λ|, and the sum has another root with λ above some cost c."""
    if (q := _power(window)) is None or q >= 1 or not np.isfinite(wrong.p).all():
        return None
    costs, sizes, arms = wrong.costs - wrong.anchor, abs(wrong.slopes), wrong.slack > 0
    top = np.arange(len(costs)), abs(wrong.p).argmax(axis=1)
    before_the_poles = past_a_pole = np.zeros(len(costs), dtype=bool)
    for sign in (1, -1):
        gaps = costs - (costs[top] + sign * sizes[top])[:, None]
        fits = ((abs(abs(gaps) - sizes) <= wrong.slack + wrong.slack[top][:, None]) | ~arms).all(axis=1)
        past = ((gaps < 0) & arms).any(axis=1)
        before_the_poles, past_a_pole = before_the_poles | (fits & ~past), past_a_pole | (fits & past)
    if (before_the_poles | past_a_pole).all() and not before_the_poles.all():  # with equal costs both sides fit
        return Diagnosis("wrong-root", "the wrong root: the multiplier found lies past the smallest cost")
    return None


def _changing_rate(window: Window, wrong: Conditions) -> Diagnosis | None:
    """Another schedule, a loose root or a division by the sum, if each answer is right at a rate of its own.

    With a power of p, a point that was divided by its sum is also right at another rate. The two are told apart over
    time: a schedule of rates is smooth, and the error of a root follows the losses.
    """
    tested, (factors, reach), q = np.mean(wrong.evidence > 1) > 0.5, wrong.factor(), _power(window)
    if wrong.sum_error.any() or len(factors) < 3:
        return None
    if window.unit == "round" and len(factors) >= EARLY and (wrong.holds(factors) & (factors > 0)).all():
        logs, noise = np.log(factors[EARLY // 2 :]), np.median(reach / factors)
        slope, bend = (np.quantile(np.abs(np.diff(logs, order)), 0.98) for order in (1, 2))
        if bend <= max(slope / 4, noise / 4, 1e-12):
            return ANOTHER_SCHEDULE if tested and np.ptp(logs) > 2 * noise else None
    scaled = wrong._replace(anchor=0 * wrong.anchor, costs=wrong.costs - wrong.anchor)
    factors = np.nan_to_num(scaled.factor()[0], nan=1.0)
    if q is None or q >= 1 or not (scaled.holds(factors) & (factors > 0)).all():
        return None
    worst = float(abs(factors ** (1 / (1 - q)) - 1).max())  # dividing by the sum S scales the slopes by S^(1 − q)
    # Two arms fit some rate always. In a trace, a rough one from the start is still no schedule's.
    early = window.unit == "round" and window.first < EARLY <= len(factors)
    if worst <= LOOSE and (tested or early):
        return _loose_root(worst)
    if tested and window.unit == "round":
        return Diagnosis("divide-by-sum", "dividing by the sum after a poor guess at the multiplier")
    return None
