"""A user's code plays in an experiment as it does by itself, through `probabilities` and `update`."""

from itertools import product

import numpy as np
import pytest

import cvxbandits as cb
from cvxbandits.learners.estimators import ImportanceWeighted

FAST = {"engine": "fast"}


def softmin(costs):
    weights = np.exp(np.min(costs) - costs)
    return weights / weights.sum()


class NoAxis(cb.Learner):
    state = ("total",)

    def __init__(self, arms, **options):
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def distribution(self):
        return softmin(self.total)

    def learn(self, losses, p):
        self.total = self.total + losses


class Looping(NoAxis):
    """It has no `state`, writes in place, and fails even in a batch of one."""

    state = ()

    def learn(self, losses, p):
        for arm in range(self.arms):
            self.total[arm] += float(losses[arm])


class OutsideState(NoAxis):
    """Histories with equal `state` have different futures."""

    spent = 0.0

    def learn(self, losses, p):
        self.spent += float(np.sum(p * losses))
        self.total = self.total + np.round(losses / (0.5 + self.spent))


class Smoothed(NoAxis):
    """Its distribution changes its state."""

    state, average, batch_safe = ("total", "average"), 0.5, True

    def distribution(self):
        weights = np.exp(-self.total)
        self.average = (self.average + weights / weights.sum(axis=-1, keepdims=True)) / 2
        return self.average


class Undeclared(Smoothed):
    def learn(self, losses, p):
        self.total = self.total + losses / (1 + self.total.max())


class Late(cb.Hedge):
    """A batch shows only after round 25."""

    def scaled_regularizer(self, eta):
        return cb.Shannon() / (eta if self.round <= 25 else eta / (1 + self.total.max()))


class Normalised(ImportanceWeighted):
    def estimate(self, losses, arm, p, t):
        return super().estimate(losses, arm, p, t) * p.max()


def one_step_engine(step):
    return cb.solve(cb.Step.from_record(step.to_record()), "fast")


def with_a_method_set():
    learner = cb.Hedge(2, eta=1.0, **FAST)
    learner.step_for = lambda total: cb.Step(total / (1 + total.max()), cb.Shannon())
    return learner


LEARNERS = {
    "no axis": lambda: NoAxis(2),
    "looping": lambda: Looping(2),
    "outside state": lambda: OutsideState(2),
    "smoothed": lambda: Smoothed(2),
    "subclass of a declared one": lambda: Undeclared(2),
    "late": lambda: Late(2, eta=1.0, **FAST),
    "on the oracle": lambda: Late(2, eta=1.0),
    "engine": lambda: cb.Hedge(2, eta=1.0, engine=one_step_engine),
    "rate": lambda: cb.Hedge(2, eta=lambda t: 1 / t, **FAST),
    "method": with_a_method_set,
    "part": lambda: cb.LongTermMemory(2, horizon=10, confidence=NoAxis, master=Late(2, eta=1.0), **FAST),
}


def plays(learner, table):
    learner, played = learner.copy(), []
    for losses in table:
        played.append(learner.probabilities())
        learner.update(losses=losses)
    return np.array(played)


def regret(learner, table):
    return np.vdot(plays(learner, table), table) - np.sum(table, axis=0).min()


@pytest.mark.parametrize("name", LEARNERS)
def test_simulate(name):
    learner = LEARNERS[name]()
    result = cb.simulate(learner, cb.Bernoulli([0.3, 0.6]), 30, runs=3, audit=2, workers=1)
    tables = [next(iter(result.trace(run).chunks())).losses for run in range(3)]
    assert result.expected_regret[:, -1] == pytest.approx([regret(learner, table) for table in tables], rel=1e-12)


@pytest.mark.parametrize("name", LEARNERS)
def test_the_exact_experiments(name):
    learner, means = LEARNERS[name](), np.array([0.3, 0.6])
    tables = np.reshape(list(product([0.0, 1.0], repeat=6)), (-1, 3, 2))
    played = np.array([plays(learner, table) for table in tables])
    worst = ((played * tables).sum(axis=(1, 2)) - tables.sum(axis=1).min(axis=1)).max()
    assert cb.worst_sequence(learner, 3).regret == pytest.approx(worst, rel=1e-13)
    mean = np.where(tables, means, 1 - means).prod(axis=(1, 2)) @ (played @ means - 0.3).sum(axis=1)
    assert cb.exact_regret(learner, cb.Bernoulli(means), 3).mean == pytest.approx(mean, rel=1e-13)


