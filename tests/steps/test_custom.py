"""Custom regularizers."""

import copy
import math

import cloudpickle
import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
from conftest import STEPS
from cvxpy.atoms.affine.wraps import nonneg_wrap
from reference import newton_minimiser
from scipy.optimize import brentq
from scipy.special import expit

import cvxbandits as cb


def rewritten_term(term):
    w, q = term["weight"], term.get("q")
    return {
        "shannon": lambda p: -cp.sum(cp.multiply(w, cp.entr(p))),
        # cvxpy holds the constants apart, since q(1 − q) would be rounded if Python worked it out.
        "tsallis": lambda p: -cp.sum(cp.multiply(w, cp.power(p, q))) / q / nonneg_wrap(cp.Constant(1.0) - q),
        "log_barrier": lambda p: -cp.sum(cp.multiply(w, cp.log(p))),
    }[term["name"]]


def rewritten_domain(domain, arms):
    rows, totals = [], []
    for key, sign in [("lower", -1), ("upper", 1)]:
        if key in domain:
            rows += list(sign * np.eye(arms))
            totals += [sign * domain[key]] * arms
    equality = ([[1] * arms], [domain.get("total", 1)]) if domain["name"] == "simplex" else (None, None)
    return cb.Polytope(*equality, rows, totals)


@pytest.mark.parametrize("record", [r for r in STEPS if "clique" not in r["id"]], ids=lambda r: r["id"])
def test_built_in_terms_rewritten_give_the_same_doubles(record):
    regularizer = sum(cb.CustomRegularizer(rewritten_term(term)) for term in record["regularizer"])
    domain = rewritten_domain(record["domain"], len(record["losses"]))
    solution = cb.solve(cb.Step(record["losses"], regularizer, domain, record.get("previous")))
    assert solution.certified
    assert solution.p.tolist() == record["expected"]


MIX = np.array([[1.0, 0.5, 0.0], [0.25, 1.0, 0.5], [0.0, 0.125, 2.0]])
GRAM = MIX.T @ MIX
PRIOR = np.array([0.5, 0.3, 0.2])


def mixed(p):
    return [mp.fdot(row, p) for row in MIX]


ATOMS = {
    "entr of a mixture": (
        lambda p: -cp.sum(cp.entr(MIX @ p)),
        lambda p: sum(z * mp.log(z) for z in mixed(p)),
    ),
    "log1p": (lambda p: -9 * cp.sum(cp.log1p(p)), lambda p: -9 * sum(mp.log(1 + x) for x in p)),
    "sqrt": (lambda p: -cp.sum(cp.sqrt(p + 0.25)), lambda p: -sum(mp.sqrt(x + 0.25) for x in p)),
    "power near 1": (lambda p: -900 * cp.sum(p**0.9996), lambda p: -900 * sum(x**0.9996 for x in p)),
    "cube": (lambda p: cp.sum(p**3), lambda p: sum(x**3 for x in p)),
    "fourth": (lambda p: cp.sum((p - 2) ** 4), lambda p: sum((x - 2) ** 4 for x in p)),
    "inv_pos": (lambda p: cp.sum(cp.inv_pos(p)), lambda p: sum(1 / x for x in p)),
    "exp": (
        lambda p: cp.sum(cp.exp(cp.cumsum(p[::-1]))[:2]) + cp.sum(cp.exp(5 * p)),
        lambda p: mp.exp(p[2]) + mp.exp(p[2] + p[1]) + sum(mp.exp(5 * x) for x in p),
    ),
    "kl_div": (
        lambda p: cp.sum(cp.kl_div(p, PRIOR)),
        lambda p: sum(x * mp.log(x / w) - x for x, w in zip(p, PRIOR, strict=True)),
    ),
    "scalar kl_div": (
        lambda p: cp.kl_div(p[0], 0.25) + cp.kl_div(p[1], p[2]),
        lambda p: p[0] * mp.log(4 * p[0]) - p[0] + p[1] * mp.log(p[1] / p[2]) - p[1] + p[2],
    ),
    "reverse kl": (lambda p: cp.sum(cp.rel_entr(PRIOR, p)), lambda p: -mp.fdot(PRIOR, map(mp.log, p))),
    "conditional entropy": (
        lambda p: cp.sum(cp.rel_entr(p[:2], cp.sum(p[:2]))) - cp.entr(p[2]),
        lambda p: sum(x * mp.log(x / (p[0] + p[1])) for x in p[:2]) + p[2] * mp.log(p[2]),
    ),
    "log_sum_exp": (lambda p: cp.log_sum_exp(4 * p), lambda p: mp.log(sum(mp.exp(4 * x) for x in p))),
    "quad_form": (lambda p: cp.quad_form(p, GRAM), lambda p: sum(z * z for z in mixed(p))),
    "sum_squares": (lambda p: cp.sum_squares(MIX @ p), lambda p: sum(z * z for z in mixed(p))),
    "quad_over_lin": (lambda p: cp.quad_over_lin(p, p[2] + 1), lambda p: mp.fdot(p, p) / (p[2] + 1)),
    "norm squared": (lambda p: cp.norm(p) ** 2 / cp.log(2), lambda p: mp.fdot(p, p) / np.log(2)),
    "nearly that norm": (
        lambda p: cp.pnorm(p, 2.0005) ** 2,
        lambda p: sum(x**2.0005 for x in p) ** (2 / mp.mpf(2.0005)),
    ),
    "convolution": (
        lambda p: cp.sum_squares(cp.convolve([1, 0.1], p)),
        lambda p: sum((x + 0.1 * y) ** 2 for x, y in zip([*p, 0], [0, *p], strict=True)),
    ),
    "constant products": (
        lambda p: cp.sum_squares(p - cp.convolve([2, 1], [0.125, 0.25]) + cp.kron(np.eye(1) / 2, MIX[:1] / 4)[0]),
        lambda p: (p[0] - 0.25 + 0.125) ** 2 + (p[1] - 0.625 + 0.0625) ** 2 + (p[2] - 0.25) ** 2,
    ),
    "ball": (lambda p: -cp.log(1 - cp.sum_squares(p)), lambda p: -mp.log(1 - mp.fdot(p, p))),
    "ellipsoid": (
        lambda p: -cp.log(2 - cp.quad_form(p, GRAM)),
        lambda p: -mp.log(2 - sum(z * z for z in mixed(p))),
    ),
    "nested": (
        lambda p: cp.exp(cp.sum_squares(p)) - cp.log(cp.sum(cp.sqrt(p))),
        lambda p: mp.exp(sum(x * x for x in p)) - mp.log(sum(map(mp.sqrt, p))),
    ),
    "matrix": (
        lambda p: cp.sum(cp.log_sum_exp(cp.vstack([3 * p, -p]), axis=0)),
        lambda p: sum(mp.log(mp.exp(3 * x) + mp.exp(-x)) for x in p),
    ),
}


