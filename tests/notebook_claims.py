"""What the notebooks' prose says of their outputs.

Each function is named after a notebook, and runs in its kernel. Its arguments are that notebook's variables.
"""

import numpy as np


def hedge(regrets, p, step, learner, minimisers, cb):
    assert regrets["follow the leader"][-1] == 10.5 > 5 * regrets["Hedge"][-1]
    softmax = np.exp([0, -0.5, -1.5]) / np.exp([0, -0.5, -1.5]).sum()
    assert np.allclose(p.value, softmax, atol=1e-3)
    assert np.allclose([cb.solve(step).p, learner.probabilities()], softmax, rtol=1e-14, atol=0)
    assert (np.diff([each[0] for each in minimisers]) > 0).all()


def learning_rate(costs, etas, worst, best, T):
    penalty, stability = np.log(2) / etas, etas * T / 8
    wins, turns = costs.values()
    assert all((cost <= np.transpose([penalty, stability]) + 1e-9).all() for cost in (wins, turns))
    assert (wins[:, 0] > 0.9 * penalty).all() and (turns[:, 1] > 0.75 * stability).all()
    assert wins[0].sum() > 20 * wins[-1].sum() and turns[-1].sum() > 20 * turns[0].sum()
    assert (worst >= np.maximum(wins.sum(axis=1), turns.sum(axis=1)) - 1e-9).all()
    assert (worst <= penalty + stability).all() and worst.argmin() == abs(np.log(etas / best)).argmin()


