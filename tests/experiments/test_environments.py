import math

import numpy as np
import pytest
from scipy import optimize, stats

import cvxbandits as cb


def drawn(environment, rounds, runs=1):
    started = environment.started([np.random.default_rng(run) for run in range(runs)], rounds)
    blocks = np.array_split(np.arange(1, rounds + 1), 3)
    return np.concatenate([started.draw(t, rounds) for t in blocks], axis=1)


@pytest.mark.parametrize(
    ("environment", "means"),
    [
        (cb.Bernoulli([0.0, 0.3, 1.0]), [0, 0.3, 1]),
        (cb.Bernoulli(arms=3, gap=0.2, best=1), [0.6, 0.4, 0.6]),
        (cb.Beta([0.2, 0.7]), [0.2, 0.7]),
        (cb.Gaussian([-1, 2], 0.5), [-1, 2]),
        (cb.IID([stats.uniform(0, 0.5), stats.beta(1, 2)]), [0.25, 1 / 3]),
        (cb.IID(lambda generator, rounds: generator.random((rounds, 2)) ** [1, 2], [1 / 2, 1 / 3]), [1 / 2, 1 / 3]),
        (cb.Sparse(4, sparsity=3, gap=0.4), [-0.4, 0, 0, 0]),
    ],
)
def test_losses_have_the_stated_means(environment, means):
    losses = drawn(environment, 6000)[0]
    assert (abs(losses.mean(axis=0) - means) <= 4 * losses.std(axis=0) / math.sqrt(6000)).all()
    assert environment.means_at(np.array([7]), 6000)[0] == pytest.approx(means)


def test_alternating_phases_grow():
    means = cb.Alternating(2, gap=0.25, growth=2).means_at(np.arange(1, 9), 8)
    low, high = [0, 0.25], [0.75, 1]
    assert means.tolist() == [low, high, high, low, low, low, low, high]


def test_switching_arms_recur():
    assert drawn(cb.Switching(5, 4, 2, gap=1), 8)[0].argmin(axis=1).tolist() == [0, 0, 1, 1, 0, 0, 1, 1]


def test_sparse_losses_are_sparse():
    assert np.count_nonzero(drawn(cb.Sparse(9, 3, 4, 2), 300, 2), axis=2).max() == 3


@pytest.mark.parametrize("base", [cb.Bernoulli([0.3, 0.6, 0.7]), cb.Beta([0.3, 0.6, 0.7])])
def test_corruption_spends_exactly_its_budget(base):
    clean, corrupted = drawn(base, 60, 3), drawn(cb.Corrupted(base, 25.5, start=5), 60, 3)
    assert abs(corrupted - clean).max(axis=2).sum(axis=1) == pytest.approx([25.5] * 3)
    assert np.array_equal(corrupted[:, :4], clean[:, :4])
    assert (corrupted[:, 4:29] == [1, 0, 0]).all()
    result = cb.simulate(cb.Exp3(3, engine="fast"), cb.Corrupted(base, 25.5, start=5), 60, 3, checkpoints=[4])
    assert result.measures["corruption"].tolist() == [[0, 25.5]] * 3


def test_two_sparse_follows_its_plan():
    losses = drawn(cb.TwoSparse(3, 4, plan=[[2, 2], None]), 6)[0]
    assert losses.tolist() == [[-0.5, 0, 0], *[[-0.5, 0, -1]] * 2, *[[-0.5, 0, 0]] * 3]
    random = drawn(cb.TwoSparse(5, 6), 300, 4)
    assert np.count_nonzero(random, axis=2).max() == 2
    assert (random[:, [99, 199, 299]].min(axis=2) == -1).all()


def test_the_lower_bound_is_met_by_a_greedy_and_by_a_restless_learner():
    rounds, arms, segments = 2000, 8, 4
    for gamma, switches in [(0.9, False), (0.01, True)]:
        learner = cb.FTRL(arms, eta=2, estimator="importance-weighted", domain=cb.Simplex(gamma / arms), engine="fast")
        environment = cb.two_sparse_against(learner, rounds, segments, runs=4)
        assert bool(environment.plan[0]) == switches
        assert (
            cb.simulate(learner, environment, rounds, 4).regret[:, -1].mean() > math.sqrt(rounds * arms * segments) / 16
        )


def test_each_run_has_its_own_adversary_who_sees_the_last_arm():
    class Grudge:
        calls = 0

        def __call__(self, now):
            self.calls += 1
            assert self.calls == now.round
            return np.zeros(2) if now.last_arm is None else np.eye(2)[now.last_arm]

    result = cb.simulate(cb.Exp3(2, engine="fast"), cb.Adaptive(Grudge(), 2), 40, 3)
    arms = np.concatenate([chunk.arms for chunk in result.trace(2).chunks()])
    assert result.measures["loss"][2, -1] == (arms[1:] == arms[:-1]).sum()


