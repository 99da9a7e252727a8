"""A tape that is a sum of functions of one arm each, worked out for all the arms at once.

Arms whose functions are made of the same atoms in the same way form a `Group`, in which each constant is an array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.balls import around
from cvxbandits.problem.terms.base import like
from cvxbandits.problem.terms.custom.atoms import Atom, Power
from cvxbandits.problem.terms.custom.tape import Affine, Tape
from cvxbandits.validation import Array

NO_ARM = -1  # the owner of an atom of constants, such as a masked arm leaves behind
Jet = tuple[Any, Any, Any]  # a value and two derivatives in the arm. None stands for one that is 0 or is not needed.


class ArmFunction(NamedTuple):
    """One arm's part of a tape. Slot 0 is the arm, and the results of its atoms follow."""

    atoms: list[tuple[Atom, list[Affine]]]
    result: Affine
    margins: list[Affine]

    def shape(self) -> Hashable:
        atoms = [(type(atom), *vars(atom).values(), *(tuple(f.coefficients) for f in fs)) for atom, fs in self.atoms]
        return *atoms, *(tuple(form.coefficients) for form in (self.result, *self.margins))


def by_arm(tape: Tape) -> ByArm | None:
    """The tape split up by arm, or None if an atom or a margin depends on several arms."""
    places = [(arm, 0) for arm in range(tape.arms)]  # each slot's arm, and its slot in that arm's function
    functions = [ArmFunction([], Affine(0.0, {}), []) for _ in range(tape.arms + 1)]  # the last is that of NO_ARM

    def owner(forms: list[Affine]) -> int | None:
        arms = {places[slot][0] for form in forms for slot in form.coefficients}
        return None if len(arms) > 1 or NO_ARM in arms else min(arms, default=NO_ARM)

    def renumbered(form: Affine) -> Affine:
        return Affine(form.constant, {places[slot][1]: c for slot, c in form.coefficients.items()})

    for atom, forms in tape.atoms:
        if (arm := owner(forms)) is None:
            return None
        functions[arm].atoms.append((atom, list(map(renumbered, forms))))
        places.append((arm, len(functions[arm].atoms)))
    for margin in tape.straight + tape.curved:
        if (arm := owner([margin])) is None or (not margin.coefficients and margin.constant < 0):
            return None
        functions[arm].margins.extend([renumbered(margin)] if margin.coefficients else [])
    for slot, coefficient in sorted(tape.result.coefficients.items()):
        functions[places[slot][0]].result.coefficients[places[slot][1]] = coefficient
    atoms, result, _ = functions.pop()
    return ByArm(functions, Tape(1, atoms, Affine(tape.result.constant, result.coefficients), []))


class ByArm:
    """Takes doubles or balls, with the arms along the last axis, and answers in kind."""

    def __init__(self, functions: list[ArmFunction], constant: Tape) -> None:
        alike = defaultdict(list)
        for arm, function in enumerate(functions):
            alike[function.shape()].append(arm)
        self.groups = [(np.array(arms), Group([functions[arm] for arm in arms])) for arms in alike.values()]
        self.constant = constant

    def value(self, p: Array) -> Any:
        return self.derivatives(p, (0,))[0].sum() + self.constant.value(p[:1])

    def derivatives(self, p: Array, orders: tuple[int, ...] = (1, 2), checked: bool = False) -> list[Array]:
        """Each arm's derivatives of these orders. If `checked`, they are NaN unless the arm is in its domain."""
        if len(self.groups) == 1:
            return self.groups[0][1].derivatives(p, orders, checked)
        results = np.empty((len(orders), *p.shape), p.dtype)
        for arms, group in self.groups:
            results[..., arms] = group.derivatives(p[..., arms], orders, checked)
        return list(results)


