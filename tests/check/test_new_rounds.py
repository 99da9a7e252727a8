"""Traces whose rounds hold more than p, an arm and losses, and references of the user's own."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import CASES, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import Program
from runs import COMBINED, combinations, played

import cvxbandits as cb
from cvxbandits.formats.traces import read_trace
from cvxbandits.learners import learner_from_record
from cvxbandits.testing import check_learner

pytestmark = pytest.mark.usefixtures("brief_search")

EXP3 = {"learner": "exp3", "arms": 4, "eta": 0.1, "mixing": 0.1}
HEDGE = {"learner": "hedge", "arms": 4, "eta": 0.5}
SETS = {"learner": "semi-bandit-hybrid", "arms": 4, "size": 2, "gamma": 1}


def written(path, *records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def printed(value, form):
    if isinstance(value, list | dict):
        entries = value.values() if isinstance(value, dict) else value
        entries = [printed(entry, form) for entry in entries]
        return dict(zip(value, entries, strict=True)) if isinstance(value, dict) else entries
    return float(form.format(value)) if isinstance(value, float) else value


@pytest.mark.parametrize("case", read_lines(CASES / "learners" / "index.jsonl"), ids=lambda case: case["file"])
def test_reference_traces(case):
    report = cb.check_file(CASES / "learners" / case["file"])
    assert report.verdict in case["verdicts"], report
    if "first" in case:
        assert case["first"][0] <= report.first_mismatch <= case["first"][1]
        assert all(diagnosis.fault.startswith(case["file"].split(".")[1]) for diagnosis in report.diagnoses)


@pytest.mark.parametrize("name", COMBINED)
@settings(max_examples=2)
@given(data=st.data(), real=st.sampled_from([np.float64, np.float32]), form=st.sampled_from(["{!r}", "{:g}", "{:.8f}"]))
def test_correct_programs_never_get_mismatch(name, data, real, form):
    header, keys, seed = data.draw(combinations(name))
    report = cb.check_rounds(learner_from_record(header), printed(played(Program(header, real), keys, 30, seed), form))
    assert report.verdict == "match" or (real is np.float32 and report.verdict == "inconclusive"), report


@pytest.mark.parametrize("key", ["awake", "hint", "eta", "delay"])
def test_a_program_that_ignores_a_key_in_one_round_never_gets_match(key):
    class Forgetful(type(Program(HEDGE))):
        def __new__(cls, header):
            return object.__new__(cls)

        def probabilities(self, **known):
            return super().probabilities(**known if self.t != 20 else {})

        def update(self, delay=0, **feedback):
            super().update(**feedback, delay=delay * (self.t != 20))

    rounds = played(Forgetful(HEDGE), [key], 30, 3)
    assert cb.check_rounds(learner_from_record(HEDGE), rounds).first_mismatch == 20 + (key == "delay")


@pytest.mark.parametrize("seed", range(10))
def test_large_losses_and_an_expert_that_wakes_late(seed):
    """It takes nearly all the weight, and what is left of its regret is rounding."""
    header, rng, rounds = {"learner": "adapt-ml-prod", "arms": 3, "variant": "opera"}, np.random.default_rng(seed), []
    program = Program(header)
    for t, losses in enumerate(1e9 + 1e8 * rng.random((8, 3))):
        known = {"awake": [1, 1, int(t > 1)]}
        rounds.append({"p": program.probabilities(**known), "losses": losses} | known)
        program.update(losses=losses)
    assert cb.check_rounds(learner_from_record(header), rounds).verdict != "mismatch"


@pytest.mark.parametrize("header", [{"learner": "boa"}, {"learner": "ml-poly", "variant": "opera"}], ids=str)
@pytest.mark.parametrize("seed", range(10))
def test_ties_that_rounding_breaks_never_give_mismatch(header, seed):
    program, rng, rounds = Program(header := header | {"arms": 5}), np.random.default_rng(seed), []
    for t in range(12):
        known, losses = (
            {"awake": np.append(rng.choice([0, 0.3, 0.7], 4), 1)},
            np.maximum(rng.integers(0, 2, 5), t < 3) * 0.7,
        )
        rounds.append({"p": program.probabilities(**known), "losses": losses} | known)
        program.update(losses=losses)
    report = cb.check_rounds(learner_from_record(header), rounds)
    assert report.verdict == "match" or (report.verdict, "broken a tie" in str(report)) == ("inconclusive", True), (
        report
    )


def test_the_loss_of_a_sleeping_neighbour_may_be_missing():
    rounds = [{"p": [0.5, 0, 0.5], "awake": [1, 0, 1], "arm": 0, "losses": [0.5, None, None]}]
    weights = np.exp([-1, -0.5, 0])  # the sleeper gets the learner's own loss
    rounds.append({"p": weights / weights.sum(), "arm": 2, "losses": [None, None, 1]})
    assert cb.check_rounds(cb.Exp3Set(3, [[0, 1]], eta=1), rounds).verdict == "match"


@pytest.mark.parametrize(
    ("epsilon", "size", "real"), [(1e-8, 1, np.float64), (1, 1e4, np.float64), (0.01, 3, np.float32)]
)
@pytest.mark.parametrize("form", ["{!r}", "{:g}"])
def test_newton_steps_with_a_small_epsilon_get_no_mismatch(epsilon, size, real, form):
    """The inverse is updated by the formula of Sherman and Morrison."""
    inverse, x, rounds = np.eye(4, dtype=real) / real(epsilon), np.full(4, 0.25, real), []
    for g in (size * np.random.default_rng(0).normal(size=(40, 4))).astype(real):
        rounds.append({"p": printed(x.tolist(), form), "losses": g.tolist()})
        inverse = inverse - np.outer(inverse @ g, inverse @ g) / (1 + g @ inverse @ g)
        x = x - inverse @ g
    report = cb.check_rounds(cb.OnlineNewtonStep(4, epsilon=epsilon, domain=cb.Box(None, None)), rounds)
    assert report.verdict != "mismatch", report


def test_a_set_of_the_wrong_size_and_a_hint_beside_rewards_get_a_note():
    odd = {"p": [0.5] * 4, "arm": [0, 1, 2], "losses": [0, 0, 1, None]}
    assert "has 3 arms, where the domain's sets have 2" in str(cb.check_rounds(learner_from_record(SETS), [odd]))
    hinted = {"p": [0.5, 0.5], "hint": [1, 1], "rewards": [0, 1]}
    assert "a guess at the losses" in str(cb.check_rounds(cb.Hedge(2), [hinted]))


def flat(record):
    columns = {}
    for key, value in record.items():
        if np.ndim(value) == 0:
            columns[key] = value
        for index, entry in np.ndenumerate(np.array(value, dtype=object)) if np.ndim(value) else ():
            columns[key + "_".join(map(str, index))] = entry
    return columns


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        (HEDGE, ["awake", "hint", "eta", "delay"]),
        ({"learner": "exp3-ix", "arms": 4}, ["eta", "gamma"]),
        ({"learner": "ftrl", "arms": 4, "regularizer": [{"name": "euclidean"}]}, ["rates"]),
        ({"learner": "exp4", "arms": 4, "experts": 3, "gamma": 0.3}, ["delay"]),
        (SETS, []),
    ],
)
def test_every_key_is_read_from_every_kind_of_file_and_saved_again(header, keys, tmp_path):
    rounds = played(Program(header), keys, 20, 0)
    pd.DataFrame(map(flat, rounds)).to_csv(tmp_path / "columns.csv", index=False)
    pd.DataFrame(map(flat, rounds)).iloc[:, ::-1].to_csv(tmp_path / "reversed.csv", index=False)
    pd.DataFrame(rounds).to_csv(tmp_path / "cells.csv", index=False)
    pd.DataFrame(rounds).to_parquet(tmp_path / "lists.parquet")
    written(tmp_path / "lines.jsonl", *rounds)
    declared = {key: value for key, value in header.items() if key not in ("arms", "experts")}
    for path in list(tmp_path.iterdir()):
        assert cb.check_file(path, declared).verdict == "match", path.name
        read_trace(path, declared).save(again := tmp_path / "saved", overwrite=True)
        for saved, each in zip(read_lines(again)[1:], rounds, strict=True):
            asleep = np.equal(each.get("awake", 1), 0)  # the loss of a sleeping arm plays no part
            assert saved == each | ({"losses": np.where(asleep, 0, each["losses"]).tolist()} if asleep.any() else {})
        assert cb.check_file(again).verdict == "match"


def production_log(header, rounds=300):
    return [
        {"action": each["arm"], "reward": 1 - each["loss"], "propensity": each["p"][each["arm"]]}
        for each in played(Program(header), [], rounds, 0)
    ]


def test_a_log_of_propensities(tmp_path, command):
    flags = ["--learner", "exp3", "--eta", "0.1", "--set", "mixing=0.1"]
    pd.DataFrame(production_log(EXP3)).to_csv(path := tmp_path / "log.csv", index=False, float_format="%g")
    assert command("check", path, *flags, "--arms", 4)[0] == 0
    assert "give it, as with --arms" in command("check", path, *flags)[2]
    report = cb.check_rounds(learner_from_record(EXP3), production_log(EXP3 | {"eta": 0.15}))
    assert (report.first_mismatch, report.diagnoses[0].value) == (2, pytest.approx(1.5))
    assert cb.check_file(report.save_reproduction()).first_mismatch == 2


def test_sets_that_are_not_drawn_from_p_are_a_mismatch():
    program, rounds = Program(SETS), []
    for _ in range(60):
        rounds.append({"p": program.probabilities().tolist(), "arm": [0, 1], "losses": [-1, -0.99, None, None]})
        program.update(arm=[0, 1], losses=rounds[-1]["losses"])
    assert "were not drawn" in cb.check_rounds(learner_from_record(SETS), rounds).mismatches[0].cause


def test_a_logged_rate_that_is_the_declared_one_rounded_does_not_replace_it():
    header = HEDGE | {"eta": {"scale": 0.7, "power": -0.5}}
    rounds = [each | {"eta": round(0.7 / t**0.5, 4)} for t, each in enumerate(played(Program(header), [], 30, 0), 1)]
    assert cb.check_rounds(learner_from_record(header), rounds).verdict == "match"
    report = cb.check_rounds(learner_from_record(HEDGE), played(Program(HEDGE), ["eta"], 30, 0))
    assert (report.verdict, "at their own eta" in str(report)) == ("match", True)


@pytest.mark.parametrize(
    ("header", "change", "message"),
    [
        (HEDGE, {"advice": [[1, 0, 0, 0]]}, "line 3: advice: hedge takes no advice"),
        (HEDGE, {"eta": 0.5}, "line 3: eta: only some rounds have it"),
        (HEDGE, {"awake": [1, None, 0, 1]}, r"line 3: awake\[1\]"),
        (HEDGE, {"delay": 0.5}, "line 3: delay: expected a whole number"),
        (HEDGE | {"learner": "prod"}, {"losses": [0, 0, 0, 9]}, "round 2: losses: .* not positive"),
        (HEDGE | {"learner": "os:system"}, {}, "a file cannot name code"),
    ],
)
def test_says_what_is_wrong_and_where(header, change, message, tmp_path):
    first, second, third = played(Program(HEDGE), [], 3, 0)
    with pytest.raises(cb.InputError, match=message):
        cb.check_file(written(tmp_path / "trace.jsonl", header, first, second | change, third))


def test_a_loss_outside_the_range_is_judged_as_it_stands():
    report = cb.check_file(CASES / "learners" / "hedge-wide-losses.jsonl")
    assert (report.verdict, report.notes) == ("match", [])


MINE = """
import numpy as np
import cvxbandits as cb

