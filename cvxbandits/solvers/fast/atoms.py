"""The derivative of a separable regularizer as a table, which one compiled kernel can read for any terms.

Arm i's derivative g(p) is a sum of atoms coefficient·h(z), with z = scale·(p − edge). h is a power, the logarithm, the
exponential, or 1. Each number is held as the sum of two doubles, the second of which has "_low" in its name.
"""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import UnsupportedError
from cvxbandits.problem.terms import L1, ComplementShannon, CustomRegularizer, Separable, Term
from cvxbandits.solvers.fast.arithmetic import TINY
from cvxbandits.validation import Array

CONSTANT, POWER, LOGARITHM, EXPONENTIAL = range(4)
_NUMBERS = ("coefficient", "exponent", "scale", "edge")
ATOM = np.dtype(
    [("arm", np.int64), ("term", np.int64), ("kind", np.int32), ("restricts", np.int32), ("log_scale", float)]
    + [(name + part, float) for name in _NUMBERS for part in ("", "_low")]
)


class Atom(NamedTuple):
    kind: int
    coefficient: Any
    exponent: Any = 0
    scale: Any = 1
    edge: Any = 0
    restricts: bool = True  # may z not be negative?


def no_kernel(what: str) -> UnsupportedError:
    return UnsupportedError(f'the fast engine has no kernel for {what}; use the oracle (engine="oracle")')


def in_two_doubles(value: Any) -> tuple[float, float]:
    """The nearest double to a fraction, and the nearest to what is left."""
    exact = Fraction(value) if isinstance(value, float) else Fraction(int(value.numerator), int(value.denominator))
    try:
        return float(exact), float(exact - Fraction(float(exact)))
    except OverflowError:
        raise no_kernel("a constant beyond the range of doubles") from None


def atoms_of(terms: Sequence[Term], arms: int) -> Array:
    """The table for these terms at weight 1, in the order of the arms. An `L1` term is right only where p ≥ 0."""
    return _table(tuple(_meaning(term, arms) for term in terms), arms)


def steep(atoms: Array, weights: Array) -> Array:
    """For weights of the shape (rows, terms, arms), the arms whose derivative is −∞ at their floor."""
    falling = (atoms["kind"] == LOGARITHM) | (atoms["exponent"] < 0)
    chosen, marked = atoms[falling & (atoms["scale"] > 0) & (atoms["edge"] >= 0)], np.zeros(weights.shape[1:], bool)
    marked[chosen["term"], chosen["arm"]] = True
    return np.asarray((marked & (weights > 0)).any(axis=1))


def has_floors(atoms: Array, lower: Array) -> bool:
    """Whether each arm is bounded below, by `lower` or by the domain of an atom."""
    bounded = lower > -np.inf
    bounded[atoms["arm"][(atoms["restricts"] > 0) & (atoms["scale"] > 0)]] = True
    return bool(bounded.all())


def _meaning(term: Term, arms: int) -> Hashable:
    if isinstance(term, CustomRegularizer):
        return term.reading(arms).tape, term.signed(arms)
    if isinstance(term, Separable):
        return term.q, term.signed(arms)
    return L1 if isinstance(term, L1) else ComplementShannon, True


@lru_cache(maxsize=32)
def _table(meanings: tuple[Any, ...], arms: int) -> Array:
    parts = []
    for term, (meaning, signed) in enumerate(meanings):
        shared = [] if signed else [Atom(CONSTANT, 0)]
        if isinstance(meaning, float | type):
            shared = _built_in(meaning, signed)
        else:
            from cvxbandits.solvers.fast.custom import custom_atoms  # loads python-flint

            parts.append(np.array([_record(arm, term, atom) for arm, atom in custom_atoms(meaning)], ATOM))
        for atom in shared:
            parts.append(np.repeat(np.array([_record(0, term, atom)], ATOM), arms))
            parts[-1]["arm"] = np.arange(arms)
    table = np.concatenate(parts)
    return table[np.argsort(table["arm"], kind="stable")]


def _record(arm: int, term: int, atom: Atom) -> tuple[Any, ...]:
    if min(abs(atom.scale), abs(atom.coefficient) or 1) < TINY:
        raise no_kernel("a constant beyond the range of doubles")
    numbers = [part for name in _NUMBERS for part in in_two_doubles(getattr(atom, name))]
    return arm, term, atom.kind, atom.restricts, math.log(abs(atom.scale)), *numbers


def _built_in(meaning: Any, signed: bool) -> list[Atom]:
    if meaning is L1:
        return [Atom(CONSTANT, 1, restricts=False)]
    if meaning is ComplementShannon:
        return entropy_slope(-1, scale=-1, edge=1)
    exponent = Fraction(meaning) - 1
    return [Atom(POWER, 1 / exponent, exponent, restricts=not signed)] if exponent else entropy_slope(1)


def entropy_slope(coefficient: Any, **argument: Any) -> list[Atom]:
    """The derivative of z ln z with respect to z."""
    return [Atom(LOGARITHM, coefficient, **argument), Atom(CONSTANT, coefficient, **argument)]
