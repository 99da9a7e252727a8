"""A step's cvxpy problem is its specification."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from random_steps import DOMAINS, random_domain

import cvxbandits as cb
from cvxbandits.linear.forms import Forms
from cvxbandits.problem.tape import reader
from cvxbandits.problem.tape.tape import Tape
from cvxbandits.problem.terms import Term
from cvxbandits.problem.terms.base import Curvature

CLIQUES, WEIGHTS = [[0, 2], [1]], np.array([1, 0.5, 2])


def tsallis_shannon(p):
    return sum(p[c] @ np.log(p[c] / p[c].sum()) / p[c].sum() ** 0.5 - 3 * p[c].sum() ** 0.5 for c in CLIQUES)


TERMS = {  # each with its formula from the manual
    "shannon": (cb.Shannon(WEIGHTS), lambda p: WEIGHTS @ (p * np.log(p))),
    "tsallis": (cb.Tsallis(0.3, 2), lambda p: -2 * (p**0.3).sum() / 0.21),
    "half": (cb.Tsallis(), lambda p: -4 * np.sqrt(p).sum()),
    "barrier": (cb.LogBarrier([1, 0, 2]) + cb.Euclidean(3), lambda p: 1.5 * p @ p - np.log(p[0] * p[2] ** 2)),
    "cliques": (
        cb.CliqueBarrier(CLIQUES, 2) + cb.Shannon(),
        lambda p: p @ np.log(p) - 2 * np.log((p[0] + p[2]) * p[1]),
    ),
    "modelled": (cb.TsallisShannon(CLIQUES, 3, 2), lambda p: 2 * tsallis_shannon(p)),
    "custom": (
        cb.CustomRegularizer(lambda p: cp.sum(cp.square(cp.square(p) + p)), 2),
        lambda p: 2 * sum((p * p + p) ** 2),
    ),
}


def gradient(function, p):
    return np.array([function(p + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(p))])


@pytest.mark.parametrize("previous", [None, np.array([0.2, 0.5, 0.3])], ids=["ftrl", "mirror"])
@pytest.mark.parametrize("domain", [*DOMAINS, "polytope"])
@pytest.mark.parametrize("name", TERMS)
def test_the_problem_has_the_minimiser_value_and_multiplier_of_the_step(name, domain, previous):
    (term, formula), losses = TERMS[name], np.array([7.1, 7.0, 7.3]) - 7.5 * (domain == "box")
    rows = cb.Polytope([[1, 1, 1]], [1], [[1, -1, 0]], [0.1])
    step = cb.Step(
        losses, term, rows if domain == "polytope" else random_domain(np.random.default_rng(1), domain, 3), previous
    )

    def objective(p):
        tangent = 0 if previous is None else formula(previous) + gradient(formula, previous) @ (p - previous)
        return losses @ p + formula(p) - tangent

    problem, p = step.problem(), cb.solve(step).p
    assert [variable.name() for variable in problem.variables()] == ["p"]
    problem.var_dict["p"].value = p
    assert problem.objective.value == pytest.approx(objective(p), rel=1e-12)
    assert problem.solve(cp.CLARABEL) == pytest.approx(objective(p), rel=1e-6)
    assert problem.var_dict["p"].value == pytest.approx(p, abs=1e-3)
    if domain == "plain":
        assert problem.constraints[0].dual_value == pytest.approx(-gradient(objective, p)[p.argmax()], abs=1e-3)


def test_an_arm_that_is_held_at_zero_leaves_the_value_finite():
    problem = cb.Step([1, 0], cb.Tsallis(0.9, 0.09), cb.Simplex(upper=[1, 0])).problem()
    assert problem.solve(cp.CLARABEL) == pytest.approx(0, abs=1e-6)


def test_a_batch_has_no_single_problem():
    with pytest.raises(cb.InputError, match="rows"):
        cb.Step(np.zeros((2, 3)), cb.Shannon()).problem()


class Exponential(Term):
    """Σ w e^p, which has no cones, frame or kernel of its own."""

    name, per_arm = "exponential", True

    def expression(self, p):
        return cp.sum(cp.multiply(self.weight, cp.exp(p)))

    def value(self, p):
        return self.gradient(p).sum()

    def gradient(self, p):
        return np.exp(p) * self.weight

    def hessian(self, p):
        return Curvature(np.exp(p) * self.weight, [])

    def hessian_floor(self, lower, upper):
        return self.hessian(lower)

    def steep(self, arms):
        return np.zeros(arms, dtype=bool)

    def latex(self):
        return "e^p"


def test_a_new_term_is_one_class():
    solution = cb.solve(cb.Step([-2, -3], Exponential([1, 2]), cb.Box()))
    assert solution.p.tolist() == [math.log(2), math.log(1.5)]
    assert solution.conic_p == pytest.approx(solution.p, abs=1e-3)


def test_formulas_that_disagree_with_the_expression_give_an_error_and_no_answer():
    class Slipped(Exponential):
        def expression(self, p):
            return 1.2 * super().expression(p)

    with pytest.raises(cb.ProofError, match="conic solver found a point with the objective"):
        cb.solve(cb.Step([-2, -2.5], Slipped(), cb.Box()))


def test_a_built_in_term_is_posed_by_its_own_expression():
    class Slipped(cb.Shannon):
        def expression(self, p):
            return 1.2 * super().expression(p)

    with pytest.raises(cb.ProofError, match="where cvxpy has"):
        cb.solve(cb.Step([0, 1], Slipped()))


def test_a_learners_problems_are_those_of_the_textbook():
    learner = cb.Hedge(2, eta=1)
    learner.update(losses=[0, 1])
    (problem,) = learner.problems()
    assert problem.solve() == pytest.approx(-math.log(1 + math.exp(-1)), abs=1e-6)
    assert not problem.parameters()


def test_a_misread_custom_term_gives_an_error_and_no_answer(monkeypatch):
    monkeypatch.setattr(reader, "_exponent", lambda node, used: Fraction(3))
    with pytest.raises(cb.ProofError, match="where cvxpy has"):
        cb.solve(cb.Step([0, 0.5], cb.CustomRegularizer(lambda p: cp.sum(p**3.000001))))


def test_a_lost_restriction_gives_an_error_and_no_answer(monkeypatch):
    original = Tape.__init__
    monkeypatch.setattr(Tape, "__init__", lambda self, *parts: original(self, *parts[:-1], Forms.zeros(0)))
    with pytest.raises(cb.ProofError, match="outside the custom term's domain"):
        cb.solve(cb.Step([1, 0], cb.Shannon() + cb.CustomRegularizer(lambda p: 0 * cp.log(0.625 - p[1]))))
