"""No false verdict and no wrong name, whatever the style of the program, its printing or the flags."""

import json
import re
from itertools import product

import fresh
import numpy as np
import pandas as pd
import pytest
from conftest import CASES, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from suspects import write_lines

import cvxbandits as cb

pytestmark = pytest.mark.usefixtures("brief_search")

HEDGE = {"learner": "hedge", "arms": 4, "eta": 0.1}
TABLE = np.random.default_rng(0).random((100, 4)) * [0.5, 0.7, 0.9, 1]


def hedge(eta=0.1, table=TABLE):
    return [{"p": softmax(-eta * table[:t].sum(axis=0)), "losses": losses} for t, losses in enumerate(table)]


@pytest.mark.parametrize("case", read_lines(CASES / "trust" / "index.jsonl"), ids=lambda case: case["file"])
def test_reference_cases(case):
    flags = dict(zip(case.get("flags", [])[::2], case.get("flags", [])[1::2], strict=True))
    tolerance = float(flags["--tolerance"]) if "--tolerance" in flags else None
    try:
        report = cb.check_file(CASES / "trust" / case["file"], precision=flags.get("--precision"), tolerance=tolerance)
    except cb.InputError:
        assert "refused" in case["verdicts"]
        return
    assert report.verdict in case["verdicts"]
    if "names" in case:
        assert {diagnosis.fault for diagnosis in report.diagnoses} <= set(case["names"])
    if "applied" in case:
        assert report.first_mismatch == case["first"][0]
        assert np.ptp(np.subtract(report.to_record()["applied"], case["applied"])) < 1e-6
        said = {"late": "the round before", "dropped": "nothing", "twice": "2 times", "clipped": "cut off at"}
        assert said.get(case["file"].split(".")[1], "sign flipped") in str(report)
        assert len(str(report).splitlines()) <= 13


@pytest.mark.parametrize("seed", range(0, 48, 2))
def test_correct_programs_never_get_mismatch(seed):
    _, header, _, log = fresh.case(seed)
    assert cb.check_rounds(header, log).verdict != "mismatch"


@pytest.mark.parametrize("fault", fresh.FAULTS)
def test_faulty_programs_get_mismatch_and_no_wrong_name(fault):
    header, rounds = fresh.run("exp3", fault, 4, rounds=30)
    report = cb.check_rounds(header, fresh.printed(rounds, "repr"))
    assert report.verdict == "mismatch"
    assert {diagnosis.fault for diagnosis in report.diagnoses} == fresh.FAULTS[fault]


@pytest.mark.parametrize("factor", [1, 2, 0, -1])
@pytest.mark.parametrize(
    ("for_p", "for_losses", "real", "table"),
    [
        ("repr", "%.4f", np.float64, TABLE),
        ("%.2f", "repr", np.float64, TABLE),
        ("%g", "%g", np.float64, 1e5 + TABLE),
        ("repr", "repr", np.float32, 1e5 + TABLE),
        ("%.3f", "repr", np.float64, TABLE / 1000),
    ],
)
def test_following_the_advice_leads_to_the_true_verdict(factor, for_p, for_losses, real, table):
    """Every piece of advice improves the log. None is a flag, which could hide a fault."""

    def check(for_p, for_losses, real, **options):
        rounds = hedge(real(0.1 * factor), table.astype(real))
        rounds = [each | {"losses": losses} for each, losses in zip(rounds, table, strict=True)]
        return cb.check_rounds(HEDGE, fresh.printed(rounds, for_p, for_losses), **options)

    report = check(for_p, for_losses, real)
    assert report.verdict != ("mismatch" if factor == 1 else "match")
    if report.verdict == "inconclusive":
        advice = " ".join(report.notes)
        assert "--" not in advice
        assert re.search("[Pp]rint.* 17 digits", advice)
        report = check("repr", "repr", np.float64 if "in doubles" in advice else real)
        if "If the numbers are exact" in str(report):  # a frozen 0.25 looks short however it is printed
            report = check("repr", "repr", real, precision=17)
    assert report.verdict == ("match" if factor == 1 else "mismatch")


@pytest.mark.parametrize("factor", [2, 3, 0, -1])
@pytest.mark.parametrize("options", [{"precision": name} for name in ("bfloat16", "float16", "single", 2)], ids=str)
@pytest.mark.parametrize("eta", [0.001, 0.1, 2])
def test_no_stated_precision_lets_a_gross_fault_match(eta, options, factor):
    assert not cb.check_rounds(HEDGE | {"eta": eta}, hedge(eta * factor), **options)


def test_half_precision_that_short_printing_hides_is_no_mismatch():
    header, rounds = fresh.run("hedge", None, 0, np.float16, 30)
    assert "Half precision would explain every error" in str(cb.check_rounds(header, fresh.printed(rounds, "%.4f")))


