"""Affine forms as a sparse matrix, for numbers of any kind. SciPy's matrices cannot hold fractions or balls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.validation import Array

if TYPE_CHECKING:
    from scipy import sparse

CONSTANT = -1  # the column of a form's constant term


class Forms:
    """`count` affine forms. Form `rows[k]` has the coefficient `entries[k]` for the variable `columns[k]`.

    The entries are in the order of their rows, and no place stands twice. None of the arrays is ever modified.
    """

    def __init__(self, count: int, rows: Array, columns: Array, entries: Array) -> None:
        self.count, self.rows, self.columns, self.entries = count, rows, columns, entries

    @staticmethod
    def summed(count: int, rows: Array, columns: Array, entries: Array) -> Forms:
        """The forms with these entries, in any order. Those in one place are added up."""
        places = rows * (columns.max(initial=0) + 2) + columns
        order = np.argsort(places, kind="stable")
        first = np.flatnonzero(np.diff(places[order], prepend=-2))
        sums = entries[order] if len(first) == len(order) else np.add.reduceat(entries[order], first)
        return Forms(count, rows[order[first]], columns[order[first]], sums)

    @staticmethod
    def zeros(count: int) -> Forms:
        return Forms(count, np.empty(0, dtype=int), np.empty(0, dtype=int), np.empty(0, dtype=object))

    @staticmethod
    def single(columns: Any, entries: Array) -> Forms:
        """One form for each entry, which is its only one."""
        return Forms(len(entries), np.arange(len(entries)), np.full(len(entries), columns), entries)

    @staticmethod
    def from_table(table: Array) -> Forms:
        """The forms a·x − b of a table [A | b]."""
        rows, columns = np.nonzero(table)
        is_total = columns == table.shape[1] - 1
        entries = table[rows, columns]
        return Forms(len(table), rows, np.where(is_total, CONSTANT, columns), np.where(is_total, -entries, entries))

    @staticmethod
    def stacked(parts: Sequence[Forms]) -> Forms:
        firsts = np.cumsum([0, *(part.count for part in parts)])
        rows = np.concatenate([part.rows + first for part, first in zip(parts, firsts, strict=False)])
        columns, entries = np.concatenate([p.columns for p in parts]), np.concatenate([p.entries for p in parts])
        return Forms(int(firsts[-1]), rows, columns, entries)

    @cached_property
    def starts(self) -> Array:
        """Where each form's entries begin, and where the last form's end."""
        return np.searchsorted(self.rows, np.arange(self.count + 1))

    @cached_property
    def is_alone(self) -> Array:
        """For each entry, whether its form has no other."""
        return np.diff(self.starts)[self.rows] == 1

    @cached_property
    def linear(self) -> Forms:
        """The forms without their constants."""
        return self.where(self.columns != CONSTANT)

    @property
    def constants(self) -> Array:
        """Each form's constant."""
        given, values = self.where(self.columns == CONSTANT), np.full(self.count, _kind(self.entries)(0))
        values[given.rows] = given.entries
        return values

    def of(self, variables: Array) -> Forms:
        """The forms with only their entries for these variables."""
        return self.where(np.isin(self.columns, variables))

    def where(self, kept: Array) -> Forms:
        """The forms with only the entries that are marked."""
        if kept.all():
            return self
        return Forms(self.count, self.rows[kept], self.columns[kept], self.entries[kept])

    def without_zeros(self) -> Forms:
        """The forms without their entries of 0. The entries must be exact numbers."""
        return self.where(self.entries.astype(bool))

    def with_entries(self, entries: Array) -> Forms:
        return Forms(self.count, self.rows, self.columns, entries)

    def map(self, convert: Callable[[Array], Array]) -> Forms:
        return self.with_entries(convert(self.entries))

    def __getitem__(self, chosen: Array) -> Forms:
        """The forms with these numbers, which may repeat."""
        lengths = self.starts[chosen + 1] - self.starts[chosen]
        rows = np.repeat(np.arange(len(chosen)), lengths)
        places = np.arange(len(rows)) + (self.starts[chosen] - np.cumsum(lengths) + lengths)[rows]
        return Forms(len(chosen), rows, self.columns[places], self.entries[places])

    def __add__(self, other: Forms) -> Forms:
        pairs = (self.rows, other.rows), (self.columns, other.columns), (self.entries, other.entries)
        return Forms.summed(self.count, *map(np.concatenate, pairs))

    def __neg__(self) -> Forms:
        return self.with_entries(-self.entries)

    def __matmul__(self, inner: Forms) -> Forms:
        """The forms with form j of `inner` in place of variable j. They may have no constants themselves."""
        parts = inner[self.columns]
        return Forms.summed(self.count, self.rows[parts.rows], parts.columns, parts.entries * self.entries[parts.rows])

    def substituted(self, inner: Forms) -> Forms:
        """The forms with form j of `inner` in place of variable j. Unlike with `@`, they may have constants."""
        return self.linear @ inner + self.where(self.columns == CONSTANT)

    def transposed(self, size: int) -> Forms:
        """For each of `size` variables, its coefficients by form. The forms may have no constants."""
        return Forms.summed(size, self.columns, self.rows, self.entries)

    def like(self, x: Array) -> Forms:
        """The forms with entries that can multiply x. Fractions can multiply any number but a double."""
        return self if x.dtype == object or self.entries.dtype != object else self._in_doubles

    @cached_property
    def _in_doubles(self) -> Forms:
        return self.map(lambda entries: entries.astype(float))

    def at(self, x: Array) -> Array:
        """The value of each form, at a point or at each of a batch."""
        kind, batch = _kind(x), x.shape[:-1]
        terms = np.concatenate([x, np.full((*batch, 1), kind(1))], axis=-1)[..., self.columns] * self.like(x).entries
        values = np.full((*batch, self.count), kind(0))
        np.add.at(values.T, self.rows, terms.T)
        return values

    def gradient(self, weights: Array, size: int) -> Array:
        """The coefficients of `size` variables in the weighted sum of the forms."""
        return self.add_gradient(weights, np.full(size, _kind(weights)(0)))

    def add_gradient(self, weights: Array, total: Array) -> Array:
        """Add the coefficients of the weighted sum of the forms to `total`, in place, and return it."""
        linear = self.linear.like(total)
        np.add.at(total.T, linear.columns, (weights[..., linear.rows] * linear.entries).T)
        return total

    def dicts(self) -> list[dict[int, Any]]:
        """Each form's entries by column."""
        pairs, starts = list(zip(self.columns.tolist(), self.entries.tolist(), strict=True)), self.starts.tolist()
        return [dict(pairs[starts[row] : starts[row + 1]]) for row in range(self.count)]

    def table(self, size: int) -> Array:
        """The dense table [A | b] of the forms a·x − b in `size` variables."""
        table = np.full((self.count, size + 1), _kind(self.entries)(0))
        table[self.rows, self.columns] = np.where(self.columns == CONSTANT, -self.entries, self.entries)
        return table

    def matrix(self, size: int) -> sparse.csr_array:
        """The coefficients of `size` variables, in doubles."""
        from scipy import sparse

        linear = self.linear
        return sparse.csr_array((linear.entries.astype(float), linear.columns, linear.starts), (self.count, size))


def _kind(numbers: Array) -> Any:
    """The type of the numbers in an array."""
    return type(numbers.flat[0]) if numbers.dtype == object and numbers.size else float
