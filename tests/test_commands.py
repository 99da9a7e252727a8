"""`solve` and `check` as users call them."""

import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import CASES, EXAMPLES, STEPS, read_lines, run_command
from scipy.special import softmax
from suspects import Suspect, play, random_losses, write_lines

import cvxbandits as cb

SHANNON = [{"name": "shannon"}]
GOOD = {"losses": [0, 1], "regularizer": SHANNON, "p": [0.7310585786300049, 0.2689414213699951]}


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_solve_prints_the_known_answers_from_standard_input():
    result = run_command("solve", "-", "--json", stdin=(CASES / "steps.jsonl").read_text())
    lines = [strict(line) for line in result.stdout.splitlines()]
    assert (result.returncode, result.stderr) == (0, "")
    assert [(line["id"], line["p"], line["certified"]) for line in lines] == [
        (r["id"], r["expected"], True) for r in STEPS
    ]
    assert all(0 < line["error_bound"] < 2e-16 and len(line["conic_p"]) == len(line["p"]) for line in lines)


def test_solve_has_a_table_and_marks_what_is_not_proved(command, tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [GOOD | {"id": "\x1b[2J"}])
    table = command("solve", path)[1]
    assert "0.7310585786300049" in table
    assert "\x1b" not in table
    for flags in (["--engine", "fast"], ["--uncertified"]):
        line = strict(command("solve", path, "--json", *flags)[1])
        assert (line["certified"], line["error_bound"]) == (False, None)


def test_help_imports_nothing_heavy():
    code = "import sys, cvxbandits.cli as c\ntry: c.main(['-h'])\nfinally: print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("False\n")


def term(**fields):
    return {"regularizer": [fields]}


@pytest.mark.parametrize("name", ["solve", "check"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"losses": [0, float("nan")]}, "losses[1]: expected a finite number"),
        ({"losses": [0, "1"]}, "losses[1]: expected a number"),
        ({"losses": [0, True]}, "losses[1]: expected a number"),
        ({"losses": [0, 10**400]}, "losses: a number is too large"),
        ({"losses": []}, "losses: expected a list"),
        ({"losses": 3}, "losses: expected a list"),
        ({"losses": [[0, 1]]}, "losses: expected a flat list"),
        ({"loses": [0, 1]}, "did you mean 'losses'"),
        ({"regularizer": []}, "regularizer: expected from 1"),
        ({"regularizer": "shannon"}, "regularizer: expected a list"),
        (term(name="shanon"), "did you mean 'shannon'"),
        (term(name="shannon", weight=-1), "regularizer[0]: weight: expected a number that is not negative"),
        (term(name="shannon", weight=0), "weight 0 on arm 0"),
        (term(name="shannon", weight=[1]), "weight: a list needs 2"),
        (term(name="shannon", weight=[1, 2, 3]), "weight: expected a number or one for each of the 2 arms"),
        (term(name="shannon", q=0.5), "unknown key 'q'"),
        (term(name="tsallis"), "q: missing"),
        (term(name="tsallis", q=1), "q: expected a number above 0"),
        (term(name="clique_barrier", cliques=[[0, 1], [1]]), "arm 1 stands twice"),
        (term(name="clique_barrier", cliques=[[1, 2]]), "arm 0 is in no clique"),
        (term(name="clique_barrier", cliques=[[0]]), "cliques: they cover 1 arms"),
        (term(name="tsallis_shannon", cliques=[[0, 1]], alpha=1.1), "alpha: convexity"),
        ({"domain": {"name": "simplex", "lower": 0.6}}, "domain: lower: the domain is empty"),
        ({"domain": {"name": "simplex", "upper": 0.4}}, "domain: upper: the domain is empty"),
        ({"domain": {"name": "simplex", "lower": [0, 0, 0]}}, "domain: lower: expected a number or 2 entries"),
        ({"domain": {"name": "box", "lower": 2, "upper": 1}}, "domain is empty"),
        ({"domain": {"name": "box", "lower": -1, "upper": 1}}, "0 or more with a shannon term"),
        ({"domain": {"name": "polytope", "A_eq": [[1, 1]], "b_eq": [-1]}}, "polytope is empty"),
        ({"domain": {"name": "simplex", "upper": [1, 0]}} | term(name="log_barrier"), "term is infinite"),
        ({"previous": [1, 0]}, "previous[1]: expected a point where shannon has a gradient"),
        ({"previous": [1]}, "previous: expected the shape"),
        ({"p": [1]}, "p: expected a list of 2"),
        ({"format": 2}, "format: this release reads version 1"),
        ('{"losses": [0, 1], "regul', "broken JSON"),
        ('{"losses": [0], "losses": [1]}', "stands twice"),
        pytest.param('{"losses": ' + "[" * 100_000, "nested too deeply", id="deep"),
        ("7", "expected a JSON object"),
    ],
)
def test_bad_input_is_one_line_that_names_the_place(name, change, message, command, tmp_path):
    bad = change if isinstance(change, str) else json.dumps(GOOD | change)
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(GOOD)}\n\n{bad}\n")
    status, _, errors = command(name, tmp_path / "a.jsonl")
    assert (status, errors.count("\n")) == (2, 1)
    assert "a.jsonl: line 3: " in errors
    assert message in errors


