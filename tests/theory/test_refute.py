"""`refute` on claims whose truth is known. Counterexamples are checked again in mpmath, by bisection."""

import math
from fractions import Fraction
from types import SimpleNamespace

import cvxpy as cp
import flint
import mpmath as mp
import numpy as np
import pytest
from scipy import special

import cvxbandits as cb
from cvxbandits import theory

ENTROPY = cb.Shannon()
HYBRID = cb.Tsallis(0.5) / 4 + cb.ComplementShannon()  # −√p + (1 − p) ln(1 − p)
HYBRID_IN_CVXPY = cb.CustomRegularizer(lambda p: -cp.sum(cp.sqrt(p)) - cp.sum(cp.entr(1 - p)))

# f, f′ and f″
MP_ENTROPY = (lambda p: p * mp.log(p), lambda p: mp.log(p) + 1, lambda p: 1 / p)
MP_HYBRID = (
    lambda p: -mp.sqrt(p) + (1 - p) * mp.log(1 - p),
    lambda p: -1 / (2 * mp.sqrt(p)) - mp.log(1 - p) - 1,
    lambda p: p**-1.5 / 4 + 1 / (1 - p),
)
MP_CUBE = (lambda p: p**3 / 6, lambda p: p**2 / 2, lambda p: p)


@pytest.fixture(autouse=True)
def _sixty_digits():
    with mp.workdps(60):
        yield


def stability(constant):
    def claim(s):
        left = s.losses @ (s.previous - s.p) - s.divergence(s.p, s.previous)
        return left, constant * (s.losses**2 / s.curvature(s.previous)).sum()

    return claim


def bisected(rising, low, high):
    for _ in range(48):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return (low + high) / 2


def stability_in_mpmath(functions, constant, previous, losses):
    """The sides, with the left as minus the step's optimal value, which an error in p moves only to second order."""
    f, slope, curvature = functions
    previous, losses = [mp.mpf(x) for x in previous], [mp.mpf(x) for x in losses]
    arms = list(zip(previous, losses, strict=True))

    def answers(price):
        return [bisected(lambda p, q=q, c=c: slope(p) - slope(q) + c - price, mp.mpf(0), mp.mpf(1)) for q, c in arms]

    price = bisected(lambda price: sum(answers(price)) - 1, min(losses), max(losses))
    left = 0
    for p, (q, c) in zip(answers(price), arms, strict=True):
        left += (c - price) * (q - p) - (f(p) - f(q) - slope(q) * (p - q))
    return left, constant * sum(c * c / curvature(q) for q, c in arms)


def softmax(s, eta=1):
    weights = s.previous * np.exp(-eta * s.losses)
    return weights / weights.sum()


def midpoint(ball):
    return mp.mpf(ball.mid().str(80, radius=False))


@pytest.mark.parametrize(
    ("regularizer", "functions", "constant", "losses", "seed"),
    [
        (HYBRID, MP_HYBRID, 0.5, (0, 10), 0),
        (HYBRID, MP_HYBRID, 1, (0, 10), 1),
        (HYBRID_IN_CVXPY, MP_HYBRID, 0.5, (0, 10), 0),
        (ENTROPY, MP_ENTROPY, 1, (-10, 10), 3),
        (ENTROPY, MP_ENTROPY, 0.4999, (0, 10), 4),  # false only near the boundary and at small losses
        (cb.Tsallis(3), MP_CUBE, 0.5, (0, 1), 5),
    ],
)
def test_a_false_claim_is_refuted_with_short_numbers(regularizer, functions, constant, losses, seed):
    found = cb.refute(stability(constant), regularizer, losses=losses, seed=seed)
    assert found.refuted is True
    assert sum(map(Fraction, found.previous)) == 1
    assert found.previous.min() > 0
    assert losses[0] <= found.losses.min() <= found.losses.max() <= losses[1]
    assert max(Fraction(x).denominator for x in [*found.previous, *found.losses]) <= (2**18 if seed == 4 else 128)
    left, right = stability_in_mpmath(functions, constant, found.previous, found.losses)
    assert left > right
    assert [found.left, found.right, found.ratio] == pytest.approx([left, right, left / right], rel=1e-9, abs=0)


