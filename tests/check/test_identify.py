"""Saying what a program is, from its trace alone."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import CASES, read_lines
from naive import NAIVE
from programs import Program
from runs import played
from suspects import Suspect, play, random_losses, write_lines
from unnamed import KINDS, unnamed

import cvxbandits as cb
from cvxbandits.explain.words import in_words


def assert_same(found, header, tolerance):
    """The same keys and names, and numbers that agree."""
    if isinstance(header, dict):
        assert found.keys() == header.keys()
        for key in header:
            assert_same(found[key], header[key], tolerance)
    elif isinstance(header, list):
        for pair in zip(found, header, strict=True):
            assert_same(*pair, tolerance)
    else:
        assert found == (pytest.approx(header, rel=tolerance) if isinstance(header, float) else header)


@pytest.mark.parametrize("case", read_lines(CASES / "unnamed" / "index.jsonl"), ids=lambda case: case["file"])
def test_reference_traces(case):
    """Round numbers come back as they are, even from six digits."""
    found = cb.identify(CASES / "unnamed" / case["file"]).learner
    assert_same(found, case["identify"], 1e-4)
    if max(map(len, json.dumps(case["identify"]).split())) < 12:
        assert found == case["identify"]


AMONG_THE_REFERENCES = {
    *("hedge", "hedge falling", "hedge prior", "hedge hints", "fixed-share", "prod", "prod losses", "boa", "ml-poly"),
    *("omd falling", "omd magnetic", "omd euclidean", "ftrl euclidean", "ftrl bandit", "log-barrier-omd"),
    *("exp3", "exp3 falling", "exp3 mixing", "exp3-auer", "exp3-auer own rate", "exp3-ix"),
    *("tsallis-inf", "tsallis-inf reduced"),
}


@pytest.mark.parametrize(
    ("seed", "name"), [each for each in enumerate(KINDS) if each[1] not in AMONG_THE_REFERENCES][::2]
)
def test_seeded_programs_with_parameters_that_are_not_round(seed, name):
    form = ["{!r}", "{:g}", "{!r}"][seed % 3]
    header, rounds = unnamed(name, seed, 3 + seed % 3, 50, form)
    found = cb.identify(rounds)
    (same,) = (each for each in (found.learner, *found.alternatives) if each["learner"] == header["learner"])
    if "prior" not in header and name not in ("ftrl-proximal", "exp3-p"):  # these have numbers that trade off
        assert_same(same, header, 1e-8 if form == "{!r}" else 2e-2)


def test_the_command_reads_rewards_and_arms_from_one(command, tmp_path):
    _, rounds = unnamed("exp3-auer", 0)
    rows = [
        {f"p{i}": x for i, x in enumerate(each["p"])} | {"arm": each["arm"] + 1, "loss": 1 - each["loss"]}
        for each in rounds
    ]
    pd.DataFrame(rows).to_csv(path := tmp_path / "log.csv", index=False)
    status, output, _ = command("identify", path, "--json")
    header = json.loads(output)["learner"]
    assert (status, header["learner"], header["rewards"], header["first_arm"]) == (0, "exp3-auer", True, 1)
    assert cb.check_file(path, header).verdict == "match"
    assert command("identify", path)[1].startswith("This is `exp3-auer` with ")


def test_a_default_is_preferred_to_its_number():
    table = random_losses(1, 60, 3)
    assert cb.identify(play(Suspect({"learner": "tsallis-inf", "arms": 3}), table)).learner == {
        "learner": "tsallis-inf",
        "arms": 3,
    }
    tuned = {"learner": "hedge", "arms": 3, "eta": (8 * np.log(3) / 60) ** 0.5}
    assert cb.identify(play(Suspect(tuned), table)).learner == {"learner": "hedge", "arms": 3, "horizon": 60}


def test_it_says_when_the_trace_cannot_tell_two_accounts_apart():
    """Lazy and greedy gradient descent differ only once an entry has reached 0."""
    header = {"learner": "omd", "arms": 4, "regularizer": [{"name": "euclidean"}]}
    gentle, bold = (cb.identify(played(Program(header | {"eta": eta}), [], 60, 0)) for eta in (0.01, 0.3))
    assert {gentle.learner["learner"], *(each["learner"] for each in gentle.alternatives)} == {"ftrl", "omd"}
    assert "cannot tell it from" in str(gentle)
    assert (bold.learner, bold.alternatives) == (header | {"eta": 0.3}, [])


def test_without_a_match_it_gives_the_nearest_account_and_where_that_fails(command, tmp_path, monkeypatch):
    monkeypatch.setattr("cvxbandits.explain.identify.WORK", 50_000)
    header = {"learner": "hedge", "arms": 4, "eta": 0.37}
    rounds = played(Program(header), [], 60, 0)
    rounds[40]["losses"][0] /= 2
    status, output, _ = command("identify", write_lines(tmp_path / "a.jsonl", rounds), "--json")
    answer = json.loads(output)
    assert (status, answer["learner"], answer["nearest"], answer["first_mismatch"]) == (1, None, header, 42)


def test_random_points_are_no_learner(monkeypatch):
    monkeypatch.setattr("cvxbandits.explain.identify.WORK", 50_000)
    rng = np.random.default_rng(0)
    assert not cb.identify([{"p": rng.dirichlet([5] * 3), "losses": rng.random(3)} for _ in range(30)])


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ({"learner": "hedge", "arms": 4, "eta": 0.37}, ["awake", "delay"]),
        ({"learner": "exp3", "arms": 4, "eta": 0.07}, ["delay"]),
        ({"learner": "hedge", "arms": 4, "eta": "logged"}, ["eta"]),
        ({"learner": "exp4", "arms": 4, "experts": 3, "gamma": 0.23}, []),
        ({"learner": "semi-bandit-hybrid", "arms": 4, "size": 2, "gamma": 0.7}, []),
    ],
)
def test_rounds_with_other_keys(header, keys):
    assert cb.identify(played(Program(header), keys, 50, 0)).learner == header


def test_a_log_of_propensities_and_a_graph():
    header = {"learner": "exp3", "arms": 4, "eta": 0.07, "mixing": 0.15}
    log = [
        {"arm": each["arm"], "loss": each["loss"], "propensity": each["p"][each["arm"]]}
        for each in played(Program(header), [], 60, 0)
    ]
    assert cb.identify(log).learner == header
    header = {"learner": "exp3-set", "arms": 4, "graph": [[0, 1], [1, 2]], "eta": 0.13}
    assert cb.identify(play(Suspect(header), random_losses(1, 60, 4))).learner == header


def test_check_says_what_the_program_is_instead():
    rounds = play(Suspect({"learner": "exp3-auer", "arms": 3, "gamma": 0.3}), random_losses(1, 60, 3))
    report = cb.check_rounds(cb.Exp3(3, eta=0.1), rounds)
    assert "It is not what you declared, but exactly `exp3-auer` with γ = 0.3." in str(report)
    assert list(report.to_record()["account"]["differences"]) == ["estimate", "share of exploration"]
    assert not report.diagnoses


def test_the_account_is_a_first_line_for_the_users_own_file(tmp_path):
    program, rounds = NAIVE["tsallis-inf"](3, eta={"scale": 1.3, "power": -0.5}), []
    for t, losses in enumerate(random_losses(1, 40, 3)):
        rounds.append({"p": program.probabilities().tolist(), "arm": 1 + t % 3, "reward": 1 - losses[t % 3]})
        program.update(arm=t % 3, loss=losses[t % 3])
    path = write_lines(tmp_path / "a.jsonl", rounds)
    account = cb.check_file(path, {"learner": "exp3", "first_arm": 1}, sampled=False).account
    assert in_words(account.learner) == "`tsallis-inf` with arms counted from 1 and η = 1.3/√t"
    assert cb.check_file(path, account.learner, sampled=False).verdict == "match"


@pytest.mark.parametrize(
    ("rounds", "message"),
    [
        ([], "no rounds"),
        ([{"losses": [0, 1]}], "round 1: p: missing"),
        ([{"p": [0.5, 0.5], "losses": [0, 1]}, {"p": [0.5, 0.5], "losses": [0]}], "round 2: losses"),
        ([3], "dicts"),
    ],
)
def test_bad_input(rounds, message):
    with pytest.raises(cb.InputError, match=message):
        cb.identify(rounds)
