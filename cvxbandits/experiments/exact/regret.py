"""The exact regret of a learner on a table or on Bernoulli losses."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits.errors import UnsupportedError, located
from cvxbandits.experiments.comparators import Comparator, comparator_for
from cvxbandits.experiments.environments import LossTable, Portfolio
from cvxbandits.experiments.environments.stochastic import Coins
from cvxbandits.experiments.exact.growth import in_figures
from cvxbandits.experiments.exact.histories import Histories, States
from cvxbandits.experiments.job import Pairing
from cvxbandits.experiments.wording import html_table
from cvxbandits.learners import Learner
from cvxbandits.validation import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

QUANTILE_SLACK = 1e-12  # so that a sum of chances that is rounded down still reaches its quantile
SAME_REGRET = 1e-14  # of the largest total loss: a hundred roundings of it

Distribution = tuple[Array, Array]  # values in rising order, and their chances


@dataclass(frozen=True, eq=False, repr=False)
class ExactRegret:
    """The regret takes each of `values` with the chance in `probabilities`. `by_round` is its mean after each round.

    Histories that end in one state can have many regrets. So where they are too many to play one by one, `values` and
    `probabilities` are worked out when first asked for, and are refused if they are too many.
    """

    by_round: Array
    deviation: float
    histories: int
    _distribution: Distribution | Callable[[], Distribution]

    @property
    def mean(self) -> float:
        return float(self.by_round[-1])

    @property
    def values(self) -> Array:
        return self._whole[0]

    @property
    def probabilities(self) -> Array:
        return self._whole[1]

    @cached_property
    def _whole(self) -> Distribution:
        with located("the whole distribution (mean, deviation and by_round do without it)"):
            return self._distribution() if callable(self._distribution) else self._distribution

    def plot(self, ax: Axes | None = None) -> Figure:
        from cvxbandits.experiments.plots import plot_distribution

        rounds, histories = len(self.by_round), in_figures(self.histories)
        return plot_distribution(self.values, self.probabilities, self.mean, rounds, histories, ax)

    def _caption(self) -> str:
        return f"Exact regret after {len(self.by_round)} rounds, over {in_figures(self.histories)} histories"

    def __repr__(self) -> str:
        span = "" if callable(self._distribution) else f", from {self.values[0]:.6g} to {self.values[-1]:.6g}"
        return f"{self._caption()}: mean {self.mean:.12g}, standard deviation {self.deviation:.6g}{span}"

    def _repr_html_(self) -> str:
        """A table of the main figures. The quantile at q is the least value that is not exceeded with chance q."""
        figures = {"mean": self.mean, "standard deviation": self.deviation}
        if not callable(self._distribution):
            reached = self.probabilities.cumsum() + QUANTILE_SLACK
            quantiles = {"least": 0, "5%": 0.05, "median": 0.5, "95%": 0.95}
            figures |= {name: self.values[np.searchsorted(reached, q)] for name, q in quantiles.items()}
            figures["most"] = self.values[-1]
        return html_table(self._caption(), {name: [f"{value:.6g}"] for name, value in figures.items()})


class Losses(NamedTuple):
    """For each set of histories: its `chance`, and the mean and variance of the learner's total loss within it."""

    chance: Array
    mean: Array
    variance: Array

    def pooled(self, group: Array, first: Array) -> Losses:
        """The same for unions of the sets. Means are taken from a union's first, so that equal ones stay exact."""
        if len(first) == len(group):
            return self
        chance = np.bincount(group, self.chance)
        share, offset = self.chance / chance[group], self.mean - self.mean[first][group]
        shift = np.bincount(group, share * offset)
        variance = np.bincount(group, share * (self.variance + (offset - shift[group]) ** 2))
        return Losses(chance, self.mean[first] + shift, variance)

    def together(self) -> Losses:
        return self.pooled(np.zeros(len(self.chance), dtype=int), np.zeros(1, dtype=int))


def exact_regret(
    learner: Learner,
    environment: Any,
    rounds: int | None = None,
    *,
    segments: int | None = None,
    distinct: int | None = None,
    comparator: Any = None,
    rescale: Any = False,
    progress: bool | None = None,
) -> ExactRegret:
    """The distribution of the regret on a table, or of the pseudo-regret of the arms drawn on Bernoulli losses.

    Its mean is what the mean of `simulate(...).regret` tends to. Histories that end in equal states are played
    as one.

    Extras, sets of arms and learners that draw random numbers of their own, such as `corral` over others, are refused.
    A long search predicts its size from its growth, and stops if that is past a limit. So it can refuse one whose
    growth would have slowed. Near the limits it needs about 1 GB. The oracle solves each distinct step once, so it is
    far quicker at a constant rate than at a changing one.

    States merge if they are equal in every bit, except that FTRL's whole totals on a simplex count only by their
    differences. So `Hedge` reaches further than mirror descent with entropy. Your own learner merges on the arrays in
    its `state` if it declares `batch_safe`, and otherwise, far more slowly, on all its attributes. If it uses an array
    only through the differences between arms, list that in `shift_invariant` too. This is not checked, and a false
    claim gives a wrong answer. A subclass that adds a method used in play does not inherit the list.

    >>> import cvxbandits as cb
    >>> exact = exact_regret(cb.Exp3(2, eta=math.log(3) / 2, engine="fast"), [[0, 1], [0, 1]])
    >>> exact.values, exact.probabilities.round(12), round(exact.mean, 12)
    (array([0., 1., 2.]), array([0.25 , 0.625, 0.125]), 0.875)
    """
    pairing = Pairing(learner, environment, rounds, rescale)
    learner, environment, rounds = pairing.learner, pairing.environment, pairing.rounds
    coins = isinstance(environment, Coins)
    if not (coins or isinstance(environment, LossTable)) or isinstance(environment, Portfolio):
        raise UnsupportedError(f"histories can be enumerated on a table or Bernoulli losses, not on {environment.name}")
    if environment.extras or pairing.feedback.draws == "set":
        what = environment.extras_in_words or "sets of arms"
        raise UnsupportedError(f"histories with {what} cannot be enumerated; sample them with simulate")
    tree = _tree(pairing)
    t = np.arange(1, rounds + 1)
    means = environment.means_at(t, rounds) if coins else environment.draw(t, rounds)[0]
    assert means is not None
    least = _least_by_round(comparator_for(learner, environment, rounds, segments, distinct, comparator), means)

    search = _RegretSearch(pairing, means, least, progress, whole=tree.small)
    distribution = search.distribution() if tree.small else partial(_distribution, pairing, means, least, progress)
    return ExactRegret(search.by_round(), search.deviation(), tree.branches**rounds, distribution)


