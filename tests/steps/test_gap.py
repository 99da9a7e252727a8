"""The general proof never vouches for a wrong point. Each of its guards has a forged witness that only it refuses."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from conftest import STEPS
from flint import arb, fmpq

import cvxbandits as cb
from cvxbandits.balls import balls, is_finite, precision, rational, rounded_ends, upper_ends
from cvxbandits.linear.elimination import solve
from cvxbandits.linear.forms import Forms
from cvxbandits.linear.system import System
from cvxbandits.problem.domains.base import reduced_form
from cvxbandits.problem.whole import WholeProblem
from cvxbandits.proof import gap, pinning, ties
from cvxbandits.proof.program import Program

EVEN = cb.Step([0, 0], cb.Shannon())  # its minimiser is (½, ½), where the slopes are 1 − ln 2
LEVEL = math.log(2) - 1
ROUND = cb.Step([-2], cb.Euclidean(), cb.Ball())  # its minimiser is 1, and p² − 1 ≤ 0 has the multiplier ½
# At p = ½ the logarithm's argument is negative, and the formula for the slope gives ½ + ½ − 1 = 0.
OUTSIDE = cb.Step(
    [0.5], cb.Euclidean() + cb.CustomRegularizer(lambda p: -0.1875 * cp.log(0.0625 - p[0] ** 2)), cb.Box()
)


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


def program_of(given):
    if isinstance(given, cb.Step):
        return Program.of(given.row())
    whole = WholeProblem(given)
    return Program(whole.lifting.region(reduced_form(whole.system(), None)))


def witness(x, reach=1e-3, basis=(), multipliers=(), followers=()):
    exact = [balls(np.array(each, dtype=float)) for each in (x, multipliers, np.broadcast_to(reach, len(x)))]
    return gap.Witness(exact[0], np.array(basis, dtype=int), *exact[1:], np.array(followers, dtype=int))


def by_gap(given, *claim, **more):
    return gap.enclose(program_of(given), witness(*claim, **more)).balls


def holds(enclosure, truth):
    return enclosure is not None and all(map(arb.contains, enclosure, truth))


@pytest.mark.parametrize("error", [1e-13, 1e-9, 1e-4])
def test_it_encloses_the_truth_and_rejects_a_reach_that_does_not(error):
    rng, enclosed = np.random.default_rng(0), 0
    for record in STEPS:
        step, truth = cb.Step.from_record(record), np.array(record["expected"])
        program, (lower, upper) = program_of(step), step.domain.bounds(step.arms)
        point = truth + np.where(truth > (lower + upper) / 2, -1, 1) * truth * error * rng.uniform(0.5, 1, step.arms)
        basis = np.argsort(-np.minimum(point - lower, upper - point))[: program.rows.count]
        multipliers = -program.at(balls(point)).gradient(np.empty(0))[basis].astype(float)
        distance = np.abs(program.completed(balls(point), basis).astype(float) - truth).max()
        assert distance < 1e-15 or by_gap(step, point, distance / 2, basis, multipliers) is None
        if (enclosure := by_gap(step, point, error**0.5, basis, multipliers)) is not None:
            low, high = rounded_ends(enclosure)
            assert ((low <= truth) & (truth <= high)).all(), record["id"]
            enclosed += 1
    assert enclosed > 80


@pytest.mark.parametrize("domain", [cb.Simplex(lower=[0.6, 0]), cb.Simplex(upper=[0.4, 1])], ids=repr)
def test_a_stationary_point_beyond_a_bound_is_refused(domain):
    assert holds(by_gap(EVEN, [0.5, 0.5], 1e-3, [0], [LEVEL]), [0.5, 0.5])
    assert by_gap(cb.Step([0, 0], cb.Shannon(), domain), [0.5, 0.5], 1e-3, [0], [LEVEL]) is None


def test_a_point_off_the_equations_is_moved_onto_them_or_refused():
    slope = -1 - math.log(0.4)  # (0.4, 0.4) is stationary under this multiplier
    assert by_gap(EVEN, [0.4, 0.4], 1e-3, [0], [slope]) is by_gap(EVEN, [0.4, 0.4], 1e-3, [], [slope]) is None
    assert by_gap(EVEN, [0.4, 0.4], 1e-3, [0, 1], [slope]) is None


def test_a_fixed_variable_is_no_basis():
    step = cb.Step([0, 0, 0], cb.Euclidean(), cb.Simplex(upper=[1, 1, 0]))
    assert holds(by_gap(step, [0.5, 0.5, 0], 1e-3, [0], [-0.5]), [0.5, 0.5, 0])
    assert by_gap(step, [0.4, 0.4, 0], 1e-3, [2], [-0.4]) is None
    assert by_gap(step, [0.4, 0.4, 0.2], 1e-3, [0], [-0.4]) is None  # nor may the witness move it


def test_a_stationary_point_outside_an_atoms_domain_is_refused():
    assert by_gap(OUTSIDE, [0.5], multipliers=[0]) is None


def test_an_objective_that_is_infinite_everywhere_is_refused():
    x = cp.Variable(2, bounds=[0, np.array([0, 1])])
    assert by_gap(cp.Problem(cp.Minimize(cp.square(x[1] - 0.5) - cp.log(x[0]))), [0, 0.5]) is None


@pytest.mark.parametrize(
    "barrier",
    [cb.LogBarrier(), cb.CliqueBarrier([[0]]), cb.CustomRegularizer(lambda p: -cp.log(p[0]))],
    ids=["separable", "clique", "custom"],
)
def test_the_least_curvature_in_the_box_counts(barrier):
    step = cb.Step([2], barrier, cb.Box())  # the minimiser is ½, but near 0 the curvature is enormous
    assert holds(by_gap(step, [0.4999], 0.01), [0.5])
    assert by_gap(step, [0.01], 0.0099) is None


@pytest.mark.parametrize("side", [1, -1])
def test_the_curvature_counts_on_both_sides_of_the_witness(side):
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.exp(side * x) - side * x / 100))  # the minimiser is ln 100 away from 0
    assert by_gap(problem, [0], 3) is None


def test_a_slope_of_unknown_sign_counts():
    x = cp.Variable(2)
    level = (cp.huber(x[0] + 10) + cp.huber(x[0] - 10)) / 3  # its slopes cancel, but as balls they hide the other
    problem = cp.Problem(cp.Minimize(level + 2.0**-300 * (x[0] + cp.square(x[1]))), [x[0] == x[1]])
    assert by_gap(problem, [0, 0], 1e-3, [0], [0]) is None  # the minimiser is at −½


@pytest.mark.parametrize("reach", [0, 0.5])
def test_a_limit_on_the_face_of_the_box_is_no_limit(reach):
    assert by_gap(cp.Problem(cp.Minimize(cp.Variable(bounds=[-1, 1]))), [0], reach) is None


def test_the_enclosure_holds_every_point_that_is_no_worse_than_the_witness():
    x = cp.Variable(2)
    assert holds(by_gap(cb.Step([0], cb.Euclidean(), cb.Box(-1, 1)), [1e-4]), [-0.99e-4])
    capped = cp.Problem(cp.Minimize(cp.square(x[0]) - x[1]), [cp.huber(x[1] + 10) <= 21])  # which says x₁ ≤ 1
    assert holds(by_gap(capped, [1e-4, 1], multipliers=[0.5]), [0, 1 - 0.9e-8])


def test_a_variable_that_the_witness_presses_on_a_bound_may_leave_it():
    x = cp.Variable(2, nonneg=True)
    problem = cp.Problem(cp.Minimize(cp.square(x[0] - 0.9999)), [cp.sum(x) == 1])
    assert holds(by_gap(problem, [1, 0], 0.01, [0], [1e-3]), [0.9999, 1 - 0.9999])


def test_nothing_is_claimed_of_a_variable_without_a_reach():
    step = cb.Step([0, 0], cb.Euclidean(), cb.Polytope([[1, 1]], [1], [[1, 0]], [0.75]))
    assert holds(by_gap(step, [0.5001, 0.4999, 0.2499], [0.01, 0.01, np.inf], [0, 2], [-0.5, 0]), [0.5, 0.5, 0.25])


def test_an_inequality_with_room_counts_against_its_multiplier():
    step = cb.Step([0, 0], cb.Euclidean(), cb.Polytope([[1, 1]], [1], [[1, 0]], [0.6]))
    assert holds(by_gap(step, [0.5, 0.5, 0.1], [1e-3, 1e-3, np.inf], [0, 2], [-0.5, 0]), [0.5, 0.5])
    assert by_gap(step, [0.4, 0.6, 0.2], [1e-3, 1e-3, np.inf], [0, 2], [-0.6, 0.2]) is None
    assert by_gap(step, [0.6, 0.4, 0], [1e-3, 1e-3, np.inf], [0, 1], [-0.4, -0.2]) is None  # it pulls on the bound


def test_the_equations_may_not_carry_a_variable_out_of_the_box():
    step = cb.Step([0, 0], cb.Euclidean(), cb.Polytope([[1, 1]], [1], [[1000, 0]], [600]))
    assert holds(by_gap(step, [0.5001, 0.4999, 99.9], [0.01, 0.01, 10], [0, 2], [-0.5, 0]), [0.5, 0.5, 100])
    assert by_gap(step, [0.5001, 0.4999, 99.9], 0.01, [0, 2], [-0.5, 0]) is None


def test_a_minimiser_that_is_not_unique_is_refused():
    step = cb.Step([0, 0], cb.CliqueBarrier([[0, 1]]))
    assert by_gap(step, [0.5, 0.5], 1e-3, [0], [1]) is by_gap(step, [0.5, 0.5], np.inf, [0], [1]) is None


def test_a_row_with_an_unlimited_slack_limits_nothing():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.square(x[0])), [x[0] + x[1] <= 1])  # x₁ is anything up to 1
    assert by_gap(problem, [0, 0.5, 0.5], [1e-3, 1e-3, np.inf], [2], [0]) is None


def test_floors_limit_the_variables_of_a_row_only_if_all_have_one_sign():
    x = cp.Variable(3, nonneg=True)

    def tied(row):
        return by_gap(cp.Problem(cp.Minimize(x[0]), [row @ x == 0]), [0, 0, 0], 1e-3, [1], [0])

    assert holds(tied(np.array([-1, 1, 1])), [0, 0, 0])
    assert tied(np.array([-1, 1, -1])) is None  # x₁ = x₂ can be anything
    wide = cp.Problem(cp.Minimize(x[0]), [x[1] + x[2] == x[0] + 1])
    assert by_gap(wide, [0, 0.5, 0.5], 1e-3, [1], [0]) is None


def test_floors_leave_a_variable_all_that_the_others_can_give_up():
    x = cp.Variable(3, nonneg=True)
    small = cp.Problem(cp.Minimize(x[0]), [(x[1] + x[2]) / 1000 == x[0]])
    assert holds(by_gap(small, [1e-9, 1e-6, 0], 1e-3, [1], [0]), [0, 0, 0])
    shared = cp.Problem(cp.Minimize(cp.square(x[0] - 0.9999)), [cp.sum(x) == 1])
    assert holds(by_gap(shared, [1, 0, 0], 0.01, [0], [0]), [0.9999, 1 - 0.9999, 0])


def test_a_curved_constraint():
    assert holds(by_gap(ROUND, [1], 0.01, multipliers=[0.5]), [1])
    assert by_gap(ROUND, [1.6], 0.01, multipliers=[0.125]) is None  # stationary, but outside
    assert by_gap(ROUND, [0.5], 0.01, multipliers=[1.5]) is None  # a multiplier although it does not bind
    assert by_gap(cb.Step([-0.503], cb.Euclidean(), cb.Ball()), [0.5], 0.01, multipliers=[-1.2e-5]) is None


def test_a_curved_constraint_limits_along_its_normal_only_as_far_as_the_gap_allows():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(x[1]), [cp.square(x[0]) <= x[1]])  # x₁ has no curvature and no bound
    assert holds(by_gap(problem, [1e-5, 2e-10], 0.01, multipliers=[1]), [0, 0])
    assert holds(by_gap(problem, [0, 1e-6], 0.01, multipliers=[1]), [0, 0])
    assert by_gap(problem, [0, 0.5], 0.01, multipliers=[1]) is None


def test_a_band_from_curvature_is_as_wide_as_the_gap_allows():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.square(x[0] + x[1]) + cp.square(x[0] - x[1]) / 1024))
    assert holds(by_gap(problem, [1e-4, -1e-4], 0.01), [0, 0])
    assert by_gap(problem, [0.02, -0.02], 0.01) is None
    even = cp.Problem(cp.Minimize(cp.square(x[0] + x[1]) + cp.square(x[0] - x[1])))
    assert by_gap(even, [0.02, 0], 0.01) is None


def test_exact_numbers_among_balls_are_read_as_numbers():
    """The direction of a square holds fractions. Read as balls, they were finite or not by chance."""
    numbers = np.array([fmpq(-3, 4), -2, -0.5, arb(-5)], dtype=object)
    assert is_finite(numbers).all()
    assert upper_ends(numbers).tolist() == [-0.75, -2, -0.5, -5]


def test_convexity_must_hold_on_the_whole_domain():
    concave = cb.Quadratic.unchecked(np.array([[-0.125]]))  # beside p ln p, which makes up for it below p = 8
    near, far = (cb.Step.unchecked(np.array([-0.875]), cb.Shannon() + concave, cb.Box(0, cap)) for cap in (2, 100))
    assert holds(by_gap(near, [1.0], 0.01), [1])
    assert by_gap(far, [1.0], 0.01) is None


@pytest.mark.parametrize("size", [3, 40], ids=["sparse", "dense"])
def test_elimination_holds_every_solution_and_leaves_out_what_is_not_determined(size):
    rng = np.random.default_rng(size)
    matrix, x = rng.integers(1, 9, (size + 2, size)) * 1.0, rng.integers(-9, 9, size) * 1.0

    def solved(rows):
        forms = Forms.from_table(np.c_[rows, np.zeros(len(rows))]).map(balls)
        return solve(forms, np.array([arb(value + 1, 1) for value in rows @ x]))

    assert all(solved(matrix)[j].contains(x[j]) for j in range(size))
    assert solved(matrix[: size - 1]) == solved(np.tile(matrix[: size - 1], (2, 1))) == {}


def pinned(given, enclosure, *claim, **more):
    wide = np.array([arb(x, radius) for x, radius in enclosure])
    return pinning.pinned(program_of(given), witness([x for x, _ in enclosure], 1, *claim, **more), wide)[0].tolist()


def test_a_variable_is_pinned_only_if_it_could_have_moved():
    corner = [(1, 1e-9), (0, 1e-9)]
    assert pinned(cb.Step([0, 5], cb.Euclidean()), corner, [0], [0]) == [False, True]
    assert not any(
        pinned(cb.Step([0, 5], cb.Euclidean(), cb.Simplex(upper=1)), corner, [0], [0])
    )  # arm 0 may be capped
    assert not any(pinned(cb.Step([0, 1], cb.Euclidean()), corner, [0], [0]))  # the slopes are equal at the corner


def test_a_variable_is_pinned_only_if_the_curved_constraints_can_follow():
    x = cp.Variable(2, nonneg=True)
    near = [(1, 1e-9), (0, 1e-9)]

    def under(limit, **claim):
        return pinned(cp.Problem(cp.Minimize(x[1] - x[0]), [cp.square(x[0]) <= limit]), near, **claim)

    assert under(1, multipliers=[0.5], followers=[0]) == [False, True]
    assert not any(under(1, multipliers=[0]))  # the constraint may bind
    assert not any(under(1 + 2 * x[1], multipliers=[0.5], followers=[0]))  # a larger x₁ pays for itself


def test_a_variable_is_pinned_only_if_those_that_follow_it_are_off_their_bounds():
    x, near = cp.Variable(2, nonneg=True), [(1, 1e-9), (0, 1e-9)]
    assert not any(pinned(cb.Step([0, 5], cb.Euclidean()), near, [1], [0]))
    # In both problems x₁ is about 1e-10.
    capped = cp.Problem(cp.Minimize(-2 * x[0] - x[1]), [cp.square(x[0]) + 2 * x[1] <= 1 + 2e-10, x[0] <= 1])
    assert not any(pinned(capped, near, multipliers=[1], followers=[0]))
    tight = cp.Problem(cp.Minimize(1e12 * cp.square(x[0] - 1 - 1e-10) + x[1]), [x[0] - x[1] <= 1])
    assert not any(pinned(tight, [*near, (0.5, np.inf)], [2], [0]))  # the witness's own slack does not count


def test_a_variable_is_pinned_only_if_it_is_pressed_all_over_the_enclosure():
    step = cb.Step([0, 0.9998], cb.Euclidean())  # its minimiser is (0.9999, 0.0001)
    assert not any(pinned(step, [(0.9995, 1e-3), (0.0005, 1e-3)], [0], [0]))


def test_nothing_is_pinned_if_an_unlimited_variable_would_rather_move():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.abs(x) + cp.square(x - 1)))  # the variables are x, |x| and two slacks
    assert pinned(problem, [(0.5, 1e-9), (0.5, 1e-9), (0, 1e-9), (1, 1e-9)], [1, 3], [0, 0])[2]
    assert not any(pinned(problem, [(0.5, 1e-9), (0.75, np.inf), (0.25, np.inf), (1.25, np.inf)], [2, 3], [0, 0]))


def by_exact_point(given, guess, basis=(), pushes=None, near=None):
    exact = [None if each is None else rational(each) for each in guess]
    enclosure = np.array([arb(float(x), 1e-9) for x in near or guess])
    forces = balls(np.array(pushes or [0.0] * len(guess), dtype=float))
    p = ties.by_exact_point(program_of(given), np.array(basis, dtype=int), enclosure, exact, forces)
    return [None if np.isnan(x) else x for x in p.tolist()]


def test_an_exact_point_must_be_exactly_stationary():
    assert by_exact_point(EVEN, [0.5, 0.5], [0]) == [0.5, 0.5]
    assert by_exact_point(EVEN, [0.5, Fraction(1, 2) + Fraction(1, 2**300)], [0]) == [None, None]  # no ball can tell


def test_an_exact_point_must_be_feasible_and_have_a_gradient():
    assert by_exact_point(cb.Step([0, 0], cb.Shannon(), cb.Simplex(lower=[0.6, 0])), [0.5, 0.5], [0]) == [None, None]
    assert by_exact_point(cb.Step([0, 0], cb.Shannon(), cb.Simplex(upper=[0.4, 1])), [0.5, 0.5], [0]) == [None, None]
    assert by_exact_point(OUTSIDE, [0.5]) == by_exact_point(cb.Step([-1.5], cb.Euclidean(), cb.Ball()), [1.5]) == [None]
    # As symbols, ln 0 − ln 0 cancels. But the objective falls along p₀ = p₁.
    relative = cb.Step([-1, 0], cb.CustomRegularizer(lambda p: cp.rel_entr(p[0], p[1])), cb.Box())
    assert by_exact_point(relative, [0, 0]) == [None, None]


def test_a_bound_may_push_only_a_variable_that_is_on_it_and_only_inwards():
    step = cb.Step([0, 0], cb.Euclidean())
    assert by_exact_point(step, [0.75, 0.25], [0], pushes=[0.5, 0]) == [None, None]
    assert by_exact_point(step, [0, 1], [0], pushes=[-1, 0]) == [None, None]
    assert by_exact_point(cb.Step([0, 0], cb.Euclidean(), cb.Box(-1, 1)), [1, 0]) == [None, None]


def test_a_basic_variable_without_a_guess_must_be_off_its_bounds_and_feel_no_push():
    x = cp.Variable(3)
    objective = cp.Minimize(cp.square(x[1] - 1) + cp.exp(x[2]) - 2 * x[2])

    def guessed(total, guess, **claim):
        problem = cp.Problem(objective, [cp.sum(x) == total, x[0] >= 0])
        return by_exact_point(problem, [None, guess, None], [0], near=[0, guess, math.log(2)], **claim)

    assert guessed(5, 1) == [None, 1, None]
    assert guessed(1, 1) == guessed(5, 0.5, pushes=[1, 0, 0]) == [None] * 3


def test_a_guess_at_some_variables_must_hold_whatever_the_others_are():
    x = cp.Variable(2)
    apart, tied = (
        cp.Problem(cp.Minimize(cp.square(x[0] - 1 - k * x[1]) + cp.exp(x[1]) - 2 * x[1])) for k in (0, 1e-30)
    )
    assert by_exact_point(apart, [1, None], near=[1, math.log(2)]) == [1, None]
    assert by_exact_point(tied, [1, None], near=[1, math.log(2)]) == [None, None]


def test_an_equation_decides_a_tie_only_if_the_others_can_move_it_one_way():
    below, above = 0.7, math.nextafter(0.7, 1)  # 1 − 0.3 is halfway between them

    def decided(cap, on_cap=True, ends=(below, above)):
        program = program_of(cb.Step([1, -9, 1e6], cb.Shannon(), cb.Simplex(upper=[1, cap, 1])))
        enclosure, known = np.array([arb(0.7, 1e-15), arb(cap, 1e-15), arb(0, 1e-40)]), np.array([False, on_cap, False])
        return ties.by_equations(program, np.array([0]), enclosure, known, *(np.array([end, cap, 0]) for end in ends))

    assert decided(0.3).tolist() == [below, 0.3, 0]
    assert decided(0.3, on_cap=False) is None  # arm 1 may have left its cap
    assert decided(math.nextafter(0.3, 0)) is None  # the equation does not put arm 0 halfway
    assert decided(0.3, ends=(math.nextafter(below, 0), math.nextafter(above, 1))) is None


@pytest.mark.parametrize(("sign", "expected"), [(1, 1 - 2.0**-53), (-1, 1)])
def test_the_sign_of_its_coefficient_tells_which_way_a_variable_moves_a_tie(sign, expected):
    x = cp.Variable(3, nonneg=True)
    program = program_of(cp.Problem(cp.Minimize(x[0]), [x[0] + x[1] + sign * x[2] == 1, x[1] <= 2.0**-54]))
    enclosure = np.array([arb(1, 1e-15), arb(2.0**-54), arb(0, 1e-40)])
    known, ends = np.array([False, True, False]), [np.array([end, 2.0**-54, 0]) for end in (1 - 2.0**-53, 1)]
    assert ties.by_equations(program, np.array([0]), enclosure, known, *ends)[0] == expected
    assert ties.by_equations(program, np.array([2]), enclosure, known, *ends) is None  # no equation is solved for x₀


def shared_tie(losses=(0, 0, -9), regularizer=None, lower=0, upper=(1, 1, 0.3), **previous):
    """Arms 0 and 1 share 1 − 0.3, half of which is halfway between two doubles."""
    step = cb.Step(losses, regularizer or cb.Shannon(), cb.Simplex(lower=lower, upper=upper), **previous)
    enclosure = np.array([arb(0.35, 1e-15), arb(0.35, 1e-15), arb(0.3)])
    ends = (np.array([end, end, 0.3]) for end in (0.35, math.nextafter(0.35, 1)))
    return ties.by_equations(program_of(step), np.array([0]), enclosure, np.array([False, False, True]), *ends)


def test_arms_with_the_same_data_share_a_tie():
    assert shared_tie().tolist() == [float((1 - Fraction(0.3)) / 2)] * 2 + [0.3]


@pytest.mark.parametrize(
    "difference",
    [
        {"losses": [0, 1e-30, -9]},
        {"previous": [0.25, math.nextafter(0.25, 1), 0.5]},
        {"log_previous": [0, -1e-30, 0]},
        {"lower": [0, 0.35, 0]},
        {"upper": [1, math.nextafter(0.35, 1), 0.3]},
        {"regularizer": cb.Shannon() + cb.Euclidean([0, 1e-30, 0])},
        {"regularizer": cb.Shannon() + 1e-30 * cb.CliqueBarrier([[0, 2], [1]])},
    ],
    ids=["losses", "previous", "log_previous", "floors", "caps", "weights", "cliques"],
)
def test_arms_that_differ_at_all_share_no_tie(difference):
    assert shared_tie(**difference) is None


def test_only_a_sum_of_kept_rows_that_leaves_no_room_holds_variables():
    def held(table, weights, left_out=()):
        forms = Forms.from_table(np.array(table, dtype=float)).map(np.frompyfunc(rational, 1, 1))
        system = System(forms, np.full(len(table), True), np.zeros(2), np.full(2, np.inf), ["a", "b"], "")
        for row in left_out:
            system.leave_out(row)
        return system.hold({row: fmpq(weight) for row, weight in weights.items()})

    assert held([[1, 1, 0]], {0: 1})
    assert not held([[1, 1, 1e-300]], {0: 1})
    assert not held([[1, -1e-300, 0]], {0: 1})
    assert not held([[-1, -1, 0]], {0: -1})  # an inequality cannot be turned round
    assert not held([[-1, -1, 0]], {0: -1}, left_out=[0])  # nor once its slack is gone
