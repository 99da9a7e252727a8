"""The dual certificates never vouch for a wrong point. Each guard has a forged witness that only it refuses."""

import math

import cvxpy as cp
import numpy as np
import pytest
from flint import arb, fmpq

import cvxbandits as cb
from cvxbandits.balls import balls, precision, rationals
from cvxbandits.problem.region import region_of
from cvxbandits.proof import dual
from cvxbandits.proof.equations import Equations, equations_of
from cvxbandits.proof.parabolas import Parabolas

SQUARE = cb.Euclidean()
HALVES = cb.Step([0, 0], SQUARE)  # its minimiser is (½, ½), with the multiplier ½


@pytest.fixture(autouse=True)
def _in_balls():
    with precision(128), np.errstate(all="ignore"):
        yield


def equations(step, table=None):
    form = region_of(step).form
    return equations_of(form) if table is None else Equations(form, rationals(np.array(table, dtype=float)))


def enclosed(step, x, y, side=None, reach=1e-9, table=None):
    side = np.array(side or [0] * len(x))
    reach = np.array(reach) if np.ndim(reach) else np.where(side == 0, reach, 0.0)
    witness = dual.Witness(side, balls(np.array(x, dtype=float)), balls(reach))
    return dual.Answers(step, equations(step, table), witness).enclose(balls(np.array(y, dtype=float)))


def holds(enclosure, truth):
    return enclosure is not None and all(map(arb.contains, enclosure, truth))


def capped(cap):
    """The simplex with p₀ ≤ cap. Its rows are the sum and then the cap, and its variables p₀, p₁ and the slack."""
    return cb.Step([0, 0], SQUARE, cb.Polytope([[1, 1]], [1], [[1, 0]], [cap]))


def test_a_near_witness_is_corrected():
    assert holds(enclosed(HALVES, [0.5 + 1e-12, 0.5], [0.5 + 1e-12]), [0.5, 0.5])


@pytest.mark.parametrize("domain", [cb.Simplex(lower=[0.6, 0]), cb.Simplex(upper=[0.4, 1])], ids=repr)
def test_a_stationary_point_beyond_a_bound_is_refused(domain):
    assert enclosed(cb.Step([0, 0], SQUARE, domain), [0.5, 0.5], [0.5]) is None


def test_tangents_are_not_followed_beyond_their_reach():
    assert enclosed(cb.Step([-1], cb.Shannon(), cb.Box(0, 9)), [2], []) is None


def test_the_curvature_is_taken_over_the_whole_reach():
    assert holds(enclosed(cb.Step([-1], cb.Shannon(), cb.Box(0, 9)), [1.01], [], reach=0.05), [1])


@pytest.mark.parametrize("side", [1, -1])
def test_a_bound_holds_only_an_arm_that_is_pressed_against_it(side):
    bound = (1 - side) / 2
    assert holds(enclosed(cb.Step([side - bound], SQUARE, cb.Box()), [bound], [], [side]), [bound])
    assert enclosed(cb.Step([-0.5], SQUARE, cb.Box()), [bound], [], [side]) is None


def test_an_infinite_bound_holds_nothing():
    step = cb.Step([-1], cb.CustomRegularizer(lambda p: cp.sum(cp.square(p))), cb.Polytope(A_ub=[[1]], b_ub=[1]))
    assert enclosed(step, [0.5, 0], [1], [0, -1], table=[[0, 1, 0]]) is None


def test_an_arm_next_to_its_bound_gets_all_of_its_reach():
    step = cb.Step([-(2.0**-40)], SQUARE, cb.Box())
    assert holds(enclosed(step, [0], [], [1], [2.0**-39]), [2.0**-40])
    assert enclosed(step, [0], [], [1], [2.0**-41]) is None


def test_a_negative_reach_takes_no_slope_outside_the_domain():
    step = cb.Step([-0.125], cb.Tsallis(q=3), cb.Box())  # the formula for the slope, p²/2, is large at −1 too
    assert holds(enclosed(step, [0], [], [1], [-1.0]), [0.5])


def test_a_row_of_held_arms_must_hold_exactly():
    def claimed(total, reach=0.0):
        step = cb.Step([-2, 2], SQUARE, cb.Simplex(upper=1, total=total))
        return enclosed(step, [1, 0], [0], [-1, 1], [reach, reach])

    assert holds(claimed(1), [1, 0])
    assert claimed(1 + 2.0**-52) is None
    assert claimed(1, reach=1e-9) is None  # the arms might not be on their bounds


def test_an_inequality_is_loose_only_if_it_holds():
    assert holds(enclosed(capped(0.75), [0.5, 0.5, 0], [0.5, 0]), [0.5, 0.5, 0.25])
    assert enclosed(capped(0.25), [0.5, 0.5, 0], [0.5, 0]) is None


def test_an_inequality_is_tight_only_if_it_pushes():
    assert holds(enclosed(capped(0.25), [0.25, 0.75, 0], [0.75, -0.5], [0, 0, 1]), [0.25, 0.75, 0])
    assert enclosed(capped(0.75), [0.75, 0.25, 0], [0.25, 0.5], [0, 0, 1]) is None


