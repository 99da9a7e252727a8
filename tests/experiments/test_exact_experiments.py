import math
import re
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cvxbandits as cb
from cvxbandits.experiments.exact import histories

TABLE = np.random.default_rng(0).random((16, 3))
LONG = np.random.default_rng(1).random((30, 2))
PATH = [[0, 1], [1, 2]]


@pytest.mark.parametrize("engine", ["fast", "oracle"])
def test_two_rounds_of_exp3_in_closed_form(engine):
    """Arm 1 is drawn with chance ½, and then again with chance q; after arm 0 nothing has changed."""
    q = 1 / (1 + math.exp(2 * 0.7))
    found = cb.exact_regret(cb.Exp3(2, eta=0.7, engine=engine), [[0, 1], [0, 1]])
    assert found.values.tolist() == [0, 1, 2]
    assert found.probabilities == pytest.approx([1 / 4, 1 / 4 + (1 - q) / 2, q / 2], rel=1e-14)
    assert found.by_round == pytest.approx([1 / 2, 1 / 2 + 1 / 4 + q / 2], rel=1e-14)


def test_two_bernoulli_rounds_in_closed_form():
    a, b, q = 0.2, 0.7, 1 / (1 + math.exp(2 * 0.7))
    second = (a * (1 - q) + (1 - a) / 2 + b * q + (1 - b) / 2) / 2
    found = cb.exact_regret(cb.Exp3(2, eta=0.7, engine="fast"), cb.Bernoulli([a, b]), 2)
    assert found.mean == pytest.approx((b - a) * (1 / 2 + second), rel=1e-14)


def one_history_at_a_time(learner, table):
    if not len(table):
        return 0.0
    total = 0.0
    for arm, chance in enumerate(learner.probabilities()):
        twin = learner.copy()
        twin.update(arm=arm, **({"loss": table[0, arm]} if learner.feedback == "bandit" else {"losses": table[0]}))
        total += chance * (table[0, arm] + one_history_at_a_time(twin, table[1:]))
    return total


@settings(max_examples=15)
@given(arrays(float, (3, 3), elements=st.floats(0, 1)), st.booleans())
def test_against_plain_recursion(monkeypatch, table, graph):
    monkeypatch.setattr(histories, "CHUNK_NUMBERS", 20)
    learner = cb.Exp3Set(3, PATH, eta=0.5, engine="fast") if graph else cb.TsallisINF(3, engine="fast")
    found = cb.exact_regret(learner, table)
    assert found.mean == pytest.approx(one_history_at_a_time(learner, table) - table.sum(axis=0).min(), abs=1e-12)
    assert found.values @ found.probabilities == pytest.approx(found.mean, abs=1e-12)


@pytest.mark.parametrize(
    ("learner", "environment", "rounds"),
    [
        (cb.TsallisINF(2, engine="fast"), TABLE[:, :2], 16),
        (cb.Exp3Set(3, PATH, eta=0.5, engine="fast"), TABLE, 8),
        (cb.Exp3(2, eta=0.5, engine="fast"), cb.Alternating(2, 0.4), 8),
        (cb.Exp3Set(3, PATH, eta=1.0, engine="fast"), cb.Bernoulli([0.2, 0.5, 0.9]), 3),
        (cb.FixedShare(2, eta=2.0, share=0.1, engine="fast"), cb.Switching(2, 2), 6),
    ],
)
def test_sampling_agrees_within_its_error(learner, environment, rounds):
    found, sampled = cb.exact_regret(learner, environment, rounds), cb.simulate(learner, environment, rounds, 3000)
    mean, low, high = (values[-1] for values in sampled.interval(level=0.999))
    assert low < found.mean < high < mean + 0.1
    assert found.probabilities.sum() == pytest.approx(1, abs=1e-13)
    if sampled.pseudo_regret is None:
        assert sampled.realised_regret[:, -1].std() == pytest.approx(found.deviation, rel=0.06)


@pytest.mark.parametrize(("engine", "rounds"), [("fast", 5), ("oracle", 3)])
def test_the_worst_sequence_against_a_plain_search(monkeypatch, engine, rounds):
    def regret(losses):
        weights = np.exp(-1.5 * (losses.cumsum(axis=0) - losses))
        return (weights / weights.sum(axis=1, keepdims=True) * losses).sum() - losses.sum(axis=0).min()

    monkeypatch.setattr(histories, "CHUNK_NUMBERS", 300)
    worst = cb.worst_sequence(cb.Hedge(2, eta=1.5, engine=engine), rounds)
    most = max(regret(np.reshape(bits, (rounds, 2))) for bits in product([0, 1], repeat=2 * rounds))
    assert (worst.regret, regret(worst.losses)) == pytest.approx((most, most), rel=1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cb.exact_regret(cb.Exp3(2, engine="fast"), LONG), r"2\^30 = 1,073,741,824 .* 24 rounds"),
        (lambda: cb.exact_regret(cb.Exp3(2), LONG), "steps .* on the oracle .* 19 rounds"),
        (lambda: cb.exact_regret(cb.Exp3(2), cb.Bernoulli([0, 1]), 10**9), r"4\^1000000000 histories"),
        (lambda: cb.exact_regret(cb.Exp3(2), cb.Beta([0.1, 0.5]), 2), "not on beta"),
        (lambda: cb.exact_regret(cb.Corral(2, 2, learners=["exp3"]), np.zeros((2, 2))), "random numbers of its own"),
        (lambda: cb.worst_sequence(cb.Hedge(100_000, engine="fast"), 5), "too many"),
        (lambda: cb.worst_sequence(cb.Hedge(3, engine="fast"), 1000), r"8\^1000 sequences .* first 30 rounds"),
        (lambda: cb.worst_sequence(cb.Hedge(12, engine="fast"), 3), "moves in one round"),
        (lambda: cb.worst_sequence(cb.Exp3(2), 13), r"2\^26 tables"),
        (lambda: cb.worst_sequence(cb.Exp4(2, experts=2, gamma=0.1), 2), "with advice"),
    ],
)
def test_what_cannot_be_enumerated_is_refused(call, message):
    with pytest.raises(cb.InputError, match=message):
        call()


def test_exact_results_show_as_tables():
    def cells(result):
        return re.findall("<td>(.*?)</td>", result._repr_html_())

    exact = cb.exact_regret(cb.Exp3(2, eta=np.log(3) / 2, engine="fast"), [[0, 1], [0, 1]])
    assert cells(exact) == ["0.875", "0.599479", "0", "0", "1", "2", "2"]  # 0, 1, 2 with chances ¼, ⅝, ⅛
    worst = cb.worst_sequence(cb.Hedge(2, engine="fast"), 1)
    assert cells(worst) == ["arm 0", "0", "arm 1", "1"]
    assert repr(worst).startswith("The worst of 4 sequences with only losses of 0 and 1, with regret 0.5\n")
