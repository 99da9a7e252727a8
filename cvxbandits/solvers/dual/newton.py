"""Newton's method on the multipliers, in doubles. It gives up on anything awkward, and is not trusted."""

from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from cvxbandits.problem.step import Step
from cvxbandits.proof.equations import Equations
from cvxbandits.solvers.dual.arms import NOISE, ON_BOUND, Arms
from cvxbandits.solvers.dual.rows import NOTHING, Rows
from cvxbandits.solvers.dual.basis import first_basis, rebase, solved_for
from cvxbandits.validation import Array

SETTLED = 1e-6  # a step this small leaves an error of about its square, which one step in balls can mend
ILL_CONDITIONED = 1e8  # past this the proof, which inverts in doubles, needs the rows solved for a basis
MOST_ITERATIONS = 60


@lru_cache(maxsize=32)
def _in_doubles(equations: Equations, arms: int) -> tuple[Rows, Array, Array, Array]:
    """The rows, the row of each slack, and the arms' bounds."""
    table = np.column_stack([equations.doubles, equations.table[:, -1].astype(float)])
    slack_rows = abs(equations.doubles[:, arms:]).argmax(axis=0) if len(table) else np.empty(0, int)
    return Rows(table, arms), slack_rows, equations.form.lower[:arms].astype(float), equations.form.upper[:arms].astype(float)


