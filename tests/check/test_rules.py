"""A rule is judged as a learner is: no correct log mismatches, and no faulty or unchecked one matches."""

import json
import pickle
import shlex
from collections import deque
from functools import partial

import numpy as np
import pytest
from conftest import CASES, read_lines
from rule_programs import PAIRS, log_of, printed

import cvxbandits as cb

RULES = CASES / "rules"
PRECISIONS = [(np.float64, None), (np.float32, None), (np.float32, "s"), (np.float64, ".6g"), (np.float64, ".3f")]


def softmax(row, eta=1.0):
    return cb.solve(cb.Step(-eta * row.scores, cb.Shannon())).p


def softmax_log(rows=20, eta=1.0, drawn_at=None, seed=0):
    rng, log = np.random.default_rng(seed), []
    for scores in rng.normal(size=(rows, 3)):
        p, used = (np.exp(rate * scores) / np.exp(rate * scores).sum() for rate in (eta, drawn_at or eta))
        log.append({"scores": scores, "p": p, "arm": rng.choice(3, p=used)})
    return log


@pytest.mark.parametrize("case", read_lines(RULES / "index.jsonl"), ids=lambda case: case["file"])
def test_the_cases_through_the_command(case, command, monkeypatch, tmp_path):
    monkeypatch.chdir(RULES)
    lines = (RULES / case["file"]).read_text().splitlines(keepends=True)
    (path := tmp_path / case["file"]).write_text("".join(lines[:2] if "robust" in case["file"] else lines))
    status, output, _ = command("check", path, *case["flags"], "--json")
    report = json.loads(output)
    assert [report["verdict"]] == case["verdicts"] and status == (report["verdict"] == "mismatch")
    assert report["first_wrong"] == case.get("first_wrong")
    if "fitted" in case:
        assert report["fitted"] == case["fitted"]


@pytest.mark.parametrize(("real", "form"), PRECISIONS)
@pytest.mark.parametrize("name", PAIRS)
def test_a_program_matches_and_its_faulty_twin_does_not(name, real, form):
    pair = PAIRS[name]
    assert cb.check_rule(pair.rule, log_of(name, real, form, 30), pair.start).verdict == "match"
    report = cb.check_rule(pair.rule, log_of(name, real, form, 12, faulty=True), pair.start)
    assert (report.verdict, report.first_wrong) == ("mismatch", pair.first_wrong)


@pytest.mark.parametrize("name", PAIRS)
def test_the_changed_default_is_found_and_no_other_fault_is_put_down_to_one(name):
    pair = PAIRS[name]
    assert cb.check_rule(pair.rule, log_of(name, np.float32, "s", 20, faulty=True), pair.start).fitted == pair.fitted


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize(
    ("used", "fitted"),
    [
        ({"rate": 0.003}, {"rate": 0.003}),
        ({"decay": 0.0}, {"decay": 0.0}),
        ({"decay": -0.01}, {"decay": -0.01}),
        ({"rate": 0.02**0.5}, {"rate": pytest.approx(0.02**0.5, rel=1e-8)}),
        ({"window": 5}, {"window": 5}),
        ({"clip": 0.75}, {"clip": 0.75}),
        ({"rate": 0.25, "decay": 0.03}, {"rate": 0.25, "decay": 0.03}),
        ({"rate": 0.25, "window": 2}, {"rate": 0.25, "window": 2}),
        ({"rate": 0.25, "decay": 0.03, "window": 2}, None),
    ],
)
def test_the_fewest_defaults_are_fitted(used, fitted):
    def smoothed(row, last, rate=0.1, decay=0.01, window=3, clip=1.0):
        recent = [*last.recent, np.clip(row.g, -clip, clip)][-window:]
        return {"recent": recent, "w": (1 - decay) * last.w - rate * np.mean(recent, axis=0)}

    p = {"rate": 0.1, "decay": 0.01, "window": 3, "clip": 1.0} | used
    log, recent, w = [{"w": [1.0, 2.0]}], deque(maxlen=p["window"]), np.array([1.0, 2.0])
    for g in np.random.default_rng(0).normal(size=(20, 2)):
        recent.append(np.minimum(np.maximum(g, -p["clip"]), p["clip"]))
        log.append({"g": g, "w": (w := w - p["decay"] * w - p["rate"] * sum(recent) / len(recent))})
    assert cb.check_rule(smoothed, log, {"recent": []}).fitted == fitted


