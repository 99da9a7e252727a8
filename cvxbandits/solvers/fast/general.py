"""Lay a step out as arrays, and choose the kernel for it."""

import math
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import BeyondDoublesError
from cvxbandits.limits import MAX_MATRIX_ARMS
from cvxbandits.problem.domains import Ball, Box, Polytope, Simplex
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import (
    L1,
    CliqueTerm,
    ComplementShannon,
    CustomRegularizer,
    Quadratic,
    Separable,
    Term,
    TsallisShannon,
)
from cvxbandits.solvers.fast import dense, kinks, multiplier, polytope, simplex, squares
from cvxbandits.solvers.fast.arms import ABSOLUTE, COMPLEMENT
from cvxbandits.solvers.fast.atoms import atoms_of, has_floors, no_kernel, steep
from cvxbandits.solvers.fast.equations import equations_of
from cvxbandits.validation import Array

TIGHT = 1e-12  # relative: bounds whose sum is this near the total may be the domain's only point
FAR = 1e6  # times a ball's radius: a bound that keeps the search finite, and that no answer reaches
CUSTOM = -3.0  # stands for the q of a custom term
NOT_POWERS: dict[type, float] = {L1: ABSOLUTE, ComplementShannon: COMPLEMENT, CustomRegularizer: CUSTOM}


class Layout(NamedTuple):
    """A batch of steps. The first axis of each array is the row, and has length 1 where all rows share it."""

    losses: Array
    q: Array  # (terms,): the powers first, and then COMPLEMENT or ABSOLUTE
    anchored: Array  # (terms,): whether the term is a divergence from the previous point
    weights: Array  # (rows, terms, arms)
    previous: Array  # no rows for FTRL
    given_as_logarithm: bool  # whether `previous` holds the logarithms of the point
    lower: Array
    upper: Array
    total: float  # NaN off the simplex


def solve_general(step: Step) -> tuple[Array, Array | None]:
    """p, and ln p unless that is just the logarithm of p."""
    domain, shape = step.domain, step.losses.shape
    if not isinstance(domain, Simplex | Box | Ball | Polytope):
        raise no_kernel(f"a {domain.name}")
    separable, matrices, grouped = _sorted_terms(step)
    lower, upper = domain.bounds(step.arms)
    masked = step.losses.reshape(-1, step.arms) == np.inf if step.losses.max() == np.inf else None
    if masked is not None and (grouped or isinstance(domain, Polytope) or _tight(step, masked)):
        return _without_masked_arms(step)
    if lower is upper:  # a single point
        return np.broadcast_to(lower, shape).copy(), None

    layout = _lay_out(step, separable, lower, upper, masked)
    q, radius = layout.q.tolist(), domain.radius if isinstance(domain, Ball) else np.inf
    p, log_p = np.empty(layout.losses.shape), np.empty(layout.losses.shape)
    p[:, 0] = np.nan  # marks a row as unsolved, for the kernels that take turns
    coupled, logarithms = matrices or grouped or isinstance(domain, Simplex), set(q) != {2} or bool(grouped)
    if CUSTOM in q or isinstance(domain, Polytope):
        if matrices or grouped or radius < np.inf or _kinked(layout):
            raise no_kernel("a custom term or a polytope beside a matrix, cliques, a ball or a kink of l1")
        solve = _solve_on_polytope if isinstance(domain, Polytope) else _solve_custom
        solved = solve(step, layout, _atoms(step, separable), p, log_p)
    elif set(q) <= {2, ABSOLUTE} and not (coupled or layout.given_as_logarithm):
        solved, logarithms = squares.solve_rows(*layout[:5], layout.lower, layout.upper, radius, p), False
    elif matrices or radius < np.inf or (COMPLEMENT in q and layout.lower.min() < 0):
        if grouped or any(1 < each != 2 for each in q):
            raise no_kernel("clique terms or Tsallis with q above 1 beside a matrix, a ball or negative entries")
        solved, logarithms = _solve_dense(step, layout, matrices, radius, p), False
    elif grouped:
        if not all(0 <= each <= 1 or each == 2 for each in q):
            raise no_kernel("clique terms beside l1, complement_shannon or Tsallis with q above 1")
        solved = _solve_cliques(step, layout, grouped, p, log_p)
    else:
        atoms = _atoms(step, separable)
        solved = not _kinked(layout) and simplex.solve_rows(layout.losses, atoms, *layout[2:], None, p, log_p)
        solved = solved or kinks.solve_rows(*layout, p, log_p)
    if not (solved and np.isfinite(p).all()):
        what = "a step beyond the range or precision of doubles, or whose minimiser is not unique"
        raise BeyondDoublesError(str(no_kernel(what)))
    if not logarithms:
        return p.reshape(shape), None
    if (missing := np.isnan(log_p)).any():
        log_p[missing] = np.log(p[missing])
    return p.reshape(shape), log_p.reshape(shape)


