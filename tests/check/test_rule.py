"""The rule itself: correct programs never get `mismatch`, and faulty ones never get `match`."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import CASES, read_lines
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from suspects import Suspect, play, random_losses

import cvxbandits as cb

pytestmark = pytest.mark.usefixtures("brief_search")

SEEDS = st.integers(0, 10**6)


def by_format(form):
    return lambda p: [float(form.format(x)) for x in p]


PRINTERS = {  # each takes one answer to the numbers that are read back
    "repr": lambda p: [float(x) for x in p],
    "shortest": lambda p: [float(str(x)) for x in p],
    "%g": by_format("{:g}"),
    "%f": by_format("{:f}"),
    "%.10f": by_format("{:.10f}"),
    "%.16f": by_format("{:.16f}"),
    "%.18e": by_format("{:.18e}"),
    "R": by_format("{:.15g}"),
    "numpy": lambda p: [float(x) for x in np.array2string(np.asarray(p)).strip("[]").split()],
    "pandas": lambda p: json.loads(pd.Series(p, dtype=float).to_json(orient="values")),
    "spreadsheet": lambda p: [float(f"{x:.9f}" if abs(x) >= 1e-4 else f"{x:.5e}") for x in p],
}
TOO_SHORT = {"%.4g": by_format("{:.4g}"), "%.4f": by_format("{:.4f}"), "%.2f": by_format("{:.2f}")}


def bfloat16(x):
    bits = np.asarray(x, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).view(np.float32)


TYPES = {"double": np.float64, "single": np.float32, "float16": np.float16, "bfloat16": bfloat16}


def hedge(form, table, eta, real):
    """Hedge's distributions in one of its algebraic forms. `eta` gives each round's rate."""
    state = real(np.zeros(table.shape[1]) + (form == "products"))
    for t, losses in enumerate(real(table)):
        weights = state if form == "products" else real(np.exp(real(state - state.max())))
        p = real(weights / real(weights.sum()))
        yield p
        if form == "products":
            state = real(p * real(np.exp(real(-real(eta(t)) * (losses - losses.min())))))
        elif form == "logarithms":
            state = real(state - real(real(eta(t)) * losses))
            state = real(state - real(np.logaddexp.reduce(state)))
        else:
            state = real(state - real(real(eta(t)) * losses))


def judged(form, printer, real, seed, rounds=120, eta=0.5, factor=lambda t: 1, offset=0):
    table = offset + (np.random.default_rng(seed).random((rounds, 3)) * [0.6, 0.8, 1.0]).round(2)
    points = hedge(form, table, lambda t: eta * factor(t), real)
    played = [{"p": printer(p), "losses": losses} for p, losses in zip(points, table.tolist(), strict=True)]
    return cb.check_rounds(cb.FTRL(3, eta=eta), played)


FORMS = st.sampled_from(["sums", "products", "logarithms"])


@pytest.mark.parametrize("printer", PRINTERS)
@settings(max_examples=5)
@given(FORMS, SEEDS, st.sampled_from([0.05, 0.5, 3]), st.sampled_from([0, 0, 1000, 1e7]))
def test_correct_doubles_match_with_six_digits_or_more(printer, form, seed, eta, offset):
    report = judged(form, PRINTERS[printer], np.float64, seed, eta=eta, offset=offset)
    assert report.verdict == "match", report


@pytest.mark.parametrize("printer", PRINTERS | TOO_SHORT)
@settings(max_examples=5)
@given(FORMS, SEEDS, st.sampled_from(list(TYPES)), st.sampled_from([0.05, 0.5]))
def test_correct_programs_never_get_mismatch(printer, form, seed, real, eta):
    assume(printer != "%.2f" or real in ("double", "single"))  # two decimals cannot show half precision
    report = judged(form, (PRINTERS | TOO_SHORT)[printer], TYPES[real], seed, rounds=60, eta=eta)
    assert report.verdict != "mismatch", report


@pytest.mark.parametrize("printer", PRINTERS | TOO_SHORT)
@settings(max_examples=2)
@given(FORMS, SEEDS, st.sampled_from(list(TYPES)), st.sampled_from([0, 4e6]), st.sampled_from([0, 30]))
def test_a_doubled_rate_never_gets_match(printer, form, seed, real, offset, start):
    offset *= real != "float16"  # which cannot hold it
    write = (PRINTERS | TOO_SHORT)[printer]
    report = judged(form, write, TYPES[real], seed, 50, 0.2, lambda t: 1 + (t >= start), offset)
    assert report.verdict != "match", report
    assert {diagnosis.fault for diagnosis in report.diagnoses} <= {"learning-rate"}


@pytest.mark.parametrize(
    ("for_p", "for_losses", "offset", "spread"),
    [
        ("numpy", "numpy", 0.9, 0.1),
        ("%g", "%g", 1e5, 10),
        ("%g", "%g", 1e4, 1),
        ("R", "%f", 0, 1),
        ("repr", "%f", 0, 1),
    ],
)
def test_losses_may_be_rounded_in_printing_too(for_p, for_losses, offset, spread):
    table = offset + spread * np.random.default_rng(0).random((60, 3))
    points = hedge("sums", table, lambda t: 0.3, np.float64)
    played = [
        {"p": PRINTERS[for_p](p), "losses": PRINTERS[for_losses](row)} for p, row in zip(points, table, strict=True)
    ]
    report = cb.check_rounds(cb.FTRL(3, eta=0.3), played)
    assert report.verdict == ("match" if offset < 1 else "inconclusive"), report  # large ones have lost what matters


def projection(point, real):
    ordered = np.sort(point)[::-1]
    return np.maximum(point - ((np.cumsum(ordered) - 1) / real(np.arange(1, len(point) + 1))).max(), 0)


@pytest.mark.parametrize("printer", PRINTERS | TOO_SHORT)
@settings(max_examples=15)
@given(SEEDS, st.sampled_from(["double", "single"]), st.sampled_from([0, 1e3]), st.booleans())
def test_single_steps(printer, seed, real, offset, entropy):
    rng, write, real = np.random.default_rng(seed), (PRINTERS | TOO_SHORT)[printer], TYPES[real]
    losses = offset + rng.random(rng.integers(2, 7)) * rng.choice([1, 30])

    def answer(eta):
        scores = -real(eta) * real(losses)
        weights = np.exp(scores - scores.max())
        return weights / weights.sum() if entropy else projection(scores, real)

    step = cb.Step(losses, cb.Shannon(2) if entropy else cb.Euclidean(2))
    report = cb.check_step(step, write(answer(0.5)))
    assert report.verdict != "mismatch", report
    if real is np.float64 and printer in PRINTERS and answer(0.5).max() < 0.99:
        assert report.verdict == "match", report
    if abs(answer(1) - answer(0.5)).max() > 0.02:
        assert cb.check_step(step, write(answer(1))).verdict != "match"


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_precision_is_recognised_and_can_be_stated(name):
    assert judged("products", PRINTERS["repr"], TYPES[name], 0, rounds=10).precision == f"{name} precision"
    p = TYPES[name]([0.7310585786300049, 0.2689414213699951]).tolist()
    assert cb.check_step(cb.Step([0, 1], cb.Shannon()), p, precision=name).verdict == "match"
    assert cb.check_step(cb.Step([0, 2], cb.Shannon()), p, precision=name).verdict == "mismatch"


@pytest.mark.parametrize("case", read_lines(CASES / "verdicts" / "index.jsonl"), ids=lambda case: case["file"])
def test_verdicts_that_are_easy_to_get_wrong(case, command):
    report = json.loads(command("check", CASES / "verdicts" / case["file"], *case.get("flags", []), "--json")[1])
    names = {diagnosis["fault"] for diagnosis in report["diagnoses"]}
    assert report["verdict"] in case["verdicts"]
    assert names <= set(case.get("names", names))


def test_an_error_that_rounding_could_explain_is_inconclusive_even_if_the_precision_is_stated():
    step, p = cb.Step([4e6, 4e6 + 1], cb.Shannon()), [0.880797, 0.119203]  # the answer at twice the rate
    report = cb.check_step(step, p)
    assert (report.verdict, "Print 17 digits" in str(report)) == ("inconclusive", True)
    assert cb.check_step(step, p, precision="single").verdict == "inconclusive"
    assert cb.check_step(step, p, precision="double").verdict == "mismatch"


def test_a_report_says_how_right_the_program_is_and_what_it_breaks():
    step = cb.Step([0, 0, 0], cb.Shannon(), cb.Simplex(upper=0.4))
    report = cb.check_step(step, [1 / 3, 1 / 3 + 2e-12, 1 / 3 - 1e-12])
    assert "right to 11 digits, and worst in step 1 at arm 1" in str(report)
    assert (report.to_record()["correct_digits"], report.to_record()["worst"]) == (11, {"position": 1, "arm": 1})
    text = str(cb.check_step(step, [1 / 3, 0.5, 1 / 6 + 0.25]))
    assert "add up to 1.25, and not to 1." in text
    assert "Arm 1 has 0.5, which is above its cap of 0.4." in text


def test_a_report_on_the_draws():
    header = {"learner": "exp3-auer", "arms": 3, "gamma": 0.5}
    table, reference = random_losses(0, 2000, 3), cb.Exp3Auer(3, gamma=0.5)
    assert "sampling bias of about" in str(cb.check_rounds(reference, play(Suspect(header), table)))
    report = cb.check_rounds(reference, rounds := play(Suspect(header), table, pick=lambda p, rng: 0))
    expected = sum(record["p"][0] for record in rounds[: report.first_mismatch])
    assert str(report).splitlines()[2:4] == [
        "  arm  drawn  expected",
        f"  0    {report.first_mismatch:<5}  {expected:.1f}",
    ]


def test_each_run_is_judged_from_its_start():
    def run(label, rounds, eta):
        points = hedge("sums", np.tile([0.0, 1.0], (rounds, 1)), lambda t: eta, np.float64)
        return [{"run": label, "p": p.tolist(), "losses": [0, 1], "host": "a"} for p in points]

    right = cb.check_rounds(cb.Hedge(2, eta=1), run("a", 1, 1) + run("b", 5, 1) + run("c", 5, 1))
    assert (right.verdict, right.count, "host" in str(right)) == ("match", 11, True)
    wrong = cb.check_rounds(cb.Hedge(2, eta=1), run("a", 5, 1) + run("b", 5, 2))
    assert (wrong.first_mismatch, wrong.diagnoses[0].fault, "run 'b'" in str(wrong)) == (7, "learning-rate", True)


def test_an_assumed_clique_cover_is_reported():
    learner = cb.learner("tsallis-shannon", arms=3, graph=[[0, 1]], horizon=100)
    assert "clique cover [[0, 1], [2]] was assumed" in str(cb.check_rounds(learner, []))


def test_a_subclass_with_another_name_gets_the_same_verdict():
    class Renamed(cb.AdaNormalHedge):
        name = "mine"

    player, rounds = cb.AdaNormalHedge(3), []
    for losses in random_losses(0, 100, 3):
        rounds.append({"p": np.float32(player.probabilities()).tolist(), "losses": losses.tolist()})
        player.update(losses=losses)
    reports = [cb.check_rounds(kind(3), rounds).to_record() for kind in (cb.AdaNormalHedge, Renamed)]
    assert reports[0] == reports[1]


@pytest.mark.parametrize(("decimals", "eta"), [(2, 13.7), (5, 0.137), (2, 1370.3)])
def test_large_entries_with_few_decimals_are_no_mismatch_unless_they_are_wrong(decimals, eta):
    gradients = np.random.default_rng(0).uniform(-1, 0.6, (100, 3))
    points = -eta * (gradients.cumsum(axis=0) - gradients)
    header = cb.OMD(3, cb.Euclidean(), cb.Box(None, None), eta=eta).to_record()
    for factor, verdict in [(1, "match"), (1.1, "mismatch")]:
        rounds = [{"p": np.round(factor * p, decimals), "losses": g} for p, g in zip(points, gradients, strict=True)]
        assert cb.check_rounds(header, rounds).verdict == verdict


def test_equal_costs_are_no_sign_of_the_wrong_root():
    report = cb.check_step(cb.Step([0, 0], cb.Tsallis()), [0.5000089385123451] * 2)
    assert report.verdict == "mismatch"
    assert "wrong-root" not in [each.fault for each in report.diagnoses]


def test_rounds_need_a_learner_or_a_first_line():
    with pytest.raises(cb.InputError, match="expected a Learner"):
        cb.check_rounds("hedge", [{"p": [0.5, 0.5], "losses": [0, 1]}])


def test_rounds_in_memory_may_hold_arrays():
    p = np.array([1, np.exp(-1)]) / (1 + np.exp(-1))
    rounds = [{"p": np.full(2, 0.5), "losses": [0, 1]}, {"p": p, "losses": [0, 1]}]
    assert cb.check_rounds({"learner": "hedge", "eta": 1}, rounds).verdict == "match"


@pytest.mark.parametrize("p", [[6771713.9, 3078762.0], [6771714, 3078762]])
def test_a_large_answer_needs_no_two_decimals(p):
    step = cb.Step([-6771713.93, -3078761.97], cb.Euclidean(), cb.Box(None, None))
    assert cb.check_step(step, p).verdict != "mismatch"
    assert cb.check_step(step, np.add(p, 900)).verdict == "mismatch"


def test_a_small_entry_that_fails_counts_in_the_digits():
    report = cb.check_step(cb.Step([-1, -1e-13], cb.Euclidean(), cb.Box(None, None)), [1.0, 2.0000000000000023e-13])
    assert (report.verdict, report.worst.digits) == ("mismatch", 0)


def test_a_point_that_returns_to_the_origin_keeps_the_rounding_of_its_way():
    """0.1 + 0.1 + 0.1 − 0.1 − 0.1 − 0.1 is 2.8e-17 in doubles."""
    x, rounds = 0.0, []
    for gradient in [1] * 16 + [-1] * 3 + [1] * 4:
        rounds.append({"p": [x], "losses": [gradient]})
        x = min(max(x - 0.1 * gradient, 0.0), 1.0)
    assert cb.check_rounds(cb.OMD(1, cb.Euclidean(), cb.Box(0, 1), eta=0.1), rounds).verdict == "match"