def test_the_report_leads_to_the_first_wrong_value():
    def rule(row, last, rate=0.5):
        return {"error": row.x - last.mean, "mean": last.mean + rate * (row.x - last.mean)}

    log = [{"mean": 0.0}, {"x": 1.0, "mean": 0.5, "error": 1.0}, {"x": 2.5, "mean": 1.75, "error": 2.5}]
    report = cb.check_rule(rule, log)
    assert (report.first_mismatch, report.first_wrong, report.fitted) == (3, "error", None)
    assert "row 3: `error` is the first value that differs" in str(report)
    assert "row.x = 2.5\n  last.mean = 0.5" in str(report)
    assert pickle.loads(pickle.dumps(report)).first_wrong == "error"
    assert report.plot().axes[0].get_xlabel() == "row"
    with pytest.raises(AssertionError, match="`error` is the first"):
        cb.testing.assert_rule(rule, log)


def test_one_unlucky_draw_of_the_errors_is_no_mismatch():
    """Row 852 has 3.159 − 3.017 = 0.1412, which printing explains. The first draw moves both numbers alike."""
    log = log_of("reweighting", np.float64, ".4g", 860, seed=574671950)
    assert cb.check_rule(PAIRS["reweighting"].rule, log).verdict == "match"


def test_the_next_row_goes_on_from_the_logs_number():
    log = [{"x": x, "total": total} for x, total in zip([1, 2, 3, 4, 5], [1, 3, 7, 11, 16], strict=True)]
    report = cb.check_rule(lambda row, last: {"total": last.total + row.x}, log)
    assert (report.first_mismatch, report.failures) == (3, 1)


def test_runs_may_be_mixed_and_each_has_its_own_start():
    pair = PAIRS["regrets"]
    runs = [[row | {"run": name} for row in log_of("regrets", rows=10, seed=seed)] for seed, name in enumerate("ab")]
    mixed = [row for both in zip(*runs, strict=True) for row in both]
    assert cb.check_rule(pair.rule, mixed, pair.start) and cb.check_rule(pair.rule, runs[0] + runs[1], pair.start)
    assert cb.check_rule(pair.rule, [row | {"run": "a"} for row in mixed], pair.start).verdict == "mismatch"


def test_the_report_says_what_was_proved():
    log = [row | {"top": row["scores"].max() * 2} for row in softmax_log()]
    report = cb.check_rule(lambda row: {"p": softmax(row), "top": 2 * max(row.scores), "other": 1}, log)
    assert "Proved: 'p'. Only computed, in doubles, with 20 proved steps: 'top'." in str(report)
    fast = cb.check_rule(lambda row: cb.solve(cb.Step(-row.scores, cb.Shannon()), "fast").p, log)
    assert fast and "Proved" not in str(fast)


@pytest.mark.parametrize(
    "rule",
    [
        lambda row: {"q": softmax(row)},
        lambda row: {},
        lambda row: row.p,
        lambda row: row.p / row.p.sum(),
        lambda row: np.round(row.p, 12),
        lambda row: row.copy,
        lambda row: [row.p0, row.p1, row.p2],
        lambda row: np.exp(np.log([row.p0, row.p1, row.p2])),
        lambda row: {"p": row.p * 1.0, "scores": row.scores, "arm": row.arm, "q": softmax(row)},
        lambda row, last: cb.solve(cb.Step(0 * row.scores, cb.Shannon(), previous=row.p)).p,
    ],
)
def test_a_rule_that_checks_nothing_is_no_match(rule):
    log = [row | {"copy": row["p"]} | {f"p{k}": row["p"][k] for k in range(3)} for row in softmax_log()]
    report = cb.check_rule(rule, [{key: value for key, value in row.items() if key != "p"} for row in log])
    assert report.verdict == "inconclusive" and "Nothing was checked" in str(report)
    assert "It is right" not in str(report)


