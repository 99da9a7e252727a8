"""The fast engine against the oracle, whose every answer here also goes through the verifier."""

from fractions import Fraction

import numpy as np
import pytest
from conftest import STEPS
from hypothesis import given, settings
from hypothesis import strategies as st
from random_steps import DOMAINS, FAMILIES, just_active, log_uniform, random_cliques, random_step

import cvxbandits as cb
from cvxbandits.verify import rejection

SEEDS = st.integers(0, 10**6)


def assert_agree(step):
    fast = cb.solve(step, "fast")
    truth = fast if fast.certified else cb.solve(step)
    assert truth.engine == "oracle"
    assert fast.certified == (fast.engine == "oracle")
    assert rejection(cb.certificate(step, truth.p)) is None
    np.testing.assert_allclose(fast.p, truth.p, rtol=1e-11, atol=1e-295)
    underflowed = (truth.p < 1e-295) & np.isfinite(truth.log_p)
    np.testing.assert_allclose(fast.log_p[underflowed], truth.log_p[underflowed], rtol=1e-9)
    return truth


def test_the_known_steps():
    for record in STEPS:
        p = cb.solve(cb.Step.from_record(record), "fast").p
        np.testing.assert_allclose(p, record["expected"], rtol=1e-11, atol=1e-295, err_msg=record["id"])


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=12)
@given(SEEDS)
def test_random_steps(family, seed):
    assert_agree(random_step(seed, family=family))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=8)
@given(SEEDS)
def test_bounds_that_are_only_just_active(family, seed):
    assert_agree(just_active(random_step(seed, family=family, domain="plain"), seed))


@pytest.mark.parametrize("family", FAMILIES)
def test_many_arms(family):
    for seed, domain in enumerate(DOMAINS[: 2 if "clique" in family else None]):
        assert_agree(random_step(seed, 120, family, domain))


def test_the_conic_answer_is_close_on_99_of_100_random_steps():
    solutions = [cb.solve(random_step(seed, arms=10)) for seed in range(200)]
    assert np.mean([np.abs(solution.conic_p - solution.p).max() < 1e-3 for solution in solutions]) >= 0.99


@pytest.mark.parametrize("engine", ["oracle", "fast"])
@settings(max_examples=10)
@given(SEEDS)
def test_a_batch_gives_each_row_its_own_answer(engine, seed):
    step, rng = random_step(seed, arms=5), np.random.default_rng(seed)
    losses, factors = rng.permuted(np.tile(step.losses, (2, 3, 1)), axis=-1), rng.uniform(1, 2, (2, 3, 1))
    batch = cb.solve(cb.Step(losses, factors * step.regularizer, step.domain, step.previous), engine)
    for index in np.ndindex(2, 3):
        alone = cb.Step(losses[index], factors[index].item() * step.regularizer, step.domain, step.previous)
        np.testing.assert_allclose(batch.p[index], cb.solve(alone).p, rtol=1e-11, atol=1e-295)


def test_what_the_caps_leave_over_is_exact():
    p = cb.solve(cb.Step([0, 0, 0, 50], cb.Shannon(), cb.Simplex(upper=1 / 3)), "fast").p
    assert p[3] == pytest.approx(float(1 - 3 * Fraction(1 / 3)), rel=1e-11, abs=0)


@pytest.mark.parametrize("seed", [276, 718, 846, 2781])
def test_cliques_whose_caps_alone_make_up_the_total(seed):
    assert_agree(random_step(seed))


@pytest.mark.parametrize(("seed", "family"), [(956280, None), (6297, "cliques")])
def test_steps_on_which_the_quick_refinement_struggles(seed, family):
    assert_agree(random_step(seed, family=family))


def test_two_nearly_equal_terms_far_below_the_doubles():
    assert_agree(cb.Step([0, 1e9, 3e11], cb.Shannon(800) + cb.Tsallis(0.999, 13)))
    assert_agree(cb.Step([0, 1e9, 3e11], cb.Shannon(800) + cb.Tsallis(0.999, 13) + cb.CliqueBarrier([[0, 1, 2]])))


def test_a_capped_mirror_step_from_a_tiny_point():
    assert_agree(cb.Step([0, 0], cb.Tsallis(0.001, [51, 145]), cb.Simplex(upper=[0.6, 0.55]), [1e-23, 0.02]))


def test_a_step_without_a_kernel_is_answered_by_the_oracle():
    step = cb.Step([0, 1, 2], cb.CliqueBarrier([[0, 1], [2]]) + cb.TsallisShannon([[0], [1, 2]], 2))
    solution = cb.solve(step, "fast")
    assert (solution.engine, solution.certified, solution.p.tolist()) == ("oracle", True, cb.solve(step).p.tolist())


