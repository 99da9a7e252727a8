import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import cvxbandits as cb
from cvxbandits.graphs import feedback_graph, optimise

PATH = [[1, 1, 0], [1, 1, 1], [0, 1, 1]]


def assert_is_cover(graph, cliques):
    assert sorted(itertools.chain(*cliques)) == list(range(graph.arms))
    assert all(graph.shows[np.ix_(clique, clique)].all() for clique in cliques)


@pytest.mark.parametrize(
    "source",
    [
        [[0, 1], [1, 2]],
        [(2, 1), (1, 0), (0, 1), (1, 1)],
        {(0, 1), (1, 2)},
        np.array([[0, 1], [1, 2]]),
        PATH,
        np.array(PATH, bool),
        0.5 * np.array(PATH) - 0.5 * np.eye(3),
        sparse.csr_array(PATH),
        pd.DataFrame(PATH),
        nx.path_graph(3),
        nx.path_graph(3).edges,
        nx.path_graph("abc"),
        nx.Graph([(1, 2), (1, 0)]),
        nx.MultiGraph([(0, 1), (0, 1), (1, 2)]),
        {"edges": [[0, 1], [1, 2]]},
        cb.FeedbackGraph(PATH),
    ],
    ids=lambda source: type(source).__name__,
)
def test_every_form_of_a_path(source):
    assert feedback_graph(source, 3).shows.tolist() == PATH


@pytest.mark.parametrize(
    ("source", "connected"),
    [(np.eye(2), False), ([[True, False], [False, True]], False), ([[1, 1], [1, 1]], True), ([[0, 1], [1, 0]], True)],
)
def test_two_arms(source, connected):
    assert cb.FeedbackGraph(source, 2).shows.tolist() == [[True, connected], [connected, True]]


@pytest.mark.parametrize("source", [nx.DiGraph([(0, 1)]), np.array([[0, 1], [0, 0]])])
def test_direction_is_kept(source):
    assert cb.FeedbackGraph(source).shows.tolist() == [[1, 1], [0, 1]]
    assert cb.FeedbackGraph(source, self_loops=False).shows.tolist() == [[0, 1], [0, 0]]
    assert cb.FeedbackGraph(source, directed=False).shows.all()


@pytest.mark.parametrize(
    "source",
    [
        [[0, 3]],
        [[0, -1]],
        [[0, 0.5]],
        [[0, 1, 2]],
        [[0, 1], [2]],
        [["a", "b"]],
        [[0, None]],
        7,
        None,
        "kite",
        nx.path_graph(4),
        -np.ones((3, 3)),
        np.full((3, 3), math.nan),
        sparse.eye_array(10**6),
    ],
    ids=lambda source: type(source).__name__,
)
def test_bad_graphs(source):
    with pytest.raises(cb.InputError, match=r"^graph: "):
        feedback_graph(source, 3)


@pytest.mark.parametrize("time_limit", [-1, math.nan, "1", None, [1]])
def test_bad_time_limits(time_limit):
    with pytest.raises(cb.InputError, match="time_limit"):
        cb.FeedbackGraph(PATH).clique_cover(time_limit)


@pytest.mark.parametrize(
    ("matrix", "kind"),
    [
        (np.eye(3), "strong"),
        (1 - np.eye(3), "strong"),
        ([[1, 1], [0, 0]], "strong"),
        ([[1, 1, 1], [0, 0, 0], [0, 0, 0]], "weak"),
        (np.roll(np.eye(3), 1, axis=1), "weak"),
        ([[1, 0], [1, 0]], "none"),
    ],
)
def test_observability(matrix, kind):
    assert cb.FeedbackGraph(np.array(matrix), self_loops=False).observability == kind


@pytest.mark.parametrize(("name", "number"), [("karate_club", 20), ("florentine_families", 7), ("les_miserables", 35)])
def test_known_cover_numbers(name, number):
    """The greedy cover is proved at once, so neither the clock nor a solver's version has a say in it."""
    source = getattr(nx, f"{name}_graph")()
    graph = cb.FeedbackGraph(source)
    cliques, optimal = graph.clique_cover()
    assert (len(cliques), optimal) == (number, True)
    assert graph.clique_cover(time_limit=0) == (cliques, True)
    assert_is_cover(graph, cliques)
    assert graph.independence_number() == nx.max_weight_clique(nx.complement(source), weight=None)[1]
    assert cb.learner("tsallis-shannon", len(source), graph=source, horizon=10).to_record()["cliques"] == cliques


@pytest.mark.parametrize(
    ("source", "groups"),
    [
        ("karate_club", "012345567240389a51bcdefghhigji7h99"),
        ("florentine_families", "001221334552646"),
        ("les_miserables", "0011234567889abcddddddd9efghijkklhjjjjjmfeegnioopqqrmrsttuvwwwvvvvvuxxxxyppxv"),
        (nx.gnp_random_graph(45, 0.7, seed=0), "012304020113453324235512001211415540050534343"),
    ],
    ids=["karate", "florentine", "miserables", "by local search"],
)
def test_files_that_give_only_a_graph_keep_their_cover(source, groups):
    """Each arm's clique, as a digit in base 36, is the one that the first release gave."""
    cliques = feedback_graph(source, None).clique_cover(time_limit=100).value
    assert {arm: k for k, clique in enumerate(cliques) for arm in clique} == {
        arm: int(digit, 36) for arm, digit in enumerate(groups)
    }


