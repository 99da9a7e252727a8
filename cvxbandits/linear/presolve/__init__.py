"""Find what may be changed in a system of rows. None of this is trusted: `System` checks each change."""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeVar

import numpy as np
from flint import fmpq

from cvxbandits.balls import rational, rationals
from cvxbandits.errors import UnsupportedError
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.linear.presolve import interior
from cvxbandits.linear.presolve.dependence import ROUNDING, largest_rows, leave_out_dependent_rows
from cvxbandits.linear.system import System, Weights
from cvxbandits.validation import Array

Result = TypeVar("Result")
SIMPLE = 10_000  # fractions with denominators up to this are 1e-8 apart,
SIMPLE_ERROR = 1e-10  # so few weights are this near one by chance


def tidy(system: System) -> None:
    """Make the changes that need no linear program. The rows are then independent."""
    with np.errstate(all="ignore"):
        while _hold_by_single_rows(system) or _hold_by_opposite_rows(system) or leave_out_dependent_rows(system):
            pass


def reduce(system: System) -> Array:
    """Make every change that is needed, and return an exact point that is strictly inside the bounds that are left."""
    with np.errstate(all="ignore"):
        while True:
            tidy(system)
            if (point := _point_or_change(system)) is not None:
                return point


def meeting_every_row(attempt: Callable[[tuple[int, ...]], tuple[System, Array, Result]]) -> Result:
    """The result of an attempt whose point meets every row as given, or else an error that names the rows.

    An attempt takes rows that it must leave out, and returns its system, its point and its result. Of rows that follow
    from one another, the usual one may be too small at the point to take on the others' rounding. Then the largest is
    left out instead.
    """
    system, x, result = attempt(())
    if not (broken := system.broken(x)).size:
        return result
    other, x, result = attempt(largest_rows(system, x))
    if other.broken(x).size:
        raise system.in_doubt(system.with_sources(broken))
    return result


def _hold_by_single_rows(system: System) -> bool:
    """An example is a row of one sign that adds up to 0. Doubles pick the rows that are worth trying."""
    rows, found = system.rows.map(lambda entries: entries.astype(float)), False
    lower, upper = (np.append(bound.astype(float), 1.0)[rows.columns] for bound in (system.lower, system.upper))
    has_live = np.bincount(rows.rows, np.append(system.live, False)[rows.columns], rows.count) > 0
    for sign in (1, -1):
        terms = rows.entries * np.where(sign * rows.entries > 0, lower, upper)
        sums, sizes = (np.bincount(rows.rows, each, rows.count) for each in (terms, abs(terms)))
        for row in np.flatnonzero(system.kept & has_live & np.isfinite(sums) & (abs(sums) <= ROUNDING * sizes)):
            found |= system.hold({int(row): fmpq(sign)})
    return found


def _hold_by_opposite_rows(system: System) -> bool:
    """a·x ≤ b and a·x ≥ b are an equality."""
    loose, found = np.flatnonzero(system.loose & ~system.loosened), False
    rows = system.given[loose].map(lambda entries: entries.astype(float))
    seen: dict[tuple[bytes, bytes], int] = {}
    for row, start, end in zip(loose.tolist(), rows.starts, rows.starts[1:], strict=False):
        columns, entries = rows.columns[start:end].tobytes(), rows.entries[start:end]
        if (columns, (-entries).tobytes()) in seen:
            found |= system.hold({row: fmpq(1), seen[columns, (-entries).tobytes()]: fmpq(1)})
        seen[columns, entries.tobytes()] = row
    return found


def _point_or_change(system: System) -> Array | None:
    """A point inside. If there is none, the sum of rows that shows why is used to change the system."""
    search = interior.Search(system)
    guess, hint = search.estimate()
    if hint:
        _refuse_if_empty(system, hint, _beyond_rounding(system, hint), ROUNDING)
        if (simple := _simplified(hint)) and _use(system, simple):
            return None
    point, weights = search.exactly(guess)
    if point is None and not (weights and _use(system, weights)):
        raise UnsupportedError(
            f"the domain is too large to decide exactly whether {system.named(hint) or 'its rows'} leave any room. "
            "Write what must hold with equality as equalities, and leave out variables that must be 0"
        )
    return point


def _simplified(weights: Weights) -> Weights:
    """The simple fractions that weights from doubles stand for, with the largest at ±1, if there are such."""
    largest = max(map(abs, weights.values()))
    shares = [float(weight / largest) for weight in weights.values()]
    simple = [Fraction(share).limit_denominator(SIMPLE) for share in shares]
    if abs(np.array(simple, dtype=float) - shares).max() > SIMPLE_ERROR:
        return {}
    return {row: weight for row, weight in zip(weights, rationals(simple), strict=True) if weight}


def _use(system: System, weights: Weights) -> bool:
    """Act on a sum of rows that leaves no room, exactly or up to rounding. Returns whether the system changed."""
    total, clear = system.combination(weights), _beyond_rounding(system, weights)
    least = system.least(total)
    rounding_cuts = len(clear.linear.entries) < len(total.linear.entries) or (least is not None and least > 0)
    if rounding_cuts and system.least(clear) == 0 and system.loose[list(weights)].any() and not system.loosened.any():
        system.loosen()
        return True
    _refuse_if_empty(system, weights, total)
    return system.hold(weights)


def _terms(system: System, weights: Weights) -> Forms:
    """For each entry of a sum of rows, the sum of the sizes of its terms."""
    rows = np.array(list(weights))
    return Forms(1, np.zeros_like(rows), rows, abs(np.array(list(weights.values())))) @ system.rows.map(abs)


def _beyond_rounding(system: System, weights: Weights) -> Forms:
    """The sum of the rows, without the entries that cancel down to the rounding of their terms."""
    total, (terms,) = system.combination(weights), _terms(system, weights).dicts()
    shares = [float(abs(entry) / terms[j]) for j, entry in zip(total.columns, total.entries, strict=True)]
    return total.where(np.array(shares) > ROUNDING)


def _refuse_if_empty(system: System, weights: Weights, total: Forms, doubt: float = 0.0) -> None:
    """If entries were dropped from the `total`, it may miss by the share `doubt` although the rows have a point."""
    least = system.least(total)
    if least is not None and least > 0:
        (terms,) = _terms(system, weights).dicts()
        miss = least / max(terms.get(CONSTANT, least), least)
        if miss > rational(doubt):
            raise system.empty(weights, float(miss))
