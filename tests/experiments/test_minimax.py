"""Minimax values against closed forms, and against small programs that merge no states and use no symmetry."""

import math
import pickle
from collections import defaultdict
from fractions import Fraction
from functools import cache
from itertools import pairwise, product

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import cvxbandits as cb
from cvxbandits.experiments.minimax import sequence_form
from cvxbandits.experiments.minimax.induction import confirmed_values
from cvxbandits.experiments.minimax.one_round import OneRound
from cvxbandits.experiments.minimax.rules import GameRules


def corners(arms):
    return list(product((0, 1), repeat=arms))


def least_losses(tables, segments=1, distinct=None):
    """By trying every sequence of arms."""
    tables = np.array(tables)
    rounds, arms = tables.shape[1:]
    allowed = [
        path
        for path in product(range(arms), repeat=rounds)
        if sum(a != b for a, b in pairwise(path)) < segments and len(set(path)) <= (distinct or arms)
    ]
    return np.min([tables[:, range(rounds), path].sum(axis=1) for path in allowed], axis=0)


def seen(shows, arm, losses):
    return arm, tuple(loss for loss, shown in zip(losses, shows[arm], strict=True) if shown)


def shows_of(arms, feedback="full", graph=None):
    if graph is not None:
        return cb.FeedbackGraph(graph, arms).shows if isinstance(graph, list) else graph.shows
    return np.eye(arms, dtype=bool) | (feedback == "full")


def plain_program(shows, rounds, **comparator):
    """One unknown for each history and arm, and one inequality for each table."""
    arms, columns, entries = len(shows), defaultdict(lambda: len(columns) + 1), []
    tables = list(product(corners(arms), repeat=rounds))
    for row, table in enumerate(tables):
        entries.append((-1, row, 0))
        histories = [()]
        for losses in table:
            entries += [(losses[arm], row, columns[history, arm]) for history in histories for arm in range(arms)]
            histories = [(*history, seen(shows, arm, losses)) for history in histories for arm in range(arms)]
    histories = sorted({history for history, _ in columns})
    flow = sparse.lil_array((len(histories), len(columns) + 1))
    for row, history in enumerate(histories):
        flow[row, [columns[history, arm] for arm in range(arms)]] = 1
        if history:
            flow[row, columns[history[:-1], history[-1][0]]] = -1
    values, *places = zip(*entries, strict=True)
    first = np.eye(1, len(columns) + 1)[0]
    paid, least = sparse.coo_array((values, places)), least_losses(tables, **comparator)
    return linprog(first, paid, least, flow, first[: len(histories)], method="highs-ipm").fun


def plain_recursion(arms, rounds):
    """Full information against the best arm, with each round's game solved from the adversary's side."""
    vectors = np.array(corners(arms))

    @cache
    def value(left, totals):
        if not left:
            return -min(totals)
        later = [value(left - 1, tuple(sorted(totals + vector))) for vector in vectors]
        means = np.column_stack([-vectors.T, np.ones(arms)])
        return -linprog(-np.append(later, 1), means, np.zeros(arms), [[1] * len(vectors) + [0]], [1]).fun

    return value(rounds, (0,) * arms)


def worst_case(game, arms, rounds, **comparator):
    """Play the learner, as one batch, on every table with every sequence of arms."""
    tables = np.array(list(product(corners(arms), repeat=rounds)), dtype=float)
    feedback = game.learner().feedback
    paths = np.array(list(product(range(1 if feedback == "full" else arms), repeat=rounds)))
    learner = game.learner(batch=(len(tables), len(paths)))
    losses = np.broadcast_to(tables[:, None], (*learner.batch, rounds, arms))
    chance, total = np.ones(learner.batch), np.zeros(learner.batch)
    for t in range(rounds):
        p, arm = learner.probabilities(), np.broadcast_to(paths[:, t], learner.batch)
        own, loss = (np.take_along_axis(each, arm[..., None], -1)[..., 0] for each in (p, losses[:, :, t]))
        if feedback == "full":
            total += np.vecdot(p, losses[:, :, t])
            learner.update(losses=losses[:, :, t])
        else:
            chance, total = chance * own, total + loss
            given = {"loss": loss} if feedback == "bandit" else {"losses": losses[:, :, t]}
            learner.update(arm=arm, probabilities=np.full(arms, 1 / arms), **given)
    return ((chance * total).sum(axis=1) - least_losses(tables, **comparator)).max()