def test_one_step_of_the_hybrid():
    previous, losses = [1 / 64, 1 / 64, 31 / 32], [0, 0, 8]
    found = theory.evaluate(stability(0.5), cb.Step(losses, HYBRID, previous=previous))
    assert found.violated
    assert abs(midpoint(found.left) - stability_in_mpmath(MP_HYBRID, 0.5, previous, losses)[0]) < 1e-25


@pytest.mark.parametrize("regularizer", [ENTROPY, cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))])
def test_the_ratio_of_the_entropy_bound_is_at_most_a_half(regularizer):
    found = cb.refute(stability(1), regularizer, arms=2, tries=300)
    assert not found.refuted
    assert 0.499 < found.ratio <= 0.5
    assert str(found).startswith("not refuted")
    previous, losses = (np.array([mp.mpf(x) for x in values]) for values in (found.previous, found.losses))
    with mp.workdps(150):
        left = previous @ losses + mp.log(previous @ [mp.exp(-c) for c in losses])
        assert found.ratio == pytest.approx(left / (previous @ losses**2), rel=1e-9)


def test_rounding_inside_the_claim_does_not_hide_the_ratio():
    found = cb.refute(lambda s: (np.exp(-s.losses[0]) - 1 + s.losses[0], s.losses[0] ** 2), ENTROPY, tries=600)
    assert not found.refuted
    assert 0.4999 < found.ratio <= 0.5


@pytest.mark.parametrize("value", [5e-324, 1e-310, 2.3e-308, 1e308, 1.7976931348623157e308, -0.0, np.inf])
def test_the_ends_of_the_doubles_can_be_constants(value):
    step = cb.Step([0, 1], ENTROPY, previous=[0.5, 0.5])
    assert theory.evaluate(lambda s: (s.p[0], -value), step).violated


def jensen(s):
    return -np.log(s.previous @ np.exp(-s.losses)), s.previous @ s.losses


def test_evaluate_takes_a_point_off_the_simplex_as_given():
    found = theory.evaluate(jensen, cb.Step([1, 1], ENTROPY, previous=[0.3, 0.3]))
    assert found.violated
    assert [float(found.left), float(found.right)] == pytest.approx([1 - math.log(0.6), 0.6])


def test_a_previous_point_that_can_move_only_one_way():
    step = cb.Step([1, 0], ENTROPY + cb.ComplementShannon(), previous=[1 - 1e-15, 1e-15])
    assert theory.evaluate(lambda s: (s.p[0], 0.5), step).violated  # a loss of 1 leaves the first arm near 1


def test_a_rounded_number_that_cannot_move_alone():
    domain = cb.Polytope(A_eq=[[1, 1, 1], [1, 0, 0], [2, 0, 0]], b_eq=[1, 0.1, 0.2])
    step = cb.Step([0, 1, 2], ENTROPY, domain, previous=[0.5, 0.25, 0.25])
    assert not theory.evaluate(lambda s: (10 * s.p[0], 1), step).violated
    assert theory.evaluate(lambda s: (11 * s.p[0], 1), step).violated


@pytest.mark.parametrize("regularizer", [ENTROPY, cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))])
@pytest.mark.parametrize("loss", [1e4, 1e9])
def test_an_entry_far_below_the_doubles_has_a_logarithm(regularizer, loss):
    step = cb.Step([0, loss], regularizer, previous=[0.5, 0.5])
    found = theory.evaluate(lambda s: (s.divergence(s.previous, s.p), 2000), step)
    assert found.violated
    assert abs(midpoint(found.left) - (loss / 2 - mp.log(2))) + float(found.left.rad()) < 1e-20


