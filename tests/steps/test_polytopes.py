"""Polytopes, and rounding in a domain."""

import itertools
import json
from fractions import Fraction

import cvxpy as cp
import mpmath as mp
import networkx as nx
import numpy as np
import pytest
from conftest import CASES, read_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from random_polytopes import STYLES, occupancy_measures, random_mdp, reachable, written
from reference import entropy_minimiser, newton_minimiser
from scipy.optimize import linprog
from scipy.special import logsumexp

import cvxbandits as cb
from cvxbandits.verify import rejection

SEEDS = st.integers(0, 10**6)
DECIMAL = {record["id"]: record for record in read_lines(CASES / "decimal-polytopes.jsonl")}


def verified(step):
    record = cb.certificate(step)
    assert rejection(record) is None
    return record["p"]


def meant_answer(losses, rows, totals):
    """For the start and flow rows of an MDP, in fractions."""
    kept, live = reachable(rows)
    answer = np.zeros(len(losses))
    parts = [[rows[i][j] for j in live] for i in kept], [totals[i] for i in kept]
    answer[live] = entropy_minimiser([losses[j] for j in live], *parts)
    return answer.tolist()


def with_thirds(third):
    return cb.Step.from_record(json.loads(json.dumps(DECIMAL["twelve-decimals"]).replace("0.333333333333", third)))


def in_fractions(record, count):
    rows = [[Fraction(entry).limit_denominator(100) for entry in row] for row in record["domain"]["A_eq"][:count]]
    return rows, list(map(Fraction, record["domain"]["b_eq"][:count]))


def test_the_order_of_the_rows_does_not_matter():
    expected = meant_answer(DECIMAL["flows-first"]["losses"], *in_fractions(DECIMAL["flows-first"], 5))
    assert np.round(expected[:2], 4).tolist() == [0.6147, 0.3853]
    assert [verified(cb.Step.from_record(DECIMAL[name])) for name in ("flows-first", "sums-first")] == [expected] * 2


@pytest.mark.parametrize("name", ["mdp-14", "mdp-116"])
def test_mdps_with_decimal_probabilities(name):
    record = DECIMAL[name]
    with mp.workdps(80):
        losses = [mp.mpf(loss) / record["regularizer"][0].get("weight", 1) for loss in record["losses"]]
    assert verified(cb.Step.from_record(record)) == meant_answer(losses, *in_fractions(record, None))


def meets_every_row(domain, p):
    """In fractions, to within 64 roundings of each row's own terms."""
    tables = [(domain.A_eq, domain.b_eq, abs), (domain.A_ub, domain.b_ub, lambda excess: excess)]
    for rows, totals, miss in tables:
        for row, total in zip(rows.tolist(), totals.tolist(), strict=True):
            terms = [*(Fraction(a) * Fraction(x) for a, x in zip(row, p, strict=True)), -Fraction(total)]
            if miss(sum(terms)) > sum(map(abs, terms)) / 2**47:
                return False
    return True


@pytest.mark.parametrize("third", ["0.333333", "0.333333333", "0.333333333333", repr(float(np.float32(1 / 3)))])
def test_rounded_digits_leave_it_open_and_the_rows_are_named(third):
    with pytest.raises(cb.InputError, match=r"rows A_eq\[0\], .*A_eq\[4\] nearly follow from one another"):
        cb.solve(with_thirds(third))


def test_three_decimals_are_taken_as_given():
    step = with_thirds("0.333")
    p = verified(step)
    assert meets_every_row(step.domain, p)
    assert p[:2] == [0, 1]  # the first action loses a thousandth of its mass, and the next layer must add up to 1


@pytest.mark.parametrize(
    ("row", "total", "truth"),
    [([2.0**-52, 0], 2.0**-54, [0.25, 0.75]), ([-1, -0.99999999998], -0.999999999995, [0.75, 0.25])],
)
def test_a_tiny_or_nearly_parallel_inequality_counts(row, total, truth):
    step = cb.Step([0, 0], cb.Shannon(), cb.Polytope([[1, 1]], [1], [row], [total]))
    assert verified(step) == pytest.approx(truth, rel=1e-12)
    assert cb.check_step(step, truth).verdict == "match"
    assert cb.check_step(step, [0.5, 0.5]).verdict == "mismatch"


