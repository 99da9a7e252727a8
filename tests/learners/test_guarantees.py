"""Default constants, and the bounds that go with them."""

from math import e, log, sqrt

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playing import NAMES, PLAIN, assert_close, feedback, make
from scipy import integrate

import cvxbandits as cb

K, T, S, N, A = 6, 10**6, 4, 2, 3  # on a path of 6 arms the independence number is 3
SWITCHING = {"segments": S, "distinct": N}
Q = (1 + log(2) / (sqrt(log(2) ** 2 + 4) + 2)) / 2
STAR = {"graph": [[0, arm] for arm in range(K)], "self_loops": False}


@pytest.mark.parametrize(
    ("name", "stated", "expected"),
    [
        ("tsallis-shannon", {}, {"gamma": 1 / (K * T), "alpha": 2 * (log(K * T) ** 2 + 1), "beta": 9}),
        ("long-term-memory", SWITCHING, {"eta": (eta := sqrt((S * log(T) + N * log(K)) / T)), "bias": 5 * eta}),
        ("long-term-memory", {"horizon": 10}, {"eta": 0.2}),
        ("long-term-memory-adaptive", {}, {"rates": [2**j / 1000 for j in range(8)]}),
        ("long-term-memory-adaptive", {"horizon": 99}, {"rates": [99**-0.5]}),
        ("long-term-memory-adaptive", {"horizon": 100}, {"rates": [0.1, 0.2]}),
        ("long-term-memory-adaptive", {"horizon": 4}, {"rates": [0.2]}),
        ("long-term-memory-bandit", SWITCHING, {"eta": 1 / 500, "delta": sqrt(500 * S / N / T), "barrier": 7200}),
        ("long-term-memory-bandit", SWITCHING | {"horizon": 2 * 10**9, "sparsity": 2}, {"eta": 4 ** (-1 / 3) / 1000}),
        ("hedge", {}, {"eta": sqrt(8 * log(K) / T)}),
        ("prod", {}, {"eta": sqrt(log(K) / T)}),
        ("exp3", {}, {"eta": sqrt(2 * log(K) / (K * T))}),
        ("exp3-ix", {}, {"eta": sqrt(2 * log(K) / (K * T)), "gamma": sqrt(log(K) / (2 * K * T))}),
        ("exp3-auer", {}, {"gamma": sqrt(K * log(K) / ((e - 1) * T))}),
        ("exp3-s", {"segments": S}, {"share": 1 / T, "gamma": sqrt(K * (S * log(K * T) + e) / ((e - 1) * T))}),
        ("fixed-share", {"segments": S}, {"share": (S - 1) / T}),
        ("log-barrier-omd", {}, {"eta": sqrt(K * log(T) / T)}),
        ("corral", {}, {"eta": sqrt(K / T)}),
        ("exp3-set", {}, {"eta": sqrt(2 * log(K) / (A * T))}),
        ("exp3-g", {}, {"gamma": 1 / sqrt(A * T), "eta": 0.5 / sqrt(A * T), "exploration": range(K)}),
        ("exp3-g", STAR, {"gamma": (log(K) / T) ** (1 / 3), "eta": (log(K) / T) ** (2 / 3), "exploration": [0]}),
        ("iprod", {}, {"grid": [2.0**-i for i in range(1, 12)]}),
        ("exp3-p", {}, {"gamma": 2 * sqrt(3 * K * log(K) / (5 * T)), "alpha": 2 * sqrt(log(K * T / 0.05))}),
        ("exp3-p", {"horizon": 10}, {"gamma": 3 / 5}),
        ("exp3-plus-plus", {}, {"c": 18}),
        ("exp4", {"experts": 9}, {"gamma": sqrt(K * log(9) / ((e - 1) * T))}),
        ("semi-bandit-hybrid", {"size": 3}, {"gamma": 1}),
        ("semi-bandit-hybrid", {"size": 5}, {"gamma": 1 / sqrt(log(6))}),
        ("q-ftrl", {}, {"q": Q, "eta": sqrt(2 * Q * K ** (1 - Q) / (T * (1 - Q) * A**Q))}),
    ],
)
def test_defaults(name, stated, expected):
    record = make(name, K, **({"horizon": T} | stated)).to_record()
    for field, value in expected.items():
        assert_close(record[field], value, 1e-14)


