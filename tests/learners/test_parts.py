"""Priors, mixing, sleeping arms, hints, delays and logged rates, alone and together, against plain programs."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import NAIVE
from playing import assert_close, make, play, table
from programs import Program
from runs import COMBINED, combinations, played

import cvxbandits as cb
from cvxbandits.learners import learner_from_record

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
KNOWN = ("awake", "hint", "advice", "eta", "gamma")


def follow(learner, rounds):
    """The learner's distributions along another's run."""
    own = []
    for record in rounds:
        feedback = {key: value for key, value in record.items() if key not in (*KNOWN, "p")}
        own.append(learner.probabilities(**{key: record[key] for key in KNOWN if key in record}))
        learner.update(**feedback, probabilities=None if learner.feedback == "full" else record["p"])
    return np.array(own)


@pytest.mark.parametrize("name", COMBINED)
@settings(max_examples=12)
@given(data=st.data())
def test_any_parts_together_follow_a_plain_program(name, data):
    header, keys, seed = data.draw(combinations(name))
    rounds = played(Program(header), keys, 25, seed)
    own = follow(learner_from_record(header, engine="fast"), rounds)
    np.testing.assert_allclose(own, [record["p"] for record in rounds], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", COMBINED)
@settings(max_examples=2)
@given(data=st.data())
def test_a_batch_or_a_copy_made_in_mid_round_goes_on_alike(name, data):
    header, keys, seed = data.draw(combinations(name))
    rounds, learner = played(Program(header), keys, 12, seed), learner_from_record(header, engine="fast")
    follow(learner, rounds[:6])
    learner.probabilities(**{key: rounds[6][key] for key in KNOWN if key in rounds[6]})
    twins = [pickle.loads(pickle.dumps(learner)), learner.copy("oracle")]
    batch, expected = learner.repeated(3)._take(np.array([2, 0])), follow(learner, rounds[6:])
    for own in [*(follow(twin, rounds[6:]) for twin in twins), follow(batch, rounds[6:])[:, 1]]:
        np.testing.assert_allclose(own, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize("name", [name for name in NAIVE if make(name).feedback == "full"])
def test_every_full_information_learner_takes_sleeping_arms(name):
    learner, rng = make(name, 4), np.random.default_rng(0)
    plain = make(name, 4)
    for losses in table(learner, 15):
        awake = np.append(rng.choice([0, 0.3, 1], 3), 1)
        p = awake * plain.probabilities() / (awake @ plain.probabilities())
        assert_close(learner.probabilities(awake=awake), p, 1e-10)
        learner.update(losses=np.where(awake > 0, losses, np.nan))
        plain.update(losses=np.clip(awake * losses + (1 - awake) * (p @ losses), *plain.loss_range))


@pytest.mark.parametrize("name", [name for name, kind in cb.LEARNERS.items() if "prior" in kind.takes])
def test_a_uniform_prior_changes_nothing_and_another_is_played_first(name):
    if (learner := make(name, 4)).domain.name != "simplex":
        with pytest.raises(cb.InputError, match="needs a simplex"):
            make(name, 4, prior=[1, 2, 3, 4])
        return
    rows = table(learner, 10)
    if name not in ("tsallis-shannon", "semi-bandit-hybrid"):  # whose first point is not the uniform one
        np.testing.assert_allclose(play(make(name, 4, prior=[3] * 4), rows)[0], play(learner, rows)[0], 1e-10, 1e-14)
        weighted = make(name, 4, prior=[1, 2, 3, 4])
        assert_close(weighted._own_distribution(), [0.1, 0.2, 0.3, 0.4])
        assert "no prior" in weighted.guarantee().unmet


def test_an_arm_that_has_underflowed_is_played_when_the_others_sleep():
    for learner in (cb.Hedge(3, eta=1000), cb.OMD(3, eta=1000)):
        learner.update(losses=[0, 0.999, 1])
        assert_close(learner.probabilities(awake=[False, True, True]), [0, 1 / (1 + 1 / math.e), 1 / (1 + math.e)])
    squint = cb.Squint(3)
    squint._map_state(lambda field, array: array + ([4000, -10, -10] if field == "regret" else 20))
    assert squint.probabilities(awake=[0, 1, 0.25]).tolist() == pytest.approx([0, 0.8, 0.2])


def test_a_tie_gives_a_regret_of_exactly_zero():
    """A fifth of 0.3, five times, is not 0.3 in doubles. BOA would give an arm with a tiny regret all the weight."""
    learner = cb.BOA(5)
    learner.update(losses=[0.1, 0.2, 0.3, 0.4, 0.5])
    assert learner.probabilities()[2] == 0.2


def test_a_rate_may_be_a_function_or_logged():
    expected = np.exp([0, -1 / 3]) / np.exp([0, -1 / 3]).sum()
    by_function, logged = cb.Hedge(2, eta=lambda t: 1 / (1 + t)), cb.Hedge(2, eta="logged")
    by_function.update(losses=[0, 1])
    logged.update(losses=[0, 1], eta=7)
    assert_close([by_function.probabilities(), logged.probabilities(eta=1 / 3)], [expected] * 2)
    assert not by_function.guarantee().applies
    logged.update(losses=[0, 1])
    with pytest.raises(cb.InputError, match="eta: missing"):
        logged.probabilities()
    with pytest.raises(cb.InputError, match="eta in round 1: expected a number"):
        cb.Hedge(2, eta=lambda t: t - 1).probabilities()


def test_sets_are_drawn_with_the_right_marginals():
    learner = cb.FTRL(4, domain=cb.Simplex(upper=1, total=2), estimator="semi-bandit", engine="fast", seed=0)
    learner.update(arm=[0, 3], losses=[1, None, None, 0.25])
    weights = np.exp([-2, 0, 0, -0.5])
    sets = [learner.choose() for _ in range(10_000)]
    assert set(map(len, sets)) == {2}
    for shares in (np.bincount(np.ravel(sets)) / 10_000, learner.repeated(10_000).choose().mean(axis=0)):
        np.testing.assert_allclose(shares, 2 * weights / weights.sum(), atol=0.02)  # 4σ


@pytest.mark.parametrize(
    ("name", "parameters", "call", "message"),
    [
        ("hedge", {}, {"advice": [[1, 0, 0]]}, "advice: hedge takes no advice"),
        ("hedge", {}, {"gamma": 0.1}, "gamma: hedge takes no"),
        ("hedge", {}, {"hnit": [0, 0, 0]}, "did you mean 'hint'"),
        ("hedge", {}, {"awake": [0, 0, 0]}, "every arm sleeps"),
        ("hedge", {}, {"awake": [1, 2, 0]}, r"awake\[1\]: expected a confidence"),
        ("hedge", {}, {"awake": [1, 1, 0.5], "losses": [0, 1, None]}, r"losses\[2\]: .* awake"),
        ("hedge", {}, {"hint": [0, 0]}, "hint: expected 3 numbers"),
        ("hedge", {}, {"eta": 0}, "eta: expected a number"),
        ("hedge", {}, {"delay": -1}, "delay: expected a whole number"),
        ("hedge", {"hints": "last"}, {"hint": [0, 0, 1]}, "one or the other"),
        ("adahedge", {}, {"eta": 1}, "takes no rate from a round"),
        ("squint", {}, {"hint": [0, 0, 1]}, "squint takes no hints"),
        ("fixed-share", {}, {"eta": [1, 2, 3]}, "one rate for all arms"),
        ("long-term-memory", {}, {"delay": 1}, "takes no delays"),
        ("adagrad", {}, {"hint": [1, 0, 0]}, "give a delta above 0"),
        ("adagrad", {}, {"awake": [1, 1, 0]}, "needs a simplex"),
        ("ftrl", {"domain": cb.Simplex(upper=1, total=2)}, {"awake": [1, 1, 0]}, "does not play one arm"),
        ("exp4", {}, {"advice": [[1, 0, 0], [0.5, 0.2, 0.1]]}, "sum of advice"),
        ("semi-bandit-hybrid", {}, {"arm": [1, 1]}, "different arms"),
        ("semi-bandit-hybrid", {}, {"arm": 1}, "list of the arms"),
    ],
)
def test_a_round_without_a_meaning_is_refused_and_changes_nothing(name, parameters, call, message):
    learner = make(name, 3, **parameters)
    before = pickle.dumps(learner)
    with pytest.raises(cb.InputError, match=message):
        learner.update(**{"losses": [0.5] * 3} | call)
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("exp3-auer", {"mixing": 0.1}, "exploration of its own"),
        ("hedge", {"mixing": 1.5}, "mixing: expected a number"),
        ("hedge", {"prior": [1, 0, 1]}, r"prior\[1\]: expected a positive weight"),
        ("hedge", {"prior": [1, 1]}, "3 weights"),
        ("hedge", {"hints": "first"}, "hints"),
        ("squint", {"hints": "last"}, "takes no hints"),
        ("omd", {"prior": [1, 2, 3], "start": [0.2, 0.3, 0.5]}, "not both"),
        ("ftrl", {"baseline": 1}, "semi-bandit"),
        ("ftrl", {"estimator": "semi-bandit", "domain": cb.Simplex(total=2)}, "from 0 to 1"),
        ("adagrad", {"domain": cb.Simplex()}, "delta"),
        ("exp4-p", {"horizon": 1}, "at least 3"),
    ],
)
def test_a_combination_without_a_meaning_is_refused(name, parameters, message):
    with pytest.raises(cb.InputError, match=message):
        make(name, 3, **parameters)


@pytest.mark.parametrize("engine", ["oracle", "fast"])
@pytest.mark.parametrize(
    ("fixed", "domain", "gradient", "expected"),
    [
        (cb.Quadratic([[2, 1], [1, 2]]), None, [1, 0], [-0.4, 0.2]),  # 3x + y = −1 and x + 2y = 0
        (cb.Quadratic([[2, 1], [1, 2]]) + cb.L1(0.1), None, [1, 0], [-0.34, 0.12]),
        (cb.Shannon(), cb.Box(0, 1), [0, 0], [1 / np.e, 1 / np.e]),
        (cb.LogBarrier([1, 0]), cb.Box(0, 4), [0, 0], [4, 0]),
        (cb.L1(0.25), cb.Box([-1, 1], 2), [1, 0], [-0.75, 1]),
    ],
)
def test_adagrad_has_no_pull_of_its_own_where_it_has_seen_no_gradient(engine, fixed, domain, gradient, expected):
    learner = cb.AdaGrad(2, fixed=fixed, domain=domain, engine=engine)
    learner.update(losses=gradient)
    assert learner.probabilities() == pytest.approx(expected, rel=1e-12)
