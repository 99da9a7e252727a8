"""Learners made of learners: long-term memory, and corral."""

import pickle

import naive
import numpy as np
import pytest
from playing import PLAIN, assert_close, make, play, replay, table

import cvxbandits as cb

T, ETA = 120, 0.1
REDUCTIONS = {"long-term-memory": {"eta": ETA}, "long-term-memory-adaptive": {"rates": [ETA]}}
PARTS = {
    "adahedge": {},
    "adanormalhedge": {},
    "adanormalhedge-tv": {},
    "adapt-ml-prod": {},
    "fixed-share": {"eta": ETA, "share": 1 / T},
    "fixed-share-second-order": {"eta": ETA, "horizon": T},
    "hedge": {"eta": ETA},
    "hedge-multi-rate": {"eta": ETA},
    "hedge-second-order": {"eta": ETA},
    "iprod": {"grid": 0.5 ** np.arange(1, 6)},
    "prod": {"eta": ETA},
    "squint": {},
}


class Rescaled:
    """Gives a learner for [0, 1] losses that come from ±largest."""

    def __init__(self, learner, largest):
        self.learner, self.largest, self.probabilities = learner, largest, learner.probabilities

    def update(self, losses):
        self.learner.update(losses=0.5 + np.array(losses) / (2 * self.largest))


def assert_follows(learner, reference):
    rows = table(learner, 15)
    for losses, p in zip(rows, play(learner, rows)[0], strict=True):
        assert_close(p, reference.probabilities())
        reference.update(losses=losses)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("place", ["master", "confidence"])
@pytest.mark.parametrize("part", PARTS)
def test_named_parts(name, place, part):
    largest = 2 if place == "master" else 2 + (5 if name == "long-term-memory" else 10) * ETA

    def plain(arms):
        learner = naive.NAIVE[part](arms, **PARTS[part])
        return learner if "eta" in PARTS[part] else Rescaled(learner, largest)

    reference = naive.NAIVE[name](3, horizon=T, **REDUCTIONS[name], **{place: plain})
    assert_follows(make(name, 3, **REDUCTIONS[name], **{place: part}), reference)


class Own(naive.Hedge):
    def __init__(self, arms):
        super().__init__(arms, 0.3)


class OwnOnUnitRange(Own):
    loss_range = (0, 1)


class Subclass(cb.Learner):
    state, loss_range = ("total",), (-4.0, 4.0)

    def __init__(self, arms, **options):
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def distribution(self):
        return self.solve(cb.Step(0.3 * self.total, cb.Shannon())).p

    def learn(self, losses, p):
        self.total = self.total + losses


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize(
    ("master", "confidence"),
    [
        (Own, Own),
        (Own(3), Own(2)),
        (lambda arms: Own(arms), Subclass),
        (cb.FTRL(3, eta=0.3), {"name": "omd", "eta": 0.3}),
    ],
)
def test_a_users_own_parts(name, master, confidence):
    reference = naive.NAIVE[name](3, horizon=T, **REDUCTIONS[name], master=Own, confidence=Own)
    assert_follows(make(name, 3, **REDUCTIONS[name], master=master, confidence=confidence), reference)


def test_a_users_part_may_ask_for_the_unit_range():
    reference = naive.LongTermMemory(3, ETA, T, master=lambda arms: Rescaled(Own(arms), 2))
    assert_follows(make("long-term-memory", 3, eta=ETA, master=OwnOnUnitRange), reference)


def test_a_users_parts_in_batches_and_copies():
    single = make("long-term-memory-adaptive", 3, master=Own, confidence=Own)
    batch = pickle.loads(pickle.dumps(single.repeated(2, 3)))
    rows = table(batch, 5)
    p, arms = play(batch, rows)
    assert_close(replay(single, rows[:, 1, 2], p[:, 1, 2], np.array(arms)[:, 1, 2]), p[:, 1, 2])


def test_a_class_as_a_part_is_recorded_by_name():
    assert make("long-term-memory", master=cb.Squint).to_record()["master"] == "squint"


