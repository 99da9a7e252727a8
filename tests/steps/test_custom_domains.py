"""A custom term's own domain."""

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_custom import random_custom_step

import cvxbandits as cb

Custom = cb.CustomRegularizer


def test_a_faint_barrier_still_bounds_its_arm():
    step = cb.Step([4.7, 0.9], cb.LogBarrier() + 1e-11 * Custom(lambda p: -cp.log(0.25 - p[1])))
    assert cb.solve(step).p.tolist() == [0.7500000000015464, 0.2499999999984536]


@pytest.mark.parametrize("seed", range(20))
def test_fifty_arms_stay_above_their_barriers(seed):
    losses = np.random.default_rng(seed).random(50) * 10 ** (seed % 4)
    with mp.workdps(50):  # the slopes ℓ + 2p − w/(p − floor) are all λ, which is a quadratic in p − floor

        def answers(multiplier):
            middles = [mp.mpf(loss) + 2 * mp.mpf(0.01) - multiplier for loss in losses]
            return [0.01 + (mp.sqrt(b * b + 8 * mp.mpf(1e-3)) - b) / 4 for b in middles]

        root = mp.findroot(lambda x: mp.fsum(answers(x)) - 1, (-1, 2000), solver="bisect", maxsteps=200)
        truth = list(map(float, answers(root)))
    term = cb.Euclidean(2) + 1e-3 * Custom(lambda p: -cp.sum(cp.log(p - 0.01)))
    assert cb.solve(cb.Step(losses, term)).p.tolist() == truth


@settings(max_examples=4)
@given(st.integers(0, 10**6))
def test_random_terms_with_domains(seed):
    step, reference = random_custom_step(seed)
    assert cb.solve(step).p == pytest.approx(reference(), rel=0, abs=1e-36)  # the reference's own accuracy


@pytest.mark.parametrize("seed", [5, 7, 167, 281])
def test_a_minimiser_against_a_faint_curved_barrier(seed):
    step, reference = random_custom_step(seed)
    assert cb.solve(step).p.tolist() == reference()


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda p: cp.power(p[1] - 0.75, 3), [0.25, 0.75]),  # the term is flat at the edge of its domain
        (lambda p: 0 * cp.log(p[1] - 0.75), [0.25, 0.75]),
        (lambda p: cp.power(3 * p[1] - 2, 1.5), [1 / 3, 2 / 3]),
        (lambda p: cp.power(p[1] - 2 * p[0], 1.5), [1 / 3, 2 / 3]),
        (lambda p: -cp.sum(cp.sqrt(p - 0.5)), [0.5, 0.5]),  # one point is left
        (lambda p: -cp.entr(1 - cp.sum(p)), [0.625, 0.375]),  # the argument is 0 on the whole simplex
    ],
)
def test_a_minimiser_on_the_edge_of_the_domain(function, expected):
    assert cb.solve(cb.Step([0, 0.25], cb.Euclidean() + Custom(function))).p.tolist() == expected


@pytest.mark.parametrize(
    "function",
    [
        lambda p: -cp.sum(cp.log(p - 0.6)),
        lambda p: -cp.sum(cp.log(p - 0.5)),
        lambda p: -cp.log(p[0] - 0.6) - cp.log(0.4 - p[0]),
        lambda p: -cp.sqrt(p[0] + p[1] - 1.5),
        lambda p: cp.inv_pos(1 - cp.sum(p)),
        lambda p: -cp.log(0.4 - cp.sum_squares(p)),
    ],
)
def test_an_empty_domain_is_an_error(function):
    with pytest.raises(cb.InputError, match="finite at no point"):
        cb.solve(cb.Step([0, 1], cb.Shannon() + Custom(function)))


def test_a_custom_term_may_leave_a_built_in_one_infinite():
    with pytest.raises(cb.InputError, match="holds arm 0 at 0, where the log_barrier term is infinite"):
        cb.Step([0, 1], cb.LogBarrier() + Custom(lambda p: -cp.sqrt(-p[0])))


@pytest.mark.parametrize(
    ("function", "previous"),
    [
        (lambda p: -cp.sum(cp.log(p)), [-0.5, 1.5]),
        (lambda p: -cp.sum(cp.log(p - 0.25)), [0.2, 0.8]),
        (lambda p: -cp.log(0.7 - cp.sum_squares(p)), [0.1, 0.9]),
        (lambda p: cp.sum(cp.square(cp.square(p) + p)), [-0.5, 1.5]),  # it is convex only where p ≥ 0
    ],
)
def test_a_previous_point_outside_the_domain_is_an_error(function, previous):
    with pytest.raises(cb.InputError, match="previous"):
        cb.Step([0, 1], Custom(function), previous=previous)
    if min(previous) > 0:
        with pytest.raises(cb.InputError, match="previous"):
            cb.solve(cb.Step([0, 1], Custom(function), log_previous=np.log(previous)))


def test_a_mirror_step_to_a_vertex():
    assert cb.solve(cb.Step([0, 50], Custom(lambda p: -cp.sum(cp.log(p + 0.1))), previous=[0.5, 0.5])).p.tolist() == [
        1,
        0,
    ]


@pytest.mark.parametrize("function", [lambda p: -cp.log(1 - cp.sum_squares(p)), lambda p: cp.exp(cp.sum_squares(p))])
def test_a_minimiser_at_the_origin(function):
    assert cb.FTRL(2, Custom(function), cb.Box(-1, 1)).probabilities().tolist() == [0, 0]
