"""NumPy drops a mask when it converts an array, so every way in must look for one."""

import numpy as np
import pytest

import cvxbandits as cb

HALF = [0.5, 0.5]
STEP = cb.Step([0, 0], cb.Shannon())


def hide(values):
    """With the last entry masked."""
    masked = np.ma.array(values)
    masked[(-1,) * masked.ndim] = np.ma.masked
    return masked


def hedge():
    return cb.Hedge(2, eta=1.0, engine="fast")


def table():
    return cb.LossTable([[0, 1], [1, 0]])


CALLS = {
    "losses": lambda: cb.Step(hide(HALF), cb.Shannon()),
    "previous": lambda: cb.Step(HALF, cb.Shannon(), previous=hide(HALF)),
    "weight": lambda: cb.Shannon(hide(HALF)),
    "floor": lambda: cb.Simplex(lower=hide([0.1, 0.1])),
    "box": lambda: cb.Box(0, hide(HALF)),
    "rows": lambda: cb.Polytope([hide([1, 1])], [1]),
    "answer": lambda: cb.check_step(STEP, hide(HALF)),
    "update": lambda: hedge().update(hide(HALF)),
    "one loss": lambda: cb.Exp3(2, engine="fast").update(arm=0, loss=np.ma.masked),
    "set": lambda: cb.SemiBanditHybrid(2, size=1, engine="fast").update(HALF, arm=hide([True, False])),
    "awake": lambda: hedge().probabilities(awake=hide([True, True])),
    "logged p": lambda: cb.check_rounds(hedge(), [{"p": hide(HALF), "losses": HALF}]),
    "logged losses": lambda: cb.check_rounds(hedge(), [{"p": HALF, "losses": hide(HALF)}]),
    "table": lambda: cb.LossTable(hide([HALF, HALF])),
    "list of rows": lambda: cb.LossTable([HALF, hide(HALF)]),
    "dict of columns": lambda: cb.LossTable({"a": HALF, "b": hide(HALF)}),
    "target": lambda: cb.Forecasts([HALF, HALF], hide(HALF)),
    "own loss": lambda: cb.Forecasts([HALF, HALF], HALF, lambda f, y: hide(f - y)),
    "awake table": lambda: table().with_extras(awake=hide([[True, True], [True, True]])),
    "hints": lambda: table().with_extras(hint=hide([HALF, HALF])),
    "hint function": lambda: cb.simulate(cb.OMD(2, engine="fast"), table().with_extras(hint=lambda now: hide(HALF))),
    "means": lambda: cb.Bernoulli(hide(HALF)),
    "sample": lambda: cb.simulate(hedge(), cb.IID(lambda _, rounds: hide([HALF] * rounds), means=HALF), rounds=2),
    "adversary": lambda: cb.simulate(hedge(), cb.Adaptive(lambda now: hide(HALF), arms=2), rounds=2),
    "graph": lambda: cb.FeedbackGraph(hide(np.ones((3, 3)))),
    "game": lambda: cb.equilibrium(hide([[0, 1], [1, 0]])),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_masked_entry_is_never_read_as_a_number(call):
    with pytest.raises(cb.InputError, match=r"is masked|value is missing"):
        CALLS[call]()


def test_a_mask_that_hides_nothing_does_no_harm():
    assert cb.Step(np.ma.array([1, 2], mask=False), cb.Shannon()).losses.tolist() == [1, 2]


def test_a_masked_loss_may_mean_that_the_arm_sleeps():
    assert cb.LossTable(hide([HALF, HALF]), missing="asleep").extras["awake"].values.tolist() == [[1, 1], [1, 0]]