def test_a_log_that_could_show_no_fault_is_no_match():
    def hedge(row, last):
        return cb.solve(cb.Step(last.loss, cb.Shannon(), previous=last.p)).p

    for log in [], [{"p": [0.3, 0.7]}], [{"p": [0.3, 0.7], "loss": [0.4, 0.4]}] * 5:
        assert cb.check_rule(hedge, log).verdict == "inconclusive"
    stuck = [{"p": [0.3123, 0.6877], "loss": [0.0004, 0.0]}] * 20  # each step is lost in the printing
    assert cb.check_rule(hedge, stuck).verdict == "inconclusive"


def test_each_column_has_its_own_precision():
    def rule(row):
        return {"gap": row.a - row.b, "square": row.c**2}

    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, 30))
    log = [
        {"a": x, "b": y, "gap": x - y, "c": z, "square": z * z}
        for x, y, z in zip(a.astype("f4"), b.astype("f4"), c, strict=True)
    ]
    assert cb.check_rule(rule, log)
    assert cb.check_rule(rule, [row | {"gap": round(float(row["gap"]), 3)} for row in log])
    assert cb.check_rule(rule, [row | {"square": row["square"] * (1 + 1e-6)} for row in log]).first_wrong == "square"


def test_weights_in_doubles_may_take_in_factors_in_singles():
    log, p = [], np.full(3, 1 / 3)
    for loss in np.random.default_rng(0).random((30, 3), np.float32):
        p = p * np.exp(-0.001 * loss)
        log.append({"loss": loss, "p": (p := p / p.sum())})
    assert cb.check_rule(lambda row, last: cb.solve(cb.Step(row.loss, 1000 * cb.Shannon(), previous=last.p)).p, log)


@pytest.mark.parametrize(
    "rule",
    [lambda last: {"n": 2 * last.n}, lambda last, row: {"n": 2 * last.n}, lambda now, before: {"n": 2 * before.n}],
)
def test_the_arguments_go_by_name_or_else_by_place(rule):
    assert cb.check_rule(rule, [{"n": 1}, {"n": 2}, {"n": 4}])


def greedy(row, last, epsilon=0.2):
    sums, counts = last.sums + (np.arange(3) == last.arm) * last.reward, last.counts + (np.arange(3) == last.arm)
    return {"sums": sums, "counts": counts, "p": epsilon / 3 + (1 - epsilon) * np.eye(3)[np.argmax(sums / counts)]}


def greedy_log(seed, epsilon=0.2):
    """It keeps running means, which tie in other places than sums over counts do."""
    rng, means, counts = np.random.default_rng(seed), np.zeros(3), np.ones(3)
    for _ in range(80):
        p = np.where(np.arange(3) == means.argmax(), 1 - 2 * epsilon / 3, epsilon / 3)
        arm, reward = rng.choice(3, p=p), rng.integers(2)
        yield {"p": p, "arm": arm, "reward": reward}
        counts[arm] += 1
        means[arm] += (reward - means[arm]) / counts[arm]


def test_a_tie_is_no_mismatch_and_hides_no_fault_in_other_rows():
    reports = [cb.check_rule(greedy, greedy_log(seed), {"sums": 0, "counts": 1}) for seed in range(12)]
    assert {report.verdict for report in reports} == {"match", "inconclusive"}
    assert all(report or report.blind or "as at a tie" in str(report) for report in reports)
    assert cb.check_rule(greedy, greedy_log(0, 0.3), {"sums": 0, "counts": 1}).verdict == "mismatch"


@pytest.mark.parametrize("names", [[0, 1, 2], ["a", "b", "c"]])
def test_a_near_tie_in_the_inputs(names):
    def best(row):
        return {"best": names[np.argmax(row.a + row.b)]}

    log = [{"a": [0.7, 0.1, 0.2], "b": [0.1, 0.2, 0.3], "best": names[0]}]
    assert (
        cb.check_rule(best, [*log, {"a": [0.1, 0.1, 0.3], "b": [0.1, 0.2, 0.0], "best": names[2]}]).verdict
        == "inconclusive"
    )
    assert (
        cb.check_rule(best, [*log, {"a": [0.1, 0.1, 0.3], "b": [0.1, 0.5, 0.0], "best": names[2]}]).first_wrong
        == "best"
    )


