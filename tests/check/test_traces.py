"""Verdicts on traces, and the naming of faults."""

import shlex
from itertools import pairwise

import numpy as np
import pytest
from conftest import CASES
from hypothesis import given
from hypothesis import strategies as st
from naive import NAIVE
from suspects import Suspect, play, random_losses, write_lines

import cvxbandits as cb
from cvxbandits.explain.naming import WORK
from cvxbandits.precision import Precision

pytestmark = pytest.mark.usefixtures("brief_search")

FALLING = {"scale": 1.0, "power": -0.5}
ARROWS = [[0, 1], [0, 2], [1, 2], [3, 0], [2, 4]]
HEADERS = {
    "hedge": {"learner": "hedge", "arms": 5, "eta": 0.1},
    "anytime-hedge": {"learner": "hedge", "arms": 5, "eta": FALLING},
    "fixed-share": {"learner": "fixed-share", "arms": 5, "eta": 0.3, "share": 0.01},
    "exp3": {"learner": "exp3", "arms": 5, "eta": 0.02},
    "anytime-exp3": {"learner": "exp3", "arms": 5, "eta": {"scale": 0.5, "power": -0.5}},
    "exp3-auer": {"learner": "exp3-auer", "arms": 5, "gamma": 0.2},
    "tsallis-inf": {"learner": "tsallis-inf", "arms": 5},
    "two-armed": {"learner": "tsallis-inf", "arms": 2},
    "reduced-variance": {"learner": "tsallis-inf", "arms": 5, "estimator": "reduced-variance"},
    "log-barrier": {"learner": "log-barrier-omd", "arms": 5, "eta": 0.1},
    "exp3-set": {"learner": "exp3-set", "arms": 5, "eta": 0.05, "graph": ARROWS, "directed": True},
    "exp3-g": {"learner": "exp3-g", "arms": 5, "eta": 0.05, "gamma": 0.1, "graph": ARROWS, "directed": True},
}
OUTPUTS = {
    "double precision": (np.float64, float),
    "single precision": (np.float32, float),
    "shortest single": (np.float32, lambda x: float(str(x))),
    "rounded single": (np.float32, lambda x: float(np.round(x, 6))),
    "6 digits": (np.float64, lambda x: float(f"{x:.6g}")),
    "6 decimals": (np.float64, lambda x: round(float(x), 6)),
}


@pytest.fixture
def judge(tmp_path):
    return lambda header, rounds, **options: cb.check_file(
        write_lines(tmp_path / "t.jsonl", [header, *rounds]), **options
    )


@pytest.mark.parametrize("path", sorted((CASES / "traces").iterdir()), ids=lambda path: path.stem)
def test_the_known_traces_match_without_a_conic_solve(path, monkeypatch):
    monkeypatch.setattr("cvxbandits.oracle.steps.conic_answer", None)
    report = cb.check_file(path)
    assert (report.verdict, report.precision, report.count) == ("match", "double precision", 120)
    assert report.max_relative_error < 1e-13


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("name", HEADERS)
def test_correct_code_raises_no_false_alarm(name, output, judge):
    header, (dtype, written) = HEADERS[name], OUTPUTS[output]
    seed = len(name) + len(output)
    report = judge(header, play(Suspect(header, dtype=dtype), random_losses(seed, 240, header["arms"]), seed, written))
    assert report.verdict == "match", report
    assert report.precision == ("single precision" if "single" in output else output.replace("decimals", "digits"))


@pytest.mark.parametrize(
    ("seed", "name", "output"),
    [(0, "tsallis-inf", "single precision"), (2, "hedge", "single precision"), (3, "log-barrier", "double precision")],
)
def test_ten_thousand_correct_rounds_raise_no_false_alarm(seed, name, output, judge):
    header, (dtype, written) = HEADERS[name], OUTPUTS[output]
    report = judge(header, play(Suspect(header, dtype=dtype), random_losses(seed, 10_000, 5), seed, written))
    # Hedge's sums in single precision drift by more than the 1% that a match allows.
    assert report.verdict == ("inconclusive" if (name, dtype) == ("hedge", np.float32) else "match"), report