def test_a_users_estimator():
    learner, table = cb.FTRL(2, estimator=Normalised(), **FAST), np.array([[0.5, 1], [1, 0], [1, 0.25]])

    def to_come(learner, rows):
        total = 0.0
        for arm, chance in enumerate(learner.probabilities()) if len(rows) else ():
            twin = learner.copy()
            twin.update(arm=arm, loss=rows[0, arm])
            total += chance * (rows[0, arm] + to_come(twin, rows[1:]))
        return total

    assert cb.exact_regret(learner, table).mean == pytest.approx(to_come(learner, table) - 1.25, rel=1e-13)


def test_each_copy_of_a_part_plays_alone():
    class Plain:
        def __init__(self, arms):
            self.inner = Undeclared(arms)
            self.probabilities, self.update, self.loss_range = self.inner.probabilities, self.inner.update, (0, 1)

    table = np.random.default_rng(0).random((6, 3))
    own, plain = (cb.LongTermMemory(3, horizon=6, confidence=kind, **FAST) for kind in (Undeclared, Plain))
    assert plays(own, table) == pytest.approx(plays(plain, table), rel=1e-13)


def test_undeclared_learners_merge():
    """Following the leader loses ½ against the best arm in every second round."""

    class Greedy(NoAxis):
        shift_invariant = ("total",)

        def distribution(self):
            return (self.total == self.total.min()) / np.sum(self.total == self.total.min())

    assert cb.worst_sequence(Greedy(2), 16).regret == 4


def test_extras_reach_each_run():
    class Same(cb.Exp3):
        pass

    environment = cb.Bernoulli([0.3, 0.6, 0.5]).with_extras(
        awake={"chance": 0.7}, delay=2, hint=np.random.default_rng(0).random((20, 3))
    )
    ours, theirs = (cb.simulate(kind(3, eta=0.3, **FAST), environment, 20, runs=3) for kind in (cb.Exp3, Same))
    assert theirs.regret == pytest.approx(ours.regret, rel=1e-12)


def test_the_lower_bounds_pilots():
    class OneRow(cb.Exp3):
        def learn(self, losses, p):
            self.total = self.total + losses.reshape(self.arms)

    learners = [kind(3, eta=2.0, **FAST) for kind in (cb.Exp3, OneRow)]
    ours, theirs = (cb.two_sparse_against(learner, 60, runs=4, rescale=True) for learner in learners)
    assert theirs.to_record() == ours.to_record()


@pytest.mark.parametrize("declared", [False, True])
def test_only_a_declared_function_is_shared_by_the_runs(declared):
    generator = np.random.default_rng(0)

    def rate(t):
        return generator.random()

    rate.batch_safe = declared
    result = cb.simulate(cb.Hedge(2, eta=rate, **FAST), [[0, 1]] * 3, runs=3, workers=1)
    assert len(set(result.regret[:, -1])) == (1 if declared else 3)


@pytest.mark.parametrize("source", ["its generator", "another generator"])
def test_histories_with_hidden_randomness_are_refused(source):
    other = np.random.default_rng(0)

    class Perturbed(NoAxis):
        def distribution(self):
            return softmin(self.total + (other if source == "another generator" else self.generator).random(2))

    with pytest.raises(cb.UnsupportedError, match="random numbers"):
        cb.worst_sequence(Perturbed(2), 4)


@pytest.mark.parametrize("name", ["looping", "outside state", "late", "part"])
def test_the_checker(name):
    learner, table = LEARNERS[name](), np.random.default_rng(0).random((30, 2))
    rounds = [{"p": p, "losses": losses} for p, losses in zip(plays(learner, table), table, strict=True)]
    assert cb.check_rounds(learner, rounds).verdict == "match"
