"""Correct a clique step by Newton's method, on residuals in double-double.

The arms of a clique share a price that can be far larger than what separates them, so a root-find in doubles knows
the clique's mass better than its small arms. And where a bound is only just active, it can hold the wrong arm there.
From its answer, a primal active-set method needs only a few steps. The steps themselves are found in doubles.

An arm's gradient is kept in two parts, its own and its clique's, so that the second never swamps the first.
"""

import math
from typing import NamedTuple

import numpy as np

from cvxbandits.solvers.fast.arithmetic import TINY, allocating_kernel
from cvxbandits.solvers.fast.arms import Arms
from cvxbandits.solvers.fast.cliques import ALPHA, BETA, LOG_TINY, WEIGHT, Cliques
from cvxbandits.solvers.fast.double_double import Wide, exp, log, shortfall, sqrt, wide
from cvxbandits.validation import Array

FREE, AT_LOWER, AT_UPPER, FIXED = 0, 1, -1, 2  # an arm on a bound may leave it in the direction of its label
SETTLED = 1e-13  # relative to p: a hundredth of the error that the engine allows itself
PROGRESS = 1e-6  # a step that is not this much shorter than the last one is rounding
MOST_SETTLED_STEPS = 25  # at 15 digits each they span all the doubles, so only rounding can still be freeing arms
MOST_STEPS = 100  # besides a few per arm for reaching bounds; two or three are the rule
MOST_SHRINKAGE = 0.9  # the share of an arm or a clique that one step may take, where the gradient is infinite at 0
FLAT = 1e-20  # times the barrier's curvature: given to an arm that has none, and too little to shorten a step


class Row(NamedTuple):
    """One row of a step, as the caller gave it: no number here has been rounded."""

    losses: Array
    q: Array  # (terms,), for the separable terms
    clique_terms: Array  # (terms, 3): w, α and β
    previous: Array  # empty for FTRL
    given_as_logarithm: bool  # whether `previous` holds the logarithms of the point


class Model(NamedTuple):
    """The gradient and Hessian at p. In a clique of mass s, with y = p/s, the Hessian times s is

    δ_ij/inverse_curvature_i − (v_i + v_j)/2,  v = (ln y + 1 − (α − 3H)/4)·w/√s − β/s.
    """

    own: list[Wide]
    shared: list[Wide]
    mass: Array
    inverse_curvature: Array
    v_own: Array
    v_shared: Array


@allocating_kernel
def correct(arms: Arms, cliques: Cliques, row: Row, total: float) -> bool:
    """Move `arms.p` to the minimiser, and say whether the steps settled."""
    n, starts = len(arms.p), cliques.starts
    previous, log_previous = [wide(0)] * n, [wide(0)] * n
    for i, x in enumerate(row.previous):
        previous[i], log_previous[i] = (exp(wide(x)), wide(x)) if row.given_as_logarithm else (wide(x), log(wide(x)))
    own, shared = [wide(loss) for loss in row.losses], [wide(0)] * (len(starts) - 1)
    if len(row.previous):
        _add_logarithmic_gradients(arms, starts, row, previous, log_previous, -1, own, shared)
    p = [wide(x) for x in arms.p]
    state = np.empty(n, np.int64)
    for i in range(n):
        state[i] = AT_LOWER if arms.p[i] <= arms.lower[i] else AT_UPPER if arms.p[i] >= arms.upper[i] else FREE
        if arms.lower[i] == arms.upper[i] or (arms.p[i] < TINY and _steep(arms, cliques, i)):
            state[i] = FIXED  # an underflowed arm is too small to move the others

    last_step, settled_steps = np.full(n, np.inf), 0
    for _ in range(MOST_STEPS + 4 * n):
        model = _model(arms, cliques, row, p, previous, own.copy(), shared.copy(), state)
        missing = shortfall(p, total)
        if missing > 0 and FREE not in state and AT_LOWER not in state:
            return False  # what the caps leave over belongs to an arm that was taken to have underflowed
        step, multipliers = _newton_step(model, starts, state, missing)
        least, settled = np.inf, True
        for i in range(n):
            if state[i] != FIXED:
                least, settled = min(least, p[i].high), settled and abs(step[i]) <= SETTLED * p[i].high
        finished, settled_steps = settled, settled_steps if settled else 0
        for i in range(n):
            # The rounding of a longer step can hide all of the least arm, or the sign of its multiplier.
            finished &= not least < abs(step[i]) < PROGRESS * abs(last_step[i])
            last_step[i] = step[i] if step[i] else np.inf
        _damp(arms, cliques, p, model.mass, step)
        if _advance(arms, p, step, state):
            last_step[:] = np.inf
            continue
        settled_steps += settled
        for i in range(n):
            if abs(state[i]) == 1 and state[i] * multipliers[i] < 0:
                state[i], finished, last_step[:] = FREE, False, np.inf
        if finished or settled_steps == MOST_SETTLED_STEPS:
            return _store(arms, cliques, p, model.mass, multipliers, state)
    return False


