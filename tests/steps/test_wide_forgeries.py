"""Each guard of the proofs for kinks, matrices and balls has a forgery that it refuses."""

import math

import numpy as np
import pytest
from flint import arb, fmpq

from cvxbandits import L1, Ball, Box, Euclidean, Quadratic, Shannon, Step, Tsallis
from cvxbandits.balls import balls, precision, rationals
from cvxbandits.problem.squares import squares
from cvxbandits.proof import gap, rising, ties
from cvxbandits.proof.program import Program
from cvxbandits.proof.straight import Lines, Planes

SPACE = Box(None, None)
EVEN = Step([0, 0], Tsallis(2))  # each arm answers λ with λ, so the minimiser is (½, ½)
ROUND = Step([-2], Euclidean(), Ball())  # the arm answers ν with 2/(1 + ν), so the minimiser is 1
KINK = Step([0.5], Euclidean() + L1(), SPACE)  # its minimiser is 0
SADDLE = Quadratic.unchecked(np.array([[1.0, 2], [2, 1]]))


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


def encloses(step, short, over):
    claims = [rising.Answers(arb(m), *(balls(np.full(step.arms, end)) for end in ends)) for m, *ends in (short, over)]
    return rising.enclose(step, *claims) is not None


def test_true_claims_about_answers_are_accepted():
    assert encloses(EVEN, (0.4, 0.39, 0.41), (0.6, 0.59, 0.61))
    assert encloses(ROUND, (3, 0.49, 0.51), (0.25, 1.59, 1.61))
    assert encloses(KINK, (0, 0.0, 0.0), (0, 0.0, 0.0))


FALSE_CLAIMS = {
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
    "a flat piece": (Step([-1], L1(), SPACE), (0, 0.0, 0.0), (0, 0.0, 0.0)),
}


@pytest.mark.parametrize("name", FALSE_CLAIMS)
def test_a_false_claim_about_answers_is_refused(name):
    assert not encloses(*FALSE_CLAIMS[name])


def test_lines_stay_inside_the_ball_and_have_no_multiplier_on_a_box():
    assert Lines(ROUND).minimiser(fmpq(0)) is None
    assert Lines(KINK).minimiser(fmpq(0)).tolist() == [0]
    assert Lines(KINK).minimiser(fmpq(5)) is None


def planes(losses, domain=None, more=None, matrix=None):
    return Planes(Step.unchecked(np.array(losses, float), matrix or Quadratic(np.eye(2)), domain or SPACE, fixed=more))


def test_planes_accept_only_the_minimiser():
    def accepts(problem, p, multiplier=0.0):
        return problem.is_minimiser(rationals(p), rationals(multiplier))

    assert accepts(planes([-1, 2]), [1, -2])
    assert accepts(planes([-1, 2], Box(0, 0.5)), [0.5, 0])
    assert accepts(planes([-1, 2], more=L1()), [0, -1])
    assert not accepts(planes([-1, 2]), [1, -1])
    assert not accepts(planes([-1, 2]), [0, -2])
    assert not accepts(planes([-1, 2], Box(0, 1)), [1, -2])  # below a floor
    assert not accepts(planes([-1, 2], Box(0, 2)), [0, 0])  # on a floor, and drawn off it
    assert not accepts(planes([-1, 2], Box(0, 2)), [2, 0])  # on a cap, and drawn off it
    assert not accepts(planes([-1, 2], more=L1()), [0, 0])
    assert not accepts(planes([-1, 2], Ball()), [1, -2])
    assert not accepts(planes([0, 0], EVEN.domain), [1, 1], 1.0)
    assert not accepts(planes([0, 0], matrix=SADDLE), [0, 0])
    assert not accepts(planes([0, 0], matrix=Quadratic(np.ones((2, 2)))), [0, 0])


def test_a_distance_on_the_ball_covers_the_minimiser():
    problem = planes([-2, 0], Ball())  # the minimiser is (1, 0), and ν = 1

    def distance(p, multiplier):
        return problem.distance(rationals(p), rationals(multiplier))

    assert distance([1, 0], 1.0) == 0
    assert distance([0.5, 0], 3.0) >= 0.5  # stationary, but not on the sphere
    assert distance([0, 1], 1.0) >= math.sqrt(2)  # on the sphere, but not stationary
    assert distance([1.6, 0], 0.25) is distance([1, 0], 0.0) is distance([-1, 0], -3.0) is None
    assert planes([0, 0], Ball(), matrix=SADDLE).distance(rationals([1, 0]), fmpq(1)) is None


def test_only_a_semidefinite_matrix_is_a_sum_of_squares():
    assert len(squares(rationals(np.ones((3, 3))))) == 1
    assert squares(rationals(np.array([[0.0, 1], [1, 5]]))) is squares(rationals(SADDLE.matrix)) is None


def relaxed(step, shrink):
    program = Program(step)
    program.solve_for(program.free.tolist())
    program.shrink = arb(shrink)
    return program


def by_gap(step, x, shrink):
    witness = gap.Witness(balls(x), balls(np.zeros(len(x))), balls(np.full(len(x), 0.01)))
    return gap.enclose(relaxed(step, shrink), witness).balls


def test_the_gap_on_a_ball():
    assert by_gap(ROUND, [1.0], 1)[0].contains(1)
    assert by_gap(ROUND, [1.6], 0.25) is by_gap(Step([-1.5], Euclidean(), Ball()), [1.5], 0) is None  # outside
    assert by_gap(ROUND, [0.5], 3) is None  # a multiplier although the ball is not active
    assert by_gap(Step([-0.503], Euclidean(), Ball()), [0.5], -2.4e-5) is None  # it would cancel the gap


def test_an_exact_point_must_be_in_the_ball_with_no_multiplier():
    def exact(step, x, shrink):
        return ties.by_exact_point(relaxed(step, shrink), rationals([x]), balls([0.0]))

    assert exact(Step([-0.5], Euclidean(), Ball()), 0.5, 0).tolist() == [0.5]
    assert exact(Step([-1.5], Euclidean(), Ball()), 1.5, 0) is exact(ROUND, 0.5, 3) is None


def test_the_gap_needs_convexity_on_the_whole_domain():
    concave = Quadratic.unchecked(np.array([[-0.125]]))  # beside p ln p, which makes up for it below p = 8
    near, far = (Step.unchecked(np.array([-0.875]), Shannon() + concave, Box(0, cap)) for cap in (2, 100))
    assert by_gap(near, [1.0], 0)[0].contains(1)
    assert by_gap(far, [1.0], 0) is None
