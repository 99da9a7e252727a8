"""Each guard of the verifier has a false certificate that only it rejects."""

import json
import math
from fractions import Fraction

import pytest
from conftest import CASES, read_lines

from cvxbandits.verify import rejection

EUCLIDEAN, SHANNON, L1_TERM = {"name": "euclidean"}, {"name": "shannon"}, {"name": "l1"}
OPEN, BALL = {"name": "box", "lower": None, "upper": None}, {"name": "ball"}
HALVES = {"p": [0.5, 0.5], "losses": [0, 0], "regularizer": [EUCLIDEAN]}
BRACKET = {"argument": "bracket", "digits": 50, "over": ["1/2"] * 2, "under": ["1/2"] * 2}
SUM = {"name": "polytope", "A_eq": [[1, 1]], "b_eq": [1]}


def gap(point=("1/2", "1/2"), multipliers=("-1/2",), **more):
    return {"argument": "gap", "digits": 50, "point": list(point), "multipliers": list(multipliers), **more}


def at_most(row, total):
    return SUM | {"A_ub": [row], "b_ub": [total]}


def test_certificates_written_by_hand():
    for certificate in (BRACKET, gap()):
        assert rejection(HALVES | {"certificate": certificate}) is None
    assert rejection(HALVES | {"domain": at_most([1, 0], 0.75), "certificate": gap(multipliers=["-1/2", "0"])}) is None