def _tree(pairing: Pairing) -> Histories:
    values = 2 if isinstance(pairing.environment, Coins) else 1
    return Histories(pairing.learner, values, pairing.rounds, "histories")


def _distribution(pairing: Pairing, means: Array, least: Array, progress: bool | None) -> Distribution:
    return _RegretSearch(pairing, means, least, progress, whole=True).distribution()


class _RegretSearch:
    """Follows every history, given each round's `means` and the comparator's `least` loss up to it.

    The environment and the comparator depend on the round alone, so the learner's state decides the future.
    For the `whole` distribution, histories merge only if their total losses are equal too.
    """

    def __init__(self, pairing: Pairing, means: Array, least: Array, progress: bool | None, whole: bool) -> None:
        self.pairing, self.means, self.least, self.whole = pairing, means, least, whole
        self.tree = _tree(pairing)
        self.mean_losses = np.zeros(pairing.rounds)  # the learner's, in each round
        self.ends: list[Losses] = []  # of each chunk of whole histories
        self.regrets: list[Distribution] = []  # likewise
        self.tree.explore(Losses(np.ones(1), np.zeros(1), np.zeros(1)), self._expand, progress)

    def by_round(self) -> Array:
        return self.mean_losses.cumsum() - self.least

    def deviation(self) -> float:
        return math.sqrt(Losses(*np.hstack(self.ends)).together().variance[0])

    def distribution(self) -> Distribution:
        values, chances = np.hstack(self.regrets)
        return _tallied(values, chances, self.means)

    def _expand(self, states: States, p: Array) -> Iterator[States]:
        tree, before, means = self.tree, states.carried, self.means[states.done]
        expected = p @ means
        self.mean_losses[states.done] += before.chance @ expected
        outcomes, odds = self._outcomes(states)
        joint = before.chance[:, None, None] * odds  # by state, outcome and drawn arm
        if tree.feedback.draws:
            joint = joint * p[:, None]
        rows, outcome, arm = np.nonzero(joint)
        if not len(rows):  # their chances are below the least double
            return
        paid = means[arm] if tree.feedback.draws else expected[rows]
        after = Losses(joint[rows, outcome, arm], before.mean[rows] + paid, before.variance[rows])
        if tree.is_last(states):
            self.ends.append(after.together())
            if self.whole:
                self.regrets.append(_tallied(after.mean - self.least[-1], after.chance, self.means))
            return
        outcomes = self.pairing.rescaled(outcomes)
        for part in tree.chunks(len(rows)):
            moved = Losses(*(column[part] for column in after))
            totals = [moved.mean] if self.whole else []
            children = tree.advance(states, p, rows[part], outcomes[outcome[part]], arm[part], *totals)
            yield children.kept(children.first, moved.pooled(children.group, children.first))

    def _outcomes(self, states: States) -> tuple[Array, Array]:
        """The losses that the round may bring, and their chances given each arm. In the last, only the means matter."""
        means, feedback = self.means[states.done], self.tree.feedback
        if self.tree.is_last(states) or not isinstance(self.pairing.environment, Coins):
            return means[None], np.ones((1, 1))
        outcomes = feedback.outcomes(len(means), np.array([0.0, 1.0]))
        return outcomes, feedback.chances(np.where(outcomes == 1, means, 1 - means))


def _least_by_round(against: Comparator, means: Array) -> Array:
    if not against.exact:
        raise UnsupportedError(f"distinct: {against} is too large to find exactly")
    tracker, least = against.tracker(1), np.empty(len(means))
    for t in range(len(means)):
        tracker.add(means[None, t : t + 1])
        least[t] = tracker.least()[0]
    return least


def _tallied(values: Array, chances: Array, losses: Array) -> Distribution:
    """Values in rising order, with those that differ only by the rounding of their sums taken together."""
    order = values.argsort()
    rounding = SAME_REGRET * abs(losses).max(axis=1).sum()
    starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf) > rounding)
    return values[order][starts], np.add.reduceat(chances[order], starts)
