"""The fixed weights on a table's columns that have the least loss, in time that is linear in the rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize_scalar

from cvxbandits.errors import ProofError
from cvxbandits.validation import Array

# For Clarabel, in turn: short steps, which stall least; its defaults; and a looser gap.
SOLVER_ATTEMPTS: list[dict[str, float]] = [{"max_step_fraction": 0.8}, {}, {"tol_gap_abs": 1e-6, "tol_gap_rel": 1e-6}]
SETTLED = 1e-7  # a smaller gain in a logarithmic loss is within ten times Clarabel's tolerance
NEWTON_STEPS = 100  # about five are usual
NOT_FOUND = "the solver did not find the best fixed mixture"


def least_square_loss(errors: Array) -> Array:
    """The weights w that minimise ‖E w‖². That is ‖R w‖² for E = QR, and R has no more rows than columns."""
    triangle = np.linalg.qr(_scaled(errors), mode="r")
    return _minimiser(lambda w: cp.sum_squares(triangle @ w), errors.shape[1])


def least_pinball_loss(errors: Array, quantile: float) -> Array:
    """The weights w that minimise Σ max(−q e, (1 − q) e) over the entries e of E w. At q = ½ that is ½‖E w‖₁."""
    scaled = _scaled(errors)
    tilt = (0.5 - quantile) * scaled.sum(axis=0)
    return _minimiser(lambda w: cp.norm1(scaled @ w) / 2 + tilt @ w, errors.shape[1])


def least_log_loss(x: Array) -> Array:
    """The weights w that minimise −Σ_t ln⟨x_t, w⟩ for positive x, by Newton's method with a line search.

    A conic solver would need a cone for each row, and often stalls on so many.
    """
    weights = np.full(x.shape[1], 1 / x.shape[1])
    for _ in range(NEWTON_STEPS):
        growth = x / (x @ weights)[:, None] - 1  # at other weights v, row t loses ln(1 + ⟨growth_t, v⟩) less
        target = _newton_target(growth)
        change = growth @ target
        if change.sum() - change @ change / 2 < SETTLED:
            return target
        weights += _best_share(change) * (target - weights)
    raise ProofError(NOT_FOUND)


def _newton_target(growth: Array) -> Array:
    """The best weights if ln(1 + u) is replaced by u − u²/2."""
    triangle = np.linalg.qr(growth, mode="r")
    return _minimiser(lambda v: cp.sum_squares(triangle @ v) / 2 - growth.sum(axis=0) @ v, growth.shape[1])


def _best_share(change: Array) -> float:
    """How far to go towards weights that multiply each row's ⟨x, w⟩ by 1 + `change`."""
    return minimize_scalar(lambda share: -np.log1p(share * change).sum(), bounds=(0, 1)).x


def _scaled(errors: Array) -> Array:
    """The errors in units of the best column's mean error, since the solver's tolerances are partly absolute."""
    return errors / (abs(errors).mean(axis=0).min() or 1.0)


def _minimiser(loss: Callable[[cp.Variable], cp.Expression], arms: int) -> Array:
    """The distribution over the arms that has the least loss."""
    weights = cp.Variable(arms, nonneg=True)
    for options in SOLVER_ATTEMPTS:
        problem = cp.Problem(cp.Minimize(loss(weights)), [cp.sum(weights) == 1])
        try:
            with warnings.catch_warnings(action="ignore"):  # an inaccurate answer is not taken
                problem.solve(solver="CLARABEL", **options)
        except cp.SolverError:
            continue
        if problem.status == cp.OPTIMAL:
            found = np.maximum(weights.value, 0)
            return found / found.sum()
    raise ProofError(NOT_FOUND)