def best_response(game, shows, **comparator):
    tables, chances = game.adversary.support()
    assert chances.min() > 0 and chances.sum() == pytest.approx(1, abs=1e-14)

    def least(t, rows):
        if t == tables.shape[1]:
            return 0
        options = []
        for arm in range(len(shows)):
            groups = defaultdict(list)
            for row in rows:
                groups[seen(shows, arm, tables[row, t])].append(row)
            options.append(chances[rows] @ tables[rows, t, arm] + sum(least(t + 1, each) for each in groups.values()))
        return min(options)

    return least(0, list(range(len(tables)))) - chances @ least_losses(tables, **comparator)


@pytest.mark.parametrize("rounds", [1, 2, 7, 50, 301])
def test_two_experts_have_half_the_mean_distance_of_a_random_walk(rounds):
    distance = sum(abs(2 * heads - rounds) * math.comb(rounds, heads) for heads in range(rounds + 1))
    game = cb.minimax(2, rounds)
    assert game.fraction == game.lower == game.upper == Fraction(distance, 2 ** (rounds + 1))
    assert type(game.value) is float and game.value == float(game) == float(game.fraction)


def test_three_experts_against_a_recursion_in_fractions():
    """Its adversary has three ways to give every arm the same mean loss, and takes the best."""

    @cache
    def regret(left, gaps):
        if not left:
            return Fraction(0)
        options = []
        for vectors in [[(1, 0, 1), (0, 1, 0)], [(1, 0, 0), (0, 1, 0), (0, 0, 1)], [(0, 1, 1), (1, 0, 1), (1, 1, 0)]]:
            after = [sorted(map(sum, zip(gaps, vector, strict=True))) for vector in vectors]
            later = sum(regret(left - 1, tuple(x - each[0] for x in each)) - each[0] for each in after)
            options.append((later + sum(vector[0] for vector in vectors)) / len(vectors))
        return max(options)

    assert cb.minimax(3, 50).fraction == regret(50, (0, 0, 0))


@pytest.mark.parametrize(("arms", "rounds"), [(1, 3), (3, 6), (4, 4), (5, 3)])
def test_more_experts_against_a_plain_recursion(arms, rounds):
    assert cb.minimax(arms, rounds).value == pytest.approx(plain_recursion(arms, rounds), abs=1e-9)


def random_game(seed):
    generator = np.random.default_rng(seed)
    shows = generator.random((3, 3)) < 0.5
    graph = cb.FeedbackGraph(shows, directed=True, self_loops=False)
    return 3, 3 - seed % 2, {"graph": graph}, {"segments": int(generator.integers(1, 3))}


GAMES = [
    (1, 2, {"feedback": "bandit"}, {}),
    (2, 4, {"feedback": "bandit"}, {}),
    (2, 4, {"feedback": "bandit"}, {"segments": 2}),
    (3, 3, {"feedback": "bandit"}, {"segments": 3, "distinct": 2}),
    (3, 3, {"graph": [(0, 1)]}, {}),
    (3, 3, {"graph": [(0, 1), (1, 2)]}, {}),
    (4, 2, {"graph": [(0, 1), (1, 2), (2, 3), (3, 0)]}, {}),
    (3, 2, {"graph": [(0, 1), (1, 2), (0, 2)]}, {}),
    (2, 4, {}, {"segments": 2}),
    (2, 4, {}, {"segments": 9}),
    (2, 3, {}, {"segments": 3, "distinct": 1}),
    (3, 3, {}, {"segments": 2}),
    (3, 3, {}, {"segments": 3, "distinct": 2}),
    *map(random_game, range(4)),
]