def test_huge_and_infinite_sides_are_refuted():
    found = cb.refute(lambda s: (s.divergence(s.previous, s.p), 2000), ENTROPY, losses=(0, 1e4))
    assert found.refuted
    assert found.left == pytest.approx(
        found.previous @ found.losses + special.logsumexp(-found.losses, b=found.previous)
    )
    found = cb.refute(lambda s: (-(s.previous * np.log(s.p)).sum(), 1000), cb.Euclidean())
    assert (found.refuted, found.left, found.ratio, found.excess) == (True, np.inf, np.inf, np.inf)
    assert cb.solve(found.step, "fast").p.min() == 0


def test_an_infinity_of_unknown_sign_or_size_proves_nothing():
    step = cb.Step([0, 4], cb.Euclidean(), previous=[0.5, 0.5])  # p is (1, 0)
    for claim in (
        lambda s: (0, s.p[1] * np.log(s.p[1])),
        lambda s: (0, (s.p[0] / 3 - Fraction(1, 3)) * np.log(s.p[1])),
        lambda s: (-np.log(s.p[1]), -2 * np.log(s.p[1])),
        lambda s: (1 / s.p, 2),
    ):
        with pytest.raises(cb.ProofError, match="cannot be judged"):
            theory.evaluate(claim, step)
    assert not theory.evaluate(lambda s: (np.log(s.p), 0), step).violated


def test_a_ratio_is_printed_with_its_undecided_steps():
    found = cb.refute(lambda s: (np.sqrt(s.p[0] - 0.5), 1), ENTROPY, tries=100)
    assert found.undecided
    assert f"{found.undecided} were undecided and the claim may fail there" in str(found)


@pytest.mark.parametrize("tries", [1, 9, 50])
def test_the_number_of_tries_is_kept(tries):
    assert cb.refute(lambda s: (s.p[0], 2), ENTROPY, tries=tries).tried == tries


def test_fractions_and_mixed_arrays():
    found = cb.refute(lambda s: (np.log(s.p + Fraction(1, 10)), 0), ENTROPY, tries=60)
    assert found.refuted
    assert found.left == pytest.approx(math.log(softmax(found).max() + 0.1))
    with pytest.raises(cb.InputError, match=r"Write np\.hstack"):
        cb.refute(lambda s: (np.log(np.array([s.p[0], 2.0])), 1), ENTROPY, tries=20)


def mixed_arithmetic(np_or_mp, p, losses):
    log, exp, sqrt = np_or_mp
    return (log(p[0]) * exp(-losses[1]) + sqrt(abs(p[1] - p[2])) + 2 ** -p[0] + p[1] ** p[2] - (p[0] - 1) ** 3) / 4


