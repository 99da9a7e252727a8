"""Merging changes no answer. The expected values come from plain searches, written here, that share no code with it."""

import math
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import binom

import cvxbandits as cb
from cvxbandits.experiments.exact import histories, remembered, worst
from cvxbandits.experiments.exact.growth import forecast
from cvxbandits.learners.batches import less_least
from cvxbandits.learners.estimators import Observed

FAST = {"engine": "fast"}
VECTORS = [np.array(vector, dtype=float) for vector in product([0, 1], repeat=2)]


def softmin(costs):
    weights = np.exp(np.min(costs) - costs)
    return weights / weights.sum()


class OwnHedge(cb.Learner):
    state = ("total",)

    def __init__(self, arms, **options):
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def distribution(self):
        weights = np.exp(-self.total)
        return weights / weights.sum(axis=-1, keepdims=True)

    def learn(self, losses, p):
        self.total = self.total + losses


class Declared(OwnHedge):
    batch_safe = True
    shift_invariant = ("total",)


class SelfTuned(cb.Hedge):
    """It reads the level of its totals, which Hedge does not."""

    def step_for(self, total):
        return super().step_for(total * (1 + 3 * total.min(axis=-1, keepdims=True)))


class Boxed(OwnHedge):
    """Its state is made of Python objects."""

    batch_safe = True

    def distribution(self):
        weights = np.exp(-self.total.astype(float))
        return weights / weights.sum(axis=-1, keepdims=True)

    def learn(self, losses, p):
        self.total = self.total + losses.astype(object)


def with_feedback_on_its_way():
    learner = cb.Hedge(2, eta=1.0, **FAST)
    learner.update(losses=[1, 0], delay=2)
    return learner


LEARNERS = {
    "prior and mixing": lambda: cb.Hedge(2, prior=[1, 4], mixing=0.2, **FAST),
    "hints": lambda: cb.Hedge(2, eta=1.3, hints="last", **FAST),
    "oracle": lambda: cb.Hedge(2, eta=0.8),
    "box": lambda: cb.FTRL(2, cb.Euclidean(), cb.Box(-1, 1), eta=0.3, **FAST),
    "m-sets": lambda: cb.FTRL(2, cb.Euclidean(), cb.Simplex(upper=1, total=1.5), eta=0.3, **FAST),
    "mirror descent": lambda: cb.OMD(2, cb.Euclidean(), eta=0.4, hints="last", **FAST),
    "adahedge": lambda: cb.AdaHedge(2, **FAST),
    "delayed": with_feedback_on_its_way,
    "own": lambda: OwnHedge(2),
    "declared": lambda: Declared(2),
    "self-tuned": lambda: SelfTuned(2, eta=0.5, **FAST),
    "objects": lambda: Boxed(2),
}
LEAST = {"box": lambda totals: -abs(totals).sum(), "m-sets": lambda totals: totals.min() + totals.max() / 2}


def every_sequence(learner, rounds):
    """Each table of 0/1 losses, with the distributions that one learner plays on it."""
    p = learner.probabilities()
    for vector in VECTORS:
        if rounds == 1:
            yield [vector], [p]
            continue
        twin = learner.copy()
        twin.update(losses=vector)
        yield from (([vector, *table], [p, *plays]) for table, plays in every_sequence(twin, rounds - 1))


@pytest.mark.parametrize("name", LEARNERS)
def test_against_every_sequence(monkeypatch, name):
    learner, least, means = LEARNERS[name](), LEAST.get(name, np.min), np.array([0.3, 0.6])
    tables, plays = map(np.array, zip(*every_sequence(learner, 4), strict=True))
    rounds = tables.shape[1]
    regrets = (tables * plays).sum(axis=(1, 2)) - [least(totals) for totals in tables.sum(axis=1)]
    chances = np.where(tables == 1, means, 1 - means).prod(axis=(1, 2))
    pseudo = (plays @ means).sum(axis=1) - least(rounds * means)
    mean = chances @ pseudo
    for most in (histories.MAX_HISTORIES, 1):  # with the whole distribution, and as if it were too large for that
        monkeypatch.setattr(histories, "MAX_HISTORIES", most)
        found = cb.worst_sequence(learner, rounds)
        on_its_table = regrets[(tables == found.losses).all(axis=(1, 2))].item()
        assert (found.regret, on_its_table) == pytest.approx((regrets.max(),) * 2, abs=1e-13)
        exact = cb.exact_regret(learner, cb.Bernoulli(means), rounds)
        assert (exact.mean, exact.deviation**2) == pytest.approx((mean, chances @ (pseudo - mean) ** 2), abs=1e-13)
        assert exact.probabilities @ exact.values**3 == pytest.approx(chances @ pseudo**3, rel=1e-12)


