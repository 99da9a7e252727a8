import errno
import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from conftest import EXAMPLES

import cvxbandits as cb
from cvxbandits.cli import main
from cvxbandits.experiments import audit

LOCK, MARKER = ".cvxbandits.lock", ".cvxbandits.running"
SMALL = """
rounds = 40
runs = 6
audit = 2
pictures = []
learners = ["exp3", "tsallis-inf"]
environment = { name = "bernoulli", means = [0.3, 0.6] }
"""


@pytest.fixture
def run(tmp_path):
    def command(text, *flags, out="out"):
        (tmp_path / "e.toml").write_text(text, encoding="utf-8")
        return main(["run", str(tmp_path / "e.toml"), "--out", str(tmp_path / out), *flags])

    return command


def before_each_batch(monkeypatch, act):
    """Call `act` with the number of runs, as a batch of them draws its only block of losses."""
    draw = cb.Bernoulli.draw

    def drawing(coins, t, horizon):
        act(len(coins.generators))
        return draw(coins, t, horizon)

    monkeypatch.setattr(cb.Bernoulli, "draw", drawing)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_examples_at_a_small_size(path):
    results = cb.Experiment(path, rounds=12, runs=2, audit=1, tuning={"runs": 1}).run(workers=1)
    assert all(result.regret.shape == (2, 12 if result.job.environment.rounds is None else 8) for result in results)
    assert any(result.tuning for result in results)
    assert all(result.audit.steps or result.job.engine == "oracle" for result in results)


def test_every_kind_of_output(run, tmp_path, capsys):
    text = """
    rounds = 20
    runs = 2
    audit = 2
    traces = [1]
    bounds = true
    pictures = ["png", "pdf"]
    graph = [[0, 1]]
    learner = { name = "tsallis-shannon", label = "../ours" }
    environment = { name = "bernoulli", means = [0.25, 0.5, 0.75] }
    """
    assert run(text, "--progress") == 0
    output, out = capsys.readouterr(), tmp_path / "out"
    assert "2 steps agree with the oracle" in output.out
    assert "rounds/s" in output.err
    files = json.loads((out / "experiment.json").read_text())["files"]
    assert {path.name for path in out.iterdir()} - {LOCK} == {*files, "experiment.json", "parts"}
    assert {"graph.pdf", "regret-1-bernoulli.png", "trace-1-bernoulli-ours-run-1.jsonl"} < set(files)
    assert pd.read_csv(out / "instances.csv")["value"][:2].tolist() == [0.25, 0.5]
    assert pd.read_csv(out / "bounds.csv").query("applies")["holds"].value_counts().index.tolist() == [True]


def test_a_file_gives_what_python_gives(run, tmp_path):
    assert run(SMALL, "--seed", "7") == 0
    frame = pd.read_csv(tmp_path / "out/regret.csv").query("learner == 'exp3'")
    direct = cb.simulate(cb.Exp3(2, horizon=40, engine="fast"), cb.Bernoulli([0.3, 0.6]), 40, 6, seed=7)
    assert frame["regret"].tolist() == pytest.approx(direct.regret.ravel(), rel=1e-14)


def test_the_oracle_can_solve_every_step(run, capsys):
    assert run('engine = "oracle"' + SMALL, "--rounds", "3", "--runs", "1") == 0
    assert "proved every step" in capsys.readouterr().out


def test_sweeps_multiply(run, tmp_path):
    text = """
    pictures = []
    audit = 0
    sweep = { rounds = [5, 10] }
    environment = { name = "bernoulli", arms = 2, sweep = { gap = [0.25, 0.5] } }
    learner = { name = "exp3-auer", sweep = { gamma = [0.5, 1] } }
    """
    assert run(text) == 0
    summary = pd.read_csv(tmp_path / "out/summary.csv")
    uniform = summary.query("gamma == 1")
    assert len(summary) == 8
    assert uniform["regret"].tolist() == pytest.approx((uniform["rounds"] * uniform["gap"] / 2).tolist())


