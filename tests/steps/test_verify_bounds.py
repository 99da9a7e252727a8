"""The verifier's bounds, one at a time, against mpmath and exact fractions.

A forgery cannot reach most of them, since a bound that is wrong by one rounding is hidden by the others.
"""

import decimal
import itertools
import operator
from decimal import Decimal
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvxbandits import verify

NUMBERS = st.fractions(-9, 9, max_denominator=997)


@pytest.fixture(autouse=True)
def _few_digits():
    with decimal.localcontext(prec=6), mp.workdps(40):
        yield


def real(value):
    return mp.mpf(str(value))


def between(low, high):
    return verify.Interval(Decimal(low), Decimal(high))


def holds(interval, truth):
    return real(interval.low) <= truth <= real(interval.high)


def ends(interval):
    return real(interval.low), real(interval.high)


@given(NUMBERS)
def test_an_interval_holds_its_fraction(value):
    assert holds(verify.interval(value), real(value))


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_an_operation_holds_its_result_at_every_corner(operation):
    for a, b in itertools.product([(1, 3), (-7, -2), (-3, 7), (-7, 3)], [(3, 7), (-9, -7)]):
        a, b = between(*a), between(*b)
        assert all(holds(operation(a, b), operation(x, y)) for x in ends(a) for y in ends(b))


@pytest.mark.parametrize("divisor", [(-1, 1), (0, 1), (-1, 0)])
def test_a_divisor_may_not_hold_zero(divisor):
    with pytest.raises(ValueError, match="may be 0"):
        verify.interval(1) / between(*divisor)


@pytest.mark.parametrize(
    "span",
    [("0.3", "0.7"), (2, 7), ("0.9995", "1.0005"), ("0.99901", "0.99902"), ("0.9991", "0.9992"), ("1.0008", "1.0009")],
)
def test_a_function_holds_its_values_at_both_ends(span):
    z = between(*span)
    for x in ends(z):
        assert holds(z.ln(), mp.log(x))
        assert holds(z.exp(), mp.exp(x))
        assert holds(z.sqrt(), mp.sqrt(x))
        for exponent in map(Fraction, ["0", "1", "3", "-1", "-2", "1/2", "-3/2", "1/3", "-7/10", "20"]):
            assert holds(z**exponent, x ** real(exponent))


def test_zero_has_no_negative_power_and_a_negative_number_has_none_at_all():
    assert verify.interval(0) ** Fraction(1, 3)
    for base, exponent in [(0, -1), (0, 0), (-1, 2), (-0.5, 0.5)]:
        with pytest.raises(ValueError, match="there is none"):
            verify.interval(base) ** Fraction(exponent)


def entropies(z):
    s = sum(z)
    return -mp.sqrt(s) * (3 - sum(x / s * mp.log(x / s) for x in z))


MATRIX = [[2, 1, 1], [1, 3, -1], [1, -1, 4]]
TERMS = {
    "shannon": ({}, lambda z: sum(x * mp.log(x) for x in z)),
    "log_barrier": ({}, lambda z: -sum(map(mp.log, z))),
    "euclidean": ({}, lambda z: sum(x * x for x in z) / 2),
    "l1": ({}, lambda z: sum(map(abs, z))),
    "complement_shannon": ({}, lambda z: sum((1 - x) * mp.log(1 - x) for x in z)),
    **{f"tsallis {q}": ({"q": q}, lambda z, q=q: sum(x**q for x in z) / (q * (q - 1))) for q in (0.25, 1.5, 2, 2.5)},
    "quadratic": ({"matrix": MATRIX}, lambda z: np.dot(z, np.dot(MATRIX, z)) / 2),
    "quadratic shifted": ({"matrix": MATRIX}, lambda z: np.dot(z, np.dot(MATRIX, z)) / 2),
    "clique_barrier": ({"cliques": [[0, 2], [1]]}, lambda z: -mp.log(z[0] + z[2]) - mp.log(z[1])),
    "tsallis_shannon": ({"cliques": [[0, 2], [1]], "alpha": 3}, lambda z: entropies(z[::2]) + entropies(z[1:2])),
}
LOW, HIGH = ([Fraction(k, 16) for k in corner] for corner in ([2, 4, 1], [3, 12, 6]))


def claim_of(name):
    term = {"name": name.split()[0], "weight": 0.5, **TERMS[name][0]}
    step = {"losses": [0] * 3, "regularizer": [term], "domain": {"name": "box"}}
    return verify.Claim(verify.read_step(step, iter([Fraction(1, 2)] * ("shifted" in name))), LOW)


