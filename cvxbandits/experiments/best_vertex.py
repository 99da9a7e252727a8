"""The least of a linear loss on a polytope, in exact arithmetic.

The program is min c·x over x ≥ 0 with A x = b. HiGHS only suggests bases: it drops small entries, and takes small
differences of cost for ties. A basis B is accepted when x_B = B⁻¹b and the reduced costs c − AᵀB⁻ᵀc_B are exactly
nonnegative, which proves it best. Steps of the simplex method mend one that is not.
"""

from __future__ import annotations

import math
from functools import cached_property, lru_cache, partial

import numpy as np
from flint import fmpq_mat, fmpz_mat
from scipy.optimize import linprog
from scipy.sparse import csc_array

from cvxbandits.balls import rationals
from cvxbandits.errors import ProofError
from cvxbandits.experiments.independence import PRIME, independent_rows
from cvxbandits.problem.domains import Polytope
from cvxbandits.validation import Array

SUGGESTIONS = 4  # each settles about seven more digits of the costs
WIDEST_COST = 10**6  # in units of the most negative reduced cost; a wider range would blunt HiGHS
MOST_PIVOTS = 2000  # a suggestion usually needs none, and on a large polytope each takes a tenth of a second


def least_on(polytope: Polytope, totals: Array) -> Array:
    """For each row of summed losses, the loss of the best point, or NaN if the loss falls without end."""
    distinct, rows = np.unique(totals, axis=0, return_inverse=True)
    return np.array([polytope.meeting_every_row(partial(_best, losses)) for losses in distinct])[rows.ravel()]


def _best(losses: Array, polytope: Polytope) -> tuple[Array, float]:
    program = _program(polytope, len(losses))
    least = program.least(losses)
    return program.latest.point, least


class Program:
    """The polytope's standard form in whole numbers, without the variables that it holds at 0."""

    def __init__(self, polytope: Polytope, arms: int) -> None:
        form = polytope.standard_form(arms)
        live = np.flatnonzero(form.upper > 0)
        self.polytope, self.arms = polytope, live[live < arms]  # the slack variables follow these
        table = rationals(form.rows.table(len(form.lower))[:, [*live, -1]])
        whole = np.array([_matrix(row[None]).numer_denom()[0].entries() for row in table], dtype=object)
        whole = whole.reshape(table.shape)  # each row in whole numbers, on which python-flint is quickest
        residues = (whole[:, :-1] % PRIME).astype(np.int64)
        kept = independent_rows(residues)
        self.rows, self.totals, self._residues = whole[kept, :-1], whole[kept, -1], residues[kept]
        self.matrix = fmpz_mat(*self.rows.shape, self.rows.ravel().tolist())
        doubles = table[kept].astype(float)
        doubles /= abs(doubles[:, :-1]).max(axis=1, initial=0, keepdims=True)  # HiGHS should see rows of one size
        self._doubles = {"A_eq": csc_array(doubles[:, :-1]), "b_eq": doubles[:, -1]}
        self.latest = self._first_basis(np.arange(len(live)))  # the next loss often has the same best vertex

    def least(self, losses: Array) -> float:
        costs = rationals(np.pad(losses[self.arms], (0, self.rows.shape[1] - len(self.arms))))
        basis, reduced = self._suggested(costs)
        for _ in range(MOST_PIVOTS):
            if (basis.vertex < 0).any():
                basis = basis.dual_step(reduced)
            elif (reduced >= 0).all():
                self.latest = basis
                return float(costs[basis.columns] @ basis.vertex)
            elif (better := basis.primal_step(reduced)) is None:
                self.latest = basis
                return math.nan
            else:
                basis = better
            reduced = basis.reduced(costs)
        raise ProofError(f"the polytope's best point was not found in {MOST_PIVOTS:,} exact steps; rescale its rows")

    def _suggested(self, costs: Array) -> tuple[Basis, Array]:
        """A basis and its reduced costs. These rank the points as the costs do, without the part that all share."""
        basis = self.latest
        reduced = basis.reduced(costs)
        for _ in range(SUGGESTIONS):
            if (reduced >= 0).all() and (basis.vertex >= 0).all():
                break
            unit = -reduced.min(initial=0) or reduced.max(initial=0) or 1
            found = linprog(np.minimum(reduced / unit, WIDEST_COST).astype(float), **self._doubles)
            if not found.success:
                break
            basis = self._first_basis(np.lexsort([abs(found.lower.marginals), -found.x]))
            reduced = basis.reduced(costs)
        return basis, reduced

    def _first_basis(self, order: Array) -> Basis:
        """The first independent columns in this order."""
        return Basis(self, np.sort(order[independent_rows(self._residues.T[order])]))


_program = lru_cache(maxsize=8)(Program)


class Basis:
    """As many independent `columns` as there are rows, in rising order. Steps take the first choice, as Bland does."""

    def __init__(self, program: Program, columns: Array) -> None:
        self.program, self.columns = program, columns
        self._square = fmpz_mat(program.rows[:, columns].tolist())
        self.vertex = self._in_basis(program.totals)

    def reduced(self, costs: Array) -> Array:
        return costs - self._sum_of_rows(costs[self.columns])

    def primal_step(self, reduced: Array) -> Basis | None:
        """Along an edge on which the cost falls, to its end. None if it has no end."""
        entering = int((reduced < 0).argmax())
        falls = self._in_basis(self.program.rows[:, entering])
        ends = np.flatnonzero(falls > 0)
        return self._swapped(ends[(self.vertex[ends] / falls[ends]).argmin()], entering) if len(ends) else None

    def dual_step(self, reduced: Array) -> Basis:
        """Trade a negative variable for the one that lifts it most cheaply. One does, if there is a point."""
        leaving = int((self.vertex < 0).argmax())
        lifts = -self._sum_of_rows(rationals(np.eye(len(self.columns))[leaving]))
        able = np.flatnonzero(lifts > 0)
        return self._swapped(leaving, able[(np.maximum(reduced[able], 0) / lifts[able]).argmin()])

    @cached_property
    def point(self) -> Array:
        """The vertex's arms, in doubles."""
        arms = self.program.arms
        p, among_arms = np.zeros(self.program.polytope.arms), self.columns < len(arms)
        p[arms[self.columns[among_arms]]] = self.vertex[among_arms].astype(float)
        return p

    def _swapped(self, position: int, entering: int) -> Basis:
        return Basis(self.program, np.sort(np.append(np.delete(self.columns, position), entering)))

    def _in_basis(self, column: Array) -> Array:
        return np.array(_solved(self._square, column).entries(), dtype=object)

    def _sum_of_rows(self, on_basis: Array) -> Array:
        """The weighted sum of the rows that has these entries in the basis's columns."""
        weights, unit = _solved(self._square.transpose(), on_basis).numer_denom()
        return np.array((fmpq_mat(weights.transpose() * self.program.matrix) / unit).entries(), dtype=object)


def _solved(square: fmpz_mat, column: Array) -> fmpq_mat:
    whole, unit = _matrix(column[:, None]).numer_denom()
    return square.solve(whole) / unit


def _matrix(entries: Array) -> fmpq_mat:
    return fmpq_mat(*entries.shape, entries.ravel().tolist())