ARITHMETIC = [
    (
        lambda s: mixed_arithmetic((np.log, np.exp, np.sqrt), s.p, s.losses),
        lambda p, c: mixed_arithmetic((mp.log, mp.exp, mp.sqrt), p, c),
    ),
    (lambda s: np.dot(s.p, s.losses) + np.ones(3) @ s.p[::-1], lambda p, c: p @ c + 1),
    (lambda s: np.maximum(s.p, 0.25).sum() + np.minimum(s.p[0], s.p[1]), lambda p, c: p[0] + 0.5 + p[1]),
    (lambda s: np.maximum(s.p, s.p + 0).max() - s.p.min() + s.p.mean(), lambda p, c: p[0] - p[2] + mp.mpf(1) / 3),
    (lambda s: np.log(np.where(s.losses > 0, s.p, 1.0)).sum(), lambda p, c: mp.log(p[1] * p[2])),
    (lambda s: np.clip(s.p, 0.125, 0.5) @ [1, 2, 4], lambda p, c: 0.5 + 2 * p[1] + 0.5),
    (lambda s: np.linalg.norm(s.p - softmax(s)) + np.linalg.norm(s.p), lambda p, c: mp.sqrt(p @ p)),
    (lambda s: s.p @ s.hessian(s.p) @ s.p + s.gradient(s.p) @ s.p - s.value(s.p), lambda p, c: 2),
    (lambda s: np.sum(s.p @ s.losses) + np.max(s.p[0]) + np.mean(s.p[1]), lambda p, c: p @ c + p[0] + p[1]),
    (lambda s: np.linalg.norm(s.p, 3) + np.linalg.norm(s.p, np.inf), lambda p, c: mp.cbrt(sum(p**3)) + p[0]),
    (lambda s: np.linalg.norm(s.p - softmax(s), 1.5), lambda p, c: 0),
    (lambda s: np.exp(np.ones_like(s.p) + np.zeros_like(s.p)) @ np.full_like(s.p, 2), lambda p, c: 6 * mp.e),
    (lambda s: np.log(np.hstack([s.p[0], 2.0])).sum(), lambda p, c: mp.log(2 * p[0])),
    (lambda s: np.dot(s.p[0], s.p).sum() + np.where(s.losses > 0, s.p[1], 0).sum(), lambda p, c: p[0] + 2 * p[1]),
    (lambda s: np.clip(s.p[0], 0, 0.5) + np.append(s.p, s.p[1]).sum(), lambda p, c: 1.5 + p[1]),
    (lambda s: s.divergence([1, 0, 0], s.p), lambda p, c: -mp.log(p[0])),
]


@pytest.mark.parametrize(("side", "expected"), ARITHMETIC)
def test_numpy_arithmetic_on_balls(side, expected):
    weights = np.array([mp.mpf(0.5), mp.exp(-1) / 4, mp.exp(-2) / 4])
    left = theory.evaluate(lambda s: (side(s), 0), cb.Step([0, 1, 2], ENTROPY, previous=[0.5, 0.25, 0.25])).left
    assert left.rad() < 1e-30
    assert abs(midpoint(left) - expected(weights / weights.sum(), np.array([0, 1, 2]))) < 1e-30


def test_a_divergence_is_enclosed_where_an_entry_is_too_small_for_its_logarithm():
    step = cb.Step([0, 1e9], ENTROPY, previous=[0.25, 0.75])
    left = theory.evaluate(lambda s: (s.divergence(s.p, s.previous), 0), step).left
    assert abs(midpoint(left) - mp.log(4)) + float(left.rad()) < 1e-30


def stored(s):
    floats = np.zeros(3)
    floats[0] = s.p[0]
    return floats.sum(), 1


@pytest.mark.parametrize(
    ("claim", "operation"),
    [
        (lambda s: (float(s.p.sum()), 1), "float"),
        (lambda s: (math.sqrt(s.p.sum()), 1), "math.sqrt"),
        (lambda s: (s.p.astype(float).sum(), 1), "astype"),
        (lambda s: (np.sum(s.p, dtype=float), 1), "dtype"),
        (lambda s: (np.round(s.p.sum(), 3), 1), "round is not"),
        (lambda s: (special.rel_entr(s.p, s.previous).sum(), 1), "rel_entr is not"),
        (lambda s: (special.logsumexp(s.p), 9), "logsumexp"),
        (lambda s: (np.linalg.solve(s.hessian(s.p), s.losses), 1), "solve is not"),
        (lambda s: (np.nan_to_num(s.p), 1), "nan_to_num is not"),
        (lambda s: (np.logical_or(s.p + 5, 0).sum(), 3), "logical_or is not"),
        (lambda s: (np.logical_and(np.array([s.p[0], s.p[1]]), 5).sum(), 2), "true or false"),
        (lambda s: (s.p.any() + 0, 1), "logical_or is not"),
        (stored, r"floats\[0\] = s.p\[0\].*zeros_like"),
    ],
)
def test_what_balls_cannot_do_is_an_error_that_names_it(claim, operation):
    with pytest.raises(cb.InputError, match=f"cannot be evaluated on balls.*{operation}"):
        cb.refute(claim, ENTROPY, tries=20)


