"""Functions of a vector as layers of atoms with affine arguments, and their derivatives by the chain rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cvxbandits.balls import least_sizes, lower_ends
from cvxbandits.linear.forms import CONSTANT, Forms
from cvxbandits.problem.tape.atoms import Atom, Pieces
from cvxbandits.problem.terms.base import Curvature, Outer, like
from cvxbandits.validation import Array


class Layer(NamedTuple):
    """An atom that is applied many times. Application n puts its result in `slots[n]`.

    `arguments` has the forms of the first application, then those of the second, and so on.
    """

    atom: Atom
    arguments: Forms
    slots: Array

    @property
    def places(self) -> Array:
        """The number of the form of each argument (first axis) of each application (second axis)."""
        return np.arange(self.arguments.count).reshape(len(self.slots), -1).T


class Tape:
    """Functions of a vector, as layers of atoms. The `outputs` are affine forms in slots.

    The first `size` slots are the variables, and layers fill the others. The functions' domain is where none of the
    `margins` is negative. A margin is an argument that its atom restricts, such as that of a logarithm. The formulas do
    not test them.
    """

    def __init__(self, size: int, layers: list[Layer], outputs: Forms, margins: Forms) -> None:
        self.size, self.layers, self.outputs, self.margins = size, layers, outputs, margins
        self.slots = max([size, *(int(layer.slots.max(initial=0)) + 1 for layer in layers)])

    def at(self, x: Array) -> Evaluation:
        return Evaluation(self, x)

    def is_curved(self, forms: Forms) -> Array:
        """For each form, whether it holds the result of an atom."""
        return np.bincount(forms.rows[forms.columns >= self.size], minlength=forms.count) > 0

    def rewritten(self, size: int, layers: list[Layer], rewrite: Callable[[Forms], Forms]) -> Tape:
        """The tape with these layers, and with all its forms rewritten."""
        layers = [layer._replace(arguments=rewrite(layer.arguments)) for layer in layers]
        return Tape(size, layers, rewrite(self.outputs), rewrite(self.margins))

    def merged(self) -> Tape:
        """The same tape with as few layers as can be. A sum that was written as a loop has one for each term."""
        depths = np.zeros(self.slots + 1, dtype=int)
        alike: dict[tuple[int, Hashable], list[Layer]] = defaultdict(list)
        for layer in self.layers:
            depths[layer.slots] = depth = depths[layer.arguments.columns].max(initial=0) + 1
            alike[depth, (layer.atom.key, len(layer.places))].append(layer)
        layers = []
        for _, group in sorted(alike.items(), key=lambda item: item[0][0]):
            atoms, arguments, slots = zip(*group, strict=True)
            layers.append(Layer(atoms[0], Forms.stacked(arguments), np.concatenate(slots)))
        return Tape(self.size, layers, self.outputs, self.margins)

    @cached_property
    def steep(self) -> Array:
        """The variables in which an atom's derivative grows without bound as they fall to 0."""
        steep = np.full(self.slots + 1, False)
        for layer in self.layers:
            if layer.atom.steep:
                first = layer.arguments[layer.places[0]]
                steep[first.columns[first.is_alone & (first.entries > 0)]] = True
        return steep[: self.size]

    @cached_property
    def is_nested(self) -> bool:
        return any(self.is_curved(layer.arguments).any() for layer in self.layers)


