"""Feedback and parameters of every kind, good and bad."""

import math
import pickle
from fractions import Fraction
from itertools import chain

import numpy as np
import pytest
from playing import NAMES, PLAIN, assert_close, feedback, make, play, table

import cvxbandits as cb
from cvxbandits.learners.registry import OPTIONS
from cvxbandits.validation import arguments_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every = pytest.mark.parametrize("name", NAMES)
plain = pytest.mark.parametrize("name", PLAIN)
MEANINGLESS = [math.nan, math.inf, -1, "many", 1j, object(), [math.nan], [[1], [1, -2]], {"x": 1}, np.array(-1.0), b"1"]


def bad_calls(learner):
    low, high = learner.loss_range
    values = [math.nan, math.inf, -math.inf, "0.5", None, 1j, True, [0.5], 10**400]
    values += [low - 1e-9, high + 1e-9] if high == 1 else []
    arms = [-1, 3, 0.5, "0", True, [0], math.nan, np.int64(3), np.array([0, 1])]
    vector, scalar = {"losses": [0.5] * 3}, {"loss": 0.5}
    yield from ({}, {"arm": 0}, scalar, {"arm": 0} | vector | scalar)
    good = {"arm": 0} | (scalar if learner.feedback == "bandit" else vector)
    yield from (good | {"arm": arm} for arm in arms)
    yield from (good | {"probabilities": p} for p in ([0.5, 0.5], [0.5] * 3, [2, -1, 0], [math.nan, 0, 1], "p"))
    if learner.feedback == "bandit":
        yield from (vector, {"arm": 0} | vector)
        yield from (good | {"loss": value} for value in values)
    else:
        yield {"arm": 0} | scalar
        yield from (good | {"losses": [0.5, value, 0.5]} for value in values)
        yield from (good | {"losses": shaped} for shaped in (0.5, [], [0.5] * 2, [0.5] * 4, [[0.5] * 3], {0: 1}, "abc"))
    if learner.feedback == "graph":
        yield vector
    if learner.feedback != "full" and learner.name != "exp3-ix":
        yield good | {"probabilities": [0, 0, 1]}


@plain
def test_bad_feedback_is_refused_and_changes_nothing(name):
    learner = make(name, 3)
    play(learner, table(learner, 3))
    learner.probabilities()
    before = pickle.dumps(learner)
    for call in bad_calls(learner):
        with pytest.raises(cb.InputError, match=r"arm|loss|probabilities"):
            learner.update(**call)
        assert pickle.dumps(learner) == before, call


@plain
def test_one_bad_row_leaves_the_whole_batch(name):
    learner = make(name, 3, batch=(2, 3))
    losses = table(learner, 1)[0]
    losses[1, 2] = math.inf
    learner.probabilities()
    before = pickle.dumps(learner)
    with pytest.raises(cb.InputError, match=r"\[1\]\[2\]"):
        learner.update(**feedback(learner, losses, np.zeros((2, 3), int)))
    assert pickle.dumps(learner) == before


@plain
def test_numbers_of_every_type_mean_the_same(name):
    answers = []
    kinds = [float, int, np.float32, np.float64, np.uint8, np.int64, Fraction]
    for kind, whole in zip(kinds, [int, np.int64, np.uint8, np.array, float, int, np.int32], strict=True):
        learner = make(name, whole(3) if whole is not np.array else 3)
        for arm, losses in [(1, (0, 1, 1)), (2, (1, 0, 0))]:
            seen = {"loss": kind(losses[arm])} if learner.feedback == "bandit" else {"losses": tuple(map(kind, losses))}
            learner.update(arm=whole(arm), **seen)
        answers.append(learner.probabilities().tolist())
    assert answers == [answers[0]] * len(kinds)


