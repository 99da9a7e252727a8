"""Overflow, underflow and behaviour that takes many rounds to show."""

import math

import numpy as np
import pytest
from playing import assert_close, make, play

import cvxbandits as cb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("hedge", {"eta": 1}),
        ("ftrl", {}),
        ("omd", {}),
        ("hedge-second-order", {"eta": 1}),
        ("fixed-share", {"eta": 1, "share": 0}),
        ("past-posteriors", {"eta": 1, "share": 0}),
        ("prod", {"eta": 0.9}),
    ],
)
def test_an_arm_comes_back_from_underflow(name, parameters):
    learner = make(name, 2, **parameters)
    play(learner, np.tile([0.0, 1.0], (800, 1)))
    assert learner.probabilities().tolist() == [1, 0]
    play(learner, np.tile([1.0, 0.0], (3200 if name == "prod" else 1600, 1)))
    assert learner.probabilities().tolist() == [0, 1]


@pytest.mark.parametrize("name", ["hedge", "omd"])
def test_an_arm_comes_back_on_the_oracle(name):
    learner = cb.learner(name, 2, eta=100)
    play(learner, np.tile([0.0, 1.0], (8, 1)))
    assert learner.probabilities().tolist() == [1, 0]
    assert_close(learner.log_probabilities()[1], -800)
    play(learner, np.tile([1.0, 0.0], (16, 1)))
    assert learner.probabilities().tolist() == [0, 1]


def test_exp3_auer_runs_past_the_range_of_doubles():
    """The first arm's weight grows by e^¼ per round, so that in 3,000 rounds it would overflow."""
    learner = make("exp3-auer", 2, gamma=0.5)
    for _ in range(50_000):
        arm = learner.choose()
        learner.update(arm=arm, loss=float(arm))
    assert learner.probabilities().tolist() == [0.75, 0.25]


@pytest.mark.parametrize("name", ["adanormalhedge", "squint", "iprod", "adapt-ml-prod", "adahedge"])
def test_potentials_past_the_range_of_doubles(name):
    learner = make(name, 2)
    if "regret" in learner.state:  # exp(R²/3C) and exp(R/2 − V/4) would overflow
        learner._map_state(lambda field, array: array + ([1e6, -1e6] if field == "regret" else 1e6))
    play(learner, np.tile([0.0, 1.0], (1500, 1)))
    assert learner.probabilities()[0] > 0.999


def test_reduction_whose_products_underflow():
    """The master is sure of one arm, and the confidence learners that neither is good."""
    sure = {"name": "ftrl", "eta": 2000}
    learner = make("long-term-memory", 2, eta=0.2, master=sure, confidence=sure)
    learner.update(losses=[0, 0.5])
    assert not learner.confidences().any()
    assert learner.probabilities().tolist() == [1, 0]


def test_exp3_s_takes_the_wide_losses_of_corral():
    learner = make("exp3-s", 2, gamma=0.5, share=0.1)
    learner.advance(1e4, 0)
    weights = np.array([0, 1]) + math.e * 0.1
    assert_close(learner.probabilities(), 0.5 * weights / weights.sum() + 0.25)


def regret_by_segment(name, best_arms, length, arms, **parameters):
    losses = 1.0 - np.eye(arms)[np.repeat(best_arms, length)]
    p, _ = play(make(name, arms, horizon=len(losses), **parameters), losses)
    return (p * losses).sum(axis=1).reshape(-1, length).sum(axis=1)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("fixed-share", {"segments": 2}),
        ("fixed-share-second-order", {}),
        ("past-posteriors", {"segments": 2}),
        ("past-posteriors-doubling", {}),
        ("adanormalhedge-tv", {}),
        ("long-term-memory", {"eta": 0.1}),
        ("long-term-memory-adaptive", {}),
        ("exp3-s", {"gamma": 0.2}),
    ],
)
def test_follows_a_switch_sooner_than_hedge(name, parameters):
    assert regret_by_segment(name, [0, 1], 400, 3, **parameters)[1] < 200
    assert regret_by_segment("hedge", [0, 1], 400, 3)[1] > 350


@pytest.mark.parametrize(
    ("name", "parameters", "remembers"),
    [
        ("past-posteriors", {"eta": 0.5}, True),
        ("long-term-memory", {"eta": 0.1}, True),
        ("long-term-memory-adaptive", {"rates": [0.05, 0.1]}, True),
        ("fixed-share", {"eta": 0.5}, False),
    ],
)
def test_a_remembered_arm_is_found_sooner_than_a_new_one(name, parameters, remembers):
    regret = regret_by_segment(name, [0, 1, 0, 1, 0, 2], 300, 200, **parameters)
    assert (regret[4] < 0.8 * regret[5]) == remembers


def test_a_step_that_is_too_hard_for_doubles_goes_to_the_oracle():
    learner = make("omd", 3, eta=1e100)
    p, _ = play(learner, np.array([[0.6, 0.1, 0], [-0.99, 0.74, 0.99], [0, 0, 0]]))
    assert p[-1].tolist() == [1, 0, 0]
