"""What holds for every learner in `cb.LEARNERS`."""

import copy
import json
import pickle
from itertools import chain

import numpy as np
import pytest
from conftest import CASES, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import NAIVE
from playing import ENGINES, NAMES, PLAIN, assert_close, feedback, known, make, needed, play, replay, table
from programs import PROGRAMS

import cvxbandits as cb
from cvxbandits.learners.registry import learner_from_record
from cvxbandits.validation import arguments_of

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every = pytest.mark.parametrize("name", NAMES)
plain = pytest.mark.parametrize("name", PLAIN)
TRACES = sorted((CASES / "traces").iterdir())
FALLING = {"scale": 1.5, "power": -0.5}
ONE_WAY = {"graph": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 0], [0, 2]], "directed": True}
OTHER_PARAMETERS = [
    *[(name, {"eta": FALLING}) for name in ("hedge", "ftrl", "omd", "exp3", "fixed-share", "past-posteriors")],
    *[(name, {"eta": FALLING}) for name in ("log-barrier-omd", "exp3-set", "q-ftrl", "tsallis-inf")],
    *[(name, {"share": share}) for name in ("fixed-share", "past-posteriors", "exp3-s") for share in (0, 0.3, 1)],
    ("corral", {"eta": 2.0}),
    ("exp3-g", ONE_WAY | {"self_loops": False, "exploration": [0, 2, 3, 4], "gamma": 0.3, "eta": 0.2}),
    ("exp3-ix", {"eta": 0.5, "gamma": 0.1}),
    ("exp3-set", ONE_WAY),
    ("hedge-multi-rate", {"eta": [0.01, 0.05, 0.1, 0.2, 0.4]}),
    ("log-barrier-omd", {"eta": [0.1, 0.2, 0.3, 0.4, 2.0]}),
    ("long-term-memory", {"eta": 0.1, "bias": 0}),
    ("long-term-memory-adaptive", {"rates": [0.01, 0.1, 0.2]}),
    ("long-term-memory-bandit", {"eta": 0.2, "delta": 0.1, "barrier": 0.5}),
    ("prod", {"eta": {"scale": 0.9, "power": -0.3}}),
    ("tsallis-inf", {"estimator": "reduced-variance"}),
    ("tsallis-shannon", {"alpha": 1.5, "beta": 0.01, "gamma": 0.02}),
]


def test_all_are_found():
    assert len(TRACES) == 15
    assert set(NAMES) == {*NAIVE, *PROGRAMS}
    for kind in cb.LEARNERS.values():
        assert getattr(cb, kind.__name__) is kind


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_follows_the_trace(path, engine):
    header, *rounds = read_lines(path)
    learner = learner_from_record(header, engine=engine)
    for row in rounds:
        p = row.pop("p")
        assert_close(learner.probabilities(), p, 1e-12)
        learner.update(**row, probabilities=p)


@pytest.mark.parametrize(("name", "parameters"), [(name, {}) for name in NAIVE] + OTHER_PARAMETERS)
def test_follows_its_naive_transcription(name, parameters):
    learner, kind = make(name, **parameters), NAIVE[name]
    accepted = {*chain(*arguments_of(kind)), "horizon"} - {"master", "confidence"}
    defaults = {key: value for key, value in learner.to_record().items() if key in accepted}
    if name in ("ftrl", "omd"):
        defaults = {"arms": learner.arms}
    naive = kind(**(defaults | parameters))
    rows = table(learner, 40)
    for losses, p, arm in zip(rows, *play(learner, rows), strict=True):
        assert_close(p, naive.probabilities())
        naive.update(**feedback(learner, losses, arm), p=p)


