"""A function of p as a list of scalar atoms of affine arguments, and its derivatives by the chain rule."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.problem.terms.base import Curvature, Outer, like
from cvxbandits.problem.terms.custom.atoms import Atom, Log, lifted
from cvxbandits.validation import Array


class Affine(NamedTuple):
    """constant + Σ coefficient·slot. The slots are the arms, and then the results of the atoms in order."""

    constant: float | Fraction
    coefficients: dict[int, float | Fraction]

    def at(self, slots: Sequence[Any]) -> Any:
        value = lifted(self.constant, slots[0])
        for slot, coefficient in self.coefficients.items():
            value = value + slots[slot] * _factor(coefficient, value)
        return value

    @property
    def key(self) -> Hashable:
        return self.constant, frozenset(self.coefficients.items())


class Tape:
    """Takes a vector of doubles, balls or exact numbers, and answers in kind.

    The function's domain is where no margin is negative. A margin is an argument that its atom restricts, such
    as that of a logarithm. `straight` margins are affine in p, and `curved` ones depend on other atoms. The
    formulas do not test them.
    """

    def __init__(
        self, arms: int, atoms: list[tuple[Atom, list[Affine]]], result: Affine, margins: list[Affine]
    ) -> None:
        self.arms, self.atoms, self.result = arms, atoms, result
        self.straight = [form for form in margins if not self._is_curved(form)]
        self.curved = [form for form in margins if self._is_curved(form)]

    def _is_curved(self, form: Affine) -> bool:
        return max(form.coefficients, default=0) >= self.arms

    def curved_margins(self, p: Array) -> list[Any]:
        slots = self._forward(p)[0] if self.curved else []
        return [form.at(slots) for form in self.curved]

    def outside(self, p: Array) -> Array:
        """The arms that take part in a margin which is not known to be 0 or more."""
        arms, slots = np.full(self.arms, not all(margin >= 0 for margin in self.curved_margins(p))), list(p)
        for form in self.straight:
            arms[list(form.coefficients)] |= not form.at(slots) >= 0
        return arms

    def finite_at(self, p: Array) -> bool:
        """Are the atoms whose arguments are all affine finite at these balls?"""
        values = self._forward(p)[0][self.arms :]
        pairs = zip(values, self.atoms, strict=True)
        return all(value.is_finite() or any(map(self._is_curved, forms)) for value, (_, forms) in pairs)

    def widened(self, size: int, rewritten: Callable[[Affine], Affine]) -> Tape:
        """The tape for `size` variables, the arms and then others, with each argument that is affine in p rewritten."""

        def moved(form: Affine) -> Affine:
            if not self._is_curved(form):
                return rewritten(form)
            slots = {j + (size - self.arms) * (j >= self.arms): c for j, c in form.coefficients.items()}
            return Affine(form.constant, slots)

        atoms = [(atom, list(map(moved, forms))) for atom, forms in self.atoms]
        return Tape(size, atoms, moved(self.result), list(map(moved, self.curved)))

    def barrier(self) -> Tape:
        """−Σ ln(margin) over the curved margins."""
        first = self.arms + len(self.atoms)
        result = Affine(0.0, dict.fromkeys(range(first, first + len(self.curved)), -1.0))
        return Tape(self.arms, [*self.atoms, *((Log(), [form]) for form in self.curved)], result, self.curved)

    def value(self, p: Array) -> Any:
        return self.result.at(self._forward(p)[0])

    def gradient(self, p: Array) -> Array:
        _, arguments = self._forward(p)
        return np.array(self._adjoints(p, arguments)[: self.arms], dtype=p.dtype)

    def hessian(self, p: Array) -> Curvature:
        return self._curvature(p, floor=False)

    def hessian_floor(self, lower: Array, upper: Array) -> Curvature:
        return self._curvature(np.array([low.union(high) for low, high in zip(lower, upper, strict=True)]), floor=True)

    def _curvature(self, p: Array, floor: bool) -> Curvature:
        """The Hessian is the sum, over the atoms, of the result's sensitivity to the atom times the atom's own.

        By cvxpy's rules each summand is positive semidefinite, so a `floor` over balls may bound them
        one by one.
        """
        _, arguments = self._forward(p)
        adjoints = self._adjoints(p, arguments)
        diagonal, outers = np.full(self.arms, like(p, 0.0)), []
        slopes: list[dict[int, Any]] = [{arm: like(p, 1.0)} for arm in range(self.arms)]  # of each slot, by arm
        nested = {slot for _, forms in self.atoms for form in forms for slot in form.coefficients}
        for slot, ((atom, forms), z) in enumerate(zip(self.atoms, arguments, strict=True), self.arms):
            inner = [_combination(form.coefficients, slopes) for form in forms]
            slopes.append(_combination(dict(enumerate(atom.partials(z))), inner) if slot in nested else {})
            if floor and not all(z[k] > 0 or not self._is_curved(forms[k]) for k in atom.restricted):
                continue  # the edge of a curved domain may cross the box, and beyond it the atom has no curvature
            for size, vector in atom.floor(z) if floor else atom.pieces(z):
                coefficient = size * (adjoints[slot].abs_lower() if floor else adjoints[slot])
                entries = _combination(vector, inner)
                if len(entries) == 1:
                    ((arm, entry),) = entries.items()
                    piece = coefficient * entry * entry
                    if not floor or piece > 0:
                        diagonal[arm] += piece.lower() if floor else piece
                elif entries:
                    outers.append(Outer(coefficient, list(entries), list(entries.values())))
        return Curvature(diagonal, outers)

    def steep(self) -> Array:
        arms = np.zeros(self.arms, dtype=bool)
        for atom, (first, *_) in self.atoms:
            if atom.steep and not first.constant and len(first.coefficients) == 1:
                ((slot, coefficient),) = first.coefficients.items()
                if slot < self.arms and coefficient > 0:
                    arms[slot] = True
        return arms

    def _forward(self, p: Array) -> tuple[list[Any], list[list[Any]]]:
        slots, arguments = list(p), []
        for atom, forms in self.atoms:
            arguments.append([form.at(slots) for form in forms])
            slots.append(atom.value(arguments[-1]))
        return slots, arguments

    def _adjoints(self, p: Array, arguments: list[list[Any]]) -> list[Any]:
        """The derivative of the result with respect to each slot."""
        zero = p.flat[0] * 0 if p.dtype != object else like(p, 0.0)
        adjoints = [zero] * (self.arms + len(self.atoms))
        for slot, coefficient in self.result.coefficients.items():
            adjoints[slot] = lifted(coefficient, zero)
        for position in reversed(range(len(self.atoms))):
            atom, forms = self.atoms[position]
            for form, partial in zip(forms, atom.partials(arguments[position]), strict=True):
                for slot, coefficient in form.coefficients.items():
                    adjoints[slot] = adjoints[slot] + adjoints[self.arms + position] * partial * _factor(
                        coefficient, zero
                    )
        return adjoints


def _factor(coefficient: Any, sample: Any) -> Any:
    return lifted(coefficient, sample) if isinstance(coefficient, Fraction) else coefficient


def _combination(weights: dict[int, Any], vectors: list[dict[int, Any]]) -> dict[int, Any]:
    result: dict[int, Any] = {}
    for position, weight in weights.items():
        for arm, entry in vectors[position].items():
            term = entry * _factor(weight, entry)
            result[arm] = result[arm] + term if arm in result else term
    return result
