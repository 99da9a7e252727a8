"""Anyone's cvxpy problem, proved."""

import math
import pickle
from fractions import Fraction

import cvxpy as cp
import known_problems
import mpmath as mp
import numpy as np
import pytest
from conftest import CASES, STEPS, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from random_problems import game_tree

import cvxbandits as cb

KNOWN = read_lines(CASES / "problems.jsonl")
SEEDS = st.integers(0, 10**6)


def solved(objective, *constraints):
    solution = cb.solve(cp.Problem(cp.Minimize(objective), list(constraints)))
    assert solution.certified
    return solution.p.tolist()


@pytest.mark.parametrize("case", KNOWN, ids=[f"{case['family']}-{line}" for line, case in enumerate(KNOWN, 1)])
def test_the_known_problems_are_correctly_rounded(case):
    problem = known_problems.problem(case)
    assert cb.solve(problem).certified
    for variable in problem.variables():
        assert np.ravel(variable.value).tolist() == list(map(float, case["expected"][variable.name()]))


def test_it_takes_the_place_of_solve():
    p, q, rewards = cp.Variable((2, 1), name="p"), cp.Variable(name="q"), cp.Parameter(value=1.0)
    total = cp.sum(p) == 1
    problem = cp.Problem(cp.Maximize(rewards * p[0, 0] + cp.sum(cp.entr(p)) - cp.square(q - 3)), [total])
    for rewards.value in (1.0, 2.0):
        solution = cb.solve(problem)
        with mp.workdps(40):
            truth = [[float(1 / (1 + mp.exp(sign * rewards.value)))] for sign in (-1, 1)]
        assert (p.value.tolist(), q.value, problem.status) == (truth, 3, "optimal")
        assert problem.value == pytest.approx(math.log(1 + math.exp(rewards.value)), rel=1e-15)
        assert total.dual_value == pytest.approx(math.log(1 + math.exp(rewards.value)) - 1, abs=1e-4)
    copy = pickle.loads(pickle.dumps(solution))
    assert (copy.p, copy.values["p"].tolist(), copy.certified) == (None, truth, True)


@pytest.mark.parametrize(
    "record", [r for r in STEPS if "previous" not in r and "shannon" in r["id"]][::3], ids=lambda r: r["id"]
)
def test_a_steps_textbook_problem_has_its_minimiser(record):
    step = cb.Step.from_record(record)
    if not any(term.modelled for term in step.penalty.terms):  # its floors are then read as decimals
        assert cb.solve(step.problem()).p == pytest.approx(record["expected"], rel=1e-13, abs=0)


def soft_threshold(y, by):
    return [max(abs(entry) - by, 0) * (1 if entry > 0 else -1) for entry in map(Fraction, y)]


@settings(max_examples=20)
@given(SEEDS, st.booleans())
def test_the_lasso_and_the_l1_ball_with_their_zeros_and_exact_ties(seed, tenths):
    rng = np.random.default_rng(seed)
    y, x = rng.integers(-9, 10, 5) / 10 if tenths else rng.normal(size=5), cp.Variable(5)
    assert solved(cp.sum_squares(x - y) / 2 + 0.3 * cp.norm1(x)) == list(map(float, soft_threshold(y, Fraction(0.3))))
    radius = str(rng.choice(["0.7", "2.5", "9"]))  # a piecewise-linear constraint is read as it was typed
    sizes = sorted(map(Fraction, abs(y)), reverse=True)
    shift = max(0, *((sum(sizes[:k]) - Fraction(radius)) / k for k in range(1, 6)))
    assert solved(cp.sum_squares(x - y), cp.norm1(x) <= float(radius)) == list(map(float, soft_threshold(y, shift)))


