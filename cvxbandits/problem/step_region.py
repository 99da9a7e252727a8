"""A step as a region. Its custom terms, its ℓ₁ terms and a ball are read from cvxpy, as anyone's problem is."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np

from cvxbandits.balls import EXACT_BITS, around, fractions, is_finite, precision
from cvxbandits.errors import InputError, UnsupportedError
from cvxbandits.linear import presolve
from cvxbandits.problem.domains.base import Domain, StandardForm, box_form, reduced_form
from cvxbandits.problem.domains.simplex import simplex_form
from cvxbandits.problem.region import Lifting, Region, Rows
from cvxbandits.problem.tape.reader import Reader
from cvxbandits.problem.terms.custom.reading import Reading
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from cvxbandits.problem.step import Step

EMPTY = "regularizer: the custom term is finite at no point of the domain"


def custom_terms(step: Step) -> list[Any]:
    terms = step.penalty.terms
    return [term for term in terms if term.by_tape and np.count_nonzero(term.weight)]


def kinked_arms(step: Step) -> Array:
    """The arms that have a weight in an ℓ₁ term, in any step of a batch."""
    weights = [np.broadcast_to(term.weight, step.losses.shape) for term in step.penalty.terms if term.kinked]
    return np.flatnonzero(np.reshape(weights, (-1, step.arms)).any(axis=0))


def region_of(step: Step) -> Region:
    """The step's region. Its objective has a part for each custom term, then a part |p| for each of `kinked_arms`."""
    floors, caps = (tuple(bound.tolist()) for bound in step.bounds())
    readings = tuple(term.reading(step.arms) for term in custom_terms(step))
    return _region(step.domain, floors, caps, readings, tuple(kinked_arms(step).tolist()))


def check_region(step: Step) -> None:
    """Raise if the terms leave no point at which they are all finite."""
    try:
        for custom in custom_terms(step):
            _ = custom.reading(step.arms).tape
    except InputError:
        return  # the conic solver can still take the term, and a proof will say why it cannot
    form = region_of(step).form
    zero = ((form.lower == 0) & (form.upper == 0))[: step.arms]
    for term in step.penalty.terms:
        if (infinite := term.infinite(zero)).any():
            arm = np.argwhere(infinite)[0, -1]
            raise InputError(f"regularizer: another term holds arm {arm} at 0, where the {term.name} term is infinite")


@lru_cache(maxsize=32)
def _region(
    domain: Domain,
    floors: tuple[float, ...],
    caps: tuple[float, ...],
    readings: tuple[Reading, ...],
    kinked: tuple[int, ...],
) -> Region:
    given = domain.standard_form(arms := len(floors))
    lower, upper = given.lower.copy(), given.upper.copy()
    lower[:arms], upper[:arms] = np.maximum(lower[:arms], floors), np.minimum(upper[:arms], caps)
    reader = Reader([p := cp.Variable(arms, nonneg=min(floors) >= 0)])
    for reading in readings:
        _ = reading.tape  # which says why, if the term cannot be read
        reader.bind(reading.p, 0)
    expressions = [reading.simplified for reading in readings] + ([cp.abs(p[list(kinked)])] if kinked else [])
    tape = reader.tape([reader.forms(each) for each in [*expressions, *domain.limits(p)]])
    lifting = Lifting(tape, len(readings) + len(kinked), [], lower, upper)
    if (crossed := np.flatnonzero(lifting.lower > lifting.upper)).size:
        limits = f"at least {float(lifting.lower[crossed[0]])!r} and at most {float(lifting.upper[crossed[0]])!r}"
        raise InputError(f"{EMPTY}: arm {crossed[0]} would have to be {limits}")
    try:
        region = _reduced(domain, given, lifting)
    except UnsupportedError:
        raise
    except InputError:
        if not (readings or domain.coordinatewise or domain.system):
            raise InputError("domain: no point meets its constraints") from None
        if not readings:
            raise InputError("domain: each of its points has an entry above 1, where a term is infinite") from None
        raise InputError(f"{EMPTY}: an argument of a logarithm, a power or the like is always negative") from None
    if readings and not is_finite_somewhere(region):
        raise InputError(f"{EMPTY}: the argument of a logarithm or a divisor is always 0")
    return region


def _reduced(domain: Domain, given: StandardForm, lifting: Lifting) -> Region:
    """The region with its rows reduced. The domain's own form, a simplex or a box needs no presolve."""
    if np.array_equal(lifting.lower, given.lower) and np.array_equal(lifting.upper, given.upper):
        return lifting.region(given)
    if not lifting.rows.forms.count and domain.system is None:
        if domain.is_simplex and given.rows.count and len(lifting.lower) == len(given.lower):
            return lifting.region(simplex_form(lifting.lower, lifting.upper, domain.total))
        if not given.rows.count:
            return lifting.region(box_form(lifting.lower, lifting.upper))
    count = given.rows.count
    system = lifting.system(Rows(given.rows, np.full(count, False), ["the domain's rows"] * count), EMPTY)
    return lifting.region(reduced_form(system, fractions(presolve.reduce(system))), system)


def is_finite_somewhere(region: Region) -> bool:
    """Is each atom of affine arguments finite at a point inside? If it is not at one, it is at none."""
    tape = region.tape
    plain = [layer.slots[~tape.is_curved(layer.arguments)[layer.places].any(axis=0)] for layer in tape.layers]
    for bits in (64, EXACT_BITS):  # a few are enough, unless the domain is very thin
        with precision(bits), np.errstate(all="ignore"):
            slots = tape.at(around(region.form.inside)).slots
            if all(is_finite(slots[each]).all() for each in plain):
                return True
    return False