class Evaluation:
    """The tape at a point of doubles, balls or exact symbols. Values and gradients also take a batch of points.

    Derivatives are those of the sum of the outputs with some `weights`.
    """

    def __init__(self, tape: Tape, x: Array) -> None:
        self.tape, self.x = tape, x

    @cached_property
    def slots(self) -> Array:
        slots = self._filled(self.x)
        for layer in self.tape.layers:
            slots[..., layer.slots] = layer.atom.value(_arguments(layer, slots))
        return slots

    @cached_property
    def arguments(self) -> list[Array]:
        slots = self.slots if self.tape.is_nested else self.x
        return [_arguments(layer, slots) for layer in self.tape.layers]

    @cached_property
    def partials(self) -> list[Array]:
        """For each layer, the derivative in each argument, in the order of their forms."""
        pairs = zip(self.tape.layers, self.arguments, strict=True)
        return [_last_first(layer.atom.partials(z), -1).reshape(*self.x.shape[:-1], -1) for layer, z in pairs]

    def values(self, forms: Forms) -> Array:
        return forms.at(self.slots)

    def outside(self) -> Array:
        """The variables that take part in a margin which is not known to be 0 or more. In a curved one, all do."""
        margins, outside = self.tape.margins, np.full((*self.x.shape[:-1], self.tape.slots + 1), False)
        is_curved = self.tape.is_curved(margins)
        failed = ~(margins.at(self.slots if is_curved.any() else self.x) >= like(self.x, 0.0))
        np.logical_or.at(outside.T, margins.columns, failed[..., margins.rows].T)
        return outside[..., : self.tape.size] | failed[..., is_curved].any(axis=-1, keepdims=True)

    def gradient(self, weights: Array) -> Array:
        return self._adjoints(weights)[..., : self.tape.size]

    def jacobian(self, forms: Forms) -> Forms:
        """The gradient of each form, as a linear form in the variables."""
        linear = forms.linear.like(self.x)
        return linear @ self._slopes if self.tape.is_curved(forms).any() else linear

    def curvature(self, weights: Array, floor: bool = False) -> Curvature:
        """The Hessian, or with `floor` a lower bound on it over balls.

        It is the sum, over the atoms, of the outputs' sensitivity to the atom times the atom's own Hessian. By cvxpy's
        rules each summand is positive semidefinite. So a lower bound may take them one by one, and may leave out any.
        """
        zero = like(self.x, 0.0)
        adjoints = (
            self._adjoints(weights) if self.tape.is_nested else self.tape.outputs.gradient(weights, self.tape.slots)
        )
        diagonal, outers = np.full(self.tape.size, zero), []
        for layer, z in zip(self.tape.layers, self.arguments, strict=True):
            sensitivities, inner = adjoints[layer.slots], self.jacobian(layer.arguments)
            for pieces in layer.atom.floor(z) if floor else layer.atom.hessian(z):
                sizes = pieces.sizes * (least_sizes(sensitivities) if floor else sensitivities)
                is_kept = sizes > zero if floor else ~((sensitivities == zero) | (sizes == zero))
                sizes, directions = _directions(layer, pieces._replace(sizes=sizes), is_kept, inner)
                alone = directions.is_alone
                single = directions.where(alone)
                parts = sizes[single.rows] * single.entries * single.entries
                np.add.at(diagonal, single.columns, np.where(parts > zero, lower_ends(parts), zero) if floor else parts)
                if not alone.all():
                    vectors = zip(sizes, directions.where(~alone).dicts(), strict=True)
                    outers += [Outer(size, list(vector), list(vector.values())) for size, vector in vectors if vector]
        return Curvature(diagonal, outers)

    def _filled(self, x: Array) -> Array:
        others = np.full((*x.shape[:-1], self.tape.slots - self.tape.size), like(x, 0.0))
        return np.concatenate([x, others], axis=-1)

    def _adjoints(self, weights: Array) -> Array:
        """The derivative in each slot. An atom that counts for exactly nothing adds nothing, even without a slope."""
        zero, slots = like(self.x, 0.0), self.tape.slots
        adjoints = self.tape.outputs.gradient(weights, slots) + np.full((*self.x.shape[:-1], 1), zero)
        for layer, partials in zip(self.tape.layers[::-1], self.partials[::-1], strict=True):
            outer = adjoints[..., np.repeat(layer.slots, len(layer.places))]
            layer.arguments.add_gradient(np.where(outer == zero, zero, outer * partials), adjoints)
        return adjoints

    @cached_property
    def _slopes(self) -> Forms:
        """The gradient of each slot."""
        variables = np.arange(self.tape.size)
        slopes = Forms(self.tape.slots, variables, variables, np.full(self.tape.size, like(self.x, 1.0)))
        for layer, partials in zip(self.tape.layers, self.partials, strict=True):
            slots = np.repeat(layer.slots, len(layer.places))
            chain = Forms.summed(self.tape.slots, slots, np.arange(len(slots)), partials)
            slopes = slopes + chain @ (layer.arguments.linear.like(self.x) @ slopes)
        return slopes


def _arguments(layer: Layer, slots: Array) -> Array:
    values = layer.arguments.at(slots)
    return _last_first(values.reshape(*values.shape[:-1], len(layer.slots), -1), 1)


def _last_first(array: Array, turns: int) -> Array:
    """The array with its last axis put first (1), or with that undone (−1). `np.moveaxis` is several times slower."""
    return array.transpose([(axis - turns) % array.ndim for axis in range(array.ndim)])


def _directions(layer: Layer, pieces: Pieces, is_kept: Array, inner: Forms) -> tuple[Array, Forms]:
    """The size of each piece that is kept, and its direction in the variables. `inner` is the Jacobian."""
    sizes = pieces.sizes
    if pieces.places is None:
        return sizes.T.ravel(), inner if is_kept.all() else inner.where(is_kept.T.ravel()[inner.rows])
    places, entries, _ = np.broadcast_arrays(pieces.places, pieces.entries, sizes[:, None])
    piece, application = np.nonzero(is_kept)
    forms = layer.places[places[piece, :, application], application[:, None]]
    rows = np.repeat(np.arange(len(piece)), forms.shape[1])
    in_arguments = Forms(len(piece), rows, forms.ravel(), entries[piece, :, application].ravel())
    return sizes[piece, application], in_arguments @ inner


def renumbering(numbers: Array) -> Callable[[Forms], Forms]:
    """The function that gives slot j the number `numbers[j]` in any forms."""
    numbers = np.append(numbers, CONSTANT)
    return lambda forms: Forms(forms.count, forms.rows, numbers[forms.columns], forms.entries)
