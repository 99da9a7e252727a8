"""Pictures of experiments. Each function draws on the given axes, or on new ones, and returns the figure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from cvxbandits.errors import InputError
from cvxbandits.experiments.measured import Measured, student_interval
from cvxbandits.experiments.wording import counted
from cvxbandits.graphs import feedback_graph
from cvxbandits.limits import MAX_DRAWN_ARMS
from cvxbandits.plotting import new_axes, plain
from cvxbandits.problem.terms import CliqueBarrier
from cvxbandits.validation import Array, choice, integer

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")  # colour-blind safe
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
NEAR_BOUND = 1.5  # times the highest curve: a bound further up would flatten the curves, and is not marked
VISIBLE_SHARE = 0.01  # of the highest probability: an arm that stays below it could not be told from the axis
MOST_BARS = 80  # more values of the regret would overlap, and are drawn as a histogram
MOST_LABELS = 100  # more names of arms would not fit in their nodes
BANDS = {"interval": ", {:g}% interval", "spread": ", middle {:g}% of runs", "none": ""}
TITLES = {
    "table": "A table of losses",
    "forecasts": "Forecasts",
    "portfolio": "A portfolio",
    "adaptive": "An adaptive adversary",
    "iid": "I.i.d. losses",
    "mdp": "An episodic MDP",
}


def plot_regret(
    results: Sequence[Measured],
    measure: str = "regret",
    ax: Axes | None = None,
    *,
    band: str = "interval",
    level: float = 0.95,
    bounds: bool = True,
    log: bool = False,
) -> Figure:
    """The mean over the runs. The `band` is its confidence "interval", the "spread" of the runs, or "none".

    With `bounds`, the legend gives each learner's guarantee, and a triangle marks one that is near enough to show.
    """
    band = choice(band, BANDS, "band")
    settings = {result.job.setting for result in results}
    figure, ax = new_axes(ax, (6.4, 4.0 + 0.1 * min(len(results), 24)))
    curves = [result.interval(measure, level) for result in results]
    top, handles = max(float(mean.max()) for mean, _, _ in curves), []
    for number, (result, (mean, low, high)) in enumerate(zip(results, curves, strict=True)):
        colour, t = COLOURS[number % len(COLOURS)], result.checkpoints
        label = _label(result, settings)
        if bounds and result.named(measure) == result.kind:
            label += _mark_bound(ax, result, colour, NEAR_BOUND * top)
        dashes, marker = DASHES[number % len(DASHES)], _marker(t)
        handles += ax.plot(t, mean, color=colour, linestyle=dashes, marker=marker, linewidth=1.6, label=plain(label))
        if band == "spread":
            low, high = np.quantile(result.measures[result.named(measure)], [(1 - level) / 2, (1 + level) / 2], axis=0)
        if band != "none" and result.job.runs > 1:
            ax.fill_between(t, low, high, color=colour, alpha=0.18, linewidth=0)
    words = " or ".join(dict.fromkeys(result.words(measure) for result in results))
    ax.set_ylabel(words[0].upper() + words[1:])
    _rounds_axis(ax, max(result.job.rounds for result in results))
    if log:
        ax.set(xscale="log", xlim=(0.9 * min(result.checkpoints[0] for result in results), None))
    notes = []
    if "regret" in words:
        notes.append(" or ".join(dict.fromkeys(f"against {result.job.comparator}" for result in results)))
    runs = sorted({result.job.runs for result in results})
    if runs[-1] > 1:
        notes.append(f"mean of {' or '.join(map(str, runs))} runs{BANDS[band].format(100 * level)}")
    ax.yaxis.set_major_formatter(_Grouped())
    _title(ax, _settings(results), "; ".join(notes))
    _legend(ax, handles)
    return figure


def _mark_bound(ax: Axes, result: Measured, colour: str, highest: float) -> str:
    """Mark the result's guarantee if it is at most `highest`, and return what the legend says of it."""
    promise = result.guarantee()
    if promise is None or promise.bound is None or not promise.applies:
        return ""
    text = f"bound {result.bound_text().replace(' (vacuous)', ', vacuous')}"
    if promise.vacuous or promise.bound > highest:
        return f" ({text})"
    ax.plot(result.checkpoints[-1], promise.bound, "v", color=colour, clip_on=False)
    return f" (▼ {text})"


