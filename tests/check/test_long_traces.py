"""A long trace is proved many rounds at once. Its report must be that of proving every round to its last bit."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.special import softmax
from suspects import Suspect, play, random_losses

import cvxbandits as cb
from cvxbandits.check import replay, truth
from cvxbandits.formats import trace_rounds
from cvxbandits.formats.traces import learner_of

HEADERS = {
    "hedge": {"learner": "hedge", "arms": 5, "eta": 30},  # most arms underflow
    "fixed-share": {"learner": "fixed-share", "arms": 5, "eta": 0.3, "share": 0.01},
    "tsallis-inf": {"learner": "tsallis-inf", "arms": 5},
    "log-barrier": {"learner": "log-barrier-omd", "arms": 5, "eta": 0.1},
}
ROUNDS = replay.EXACT + 40


@pytest.fixture(autouse=True)
def _several_chunks(monkeypatch):
    monkeypatch.setattr(trace_rounds, "CHUNK_NUMBERS", 400)


def played(header, *fault):
    return play(Suspect(header, *fault), random_losses(1, ROUNDS, 5))


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_a_correct_trace_needs_hardly_a_proof_of_its_own(header, monkeypatch):
    proofs, prove = [], truth.prove_near
    monkeypatch.setattr(truth, "prove_near", lambda *step: proofs.append(step) or prove(*step))
    engine = truth.EnclosingEngine(active=True)
    monkeypatch.setattr("cvxbandits.check.replay.EnclosingEngine", lambda _: engine)
    report = cb.check_rounds(learner_of(header), played(header))
    assert report.verdict == "match"
    assert len(proofs) <= 1  # the first step of mirror descent is unlike the others
    assert 0 < engine.error < min(1e-11, report.worst.truth_error)
    assert report.worst.digits <= -np.log10(report.worst.truth_error)


@pytest.mark.parametrize(
    "learner",
    [
        cb.RegretMatching(5),
        cb.MLPoly(5),
        cb.FTRL(5, regularizer=cb.Tsallis(1.5)),
        cb.OMD(5, regularizer=cb.Euclidean()),
    ],
    ids=repr,
)
def test_entries_that_are_exactly_zero(learner):
    player, rounds = learner.copy("fast"), []
    for losses in random_losses(1, ROUNDS, 5):
        rounds.append({"p": player.probabilities(), "losses": losses})
        player.update(losses)
    assert rounds[-1]["p"].min() == 0
    assert cb.check_rounds(learner, rounds).verdict == "match"


@pytest.mark.parametrize("position", [80, 81, 230])
@pytest.mark.parametrize("name", ["fixed-share", "tsallis-inf"])
def test_a_late_fault_is_reported_as_if_every_round_had_been_proved(name, position, monkeypatch):
    rounds = played(HEADERS[name])
    rounds[position - 1]["p"] = rounds[position - 9]["p"]
    quick = cb.check_rounds(HEADERS[name], rounds)
    monkeypatch.setattr(replay, "EXACT", ROUNDS)
    exact = cb.check_rounds(HEADERS[name], rounds)
    assert quick.first_mismatch == position
    assert quick.to_record()["mismatches"][0]["expected"] == exact.to_record()["mismatches"][0]["expected"]


@pytest.mark.parametrize("rounds", [20, ROUNDS])
@pytest.mark.parametrize("factor", [2, 1 + 1e-6])
def test_a_faulty_fast_engine_cannot_pass_a_trace_with_the_same_fault(rounds, factor, monkeypatch):
    right, header = truth.fast_engine, {"learner": "exp3", "arms": 5, "eta": 0.5}
    monkeypatch.setattr(truth, "fast_engine", lambda step: right(cb.Step(factor * step.losses, step.regularizer)))
    assert cb.check_rounds(learner_of(header), played(header, "learning-rate", factor)[:rounds]).first_mismatch == 2


def test_faulty_logarithms_of_the_fast_engine_do_not_become_the_truth(monkeypatch):
    right = truth.fast_engine

    def tilted(step):
        answer = right(step)
        return cb.Solution(answer.p, answer.log_p + 1e-6 * np.arange(5))

    learner, rounds = cb.learner("omd", 5, eta=0.1, engine=tilted), []
    for losses in random_losses(1, ROUNDS, 5):
        rounds.append({"p": learner.probabilities(), "losses": losses})
        learner.update(losses)
    monkeypatch.setattr(truth, "fast_engine", tilted)
    assert cb.check_rounds(cb.learner("omd", 5, eta=0.1), rounds).first_mismatch == 2


@pytest.mark.parametrize("rounds", [20, ROUNDS])
def test_nor_do_those_of_entries_that_underflow(rounds, monkeypatch):
    """Arm 0 leads by 1,000 nats or more, and sleeps in every other round. Then only the others' logarithms count."""
    right = truth.fast_engine

    def tilted(step):
        answer = right(step)
        return cb.Solution(answer.p, answer.log_p + np.where(answer.p == 0, 1e-3 * np.arange(3), 0))

    learner, records = cb.Hedge(3, eta=1000, engine=tilted), []
    for t in range(rounds):
        awake = [1 - t % 2, 1, 1]
        records.append({"awake": awake, "p": learner.probabilities(awake=awake), "losses": [0, 1, 1]})
        learner.update([0, 1, 1])
    assert records[1]["p"][1] < 0.4999  # by symmetry it is a half
    monkeypatch.setattr(truth, "fast_engine", tilted)
    assert cb.check_rounds(cb.Hedge(3, eta=1000), records).first_mismatch == 2


