"""The notebooks' pictures. Each function draws numbers that its notebook has worked out, so you need not read this."""

import matplotlib.pyplot as plt
import numpy as np

import cvxbandits as cb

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


def panels(titles, xlabel: str, ylabel: str, height: float = 3.3) -> np.ndarray:
    """A row of axes with one vertical scale."""
    width = 6.4 if len(titles) == 1 else 9
    axes = plt.subplots(1, len(titles), figsize=(width, height), sharey=True, squeeze=False)[1][0]
    for ax, title in zip(axes, titles, strict=True):
        ax.set(title=title, xlabel=xlabel)
    axes[0].set_ylabel(ylabel)
    return axes


def legend_below(ax: plt.Axes, columns: int = 4) -> None:
    """The legend of these axes, under the whole figure, where it hides nothing."""
    ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=columns)


def triangle(ax: plt.Axes, names: list[str]) -> None:
    """The distributions over three arms. The point p is drawn at `p @ CORNERS`."""
    ax.fill(*CORNERS.T, fill=False, linewidth=0.8)
    for name, (x, y) in zip(names, CORNERS, strict=True):
        ax.text(0.07 + 0.86 * x, y + (0.03 if y else -0.08), name, ha="center")
    ax.set(aspect="equal", ylim=(-0.1, 0.97))
    ax.axis("off")


def by_round(curves: dict, ylabel: str) -> None:
    """A panel for each title in `curves`, and in it a line for each name."""
    axes = panels(curves, "round", ylabel)
    for ax, lines in zip(axes, curves.values(), strict=True):
        for name, values in lines.items():
            ax.plot(np.arange(1, len(values) + 1), values, label=name)
    legend_below(axes[0])


def regrets(comparisons: dict) -> None:
    """A panel for each comparison, with each learner's mean regret and its 95% interval."""
    axes = panels(comparisons, "round", "pseudo-regret, with 95% intervals", 3.5)
    for ax, comparison in zip(axes, comparisons.values(), strict=True):
        _intervals(ax, comparison)
    legend_below(axes[0], 3)


def _intervals(ax: plt.Axes, comparison: cb.Comparison) -> None:
    for result in comparison:
        mean, low, high = result.interval()
        (line,) = ax.plot(result.checkpoints, mean, label=result.job.label)
        ax.fill_between(result.checkpoints, low, high, color=line.get_color(), alpha=0.2, linewidth=0)


def fading(lags: np.ndarray, chances: dict, xlabel: str) -> None:
    (ax,) = panels([""], xlabel, "its probability")
    for name, chance in chances.items():
        ax.loglog(lags, chance, label=name)
    ax.set_ylim(1e-6, 1)
    legend_below(ax)


def leader_and_hedge(played: dict, regrets: dict) -> None:
    left, right = plt.subplots(1, 2, figsize=(9, 3.2))[1]
    for name, regret in regrets.items():
        rounds = np.arange(1, len(regret) + 1)
        left.plot(rounds, played[name][:, 0], ".-", label=name)
        right.plot(rounds, regret, ".-")
    left.set(xlabel="round", ylabel="weight on arm 0", xticks=[1, 5, 10, 15, 20], title="The leader jumps")
    right.set(xlabel="round", ylabel="regret", xticks=[1, 5, 10, 15, 20], title="and pays for every jump")
    legend_below(left)


def objective_on_triangle(losses: np.ndarray, minimisers: dict) -> None:
    grid = np.array([(i, j, 90 - i - j) for i in range(1, 89) for j in range(1, 90 - i)]) / 90
    axes = plt.subplots(1, len(minimisers), figsize=(9, 3))[1]
    for ax, (eta, p) in zip(axes, minimisers.items(), strict=True):
        height = grid @ losses + (grid * np.log(grid)).sum(axis=1) / eta
        levels = np.quantile(height, [0.02, 0.1, 0.25, 0.45, 0.7])
        ax.tricontour(*(grid @ CORNERS).T, height, levels, colors="0.7", linestyles="-")
        ax.plot(*p @ CORNERS, "C1o")
        triangle(ax, [f"arm {arm}: L = {loss:g}" for arm, loss in enumerate(losses)])
        ax.set_title(f"η = {eta}")