def test_a_probability_that_was_printed_as_zero_stops_nothing():
    losses = np.random.default_rng(0).random((40, 3)) * [0, 0.1, 1]
    weights = np.exp(-np.cumsum(losses, axis=0))
    log = [printed({"loss": loss, "p": w / w.sum()}, ".4f") for loss, w in zip(losses, weights, strict=True)]
    assert log[-2]["p"][2] == 0
    assert cb.check_rule(lambda row, last: cb.solve(cb.Step(row.loss, cb.Shannon(), previous=last.p)).p, log)


def test_a_tiny_probability_is_held_to_its_own_digits():
    log = [{"scores": [0.0, -score], "p": [1.0, max(np.exp(-score), 1e-20)]} for score in (40.5, 50.5, 60.5)]
    assert cb.check_rule(softmax, log).first_mismatch == 2
    assert not cb.check_rule(lambda row: np.exp(row.scores) / np.exp(row.scores).sum(), log)


@pytest.mark.parametrize("spread", [0.0, 0.2])
def test_a_program_in_singles_may_keep_sums_where_the_rule_goes_on_from_p(spread):
    losses = (np.random.default_rng(0).random((600, 3)) + [0, spread / 2, spread]).astype(np.float32)  # noqa: RUF005
    logits = -np.float32(0.7) * np.cumsum(losses, axis=0)
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    log = [{"loss": loss, "p": w / w.sum()} for loss, w in zip(losses, weights, strict=True)]

    def hedge(row, last, eta=0.7):
        return cb.solve(cb.Step(row.loss, cb.Shannon() / eta, previous=last.p)).p

    assert cb.check_rule(hedge, log)
    assert cb.check_rule(partial(hedge, eta=0.7001), log[:20]).first_mismatch == 2


def test_a_program_in_singles_may_go_through_the_logarithm_of_a_tiny_probability():
    log, p = [], np.array([0.4, 0.6, *np.geomspace(1e-29, 1e-33, 30)], np.float32)
    for loss in np.random.default_rng(0).random((25, 32), np.float32) / 8:
        scores = np.log(p) - loss - np.float32(0.1)
        weights = np.exp(scores - scores.max())
        log.append({"loss": loss, "p": (p := weights / weights.sum())})
    assert cb.check_rule(lambda row, last: cb.solve(cb.Step(row.loss, cb.Shannon(), previous=last.p)).p, log)


def test_counts_are_exact():
    def count(last):
        return {"n": last.n + 1}

    assert cb.check_rule(count, [{"n": 10**6 + k} for k in range(9)])
    assert cb.check_rule(count, [{"n": 10**6 + k + (k > 4)} for k in range(9)]).first_mismatch == 6


@pytest.mark.parametrize("first", [10**6, 10**7])
def test_counts_are_exact_beside_singles(first):
    def count(row, last):
        return {"n": last.n + 1, "y": 2 * row.x}

    log = [{"n": first + k, "x": x, "y": 2 * x} for k, x in enumerate(np.random.default_rng(0).random(9, np.float32))]
    assert cb.check_rule(count, log)
    assert cb.check_rule(count, log[:5] + [row | {"n": row["n"] + 1} for row in log[5:]]).first_mismatch == 6


def test_a_tie_between_neighbours_among_many_arms_is_a_tie():
    scores = np.random.default_rng(0).random((9, 300))
    scores[4, 247:249] = 2 + 4e-16, 2
    log = [{"scores": each, "arm": 248 if k == 4 else each.argmax()} for k, each in enumerate(scores)]
    report = cb.check_rule(lambda row: {"arm": row.scores.argmax()}, log)
    assert report.verdict == "inconclusive" and "In row 5 rounding alone" in str(report)


def test_an_exploding_gradient_turns_no_later_fault_into_a_match():
    points = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    points[1] *= 1e9
    for factor, matches in (2, True), (3, False):
        log = [{"x": x, "gradient": (2 if k < 5 else factor) * x} for k, x in enumerate(points)]
        assert bool(cb.check_rule(lambda row: {"gradient": 2 * row.x}, log)) == matches


