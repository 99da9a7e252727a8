"""Expected values come from closed forms, and from `simulate` on settings and rows that are picked by hand."""

import json

import numpy as np
import pandas as pd
import pytest

import cvxbandits as cb

COINS = cb.Bernoulli([0.3, 0.6])
RATES = [0.01, 0.3, 30]
FILE = """
rounds = 40
runs = 3
audit = 0
pictures = []
tuning = { runs = 4 }
environment = { name = "bernoulli", means = [0.3, 0.6] }
learners = [
  { name = "exp3", tune = { eta = [0.01, 0.3, 30] } },
  { name = "tsallis-inf", tune.eta = { scale = [0.1, 0.2, 0.4], power = -0.5 } },
  "exp3-ix",
]
"""


def exp3(eta):
    return cb.Exp3(2, eta, engine="fast")


def hedge(eta):
    return cb.Hedge(2, eta, engine="fast")


@pytest.fixture
def run(tmp_path, command):
    def run(text, *flags, out="out"):
        (tmp_path / "e.toml").write_text(text, encoding="utf-8")
        return command("run", tmp_path / "e.toml", "--out", tmp_path / out, *flags)

    return run


@pytest.fixture
def played(monkeypatch):
    """For each batch that is played, its rounds and the first random state of each run's losses."""
    batches, draw = [], cb.Bernoulli.draw

    def drawing(coins, t, horizon):
        batches.append((horizon, [generator.bit_generator.state["state"]["state"] for generator in coins.generators]))
        return draw(coins, t, horizon)

    monkeypatch.setattr(cb.Bernoulli, "draw", drawing)
    return batches


def test_the_best_on_the_tuning_seed_is_reported_on_the_other():
    def final(eta, seed):
        return cb.simulate(exp3(eta), COINS, 60, 2, seed).regret[:, -1]

    lucky = 0
    for seed in range(6):
        (result,) = cb.compare([cb.Tuned(exp3, {"eta": RATES})], COINS, 60, 2, seed)
        scores = [final(eta, seed + 1_000_000) for eta in RATES]
        best = RATES[np.mean(scores, axis=1).argmin()]
        assert result.tuning.scores.tolist() == np.array(scores).tolist()
        assert result.tuning.chosen == {"eta": best}
        assert result.regret[:, -1].tolist() == final(best, seed).tolist()
        lucky += best != min(RATES, key=lambda eta: final(eta, seed).mean())
    assert lucky  # so choosing on the reported runs would have failed this test


def test_no_stream_of_a_tuning_run_is_that_of_a_reported_run(tmp_path, played):
    (tmp_path / "e.toml").write_text("sweep = { seed = [0, 1_000_000, 1] }" + FILE)
    cb.Experiment(tmp_path / "e.toml").run(workers=1)
    trials, reported = played[: 3 * 2 * 3], played[3 * 2 * 3 :]
    assert [(rounds, len(states)) for rounds, states in played] == [(40, 4)] * 18 + [(40, 3)] * 9
    assert not {state for _, states in trials for state in states} & {s for _, states in reported for s in states}


def test_a_table_is_tuned_on_its_first_rows_and_reported_on_the_rest():
    table = [[0, 1]] * 4 + [[0, 1], [1, 0]] * 4  # the first rows reward a high rate, and the rest punish it
    both = cb.compare({"tuned": cb.Tuned(hedge, {"eta": np.log([2, 3])}), "fixed": hedge(np.log(2))}, table)
    assert both["tuned"].tuning.scores[:, 0] == pytest.approx([sum(1 / (1 + b**t) for t in range(4)) for b in (2, 3)])
    assert [result.regret[0, -1] for result in both] == pytest.approx([4 * (3 / 4 - 1 / 2), 4 * (2 / 3 - 1 / 2)])
    assert "on the first 4 rows, which are not reported" in str(both)


@pytest.mark.parametrize("kind", ["forecasts", "portfolio", "asleep", "hints", "function", "mdp"])
def test_the_parts_of_a_table_are_tables_of_those_rows(kind):
    data = np.random.default_rng(0).uniform(0.5, 1, (10, 7))
    gaps = np.where(np.eye(10, 2, -2) + np.eye(10, 2, -7), np.nan, data[:, :2])
    make = {
        "forecasts": lambda rows: cb.Forecasts(data[rows, :2], data[rows, 2]),
        "portfolio": lambda rows: cb.Portfolio(data[rows, :2]),
        "asleep": lambda rows: cb.LossTable(gaps[rows], missing="asleep"),
        "hints": lambda rows: cb.LossTable(data[rows, :2]).with_extras(hint=data[rows, 2:4]),
        "function": lambda rows: cb.LossTable(data[rows, :2]).with_extras(
            hint=lambda now: data[rows, 2:4][now.round - 1]
        ),
        "mdp": lambda rows: cb.EpisodicMDP([[[[1, 0], [0, 1]]]], cb.LossTable(data[rows, :6])),
    }[kind]
    whole, measure = make(slice(10)), "forecast_loss" if kind == "forecasts" else "regret"
    learner = cb.OMD(whole.arms, domain=whole.domain, engine="oracle" if kind == "mdp" else "fast")
    tuned = cb.Tuned(lambda eta: learner, {"eta": [1]})
    (result,) = cb.compare([tuned], whole, rounds=8, tuning={"share": 0.5, "measure": measure})
    first, rest = cb.simulate(learner, make(slice(4))), cb.simulate(learner, make(slice(4, 8)))
    assert result.tuning.scores[0, 0] == pytest.approx(first.measures[first.named(measure)][0, -1], rel=1e-12)
    for name, values in rest.measures.items():
        assert result.measures[name] == pytest.approx(values, rel=1e-12)


