"""Sparse Tsallis, complement entropy, l1 and quadratic terms, fixed terms, the ball, open boxes and masked arms."""

import json
import math

import cvxpy as cp
import numpy as np
import pytest
from conftest import CASES, read_lines
from optimality import confirms
from random_wide import wide_step

import cvxbandits as cb
from cvxbandits import L1, Ball, Box, ComplementShannon, Euclidean, Quadratic, Shannon, Simplex, Step, Tsallis
from cvxbandits.balls import precision
from cvxbandits.oracle import search
from cvxbandits.verify import rejection

WIDE = read_lines(CASES / "wide-steps.jsonl")
INF, SPACE, HYBRID = math.inf, Box(None, None), Tsallis() + ComplementShannon()
ONES, ROUNDED = Quadratic(np.ones((3, 3))), Quadratic(np.outer([0.1, 0.7, 0.3], [0.1, 0.7, 0.3]))


def test_the_known_steps_are_right_to_the_last_bit_and_verify(command, tmp_path):
    status, output, _ = command("solve", CASES / "wide-steps.jsonl", "--certificate")
    records = [json.loads(line) for line in output.splitlines()]
    assert (status, [record["p"] for record in records]) == (0, [record["expected"] for record in WIDE])
    assert all(np.allclose(record["conic_p"], record["p"], rtol=0, atol=1e-3) for record in records)
    (tmp_path / "proved.jsonl").write_text(output)
    assert command("verify", tmp_path / "proved.jsonl")[0] == command("check", tmp_path / "proved.jsonl")[0] == 0


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("record", WIDE[::3], ids=lambda record: record["id"])
def test_the_textbook_problem_has_the_same_minimiser(record):
    step = Step.from_record(record)
    for problem in (step.problem(), cb.solve(step).problem):
        problem.solve(solver="CLARABEL")
        assert problem.var_dict["p"].value == pytest.approx(record["expected"], abs=2e-3)


@pytest.mark.parametrize("term", [Tsallis(1.5, 2), Tsallis(3), ComplementShannon(2), L1([1, 2, 3]), 2 * ROUNDED])
def test_the_formulas_agree_with_cvxpy(term):
    p = cp.Variable(3)
    p.value = np.array([0.2, 0.7, 0.4]) * ([1, -1, 1] if term.signed(3) else 1)
    expression = term.expression(p)
    assert term.value(p.value) == pytest.approx(expression.value)
    assert term.gradient(p.value) == pytest.approx(expression.grad[p].toarray().ravel())
    differences = [(term.gradient(p.value + h) - term.gradient(p.value - h)) / 2e-6 for h in 1e-6 * np.eye(3)]
    assert term.hessian(p.value).dense() == pytest.approx(np.array(differences), abs=1e-7)
    floor = term.hessian_floor(p.value - 0.1, p.value + 0.1).dense()
    assert all(np.linalg.eigvalsh(term.hessian(p.value + d).dense() - floor).min() > -1e-12 for d in (-0.1, 0.1))


def solvable(seeds, **options):
    for seed in seeds:
        try:
            step = wide_step(seed, **options)
            yield step, cb.solve(step)
        except cb.InputError as error:
            assert any(cause in str(error) for cause in ("unbounded", "indefinite", "empty"))


@pytest.mark.parametrize(
    "terms",
    [
        ["sparse"],
        ["steep", "complement"],
        ["euclidean", "l1"],
        ["quadratic", "l1"],
        ["low-rank", "steep"],
        ["steep"] * 2,
    ],
    ids="+".join,
)
@pytest.mark.parametrize("domain", ["m-set", "box", "ball"])
def test_random_steps_meet_their_optimality_conditions_in_mpmath(terms, domain):
    solved = list(solvable(range(4), terms=terms, domain=domain, most_spread=1e2))
    assert solved
    for step, solution in solved:
        assert confirms(step.to_record(), solution.p.tolist())


def test_mpmath_sees_an_error_of_one_ulp():
    for record in WIDE[::6]:
        step, p = Step.from_record(record), np.array(record["expected"])
        assert confirms(step.to_record(), p.tolist())
        p[abs(p).argmax()] *= 1 - 2.0**-52
        assert not confirms(step.to_record(), p.tolist())


def test_any_mixture_has_a_certificate_and_is_proved_from_any_start():
    for step, solution in solvable(range(30)):
        record = cb.certificate(step, solution.p)
        assert Step.from_record(json.loads(json.dumps(record))).to_record() == step.to_record()
        assert rejection(record | {"p": np.nextafter(np.nextafter(solution.p, INF), INF).tolist()})
        assert search.prove_near(step, np.zeros(step.arms))[0].tolist() == solution.p.tolist()


