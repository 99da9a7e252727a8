"""Where a step's objective can be finite: its domain, cut down to the domains of its terms.

A margin on one arm, such as that of log(p₀ − 0.01), becomes a bound. One on several arms becomes a row with a
slack variable, which then stands in for it as the atom's argument. Curved margins stay with the term.
An arm that may pass through a kink of |p| is written as p = a − b, with two more variables a, b ≥ 0.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.balls import EXACT_BITS, around, fractions, precision, rationals
from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.limits import MAX_POLYTOPE_ENTRIES
from cvxbandits.linear import presolve
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.system import System
from cvxbandits.problem.domains.base import Domain, StandardForm
from cvxbandits.problem.domains.box import box_form
from cvxbandits.problem.domains.polytope import Polytope
from cvxbandits.problem.domains.simplex import simplex_form
from cvxbandits.problem.terms import CustomRegularizer
from cvxbandits.problem.terms.custom.tape import Affine, Tape
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from cvxbandits.problem.step import Step

LARGEST = sys.float_info.max
EMPTY = "regularizer: the custom term is finite at no point of the domain"


class Region(NamedTuple):
    """The variables with their equations and bounds, and each custom term as a function of those variables."""

    form: StandardForm
    tapes: list[Tape]
    split: Array  # the arms that pass through a kink. Their a and then their b are the last variables.


def region_of(step: Step) -> Region:
    form, tapes = _finite_part(step)
    if not any(term.kinked for term in step.penalty.terms):
        return Region(form, tapes, np.empty(0, dtype=int))
    kinked = step.kinks(np.asarray) > 0
    split = np.flatnonzero(kinked & (form.lower[: step.arms] < 0) & (form.upper[: step.arms] > 0))
    if not split.size:
        return Region(form, tapes, split)
    form = _with_parts(form, split)
    return Region(form, [tape.widened(len(form.lower), lambda argument: argument) for tape in tapes], split)


def _finite_part(step: Step) -> tuple[StandardForm, list[Tape]]:
    tapes = _tapes(step)
    bounds = step.bounds()
    if not tapes and all(map(np.array_equal, bounds, step.domain.bounds(step.arms))):
        return step.domain.standard_form(step.arms), []
    return _cut_down(step.domain, tuple(bounds[0].tolist()), tuple(bounds[1].tolist()), tapes)


def _with_parts(form: StandardForm, split: Array) -> StandardForm:
    count, identity = len(split), np.eye(len(split))
    if (entries := count * (len(form.lower) + 2 * count)) > 4 * MAX_POLYTOPE_ENTRIES:
        raise UnsupportedError(f"regularizer: beside these terms, l1 takes a table of {entries:,} entries, too many")
    parts = np.c_[split[:, None] == np.arange(len(form.lower)), -identity, identity]
    rows = np.r_[np.c_[form.rows, np.zeros((len(form.rows), 2 * count))], parts]
    p = form.inside[split]
    size = np.array([2 * abs(x) or Fraction(min(cap, 1.0)) for x, cap in zip(p, form.upper[split], strict=True)])
    lower, upper = np.append(form.lower, np.zeros(2 * count)), np.append(form.upper, np.full(2 * count, np.inf))
    return StandardForm(rows, np.append(form.totals, np.zeros(count)), lower, upper, np.r_[form.inside, size + p, size])


def check_region(step: Step) -> None:
    """Raise if the terms leave no point at which they are all finite."""
    try:
        _tapes(step)
    except InputError:
        return  # the conic solver can still take the term, and a proof will say why it cannot
    form = _finite_part(step)[0]
    zero = ((form.lower == 0) & (form.upper == 0))[: step.arms]
    for term in step.penalty.terms:
        if (infinite := term.infinite(zero)).any():
            arm = np.argwhere(infinite)[0, -1]
            raise InputError(f"regularizer: another term holds arm {arm} at 0, where the {term.name} term is infinite")


def _tapes(step: Step) -> tuple[Tape, ...]:
    custom = [
        term for term in step.penalty.terms if isinstance(term, CustomRegularizer) and np.count_nonzero(term.weight)
    ]
    return tuple(term.reading(step.arms).tape for term in custom)


@lru_cache(maxsize=32)
def _cut_down(
    domain: Domain, floors: tuple[float, ...], caps: tuple[float, ...], tapes: tuple[Tape, ...]
) -> tuple[StandardForm, list[Tape]]:
    given = domain.standard_form(arms := len(floors))
    margins = {margin.key: margin for tape in tapes for margin in tape.straight}
    lower, upper = given.lower.tolist(), given.upper.tolist()
    lower[:arms], upper[:arms] = map(max, lower, floors), map(min, upper, caps)
    for margin in margins.values():
        if len(margin.coefficients) == 1:
            ((arm, coefficient),) = margin.coefficients.items()
            edge = _edge(margin.constant, coefficient)
            if coefficient > 0:
                lower[arm] = max(lower[arm], edge)
            else:
                upper[arm] = min(upper[arm], edge)
            if not -LARGEST <= edge <= LARGEST and edge in (lower[arm], upper[arm]):
                raise UnsupportedError(f"regularizer: the custom term bounds arm {arm} beyond the range of doubles")
            if lower[arm] > upper[arm]:
                limits = f"at least {float(lower[arm])!r} and at most {float(upper[arm])!r}"
                raise InputError(f"{EMPTY}: arm {arm} would have to be {limits}")
    others = (margin for margin in margins.values() if len(margin.coefficients) != 1)
    rows = [margin for margin in others if not _always_holds(margin, lower, upper)]
    try:
        form = _with(domain, given, np.array(lower), np.array(upper), rows)
    except UnsupportedError:
        raise
    except InputError:
        if not tapes:
            raise InputError("domain: each of its points has an entry above 1, where a term is infinite") from None
        raise InputError(f"{EMPTY}: an argument of a logarithm, a power or the like is always negative") from None

    slacks = {margin.key: slack for slack, margin in enumerate(rows, len(lower))}
    widened = [tape.widened(len(form.lower), lambda argument: _rewritten(argument, slacks, form)) for tape in tapes]
    for bits in (64, EXACT_BITS):  # a few are enough, unless the domain is very thin
        with precision(bits):
            if all(tape.finite_at(around(form.inside)) for tape in widened):
                return form, widened
    raise InputError(f"{EMPTY}: the argument of a logarithm or a divisor is always 0")


@lru_cache(maxsize=32)  # most arms have the same margins
def _edge(constant: float | Fraction, coefficient: float | Fraction) -> float | Fraction:
    """Where constant + coefficient·p is 0."""
    return _short(-Fraction(constant) / Fraction(coefficient))


def _short(value: Fraction) -> float | Fraction:
    return float(value) if abs(value) < 1e308 and float(value) == value else value


def _always_holds(margin: Affine, lower: list[Any], upper: list[Any]) -> bool:
    ends = [(Fraction(c), lower[arm] if c > 0 else upper[arm]) for arm, c in margin.coefficients.items()]
    return all(abs(end) < np.inf for _, end in ends) and sum(c * Fraction(end) for c, end in ends) >= -margin.constant


def _rewritten(argument: Affine, slacks: dict[Hashable, int], form: StandardForm) -> Affine:
    """The argument as its slack variable, if it has one, and with the value of each fixed variable put in."""
    constant, coefficients = Affine(0.0, {slacks[argument.key]: 1.0}) if argument.key in slacks else argument
    fixed = [j for j in coefficients if form.lower[j] == form.upper[j]]
    if fixed:
        constant = _short(Fraction(constant) + sum(Fraction(coefficients[j]) * Fraction(form.lower[j]) for j in fixed))
    return Affine(constant, {j: c for j, c in coefficients.items() if j not in fixed})


def _with(domain: Domain, given: StandardForm, lower: Array, upper: Array, margins: list[Affine]) -> StandardForm:
    """The domain's form within narrower bounds, and with a row and a slack variable for each margin."""
    size, count = len(lower), len(margins)
    if not count and not isinstance(domain, Polytope):
        return simplex_form(lower, upper, given.totals[0]) if len(given.rows) else box_form(lower, upper)
    if (entries := (len(given.rows) + count) * (size + count)) > 4 * MAX_POLYTOPE_ENTRIES:
        raise UnsupportedError(f"regularizer: the custom term's domain has {entries:,} entries, too many to reduce")
    rows = np.zeros((len(given.rows) + count, size + count), dtype=object)
    rows[: len(given.rows), :size] = given.rows
    for number, margin in enumerate(margins):
        rows[len(given.rows) + number, [*margin.coefficients, size + number]] = [*margin.coefficients.values(), -1]
    totals = np.array([*given.totals, *(-margin.constant for margin in margins)], dtype=object)
    rows, totals = rationals(rows), rationals(totals)
    slacks = rows[len(given.rows) :, :size].dot(rationals(given.inside)) - totals[len(given.rows) :]
    inside = np.append(given.inside, fractions(slacks))
    lower, upper = np.append(lower, np.zeros(count)), np.append(upper, np.full(count, np.inf))
    still_inside = np.where(lower < upper, (lower < inside) & (inside < upper), inside == lower).all()
    form = StandardForm(rows, totals, lower, upper, inside)
    return form if still_inside else _reduced(form)


def _reduced(form: StandardForm) -> StandardForm:
    rows = Forms.from_table(rationals(np.c_[form.rows, form.totals]))
    system = System(rows, np.full(rows.count, False), form.lower, form.upper, [""] * rows.count, EMPTY)
    inside = fractions(presolve.reduce(system))
    return form._replace(lower=system.lower, upper=system.upper, inside=inside)