def test_default_schedules_and_engine():
    assert make("tsallis-shannon").eta(16) == 0.25
    assert cb.TsallisINF(2).eta(16) == 0.5
    assert cb.TsallisINF(2, "reduced-variance").eta(16) == 1
    assert cb.learner("exp3", arms=2)._solution.certified


@pytest.mark.parametrize("name", NAMES)
def test_the_defaults_meet_the_assumptions(name):
    guarantee = make(name, K, horizon=T).guarantee()
    # No bound is claimed for BOA's rates, and the Newton step's bound assumes a curvature that it cannot see.
    assert guarantee.applies == (name not in ("boa", "online-newton-step"))
    assert guarantee.vacuous == (name == "tsallis-shannon")


@pytest.mark.parametrize(
    ("name", "parameters", "unmet"),
    [
        ("tsallis-shannon", {"beta": 1}, "β = 9"),
        ("tsallis-shannon", {"horizon": 1000}, "NT ≥ 3¹¹"),
        ("hedge", {"eta": {"scale": 1, "power": 0.5}}, "never rises"),
        ("hedge-second-order", {"eta": 0.21}, "1/5"),
        ("long-term-memory", {"bias": 0}, "bias"),
        ("long-term-memory", {"master": "adahedge"}, "master"),
        ("long-term-memory", {"master": {"name": "hedge-second-order", "eta": 3}}, "parts"),
        ("long-term-memory-bandit", {"eta": 0.01}, "1/500"),
        ("tsallis-inf", {"eta": 0.1}, "rate"),
        ("long-term-memory", {"master": {"name": "prod", "variant": "losses"}}, "variants"),
        ("long-term-memory", {"master": {"name": "squint", "prior": range(1, K + 1)}}, "additions"),
        ("exp3-auer", {"eta": 0.1}, "γ/K"),
        ("exp3-p", {"alpha": 1}, "default"),
        ("ml-poly", {"variant": "opera"}, "variant"),
        ("adagrad", {"fixed": cb.L1()}, "fixed"),
        ("hedge", {"prior": range(1, K + 1)}, "prior"),
        ("exp3-g", {"eta": 0.1}, "default"),
        ("exp3-g", STAR | {"horizon": 100}, "K³"),
        ("exp3-set", {"directed": True}, "undirected"),
    ],
)
def test_says_which_assumption_fails(name, parameters, unmet):
    guarantee = make(name, K, **({"horizon": T} | parameters)).guarantee()
    (assumption,) = guarantee.unmet
    assert unmet in assumption
    assert "does not apply" in str(guarantee)


def test_exp3_g_accepts_its_printed_rate_only_if_every_arm_has_a_loop():
    complete = {"graph": list(nx.complete_graph(K).edges), "horizon": T, "eta": 2 / sqrt(T)}
    assert make("exp3-g", K, **complete).guarantee().applies
    (unmet,) = make("exp3-g", K, **complete, self_loops=False).guarantee().unmet
    assert "loop" in unmet


LONGER = {"exp3-p": 4000}  # before that its bound is above the regret of uniform play
BOUNDED = [(name, {}) for name in PLAIN if make(name, 3, horizon=600).guarantee().bound and name != "tsallis-shannon"]
VARIANTS = [
    ("prod", {"variant": "losses"}),
    ("fixed-share", {"variant": "others"}),
    ("tsallis-inf", {"estimator": "reduced-variance"}),
    ("exp3-ix", {"gamma": {"scale": 0.3, "power": -0.5}}),
]


@pytest.mark.parametrize(("name", "parameters"), BOUNDED + VARIANTS)
def test_regret_is_below_a_bound_that_uniform_play_breaks(name, parameters):
    """Half the rows have one arm that is always best. In the others the likeliest arm always loses."""
    rounds = LONGER.get(name, 600)
    learner, regret = make(name, 3, horizon=rounds, batch=(2, 8), **parameters), 0
    low = learner.loss_range[0]
    for _ in range(rounds):
        p = learner.probabilities()
        losses = np.eye(3)[p.argmax(axis=-1)]
        losses[0] = [1, 1, 0]
        losses = low + (1 - low) * losses
        regret = regret + (p * losses).sum(axis=-1, keepdims=True) - losses
        learner.update(**feedback(learner, losses, learner.choose()))
    assert regret.mean(axis=1).max() <= learner.guarantee().bound < 2 / 3 * rounds * (1 - low)


