"""What the notebooks' prose says of their outputs.

Each function is named after a notebook, and runs in its kernel. Its arguments are that notebook's variables.
"""

import numpy as np


def assert_proved_read_and_tested(solution, slopes, multiplier, report):
    assert solution.certified and report.verdict == "match"
    assert np.ptp(slopes) < 1e-12 and abs(slopes[0] + multiplier) < 2e-3


def hedge(regrets, solution, slopes, multiplier, report, step, learner, minimisers, cb):
    assert_proved_read_and_tested(solution, slopes, multiplier, report)
    assert regrets["follow the leader"][-1] == 10.5 > 5 * regrets["Hedge"][-1]
    assert np.allclose(np.diff(regrets["Hedge"][::2]) / 2, 0.5 / 8, rtol=0.01)  # a straight line, of slope η/8
    softmax = np.exp([0, -0.5, -1.5]) / np.exp([0, -0.5, -1.5]).sum()
    assert np.allclose([solution.p, cb.solve(step).p, learner.probabilities()], softmax, rtol=1e-14, atol=0)
    assert (np.diff([each[0] for each in minimisers.values()]) > 0).all()


def mirror_descent(solution, slopes, multiplier, report, played):
    assert_proved_read_and_tested(solution, slopes, multiplier, report)
    assert np.allclose(*played["No floor"].values(), rtol=1e-12, atol=0)
    leader, mirror = ((weights[60:] <= 0.5 + 1e-9).argmax() for weights in played["A floor of 0.01"].values())
    assert leader == 60 and mirror == 10


def learning_rate(costs, etas, worst, best, T, peek, formula):
    assert abs(peek.value - formula) < 1e-13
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


def tsallis_inf(trap, trapped, ucb_trapped, fading, added, solution, slopes, multiplier, report):
    assert_proved_read_and_tested(solution, slopes, multiplier, report)
    assert np.array_equal(trap, [[1, 0], [0, 1]] * 1000)
    assert ucb_trapped[-1] == 1000 and trapped["Tsallis-INF"].regret[:, -1].mean() < 25
    entropy, roots = fading.values()
    assert entropy[-1] < 1e-40 and abs(roots[-1] / (4 / 100**2) - 1) < 0.05
    for name, expected in {"Exp3, rate for T": np.sqrt(2), "Tsallis-INF": 1, "UCB": 1}.items():
        growth = np.exp(np.polyfit(range(6), np.log(added[name][-6:]), 1)[0])
        assert abs(growth - expected) < 0.07, (name, growth)
    early, middle, late = (added["Exp3, falling rate"][k : k + 2].mean() for k in (3, 6, 9))
    assert middle < 1.2 * early and late > 1.4 * middle


def feedback_graphs(solution, slopes, multiplier, report, whole_report, race, learners, final, results, T):
    assert_proved_read_and_tested(solution, slopes, multiplier, report)
    assert whole_report.verdict == "match" and round(solution.p[2] / solution.p[1], 1) == 3.4
    assert learners["the paper's constants"].alpha > 200 and race["the paper's constants"].guarantee().bound > 100 * T
    assert not any(result.tuning.edges for result in race if result.tuning)
    assert 2 * final["regret"].iloc[:3].max() < final["regret"]["Tsallis-INF, no graph"]
    assert final["low"].iloc[:3].max() < final["high"].iloc[:3].min()
    assert final["regret"].idxmax() == "the paper's constants"

    regret = results.pivot_table("regret", "setting", "learner", sort=False)
    ours, rival, with_prior = (
        regret[name].to_numpy() for name in ["Tsallis–Shannon", "q-ftrl", "q-ftrl, prior by clique"]
    )
    assert np.allclose([ours[0], ours[2], rival[0], rival[2]], [160, 177, 158, 260], atol=0.5, rtol=0)
    assert with_prior[2] < 1.05 * ours[2] and with_prior[3] > 2 * rival[3] and abs(ours[4] - rival[4]) < 5
    assert 1.4 * ours[3] < regret.iloc[3].drop("Tsallis–Shannon").min()


def long_term_memory(slopes, multipliers, report, ours, w, z, costs, race, results):
    assert np.allclose(slopes, -multipliers, atol=2e-3) and report.verdict == ours.verdict == "match"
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

    regret = results.pivot_table("regret", ["world", "rounds"], "learner")
    coins, turns, paper = regret.loc["coins"], regret.loc["turns"], ["Algorithm 2", "Algorithm 7"]
    added = coins[paper].diff().dropna()
    assert (added.max() < 1.4 * added.min()).all()  # ln T adds the same with each factor of 4
    assert np.allclose(coins["past posteriors, rate for T"].pct_change().dropna(), 1, atol=0.1)  # and √T doubles
    assert np.allclose(turns.filter(like="tuned").pct_change().dropna(), 3, atol=0.1)
    assert (turns[paper].pct_change().dropna() < 1.6).all(axis=None)
    short, long = (regret.xs(rounds, level="rounds") for rounds in (4000, 256_000))
    assert (short["past posteriors, η = 0.2"] < short[paper].min(axis=1)).all()
    assert 1.8 < long.drop(columns="Algorithm 2").max().min() / long["Algorithm 2"].max() < 2.2