def gap_above_tangent(q: float, p: float) -> None:
    """The Bregman divergence of the negative entropy on two arms, which have the weights x and 1 − x."""

    def regularizer(x):
        return x * np.log(x) + (1 - x) * np.log(1 - x)

    def tangent(x):
        return regularizer(q) + np.log(q / (1 - q)) * (x - q)

    x = np.linspace(0.001, 0.999, 300)
    (ax,) = panels([""], "weight on arm 0", "negative entropy on two arms")
    ax.plot(x, regularizer(x), label="the regularizer R")
    ax.plot(x, tangent(x), "k--", linewidth=1, label="its tangent at q")
    ax.plot([p, p], [tangent(p), regularizer(p)], "C1", linewidth=3, label="the divergence D(p, q)")
    ax.plot([q, p], [regularizer(q), regularizer(p)], "ko")
    ax.set_xticks([0, q, p, 1], ["0", "q", "p", "1"])
    legend_below(ax)


def two_costs(etas: np.ndarray, costs: dict, penalty: np.ndarray, stability: np.ndarray) -> None:
    axes = panels(costs, "learning rate η", "part of the regret")
    for ax, cost in zip(axes, costs.values(), strict=True):
        ax.semilogx(etas, cost[:, 0], "C2o", label="penalty")
        ax.semilogx(etas, penalty, "C2--", label="its bound, ln K / η")
        ax.semilogx(etas, cost[:, 1], "C3s", label="stability")
        ax.semilogx(etas, stability, "C3--", label="its bound, η T / 8")
    legend_below(axes[0])


def bound_and_worst(etas: np.ndarray, bound: np.ndarray, worst: np.ndarray, derived: float) -> None:
    (ax,) = panels([""], "learning rate η", "regret")
    ax.semilogx(etas, bound, "k--", label="the bound")
    ax.semilogx(etas, worst, "o", label="the worst table")
    ax.axvline(derived, color="C1", label="the derived rate")
    ax.set_ylim(0)
    legend_below(ax)


def summed_estimates(estimates: dict, loss: float) -> None:
    axes = panels(estimates, "round", "the arm's summed loss")
    for ax, runs in zip(axes, estimates.values(), strict=True):
        rounds = np.arange(1, runs.shape[1] + 1)
        ax.plot(rounds, runs.cumsum(axis=1).T, "C0", linewidth=0.9)[0].set_label("single runs")
        ax.plot(rounds, loss * rounds, "k--", label="the truth")
    legend_below(axes[0])


def probabilities(logs: dict, means: np.ndarray) -> None:
    axes = panels(logs, "round", "probability of the arm")
    for ax, log in zip(axes, logs.values(), strict=True):
        ax.plot([line["p"] for line in log], label=[f"mean loss {mean}" for mean in means])
        ax.set_ylim(0, 1)
    legend_below(axes[0])


def coins_and_trap(horizons: np.ndarray, on_coins: dict, trapped: cb.Comparison, ucb: np.ndarray) -> None:
    left, right = panels(["Coins", "The table written against UCB"], "rounds T", "mean regret", 3.6)
    for name, regret in on_coins.items():
        left.semilogx(horizons, regret, ".-", label=name)
    _intervals(right, trapped)
    right.plot(np.arange(1, len(ucb) + 1), ucb)
    top = 1.1 * max(regret.max() for regret in on_coins.values())
    right.text(0.35 * len(ucb), 0.85 * top, f"UCB goes on to {ucb[-1]:,.0f}", color="C3")
    left.set_ylim(-4, top)
    legend_below(left)


def doublings(horizons: np.ndarray, added: dict) -> None:
    (ax,) = panels(["On the coins"], "rounds T", "regret added from T/2 to T", 3.7)
    for name, regret in added.items():
        ax.loglog(horizons[1:], regret, ".-", label=name)
    ax.loglog(horizons[1:], 0.4 * np.sqrt(horizons[1:]), "k:", label="the slope of √T")
    ax.minorticks_off()
    ax.set_yticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
    legend_below(ax, 3)


