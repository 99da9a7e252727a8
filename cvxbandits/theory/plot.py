"""Slack by round."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cvxbandits.plotting import new_axes, plain
from cvxbandits.validation import Array

BLUE, RED, GREY = "#1f77b4", "#d62728", "#666666"
NEGLIGIBLE_SLACK = 1e-9  # an identity has no more, and it is only rounding
LARGEST_SLACK = 1e100  # matplotlib's ticks overflow near the largest double


class Panel(NamedTuple):
    """The slack of one inequality by round."""

    title: str
    rounds: Array
    slack: Array
    first_violation: int | None


def plot_slack(panels: Sequence[Panel], notes: Sequence[str]) -> Figure:
    """The panels in up to three columns, with the notes under them."""
    columns = max(min(len(panels), 2 if len(panels) == 4 else 3), 1)
    rows, width = math.ceil(len(panels) / columns), max(4.0 * columns, 6.0)
    lines = [line for note in notes for line in textwrap.wrap(note, int(14 * width), subsequent_indent="    ")]
    figure, first = new_axes(size=(width, 2.5 * rows + 0.3 + 0.16 * len(lines)))
    first.remove()
    for position, panel in enumerate(panels, 1):
        _draw(figure.add_subplot(rows, columns, position), panel)
    if lines:
        figure.supxlabel(plain("\n".join(lines)), x=0.01, ha="left", fontsize=9, color=GREY)
    return figure


def _draw(ax: Any, panel: Panel) -> None:
    rounds, slack, violation = panel.rounds, np.clip(panel.slack, -LARGEST_SLACK, LARGEST_SLACK), panel.first_violation
    ax.set_title(plain(panel.title), fontsize=10, loc="left", color="black" if violation is None else RED)
    ax.spines[["top", "right"]].set_visible(False)
    ax.axhline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.plot(rounds, slack, color=BLUE, linewidth=1.2, marker="." if len(rounds) < 30 else None)
    if violation is not None:
        ax.axvline(violation, color=RED, linewidth=1, label=f"first in round {violation}")
        ax.legend(fontsize=8, framealpha=0.9)
    typical = np.median(abs(slack))
    if abs(slack).max() < NEGLIGIBLE_SLACK:
        ax.set_ylim(-NEGLIGIBLE_SLACK, NEGLIGIBLE_SLACK)
    elif typical > NEGLIGIBLE_SLACK and abs(slack).max() > 1000 * typical:
        ax.set_yscale("symlog", linthresh=typical)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.set(xlabel="Round", ylabel="Slack, right − left")
