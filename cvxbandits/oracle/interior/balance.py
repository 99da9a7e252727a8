"""A long step for entropy on a polytope, whose variables may have to fall by thousands of orders of magnitude.

A straight step cannot: variables that an equation ties together must fall together. So the local model
ln x = ln x₀ + step + (Aᵀy)/(x₀·f″) is solved for y in doubles, with each equation written as
ln(its positive side) = ln(its negative side). It only proposes a point, and is not trusted.
"""

import numpy as np

from cvxbandits.validation import Array

MOST_ITERATIONS = 40  # in each stage
MOST_STAGES = 300  # each is up to three times the last, so this covers every size of step with room for failures
ON_THE_WAY, AT_THE_END = 0.05, 1e-9  # how nearly each row's two sides must agree; Newton's method does the rest
CANCELLED = 1e-11  # relative; what a sum leaves below this is its rounding
EXCHANGE_LEAD = 2.0  # a basic variable gives way to one whose logarithm is this much higher


def balanced(table: Array, basis: list[int], logs: Array, steps: Array, inverse_curvature: Array) -> Array | None:
    """The new logarithms, or None.

    `table` is [A | −b], reduced on `basis`. `steps` are Newton's in ln x without the equations, and `inverse_curvature`
    is 1/(x·f″).
    """
    # The constant is one more variable, which stays at e⁰.
    logs, steps, inverse_curvature = (np.append(vector, 0.0) for vector in (logs, steps, inverse_curvature))
    # The steps are applied in growing stages, each starting along the line of the last.
    done, stage, slope = 0.0, 1 / max(np.abs(steps).max(), 1.0), steps
    for _ in range(MOST_STAGES):
        stage = min(stage, 1 - done)
        last = done + stage >= 1
        moved = _settled(table, basis, logs + stage * slope, inverse_curvature, AT_THE_END if last else ON_THE_WAY)
        if moved is None:
            stage /= 4
        elif last:
            return moved[:-1]
        else:
            done, stage, slope, logs = done + stage, 3 * stage, (moved - logs) / stage, moved
    return None


def _settled(table: Array, basis: list[int], logs: Array, inverse_curvature: Array, tolerance: float) -> Array | None:
    """Newton's method on the differences between the two sides."""
    for _ in range(MOST_ITERATIONS):
        _rebase(table, basis, logs[:-1])
        excess, shares = _sides(table, logs)
        if not np.isfinite(excess).all():
            return None
        if np.abs(excess).max() < tolerance + 1e-14 * np.abs(logs).max():
            return logs
        directions = table * inverse_curvature
        try:
            change = np.linalg.solve(shares @ directions.T, -excess) @ directions
        except np.linalg.LinAlgError:
            return None
        for length in 0.5 ** np.arange(10):
            if np.linalg.norm(_sides(table, logs + length * change)[0]) < np.linalg.norm(excess):
                logs = logs + length * change
                break
        else:
            return None
    return None


def _sides(table: Array, logs: Array) -> tuple[Array, Array]:
    """ln(positive side) − ln(negative side) for each row, and its derivative in the logarithms."""
    excess, shares = np.zeros(len(table)), np.zeros(table.shape)
    for sign in (1, -1):
        exponents = np.where(sign * table > 0, logs, -np.inf)
        top = exponents.max(axis=1, keepdims=True)
        terms = np.abs(table) * np.exp(np.maximum(exponents - top, -700))
        total = terms.sum(axis=1, keepdims=True)
        excess, shares = excess + sign * (top + np.log(total))[:, 0], shares + sign * terms / total
    return excess, shares


def _rebase(table: Array, basis: list[int], logs: Array) -> None:
    """Pivot the table in place until no row has a variable that is much larger than its basic one."""
    for _ in range(10 * len(table)):
        lead = np.where(table[:, :-1] != 0, logs, -np.inf) - logs[basis][:, None]
        row, column = np.unravel_index(lead.argmax(), lead.shape)
        if not lead[row, column] > EXCHANGE_LEAD:
            return
        pivot, others = table[row] / table[row, column], np.flatnonzero(table[:, column])
        removed = np.outer(table[others, column], pivot)
        rest = table[others] - removed
        table[others] = np.where(abs(rest) > CANCELLED * abs(removed), rest, 0.0)
        table[row], basis[row] = pivot, int(column)
