import json
import tracemalloc

import cvxpy as cp
import joblib
import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cvxbandits as cb
from cvxbandits.formats.traces import read_trace, round_records
from cvxbandits.validation import arguments_of

COINS = cb.Bernoulli([0.2, 0.5, 0.7])


def fast(name, **parameters):
    required, optional = arguments_of(cb.LEARNERS[name])
    graph = {"graph": [[0, 1]]} if "graph" in required + optional and name != "omd" else {}
    sizes = {key: 2 for key in ("experts", "size") if key in required}
    return cb.learner(name, arms=3, horizon=30, engine="fast", **graph, **sizes, **parameters)


def test_regrets_against_a_plain_loop():
    table = np.random.default_rng(0).random((700, 3))
    result = cb.simulate(cb.Exp3(3, eta=0.05, engine="fast"), table, runs=2, checkpoints=[1, 256, 257])
    arms = np.concatenate([chunk.arms for chunk in result.trace(1).chunks()])
    estimates, expected = np.zeros(3), []
    for losses, arm in zip(table, arms, strict=True):
        p = np.exp(-0.05 * estimates) / np.exp(-0.05 * estimates).sum()
        estimates[arm] += losses[arm] / p[arm]
        expected.append(p @ losses)
    least, at = table.cumsum(axis=0).min(axis=1), [0, 255, 256, 699]
    assert result.checkpoints.tolist() == [1, 256, 257, 700]
    assert result.regret[1] == pytest.approx((np.cumsum(expected) - least)[at])
    assert result.realised_regret[1] == pytest.approx((table[range(700), arms].cumsum() - least)[at])
    assert result.probabilities[1, -1] == pytest.approx(p)
    assert result.pseudo_regret is None


def test_uniform_play_has_the_mean_gap_as_its_pseudo_regret():
    result = cb.simulate(cb.Exp3Auer(3, gamma=1.0, engine="fast"), COINS, 3000, 60, checkpoints=3)
    assert result.regret == pytest.approx(np.tile([1000, 2000, 3000], (60, 1)) * 0.8 / 3)
    mean, variance = 1.4 / 3, 1.4 / 3 * (1 - 1.4 / 3)
    assert stats.kstest((result.measures["loss"][:, -1] - 3000 * mean) / (3000 * variance) ** 0.5, "norm").pvalue > 0.01


@pytest.mark.parametrize("name", [*cb.LEARNERS, "corral of learners"])
def test_a_run_depends_only_on_the_seed_and_its_index(name):
    learner = fast(name) if name in cb.LEARNERS else fast("corral", learners=["exp3", "tsallis-inf"])
    coins = COINS.with_extras(advice={"accuracy": [0.8, 0.2]} if "advice" in learner.takes else None)
    options = {"seed": 3, "comparator": cb.Ball() if isinstance(learner.domain, cb.Box) else None}
    whole = cb.simulate(learner, coins, runs=5, audit=2, **options)
    for runs in (1, 3):
        fewer = cb.simulate(learner, coins, runs=runs, checkpoints=1, **options)
        for measure, values in fewer.measures.items():
            assert np.array_equal(values[:, -1], whole.measures[measure][:runs, -1])
    if name in cb.LEARNERS:  # a corral of learners has no trace, and its runs play alone anyway
        (alone,) = whole.trace(4).chunks()  # which plays that run in a batch of its own
        assert np.array_equal(alone.p, whole.probabilities[4])
    assert len(set(whole.regret[:, -1])) == 5
    assert learner.round == 1
    assert json.loads(json.dumps(whole.specification))["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("environment", [cb.Beta([0.3, 0.4, 0.5]), cb.Corrupted(COINS, 9), cb.TwoSparse(3, 4)])
def test_compared_learners_face_the_same_losses(environment):
    results = cb.compare([fast("hedge"), fast("exp3"), fast("exp3")], environment, 300, 4, None, rescale=True)
    first, second, _ = (result.measures["loss"] - result.realised_regret for result in results)
    assert first == pytest.approx(second)
    assert list(results.summary()["learner"]) == ["hedge", "exp3 (1)", "exp3 (2)"]


def test_workers_change_nothing_and_take_lambdas():
    custom = cb.FTRL(3, cb.CustomRegularizer(lambda p: cp.sum_squares(p) - cp.sum(cp.entr(p))))
    learners = {"custom": custom, "exp3": fast("exp3")}
    here, there = (cb.compare(learners, COINS, 4, 3, workers=count).to_frame() for count in (1, 2))
    pd.testing.assert_frame_equal(here, there, check_exact=True)


def test_a_dask_cluster_does_the_work():
    distributed = pytest.importorskip("distributed")

    def punish(now):
        distributed.get_worker()  # it raises anywhere else
        return np.eye(3)[now.p.argmax()]

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster), joblib.parallel_config("dask"):
        there = cb.simulate(fast("exp3"), cb.Adaptive(punish, 3), runs=4)
    here = cb.simulate(fast("exp3"), cb.Adaptive(lambda now: np.eye(3)[now.p.argmax()], 3), runs=4)
    assert np.array_equal(here.regret, there.regret)


