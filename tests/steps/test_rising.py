"""The argument of rising slopes never vouches for a wrong point. Each guard has a forgery that it refuses."""

import numpy as np
import pytest
from conftest import STEPS
from flint import arb

from cvxbandits import L1, Ball, Box, Euclidean, LogBarrier, Step, Tsallis
from cvxbandits.balls import balls, precision
from cvxbandits.oracle.multiplier import steep
from cvxbandits.proof import rising

SPACE = Box(None, None)
EVEN = Step([0, 0], Tsallis(2))  # each arm answers λ with λ, so the minimiser is (½, ½)
ROUND = Step([-2], Euclidean(), Ball())  # the arm answers ν with 2/(1 + ν), so the minimiser is 1
KINK = Step([0.5], Euclidean() + L1(), SPACE)  # its minimiser is 0


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


def ends_of(step, short, over):
    claims = [rising.Answers(arb(m), *(balls(np.full(step.arms, end)) for end in ends)) for m, *ends in (short, over)]
    return rising.enclose(rising.Slopes(step), *claims)


def encloses(step, short, over):
    return ends_of(step, short, over) is not None


def test_true_claims_about_answers_are_accepted():
    assert encloses(EVEN, (0.4, 0.39, 0.41), (0.6, 0.59, 0.61))
    assert encloses(ROUND, (3, 0.49, 0.51), (0.25, 1.59, 1.61))
    assert encloses(KINK, (0, 0.0, 0.0), (0, 0.0, 0.0))


def test_the_ends_hold_an_answer_that_rises_with_the_multiplier():
    (low,), (high,) = ends_of(Step([2], Euclidean(), Ball()), (3, -0.51, -0.49), (0.25, -1.61, -1.59))
    assert low < -1 < high


FALSE_CLAIMS = {
    "only the low ends are short of the total": (EVEN, (0.6, [0.59, 0], 0.61), (0.7, 0.69, 0.71)),
    "only the high ends are over the total": (EVEN, (0.3, 0.29, 0.31), (0.4, 0.39, [0.41, 0.9])),
    "only the high ends are in the ball": (Step([2, 2], Euclidean(), Ball()), (1, -1.01, [-0.99, 0]), (0, -2.1, -1.9)),
    "only the low ends are in the ball": (Step([-2, -2], Euclidean(), Ball()), (1, [0.99, 0], 1.01), (0, 1.9, 2.1)),
    "both multipliers too small": (EVEN, (0.3, 0.29, 0.31), (0.4, 0.39, 0.41)),
    "both multipliers too large": (EVEN, (0.6, 0.59, 0.61), (0.7, 0.69, 0.71)),
    "an answer above its interval": (EVEN, (0.6, 0.39, 0.41), (0.7, 0.69, 0.71)),
    "an answer below its interval": (EVEN, (0.3, 0.29, 0.31), (0.4, 0.59, 0.61)),
    "an interval below the floor": (Step([1], Euclidean(), Box(0, 1)), (0, -1.1, -0.9), (0, -1.1, -0.9)),
    "an interval above the cap": (Step([-2], Euclidean(), Box(0, 1)), (0, 1.9, 2.1), (0, 1.9, 2.1)),
    "an interval that is upside down": (Step([-3], Euclidean(), Box(0, 1)), (0, 2.0, 1.0), (0, 2.0, 1.0)),
    "a multiplier on a box": (Step([0], Euclidean(), SPACE), (1, 0.9, 1.1), (1, 0.9, 1.1)),
    "both answers outside the ball": (ROUND, (0.25, 1.59, 1.61), (0, 1.9, 2.1)),
    "both answers inside the ball": (ROUND, (7, 0.24, 0.26), (3, 0.49, 0.51)),
    "an interval through 0 is not outside": (ROUND, (7, 0.24, 0.26), (3, -5.0, 5.0)),
    "a negative multiplier inside": (Step([-0.25], Euclidean(), Ball()), (-0.5, 0.49, 0.51), (0, 0.24, 0.26)),
    "a negative multiplier outside": (Step([-0.25], Euclidean(), Ball()), (1, 0.12, 0.13), (-0.875, 1.9, 2.1)),
    "a kink that is too weak": (Step([1.5], Euclidean() + L1(), SPACE), (0, 0.0, 0.0), (0, 0.0, 0.0)),
    "a kink away from 0": (Step([-2], Euclidean() + L1(), SPACE), (0, 1.5, 1.5), (0, 1.5, 1.5)),
    "a flat piece to the right": (Step([-1], L1(), SPACE), (0, 0.0, 0.0), (0, 0.0, 0.0)),
    "a flat piece to the left": (Step([1], L1(), SPACE), (0, 0.0, 0.0), (0, 0.0, 0.0)),
}


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_a_false_claim_about_answers_is_refused(name):
    assert not encloses(*FALSE_CLAIMS[name])


@pytest.mark.parametrize("error", [1e-15, 1e-12, 1e-9, 1e-7, 1e-3, 1])
def test_tangents_correct_a_wrong_point_or_reject_it(error):
    rng, accepted = np.random.default_rng(0), 0
    for record in [record for record in STEPS if "clique" not in record["id"] and min(record["expected"]) > 1e-300]:
        step, truth = Step.from_record(record).row(), np.array(record["expected"])
        estimate = steep.estimate_at(step, np.log(truth) + error * rng.standard_normal(step.arms))
        if (ends := rising.enclose(*steep.claims(step, estimate))) is not None:
            low, high = (end.astype(float) for end in ends)
            assert ((low <= truth) & (truth <= high)).all(), record["id"]
            accepted += 1
    assert accepted > 120 if error < 1e-11 else accepted < 20 if error > 1e-6 else accepted


@pytest.mark.parametrize("theta", [1e-9, 1e-6, 0.5])
def test_tangents_hold_the_true_slope_or_give_none(theta):
    slopes = rising.Tangents(Step([0], LogBarrier(), Box()), balls([0.5]))
    slopes.allow(theta)
    for move in (-0.99 * min(theta, 1e-6), 0.99 * min(theta, 1e-6), 1e-5, 0.4, -0.4):
        (slope,), x = slopes.beyond(balls([0.5 * (1 + move)]), 1), arb(0.5 * (1 + move))
        assert slope.contains(-1 / x) if abs(move) < theta and abs(move) < 1e-6 else not slope.is_finite()


def test_tangents_hold_the_true_slope_at_the_very_end_of_their_reach():
    slopes, end = rising.Tangents(Step([0], LogBarrier(), Box()), balls([0.5])), 0.5 * (1 - 2.0**-20)
    slopes.allow(2.0**-20)
    (slope,) = slopes.beyond(balls([end]), -1)
    assert slope.is_finite() and slope.contains(-1 / arb(end))
