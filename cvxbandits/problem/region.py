"""A problem in the one shape that the general proof takes: equations, bounds, and a tape of smooth atoms.

The largest of some arguments becomes a variable that is at least each of them. By cvxpy's rules no function gains when
that variable is larger, so the minimisers stay what they were. A limit, which is a form that may not be positive,
becomes a bound if it holds one variable, and an equation with a slack variable if it holds several. If it holds an
atom, it is a curved constraint.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from cvxbandits.balls import fraction, rationals
from cvxbandits.errors import UnsupportedError
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.linear.system import System
from cvxbandits.problem.domains.base import StandardForm
from cvxbandits.problem.tape.atoms import Largest
from cvxbandits.problem.tape.tape import Layer, Tape, renumbering
from cvxbandits.validation import Array


class Region(NamedTuple):
    """A problem's feasible set, as a `form` of equations and bounds, and its functions, as a `tape` of smooth atoms.

    The tape's first `parts` outputs make up the objective, and the others may not be positive. `system` is what the
    form was reduced from, if anything. The variables from `first_kink` on stand for the maxima in the slots `kinks` of
    the tape as it was `read`.
    """

    form: StandardForm
    tape: Tape
    parts: int
    system: System | None
    read: Tape
    kinks: Array
    first_kink: int


class Rows(NamedTuple):
    """Forms that are 0, or at most 0 where they are `unequal`, with what a message calls them."""

    forms: Forms
    unequal: Array
    names: Sequence[str]


class Lifting:
    """Rewrites a tape with extra variables, so that its atoms are smooth and its linear limits are rows or bounds.

    The tape is `read`. Its outputs are the `parts` of the objective, and then limits, which have `names`. `lower` and
    `upper` bound its variables, and may go on to others that it does not hold.
    """

    def __init__(self, read: Tape, parts: int, names: Sequence[str], lower: Array, upper: Array) -> None:
        self.read, self.parts, self.first_kink = read, parts, len(lower)
        kinked = [layer for layer in read.layers if isinstance(layer.atom, Largest)]
        self.kinks = np.concatenate([np.empty(0, dtype=int), *(layer.slots for layer in kinked)])
        tape = _with_variables(read, self.first_kink - read.size, self.kinks)
        smooth = [layer for layer in tape.layers if not isinstance(layer.atom, Largest)]
        pieces = [_below_result(layer) for layer in tape.layers if isinstance(layer.atom, Largest)]
        limits = Forms.stacked([tape.outputs[np.arange(parts, tape.outputs.count)], -tape.margins, *pieces])
        names = [*names, *["an atom's domain or pieces"] * (limits.count - len(names))]

        is_curved, unbounded = tape.is_curved(limits), np.full(len(self.kinks), np.inf)
        is_bound = ~is_curved & (np.diff(limits.linear.starts) == 1)
        lower, upper = tightened(
            np.append(lower, -unbounded), np.append(upper, unbounded), limits[np.flatnonzero(is_bound)]
        )
        straight = np.flatnonzero(~is_curved & ~is_bound & ~_holds_by_signs(limits, lower))
        distinct = dict(zip(_keys(limits[straight]), straight.tolist(), strict=True))
        slacks = tape.size + np.arange(len(distinct))
        equations = limits[np.array(list(distinct.values()), dtype=int)] + Forms.single(slacks, _ones(len(slacks)))
        self.rows = Rows(equations, np.full(len(slacks), False), [names[row] for row in distinct.values()])
        self.lower, self.upper = np.append(lower, np.zeros(len(slacks))), np.append(upper, np.full(len(slacks), np.inf))

        outputs = Forms.stacked([tape.outputs[np.arange(parts)], limits[np.flatnonzero(is_curved)]])
        self.tape = _with_variables(Tape(tape.size, smooth, outputs, Forms.zeros(0)), len(slacks))
        stand_ins = dict(zip(distinct, slacks.tolist(), strict=True))
        self.tape.layers = [_with_slacks(layer, stand_ins) for layer in self.tape.layers]

    def system(self, rows: Rows, no_point: str) -> System:
        """The given rows, followed by those that the tape needs."""
        forms, unequal = Forms.stacked([rows.forms, self.rows.forms]), np.append(rows.unequal, self.rows.unequal)
        return System(forms, unequal, self.lower, self.upper, [*rows.names, *self.rows.names], no_point)

    def region(self, form: StandardForm, system: System | None = None) -> Region:
        """The region of this form. Fixed variables become constants in the tape, since they may have no slope there."""
        tape = _with_variables(self.tape, len(form.lower) - self.tape.size)
        if (fixed := np.flatnonzero(form.lower == form.upper)).size and tape.layers:
            columns, entries = np.arange(tape.slots), _ones(tape.slots)
            columns[fixed], entries[fixed] = CONSTANT, rationals(form.lower[fixed])
            values = Forms.single(columns, entries)
            tape = tape.rewritten(tape.size, tape.layers, lambda forms: forms.substituted(values).without_zeros())
        return Region(form, tape, self.parts, system, self.read, self.kinks, self.first_kink)


def tightened(lower: Array, upper: Array, limits: Forms) -> tuple[Array, Array]:
    """The bounds with limits that hold one variable each. A bound that is no double is a fraction."""
    floors, caps, linear = lower.tolist(), upper.tolist(), limits.linear
    edges = -rationals(limits.constants) / linear.entries
    for j, is_cap, edge in zip(linear.columns.tolist(), linear.entries > 0, map(plain, edges), strict=True):
        if is_cap:
            caps[j] = min(caps[j], edge)
        else:
            floors[j] = max(floors[j], edge)
    if any(sys.float_info.max < abs(bound) < np.inf for bound in floors + caps):
        raise UnsupportedError("a constraint or an atom bounds a variable beyond the range of doubles")
    return np.array(floors), np.array(caps)


def plain(value: fmpq | Fraction) -> float | Fraction:
    """The number as a double, if it is one."""
    if not value:
        return 0.0
    exact = fraction(value) if isinstance(value, fmpq) else value
    return float(exact) if abs(exact) <= sys.float_info.max and float(exact) == exact else exact


def _ones(count: int) -> Array:
    return np.full(count, fmpq(1))


def _with_variables(tape: Tape, count: int, slots: Any = ()) -> Tape:
    """The tape with `count` more variables that it does not hold, and then with these slots as variables too."""
    if not count and not len(slots):
        return tape
    order = np.r_[np.arange(tape.size), slots, np.setdiff1d(np.arange(tape.size, tape.slots), slots)].astype(int)
    numbers = np.argsort(order) + count * (np.arange(tape.slots) >= tape.size)
    layers = [layer._replace(slots=numbers[layer.slots]) for layer in tape.layers]
    return tape.rewritten(tape.size + count + len(slots), layers, renumbering(numbers))


def _below_result(layer: Layer) -> Forms:
    """Each argument less the result of its application."""
    results = np.repeat(layer.slots, len(layer.places))
    return layer.arguments + Forms.single(results, -_ones(len(results)))


def _holds_by_signs(limits: Forms, lower: Array) -> Array:
    """The limits that have no positive term, whatever the variables are."""
    never_negative = np.append(np.flatnonzero(lower >= 0), CONSTANT)
    may_be_positive = (limits.entries > 0) | ~np.isin(limits.columns, never_negative)
    return np.bincount(limits.rows[may_be_positive], minlength=limits.count) == 0


def _keys(forms: Forms) -> list[Hashable]:
    return [frozenset(entries.items()) for entries in forms.dicts()]


def _with_slacks(layer: Layer, stand_ins: dict[Hashable, int]) -> Layer:
    """The layer with a slack in place of each argument that has one. That keeps its digits however small it is."""
    restricted = layer.places[layer.atom.restricted].ravel()
    if not (stand_ins and restricted.size):
        return layer
    slacks = np.array([stand_ins.get(key, -1) for key in _keys(-layer.arguments[restricted])])
    rows, slacks = restricted[slacks >= 0], slacks[slacks >= 0]
    others = layer.arguments.where(~np.isin(layer.arguments.rows, rows))
    return layer._replace(arguments=others + Forms.summed(others.count, rows, slacks, _ones(len(rows))))