def test_a_rule_with_last_may_give_too_few_entries():
    report = cb.check_rule(lambda row, last: last.p[:2], softmax_log(5))
    assert (report.first_mismatch, report.first_wrong) == (2, "p")


def test_an_arm_may_be_named_by_a_price():
    log = [{"scores": row["scores"], "arm": [0.1, 0.25, 0.5][row["scores"].argmax()]} for row in softmax_log()]
    assert cb.check_rule(lambda row: {"arm": ["0.1", "0.25", "0.5"][row.scores.argmax()]}, log)


def test_the_search_for_a_default_gives_no_warnings(recwarn):
    def mean(row, window=2):
        return {"mean": np.mean(row.x[:window])}

    log = [{"x": x, "mean": x[:5].mean()} for x in np.random.default_rng(0).random((9, 8))]
    assert cb.check_rule(mean, log).fitted == {"window": 5} and not recwarn


def test_numbers_that_are_not_finite():
    log = softmax_log(5)
    log[2]["p"] = [np.nan] * 3
    report = cb.check_rule(lambda row, last: softmax(row) + 0 * cb.solve(cb.Step(last.p, cb.Shannon())).p, log)
    assert report.first_mismatch == 3 and "NaN or infinite" in str(report) and "could not go on" in str(report)
    log = [{"n": [0, 4, 9], "bonus": [np.inf, 0.5, 1 / 3]}]
    assert cb.check_rule(lambda row: {"bonus": 1 / np.sqrt(row.n)}, log)
    assert cb.check_rule(lambda row: {"bonus": np.sqrt(row.n) / row.n}, log).verdict == "inconclusive"


def test_other_entries_than_the_rules_are_a_mismatch():
    for p, given in [([0.2, 0.8], [0.2, 0.8, 0.0]), ({"a": 0.2, "b": 0.8}, {"a": 0.2, "c": 0.8})]:
        report = cb.check_rule(lambda row, p=p: {"p": p}, [{"p": given}])
        assert report.first_wrong == "p" and f"the log has {given}" in str(report)


def test_the_draws_and_the_propensity():
    def rule(row):
        return np.exp(row.scores) / np.exp(row.scores).sum()

    honest, biased = softmax_log(600), softmax_log(600, drawn_at=0.4)
    assert "The draws fit" in str(cb.check_rule(rule, honest))
    assert cb.check_rule(rule, biased).first_wrong == "arm" and cb.check_rule(rule, biased, sampled=False)
    assert cb.check_rule(rule, [row | {"arm": row["arm"] + 1} for row in honest], first_arm=1)
    for log, verdict in (honest, "inconclusive"), (biased, "mismatch"):
        assert cb.check_rule(rule, [{"scores": row["scores"], "arm": row["arm"]} for row in log]).verdict == verdict
    assert cb.check_rule(rule, [row | {"propensity": row["p"][row["arm"]]} for row in honest])
    assert cb.check_rule(rule, [row | {"propensity": row["p"].max()} for row in honest]).first_wrong == "propensity"


def test_a_catalogue_that_keeps_growing_gets_the_sampling_test():
    def log(share):
        for k, draw in enumerate(np.random.default_rng(0).random(600)):
            yield {
                "items": [f"a{k}", f"b{k}"],
                "p": {f"a{k}": 0.25, f"b{k}": 0.75},
                "arm": "ab"[int(draw > share)] + str(k),
            }

    def rule(row):
        return {"p": dict(zip(row.items, [0.25, 0.75], strict=True))}

    assert cb.check_rule(rule, log(0.25)) and cb.check_rule(rule, log(0.5)).first_wrong == "arm"


def lacking(row):
    return row.score