def _atoms(step: Step, terms: list[Any]) -> Array:
    return atoms_of([term for term, _ in terms], step.arms)


def _kinked(layout: Layout) -> bool:
    """Whether an `L1` term may have more than one slope in the step."""
    absolute = layout.q == ABSOLUTE
    return ABSOLUTE in layout.q.tolist() and bool(layout.lower.min() < 0 or layout.anchored[absolute].any())


def _solve_custom(step: Step, layout: Layout, atoms: Array, p: Array, log_p: Array) -> bool:
    if layout.lower.min() == -np.inf and not has_floors(atoms, layout.lower.min(axis=0)):
        raise no_kernel("a custom term on an arm without a floor")
    arguments = layout.losses, atoms, *layout[2:]
    if simplex.solve_rows(*arguments, None, p, log_p):
        return True
    rounded_edges = atoms["edge_low"][atoms["restricts"] > 0].any()  # such a bound is held only as a double
    return not rounded_edges and simplex.solve_rows(*arguments, True, p, log_p)


def _solve_on_polytope(step: Step, layout: Layout, atoms: Array, p: Array, log_p: Array) -> bool:
    if not (steep(atoms, layout.weights) | (layout.upper == 0)).all():
        raise no_kernel("a polytope with an arm whose slope is finite at 0")

    def solve(domain: Any) -> bool:
        arguments = *equations_of(domain), layout.losses, atoms, *layout[2:6]
        return any(polytope.solve_rows(*arguments, precise, p, log_p) for precise in (None, True))

    if not solve(step.domain):
        return False
    for row in range(len(p)):  # where rounding leaves a choice of equations, the small entries decide it
        if (domain := step.domain.read_for(p[row])) is not step.domain:
            p[row, 0] = np.nan
            if not solve(domain):
                return False
    return True


def _sorted_terms(step: Step) -> tuple[list[Any], list[Any], list[Any]]:
    """The separable, matrix and clique terms that have any weight, each paired with whether it is anchored."""
    powers: list[tuple[Term, bool]] = []
    others, matrices, grouped = powers.copy(), powers.copy(), powers.copy()
    for part, anchored in ((step.regularizer, step.is_mirror), (step.fixed, False)):
        for term in () if part is None else part.terms:
            if not (term.weight if type(term.weight) is float else term.weight.any()):
                continue
            if isinstance(term, Separable):
                powers.append((term, anchored))
            elif isinstance(term, CliqueTerm):
                grouped.append((term, anchored))
            elif type(term) in NOT_POWERS:
                others.append((term, anchored))
            elif isinstance(term, Quadratic):
                matrices.append((term, anchored))
            else:
                raise no_kernel(f"a {term.name} regularizer")
    return powers + others, matrices, grouped


def _tight(step: Step, masked: Array) -> bool:
    """Whether the bounds of the arms that are not masked come near to fixing the point, in any row."""
    domain = step.domain
    if not isinstance(domain, Simplex) or domain.plain:
        return False
    lower, upper = (np.where(masked, 0.0, bound) for bound in (domain.lower, domain.upper))
    margin = TIGHT * (abs(domain.total) + np.abs(lower).sum(axis=1))
    return bool(np.any((lower.sum(axis=1) + margin >= domain.total) | (upper.sum(axis=1) - margin <= domain.total)))


def _without_masked_arms(step: Step) -> tuple[Array, Array]:
    """Solve the rows one by one, each on the arms that it does not mask."""
    p, log_p = np.zeros(step.losses.shape), np.full(step.losses.shape, -np.inf)
    for index in np.ndindex(step.batch):
        kept = step.losses[index] < np.inf
        own, logarithms = solve_general(step.row(index).of_arms(kept))
        p[index][kept], log_p[index][kept] = own, np.log(own) if logarithms is None else logarithms
    return p, log_p