def test_the_general_proof_agrees_with_the_quick_ones():
    for step, solution in solvable(range(1, 10), terms=["euclidean", "l1", "complement"], most_spread=1e2):
        row, kept = step.row().unmasked()
        with np.errstate(all="ignore"), precision(search.first_precision(row)):
            assert search.ROUTES[-1](row, solution.p[kept]).p.tolist() == solution.p[kept].tolist()


EXACT = {
    "sparsemax at its threshold": (Step([0, 1, 1], Tsallis(2)), [1, 0, 0]),
    "entmax at its threshold": (Step([0, 2, 2], Tsallis(1.5)), [1, 0, 0]),
    "a flat threshold": (Step([0, 0.5, 0.5], Tsallis(3)), [1, 0, 0]),
    "a very flat threshold": (Step([0, 0.125, 0.125], Tsallis(9)), [1, 0, 0]),
    "a flat threshold on a polytope": (Step([0, 0.5, 0.5], Tsallis(3), cb.Polytope([[1, 1, 1]], [1])), [1, 0, 0]),
    "a previous point with a zero": (Step([0, 0, 0], Tsallis(3), None, [0.25, 0.75, 0]), [0.25, 0.75, 0]),
    "a tie beside a floor": (Step([0, 50, 50], Tsallis(1.5), Simplex(lower=[0, 0.3, 0])), [0.7, 0.3, 0]),
    "a tie between floors": (Step([9, 0, 9], Tsallis(1.25), Simplex(lower=0.5 / 3)), [0.5 / 3, 1 - 1 / 3, 0.5 / 3]),
    "all but 1 and all but 0": (Step([0, 1e6, 1e6], Shannon() + ComplementShannon()), [1, 0, 0]),
    "the only point below 1": (Step([0, 1, 2], HYBRID, Simplex(total=3)), [1, 1, 1]),
    "both edges of a kink": (Step([1, -1, 2], Euclidean() + L1(), SPACE), [0, 0, -1]),
    "a kink from a previous point": (Step([1, -1, 2], Euclidean(), SPACE, [0, 0, 0], fixed=L1([1, 2, 0])), [0, 0, -2]),
    "l1 alone": (Step([3, -2, 0.5], L1(), Box(-1, 1)), [-1, 1, 0]),
    "fixed terms alone": (Step([1, -1], Euclidean(0), SPACE, [5, 5], fixed=Euclidean()), [-1, 1]),
    "bounds on one side": (Step([-3, 3], Euclidean(), Box([None, 0], [1, None])), [1, 0]),
    "a term's own floor": (Step([-1, 2], Tsallis(2), SPACE), [1, 0]),
    "a ball that is touched": (Step([-3, -4], Euclidean(), Ball(5)), [3, 4]),
    "a ball that is touched by a flat term": (Step([-0.5, 0], Tsallis(3), Ball()), [1, 0]),
    "an active ball with a zero": (Step([-3, -4, 0], Euclidean(), Ball()), [0.6, 0.8, 0]),
    "an active ball with a matrix": (Step([-6, -8, 0], Quadratic(np.eye(3)), Ball(5)), [3, 4, 0]),
    "an active ball with l1 alone": (Step([-4, 5, 0.5], L1(), Ball(5)), [3, -4, 0]),
    "a tie inside a ball": (Step([2**-54, 0], Euclidean(), Ball(), [1, 0]), [1, 0]),
    "a singular matrix at a vertex": (Step([1, 2, 3], ONES), [1, 0, 0]),
    "a singular matrix along the simplex": (Step([0, 0], Quadratic([[1, -1], [-1, 1]])), [0.5, 0.5]),
    "a badly scaled matrix": (Step([1, 1], Quadratic([[2.0**-70, 0], [0, 2.0**70]]), SPACE), [-(2.0**70), -(2.0**-70)]),
    "a masked arm has no floor": (Step([0, INF], cb.LogBarrier(), Simplex(lower=0.1)), [1, 0]),
    "a masked clique": (Step([0, INF, 0], cb.CliqueBarrier([[0], [1], [2]])), [0.5, 0, 0.5]),
    "a masked arm with no past": (Step([0, INF, 0], Shannon(), log_previous=[-1, -INF, -1]), [0.5, 0, 0.5]),
    "a masked column": (Step([0, INF, 1], Shannon(), cb.Polytope([[1, 1, 1]], [1], [[1, 2, 0]], [0.5])), [0.5, 0, 0.5]),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_case(name):
    step, expected = EXACT[name]
    assert cb.certificate(step)["p"] == expected


def test_logarithms_survive_where_every_arm_rounds_to_0_or_1():
    solution = cb.solve(Step([0, 1e6], Shannon() + ComplementShannon()))  # 1 − p₀ = p₁, so ln p₁ = −10⁶/2
    assert solution.log_p.tolist() == [0, -5e5]


def test_a_custom_term_goes_with_masks_and_the_ball():
    entropy, square = (cb.CustomRegularizer(f) for f in (lambda p: -cp.sum(cp.entr(p)), cp.sum_squares))
    assert cb.solve(Step([0, INF, 0], entropy)).p.tolist() == [0.5, 0, 0.5]
    assert cb.solve(Step([-31, 41], square + L1(), Ball(5))).p.tolist() == [3, -4]


def test_each_row_of_a_batch_has_its_own_matrix_weights_and_masks():
    matrices = np.array([np.diag([1.0, 2, 4]), np.diag([4.0, 2, 1])])
    step = Step([[-3, -3, INF], [-6, INF, -6]], Quadratic(matrices), SPACE, fixed=L1([[1], [2]]))
    solution = cb.solve(step)
    assert solution.p.tolist() == [[2, 1, 0], [1, 0, 4]]
    assert search.prove_near(step, solution.log_p, solution.p)[0].tolist() == solution.p.tolist()


MEANINGLESS = {
    "every arm is masked": lambda: Step([INF, INF], Shannon()),
    "Infinity to mask": lambda: Step([0, -INF], Shannon()),
    "not masked.*empty": lambda: Step([0, INF], Shannon(), Simplex(upper=1, total=2)),
    "other than 1": lambda: Tsallis(1),
    "at most 16": lambda: Tsallis(17),
    "must be symmetric": lambda: Quadratic([[1, 0.2], [0.1, 1]]),
    "eigenvalue -1": lambda: Quadratic([[1, 2], [2, 1]]),
    "square matrix": lambda: Quadratic([1, 2]),
    "3 rows, but there are 2": lambda: Step([0, 1], ONES),
    "slightly indefinite": lambda: Step([1, 2, 3], ROUNDED),
    "up to 300 arms": lambda: Step(np.zeros(301), Quadratic(np.eye(301))),
    "radius": lambda: Ball(0),
    "lower: expected a finite": lambda: Box(INF, None),
    "entry above 1": lambda: Step([0, 1, 2], HYBRID, Simplex(total=4)),
    "at most 1 with a complement": lambda: Step([0], ComplementShannon(), Box(2, 3)),
    "0 or more with a tsallis": lambda: Step([0, 1], Tsallis(2), Box(-1, 1)),
    "complement_shannon has a gradient": lambda: Step([0, 1], HYBRID, None, [1, 1e-3]),
    "l1 has a gradient": lambda: Step([0, 1], Euclidean() + L1(), SPACE, [0, 1]),
    "fixed: expected one such": lambda: Step([0, 1], Shannon(), fixed="l1"),
    "problem is unbounded": lambda: Step([1, 0], Tsallis(), Box(0, None)),
    "is unbounded": lambda: Step([3, 0], L1(), SPACE),
    "unbounded": lambda: Step([1, 2, 3], ONES, SPACE),
    "minimiser is not unique": lambda: Step([3, 3, 4], L1()),
    "is not unique": lambda: Step([1, -1, 0.5], L1(), Ball()),
    "not unique": lambda: Step([1, 1, 1], ONES, SPACE),
}


@pytest.mark.parametrize("cause", MEANINGLESS)
def test_a_step_without_a_meaning_is_an_error_that_names_the_cause(cause):
    with pytest.raises(cb.CvxbanditsError, match=cause):
        cb.solve(MEANINGLESS[cause]())


@pytest.mark.parametrize("spelling", ["Infinity", "inf", '"Infinity"', "1e999"])
def test_a_mask_may_be_spelled_as_other_languages_do(command, tmp_path, spelling):
    (tmp_path / "step.jsonl").write_text('{"losses": [0, ' + spelling + '], "regularizer": [{"name": "shannon"}]}')
    assert json.loads(command("solve", tmp_path / "step.jsonl", "--json")[1])["p"] == [1, 0]