def graph(feedback: cb.FeedbackGraph, cliques: list) -> None:
    cb.plot_graph(feedback, cliques, plt.subplots(figsize=(5, 3.2))[1])


def cost_per_clique(results) -> None:
    (ax,) = panels([""], "sizes of the cliques, and where the best arm is", "pseudo-regret, with 95% intervals")
    ax.figure.set_size_inches(9, 4)
    for place, (name, rows) in enumerate(results.groupby("learner", sort=False)):
        ax.bar(np.arange(len(rows)) + 0.16 * (place - 2), rows.regret, 0.15, yerr=rows.margin, label=name)
    ax.set_xticks(range(len(rows)), [setting.replace(", ", "\n") for setting in rows.setting])
    legend_below(ax, 3)


def memory(w: np.ndarray, z: np.ndarray, p: np.ndarray, length: int) -> None:
    axes = plt.subplots(3, figsize=(9, 6), sharex=True)[1]
    for ax, values, name in zip(axes, [w, z, p], ["weight w", "confidence z", "played p"], strict=True):
        ax.plot(values[:, :3], label=["expert 0", "expert 1", "expert 2"])
        ax.plot(values[:, 3:].mean(axis=1), "0.5", label="the mean of the others")
        ax.set(ylabel=name, xticks=range(0, len(p) + 1, length), xlim=(0, len(p)))
        ax.grid(axis="x")
    axes[0].set_yscale("log")
    axes[2].set_xlabel("round; the best expert changes at each line")
    legend_below(axes[0])


def segment_costs(costs: dict, distinct: int) -> None:
    titles = [f"{name}: {cost.sum():.0f} in all" for name, cost in costs.items()]
    axes = panels(titles, "segment", "pseudo-regret in the segment")
    for ax, cost in zip(axes, costs.values(), strict=True):
        segments = np.arange(1, len(cost) + 1)
        ax.bar(segments[:distinct], cost[:distinct], color="C4", label="a new expert")
        ax.bar(segments[distinct:], cost[distinct:], color="C5", label="an expert that was best before")
        ax.set_xticks(segments)
    legend_below(axes[0])


def both_worlds(results) -> None:
    axes = panels(["Coins", "Two experts take turns"], "rounds T", "regret", 4.2)
    for ax, world in zip(axes, ["coins", "turns"], strict=True):
        for name, rows in results[results.world == world].groupby("learner", sort=False):
            ax.loglog(rows.rounds, rows.regret, "o-" if name.startswith("Algorithm") else ".--", label=name)
    legend_below(axes[0], 3)


def single_runs(regrets: dict) -> None:
    titles = [f"{name}: {regret[:, -1].mean():.0f} on average" for name, regret in regrets.items()]
    axes = panels(titles, "round", "pseudo-regret")
    for ax, regret in zip(axes, regrets.values(), strict=True):
        ax.plot(regret.T, "0.75", linewidth=0.7)[0].set_label("single runs")
        ax.plot(regret.mean(axis=0), linewidth=2, label="their mean")
    legend_below(axes[0])


def training(log: list[dict]) -> None:
    left, right = plt.subplots(1, 2, figsize=(9, 3.2))[1]
    left.semilogy([row["loss"] for row in log], label=[f"source {k}" for k in range(len(log[0]["p"]))])
    right.plot([row["p"] for row in log])
    left.set(xlabel="step", ylabel="loss")
    right.set(xlabel="step", ylabel="weight p", ylim=0)
    legend_below(left)


def solvers(gaps: np.ndarray, truth: np.ndarray, answers: dict) -> None:
    (ax,) = panels([""], "gap $g$", "probability $p_1$ of the worse arm", 3.6)
    ax.semilogy(gaps, truth, "k", linewidth=1, label="the truth")
    for (name, found), marker in zip(answers.items(), "xso", strict=True):
        ax.semilogy(gaps, found, marker, fillstyle="none", label=name)
    legend_below(ax)