def test_a_comparator_that_sees_the_level_of_the_totals():
    learner = cb.Hedge(2, eta=1.0, **FAST)
    most = max(
        np.vdot(table, plays) + 0.1 * np.linalg.norm(np.sum(table, axis=0))
        for table, plays in every_sequence(learner, 4)
    )
    assert cb.worst_sequence(learner, 4, comparator=cb.Ball(0.1)).regret == pytest.approx(most, rel=1e-14)
    box = cb.Box([0.9, 0.2], 1)
    most = max(np.vdot(t, plays) - np.sum(t, axis=0) @ [0.9, 0.2] for t, plays in every_sequence(learner, 4))
    assert cb.worst_sequence(learner, 4, comparator=box).regret == pytest.approx(most, rel=1e-14)


def hedge_by_recursion(arms, rounds):
    eta, vectors = math.sqrt(8 * math.log(arms) / rounds), np.array(list(product([0, 1], repeat=arms)))

    @cache
    def to_come(left, behind):
        if not left:
            return 0.0
        after = np.sort(behind + vectors)
        gains = vectors @ softmin(eta * np.array(behind)) - after[:, 0]
        return max(g + to_come(left - 1, tuple(s)) for g, s in zip(gains, (after - after[:, :1]).tolist(), strict=True))

    return to_come(rounds, (0,) * arms)


@pytest.mark.parametrize(("arms", "engine", "rounded"), [(2, "oracle", 3.864), (3, "fast", 4.961)])
def test_fifty_rounds_of_hedge(arms, engine, rounded):
    found = cb.worst_sequence(cb.Hedge(arms, horizon=50, engine=engine))
    assert found.regret == pytest.approx(hedge_by_recursion(arms, 50), rel=1e-13)
    assert (round(found.regret, 3), found.sequences) == (rounded, 2 ** (50 * arms))


def test_a_thousand_bernoulli_rounds():
    """Arm 1's lead in losses after t rounds, plus t, is a sum of two binomials."""
    (a, b), eta, rounds = (0.45, 0.55), 0.1, 1000
    found = cb.exact_regret(cb.Hedge(2, eta=eta, **FAST), cb.Bernoulli([a, b]), rounds)
    for t in (1, 500, 999):
        chances = np.convolve(binom.pmf(range(t + 1), t, b), binom.pmf(range(t + 1), t, 1 - a))
        worse = chances @ (1 / (1 + np.exp(eta * np.arange(-t, t + 1))))
        assert found.by_round[t] - found.by_round[t - 1] == pytest.approx((b - a) * worse, abs=1e-12)
    assert "1.1e+602 histories" in repr(found) and "median" not in found._repr_html_()
    with pytest.raises(cb.InputError, match=r"the whole distribution .* too many"):
        len(found.values)


def test_a_long_distribution_with_few_values():
    """Arm 0 never loses, and Exp3 at a tiny rate all but ignores that."""
    found = cb.exact_regret(cb.Exp3(2, eta=1e-300, **FAST), [[0, 1]] * 60)
    assert found.values.tolist() == list(range(61))
    assert found.probabilities == pytest.approx(binom.pmf(range(61), 60, 0.5), rel=1e-12)


def test_only_a_declared_shift_is_used():
    class Unshifted(OwnHedge):
        batch_safe = True

    assert cb.worst_sequence(Declared(2), 600).losses.shape == (600, 2)
    with pytest.raises(cb.InputError, match="too many"):
        cb.worst_sequence(Unshifted(2), 600)