def test_an_interrupted_experiment_resumes(run, tmp_path, monkeypatch):
    def interrupt_the_fourth(runs):
        sizes.append(runs)
        if len(sizes) == 4:
            raise KeyboardInterrupt

    text, sizes = "checkpoints = 2" + SMALL.replace("runs = 6", "runs = 131"), []  # two batches for each learner
    assert run(text, out="whole") == 0
    before_each_batch(monkeypatch, interrupt_the_fourth)
    assert run(text) == 130
    assert not (tmp_path / "out/regret.csv").exists()
    assert run(text) == 0
    assert sizes == [66, 65, 66, 65, 65]
    for name in ("regret.csv", "summary.csv"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def made_with(folder, package, version):
    manifest = json.loads((folder / "experiment.json").read_text())
    assert manifest["versions"]["cvxbandits"] == cb.__version__
    manifest["versions"][package] = version
    (folder / "experiment.json").write_text(json.dumps(manifest))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


TUNED = "traces = [0]" + SMALL.replace('"exp3"', '{ name = "exp3", tune = { eta = [0.1, 1] } }')


@pytest.mark.parametrize("package", ["cvxbandits", "numpy", "python"])
def test_a_finished_folder_opens_under_other_versions(run, tmp_path, capsys, package):
    assert run(TUNED) == 0
    made_with(tmp_path / "out", package, "0.0.1")
    before = contents(tmp_path / "out")
    (tmp_path / "out/summary.csv").unlink()
    assert run(TUNED) == 0
    assert f"{package} 0.0.1 (now " in capsys.readouterr().out
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("missing", ["parts/0-tuning-1-*", "parts/0-chosen-*", "parts/1-*", "trace-2-*"])
def test_an_unfinished_folder_never_mixes_versions(run, tmp_path, capsys, missing):
    out = tmp_path / "out"
    assert run(TUNED) == 0
    made_with(out, "numpy", "0.0.1")
    next(out.glob(missing)).unlink()
    before = contents(out)
    assert run(TUNED) == 2
    assert "numpy 0.0.1" in capsys.readouterr().err
    assert contents(out) == before
    assert run(TUNED, "--overwrite") == 0
    assert "0.0.1" not in (out / "experiment.json").read_text()


def test_nothing_is_overwritten_unasked(run, tmp_path, capsys):
    out = tmp_path / "out"
    out.mkdir()
    (out / "summary.csv").write_text("mine")
    assert run(SMALL, "--overwrite") == 2
    (out / "summary.csv").rename(out / "notes.csv")
    assert run(SMALL) == 0
    (out / "summary.csv").write_text("edited")
    assert (run(SMALL), run(SMALL, "--runs", "2")) == (0, 2)
    assert "another experiment" in capsys.readouterr().err
    assert (out / "summary.csv").read_text() == "edited"
    assert run(SMALL, "--runs", "2", "--overwrite") == 0
    assert pd.read_csv(out / "summary.csv")["runs"].tolist() == [2, 2]
    assert (out / "notes.csv").read_text() == "mine"
    next((out / "parts").iterdir()).write_bytes(b"PK")
    assert run(SMALL, "--runs", "2") == 2
    assert "damaged" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--seed", "2"], ["--seed", "2", "--overwrite"]])
def test_a_folder_in_use_is_refused(run, tmp_path, monkeypatch, capsys, flags):
    def second_run(runs):
        monkeypatch.undo()
        assert run(SMALL, *flags) == 2

    assert run(SMALL, out="alone") == 0
    before_each_batch(monkeypatch, second_run)
    assert run(SMALL) == 0
    assert "another run is using it" in capsys.readouterr().err
    for name in ("experiment.json", "regret.csv"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_filesystem_without_flock(run, tmp_path, monkeypatch, capsys, code):
    def flock(*_):
        raise OSError(code, "no locks here")

    def second_run(runs):
        assert run(SMALL, "--overwrite") == 2

    out = tmp_path / "out"
    assert run(SMALL) == 0  # as if elsewhere, which leaves the lock file
    next(out.glob("parts/1-*")).unlink()
    killed = "import filelock, os, sys; (lock := filelock.SoftFileLock(sys.argv[1])).acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", killed, out / MARKER], check=True)
    assert (out / MARKER).exists()
    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    before_each_batch(monkeypatch, second_run)
    assert run(SMALL) == 0
    assert f"If none is, delete {MARKER}" in capsys.readouterr().err
    assert list(out.glob("parts/1-*"))
    assert not (out / MARKER).exists()


def test_a_run_adds_nothing_to_a_folder_that_replaced_its_own(run, tmp_path, monkeypatch, capsys):
    def second_run(runs):
        monkeypatch.undo()
        shutil.rmtree(tmp_path / "out")
        assert run(SMALL, "--runs", "2") == 0

    before_each_batch(monkeypatch, second_run)
    assert run(SMALL) == 2
    assert "replaced during the run" in capsys.readouterr().err
    assert {path.name for path in (tmp_path / "out/parts").iterdir()} == {"0-runs-0-1.npz", "1-runs-0-1.npz"}


def test_changed_data_is_another_experiment(run, tmp_path):
    text = 'pictures = []\nlearner = "hedge"\nenvironment = { name = "table", file = "t.csv" }'
    for losses, status in [("0,1\n1,0", 0), ("0,1\n1,1", 2)]:
        (tmp_path / "t.csv").write_text(f"a,b\n{losses}")
        assert run(text) == status


def test_a_failed_audit_fails_the_run(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(audit, "solve", lambda step: cb.solve(cb.Step(2 * step.losses, step.regularizer)))
    assert run(SMALL) == 1
    assert "'exp3' in 'bernoulli': audit of run" in capsys.readouterr().err
    assert not (tmp_path / "out/summary.csv").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rounds", "ronds", "unknown key 'ronds'; did you mean 'rounds'?"),
        ("means", "mean", "environment 1: unknown key 'mean'; did you mean 'means'?"),
        ("bernoulli", "bernouli", "did you mean 'bernoulli'?"),
        ('"exp3"', '{ name = "exp3", etta = 1 }', "learner 1 ('exp3'): unknown key 'etta'; did you mean 'eta'?"),
        ('"exp3"', '{ name = "exp3", runs = 1 }', "belongs above the first [table]"),
        ('"exp3"', '{ nmae = "exp3" }', "did you mean 'name'?"),
        ('"exp3"', '{ name = "exp3", lable = "x" }', "did you mean 'label'?"),
        ('"exp3"', '{ name = "exp3", sweep = { eta = 1 } }', "sweep: eta: expected a list"),
        ('"exp3"', '{ name = "exp3", bounds = true }', "belongs above the first [table]"),
        ("runs = 6", "sweep = { eta = [1] }", "a learner or an environment has its own"),
        ("runs = 6", "title = [1]", "title: expected text"),
        ("runs = 6", "distinct = 2", "give segments too"),
        ("runs = 6", "runs = 6 6", "broken TOML"),
        ("runs = 6", "runs = 1e12", "runs: expected a whole number from 1"),
        ("runs = 6", "traces = [3]", "traces: expected"),
        ("rounds = 40", "", "rounds: missing"),
        ('"bernoulli", means = [0.3, 0.6]', '"table", file = "none.csv"', "none.csv: cannot read it"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(run, tmp_path, capsys, old, new, message):
    assert run(SMALL.replace(old, new)) == 2
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1
    assert not (tmp_path / "out").exists()