def test_a_check_that_could_not_have_failed_is_no_match():
    assert "never moves" in str(cb.check_rounds(HEDGE, hedge(), tolerance=100))
    assert cb.check_step(cb.Step([0, 0.01], cb.Shannon()), softmax([0, 0.01]), "bfloat16").verdict == "inconclusive"
    assert cb.check_step(cb.Step([0, 0], cb.Shannon()), [0.5, 0.5]).verdict == "match"  # no other answer would pass


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.floats(-16, -2))
def test_a_tolerance_only_widens(seed, exponent):
    _, header, _, log = fresh.case(seed, rounds=30)
    plain, widened = (cb.check_rounds(header, log, tolerance=x) for x in (None, 10**exponent))
    assert widened.verdict != "mismatch" or plain.verdict == "mismatch"


@pytest.mark.parametrize(
    ("decimals", "factor", "verdict"), [(1, 1, "inconclusive"), (3, 1, "inconclusive"), (2, 1.2, "mismatch")]
)
def test_losses_that_were_rounded_for_the_log(decimals, factor, verdict):
    rounds = [each | {"losses": each["losses"].round(decimals)} for each in hedge(0.1 * factor)]
    report = cb.check_rounds(HEDGE, rounds)
    assert report.verdict == verdict
    assert verdict == "mismatch" or "Print losses with 17 digits" in report.notes[0]
    assert cb.check_rounds(HEDGE, rounds, precision=17).first_mismatch == 2  # which says that they are exact


@pytest.mark.parametrize(
    ("table", "decimals"),
    [(TABLE / 1000, 3), (TABLE * (np.arange(100) > 5)[:, None] + 0.004, 2), (100 * TABLE, 0)],
    ids=["0.000 and 0.001", "0.00 at first", "whole"],
)
def test_a_loss_that_is_printed_as_0_or_as_a_whole_number_may_be_rounded_too(table, decimals):
    for factor, verdict in [(1, "inconclusive"), (-9, "mismatch")]:
        rounds = hedge(factor * (eta := 0.1 / table.max()), table)
        rounds = [each | {"losses": each["losses"].round(decimals)} for each in rounds]
        assert cb.check_rounds(HEDGE | {"eta": eta}, rounds).verdict == verdict


def test_a_loss_of_1_beside_tenths_is_not_off_by_a_half():
    """That would make a weight of Prod negative."""
    table = np.maximum(TABLE[:30].round(1), np.eye(4)[3])
    rounds = [each | {"losses": losses} for each, losses in zip(hedge(0.01, table), table, strict=True)]
    assert cb.check_rounds(cb.Prod(4, eta=0.7, variant="losses"), rounds).verdict == "mismatch"


def test_one_decimal_is_no_mismatch_but_a_learner_that_is_stuck_is():
    assert cb.check_rounds(HEDGE, [each | {"p": each["p"].round(1)} for each in hedge()]).verdict == "inconclusive"
    assert cb.check_step(cb.Step([0, 1], cb.Shannon()), [0.7, 0.3]).verdict == "inconclusive"
    assert cb.check_step(cb.Step([0, 0.1], cb.Shannon()), [0.5, 0.5]).verdict == "mismatch"


def test_a_late_fault_is_placed_rightly_whether_short_losses_are_exact_or_not():
    for table in (TABLE, TABLE.round(3)):
        used = np.where(np.arange(100)[:, None] == 59, 0, table)
        rounds = [each | {"losses": losses} for each, losses in zip(hedge(table=used), table.round(3), strict=True)]
        assert cb.check_rounds(HEDGE, rounds).first_mismatch == 61


def test_the_losses_of_step_records_are_printed_too(tmp_path):
    records = [
        {"losses": x.round(4).tolist(), "regularizer": [{"name": "shannon"}], "p": softmax(-x).tolist()}
        for x in TABLE[:9]
    ]
    assert cb.check_file(write_lines(tmp_path / "steps.jsonl", records)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("name", "for_p"), [*product(fresh.LEARNERS, ["repr"]), ("hedge", "%f"), ("tsallis-inf", "%g")]
)
def test_a_log_may_start_anywhere(name, for_p):
    for fault, verdict in [(None, "match"), ("rate", "mismatch")]:
        header, rounds = fresh.run(name, fault, 4, rounds=60)
        log = [each | {"_step": t} for t, each in enumerate(fresh.printed(rounds, for_p))][20:]
        assert cb.check_rounds(header, log).verdict == verdict


def test_a_late_start_is_refused_where_p_does_not_fix_the_state():
    rounds = [each | {"round": t} for t, each in enumerate(hedge(), 1)][50:]
    for header in [{"learner": "adahedge"}, HEDGE | {"hints": "last"}, {"learner": "adagrad"}]:
        with pytest.raises(
            cb.InputError, match="round: it starts at 51, so earlier rounds are missing: p does not fix"
        ):
            cb.check_rounds(header, rounds)