def dividing(row):
    return softmax(row) * (1 // (row.t - 3)) ** 0


def assigning(row):
    row.p = softmax(row)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lacking, r"row 1: .*test_rules.py, line \d+, `return row.score`: `row` has no 'score'.*mean 'scores'"),
        (dividing, r"row 3: .*line \d+, `return softmax.*ZeroDivisionError"),
        (assigning, "a rule cannot change `row`"),
        (lambda row, last: last.total, r"row 2: .*`last` has no 'total'.*start"),
        (lambda row: cb.solve(cb.Step(row.scores, cb.Shannon())), r"take its `\.p`"),
        (lambda row: None, "must return numbers"),
        (lambda row: {"p": None}, "row 1: the rule must return numbers for 'p'"),
        (lambda row, last: dict(enumerate(softmax(row))).values(), "row 2: the rule must return numbers for 'p'"),
        (lambda row: exit(0), "SystemExit"),
        (partial(lambda row, rng: rng.random(3), rng=np.random.default_rng(0)), "when it is called again"),
        ("rules.py:rule", "expected a function"),
    ],
)
def test_an_error_of_the_rule_is_no_verdict(rule, message):
    with pytest.raises(cb.InputError, match=message):
        cb.check_rule(rule, [row | {"t": t} for t, row in enumerate(softmax_log(5), 1)])


def test_a_rule_cannot_change_the_rows():
    def forging(row):
        row.p[:] = softmax(row)
        row.scores[:] = 0
        return row.p

    log = softmax_log(5, eta=2.0)
    before = repr(log)
    assert cb.check_rule(forging, log).first_mismatch == 1 and repr(log) == before


def test_a_match_in_doubles_calls_the_rule_about_once_for_each_row():
    calls, pair = [], PAIRS["adam"]
    assert cb.check_rule(
        lambda row, last: calls.append(1) or pair.rule(row, last), log_of("adam", rows=300), pair.start
    )
    assert len(calls) < 330


def test_the_flags_of_the_command(command, tmp_path):
    log, rule = RULES / "inverse_gap.faulty.jsonl", f"{RULES / 'rules.py'}:inverse_gap"
    for flags in ["--set", "gamma=40"], ["--gamma", "40"]:
        assert command("check", log, "--rule", rule, *flags)[0] == 0
    status, output, _ = command(
        "check",
        log,
        "--rule",
        rule,
        "--set",
        "gamma=30",
        "--plot",
        tmp_path / "a.png",
        "--reproduction",
        tmp_path / "a.jsonl",
    )
    assert status == 1 and "gamma = 40 in place of 30" in output and (tmp_path / "a.png").exists()
    assert command(*shlex.split(output.split("To see it again: cvxbandits")[1]))[0] == 1
    (tmp_path / "loud.py").write_text("def rule(row):\n    print('hello')\n    return {}\n")
    status, output, _ = command("check", log, "--rule", f"{tmp_path / 'loud.py'}:rule", "--json")
    assert status == 3 and json.loads(output)["verdict"] == "inconclusive"
    (tmp_path / "broken.py").write_text("import sys\nsys.exit(0)\n")
    for flags, message in [
        (["--rule", rule, "--set", "gama=1"], "did you mean 'gamma'"),
        (["--rule", rule + "s"], "cannot load"),
        (["--rule", f"{tmp_path / 'broken.py'}:rule"], "line 2: SystemExit"),
        (["--rule", "rules.py"], "a file and a function"),
        (["--rule", rule, "--start", "{"], "expected JSON"),
        (["--rule", rule, "--learner", "exp3"], "place of a learner"),
        (["--start", "{}"], "needs --rule"),
    ]:
        status, output, errors = command("check", log, *flags)
        assert (status, output) == (2, "") and message in errors


def test_a_data_file_names_no_rule(command, tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    (tmp_path / "log.jsonl").write_text(json.dumps({"rule": f"{tmp_path / 'mine.py'}:rule", "p": [1.0]}))
    assert command("check", tmp_path / "log.jsonl")[0] == 2 and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("text", ["item,Score\n3,0.5\n", '{"item": 3, "Score": 0.5}\n'])
@pytest.mark.parametrize("flags", [[], ["--learner", "exp3"]])
def test_a_log_that_is_no_trace_is_pointed_to_rules(text, flags, command, tmp_path):
    (tmp_path / "log").write_text(text)
    status, _, errors = command("check", tmp_path / "log", *flags)
    assert status == 2 and "'item', 'score'" in errors.lower() and "--rule" in errors
