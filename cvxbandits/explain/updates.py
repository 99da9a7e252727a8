"""The update that a program really applied, beside the one that it should have applied."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from cvxbandits.explain.residual import Conditions
from cvxbandits.explain.window import Window
from cvxbandits.text import table
from cvxbandits.validation import Array

ARMS_SHOWN = 6
LAGS = (*range(1, 51), -1)  # how many rounds earlier another round's update is looked for
VISIBLE = 5  # times the slack; an update that is off by less fits every pattern


def in_digits(factor: float) -> str:
    """A factor as text, with enough digits to differ from 1."""
    extra = -int(np.ceil(np.log10(abs(factor - 1)))) if 0 < abs(factor - 1) < 1 else 0
    return f"{factor:.{4 + extra}g}"


def wrong_rows(updates: Conditions) -> Array:
    return updates.free.any(axis=1) & ~updates.holds()


def _patterns(updates: Conditions, row: int, of_rounds: bool) -> Iterator[tuple[str, Array]]:
    """What the program may have done in this row, and what each row's update would then be. The plainest come first."""
    right, one = updates.costs, updates.rows([row])
    before = -updates.anchor  # the sum of all that had been applied

    def share(base: Array, direction: Array) -> float:
        return float(one._replace(slopes=one.slopes + base[row], costs=direction[[row]]).factor()[0][0])

    yield "applied nothing", 0 * right
    yield "applied the right one with its sign flipped", -right
    if of_rounds:
        for lag in LAGS:
            other = np.where((np.arange(len(right)) >= lag)[:, None], np.roll(right, lag, axis=0), 0.0)
            when = f"{lag} rounds earlier" if lag > 1 else "the round before" if lag == 1 else "the next round"
            yield f"applied the update of {when}", other
            yield f"applied the right one, and also that of {when}", right + other
        yield "dropped all earlier updates, as in a restart", right - before
        yield "dropped this update and all earlier ones, as in a restart", -before
    factor = share(0 * right, right)
    yield f"applied {in_digits(factor)} times the right one", factor * right
    for sign in (1, -1):  # measured from the entry that is furthest from being cut off
        kept = np.where(one.free[0], sign * right[row], np.inf).argmin()
        limit = (sign * (right[row] - one.residual[0] + one.residual[0, kept] * one.has_sum))[one.free[0]].max()
        yield f"applied the right one, cut off at {sign * limit:.6g}", sign * np.minimum(sign * right, limit)
    if of_rounds:
        for total, when in [(before, "before"), (before + right, "after")]:
            if 0 < (lost := share(right, -total)) < 1:
                yield f"discounted its totals by {in_digits(1 - lost)} {when} the update", right - lost * total


def _commonest_pattern(updates: Conditions, row: int, wrong: Array, of_rounds: bool) -> tuple[int, str, Array]:
    """Of the patterns that this row has, the one that most `wrong` rows share: their number, its words, its updates."""
    one, others = updates.rows([row]), updates.rows(wrong)
    most, told, best = 0, "", updates.costs
    if abs(one.centred(one.residual)).max() > VISIBLE:
        for sentence, update in _patterns(updates, row, of_rounds):
            if not one._replace(costs=update[[row]]).holds():
                continue
            count = int(others._replace(costs=update[wrong]).holds().sum())
            if count > most:
                most, told, best = count, sentence, update
            elif count == most == 1 and "cut off" in sentence and told.endswith("times the right one"):
                # One entry fits both a multiple and a cut.
                told, best = f"{told}, or the right one {sentence.partition(', ')[2]}", update
    return most, told, best


def applied_in(window: Window, updates: Conditions) -> tuple[Array, str, bool]:
    """The first wrong row's update with its likeliest constant, a sentence on its pattern, and whether all have it."""
    row = window.first
    later = updates.free.any(axis=1) & (np.arange(len(updates.p)) >= row)
    wrong, one = later & wrong_rows(updates), updates.rows([row])
    count, sentence, update = _commonest_pattern(updates, row, wrong, window.unit == "round")
    applied = (one.costs - one.residual)[0]
    gaps = np.sort((applied - update[row])[one.free[0]])
    applied -= one.has_sum * gaps[(len(gaps) - 1) // 2]
    if count > 1 or (window.sources and later.sum() > 1):
        sentence += f", in {count:,} of the {later.sum():,} {window.unit}s that were read from there on"
        if count == wrong.sum() < later.sum():
            sentence += ". The other updates are right"
    return (
        np.where(abs(applied) < one.slack[0] / 1e3, 0.0, applied),
        f"It {sentence}." if count else "",
        0 < count == int(wrong.sum()),
    )


def side_by_side(window: Window, updates: Conditions, applied: Array, first_arm: int) -> str:
    """A table of the applied update and the right one, at the arms where they differ most."""
    row, right = window.first, updates.costs[window.first]
    title = "The losses that this answer is right for"
    if window.sources:
        source, title = window.sources[row], f"The update of round {window.positions[row] - 1:,}"
        if np.ndim(source.arm) == 0 and source.arm >= 0:
            loss = source.losses if source.losses.ndim == 0 else source.losses[source.arm]
            title += f" (arm {source.arm + first_arm}, loss {loss:.6g}, probability {source.p[source.arm]:.6g})"
    gaps = abs(applied - right)
    arms = [arm for arm in np.argsort(-gaps, kind="stable").tolist() if updates.free[row, arm]][:ARMS_SHOWN]
    digits = int(np.clip(3 - np.log10(gaps[arms[0]] / (abs(right[arms]).max() or 1)), 6, 15))
    columns = {str(arm + first_arm): [f"{x[arm]:.{digits}g}" for x in (applied, right)] for arm in sorted(arms)}
    title += ", up to a constant:\n" if updates.has_sum[row] else ":\n"
    return title + table({"arm": ["applied", "right"]} | columns)