CALLS = {
    "negative positive absolute fabs square reciprocal sqrt sign conjugate real exp exp2 expm1 log log2 log10 log1p "
    "sin cos tan arctan sinh cosh tanh arcsinh sum prod cumsum cumprod mean average var std max min amax amin ptp "
    "argmax argmin sort argsort diff diag transpose ravel squeeze atleast_1d atleast_2d flip copy zeros_like "
    "ones_like shape ndim size": lambda s: [s.p],
    "add subtract multiply divide power logaddexp less less_equal greater greater_equal equal not_equal maximum "
    "minimum dot vdot matmul inner outer kron append": lambda s: [s.p, s.previous],
    "concatenate stack hstack vstack column_stack": lambda s: [[s.p, s.losses]],
    "trace diagonal": lambda s: [s.hessian(s.p)],
    "delete take roll tile repeat full_like": lambda s: [s.p, 2],
    "reshape broadcast_to": lambda s: [s.p, (1, 3)],
    "expand_dims": lambda s: [s.p, 0],
}


@pytest.mark.parametrize(("names", "arguments"), CALLS.items(), ids=range(len(CALLS)))
def test_an_allowed_function_means_on_balls_what_it_means_on_doubles(names, arguments):
    step = cb.Step([2, 0, 1], ENTROPY, previous=[0.5, 0.125, 0.375])
    doubles = SimpleNamespace(previous=step.previous, losses=step.losses, hessian=lambda p: np.diag(1 / p))
    doubles.p = softmax(doubles)
    for name in names.split():

        def mixed(s, name=name):
            entries = np.ravel(getattr(np, name)(*arguments(s)))
            return entries @ np.arange(1, len(entries) + 1), 0

        found = theory.evaluate(mixed, step)
        assert float(found.left) == pytest.approx(mixed(doubles)[0], rel=1e-13), name
        assert not found.floats, name


@pytest.mark.parametrize(
    ("claim", "regularizer"),
    [
        (lambda s: (1 if s.p.sum() != 1 else 0, 0), ENTROPY),
        (lambda s: (0 if s.p.sum() >= 1 else 1, 0), ENTROPY),
        (lambda s: (np.maximum(np.log(-s.p[0]), 1), 0), ENTROPY),
        (lambda s: (2 + np.tanh(1 / (s.p.sum() - 1)), 0), ENTROPY),
        (lambda s: (1, s.gradient(s.p - softmax(s))[0] * 0 + s.p[0]), ENTROPY + cb.L1()),
    ],
)
def test_an_undecided_branch_or_an_undefined_side_proves_nothing(claim, regularizer):
    with pytest.raises(cb.ProofError, match="cannot be judged"):
        theory.evaluate(claim, cb.Step([0, 1], regularizer, previous=[0.5, 0.5]))


def test_the_slope_of_l1_covers_both_signs_where_the_sign_is_unknown():
    step = cb.Step([0, 1], cb.Euclidean() + cb.L1(), previous=[0.5, 0.5])
    slope = theory.evaluate(lambda s: (s.gradient(s.p / 3 - s.p / 3)[0], 2), step).left
    assert slope.contains(-1) and slope.contains(1)


@pytest.mark.parametrize(
    "regularizer",
    [cb.Quadratic(np.eye(3) + 1), cb.TsallisShannon([[0, 1], [2]], 5) + cb.CliqueBarrier([[0, 1], [2]])],
)
def test_terms_that_join_the_arms(regularizer):
    assert not cb.refute(lambda s: (s.p @ s.losses, s.previous @ s.losses), regularizer, tries=60).refuted
    found = cb.refute(lambda s: (s.p, s.previous), regularizer, tries=60)
    assert found.refuted
    assert (cb.solve(found.step, "fast").p > found.previous + 1e-6).any()