@settings(max_examples=20)
@given(SEEDS)
def test_a_projection_onto_the_simplex_with_its_ties_and_tiny_entries(seed):
    rng, previous = np.random.default_rng(seed), np.full(4, 0.25)
    weight = float(rng.choice([10, 1 / 0.3, 2]))
    for losses in rng.integers(0, 2, (25, 4)) * rng.choice([1, 0.1, 1e-20]):
        points = [
            Fraction(x) - Fraction(float(loss)) / Fraction(weight) for x, loss in zip(previous, losses, strict=True)
        ]
        level = max((sum(sorted(points)[k:]) - 1) / (4 - k) for k in range(4))
        solution = cb.solve(cb.Step(losses, cb.Euclidean(weight), previous=previous), "fast")
        assert solution.engine == "fast"
        np.testing.assert_allclose(previous := solution.p, [float(max(x - level, 0)) for x in points], rtol=1e-14)


@pytest.mark.parametrize("domain", [cb.Simplex(), cb.Simplex(0.05, 0.5), cb.Box(-0.2, 0.3), cb.Ball(0.5)], ids=repr)
def test_online_newton_steps_with_badly_conditioned_matrices(domain):
    rng, engines = np.random.default_rng(0), []
    for _ in range(12):
        gradients = 1 + 10.0 ** rng.uniform(-3, 0) * rng.normal(size=(50, 4))
        term = cb.Quadratic(10.0 ** rng.uniform(-4, 0) * np.eye(4) + gradients.T @ gradients, rng.uniform(0.01, 1))
        step = cb.Step(gradients[0], term, domain, rng.dirichlet(np.full(4, 0.3)))
        assert_agree(step)
        engines.append(cb.solve(step, "fast").engine)
    assert engines.count("fast") >= 11


def test_the_rounding_of_summed_squares_does_not_reach_a_tiny_arm():
    previous = [0.0002053429178300725, 0.8245808393800609, 5.46612523457035e-12, 0.1752137138541638, 1.0384247897759e-7]
    step = cb.Step(np.zeros(5), cb.Euclidean(96.82996127183802) + cb.Euclidean(0.49637261427879), previous=previous)
    lack = (1 - sum(map(Fraction, previous))) / 5  # the projection shares it equally
    expected = [float(Fraction(p) + lack) for p in previous]
    assert cb.solve(step, "fast").p == pytest.approx(expected, rel=1e-11, abs=0)


PAIR, ONE_AND_PAIR = [[0, 1]], [[0], [1, 2]]
CLIQUE_STEPS = {
    "a tiny arm under a square": cb.Step(
        [4e-8, 3.2e-8], cb.CliqueBarrier(PAIR, 163) + cb.Euclidean(460), previous=[1, 4e-28]
    ),
    "an arm below the rounding of a double-double": cb.Step(
        [0, 0, 0], cb.CliqueBarrier(ONE_AND_PAIR, 0.14) + cb.Euclidean(7.3), previous=[0.25, 0.75, 3e-89]
    ),
    "one clique settles later than another": cb.Step(
        [0, 4.267378823286732e-12, 0, 0, 0],
        cb.CliqueBarrier([[0, 1], [2, 3, 4]], 0.5686550241836758) + cb.Euclidean(158.41759467842152),
        cb.Box(0, 7.5),
        [1.2937828297953295e-36, 0.9583143392155987, 4.402788198717955e-70, 8.681117810616558e-09, 0.04168565210328351],
    ),
    "FTRL with a tiny arm under a square": cb.Step([0, 3 - 1e-11], cb.CliqueBarrier(PAIR, 9) + cb.Euclidean(3)),
    "a tiny clique, whose barrier dwarfs the square": cb.Step(
        [0, 0, 0], cb.CliqueBarrier(ONE_AND_PAIR) + cb.Euclidean(0.3), previous=[1, 1e-40, 1e-45]
    ),
    "FTRL with a floor that holds nearly all of a clique": cb.Step(
        [0, 1e12, 1e12 + 1e5],
        cb.TsallisShannon(ONE_AND_PAIR, 2) + cb.CliqueBarrier(ONE_AND_PAIR, 1e4),
        cb.Simplex(lower=[0, 1e-8, 0]),
    ),
    "a floor and a cap are only just active": cb.Step(
        [0, 0, 0],
        cb.TsallisShannon([[0, 1, 2]], 1.3017372402031455, 377.45696559686905) + cb.CliqueBarrier([[0, 1, 2]], 9),
        cb.Simplex(lower=[1.873170627201622e-42, 0, 0], upper=[2, 2, 2.0384404932643567e-17]),
        [1.8731706272016197e-42, 1, 2.0384404932643558e-17],
    ),
    "one stiff arm is free while the other is capped": cb.Step(
        [8e73, 0.1], cb.CliqueBarrier(PAIR, 0.035) + cb.LogBarrier([0.16, 0.08])
    ),
    "a cap passes mass to a far costlier arm": cb.Step(
        [3e63, 153], cb.TsallisShannon(PAIR, 1.7, 82) + cb.LogBarrier(84), cb.Simplex(upper=0.9)
    ),
    "a cap is the total": cb.Step([8, 17273], cb.CliqueBarrier(PAIR, 9) + cb.Shannon([1, 409]), cb.Simplex(upper=1)),
    "caps make up the total beside an underflowed arm": cb.Step(
        [0, 2e4, 2.2e4], cb.TsallisShannon([[0, 1, 2]], 13, 0.074), cb.Simplex(upper=1, total=2)
    ),
    "the square of a clique's mass underflows": cb.Step([0, 1e90, 1e90], cb.TsallisShannon(ONE_AND_PAIR, 3)),
    "a clique's slope underflows": cb.Step(
        [0, 0, 0], cb.TsallisShannon(ONE_AND_PAIR, 3, 100) + cb.Shannon(), log_previous=[0, -593, -603]
    ),
    "a clique is held at zero": cb.Step([0, 1, 2], cb.TsallisShannon(ONE_AND_PAIR, 3), cb.Simplex(upper=[0, 2, 2])),
    "an arm is held at zero": cb.Step(
        [0, 1, 2], cb.TsallisShannon(ONE_AND_PAIR, 3) + cb.Shannon(), cb.Simplex(upper=[2, 0, 2])
    ),
}