@pytest.mark.parametrize("name", ["solve", "check"])
@pytest.mark.parametrize(
    ("content", "message"), [(None, "cannot read"), (b"\n", "empty"), ("{}".encode("utf-16"), "UTF-8")]
)
def test_an_unusable_file_is_bad_input(name, content, message, command, tmp_path):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    status, _, errors = command(name, tmp_path / "a")
    assert (status, message in errors) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff\r\n" + json.dumps(GOOD) + "\r\n\r\n",
        json.dumps(GOOD, indent=2),
        json.dumps([GOOD]),
        json.dumps([GOOD], indent=1),
        json.dumps(GOOD).upper(),
    ],
)
def test_json_as_people_save_it(text, command, tmp_path):
    (tmp_path / "a").write_bytes(text.encode())
    assert strict(command("solve", tmp_path / "a", "--json")[1])["p"] == GOOD["p"]


def bisected(record, dtype, halvings):
    """A Tsallis step as careful people write it, with a root-find of a given length."""
    (term,) = record["regularizer"]
    losses, power = np.array(record["losses"], dtype), dtype(1 / (1 - term["q"]))
    gaps, low, high = (losses - losses.min()) / (power * dtype(term["weight"])), dtype(1), dtype(len(losses))
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (middle, high) if ((gaps + middle) ** -power).sum() > 1 else (low, middle)
    return ((gaps + high) ** -power).tolist()


TSALLIS = [record for record in STEPS if record["id"].startswith(("tsallis-half", "tsallis-q"))]


@pytest.mark.parametrize(
    ("answer", "precision"),
    [
        (lambda record: bisected(record, np.float64, 60), "double precision"),
        (lambda record: bisected(record, np.float32, 40), "single precision"),
        (lambda record: [float(f"{x:.6g}") for x in record["expected"]], "6 digits"),
        (lambda record: [round(x, 6) for x in record["expected"]], "6 digits"),
    ],
)
def test_correct_code_passes_at_its_precision(answer, precision, command, tmp_path):
    path = write_lines(tmp_path / "a", [record | {"p": answer(record)} for record in TSALLIS])
    stated = ["--precision", "single"] * (precision == "single precision")  # one of those answers is 2% off
    status, output, _ = command("check", path, "--json", *stated)
    assert (status, strict(output)["verdict"], strict(output)["precision"]) == (0, "match", precision)
    assert command("check", path)[0] == (3 if stated else 0)


def test_a_root_found_to_six_digits_does_not_pass():
    verdicts = [
        cb.check_step(cb.Step.from_record(r), np.array(r["expected"]) * (1 + np.pi / 3e6)).verdict for r in STEPS
    ]
    conditioned = [max(map(abs, r["losses"])) < 1e6 * np.min(r["regularizer"][0]["weight"]) for r in STEPS]
    assert {verdict for verdict, well in zip(verdicts, conditioned, strict=True) if well} == {"mismatch"}


def test_the_tolerance_follows_the_conditioning():
    losses = 1e10 + np.array([0, 0.3, 1.1])
    p = softmax(-losses / 0.7)  # dividing first loses six digits, as any double-precision code might
    assert cb.check_step(cb.Step(losses, 0.7 * cb.Shannon()), p).verdict == "match"
    assert cb.check_step(cb.Step(losses - 1e10, 0.7 * cb.Shannon()), p).verdict == "mismatch"


