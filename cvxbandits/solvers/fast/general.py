"""Choose the kernel for a step that has no closed form."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from cvxbandits.errors import BeyondDoublesError
from cvxbandits.limits import MAX_MATRIX_ARMS
from cvxbandits.problem.domains import Ball, Box, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CliqueTerm, TsallisShannon
from cvxbandits.solution import Solution
from cvxbandits.solvers.fast import dense, kinks, multiplier, polytope, simplex, squares
from cvxbandits.solvers.fast.arithmetic import TINY
from cvxbandits.solvers.fast.arms import ABSOLUTE, COMPLEMENT
from cvxbandits.solvers.fast.atoms import atoms_of, has_floors, no_kernel, steep
from cvxbandits.solvers.fast.equations import equations_of
from cvxbandits.solvers.fast.layout import CUSTOM, Layout, Part, lay_out, parts_of, stacked
from cvxbandits.validation import Array

TIGHT = 1e-12  # relative: bounds whose sum is this near the total may be the domain's only point
ROW_ERROR = 1e-12  # of a row's terms: a tenth of the accuracy that is promised
FAR = 1e6  # times a ball's radius: a bound that keeps the search finite, and that no answer reaches


class _WithSomeLogarithms(Solution):
    """A solution whose kernel left NaN for each ln p that p itself gives."""

    def __init__(self, p: Array, some: Array) -> None:
        self.p, self._some = p, some

    @cached_property
    def log_p(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(self.p, out=self._some, where=np.isnan(self._some))


def solve_general(step: Step) -> Solution:
    domain, shape = step.domain, step.losses.shape
    on_polytope = isinstance(domain, Polytope)
    if not (on_polytope or isinstance(domain, (Simplex, Box, Ball))):
        raise no_kernel(f"a {domain.name}")
    separable, matrices, cliques = parts_of(step)
    lower, upper = domain.bounds(step.arms)
    masked = step.losses.reshape(-1, step.arms) == np.inf if step.losses.max() == np.inf else None
    if masked is not None and (cliques or on_polytope or lower is upper or _tight(step, masked)):
        return _without_masked_arms(step)
    if lower is upper:  # a single point
        return Solution(np.broadcast_to(lower, shape).copy())

    layout = lay_out(step, separable, masked)
    q, radius = layout.q.tolist(), domain.radius if isinstance(domain, Ball) else np.inf
    p, log_p = np.empty(layout.losses.shape), np.empty(layout.losses.shape)
    p[:, 0] = np.nan  # marks a row as unsolved, for the kernels that take turns
    coupled, has_logarithms = matrices or cliques or isinstance(domain, Simplex), set(q) != {2} or bool(cliques)
    if CUSTOM in q or on_polytope:
        if matrices or cliques or radius < np.inf or (ABSOLUTE in q and _kinked(layout)):
            raise no_kernel("a custom term or a polytope beside a matrix, cliques, a ball or a kink of l1")
        atoms = atoms_of([part.term for part in separable], step.arms)
        if on_polytope:
            solved = _solve_on_polytope(domain, layout, atoms, p, log_p)
        elif isinstance(domain, Simplex) or has_floors(atoms, layout.lower.min(axis=0)):
            solved = _solve_separable(layout, atoms, p, log_p) or _stay(layout, p, log_p)
        else:
            raise no_kernel("a custom term on an arm without a floor")
    elif set(q) <= {2, ABSOLUTE} and not (coupled or layout.given_as_logarithm):
        terms = layout.losses, layout.q, layout.anchored, layout.weights, layout.previous
        solved, has_logarithms = squares.solve_rows(*terms, layout.lower, layout.upper, radius, p), False
    elif matrices or radius < np.inf or (COMPLEMENT in q and layout.lower.min() < 0):
        if cliques or any(1 < each != 2 for each in q):
            raise no_kernel("clique terms or Tsallis with q above 1 beside a matrix, a ball or negative entries")
        solved, has_logarithms = _solve_dense(step, layout, matrices, radius, p), False
    elif cliques:
        if not all(0 <= each <= 1 or each == 2 for each in q):
            raise no_kernel("clique terms beside l1, complement_shannon or Tsallis with q above 1")
        solved = _solve_cliques(step, layout, cliques, p, log_p)
    else:
        atoms = atoms_of([part.term for part in separable], step.arms)
        solved = not (ABSOLUTE in q and _kinked(layout)) and _solve_separable(layout, atoms, p, log_p)
        solved = solved or kinks.solve_rows(*layout, p, log_p)
    if not (solved and np.isfinite(p).all()):
        what = "a step beyond the range or precision of doubles, or whose minimiser is not unique"
        raise BeyondDoublesError(str(no_kernel(what)))
    return _WithSomeLogarithms(p.reshape(shape), log_p.reshape(shape)) if has_logarithms else Solution(p.reshape(shape))


def _kinked(layout: Layout) -> bool:
    """Whether an `L1` term may have more than one slope in the step."""
    return bool(layout.lower.min() < 0 or layout.anchored[layout.q == ABSOLUTE].any())


def _tight(step: Step, masked: Array) -> bool:
    """Whether the bounds of the arms that are not masked come near to fixing the point, in any row."""
    domain = step.domain
    if not isinstance(domain, Simplex) or domain.plain:
        return False
    lower, upper = (np.where(masked, 0.0, bound) for bound in (domain.lower, domain.upper))
    margin = TIGHT * (abs(domain.total) + np.abs(lower).sum(axis=1))
    return bool(np.any((lower.sum(axis=1) + margin >= domain.total) | (upper.sum(axis=1) - margin <= domain.total)))


def _without_masked_arms(step: Step) -> Solution:
    """Solve the rows one by one, each on the arms that it does not mask."""
    p, log_p = np.zeros(step.losses.shape), np.full(step.losses.shape, -np.inf)
    for index in np.ndindex(step.batch):
        kept = step.losses[index] < np.inf
        own = solve_general(step.row(index).of_arms(kept))
        p[index][kept], log_p[index][kept] = own.p, own.log_p
    return Solution(p, log_p)


def _terms(layout: Layout, atoms: Array) -> tuple[Any, ...]:
    """The objective, as the kernels for a table of atoms take it."""
    return layout.losses, atoms, layout.anchored, layout.weights, layout.previous, layout.given_as_logarithm


def _solve_separable(layout: Layout, atoms: Array, p: Array, log_p: Array) -> bool:
    arguments = *_terms(layout, atoms), layout.lower, layout.upper, layout.total
    return simplex.solve_rows(*arguments, None, p, log_p) or simplex.solve_rows(*arguments, True, p, log_p)


def _stay(layout: Layout, p: Array, log_p: Array) -> bool:
    """Solve the rows that are left, if each is a mirror step with equal losses from a point of the simplex.

    The answer is that point. A kernel cannot tell it from one whose zeros are lifted by less than its rounding.
    """
    if not layout.anchored.all() or layout.given_as_logarithm:
        return False
    left = np.isnan(p[:, 0])
    p[left], log_p[left] = layout.previous[left], np.nan
    within = ((layout.lower <= p) & (p <= layout.upper))[left].all()
    balanced = all(math.fsum([*row, -layout.total]) == 0 for row in p[left])
    return bool(within and balanced and not np.ptp(layout.losses[left], axis=1).any())


def _solve_on_polytope(domain: Any, layout: Layout, atoms: Array, p: Array, log_p: Array) -> bool:
    from cvxbandits.linear.presolve.dependence import largest_rows  # loads SciPy

    if not (steep(atoms, layout.weights) | (layout.upper == 0)).all():
        raise no_kernel("a polytope with an arm whose slope is finite at 0")

    def solve(reading: Polytope) -> bool:
        arguments = *equations_of(reading), *_terms(layout, atoms)
        return any(polytope.solve_rows(*arguments, precise, p, log_p) for precise in (None, True))

    if not solve(domain):
        return False
    for row in np.flatnonzero(_misses_a_row(domain, p)):
        other, p[row, 0] = domain.without(largest_rows(domain.system, p[row])), np.nan
        if not solve(other) or _misses_a_row(domain, p[row]):
            return False
    return True


def _misses_a_row(domain: Polytope, p: Array) -> Array:
    """For each point, whether it misses one of the rows that were left out by more than this engine's accuracy."""
    equal, at_most = domain.implied
    rows, totals = np.r_[domain.A_eq[equal], domain.A_ub[at_most]], np.r_[domain.b_eq[equal], domain.b_ub[at_most]]
    excess = p @ rows.T - totals
    excess[..., : len(equal)] = abs(excess[..., : len(equal)])
    return np.asarray((excess > ROW_ERROR * ((p + TINY) @ abs(rows.T) + abs(totals))).any(axis=-1))