class Newton:
    """The arms, and a multiplier y for each row. An inequality is `tight`, or else it is left out and has y = 0.

    If the tight rows are ill conditioned or dependent, they are solved for a `basis` of the most compliant variables.
    """

    def __init__(self, step: Step, equations: Equations, start: Array, multipliers: Array | None) -> None:
        self.given, slack_rows, lower, upper = _in_doubles(equations, step.arms)
        self.arms, self.table = Arms(step, lower, upper, start), self.given.table
        self.slack_rows, self.inequalities = slack_rows, slack_rows[~equations.fixed[step.arms :]]
        self.y, self.tight = np.zeros(len(self.table)), np.ones(len(self.table), dtype=bool)
        self.basis: Array | None = None
        self._reduced: Rows | None = None
        self._needs_basis = False
        if self.inequalities.size:
            rows, totals = self.given.matrix[self.inequalities], self.table[self.inequalities, -1]
            self.tight[self.inequalities] = totals - rows @ start < 10 * ON_BOUND * (abs(rows) @ abs(start))
        if multipliers is not None:
            self._start_from(multipliers, start)

    def _start_from(self, y: Array, start: Array) -> None:
        """An interior-point solver ends with each distance or its multiplier near 0. Take the smaller one to be 0."""
        arms, rows = self.arms, self.inequalities
        arms.linearise()
        compliances = np.where(arms.floor_price < np.inf, np.exp(arms.log_z) / arms.stiffness, 0) if arms.hard_bounds else np.exp(arms.log_z) / arms.stiffness
        if rows.size:
            matrix = self.given.matrix[rows]
            self.tight[rows] = self.table[rows, -1] - matrix @ start < -y[rows] * ((matrix * matrix) @ compliances)
        self.y = y * self.tight
        arms.side = arms.sides(self.y @ self.given.matrix)

    def solve(self) -> bool:
        """Returns whether it has settled."""
        for _ in range(MOST_ITERATIONS):
            self.arms.linearise()
            if (stride := self._step()) < SETTLED:
                return True
            if np.isnan(stride):
                break
        return False

    def prices(self) -> Array:
        """Aᵀy, for the arms and then the slacks."""
        return self.y @ self.table[:, :-1]

    def _step(self) -> float:
        arms = self.arms
        if self.table.size:
            if (change := self._direction()) is None:
                return np.nan
            self.y = self.y + change
        stride = arms.answer(self.y @ self.given.matrix)
        return np.inf if self.inequalities.size and self._retighten() else stride

    def _direction(self) -> Array | None:
        """Newton's change in y."""
        for _ in range(len(self.table) + 2):
            rows = self._rebased() if self._needs_basis else self.given
            residuals, used = rows.residuals(self.arms), None
            excess, derivatives = residuals.at(self.arms.log_z)
            if self.arms.hard_bounds or self.inequalities.size:
                counted = self._needs_basis or self.tight
                stuck = np.where(residuals.moving, abs(excess) > -NOTHING / 2, excess != 0) & counted
                if stuck.any():
                    if not self._release(rows.table[stuck], excess[stuck]):
                        return None
                    continue
                used = residuals.moving & counted
            change, condition = self._solved(rows, used, excess, derivatives)
            if self._needs_basis:
                return self._for_given_rows(change)
            if condition < ILL_CONDITIONED:
                return change
            self._needs_basis = True
        return None

    def _solved(self, rows: Rows, used: Array | None, excess: Array, derivatives: Array) -> tuple[Array, float]:
        """The change in the multipliers of the `used` rows, and about the condition number of their Jacobian."""
        arms = self.arms
        rates = derivatives * (arms.sign / arms.stiffness)[rows.columns]  # of the excess, as each price rises
        wanted = rows.sums(rates * (arms.slope - self.y @ self.given.matrix)[rows.columns]) - excess
        diagonal = rows.sums(rates * rows.entries)
        if len(wanted) <= 1 or not (used is None or used.any()):
            return wanted / diagonal if used is None else np.where(used, wanted / diagonal, 0.0), 1.0
        change, chosen = np.zeros(len(wanted)), ... if used is None else used
        jacobian = rows.jacobian(rates / diagonal[rows.rows], used)
        factors, _, change[chosen], singular = lapack.dgesv(jacobian, (wanted / diagonal)[chosen])
        return change, np.inf if singular else 1 / max(lapack.dgecon(factors, 1.0, "I")[0], 1e-300)

    def _priority(self) -> Array:
        """The logarithm of each free arm's compliance. Held variables come last."""
        arms, priority = self.arms, np.full(self.table.shape[1] - 1, NOTHING)
        priority[: len(arms.side)] = np.where(arms.side == 0, arms.log_z - np.log(arms.stiffness), NOTHING)
        return priority

    def _rebased(self) -> Rows:
        priority, arms = self._priority(), len(self.arms.side)
        if self._reduced is None or self.basis is None:
            self.basis = first_basis(self.table[self.tight, :-1], priority)
            self._reduced = Rows(solved_for(self.table[self.tight], self.basis), arms)
        if rebase(self._reduced.table, self.basis, priority):
            self._reduced = Rows(self._reduced.table, arms)
        return self._reduced

    def _for_given_rows(self, change: Array) -> Array:
        whole = np.zeros(len(self.y))
        whole[self.tight] = np.linalg.solve(self.table[self.tight][:, self.basis].T, change)
        return whole

    def _margins(self) -> tuple[Array, Array]:
        """Each variable's side, and how far its price can move before its bound lets it go."""
        arms, prices = self.arms, self.prices()
        sides, margins = np.append(arms.side, np.isin(self.slack_rows, self.inequalities)), -prices
        if arms.hard_bounds:
            own = prices[: len(arms.side)]
            margins[: len(own)] = np.where(arms.side > 0, arms.floor_price - own, own - arms.cap_price)
        return sides, margins

    def _release(self, rows: Array, excess: Array) -> bool:
        """The free arms cannot make these rows hold. Let go of the variable that each row's multiplier frees first."""
        sides, margins = self._margins()
        rates = rows[:, :-1] * sides * -np.sign(excess)[:, None]
        distances = np.where(rates > 0, margins / rates, np.inf)
        if not np.isfinite(distances.min(axis=1)).all():
            return False
        first, arms = distances.argmin(axis=1), len(self.arms.side)
        self.arms.side[first[first < arms]] = 0
        self._set_tight(self.slack_rows[first[first >= arms] - arms], False)
        return True

    def _retighten(self) -> bool:
        """Drop the inequalities that pull, and take up those that are broken. Returns whether there were any."""
        rows = self.inequalities
        wrong = rows[np.where(self.tight[rows], self.y[rows] > 0, self.given.residuals(self.arms).at(self.arms.log_z)[0][rows] > NOISE)]
        self._set_tight(wrong, ~self.tight[wrong])
        return bool(wrong.size)

    def _set_tight(self, rows: Array, tight: Array | bool) -> None:
        if rows.size:
            self.tight[rows], self.y[rows], self._reduced = tight, 0, None

    def centre(self) -> None:
        """A row of held variables leaves its multiplier free within an interval. Move it off the ends of that."""
        if not (self.arms.hard_bounds or self.inequalities.size):
            return
        rows = self._rebased() if self._needs_basis else self.given
        still = ~rows.matrix[:, self.arms.side == 0].any(axis=1) & (self._needs_basis or self.tight)
        if not still.any():
            return
        sides, margins = self._margins()
        size, change = abs(self.arms.slope).max() + abs(self.y).max(), np.zeros(len(still))
        for row in np.flatnonzero(still & rows.table[:, :-1][:, (sides != 0) & (margins < SETTLED * size)].any(axis=1)):
            rates = rows.table[row, :-1] * sides
            up, down = ((margins[way] / abs(rates[way])).min(initial=size) for way in (rates > 0, rates < 0))
            change[row] = (up - down) / 2
            margins = margins - rates * change[row]
        self.y = self.y + (self._for_given_rows(change) if self._needs_basis else change)
