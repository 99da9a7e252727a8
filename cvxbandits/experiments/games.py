"""Two learners play a zero-sum matrix game. The row player loses A[i, j], and the column player wins it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError, ProofError, located
from cvxbandits.experiments.feedback import FEEDBACK, play_round
from cvxbandits.experiments.job import checked_checkpoints, checked_learner, fixed_seed, rescaled, span_of
from cvxbandits.experiments.wording import html_table
from cvxbandits.learners import Learner
from cvxbandits.learners.loss_ranges import LARGEST_LOSS
from cvxbandits.learners.options import is_distribution
from cvxbandits.limits import MAX_RECORDED, MAX_ROUNDS
from cvxbandits.text import table
from cvxbandits.validation import Array, choice, flag, integer, numbers, require

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

AVERAGING = ("uniform", "linear", "quadratic")  # round t has the weight t⁰, t¹ or t²
SOLVER_GAP = 1e-6  # of the entries' range: ten times the tolerance of HiGHS


class Equilibrium(NamedTuple):
    """Strategies and their duality gap. `value`, the row player's loss under them, is within `gap` of the game's."""

    row: Array
    column: Array
    value: float
    gap: float


def duality_gap(matrix: Array, row: Array, column: Array) -> Array:
    """max_j (xᵀA)_j − min_i (Ay)_i, the sum of what the two players would gain from their best replies."""
    centred = matrix - matrix.min()  # a constant changes no gap, and would only add its rounding
    return (row @ centred).max(axis=-1) - (column @ centred.T).min(axis=-1)


def equilibrium(matrix: Any) -> Equilibrium:
    """An equilibrium from the linear program min v with Aᵀx ≤ v, by cvxpy. The multipliers are the column strategy.

    It is not certified, but its own `gap` bounds the error of its `value`.

    >>> found = equilibrium([[3, 0], [1, 2]])
    >>> found.row.round(9), found.column.round(9), round(found.value, 9)
    (array([0.25, 0.75]), array([0.5, 0.5]), 1.5)
    """
    import cvxpy as cp

    matrix = _checked_matrix(matrix)
    least, width = matrix.min(), np.ptp(matrix) or 1.0
    x, value = cp.Variable(len(matrix), nonneg=True), cp.Variable()
    replies = ((matrix - least) / width).T @ x <= value
    problem = cp.Problem(cp.Minimize(value), [replies, cp.sum(x) == 1])
    try:
        problem.solve(solver="SCIPY", scipy_options={"method": "highs"})  # it ends on a vertex, so zeros are exact
    except cp.SolverError as error:
        raise ProofError(f"the solver found no equilibrium: {error}") from None
    if problem.status != cp.OPTIMAL:
        raise ProofError(f"the solver found no equilibrium: its status is {problem.status}")
    row, column = (np.maximum(p, 0) / np.maximum(p, 0).sum() for p in (np.ravel(x.value), np.ravel(replies.dual_value)))
    gap = max(float(duality_gap(matrix, row, column)), 0.0)  # it is negative only by rounding
    if not gap <= SOLVER_GAP * width:
        raise ProofError(f"the solver's equilibrium has a duality gap of {gap:.3g}")
    return Equilibrium(row, column, float(row @ matrix @ column), gap)


@dataclass(frozen=True, eq=False, repr=False)
class SelfPlay:
    """What `self_play` found. `last` and `average` hold the row and the column strategies at each checkpoint.

    `gap` is the duality gap of the averages, and `last_gap` that of the round's own strategies. Either is 0 exactly
    at an equilibrium, whichever one it is.
    """

    matrix: Array
    players: tuple[str, str]
    alternating: bool
    averaging: str
    checkpoints: Array
    last: tuple[Array, Array]
    average: tuple[Array, Array]

    @cached_property
    def gap(self) -> Array:
        return duality_gap(self.matrix, *self.average)

    @cached_property
    def last_gap(self) -> Array:
        return duality_gap(self.matrix, *self.last)

    @cached_property
    def loss(self) -> Array:
        """x̄ᵀAȳ, the row player's loss under the averages. It is within `gap` of the game's value."""
        return np.vecdot(self.average[0] @ self.matrix, self.average[1])

    @cached_property
    def equilibrium(self) -> Equilibrium:
        return equilibrium(self.matrix)

    def to_frame(self) -> pandas.DataFrame:
        import pandas

        return pandas.DataFrame(
            {"round": self.checkpoints, "gap": self.gap, "last_gap": self.last_gap, "loss": self.loss}
        )

    def plot(self, ax: Axes | None = None) -> Figure:
        """Both gaps over the rounds, on logarithmic axes."""
        from cvxbandits.experiments.plots import plot_gaps

        curves = {f"{self.averaging} average": self.gap, "last round": self.last_gap}
        return plot_gaps(self.checkpoints, curves, self.matrix, self.caption(), ax)

    def caption(self) -> str:
        return f"{' against '.join(self.players)}, {'alternating' if self.alternating else 'simultaneous'} updates"

    def _shown(self) -> tuple[str, dict[str, list[str]]]:
        best, (x, y) = self.equilibrium, (strategies[-1] for strategies in self.last)
        columns = {
            "strategies": [f"{self.averaging} average", "last round", "equilibrium by cvxpy"],
            "duality gap": [f"{gap:.3g}" for gap in (self.gap[-1], self.last_gap[-1], best.gap)],
            "row player's loss": [f"{loss:.6g}" for loss in (self.loss[-1], x @ self.matrix @ y, best.value)],
        }
        return f"{self.caption()}, {self.checkpoints[-1]:,} rounds", columns

    def __repr__(self) -> str:
        caption, columns = self._shown()
        return f"{caption}\n{table(columns)}"

    def _repr_html_(self) -> str:
        return html_table(*self._shown())


def self_play(
    matrix: Any,
    row: Learner,
    column: Learner,
    rounds: int | None = None,
    *,
    alternating: bool = False,
    averaging: str = "uniform",
    checkpoints: Any = "log",
    rescale: Any = False,
    seed: int | None = 0,
) -> SelfPlay:
    """Play copies of two learners against each other. `matrix` holds the row player's losses, so negate payoffs.

    The row learner gets the losses Ay, and the column learner c − Aᵀx, where c = min A + max A gives both one range.
    A learner without full information draws an arm, which then stands for its x or y.

    alternating  the row learner moves first, and the column learner faces its new strategy, as in CFR+; round t's
                 strategies are then x_{t+1} and y_t (Burch, Moravčík and Schmid, "Revisiting CFR+", 2019)
    averaging    "uniform", "linear" or "quadratic": round t has the weight 1, t or t²
    checkpoints, rescale, seed  as for `simulate`

    >>> import cvxbandits as cb
    >>> hedge = cb.Hedge(2, eta=0.5, hints="last", engine="fast")
    >>> game = self_play([[0.75, 0], [0.25, 0.5]], hedge, hedge, rounds=2000)
    >>> game.last[0][-1].round(3), round(game.equilibrium.value, 9)
    (array([0.25, 0.75]), 0.375)
    """
    matrix = _checked_matrix(matrix)
    alternating = flag(alternating, "alternating")
    averaging = choice(averaging, AVERAGING, "averaging")
    served = matrix.min(), matrix.max()
    streams = np.random.default_rng(fixed_seed(seed)).spawn(2)
    with located("row"):
        first = _Player(row, matrix, served, rescale, streams[0])
    with located("column"):
        second = _Player(column, sum(served) - matrix.T, served, rescale, streams[1])
    if rounds is None and (rounds := row.horizon or column.horizon) is None:
        raise InputError("rounds: missing")
    marks = checked_checkpoints(checkpoints, integer(rounds, "rounds", 1, MAX_ROUNDS))
    if len(marks) * (width := sum(matrix.shape)) > MAX_RECORDED:
        raise InputError(f"{len(marks):,} checkpoints × {width:,} arms is past the limit of {MAX_RECORDED:,}")

    last, average = _strategies(first, second, marks, alternating, power=AVERAGING.index(averaging))
    parts = [(both[:, : len(matrix)], both[:, len(matrix) :]) for both in (last, average)]
    return SelfPlay(matrix, (row.name, column.name), alternating, averaging, marks, *parts)


def _strategies(row: _Player, column: _Player, checkpoints: Array, alternating: bool, power: int) -> Array:
    """Both players' strategies side by side at each checkpoint, and their averages with the weights tᵖᵒʷᵉʳ."""
    width = row.learner.arms + column.learner.arms
    found = np.empty((2, len(checkpoints), width))
    total, weights, recorded = np.zeros(width), 0, 0
    for t in range(1, checkpoints[-1] + 1):
        x, y = row.learner._current(), column.learner._current()
        move = row.move()
        row.face(column.move())
        if alternating:
            x, move = row.learner._current(), row.move()
        column.face(move)
        played = np.concatenate([x, y])
        total += float(t**power) * played
        weights += t**power
        if t == checkpoints[recorded]:
            found[:, recorded] = played, total / float(weights)
            recorded += 1
    return found


