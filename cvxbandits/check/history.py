"""The error of a trace by round, in bounded memory, and its plot."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cvxbandits.check.comparison import Comparison, relative

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POINTS = 2000


class History:
    """For each stretch of rounds, the coordinate that comes nearest to its tolerance."""

    def __init__(self, rounds: int, offset: int) -> None:
        self._rounds, self._offset = rounds, offset  # so many rounds of the file come before these
        self._rows = np.zeros((min(rounds, POINTS), 4))  # round, error, tolerance, excess

    def add(self, first: int, comparison: Comparison) -> None:
        excess = comparison.excess
        worst = np.arange(len(excess)), excess.argmax(axis=1)
        allowed = relative(comparison.tolerance, comparison.truth)
        rows = np.stack([first + worst[0], comparison.errors[worst], allowed[worst], excess[worst]], axis=1)
        rows = rows[np.argsort(rows[:, 3])]
        stretches = (rows[:, 0].astype(int) - self._offset - 1) * len(self._rows) // self._rounds
        higher = rows[:, 3] >= self._rows[stretches, 3]
        self._rows[stretches[higher]] = rows[higher]

    def draw(self, ax: Axes, first_mismatch: int | None, unit: str) -> None:
        rounds, errors, tolerances, _ = self._rows[self._rows[:, 0] > 0].T
        ax.semilogy(rounds, np.clip(errors, 1e-17, 1e6), ".", markersize=3, label="error")
        ax.semilogy(rounds, np.clip(tolerances, 1e-17, 1e6), color="0.4", linewidth=1, label="tolerance")
        if (broken := ~np.isfinite(errors)).any():
            ax.plot(rounds[broken], np.ones(broken.sum()), "x", markersize=3, label="not a number")
        if first_mismatch is not None:
            first = f"first mismatch, {unit} {first_mismatch:,}"
            ax.axvline(first_mismatch, color="C3", linewidth=1, linestyle="--", label=first)
        ax.set(xlabel=unit, ylabel="relative error")
        ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=4, columnspacing=1)
