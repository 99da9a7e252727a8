"""The verifier ties the rows of a proof to the rows that were given. The answers are worked out by hand."""

from fractions import Fraction

import pytest

from cvxbandits.verify import rejection, report

ULP = 2.0**-52
SUM, HALVES, QUARTERS = [1, 1, 1], ["1/2", "1/2"], ["1/4", "3/4"]  # a row ends in its total
AGAIN = "not a given row; write the certificate again"


def polytope(equal=(), at_most=()):
    record = {"name": "polytope"}
    for kind, rows in [("eq", equal), ("ub", at_most)]:
        record |= {f"A_{kind}": [row[:-1] for row in rows], f"b_{kind}": [row[-1] for row in rows]}
    return record


def nearest(point, multipliers, domain, given=None, losses=0, **more):
    """The claim that a point minimises ⟨losses, p⟩ + ½‖p‖²."""
    witness = {"point": list(map(str, point)), "multipliers": list(map(str, multipliers)), **more}
    return {
        "losses": losses or [0] * len(point),
        "regularizer": [{"name": "euclidean"}],
        "domain": domain,
        "p": [float(Fraction(x)) for x in point],
        "certificate": {"argument": "gap", "digits": 400, **witness},
    } | ({"domain_as_given": given} if given else {})


def halves(equal=(), at_most=()):
    """(½, ½), with these rows left out."""
    return nearest(HALVES, ["-1/2"], polytope([SUM]), polytope([SUM, *equal], at_most))


def capped(row, given=(1, 1, 1)):
    """The point nearest to (1, 1) under one inequality, which stands in for the given one."""
    a, b, total = map(Fraction, row)
    y = (a + b - total) / (a * a + b * b)
    return nearest([1 - y * a, 1 - y * b], [y], polytope([], [row]), polytope([], [list(given)]), [-1, -1])


def with_a_held_arm(equal=(), at_most=(), added=(0, 0, 1, 0, 0)):
    """(½, ½, 0, 0), where the last two arms would be of use. `domain` has a row that adds up some of them."""
    total, last = [1, 1, 1, 1, 1], [0, 0, 0, 1, 0]
    given = polytope([total, last, *equal], at_most)
    return nearest([*HALVES, 0, 0], ["-1/2", 1, 1], polytope([total, last, list(added)]), given)


NOTES = {
    "nothing left out": (halves(), ""),
    "an equality and an inequality": (halves([[2, 2, 2]], [[1, 0, 0.75]]), ": left out A_eq[1], A_ub[0]"),
    "a copy": (halves([SUM]), ": left out A_eq[1]"),
    "a row that is 62 roundings off": (halves([[1, 1, 1 + 62 * ULP]]), ": left out A_eq[1]"),
    "a row of both signs": (halves([[1, -1, 31 * ULP]]), ": left out A_eq[1]"),
    "a row that underflows": (
        nearest([1, 0], [-1], polytope([[1, 0, 1]]), polytope([[1, 0, 1], [0, 4, 1.5e-323]]), [0, 1]),
        ": left out A_eq[1]",
    ),
    "a loosened inequality": (capped([1 - 4 * ULP, 1, 1 + 4 * ULP]), ": loosened A_ub[0]"),
    "a row of zeros": (halves([[0, 0, 0]]), ": left out A_eq[1]"),
    "a masked column": (
        nearest([*HALVES, 0], ["-1/2"], polytope([[1, 1, 0, 1]]), polytope([[1, 1, 7, 1]]), [0, 0, "Infinity"]),
        "",
    ),
    "opposite inequalities as an equality": (
        nearest(HALVES, ["-1/2"], polytope([SUM]), polytope([], [SUM, [-1, -1, -1]])),
        ": left out A_ub[1]",
    ),
    "an arm that a chain of rows holds": (
        with_a_held_arm(at_most=[[0, 0, 1, -1, 0]], added=[0, 0, 1, 1, 0]),
        ": left out A_ub[0]",
    ),
    "an arm that a negative row holds": (with_a_held_arm([[0, 0, -2, 0, 0]]), ": left out A_eq[2]"),
    "a slack that its row holds": (with_a_held_arm(at_most=[[0, 0, 1, 0, 0]]), ""),
}


@pytest.mark.parametrize("name", NOTES)
def test_the_line_says_which_rows_were_left_out_or_loosened(name, capsys):
    record, note = NOTES[name]
    assert (report([(3, record)]), capsys.readouterr().out) == (0, f"verified line 3{note}\n")


def test_one_rejected_line_fails_the_file(capsys):
    assert report([(1, halves([[1, 1, 2]])), (2, halves())]) == 1
    assert capsys.readouterr().out == "rejected line 1: p misses A_eq[1] by more than its rounding\nverified line 2\n"


