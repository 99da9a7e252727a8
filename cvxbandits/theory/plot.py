"""Slack by round."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cvxbandits.plotting import new_axes, plain

BLUE, RED, GREY = "#1f77b4", "#d62728", "#666666"
NEGLIGIBLE_SLACK = 1e-9  # an identity has no more, and it is only rounding
LARGEST_SLACK = 1e100  # matplotlib's ticks overflow near the largest double


def plot_slack(results: Sequence[Any]) -> Figure:
    """A panel for each result that applies, in up to three columns, with notes on the others under them."""
    panels = [result for result in results if result.applies]
    notes = [f"{each.name} {_verdict(each)}: it needs {', and '.join(each.unmet)}." for each in results if each.unmet]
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


def _verdict(result: Any) -> str:
    if result.vacuous:
        return f"{result.verdict}, vacuous ({result.bound:.4g} ≥ {result.largest_regret:g})"
    return result.verdict


def _draw(ax: Any, result: Any) -> None:
    rounds, violation = result.curve.rounds, result.first_violation
    slack, title = np.clip(result.curve.slack, -LARGEST_SLACK, LARGEST_SLACK), f"{result.name}\n{_verdict(result)}"
    ax.set_title(plain(title), fontsize=10, loc="left", color="black" if violation is None else RED)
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