@pytest.mark.parametrize("solver", ["Clarabel", "SCS"])
@pytest.mark.parametrize("name", ATOMS)
def test_each_atom_against_high_precision_newton(name, solver):
    expression, function = ATOMS[name]
    losses = [0.05, 0.1, 0.0]
    solution = cb.solve(cb.Step(losses, cb.CustomRegularizer(expression)), solver=solver)
    truth = newton_minimiser(lambda p: mp.fdot(losses, p) + function(p), [[1, 1, 1]], [1], solution.conic_p)
    assert solution.p.tolist() == truth
    assert solution.conic_p == pytest.approx(truth, abs=1e-3)
    assert solution.solver == solver.upper()
    problem = cb.Step(losses, cb.CustomRegularizer(expression)).problem()
    problem.solve(cp.CLARABEL)
    assert problem.var_dict["p"].value == pytest.approx(truth, abs=2e-3)


def test_custom_terms_add_to_built_in_ones_and_take_mirror_steps():
    square = cb.CustomRegularizer(lambda p: cp.sum_squares(p) / 2)
    for previous in (None, [0.2, 0.3, 0.5]):
        custom, built_in = (
            cb.Step([0, 2, 1], 3 * term + cb.Tsallis(), None, previous) for term in (square, cb.Euclidean())
        )
        assert cb.solve(custom).p.tolist() == cb.solve(built_in).p.tolist()
    assert cb.solve(copy.deepcopy(custom)).certified


def test_p_may_be_negative_unless_convexity_needs_its_sign():
    box = cb.Box(-1, 1)
    assert cb.solve(cb.Step([1, -9], cb.CustomRegularizer(cp.sum_squares), box)).p.tolist() == [-0.5, 1]
    signed_only = cb.CustomRegularizer(lambda p: cp.sum(cp.square(cp.square(p) + p)))
    assert cb.solve(cb.Step([0, 0], signed_only)).p.tolist() == [0.5, 0.5]
    with pytest.raises(cb.InputError, match="0 or more with a custom term"):
        cb.Step([0, 0], signed_only, box)


def hybrid(gamma):
    return cb.CustomRegularizer(lambda p: -cp.sum(cp.sqrt(p)) - gamma * cp.sum(cp.entr(1 - p)))