def plot_tuning(results: Sequence[Measured], ax: Axes | None = None, most: int = 120) -> Figure:
    """A row for each setting that was tried, with its mean and 95% interval. Past `most` rows, each learner's best."""
    tuned = [(result, result.tuning) for result in results if result.tuning]
    settings, each = {result.job.setting for result in results}, max(most // len(tuned), 1)
    figure, ax = new_axes(ax, (6.4, 1.8 + sum(0.17 * (min(len(tuning.tried), each) + 1) for _, tuning in tuned)))
    rows: dict[int, str] = {}
    handles = []
    for number, (result, tuning) in enumerate(tuned):
        colour, (mean, low, high) = COLOURS[number % len(COLOURS)], student_interval(tuning.scores.T)
        shown = sorted(sorted(range(len(mean)), key=lambda k: (k != tuning.best, mean[k]))[:each])
        y = len(rows) + number + np.arange(len(shown))
        ax.hlines(y, low[shown], high[shown], color=colour, linewidth=1)
        ax.plot(mean[shown], y, "o", color=colour, markerfacecolor="white", markersize=4.5)
        label = plain(_label(result, settings))
        handles += ax.plot(mean[tuning.best], y[shown.index(tuning.best)], "o", color=colour, label=label)
        rows |= {int(row): plain(tuning.words(k)) for row, k in zip(y, shown, strict=True)}
    ax.set_yticks(list(rows), list(rows.values()), fontsize=8)
    words = " or ".join(dict.fromkeys(result.words(tuning.measure) for result, tuning in tuned))
    ax.set(xlabel=f"{words[0].upper()}{words[1:]} in the tuning runs", ylim=(max(rows) + 1, -1))
    ax.xaxis.set_major_formatter(_Grouped())
    ax.grid(axis="x", color="0.92", linewidth=0.6)
    cut = f"; each learner's best {each}" if any(len(tuning.tried) > each for _, tuning in tuned) else ""
    _title(ax, _settings(results), f"the filled dot was chosen{cut}")
    _legend(ax, handles)
    return figure


def plot_probabilities(result: Measured, run: int | None = None, ax: Axes | None = None, most: int = 8) -> Figure:
    """The distribution at the checkpoints, of one run or on average, for the `most` arms that peak highest."""
    kept = result.probabilities
    if not len(kept):
        raise InputError("probabilities were not kept: checkpoints × arms is too large")
    p = kept.mean(axis=0) if run is None else kept[integer(run, "run", 0, len(kept) - 1)]
    ranked = np.argsort(-(p.max(axis=0) + p.mean(axis=0)), kind="stable")
    count = p.shape[1]
    if count > integer(most, "most", 1):
        visible = np.count_nonzero(abs(p).max(axis=0) > VISIBLE_SHARE * abs(p).max())
        count = min(most, max(int(visible), 1))
    shown, rest = ranked[:count], ranked[count:]
    figure, ax = new_axes(ax)
    labels, t, handles = result.job.environment.labels, result.checkpoints, []
    for number, arm in enumerate(sorted(shown)):
        style = {"color": COLOURS[number % len(COLOURS)], "linestyle": DASHES[number // len(COLOURS) % len(DASHES)]}
        handles += ax.plot(t, p[:, arm], marker=_marker(t), linewidth=1.4, label=plain(labels[arm]), **style)  # type: ignore[arg-type]
    if len(rest):
        label = f"the other {len(rest):,} together"
        handles += ax.plot(t, p[:, rest].sum(axis=1), color="0.55", linestyle=":", label=label)
    _rounds_axis(ax, result.job.rounds)
    ax.update_datalim([(t[0], 0)])  # so that the margin above level lines is a share of their height
    ax.autoscale(axis="y")
    ax.set(ylabel="Probability", ylim=(min(0.0, float(p.min())), None))
    which = f"mean of {len(kept):,} runs" if run is None and len(kept) > 1 else f"run {run or 0}"
    _title(ax, _setting(result), f"played by {result.job.label}; {which}")
    _legend(ax, handles)
    return figure


def plot_distribution(
    values: Array, chances: Array, mean: float, rounds: int, histories: str, ax: Axes | None = None
) -> Figure:
    """The exact chance of each value of the regret, in bins if the values are many."""
    figure, ax = new_axes(ax)
    if len(values) <= MOST_BARS:
        ax.vlines(values, 0, chances, color=COLOURS[0], linewidth=3)
    else:
        ax.hist(values, bins=60, weights=chances, color=COLOURS[0])
    ax.axvline(mean, color=COLOURS[1], linestyle="--", label=f"mean {mean:.6g}")
    ax.set(xlabel=f"Regret after {rounds} rounds", ylabel="Probability", ylim=(0, None))
    ax.set_title(f"Exact distribution, over {histories} histories", loc="left", fontsize=11)
    ax.legend(frameon=False)
    return figure


def plot_gaps(t: Array, curves: Mapping[str, Array], matrix: Array, caption: str, ax: Axes | None = None) -> Figure:
    """The duality gaps of self-play, by label. One that is lost in the matrix's rounding is drawn at that level."""
    figure, ax = new_axes(ax)
    rounding = (float(np.ptp(matrix)) or 1.0) * np.finfo(float).eps
    handles = []
    for (label, gaps), colour, dashes in zip(curves.items(), COLOURS, DASHES, strict=False):
        style = {"color": colour, "linestyle": dashes, "marker": _marker(t)}
        handles += ax.plot(t, np.maximum(gaps, rounding), linewidth=1.6, label=label, **style)  # type: ignore[arg-type]
    if min(gaps.min() for gaps in curves.values()) <= rounding:
        handles.append(ax.axhline(rounding, color="0.55", linestyle=":", linewidth=1, label="0, up to rounding"))
    ax.set(xscale="log", yscale="log", xlabel="Round", ylabel="Duality gap")
    ax.grid(color="0.92", linewidth=0.6)
    _title(ax, "Self-play on a {} × {} game".format(*matrix.shape), caption)
    _legend(ax, handles)
    return figure


def plot_graph(graph: Any, cliques: Any = None, ax: Axes | None = None) -> Figure:
    """A feedback graph with a colour for each clique, by default of a smallest cover. Edges inside cliques are bold."""
    import networkx

    graph = feedback_graph(graph, None)
    if graph.arms > MAX_DRAWN_ARMS:
        raise InputError(f"graph: the limit for a picture is {MAX_DRAWN_ARMS} arms, got {graph.arms:,}")
    partition = CliqueBarrier(graph.clique_cover().value if cliques is None else cliques)
    partition.check((graph.arms,))
    clique_of, count = partition.clique_of, len(partition.cliques)
    edges = graph.shows & ~np.eye(graph.arms, dtype=bool)
    together = edges & (clique_of[:, None] == clique_of)
    places = _layout(edges, together)
    palette = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2)) if k not in (14, 15)]
    shared = [k for k, clique in enumerate(partition.cliques) if len(clique) > 1]
    colours = dict(zip(shared, palette * len(shared), strict=False))
    figure, ax = new_axes(ax, (6.4, 5.2))
    drawn = networkx.from_numpy_array(edges, create_using=networkx.DiGraph if graph.directed else networkx.Graph)
    size = min(320, 11_000 / graph.arms)
    inside = [together[edge] for edge in drawn.edges]
    networkx.draw_networkx_edges(
        drawn,
        places,
        ax=ax,
        node_size=size,
        width=[2.6 if bold else 0.7 for bold in inside],
        edge_color=[
            colours[clique_of[i]] if bold else (0.65, 0.65, 0.65, 1)
            for (i, _), bold in zip(drawn.edges, inside, strict=True)
        ],
    )
    faces = [tuple(0.45 + 0.55 * np.array(colours.get(k, (1, 1, 1))[:3])) for k in clique_of]
    networkx.draw_networkx_nodes(
        drawn, places, ax=ax, node_size=size, node_color=faces, edgecolors="0.25", linewidths=0.7
    )
    if graph.arms <= MOST_LABELS:
        names = dict(enumerate(map(plain, graph.labels)))
        networkx.draw_networkx_labels(
            drawn, places, names, ax=ax, font_size=8 if graph.arms <= 50 else 6, clip_on=False
        )
    alone = "; a white arm is a clique of its own" if len(shared) < count else ""
    ax.set_title(f"{graph.arms} arms in {counted(count, 'clique')}{alone}", loc="left", fontsize=11)
    ax.set_axis_off()
    return figure