class Group:
    """Functions of one shape."""

    def __init__(self, functions: list[ArmFunction]) -> None:
        self.atoms = [
            (column[0][0], list(map(Forms, zip(*(forms for _, forms in column), strict=True))))
            for column in zip(*(function.atoms for function in functions), strict=True)
        ]
        self.result = Forms(tuple(function.result for function in functions))
        self.margins = list(map(Forms, zip(*(function.margins for function in functions), strict=True)))
        inputs = [*self.margins, *(form for _, forms in self.atoms for form in forms)]
        self.nested = {slot for form in inputs for slot in form.coefficients}
        squares = all(isinstance(atom, Power) and atom.exponent == 2 for atom, _ in self.atoms)
        self.is_parabola = squares and self.nested <= {0}

    def derivatives(self, p: Array, orders: tuple[int, ...], checked: bool) -> list[Array]:
        jets: list[Jet] = [(p, 1, None)]
        for slot, (atom, forms) in enumerate(self.atoms, 1):
            wanted = (0, 1, 2) if slot in self.nested else orders
            jets.append(_chain_rule(atom, [form.jet(jets) for form in forms], wanted))
        results = [_filled(self.result.at(jets, order), p) for order in orders]
        for margin in self.margins if checked else []:
            if np.count_nonzero(inside := margin.at(jets, 0) >= like(p, 0.0)) < p.size:
                results = [np.where(inside, result, like(p, np.nan)) for result in results]
        return results


class Forms:
    """One affine form for each arm of a group."""

    def __init__(self, forms: tuple[Affine, ...]) -> None:
        self.constant = Constants([form.constant for form in forms])
        self.coefficients = {k: Constants([form.coefficients[k] for form in forms]) for k in forms[0].coefficients}
        self.is_arm = all(form == (0, {0: 1}) for form in forms)

    def jet(self, jets: list[Jet]) -> Jet:
        return jets[0] if self.is_arm else (self.at(jets, 0), self.at(jets, 1), self.at(jets, 2))

    def at(self, jets: list[Jet], order: int) -> Any:
        p = jets[0][0]
        value = self.constant.like(p) if order == 0 and (self.constant.common != 0 or not self.coefficients) else None
        for slot, factor in self.coefficients.items():
            if (part := jets[slot][order]) is not None:
                value = _plus(value, part if factor.common == 1 else _times(factor.like(p), part))
        return value


class Constants:
    """One exact number for each arm of a group."""

    def __init__(self, values: list[Any]) -> None:
        self.common = values[0] if len(set(values)) == 1 else None
        self._exact = np.array(values)
        self._doubles = self._exact.astype(float)

    def like(self, p: Array) -> Array:
        return around(self._exact) if p.dtype == object else self._doubles


def _chain_rule(atom: Atom, arguments: list[Jet], orders: tuple[int, ...]) -> Jet:
    """With arguments z(p), the atom h has (h∘z)′ = ∇h·z′ and (h∘z)″ = z′ᵀ∇²h z′ + ∇h·z″."""
    z, slopes, bends = zip(*arguments, strict=True)
    bent = any(bend is not None for bend in bends)
    partials = dict(enumerate(atom.partials(z))) if 1 in orders or bent else {}
    second = _dot(partials, bends) if bent else None
    for size, vector in atom.pieces(z) if 2 in orders else []:
        if (slope := _dot(vector, slopes)) is not None:
            second = _plus(second, _times(_times(size, slope), slope))
    return atom.value(z) if 0 in orders else None, _dot(partials, slopes), second


def _dot(vector: dict[int, Any], derivatives: tuple[Any, ...]) -> Any:
    result = None
    for k, entry in vector.items():
        if derivatives[k] is not None:
            result = _plus(result, _times(entry, derivatives[k]))
    return result


def _plus(a: Any, b: Any) -> Any:
    return b if a is None else a + b


def _times(a: Any, b: Any) -> Any:
    """a·b, without the work if either is a plain 1."""
    return a if type(b) is int and b == 1 else b if type(a) is int and a == 1 else a * b


def _filled(values: Any, p: Array) -> Array:
    """The values as an array of p's shape and kind."""
    if isinstance(values, np.ndarray) and values.shape == p.shape:
        return values
    return np.full(p.shape, like(p, 0.0)) + (0 if values is None else values)