def test_small_jobs_start_no_workers(monkeypatch):
    monkeypatch.delattr(joblib, "Parallel")
    assert cb.simulate(fast("exp3"), COINS, 200, 4).regret.shape == (4, 100)


def test_long_work_goes_to_the_workers_unless_it_is_one_run(monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt("workers")

    def one_round(now):
        raise KeyboardInterrupt("here")

    monkeypatch.setattr(joblib, "Parallel", stop)
    monkeypatch.setattr(joblib, "effective_n_jobs", lambda count: 2)
    cases = [("fast", 200_000, 2, "workers"), ("oracle", 500, 2, "workers"), ("oracle", 499, 2, "here")]
    for engine, rounds, runs, where in [*cases, ("fast", 10**6, 1, "here")]:
        with pytest.raises(KeyboardInterrupt, match=where):
            cb.simulate(cb.Hedge(2, engine=engine), cb.Adaptive(one_round, 2), rounds, runs)


def test_memory_does_not_grow_with_the_rounds():
    def peak(rounds):
        tracemalloc.start()
        cb.simulate(fast("exp3"), COINS, rounds, 20, workers=1)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(6000) < 1.1 * peak(1500)


def test_the_audit_counts_steps_and_catches_a_wrong_engine():
    result = cb.simulate(fast("long-term-memory"), COINS, runs=3, audit=4)
    assert result.audit.steps == 8  # the master's and a confidence learner's
    assert result.audit.worst_error < 1e-13

    def skewed(step):
        return cb.solve(cb.Step.unchecked(step.losses * (1 + 1e-6), step.regularizer), "fast")

    with pytest.raises(cb.AuditError, match=r"audit of run \d, round \d+: the engine gave") as caught:
        cb.simulate(cb.Exp3(3, engine=skewed), COINS, 50, 3, audit=3)
    assert caught.value.step.losses.shape == (3,)


@pytest.mark.parametrize("name", ["hedge", "tsallis-inf", "tsallis-shannon", "exp3-set"])
def test_a_saved_trace_replays(tmp_path, name):
    result = cb.simulate(fast(name), COINS, runs=3)
    result.trace(2).save(tmp_path / "t.jsonl")
    trace = read_trace(tmp_path / "t.jsonl")
    records = [record for chunk in trace.chunks() for record in round_records(chunk)]
    assert [record["p"] for record in records] == result.probabilities[2].tolist()
    assert any(None in record.get("losses", []) for record in records) == (trace.learner.feedback == "graph")
    for record in records:
        assert trace.learner.probabilities() == pytest.approx(record.pop("p"), rel=1e-10)
        trace.learner.update(**record)


def test_rescaling_keeps_regret_in_the_original_units():
    table = np.random.default_rng(0).random((20, 3))
    plain, wide = cb.simulate(fast("hedge"), table), cb.simulate(fast("hedge"), 8 * table - 4, rescale=[-4, 4])
    assert wide.regret == pytest.approx(8 * plain.regret)


def test_the_interval_is_students():
    result = cb.sweep(lambda eta: (fast("exp3", eta=eta), COINS), {"eta": np.array([0.1, 0.5])}, runs=6)
    row = result.summary().iloc[1]
    wanted = stats.ttest_1samp(result["exp3, eta=0.5"].regret[:, -1], 0).confidence_interval()
    assert (row["eta"], row["low"], row["high"]) == pytest.approx((0.5, *wanted))


def test_labels_stay_text(tmp_path):
    before = dict(matplotlib.rcParams)
    results = cb.compare({"=1+1": fast("exp3"), "_$\\bad{$ <b>": fast("tsallis-shannon")}, COINS, runs=2)
    results.to_csv(tmp_path / "r.csv")
    assert pd.read_csv(tmp_path / "r.csv")["learner"][0] == "'=1+1"
    assert "<b>" not in results._repr_html_()
    figure = results.plot()
    figure.savefig(tmp_path / "r.png")
    assert len(figure.axes[0].get_legend().get_texts()) == 2
    assert dict(matplotlib.rcParams) == before
    with pytest.raises(cb.InputError, match="not overwritten"):
        results.to_csv(tmp_path / "r.csv")


def test_plots_show_the_numbers_and_a_vacuous_bound():
    result = cb.simulate(fast("tsallis-inf"), COINS, runs=3)  # 4√(KT) + 1 = 38.9, above T = 30
    ax = result.plot().axes[0]
    assert "vacuous" in ax.get_legend().get_texts()[0].get_text()
    assert "vacuous" in str(result)
    assert ax.lines[0].get_ydata() == pytest.approx(result.regret.mean(axis=0))
    assert sum(line.get_ydata() for line in result.plot_probabilities(most=1).axes[0].lines) == pytest.approx([1] * 30)
    assert cb.plot_graph([[0, 1], [1, 2], [3, 4]]).axes[0].get_title("left").startswith("5 arms in 3 cliques")
    assert "27 histories" in cb.exact_regret(fast("exp3"), np.eye(3)).plot().axes[0].get_title("left")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"environment": cb.Bernoulli([0, 1])}, "3 arms, and the environment 2"),
        ({"environment": cb.Sparse(3, 2)}, "rescale"),
        ({"environment": cb.Gaussian([0, 0, 0])}, r"run 0, round 1, arm \d: expected a loss from 0 to 1"),
        ({"environment": cb.Adaptive(lambda now: [0, now.round, 0], 3)}, "round 2, arm 1"),
        ({"environment": np.eye(3), "rounds": 4}, "only 3"),
        ({"runs": 10**6, "rounds": 100}, "past the limit"),
        ({"checkpoints": [31]}, "a round from 1 to 30"),
        ({"seed": -1}, "seed"),
        ({"workers": 0}, "workers"),
        ({"learner": "exp3"}, "expected a learner"),
    ],
)
def test_bad_requests(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.simulate(**{"learner": fast("exp3"), "environment": COINS} | arguments)


def test_a_regret_plot_names_its_setting_and_sets_off_thousands():
    result = cb.simulate(cb.Hedge(2, eta=1e-9, engine="fast"), cb.Bernoulli([0, 1]), 4000)  # regret T/2
    ax = result.plot().axes[0]
    assert ax.get_title("left") == "Bernoulli losses, 2 arms"
    assert {"0", "1,000", "2,000"} <= {label.get_text() for label in ax.get_yticklabels()}


@pytest.mark.parametrize(
    ("name", "environment", "reason"),
    [
        ("corral", COINS, "no explicit bound"),
        ("exp3", cb.Switching(3, 2), "none against this comparator"),
        ("exp3", cb.Corrupted(COINS, 1), "none under corruption"),
        ("tsallis-shannon", COINS, "needs NT ≥ 3¹¹"),
    ],
)
def test_a_summary_says_why_it_gives_no_guarantee(name, environment, reason):
    result = cb.simulate(fast(name), environment)
    assert all(reason in text for text in (str(result), result._repr_html_(), result.summary()["guarantee"][0]))


def test_unbounded_losses_point_to_rescale():
    with pytest.raises(cb.InputError, match=r"expected a loss from 0 to 1, .*rescale = \[least, most\]"):
        cb.simulate(fast("exp3"), cb.Gaussian([0, 5, 9]))


def test_level_probabilities_do_not_lie_on_the_edge_of_their_plot():
    result = cb.simulate(cb.Hedge(2, eta=1e-4, engine="fast"), [[0, 1]] * 9)
    assert result.plot_probabilities().axes[0].get_ylim()[1] > 0.52


def test_workers_are_not_started_where_their_threads_cannot_be(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    with pytest.raises(OSError, match="threads that serve the workers cannot start"):
        cb.simulate(cb.Hedge(2, engine="fast"), cb.Bernoulli([0.2, 0.8]), rounds=10, runs=2, workers=2)
