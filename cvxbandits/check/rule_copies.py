"""How sensitive a rule is to rounding: copies of it, whose inputs and carried values are perturbed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from cvxbandits.check.rule import Call, Values
from cvxbandits.check.rule_truth import Truths
from cvxbandits.check.tolerance import COPIES, SAFETY, Perturbations, Rounding
from cvxbandits.errors import InputError, ProofError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.logs import Row
from cvxbandits.formats.values import numbers_in, with_arrays, with_entries
from cvxbandits.precision import DOUBLE, USUAL_DIGITS, Arithmetic, Precision
from cvxbandits.validation import Array

ORDER = range(COPIES - 1, -1, -1)  # the last copies move furthest, and one of them is often enough
# The first copies are bold. They move further, to cross any threshold that the program's own rounding may have crossed.
# Only they move integers, since the others must be able to index with them.
REACH = np.array([4] * 6 + [1] * (COPIES - 6))
FURTHEST = 3  # times its printed size, or a third of it, is the most that a number of one digit may be
LARGE = 32  # a whole number below this loses less in its first product than one step may be off by


def arithmetic_of(name: str, rounding: Rounding, truths: Truths) -> Arithmetic:
    """The program's arithmetic, or the column's own if that is coarser. A short input shows none."""
    column, kinds = truths.precision[name], [rounding.arithmetic]
    if column.decimals > 0 and (column.widened or column.digits > USUAL_DIGITS):
        kinds.append(column.arithmetic)
    return min(kinds, key=lambda kind: kind.bits)


def is_whole(column: Precision) -> bool:
    """Are its numbers integers, and not just too large for their decimals to be printed, as 1.25e7 is?"""
    return column.deepest <= 0 and max(column.sample, default=0) < 10 ** max(column.digits, USUAL_DIGITS)


def _row_error(kind: Arithmetic) -> float:
    """Two roundings, as for a learner. The copies compute in doubles, where so small a change would itself be lost."""
    return max(2 * kind.roundoff, 16 * DOUBLE.roundoff)


class RuleCopies:
    """They run only for the rows that ask. If the rule carries values, they first catch up from where they stopped."""

    def __init__(self, truths: Truths, rounding: Rounding) -> None:
        self.truths, self.rule, self.log, self.rounding = truths, truths.rule, truths.log, rounding
        self.noise = Perturbations(exact=0)
        kinds = [rounding.arithmetic, *(arithmetic_of(name, rounding, truths) for name in truths.precision)]
        self.kind = min(kinds, key=lambda kind: kind.bits)  # of what the log does not show
        rounded = {name: float(self.kind.rounded(x)) for name, x in self.rule.defaults.items() if isinstance(x, float)}
        self._rules = self.rule, self.rule.having(rounded)  # the program's parameters may be of its own type
        self._rows = iter(self.log)
        self._carried: dict[Any, list[Record | None]] = {}

    def at(self, row: Row, draws: int) -> Iterator[tuple[Record, int]]:
        """The values and the `REACH` of each copy that can play this row, for so many `draws` of the errors.

        Ask for rows in their order.
        """
        if self.truths.carries:
            while (earlier := next(self._rows)).position < row.position:
                self._advance(earlier)
        carried = self._carried.get(row.run, [None] * COPIES)
        for draw in range(draws):
            calls = self._advance(row) if self.truths.carries and not draw else self._calls(row, carried)
            for k, call in zip(ORDER, calls, strict=True):
                if call:
                    yield self.truths.values_of(call, row), REACH[k]

    def _advance(self, row: Row) -> list[Call | None]:
        """A copy that fails goes on from the state of another."""
        if not self.rule.judges(row):
            return []
        calls = list(self._calls(row, self._carried.pop(row.run, [None] * COPIES)))
        if not row.ends_run and (spare := next(filter(None, calls), None)):
            self._carried[row.run] = [(call or spare).last.ready | (call or spare).values for call in calls[::-1]]
        return calls

    def _calls(self, row: Row, carried: list[Record | None]) -> Iterator[Call | None]:
        now, before = self._inputs(row.values, self.truths.read[0]), self._inputs(row.before or {}, self.truths.read[1])
        errors: dict[tuple[Any, ...], Array] = {}
        for k in ORDER:
            this, last = self.rule.arguments(self.log, row, carried[k])
            names = last.ready.keys() & self.truths.read[1]
            state = last.ready | {name: self._rounded(last.ready[name], k, errors, (name,)) for name in sorted(names)}
            try:
                call = self._rules[k % 2].call(
                    row.position, _with(this, {}, now, k), _with(last, state, before, k), True
                )
            except (InputError, ProofError):
                yield None
            else:
                yield call._replace(last=last._replace(ready=state))

    def _inputs(self, values: Record, names: set[str]) -> dict[str, list[Any]]:
        """For each of these columns that rounding may have moved, its value in every copy."""
        versions = {}
        for name in sorted(names & values.keys()):
            numbers, value = numbers_in(values[name]), values[name]
            whole = is_whole(self.truths.precision[name])
            if not (size := self._size(name, numbers, whole)).any():
                continue
            moved = _in_pairs(self.noise.applied(numbers[None], size[None])[0], numbers)
            if numbers.size > 1 and numbers.min() >= 0:  # such as a probability that was printed as 0
                moved = abs(moved)
            versions[name] = [with_arrays(with_entries(value, each), False) for each in moved]
            for k in np.flatnonzero(whole & (REACH == 1)):
                versions[name][k] = self.log.for_rule(name, value)
        return versions

    def _size(self, name: str, numbers: Array, whole: bool) -> Array:
        """Whole numbers count, label or flag something. Only large ones in a list lose anything as they are used."""
        kind, sizes = arithmetic_of(name, self.rounding, self.truths), np.nan_to_num(abs(numbers), posinf=0.0)
        if whole:
            return _row_error(kind) * sizes * ((sizes > LARGE) & (numbers.size > 1) & (kind is not DOUBLE))
        return self.rounding.error(name, numbers) + _row_error(kind) * sizes * (sizes != 1)

    def _rounded(self, value: Any, copy: int, errors: dict[tuple[Any, ...], Array], place: tuple[Any, ...]) -> Any:
        """A carried value as one more row of the program's arithmetic may leave it. A counter stays as it is."""
        if type(value) is dict:
            return {key: self._rounded(part, copy, errors, (*place, key)) for key, part in value.items()}
        if type(value) in (list, tuple, deque):
            parts = [self._rounded(part, copy, errors, (*place, k)) for k, part in enumerate(value)]
            return deque(parts, value.maxlen) if type(value) is deque else type(value)(parts)
        is_array = type(value) is np.ndarray and value.dtype.kind in ("fi" if REACH[copy] > 1 else "f")
        if not (is_array or (isinstance(value, float) and (len(place) > 1 or value % 1))):
            return value
        shape = (COPIES, *np.shape(value))
        if (key := (*place, shape)) not in errors:  # adding the same number again and again rounds the same way
            drift = self.noise.leaning((*shape, 1))[..., 0] * (self.kind.roundoff / SAFETY)
            errors[key] = self.noise.normal(_row_error(self.kind), shape) + drift
            errors[key][1::2] = -errors[key][::2]  # so that one of each two crosses an exact tie
        return value * (1 + REACH[copy] * errors[key][copy] * (abs(value) != 1))


def _in_pairs(moved: Array, numbers: Array) -> Array:
    """Each two copies move opposite ways, so that one of them crosses a tie, and each as far as it is to reach."""
    times = (REACH * (-1) ** np.arange(COPIES))[:, None]
    first = np.repeat(moved[::2], 2, axis=0)
    by_factor = numbers * np.clip((first / numbers) ** times, 1 / FURTHEST, FURTHEST)
    return np.where(numbers == 0, first * times, np.where(np.isfinite(numbers), by_factor, numbers))


def _with(values: Values, ready: Record, versions: dict[str, list[Any]], copy: int) -> Values:
    return values._replace(ready=ready | {name: each[copy] for name, each in versions.items()})