@allocating_kernel
def _store(arms: Arms, cliques: Cliques, p: list[Wide], mass: Array, multipliers: Array, state: Array) -> bool:
    """Write the answer to `arms`. Fails if an arm has crossed the edge of the doubles, which p cannot follow."""
    for k in range(len(mass)):
        for i in range(cliques.starts[k], cliques.starts[k + 1]):
            if mass[k] < TINY and arms.upper[i] > 0:  # nothing has checked that the clique's mass is so small
                return False
            if state[i] != FIXED:
                arms.p[i], arms.log_p[i] = p[i].high, np.nan
            elif arms.p[i] != p[i].high:
                return False
            elif arms.p[i] < TINY and math.isfinite(multipliers[i]) and arms.lower[i] < arms.upper[i]:
                slope = cliques.weight / math.sqrt(mass[k])  # Newton's step in ln p
                for t, a in enumerate(arms.exponents):
                    slope += arms.weights[t, i] * math.exp(a * arms.log_p[i]) if arms.weights[t, i] else 0.0
                arms.log_p[i] = max(arms.log_p[i] - multipliers[i] / slope, arms.log_lower[i])
                if arms.log_p[i] > LOG_TINY:
                    return False
    return True


@allocating_kernel
def _steep(arms: Arms, cliques: Cliques, i: int) -> bool:
    """Whether the arm's own gradient is infinite at 0."""
    steep = cliques.weight > 0
    for t, a in enumerate(arms.exponents):
        steep |= a < 1 and arms.weights[t, i] > 0
    return steep


@allocating_kernel
def _sum(values: list[Wide], start: int, end: int) -> Wide:
    total = wide(0)
    for i in range(start, end):
        total = total + values[i]
    return total


@allocating_kernel
def _add_logarithmic_gradients(
    arms: Arms,
    starts: Array,
    row: Row,
    p: list[Wide],
    log_p: list[Wide],
    sign: int,
    own: list[Wide],
    shared: list[Wide],
) -> Array:
    """Add `sign` times the gradient of every term but the square and the clique barrier. Returns each clique's H."""
    for t, q in enumerate(row.q):
        a = wide(q) - 1
        for i in range(len(p)):
            if arms.weights[t, i] and q != 2:
                own[i] = own[i] + sign * arms.weights[t, i] * (log_p[i] + 1 if q == 1 else exp(a * log_p[i]) / a)
    w = w_alpha = wide(0)
    for term in row.clique_terms:
        w, w_alpha = w + term[WEIGHT], w_alpha + wide(term[WEIGHT]) * term[ALPHA]
    entropies = np.zeros(len(shared))
    for k in range(len(shared) if w.high else 0):
        s = _sum(p, starts[k], starts[k + 1])
        log_s, inverse_root, entropy = log(s), sign / sqrt(s), wide(0)
        for i in range(starts[k], starts[k + 1]):
            own[i] = own[i] + w * inverse_root * (log_p[i] - log_s)
            if p[i].high:
                entropy = entropy - p[i] / s * (log_p[i] - log_s)
        shared[k], entropies[k] = shared[k] + inverse_root * (w * entropy - w_alpha) / 2, entropy.high
    return entropies


