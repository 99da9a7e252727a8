"""An explanation does little work, and loses nothing by that."""

import numpy as np
import pytest
from naive import NAIVE
from programs import Program
from runs import played
from scipy.special import softmax
from suspects import Suspect, play, random_losses

import cvxbandits as cb
from cvxbandits.check import mutants
from cvxbandits.check.accounts.forms import near_forms
from cvxbandits.check.fitting import fit
from cvxbandits.engines import quick_engine

FALLING = {"scale": 0.6, "power": -0.5}
CLIQUES = [[0, 1], [2, 3]]


def test_a_fit_finds_a_schedule_to_the_last_digits():
    t = np.arange(1.0, 40)
    found = fit(lambda rows: np.exp(rows[:, :1]) * t ** rows[:, 1:] - 0.3 / np.sqrt(t), np.zeros(2), noise=1e-14)
    assert found.x == pytest.approx([np.log(0.3), -0.5], abs=1e-14)
    assert (found.reach < 1e-11).all()


def test_a_number_without_effect_stays_where_it_is():
    found = fit(lambda rows: np.ones((len(rows), 5)), np.array([0.5]), noise=1e-14)
    assert (found.x.tolist(), found.misfit) == ([0.5], 1)
    assert found.reach > 1e50


def test_a_fit_gives_up_on_noise_at_once():
    data, calls = np.random.default_rng(0).normal(size=1000), []
    assert fit(lambda rows: calls.append(rows) or rows - data, np.zeros(1), noise=1e-14).misfit > 0.9
    assert len(calls) <= 4  # the start and one step, each with its Jacobian


def test_residuals_that_are_stuck_at_a_bound_do_not_stop_a_fit():
    def residuals(rows):
        return np.hstack([0.01 * (rows - 2), np.maximum(rows - 1, 0) - 1])

    assert fit(residuals, np.zeros(1), noise=1e-14).x == pytest.approx([2], rel=1e-12)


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


def test_a_floor_is_tried_only_if_the_points_rest_on_it():
    """A floor that barely binds needs a second kernel, which is slow to compile."""
    header, p = {"learner": "tsallis-shannon"}, np.array([[0.5, 0.5], [0.3, 0.7], [0.2, 0.8], [0.2, 0.8]])
    assert not list(near_forms(header, p[:3], 1e-9, rewards=False))
    assert next(near_forms(header, p, 1e-9, rewards=False))["gamma"] == 0.2


def test_another_account_is_found_after_hundreds_of_right_rounds():
    """Lazy and greedy gradient descent agree until an entry that has reached 0 comes back."""
    header = {"learner": "omd", "arms": 3, "regularizer": [{"name": "euclidean"}], "eta": 0.004}
    program, rounds = Program(header), []
    for t, losses in enumerate(np.random.default_rng(0).random((460, 3)) / 4):
        losses[0 if t < 420 else 1] += 0.4
        rounds.append({"p": program.probabilities(), "losses": losses})
        program.update(losses=losses)
    report = cb.check_rounds(cb.FTRL(3, cb.Euclidean(), eta=0.004), rounds)
    assert (report.first_mismatch, report.account.learner) == (422, header)


@pytest.mark.parametrize("tolerance", [None, 1e-7])
def test_the_readings_span_the_chunks_of_a_trace(tolerance):
    """With 100 arms a chunk has 200 rounds. From round 430 on, the rate is doubled."""
    losses, t = np.random.default_rng(0).random((620, 100)), np.arange(1, 621)
    rates = np.where(t < 430, 0.1, 0.2)
    p = softmax(-rates[:, None] * (losses.cumsum(axis=0) - losses), axis=1)
    rounds = [{"p": row, "losses": seen} for row, seen in zip(p, losses, strict=True)]
    readings = cb.check_rounds(cb.Hedge(100, eta=0.1), rounds, tolerance=tolerance).readings
    assert readings.positions.tolist() == list(range(230, 621))
    assert readings.implied["rate"] == pytest.approx(rates[229:])


def refuse(*_):
    raise AssertionError("this would be slow to compile")


@pytest.mark.parametrize("name", ["hedge", "exp3", "tsallis-inf"])
def test_a_closed_form_is_explained_without_the_general_kernel(name, monkeypatch):
    monkeypatch.setattr("cvxbandits.solvers.fast.solve_general", refuse)
    header, rng = {"learner": name, "arms": 4, "eta": FALLING}, np.random.default_rng(0)
    rounds = play(Suspect(header, "ftrl-or-mirror" if name != "tsallis-inf" else "clock", 1), random_losses(1, 40, 4))
    assert cb.check_rounds(cb.learner(name, 4, eta=FALLING), rounds).account
    noise = [each | {"p": rng.dirichlet([9] * 4)} for each in rounds]
    assert cb.check_rounds(cb.learner(name, 4, eta=FALLING), noise, sampled=False).account is None


def test_a_sleeping_arm_is_no_sign_of_a_projection(monkeypatch):
    monkeypatch.setattr("cvxbandits.solvers.fast.solve_general", refuse)
    rng, rounds = np.random.default_rng(0), []
    for t, losses in enumerate(random_losses(1, 20, 4)):
        awake = 1.0 * (np.arange(4) != t % 4)
        weights = awake * rng.uniform(1, 2, 4)
        rounds.append({"p": weights / weights.sum(), "awake": awake, "losses": losses})
    assert cb.check_rounds(cb.Hedge(4, eta=0.1), rounds).account is None


def test_steps_are_explained_without_the_fast_engine(monkeypatch):
    monkeypatch.setattr("cvxbandits.engines._fast", refuse)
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


def test_mirror_descent_on_cliques_is_named_without_solving_a_mirror_step(monkeypatch):
    learner, rounds, before, p = cb.TsallisShannonFTRL(4, CLIQUES, horizon=12), [], None, None
    for t, losses in enumerate(random_losses(1, 12, 4)):
        (step,) = learner.steps()
        posed = step if before is None else cb.Step(step.losses - before.losses, step.regularizer, step.domain, p)
        p, before, arm = cb.solve(posed).p, step, 2 * (t % 2)
        rounds.append({"p": p, "arm": arm, "losses": np.where(np.arange(4) // 2 == t % 2, losses, None).tolist()})
        learner.update(arm=arm, losses=rounds[-1]["losses"], probabilities=p)
    monkeypatch.setattr(mutants, "quick_engine", lambda step: refuse() if step.is_mirror else quick_engine(step))
    report = cb.check_rounds(cb.TsallisShannonFTRL(4, CLIQUES, horizon=12), rounds, sampled=False)
    assert [diagnosis.fault for diagnosis in report.diagnoses] == ["ftrl-or-mirror"]