def test_a_loose_inequality_has_no_multiplier():
    assert enclosed(capped(0.75), [0.25, 0.75, 0], [0.75, -0.5]) is None


def test_a_loose_slack_stands_in_one_row():
    table = [[2, 1, 1, 1.75], [1, 0, 1, 0.75]]  # the same domain, with the cap added to the sum
    step = cb.Step([-0.125, -0.125], SQUARE, capped(0.75).domain)
    assert enclosed(step, [0.125, 0.125, 0], [0, 0], table=table) is None


def test_a_row_holds_one_loose_slack():
    step = cb.Step([-0.25, -0.25], SQUARE, cb.Polytope(A_ub=[[1, 0], [0, 1]], b_ub=[1, 1]))
    assert enclosed(step, [0.25, 0.25, 0, 0], [0], table=[[1, 1, 1, 1, 2]]) is None


def test_rows_that_contradict_each_other_are_refused():
    assert enclosed(HALVES, [0.5, 0.5], [0.5, 0], table=[[1, 1, 1], [3, 3, 3 + 2.0**-50]]) is None


def close_rows(gap, regularizer, y, reach):
    """Only (1, 1) meets both rows."""
    step = cb.Step([0, 0], regularizer, cb.Box(0, 9))
    return enclosed(step, [1, 1], [y, 0], reach=reach, table=[[1, 1, 2], [1, 1 + gap, 2 + gap]])


def test_the_doubt_in_the_curvature_counts_against_close_rows():
    assert holds(close_rows(2.0**-8, cb.Shannon(), 1, 1e-12), [1, 1])
    assert close_rows(2.0**-8, cb.Shannon(), 1, 1e-3) is None


def test_the_rounding_of_doubles_counts_against_close_rows():
    assert holds(close_rows(2.0**-16, SQUARE, 1, 1e-9), [1, 1])
    assert close_rows(2.0**-24, SQUARE, 1, 1e-9) is None


def test_a_poor_inverse_is_refused(monkeypatch):
    monkeypatch.setattr(dual, "inverse", lambda jacobian: jacobian * 1e-9)
    assert enclosed(HALVES, [0.501, 0.501], [0.501]) is None


def test_entries_that_could_underflow_are_refused():
    step = cb.Step([0, -0.5], SQUARE, cb.Box(0, 9))
    assert holds(enclosed(step, [1, 0.5], [1], table=[[1, 1e-90, 1]]), [1, 0.5])
    assert enclosed(step, [1, 0.5], [1], table=[[1, 1e-110, 1]]) is None


def curved(p):
    """Finite for p₀ < ¼. At p₀ = ½ the formula for its slope gives −1."""
    return -0.1875 * cp.log(0.0625 - p[0] ** 2)


def test_a_stationary_point_outside_a_curved_domain_is_refused():
    step = cb.Step([0.5], 100 * SQUARE + cb.CustomRegularizer(curved), cb.Box()).replaced(losses=np.array([-49.0]))
    assert enclosed(step, [0.5], []) is None


def test_a_fixed_arm_outside_a_curved_domain_is_refused():
    def claimed(value):
        step = cb.Step([0, -0.5], SQUARE + cb.CustomRegularizer(curved), cb.Box([value, 0], [value, 1]))
        return enclosed(step, [value, 0.5], [])

    assert holds(claimed(0.125), [0.125, 0.5])
    assert claimed(0.5) is None
    assert claimed(0.25) is None  # on its edge, where the term is infinite


def exactly(step, *y):
    found = Parabolas(step, equations(step)).minimiser(rationals(np.array(y, dtype=float)))
    return None if found is None else found.astype(float).tolist()


def test_parabolas_need_the_exact_multiplier():
    assert exactly(HALVES, 0.5) == [0.5, 0.5]
    assert exactly(HALVES, math.nextafter(0.5, 0)) is None


def test_parabolas_stop_at_the_bounds():
    assert exactly(cb.Step([-2, 2], SQUARE, cb.Box())) == [1, 0]


def test_parabolas_check_each_inequality():
    assert exactly(capped(0.25), 0.75, -0.5) == [0.25, 0.75]
    assert exactly(capped(0.25), 0.5, 0) is None  # it is broken
    assert exactly(capped(0.75), 0.25, 0.5) is None  # it pulls
    assert exactly(capped(0.75), 0.75, -0.5) is None  # it pushes from afar


def test_parabolas_take_no_rounded_coefficient():
    step = cb.Step([-1], cb.CustomRegularizer(lambda p: cp.sum_squares(p) / 3), cb.Box(0, 9))
    assert not Parabolas(step, equations(step)).exact
    assert Parabolas(HALVES, equations(HALVES)).compliances.tolist() == [fmpq(1)] * 2


@pytest.mark.parametrize("function", [lambda p: cp.square(p[0]), lambda p: cp.sum_squares(p) - 0 * cp.log(p[0] - 0.25)])
def test_parabolas_need_a_slope_and_a_curvature_at_zero(function):
    step = cb.Step([0, 0], cb.CustomRegularizer(function))
    assert not Parabolas(step, equations(step)).exact
