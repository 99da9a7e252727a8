"""The command, the monitor, and what they show."""

import json
import tracemalloc

import numpy as np
import pytest
import theory_runs as runs
from conftest import CASES, ROOT, read_lines

import cvxbandits as cb
from cvxbandits.cli import main
from cvxbandits.formats.traces import Trace, round_records
from cvxbandits.rounds import Rounds
from cvxbandits.theory import InequalityResult, Monitor, Results, bounds

HEDGE, EXP3 = CASES / "traces" / "00-hedge.jsonl", CASES / "traces" / "01-exp3.jsonl"
CLIQUES = CASES / "traces" / "13-tsallis-shannon.jsonl"


def run(capsys, *arguments):
    status = main(["bounds", *map(str, arguments)])
    return status, *capsys.readouterr()


def written(tmp_path, records):
    path = tmp_path / "trace.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def strict(text):
    return [json.loads(line, parse_constant=pytest.fail) for line in text.splitlines()]


def test_json_lines(capsys):
    status, out, _ = run(capsys, CASES / "traces" / "14-tsallis-shannon.jsonl", "--json")
    records = {record["name"]: record for record in strict(out)}
    assert status == 0
    assert [records["erez-koren-lemma-7"][key] for key in ("applies", "holds", "slack")] == [False, None, None]
    holding = records["erez-koren-lemma-8"]
    assert holding["applies"] is holding["holds"] is True
    assert holding["slack"] == holding["right"] - holding["left"] > 0


def test_a_violation_exits_with_1_and_stays_strict_json(capsys, tmp_path):
    header = {"learner": "ftrl", "arms": 2, "regularizer": runs.BARRIER}
    path = written(tmp_path, [header, *[{"p": [0, 1], "losses": [0, 1]}] * 3])
    status, out, _ = run(capsys, path, "--json", "--digits", 17)
    assert status == 1
    assert any(record["holds"] is False and record["slack"] < 0 for record in strict(out))
    status, out, _ = run(capsys, path)
    assert status == 1 and "VIOLATED" in out and "first violated in round 1" in out


@pytest.mark.parametrize(
    ("p", "cause"),
    [
        ([0.5, 0.6], "p: expected a sum of 1, got 1.1"),
        ([1.5, -0.5], "p[1]: expected a probability"),
        ([None, 1], "p[0]: expected a probability"),
        (["Infinity", 1], "p[0]: expected a probability"),
        ([0, 0], "p: expected a sum of 1"),
        ([0, 1], "arm: the loss, divided by its chance"),
    ],
)
def test_a_bad_p_is_bad_input(capsys, tmp_path, p, cause):
    rounds = [{"p": row, "arm": 0, "loss": 0.5} for row in ([0.5, 0.5], p)]
    status, out, err = run(capsys, written(tmp_path, [{"learner": "exp3", "arms": 2, "eta": 0.1}, *rounds]))
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert f"trace.jsonl: round 2: {cause}" in err


def test_no_rounds_no_file_and_bad_digits(capsys, tmp_path):
    assert "no rounds" in run(capsys, written(tmp_path, read_lines(HEDGE)[:1]))[2]
    assert run(capsys, tmp_path / "missing")[0] == run(capsys, HEDGE, "--digits", 0)[0] == 2


def test_few_digits_must_be_declared(capsys, tmp_path):
    header, *rounds = read_lines(EXP3)
    path = written(tmp_path, [header, *(record | {"p": np.round(record["p"], 3).tolist()} for record in rounds)])
    status, _, err = run(capsys, path)
    assert status == 2 and "--digits" in err
    assert run(capsys, path, "--digits", 3)[0] == 0


def test_csv_with_flags(capsys, tmp_path):
    rows = [[*record["p"], record["arm"], record["loss"]] for record in read_lines(EXP3)[1:]]
    path = tmp_path / "trace.csv"
    np.savetxt(path, rows, "%.6g", ",", header="p0,p1,p2,p3,p4,p5,p6,arm,loss", comments="")
    assert run(capsys, path, "--learner", "exp3", "--eta", 0.05)[0] == 0
    assert run(capsys, path, "--learner", "exp3", "--eta", 0.1)[0] == 1


def test_the_plot_is_written_and_replaces_nothing(capsys, tmp_path):
    picture = tmp_path / "slack.png"
    assert run(capsys, HEDGE, "--plot", picture)[0] == 0
    assert picture.read_bytes().startswith(b"\x89PNG")
    picture.write_text("mine")
    for target in (picture, tmp_path / "slack.what", tmp_path / "nowhere" / "slack.png"):
        assert run(capsys, HEDGE, "--plot", target)[0] == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_every_report_says_vacuous():
    results = bounds(CLIQUES, engine="fast")
    result = results["erez-koren-lemma-4"]
    assert result.bound > result.largest_regret == 120
    assert results["erez-koren-lemma-7"].vacuous is None
    assert bounds(HEDGE, engine="fast")["hedge-regret"].vacuous is False
    ax = result.plot().axes[0]
    assert all("vacuous" in text for text in (repr(result), str(results), result._repr_html_(), ax.get_title("left")))
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), result.curve.slack)


