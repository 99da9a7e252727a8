"""The second checker accepts the oracle's certificates, and rejects them for any other answer."""

import ast
import copy
import json
import math
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from conftest import CASES, STEPS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_steps import random_step

import cvxbandits as cb
from cvxbandits import verify
from cvxbandits.check.vectors import step_vectors
from cvxbandits.verify import rejection

SOURCE = Path(verify.__file__)


def nudged(record, arm, side):
    p = list(record["p"])
    p[arm] = math.nextafter(p[arm], side * math.inf)
    return record | {"p": p}


def with_witness_moved(record, arm, side):
    """The answer one ulp off, and the witness moved to suit it, at the cost of the largest other arm."""
    forged = copy.deepcopy(nudged(record, arm, side))
    other = max((j for j in range(len(record["p"])) if j != arm), key=record["p"].__getitem__)
    for key in forged["certificate"].keys() & {"point", "over", "under"}:
        x = list(map(Fraction, forged["certificate"][key]))
        x[arm], x[other] = Fraction(forged["p"][arm]), x[other] + x[arm] - Fraction(forged["p"][arm])
        forged["certificate"][key], forged["p"][other] = list(map(str, x)), float(x[other])
    return forged


def test_it_needs_only_the_standard_library():
    text = SOURCE.read_text(encoding="utf-8")
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {getattr(node, "module", None) or alias.name for node in imports for alias in node.names}
    assert {name.split(".")[0] for name in names} <= sys.stdlib_module_names


def test_the_known_steps_verify_with_nothing_installed(command, tmp_path):
    status, output, _ = command("solve", CASES / "steps.jsonl", "--json", "--certificate")
    records = [json.loads(line) for line in output.splitlines()]
    assert (status, [record["p"] for record in records]) == (0, [record["expected"] for record in STEPS])
    alone = [sys.executable, "-I", "-S", shutil.copy(SOURCE, tmp_path), tmp_path / "proved.jsonl"]
    for lines, verdicts in [
        (records, ["verified"] * 168),
        ([nudged(records[0], 0, 1), records[1]], ["rejected", "verified"]),
    ]:
        alone[-1].write_text("".join(json.dumps(record) + "\n" for record in lines))
        run = subprocess.run(alone, capture_output=True, text=True)
        assert ([line.split()[0] for line in run.stdout.splitlines()], run.returncode) == (
            verdicts,
            "rejected" in verdicts,
        )
        assert command("verify", alone[-1])[:2] == (run.returncode, run.stdout)
    alone[-1].write_text(output)
    assert command("check", alone[-1])[0] == 0  # each line is a whole step record


def test_an_empty_or_broken_file_is_not_verified(command, tmp_path):
    for text in ("", "{", "[1]\n"):
        (tmp_path / "bad.jsonl").write_text(text)
        assert (
            subprocess.run([sys.executable, "-I", "-S", SOURCE, tmp_path / "bad.jsonl"], capture_output=True).returncode
            == 1
        )
        assert command("verify", tmp_path / "bad.jsonl")[0] == 2


@pytest.mark.parametrize("flags", [["--engine", "fast"], ["--uncertified"]])
def test_only_a_proved_answer_has_a_certificate(command, flags):
    status, _, errors = command("solve", CASES / "steps.jsonl", "--certificate", *flags)
    assert (status, "--certificate" in errors) == (2, True)


def test_every_step_vector_verifies():
    for vector in step_vectors():
        record = cb.certificate(cb.Step.from_record(vector))
        assert rejection(vector | {"p": vector["expected"], "certificate": record["certificate"]}) is None


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(0, 4), st.sampled_from([-1, 1]))
def test_an_answer_that_is_one_ulp_off_is_rejected(seed, arm, side):
    record = cb.certificate(random_step(seed, arms=5))
    assert rejection(record) is None
    assert rejection(nudged(record, arm, side))
    assert rejection(with_witness_moved(record, arm, side))


@pytest.mark.parametrize("term", [cb.Shannon(), cb.TsallisShannon([[0, 1, 2]], 2)], ids=["separable", "clique"])
def test_a_tie_that_an_underflowed_arm_tips_rounds_one_way(term):
    record = cb.certificate(cb.Step([0, 50, 1e6], term, cb.Simplex(lower=[0, 0.3, 0])))
    assert record["p"] == [0.7, 0.3, 0]  # 1 − 0.3 is halfway between 0.7 and the next double
    assert rejection(nudged(record, 0, 1))


def test_an_exact_tie_may_round_either_way():
    record = cb.certificate(cb.Step([0, 50], cb.Euclidean(), cb.Simplex(lower=0.3)))
    record["certificate"] |= {side: [str(1 - Fraction(0.3)), str(Fraction(0.3))] for side in ("over", "under")}
    assert rejection(record) is rejection(nudged(record, 0, 1)) is None
    assert rejection(nudged(record, 0, -1))


@pytest.mark.parametrize(
    "step",
    [
        cb.Step([1, 0, 0, 5], cb.CliqueBarrier([[0, 1], [2, 3]])),
        cb.Step([0, 0.1, 0.3, 0.7], cb.CliqueBarrier([[0, 1], [2, 3]]) + cb.CliqueBarrier([[0, 2], [1, 3]])),
        cb.Step([0, 1, 2], cb.CliqueBarrier([[0, 1, 2]]), cb.Polytope([[1, 1, 1]], [1], [[1, -1, 0]], [0.1])),
        cb.Step([0.1, 0.2, -3], cb.Euclidean(), cb.Box(-1, 1), [0.3, 0.4, 0.5]),
        cb.Step([-1e308, 1e308], cb.Shannon()),
        cb.Step([0, -5000, 1], cb.Shannon(), log_previous=[0, -5000, -1e200]),
        cb.Step([0, 0], cb.LogBarrier(), previous=[1, 5e-324]),
        cb.Step([1, 0], cb.Euclidean(), cb.Polytope(A_ub=[[-1, -1]], b_ub=[-3])),
        cb.Step([3], cb.Tsallis() + 0 * cb.LogBarrier()),
        cb.Step([0, 1], cb.Euclidean(1e200), cb.Simplex(total=1e200)),
        cb.Step([0], cb.Euclidean(), cb.Simplex(total=sys.float_info.max)),
        cb.Step([0, 1], cb.Tsallis(), cb.Polytope([[1, 0]], [0.25]), log_previous=[-4000, -1]),
        cb.Step([0, 1, 0], cb.TsallisShannon([[0, 1], [2]], 2), log_previous=[-1, -1, -1e4]),
    ],
)
def test_awkward_steps_have_certificates(step):
    assert rejection(json.dumps(cb.certificate(step))) is None


def test_no_mismatch_is_reported_unless_the_verifier_agrees(monkeypatch):
    step, rounds = cb.Step([0, 1], cb.Shannon()), [{"p": [0.5, 0.5], "losses": [0, 1]}] * 2
    assert cb.check_step(step, [0.5, 0.5]).verdict == cb.check_rounds(cb.Hedge(2, eta=1), rounds).verdict == "mismatch"
    monkeypatch.setattr(verify, "rejection", lambda record: "it disagrees")
    for report in (cb.check_step(step, [0.5, 0.5]), cb.check_rounds(cb.Hedge(2, eta=1), rounds)):
        assert (report.verdict, "it disagrees" in str(report)) == ("inconclusive", True)