def test_a_mismatch_shows_the_coordinate_both_values_the_error_and_the_tolerance(command, tmp_path):
    wrong = {"losses": [0, 50], "regularizer": SHANNON, "p": [1.0, 1.9387498479639178e-22]}
    path = write_lines(tmp_path / "a", [GOOD, wrong, GOOD | {"p": [None, 1]}])
    status, output, _ = command("check", path)
    assert status == 1
    assert "1 1.9387498479639177e-22 1.9287498479639178e-22 5.2e-03 1.0e-09 <-".replace(
        "1.9387498479639177e-22", repr(wrong["p"][1])
    ) in " ".join(output.split())
    report = strict(command("check", path, "--json")[1])
    assert (report["first_mismatch"], report["failures"], report["mismatches"][0]["coordinate"]) == (2, 2, 1)
    assert command("check", write_lines(tmp_path / "b", [wrong]), "--tolerance", "0.01")[0] == 0


def test_a_step_without_an_answer_cannot_be_checked(command, tmp_path):
    status, _, errors = command("check", write_lines(tmp_path / "a", STEPS[:1]))
    assert (status, "line 1: p: missing" in errors) == (2, True)


def test_the_two_faults_from_released_packages_are_caught(command):
    report = strict(command("check", EXAMPLES / "released-faults.jsonl", "--json")[1])
    first, second = report["mismatches"]
    assert first["expected"] == pytest.approx([0.1069, 0.8931], abs=5e-5)
    assert np.abs(np.subtract(second["p"], second["expected"])).max() == pytest.approx(2.5e-5, rel=0.05)


def as_csv(rounds, separator=",", mark=".", rewards=False, first=0):
    def cells(record):
        feedback = record.get("losses", [record.get("loss")])
        feedback = [1 - x if rewards and x is not None else x for x in feedback]
        return [*record["p"], *([record["arm"] + first] if "arm" in record else []), *feedback]

    arms = range(first, first + len(rounds[0]["p"]))
    names = [f"P{i}" for i in arms] + ["Arm"] * ("arm" in rounds[0])
    names += ["Loss"] if "loss" in rounds[0] else [f"loss_{i}" for i in arms]
    rows = [names, *(["" if x is None else str(x).replace(".", mark) for x in cells(record)] for record in rounds)]
    return "".join(separator.join(row) + "\n" for row in rows)


@pytest.mark.parametrize("trace", ["00-hedge", "03-tsallis-inf", "14-tsallis-shannon"])
@pytest.mark.parametrize(
    ("above", "style", "flags"),
    [
        ("", {}, []),
        ("\ufeffMy run\n\n", {"separator": ";", "mark": ","}, []),
        ("", {"separator": "\t", "rewards": True, "first": 1}, ["--rewards", "--first-arm", "1"]),
    ],
)
def test_a_trace_as_csv(trace, above, style, flags, command, tmp_path):
    header, *rounds = read_lines(CASES / "traces" / f"{trace}.jsonl")
    (tmp_path / "t.csv").write_bytes((above + as_csv(rounds, **style)).encode())
    settings = [f"--set={key}={json.dumps(value)}" for key, value in header.items() if key not in ("arms", "learner")]
    status, output, errors = command("check", tmp_path / "t.csv", "--learner", header["learner"], *settings, *flags)
    assert (status, errors) == (0, "")
    assert output.startswith("match: 120 rounds at double")


def test_rewards_and_arms_from_one_can_be_declared_in_the_first_line(command, tmp_path):
    header, *rounds = read_lines(CASES / "traces" / "01-exp3.jsonl")
    turned = [{"p": r["p"], "arm": r["arm"] + 1, "reward": 1 - r["loss"]} for r in rounds]
    assert command("check", write_lines(tmp_path / "a", [header | {"first_arm": 1}, *turned]))[0] == 0
    assert "--first-arm 1" in command("check", write_lines(tmp_path / "b", [header, *turned]))[2]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"p": [0.5, 0.5], "arm": 1, "lo', "broken JSON"),
        ('{"p": [0.5, 0.5], "arm": 1}', "bandit feedback"),
        ('{"p": [0.5, 0.5], "arm": 5, "loss": 0}', "arm: expected a whole number from 0 to 1"),
        ('{"p": [0.5, 0.5], "arm": 1, "loss": 1e101}', "loss: expected a loss from -1e+100"),
        ('{"p": [0.5, 0.5], "arm": 1, "loss": NaN}', "loss: expected a loss"),
        ('{"p": [1], "arm": 1, "loss": 0}', "p: expected a list of 2"),
        ('{"arm": 1, "loss": 0}', "p: missing"),
    ],
)
def test_a_malformed_trace_is_never_a_verdict_even_after_a_mismatch(last, message, command, tmp_path):
    path = write_lines(tmp_path / "a", [{"learner": "exp3", "arms": 2}, {"p": [0.9, 0.1], "arm": 0, "loss": 1}])
    path.write_text(path.read_text() + last)
    status, output, errors = command("check", path)
    assert (status, output) == (2, "")
    assert "line 3" in errors
    assert message in errors