def subsets(size):
    return [list(chosen) for count in range(size + 1) for chosen in itertools.combinations(range(size), count)]


def fewest_cliques(shows):
    cliques = [frozenset(group) for group in subsets(len(shows)) if shows[np.ix_(group, group)].all()]
    covered = {frozenset()}
    for count in itertools.count():
        if frozenset(range(len(shows))) in covered:
            return count
        covered = {done | clique for done in covered for clique in cliques}


@given(size=st.integers(1, 8), density=st.floats(0.1, 0.9), directed=st.booleans(), seed=st.integers(0, 999))
def test_against_brute_force(size, density, directed, seed):
    graph = cb.FeedbackGraph(nx.gnp_random_graph(size, density, seed, directed))
    shows, fewest = graph.shows, fewest_cliques(graph.shows)
    independent = [group for group in subsets(size) if shows[np.ix_(group, group)].sum() == len(group)]
    dominating = [group for group in subsets(size) if shows[group].any(axis=0).all()]
    for found, valid, best in [(graph.independent_set(), independent, -1), (graph.dominating_set(), dominating, 0)]:
        assert found.value in valid
        assert (len(found.value), found.optimal) == (len(valid[best]), True)
    cliques, optimal = graph.clique_cover()
    assert_is_cover(graph, cliques)
    assert (len(cliques), optimal) == (fewest, True)
    assert (feedback_graph(graph.to_record(), size).shows == shows).all()
    for count in (fewest - 1, fewest) if fewest > 1 else ():
        colours, ended = optimise._assignment(~(shows & shows.T), [0], count, math.inf)
        assert (ended, colours is not None) == (True, count == fewest)
        assert colours is None or shows[colours[:, None] == colours].all()


@given(density=st.floats(0.1, 0.5), seed=st.integers(0, 999))
def test_prices_rule_out_no_row_of_a_smallest_cover(density, seed):
    sets = np.random.default_rng(seed).random((10, 14)) < density
    sets[np.arange(14) % 10, np.arange(14)] = True
    fewest = next(len(rows) for rows in subsets(10) if sets[rows].any(axis=0).all())
    assert optimise._smaller_cover(sets, fewest, math.inf) == (None, True)
    rows, ended = optimise._smaller_cover(sets, fewest + 1, math.inf)
    assert (len(rows), ended, sets[rows].any(axis=0).all()) == (fewest, True, True)


@pytest.mark.parametrize("density", [0.3, 0.5, 0.7])
def test_independence_numbers_against_networkx(density):
    source = nx.gnp_random_graph(40, density, seed=0)
    assert cb.FeedbackGraph(source).independence_number() == nx.max_weight_clique(nx.complement(source), None)[1]


@pytest.mark.parametrize(("conflicts", "colours"), [(nx.mycielski_graph(5), 5), (nx.kneser_graph(8, 3), 4)])
def test_covers_far_above_the_independence_number(conflicts, colours):
    """Neither graph has a triangle. Their chromatic numbers are known from Mycielski and Lovász."""
    graph = cb.FeedbackGraph(nx.complement(conflicts))
    cliques, optimal = graph.clique_cover(time_limit=100)
    assert (len(cliques), optimal, graph.independence_number()) == (colours, True, 2)
    assert_is_cover(graph, cliques)


@pytest.mark.parametrize("density", [0.05, 0.1, 0.95])
def test_a_hundred_nodes_are_proved(density):
    graph = cb.FeedbackGraph(nx.gnp_random_graph(100, density, seed=0))
    cliques, optimal = graph.clique_cover(time_limit=100)
    assert_is_cover(graph, cliques)
    assert optimal
    assert graph.independent_set(time_limit=100).optimal


def test_finds_a_hidden_cover():
    generator = np.random.default_rng(0)
    group = generator.permutation(100) % 10
    shows = np.triu(generator.random((100, 100)) < 0.4) | (group[:, None] == group)
    graph = cb.FeedbackGraph(shows, directed=False)
    cliques, optimal = graph.clique_cover(time_limit=100)
    assert_is_cover(graph, cliques)
    assert (len(cliques), optimal) == (10, True)


@pytest.mark.parametrize(("size", "time_limit"), [(100, 0), (400, 10)])
def test_a_heuristic_says_that_it_is_one(size, time_limit):
    graph = cb.FeedbackGraph(nx.gnp_random_graph(size, 0.3, seed=0))
    cover, apart = graph.clique_cover(time_limit), graph.independent_set(time_limit)
    dominating = graph.dominating_set(time_limit=time_limit)
    assert not (cover.optimal or apart.optimal or dominating.optimal)
    assert_is_cover(graph, cover.value)
    assert graph.shows[np.ix_(apart.value, apart.value)].sum() == len(apart.value)
    assert graph.shows[dominating.value].any(axis=0).all()


def test_only_weakly_observable_arms_need_dominating():
    graph = cb.FeedbackGraph([[0, 0], [0, 1], [0, 2], [3, 3]], directed=True, self_loops=False)
    assert graph.dominating_set(weak=True) == ([0], True)
    assert graph.dominating_set() == ([0, 3], True)