def find_the_bug(regrets, found, report, log, verdicts):
    from scipy.stats import ttest_ind

    assert ttest_ind(*(regret[:, -1] for regret in regrets.values())).pvalue > 0.2
    assert found.learner == {"learner": "tsallis-inf", "arms": 4, "eta": {"scale": 2.2, "power": -0.5}}
    rare = next(t for t, line in enumerate(log, 1) if line["loss"] and line["p"][line["arm"]] < 0.01)
    assert report.first_mismatch == rare + 1 > 200
    assert (report.diagnoses[0].fault, round(report.diagnoses[0].value, 6)) == ("clipped-importance-weight", 0.01)
    assert verdicts == {"RateRepaired": "mismatch", "Repaired": "match"}


def training_loop(report, after):
    assert (report.verdict, report.first_wrong, after.verdict) == ("mismatch", "p", "match")
    assert list(report.fitted) == ["smoothing"] and np.isclose(report.fitted["smoothing"], 0.03 / 1.02)


def your_own_regularizer(gaps, answers, statuses, errors, early, to_the_end, solution, slopes, multiplier):
    assert_proved_read_and_tested(solution, slopes, multiplier, to_the_end)
    truth = 1 / (1 + np.exp(gaps))
    assert statuses == {"optimal"} and np.allclose(answers["the oracle"], truth, rtol=1e-14, atol=0)
    solved = np.array([answers["CLARABEL"], answers["SCS"]])
    assert solved.min() == 0 and ((solved / truth).max(axis=1) > 1000).all() and abs(solved - truth).max() < 1e-4
    assert errors["divide_by_sum"].max() > 0.1 and 1e-9 < errors["stop_early"].max() < 1e-3
    assert errors["search_to_the_end"].max() < 1e-13
    assert early.verdict == "mismatch"


def minimax_and_refute(worst, least, bound, stands, falls, too_small, ratios, losses):
    assert all((least[game] <= worst[game] + 1e-12).all() for game in worst)
    assert 0.9 < worst["full"][-1] / bound[-1] < 1 and 0.7 < least["full"][-1] / worst["full"][-1] < 0.8
    assert 1.8 < worst["bandit"][-1] / least["bandit"][-1] < 2
    assert not stands.refuted and 0.99 < stands.ratio <= 1
    assert too_small.proved and falls.proved and min(falls.losses) < 0
    assert all((ratio[losses > 0] < 1).all() for ratio in ratios.values()) and ratios[0.01][0] > 4


def games(games, balance, multipliers, v, A, T):
    assert balance.tolist() == [0.25, 0.5, 0.25] and v.value == 0 and np.allclose(multipliers, balance, atol=1e-4)
    plain, optimistic = games.values()
    distance = -np.log(plain.last[0]) @ balance - np.log(plain.last[1]) @ balance  # KL, up to a constant
    assert (np.diff(distance) > 0).all() and plain.gap[-1] < 0.05 and plain.last_gap[-500:].min() > 0.4
    assert optimistic.last_gap[-100:].max() < 1e-3
    x, y = plain.last
    losses, gains = y @ A.T, x @ A
    regrets = (x * losses).sum() - losses.sum(axis=0).min() + gains.sum(axis=0).max() - (y * gains).sum()
    assert np.isclose(plain.gap[-1], regrets / T)


def real_forecasts(error, errors, forecasts, weights, chosen, grid, hindsight, multipliers):
    assert ((hindsight == 0) == (multipliers > 1e-4)).all()
    assert error[forecasts.columns].idxmin() == "last anomaly" and len(errors) == 38 * 12
    assert all(grid[0] < c < grid[-1] for c in chosen.values())
    ratio = error / error["last anomaly"]
    assert round(1 - ratio["best fixed mixture, in hindsight"], 2) == 0.03 and ratio["equal weights"] > 1.4
    assert all(1 < ratio[name] < 1.02 for name in chosen)
    assert weights["Hedge on own errors"][48:, -1].min() > 0.99 and weights["exponentiated gradient"].max() < 0.8
    assert (errors["exponentiated gradient"] - errors["last anomaly"])["2000":].sum() < 0
