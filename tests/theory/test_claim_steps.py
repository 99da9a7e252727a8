"""`s.step` against closed forms in mpmath, against the oracle's own enclosures, and in the lemmas that need it."""

from fractions import Fraction

import cvxpy as cp
import flint
import mpmath as mp
import numpy as np
import pytest
from tight_claims import expected_stability

import cvxbandits as cb
from cvxbandits import theory

ENTROPY = cb.Shannon()
CLIQUES = [[0, 1], [2]]
STEP = cb.Step([0, 1, 2], ENTROPY, previous=[0.5, 0.25, 0.25])
REGULARIZERS = {
    "entropy": ENTROPY,
    "tsallis": cb.Tsallis(0.5),
    "entmax": cb.Tsallis(1.5),
    "flat at 0": cb.Tsallis(3),
    "barrier": cb.LogBarrier([1, 2, 3]),
    "euclidean": cb.Euclidean(),
    "hybrid": cb.Tsallis(0.5) + cb.ComplementShannon(),
    "matrix": cb.Quadratic(np.eye(3) + 1),
    "cliques": cb.TsallisShannon(CLIQUES, 5) + cb.CliqueBarrier(CLIQUES),
    "custom": cb.CustomRegularizer(lambda p: cp.log_sum_exp(p) - cp.sum(cp.entr(p))),
}
DOMAINS = [cb.Simplex(), cb.Simplex(1 / 8, 1 / 2), cb.Simplex(upper=3 / 4, total=1.5), cb.Box(1 / 16, 3 / 4)]


def inner(call, step=STEP, **options):
    """The balls that `call(s)` gives in a proof."""
    return [theory.evaluate(lambda s, i=i: (call(s)[i], 0), step, **options).left for i in range(step.arms)]


def holds(ball, value):
    with flint.ctx.workdps(400):
        return ball.overlaps(flint.arb(mp.nstr(value, 380)) * flint.arb(1, 1e-300))


@pytest.mark.parametrize("name", REGULARIZERS)
def test_an_inner_step_agrees_with_the_oracle(name):
    random = np.random.default_rng(0)
    for domain in DOMAINS:
        losses, previous = random.normal(size=3) * 10 ** random.uniform(-1, 1.5), random.dirichlet([2, 2, 2])
        found = inner(
            lambda s, given=(losses, REGULARIZERS[name], previous): s.step(*given),
            cb.Step([0, 1, 2], ENTROPY, domain, STEP.previous),
        )
        expected = cb.enclose(cb.Step(losses, REGULARIZERS[name], domain, previous), 100)
        assert all(ball.overlaps(truth) and ball.rad() < 1e-25 for ball, truth in zip(found, expected, strict=True))


@pytest.mark.parametrize(
    "scaled",
    [
        lambda eta: 1 / eta * ENTROPY,
        lambda eta: ENTROPY / eta,
        lambda eta: (ENTROPY + ENTROPY) * (1 / eta / 2),
        lambda eta: 3 * (ENTROPY / eta) / 3,
        lambda eta: (ENTROPY / eta + 10 * ENTROPY) / 2,
        lambda eta: cb.Shannon([1, 2, 3]) / eta / [1, 2, 3],
        lambda eta: ENTROPY / eta / 7 * [7, 7, 7],
    ],
)
def test_losses_previous_point_and_rate_may_all_be_balls(scaled):
    found = inner(lambda s: s.step(s.losses / s.p, scaled(s.eta), s.p), constants={"eta": "0.1"})
    with mp.workdps(400):
        p = np.array([2, mp.exp(-1), mp.exp(-2)]) / (2 + mp.exp(-1) + mp.exp(-2))
        weights = [p[i] * mp.exp(-i / p[i] / 10) for i in range(3)]
        assert all(holds(ball, w / sum(weights)) and ball.rad() < 1e-25 for ball, w in zip(found, weights, strict=True))


@pytest.mark.parametrize("name", REGULARIZERS)
def test_the_enclosure_holds_the_minimiser_of_every_input_in_the_balls(name):
    psi, random, radius = REGULARIZERS[name], np.random.default_rng(1), 2.0**-36
    for domain in DOMAINS[:2]:
        losses = np.round(random.random(3) * 64) / 64

        def wide(s, losses=losses):
            blur = 0 * s.p + flint.arb(0, radius)
            return s.step(losses + blur, (1 + blur[0]) * psi, s.previous + blur)

        found = inner(wide, cb.Step([0, 1, 2], ENTROPY, domain, STEP.previous))
        assert max(ball.rad() for ball in found) < 1e-7
        for moves in random.choice([-radius, radius], (3, 3, 3)):
            step = cb.Step(losses + moves[0], psi * (1 + moves[1, 0]), domain, STEP.previous + moves[2])
            assert all(ball.overlaps(truth) for ball, truth in zip(found, cb.enclose(step), strict=True))


@pytest.mark.parametrize(("divisor", "floats"), [(2, ()), (3, ()), (Fraction(4, 3), ()), (2.0, (2.0,))])
def test_a_rate_may_be_divided_again_and_stays_exact(divisor, floats):
    def claim(s):
        return s.step(s.losses, ENTROPY / s.eta / divisor)[0], s.previous[0]

    found = cb.refute(claim, ENTROPY, arms=2, constants={"eta": "1/10"})
    weights = found.previous * np.exp(-found.losses * float(divisor) / 10)
    assert (found.refuted, found.floats) == (True, floats)
    assert found.left == pytest.approx(weights[0] / weights.sum(), rel=1e-12)


