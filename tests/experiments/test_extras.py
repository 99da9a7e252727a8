"""Sleeping arms, hints, advice, delays and logged rates. Expected values come from plain loops over the rounds."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest
from conftest import read_lines
from scipy import stats

import cvxbandits as cb
from cvxbandits.formats.traces import round_records

MEANS = np.array([0.2, 0.5, 0.7])
COINS = cb.Bernoulli(MEANS)
ROUNDS = 300  # more than one block
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.random((ROUNDS, 3))
AWAKE = RANDOM.choice([0, 0.5, 1], (ROUNDS, 3))
AWAKE[~AWAKE.any(axis=1), 1] = 1
ADVICE = RANDOM.dirichlet(np.ones(3), (ROUNDS, 4))


def fast(name, **parameters):
    return cb.learner(name, arms=3, horizon=ROUNDS, engine="fast", **parameters)


def records(result, run=0):
    return [record for chunk in result.trace(run).chunks() for record in round_records(chunk)]


def column(result, key, run=0):
    return np.array([record[key] for record in records(result, run)])


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def test_sleeping_hedge_against_a_plain_loop():
    result = cb.simulate(fast("hedge", eta=0.3), cb.LossTable(TABLE).with_extras(awake=AWAKE), checkpoints="all")
    regrets, expected = np.zeros(3), []
    for losses, awake in zip(TABLE, AWAKE, strict=True):
        p = awake * softmax(0.3 * regrets) / (awake @ softmax(0.3 * regrets))
        regrets += awake * (p @ losses - losses)
        expected.append(regrets.max())
    assert result.regret[0] == pytest.approx(expected, abs=1e-10)
    assert "the best arm while awake" in str(result)


def test_each_kind_of_sleeping_regret_for_a_bandit():
    losses = column(cb.simulate(fast("hedge"), COINS, runs=2), "losses", 1)
    result = cb.simulate(fast("exp3"), COINS.with_extras(awake=AWAKE), runs=2, checkpoints=[100, 257])
    p, arms = column(result, "p", 1), column(result, "arm", 1)
    assert AWAKE[range(ROUNDS), arms].all()
    for k, end in enumerate([100, 257, ROUNDS]):
        for measure, own, each in [
            ("pseudo_regret", p @ MEANS, [MEANS] * ROUNDS),
            ("expected_regret", (p * losses).sum(axis=1), losses),
            ("realised_regret", losses[range(ROUNDS), arms], losses),
        ]:
            wanted = max(sum(AWAKE[t, i] * (own[t] - each[t][i]) for t in range(end)) for i in range(3))
            assert result.measures[measure][1, k] == pytest.approx(wanted, abs=1e-10)


def test_sleeping_regret_against_every_sequence_with_one_switch():
    table, awake = TABLE[:9], AWAKE[:9]
    result = cb.simulate(fast("fixed-share"), cb.LossTable(table).with_extras(awake=awake), segments=2)
    r = awake * ((column(result, "p") * table).sum(axis=1, keepdims=True) - table)
    wanted = max(r[:t, i].sum() + r[t:, j].sum() for t, i, j in product(range(9), range(3), range(3)))
    assert result.regret[0, -1] == pytest.approx(wanted)
    assert result.measures["static_regret"][0, -1] == pytest.approx(r.sum(axis=0).max())


def test_a_portfolio_of_assets_that_sleep():
    x = 0.9 + 0.2 * TABLE
    result = cb.simulate(fast("omd", eta=0.1), cb.Portfolio(x).with_extras(awake=AWAKE))
    growth = (column(result, "p") * x).sum(axis=1, keepdims=True)
    assert result.regret[0, -1] == pytest.approx((AWAKE * np.log(x / growth)).sum(axis=0).max())


def test_exp4_against_a_plain_loop():
    result = cb.simulate(fast("exp4", experts=4, gamma=0.2), cb.LossTable(TABLE).with_extras(advice=ADVICE))
    scores, experts, own, drawn = np.zeros(4), np.zeros(4), 0, 0
    for losses, advice, arm in zip(TABLE, ADVICE, column(result, "arm"), strict=True):
        p = 0.8 * softmax(scores) @ advice + 0.2 / 3
        scores += 0.2 / 3 * advice[:, arm] * (1 - losses[arm]) / p[arm]
        experts, own, drawn = experts + advice @ losses, own + p @ losses, drawn + losses[arm]
    assert result.regret[0, -1] == pytest.approx(own - experts.min())
    assert result.realised_regret[0, -1] == pytest.approx(drawn - experts.min())
    assert "against the best expert" in str(result)


def test_advice_over_sleeping_arms():
    result = cb.simulate(fast("exp4", experts=4), COINS.with_extras(advice=ADVICE, awake=AWAKE))
    r = AWAKE * ((column(result, "p") @ MEANS)[:, None] - MEANS)
    assert result.pseudo_regret[0, -1] == pytest.approx(sum(ADVICE[t] @ r[t] for t in range(ROUNDS)).max())


def test_hints_delays_and_logged_rates_against_a_plain_loop():
    hints, delays, rates = TABLE[::-1], np.arange(ROUNDS) % 7, 1 / np.arange(2, ROUNDS + 2) ** 0.3
    wide = cb.LossTable(10 * TABLE - 5).with_extras(hint=10 * hints - 5, delay=delays, eta=rates)
    result = cb.simulate(fast("hedge", eta="logged"), wide, rescale=[-5, 5], checkpoints="all")
    for t, p in enumerate(result.probabilities[0]):
        arrived = sum((TABLE[s] for s in range(t) if s + delays[s] < t), np.zeros(3))
        assert p == pytest.approx(softmax(-rates[t] * (arrived + hints[t])), rel=1e-9)


def test_random_sleep_is_independent_given_that_an_arm_is_awake():
    chance = np.array([0.1, 0.3, 0.2])
    result = cb.simulate(cb.Hedge(3, engine="fast"), COINS.with_extras(awake={"chance": chance}), 2000)
    awake, patterns = column(result, "awake"), np.array(list(product([0, 1], repeat=3)))[1:]
    odds = np.where(patterns, chance, 1 - chance).prod(axis=1)
    counts = [(awake == pattern).all(axis=1).sum() for pattern in patterns]
    assert stats.chisquare(counts, 2000 * odds / odds.sum()).pvalue > 0.01


def test_the_other_random_models():
    table = cb.LossTable(TABLE)
    result = cb.simulate(fast("hedge"), table.with_extras(hint={"noise": 0.25}, delay={"mean": 3}))
    assert stats.kstest(((column(result, "hint") - TABLE) / 0.25).ravel(), "norm").pvalue > 0.01
    assert column(result, "delay").mean() == pytest.approx(3, abs=3 * (3 * 4 / ROUNDS) ** 0.5)
    assert set(column(cb.simulate(fast("hedge"), table.with_extras(delay={"most": 2})), "delay")) == {0, 1, 2}
    advised = table.with_extras(advice={"accuracy": [1, 0.5, 0], "uniform": True})
    advice = column(cb.simulate(fast("exp4", experts=4), advised), "advice")
    right = advice[range(ROUNDS), :, TABLE.argmin(axis=1)].mean(axis=0)
    assert right == pytest.approx([1, 2 / 3, 1 / 3, 1 / 3], abs=3 * (2 / 9 / ROUNDS) ** 0.5)


class Naps:
    """Arm 0 changes its state at random, so the function must remember."""

    awake = True

    def __call__(self, now):
        self.awake ^= now.generator.random() < 0.3
        return [self.awake, True, 0.5]


KINDS = {
    "sleep": ("hedge", {}, {"awake": {"chance": 0.6}}),
    "sleep that remembers": ("boa", {}, {"awake": Naps()}),
    "sleep beside weights of 0": ("ml-poly", {}, {"awake": {"chance": 0.6}}),
    "sleep on a graph": ("exp3-set", {"graph": [[0, 1]]}, {"awake": AWAKE}),
    "hints": ("omd", {"eta": 0.2}, {"hint": {"noise": 0.1}}),
    "hints for regret matching": ("regret-matching", {"plus": True}, {"hint": lambda now: now.losses / 2}),
    "a constant delay": ("delayed-tsallis", {}, {"delay": 5}),
    "random delays": ("exp3", {}, {"delay": {"mean": 4}}),
    "advice": ("exp4-p", {"experts": 2}, {"advice": {"accuracy": [0.7], "uniform": True}, "delay": 2}),
    "rates": ("exp3-ix", {}, {"eta": lambda now: 0.1 + now.generator.random(), "gamma": 0.05}),
    "a rate per arm": ("log-barrier-omd", {}, {"eta": 0.01 + TABLE / 10}),
    "late sets": ("semi-bandit-hybrid", {"size": 2}, {"delay": 3, "hint": [0, 0.5, 0.5]}),
    "all at once": (
        "tsallis-inf",
        {"prior": [1, 2, 3], "mixing": 0.1},
        {"awake": {"chance": 0.8}, "hint": {"noise": 0.5}, "delay": np.arange(ROUNDS) % 3},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_audited_and_checked_and_does_not_depend_on_the_batch(tmp_path, kind):
    name, parameters, extras = KINDS[kind]
    learner, environment = fast(name, **parameters), COINS.with_extras(**extras)
    whole = cb.simulate(learner, environment, 40, 3, audit=3)
    assert whole.audit.steps >= 3
    assert json.loads(json.dumps(whole.specification))["environment"].keys() >= extras.keys()
    apart = cb.simulate(learner, environment, 40, 1, checkpoints=1)
    for measure, values in apart.measures.items():
        assert np.array_equal(values[:, -1], whole.measures[measure][:1, -1])
    whole.trace(2).save(tmp_path / "t.jsonl")
    lines = read_lines(tmp_path / "t.jsonl")[1:]
    assert [line["p"] for line in lines] == whole.probabilities[2].tolist()
    assert all(line.keys() >= extras.keys() for line in lines)
    assert cb.check_file(tmp_path / "t.jsonl").verdict == "match"


def test_extras_change_neither_the_losses_nor_each_other():
    plain, asleep = (cb.simulate(fast("hedge"), COINS.with_extras(awake=awake)) for awake in (None, {"chance": 0.5}))
    late = cb.simulate(fast("hedge"), COINS.with_extras(delay={"most": 3}).with_extras(awake={"chance": 0.5}))
    awake = column(asleep, "awake")
    assert np.array_equal(awake, column(late, "awake"))
    assert np.array_equal(column(late, "losses"), column(plain, "losses"))
    assert not COINS.extras


def test_there_is_no_pseudo_regret_if_the_learner_may_hear_of_the_losses():
    told = cb.simulate(fast("hedge", eta=50), cb.Bernoulli([0.5] * 3).with_extras(hint={"noise": 0}))
    assert told.pseudo_regret is None
    assert cb.simulate(fast("hedge"), COINS.with_extras(hint=MEANS)).pseudo_regret is not None


@pytest.mark.parametrize(
    ("learner", "extras", "wanted"),
    [
        (fast("hedge"), {"awake": AWAKE}, "needs no sleeping arms"),
        (fast("hedge"), {"hint": MEANS}, "needs no hints"),
        (fast("exp3"), {"delay": 2}, "needs no delays"),
        (fast("exp3"), {"eta": 0.5}, "needs no logged rate"),
        (fast("exp4", experts=4), {"advice": ADVICE}, "none unless an expert is known to be uniform"),
        (fast("exp4", experts=1), {"advice": [[1 / 3] * 3], "delay": 1}, "needs no delays"),
    ],
)
def test_no_bound_is_shown_that_the_theorem_does_not_cover(learner, extras, wanted):
    row = cb.simulate(learner, COINS.with_extras(**extras), 10).summary().iloc[0]
    assert wanted in row["guarantee"]
    assert "bound" not in row
    assert not learner._additions


def test_bounds_that_do_apply():
    advised = COINS.with_extras(advice=[[1, 0, 0], [1 / 3] * 3])
    bound = cb.simulate(fast("exp4", experts=2, gamma=0.1), advised).summary()["bound"][0]
    assert bound == pytest.approx((np.e - 1) * 0.1 * ROUNDS + 3 * np.log(2) / 0.1)
    assert cb.simulate(fast("corral"), COINS.with_extras(delay=0), 5).job.environment.extras == {}


def test_an_experiment_file_reads_tables_beside_it(command, tmp_path):
    pd.DataFrame(1 * (AWAKE[:20] > 0), columns=list("abc")).to_csv(tmp_path / "awake.csv")
    pd.DataFrame(ADVICE[:20].reshape(20, -1)).add_prefix("x").assign(wait=2).to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "e.toml").write_text("""
        traces = [0]
        pictures = []
        learner = { name = "exp4", gamma = 0.2, prior = [1, 1, 1, 2] }
        [environment]
        name = "bernoulli"
        means = [0.2, 0.5, 0.7]
        awake = "awake.csv"
        advice = { file = "log.csv", ignore = "wait" }
        delay = { file = "log.csv", columns = "wait" }
    """)
    assert command("run", tmp_path / "e.toml", "--out", tmp_path / "out")[0] == 0
    environment = COINS.with_extras(awake=AWAKE[:20] > 0, advice=ADVICE[:20], delay=2)
    wanted = cb.simulate(fast("exp4", experts=4, gamma=0.2, prior=[1, 1, 1, 2]), environment).regret[0]
    assert pd.read_csv(tmp_path / "out" / "regret.csv")["regret"].tolist() == pytest.approx(wanted)
    assert command("check", next((tmp_path / "out").glob("trace-*")))[0] == 0
    pd.DataFrame(np.ones((20, 3)), columns=list("abc")).to_csv(tmp_path / "awake.csv")
    assert command("run", tmp_path / "e.toml", "--out", tmp_path / "out")[0] == 2  # the folder holds other data


def test_missing_forecasts_sleep(command, tmp_path):
    forecasts, target = np.where(AWAKE > 0, 10 * TABLE, np.nan), 10 * TABLE.mean(axis=1)
    pd.DataFrame(forecasts, columns=list("abc")).assign(y=target).to_csv(tmp_path / "f.csv", index=False)
    (tmp_path / "e.toml").write_text("""
        traces = [0]
        pictures = []
        learner = "ml-poly"
        environment = { name = "forecasts", file = "f.csv", target = "y", missing = "asleep" }
    """)
    assert command("run", tmp_path / "e.toml", "--out", tmp_path / "out")[0] == 0
    regrets, squares, mixed = np.zeros(3), np.zeros(3), 0
    for f, y in zip(forecasts, target, strict=True):
        awake, f = ~np.isnan(f), np.nan_to_num(f)
        weights = awake * np.maximum(regrets, 0) / (1 + squares)
        p = weights / weights.sum() if weights.any() else awake / awake.sum()
        r = awake * (p @ (f - y) ** 2 - (f - y) ** 2)
        regrets, squares, mixed = regrets + r, squares + r * r, mixed + (p @ f - y) ** 2
    found = pd.read_csv(tmp_path / "out" / "summary.csv").iloc[0]
    assert (found["regret"], found["forecast_loss"]) == pytest.approx((regrets.max(), mixed))
    assert command("check", next((tmp_path / "out").glob("trace-*")))[0] == 0
    with pytest.raises(cb.InputError, match="the value is missing"):
        cb.Forecasts(tmp_path / "f.csv", "y")
    with pytest.raises(cb.InputError, match="row 2, column 1: the value is missing"):
        cb.LossTable([[0, np.nan], [np.nan, np.nan]], missing="asleep")


def test_columns_with_the_arms_names_go_by_them():
    table = cb.LossTable(pd.DataFrame(TABLE, columns=list("abc")))
    shuffled = table.with_extras(awake=pd.DataFrame(AWAKE, columns=list("abc"))[list("cab")])
    assert np.array_equal(column(cb.simulate(fast("hedge"), shuffled), "awake"), AWAKE)


@pytest.mark.parametrize(
    ("name", "extras", "message"),
    [
        ("hedge", {"awake": 0.7}, "chance"),
        ("hedge", {"awake": [[1, 1, 1], [0, 0, 0]]}, "round 2: awake: every arm sleeps"),
        ("hedge", {"awake": lambda now: [1, 1, now.round]}, r"round 2: awake\[2\]: expected a confidence"),
        ("hedge", {"awake": [1, 1]}, "expected 3 numbers"),
        ("hedge", {"awake": {"chance": 0}}, "no arm would ever be awake"),
        ("hedge", {"awake": AWAKE, "delay": [1, 2]}, "a row for each of 300 rounds, got 2"),
        ("hedge", {"asleep": AWAKE}, "unknown key 'asleep'"),
        ("hedge", {"hint": "last"}, 'hints = "last"'),
        ("hedge", {"delay": 1.5}, "a whole number"),
        ("hedge", {"delay": {"mean": 1, "most": 2}}, "either mean or most"),
        ("hedge", {"advice": ADVICE}, "hedge takes no advice"),
        ("adahedge", {"hint": MEANS}, "takes no hints"),
        ("prod", {"eta": TABLE}, "no rate per arm"),
        ("exp4", {}, "was given none"),
        ("exp4", {"advice": ADVICE[:, :3]}, "3 experts"),
        ("exp4", {"advice": [[0.333] * 3] * 4}, "the sum of advice"),
    ],
)
def test_bad_extras(name, extras, message):
    with pytest.raises(cb.InputError, match=message):
        cb.simulate(fast(name, **({"experts": 4} if name == "exp4" else {})), COINS.with_extras(**extras), 2)


def test_what_cannot_be_done_with_extras_is_refused():
    with pytest.raises(cb.InputError, match="follow the play"):
        cb.Adaptive(lambda now: now.p, 3).with_extras(hint={"noise": 1})
    with pytest.raises(cb.UnsupportedError, match="histories with delays"):
        cb.exact_regret(fast("exp3"), COINS.with_extras(delay=1), 3)
    with pytest.raises(cb.InputError, match="no experts"):
        cb.two_sparse_against(fast("exp4", experts=2), 20, rescale=True)