def test_a_chain_of_held_arms_may_stand_in_any_order():
    chain = [[0, 1, -1, 0], [0, 0, 1, 0]]
    assert rejection(nearest([0, 0, 0], [0], polytope([[0, 1, 1, 0]]), polytope(chain))) is None


FORGED = {
    "a small row left out": (halves(at_most=[[ULP, 0, ULP / 4]]), "misses A_ub[0]"),
    "a nearly parallel row left out": (halves(at_most=[[-1, -0.99999999998, -0.999999999995]]), "misses A_ub[0]"),
    "an equality 66 roundings short": (halves([[1, 1, 1 + 66 * ULP]]), "misses A_eq[1]"),
    "an equality 66 roundings over": (halves([[1, 1, 1 - 66 * ULP]]), "misses A_eq[1]"),
    "more than underflow": (
        nearest([1, 0], [-1], polytope([[1, 0, 1]]), polytope([[1, 0, 1], [0, 4, 2.5e-323]])),
        "misses A_eq[1]",
    ),
    "underflow in a masked column": (
        nearest([0, 0], [], polytope(), polytope([[1, 1e300, 1e-30]]), [0, "Infinity"]),
        "misses A_eq[0]",
    ),
    "an added equality": (nearest(QUARTERS, ["-3/4", "1/2"], polytope([SUM, [1, 0, 0.25]]), polytope([SUM])), AGAIN),
    "an added inequality": (
        nearest(QUARTERS, ["-3/4", "1/2"], polytope([SUM], [[1, 0, 0.25]]), polytope([SUM])),
        AGAIN,
    ),
    "another total": (
        nearest(QUARTERS, ["-3/4", "1/2"], polytope([SUM], [[1, 0, 0.25]]), polytope([SUM], [[1, 0, 0.75]])),
        AGAIN,
    ),
    "an inequality as an equality": (nearest(HALVES, ["-1/2"], polytope([SUM]), polytope([], [SUM])), AGAIN),
    "an opposite with another total": (
        nearest(HALVES, ["-1/2"], polytope([SUM]), polytope([], [SUM, [-1, -1, 1]])),
        AGAIN,
    ),
    "an equality as an inequality": (nearest([0], [0], polytope([], [[1, 0]]), polytope([[1, 0]])), AGAIN),
    "an arm that nothing holds": (with_a_held_arm(), AGAIN),
    "an arm that a floor of 0 does not hold": (with_a_held_arm(at_most=[[0, 0, -1, 0, 0]]), AGAIN),
    "an arm that a row of both signs does not hold": (with_a_held_arm([[1, -1, 1, 0, 0]]), AGAIN),
    "a held arm with a total": (nearest([5e-324], [0], polytope([[1, 5e-324]]), polytope([[1, 0]])), AGAIN),
    "a held arm with a negative total": (
        nearest([0], [0], polytope([[1, -5e-324]]), polytope([[1, 0]])),
        AGAIN,
    ),
    "zeros from a negative total": (nearest([0], [0], polytope([[1, -5e-324]]), zeros=[{"0": "1"}]), "not hold"),
    "zeros from a small negative entry": (
        nearest([0, 0], [0], polytope([[1, -0.5, 0]]), losses=[-1, -1], zeros=[{"0": "1"}]),
        "not hold",
    ),
    "zeros from an inequality that is turned round": (
        nearest([0], [0, 0], polytope([[0, 0]], [[-1, 0]]), losses=[-1], zeros=[{"0": "1", "1": "-1"}]),
        "not hold",
    ),
    "a slack held by a weight of 0": (
        nearest([1], [-1], polytope([], [[1, 1]]), zeros=[{"0": "0"}]),
        "breaks row 0",
    ),
    "a tightened entry": (capped([1 + 4 * ULP, 1, 1]), AGAIN),
    "a tightened total": (capped([1, 1, 1 - 4 * ULP]), AGAIN),
    "a row loosened too far": (capped([1, 1, 1 + 1024 * ULP]), "misses A_ub[0]"),
    "a loosened equality": (nearest(HALVES, ["-1/2"], polytope([SUM]), polytope([[1, 1, 1 - 4 * ULP]])), AGAIN),
    "a simplex that was given as a polytope": (halves() | {"domain": {"name": "simplex"}}, "only for a polytope"),
    "a polytope that was given as a box": (halves() | {"domain_as_given": {"name": "box"}}, "only for a polytope"),
}


@pytest.mark.parametrize("name", FORGED)
def test_rows_that_are_not_those_given_are_rejected(name):
    record, reason = FORGED[name]
    assert reason in rejection(record)