def exp3(totals, t):
    return softmin(math.sqrt(math.log(2) / 6) * totals)


def tsallis_inf(totals, t):
    x = brentq(lambda x: (t / (totals - x) ** 2).sum() - 1, totals.min() - 10, totals.min() - 0.5, xtol=1e-15)
    return t / (totals - x) ** 2


def expected_regret(rule, shows, table):
    def to_come(t, totals):
        if t == len(table):
            return 0.0
        p = rule(np.array(totals), t + 1)
        estimate = table[t] / np.maximum(p @ shows, 1e-300)  # an arm that cannot be seen has weight 0 below
        return sum(p[i] * (table[t][i] + to_come(t + 1, totals + shows[i] * estimate)) for i in np.flatnonzero(p))

    return to_come(0, np.zeros(len(shows))) - np.sum(table, axis=0).min()


PATH = np.array([[1, 1, 0], [1, 1, 1], [0, 1, 1]])


@pytest.mark.parametrize(
    ("learner", "rule", "shows", "rounds"),
    [
        (cb.Exp3(2, horizon=6), exp3, np.eye(2), 4),
        (cb.TsallisINF(2, **FAST), tsallis_inf, np.eye(2), 4),
        (cb.TsallisINF(3, **FAST), tsallis_inf, np.eye(3), 1),
        (cb.Exp3(3, eta=1.0, prior=[1, 2, 4], **FAST), lambda x, t: softmin(x - np.log([1, 2, 4])), np.eye(3), 3),
        (cb.Exp3Set(3, [[0, 1], [1, 2]], eta=2.0, **FAST), lambda x, t: softmin(2 * x), PATH, 3),
    ],
)
def test_the_worst_table_against_every_table(learner, rule, shows, rounds):
    tables = np.reshape(list(product([0, 1], repeat=rounds * len(shows))), (-1, rounds, len(shows)))
    most, found = max(expected_regret(rule, shows, table) for table in tables), cb.worst_sequence(learner, rounds)
    assert (found.regret, expected_regret(rule, shows, found.losses)) == pytest.approx((most, most), rel=1e-12)
    assert found.sequences == len(tables)


@pytest.mark.parametrize(
    ("learner", "rule", "shows", "rounds"),
    [
        (cb.Hedge(2, eta=4.0, **FAST), lambda x, t: softmin(4 * x), np.ones((2, 2)), 3),
        (cb.Exp3(2, eta=4.0, **FAST), lambda x, t: softmin(4 * x), np.eye(2), 3),
        (cb.Exp3Set(3, [[0, 1], [1, 2]], eta=4.0, **FAST), lambda x, t: softmin(4 * x), PATH, 2),
    ],
)
def test_the_worst_table_of_other_values(learner, rule, shows, rounds):
    tables = np.reshape(list(product([0, 0.3, 1], repeat=rounds * len(shows))), (-1, rounds, len(shows)))
    most = max(expected_regret(rule, shows, table) for table in tables)
    found = cb.worst_sequence(learner, rounds, values=[1, 0.3, 0, 1])
    assert (found.regret, expected_regret(rule, shows, found.losses)) == pytest.approx((most, most), rel=1e-12)
    assert (found.sequences, found.values) == (len(tables), (0, 0.3, 1))
    assert "only losses of 0, 0.3 and 1," in str(found)


def test_a_loss_of_a_half_is_worse_for_hedge_at_a_high_rate():
    """Arm 0 loses a half, and then the leader loses 1 in each of nine rounds, while the best arm loses 4.5 in all."""
    learner = cb.Hedge(2, eta=4.0, **FAST)
    found = cb.worst_sequence(learner, 10, values=[0, 0.5, 1])
    assert found.regret == pytest.approx(0.25 + 9 / (1 + math.exp(-2)) - 4.5)
    assert cb.worst_sequence(learner, 10).regret < 2.5


