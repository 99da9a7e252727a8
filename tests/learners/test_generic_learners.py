"""`ftrl` and `omd` with other regularizers, domains and estimators."""

import pickle

import cvxpy as cp
import naive
import numpy as np
import pytest
from playing import ENGINES, assert_close, make, play, replay, table

import cvxbandits as cb

pytestmark = [pytest.mark.parametrize("name", ["ftrl", "omd"]), pytest.mark.filterwarnings("error::RuntimeWarning")]
ROWS = np.array([[0.5, -2, 3, 0], [4, 1, -1, 0.25], [-3, 2, 0, 1]])


def entropy(p):
    return -cp.sum(cp.entr(p))


@pytest.mark.parametrize("engine", ENGINES)
def test_gradient_descent_in_a_box(name, engine):
    learner = make(name, 4, regularizer=cb.Euclidean(), domain=cb.Box(-1, 1), eta=0.5, engine=engine)
    point = np.zeros(4)
    for losses in ROWS:
        learner.update(losses=losses)
        point = (point if name == "ftrl" else point.clip(-1, 1)) - 0.5 * losses
        np.testing.assert_allclose(learner.probabilities(), point.clip(-1, 1), atol=1e-15)
    with pytest.raises(cb.InputError, match="not distributions"):
        learner.choose()


@pytest.mark.parametrize("engine", ENGINES)
def test_m_sets(name, engine):
    learner = make(name, 4, domain=cb.Simplex(upper=1, total=2), engine=engine)
    weights = np.ones(4)
    for losses in ROWS:
        learner.update(losses=losses)
        weights = weights * np.exp(-losses)
        capped = np.minimum(1, weights * naive.root(lambda c, w=weights: np.minimum(1, c * w).sum() - 2, 0, 1e6))
        assert_close(learner.probabilities(), capped)
        weights = weights if name == "ftrl" else capped


@pytest.mark.parametrize("regularizer", [cb.Shannon(), cb.CustomRegularizer(entropy)], ids=["shannon", "custom"])
def test_a_polytope_that_is_two_simplices(name, regularizer):
    domain = cb.Polytope(A_eq=[[1, 1, 0, 0], [0, 0, 1, 1]], b_eq=[0.25, 0.75])
    learner = cb.learner(name, 4, regularizer=regularizer, domain=domain)
    for losses, total in zip(ROWS, ROWS.cumsum(axis=0), strict=True):
        learner.update(losses=losses)
        assert_close(learner.probabilities(), [*0.25 * naive.softmax(-total[:2]), *0.75 * naive.softmax(-total[2:])])
        learner = pickle.loads(pickle.dumps(learner))


def test_a_custom_regularizer_on_the_simplex(name):
    learner = cb.learner(name, 4, regularizer=cb.CustomRegularizer(entropy), eta=0.5)
    play(learner, ROWS)
    assert_close(learner.probabilities(), naive.softmax(-0.5 * ROWS.sum(axis=0)))
    with pytest.raises(cb.InputError):
        learner.to_record()


@pytest.mark.parametrize(
    ("parameters", "classic", "its_parameters"),
    [
        ({"estimator": "importance-weighted"}, "exp3", {}),
        ({"estimator": "implicit-exploration", "gamma": 0.1}, "exp3-ix", {"gamma": 0.1}),
        ({"graph": [[0, 1], [1, 2], [2, 3], [3, 4]]}, "exp3-set", {}),
        (
            {"estimator": "reduced-variance", "regularizer": cb.Tsallis(0.5)},
            "tsallis-inf",
            {"estimator": "reduced-variance"},
        ),
        ({"estimator": "importance-weighted", "regularizer": [{"name": "log_barrier"}]}, "log-barrier-omd", {}),
    ],
)
def test_the_classics_are_special_cases(name, parameters, classic, its_parameters):
    reference = make(classic, eta=0.3, **its_parameters)
    rows = table(reference, 20)
    p, arms = play(reference, rows)
    assert_close(replay(make(name, eta=0.3, **parameters), rows, p, arms), p)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("size", [1e6, 1e100, 1e300])
def test_any_finite_loss(name, engine, size):
    learner = make(name, 2, engine=engine)
    learner.update(losses=[-size, size])
    assert learner.probabilities().tolist() == [1, 0]
    learner.update(losses=[2 * size, -2 * size])
    assert learner.probabilities().tolist() == [0, 1]


@pytest.mark.parametrize("engine", ENGINES)
def test_losses_that_add_up_past_the_doubles_leave_a_working_learner(name, engine):
    learner = make(name, 2, engine=engine)
    with pytest.raises(cb.InputError, match="too large"):
        for _ in range(3):
            learner.update(losses=[0, 1e308])
    assert learner.probabilities().tolist() == [1, 0]


def test_start_and_fixed_term(name):
    if name == "omd":
        learner = make(name, 2, start=[0.2, 0.6])
        assert_close(learner.probabilities(), [0.25, 0.75])
    else:
        learner = make(name, 2, eta=1, fixed=cb.Shannon())
        learner.update(losses=[2 * np.log(3), 0])
        assert_close(learner.probabilities(), [0.25, 0.75])