@plain
@settings(max_examples=8)
@given(arms=st.integers(1, 6), horizon=st.sampled_from([1, 2, 50, 10**9]), data=st.data())
def test_plays_distributions(name, arms, horizon, data):
    learner = make(name, arms, horizon=horizon)
    row = st.lists(st.floats(max(learner.loss_range[0], -1), 1), min_size=arms, max_size=arms)
    p, _ = play(learner, np.array([*data.draw(st.lists(row, min_size=1, max_size=6)), [0.0] * arms]))
    assert (p >= 0).all()
    assert_close(p.sum(axis=-1), 1, 1e-14)


@plain
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("arms", "horizon"), [(1, 1), (1, 50), (3, 1)])
def test_smallest_sizes(name, engine, arms, horizon):
    learner = make(name, arms, horizon=horizon, engine=engine)
    assert_close(play(learner, table(learner, 3))[0].sum(axis=-1), 1, 1e-14)
    assert learner.guarantee().statement in str(learner.guarantee())


@plain
def test_relabelling_the_arms_relabels_the_result(name):
    new_label = np.array([3, 0, 4, 1, 2])
    old_label = np.argsort(new_label)
    learner, relabelled = make(name), make(name, **needed(name, new_label))
    rows = table(learner, 25)
    p, arms = play(learner, rows)
    assert_close(replay(relabelled, rows[:, old_label], p[:, old_label], new_label[arms]), p[:, old_label])


@every
@pytest.mark.parametrize(("engine", "rounds"), [("fast", 15), ("oracle", 2)])
def test_batch_rows_do_not_affect_each_other(name, engine, rounds):
    batch = make(name, 3, batch=(2, 3), engine=engine)
    rows = table(batch, rounds)
    p, arms = play(batch, rows)
    assert p.shape == (rounds, 2, 3, 3)
    for i, j in np.ndindex(2, 3):
        assert_close(replay(make(name, 3), rows[:, i, j], p[:, i, j], np.array(arms)[:, i, j]), p[:, i, j], 1e-13)


@every
def test_repeating_and_taking_rows_keep_the_state(name):
    learner = make(name)
    play(learner, table(learner, 4))
    batch = learner.repeated(3)
    rows = table(batch, 4, seed=1)
    p, arms = play(batch, rows)
    assert_close(replay(learner, rows[:, 2], p[:, 2], np.array(arms)[:, 2]), p[:, 2], 1e-13)
    p = batch.probabilities(**known(batch))
    assert_close(batch._take(np.array([2, 2, 0])).probabilities(), p[[2, 2, 0]], 1e-13)


@every
def test_fast_agrees_with_the_oracle_step_by_step(name):
    fast = make(name)
    rows = table(fast, 8)
    p, arms = play(fast, rows)
    assert_close(replay(make(name, engine="oracle"), rows, p, arms), p, 1e-12)


@pytest.mark.parametrize(("name", "parameters"), [(name, {}) for name in PLAIN if name != "exp3-p"] + OTHER_PARAMETERS)
def test_estimates_have_the_stated_mean(name, parameters):
    learner = make(name, **parameters)
    play(learner, table(learner, 60))
    p, losses, mean = learner.probabilities(), np.array([0.1, 0.9, 0.3, 1.0, 0.6]), 0
    for arm in np.flatnonzero(p):
        twin, received = learner.copy(), []
        twin.learn = lambda estimate, _, received=received: received.append(estimate)
        twin.update(**feedback(learner, losses, arm))
        mean = mean + p[arm] * received[0]
    if name == "exp3-ix":
        losses = losses * p / (p + learner.gamma)
    np.testing.assert_allclose(mean, losses - (name in ("exp3-auer", "exp3-s")), atol=1e-14)


@plain
@pytest.mark.parametrize("best", [0, 2])
def test_finds_the_best_arm(name, best):
    bold = {"tsallis-shannon": {"alpha": 2, "beta": 0.1}, "long-term-memory-bandit": {"eta": 0.1, "barrier": 1}}
    bold["exp3-p"] = {"alpha": 1}
    learner = make(name, 3, horizon=400, **bold.get(name, {}))
    play(learner, np.tile(1.0 - np.eye(3)[best], (400, 1)))
    assert learner.probabilities()[best] > 0.7