def _layout(edges: Array, together: Array) -> dict[int, Array]:
    """A place for each node, with shorter edges inside the cliques, and with separate parts kept close."""
    import networkx

    lengths = networkx.from_numpy_array(np.where(together | together.T, 0.7, 1.0) * (edges | edges.T))
    paths = networkx.floyd_warshall_numpy(lengths)
    paths[np.isinf(paths)] = paths[np.isfinite(paths)].max() + 1
    return networkx.kamada_kawai_layout(lengths, dist={i: dict(enumerate(row)) for i, row in enumerate(paths)})


class _Grouped(ScalarFormatter):
    """Matplotlib's usual ticks, with thousands set off as on the axis of rounds."""

    def __init__(self) -> None:
        super().__init__(useOffset=False)
        self.set_powerlimits((-5, 10))

    def __call__(self, x: float, pos: int | None = None) -> str:
        return re.sub(r"(?<![.\d])\d{4,}", lambda whole: f"{int(whole[0]):,}", super().__call__(x, pos))


def _marker(t: Array) -> str:
    """A dot for a curve of one point, which would not show as a line."""
    return "o" if len(t) == 1 else ""


def _label(result: Measured, settings: set[str]) -> str:
    return result.job.label + (f" in {result.job.setting}" if len(settings) > 1 else "")