@pytest.mark.parametrize("eta", [1, 1e3, 1e6])
def test_no_digit_is_vouched_for_that_rounding_in_earlier_steps_could_have_changed(eta, monkeypatch):
    """Each second loss undoes the one before, so the barrier's large slopes cancel."""
    learner, rounds = cb.learner("omd", 3, eta=eta, regularizer=cb.LogBarrier(), engine="fast"), []
    for first in random_losses(1, ROUNDS // 2, 3):
        for losses in (first, 1 - first):
            rounds.append({"p": learner.probabilities(), "losses": losses})
            learner.update(losses)
    fresh = cb.learner("omd", 3, eta=eta, regularizer=cb.LogBarrier())
    quick = cb.check_rounds(fresh, rounds)
    monkeypatch.setattr(replay, "EXACT", ROUNDS)
    exact = cb.check_rounds(fresh, rounds)
    assert quick.verdict == exact.verdict
    assert quick.worst.digits <= exact.worst.digits


@pytest.mark.parametrize("rounds", [60, ROUNDS])
@pytest.mark.parametrize(("offset", "digits"), [(0, 17), (1e3, 17), (1e6, 17), (1e6, 12)])
def test_nor_one_that_rounding_in_the_summed_losses_could_have_changed(offset, digits, rounds):
    """The program adds up its losses as the replay does, so both make the same errors."""
    table = offset + np.random.default_rng(0).random((rounds, 3))
    p, right = (softmax(-np.cumsum([np.zeros(3), *each[:-1]], axis=0), axis=1) for each in (table, table - offset))
    records = [
        {"p": [float(f"{x:.{digits}g}") for x in row], "losses": seen} for row, seen in zip(p, table, strict=True)
    ]
    report = cb.check_rounds(cb.Hedge(3, eta=1), records)
    assert report.verdict == "match"
    assert abs(p / right - 1).max() < 10.0**-report.worst.digits < 1e-10 * (1 + offset)


@pytest.mark.parametrize(("awake", "expected"), [({}, 230 - 160), ({"awake": [1, 1, 1, 1, 0]}, 230)])
def test_before_a_late_fault_only_the_answers_that_it_depends_on_are_proved_again(awake, expected, monkeypatch):
    """A chunk has 80 rounds. A sleeper's loss is the mean under the learner's own point."""
    learner, rounds = cb.Hedge(5, eta=0.1, engine="fast"), []
    for losses in random_losses(1, ROUNDS, 5):
        rounds.append({"p": learner.probabilities(**awake), "losses": losses} | awake)
        learner.update(losses)
    rounds[229]["p"] = rounds[220]["p"]
    proofs, prove = [], truth.prove_near
    monkeypatch.setattr(truth, "prove_near", lambda *step: proofs.append(step) or prove(*step))
    assert cb.check_rounds(cb.Hedge(5, eta=0.1), rounds, sampled=False).first_mismatch == 230
    assert len(proofs) == expected


def projected(v):
    """Onto the simplex, by sorting."""
    falling = np.sort(v)[::-1]
    levels = (falling.cumsum() - 1) / np.arange(1, len(v) + 1)
    return np.maximum(v - levels[falling > levels][-1], 0)


@pytest.mark.parametrize(("leak", "verdict"), [(0, "match"), (1e-11, "mismatch")])
def test_entries_of_a_projection_that_tie_with_zero_count_beside_the_largest(leak, verdict, monkeypatch):
    """With whole losses many entries are 0 or 1e-17, as rounding falls. A fast engine that leaks is still found out."""
    p, rounds, right = np.full(5, 0.2), [], truth.fast_engine
    for losses in np.random.default_rng(0).random((ROUNDS, 5)) < [0.3, 0.35, 0.4, 0.5, 0.6]:
        rounds.append({"p": p + leak * (p < 1e-15), "losses": losses.astype(float)})
        p = projected(p - 0.1 * losses)
    monkeypatch.setattr(truth, "fast_engine", lambda step: cb.Solution((p := right(step).p) + leak * (p < 1e-15)))
    report = cb.check_rounds(cb.OMD(5, cb.Euclidean(), eta=0.1), rounds)
    assert report.verdict == verdict
    assert leak or report.worst.digits >= 9


@pytest.mark.parametrize("seed", range(8))
def test_a_projection_with_sleepers_in_fractions_is_no_mismatch(seed):
    """If all the arms that are awake tie with 0, rounding decides what is played. This program keeps 30 digits."""
    rng, p, rounds = np.random.default_rng(seed), np.full(4, Fraction(1, 4)), []
    for _ in range(ROUNDS):
        awake, losses = (rng.random((2, 4)) < [[0.6], [0.5]]).astype(int).astype(object)
        awake[rng.integers(4)] = 1
        weights = awake * p if (awake * p).any() else awake * Fraction(1)
        played = weights / weights.sum()
        rounds.append({"p": played.astype(float), "awake": awake.tolist(), "losses": losses.tolist()})
        p = projected(p - (awake * losses + (1 - awake) * played.dot(losses)) / Fraction(10))
        p = np.array([Fraction(entry).limit_denominator(10**30) for entry in p])
    assert cb.check_rounds(cb.OMD(4, cb.Euclidean(), eta=0.1), rounds).verdict != "mismatch"


def test_two_sleepers_that_tie_with_zero_may_be_played_either_way():
    """Arms 1 and 2 fall to exactly 0 together, and then they alone are awake."""
    learner, rounds = cb.OMD(3, cb.Euclidean(), eta=0.1, engine="fast"), []
    for _ in range(10):
        rounds.append({"p": learner.probabilities(), "awake": [1, 1, 1], "losses": [0, 1, 1]})
        learner.update([0, 1, 1])
    rounds.append({"p": [0, 1, 0], "awake": [0, 1, 1], "losses": [0, 0, 0]})
    assert cb.check_rounds(cb.OMD(3, cb.Euclidean(), eta=0.1), rounds).verdict == "inconclusive"