@pytest.mark.parametrize(("arms", "rounds", "feedback", "comparator"), GAMES)
def test_the_value_and_both_players_against_brute_force(arms, rounds, feedback, comparator):
    game, shows = cb.minimax(arms, rounds, **feedback, **comparator), shows_of(arms, **feedback)
    assert game.fraction is not None
    assert game.value == pytest.approx(plain_program(shows, rounds, **comparator), abs=1e-8)
    assert worst_case(game, arms, rounds, **comparator) == pytest.approx(game.value, abs=1e-13)
    assert best_response(game, shows, **comparator) == pytest.approx(game.value, abs=1e-13)


@pytest.mark.parametrize(
    ("arms", "rounds", "feedback", "comparator"),
    [
        (2, 6, "bandit", {}),
        (3, 5, "full", {"segments": 3, "distinct": 2}),
        (4, 4, "full", {"segments": 4, "distinct": 3}),
    ],
)
def test_both_players_of_larger_games(arms, rounds, feedback, comparator):
    game = cb.minimax(arms, rounds, feedback, **comparator)
    assert worst_case(game, arms, rounds, **comparator) == pytest.approx(game.value, abs=1e-13)
    assert best_response(game, shows_of(arms, feedback), **comparator) == pytest.approx(game.value, abs=1e-13)


def test_past_the_size_for_a_fraction_the_bounds_still_hold(monkeypatch):
    assert cb.minimax(2, 4, "bandit").fraction == Fraction(33, 40)
    monkeypatch.setattr(sequence_form, "MAX_MINIMAX_EXACT_UNKNOWNS", 10)
    game = cb.minimax(2, 4, "bandit")
    assert game.fraction is None and "apart" in repr(game)
    assert game.lower <= Fraction(33, 40) <= game.upper < game.lower + Fraction(1, 10**10)


def test_a_wrong_answer_of_the_solver_only_widens_the_bounds(monkeypatch):
    solve, generator = sequence_form.solve_for_vertex, np.random.default_rng(0)

    def spoiled(problem, method):
        solve(problem, method)
        for each in [*problem.variables(), problem.constraints[1].dual_variables[0]]:
            each.value = each.value + 0.01 * generator.random(each.shape)

    monkeypatch.setattr(sequence_form, "solve_for_vertex", spoiled)
    game = cb.minimax(2, 4, "bandit")
    assert game.fraction is None and game.lower < Fraction(33, 40) < game.upper
    assert worst_case(game, 2, 4) == pytest.approx(float(game.upper), abs=1e-13)
    assert best_response(game, shows_of(2, "bandit")) == pytest.approx(float(game.lower), abs=1e-13)


@pytest.mark.parametrize("arms", [2, 3, 4])
def test_costs_that_differ_by_less_than_a_double_shows(arms):
    vectors, unit, generator = GameRules(arms, 1, "full", None, None, None).vectors, 10**90, np.random.default_rng(arms)
    costs = sum(generator.integers(-1, 2, (12, len(vectors))).astype(object) * size for size in (10**60, 10**30, 1))
    costs = costs - vectors[:, 0].astype(object) * unit
    for each in costs[:, None]:
        answers = OneRound(vectors).solve(each, unit)
        value = Fraction(confirmed_values(answers, vectors, each, unit)[0], int(answers.scale[0]))
        assert abs(value) < 2 * 10**60  # without the small costs, all on arm 0 has the value 0


@pytest.mark.parametrize(
    "change",
    [
        {"p": [[3, 1]]},  # not optimal
        {"q": [[2, 0]]},
        {"p": [[1, 1]], "q": [[1, 0]], "vectors": [[0, 0]]},
        {"p": [[0, 0]], "q": [[2, 0]], "vectors": [[0, 0]]},  # the sides agree, but p is no distribution
        {"p": [[4, 0]], "q": [[2, 2]]},  # and here q is none
        {"p": [[0, 0]], "q": [[0, 0]], "scale": [0]},
    ],
)
def test_the_proof_of_a_round_refuses_wrong_play(change):
    vectors, costs = np.array(corners(2)), np.array([[0, 0, 0, -2]], dtype=object)
    right = {"p": [[2, 2]], "vectors": [[1, 2]], "q": [[1, 1]], "scale": [2]}
    kind = type(OneRound(vectors).solve(costs, 2))
    assert confirmed_values(kind(**{key: np.array(each) for key, each in right.items()}), vectors, costs, 2) == [2]
    with pytest.raises(cb.ProofError):
        confirmed_values(kind(**{key: np.array(each) for key, each in (right | change).items()}), vectors, costs, 2)


