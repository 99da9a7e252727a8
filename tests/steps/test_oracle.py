"""The oracle's answers."""

import math
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import cvxpy as cp
import flint
import mpmath as mp
import numpy as np
import pytest
from conftest import STEPS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_steps import random_step
from reference import newton_minimiser

import cvxbandits as cb
from cvxbandits.oracle.conic import run as conic
from cvxbandits.oracle.conic.compiled import CompiledProblem
from cvxbandits.oracle.conic.pose import Posing
from cvxbandits.oracle.conic.scaling import first_frame
from cvxbandits.oracle.rough import middle

HAS_ECOS = "ECOS" in cp.installed_solvers()
SOLVERS = ["CLARABEL", "SCS", pytest.param("ECOS", marks=pytest.mark.skipif(not HAS_ECOS, reason="needs ECOS"))]


def ecos_can_pose(record):
    return all(any(round(t["q"] * d) / d == t["q"] for d in range(1, 1025)) for t in record["regularizer"] if "q" in t)


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_known_steps_come_out_bit_for_bit(solver):
    close = []
    for record in STEPS:
        step = cb.Step.from_record(record)
        if solver == "ECOS" and not ecos_can_pose(record):
            with pytest.raises(cb.UnsupportedError, match="ECOS has no power cone"):
                cb.solve(step, solver=solver)
            continue
        solution = cb.solve(step, solver=solver)
        assert (solution.p.tolist(), solution.certified) == (record["expected"], True), record["id"]
        close.append(solution.solver == solver and np.abs(solution.conic_p - solution.p).max() < 1e-3)
    assert np.mean(close) >= 0.99


@given(st.lists(st.floats(-760, 760), min_size=1, max_size=6), st.floats(0.01, 100))
def test_softmax_is_correctly_rounded_down_to_the_subnormals(exponents, weight):
    losses = [exponent * weight / 2 for exponent in exponents]
    solution = cb.solve(cb.Step(losses, weight * cb.Shannon()))
    with mp.workprec(400):
        weights = [mp.exp(-mp.mpf(loss) / weight) for loss in losses]
        truth = [w / mp.fsum(weights) for w in weights]
        exact = [Fraction(*mp.libmp.to_rational(value._mpf_)) for value in truth]
        assert solution.p.tolist() == [float(value) for value in exact]
        assert max(abs(Fraction(p) - value) for p, value in zip(solution.p, exact, strict=True)) <= solution.error_bound
        assert solution.log_p == pytest.approx([float(mp.log(value)) for value in truth], rel=1e-13, abs=1e-15)


def exact_projection(point):
    """The Euclidean projection on the simplex, in fractions."""
    ordered = sorted(point, reverse=True)
    shift = max((sum(ordered[:k]) - 1) / k for k in range(1, len(point) + 1))
    return [max(x - shift, 0) for x in point]


def is_nearest(double, value):
    return all(abs(Fraction(double) - value) <= abs(Fraction(math.nextafter(double, side)) - value) for side in (-9, 9))


@given(st.lists(st.integers(-10, 10), min_size=1, max_size=5), st.booleans())
def test_euclidean_steps_with_their_many_exact_ties(tenths, on_box):
    losses, previous = [k / 10 for k in tenths], [0.1 * (k + 1) for k in range(len(tenths))]
    point = [Fraction(x) - Fraction(loss) for x, loss in zip(previous, losses, strict=True)]
    truth = [min(max(x, -1), 1) for x in point] if on_box else exact_projection(point)
    p = cb.solve(cb.Step(losses, cb.Euclidean(), cb.Box(-1, 1) if on_box else None, previous)).p
    assert all(map(is_nearest, p, truth))


@pytest.mark.parametrize("solver", SOLVERS)
def test_exact_ties_and_near_ties(solver):
    def solved(*arguments):
        return cb.solve(cb.Step(*arguments), solver=solver).p.tolist()

    halfway = 1 - Fraction(0.3)
    below, above = 0.7, math.nextafter(0.7, 1)
    assert Fraction(below) + Fraction(above) == 2 * halfway
    assert solved([0, 50], cb.Shannon(), cb.Simplex(lower=0.3)) == [float(halfway), 0.3]
    assert solved([0, 0, 50], cb.Tsallis(), cb.Simplex(lower=0.3))[0] == float(halfway / 2)
    assert solved([0, 50], cb.TsallisShannon([[0, 1]], 2), cb.Simplex(lower=0.3))[0] == float(halfway)
    # An arm of mass e^(−10⁶) tips the balance, although no enclosure could see it.
    cap = next(
        c
        for c in (0.1 * k + 0.01 * j for k in (3, 4) for j in range(9))
        if Fraction(float(1 - Fraction(c))) > 1 - Fraction(c)
    )
    tipped = solved([0, 1e3, 1e6], cb.Shannon(), cb.Simplex(upper=[cap, 1, 1]))
    assert tipped == [cap, math.nextafter(float(1 - Fraction(cap)), 0), 0]