@pytest.mark.parametrize("name", ["round", "_step"])
def test_a_run_may_be_resumed_under_a_new_name(name):
    for eta, verdict in [(0.1, "match"), (0.2, "mismatch")]:
        rounds = [each | {name: t, "run": "ab"[t > 20]} for t, each in enumerate(hedge(eta)[:40], 1)]
        assert cb.check_rounds(HEDGE, rounds).verdict == verdict


def test_a_counter_that_starts_late_beside_a_fresh_learner_changes_nothing():
    for eta, verdict in [(0.1, "match"), (0.2, "mismatch")]:
        assert cb.check_rounds(HEDGE, [each | {"step": t} for t, each in enumerate(hedge(eta), 500)]).verdict == verdict


def test_the_mismatch_of_a_resumed_log_is_named_and_reproduced(tmp_path):
    report = cb.check_rounds(HEDGE, [each | {"round": t} for t, each in enumerate(hedge(0.2), 1)][50:])
    assert (report.first_mismatch, report.diagnoses[0].value) == (2, pytest.approx(2))
    assert cb.check_file(report.save_reproduction(tmp_path / "again.jsonl")).first_mismatch == 2


@pytest.mark.parametrize(
    "kept",
    [[*range(10), *range(15, 30)], range(0, 30, 2), range(20, 100, 5), [0, 3, 4, 9, 11, 18], [7, 8, 9, 12, 13]],
    ids=["gap", "every second", "late and every fifth", "now and then", "late with a gap"],
)
@pytest.mark.parametrize("name", ["_step", "train/global_step", "update"])
def test_a_gap_in_a_counter_of_any_name_is_not_the_programs_fault(name, kept, command, tmp_path):
    rounds = fresh.printed(hedge(), "repr")
    path = write_lines(tmp_path / "log", [HEDGE, *(rounds[t] | {name: t} for t in kept)])
    assert command("check", path)[0] in (2, 3)


def test_whole_numbers_that_count_no_rounds_cast_no_doubt():
    noise = np.random.default_rng(0).integers(0, 3, 100).cumsum().tolist()
    rounds = [
        each | {"wins": wins, "clock": 1_700_000_000 + 60 * t}
        for t, (each, wins) in enumerate(zip(hedge(0.2), noise, strict=True))
    ]
    assert cb.check_rounds(HEDGE, rounds).verdict == "mismatch"


def test_a_rate_that_is_nan_is_a_mismatch_only_with_a_p_that_is():
    rounds = [each | {"eta": 0.1} for each in hedge()[:9]]
    rounds[5]["eta"] = np.nan
    with pytest.raises(cb.InputError, match="round 6: eta"):
        cb.check_rounds({"learner": "omd"}, rounds)
    for each in rounds[6:]:
        each.update(p=[np.nan] * 4, eta=np.nan)
    assert cb.check_rounds({"learner": "omd"}, rounds).first_mismatch == 7


def test_a_reference_that_has_played_is_an_error():
    learner = cb.Hedge(4, eta=0.1)
    learner.update(TABLE[0])
    with pytest.raises(cb.InputError, match="has not played yet"):
        cb.check_rounds(learner, hedge())


