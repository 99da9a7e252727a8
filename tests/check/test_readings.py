"""Faults that are read off the optimality conditions, in steps and traces."""

import json

import cvxpy as cp
import numpy as np
import pytest
from conftest import CASES, read_lines
from naive import NAIVE, root
from programs import Program
from runs import played
from scipy.optimize import minimize
from scipy.special import softmax
from suspects import Suspect, play, random_losses, write_lines
from unnamed import power_law

import cvxbandits as cb

pytestmark = pytest.mark.usefixtures("brief_search")

FALLING = {"scale": 0.5, "power": -0.5}


def names(report):
    return [diagnosis.fault for diagnosis in report.diagnoses]


@pytest.fixture
def judged(tmp_path):
    def judge(answer, term, count=30, **fields):
        rng = np.random.default_rng(0)
        steps = [2 * rng.random(rng.integers(4, 8)) for _ in range(count)]
        records = [
            {"losses": x.tolist(), "regularizer": [term], "p": np.asarray(answer(x)).tolist()} | fields for x in steps
        ]
        return cb.check_file(write_lines(tmp_path / "steps.jsonl", records))

    return judge


@pytest.mark.parametrize("case", read_lines(CASES / "faults" / "index.jsonl"), ids=lambda case: case["file"])
def test_reference_faults(case):
    (name,) = names(cb.check_file(CASES / "faults" / case["file"]))
    assert name in case["names"]


def slsqp(losses):
    objective, equal = (lambda p: losses @ p - 4 * np.sqrt(p).sum()), {"type": "eq", "fun": lambda p: p.sum() - 1}
    return minimize(
        objective, np.full(len(losses), 1 / len(losses)), bounds=[(1e-9, 1)] * len(losses), constraints=equal, tol=1e-10
    ).x


def conic(losses):
    p = cp.Variable(len(losses))
    cp.Problem(cp.Minimize(losses @ p - cp.entr(p).sum()), [p.sum() == 1]).solve("SCS")
    return p.value


def at_a_loose_root(losses):
    gaps = (losses - losses.min()) / 2
    return (gaps + 1e-5 + root(lambda x: ((gaps + x) ** -2).sum() - 1, 1, 9)) ** -2


SHANNON, TSALLIS = {"name": "shannon"}, {"name": "tsallis", "q": 0.5}


@pytest.mark.parametrize(
    ("answer", "term", "expected"),
    [
        (lambda x: softmax(-1.3 * x), SHANNON, "learning-rate"),
        (lambda x: softmax(-(1 + 1e-6) * x), SHANNON, "learning-rate"),
        (lambda x: power_law(0.5 * x, 0.5), TSALLIS, "learning-rate"),
        (lambda x: power_law(-x, 0.5), TSALLIS, "rewards"),
        (lambda x: 0.99 * softmax(-x) + 0.01 / len(x), SHANNON, "mixing"),
        (lambda x: np.exp(-x) / (np.exp(-x).sum() + 1e-6), SHANNON, "wrong-multiplier"),
        (lambda x: np.exp(-x), SHANNON, "wrong-multiplier"),
        (lambda x: (x / 2 + 1) ** -2 / ((x / 2 + 1) ** -2).sum(), TSALLIS, "divide-by-sum"),
        (at_a_loose_root, TSALLIS, "loose-root"),
        (slsqp, TSALLIS, None),
        (conic, SHANNON, None),
        # Small errors in a formula are no root-finder's.
        (lambda x: power_law(x, 0.5001), TSALLIS, None),
        (lambda x: softmax(-x - 1e-5 * x**2), SHANNON, None),
        (lambda x: softmax(-x + 1e-5 * (np.arange(len(x)) == 0)), SHANNON, None),
        (lambda x: softmax(np.log(np.exp(-x) + 1e-6)), SHANNON, None),
        (lambda x: softmax(-x - 1e-5 * np.arange(len(x))), SHANNON, None),
        (lambda x: power_law(x + 1e-5 * np.roll(x, 1), 0.5), TSALLIS, None),
        (lambda x: power_law(x + 1e-5 * x.cumsum(), 0.5), TSALLIS, None),
        (lambda x: softmax(-x.round(4)), SHANNON, None),
        (lambda x: softmax(-x - 1e-5 * np.sin(3 * x)), SHANNON, None),
    ],
)
def test_faulty_steps(answer, term, expected, judged):
    report = judged(answer, term)
    assert (report.verdict, names(report)) == ("mismatch", [expected] * bool(expected))