@settings(max_examples=20)
@given(SEEDS, st.integers(1, 60), st.booleans())
def test_a_certified_point_meets_every_row_or_the_rows_are_named(seed, bits, unequal):
    rng = np.random.default_rng(seed)
    rows, point = np.r_[np.ones((1, 4)), rng.normal(size=(1, 4))], rng.dirichlet(np.ones(4))
    near = rng.normal(size=2) @ rows + 2.0**-bits * rng.normal(size=4)
    given = (rows, rows @ point, [near], [near @ point]) if unequal else ([*rows, near], [*rows @ point, near @ point])
    try:
        step = cb.Step(5 * rng.random(4), cb.Shannon(), cb.Polytope(*given))
        p = verified(step)
    except cb.InputError as error:
        assert ("A_ub[0]" if unequal else "A_eq[2]") in str(error)
    else:
        assert meets_every_row(step.domain, p)


def test_a_certificate_keeps_the_rows_as_given_and_can_be_solved_again():
    rows = occupancy_measures(np.random.default_rng(1), 3, 3, 2)
    last_layer = np.arange(14) >= 8
    domain = cb.Polytope([*rows["A_eq"], last_layer * 1.0], [*rows["b_eq"], 1])
    proved = cb.certificate(cb.Step(np.arange(14), cb.Shannon(), domain))
    assert proved["domain_as_given"] == domain.to_record()
    assert proved["domain"]["A_eq"] == rows["A_eq"].tolist()
    assert cb.certificate(cb.Step.from_record(proved)) == proved


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=4)
@given(SEEDS, st.sampled_from([3, 7, 10, 20, 1000]))
def test_random_mdps_give_the_answer_that_was_meant(style, seed, denominator):
    rng = np.random.default_rng(seed)
    rows, totals, sums = random_mdp(rng, rng.integers(2, 5), 3, denominator)
    losses = rng.random(len(rows[0])) * rng.choice([1, 20])
    step = cb.Step(losses, cb.Shannon(), written(rng, rows, totals, sums, style))
    assert verified(step) == meant_answer(losses, rows, totals)


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=3)
@given(SEEDS)
def test_computed_probabilities_give_it_up_to_their_rounding_in_any_order(style, seed):
    rng = np.random.default_rng(seed)
    rows, totals, sums = random_mdp(rng, rng.integers(2, 5), 3, 10**7 + 19)
    losses = 5 * rng.random(len(rows[0]))
    first, second = (verified(cb.Step(losses, cb.Shannon(), written(rng, rows, totals, sums, style))) for _ in range(2))
    assert first == second == pytest.approx(meant_answer(losses, rows, totals), rel=1e-13, abs=0)


@pytest.mark.parametrize("seed", range(4))
def test_long_horizons(seed):
    rng = np.random.default_rng(seed)
    rows, totals, sums = random_mdp(rng, 20, 3, 20)
    losses = 10 * rng.random(len(rows[0]))
    plain, padded = (cb.Step(losses, cb.Shannon(), written(rng, rows, totals, sums, style)) for style in STYLES[:2])
    assert verified(plain) == cb.solve(padded).p.tolist()


@pytest.mark.parametrize("rare", range(3))
def test_the_row_that_is_left_out_is_never_that_of_a_rare_state(rare):
    """In a stationary flow any one balance row follows from the others, here only up to rounding."""
    rng, others = np.random.default_rng(rare), [state for state in range(3) if state != rare]
    moves = np.zeros((3, 2, 3), dtype=object)  # state, action → next state; only action 1 can lead to the rare state
    for state, action in np.ndindex(3, 2):
        targets = range(3) if action else others
        counts = rng.multinomial(10**7 + 19, np.ones(len(targets)) / len(targets))
        moves[state, action, targets] = [Fraction(int(count), 10**7 + 19) for count in counts]
    rows = [[Fraction(s == state) - moves[s, a, state] for s, a in np.ndindex(3, 2)] for state in range(3)]
    losses, ones = [0, 80] * 3, [Fraction(1)] * 6
    domain = cb.Polytope(np.array([*rows, ones], dtype=float), [0, 0, 0, 1])
    expected = entropy_minimiser(losses, [*rows[:2], ones], [0, 0, 1])
    assert verified(cb.Step(losses, cb.Shannon(), domain)) == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize(
    ("side", "bounds"),
    [
        ("lower", [0.1] * 10),
        ("upper", [0.1] * 10),
        ("lower", [1 / 3] * 3),
        ("upper", [1 / 3] * 3),
        ("lower", [0.1, 0.3, 0.6]),
    ],
)
def test_bounds_that_add_up_to_the_total_are_one_point(side, bounds):
    arms, sign = len(bounds), 1 if side == "upper" else -1
    simplex = cb.Step(range(arms), cb.LogBarrier(), cb.Simplex(**{side: bounds}))
    rows = cb.Polytope([[1] * arms], [1], sign * np.eye(arms), sign * np.array(bounds))
    assert verified(simplex) == verified(cb.Step(range(arms), cb.LogBarrier(), rows)) == bounds
    assert cb.solve(simplex, "fast").p.tolist() == bounds