def _lay_out(step: Step, terms: list[Any], floors: Array, caps: Array, masked: Array | None) -> Layout:
    """The bounds are cut down to where the terms are finite, and hold each masked arm at 0."""
    domain, arms, total = step.domain, step.arms, np.nan
    q = [term.q if isinstance(term, Separable) else NOT_POWERS[type(term)] for term, _ in terms]
    weights = _stacked([term.weight for term, _ in terms], step, arms)
    lower, upper = floors[None], caps[None]
    if isinstance(domain, Simplex):
        total = domain.total
        upper = np.minimum(upper, lower + 2 * (abs(total) + np.abs(lower).sum()))  # finite, and never reached
    else:
        for t, (term, _) in enumerate(terms):
            if not term.signed(arms) and floors.min() < 0:
                lower = np.where(weights[:, t] > 0, np.maximum(lower, 0.0), lower)
    point = step.log_previous if step.previous is None else step.previous
    losses, previous = _rows(step.losses), np.empty((0, arms)) if point is None else _rows(point)
    if masked is not None:
        losses, lower, upper = (np.where(masked, 0.0, values) for values in (losses, lower, upper))
        weights = np.where(masked[:, None], np.array(q)[:, None] >= 0, weights)  # so no custom edge binds it
        if point is not None:
            previous = np.where(masked, 0.0 if step.log_previous is None else -np.inf, previous)
    if COMPLEMENT in q:
        upper = np.where(weights[:, np.equal(q, COMPLEMENT)].any(axis=1), np.minimum(upper, 1.0), upper)
        full = np.where(upper % 1, np.nan, upper).sum(axis=1, keepdims=True) == total  # only ones make up the total
        lower = np.where(full, upper, lower)
    anchored = np.array([flag for _, flag in terms], dtype=bool)
    return Layout(losses, np.array(q), anchored, weights, previous, step.log_previous is not None, lower, upper, total)


def _rows(values: Array) -> Array:
    return np.ascontiguousarray(values.reshape(-1, values.shape[-1]))


def _solve_dense(step: Step, layout: Layout, terms: list[Any], radius: float, p: Array) -> bool:
    arms = step.arms
    if arms > MAX_MATRIX_ARMS:
        raise no_kernel(f"these terms on this domain with more than {MAX_MATRIX_ARMS:,} arms")
    flat = [term.matrix.reshape(*term.matrix.shape[:-2], -1) for term, _ in terms]
    matrices = _stacked(flat, step, arms * arms)
    matrices = matrices.reshape(*matrices.shape[:2], arms, arms)
    factors = _stacked([term.weight for term, _ in terms], step, 1)
    if radius < np.inf:
        layout = layout._replace(
            lower=np.maximum(layout.lower, -FAR * radius), upper=np.minimum(layout.upper, FAR * radius)
        )
    return dense.solve_rows(*layout, radius, matrices, factors, np.array([flag for _, flag in terms], dtype=bool), p)


def _solve_cliques(step: Step, layout: Layout, grouped: list[Any], p: Array, log_p: Array) -> bool:
    if step.is_mirror and not (layout.anchored.all() and all(flag for _, flag in grouped)):
        raise no_kernel("clique terms in a mirror step with fixed terms")
    if np.isinf(layout.upper).any() or np.isinf(layout.lower).any():
        raise no_kernel("clique terms on a box without a bound")
    terms = [term for term, _ in grouped]
    order = terms[0].order
    by_arm = ("losses", "weights", "previous", "lower", "upper")
    layout = layout._replace(**{field: getattr(layout, field).take(order, axis=-1) for field in by_arm})
    arguments = *layout, terms[0].starts, _clique_table(terms, step, layout.weights)
    always_corrected = step.is_mirror or layout.q.size or not any(isinstance(term, TsallisShannon) for term in terms)
    solved = not always_corrected and multiplier.solve_rows(*arguments, None, p, log_p)
    solved = solved or multiplier.solve_rows(*arguments, True, p, log_p)
    p[:, order], log_p[:, order] = p.copy(), log_p.copy()
    return solved


def _stacked(weights: list[Any], step: Step, width: int) -> Array:
    """The weights as (rows, terms, width), with a single row when they are the same for all."""
    batch = step.batch if any(type(weight) is not float and weight.ndim > 1 for weight in weights) else (1,)
    stacked = np.empty((*batch, len(weights), width))
    for position, weight in enumerate(weights):
        stacked[..., position, :] = weight
    return stacked.reshape(math.prod(batch), len(weights), width)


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
    table = _stacked(entries, step, 1).reshape(-1, len(terms), 3)
    if separable_weights.size and not table[..., 0].any(axis=1).all():
        curved = separable_weights.any(axis=1)
        if curved.any() and not curved.all():
            raise no_kernel("a clique barrier that alone acts on some arms but not on all")
    return table