def test_portfolio_against_a_plain_loop():
    x = np.exp(np.random.default_rng(0).normal(0, 0.2, (50, 2)))
    p, wealth = np.full(2, 0.5), 1.0
    for row in x:
        wealth *= p @ row
        p = p * np.exp(0.05 * row / (p @ row))
        p /= p.sum()
    result = cb.simulate(cb.OMD(2, eta=0.05, engine="fast"), cb.Portfolio(x))
    assert result.measures["wealth"][0, -1] == pytest.approx(wealth, rel=1e-12)
    assert result.regret[0, -1] == pytest.approx(math.log(x.prod(axis=0).max() / wealth))
    assert cb.Portfolio(x.cumprod(axis=0), prices=True).losses == pytest.approx(-np.log(x[1:]))
    with pytest.raises(cb.InputError, match="no meaning under bandit"):
        cb.simulate(cb.Exp3(2), cb.Portfolio(x))


def test_rebalancing_between_cash_and_a_stock_that_doubles_and_halves():
    figures = cb.Portfolio([[1, 2], [1, 0.5]] * 5).references(10)
    assert list(figures.values()) == pytest.approx([1, (9 / 8) ** 5, (9 / 8) ** 5], rel=1e-7)


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("square", lambda f, y: (f - y) ** 2),
        ("absolute", lambda f, y: abs(f - y)),
        ("percentage", lambda f, y: abs(f / y - 1)),
        ("pinball", lambda f, y: (y - f) * (0.8 - (y < f))),
        ("log", lambda f, y: -y * np.log(f) - (1 - y) * np.log(1 - f)),
    ],
)
def test_forecasts_and_their_best_mixture(loss, formula):
    a, b, y = np.random.default_rng(1).uniform(0.1, 0.9, (3, 40))
    y = y.round() if loss == "log" else y
    environment = cb.Forecasts({"a": a, "y": y, "b": b}, "y", loss, 0.8 if loss == "pinball" else None)
    assert environment.losses == pytest.approx(np.transpose([formula(a, y), formula(b, y)]))
    best = optimize.minimize_scalar(
        lambda w: formula(w * a + (1 - w) * b, y).sum(), bounds=(0, 1), options={"xatol": 1e-10}
    )
    assert environment.best_mixture().loss == pytest.approx(best.fun, rel=1e-6)
    result = cb.simulate(cb.AdaHedge(2, engine="fast"), environment, rescale=True)
    p = result.probabilities[0]
    assert result.measures["forecast_loss"][0, -1] == pytest.approx(formula(p[:, 0] * a + p[:, 1] * b, y).sum())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cb.Bernoulli([0.5, 1.2]), r"means\[1\]"),
        (lambda: cb.Bernoulli([0.5], gap=0.1), "or else arms and gap"),
        (lambda: cb.Switching(3, 2, 3), "distinct"),
        (lambda: cb.Corrupted(cb.Gaussian([0, 1]), 1), "bounded"),
        (lambda: cb.Portfolio([[0.01, -0.02]]), "row 1, column 2: expected a positive price relative"),
        (lambda: cb.Forecasts({"y": [1], "a": [0.0]}, "y", "log"), "row 1, column 2 .*finite loss"),
        (lambda: cb.Forecasts({"demand": [1], "a": [0.0]}, "demnd"), "did you mean 'demand'"),
    ],
)
def test_meaningless_environments_are_refused(make, message):
    with pytest.raises(cb.InputError, match=message):
        make()


@pytest.mark.parametrize(("rows", "assets", "spread"), [(100_000, 10, 0.01), (300, 20, 8), (1, 20, 1), (30, 60, 0.02)])
def test_the_best_portfolio_meets_the_condition_of_kuhn_and_tucker(rows, assets, spread):
    """By convexity, no weights lose less by more than max_i Σ_t x_ti/⟨x_t, w⟩ − T."""
    x = np.exp(np.random.default_rng(0).normal(0, spread, (rows, assets)))
    weights, loss = cb.Portfolio(x, prices=False).best_mixture()
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-15)
    assert (x / (x @ weights)[:, None]).sum(axis=0).max() - rows < 1e-6
    assert loss == pytest.approx(-np.log(x @ weights).sum())


def test_the_best_portfolio_insures_against_one_crash():
    """With the share w in an asset that halves in all other rounds, the wealth is about w·(1 − w/2)⁴⁹⁹⁹."""
    x = np.tile([1, 0.5], (5000, 1))
    x[7, 0] = 1e-30
    assert cb.Portfolio(x, prices=False).best_mixture().weights[1] == pytest.approx(2 / 5000, rel=1e-5)


def test_the_best_mixture_of_a_plain_table_is_its_best_arm():
    table = cb.LossTable([[0.5, 0.25], [0, 1]])
    assert [(found.weights.tolist(), found.loss) for found in map(table.best_mixture, (1, 2))] == [
        ([0, 1], 0.25),
        ([1, 0], 0.5),
    ]