def formulas(spreads: np.ndarray, truth: np.ndarray, answers: dict, errors: dict) -> None:
    left, right = plt.subplots(1, 2, figsize=(9, 3.6))[1]
    left.plot(spreads, truth[:, 0], "ko", fillstyle="none", label="the oracle")
    for (name, p), style in zip(answers.items(), ["C1-", "C4-", "C0--"], strict=True):
        left.plot(spreads, p[:, 0], style, label=name)
        right.semilogy(spreads, np.maximum(errors[name], 1e-16), style, marker=".")
    left.set(xlabel="$g$ in the losses $(0, g/2, g)$", ylabel="probability of the best arm", title="To the eye")
    right.set(xlabel="$g$ in the losses $(0, g/2, g)$", ylabel="largest relative error", title="To the oracle")
    legend_below(left)


def minimax(horizons: dict, worst: dict, least: dict, bound: np.ndarray) -> None:
    axes = panels(["Hedge, with full feedback", "Exp3, with bandit feedback"], "rounds T", "regret", 3.6)
    for ax, feedback in zip(axes, ["full", "bandit"], strict=True):
        ax.plot(horizons[feedback], worst[feedback], "o-", label="the learner's worst table")
        ax.plot(horizons[feedback], least[feedback], "s-", label="minimax")
    axes[0].plot(horizons["full"], bound, "k--", label="Hedge's bound")
    axes[1].set(xticks=horizons["bandit"], ylim=0)
    legend_below(axes[0])


def two_sides(losses: np.ndarray, ratios: dict) -> None:
    (ax,) = panels([""], "the arm's loss", "left side / right side", 3.6)
    for chance, ratio in ratios.items():
        ax.plot(losses, ratio, label=f"probability {chance}")
    ax.axhline(1, color="k", linestyle="--", label="false above this line")
    ax.set_ylim(0)
    legend_below(ax, 2)


def orbits(games: dict, balance: np.ndarray, moves: list[str], rounds: int = 600) -> None:
    axes = plt.subplots(1, 2, figsize=(8.5, 4))[1]
    for ax, (name, game) in zip(axes, games.items(), strict=True):
        ax.plot(*(game.last[0][:rounds] @ CORNERS).T, linewidth=0.7, label=f"the row player, for {rounds} rounds")
        ax.plot(*(game.average[0][:rounds] @ CORNERS).T, linewidth=1.2, label="its average so far")
        ax.plot(*balance @ CORNERS, "k*", markersize=10, label="the equilibrium")
        triangle(ax, moves)
        ax.set_title(name)
    legend_below(axes[0])


def duality_gaps(games: dict) -> None:
    axes = panels(games, "round", "duality gap")
    for ax, game in zip(axes, games.values(), strict=True):
        ax.loglog(game.checkpoints, game.last_gap, linewidth=0.8, label="this round's distributions")
        ax.loglog(game.checkpoints, game.gap, linewidth=1.2, label="their averages")
        ax.set_ylim(1e-5, 5)
    legend_below(axes[0])


def temperatures(observed, forecasts, title: str) -> None:
    ax = plt.subplots(figsize=(9, 3.3))[1]
    ax.plot(observed, "k", linewidth=2.5, label="observed")
    ax.plot(forecasts, linewidth=1, label=forecasts.columns)
    ax.set(xlabel="month", ylabel="temperature, °C", title=title)
    legend_below(ax, 6)


def extra_errors(extra) -> None:
    (ax,) = panels(["Extra error over the best forecaster (below 0 is better)"], "year", "summed squared error, °C²")
    for name, style in zip(extra, ["C0", "C1", "k--"], strict=True):
        ax.plot(extra[name].cumsum(), style, label=name)
    ax.axhline(0, color="0.6", linewidth=1)
    legend_below(ax, 2)


def stacked_weights(weights: dict, forecasts) -> None:
    axes = panels(weights, "year", "weight")
    for ax, each in zip(axes, weights.values(), strict=True):
        ax.stackplot(forecasts.index, each.T, labels=forecasts.columns)
        ax.set(xlim=forecasts.index[[0, -1]], ylim=(0, 1))
    legend_below(axes[0], 5)