def test_clipping_to_a_floor_and_dividing_by_the_sum(judged):
    def clipped(losses):
        return (p := np.maximum(softmax(-losses), 0.1)) / p.sum()

    assert names(judged(clipped, SHANNON, domain={"name": "simplex", "lower": 0.1})) == ["divide-by-sum"]


def test_one_answer_on_two_arms_fits_any_fault_and_gets_no_name():
    assert not cb.check_step(cb.Step([0, 1], cb.Shannon()), softmax([0, -1.7])).diagnoses


def test_a_custom_term_is_read_too():
    term = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))
    report = cb.check_step(cb.Step([0, 1, 0.3, 2], term), softmax([0, -3, -0.9, -6]))
    assert (names(report), report.diagnoses[0].value) == (["learning-rate"], pytest.approx(3))


def test_the_implied_rate_is_told_recorded_and_drawn():
    rounds = played(Program({"learner": "omd", "arms": 4, "eta": 0.5}), [], 40, 0)
    report = cb.check_rounds(cb.OMD(4, eta=FALLING), rounds)
    assert report.implied == ["Your rate is 0.5 in every round, where 0.5/√t was declared."]
    assert json.loads(json.dumps(report.to_record(), allow_nan=False))["implied"]["rate"][1:] == pytest.approx(
        [0.5] * 39
    )
    declared, implied = report.plot().axes[1].lines
    assert (declared.get_ydata()[16], implied.get_ydata()[16]) == pytest.approx((0.125, 0.5))


def test_a_rate_that_depends_on_the_data_is_read_round_by_round():
    rounds = played(Program({"learner": "hedge", "arms": 4}), ["eta"], 30, 0)
    rates = [each.pop("eta") for each in rounds]
    report = cb.check_rounds(cb.Hedge(4, eta=0.2), rounds)
    assert report.to_record()["implied"]["rate"][1:] == pytest.approx(rates[1:])
    assert f"Your rate is {rates[1]:.9g} in round 2" in str(report)


def test_the_implied_estimate():
    class Squared(Suspect):
        def estimate(self, losses, arm, loss):
            return np.eye(self.arms)[arm] * loss / self.p[arm] ** 0.5

    rounds = play(Squared({"learner": "exp3", "arms": 4, "eta": 0.1}), random_losses(1, 30, 4))
    report = cb.check_rounds(cb.Exp3(4, eta=0.1), rounds)
    expected = [each["loss"] / each["p"][each["arm"]] ** 0.5 for each in rounds[:-1]]
    assert (report.to_record()["implied"]["estimate"][1:], names(report)) == (pytest.approx(expected), [])
    assert report.applied == pytest.approx(expected[0] * np.eye(4)[rounds[0]["arm"]])


@pytest.mark.parametrize("form", ["{!r}", "{:g}"])
def test_a_little_exploration_that_is_fed_back_is_no_loose_root(form):
    program, rng, rounds = NAIVE["log-barrier-omd"](4, eta=0.2), np.random.default_rng(0), []
    for losses in random_losses(1, 100, 4):
        p = 0.999 * program.probabilities() + 0.001 / 4
        arm = int(rng.choice(4, p=p / p.sum()))
        rounds.append({"p": [float(form.format(x)) for x in p.tolist()], "arm": arm, "loss": losses[arm]})
        program.update(arm=arm, loss=losses[arm], p=p)
    assert names(cb.check_rounds(cb.LogBarrierOMD(4, eta=0.2), rounds)) in ([], ["mixing"])


def test_entries_that_are_cut_to_zero_early_are_no_underflow():
    table = [[0, 1, 0.5]] * 400
    rounds = play(Suspect({"learner": "hedge", "arms": 3, "eta": 2}), table, written=lambda x: float(x) * (x > 1e-20))
    report = cb.check_rounds(cb.Hedge(3, eta=2), rounds)
    assert (report.verdict, names(report)) == ("mismatch", [])


def test_a_discount_is_no_schedule_of_rates():
    """With the same losses in every round, discounted totals are right at some smooth rate."""
    losses, total, rounds = np.array([0.1, 0.9, 0.4, 0.6]), np.zeros(4), []
    for _ in range(60):
        weights = np.exp(-0.3 * total)
        rounds.append({"p": (weights / weights.sum()).tolist(), "losses": losses.tolist()})
        total = 0.9 * total + losses
    report = cb.check_rounds(cb.Hedge(4, eta=0.3), rounds)
    assert (report.verdict, names(report)) == ("mismatch", [])