class _Player:
    """A copy of a learner, with its own losses for each pair of its arm and the opponent's."""

    def __init__(
        self, learner: Learner, losses: Array, served: tuple[float, float], rescale: Any, stream: np.random.Generator
    ) -> None:
        self.learner = checked_learner(learner).copy()
        if learner.arms != len(losses):
            raise InputError(f"the learner has {learner.arms} arms, and the matrix gives it {len(losses)}")
        self.draws = FEEDBACK[learner.feedback].draws
        if not is_distribution(learner.domain) or self.draws == "set" or "advice" in learner.takes:
            raise InputError(
                f"expected a learner that plays one arm from a distribution without advice, got {learner.name}"
            )
        span = span_of(rescale, "the matrix", served, learner.loss_range)
        (least, most), (low, high) = served, span or learner.loss_range
        if not low <= least <= most <= high:
            hint = "; rescale = true maps them onto the learner's range"
            raise InputError(f"the matrix has losses from {least:g} to {most:g}, not {low:g} to {high:g}{hint}")
        self.losses = np.ascontiguousarray(rescaled(losses, span, learner.loss_range))
        self.arm: int | None = None  # that it has drawn in its present round
        for part in self.learner._walk():
            part.generator = stream

    def move(self) -> Array:
        """What the opponent faces in this learner's present round: its distribution, or the arm drawn from that."""
        if not self.draws:
            return self.learner._current()
        if self.arm is None:
            self.arm = self.learner.choose()
        return (np.arange(self.learner.arms) == self.arm).astype(float)

    def face(self, opponent: Array) -> None:
        """End the round."""
        play_round(self.learner, self.losses @ opponent, self.arm)
        self.arm = None


def _checked_matrix(matrix: Any) -> Array:
    values = numbers(matrix, "matrix")
    if values.ndim != 2 or not values.size:
        raise InputError(f"matrix: expected a row for each arm of the row player, got shape {values.shape}")
    require(abs(values) <= LARGEST_LOSS, values, "matrix", f"a loss within ±{LARGEST_LOSS:g}")
    return values
