"""The verifier's work is limited by a record's length."""

import pytest

from cvxbandits import verify

SHANNON, L1 = {"name": "shannon"}, {"name": "l1"}


def record(arms, terms, digits=50, z="3/4", domain=None, **more):
    """One number stands for all the arms, so it is short."""
    witness = {"argument": "gap", "digits": digits, "point": z, "multipliers": []}
    domain = domain or {"name": "box"}
    return {"losses": [0] * arms, "regularizer": terms, "domain": domain, "p": 0.75, "certificate": witness, **more}


def test_a_short_record_cannot_ask_for_many_long_logarithms():
    assert "more work than is allowed" in verify.rejection(record(100, [SHANNON] * 9, digits=5000))


WIDE = [[1e300 if j == k else 3e-300 * (j + k) for k in range(9)] for j in range(9)]
COSTLY = {
    "logarithms": record(9, [SHANNON], 500),
    "exponentials": record(9, [L1], 700, log_previous=-1),
    "square roots": record(3, [{"name": "tsallis", "q": 1.5}], 2700),
    "intervals": record(9, [L1], 4000),
    "many terms": record(100, [L1 | {"weight": 0}] * 100),
    "growing fractions": record(9, [{"name": "quadratic", "matrix": WIDE}], z="0"),
    "a long fraction": record(1, [L1], z="3" + "0" * 30_000 + "/4" + "0" * 30_000),
    "a long fraction in each arm": record(30, [L1], z="3" + "0" * 3999 + "/4" + "0" * 3998 + "1"),
}


@pytest.mark.parametrize("name", COSTLY)
def test_each_kind_of_work_counts(name, monkeypatch):
    monkeypatch.setattr(verify, "FREE_WORK", 30_000)
    monkeypatch.setattr(verify, "WORK_PER_CHARACTER", 0)
    assert "more work" in verify.rejection(COSTLY[name])
    assert "not shown" in verify.rejection(record(9, [SHANNON]))  # and the next record starts afresh


def test_a_longer_record_may_do_more(monkeypatch):
    monkeypatch.setattr(verify, "FREE_WORK", 0)
    assert verify.rejection(record(500, [SHANNON], domain={"name": "box", "lower": 0.75})) is None