@pytest.mark.parametrize("spread", [1, 30, 1e4])
def test_semi_bandit_hybrid_on_m_sets(spread):
    losses, gamma = spread * np.array([0.0, 0.1, 0.5, 0.7, 1.0]), 0.5

    # In the log-odds t, so that 1 − p may be tiny: first in doubles, and then by Newton's method in mpmath.
    def slope(t, m):
        return -m.sqrt(1 + m.exp(-t)) / 2 + gamma * (t + m.log1p(m.exp(-t)) - 1)

    def odds(multiplier):
        return [brentq(lambda t, c=c: slope(t, math) + c - multiplier, -100, 1e5) for c in losses]

    def equations(multiplier, *ts):
        balance = [slope(t, mp) + c - multiplier for t, c in zip(ts, losses, strict=True)]
        return [*balance, sum(1 / (1 + mp.exp(-t)) for t in ts) - 2]

    start = brentq(lambda multiplier: expit(odds(multiplier)).sum() - 2, -50, losses[2])
    with mp.workdps(60):
        _, *ts = mp.findroot(equations, [start, *odds(start)])
        truth = [float(1 / (1 + mp.exp(-t))) for t in ts]
    assert cb.solve(cb.Step(losses, hybrid(gamma), cb.Simplex(upper=1, total=2))).p.tolist() == truth


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p: cp.sum(cp.entr(p)), "not convex"),
        (lambda p: cp.sum(p**0.9996), "not convex"),
        (lambda p: cp.sum((8 * cp.square(p - 0.5) - 1) ** 4), "not convex"),
        (lambda p: cp.sum((8 * cp.square(p - 0.5) - 1) ** 6), "not convex"),
        (lambda p: -cp.entr(p), "one cvxpy scalar"),
        (lambda p: 3.0, "one cvxpy scalar"),
        (lambda p: np.ones(7) @ p, "failed on a cvxpy variable of 3 arms"),
        (lambda p: cp.sum_squares(p - cp.Variable(3)), "no other variable"),
        (lambda p: -cp.geo_mean(p), "GeoMean.*certify=False"),
        (lambda p: cp.sum(cp.square(nonneg_wrap(cp.square(p) - 0.25))), "nonneg_wrap"),
        (lambda p: cp.sum_squares(cp.real(p)), "atom real"),
        (lambda p: cp.sum_largest(p, 2), "sum_largest.*certify=False"),
        (lambda p: cp.quad_form(p, np.diag([1, 1, -1e-14])), "not semidefinite"),
    ],
)
def test_an_expression_that_cannot_be_proved_says_why(function, message):
    with pytest.raises(cb.InputError, match=message):
        cb.solve(cb.Step([0, 1, 2], cb.CustomRegularizer(function)))


def test_a_minimiser_that_is_not_unique_is_an_error_and_the_conic_answer_is_marked():
    step = cb.Step([0, 0, 1], cb.CustomRegularizer(lambda p: cp.square(p[0] + p[1])))
    with pytest.raises(cb.ProofError, match="not unique"):
        cb.solve(step)
    unproved = cb.solve(step, certify=False)
    assert (unproved.certified, unproved.error_bound) == (False, np.inf)
    assert unproved.p[2] == pytest.approx(0.5, abs=1e-4)


def test_an_unsupported_atom_still_has_a_conic_answer():
    solution = cb.solve(cb.Step([0, 1], cb.CustomRegularizer(lambda p: 9 * cp.sum_largest(p, 1))), certify=False)
    assert not solution.certified
    assert solution.p == pytest.approx([0.5, 0.5], abs=1e-5)


@pytest.mark.parametrize(
    "term", [cb.LogBarrier(), cb.Tsallis(), cb.CustomRegularizer(lambda p: cp.square(p[0] - p[1]))]
)
@pytest.mark.parametrize("loss", [-1, 0])
def test_an_unbounded_problem_is_an_error(term, loss):
    with pytest.raises(cb.CvxbanditsError, match=r"unbounded|not unique"):
        cb.solve(cb.Step([loss, loss], term, cb.Polytope([[1, -1]], [0])))


def test_a_step_keeps_the_function_as_it_was_when_the_step_was_made():
    centre, scale, order = np.array([0.25, 0.75]), [1.0], [0, 1]
    term = cb.CustomRegularizer(lambda p: scale[0] * cp.sum_squares(p[order] - centre))
    step, learner = cb.Step([0, 0.5], term), cb.FTRL(2, term)
    centre[:], scale[0], order[:] = 0.5, 2.0, [1, 0]
    for kept in (step, copy.deepcopy(step), cloudpickle.loads(cloudpickle.dumps(step))):
        assert cb.solve(kept).p.tolist() == [0.375, 0.625]
    for kept in (learner, learner.copy()):
        assert kept.probabilities().tolist() == [0.25, 0.75]
    for current in (term, copy.deepcopy(term), 1.0 * term):
        assert cb.solve(cb.Step([0, 0.5], current)).p.tolist() == [0.5625, 0.4375]


def test_an_unchanged_function_is_compiled_once():
    term = hybrid(0.5)
    first, second = (cb.Step([0, k], term).regularizer for k in (1, 2))
    assert first.signature() is second.signature()