@pytest.mark.parametrize("name", ["exp4", "exp4-p"])
def test_regret_against_the_best_expert(name):
    """The first expert names the one arm that does not lose, the second names another, and the third is uniform."""
    rounds, generator = 2000, np.random.default_rng(0)
    learner, regret = make(name, 3, experts=3, horizon=rounds, batch=8), 0
    for good in generator.integers(3, size=rounds):
        losses = np.tile(1 - np.eye(3)[good], (8, 1))
        regret += learner.probabilities(advice=[np.eye(3)[good], np.eye(3)[good - 1], np.full(3, 1 / 3)]) @ losses[0]
        learner.update(**feedback(learner, losses, learner.choose()))
    assert learner.guarantee().applies
    assert regret.max() <= learner.guarantee().bound < 2 / 3 * rounds


@pytest.mark.parametrize(
    ("name", "parameters"), [("regret-matching", {}), ("regret-matching", {"plus": True}), ("ml-poly", {})]
)
def test_the_bounds_of_the_learners_on_the_orthant(name, parameters):
    """The rows have one arm that is always best, a likeliest arm that always loses, and random losses."""
    rounds, generator = 600, np.random.default_rng(0)
    learner, regret, squares = make(name, 3, batch=3, **parameters), 0, 0
    for _ in range(rounds):
        p = learner.probabilities()
        losses = np.array([[1, 1, 0], np.eye(3)[p[1].argmax()], generator.random(3)])
        r = (p * losses).sum(axis=1, keepdims=True) - losses
        regret, squares = regret + r, squares + r * r
        learner.update(losses)
    if name == "ml-poly":
        bound = np.sqrt(3 * (1 + log(1 + rounds)) * (1 + squares))
        assert_close(learner.regret_bound(rounds, squares), bound)
    else:
        bound = np.sqrt(squares.sum(axis=1, keepdims=True))
    assert (regret <= bound).all()


def descended(learner, gradient, rounds=300):
    """The points and the gradients of a run."""
    points, gradients = [], []
    for t in range(rounds):
        points.append(learner.probabilities())
        gradients.append(gradient(t, points[-1]))
        learner.update(gradients[-1])
    return np.array(points), np.array(gradients)


def towards(target):
    """Subgradients of ‖x − target‖₁, on three scales."""
    return lambda t, x: np.where(x > target, 1, -1) * np.array([0.01, 1, 5])


@pytest.mark.parametrize(
    ("alpha", "beta", "l1", "l2", "initial"), [(1, 1, 0, 0, 0), (0.1, 0, 0.5, 2, 0.1), (5, 3, 0, 0, 0)]
)
def test_the_bound_of_ftrl_proximal(alpha, beta, l1, l2, initial):
    u = np.array([2, -1, 0.5])
    x, g = descended(cb.FTRLProximal(3, alpha, beta, l1, l2, initial, engine="fast"), towards(u))
    roots, width = np.sqrt(initial + (g * g).sum(axis=0)).sum(), abs(u - x).max()
    bound = l1 * abs(u).sum() + (l2 + beta / alpha) * (u @ u) / 2 + (width**2 / (2 * alpha) + alpha) * roots
    assert (g * (x - u)).sum() <= bound


@pytest.mark.parametrize(("eta", "delta", "domain"), [(1, 0, None), (0.1, 0, cb.Ball(3)), (1, 1000, cb.Box(-2, 2))])
def test_the_bound_of_adagrad(eta, delta, domain):
    u = np.array([2, -1, 0.5])
    x, g = descended(cb.AdaGrad(3, eta, delta, domain, engine="fast"), towards(u))
    regret, roots = (g * (x - u)).sum(), np.sqrt((g * g).sum(axis=0)).sum()
    printed = (abs(u - x).max() ** 2 / (2 * eta) + eta) * roots
    assert regret <= delta * (u @ u) / (2 * eta) + printed
    assert (regret > printed) == (delta > 0)  # so the term in δ is needed