def exp3(seen, chance, logs, comparison, cb, T):
    assert abs(seen.sum(axis=1).mean() / chance / 250 - 1) < 3 * np.sqrt(0.95 / 0.05 / seen.size)  # three deviations
    plain, weighted = (np.mean([line["p"][0] for line in log[T // 2 :]]) for log in logs.values())
    assert abs(plain - 0.5) < 0.05 and weighted > 0.95
    wrong, right = (cb.check_rounds(cb.Exp3(3, horizon=T), log[:200]) for log in logs.values())
    assert right and wrong.diagnoses[0].fault == "missing-importance-weight"
    full, bandit = comparison
    assert np.isclose(bandit.guarantee().bound / full.guarantee().bound, 2 * np.sqrt(3))
    assert full.regret[:, -1].mean() < bandit.regret[:, -1].mean() < bandit.guarantee().bound < T / 10


def tsallis_inf(trap, trapped, fading, added, on_coins):
    assert np.array_equal(trap, [[1, 0], [0, 1]] * 2500)
    assert (trapped["UCB"].regret[:, -1] == 2500).all() and trapped["Tsallis-INF"].regret[:, -1].mean() < 25
    entropy, roots = fading.values()
    assert entropy[-1] < 1e-40 and abs(roots[-1] / (4 / 100**2) - 1) < 0.05
    for name, expected in {"Exp3, rate for T": np.sqrt(2), "Tsallis-INF": 1, "UCB": 1}.items():
        growth = np.exp(np.polyfit(range(6), np.log(added[name][-6:]), 1)[0])
        assert abs(growth - expected) < 0.07, (name, growth)
    early, middle, late = (added["Exp3, falling rate"][k : k + 2].mean() for k in (3, 6, 9))
    assert middle < 1.2 * early and late > 1.4 * middle
    assert max(regret.max() for regret in on_coins.values()) < 270  # the picture cuts off no curve but UCB's


def feedback_graphs(fading, race, learners, final, T):
    assert fading["one arm"][-1] < 1e-50 and fading["one whole clique"][-1] > 1e-5
    paper = learners["the paper's constants"]
    assert paper.parameters["alpha"] > 200 and paper.guarantee().bound > 100 * T
    scores = np.array([result.tuning.scores.mean(axis=1) for result in race][:3])
    assert (scores.max(axis=1) > 2 * scores.min(axis=1)).all() and scores.min(axis=1).max() < scores.max(axis=1).min()
    assert not any(result.tuning.edges for result in race)
    assert 2 * final["Coins"]["regret"].iloc[:3].max() < final["Coins"]["regret"]["Tsallis-INF, no graph"]
    for rows in final.values():
        assert rows["low"].iloc[:3].max() < rows["high"].iloc[:3].min()
        assert rows["regret"].idxmax() == "the paper's constants"


def long_term_memory(w, z, costs, race):
    for segment in range(9):
        assert (z[250 * segment + 200, :3] > 0.5).tolist() == [segment % 3 == expert for expert in range(3)]
    asleep = slice(450, 700)  # for expert 0
    assert z[asleep, 0].max() < 0.01 and w[asleep, 0].max() < 1.1 * w[asleep, 0].min()
    assert (w[750:, :3].min(axis=1) > 4 * w[750:, 3:].mean(axis=1)).all()
    forgetful, posteriors, reduction = (cost[3:].mean() / cost[1:3].mean() for cost in costs.values())
    assert forgetful > 0.8 and 0.4 < posteriors < 0.6 and 0.7 < reduction < 0.8
    assert all(cost[0] < cost[1:3].min() for cost in costs.values())
    assert 3.5 < costs["Algorithm 1, no bias"].sum() / costs["Fixed-share"].sum() < 4.5
    assert not any(result.tuning.edges for result in race)


def find_the_bug(regrets, found, report, log, verdicts):
    from scipy.stats import ttest_ind

    assert ttest_ind(*(regret[:, -1] for regret in regrets.values())).pvalue > 0.2
    assert found.learner == {"learner": "tsallis-inf", "arms": 4, "eta": {"scale": 2.2, "power": -0.5}}
    rare = next(t for t, line in enumerate(log, 1) if line["loss"] and line["p"][line["arm"]] < 0.01)
    assert report.first_mismatch == rare + 1 > 200
    assert (report.diagnoses[0].fault, round(report.diagnoses[0].value, 6)) == ("clipped-importance-weight", 0.01)
    assert verdicts == {"RateRepaired": "mismatch", "Repaired": "match"}


def your_own_regularizer(gaps, answers, statuses, errors, reports):
    truth = 1 / (1 + np.exp(gaps))
    assert statuses == {"optimal"} and np.allclose(answers["the oracle"], truth, rtol=1e-14, atol=0)
    solved = np.array([answers["CLARABEL"], answers["SCS"]])
    assert solved.min() == 0 and ((solved / truth).max(axis=1) > 1000).all() and abs(solved - truth).max() < 1e-4
    assert errors["divide_by_sum"].max() > 0.1 and 1e-9 < errors["stop_early"].max() < 1e-3
    assert errors["search_to_the_end"].max() < 1e-13
    assert [report.verdict for report in reports.values()] == ["mismatch", "mismatch", "match"]


def minimax_and_refute(worst, least, bound, stands, falls, too_small, ratios, losses):
    assert all((least[game] <= worst[game] + 1e-12).all() for game in worst)
    assert 0.9 < worst["full"][-1] / bound[-1] < 1 and 0.7 < least["full"][-1] / worst["full"][-1] < 0.8
    assert 1.8 < worst["bandit"][-1] / least["bandit"][-1] < 2
    assert not stands.refuted and 0.99 < stands.ratio <= 1
    assert too_small.proved and falls.proved and min(falls.losses) < 0
    assert all((ratio[losses > 0] < 1).all() for ratio in ratios.values()) and ratios[0.01][0] > 4


def games(games, balance, A, T):
    assert np.allclose(balance, [0.25, 0.5, 0.25])
    plain, optimistic = games.values()
    distance = -np.log(plain.last[0]) @ balance - np.log(plain.last[1]) @ balance  # KL, up to a constant
    assert (np.diff(distance) > 0).all() and plain.gap[-1] < 0.05 and plain.last_gap[-500:].min() > 0.4
    assert optimistic.last_gap[-100:].max() < 1e-3
    x, y = plain.last
    losses, gains = y @ A.T, x @ A
    regrets = (x * losses).sum() - losses.sum(axis=0).min() + gains.sum(axis=0).max() - (y * gains).sum()
    assert np.isclose(plain.gap[-1], regrets / T)


def real_forecasts(error, errors, forecasts, weights, chosen, grid):
    assert error[forecasts.columns].idxmin() == "last anomaly" and len(errors) == 38 * 12
    assert all(grid[0] < c < grid[-1] for c in chosen.values())
    ratio = error / error["last anomaly"]
    assert round(1 - ratio["best fixed mixture, in hindsight"], 2) == 0.03 and ratio["equal weights"] > 1.4
    assert all(1 < ratio[name] < 1.02 for name in chosen)
    assert weights["Hedge on own errors"][48:, -1].min() > 0.99 and weights["exponentiated gradient"].max() < 0.8
    assert (errors["exponentiated gradient"] - errors["last anomaly"])["2000":].sum() < 0