def first_difference(header, rounds):
    """The first round that differs from the faultless suspect, fed the same arms and probabilities."""
    honest = Suspect(header)
    for t, record in enumerate(rounds, 1):
        feedback = dict(record)
        p = np.array(feedback.pop("p"))
        if not np.allclose(p, honest.probabilities(), rtol=2e-9, atol=1e-300):
            return t
        honest.p = p
        honest.update(**feedback)
    return None


FAULTS = [
    *(
        (name, "learning-rate", size)
        for name, size in [("hedge", 2), ("exp3", 1.01), ("exp3-auer", 5), ("tsallis-inf", 0.5)]
    ),
    *(
        (name, "learning-rate", size)
        for name, size in [("reduced-variance", 0.5), ("log-barrier", 0.7), ("fixed-share", 3)]
    ),
    *(
        (name, "clock", size)
        for name in ["anytime-hedge", "anytime-exp3", "tsallis-inf", "reduced-variance"]
        for size in (1, -1)
    ),
    *((name, "rewards", None) for name in ["hedge", "exp3", "exp3-auer", "tsallis-inf", "exp3-set"]),
    *((name, "missing-importance-weight", None) for name in ["exp3", "tsallis-inf", "log-barrier", "exp3-g"]),
    *((name, "clipped-importance-weight", 0.15) for name in ["exp3", "tsallis-inf", "exp3-auer", "log-barrier"]),
    *((name, "before-mixing", None) for name in ["exp3-auer", "exp3-g"]),
    *((name, "divide-by-sum", None) for name in ["tsallis-inf", "two-armed", "log-barrier"]),
    *((name, "wrong-root", None) for name in ["tsallis-inf", "two-armed"]),
    *((name, "loose-root", 20) for name in ["tsallis-inf", "two-armed", "log-barrier"]),
    ("tsallis-inf", "loose-root", -16),
    *((name, "ftrl-or-mirror", None) for name in ["anytime-hedge", "anytime-exp3", "fixed-share"]),
    *((name, "transposed-graph", None) for name in ["exp3-set", "exp3-g"]),
]


@pytest.mark.parametrize(("name", "fault", "size"), FAULTS)
def test_each_fault_is_caught_at_its_round_and_named(name, fault, size, judge, tmp_path, monkeypatch):
    if fault == "ftrl-or-mirror":  # that is another learner
        monkeypatch.setattr("cvxbandits.explain.naming.WORK", WORK)
    header = HEADERS[name]
    table = np.random.default_rng(3).random((250, header["arms"])) * np.linspace(0.05, 1, header["arms"])
    rounds = play(Suspect(header, fault, size), table)
    report = judge(header, rounds)
    assert report.first_mismatch == first_difference(header, rounds) is not None
    assert [diagnosis.fault for diagnosis in report.diagnoses] == [fault]
    if fault in ("learning-rate", "clipped-importance-weight"):
        assert report.diagnoses[0].value == pytest.approx(size, rel=1e-8)
    again = cb.check_file(report.save_reproduction(tmp_path / "again.jsonl"))
    assert again.mismatches[0].comparison.truth == pytest.approx(report.mismatches[0].comparison.truth, rel=1e-15)


@pytest.mark.parametrize("output", ["single precision", "6 digits", "6 decimals"])
@pytest.mark.parametrize(
    ("fault", "size"), [("learning-rate", 1.05), ("clock", 1), ("rewards", None), ("divide-by-sum", None)]
)
def test_faults_are_named_at_low_precision(fault, size, output, judge):
    header, (dtype, written) = HEADERS["tsallis-inf"], OUTPUTS[output]
    report = judge(header, play(Suspect(header, fault, size, dtype), random_losses(1, 300, 5), 0, written))
    assert [diagnosis.fault for diagnosis in report.diagnoses] == [fault]