QUARTERS = {"p": [0.25, 0.75]}
FORGERIES = {
    "other losses, by bracket": ({"losses": [0, 1e-15]}, BRACKET, "not shown"),
    "other losses, by gap": ({"losses": [0, 1e-15]}, gap(), "not shown"),
    "a previous point": ({"previous": [0.5, 0.5000001]}, BRACKET, "not shown"),
    "both previous points": ({"previous": [0.5, 0.5], "log_previous": [0, 0]}, BRACKET, "both"),
    "another total, by bracket": ({"domain": {"name": "simplex", "total": 2}}, BRACKET, "wrong side"),
    "another total, by gap": ({"domain": {"name": "simplex", "total": 2}}, gap(), "breaks row 0"),
    "a floor": ({"domain": {"name": "simplex", "lower": [0.6, 0]}}, gap(), "breaks a bound"),
    "crossed bounds": ({"domain": {"name": "simplex", "lower": 0.5, "upper": 0.4}}, gap(), "empty"),
    "a box": ({"domain": {"name": "box"}}, BRACKET, "not shown"),
    "a witness elsewhere": ({"domain": {"name": "box", "lower": 0.5, "upper": 0.5}, **QUARTERS}, BRACKET, "round to"),
    "a bracket on a polytope": ({"domain": at_most([1, 0], 0.75)}, BRACKET, "not separable"),
    "a bracket on cliques": (
        {"regularizer": [EUCLIDEAN, {"name": "clique_barrier", "cliques": [[0, 1]]}]},
        BRACKET,
        "not separable",
    ),
    "a broken inequality": ({"domain": at_most([1, 0], 0.5 - 2**-52)}, gap(multipliers=["-1/2", "0"]), "breaks row 1"),
    "a multiplier of the wrong sign": (
        {"domain": at_most([-1, 0], -0.25), **QUARTERS},
        gap(["1/4", "3/4"], ["-3/4", "-1/2"]),
        "breaks row 1",
    ),
    "a multiplier on a slack row": (
        {"domain": at_most([1, 0], 0.75), **QUARTERS},
        gap(["1/4", "3/4"], ["-3/4", "1/2"]),
        "not shown",
    ),
    "a variable held without cause": (
        {"domain": {"name": "polytope", "A_ub": [[1, 1]], "b_ub": [1]}, "losses": [-1, -1], "p": [0, 0]},
        gap(["0", "0"], ["0"], zeros=[{"0": "1"}]),
        "not hold",
    ),
    "a row of both signs": (
        {"domain": {"name": "polytope", "A_eq": [[1, -1]], "b_eq": [0]}, "losses": [-1, -1], "p": [0, 0]},
        gap(["0", "0"], ["-1"], zeros=[{"0": "1"}]),
        "not hold",
    ),
    "a slack held behind large terms": (
        {"domain": at_most([1, 0], 0.75) | {"A_eq": [[1, 1]] * 2, "b_eq": [1, 1]}, "p": [0.75, 0.25]},
        gap(["3/4", "1/4"], ["-1/4", "0", "-1/2"], zeros=[{"0": str(10**15), "1": str(-(10**15)), "2": "1"}]),
        "not hold",
    ),
    "zeros where p may be negative": (
        {"domain": {"name": "simplex", "lower": -1, "total": 0}, "losses": [0, 1], "p": [0, 0]},
        gap(["0", "0"], ["0"], zeros=[{"0": "1"}]),
        "not shown",
    ),
    "a bound of null": ({"domain": {"name": "simplex", "lower": None}}, BRACKET, "finite number"),
    "a flat minimiser": (
        {"regularizer": [{"name": "clique_barrier", "cliques": [[0, 1]]}]},
        gap(multipliers=["1"]),
        "not shown",
    ),
    "a negative weight": ({"regularizer": [EUCLIDEAN, SHANNON | {"weight": -1e-3}]}, BRACKET, "not convex"),
    "an exponent out of range": ({"regularizer": [{"name": "tsallis", "q": -1}]}, BRACKET, "not convex"),
    "entropy below 0": ({"regularizer": [SHANNON], "domain": {"name": "simplex", "lower": -1}}, BRACKET, "needs p ≥ 0"),
    "a small alpha": (
        {"regularizer": [{"name": "tsallis_shannon", "cliques": [[0, 1]], "alpha": 0.5}]},
        gap(),
        "alpha",
    ),
    "overlapping cliques": (
        {"regularizer": [{"name": "clique_barrier", "cliques": [[0, 1], [1]]}]},
        gap(),
        "partition",
    ),
    "an unknown key": ({"added": [SHANNON]}, BRACKET, "unknown"),
    "a key in two cases": ({"Losses": [0, 0]}, BRACKET, "twice"),
    "a short answer": ({"p": [0.5]}, BRACKET, "expected 2"),
    "a loss that is no number": ({"losses": [False, False]}, BRACKET, "finite number"),
    "a witness that is no fraction": ({}, gap(["1e999999999", "1/2"]), "expected a fraction"),
    "too many digits": ({}, BRACKET | {"digits": 5001}, "digits"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_is_rejected_for_its_own_reason(name):
    changes, certificate, reason = FORGERIES[name]
    assert reason in rejection(HALVES | changes | {"certificate": certificate})


def test_a_key_that_stands_twice_is_rejected():
    assert "twice" in rejection('{"losses": [0, 1], ' + json.dumps(HALVES | {"certificate": BRACKET})[1:])


def record(losses, p, terms, domain, argument="gap", multipliers=(), shifts=(), digits=800, **more):
    """A record whose witness is its own answer."""
    point = [f"{a}/{b}" for a, b in (float(x).as_integer_ratio() for x in p)]
    witness = {"point": point, "multipliers": multipliers} if argument == "gap" else {"over": point, "under": point}
    certificate = {"argument": argument, "digits": digits, "shifts": shifts, **witness}
    return {"losses": losses, "p": p, "regularizer": terms, "domain": domain, "certificate": certificate, **more}


def form(*rows):
    return {"name": "quadratic", "matrix": list(rows)}


BARRIER = {"name": "clique_barrier", "cliques": [[0, 1]]}
ENTROPIES = {"name": "tsallis_shannon", "cliques": [[0, 1]], "alpha": 2}
FIXED = {"name": "box", "lower": 0.5, "upper": 0.5}
POINT_0 = {"name": "box", "upper": 0}
CONCAVE = {"losses": [-0.875], "p": [1], "terms": [SHANNON, form([-0.125])], "shifts": ["-1/7"], "digits": 50}
TRUE = [
    record([0.5], [0], [EUCLIDEAN, L1_TERM], OPEN),
    record([0.5], [0], [EUCLIDEAN, L1_TERM], OPEN, "bracket"),
    record([-2], [1], [EUCLIDEAN], BALL, multipliers=["1"]),
    record([-0.5], [0.5], [EUCLIDEAN], BALL, "bracket"),
    record([-3, -3], [1, 1], [form([2, 1], [1, 2])], OPEN),
    record([-3, -3], [1, 1], [form([2, 0], [2, 2])], OPEN, shifts=["1/2"]),
    record([math.inf, -1], [0, 1], [EUCLIDEAN], {"name": "box", "lower": 0.5, "upper": 2}),
    record([0], [1], [EUCLIDEAN], OPEN, previous=[2], fixed=[EUCLIDEAN]),
    record(**CONCAVE, domain={"name": "box", "upper": 2}),
    record([-1], [1], [EUCLIDEAN], OPEN, digits=50.0),
    record([0, -0.5], [1, 1], [BARRIER, EUCLIDEAN], {"name": "box", "lower": [1, 0], "upper": [1, 2]}),
    record([0, 0], [0.5, 0.5 + 2**-51], [EUCLIDEAN], {"name": "simplex", "lower": [0.5, 0.5 + 2**-51]}),
    record([0, 0], [0.5, 0], [BARRIER, ENTROPIES], FIXED | {"lower": [0.5, 0], "upper": [0.5, 0]}),
    record([0, 0], [0, 0], [ENTROPIES | {"alpha": 1}], POINT_0),
    record([1, 1], [-1, -1], [EUCLIDEAN, BARRIER | {"weight": 0}], OPEN),
    record([math.inf, 0], [0, 1], [EUCLIDEAN, BARRIER | {"cliques": [[0], [1]]}], OPEN),
]
FORGED = {
    "a kink that is too weak": (record([1.5], [0], [EUCLIDEAN, L1_TERM], OPEN), "not shown"),
    "a kink that is too weak the other way": (record([-1.5], [0], [EUCLIDEAN, L1_TERM], OPEN), "not shown"),
    "a kink away from 0": (record([-2], [1.5], [EUCLIDEAN, L1_TERM], OPEN), "not shown"),
    "a kink away from 0 in a bracket": (
        record([0, 1], [0.5, 0.5], [EUCLIDEAN, L1_TERM | {"weight": 5}], {"name": "simplex"}, "bracket"),
        "not shown",
    ),
    "a flat piece": (record([-1], [0], [L1_TERM], OPEN), "not shown"),
    "curvature from l1": (record([-1], [1], [L1_TERM], OPEN), "not shown"),
    "a divergence of l1 at 0": (record([0], [0], [EUCLIDEAN, L1_TERM], OPEN, previous=[0]), "no slope"),
    "a fixed term in the divergence": (
        record([0], [2], [EUCLIDEAN], OPEN, previous=[2], fixed=[EUCLIDEAN]),
        "not shown",
    ),
    "a point outside the ball": (record([-2], [2], [EUCLIDEAN], BALL, multipliers=["0"]), "breaks the ball"),
    "a bracket outside the ball": (record([-2], [2], [EUCLIDEAN], BALL, "bracket"), "not inside the ball"),
    "a negative multiplier": (record([-0.5], [1], [EUCLIDEAN], BALL, multipliers=["-1/2"]), "breaks the ball"),
    "a multiplier inside the ball": (record([-2], [0.5], [EUCLIDEAN], BALL, multipliers=["3"]), "not shown"),
    "a negative radius": (record([-2], [1], [EUCLIDEAN], BALL | {"radius": -1}, multipliers=["1"]), "radius"),
    "a saddle": (record([0, 0], [0, 0], [form([1, 2], [2, 1])], OPEN), "semidefinite"),
    "a saddle with a zero pivot": (record([0, 0], [0, 0], [form([0, 2], [2, 1]), EUCLIDEAN], OPEN), "semidefinite"),
    "a saddle in one triangle": (record([0, 0], [0, 0], [form([1, 0], [4, 1])], OPEN), "semidefinite"),
    "a negative weight on a matrix": (record([0], [0], [form([1]) | {"weight": -1}], OPEN), "semidefinite"),
    "a shift that is too large": (record([0, 0], [0, 0], [form([1, 1], [1, 1])], OPEN, shifts=["1/2"]), "semidefinite"),
    "a singular matrix": (record([0, 0], [0, 0], [form([1, 1], [1, 1])], OPEN), "not shown"),
    "a minimiser that is only local": (record(**CONCAVE, domain={"name": "box", "upper": 100}), "not convex"),
    "a number for a matrix": (record([-1], [1], [{"name": "quadratic", "matrix": 1}], OPEN), "malformed"),
    "a bracket with a matrix": (record([-1], [1], [form([1])], OPEN, "bracket"), "not separable"),
    "a masked arm with mass": (record([math.inf, 0], [0.5, 0.5], [EUCLIDEAN], {"name": "simplex"}), "breaks a bound"),
    "every arm masked": (record([math.inf], [0], [EUCLIDEAN], OPEN), "masked"),
    "a loss of minus infinity": (record([-math.inf, 0], [0, 0], [EUCLIDEAN], OPEN), "finite number"),
    "sparsemax below 0": (record([1], [-1], [{"name": "tsallis", "q": 2}], OPEN), "breaks a bound"),
    "a negative previous point": (
        record([0], [0], [{"name": "tsallis", "q": 2}], {"name": "box"}, previous=[-1]),
        "where there is none",
    ),
    "an exponent of 1": (record([-1], [1], [{"name": "tsallis", "q": 1}], OPEN), "not convex"),
    "complement entropy above 1": (
        record([0], [2], [{"name": "complement_shannon"}], {"name": "box", "lower": 2, "upper": 2}),
        "breaks a bound",
    ),
    "one negative weight": (record([0, 0], [0, 0], [EUCLIDEAN | {"weight": [1, -1]}], POINT_0), "not convex"),
    "an exponent of 0": (record([-1], [1], [{"name": "tsallis", "q": 0}], OPEN), "not convex"),
    "a negative exponent": (record([0], [1], [{"name": "tsallis", "q": -0.5}], OPEN), "not convex"),
    "a log-barrier at 0": (record([0], [0], [{"name": "log_barrier"}], POINT_0), "infinite"),
    "a clique barrier at 0": (record([0, 0], [0, 0], [BARRIER], POINT_0), "infinite"),
    "a concave clique barrier": (record([0, 0], [0.5, 0.5], [BARRIER | {"weight": -0.5}], FIXED), "not convex"),
    "a clique below 0": (record([2, -1], [-1, 2], [BARRIER, EUCLIDEAN], OPEN), "breaks a bound"),
    "an arm in no clique": (record([0, 0], [0.5, 0.5], [BARRIER | {"cliques": [[0]]}], FIXED), "partition"),
    "an alpha below 1": (record([0, 0], [0.5, 0.5], [ENTROPIES | {"alpha": 0.99}], FIXED), "alpha"),
    "an alpha below −4": (record([0, 0], [0.5, 0.5], [ENTROPIES | {"alpha": -9}], FIXED), "alpha"),
    "an alpha too small for its clique": (  # it must exceed 0.8 + ¼ ln² 3 = 1.1017372
        record([0] * 3, [0.5] * 3, [ENTROPIES | {"cliques": [[0, 1, 2]], "alpha": 1.101737}], FIXED, digits=5),
        "alpha",
    ),
    "a pivot of 0": (record([0, 0], [0.5, 0.5], [form([0, 1], [1, 5])], FIXED), "semidefinite"),
    "concavity that rounding hides": (
        record([0], [0.5], [EUCLIDEAN, form([-1])], {"name": "box"}, shifts=["-1000001/1000000"], digits=3),
        "not convex",
    ),
    "a long answer": (record([-1], [1], [EUCLIDEAN], OPEN) | {"p": [1, 1]}, "expected 1"),
    "one pair of crossed bounds": (record([0, 0], [1, 1], [EUCLIDEAN], FIXED | {"lower": [0, 1]}), "empty"),
    "a radius of 0": (record([0], [0], [EUCLIDEAN], BALL | {"radius": 0}, multipliers=["0"]), "radius"),
    "a box without its cap of 1": (record([-2], [2], [EUCLIDEAN], {"name": "box"}), "breaks a bound"),
    "a later format": (record([-1], [1], [EUCLIDEAN], OPEN, format=2), "format"),
    "an earlier format": (record([-1], [1], [EUCLIDEAN], OPEN, format=0), "format"),
    "no slope where an arm was on its floor": (record([0], [1], [SHANNON], OPEN, previous=[0]), "there is none"),
    "no slope where an arm was on its cap": (
        record([0], [0.5], [{"name": "complement_shannon"}], {"name": "box"}, previous=[1], digits=50),
        "there is none",
    ),
    "a point just outside the ball": (record([-1.25], [1.25], [EUCLIDEAN], BALL, multipliers=["0"]), "breaks the ball"),
    "a point outside a small ball": (
        record([-0.625], [0.625], [EUCLIDEAN], BALL | {"radius": 0.5}, multipliers=["0"]),
        "breaks the ball",
    ),
    "a point outside a large ball": (
        record([-2.5], [2.5], [EUCLIDEAN], BALL | {"radius": 2}, multipliers=["0"]),
        "breaks the ball",
    ),
    "a box that reaches above the ball": (
        record([-0.5], [0.5], [EUCLIDEAN], BALL | {"radius": 0.5}, "bracket"),
        "not inside the ball",
    ),
    "a box that reaches below the ball": (
        record([0.5], [-0.5], [EUCLIDEAN], BALL | {"radius": 0.5}, "bracket"),
        "not inside the ball",
    ),
    "floors far below the total": (
        record([0, 0], [0.25, 0.25], [EUCLIDEAN], {"name": "simplex", "lower": 0.25}, multipliers=["0"]),
        "breaks row 0",
    ),
    **{
        f"{side} bounds of {bounds} as the only point": (
            record([0, 0], bounds, [EUCLIDEAN], {"name": "simplex", side: bounds}, multipliers=["0"]),
            "breaks row 0",
        )
        for side, roundings in [("lower", 5), ("lower", -1), ("upper", -5), ("upper", 1)]
        for bounds in [[0.5, 0.5 + roundings * 2**-53]]
    },
    "caps of a term below the total": (
        record([0], [1], [{"name": "complement_shannon"}], {"name": "simplex", "total": 2}, multipliers=["0"]),
        "breaks row 0",
    ),
    "caps of a term that add up to an inequality's total": (
        record(
            [0],
            [1],
            [{"name": "complement_shannon"}],
            {"name": "polytope", "A_ub": [[1]], "b_ub": [1]},
            multipliers=["0"],
        ),
        "there is none",
    ),
    "a kink on another arm": (record([0, 0.5], [0, 0], [EUCLIDEAN, L1_TERM | {"weight": [1, 0]}], OPEN), "not shown"),
    "the wrong sign for a previous point that underflows": (
        record([1], [-1], [L1_TERM], OPEN, log_previous=[-1e200], fixed=[EUCLIDEAN]),
        "not shown",
    ),
    "a fixed arm left out of a matrix": (
        record([0, 0], [1, 0], [form([2, 1], [1, 2])], {"name": "box", "lower": [1, -1]}),
        "not shown",
    ),
    "a large arm that leaves its floor unseen": (  # it takes 2⁻⁵⁶ from the small one
        record(
            [2**-55 - 2**-10, -4],
            [2**-10, 4],
            [EUCLIDEAN],
            {"name": "simplex", "lower": [0, 4], "total": 4 + 2**-10},
            "bracket",
        ),
        "not shown",
    ),
    "digits in quotes": (record([-1], [1], [EUCLIDEAN], OPEN, digits="50"), "without quotes, got '50'"),
}


@pytest.mark.parametrize("true", TRUE)
def test_a_certificate_written_by_hand_is_verified(true):
    assert rejection(true) is None


@pytest.mark.parametrize("name", FORGED)
def test_a_forged_certificate_is_rejected_for_its_own_reason(name):
    forged, reason = FORGED[name]
    assert reason in rejection(forged)


@pytest.mark.parametrize("forged", read_lines(CASES / "forgeries.jsonl"), ids=lambda forged: forged["id"])
def test_a_stored_forgery_is_rejected(forged):
    assert "malformed" not in rejection(forged)


OUTSIDE = [
    (BARRIER, {"previous": [-0.5, 1.5]}),
    (BARRIER, {"previous": [-5e-324, 1]}),
    (BARRIER, {"previous": [0, 0]}),
    (ENTROPIES, {"previous": [-0.5, 1.5]}),
    (ENTROPIES, {"previous": [0, 0.5]}),
    (SHANNON, {"previous": [0, 0.5]}),
    (SHANNON, {"previous": [-1, 0.5]}),
    ({"name": "log_barrier"}, {"previous": [-1, 0.5]}),
    ({"name": "tsallis", "q": 0.5}, {"previous": [0, 0.5]}),
    ({"name": "tsallis", "q": 3}, {"previous": [-1, 0.5]}),
    ({"name": "complement_shannon"}, {"previous": [1, 0.5]}),
    ({"name": "complement_shannon"}, {"log_previous": [0, -1]}),
    (L1_TERM, {"previous": [0, 0.5]}),
]


@pytest.mark.parametrize(("term", "previous"), OUTSIDE)
def test_a_previous_point_needs_a_slope_even_where_the_domain_decides_the_answer(term, previous):
    assert rejection(record([0, 0], [0.5, 0.5], [term], FIXED, digits=50, previous=[0.25, 0.75])) is None
    reason = rejection(record([0, 0], [0.5, 0.5], [term], FIXED, digits=50, **previous))
    assert any(words in reason for words in ("slope", "needs p ≥ 0", "may be 0"))


def test_a_negative_previous_point_under_the_clique_barrier():
    """The formula for the slope sees only the mass of 1, and would give this answer."""
    forged = record([-1, 1], [0.5, 0.5], [BARRIER, EUCLIDEAN], {"name": "box"}, previous=[-0.5, 1.5])
    assert rejection(forged) == "clique_barrier needs p ≥ 0"


@pytest.mark.parametrize("loss", [math.inf, "Infinity", "inf", "+INF", "-Infinity", "NaN", "1", "infinite", None])
def test_a_masked_arm_has_an_infinite_loss_and_no_bounds(loss):
    floors = {"name": "simplex", "lower": 0.4}
    masked = record(
        [0, 0, loss], [0.5, 0.5, 0], [SHANNON], floors, "bracket", digits=50, log_previous=[0, 0, "-Infinity"]
    )
    assert (rejection(masked) is None) == (loss in (math.inf, "Infinity", "inf", "+INF"))


@pytest.mark.parametrize("p", [1.0, -1.0, 1 - 2**-53, 2**-53 - 1, 0.75, 0.0, 2.0**-1022, 4.0, -4.0])
@pytest.mark.parametrize("side", [-1, 1])
def test_a_witness_rounds_to_p_up_to_halfway_and_no_further(p, side):
    """Below a power of 2 the doubles are twice as close as above it."""
    halfway = (Fraction(p) + Fraction(math.nextafter(p, side * math.inf))) / 2
    for x, rounds in [(halfway, True), (halfway + side * Fraction(1, 2**1300), False)]:
        claim = record([0], [p], [EUCLIDEAN], OPEN) | {"certificate": gap([str(x)], [])}
        assert ("does not round" not in (rejection(claim) or "")) == rounds


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("argument", ["bracket", "gap"])
def test_a_tie_reaches_only_just_beyond_halfway(side, argument):
    """The doubles next to ±3 are 2⁻⁵¹ apart. The loss takes the minimiser halfway to 0's side, and ℓ₁ beyond."""
    halfway = [str(side * (3 - Fraction(1, 2**52)))]
    witness = gap(halfway, []) if argument == "gap" else BRACKET | {"over": halfway, "under": halfway}
    for beyond, is_tie in [(0.49 * 2**-152, True), (1.001 * 2**-152, False)]:
        fixed = [L1_TERM | {"weight": beyond}]
        claim = record([side * 2**-52], [side * 3], [EUCLIDEAN], OPEN, previous=[side * 3], fixed=fixed)
        assert (rejection(claim | {"certificate": witness | {"digits": 200}}) is None) == is_tie


@pytest.mark.parametrize("argument", ["bracket", "gap"])
@pytest.mark.parametrize("loss", [-1e-9, 1e-9])
def test_few_digits_never_hide_a_wrong_answer(argument, loss):
    for digits in range(1, 20):
        for domain, pull in [({"name": "simplex"}, 0), ({"name": "box"}, -0.5)]:
            forged = record([pull, pull + loss], [0.5, 0.5], [EUCLIDEAN], domain, argument, ["-1/2"], digits=digits)
            assert rejection(forged)
