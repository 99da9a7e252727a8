"""The derivative of a separable regularizer as a table, which one compiled kernel can read for any terms.

Arm i's derivative g(p) is a sum of atoms coefficient·h(z), with z = scale·(p − edge). h is a power, the logarithm, the
exponential, or 1. The coefficient and the edge are sums of two doubles, the second of which has "_low" in its name.
"""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.fast.arithmetic import NEAR_UNDERFLOW
from cvxbandits.fast.layout import Layout
from cvxbandits.problem.terms import L1, ComplementShannon, Term
from cvxbandits.validation import Array

CONSTANT, POWER, LOGARITHM, EXPONENTIAL = range(4)
ATOM = np.dtype(
    [("arm", np.int64), ("term", np.int64), ("kind", np.int32), ("restricts", np.int32), ("log_scale", float)]
    + [(name, float) for name in ("exponent", "scale", "coefficient", "coefficient_low", "edge", "edge_low")]
)


class Atom(NamedTuple):
    kind: int
    coefficient: Any
    exponent: Any = 0
    scale: Any = 1
    edge: Any = 0
    restricts: bool = True  # may z not be negative?


class NoAtoms(Exception):
    """A term is not a sum of atoms of one arm each, or has a constant beyond the range of doubles."""


def in_two_doubles(value: Any) -> tuple[float, float]:
    """The nearest double to a fraction, and the nearest to what is left."""
    exact = Fraction(value) if isinstance(value, float) else Fraction(int(value.numerator), int(value.denominator))
    return float(exact), float(exact - Fraction(float(exact)))


def atoms_of(terms: Sequence[Term], layout: Layout) -> Array | None:
    """The table for these terms at weight 1, in the order of the arms, or None if they have none."""
    arms = layout.losses.shape[1]
    for term, is_anchored in zip(terms, layout.anchored.tolist(), strict=True):
        if term.kinked and (is_anchored or layout.lower.min() < 0):  # |p| has one slope only where p ≥ 0
            return None
    return _table(tuple((_meaning(term, arms), term.signed(arms)) for term in terms), arms)


def steep(atoms: Array, weights: Array) -> Array:
    """For weights of the shape (rows, terms, arms), the arms whose derivative is −∞ at their floor."""
    falling = (atoms["kind"] == LOGARITHM) | (atoms["exponent"] < 0)
    chosen, marked = atoms[falling & (atoms["scale"] > 0) & (atoms["edge"] >= 0)], np.zeros(weights.shape[1:], bool)
    marked[chosen["term"], chosen["arm"]] = True
    return np.asarray((marked & (weights > 0)).any(axis=1))


def _meaning(term: Any, arms: int) -> Hashable:
    """A custom term's tape, the q of a power, or else the term's name."""
    if term.by_tape:
        return term.reading(arms).tape
    return term.q if hasattr(term, "q") else term.name


@lru_cache(maxsize=32)
def _table(meanings: tuple[Any, ...], arms: int) -> Array | None:
    try:
        table = np.concatenate([_records(term, kind, signed, arms) for term, (kind, signed) in enumerate(meanings)])
    except (NoAtoms, OverflowError):
        return None
    return table[np.argsort(table["arm"], kind="stable")]


def _records(term: int, meaning: Any, signed: bool, arms: int) -> Array:
    if isinstance(meaning, float | str):
        shared, own = _built_in(meaning, signed), []
    else:
        from cvxbandits.fast.custom import custom_atoms  # loads python-flint

        shared = [] if signed else [Atom(CONSTANT, 0)]
        own = [_record(arm, term, atom) for arm, atom in custom_atoms(meaning)]
    for_all = np.repeat(np.array([_record(0, term, atom) for atom in shared], ATOM), arms)
    for_all["arm"] = np.tile(np.arange(arms), len(shared))
    return np.concatenate([np.array(own, ATOM), for_all])


def _record(arm: int, term: int, atom: Atom) -> tuple[Any, ...]:
    if min(abs(atom.scale), abs(atom.coefficient) or 1) < NEAR_UNDERFLOW:
        raise NoAtoms
    exponent, scale = in_two_doubles(atom.exponent)[0], in_two_doubles(atom.scale)[0]
    numbers = exponent, scale, *in_two_doubles(atom.coefficient), *in_two_doubles(atom.edge)
    return arm, term, atom.kind, atom.restricts, math.log(abs(atom.scale)), *numbers


def _built_in(meaning: Any, signed: bool) -> list[Atom]:
    if meaning == L1.name:
        return [Atom(CONSTANT, 1, restricts=False)]
    if meaning == ComplementShannon.name:
        return entropy_slope(-1, scale=-1, edge=1)
    exponent = Fraction(meaning) - 1
    return [Atom(POWER, 1 / exponent, exponent, restricts=not signed)] if exponent else entropy_slope(1)


def entropy_slope(coefficient: Any, **argument: Any) -> list[Atom]:
    """The derivative of z ln z with respect to z."""
    return [Atom(LOGARITHM, coefficient, **argument), Atom(CONSTANT, coefficient, **argument)]