@pytest.mark.parametrize("name", CLIQUE_STEPS)
def test_badly_scaled_clique_steps(name):
    assert_agree(CLIQUE_STEPS[name])


def small_clique_step(seed, terms, mirror):
    """A step whose minimiser is near a point with entries down to 1e-12, however the terms' weights compare."""
    rng = np.random.default_rng(seed)
    cliques, point = random_cliques(rng, 6), log_uniform(rng, 1e-12, 1, 6)
    point /= point.sum()
    makers = {
        "entropy": lambda weight: cb.TsallisShannon(cliques, rng.choice([2, 400]), weight),
        "barrier": lambda weight: cb.CliqueBarrier(cliques, weight),
        "square": cb.Euclidean,
        "tsallis": lambda weight: cb.Tsallis(0.3, weight),
    }
    regularizer = sum(makers[term](log_uniform(rng, 1e-4, 100)) for term in terms.split())
    losses = rng.choice([0, 1e-14, 1e-9]) * rng.random(6)
    if mirror:
        return cb.Step(losses, regularizer, previous=point)
    return cb.Step(losses - regularizer.gradient(point), regularizer)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(
    "terms",
    ["barrier square", "barrier barrier square square", "entropy barrier", "entropy entropy square", "barrier tsallis"],
)
def test_cliques_with_tiny_arms_and_bounds_that_are_only_just_active(terms, mirror):
    for seed in range(4):
        step = small_clique_step(seed, terms, mirror)
        assert_agree(step)
        assert_agree(just_active(step, seed))


def test_a_clique_that_has_underflowed():
    step = cb.Step([0, 0, 0], cb.TsallisShannon(ONE_AND_PAIR, 3), log_previous=[0, -800, -810])
    np.testing.assert_allclose(cb.solve(step, "fast").log_p, [0, -800, -810], rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("weight", [1e9, 1e20, 1e100])
@pytest.mark.parametrize("term", [cb.Shannon(), cb.Euclidean()])
def test_a_large_weight_on_a_clique_barrier_changes_nothing(weight, term):
    losses, regularizer = np.array([0, 0, 1000, 1000]), cb.CliqueBarrier([[0, 1], [2, 3]]) + term
    p = cb.solve(cb.Step(weight * losses, weight * regularizer), "fast").p
    np.testing.assert_allclose(p, cb.solve(cb.Step(losses, regularizer)).p, rtol=1e-11)


def test_what_the_caps_leave_over_is_not_lost_among_huge_losses():
    regularizer = cb.CliqueBarrier([[0, 1, 2], [3, 4, 5]]) + cb.Shannon()
    p = cb.solve(cb.Step(1e85 * np.array([4, -0.1, -10, 3, 2, 0.7]), regularizer, cb.Simplex(upper=1 / 3)), "fast").p
    np.testing.assert_allclose(p, [0, 1 / 3, 1 / 3, 0, 2.0**-54, 1 / 3], rtol=1e-11, atol=0)


def test_tsallis_with_one_weight_per_row():
    rng = np.random.default_rng(0)
    step = cb.Step(50 * rng.random((20, 4)), cb.Tsallis(0.5, 10 ** rng.uniform(-3, 3, (20, 1))))
    np.testing.assert_allclose(cb.solve(step, "fast").p, cb.solve(step).p, rtol=1e-11, atol=0)