@pytest.mark.parametrize(
    ("header", "fault", "table", "dtype", "earliest", "latest"),
    [
        # Each round adds about γ/K = ¼ to the logarithm of the weight, which overflows at 709.8 (88.7 in single).
        ({"learner": "exp3-auer", "arms": 2, "gamma": 0.5}, "overflow", [[0, 1]] * 3200, np.float64, 2700, 3000),
        ({"learner": "exp3-auer", "arms": 2, "gamma": 0.5}, "overflow", [[0, 1]] * 500, np.float32, 300, 420),
        # The true weight is e^−800 at round 801, and is back above 1e-300 = e^−690.8 after 110 more rounds.
        (
            {"learner": "hedge", "arms": 2, "eta": 1},
            "underflow",
            [[0, 1]] * 800 + [[1, 0]] * 1600,
            np.float64,
            911,
            911,
        ),
        (
            {"learner": "hedge", "arms": 3, "eta": 2},
            "underflow",
            [[0, 1, 0]] * 70 + [[1, 0, 1]] * 90,
            np.float32,
            100,
            100,
        ),
    ],
)
def test_overflow_and_underflow_are_named(header, fault, table, dtype, earliest, latest, judge):
    report = judge(header, play(Suspect(header, fault, dtype=dtype), table))
    assert earliest <= report.first_mismatch <= latest
    assert [diagnosis.fault for diagnosis in report.diagnoses] == [fault]


def correct(name="exp3", rounds=200, **options):
    return HEADERS[name], play(Suspect(HEADERS[name]), random_losses(1, rounds, 5), **options)


@pytest.mark.parametrize("name", ["hedge", "tsallis-inf", "log-barrier"])
def test_an_error_of_1e_7_in_one_late_round_is_a_mismatch_with_no_name(name, judge):
    header, rounds = correct(name, 700)
    p = rounds[600]["p"]
    first, second = np.argsort(p)[-2:]
    p[first], p[second] = p[first] * (1 + 1e-7), p[second] - p[first] * 1e-7
    report = judge(header, rounds)
    assert (report.verdict, report.first_mismatch) == ("mismatch", 601)
    assert not report.diagnoses
    assert "single" not in str(report)  # it was right to fifteen digits until then


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda p: [np.nan, *p[1:]], "NaN"),
        (lambda p: [None, *p[1:]], "NaN"),
        (lambda p: [-p[0], *p[1:]], "negative"),
        (lambda p: [x * 1.01 for x in p], "above the tolerance"),
        (lambda p: [0.0] * 5, "above the tolerance"),
    ],
)
def test_numbers_that_are_no_distribution_are_a_mismatch(spoil, cause, judge):
    header, rounds = correct()
    rounds[49]["p"] = spoil(rounds[49]["p"])
    report = judge(header, rounds)
    assert report.first_mismatch == 50
    assert cause in report.mismatches[0].cause


def test_a_mismatch_is_confirmed_by_the_whole_oracle(judge, monkeypatch):
    header, rounds = correct()
    rounds[9]["p"] = rounds[0]["p"]
    confirmed = []
    monkeypatch.setattr("cvxbandits.check.replay.solve", lambda step: confirmed.append(cb.solve(step)) or confirmed[-1])
    report = judge(header, rounds)
    assert confirmed[0].solver == "CLARABEL"
    assert confirmed[0].p.tolist() == report.mismatches[0].comparison.truth.tolist()


@pytest.mark.parametrize("table", [np.zeros((0, 5)), np.zeros((50, 5)), np.ones((1, 5))], ids=["empty", "zero", "one"])
@pytest.mark.parametrize("name", ["hedge", "tsallis-inf", "exp3-auer"])
def test_a_trace_that_could_show_no_fault_is_inconclusive(name, table, judge):
    assert judge(HEADERS[name], play(Suspect(HEADERS[name]), table)).verdict == "inconclusive"