def test_the_seed_decides_the_result_and_progress_is_shown(capsys):
    first, again = (cb.refute(stability(1), ENTROPY, seed=7, tries=100, progress=shown) for shown in (False, True))
    assert first.step.to_record() == again.step.to_record()
    assert "/100" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": 10**9}, "up to 100, got 1,000,000,000"),
        ({"tries": 10**8}, "got 300,000,000"),
        ({"arms": 1}, "room"),
        ({"losses": (1, 0)}, "at least `low`"),
        ({"losses": (0, np.inf)}, "finite"),
        ({"losses": [0, 1, 2]}, "range"),
        ({"losses": lambda p: (0, math.sqrt(p[0]))}, "losses: the function cannot"),
        ({"domain": cb.Ball()}, "simplex or a box"),
        ({"domain": cb.Box(0, None)}, "finite"),
        ({"regularizer": "shannon"}, "regularizer"),
        ({"claim": lambda: (0, 1)}, "claim: expected a function of one argument"),
        ({"claim": lambda p, losses: (0, 1)}, "missing a required argument: 'losses'"),
        ({"losses": lambda: (0, 1)}, "losses: expected a function of one argument"),
        ({"claim": True}, "expected a function"),
        ({"claim": lambda s: s.p[0] <= 1}, "two sides"),
        ({"claim": lambda s: (s.p[:2], s.p)}, "shapes"),
        ({"claim": lambda s: (s.curvature(s.p[0]), 1)}, "point with 3 arms"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.refute(**{"claim": stability(1), "regularizer": ENTROPY} | options)


def test_the_papers_one_step_lemmas_stand():
    found = {name: lemma(tries=60) for name, lemma in theory.one_step_lemmas().items()}
    assert [name for name, each in found.items() if each.refuted or each.undecided] == []
    # For tiny costs the step is linear, so the move in the local norm is about that of the costs: 1/5, against 1/2.
    assert 0.3 < found["zheng-lemma-13-move"].ratio < 0.41
    assert found["zheng-lemma-14-step"].ratio > 0.99  # the ratio is z₂, which may be 1


@pytest.mark.parametrize("regularizer", [ENTROPY, cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))])
def test_enclosures_and_divergences(regularizer):
    bits = flint.ctx.prec
    p = cb.enclose(cb.Step([0, np.inf, 1], regularizer), digits=200)
    assert flint.ctx.prec == bits
    with flint.ctx.workdps(250):
        assert p[1] == 0
        assert p[2].overlaps(1 / (1 + flint.arb(1).exp()))
        assert p[2].rad() < 1e-200
        divergence = regularizer.divergence(p[::2], [0.25, 0.75])
    share = 1 / (1 + mp.e)
    expected = (1 - share) * mp.log((1 - share) / 0.25) + share * mp.log(share / 0.75)
    assert abs(midpoint(divergence) - expected) < 1e-55
    assert regularizer.divergence([float(1 - share), float(share)], [0.25, 0.75]) == pytest.approx(float(expected))


def test_numpy_takes_a_hessian():
    hessian = (ENTROPY + cb.CliqueBarrier([[0, 1]])).hessian(np.array([0.5, 0.5]))
    matrix, v = np.array([[3.0, 1.0], [1.0, 3.0]]), np.array([1.0, 2.0])
    assert np.linalg.eigvalsh(hessian) == pytest.approx([2, 4])
    for operation in (np.asarray, lambda h: h @ v, lambda h: v @ h, lambda h: h @ h, lambda h: 2 * h + h - np.eye(2)):
        assert operation(hessian) == pytest.approx(operation(matrix))
    diagonal, outers = hessian
    assert (diagonal.tolist(), len(outers), hessian.dense().tolist()) == ([2, 2], 1, matrix.tolist())


def test_a_domain_of_one_point_is_its_own_enclosure():
    assert cb.enclose(cb.Step([1, 2], ENTROPY, cb.Simplex(lower=0.5))).tolist() == [0.5, 0.5]
