"""What the notebooks share: the marking of exercises, and the look of the pictures."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import matplotlib.pyplot as plt
import numpy as np

CORNERS = np.array([[0.5, np.sqrt(0.75)], [0, 0], [1, 0]])

plt.rcParams.update(
    {
        "axes.prop_cycle": plt.cycler(color=["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 11,
        "figure.constrained_layout.use": True,
        "figure.dpi": 80,
        "legend.frameon": False,
    }
)


class NotSolved(Exception):
    """Not a NotImplementedError, which the checks would report as a fault of the code."""


class Verdict(NamedTuple):
    """For an exercise whose check gives no report of its own."""

    right: bool
    reason: str

    def __bool__(self) -> bool:
        return bool(self.right)

    def __str__(self) -> str:
        return self.reason


def todo() -> NoReturn:
    """Stands where the student's code belongs."""
    raise NotSolved


def mark(check: Callable[[], Any]) -> None:
    """Run an exercise's check, and print the outcome."""
    try:
        report = check()
    except NotSolved:
        print("Not solved yet: replace todo() in the cell above, and run both cells again.")
    else:
        print(f"{'Right' if report else 'Not right yet'}.\n{report}")


def legend_below(ax: Any, columns: int = 4) -> None:
    """The legend of these axes, under the whole figure, where it hides nothing."""
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def triangle(ax: Any, names: list[str]) -> None:
    """The distributions over three arms. The point p is drawn at `p @ CORNERS`."""
    ax.fill(*CORNERS.T, fill=False, linewidth=0.8)
    for name, (x, y) in zip(names, CORNERS, strict=True):
        ax.text(0.07 + 0.86 * x, y + (0.03 if y else -0.08), name, ha="center")
    ax.set(aspect="equal", ylim=(-0.1, 0.97))
    ax.axis("off")


def plot_regrets(ax: Any, comparison: Any) -> None:
    """Each learner's mean regret over the rounds, with its 95% interval."""
    for result in comparison:
        mean, low, high = result.interval()
        (line,) = ax.plot(result.checkpoints, mean, label=result.job.label)
        ax.fill_between(result.checkpoints, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set_xlabel("round")
