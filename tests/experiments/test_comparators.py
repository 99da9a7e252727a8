from fractions import Fraction
from itertools import combinations, pairwise, product

import numpy as np
import pytest
import random_polytopes
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import cvxbandits as cb
from cvxbandits.experiments import best_vertex
from cvxbandits.problem.domains import Domain

TABLES = arrays(float, st.tuples(st.integers(1, 5), st.integers(2, 4)), elements=st.integers(0, 8).map(lambda k: k / 8))


def allowed(path, segments, distinct):
    return sum(a != b for a, b in pairwise(path)) < segments and len(set(path)) <= distinct


def by_trying_all(table, segments, distinct):
    paths = product(range(table.shape[1]), repeat=len(table))
    return min(table[range(len(table)), path].sum() for path in paths if allowed(path, segments, distinct))


@given(TABLES, st.integers(1, 6), st.integers(1, 4))
def test_dynamic_programming_against_trying_every_sequence(table, segments, distinct):
    distinct = min(distinct, segments, table.shape[1])
    least, found = by_trying_all(table, segments, distinct), cb.best_sequence(table, segments, distinct)
    assert found.exact
    assert found.loss == least == table[range(len(table)), found.arms].sum()
    assert allowed(found.arms, segments, distinct)
    result = cb.simulate(cb.Hedge(table.shape[1], engine="fast"), table, segments=segments, distinct=distinct)
    assert result.measures["loss"][0, -1] - result.regret[0, -1] == pytest.approx(least)


