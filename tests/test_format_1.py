"""What the first release wrote still opens whole."""

import shutil

from conftest import CASES, read_lines

import cvxbandits as cb
from cvxbandits.check.vectors import vectors

SAMPLES = CASES / "format-1"


def test_its_vectors_are_unchanged():
    current = {vector.get("id"): vector for vector in vectors()}
    for vector in read_lines(SAMPLES / "vectors.jsonl")[1:]:
        assert current[vector["id"]] == vector


def test_its_traces_match():
    assert [cb.check_file(path).verdict for path in (SAMPLES / "results").glob("trace-*")] == ["match"] * 2


def test_its_result_folder_opens_from_the_stored_runs(command, tmp_path):
    folder = shutil.copytree(SAMPLES / "results", tmp_path / "results")
    (folder / "summary.csv").unlink()
    parts = {path: path.stat().st_mtime_ns for path in (folder / "parts").iterdir()}
    status, output, _ = command("run", SAMPLES / "experiment.toml", "--out", folder)
    assert status == 0
    assert "cvxbandits 0.1.0" in output
    assert {path: path.stat().st_mtime_ns for path in (folder / "parts").iterdir()} == parts
    for name in ("summary.csv", "regret.csv"):
        assert (folder / name).read_text() == (SAMPLES / "results" / name).read_text()