@every
def test_meaningless_parameters_are_refused(name):
    fields = [*chain(*arguments_of(cb.LEARNERS[name])), *OPTIONS]
    good = make(name, 3).to_record() | {"engine": "fast"}
    del good["learner"]
    for field in fields:
        for value in MEANINGLESS + ([] if field in ("directed", "self_loops", "plus") else [True]):
            with pytest.raises(cb.InputError) as refusal:
                cb.learner(name, **(good | {field: value}))
                pytest.fail(f"{field}={value!r} is accepted")
            assert "\n" not in str(refusal.value)
    with pytest.raises(cb.InputError, match="did you mean 'horizon'"):
        make(name, horizn=3)


@every
def test_extreme_parameters_work_or_are_refused_at_once(name):
    numeric = "alpha barrier beta bias c delta epsilon eta gamma initial l1 l2 q rates share"
    for field in set(numeric.split()).intersection(arguments_of(cb.LEARNERS[name])[1]):
        for value in (0, 5e-324, 1e-300, 1e-100, 1e-12, 1, 1e6, 1e100, 1e300):
            try:
                learner = make(name, 3, **{field: value})
            except cb.InputError:
                continue
            p, _ = play(learner, 0.99 * table(learner, 3))
            total = learner.domain.total or p.sum(axis=-1)
            assert np.isfinite(p).all() and np.allclose(p.sum(axis=-1), total, rtol=0, atol=1e-12), (field, value)
            assert not math.isnan(learner.guarantee().bound or 0), (field, value)


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("exp2", {}, "did you mean 'exp"),
        ("prod", {}, "eta: give it, or give the horizon"),
        ("prod", {"eta": 1.5}, "negative"),
        ("corral", {}, "horizon: missing"),
        ("hedge", {"eta": 0}, "eta: expected a number above 0"),
        ("hedge", {"eta": {"power": 1}}, "eta: scale: missing"),
        ("hedge", {"batch": (10**6, 10**6)}, "batch"),
        ("exp3-auer", {"gamma": 1.1}, "gamma"),
        ("hedge-multi-rate", {"eta": [0.1, 0.1]}, "3 numbers"),
        ("long-term-memory", {"horizon": 9, "segments": 2, "distinct": 3}, "distinct"),
        ("long-term-memory", {"horizon": 9, "master": "exp3"}, "master: expected a full-information"),
        ("long-term-memory", {"horizon": 9, "confidence": cb.Squint(3)}, "confidence: .* 2 arms"),
        ("corral", {"horizon": 9, "learners": ["exp3", "hedge"]}, r"learners\[1\]: expected a bandit"),
        ("tsallis-shannon", {"horizon": 9}, "cliques"),
        ("tsallis-shannon", {"horizon": 9, "cliques": [[0, 1], [1, 2]]}, "cliques"),
        ("tsallis-shannon", {"horizon": 9, "cliques": [[0, 1], [2]], "graph": [[1, 2]]}, "not every arm"),
        ("exp3-set", {"graph": [[0, 1]], "self_loops": False}, "no arm shows arm 2"),
        ("ftrl", {"gamma": 0.1}, "implicit-exploration"),
    ],
)
def test_says_what_is_wrong(name, parameters, message):
    with pytest.raises(cb.InputError, match=message):
        cb.learner(name, 3, **parameters)


def test_unseen_losses_may_be_missing_and_are_ignored():
    answers = []
    for unseen in (None, math.nan, 1.0):
        learner = make("exp3-set", 3, eta=1.0)
        learner.update(arm=0, losses=[0, 1, unseen])
        answers.append(learner.probabilities())
    weights = np.exp([0, -1, 0])  # arm 1 is always seen
    assert_close(answers, [weights / weights.sum()] * 3)


def test_an_estimate_whose_square_would_overflow_is_refused():
    learner = make("long-term-memory-bandit", 2)
    with pytest.raises(cb.InputError, match="cannot have been drawn"):
        learner.update(arm=0, loss=1.0, probabilities=[1e-200, 1])
    assert learner.round == 1


def test_rates():
    assert [cb.Rate(3, -0.5)(t) for t in (1, 4, 9)] == [3, 1.5, 1]
    assert [cb.Rate(1, -1, shift=-1)(t) for t in (1, 2, 3)] == [1, 1, 0.5]
    with pytest.raises(cb.InputError, match="range"):
        cb.Rate(1, 400)