@pytest.mark.parametrize("name", ["hedge", "fixed-share", "exp3", "tsallis-inf", "log-barrier-omd"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [("late", "the update of the round before"), ("restart", "as in a restart"), ("frozen", "applied nothing")],
)
def test_what_the_program_did_is_said_in_a_sentence(name, fault, said):
    header, rounds = fresh.run(name, fault, 4, rounds=30)
    assert said in str(cb.check_rounds(header, fresh.printed(rounds, "repr")))


def test_a_discount_is_said_with_its_factor():
    header, rounds = fresh.run("tsallis-inf", "discount", 4, rounds=30)
    assert "discounted its totals by 0.95 before" in str(cb.check_rounds(header, fresh.printed(rounds, "repr")))


def test_an_update_is_read_inside_a_ball_and_not_on_its_boundary():
    losses = np.array([0.1, 0.2, 0.4])
    inside = cb.check_step(cb.Step(losses, cb.Euclidean(), cb.Ball()), losses)
    assert (inside.applied, inside.diagnoses[0].fault) == (pytest.approx(-losses), "rewards")
    on_it = cb.check_step(cb.Step(10 * losses, cb.Euclidean(), cb.Ball()), np.roll(losses, 1) / np.linalg.norm(losses))
    assert (on_it.verdict, on_it.applied, on_it.diagnoses) == ("mismatch", None, [])


def test_an_update_that_the_printing_hides_is_not_given():
    """The rate is a tenth too large. That builds up, but two decimals show it in no single update."""
    report = cb.check_rounds(HEDGE, fresh.printed(hedge(0.11), "%.2f"))
    assert (report.verdict, report.applied) == ("mismatch", None)


def test_a_flipped_sign_survives_the_shrinking_of_a_step():
    report = cb.testing.check_step_function(softmax, cb.Shannon(), cases=12)
    assert (report.diagnoses[0].fault, "right to" in str(report)) == ("rewards", False)
    assert np.ptp(report.applied + np.array(json.loads(report.notes[-1].split("losses = ")[1][:-1]))) < 1e-9


def test_the_verdict_does_not_wait_for_the_explanation(monkeypatch):
    rng = np.random.default_rng(0)
    rounds = [
        {"p": rng.dirichlet([9] * 500) if t else np.full(500, 0.002), "losses": rng.random(500)} for t in range(20)
    ]
    report = cb.check_rounds(cb.Hedge(500, eta=0.1), rounds)
    lines = report.lines()
    assert next(lines).startswith("mismatch") and next(lines).startswith("round 2")
    assert "explanation" not in vars(report)
    monkeypatch.setattr("cvxbandits.explain.naming.WORK", 5000)
    assert "The search was cut short" in str(report)


def test_a_data_frame_is_a_log():
    frame = pd.DataFrame(hedge())
    flat = pd.concat([pd.DataFrame(frame[key].tolist()).add_prefix(key) for key in frame], axis=1)
    for log in (frame, flat, flat.iloc[30:], flat.astype(np.float32)):
        assert cb.check_rounds(HEDGE, log).verdict == "match"
    assert cb.check_rounds(HEDGE, flat.iloc[::2]).verdict == "inconclusive"
    assert cb.identify(frame).learner == HEDGE


class Tensor:
    """As a PyTorch tensor in bfloat16 or with a gradient: NumPy cannot convert it."""

    def __init__(self, values):
        self.tolist = np.asarray(values).tolist

    def __array__(self, *_, **__):
        raise TypeError("Got unsupported ScalarType BFloat16")


def test_tensors_work_as_they_come():
    header, rounds = fresh.run("exp3", None, 4, rounds=30)
    assert cb.check_rounds(header, [{key: Tensor(x) for key, x in each.items()} for each in rounds])
    assert cb.check_rounds(header, [each | {"p": list(map(Tensor, each["p"]))} for each in rounds])
    assert cb.check_step(cb.Step(Tensor([0.0, 1.0]), cb.Shannon()), Tensor(softmax([0, -1])))
    learner = cb.Exp3Set(Tensor(3), [[0, 1]], eta=1)
    learner.update(Tensor([0.5, 0, 1]), arm=Tensor(0), awake=Tensor([True, True, True]))
    assert learner.probabilities() == pytest.approx(softmax([-0.75, 0, 0]))


def test_a_precision_may_be_a_type():
    for precision in (np.float32, np.dtype("float32"), "torch.float32"):  # the last is how PyTorch's prints
        assert cb.check_rounds(HEDGE, hedge()[:9], precision=precision).precision == "single precision"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"w": [0.5, 0.5], "arm": 0, "loss": 1}, "it needs `p` .* and found 'w', 'arm', 'loss'"),
        ({"p": [0.5, 0.5], "arm": 0, "loss": [1, 0]}, "`loss` or `reward` as one number, and found"),
        (
            {"p": [0.5, 0.5], "arm": 0, "cost": 1},
            "it needs `arm`, and `loss` or `reward` as one number, and found .*'cost'",
        ),
    ],
)
def test_a_missing_column_names_what_was_found_and_what_is_needed(row, message):
    for log in ([row], pd.DataFrame([row])):
        with pytest.raises(cb.InputError, match=message):
            cb.check_rounds({"learner": "exp3"}, log)


def test_identify_says_what_is_odd_about_a_match():
    rng, total, rounds = np.random.default_rng(0), np.zeros(3), []
    for t in range(1, 40):
        p = fresh.root_of((total - total.min()) / t**0.5, 2, np.float64, 1e-14)
        arm, reward = int(rng.choice(3, p=p / p.sum())), rng.random()
        rounds.append({"p": p, "arm": arm, "reward": reward})
        total[arm] -= reward / p[arm]
    assert "its estimate is the gains (1 − ℓ)/p, where `tsallis-inf` has ℓ/p" in str(cb.identify(rounds))


def test_identify_does_not_pass_on_the_error_of_a_candidate():
    """Prod cannot take losses this large."""
    regrets, rounds = np.zeros(3), []
    for losses in np.random.default_rng(0).normal(0, 5, (60, 3)):
        p = regrets / regrets.sum() if regrets.any() else np.full(3, 1 / 3)
        rounds.append({"p": p, "losses": losses})
        regrets = np.maximum(regrets + p @ losses - losses, 0)
    assert cb.identify(rounds).learner == {"learner": "regret-matching", "arms": 3, "plus": True}