def test_too_few_digits_are_inconclusive_unless_they_show_a_fault(judge):
    header, rounds = correct(written=lambda x: round(float(x), 2))
    assert judge(header, rounds).verdict == "inconclusive"
    assert judge(header | {"eta": 0.04}, rounds).verdict == "mismatch"


@pytest.mark.parametrize(
    "pick",
    [lambda p, rng: int(p.argmax()), lambda p, rng: int(rng.integers(4)), lambda p, rng: int(rng.choice(5, p=p[::-1]))],
    ids=["greedy", "never the last", "reversed"],
)
def test_arms_that_were_not_drawn_from_p_are_found_out(pick, judge):
    header = HEADERS["exp3-auer"]
    rounds = play(Suspect(header), np.tile(np.linspace(0.1, 1, 5), (600, 1)), pick=pick)
    assert "not drawn" in judge(header, rounds).mismatches[0].cause
    assert judge(header, rounds, sampled=False).verdict == "match"


def test_probabilities_logged_after_the_update_are_named(judge):
    header, rounds = correct()
    late = [record | {"p": after["p"]} for record, after in pairwise(rounds)]
    assert "logged after" in judge(header, late).diagnoses[0].description


def test_the_plot_shows_the_first_mismatch(judge):
    header = HEADERS["exp3"]
    report = judge(header, play(Suspect(header, "clipped-importance-weight", 0.15), random_losses(1, 2200, 5)))
    errors, tolerance, marker = report.plot().axes[0].lines
    assert marker.get_xdata()[0] == report.first_mismatch
    assert (errors.get_ydata() > tolerance.get_ydata())[[0, -1]].tolist() == [False, True]


@pytest.mark.parametrize("form", ["{:.6f}", "{:.8f}", "{:.8g}", "{:.10g}"])
@pytest.mark.parametrize("key", ["loss", "reward"])
def test_feedback_may_be_printed_as_the_probabilities_are(form, key, judge):
    header = {"learner": "exp3", "arms": 40, "eta": 0.05}
    rounds = play(Suspect(header), random_losses(1, 150, 40), written=lambda x: float(form.format(x)))
    for record in rounds:
        loss = record.pop("loss")
        record[key] = float(form.format(loss if key == "loss" else 1 - loss))
    assert judge(header, rounds).verdict == "match"


def test_four_significant_digits_match_however_small_the_numbers(judge):
    header = HEADERS["hedge"] | {"eta": 2}
    rounds = play(Suspect(header), random_losses(1, 200, 5), written=lambda x: float(f"{x:.4g}"))
    assert (judge(header, rounds).verdict, judge(header, rounds).precision) == ("match", "4 digits")


def test_a_single_precision_tolerance_allows_for_large_cancelling_slopes(judge):
    parameters = {"arms": 4, "cliques": [[0, 1, 2], [3]], "horizon": 10_000}
    naive, rounds = NAIVE["tsallis-shannon"](**parameters), []
    for arm in (0, 3, 1, 3):
        # Each slope is near α/2 = 113 before the multiplier cancels it, and may be off by two units in its last place.
        p = naive.probabilities() * (1 + 2 * float(np.spacing(np.float32(113))) * np.array([1, -1, 0, 0]))
        rounds.append({"p": np.float32(p).tolist(), "arm": arm, "losses": [1, 1, 1, 0.5]})
        naive.update(**rounds[-1])
    assert judge({"learner": "tsallis-shannon", **parameters}, rounds).verdict == "match"


def test_a_tolerance_that_has_grown_wide_is_reported(judge):
    """Arm 1 is played at a probability with two digits left, and then comes back with the error that this gave it."""
    header, picks = {"learner": "exp3", "arms": 2, "eta": 1}, iter([1] * 3 + [0] * 14)
    table = [[0, 1], [0, 1], [0, 6e-5], *[[1, 0]] * 14]
    rounds = play(Suspect(header), table, written=lambda x: round(x, 6), pick=lambda p, rng: next(picks))
    assert not judge(header, rounds[:5], sampled=False).notes
    report = judge(header, rounds, sampled=False)
    assert (report.verdict, report.widest_tolerance > 0.01) == ("inconclusive", True)
    stated = judge(header, rounds, sampled=False, precision=6)
    assert (stated.verdict, "A smaller fault would not show" in str(stated)) == ("match", True)