@pytest.mark.parametrize(
    "arguments",
    [
        {"arms": 3, "rounds": 30},
        {"arms": 3, "rounds": 6, "segments": 3, "distinct": 2},
        {"arms": 2, "rounds": 4, "feedback": "bandit"},
        {"arms": 3, "rounds": 3, "graph": [(0, 1)]},
    ],
)
def test_the_two_players_meet_at_the_value_in_simulation(arguments):
    game = pickle.loads(pickle.dumps(cb.minimax(**arguments)))
    result = cb.simulate(game.learner(), game.adversary, runs=1500, workers=1)
    regret = result.regret[:, -1]
    assert abs(regret.mean() - game.value) < 4 * regret.std() / math.sqrt(len(regret)) + 1e-12
    assert result.guarantee().applies and result.guarantee().bound == game.value
    few = cb.simulate(game.learner(), game.adversary, runs=3)
    assert np.array_equal(few.regret, result.regret[:3])


def test_the_learner_is_an_ordinary_one():
    game = cb.minimax(3, 4)
    assert cb.worst_sequence(game.learner()).regret == pytest.approx(game.value, abs=1e-14)
    learner = cb.minimax(3, 3, graph=[(0, 1)]).learner(seed=0)
    hidden = learner.copy()
    learner.update(arm=0, losses=[1, 0, 0.3])
    hidden.update(arm=0, losses=[1, 0, None])
    assert np.array_equal(learner.probabilities(), hidden.probabilities())
    assert game.adversary.sample(1).tolist() in game.adversary.support()[0].tolist()


def test_the_learner_refuses_what_is_outside_its_game():
    learner = cb.minimax(2, 1).learner()
    with pytest.raises(cb.InputError, match=r"round 1: losses\[1\]: expected 0 or 1"):
        learner.update(losses=[0, 0.5])
    learner.update(losses=[0, 1])
    for act in (learner.probabilities, lambda: learner.update(losses=[0, 1])):
        with pytest.raises(cb.InputError, match="ended with round 1"):
            act()
    with pytest.raises(cb.InputError, match="draw some with sample"):
        cb.minimax(2, 40).adversary.support()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((2, 10**4), {}, r"25,010,001 states × 4 loss vectors = 100,040,004 moves are too many"),
        ((2, 1000), {"segments": 2}, "at least .* moves are too many"),
        ((4, 30), {"segments": 3, "distinct": 2}, "numbers in a state"),
        ((1, 10**6), {}, "rounds"),
        ((50, 2), {}, r"2\^50 loss vectors"),
        ((2, 10, "bandit"), {}, "1,048,576 loss tables are too many"),
        ((2, 10**9, "bandit"), {}, r"2\^2000000000 loss tables"),
        ((3, 5), {"graph": [(0, 1)]}, "coefficients"),
        ((2, 0), {}, "rounds"),
        ((2, 2, "bandits"), {}, "did you mean 'bandit'"),
        ((2, 2, "graph"), {}, "graph: missing"),
        ((3, 2), {"graph": [(0, 3)]}, "graph: edges"),
        ((3, 2), {"distinct": 2}, "give segments too"),
    ],
)
def test_refusals(arguments, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.minimax(*arguments, **options)


@pytest.mark.parametrize("feedback", ["full", "bandit"])
def test_progress_is_shown_when_asked_for(feedback, capsys):
    cb.minimax(2, 2, feedback, progress=False)
    assert capsys.readouterr().err == ""
    cb.minimax(2, 2, feedback, progress=True)
    assert "solving" in capsys.readouterr().err