class Mine(cb.Learner):
    state = ("total",)

    def __init__(self, arms, eta, **options):
        super().__init__(arms, **options)
        self.eta, self.total = eta, self.filled(0.0)

    def distribution(self):
        return self.solve(cb.Step(self.total, cb.Shannon() / self.eta)).p

    def learn(self, losses, p):
        self.total = self.total + losses

class OneAtATime(cb.Learner):
    def __init__(self, arms, eta):
        super().__init__(arms)
        self.eta, self.weights = eta, np.ones(arms)

    def distribution(self):
        return self.weights / self.weights.sum()

    def learn(self, losses, p):
        self.weights *= np.exp(-self.eta * losses)
"""


@pytest.mark.parametrize("name", ["Mine", "OneAtATime"])
def test_a_learner_of_the_users_own_is_the_reference(name, tmp_path, command, monkeypatch):
    (tmp_path / "my_learners.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(__import__("sys").path))
    path = written(tmp_path / "trace.jsonl", *printed(played(Program(HEDGE), ["awake", "delay"], 30, 0), "{:g}"))
    assert command("check", path, "--learner", f"my_learners:{name}", "--eta", 0.5)[0] == 0
    status, output, _ = command("check", path, "--learner", f"my_learners:{name}", "--eta", 0.6)
    assert status == command(*output.split("cvxbandits ")[-1].split())[0] == 1
    assert cb.check_file(path, getattr(__import__("my_learners"), name)(4, 0.5)).verdict == "match"
    assert command("check", path, "--learner", "my_learners:np")[0] == 2


@pytest.mark.parametrize("name", COMBINED)
def test_live_objects_with_every_extra(name):
    parameters, parts = COMBINED[name]
    header = {"learner": name.split()[0], "arms": 4, **parameters}
    extras = [part for part in parts if part in ("awake", "hint", "eta", "gamma", "delay")]
    report = check_learner(lambda: Program(header), learner_from_record(header), "ties", extras=extras)
    assert report.verdict == "match" or (report.verdict == "inconclusive" and report.widest_tolerance > 0.01), report