@pytest.mark.parametrize("domain", [cb.Simplex(upper=[1, 1e-20]), cb.Polytope([[1, 1]], [1], np.eye(2), [1, 1e-20])])
def test_a_thin_domain_is_not_taken_for_rounding(domain):
    assert verified(cb.Step([0, 100], cb.Shannon(), domain)) == [1, 3.720075976020836e-44]  # 1/(1 + e¹⁰⁰)


@pytest.mark.parametrize("third", [0.333333, 1 / 3])
@pytest.mark.parametrize("discount", [0.9, 0.99, 0.999])
def test_a_discounted_mdp_with_a_redundant_sum(third, discount):
    moves = np.array([[third] * 3, [0.5, 0.5, 0], [0, 0.5, 0.5], [0.2, 0.3, 0.5], [0.5, 0, 0.5], [0.1, 0.6, 0.3]])
    flows, totals = np.kron(np.eye(3), [1, 1]) - discount * moves.T, [1 - discount, 0, 0]
    budget = [[1, 1, 0, 0, 0, 0], [1, 0.5, 0, 0.5, 1, 0.5]], [0.3, 0.5]  # real constraints, which must not be doubted
    plain = verified(cb.Step([0] * 6, cb.Shannon(), cb.Polytope(flows, totals, *budget)))
    padded = cb.Polytope([*flows, [1] * 6], [*totals, 1], *budget)
    if third == 1 / 3:
        assert verified(cb.Step([0] * 6, cb.Shannon(), padded)) == pytest.approx(plain, rel=1e-11)
    else:
        with pytest.raises(cb.InputError, match=r"A_eq\[3\]"):
            cb.Step([0] * 6, cb.Shannon(), padded)


@pytest.mark.parametrize(("stay", "leave"), [(0.7 + 0.2 + 0.1, 0), (1 - 1e-7, 1e-7), (1 - 1e-9, 1e-9)])
def test_a_difference_from_one_has_the_rounding_of_one(stay, leave):
    rows = [[1 - stay, 0.5, 0, -0.2], [-leave, -0.5, 0, 0.2], [1, 1, 1, 1]]
    expected = entropy_minimiser([0] * 4, [list(map(Fraction, row)) for row in rows[1:]], [0, 1])
    assert verified(cb.Step([0] * 4, cb.Shannon(), cb.Polytope(rows, [0, 0, 1]))) == pytest.approx(expected, rel=1e-14)


def test_close_rows_that_were_meant_are_kept():
    returns = cb.Polytope([[1, 1, 1], [1.0001, 1.0003, 1.0009]], [1, 1.0002])
    rows = [[Fraction(1)] * 3, [Fraction(k) for k in (1, 3, 9)]]
    assert verified(cb.Step([0, 0, 0], cb.Shannon(), returns)) == entropy_minimiser([0, 0, 0], rows, [1, 2])


def test_an_empty_polytope_names_the_rows_that_contradict():
    with pytest.raises(cb.InputError, match=r"empty: no p ≥ 0 satisfies A_eq\[0\], A_ub\[1\]$"):
        cb.Step([0, 0, 0], cb.Shannon(), cb.Polytope([[1, 1, 1]], [1], [[0, 0, 1], [-1, -1, 0]], [0.5, -2]))
    with pytest.raises(cb.InputError, match=r"empty.*miss by 5.0e-10"):
        cb.Step([0, 0], cb.Shannon(), cb.Polytope([[1, 1]], [1], -np.eye(2), [-0.5, -0.500000001]))