def test_a_faulty_trace_gets_a_diagnosis_a_reproduction_and_a_plot(command, tmp_path):
    status, output, _ = command("check", EXAMPLES / "faulty-tsallis-inf.jsonl", "--json", "--plot", tmp_path / "a.png")
    report = strict(output)
    assert (status, report["first_mismatch"], report["diagnoses"][0]["fault"]) == (1, 2, "clock")
    assert command("check", report["reproduction"])[0] == 1
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "exists already" in command("check", EXAMPLES / "tsallis-inf.jsonl", "--plot", tmp_path / "a.png")[2]


def test_a_trace_with_no_rounds_exits_with_3(command, tmp_path):
    assert command("check", write_lines(tmp_path / "a", [{"learner": "exp3", "arms": 2}]))[0] == 3


def test_nan_as_c_prints_it_is_a_mismatch_and_is_saved_as_strict_json(command, tmp_path):
    (tmp_path / "a").write_text('{"learner": "exp3", "arms": 2}\n{"t": 0, "p": [-nan, inf], "arm": 0, "loss": 1}\n')
    assert command("check", tmp_path / "a", "--reproduction", tmp_path / "b")[0] == 1
    assert strict((tmp_path / "b").read_text().splitlines()[1])["p"] == ["nan", "inf"]
    assert command("check", tmp_path / "b")[0] == 1


@pytest.mark.parametrize(("last", "cut", "status"), [("loss", 1, 0), ("loss", 9, 2), ("p", 1, 0), ("p", 9, 2)])
def test_a_csv_cut_inside_its_last_number_is_no_verdict(last, cut, status, command, tmp_path):
    header = {"learner": "exp3", "arms": 3, "eta": 0.1}
    rows = [row.split(",") for row in as_csv(play(Suspect(header), random_losses(1, 50, 3))).splitlines()]
    (tmp_path / "a").write_text("".join(",".join(row[:: 1 if last == "loss" else -1]) + "\n" for row in rows)[:-cut])
    result = command("check", tmp_path / "a", "--learner", "exp3", "--eta", "0.1")
    assert (result[0], "line 51: the file seems cut off" in result[2]) == (status, status == 2)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("p0,p1,arm,loss\n", 3, "0 rounds"),
        ("p0,p2,arm,loss\n0.5,0.5,0,1\n", 2, "the column for arm 1 is missing"),
        ("p1,p2,arm,loss\n0.5,0.5,1,1\n0.5,0.5,1,1\n", 1, "\n  2    0.5"),
    ],
)
def test_the_columns_of_a_csv(text, status, message, command, tmp_path):
    (tmp_path / "a").write_text(text)
    result = command("check", tmp_path / "a", "--learner", "exp3", "--first-arm", "1")
    assert (result[0], message in result[1] + result[2]) == (status, True)


@pytest.mark.parametrize(("p", "verdict"), [([0.5, 0.5], "mismatch"), ([0.412345, 0.587655], "inconclusive")])
def test_a_gross_error_does_not_hide_in_bad_conditioning(p, verdict):
    assert cb.check_step(cb.Step([1e9, 1e9 + 2], cb.Shannon()), p).verdict == verdict


def test_a_double_that_looks_like_a_single_is_judged_with_its_file(tmp_path):
    wrong = {"losses": [0, 800], "regularizer": SHANNON, "p": [1 + 1e-7, 0]}
    assert cb.check_file(write_lines(tmp_path / "a", [GOOD, wrong])).first_mismatch == 2


def test_a_match_does_not_wait_for_cvxpy_to_load():
    code = "import sys, cvxbandits as cb; print(cb.check_file(sys.argv[1]).verdict, 'cvxpy' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, EXAMPLES / "tsallis-inf.jsonl"], text=True)
    assert output.split() == ["match", "False"]
