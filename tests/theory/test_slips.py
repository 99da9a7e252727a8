"""Counterexamples to the papers as printed, for the slips that docs/inequalities.md lists without one."""

import numpy as np
import pytest

import cvxbandits as cb
from cvxbandits import theory


def test_lemma_1_with_a_quarter_of_the_margin_in_both_places_is_above_the_hessian():
    entropy = theory.TsallisPerspective.of_entropy(alpha=40)  # h(y) = y ln y − 40y
    y = np.array([0.5, 0.5])
    margin = entropy.margin(y, c=-39)  # λ_h
    bending = np.diag(1 / y) - 1  # Σ y_i² h″(y_i) z_i z_iᵀ
    assert np.linalg.eigvalsh(entropy.hessian(y) - margin / 4 * (1 + bending))[0] < -17
    assert entropy.lemma_1(y, c=-39, margin=margin).holds


@pytest.mark.parametrize(
    ("kind", "swing"),
    [(cb.HedgeMultiRate, [-1, 1]), (cb.HedgeSecondOrder, [-2, 0]), (cb.FixedShareSecondOrder, [-2, 0])],
)
def test_propositions_9_to_11_fail_with_absolute_values(kind, swing):
    """The adversary holds arm 0 near 5%. The excess is about a third per round, so no multiple of ln K/η covers it."""
    learner, excess = kind(arms=2, eta=0.2, horizon=2000, engine="fast"), 0.0
    for _ in range(2000):
        p = learner.probabilities()
        losses = np.array(swing, dtype=float) * (1 if p[0] < 0.05 else -1)
        r = p @ losses - losses[0]
        excess += r - 0.2 * abs(r if kind is cb.HedgeMultiRate else losses[0])
        learner.advance(losses)
    assert excess > 600


@pytest.mark.parametrize(("x", "holds"), [(-0.6, True), (-0.683, True), (-0.684, False), (-0.8, False)])
def test_where_the_step_of_proposition_10_fails(x, holds):
    assert (np.exp(x - x**2) <= 1 + x) == holds


def test_theorem_12_needs_the_term_that_the_paper_drops():
    arms = 10_000
    p = cb.PastPosteriorsDoubling(arms, horizon=2, engine="fast").probabilities()
    losses = -np.eye(1, arms)[0]
    r = p @ losses - losses
    assert r[0] > 30 * np.sqrt((np.log(2) + np.log(arms)) * (p @ r**2))