def test_a_weight_of_balls_cannot_be_made_negative():
    with pytest.raises(cb.InputError, match="not negative"):
        inner(lambda s: s.step(s.losses, ENTROPY / s.eta * -1), constants={"eta": 1})


def test_an_entry_far_below_the_doubles_can_start_another_step():
    found = inner(lambda s: np.log(s.step([0, -(10**6), 0], previous=s.step([0, 10**6, 0]))))
    with mp.workdps(400):
        assert all(holds(ball, mp.log(q)) and ball.rad() < 1e-20 for ball, q in zip(found, STEP.previous, strict=True))


def test_a_vertex_of_a_capped_simplex():
    step = cb.Step([0, 0, 0], cb.Euclidean(), cb.Simplex(upper=0.5), STEP.previous)
    found = inner(lambda s: s.step([0, 9, 2]), step)
    assert all(ball.contains(x) and ball.rad() < 1e-25 for ball, x in zip(found, [0.5, 0, 0.5], strict=True))


@pytest.mark.parametrize(
    "call",
    [
        lambda s: s.step(s.losses, previous=[1, 0, 0]),
        lambda s: s.step(s.losses, cb.LogBarrier(), [2, -2, 1]),
        lambda s: s.step(1 / s.losses),
        lambda s: s.step([0, np.inf, 0]),
        lambda s: s.step(s.losses, -s.p[0] * ENTROPY),
        lambda s: s.step(s.losses, abs(s.p.sum() - 1) * ENTROPY + cb.Euclidean()),
        lambda s: s.step([0, 0, 1], cb.CliqueBarrier(CLIQUES)),  # the minimiser is not unique
    ],
)
def test_an_inner_step_without_one_answer_proves_nothing(call):
    with pytest.raises(cb.ProofError, match="cannot be judged"):
        inner(call)


@pytest.mark.parametrize(
    ("call", "message"),
    [(lambda s: s.step([0, 1]), "3 arms"), (lambda s: s.step(s.losses, "entropy"), "regularizer: expected")],
)
def test_bad_inner_steps(call, message):
    with pytest.raises(cb.InputError, match=message):
        cb.refute(lambda s: (call(s), 1), ENTROPY)


def test_other_domains_are_refused():
    with pytest.raises(cb.InputError, match="simplex or a box"):
        inner(lambda s: s.step(s.losses), cb.Step([0, 1], cb.Euclidean(), cb.Ball(), [0, 0]))


def in_the_mean(s):
    return expected_stability(s), s.c * (s.losses**2 / (s.previous * s.curvature(s.previous))).sum() / 2


def halved_rate(s):
    slower, divergence = s.step(s.losses, 2 * ENTROPY), s.divergence(s.p, s.previous)
    return s.losses @ (slower - s.p) + 2 * s.divergence(slower, s.previous) - divergence, s.c * divergence


@pytest.mark.parametrize(
    ("claim", "regularizer", "losses"),
    [(in_the_mean, ENTROPY, (0, 1)), (in_the_mean, cb.Tsallis(0.5), (0, 1)), (halved_rate, ENTROPY, (0, 10))],
)
def test_lemmas_about_several_steps_have_no_room(claim, regularizer, losses):
    found = cb.refute(claim, regularizer, losses=losses, constants={"c": 1}, tries=200)
    assert (found.refuted, found.undecided) == (False, 0)
    assert 0.95 < found.ratio <= 1
    assert cb.refute(claim, regularizer, losses=losses, constants={"c": "0.95"}).proved


def test_a_counterexample_in_the_mean_has_its_closed_form():
    found = cb.refute(in_the_mean, ENTROPY, losses=(-1, 1), constants={"c": Fraction(1)})
    q, g = found.previous, found.losses / found.previous
    assert found.proved
    assert found.left == pytest.approx(q @ (q * g + np.log(1 - q + q * np.exp(-g))), rel=1e-12)


def test_lemma_5_against_the_oracle():
    found = theory.one_step_lemmas()["erez-koren-lemma-5"](tries=20)
    p, losses, left, mean_ahead = found.previous, found.losses, 0, 0
    for clique in ([0, 1], [2, 3]):
        estimate = np.where(np.isin(range(4), clique), losses / p[clique].sum(), 0)
        ahead = cb.solve(cb.Step(estimate, found.step.regularizer, found.step.domain, p)).p
        top = np.maximum(p, ahead)
        masses = np.repeat([top[:2].sum(), top[2:].sum()], 2)
        left += p[clique].sum() * 2 * (top * np.sqrt(masses)) @ (estimate - losses[0]) ** 2
        mean_ahead += p[clique].sum() * ahead[1]
    right = 56 * np.sqrt(p[2] + p[3]) + 8 * np.sqrt(mean_ahead) + 8 * np.sqrt(p[1])
    assert [found.left, found.right] == pytest.approx([left, right], rel=1e-9)
