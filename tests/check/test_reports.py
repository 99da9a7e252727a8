"""A report is plain data, and owes nothing to the caller's settings."""

import decimal
import pickle

import cvxpy as cp
import pytest
from conftest import EXAMPLES
from scipy.special import softmax

import cvxbandits as cb


def test_no_verdict_depends_on_the_decimal_context():
    step = cb.Step([0, 1], cb.Shannon())
    with decimal.localcontext(prec=6):
        assert cb.check_step(step, [0.7310586786300049, 0.2689413213699951]).verdict == "mismatch"
        assert cb.check_file(EXAMPLES / "tsallis-inf.jsonl").verdict == "match"


def custom_step():
    term = cb.CustomRegularizer(lambda p: -cp.sum(cp.entr(p)))
    return cb.check_step(cb.Step([0, 1, 0.3, 2], term), softmax([0, -3, -0.9, -6]))


def own_schedule():
    rounds = [{"p": softmax([0, -t, -2 * t]), "losses": [0, 0.5, 1]} for t in range(9)]
    return cb.check_rounds(cb.Hedge(3, eta=lambda t: 1), rounds)


REPORTS = {
    "right trace": lambda: cb.check_file(EXAMPLES / "tsallis-inf.jsonl"),
    "wrong trace": lambda: cb.check_file(EXAMPLES / "faulty-tsallis-inf.jsonl"),
    "wrong steps": lambda: cb.check_file(EXAMPLES / "released-faults.jsonl"),
    "custom step": custom_step,
    "own schedule": own_schedule,
    "identification": lambda: cb.identify(EXAMPLES / "exp3.csv"),
}


@pytest.mark.parametrize("name", REPORTS)
def test_every_kind_of_report_pickles(name):
    report = REPORTS[name]()
    again = pickle.loads(pickle.dumps(report))
    assert (str(again), again.to_record()) == (str(report), report.to_record())


def test_a_pickled_report_still_reproduces_and_plots(tmp_path):
    report = pickle.loads(pickle.dumps(REPORTS["wrong trace"]()))
    assert cb.check_file(report.save_reproduction(tmp_path / "again.jsonl")).first_mismatch == 2
    assert len(report.plot().axes) == 2
