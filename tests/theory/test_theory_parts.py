"""Variants, additions and the less usual terms and domains: a correct learner is never said to violate anything."""

import json

import numpy as np
import pytest
import theory_runs as runs
from conftest import CASES
from scipy.optimize import brentq

import cvxbandits as cb
from cvxbandits.formats.traces import Trace
from cvxbandits.theory import Monitor, bounds
from cvxbandits.theory.iterates import curvature_floor

ROUNDS = 40
MATRIX = np.eye(runs.ARMS) + 0.5
PAIRS, CUBE = cb.Simplex(upper=1, total=2), cb.Box(-1, 1)
UNBIASED = {"eta": 0.2, "bias": 0}

STEPS = [
    {"regularizer": cb.Tsallis(1.5)},
    {"regularizer": cb.Tsallis(3)},
    {"regularizer": cb.Tsallis(5), "estimator": "importance-weighted"},
    {"regularizer": cb.Euclidean(), "domain": cb.Ball()},
    {"regularizer": cb.Quadratic(MATRIX)},
    {"regularizer": cb.Quadratic(MATRIX) + cb.Euclidean(), "domain": CUBE},
    {"regularizer": cb.Euclidean() + cb.L1(0.3), "domain": CUBE},
    {"regularizer": cb.Shannon() + cb.ComplementShannon(), "domain": PAIRS},
    {"domain": PAIRS, "estimator": "semi-bandit", "baseline": -1},
]
MEASURED = [
    *((name, step | {"eta": 0.3}) for name in ("ftrl", "omd") for step in STEPS),
    ("ftrl", {"regularizer": cb.Euclidean(), "domain": cb.Ball(), "fixed": cb.L1(0.4)}),
    ("semi-bandit-hybrid", {"size": 3}),
    ("semi-bandit-hybrid", {"size": 2, "eta": 3}),
    ("exp3-auer", {"eta": 2}),
    ("exp3-ix", {"gamma": {"scale": 1, "power": -0.5}}),
    ("long-term-memory", UNBIASED | {"master": {"name": "hedge-second-order", "prior": [1e-30, 1, 1, 1]}}),
    ("long-term-memory", UNBIASED | {"master": {"name": "hedge-second-order", "mixing": 1}}),
    ("long-term-memory", UNBIASED | {"confidence": {"name": "fixed-share-second-order", "mixing": 1}}),
    ("delayed-tsallis", {}),
    ("ftrl-proximal", {"l1": 0.3}),
    ("prod", {"variant": "losses"}),
    ("fixed-share", {"variant": "others"}),
]
ONLY_STATED = [
    *((name, {}) for name in runs.APART.split() if not name.startswith(("exp4", "semi", "delayed", "ftrl"))),
    ("ml-poly", {"variant": "opera"}),
    ("adapt-ml-prod", {"variant": "opera"}),
    ("omd", {"fixed": cb.Shannon()}),
    ("hedge", {"eta": 1, "prior": [1e-30, 1, 1, 1]}),
    ("hedge", {"eta": 1, "mixing": 0.9}),
    ("hedge", {"eta": 1, "hints": "last"}),
    ("hedge", {"eta": lambda t: 1 / t}),
]


@pytest.mark.parametrize(("name", "parameters"), MEASURED + ONLY_STATED)
def test_correct_runs(name, parameters):
    learner = runs.make(name, parameters, ROUNDS)
    measured = any(parameters is each for _, each in MEASURED)
    for adversary, form in [(runs.against_the_leader, "6g"), (runs.first_arm_wins, "4f")]:
        rounds = runs.play(learner.copy(), adversary, ROUNDS)
        for given, digits in [(rounds, 17), (runs.rounded(rounds, form), None)]:
            results = bounds(Trace(learner, [given]), engine="fast", digits=digits)
            assert not results.violated, results
            assert any(result.applies for result in results) == measured, results
            assert not any("sides that doubles can hold" in result.unmet for result in results), results
            json.dumps([result.to_record() for result in results], allow_nan=False)


CORRECT = [path for path in (CASES / "learners").glob("*.jsonl") if len(path.suffixes) == 1 and path.stem != "index"]


@pytest.mark.parametrize("path", sorted(CORRECT), ids=lambda path: path.stem)
def test_independent_traces_hold_or_are_refused_for_what_their_rounds_bring(path):
    rounds = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    if brought := {key for each in rounds for key in each} - {"p", "arm", "loss", "losses"}:
        with pytest.raises(cb.InputError, match=f"({'|'.join(brought)}): the inequalities are about"):
            bounds(path, engine="fast")
    elif path.stem == "hedge-wide-losses":
        with pytest.raises(cb.InputError, match="every loss to be from 0 to 1"):
            bounds(path, engine="fast")
    else:
        assert not bounds(path, engine="fast").violated