@pytest.mark.parametrize("output", ["double precision", "6 decimals"])
@pytest.mark.parametrize("arms", [5, 2])
def test_another_schedule_is_not_blamed_on_the_root(arms, output, judge):
    header = {"learner": "tsallis-inf", "arms": arms}
    rounds = play(Suspect(header | {"eta": 0.3}), random_losses(1, 100, arms), written=OUTPUTS[output][1])
    assert [diagnosis.fault for diagnosis in judge(header, rounds).diagnoses] == ["rate-schedule"]


@pytest.mark.parametrize("name", ["two-armed", "exp3", "log-barrier"])
def test_one_lost_update_gets_no_name(name, judge):
    header = HEADERS[name]
    rounds = play(Suspect(header), np.random.default_rng(0).uniform(0.2, 0.8, (150, header["arms"])))
    rounds[99]["loss"] += 0.1
    report = judge(header, rounds)
    assert (report.first_mismatch, report.diagnoses) == (101, [])


@pytest.mark.parametrize(
    ("flags", "size", "written"),
    [
        (["--tolerance", "1e-5"], 1.01, float),
        (["--precision", "double"], 1, lambda x: float(np.float32(x))),
        ([], 2, lambda x: round(float(x), 4)),
    ],
)
def test_the_printed_command_shows_the_mismatch_again(flags, size, written, command, tmp_path):
    header = HEADERS["exp3"]
    rounds = play(Suspect(header, "learning-rate", size), random_losses(1, 40, 5), written=written)
    status, output, _ = command("check", write_lines(tmp_path / "t", [header, *rounds]), *flags)
    again = command(*shlex.split(output.partition("again: cvxbandits")[2]))
    assert (status, again[0], again[1].splitlines()[1]) == (1, 1, output.splitlines()[1])


@given(st.integers(0, 99), st.integers(1, 14), st.sampled_from("fg"), st.sampled_from([np.float32, np.float64]))
def test_the_precision_read_covers_the_printing(seed, digits, form, dtype):
    values = (np.random.default_rng(seed).random(300) ** 8).astype(dtype).astype(float)
    printed = np.array([float(f"{value:.{digits}{form}}") for value in values])
    precision = Precision().including(printed)
    assert precision.digits <= digits
    assert precision.possible or dtype is np.float64
    assert not (precision.possible and dtype is np.float64 and digits > 9)
    assert (np.abs(printed - values) <= precision.error(printed) + 2 * np.finfo(dtype).eps * values).all()


@pytest.mark.parametrize("name", ["hedge", "tsallis-inf"])
def test_nan_where_no_weight_could_be_large_is_not_called_overflow(name, judge):
    header, rounds = correct(name, 60)
    report = judge(header, rounds[:40] + [record | {"p": [np.nan] * 5} for record in rounds[40:]])
    assert (report.first_mismatch, report.diagnoses) == (41, [])


def test_weights_on_rewards_overflow_although_those_on_losses_would_underflow(judge):
    table = np.tile([0.25, 0.5], (1000, 1))
    with np.errstate(all="ignore"):
        weights = np.exp(np.arange(1000)[:, None] * (1 - table))
        p = (weights / weights.sum(axis=1, keepdims=True)).round(6)
    rounds = [{"p": row, "losses": [0.25, 0.5]} for row in p.tolist()]
    report = judge({"learner": "hedge", "arms": 2, "eta": 1}, rounds, precision=6)
    assert report.first_mismatch == 948  # 0.75 × 947 is the first multiple above 709.78
    assert [diagnosis.fault for diagnosis in report.diagnoses] == ["overflow"]
