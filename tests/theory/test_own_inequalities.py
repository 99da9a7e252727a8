"""A user's inequality, on our learners and on the user's own."""

from pathlib import Path

import numpy as np
import pytest

import cvxbandits as cb
from cvxbandits import theory

TRACE = Path(__file__).parents[2] / "docs/examples/tsallis-inf.jsonl"
TABLE = np.array([[0.5, 0], [0, 1], [1, 0], [0, 1], [1, 0]])


class Greedy(cb.Learner):
    state = ("total",)

    def __init__(self, arms, **options):
        super().__init__(arms, **options)
        self.total = self.filled(0.0)

    def distribution(self):
        return np.eye(self.arms)[self.total.argmin()]

    def learn(self, losses, p):
        self.total = self.total + losses


class AtMostTwo(theory.Inequality):
    def sides(self, block):
        return self.summed("regret", block.r), 2


class Lead(theory.Inequality):
    name, statement, reads = "lead", "L(0) − L(1) ≤ 1", ("total",)

    def sides(self, block):
        total = block.inside["total"]
        return total[:, [0]] - total[:, [1]], 1


@pytest.mark.parametrize("every_round", [False, True])
def test_own_inequalities_on_an_own_learner(every_round):
    """The leader loses 0.5, 1, 1, 1, 1, and arm 1 has lost 0, 1, 1, 2, 2 by then."""
    monitor = cb.Monitor(Greedy(2), inequalities=[AtMostTwo, Lead])
    for losses in TABLE:
        monitor.update(losses)
        if every_round:
            monitor.results()
    results = monitor.results()
    assert results.violated == ["AtMostTwo"]
    assert (results["AtMostTwo"].first_violation, results["AtMostTwo"].left) == (5, 2.5)
    assert results["lead"].curve.left.tolist() == [0, 0.5, -0.5, 0.5, -0.5]
    assert "L(0) − L(1) ≤ 1" in str(results)


def test_own_inequalities_come_after_ours_on_a_trace():
    results = cb.bounds(TRACE, engine="fast", inequalities=[AtMostTwo, Lead])
    assert [result.name for result in results[-3:]] == ["guarantee", "AtMostTwo", "lead"]
    assert results["lead"].curve.left[0] == 0 and results["lead"].curve.left.any()


@pytest.mark.parametrize("returned", [lambda block: (block.p.sum(axis=1), 1), lambda block: block.p <= 1])
def test_sides_of_another_shape_are_refused(returned):
    class Flat(theory.Inequality):
        def sides(self, block):
            return returned(block)

    monitor = cb.Monitor(Greedy(2), inequalities=[Flat])
    monitor.update([0, 1])
    with pytest.raises(cb.InputError, match=r"Flat\.sides: .*keepdims"):
        monitor.results()


def test_changing_an_array_in_place_does_not_change_what_is_carried():
    class InPlace(theory.Inequality):
        def sides(self, block):
            total, losses = self.summed("total", block.losses[:, :1]), block.losses[:, :1].copy()
            total -= 1
            losses -= self.before("losses", losses, 0)
            return total, losses

    monitor = cb.Monitor(Greedy(2), inequalities=[InPlace])
    for losses in TABLE:
        monitor.update(losses)
        curve = monitor.results()["InPlace"].curve
    assert curve.left.tolist() == [-0.5, -0.5, 0.5, 0.5, 1.5]
    assert curve.right.tolist() == [0.5, -0.5, 1, -1, 1]


@pytest.mark.parametrize(
    "right",
    [
        lambda self, block: self.summed("x", 0.5) + block.t,
        lambda self, block: self.summed("x", block.p[:, 0]) * block.t,
        lambda self, block: self.summed("x", block.p) + self.summed("x", block.r),
        lambda self, block: self.before("x", block.p, 0) + self.before("x", block.r, 0),
    ],
    ids=["a number", "a flat array", "one key for two sums", "one key for two delays"],
)
def test_a_sum_that_would_depend_on_the_blocks_is_refused(right):
    class Misused(theory.Inequality):
        def sides(self, block):
            return 0, right(self, block)

    monitor = cb.Monitor(Greedy(2), inequalities=[Misused])
    monitor.update([0, 1])
    with pytest.raises(cb.InputError, match="x: each call of `summed` or `before` needs its own key"):
        monitor.results()


@pytest.mark.parametrize("given", [AtMostTwo, [lambda block: (0, 1)], [AtMostTwo(Greedy(2))]])
def test_only_a_list_of_classes_is_taken(given):
    with pytest.raises(cb.InputError, match="inequalities: expected a list of subclasses"):
        cb.Monitor(Greedy(2), inequalities=given)