def test_a_bad_loss_is_named_by_its_row_in_the_whole_table():
    table = [[0, 1]] * 5 + [[0, 7]]
    with pytest.raises(cb.InputError) as plain:
        cb.compare([hedge(1)], table)
    with pytest.raises(cb.InputError) as tuned:
        cb.compare([cb.Tuned(hedge, {"eta": RATES})], table)
    assert str(tuned.value) == str(plain.value)


def tuned_by(score, grid):
    """The tuning of a learner whose regret in one round rises with `score` of its setting."""
    tuned = cb.Tuned(lambda **setting: cb.Hedge(2, prior=[1, 1 + score(**setting)], engine="fast"), grid)
    return cb.compare([tuned], cb.Bernoulli([0, 1]), 1)[0].tuning


@pytest.mark.parametrize("floor", range(3))
@pytest.mark.parametrize("scale", range(4))
def test_an_edge_is_an_end_of_the_values_in_any_order(scale, floor):
    def score(eta, lower, plus):
        return abs(eta.scale - 1 - scale) + abs(lower - floor) + plus

    rates = [cb.Rate(a, -0.5) for a in (2, 4, 1, 3)]
    tuning = tuned_by(score, {"eta": rates, "lower": [1, 2, 0], "plus": [True, False]})
    ends = {"eta.scale": {0: "smallest", 3: "largest"}.get(scale), "lower": {0: "smallest", 2: "largest"}.get(floor)}
    assert tuning.edges == {key: end for key, end in ends.items() if end}
    assert tuning.words() == f"eta.scale={scale + 1}, lower={floor}, plus=False"


def test_a_tie_is_no_reason_to_widen_the_grid():
    tuning = tuned_by(lambda eta: 0, {"eta": [1, 2, 3]})
    assert (tuning.chosen, tuning.edges) == ({"eta": 2}, {})


def test_a_floor_inside_a_domain_has_edges_too():
    tuning = tuned_by(lambda on: on.lower, {"on": [cb.Simplex(lower=x) for x in (0.1, 0.2)]})
    assert tuning.edges == {"on.lower": "smallest"}


def test_settings_that_change_nothing_are_pointed_out():
    deaf = cb.Tuned(lambda eta: exp3(0.1), {"eta": RATES})
    printed = str(cb.compare({"deaf": deaf, "sound": cb.Tuned(exp3, {"eta": RATES})}, COINS, 20))
    assert "'deaf' had the same scores" in printed and "'sound' had" not in printed


def test_a_setting_is_repeated_by_its_value_and_not_by_its_spelling():
    for values in [1, 1.0], [0.5, np.float64(0.5)], [[1, 2], np.array([1.0, 2.0])]:
        with pytest.raises(cb.InputError, match="stands twice"):
            cb.Tuned(hedge, {"eta": values})
    priors = [np.ones(2000), np.where(np.arange(2000) == 999, 2, 1.0)]  # NumPy prints them alike
    assert len(cb.Tuned(lambda prior: cb.Hedge(2000, prior=prior), {"prior": priors}).learners) == 2
    with pytest.raises(cb.InputError, match="expected a list"):
        cb.Tuned(hedge, {"eta": np.array(1.0)})


def test_horizons_cannot_make_the_budgets_differ():
    tuned = [cb.Tuned(lambda horizon: cb.Hedge(2, horizon=horizon), {"horizon": [T]}) for T in (5, 50)]
    with pytest.raises(cb.InputError, match="same budget"):
        cb.compare(tuned, COINS)


def test_the_outcome_says_what_was_tried_and_chosen():
    def auer(gamma):  # at gamma = 1 it plays uniformly, with a regret of 0.15 per round
        return cb.Exp3Auer(2, gamma=gamma, engine="fast")

    found = cb.compare({"<a>": cb.Tuned(auer, {"gamma": [1, 0.9, 0.3]}), "plain": exp3(0.1)}, COINS, 100, 5)
    for words in ("3 settings", "5 runs of seed 1000000", "tried gamma = 1, 0.9, 0.3", "smallest gamma", "not tuned"):
        assert words in str(found)
        assert words in found._repr_html_()
    assert "<a>" not in found._repr_html_()
    assert found.summary().loc[0, ["tried", "chosen", "edge"]].tolist() == [3, "gamma=0.3", "the smallest gamma"]
    assert found.tried()["chosen"].tolist() == [False, False, True]
    assert found.tried()["regret"][0] == pytest.approx(15)
    (ax,) = found.plot_tuning().axes
    assert [label.get_text() for label in ax.get_yticklabels()] == ["gamma=1", "gamma=0.9", "gamma=0.3"]
    assert ax.lines[0].get_xdata()[0] == pytest.approx(15)
    with pytest.raises(cb.InputError, match="no learner was tuned"):
        found["plain"].tried()


