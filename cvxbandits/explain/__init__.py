"""Say what a program that mismatches did instead.

The residual of the optimality conditions shows which update it applied, and proposes candidates. One search then fits
each candidate, replays it, and has the judge confirm it. A named fault and another first line are both just candidates.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cvxbandits.check.comparison import MOST_ERROR
from cvxbandits.check.report import Explanation, ImpliedValues
from cvxbandits.check.rules import RefutedRule
from cvxbandits.check.steps import Answer
from cvxbandits.check.traces import Refuted
from cvxbandits.explain.causes import mixtures, read_off
from cvxbandits.explain.defaults import changed_defaults
from cvxbandits.explain.naming import named
from cvxbandits.explain.updates import applied_in, side_by_side, wrong_rows
from cvxbandits.explain.window import Window, of_rounds, of_steps


def explain(evidence: Refuted | RefutedRule | Sequence[Answer]) -> Explanation:
    """Explain a mismatch: in the first run of a trace that fails, under a rule, or among some steps."""
    with np.errstate(all="ignore"):
        if isinstance(evidence, RefutedRule):
            return changed_defaults(evidence)
        if isinstance(evidence, Refuted):
            found, told = _of_update(rounds := of_rounds(evidence), evidence.run.first_arm)
            return named(evidence, rounds, found, told)
        if (steps := of_steps(evidence)) is None:
            return Explanation()
        return _of_update(steps, 0)[0]._replace(diagnoses=read_off(steps, evidence[steps.first].rounding))


def _of_update(window: Window, first_arm: int) -> tuple[Explanation, bool]:
    """What the residual alone shows, and whether one pattern covers every wrong update."""
    values, updates, row = _implied_values(window), window.updates, window.first
    if updates is None or updates.free[row].sum() <= updates.has_sum[row] or not updates.inside[row]:
        return Explanation(implied_values=values), False
    if not wrong_rows(updates)[row]:  # the error built up, or lies in the sum, and this update shows none
        return Explanation(implied=_course_of_rate(window, values), implied_values=values), False
    (applied, sentence, told), arms = applied_in(window, updates), window.steps[row].arms
    found = Explanation(
        applied=applied[:arms].tolist() if updates.free[row, :arms].all() else None,
        update=side_by_side(window, updates, applied, first_arm),
        implied=([] if told else _course_of_rate(window, values)) or list(filter(None, [sentence])),
        implied_values=values,
    )
    return found, told


def _course_of_rate(window: Window, values: ImpliedValues) -> list[str]:
    """A sentence on the rate, if each wrong round is right at some rate and that rate keeps changing."""
    rates, rows = values.series["rate"][0], np.flatnonzero(window.failing)
    if window.unit == "step" or not (rates[rows] > 0).all():
        return []
    assert window.conditions is not None
    if np.median(window.conditions.evidence[rows]) < 2:  # some rate fits any single condition
        return []
    told = " and ".join(f"{rates[k]:.9g} in round {window.positions[k]:,}" for k in rows[[0, -1]])
    changes = np.ptp(rates[rows] / window.rates[rows]) > MOST_ERROR
    return [f"Your rate is {told}, where {window.rates[rows[0]]:.6g} was declared at first."] if changes else []


def _implied_values(window: Window) -> ImpliedValues:
    """The rate, the multiplier, the drawn arm's estimate and the exploration at which each row alone is right."""
    kept, _, holds = mixtures(window, 1)
    pairs = {"mixing": (holds, 1 - kept * (1 - window.shares), window.shares)}
    if (conditions := window.conditions) is not None:
        factor = conditions.factor()[0]
        pairs["rate"] = conditions.holds(factor), factor * window.rates, window.rates
        pairs["multiplier"] = (
            conditions.holds() & conditions.has_sum,
            conditions.multiplier(conditions.residual),
            np.nan,
        )
    if (updates := window.updates) is not None and len(window.sources) > 1 and window.sources[-1].losses.ndim == 0:
        drawn = np.array([[each.arm if each else -1] for each in window.sources]) == np.arange(updates.p.shape[1])
        others, right = updates._replace(free=updates.free & ~drawn), (updates.costs * drawn).sum(axis=1)
        implied = right - (updates.residual * drawn).sum(axis=1) + others.multiplier(updates.residual)
        pairs["estimate"] = others.holds() & (updates.free & drawn).any(axis=1), implied, right
    series = {
        name: (np.where(holds, implied, np.nan), declared + np.zeros(len(holds)))
        for name, (holds, implied, declared) in pairs.items()
    }
    return ImpliedValues(window.positions, window.failing, series)
