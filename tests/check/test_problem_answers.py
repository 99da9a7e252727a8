"""Answers to cvxpy problems. The programs are closed forms and root-finds that share nothing with the package."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq

import cvxbandits as cb
from cvxbandits.testing import assert_step_function, check_step_function

RADIUS = 0.1


def kl_ball(losses):
    p, q = cp.Variable(len(losses)), np.full(len(losses), 1 / len(losses))
    return cp.Problem(cp.Minimize(losses @ p), [cp.sum(p) == 1, cp.sum(cp.rel_entr(p, q)) <= RADIUS])


def tilted(losses, radius=RADIUS):
    def weights(rate):
        w = np.exp(-rate * (losses - losses.min()) / np.ptp(losses))
        return w / w.sum()

    def excess(rate):
        w = weights(rate)
        return w @ np.log(w * len(w)) - radius

    return weights(brentq(excess, 0, 500, xtol=1e-15))


def l1_ball(point):
    x = cp.Variable(len(point))
    return cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [cp.norm1(x) <= 1])


def onto_l1_ball(point):
    sizes = np.sort(abs(point))[::-1]
    threshold = max(((np.cumsum(sizes) - 1) / np.arange(1, len(point) + 1, dtype=point.dtype)).max(), 0)
    return np.sign(point) * np.maximum(abs(point) - threshold, 0)


def entropy(losses):
    p = cp.Variable(len(losses))
    return cp.Problem(cp.Minimize(losses @ p - cp.sum(cp.entr(p))), [cp.sum(p) == 1])


def softmax(losses):
    return np.exp(-losses - np.logaddexp.reduce(-losses))


LOSSES = np.array([0.3, 1.1, 0.2, 0.9])


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([np.float64, np.float32]), st.sampled_from([1, 30, 1000]))
def test_right_answers_are_no_mismatch(seed, kind, scale):
    losses = np.random.default_rng(seed).normal(size=5) * scale
    for pose, program in [(l1_ball, onto_l1_ball), (entropy, softmax)]:
        assert cb.check_step(pose(losses), program(losses.astype(kind))).verdict != "mismatch"
    assert cb.check_step(kl_ball(losses), tilted(losses).astype(kind))


def test_least_squares_by_the_normal_equations_matches_as_far_as_its_conditioning_allows():
    data = np.vander(np.linspace(0, 1, 12), 6)
    targets, x = np.sin(3 * np.linspace(0, 1, 12)), cp.Variable(6)
    problem, fitted = cp.Problem(cp.Minimize(cp.sum_squares(data @ x - targets))), np.linalg.solve
    assert cb.check_step(problem, fitted(data.T @ data, data.T @ targets))
    assert cb.check_step(problem, fitted(data.T @ data + 1e-6 * np.eye(6), data.T @ targets)).verdict == "mismatch"


@pytest.mark.parametrize(
    ("radius", "remark"), [(0.101, "misses constraints[1] by 0.001"), (0.099, "Its objective is 0.")]
)
def test_a_wrong_radius_is_a_mismatch_that_says_how(radius, remark):
    report = cb.check_step(kl_ball(LOSSES), tilted(LOSSES, radius))
    assert report.verdict == "mismatch"
    assert remark in str(pickle.loads(pickle.dumps(report)))
    assert report.to_record()["mismatches"][0]["expected"] == pytest.approx(tilted(LOSSES), rel=1e-12)


def test_the_problem_keeps_the_answer_that_it_had():
    problem = kl_ball(LOSSES)
    problem.solve()
    (p,) = problem.variables()
    before, multiplier = p.value.copy(), problem.constraints[1].dual_value
    assert cb.check_step(problem, p.value).verdict == "mismatch"
    assert cb.check_step(problem, p.value, tolerance=1e-3)
    assert (p.value == before).all() and problem.constraints[1].dual_value == multiplier


def test_a_matrix_with_a_parameter():
    x, target = cp.Variable((2, 3), nonneg=True), cp.Parameter((2, 3))
    target.value = np.array([[1.5, -1, 2.25], [-3, 4.125, 0.5]])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x - target)))
    assert cb.check_step(problem, np.maximum(target.value, 0))
    assert cb.check_step(problem, abs(target.value)).verdict == "mismatch"
    with pytest.raises(cb.InputError, match=r"expected the shape \(2, 3\)"):
        cb.check_step(problem, target.value.T)


def test_what_has_no_one_answer_gets_no_verdict():
    x, y = cp.Variable(2, name="x", nonneg=True), cp.Variable(name="y")
    with pytest.raises(cb.InputError, match=r"one variable.*x, y"):
        cb.check_step(cp.Problem(cp.Minimize(cp.sum(x) + y**2)), [0, 0])
    report = cb.check_step(cp.Problem(cp.Minimize(cp.sum(x)), [cp.sum(x) == 1]), [0.5, 0.5])
    assert report.verdict == "inconclusive" and "not unique" in str(report)


@pytest.mark.parametrize(("program", "pose"), [(tilted, kl_ball), (onto_l1_ball, l1_ball), (softmax, entropy)])
def test_a_function_matches_its_problem(program, pose):
    assert_step_function(program, pose, cases=16)


def test_a_faulty_function_is_shrunk():
    with pytest.raises(AssertionError, match=r"This one has losses = \[\S+, \S+\]"):
        assert_step_function(lambda point: point / max(1, abs(point).sum()), l1_ball, cases=8)


def test_a_badly_scaled_case_is_not_called_infeasible():
    def ball(point):
        x = cp.Variable(len(point))
        return cp.Problem(cp.Minimize(cp.sum_squares(x - point)), [cp.norm(x) <= 1])

    report = check_step_function(lambda point: point / max(1, np.linalg.norm(point) / 1.001), ball, arms=3, cases=8)
    assert report.verdict == "mismatch"


def test_cases_without_a_unique_minimiser_are_counted_and_left_out():
    def leader(losses):
        p = cp.Variable(len(losses), nonneg=True)
        return cp.Problem(cp.Minimize(losses @ p), [cp.sum(p) == 1])

    report = check_step_function(lambda losses: 1.0 * (losses == losses.min()), leader, arms=3, cases=8)
    assert report and report.count < 8 and f"{8 - report.count} of 8 cases have no proved answer" in str(report)


def test_a_mirror_step_as_a_problem():
    def pose(losses, previous):
        p = cp.Variable(len(losses))
        return cp.Problem(cp.Minimize(losses @ p + cp.sum(cp.kl_div(p, previous))), [cp.sum(p) == 1])

    assert check_step_function(lambda losses, p: softmax(losses - np.log(p)), pose, mirror=True, cases=8)
    assert not check_step_function(lambda losses, p: softmax(losses), pose, mirror=True, arms=2, cases=4)


def test_a_problem_of_one_size_asks_for_it():
    def pose(losses):
        return entropy(losses + np.zeros(4))

    with pytest.raises(cb.InputError, match="give `arms`"):
        check_step_function(softmax, pose)
    assert check_step_function(softmax, pose, arms=4, cases=4)