def test_what_does_not_apply_is_a_footnote_and_not_a_panel():
    results = bounds(CLIQUES, engine="fast")
    figure = results.plot()
    assert [ax.get_title("left").split()[0] for ax in figure.axes] == [one.name for one in results if one.applies]
    assert "erez-koren-theorem-2 does not apply, vacuous" in figure.get_supxlabel()
    assert not results["guarantee"].plot().axes


def test_tables_state_the_inequalities():
    results = bounds(CLIQUES, engine="fast")[1:]
    assert all("p⁺_t(V_k)/p_t(V_k) ≤ 7/3" in text for text in (str(results), results._repr_html_()))


def test_html_is_escaped_and_names_are_suggested():
    results = Results([InequalityResult("<b>", "a < b", "", ("x",))])
    assert "&lt;b&gt;" in results._repr_html_() and "nothing was checked" in results.summary()
    with pytest.raises(cb.InputError, match="did you mean 'hedge-regret'"):
        bounds(HEDGE, engine="fast")["hedge-regrets"]


@pytest.mark.parametrize(("name", "parameters"), runs.SETUPS, ids=runs.IDS)
def test_a_monitor_read_along_the_way_agrees_with_the_trace(name, parameters):
    learner = runs.make(name, parameters, 25)
    rounds = runs.play(learner.copy(), runs.shifting(0, 8), 25)
    monitor = Monitor(learner.copy(), engine="fast")
    assert not any(result.applies for result in monitor.results())
    for t, record in enumerate(round_records(rounds)):
        monitor.update(**{key: value for key, value in record.items() if key != "p"})
        if t % 7 == 0:
            monitor.results()
    for live, replayed in zip(
        monitor.results(), bounds(Trace(learner, [rounds]), engine="fast", digits=17), strict=True
    ):
        assert (live.name, live.holds, live.vacuous) == (replayed.name, replayed.holds, replayed.vacuous)
        np.testing.assert_array_equal(live.curve.rounds, replayed.curve.rounds)
        np.testing.assert_allclose(live.curve.slack, replayed.curve.slack, rtol=1e-7, atol=1e-8)


def test_a_monitor_must_see_every_round():
    learner = cb.Hedge(2, engine="fast")
    monitor = Monitor(learner)
    with pytest.raises(cb.InputError, match="losses"):
        monitor.update([0, 7])
    monitor.update([0, 1])
    assert monitor.results()["hedge-regret"].curve.rounds.tolist() == [1]
    learner.update([0, 1])
    with pytest.raises(cb.InputError, match="without the monitor"):
        monitor.update([0, 1])
    for unfit in (learner, cb.Hedge(2, batch=3), "hedge"):
        with pytest.raises(cb.InputError, match=r"^learner"):
            Monitor(unfit)


def test_a_monitor_on_corral_over_learners_checks_nothing():
    monitor = Monitor(cb.Corral(3, 10, learners=["exp3", "tsallis-inf"], engine="fast", seed=0))
    monitor.update(arm=monitor.choose(), loss=0.5)
    assert "nothing was checked" in monitor.results().summary()


def long_hedge(chunks, spoiled=None):
    """Hedge on equal losses stays uniform."""
    for first in range(1, 1000 * chunks, 1000):
        p = np.full((1000, 4), 0.25)
        p[np.arange(first, first + 1000) == spoiled] = [0.7, 0.1, 0.1, 0.1]
        yield Rounds(first, p, np.full(1000, -1), np.full((1000, 4), 0.5))


def test_thinning_keeps_one_bad_round():
    result = bounds(Trace(cb.Hedge(4, eta=0.1), long_hedge(20, spoiled=12_345)), engine="fast")["erez-koren-eq-17"]
    assert result.first_violation == result.round == result.curve.rounds[result.curve.slack.argmin()] == 12_345
    assert len(result.curve.rounds) <= 401 and result.curve.rounds[-1] == 20_000


@pytest.mark.parametrize("learner", [cb.Hedge(4, eta=0.1), cb.AdaNormalHedgeTV(4)], ids=["hedge", "tv"])
def test_memory_does_not_grow(learner):
    peaks = []
    for chunks in (3, 3, 40):
        trace = Trace(learner, long_hedge(chunks))
        tracemalloc.start()
        bounds(trace, engine="fast")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1_000_000  # the extra rounds alone take 2.7 MB


def test_the_manual_names_every_inequality():
    page = (ROOT / "docs" / "inequalities.md").read_text(encoding="utf-8")
    names = {result.name for setup in runs.SETUPS for result in Monitor(runs.make(*setup, 9)).results()}
    assert not {name for name in names if f"`{name}`" not in page}


def test_lemma_5_is_sampled_on_a_long_run_and_says_so():
    learner = runs.make("tsallis-shannon", {"cliques": [[arm] for arm in range(100)]}, 5, arms=100)
    monitor = Monitor(learner, engine="fast")
    for _ in range(4):
        monitor.update(np.ones(100), arm=monitor.choose())
        result = monitor.results()["erez-koren-lemma-5"]
    assert (result.holds, result.curve.rounds.tolist()) == (True, [1, 2])
    assert result.note == "after round 2, measured in one round of 400"