def test_too_many_sets_of_arms_give_labelled_bounds():
    table = np.ones((12, 300))
    table[range(12), np.arange(12) // 2] = 0  # six arms are best for two rounds each
    found = cb.best_sequence(table, segments=6, distinct=4)
    assert (found.lower_bound, found.loss, found.exact) == (0, 4, False)
    result = cb.simulate(cb.Hedge(300, engine="fast"), table, segments=6, distinct=4)
    assert "upper bound on expected regret" in str(result)
    assert "regret_upper_bound" in result.to_frame()


def test_the_planted_sequence_is_exact_at_any_size():
    result = cb.simulate(cb.Hedge(300, eta=1e-300, engine="fast"), cb.Switching(300, 8, 4, gap=0.5), 80)
    assert result.regret[0, -1] == pytest.approx(80 * 0.5 * 299 / 300)
    assert result.measures["static_regret"][0, -1] == pytest.approx(80 * 0.5 * 299 / 300 - 60 * 0.5)
    assert (result.is_upper_bound(), result.is_upper_bound("realised_regret")) == (False, True)


@pytest.mark.parametrize(
    ("domain", "least"),
    [
        (cb.Simplex(upper=1, total=2), -3 + 1),
        (cb.Simplex(lower=0.1, upper=0.5), 0.5 * -3 + 0.4 * 1 + 0.1 * 2),
        (cb.Box(-1, 2), -1 - 6 - 2),
        (cb.Polytope(A_eq=[[1, 1, 1]], b_eq=[1], A_ub=[[0, 1, 0]], b_ub=[0.25]), 0.25 * -3 + 0.75),
    ],
)
def test_the_comparator_stays_in_the_learners_domain(domain, least):
    result = cb.simulate(cb.FTRL(3, cb.Euclidean(), domain), [[1, -1, 0], [0, -2, 2]])
    assert result.measures["loss"][0, -1] - result.regret[0, -1] == pytest.approx(least)


def least_loss(polytope, losses):
    """As `simulate` finds it."""
    learner = cb.FTRL(len(losses), cb.Euclidean(), cb.Box(0, 1), engine="fast")  # it plays 0 first
    return -cb.simulate(learner, [losses], comparator=polytope).regret[0, -1]


def test_a_row_with_a_tiny_entry_binds_the_comparator():
    """p₀ + p₁/10¹⁰ ≤ 1/10¹¹, so the free arm 1 gets at most a tenth."""
    polytope = cb.Polytope([[1, 1, 1]], [1], [[1, 1e-10, 0]], [1e-11])
    assert least_loss(polytope, [50, 0, 50]) == pytest.approx(45, rel=1e-15)


@pytest.mark.parametrize("offset", [0, 1e7, 1e15])
def test_the_shortest_path_when_every_edge_is_dear(offset):
    rows, extra = random_polytopes.grid_flows(4), np.random.default_rng(0).integers(9, size=24)
    distance = np.r_[0, np.full(15, np.inf)]
    for _, (edge, ends) in product(range(6), enumerate(rows["A_eq"].T)):
        distance[ends.argmin()] = min(distance[ends.argmin()], distance[ends.argmax()] + extra[edge])
    assert least_loss(cb.Polytope(**rows), offset + extra) == 6 * offset + distance[-1]


def best_corner(rows, totals, losses):
    """Of the triangle Σp = 1 cut by the rows, from every pair of its edges, in fractions."""
    edges = [[*map(Fraction, row), Fraction(total)] for row, total in zip(rows, totals, strict=True)]
    edges = [(a - c, b - c, d - c) for a, b, c, d in [*edges, (-1, 0, 0, 0), (0, -1, 0, 0), (0, 0, -1, 0)]]
    values = []
    for (a, b, e), (c, d, f) in combinations(edges, 2):
        if determinant := Fraction(a * d - b * c):
            x, y = (e * d - b * f) / determinant, (a * f - e * c) / determinant
            if all(u * x + v * y <= w for u, v, w in edges):
                values.append(np.dot([x, y, 1 - x - y], list(map(Fraction, losses))))
    return float(min(values))


POWERS = st.builds(lambda k, power: k * 2.0**power, st.integers(-3, 3), st.sampled_from([0, 0, -35, -20, 25]))


@pytest.mark.parametrize("suggestions", [0, best_vertex.SUGGESTIONS])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(rows=arrays(float, (2, 3), elements=POWERS), losses=arrays(float, 3, elements=POWERS), offset=POWERS)
def test_the_best_point_against_every_corner(suggestions, rows, losses, offset):
    totals = rows @ [0.25, 0.25, 0.5] + abs(rows).max(axis=1) / 8 + (rows == 0).all(axis=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(best_vertex, "SUGGESTIONS", suggestions)
        found = least_loss(cb.Polytope([[1, 1, 1]], [1], rows, totals), losses + offset)
    assert found == pytest.approx(best_corner(rows, totals, losses + offset), abs=1e-15 * abs(losses + offset).max())


@pytest.mark.parametrize("style", random_polytopes.STYLES)
def test_the_best_policy_however_the_mdp_is_written(style):
    rng = np.random.default_rng(1)
    rows, totals, sums = random_polytopes.random_mdp(rng, 4, 3, 97)
    losses = rng.random(len(rows[0]))
    to_come = losses.copy()
    for row in np.array(rows[::-1], dtype=float):  # backward induction; a row is +1 on its state's actions
        value = to_come[row > 0].min()
        to_come -= np.minimum(row, 0) * value
    polytope = random_polytopes.written(rng, rows, totals, sums, style)
    assert least_loss(polytope, losses) == pytest.approx(value, rel=1e-14)


def test_a_polytope_is_called_unbounded_only_if_the_loss_falls_without_end():
    wedge = cb.Polytope(A_ub=[[1, -1]], b_ub=[1])
    assert least_loss(wedge, [-1, 1]) == -1
    assert least_loss(cb.Polytope(A_ub=[[2.0**-40, 1]], b_ub=[1]), [-1, 0]) == -(2.0**40)
    with pytest.raises(cb.InputError, match="unbounded"):
        least_loss(wedge, [-1, 1 - 2.0**-40])


def test_a_best_point_that_misses_a_given_row_is_an_error():
    with pytest.raises(cb.InputError, match=r"A_eq\[0\], A_eq\[1\] nearly follow"):
        least_loss(cb.Polytope([[1, 1, 1], [1, 1, 1 + 2e-13]], [1, 1]), [0, 0, -1])


def test_a_domain_of_the_users_own_is_refused_as_a_comparator():
    class Ordered(Domain):
        name = "ordered"

        def constraints(self, p):
            return [p >= -1, p <= 1, p[0] <= p[1]]

    learner, table = cb.Hedge(2, engine="fast"), [[0, 1]]
    for attempt, game in [(cb.simulate, table), (cb.exact_regret, table), (cb.worst_sequence, 1)]:
        with pytest.raises(cb.UnsupportedError, match="the best point of Ordered is not known"):
            attempt(learner, game, comparator=Ordered())