@pytest.mark.parametrize(("beta", "epsilon"), [(0.25, 1), (0.25, 100), (0.05, 1)])
def test_the_bound_of_the_online_newton_step(beta, epsilon):
    """The losses are −ln(x·y) with y from ½ to 1. So z = g·(x − u) is from −½ to 1, where −ln(1 + z) ≥ −z + z²/8."""
    prices = np.random.default_rng(0).uniform([0.5, 0.5, 0.8], [0.8, 1, 1], (300, 3))
    x, g = descended(cb.OnlineNewtonStep(3, beta, epsilon, engine="fast"), lambda t, x: -prices[t] / (prices[t] @ x))
    regret = np.log(prices[:, 2] / (prices * x).sum(axis=1)).sum()
    bound = beta * epsilon * (2 / 3) / 2 + np.linalg.slogdet(np.eye(3) + g.T @ g / epsilon)[1] / (2 * beta)
    assert regret <= bound


def test_the_online_newton_step_does_not_vouch_for_the_curvature_of_the_losses():
    """At the default β = 1, a portfolio's log loss breaks the assumption."""
    learner, prices, u = cb.OnlineNewtonStep(2, engine="fast"), np.array([1, 0.5]), np.array([1, 0])
    x = learner.probabilities()
    slope = -prices / (prices @ x) @ (u - x)
    assert -np.log(prices @ u) < -np.log(prices @ x) + slope + learner.beta / 2 * slope**2
    assert "does not apply: it needs losses that are known to be curved" in str(learner.guarantee())


def test_the_log_barrier_bound_allows_for_a_slow_best_arm():
    """Moving an arm from 1/K to 1 takes about K/η_i rounds, however quick the others are."""
    arms, rounds = 200, 4000
    learner, regret = make("log-barrier-omd", arms, eta=[0.05] + [0.5] * (arms - 1)), 0
    for _ in range(rounds):
        arm = learner.choose()
        regret += arm > 0
        learner.update(arm=arm, loss=float(arm > 0))
    assert 0.9 * arms / 0.05 < regret <= learner.guarantee(rounds).bound
    assert learner.guarantee(10**6).bound > arms / 0.05 * log(10**6)


@pytest.mark.parametrize("arms", [2, 1000])
@pytest.mark.parametrize("rounds", [1, 100, 10**6])
@pytest.mark.parametrize("share", [0, 1e-4, 0.1, 1])
def test_squints_bound_follows_from_its_potential(arms, rounds, share):
    """Σ_i ∫(exp(ηR_i − η²V_i) − 1)/η dη never rises above 0, and a regret at the bound would make it positive."""

    def potential(R, V):
        def integrand(x):
            return np.expm1(np.exp(x) * R - np.exp(2 * x) * V)

        return integrate.quad(integrand, -40, log(0.5), points=range(-20, 0), limit=200)[0]

    variance = share * rounds
    bound = cb.Squint(arms).regret_bound(rounds, variance)
    assert potential(bound, variance) + (arms - 1) * potential(-rounds, rounds) > 0


@given(density=st.floats(0, 1), seed=st.integers(0, 999), rounds=st.integers(1, 10**9))
def test_q_ftrls_bound_covers_its_penalty_and_stability(density, seed, rounds):
    """Regret ≤ K^(1−q)/(η(1 − q)) + (ηT/2q) Σ p_i^(2−q)/P(i is seen), and that sum is at most a^q."""
    learner = make("q-ftrl", 9, graph=nx.gnp_random_graph(9, density, seed), horizon=rounds)
    q, eta, graph = learner.q, learner.eta(1), learner.graph
    p = np.random.default_rng(seed).dirichlet(np.full(9, 0.3), 200) + 1e-300
    moment = graph.independence_number() ** q
    assert (p ** (2 - q) / (p @ graph.shows)).sum(axis=1).max() <= moment
    assert 9 ** (1 - q) / (eta * (1 - q)) + eta * rounds * moment / (2 * q) <= learner.guarantee().bound * (1 + 1e-15)