@pytest.mark.parametrize("alpha", [1 + math.log(3) ** 2 / 4, 40])
@pytest.mark.parametrize("mirror", [False, True])
def test_cliques_on_two_partitions_against_high_precision_newton(alpha, mirror):
    first, second, losses = [[0, 1, 2], [3]], [[0, 3], [1, 2]], [0.0, 1.5, 4.0, 2.0]

    def regularizer(p):
        masses = [sum(p[i] for i in clique) for clique in first]
        inner = [sum(p[i] * mp.log(p[i] / s) for i in clique) for clique, s in zip(first, masses, strict=True)]
        barrier = -sum(mp.log(sum(p[i] for i in clique)) for clique in second)
        return sum(h / mp.sqrt(s) - alpha * mp.sqrt(s) for h, s in zip(inner, masses, strict=True)) + barrier / 2

    previous = [0.1, 0.2, 0.3, 0.4] if mirror else None
    with mp.workdps(200):
        tilt = [
            mp.diff(lambda *p: regularizer(p), previous, unit) if mirror else 0
            for unit in np.eye(4, dtype=int).tolist()
        ]
    solution = cb.solve(cb.Step(losses, cb.TsallisShannon(first, alpha) + cb.CliqueBarrier(second) / 2, None, previous))
    truth = newton_minimiser(
        lambda p: mp.fdot(losses, p) - mp.fdot(tilt, p) + regularizer(p), [[1] * 4], [1], solution.conic_p
    )
    assert solution.p.tolist() == truth
    assert solution.conic_p == pytest.approx(truth, abs=1e-3)
    assert len(solution.problems) > 1


@pytest.mark.parametrize("engine", ["oracle", "fast"])
def test_small_and_degenerate_steps(engine):
    def solved(*arguments):
        return pytest.approx(
            cb.solve(cb.Step(*arguments), engine).p.tolist(), rel=0 if engine == "oracle" else 1e-14, abs=0
        )

    for term in [cb.Shannon(), cb.Tsallis(0.3), cb.LogBarrier(), cb.Euclidean()]:
        assert solved([7], term) == [1]
        assert solved([3, 3, 3], term) == [1 / 3] * 3
        assert solved([0, 1, 2, 3], term, cb.Simplex(lower=0.25)) == [0.25] * 4
        assert solved([0, 5], term, cb.Simplex(upper=1, total=2)) == [1, 1]
        assert solved([0, 5], term, cb.Box(0.5, 0.5)) == [0.5, 0.5]
        assert solved([4, 4, 0], term, cb.Simplex(lower=[0, 0, 0.5], upper=[1, 1, 0.5])) == [0.25, 0.25, 0.5]
    assert solved([4, 4, 0], cb.Shannon(), cb.Simplex(upper=[1, 1, 0])) == [0.5, 0.5, 0]
    assert solved([0, 9], cb.Euclidean() + 0 * cb.LogBarrier()) == [1, 0]
    assert solved([0, 2], cb.Euclidean([4, 0]) + cb.LogBarrier([0, 1]), cb.Box()) == [0, 0.5]
    assert solved([1, 0, 0, 5], cb.CliqueBarrier([[0, 1], [2, 3]])) == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize(
    "term", [cb.Shannon(), cb.Tsallis(), cb.LogBarrier(), cb.Euclidean(), cb.Shannon() + cb.LogBarrier()]
)
@pytest.mark.parametrize("power", [-1000, -300, 300, 1000])
def test_scaling_the_whole_objective_changes_nothing(term, power):
    losses, factor = np.array([0, 0.25, 0.5, 64]), 2.0**power
    expected = cb.solve(cb.Step(losses, term)).p
    assert cb.solve(cb.Step(losses * factor, term * factor)).p.tolist() == expected.tolist()
    assert cb.solve(cb.Step(losses * factor, term * factor), "fast").p == pytest.approx(expected, rel=1e-11, abs=0)


