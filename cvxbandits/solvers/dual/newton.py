"""Newton's method on the multipliers, in doubles. It gives up on anything awkward, and is not trusted."""

from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from cvxbandits.problem.step import Step
from cvxbandits.proof.equations import Equations
from cvxbandits.solvers.dual.arms import ON_BOUND, Arms
from cvxbandits.solvers.dual.basis import Basis
from cvxbandits.solvers.dual.rows import NOTHING, Rows
from cvxbandits.solvers.rough import middle
from cvxbandits.validation import Array

SETTLED = 1e-6  # a step this small leaves an error of about its square, which one step in balls can mend
ROUGHLY = 0.1  # after a step this small, it shows which inequalities are tight
ILL_CONDITIONED = 1e8  # past this the proof, which inverts in doubles, needs the rows solved for a basis
TOO_CLOSE = 1e-10  # an inequality that is met this nearly can be told from a broken one only in such rows
MOST_ITERATIONS = 25  # from a conic solver's answer it takes 2 to 10
ALL_AT_ONCE = 8  # changes of every misplaced inequality, which can cycle. Later ones take only the first.
NEARLY_TIGHT = 10 * ON_BOUND  # of a row's terms; an inequality adds up the errors of several arms

# Each stage of continuation multiplies the costs by a growth. Its logarithm rises after a success and falls after a
# failure. These numbers decide only how long that takes, and when the step is left to a slower method.
MOST_STAGES = 60
LEAST_GROWTH, FIRST_GROWTH, MOST_GROWTH = 1.02, 4.0, 8.0
AFTER_SUCCESS, AFTER_FAILURE = 1.5, 0.4


class RoughEquations(NamedTuple):
    """The equations in doubles. `slack_rows` has the row of each slack, and `inequalities` those that are not fixed."""

    rows: Rows
    slack_rows: Array
    inequalities: Array
    bounds: Array


@lru_cache(maxsize=32)
def _in_doubles(equations: Equations, arms: int) -> RoughEquations:
    table, form = np.column_stack([equations.doubles, equations.table[:, -1].astype(float)]), equations.form
    slack_rows = abs(equations.doubles[:, arms:]).argmax(axis=0) if len(table) else np.empty(0, int)
    bounds = np.array([form.lower[:arms], form.upper[:arms]], dtype=float)
    return RoughEquations(Rows(table, arms), slack_rows, slack_rows[~equations.fixed[arms:]], bounds)