@every
@pytest.mark.parametrize("engine", ENGINES)
def test_copies_continue_identically(name, engine):
    learner = make(name, 3, engine=engine)
    rows = table(learner, 4)
    play(learner, rows[:2])
    learner.probabilities(**known(learner))
    twins = [pickle.loads(pickle.dumps(learner)), copy.deepcopy(learner), copy.copy(learner)]
    p, arms = play(learner, rows[2:])
    for twin in twins:
        again = play(twin, rows[2:])
        assert (again[0].tolist(), again[1]) == (p.tolist(), arms)


@plain
def test_the_seed_alone_decides_the_arms(name):
    def draws(seed):
        learner = make(name, seed=seed)
        return [learner.choose() for _ in range(30)]

    assert draws(1) == draws(1) != draws(2)


def test_arms_are_drawn_with_their_probabilities():
    learner = make("hedge", 3, eta=1.0)
    learner.update(losses=[0, 1, 0.5])
    weights = np.exp([0, -1, -0.5])
    for drawn in (learner.repeated(20_000).choose(), [learner.choose() for _ in range(20_000)]):
        np.testing.assert_allclose(np.bincount(drawn) / 20_000, weights / weights.sum(), atol=0.015)  # 4σ


@every
def test_memory_is_flat(name):
    learner, sizes = make(name), []
    for _ in range(2):
        play(learner, table(learner, 100))
        sizes.append(len(pickle.dumps(learner)))
    assert (sizes[1] > sizes[0] + 50) == (name == "adanormalhedge-tv")


@plain
def test_keeps_no_array_of_the_callers(name):
    learner, twin = make(name), make(name)
    for losses in table(learner, 3):
        twin.update(**feedback(twin, losses.copy(), 1))
        learner.probabilities()[:] = 7
        learner.update(**feedback(learner, losses, 1))
        losses[:] = 7
    assert learner.probabilities().tolist() == twin.probabilities().tolist()


@every
def test_its_record_makes_the_same_learner(name):
    learner = make(name)
    twin = learner_from_record(json.loads(json.dumps(learner.to_record())), engine="fast", seed=0)
    rows = table(learner, 5)
    assert play(twin, rows)[0].tolist() == play(learner, rows)[0].tolist()


@every
def test_shows_its_steps_and_their_problems(name):
    learner = make(name, 3)
    play(learner, table(learner, 3))
    learner.probabilities(**known(learner))
    steps, problems = learner.steps(), learner.problems()
    assert bool(steps) == (name not in ("adanormalhedge", "adanormalhedge-tv", "squint", "iprod"))
    assert len(problems) >= sum(len(list(step.rows())) for step in steps)
    assert all(problem.is_dcp() for problem in problems)
    for step, solution in (pair for part in learner._walk() for pair in part._solved):
        assert_close(cb.solve(step).p, solution.p, 1e-12)


def test_a_problem_can_be_solved_by_hand():
    learner = cb.Hedge(3, eta=1.0)
    learner.update(losses=[0, 0.5, 1])
    (problem,) = learner.problems()
    problem.solve()
    weights = np.exp([0, -0.5, -1])
    assert_close(problem.var_dict["p"].value, weights / weights.sum(), 1e-3)
    assert learner._solution.certified


@pytest.mark.parametrize("name", NAMES)
def test_no_learner_needs_the_oracle_at_its_defaults(name):
    engines = set()

    def watched(step):
        engines.add((solution := cb.solve(step, "fast")).engine)
        return solution

    learner = make(name, engine=watched)
    play(learner, table(learner, 60).round())
    assert engines <= {"fast"}


def test_a_learner_has_a_small_interface():
    assert len([name for name in dir(cb.Learner) if not name.startswith("_")]) <= 30
    with pytest.raises(cb.InputError, match=r"hooks.changed\(subtracts"):
        type("Old", (cb.Hedge,), {"subtracts": True})