def test_the_ends_of_the_doubles():
    assert cb.solve(cb.Step([-1e308, 1e308], cb.Shannon())).p.tolist() == [1, 0]
    assert cb.solve(cb.Step([0, 2.0**1000], cb.LogBarrier())).p.tolist() == [1, 2.0**-1000]
    assert cb.solve(cb.Step([0, 0], cb.LogBarrier(), previous=[1, 5e-324])).p.tolist() == [1, 5e-324]
    assert cb.solve(cb.Step([0, 1e200], cb.Shannon())).log_p[1] == pytest.approx(-1e200)
    assert cb.solve(cb.Step([0, -5000], cb.Shannon(), log_previous=[0, -5000])).p.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("term", "cone"),
    [(cb.Shannon(), "exp"), (cb.LogBarrier(), "exp"), (cb.Tsallis(0.9996), "p3d")],
)
def test_a_user_can_print_and_solve_the_problem(term, cone):
    solution = pickle.loads(pickle.dumps(cb.solve(cb.Step([0, 1, 3], term, cb.Simplex(lower=0.1)))))
    problem = solution.problem
    assert "minimize" in str(problem)
    assert getattr(problem.get_problem_data(cp.CLARABEL)[0]["dims"], cone) in (3, [getattr(term, "q", 0)] * 3)
    problem.solve(cp.CLARABEL)
    assert problem.var_dict["p"].value == pytest.approx(solution.p, abs=1e-3)
    assert pickle.loads(pickle.dumps(solution)).p.tolist() == solution.p.tolist()


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_the_direct_route_hands_clarabel_what_cvxpy_would(seed):
    step = random_step(seed).row()
    with np.errstate(all="ignore"):
        frame = first_frame(step)
        posing = Posing(step, frame, middle(step), power_cones=True)
        problem, xi = posing.problem()
        values = posing.values()
    quadratic, costs, matrix, totals = CompiledProblem(problem, xi).data(values)
    theirs = posing.problem()[0].get_problem_data(cp.CLARABEL)[0]

    def dense(m):
        return type(theirs["A"])((m.data, m.indices, m.indptr), m.shape).toarray()

    for ours, expected in [(costs, theirs["c"]), (totals, theirs["b"]), (dense(matrix), theirs["A"].toarray())]:
        np.testing.assert_allclose(ours, expected, rtol=1e-14)
    np.testing.assert_allclose(dense(quadratic), np.triu(theirs["P"].toarray()) if "P" in theirs else 0, rtol=1e-14)


def test_the_conic_answer_does_not_depend_on_earlier_solves():
    steps = [cb.Step(np.arange(5) * k, k * cb.Tsallis() + cb.Euclidean(k)) for k in (1, 1e6, 1e-3)]
    conic.PROBLEMS.clear()
    first = cb.solve(steps[0]).conic_p
    assert [cb.solve(step).conic_p for step in reversed(steps)][-1].tolist() == first.tolist()


def test_the_next_solver_answers_when_one_fails(monkeypatch):
    monkeypatch.setattr(CompiledProblem, "solve", lambda *arguments: ("NumericalError", None))
    solution = cb.solve(cb.Step.from_record(STEPS[2]))
    assert (solution.solver, solution.p.tolist()) == ("SCS", STEPS[2]["expected"])


def test_a_failure_of_every_solver_is_reported_in_their_own_words(monkeypatch):
    def broken(*arguments, **options):
        raise ValueError("out of cones")

    monkeypatch.setattr(CompiledProblem, "solve", lambda *arguments: ("NumericalError", None))
    monkeypatch.setattr(cp.Problem, "solve", broken)
    step = cb.Step.from_record(STEPS[2])
    solution = cb.solve(step)
    assert (solution.solver, solution.conic_p, solution.p.tolist()) == (None, None, STEPS[2]["expected"])
    assert "CLARABEL: it ended with the status NumericalError; SCS: ValueError: out of cones" in repr(solution)
    assert solution.problem.is_dcp()
    with pytest.raises(cb.ProofError, match=r"NumericalError.*out of cones"):
        cb.solve(step, certify=False)


