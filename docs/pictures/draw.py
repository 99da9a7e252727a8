"""Draw the manual's pictures: `python docs/pictures/draw.py`. Every number in them is computed here."""

import json
from itertools import combinations
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import cvxbandits as cb

HERE = Path(__file__).parent
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#666666"  # told apart by the colour-blind too
STYLE = {"axes.spines.top": False, "axes.spines.right": False, "axes.titlesize": 11, "legend.frameon": False}


def step():
    """The same losses under three regularizers, on the triangle of distributions over three arms."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    losses, corners = np.array([0.0, 1.0, 2.0]), np.array([[0.5, 0.75**0.5], [0, 0], [1, 0]])
    grid = np.array([(i, j, 90 - i - j) for i in range(1, 89) for j in range(1, 90 - i)]) / 90
    terms = {"Shannon entropy": cb.Shannon(), "Tsallis entropy, q = ½": cb.Tsallis(0.5), "Log-barrier": cb.LogBarrier()}
    for ax, (title, term) in zip(figure.subplots(1, 3), terms.items(), strict=True):
        objective = grid @ losses + term.value(grid)
        levels = np.quantile(objective, np.linspace(0, 0.9, 8) ** 1.5)
        ax.tricontourf(*(grid @ corners).T, objective, levels, colors=matplotlib.cm.Blues(np.linspace(0.6, 0.05, 7)))
        ax.fill(*corners.T, fill=False, edgecolor=GREY)
        p = cb.solve(cb.Step(losses, term)).p
        ax.plot(*p @ corners, "o", color=ORANGE, markeredgecolor="white", markersize=9)
        for arm, (x, y) in enumerate(corners):
            ax.text(x, y + (0.03 if y else -0.08), f"arm {arm}: loss {losses[arm]:g}", ha="center", size=9)
        ax.set(title=f"{title}\np = ({', '.join(f'{x:.2f}' for x in p)})", xlim=(-0.2, 1.2), ylim=(-0.1, 1), aspect=1)
        ax.axis("off")
    return figure


def replayed(name):
    """What a sample trace played in each round, and what it should have played."""
    first, *rounds = map(json.loads, (HERE.parent / "examples" / name).read_text(encoding="utf-8").splitlines())
    learner, truth = cb.learner(first["learner"], first["arms"]), []
    for line in rounds:
        truth.append(learner.probabilities())
        learner.update(arm=line["arm"], loss=line["loss"], probabilities=line["p"])
    return np.array([line["p"] for line in rounds]), np.array(truth)


def fault():
    """A fault that the eye misses and the checker does not."""
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    played, truth = replayed("faulty-tsallis-inf.jsonl")
    rounds, arm = np.arange(1, len(played) + 1), truth[-1].argmax()
    left.plot(rounds, truth[:, arm], color="#bbbbbb", linewidth=4, label="the truth")
    left.plot(rounds, played[:, arm], color=ORANGE, linewidth=1.2, label="a faulty Tsallis-INF")
    left.set(title="By eye, it looks right", xlabel="round", ylabel=f"probability of arm {arm}", ylim=(0, 1))
    left.legend(loc="lower right")
    runs = [("faulty", ORANGE, (played, truth), 1e-6), ("correct", BLUE, replayed("tsallis-inf.jsonl"), 1e-13)]
    for label, colour, (given, expected), height in runs:
        errors = abs(given / expected - 1).max(axis=1)
        right.semilogy(rounds[errors > 0], errors[errors > 0], ".", color=colour, markersize=4)
        right.text(rounds[-1], height, f"the {label} program", color=colour, ha="right")
    tolerance = cb.check_file(HERE.parent / "examples" / "tsallis-inf.jsonl").widest_tolerance
    right.axhline(tolerance, color=GREY, linestyle="--", linewidth=1)
    right.text(1, 3 * tolerance, "tolerance", color=GREY)
    right.set(
        title="Beside the oracle, it is not", xlabel="round", ylabel="relative error", yticks=[1e-15, 1e-10, 1e-5, 1]
    )
    return figure


def check():
    """How one round of a trace is checked."""
    figure = Figure(figsize=(9, 2.7), layout="constrained")
    ax = figure.subplots()
    boxes = {
        "past": (1.2, 2, "Your earlier rounds:\narm, loss and p", ORANGE),
        "learner": (4, 2, "Our learner replays them,\nand states the next step", BLUE),
        "oracle": (7, 2, "The oracle solves it,\nand proves the true p", BLUE),
        "given": (1.2, 0.5, "Your p\nin this round", ORANGE),
        "compare": (7, 0.5, "Can rounding explain\nthe difference?", BLUE),
        "match": (9.6, 1.1, "On to the\nnext round", GREEN),
        "mismatch": (9.6, -0.1, "Mismatch: look\nfor the fault", GREY),
    }
    texts = {}
    for name, (x, y, words, colour) in boxes.items():
        frame = {"boxstyle": "round,pad=0.6", "facecolor": (colour, 0.1), "edgecolor": colour}
        texts[name] = ax.text(x, y, words, ha="center", va="center", bbox=frame)
    arrows = [("past", "learner"), ("learner", "oracle"), ("oracle", "compare"), ("given", "compare")]
    for start, end in [*arrows, ("compare", "match"), ("compare", "mismatch")]:
        ends = {"patchA": texts[start].get_bbox_patch(), "patchB": texts[end].get_bbox_patch()}
        ax.annotate("", boxes[end][:2], boxes[start][:2], arrowprops={"arrowstyle": "-|>", "color": GREY} | ends)
    ax.text(8.45, 1.0, "yes", ha="center")
    ax.text(8.4, -0.15, "no", ha="center")
    ax.set(xlim=(0, 10.5), ylim=(-0.6, 2.5))
    ax.axis("off")
    return figure


def cliques():
    """Erez and Koren: a bandit between the cliques, and full information inside each."""
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    groups, colours = [[0, 1, 2], [3, 4, 5], [6, 7]], [BLUE, ORANGE, GREEN]
    totals = np.array([0.0, 0.5, 1.2, 0.8, 1.0, 1.5, 1.5, 2.0])
    p = cb.solve(cb.Step(totals, cb.TsallisShannon(groups, alpha=2))).p
    places = np.array([[0, 0], [1, 0], [0.5, 0.9], [2, 0], [3, 0], [2.5, 0.9], [4, 0], [4, 0.9]])
    for k, (group, colour) in enumerate(zip(groups, colours, strict=True)):
        for pair in combinations(group, 2):
            left.plot(*places[list(pair)].T, color=colour)
        left.scatter(*places[group].T, s=450, color=colour, zorder=2)
        for arm in group:
            left.text(*places[arm], arm, color="white", ha="center", va="center")
        starts = p[group].cumsum() - p[group]
        bars = right.barh(k, p[group], left=starts, color=colour, edgecolor="white", linewidth=1.5)
        right.bar_label(bars, group, label_type="center", color="white")
    left.set(title="Playing an arm shows its whole clique", xlim=(-0.4, 4.4), ylim=(-0.5, 1.4), aspect=1)
    left.axis("off")
    right.set(title="Tsallis entropy sets each bar's length,\nand Shannon entropy divides it", xlabel="probability")
    right.set_yticks(range(len(groups)), [f"arms {group[0]}–{group[-1]}" for group in groups])
    right.invert_yaxis()
    return figure


def memory():
    """Zheng et al.: the weight of an arm that was once good stays up, while its confidence comes and goes."""
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    arms, length, best = 1000, 200, [0, 1, 0, 1]
    learner = cb.LongTermMemory(arms, eta=0.2, bias=0, horizon=length * len(best), engine="fast")
    rows = []
    for arm in np.repeat(best, length):
        rows.append([learner.leader.probabilities(), learner.confidences()[0], learner.probabilities()])
        learner.update(losses=1 - np.eye(1, arms, arm)[0])
    titles = ["Weight w: has it ever been good?", "Confidence z: is it good now?", "Played: p ∝ w z"]
    for ax, title, values in zip(figure.subplots(1, 3), titles, np.swapaxes(rows, 0, 1), strict=True):
        for segment, arm in enumerate(best):
            ax.axvspan(segment * length, (segment + 1) * length, color=[BLUE, ORANGE][arm], alpha=0.08, linewidth=0)
        for arm, (colour, label) in enumerate([(BLUE, "arm 0"), (ORANGE, "arm 1"), (GREY, "each other arm")]):
            ax.plot(values[:, arm], color=colour, label=label)
        ax.set(title=title, xlabel="round", xlim=(0, len(rows)))
    figure.axes[0].set(yscale="log", ylabel="logarithmic scale")
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def draw(folder):
    with matplotlib.rc_context(STYLE):
        for picture in [step, fault, check, cliques, memory]:
            picture().savefig(folder / f"{picture.__name__}.png", dpi=130)


if __name__ == "__main__":
    draw(HERE)