def test_the_curvature_is_least_at_the_lower_end_only_above_q_of_2():
    a, b = np.array([[0.25, 0.64]]), np.array([[0.81, 0.16]])
    np.testing.assert_allclose(curvature_floor(cb.Tsallis(3), a, b), [[0.25, 0.16]])
    np.testing.assert_allclose(curvature_floor(cb.Tsallis(1.5), a, b), [[1 / 0.9, 1 / 0.8]])


def test_ml_polys_theorem_needs_losses_from_0_to_1():
    monitor = Monitor(cb.MLPoly(2, engine="fast"))
    monitor.update([0, 1])
    assert monitor.results()["ml-poly-regret"].right == pytest.approx((2 * (1 + np.log(2)) * 1.25) ** 0.5)
    monitor.update([9, 0])
    assert monitor.results()["ml-poly-regret"].unmet == ("losses in [0, 1]",)


def test_a_monitor_refuses_what_it_cannot_measure():
    with pytest.raises(cb.InputError, match="advice"):
        Monitor(cb.Exp4(2, experts=2, gamma=0.1))
    monitor = Monitor(cb.Hedge(2, eta=1, engine="fast"))
    monitor.learner.probabilities(awake=[0, 1])
    with pytest.raises(cb.InputError, match="awake"):
        monitor.update([0, 1])


class Hybrid(cb.Hedge):
    def scaled_regularizer(self, eta):
        return cb.Shannon() / eta + cb.LogBarrier()


class Adaptive(cb.FTRL):
    def scaled_regularizer(self, eta):
        return cb.Shannon() * (1 + self.total.max()) ** 2


class Discounting(cb.Hedge):
    def learn(self, losses, p):
        self.total = self.total / 2 + losses


class Mixing(cb.Hedge):
    def distribution(self):
        return (super().distribution() + 1 / self.arms) / 2


class Exploring(cb.Hedge):
    def current_exploration(self):
        return 1 / (1 + self.round), 1 / (1 + self.round) / self.arms


class OtherRegularizer(cb.Exp3):
    regularizer = cb.LogBarrier(30)


class SlowDescent(cb.OMD):
    def scaled_regularizer(self, eta):
        return cb.Shannon() / eta + cb.LogBarrier(5)


@pytest.mark.parametrize("kind", [Hybrid, Adaptive, Discounting, Mixing, Exploring, OtherRegularizer, SlowDescent])
def test_a_subclass_is_not_held_to_the_rule_that_it_changed(kind):
    learner = kind(runs.ARMS, eta=2.0, engine="fast", seed=0)
    monitor, rounds = Monitor(learner.copy(), engine="fast"), runs.play(learner.copy(), runs.first_arm_wins, ROUNDS)
    for _ in range(ROUNDS):
        arm, losses = monitor.choose(), np.sign(np.arange(runs.ARMS))
        monitor.update(**{"losses": losses} if learner.feedback == "full" else {"arm": arm, "loss": float(losses[arm])})
    traces = [Trace(learner, [given]) for given in (rounds, runs.rounded(rounds, "4f"))]
    for results in [monitor.results(), *(bounds(trace, engine="fast") for trace in traces)]:
        assert not results.violated, results
        applying = [result.name for result in results if result.applies]
        assert ("erez-koren-lemma-8" in applying) == (kind not in (Mixing, Exploring, SlowDescent))
        assert all(name.startswith("erez-koren") for name in applying)


def test_lemma_8_is_measured_on_the_learners_own_step():
    monitor = Monitor(Hybrid(2, eta=0.5, engine="fast"))
    monitor.update([0, 1])
    ahead = brentq(lambda x: 1 + 2 * np.log(x / (1 - x)) - 1 / x + 1 / (1 - x), 0.01, 0.99, xtol=1e-15)
    result = monitor.results()["erez-koren-lemma-8"]
    assert (result.holds, result.left, result.right) == (True, pytest.approx(ahead, rel=1e-13), 0.5)
    assert "proved p⁺ in 1 of 1" in result.note


def test_lemma_8_on_an_own_step_finds_a_wrong_trace():
    rounds = runs.play(Hybrid(runs.ARMS, eta=50.0, engine="fast"), runs.first_arm_wins, ROUNDS)
    results = bounds(Trace(Hybrid(runs.ARMS, eta=0.1), [rounds]), engine="fast")
    assert results["erez-koren-lemma-8"].holds is False
