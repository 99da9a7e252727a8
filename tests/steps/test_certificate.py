"""The certificates never vouch for a wrong point. Each guard has a forged witness that only it refuses."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from conftest import STEPS
from flint import arb, fmpq
from hypothesis import given
from hypothesis import strategies as st

import cvxbandits as cb
from cvxbandits.balls import balls, precision, rationals, rounded_ends
from cvxbandits.proof import gap, ties
from cvxbandits.proof.bracket import Tangents
from cvxbandits.proof.program import Program
from cvxbandits.proof.straight import Lines
from cvxbandits.proof.symbolic import Symbolic
from cvxbandits.solvers import multiplier

SEPARABLE = [record for record in STEPS if "clique" not in record["id"] and min(record["expected"]) > 1e-300]
EVEN = cb.Step([0, 0], cb.Shannon())  # its minimiser is (½, ½)


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


def by_bracket(step, x, theta, below, above, underflowed=(False, False)):
    """The multipliers are measured from the slope of arm 0."""
    return Tangents(step, balls(x), np.array(underflowed), 0).enclose(theta, arb(below), arb(above))


def solved_for(step, basis=None):
    program = Program(step.row())
    program.solve_for(basis or program.free.tolist())
    return program


def by_gap(step, x, reach, basis=None):
    reach = balls(np.broadcast_to(reach, len(x)))
    return gap.enclose(solved_for(step, basis), gap.Witness(balls(x), balls(np.zeros(len(x))), reach)).balls


def holds(enclosure, truth):
    return enclosure is not None and all(map(arb.contains, enclosure, truth))


@pytest.mark.parametrize("error", [1e-15, 1e-12, 1e-9, 1e-7, 1e-3, 1])
def test_the_bracket_corrects_a_wrong_point_or_rejects_it(error):
    rng, accepted = np.random.default_rng(0), 0
    for record in SEPARABLE:
        step, truth = cb.Step.from_record(record).row(), np.array(record["expected"])
        estimate = multiplier.estimate_at(step, np.log(truth) + error * rng.standard_normal(step.arms))
        tangents, *claim = multiplier.bracket(step, estimate)
        if (enclosure := tangents.enclose(*claim)) is not None:
            low, high = rounded_ends(enclosure)
            assert ((low <= truth) & (truth <= high)).all(), record["id"]
            accepted += 1
    assert accepted > 120 if error < 1e-11 else accepted < 20 if error > 1e-6 else accepted


@pytest.mark.parametrize(("below", "above"), [(1e-10, 2e-10), (-2e-10, -1e-10)], ids=["too high", "too low"])
def test_the_bracket_refuses_multipliers_that_miss_the_total(below, above):
    assert holds(by_bracket(EVEN, [0.5, 0.5], 1e-8, -1e-10, 1e-10), [0.5, 0.5])
    assert by_bracket(EVEN, [0.5, 0.5], 1e-8, below, above) is None


def test_the_bracket_refuses_to_follow_the_tangents_beyond_their_neighbourhood():
    crossing = 0.4 * math.log(0.4 / 0.6)  # where the tangents at (0.6, 0.4) add up to 1
    assert by_bracket(EVEN, [0.6, 0.4], 1e-9, crossing - 1e-6, crossing + 1e-6) is None


def test_the_bracket_refuses_a_neighbourhood_that_could_hide_a_bound():
    floored = cb.Step([0, 0], cb.Shannon(), cb.Simplex(lower=[0.50001, 0]))
    assert by_bracket(floored, [0.5001, 0.4999], 1e-3, -2.01e-4, -1.99e-4) is None


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_the_bracket_stops_at_a_bound_that_only_just_binds(side):
    bound = 0.5 + 2.0**-30 * (1 if side == "lower" else -1)
    step = cb.Step([0, 0], cb.Shannon(), cb.Simplex(**{side: [bound, int(side == "upper")]}))
    slope = 2 * (0.5 - bound)
    assert holds(by_bracket(step, [0.5, 0.5], 1e-7, slope - 1e-12, slope + 1e-12), [bound, 1 - bound])


def test_the_bracket_refuses_a_false_underflow():
    def claimed(loss, floor=0):
        step = cb.Step([0, loss], cb.Shannon(), cb.Simplex(lower=[0, floor]))
        return by_bracket(step, [arb(1), arb(-780).exp().mid()], 1e-9, -1e-20, 1e-20, (False, True))

    assert holds(claimed(1000), [1, arb(-1000).exp()])
    assert claimed(500) is None
    assert claimed(1000, floor=1e-100) is None


def test_the_bracket_counts_what_an_underflowed_arm_may_hold():
    step = cb.Step([0, 50], cb.Shannon())  # arm 1 has 2e-22, so arm 0 is not within 1e-30 of 1
    assert by_bracket(step, [1, 1e-21], 1e-9, -1e-30, 1e-30, (False, True)) is None


def test_straight_slopes_need_the_exact_multiplier():
    lines = Lines(cb.Step([0, 0], cb.Euclidean()))
    assert lines.minimiser(fmpq(1, 2)).tolist() == [fmpq(1, 2)] * 2
    assert lines.minimiser(fmpq(1, 2) + fmpq(1, 2**300)) is None


@pytest.mark.parametrize("error", [1e-13, 1e-9, 1e-4])
def test_the_gap_encloses_the_truth_and_rejects_a_reach_that_does_not(error):
    rng, enclosed = np.random.default_rng(0), 0
    for record in STEPS:
        step, truth = cb.Step.from_record(record), np.array(record["expected"])
        lower, upper = step.domain.bounds(step.arms)
        point = truth + np.where(truth > (lower + upper) / 2, -1, 1) * truth * error * rng.uniform(0.5, 1, step.arms)
        basis = np.argsort(-np.minimum(point - lower, upper - point)).tolist()
        distance = np.abs(solved_for(step, basis).completed(balls(point)).astype(float) - truth).max()
        assert distance < 1e-15 or by_gap(step, point, distance / 2, basis) is None
        if (enclosure := by_gap(step, point, error**0.5, basis)) is not None:
            low, high = rounded_ends(enclosure)
            assert ((low <= truth) & (truth <= high)).all(), record["id"]
            enclosed += 1
    assert enclosed > 80


@pytest.mark.parametrize("domain", [cb.Simplex(lower=[0.6, 0]), cb.Simplex(upper=[0.4, 1])], ids=repr)
def test_the_gap_refuses_a_stationary_point_beyond_a_bound(domain):
    assert holds(by_gap(EVEN, [0.5, 0.5], 1e-3), [0.5, 0.5])
    assert by_gap(cb.Step([0, 0], cb.Shannon(), domain), [0.5, 0.5], 1e-3) is None


# At p = ½ the logarithm's argument is negative, and the formula for the slope gives ½ + ½ − 1 = 0.
OUTSIDE = cb.Step(
    [0.5], cb.Euclidean() + cb.CustomRegularizer(lambda p: -0.1875 * cp.log(0.0625 - p[0] ** 2)), cb.Box()
)


def test_the_gap_refuses_a_stationary_point_outside_a_curved_domain():
    assert by_gap(OUTSIDE, [0.5], 1e-3) is None


@pytest.mark.parametrize(
    "barrier",
    [cb.LogBarrier(), cb.CliqueBarrier([[0]]), cb.CustomRegularizer(lambda p: -cp.log(p[0]))],
    ids=["separable", "clique", "custom"],
)
def test_the_gap_takes_the_least_curvature_in_the_box(barrier):
    step = cb.Step([2], barrier, cb.Box())  # the minimiser is ½, but near 0 the curvature is enormous
    assert holds(by_gap(step, [0.4999], 0.01), [0.5])
    assert by_gap(step, [0.01], 0.0099) is None


def test_the_gap_refuses_when_the_equations_carry_a_variable_out_of_the_box():
    step = cb.Step([0, 0], cb.Euclidean(), cb.Polytope([[1, 1]], [1], [[1000, 0]], [600]))
    assert holds(by_gap(step, [0.5001, 0.4999, 99.9], [0.01, 0.01, 10], [0, 2, 1]), [0.5, 0.5, 100])
    assert by_gap(step, [0.5001, 0.4999, 99.9], 0.01, [0, 2, 1]) is None


def test_the_gap_refuses_a_minimiser_that_is_not_unique():
    assert by_gap(cb.Step([0, 0], cb.CliqueBarrier([[0, 1]])), [0.5, 0.5], 1e-3) is None


def test_elimination_carries_each_limit_along_and_leaves_out_what_it_cannot_limit():
    def limits(*bands):
        return gap._through([gap._Band(dict(enumerate(balls(v))), arb(width)) for v, width in bands], {}, [0, 1])

    assert limits(([1, 1], 1), ([1, -1], 3))[1] >= 2  # d = (−1, 2) meets both
    assert limits(([1, 1], 1)) == {}


def by_exact_point(step, guess):
    return ties.by_exact_point(solved_for(step), rationals(guess), balls(np.zeros(len(guess))))


def test_an_exact_point_must_be_exactly_stationary():
    assert by_exact_point(EVEN, [0.5, 0.5]).tolist() == [0.5, 0.5]
    assert by_exact_point(EVEN, [0.5, Fraction(1, 2) + Fraction(1, 2**300)]) is None  # no ball can tell


def test_an_exact_point_must_be_feasible_and_have_a_gradient():
    assert by_exact_point(cb.Step([0, 0], cb.Shannon(), cb.Simplex(lower=[0.6, 0])), [0.5, 0.5]) is None
    assert by_exact_point(OUTSIDE, [0.5]) is None
    # As symbols, ln 0 − ln 0 cancels. But the objective falls along p₀ = p₁.
    assert (
        by_exact_point(cb.Step([-1, 0], cb.CustomRegularizer(lambda p: cp.rel_entr(p[0], p[1])), cb.Box()), [0, 0])
        is None
    )


def test_an_equation_decides_a_tie_only_if_the_others_can_move_it_one_way():
    below, above = 0.7, math.nextafter(0.7, 1)  # 1 − 0.3 is halfway between them

    def decided(cap, radius, ends=(below, above), loss=-9):
        program = solved_for(cb.Step([1, loss, 1e6], cb.Shannon(), cb.Simplex(upper=[1, cap, 1])))
        enclosure = np.array([arb(0.7, 1e-15), arb(cap, radius), arb(0, 1e-40)])
        return ties.by_equations(program, enclosure, *(np.array([end, cap, 0]) for end in ends))

    assert decided(0.3, 1e-15).tolist() == [below, 0.3, 0]
    assert decided(0.3, 1e-9, loss=1 + math.log(7 / 3)) is None  # arm 1 may have left its cap
    assert decided(math.nextafter(0.3, 0), 1e-15) is None  # the equation does not put arm 0 halfway
    assert decided(0.3, 1e-15, (math.nextafter(below, 0), math.nextafter(above, 1))) is None


def test_a_variable_is_pinned_only_if_it_could_have_moved():
    def pinned(step, *enclosure):
        return ties._pinned(solved_for(step), np.array([arb(x, 1e-9) for x in enclosure]))[1]

    plain = cb.Step([0, 5], cb.Euclidean())
    assert pinned(plain, 1, 0)
    assert not pinned(cb.Step([0, 5], cb.Euclidean(), cb.Simplex(upper=1)), 1, 0)  # arm 0 may be on its cap
    edge = cb.CustomRegularizer(lambda p: 1e-9 * cp.inv_pos(0.2 - p[0] ** 2))
    assert not pinned(cb.Step([0, 5], cb.Euclidean() + edge, cb.Box(0, 2)), 0.5, 0)  # or the domain may end there


@pytest.mark.parametrize(
    "term",
    [
        cb.Shannon() + cb.Tsallis(0.3) + cb.Euclidean(),
        cb.CliqueBarrier([[0, 2], [1]]),
        cb.TsallisShannon([[0, 2], [1]], 1.2),
        cb.CustomRegularizer(lambda p: cp.sum(cp.exp(9 * p))),
        cb.CustomRegularizer(lambda p: cp.sum((p - 0.4) ** 4)),
        cb.CustomRegularizer(lambda p: cp.sum(p**1.5 + cp.inv_pos(p) - cp.entr(p))),
        cb.CustomRegularizer(lambda p: cp.sum(cp.rel_entr(p, 0.3))),
        cb.CustomRegularizer(lambda p: cp.log_sum_exp(3 * p)),
        cb.CustomRegularizer(lambda p: cp.exp(cp.sum_squares(p))),
        cb.CustomRegularizer(lambda p: cp.sum(cp.power(cp.exp(p) - 1.5, 1.5)) + cp.sum_squares(p)),
    ],
)
@given(st.integers(0, 10**6))
def test_a_floor_is_below_the_hessian_throughout_its_box(term, seed):
    rng, term = np.random.default_rng(seed), term.for_arms(3)
    lower, p, upper = np.sort(rng.uniform(0.05, 1, (3, 3)), axis=0)
    diagonal, outers = term.hessian_floor(balls(lower), balls(upper))
    floor = np.diag(diagonal.astype(float))
    for size, arms, entries in outers:
        if all(entry.is_exact() for entry in entries):
            floor[np.ix_(arms, arms)] += max(float(size.lower()), 0) * np.outer(*[list(map(float, entries))] * 2)
    hessian = term.hessian(p).dense()
    if np.isnan(hessian).any():  # beyond the edge of a curved domain, only the squares' curvature can be counted on
        hessian = np.where(np.isnan(hessian), 2 * np.eye(3), hessian)
    assert np.linalg.eigvalsh(hessian - floor).min() >= -1e-9 * abs(hessian).max()


@given(st.integers(-(2**60), 2**60), st.integers(-1140, 900))
def test_python_flint_rounds_a_ball_to_the_nearest_double(mantissa, exponent):
    with precision(128):
        assert float(arb(mantissa) * arb(2) ** exponent) == float(mantissa * Fraction(2) ** exponent)


@given(st.integers(2, 300), st.floats(0, 12), st.integers(0, 10**6))
def test_the_floor_on_the_tsallis_shannon_hessian_holds_at_the_smallest_alpha(size, spread, seed):
    rng = np.random.default_rng(seed)
    p = np.exp(-spread * (np.arange(size) > 0) * rng.uniform(0.9, 1, size)) * rng.uniform(0.01, 1)
    term = cb.TsallisShannon([list(range(size))], 1 + math.log(size) ** 2 / 4)
    scale = term.hessian_floor(p, p).diagonal ** -0.5
    assert np.linalg.eigvalsh(term.hessian(p).dense() * np.outer(scale, scale)).min() >= 1


@pytest.mark.parametrize(
    "term",
    [
        cb.Shannon(2),
        cb.Tsallis(0.3),
        cb.Tsallis(),
        cb.LogBarrier([1, 2, 3, 4]),
        cb.Euclidean(),
        cb.CliqueBarrier([[0, 3, 2], [1]]),
        cb.TsallisShannon([[0, 3, 2], [1]], 2),
    ],
    ids=repr,
)
def test_derivatives_agree_with_differences(term):
    p, h = np.array([0.1, 0.2, 0.3, 0.4]), 1e-6 * np.eye(4)
    assert term.gradient(p) == pytest.approx([(term.value(p + d) - term.value(p - d)) / 2e-6 for d in h], rel=1e-7)
    differences = np.array([(term.gradient(p + d) - term.gradient(p - d)) / 2e-6 for d in h])
    assert term.hessian(p).dense() == pytest.approx(differences, rel=1e-6, abs=1e-8)


def test_exact_numbers_see_identities_and_nothing_else():
    assert Symbolic(0.75).log() - Symbolic(0.25).log() == Symbolic(6).log() - Symbolic(2).log()
    assert Symbolic(0.75).log() != Symbolic(math.nextafter(0.75, 1)).log()
    assert Symbolic(0.1) + 0.2 != 0.1 + 0.2
    assert Symbolic(2).sqrt() != math.sqrt(2)
