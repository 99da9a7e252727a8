"""The readings in words. A formula is told only if it accounts for every answer that was read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cvxbandits.check.readings import Readings
from cvxbandits.schedules import Rate, in_words
from cvxbandits.validation import Array

GROSS = 1000  # times the tolerance; a smaller error fits too many courses to tell of one that has no formula
READING_OF = {  # the reading that bears out each named fault
    **dict.fromkeys(["learning-rate", "rate-schedule", "clock"], "rate"),
    **dict.fromkeys(["wrong-multiplier", "loose-root"], "multiplier"),
    **dict.fromkeys(["missing-importance-weight", "clipped-importance-weight", "before-mixing"], "estimate"),
    "mixing": "mixing",
}


def sentences(readings: Readings, faults: list[str], declared_rate: Any = None) -> dict[str, str]:
    """At most one, under its reading's name. If `faults` were named, it must bear them out."""
    told = {
        "multiplier": lambda: _multiplier(readings),
        "rate": lambda: _rate(readings, declared_rate),
        "mixing": lambda: _mixing(readings),
        "estimate": lambda: _estimate(readings),
    }
    for name, tell in told.items():
        wanted = not faults or name in map(READING_OF.get, faults)
        if wanted and (name == "multiplier" or (readings.clear and readings.explains(name))) and (sentence := tell()):
            return {name: sentence}
    return {}


def _place(readings: Readings) -> tuple[int, str]:
    first = int(readings.failing.argmax())
    return first, f"{readings.unit} {readings.positions[first]:,}"


def _multiplier(readings: Readings) -> str | None:
    if not readings.shifted:
        return None
    first, place = _place(readings)
    implied, true = readings.implied["multiplier"][first], readings.declared("multiplier")[first]
    sentence = f"In {place} the answer is optimal for a multiplier that is off by {implied - true:.3g} from {true:.6g}."
    return sentence if np.isfinite(implied) else None


def _rate(readings: Readings, declared: Any) -> str | None:
    conditions, (first, place) = readings.conditions, _place(readings)
    implied, rates = readings.implied["rate"], readings.declared("rate")
    assert conditions is not None
    clock = readings.positions if readings.clock is None else readings.clock
    evidence, reach = conditions.evidence[readings.failing], conditions.factor()[1] * rates / abs(implied)

    def holds(values: Array) -> bool:
        return bool(conditions.holds(values / rates).all())

    course = _formula(readings, clock, implied, 1 / reach, holds) if evidence.sum() > 2 else None
    if course is None and np.mean(evidence > 1) > 0.5:
        course = _ends(readings, clock, implied)
    if course is None or readings.rates is None:
        return course and f"The rate is the declared one times {course}."
    ours = in_words(declared) if isinstance(declared, Rate) else f"{rates[first]:.6g} in {place}"
    return f"Your rate is {course}, where {ours} was declared."


def _mixing(readings: Readings) -> str | None:
    implied, shares, (p, own, uniform, allowed) = readings.implied["mixing"], readings.shares, readings.mixtures[0]

    def holds(values: Array) -> bool:
        floor = values[:, None] * uniform * own.sum(axis=1, keepdims=True)
        return bool((abs(p - (1 - values[:, None]) * own - floor) <= allowed).all())

    course = _formula(readings, readings.positions, implied, np.ptp(own, axis=1), holds)
    if course is None or np.isfinite(implied).sum() < 3:
        return None
    return f"Your share of exploration is {course}, where {shares[_place(readings)[0]]:.6g} was declared."


def _estimate(readings: Readings) -> str | None:
    """With two arms any answer fits some estimate."""
    first = _place(readings)[0]
    implied, declared = readings.implied["estimate"][first], readings.declared("estimate")[first]
    if readings.conditions is None or np.median(readings.conditions.evidence[readings.failing]) < 2:
        return None
    counted = f"the loss of round {readings.positions[first] - 1:,} counted as {implied:.9g}"
    sentence = f"At the declared rate, {counted}, where the declared estimate is {declared:.9g}."
    return None if np.isclose(implied, declared, 1e-8, 0) else sentence


def _formula(readings: Readings, t: Array, values: Array, weights: Array, holds: Callable[[Array], bool]) -> str | None:
    """The shortest constant or power of t that holds. The `weights` say how well each value is known."""
    known, t = np.isfinite(values * weights) & (values > 0) & (weights > 0) & (t > 0), np.maximum(t, 1.0)
    for degree in range(1 + (readings.unit == "round" and known.sum() > 3)) if known.any() else ():
        line = np.polynomial.polynomial.polyfit(np.log(t[known]), np.log(values[known]), degree, w=weights[known])
        for digits in range(1, 13):
            scale, power = float(f"{np.exp(line[0]):.{digits}g}"), round(line[-1], digits) * degree
            if holds(scale * t**power):
                return in_words(Rate(scale, power), digits) + f" in every {readings.unit}" * (not power)
    return None


def _ends(readings: Readings, t: Array, values: Array) -> str | None:
    ends = dict.fromkeys(np.flatnonzero(readings.failing)[[0, -1]].tolist())
    told = " and ".join(f"{values[k]:.9g} in {readings.unit} {t[k]:,}" for k in ends)
    return told if readings.excess > GROSS else None