@allocating_kernel
def _model(
    arms: Arms,
    cliques: Cliques,
    row: Row,
    p: list[Wide],
    previous: list[Wide],
    own: list[Wide],
    shared: list[Wide],
    state: Array,
) -> Model:
    """Complete the gradient in `own` and `shared`. An arm where it is beyond the range of doubles becomes FIXED.

    The square and the barrier are worked out from p − previous. Nothing else bounds a small arm's relative error
    under them, and in this form their rounding shrinks with the step.
    """
    n, count, starts = len(p), len(shared), cliques.starts
    log_p = [log(p[i]) if state[i] != FIXED or p[i].high >= TINY else wide(arms.log_p[i]) for i in range(n)]
    entropies = _add_logarithmic_gradients(arms, starts, row, p, log_p, 1, own, shared)
    change = [p[i] - previous[i] for i in range(n)]
    # Filled before they join the tuple: numba drops writes made through a tuple that the same function returns.
    mass, inverse_curvature, v_own, v_shared = np.empty(count), np.empty(n), np.zeros(n), np.empty(count)
    for k in range(count):
        start, end = starts[k], starts[k + 1]
        s = _sum(p, start, end)
        earlier = _sum(previous, start, end) if len(row.previous) else s
        barrier_gradient = _sum(change, start, end) / s / earlier if len(row.previous) else -1 / s
        for term in row.clique_terms:
            shared[k] = shared[k] + term[BETA] * barrier_gradient
        scale = cliques.weight / math.sqrt(s.high)
        mass[k] = s.high
        v_shared[k] = scale * (1 - (cliques.alpha - 3 * entropies[k]) / 4) - cliques.beta / s.high
        for i in range(start, end):
            curvature = 0.0
            for t, q in enumerate(row.q):
                if arms.weights[t, i] and q == 2:
                    own[i], curvature = own[i] + arms.weights[t, i] * change[i], curvature + arms.weights[t, i] * s.high
                elif arms.weights[t, i]:
                    curvature += arms.weights[t, i] * p[i].high ** (q - 1) * (s.high / p[i].high)
            if scale:
                curvature += scale * (s.high / p[i].high)
                v_own[i] = scale * (log_p[i].high - math.log(s.high))
            inverse_curvature[i] = 1 / (curvature if curvature else FLAT * cliques.beta / s.high)
            in_range = min(s.high, earlier.high) >= TINY and 0 < inverse_curvature[i] < np.inf
            if not (in_range and math.isfinite(own[i].high + shared[k].high)):
                state[i] = FIXED
    return Model(own, shared, mass, inverse_curvature, v_own, v_shared)