def test_settings_must_share_a_comparator():
    def capped(upper):
        return cb.OMD(2, domain=cb.Simplex(upper=upper), engine="fast")

    with pytest.raises(cb.InputError, match="comparator"):
        cb.compare([cb.Tuned(capped, {"upper": [0.6, 0.9]})], COINS, 10)


def test_a_file_gives_what_python_gives(run, tmp_path):
    assert run(FILE.replace("[]", '"svg"'), "--seed", "7")[0] == 0
    learners = [
        cb.Tuned(exp3, {"eta": RATES}),
        cb.Tuned(
            lambda eta: cb.TsallisINF(2, eta=eta, engine="fast"), {"eta": [cb.Rate(c, -0.5) for c in (0.1, 0.2, 0.4)]}
        ),
        cb.Exp3IX(2, horizon=40, engine="fast"),
    ]
    direct, out = cb.compare(learners, COINS, 40, 3, seed=7, tuning={"runs": 4}), tmp_path / "out"
    pd.testing.assert_frame_equal(pd.read_csv(out / "tuning.csv"), direct.tried(), check_dtype=False)
    assert pd.read_csv(out / "summary.csv")["regret"].tolist() == pytest.approx(direct.summary()["regret"].tolist())
    record = json.loads((out / "experiment.json").read_text())["jobs"][0]
    assert (record["seed"], record["tuning"]["seed"]) == (7, 1_000_007)
    assert [learner["eta"] for learner in record["tuning"]["learners"]] == RATES
    assert (out / "tuning-1-bernoulli.svg").exists()


def test_a_folder_reopens_without_play_and_resumes_in_either_stage(run, tmp_path, played):
    status, text, _ = run(FILE)
    assert (status, len(played)) == (0, 6 + 3)
    tables = {path: path.read_bytes() for path in (tmp_path / "out").glob("*.csv")}
    for lost, again in [("nothing", 0), ("0-tuning-1-*", 1), ("*-chosen-*", 2)]:
        played.clear()
        for path in [*tables, *(tmp_path / "out/parts").glob(lost)]:
            path.unlink()
        assert run(FILE)[:2] == (0, text)
        assert len(played) == again
        assert {path: path.read_bytes() for path in tables} == tables
    for old, new in [("0.3, 30]", "0.3, 31]"), ("runs = 4", "runs = 5"), ("runs = 4", "runs = 4, seed = 5")]:
        assert "another experiment" in run(FILE.replace(old, new))[2]
    assert run(FILE.replace("runs = 4", "runs = 2"), "--overwrite")[0] == 0
    assert len(list((tmp_path / "out/parts").iterdir())) == 6 + 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.3, 30]", "0.3]", "same number of settings, but 'exp3' has 2, 'tsallis-inf' has 3"),
        ("0.3, 30]", "0.3, 0.3]", "stands twice"),
        ("0.3, 30]", "0.3, -1]", "learner 1 ('exp3, eta=-1'): eta: expected"),
        ("{ eta = [0.01, 0.3, 30] }", "{ etta = [1, 2, 3] }", "did you mean 'eta'?"),
        ("{ eta = [0.01, 0.3, 30] }", "{ eta = 1 }", "tune: eta: expected a list"),
        ("{ eta = [0.01, 0.3, 30] }", "{}", "tune: expected lists by name"),
        ("[0.1, 0.2, 0.4]", "[]", "tune: eta: scale: expected a list"),
        ('"exp3", tune', '"exp3", eta = 1, tune', "eta: it is also given outside"),
        ('"exp3", tune', '"exp3", sweep = { eta = [1] }, tune', "eta: it is also given outside"),
        ('"exp3", tune', '"exp3", tuning', "a learner's own lists go under `tune`"),
        ('"exp3", tune', '"exp3", tuen', "did you mean 'tune'?"),
        ("means = [0.3, 0.6]", "arms = 2, tune = { gap = [0.1] }", "only a learner is tuned"),
        ("runs = 4", "seed = 0", "the tuning needs another"),
        ("runs = 4", "run = 4", "tuning: unknown key 'run'; did you mean 'runs'?"),
        ("runs = 4", "runs = 0", "tuning: runs: expected"),
        ("runs = 4", "share = 2", "tuning: share: expected"),
        ("runs = 4", 'measure = "forecast_loss"', "only forecasts"),
        ("{ runs = 4 }", "4", "tuning: expected"),
        ("tune", "sweep", "no learner is tuned"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(run, tmp_path, old, new, message):
    status, _, error = run(FILE.replace(old, new))
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert not (tmp_path / "out").exists()
