"""A new term or domain is one class, as the manual shows, and nothing else has to know of it."""

import json

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest

import cvxbandits as cb
from cvxbandits.learners.templates import MirrorDescent
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.terms import Coordinatewise


class Exponential(Coordinatewise):
    name = "exponential"

    def expression(self, p):
        return self.summed(p, cp.exp)

    def f(self, p):
        return np.exp(p)

    def derivatives(self, p):
        return np.exp(p) * self.weight, np.exp(p) * self.weight

    def signed(self, arms):
        return True


class Diamond(Domain):
    name, parameters = "diamond", ("size",)

    def __init__(self, size):
        self.size = size

    def constraints(self, p):
        return [cp.norm1(p) <= self.size]


class Spread(Domain):
    name = "spread"

    def constraints(self, p):
        return [cp.sum(p) == 1, cp.sum_squares(p) <= 0.625]


def two_arms(first, second):
    """On the simplex, exp(x) − exp(1 − x) = second − first, which is a quadratic equation in exp(x)."""
    with mp.workdps(40):
        x = mp.log((second - first + mp.sqrt((second - first) ** 2 + 4 * mp.e)) / 2)
        return [float(x), float(1 - x)]


@pytest.mark.parametrize("engine", ["oracle", "fast"])
def test_a_new_term_is_proved(engine):
    solution = cb.solve(cb.Step([0, 0.5], Exponential()), engine)
    assert (solution.certified, solution.p.tolist()) == (True, two_arms(0, 0.5))
    assert cb.solve(cb.Step([0, 9], Exponential()), engine).p.tolist() == [1, 0]
    mirror = cb.Step([-1, 0.5, np.inf], 2 * Exponential(), cb.Box(None, None), [0, 0, 0])
    assert cb.solve(mirror, engine).p.tolist() == [float(mp.log(1.5)), float(mp.log(0.75)), 0]


def test_a_wrong_answer_to_a_new_term_is_a_mismatch(tmp_path):
    step, path = cb.Step([0, 0.5], Exponential()), tmp_path / "steps.jsonl"
    for p, verdict in [(two_arms(0, 0.5), "match"), (two_arms(0, 0.51), "mismatch")]:
        path.write_text(json.dumps(step.to_record() | {"p": p}))
        assert cb.check_step(step, p).verdict == cb.check_file(path).verdict == verdict
        assert verdict in str(cb.check_file(path))
    with pytest.raises(cb.UnsupportedError, match="no certificate"):
        cb.certificate(step)


def test_a_learner_with_a_new_term_is_checked():
    losses = np.random.default_rng(0).random((12, 2)) / 8
    totals = np.cumsum([[0, 0], *losses[:-1]], axis=0)
    for rate, verdict in [(1, "match"), (1.1, "mismatch")]:
        rounds = [{"p": two_arms(*rate * total), "losses": each} for total, each in zip(totals, losses, strict=True)]
        assert cb.check_rounds(cb.FTRL(2, Exponential(), eta=1), rounds).verdict == verdict


def test_formulas_that_are_not_the_expressions_are_found_out():
    class Doubled(Exponential):
        def derivatives(self, p):
            return super().derivatives(p)[0] * 2, super().derivatives(p)[1] * 2

    with pytest.raises(cb.ProofError):
        cb.solve(cb.Step([0, 0.5], Doubled()))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (cb.Step([-3, 2, 0.5], cb.Euclidean(), Diamond(2)), [1.5, -0.5, 0]),
        (cb.Step([-3, -3], cb.Shannon(), Diamond(0.5)), [0.25, 0.25]),
        (cb.Step([0, 9], cb.Shannon(), Spread()), [0.75, 0.25]),
    ],
)
def test_a_new_domain_is_proved_and_checked(step, expected):
    assert cb.solve(cb.Step.from_record(step.to_record()), "fast").p.tolist() == expected
    assert cb.check_step(step, expected, "double").verdict != "mismatch"
    assert cb.check_step(step, np.add(expected, 1e-3), "double").verdict == "mismatch"


@pytest.mark.parametrize("parent", [cb.Simplex, cb.Box, cb.Ball, cb.Polytope])
def test_a_subclass_of_a_built_in_domain_cannot_add_constraints_that_the_proof_would_miss(parent):
    with pytest.raises(cb.UnsupportedError, match=f"a subclass of {parent.__name__} cannot change its constraints"):

        class Ordered(parent):
            def constraints(self, p):
                return [*super().constraints(p), p[0] <= p[1]]


@pytest.mark.parametrize("parameter", ["total", "radius"])
def test_the_name_of_a_parameter_makes_no_domain_a_simplex_or_a_ball(parameter):
    class Capped(Domain):
        name, parameters = "capped", (parameter,)

        def constraints(self, p):
            return [p <= getattr(self, parameter)]

    setattr(domain := Capped(), parameter, 1.0)
    report = cb.check_step(cb.Step([-2, -0.75], cb.Euclidean(), domain), [1.0, 0.75], "double")
    assert report.verdict == "match" and "radius" not in str(report)


def test_a_built_in_term_keeps_its_curvature():
    with pytest.raises(cb.UnsupportedError, match="subclass Coordinatewise"):
        type("Weak", (cb.Shannon,), {"derivatives": lambda self, p: (np.log(p) / 64, 1 / (64 * p))})


def test_a_users_mirror_descent_may_have_negative_points():
    class Descent(MirrorDescent):
        regularizer, domain = cb.Euclidean(), cb.Box(-1, 1)

    learner = Descent(2)
    learner.update(losses=[1, 0.25])
    learner.update(losses=[1, 0])
    assert learner.probabilities().tolist() == [-1, 0.25]