@pytest.mark.parametrize("answer", [[0.5, 0.6], [1.0], [np.nan, 1], [-1, 2], None])
def test_a_part_that_gives_no_distribution(answer):
    part = Own(2)
    part.probabilities = lambda: answer
    with pytest.raises(cb.InputError, match="user's learner"):
        make("long-term-memory", confidence=part).probabilities()


def test_a_part_that_refuses_its_losses_leaves_ours_as_they_were():
    class Refusing(Subclass):
        def learn(self, losses, p):
            raise cb.InputError("refused")

    learner = make("long-term-memory", 2, confidence=Refusing)
    with pytest.raises(cb.InputError, match="refused"):
        learner.update(losses=[0, 1])
    assert [part.round for part in learner._walk()] == [1, 1, 1]
    assert learner.leader.probabilities().tolist() == [0.5, 0.5]


class Stubborn:
    """Always plays one arm, and notes what it is told."""

    def __init__(self, arm):
        self.arm, self.told = arm, []

    def probabilities(self):
        return np.eye(3)[self.arm]

    def update(self, arm, loss):
        self.told.append((arm, loss))


def test_corral_over_learners_that_never_move_is_its_master():
    learner = make("corral", 3, eta=2.0, learners=[Stubborn(arm) for arm in range(3)])
    master, rows = naive.Corral(3, 2.0, T), table(learner, 60)
    p, arms = play(learner, rows)
    for t, arm in enumerate(arms):
        assert_close(p[t], master.probabilities())
        master.update(arm=arm, loss=rows[t, arm], p=p[t])
        for i, base in enumerate(learner.bases):
            assert base.members[()].member.told[t] == (i, pytest.approx((i == arm) * rows[t, i] / p[t, i]))
    assert master.eta.max() > 2


def test_corral_refuses_an_arm_that_no_learner_plays():
    learner = make("corral", 3, learners=[Stubborn(0), Stubborn(1)])
    for p in (None, [0.2, 0.2, 0.6]):
        with pytest.raises(cb.InputError, match="arm"):
            learner.update(arm=2, loss=0.5, probabilities=p)
    assert learner.round == 1


def test_corral_gives_its_learners_unbiased_losses():
    start = [cb.Exp3(2, eta=1.0), cb.Exp3(2, eta=1.0)]
    start[0].update(arm=0, loss=0.5)
    learner = make("corral", 2, learners=start, batch=100_000)
    play(learner, np.full((1, 100_000, 2), [0.3, 0.8]))
    for base, before in zip(learner.bases, start, strict=True):
        np.testing.assert_allclose(base.total.mean(axis=0) - before.total, [0.3, 0.8], atol=0.025)  # over 5σ


BANDITS = [name for name in PLAIN if make(name).feedback == "bandit"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("base", [*BANDITS, naive.Exp3(3, 0.1)], ids=lambda base: str(base).split(" object")[0])
def test_corral_prefers_a_learner_to_a_bad_habit(base):
    base = {"name": base, "eta": 0.05, "barrier": 1} if base == "long-term-memory-bandit" else base
    learner = make("corral", 3, horizon=400, learners=[Stubborn(2), base])
    play(learner, np.tile([0.0, 1.0, 1.0], (400, 1)))
    assert learner.probabilities()[0] > 0.5


@pytest.mark.parametrize(("engine", "batch", "rounds"), [("fast", (), 30), ("fast", (2, 3), 30), ("oracle", (), 3)])
def test_corral_within_corral_is_reproducible(engine, batch, rounds):
    learners = ["tsallis-inf", {"name": "corral", "learners": ["exp3", "exp3-ix"]}]
    first, second = (make("corral", 3, learners=learners, engine=engine, batch=batch) for _ in range(2))
    rows = table(first, rounds)
    assert play(first, rows)[0].tolist() == play(pickle.loads(pickle.dumps(second)), rows)[0].tolist()