class Newton:
    """The arms, and a multiplier y for each row. An inequality is `tight`, or else it is left out and has y = 0.

    Once the rows prove to be ill conditioned or dependent, they are solved for a `basis`.
    """

    def __init__(self, step: Step, equations: Equations, start: Array, multipliers: Array | None) -> None:
        self.given, self.slack_rows, self.inequalities, bounds = _in_doubles(equations, step.arms)
        self.arms, count = Arms(step, bounds, start), len(self.given.table)
        self.y, self.tight = np.zeros(count), np.ones(count, dtype=bool)
        self.basis: Basis | None = None
        self._has_active_set = self.arms.hard_bounds or bool(self.inequalities.size)
        if self._has_active_set or multipliers is not None:
            self._guess_active_set(start, multipliers)

    def _guess_active_set(self, start: Array, y: Array | None) -> None:
        """A conic solver ends with each distance or else its multiplier near 0. Take the smaller one to be 0."""
        arms, rows = self.arms, self.inequalities
        if rows.size:
            matrix = self.given.matrix[rows]
            if y is None:
                near = NEARLY_TIGHT * (abs(matrix) @ abs(start))
            else:
                arms.linearise()
                near = -y[rows] * ((matrix * matrix) @ (np.exp(arms.log_z) / arms.stiffness))
            self.tight[rows] = self.given.table[rows, -1] - matrix @ start < near
        if y is not None:
            self.y = y * self.tight
            arms.side = arms.sides(self.y @ self.given.matrix)

    def solve(self, tolerance: float = SETTLED) -> bool:
        """Returns whether it has settled."""
        with suppress(np.linalg.LinAlgError):  # rounding has made a basis singular
            if (settled := self._iterate(tolerance)) and self._has_active_set:
                self._centre()
            return settled
        return False

    def _iterate(self, tolerance: float) -> bool:
        """Each change of the tight inequalities earns three more steps."""
        self._changes, steps, stride = 0, 0, np.inf
        while stride >= tolerance and steps < MOST_ITERATIONS + 3 * min(self._changes, MOST_ITERATIONS):
            self.arms.linearise()
            stride, steps = self._step(), steps + 1
        return stride < tolerance

    def copy(self) -> "Newton":
        return deepcopy(self, {id(self.given): self.given})

    def prices(self) -> Array:
        """Aᵀy, for the arms and then the slacks."""
        return self.y @ self.given.table[:, :-1]

    def _step(self) -> float:
        """Returns how far the arms moved, ∞ if the active set changed, or NaN if there is no step."""
        if self.y.size:
            if (change := self._direction()) is None:
                return np.nan
            self.y = self.y + self._for_given_rows(change)
        stride = self.arms.answer(self.y @ self.given.matrix)
        return np.inf if self.inequalities.size and stride < ROUGHLY and self._retighten() else stride

    def _direction(self) -> Array | None:
        """Newton's change in the multipliers of the rows in use."""
        for _ in range(len(self.y) + 2):
            rows, tight = self._rows_in_use()
            residuals = rows.residuals(self.arms)
            excess, derivatives = residuals.at(self.arms.log_z)
            if self._has_active_set:
                stuck = np.where(residuals.moving, abs(excess) > -NOTHING / 2, excess != 0) & tight
                if stuck.any():
                    if self._release(rows.table[stuck], excess[stuck]):
                        continue
                    break
            used = residuals.moving & tight if self._has_active_set else None
            change, condition = self._solved(rows, used, excess, derivatives)
            if condition < ILL_CONDITIONED or self.basis:
                return change
            self._choose_basis(self.tight)
        return None

    def _solved(self, rows: Rows, used: Array | None, excess: Array, derivatives: Array) -> tuple[Array, float]:
        """The change in the multipliers of the `used` rows, and about the condition number of their Jacobian."""
        arms = self.arms
        rates = derivatives * (arms.sign / arms.stiffness)[rows.columns]  # of the excess, as each price rises
        diagonal = rows.sums(rates * rows.entries)
        wanted = (rows.sums(rates * (arms.slope - self.y @ self.given.matrix)[rows.columns]) - excess) / diagonal
        if len(wanted) == 1 or not (used is None or used.any()):
            return wanted if used is None else np.where(used, wanted, 0.0), 1.0
        change, chosen = np.zeros(len(wanted)), ... if used is None else used
        factors, _, change[chosen], singular = lapack.dgesv(
            rows.jacobian(rates / diagonal[rows.rows], used), wanted[chosen]
        )
        return change, np.inf if singular else 1 / np.float64(lapack.dgecon(factors, 1.0, "I")[0])

    # The basis

    def _priority(self) -> Array:
        """Loose slacks come first, then the free arms by the logarithm of their compliance, and last what is held."""
        arms = self.arms
        own = np.where(arms.side == 0, arms.log_z - np.log(arms.stiffness), NOTHING)
        return np.concatenate([own, np.where(self.tight[self.slack_rows], NOTHING, -NOTHING)])

    def _choose_basis(self, chosen: Array) -> None:
        self.basis = Basis(self.given, np.flatnonzero(chosen), self._priority())

    def _rows_in_use(self) -> tuple[Rows, Array]:
        """The given rows, or those of the basis; and which of them are tight."""
        if self.basis is None:
            return self.given, self.tight
        self.basis.update(priority := self._priority())
        return self.basis.rows, priority[self.basis.variables] < -NOTHING

    def _for_given_rows(self, change: Array) -> Array:
        return change if self.basis is None else self.basis.for_given_rows(change) * self.tight

    # The active set

    def _margins(self) -> tuple[Array, Array]:
        """Each variable's side, and how far its price can move before its bound lets it go."""
        prices, arms = self.prices(), len(self.arms.side)
        sides = np.concatenate([self.arms.side, self.tight[self.slack_rows]])
        return sides, np.concatenate([self.arms.margins(prices[:arms]), -prices[arms:]])

    def _release(self, rows: Array, excess: Array) -> bool:
        """The free arms cannot make these rows hold. Let go of the variable that each row's multiplier frees first."""
        sides, margins = self._margins()
        rates = rows[:, :-1] * sides * -np.sign(excess)[:, None]
        distances = np.where(rates > 0, margins / rates, np.inf)
        first, arms = distances.argmin(axis=1), len(self.arms.side)
        if possible := np.isfinite(distances.min(axis=1)).all():
            self.arms.side[first[first < arms]] = 0
            self._set_tight(self.slack_rows[first[first >= arms] - arms], False)
        return bool(possible)

    def _retighten(self) -> bool:
        """Drop the inequalities that pull, and take up those that are broken. Returns whether there were any."""
        rows, excess = self.inequalities, self.given.residuals(self.arms).at(self.arms.log_z)[0]
        if (close := ~self.tight & (abs(excess) < TOO_CLOSE)).any():
            if self.basis is None or not np.isin(np.flatnonzero(close), self.basis.chosen).all():
                self._choose_basis(self.tight | close)
            reduced, tight = self._rows_in_use()
            slacks = self.basis.variables[~tight] - len(self.arms.side)  # type: ignore[union-attr]
            excess[self.slack_rows[slacks]] = reduced.residuals(self.arms).at(self.arms.log_z)[0][~tight]
        wrong = rows[np.where(self.tight[rows], self.y[rows], excess[rows]) > 0]
        self._changes += bool(wrong.size)
        wrong = wrong if self._changes <= ALL_AT_ONCE else wrong[:1]
        self._set_tight(wrong, ~self.tight[wrong])
        return bool(wrong.size)

    def _set_tight(self, rows: Array, tight: Array | bool) -> None:
        self.tight[rows], self.y[rows] = tight, 0
        if self.basis and not np.isin(rows, self.basis.chosen).all():
            self._choose_basis(self.tight)

    def _centre(self) -> None:
        """A row of held variables leaves its multiplier free within an interval. Move it off the ends of that."""
        rows, tight = self._rows_in_use()
        if not (still := tight & ~rows.residuals(self.arms).moving).any():
            return
        sides, margins = self._margins()
        size, change = abs(self.arms.slope).max() + abs(self.y).max(), np.zeros(len(still))
        at_an_end = rows.table[:, np.flatnonzero((sides != 0) & (margins < SETTLED * size))].any(axis=1)
        for row in np.flatnonzero(still & at_an_end):
            rates = rows.table[row, :-1] * sides
            up, down = ((margins[way] / abs(rates[way])).min(initial=size) for way in (rates > 0, rates < 0))
            change[row] = (up - down) / 2
            margins = margins - rates * change[row]
        self.y = self.y + self._for_given_rows(change)


def by_continuation(step: Step, equations: Equations) -> Newton | None:
    """Start in the middle of the domain with costs too small to matter, and raise them in stages.

    A conic solver's answer is no guide to entries far below its tolerance, and this way needs none.
    """
    newton = Newton(step, equations, middle(equations.form)[: step.arms], None)
    newton.arms.linearise()
    costs, done, growth = newton.arms.costs, 0.0, FIRST_GROWTH
    share = min(float(np.median(newton.arms.stiffness) / abs(costs).max()), 1.0)
    for _ in range(MOST_STAGES):
        (trial := newton.copy()).arms.set_costs(share * costs)
        if trial.solve(SETTLED if share == 1 else ROUGHLY):
            newton, done, growth = trial, share, min(growth**AFTER_SUCCESS, MOST_GROWTH)
        else:
            growth **= AFTER_FAILURE
        if done in (0, 1) or growth < LEAST_GROWTH:  # it could not start, has arrived, or is getting nowhere
            break
        share = min(done * growth, 1.0)
    return newton if done == 1 else None