def _settings(results: Sequence[Measured]) -> str:
    count = len({result.job.setting for result in results})
    return _setting(results[0]) if count == 1 else f"{count} environments"


def _setting(result: Measured) -> str:
    """The environment in words, unless the user gave it a label."""
    job = result.job
    name, *swept = job.setting.split(", ")
    if name == job.environment.name:
        extras = job.environment.extras_in_words
        name = TITLES.get(name, f"{name.capitalize()} losses") + (f" with {extras}" if extras else "")
    return ", ".join([name, *swept, f"{job.learner.arms:,} arms"])


def _title(ax: Axes, title: str, note: str) -> None:
    """Write the title, and the note under it in smaller type."""
    ax.set_title(plain(title), loc="left", fontsize=12, pad=19 if note else 6)
    ax.annotate(plain(note), (0, 1), (0, 6), xycoords="axes fraction", textcoords="offset points", size=9, color="0.3")


def _rounds_axis(ax: Axes, rounds: int) -> None:
    ax.set(xlabel="Round", xlim=(0, rounds))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 2.5, 5, 10]))
    ax.xaxis.set_major_formatter("{x:,.0f}")
    ax.grid(color="0.92", linewidth=0.6)
    ax.set_axisbelow(True)


def _legend(ax: Axes, handles: list[Line2D], most: int = 24) -> None:
    """Put the legend under the axes, where it hides nothing."""
    longest = max(len(str(handle.get_label())) for handle in handles)
    ax.legend(
        handles=handles[:most],
        title=f"the first {most} of {len(handles)}" if len(handles) > most else None,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.5,
        ncols=max(1, min(5, 100 // (longest + 9))),
        frameon=False,
        fontsize=8,
        handlelength=2.6,
    )
