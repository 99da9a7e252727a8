"""An explanation does little work, and loses nothing by that."""

import numpy as np
import pytest
from naive import NAIVE
from programs import Program
from runs import played
from scipy.special import softmax
from suspects import Suspect, play, random_losses

import cvxbandits as cb

FALLING = {"scale": 0.6, "power": -0.5}
CLIQUES = [[0, 1], [2, 3]]


def on_cliques(rounds, **parameters):
    program, rng, records = (
        NAIVE["tsallis-shannon"](arms=4, cliques=CLIQUES, **parameters),
        np.random.default_rng(0),
        [],
    )
    for losses in random_losses(1, rounds, 4):
        p = program.probabilities()
        arm = int(rng.choice(4, p=p / p.sum()))
        records.append(
            {"p": p, "arm": arm, "losses": [x if k // 2 == arm // 2 else None for k, x in enumerate(losses)]}
        )
        program.update(arm=arm, losses=losses)
    return records


def test_tsallis_shannon_at_a_rate_of_its_own():
    rounds = on_cliques(25, horizon=25, eta=FALLING)
    found = cb.identify(rounds).learner
    assert (found["learner"], found["eta"], found["horizon"]) == ("tsallis-shannon", FALLING, 25)
    account = cb.check_rounds(cb.TsallisShannonFTRL(4, CLIQUES, horizon=25), rounds).account
    assert account.learner == {
        "learner": "tsallis-shannon",
        "arms": 4,
        "cliques": CLIQUES,
        "eta": FALLING,
        "horizon": 25,
    }
    assert list(account.differences) == ["rate"]


def test_another_account_is_found_after_hundreds_of_right_rounds():
    """Lazy and greedy gradient descent agree until an entry that has reached 0 comes back."""
    header = {"learner": "omd", "arms": 3, "regularizer": [{"name": "euclidean"}], "eta": 0.004}
    program, rounds = Program(header), []
    for t, losses in enumerate(np.random.default_rng(0).random((460, 3)) / 4):
        losses[0 if t < 420 else 1] += 0.4
        rounds.append({"p": program.probabilities(), "losses": losses})
        program.update(losses=losses)
    report = cb.check_rounds(cb.FTRL(3, cb.Euclidean(), eta=0.004), rounds)
    assert (report.first_mismatch, report.diagnoses[0].fault) == (422, "ftrl-or-mirror")
    assert (report.account.learner["learner"], report.account.learner["eta"]) == ("omd", 0.004)


@pytest.mark.parametrize("tolerance", [None, 1e-7])
def test_the_readings_span_the_chunks_of_a_trace(tolerance):
    """With 100 arms a chunk has 200 rounds. From round 430 on, the rate is doubled."""
    losses, t = np.random.default_rng(0).random((620, 100)), np.arange(1, 621)
    rates = np.where(t < 430, 0.1, 0.2)
    p = softmax(-rates[:, None] * (losses.cumsum(axis=0) - losses), axis=1)
    rounds = [{"p": row, "losses": seen} for row, seen in zip(p, losses, strict=True)]
    readings = cb.check_rounds(cb.Hedge(100, eta=0.1), rounds, tolerance=tolerance).to_record()["implied"]
    assert readings["positions"] == list(range(428, 528))
    assert readings["rate"] == pytest.approx(rates[427:527])


@pytest.mark.parametrize("name", ["hedge", "exp3", "tsallis-inf"])
def test_a_fault_has_an_account(name):
    header = {"learner": name, "arms": 4, "eta": FALLING}
    rounds = play(Suspect(header, "ftrl-or-mirror" if name != "tsallis-inf" else "clock", 1), random_losses(1, 40, 4))
    assert cb.check_rounds(header, rounds).account


def test_noise_has_no_account():
    rng = np.random.default_rng(0)
    noise = [{"p": rng.dirichlet([9] * 4), "arm": t % 4, "loss": rng.random()} for t in range(40)]
    assert cb.check_rounds(cb.Exp3(4, eta=FALLING), noise, sampled=False).account is None


def test_one_step_that_is_divided_by_its_sum_is_named():
    losses = np.array([0, 1, 0.3, 2])
    weights = (losses / 2 + 1) ** -2
    (diagnosis,) = cb.check_step(cb.Step(losses, cb.Tsallis()), weights / weights.sum()).diagnoses
    assert diagnosis.fault == "divide-by-sum"


def test_a_prior_under_exploration_is_found_by_replay():
    """Delays keep the rounds from being read backwards."""
    header = {"learner": "exp3", "arms": 4, "eta": 0.07, "mixing": 0.2, "prior": [1, 2, 3, 4]}
    assert cb.identify(played(Program(header), ["delay"], 50, 0)).learner == header


def test_a_cap_on_the_estimates_of_exp3_ix_is_named():
    rng, total, rounds = np.random.default_rng(0), np.zeros(4), []
    for losses in random_losses(1, 120, 4):
        arm = int(rng.choice(4, p=(p := softmax(-0.2 * total))))
        rounds.append({"p": p, "arm": arm, "loss": losses[arm]})
        total[arm] += min(losses[arm] / (p[arm] + 0.05), 1.7)
    (diagnosis,) = cb.check_rounds(cb.learner("exp3-ix", 4, eta=0.2, gamma=0.05), rounds).diagnoses
    assert (diagnosis.fault, diagnosis.value) == ("clipped-importance-weight", pytest.approx(1.7))