EDGES = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (5, 3)]  # nothing reaches node 5
FLOW = [[(tail == node) - (head == node) for tail, head in EDGES] for node in range(6)]
SUPPLY = [1, 0, 0, 0, -1, 0]


@pytest.mark.parametrize("spread", [1, 40])
def test_entropy_on_a_flow_polytope(spread):
    losses = spread * np.array([0.3, 0.9, 0.2, 0.8, 0.1, 0.7, 0.4, 0.0])
    solution = cb.solve(cb.Step(losses, cb.Shannon(), cb.Polytope(FLOW, SUPPLY)))
    rows = [row[:7] for row in FLOW[:4]]
    truth = newton_minimiser(
        lambda p: sum(x * (c + mp.log(x)) for x, c in zip(p, losses[:7], strict=True)),
        rows,
        SUPPLY[:4],
        solution.p[:7],
    )
    assert solution.p.tolist() == [*truth, 0.0]


def test_a_flow_that_underflows_keeps_its_logarithms():
    solution = cb.solve(cb.Step([0, 4000, 4000, 0, 0, 0, 0, 0], cb.Shannon(), cb.Polytope(FLOW, SUPPLY)))
    assert solution.p.tolist() == [1, 0, 0, 1, 0, 0, 1, 0]
    # With the path 0-1-3-4 at 1, each small flow is e^(−1 − loss + potential difference), and they balance at node 2.
    potentials = {0: 0, 1: 1, 3: 2, 4: 3}
    into = np.logaddexp(-4001 - potentials[0], -4001 - potentials[1])
    out = np.logaddexp(-1 + potentials[3], -1 + potentials[4])
    assert solution.log_p[1] == pytest.approx(-4001 + (out - into) / 2, rel=1e-13)


def test_entropy_over_the_occupancy_measures_of_an_mdp():
    rng = np.random.default_rng(0)
    moves = rng.dirichlet(np.ones(2), size=(2, 2, 2))  # layer, state, action → next state
    cells = [(0, 0, a) for a in range(2)] + list(itertools.product([1, 2], range(2), range(2)))
    rows = [[float(h == 0) for h, _, _ in cells]]
    for layer, state in itertools.product([1, 2], range(2)):
        rows.append(
            [float((h, s) == (layer, state)) - (moves[h, s, a, state] if h == layer - 1 else 0) for h, s, a in cells]
        )
    losses, totals = 5 * rng.random(len(cells)), [1, 0, 0, 0, 0]
    solution = cb.solve(cb.Step(losses, cb.Shannon(), cb.Polytope(rows, totals)))
    truth = newton_minimiser(
        lambda p: sum(x * (c + mp.log(x)) for x, c in zip(p, losses, strict=True)),
        rows,
        totals,
        solution.conic_p,
    )
    assert solution.p.tolist() == truth
    # That the last layer adds up to 1 is redundant, although as doubles it follows only up to rounding.
    padded = cb.Polytope([*rows, [float(h == 2) for h, _, _ in cells]], [*totals, 1])
    assert (cb.solve(cb.Step(losses, cb.Shannon(), padded)).p.tolist(), padded.implied) == (truth, ([5], []))


@pytest.mark.parametrize("scale", [1e3, 1e9])
def test_entropy_on_a_grid_with_huge_losses_finds_the_shortest_path(scale):
    grid = nx.DiGraph(edge for edge in nx.grid_2d_graph(5, 5).to_directed().edges if edge[0] < edge[1])
    losses = scale * np.random.default_rng(0).permutation(2.0 ** np.linspace(0, 6, grid.number_of_edges()))
    nx.set_edge_attributes(grid, dict(zip(grid.edges, losses, strict=True)), "loss")
    flow, supply = -nx.incidence_matrix(grid, oriented=True), [(v == (0, 0)) - (v == (4, 4)) for v in grid]
    solution = cb.solve(cb.Step(losses, cb.Shannon(), cb.Polytope(flow, supply)))
    path = set(itertools.pairwise(nx.shortest_path(grid, (0, 0), (4, 4), "loss")))
    assert solution.p == pytest.approx([float(edge in path) for edge in grid.edges], abs=1e-9)
    for row in flow.toarray()[np.equal(supply, 0)]:  # even flows far below the doubles are conserved
        assert logsumexp(solution.log_p[row > 0]) == pytest.approx(logsumexp(solution.log_p[row < 0]), 1e-12, 1e-12)