def derivative(name, z, *arms):
    return mp.diff(lambda *z: TERMS[name][1](z) / 2, list(map(real, z)), [arms.count(j) for j in range(3)])


@pytest.mark.parametrize("name", TERMS)
def test_slopes_hold_the_derivatives_of_the_term(name):
    for j, slope in claim_of(name).slopes(HIGH, [0, 1, 2]).items():
        assert holds(slope, derivative(name, HIGH, j))
        assert slope.high - slope.low < 0.01


@pytest.mark.parametrize("name", TERMS)
def test_curvature_is_below_the_hessian_at_both_corners(name):
    m, directions = claim_of(name).curvature(LOW, HIGH)
    floor = np.diag([float(m[j].low) for j in range(3)])
    for v, c in directions:
        along = np.array([float(v.get(j, 0)) for j in range(3)])
        floor += float(c.low) * np.outer(along, along)
    corners = []
    for z in (LOW, HIGH):
        hessian = np.array([[float(derivative(name, z, j, k)) for k in range(3)] for j in range(3)])
        assert np.linalg.eigvalsh(hessian - floor).min() >= -1e-12
        corners.append(np.diag(hessian))
    if name != "tsallis_shannon" and "shifted" not in name:  # the others lose nothing along an arm
        assert np.diag(floor) == pytest.approx(np.min(corners, axis=0), rel=1e-3, abs=1e-9)


def test_the_curvature_of_tsallis_shannon_is_that_of_the_manual():
    m, _ = claim_of("tsallis_shannon").curvature(LOW, HIGH)
    mu = (3 - mp.log(2) ** 2 / 4 - mp.mpf("0.8")) / (4 + 3 + mp.log(2))
    assert holds(m[0], mu / 2 / (mp.sqrt(real(HIGH[0] + HIGH[2])) * real(HIGH[0])))


@pytest.mark.parametrize("m", [-1, 0, Fraction(1, 8), 8])
def test_a_move_gains_and_reaches_no_more_than_its_bounds(m):
    for slope, room, gap in itertools.product([Fraction(-4, 3), 0, Fraction(1, 3), 7], [0, Fraction(2, 3), 90], [1, 5]):
        check_move(slope, m, Fraction(room), gap)


def check_move(slope, m, room, gap):
    """The slope is the least of a wide interval, and the gap is the largest of one."""
    slopes = between(verify.interval(slope).low, 10)
    move, m = verify.Move(slopes, Decimal(float(m)), room, False), max(m, 0)
    slope = Fraction(slopes.low) if slope else 0
    best = min(max(-2 * slope / m, 0), room) if m else room
    assert move.gain() >= max(-slope * best - m * best**2 / 4, 0)
    limit = real(move.limit(between(0, verify.interval(gap).high)))
    assert limit >= real(room) or max(real(slope) * limit, real(m) * limit**2 / 4) >= real(gap)


def test_a_limit_is_inside_only_if_it_is_short_of_the_face():
    move = verify.Move(verify.interval(0), Decimal(0), Fraction(2, 3), False)
    assert [move.stays_inside(Decimal(limit)) for limit in ("0.6666", "0.6666667")] == [True, False]