A, Y = np.array([[1.0, 0.5], [-0.25, 2], [3, -1]]), np.array([0.5, -2, 4])
SMOOTH = {
    "logistic": (lambda z: cp.sum(cp.logistic(z)), lambda z: sum(mp.log(1 + mp.exp(e)) for e in z)),
    "huber": (lambda z: cp.sum(cp.huber(z, 0.5)), lambda z: sum(e * e if abs(e) <= 0.5 else abs(e) - 0.25 for e in z)),
    "norm": (cp.norm, mp.norm),
    "pnorm 3": (lambda z: cp.pnorm(z, 3), lambda z: mp.norm(z, 3)),
    "pnorm 1.2345": (lambda z: cp.pnorm(z, 1.2345), lambda z: sum(abs(e) ** 1.2345 for e in z) ** (1 / mp.mpf(1.2345))),
    "concave pnorm": (lambda z: -cp.pnorm(z + 9, 0.5), lambda z: -(sum(mp.sqrt(e + 9) for e in z) ** 2)),
    "squared hinge": (lambda z: cp.sum_squares(cp.pos(z)), lambda z: sum(max(e, 0) ** 2 for e in z)),
    "power of abs": (lambda z: cp.sum(cp.abs(z) ** 1.5), lambda z: sum(abs(e) ** 1.5 for e in z)),
    "norms of rows": (
        lambda z: cp.sum(cp.norm(cp.vstack([z, 1 + 0 * z]), axis=0)),
        lambda z: sum(mp.hypot(e, 1) for e in z),
    ),
    "quad_form": (
        lambda z: cp.quad_form(z, A @ A.T + np.eye(3)),
        lambda z: mp.fdot(z, z) + sum(mp.fdot(z, a) ** 2 for a in A.T),
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_each_smooth_atom_against_mpmath(name):
    (expression, function), x = SMOOTH[name], cp.Variable(2)
    answer = solved(expression(A @ x - Y) + cp.sum_squares(x))

    def objective(*x):
        return function([mp.fdot(row, x) - y for row, y in zip(A, Y, strict=True)]) + mp.fdot(x, x)

    with mp.workdps(50):
        truth = mp.findroot(
            lambda *x: [mp.diff(objective, x, order) for order in [(1, 0), (0, 1)]], np.round(answer, 4).tolist()
        )
    assert answer == list(map(float, truth))


X = cp.Variable(3, name="x")
TARGET = np.array([3.0, -1, 2])
EXACT = {
    "norm_inf": (cp.sum_squares(X - TARGET), [cp.norm_inf(X) <= 1.5], [1.5, -1, 1.5]),
    "max": (cp.sum_squares(X - TARGET) + 3 * cp.max(X), [], [1.75, -1, 1.75]),
    "min": (cp.sum_squares(X - TARGET) - cp.min(X), [], [3, -0.5, 2]),
    "maximum": (cp.sum_squares(X - TARGET) + cp.sum(cp.maximum(X, 2.75, -X)), [], [2.75, -1, 2]),
    "minimum": (cp.sum_squares(X - TARGET), [cp.minimum(X, 5) >= 0], [3, 0, 2]),
    "a maximum of curves": (cp.maximum(cp.sum_squares(X - TARGET), cp.sum_squares(X + TARGET - 2)), [], [1, 1, 1]),
    "a kink that does not bind": (cp.sum_squares(X - TARGET), [cp.norm1(X) <= 9, cp.norm(X - TARGET) <= 1], [3, -1, 2]),
    "a linear program": (TARGET @ X, [X >= 0, 3 * cp.sum(X) == 1], [0, 1 / 3, 0]),
    "redundant equalities": (cp.sum_squares(X), [cp.sum(X) == 1, 0.1 * cp.sum(X) == 0.1, X[0] == X[1]], [1 / 3] * 3),
    "inequalities that are an equality": (-cp.sum(cp.entr(X)), [cp.sum(X) <= 1, cp.sum(X) >= 1], [1 / 3] * 3),
    "decimals that add up": (cp.sum_squares(X), [X >= [0.1, 0.3, 0.6], cp.sum(X) == 1], [0.1, 0.3, 0.6]),
    "decimals under a kink": (cp.sum_squares(X - TARGET), [cp.norm1(X) <= 0.3, X[2] >= 0.3], [0, 0, 0.3]),
    "a sixth power, which cvxpy poses for x ≥ 0": (cp.sum(X**6 + 6 * X), [], [0, 0, 0]),
    "a fourth power, which it poses everywhere": (cp.sum(X**4 + 4 * X), [], [-1, -1, -1]),
    "a convolution with decimals": (cp.sum_squares(cp.convolve(np.array([0.1, 0.2]), X - TARGET)), [], [3, -1, 2]),
    "a prior with a zero": (cp.sum(cp.rel_entr(X, [0.25, 0, 0.25])), [cp.sum(X) == 1], [0.5, 0, 0.5]),
    "a ball that is only touched": (cp.sum_squares(X - [3, 4, 0]), [cp.norm(X) <= 5], [3, 4, 0]),
    "a linear loss on a ball": (X[0], [cp.norm(X) <= 1], [-1, 0, 0]),
    "a ball in a box that it touches": (X[0], [cp.norm(X) <= 1, X >= -1], [-1, 0, 0]),
    "a limit on the largest curve": (
        cp.sum_squares(X - TARGET) + 1e-20 * cp.abs(X[0]),
        [cp.max(cp.square(X)) <= 1],
        [1, -1, 1],
    ),
    "huge losses": (1e12 * TARGET @ X - cp.sum(cp.entr(X)), [cp.sum(X) == 1], [0, 1, 0]),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_case(name):
    objective, constraints, expected = EXACT[name]
    assert solved(objective, *constraints) == expected


def test_a_value_from_before_makes_no_difference():
    x = cp.Variable(2, value=[-1, 1])
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.max(-cp.log(x)) <= 0, x >= 1])
    assert cb.solve(problem).p.tolist() == [1, 1]


def test_rows_that_leave_one_point_are_not_called_infeasible():
    x = cp.Variable(2, nonneg=True)
    rows = [2 * x[0] + 3 * x[1] == 6.5, 3 * x[0] + 2 * x[1] >= 6, x[0] <= 1]
    assert solved(cp.sum_squares(x), *rows) == [1, 1.5]


def test_signs_and_bounds_of_variables():
    variables = [
        cp.Variable(3, **given) for given in ({"nonneg": True}, {"nonpos": True}, {"bounds": [-0.5, TARGET + 0.5]})
    ]
    assert [solved(cp.sum_squares(x - 2 * TARGET)) for x in variables] == [[6, 0, 4], [0, -2, 0], [3.5, -0.5, 2.5]]


def test_bounds_are_read_as_rows_are():
    x = cp.Variable(10, bounds=[0.1, 1])
    assert solved(cp.sum_squares(x - np.arange(10)), cp.sum(x) == 1) == [0.1] * 10


M = cp.Variable((3, 3))
AFFINE = [
    lambda m: cp.reshape(m.T[::-1], (9,), order="F"),
    lambda m: A.T @ m @ A / 4,
    lambda m: cp.hstack([cp.trace(m), cp.diag(m), cp.upper_tri(m).flatten("C"), m[[0, 2], [1, 1]]]),
    lambda m: cp.cumsum(m, axis=1) - cp.sum(m, axis=0) + cp.sum(m, axis=1, keepdims=True),
    lambda m: cp.kron(A, m[:2]) + 1,
    lambda m: cp.vstack([cp.diff(m), cp.diag(m[0]), cp.multiply(Y, m)]),
]


@pytest.mark.parametrize("affine", AFFINE)
def test_affine_atoms_are_read_as_cvxpy_evaluates_them(affine):
    truth = np.arange(9.0).reshape(3, 3) ** 2 - 7
    # Only at the truth do both squares vanish.
    assert (
        solved(cp.sum_squares(affine(M) - affine(cp.Constant(truth)).value) + cp.sum_squares(M - truth))
        == truth.tolist()
    )


@pytest.mark.parametrize("spread", [1, 300])
def test_a_game_tree_of_a_thousand_sequences(spread):
    """Each choice is the softmax of its actions' losses and of the values below them."""
    problem = game_tree(np.random.default_rng(0), 6, spread)
    with mp.workdps(40):
        costs = list(map(mp.mpf, spread * np.random.default_rng(0).random(1093)))
        values, truth = [0] * 1093, [mp.mpf(1)]
        for node in reversed(range(364)):
            values[node] = -mp.log(sum(mp.exp(-costs[k] - values[k]) for k in range(3 * node + 1, 3 * node + 4)))
        for k in range(1, 1093):
            truth.append(truth[(k - 1) // 3] * mp.exp(values[(k - 1) // 3] - costs[k] - values[k]))
        exact = [float(Fraction(*mp.libmp.to_rational(x._mpf_))) for x in truth]
    assert cb.solve(problem).p.tolist() == exact


REFUSED = {
    r"infeasible.*constraints\[0\], constraints\[1\]": (cp.sum_squares(X), [cp.sum(X) == 1, cp.sum(X) <= 0.5]),
    r"infeasible: x\[0\] would have to be": (cp.sum_squares(X), [X >= 1, X <= 0]),
    "infeasible: at best": (cp.sum_squares(X), [cp.norm(X) <= 1, cp.sum(X) == 3]),
    "unbounded": (cp.sum(X), [X[0] == 1]),
    "is unbounded": (-cp.sum(cp.log(X)), []),
    "levels off": (cp.sum(cp.logistic(-np.array([[1, 2, 0], [2, 1, 1], [1, 1, 3]]) @ X)), []),
    "never reached": (cp.sum(cp.inv_pos(X)), []),
    "not unique|all along a ray": (cp.sum(cp.pos(X)), []),
    "both convex and concave": (-cp.quad_form(X, 1e-11 * np.eye(3)), [X >= 1, X <= 2]),
    "the sign that it is declared": (cp.Parameter(nonneg=True, value=-1e-11) * cp.sum_squares(X), [X >= 1, X <= 2]),
    "objective: it is not convex": (cp.sum(cp.entr(X)), []),
    r"constraints\[0\]: it is not convex": (cp.sum(X), [cp.sum_squares(X) == 1]),
    "approx=False": (cp.sum(X**0.99999), [cp.sum(X) == 1]),
    "two variables have the id": (cp.sum_squares(X) + cp.sum_squares(pickle.loads(pickle.dumps(X)) - 2), []),
    "integer": (cp.sum_squares(X - cp.Variable(integer=True)), []),
    "declared PSD": (cp.sum_squares(X) + cp.trace(cp.Variable((2, 2), PSD=True)), []),
    r"not unique.*x\[0\], x\[1\]": (cp.square(X[0] + X[1]) + cp.square(X[2]), []),
    "not unique": (X[2], [X >= 0, cp.sum(X) == 1]),
    "atom GeoMean": (-cp.geo_mean(X), [cp.sum(X) == 1]),
    r"constraints\[0\]: the cone SOC": (cp.sum(X), [cp.SOC(cp.Constant(1), X)]),
    "parameter rate has no value": (cp.Parameter(nonneg=True, name="rate") * cp.sum_squares(X), []),
    "degenerate": (cp.sum(X), [cp.sum_squares(X) <= 0]),
    "not smooth": (cp.norm(X) + X[0] / 2, []),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_leaves_no_answer(cause):
    objective, constraints = REFUSED[cause]
    problem, X.value = cp.Problem(cp.Minimize(objective), constraints), np.ones(3)
    with pytest.raises(cb.CvxbanditsError, match=cause):
        cb.solve(problem)
    assert X.value is problem.value is None


def test_without_a_proof_the_answer_is_marked():
    problem = cp.Problem(cp.Maximize(cp.geo_mean(X)), [cp.sum(X) == 1])
    solution = cb.solve(problem, certify=False, solver="SCS")
    assert (solution.certified, solution.error_bound, solution.solver) == (False, math.inf, "SCS")
    assert solution.p == pytest.approx([1 / 3] * 3, abs=1e-4)
    with pytest.raises(cb.UnsupportedError, match="only the oracle"):
        cb.solve(problem, "fast")


def test_a_custom_term_takes_the_same_atoms():
    term = cb.CustomRegularizer(lambda p: cp.sum_squares(p) + cp.norm1(p - 0.25) + cp.max(p) / 8)
    assert cb.solve(cb.Step([0, 1, 9], term)).p.tolist() == [0.71875, 0.28125, 0]