@pytest.mark.parametrize("values", [3, [], [1, 1], [[0, 1]], [0, 2], [0, np.nan], ["0", "1"]])
def test_bad_values(values):
    with pytest.raises(cb.InputError, match="values"):
        cb.worst_sequence(cb.Exp3(2, eta=1.0), 2, values=values)


@pytest.mark.parametrize(("kind", "rule", "rounded"), [(cb.Exp3, exp3, 1.992), (cb.TsallisINF, tsallis_inf, 1.742)])
def test_six_bandit_rounds(kind, rule, rounded):
    found = cb.worst_sequence(kind(2, horizon=6, **FAST))
    assert found.regret == pytest.approx(expected_regret(rule, np.eye(2), found.losses), rel=1e-12)
    assert round(found.regret, 3) == rounded


def test_tables_times_states_are_limited(monkeypatch):
    class ByArm(Observed):
        batch_safe = True

        def estimate(self, losses, arm, p, t):
            return losses + arm[:, None] / 3

    learner = cb.FTRL(2, estimator=ByArm(cb.Exp3Set(2, [[0, 1]], eta=1.0).graph), **FAST)
    monkeypatch.setattr(worst, "MAX_ROUND_NUMBERS", 2**4)
    with pytest.raises(cb.InputError, match=r"7 states × 2\^2 endings"):
        cb.worst_sequence(learner, 2)


@pytest.mark.parametrize(
    ("regularizer", "options", "solves"),
    [
        (cb.Tsallis(0.5), {}, 3),
        (cb.Shannon([1, 2, 3]), {}, 4),
        (cb.Shannon(np.arange(1.0, 6)[:, None]), {}, 5),
        (cb.Shannon(), {"domain": cb.Simplex(lower=[0.3, 0, 0])}, 4),
        (cb.Shannon(), {"previous": np.tile([0.5, 0.3, 0.2], (5, 1))}, 4),
        (cb.Euclidean(), {"domain": cb.Box(-9, 9)}, 4),
        (cb.Quadratic(np.diag([1.0, 2, 3])), {}, 4),
        (cb.CliqueBarrier([[0, 1], [2]]) + cb.Shannon(), {}, 4),
    ],
)
def test_the_remembering_oracle_gives_the_oracles_bits(regularizer, options, solves):
    """The second row is the first in another order, and the third is the first plus 5."""
    step = cb.Step([[0, 1, 3], [3, 0, 1], [5, 6, 8], [0.1, 1.1, 3.1], [0, 0, 2]], regularizer, **options)
    counts, direct = [], cb.solve(step)
    oracle = remembered.RememberingOracle(counts.append)
    for answer in (oracle(step), oracle(step)):
        assert answer.p.tolist() == direct.p.tolist()
        assert answer.log_p == pytest.approx(direct.log_p, rel=1e-15, nan_ok=True)
    assert counts == [solves, 0]


def test_custom_terms_are_not_taken_for_each_other():
    import cvxpy as cp

    oracle = remembered.RememberingOracle(lambda count: None)
    for scale in (1, 2):
        step = cb.Step([[0, 1]], cb.CustomRegularizer(lambda p, scale=scale: scale * cp.sum_squares(p)))
        assert oracle(step).p[0, 0] == 1 / 2 + 1 / (4 * scale)


def test_a_shift_that_would_round_is_not_made():
    rows = np.array([[3, 5], [0.1, 1.1], [1, 2.0**60], [2, np.inf]])
    assert less_least(rows).tolist() == [[0, 2], *rows[1:].tolist()]


@pytest.mark.parametrize("degree", range(6))
def test_a_forecast_of_polynomial_growth_is_never_too_high(degree):
    counts = [(t + 1) ** degree for t in range(200)]
    for known in range(2, 200, 7):
        assert forecast(counts[:known], 200).sum() <= sum(counts) * (1 + 1e-12)


def test_progress_and_long_tables_are_shown(capsys):
    found = cb.worst_sequence(cb.Hedge(2, **FAST), 40, progress=True)
    assert "/40" in capsys.readouterr().err
    assert repr(found).splitlines()[1].split()[15:18] == ["15", "…", "26"]