@pytest.mark.parametrize("d", [(5, -7, 3, 2), (-5, -7, -3, 2), (1, 1, -9, -4)])
def test_elimination_limits_a_point_that_meets_each_limit_with_equality(d):
    rng = np.random.default_rng(0)
    for count in [1, 2, 3, 3, 3] * 8:
        rows = rng.choice([-9, -2, 0, 0, 0, 1, 30], (count, 4))
        vectors = [{j: Fraction(int(a), 7) for j, a in enumerate(row) if a} for row in rows]
        limits = [(v, between(0, verify.interval(abs(verify.dot(v, d))).high)) for v in vectors]
        found = verify.eliminate(limits, {3: Decimal(abs(d[3]))}, {0, 1, 2})
        assert all(limit >= abs(d[j]) for j, limit in found.items())
        assert (len(found) == 3) == (np.linalg.matrix_rank(rows[:, :3]) == 3)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_limits_that_the_gap_hands_to_elimination(side, monkeypatch):
    """Arm 0 has a slope of ±1 towards a bound at the distance t. All other slopes are 0, and a row has the slack s."""
    t, s, handed = Fraction(1, 2**80), Fraction(1, 2**81), []
    monkeypatch.setattr(verify, "eliminate", lambda *arguments: handed.extend(arguments) or {})
    rows = [verify.Row("", {1: Fraction(1)}, Fraction(1), True), verify.Row("", {2: Fraction(1)}, 1 + s, False)]
    curvature = verify.Claim.curvature

    def widened(claim, low, high):
        assert (low, high) == (claim.low, claim.high)
        m, [(v, c)] = curvature(claim, low, high)
        return m, [(v, between(c.low, 99))]

    monkeypatch.setattr(verify.Claim, "curvature", widened)
    ends = sorted([Fraction(1), Fraction(1 + side)])
    domain = verify.Domain("polytope", [ends[0], 0, 0], [ends[1], 2, 2], rows, Fraction(1))
    barrier = verify.OnCliques("clique_barrier", [[1, 2]], Fraction(32), Fraction(0))  # its curvature is 8
    step = verify.Step(
        {0: Fraction(side), 1: Fraction(16), 2: Fraction(16) - Fraction(1, 4)}, domain, [barrier], [], {}, False
    )
    with decimal.localcontext(prec=60), pytest.raises(ValueError, match="not shown"):
        verify.by_gap(verify.Claim(step, [Fraction(1)] * 3), [str(1 + side * t), "1", "1"], ["0", "1/4"])
    (direction, equality, inequality), known, flat = handed
    gap = t + s / 4
    assert (flat, list(known)) == ({1, 2}, [0])
    found = [known[0], direction[1].high, equality[1].high, inequality[1].high]
    assert list(map(float, found)) == pytest.approx([gap, (2 * gap / 8) ** 0.5, 0, 4 * gap + s], rel=1e-9, abs=0)


@pytest.mark.parametrize("limit", [0.8e-16, 1e-17])
@pytest.mark.parametrize("p", [-1, 1])
def test_a_limit_must_be_inside_on_both_sides(p, limit, monkeypatch):
    """The faces are 0.56e-16 and 1.1e-16 away."""
    monkeypatch.setattr(verify, "eliminate", lambda *_: {0: Decimal(limit)})
    witness = {"argument": "gap", "digits": 50, "point": [str(p)], "multipliers": []}
    flat = {"losses": [0], "regularizer": [], "domain": {"name": "box", "lower": -2, "upper": 2}, "p": [p]}
    assert (verify.rejection(flat | {"certificate": witness}) is None) == (limit < 0.5e-16)


def test_the_slack_of_a_ball_is_half_the_difference_of_squares(monkeypatch):
    gaps = []
    monkeypatch.setattr(verify.Move, "limit", lambda move, gap: gaps.append(gap) or Decimal(0))
    witness = {"argument": "gap", "digits": 50, "point": ["1"], "multipliers": ["5"]}
    verify.verify(
        {"losses": [-5], "regularizer": [], "domain": {"name": "ball", "radius": 3}, "p": [1], "certificate": witness}
    )
    assert holds(gaps[0], 5 * (9 - 1) / 2)


@pytest.mark.parametrize(
    ("domain", "lower", "upper"),
    [
        ({"name": "ball", "radius": 2}, [-2, -2], [2, 2]),
        ({"name": "simplex", "lower": [0.25, 0], "upper": [0.5, 3], "total": 2}, [0.25, 0], [0.5, 2]),
        ({"name": "simplex", "lower": [0, -0.5], "upper": 3}, [0, -0.5], [3, 3]),
        ({"name": "polytope", "A_ub": [[0.25, 4], [1, -0.5]], "b_ub": [2, 1]}, [0, 0], [8, 0.5]),
    ],
)
def test_the_hull_of_a_domain(domain, lower, upper):
    assert verify.read_domain(domain, 2, {0: 0, 1: 0}).hull() == (lower, upper)


@pytest.mark.parametrize("meant", ["123456789012/1000000000000000", "-2/7", "654321/987653", "1/999999"])
def test_a_short_number_is_read_as_it_was_typed(meant):
    assert verify.as_meant(float(Fraction(meant))) == Fraction(meant)


@pytest.mark.parametrize(
    "value", [0.1 + 0.2, 5 / 1_234_567, 1_234_567 / 987_653, -1_234_567 / 987_653, 0.1234567890123]
)
def test_a_long_number_is_read_as_its_double(value):
    assert verify.as_meant(value) == value


@pytest.mark.parametrize("offset", [-31, -30, -20, 20, 30, 31])
def test_a_logarithm_next_to_1(offset):
    with decimal.localcontext(prec=5):
        z = between(*[1 + Decimal(offset) / 10_000] * 2)
        assert all(holds(z.ln(), mp.log(x)) for x in ends(z))