@allocating_kernel
def _newton_step(model: Model, starts: Array, state: Array, missing: float) -> tuple[Array, Array]:
    """The step of the free arms that makes up the shortfall, and the other arms' gradients less λ after that step.

    With c the inverse curvatures, centre the own gradients r and the v of a clique's free arms on their means under c.
    If the clique's mass grows by the share g, then Δy_i = c_i (g/Σc − r_i + g v_i/2), and the gradient
    of each free arm becomes level + g·(1/Σc + coupling). That must be λ, which leaves one equation for λ.
    """
    n, count, c = len(state), len(model.shared), model.inverse_curvature
    r, v, step, multipliers = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    level, sum_c, coupling, drift = [wide(0)] * count, np.zeros(count), np.zeros(count), np.zeros(count)
    for k in range(count):
        members = range(starts[k], starts[k + 1])
        pivot = -1  # differences are taken from the arm that moves most easily, whose step would suffer from rounding
        for i in members:
            if state[i] == FREE:
                sum_c[k], pivot = sum_c[k] + c[i], i if pivot < 0 or c[i] > c[pivot] else pivot
        if pivot < 0:
            continue
        mean_r = mean_v = sum_cvr = sum_cvv = 0.0
        for i in members:
            r[i], v[i] = (model.own[i] - model.own[pivot]).high, model.v_own[i] - model.v_own[pivot]
            if state[i] == FREE:
                mean_r, mean_v = mean_r + c[i] / sum_c[k] * r[i], mean_v + c[i] / sum_c[k] * v[i]
        for i in members:
            r[i], v[i] = r[i] - mean_r, v[i] - mean_v
            if state[i] == FREE:
                sum_cvr, sum_cvv = sum_cvr + c[i] * v[i] * r[i], sum_cvv + c[i] * v[i] * v[i]
        drift[k], coupling[k] = sum_cvr / 2, -(model.v_shared[k] + model.v_own[pivot] + mean_v) - sum_cvv / 4
        level[k] = model.own[pivot] + model.shared[k] + (mean_r + drift[k])
    stiffness = 1 / sum_c + coupling

    base, offset = wide(0), 0.0  # λ is their sum, and is 0 on the box
    if not math.isnan(missing):
        mass_slopes = model.mass / stiffness
        if mass_slopes.sum():
            base, offset = level[mass_slopes.argmax()], missing / mass_slopes.sum()
            for k in range(count):
                offset += mass_slopes[k] / mass_slopes.sum() * (level[k] - base).high
        else:
            base, offset = _multiplier_at_vertex(model, starts, state, missing)

    for k in range(count):
        growth = (offset - (level[k] - base).high) / stiffness[k]
        for i in range(starts[k], starts[k + 1]):
            if state[i] == FREE:
                step[i] = c[i] * (growth / sum_c[k] - r[i] + growth * v[i] / 2) * model.mass[k]
            elif coupling[k] * sum_c[k] > 1:
                multipliers[i] = r[i] - growth / sum_c[k] - growth * v[i] / 2
            else:  # the same number, measured from λ, because the free arms' gradients are the larger
                gradient = (model.own[i] + model.shared[k] - base).high - offset
                multipliers[i] = gradient + drift[k] + growth * (coupling[k] - v[i] / 2)
    return step, multipliers


@allocating_kernel
def _multiplier_at_vertex(model: Model, starts: Array, state: Array, missing: float) -> tuple[Wide, float]:
    """With no arm free: the gradient of the first arm to move the way of the shortfall, and a nudge that frees it.

    A shortfall of 0 counts as negative, since it leaves out the arms that have underflowed.
    """
    direction, best, found = AT_LOWER if missing > 0 else AT_UPPER, wide(0), False
    for k in range(len(model.shared)):
        for i in range(starts[k], starts[k + 1]):
            gradient = model.own[i] + model.shared[k]
            if state[i] == direction and (not found or direction * (gradient - best).high < 0):
                best, found = gradient, True
    return best, np.sign(missing) * TINY


@allocating_kernel
def _damp(arms: Arms, cliques: Cliques, p: list[Wide], mass: Array, step: Array) -> None:
    """Keep the step away from where the gradient is infinite."""
    for k in range(len(mass)):
        members, decrease = range(cliques.starts[k], cliques.starts[k + 1]), 0.0
        for i in members:
            if _steep(arms, cliques, i):
                step[i] = max(step[i], -MOST_SHRINKAGE * p[i].high)
            decrease -= step[i]
        if decrease > MOST_SHRINKAGE * mass[k]:
            for i in members:
                step[i] *= MOST_SHRINKAGE * mass[k] / decrease


@allocating_kernel
def _advance(arms: Arms, p: list[Wide], step: Array, state: Array) -> bool:
    """Take the step as far as the bounds allow. Says whether one was reached, and holds the arm there."""
    shares = np.full(len(p), np.inf)  # how much of the step takes each arm to a bound
    for i in range(len(p)):
        if step[i]:
            shares[i] = ((arms.lower[i] if step[i] < 0 else arms.upper[i]) - p[i]).high / step[i]
    share = min(shares.min(), 1.0)
    for i in range(len(p)):
        if shares[i] <= share:
            p[i], state[i] = (wide(arms.lower[i]), AT_LOWER) if step[i] < 0 else (wide(arms.upper[i]), AT_UPPER)
        else:
            p[i] = p[i] + share * step[i]
    return shares.min() <= 1