@given(st.integers(0, 10**6))
def test_random_polytopes_agree_with_linear_programming_and_plain_cvxpy(seed):
    rng = np.random.default_rng(seed)
    arms, point = 6, rng.integers(3, size=6) * rng.integers(2, size=6)
    equal, at_most = rng.integers(-1, 3, size=(2, 2, arms)) * rng.integers(2, size=(2, 2, arms))
    equal = np.vstack([equal, equal.sum(axis=0), np.ones(arms)])  # one row is redundant
    rows = {
        "A_eq": equal,
        "b_eq": equal @ point,
        "A_ub": at_most,
        "b_ub": at_most @ point + rng.integers(-1, 2, size=2),
    }
    losses = rng.integers(-3, 4, arms) * rng.choice([1.0, 0.3])
    if linprog(np.zeros(arms), **rows).status == 2:
        with pytest.raises(cb.InputError, match="empty"):
            cb.Step(losses, cb.Shannon(), cb.Polytope(**rows))
        return
    domain = cb.Polytope(**rows)
    assert (domain.bounds(arms)[1] > 0).tolist() == [linprog(-unit, **rows).fun < -1e-9 for unit in np.eye(arms)]
    p = cp.Variable(arms, nonneg=True)
    for term, expression in [(cb.Euclidean(), cp.sum_squares(p) / 2), (cb.Shannon(), -cp.sum(cp.entr(p)))]:
        constraints = [equal @ p == rows["b_eq"], at_most @ p <= rows["b_ub"]]
        cp.Problem(cp.Minimize(losses @ p + expression), constraints).solve(cp.CLARABEL)
        assert cb.solve(cb.Step(losses, term, domain)).p == pytest.approx(p.value, abs=2e-3)


def test_a_polytope_goes_through_a_record():
    step = cb.Step([1, 0], cb.Euclidean(), cb.Polytope(A_ub=[[-1, -1]], b_ub=[-3]))  # an unbounded domain
    assert cb.solve(cb.Step.from_record(json.loads(json.dumps(step.to_record())))).p.tolist() == [1, 2]


def test_logarithms_of_underflowed_arms_under_a_term_that_is_nearly_entropy():
    """ℓ₁ adds a constant here. Arms 1 and 4 are equal, and their slopes w·p^(q − 1)/(q − 1) follow from the others'."""
    rows = [[1, 1, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1], [1, 0, 1, 0, 1, 0]]
    q, loss = 0.999, 9e5
    step = cb.Step([0, 0, 3.5e6, 0, loss, 0], cb.Tsallis(q) + cb.L1(), cb.Polytope(rows, [5, 3, 4, 5]))
    power = (5 ** (q - 1) + 4 ** (q - 1) - loss * (q - 1)) / 2
    assert cb.solve(step).log_p[[1, 4]] == pytest.approx(np.log(power) / (q - 1), rel=1e-12)


@pytest.mark.parametrize("engine", ["oracle", "fast"])
def test_a_masked_arm_has_no_floor(engine):
    assert cb.solve(cb.Step([0, 0, np.inf], cb.Shannon(), cb.Simplex(lower=0.4)), engine).p.tolist() == [0.5, 0.5, 0]
    filled = cb.Simplex(lower=[0.25, 0.25, 0.5])
    assert cb.solve(cb.Step([0, 0, np.inf], cb.Shannon(), filled), engine).p.tolist() == [0.5, 0.5, 0]
    with pytest.raises(cb.InputError, match="empty"):
        cb.Step([0, 0, 0], cb.Shannon(), cb.Simplex(lower=0.4))


def test_a_certificate_with_a_masked_arm_is_strict_json():
    step = cb.Step([0, 1, np.inf], cb.Shannon(), cb.Simplex(lower=0.4), log_previous=[-1, -1, -np.inf])
    line = json.dumps(cb.certificate(step), allow_nan=False)
    assert rejection(line) is None
    assert cb.solve(cb.Step.from_record(json.loads(line))).p.tolist() == [0.6, 0.4, 0]