def _solve_dense(step: Step, layout: Layout, parts: list[Part], radius: float, p: Array) -> bool:
    arms = step.arms
    if arms > MAX_MATRIX_ARMS:
        raise no_kernel(f"these terms on this domain with more than {MAX_MATRIX_ARMS:,} arms")
    flat = [part.term.matrix.reshape(*part.term.matrix.shape[:-2], -1) for part in parts]
    matrices = stacked(flat, step, arms * arms)
    matrices = matrices.reshape(*matrices.shape[:2], arms, arms)
    factors = stacked([part.term.weight for part in parts], step, 1)
    if radius < np.inf:
        layout = layout._replace(
            lower=np.maximum(layout.lower, -FAR * radius), upper=np.minimum(layout.upper, FAR * radius)
        )
    anchored = np.array([part.anchored for part in parts], dtype=bool)
    return dense.solve_rows(*layout, radius, matrices, factors, anchored, p)


def _solve_cliques(step: Step, layout: Layout, parts: list[Part], p: Array, log_p: Array) -> bool:
    if step.is_mirror and not (layout.anchored.all() and all(part.anchored for part in parts)):
        raise no_kernel("clique terms in a mirror step with fixed terms")
    if not isinstance(step.domain, Simplex) and (np.isinf(layout.upper).any() or np.isinf(layout.lower).any()):
        raise no_kernel("clique terms on a box without a bound")
    terms = [part.term for part in parts]
    order = terms[0].order
    by_arm = ("losses", "weights", "previous", "lower", "upper")
    layout = layout._replace(**{field: getattr(layout, field).take(order, axis=-1) for field in by_arm})
    arguments = *layout, terms[0].starts, _clique_table(terms, step, layout.weights)
    always_corrected = step.is_mirror or layout.q.size or not any(isinstance(term, TsallisShannon) for term in terms)
    solved = not always_corrected and multiplier.solve_rows(*arguments, None, p, log_p)
    solved = solved or multiplier.solve_rows(*arguments, True, p, log_p)
    p[:, order], log_p[:, order] = p.copy(), log_p.copy()
    return solved


def _clique_table(terms: list[CliqueTerm], step: Step, separable_weights: Array) -> Array:
    """The w, α and β of each clique term, as (rows, terms, 3)."""
    first = terms[0]
    for term in terms[1:]:
        same = term.cliques == first.cliques or set(map(frozenset, term.cliques)) == set(map(frozenset, first.cliques))
        if not same:
            raise no_kernel("clique terms on different partitions")
    entries: list[Any] = []
    for term in terms:
        entries += [term.weight, term.alpha, 0.0] if isinstance(term, TsallisShannon) else [0.0, 0.0, term.weight]
    table = stacked(entries, step, 1).reshape(-1, len(terms), 3)
    if separable_weights.size and not table[..., 0].any(axis=1).all():
        curved = separable_weights.any(axis=1)
        if curved.any() and not curved.all():
            raise no_kernel("a clique barrier that alone acts on some arms but not on all")
    return table