def test_threads_get_the_same_answers_and_global_state_is_left_alone():
    def answer(job):
        return cb.solve(cb.Step.from_record(job[0]), solver=job[1]).p.tolist()

    jobs = [(record, solver) for record in STEPS[::4] for solver in ("Clarabel", "SCS")]
    answer(jobs[0])
    with flint.ctx.workprec(77):
        before = flint.ctx.prec, np.geterr(), list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(answer, jobs)) == [record["expected"] for record, _ in jobs]
        assert (flint.ctx.prec, np.geterr(), list(warnings.filters)) == before


def test_a_very_large_step_is_posed_with_constants():
    for losses in (np.linspace(0, 30, 20_000), np.linspace(9, 0, 20_000)):
        solution = cb.solve(cb.Step(losses, cb.Shannon()))
        assert solution.p == pytest.approx(np.exp(-losses) / np.exp(-losses).sum(), rel=1e-13, abs=0)
        assert solution.conic_p == pytest.approx(solution.p, abs=1e-5)
    assert not solution.problem.parameters()


def test_the_cache_of_problems_is_bounded():
    for arms in range(1, conic.PROBLEMS.maxsize + 5):
        cb.solve(cb.Step(np.zeros(arms), cb.Shannon()))
    assert len(conic.PROBLEMS) == conic.PROBLEMS.maxsize


def test_an_underflowed_arm_that_only_caps_feed_is_proved():
    cliques = [[0, 1, 2]]
    term = cb.TsallisShannon(cliques, alpha=1.9526058603047183, weight=9.610438504078044)
    losses = [1430.3724225585322, 8924.225666056367, 27.32212816938252]
    step = cb.Step(losses, term + cb.CliqueBarrier(cliques, weight=15.86933967093614), cb.Simplex(upper=1, total=2))
    solution = cb.solve(step)
    assert solution.p.tolist() == [1, 0, 1]
    # At mass 2 the term is entropy of weight w/√2, and arm 0 is just below its cap.
    assert solution.log_p[1] == pytest.approx((losses[0] - losses[1]) * math.sqrt(2) / term.weight, rel=1e-12)


def test_a_tie_beside_an_underflowed_arm_of_the_same_clique():
    cap = 0.2832306235522494  # 1 − cap is halfway between two doubles, and arm 0 takes a little of it
    term = cb.TsallisShannon([[0, 1, 2]], 2, 4000)
    p = cb.solve(cb.Step([1e8, 0, 430], term, cb.Simplex(upper=[2, cap, 2]))).p
    assert p[:2].tolist() == [0, cap]
    assert Fraction(p[2]) + Fraction(math.nextafter(p[2], 1)) == 2 * (1 - Fraction(cap))


def test_a_bound_that_is_met_with_no_push_on_it():
    term = cb.Shannon([1, 0]) + cb.Euclidean([0, 1])
    assert cb.solve(cb.Step([1, 0], term, cb.Polytope(A_ub=np.eye(2), b_ub=[1, 1]))).p.tolist() == [math.exp(-2), 0]


def test_a_tie_on_a_box_beside_an_irrational_arm():
    step = cb.Step([1, -0.7], cb.Shannon([1, 0]) + cb.Euclidean([0, 1]), cb.Box(), [0.5, 0.2])
    assert cb.certificate(step)["p"] == [math.exp(-1) / 2, float(Fraction(0.7) + Fraction(0.2))]


def test_slopes_beyond_the_oracles_precision_are_refused_for_that_reason():
    with pytest.raises(cb.ProofError, match="more precision"):
        cb.solve(cb.Step([0, 0.5], cb.Shannon() + cb.LogBarrier(), cb.Box(), log_previous=[-1, -1e5]))


def test_no_solver_prints(capfd):
    p = cp.Variable()

    class Chatty(cp.Problem):
        def solve(self, **options):
            print("WARNING - large residual")
            return super().solve(**options)

    conic.run_problem(Chatty(cp.Minimize(cp.square(p - 1))), "SCS")
    for seed in range(60):
        cb.solve(random_step(seed), solver="SCS")
    assert (p.value.round(3), *capfd.readouterr()) == (1, "", "")


def test_ordinary_clique_steps():
    learner = cb.TsallisShannonFTRL(100, np.arange(100).reshape(20, 5).tolist(), horizon=10_000)
    losses = np.random.default_rng(0).random((10, 100)) * np.geomspace(5, 2000, 10)[:, None]
    step = cb.Step(losses, 10 * learner.regularizer + learner.fixed, learner.domain)
    assert cb.solve(step).p == pytest.approx(cb.solve(step, "fast").p, rel=1e-11, abs=0)
