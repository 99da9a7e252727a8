"""Add up the losses of the learner and of its comparator, and keep the regret at each checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.comparators import FixedTracker, as_compared
from cvxbandits.experiments.environments import Environment
from cvxbandits.experiments.job import Job
from cvxbandits.fast.arithmetic import dot, kernel
from cvxbandits.validation import Array


class Block(NamedTuple):
    """What the environment brings in the consecutive rounds `t`. An array has one row if all runs share it."""

    t: Array
    losses: Array  # (runs, rounds, arms)
    means: Array | None  # (rounds, arms), if they are known
    extras: dict[str, Array]  # each (runs, rounds, …)

    def cut_after(self, checkpoints: Array) -> Iterator[Block]:
        """The block in stretches, so that every checkpoint in it ends one."""
        inside = checkpoints[slice(*checkpoints.searchsorted([self.t[0], self.t[-1]]))]
        for start, stop in pairwise([0, *(inside - self.t[0] + 1), len(self.t)]):
            means = None if self.means is None else self.means[start:stop]
            extras = {key: values[:, start:stop] for key, values in self.extras.items()}
            yield Block(self.t[start:stop], self.losses[:, start:stop], means, extras)


class Played(NamedTuple):
    """One round of a batch of runs."""

    p: Array
    arms: Any
    observed: Array
    extras: dict[str, Any]
    own_loss: Any  # the environment's after this round, which is mostly None


class Accounts:
    """The `measures` and `probabilities` of a batch of runs.

    For each kind of regret, `totals` has the learner's loss so far, and `trackers` follows the comparator's.
    """

    def __init__(self, job: Job, runs: Sequence[int]) -> None:
        self.job = job
        self.totals = {kind: np.zeros(len(runs)) for kind in ("pseudo", "expected", "realised")}
        self.trackers: dict[str, Any] = {}
        self.measures: dict[str, Array] = {}
        kept = sum(run < job.kept_runs for run in runs)
        self.probabilities = np.empty((kept, len(job.checkpoints), job.learner.arms))
        self.recorded = 0  # how many checkpoints have passed

    def add(self, block: Block, rounds: list[Played], environment: Environment) -> None:
        """Take in a block that has just been played, and of which only the last round may be a checkpoint."""
        losses = {"expected": np.ascontiguousarray(block.losses)}
        if block.means is not None:
            losses["pseudo"] = np.ascontiguousarray(block.means[None], dtype=float)
        paid = self._add_learner(losses, rounds)
        if self.job.comparator.sleeping and self.job.feedback.draws:  # a sleeping arm loses what the learner does
            losses["realised"] = losses["expected"]
        self._add_comparator({kind: as_compared(losses[kind], paid[kind], block.extras) for kind in losses})
        if (t := int(block.t[-1])) == self.job.checkpoints[self.recorded]:
            self._record(self._regrets(t) | {"loss": self.totals["realised"]} | environment.measures(t), rounds[-1].p)

    def _add_learner(self, losses: dict[str, Array], rounds: list[Played]) -> dict[str, Array]:
        """Add to the totals, and return by how much each grew in each round."""
        p = np.array([played.p for played in rounds])
        paid = {kind: _inner_products(p, values) for kind, values in losses.items()}
        paid["realised"] = paid["expected"]
        if self.job.feedback.draws:
            arms = np.array([played.arms for played in rounds]).swapaxes(0, 1)
            paid["realised"] = self.job.feedback.realised(losses["expected"], arms)
        for kind in paid:
            before = self.totals[kind]
            if rounds[0].own_loss is None:
                so_far = np.concatenate([before[:, None], paid[kind]], axis=1).cumsum(axis=1)
            else:
                so_far = np.column_stack([before, *(played.own_loss for played in rounds)])
            self.totals[kind] = so_far[:, -1]
            paid[kind] = so_far[:, 1:] - so_far[:, :-1]
        return paid

    def _add_comparator(self, losses: dict[str, Array]) -> None:
        against = self.job.comparator
        if not self.trackers:
            self.trackers = {kind: against.tracker(len(values)) for kind, values in losses.items()}
        for kind, values in losses.items():
            self.trackers[kind].add(values)
        if against.switches:
            values = losses.get("pseudo", losses["expected"])
            self.trackers.setdefault("static", FixedTracker(len(values), against)).add(values)

    def _regrets(self, t: int) -> dict[str, Array]:
        least = {kind: tracker.least() for kind, tracker in self.trackers.items()}
        least.setdefault("realised", least["expected"])
        totals = self.totals | {"static": self.totals["pseudo" if "pseudo" in least else "expected"]}
        regrets = {f"{kind}_regret": total - least[kind] for kind, total in totals.items() if kind in least}
        if not np.isfinite(list(regrets.values())).all():
            raise InputError(f"round {t}: the regret is not a finite number; the losses may be too large for a double")
        return regrets

    def _record(self, measures: dict[str, Array], p: Array) -> None:
        for name, values in measures.items():
            if name not in self.measures:
                self.measures[name] = np.empty((len(p), len(self.job.checkpoints)))
            self.measures[name][:, self.recorded] = values
        self.probabilities[:, self.recorded] = p[: len(self.probabilities)]
        self.recorded += 1


@kernel
def _fill_inner_products(products: Array, p: Array, losses: Array) -> None:
    for run in range(len(products)):
        for t in range(len(p)):
            products[run, t] = dot(p[t, run], losses[min(run, len(losses) - 1), t])


def _inner_products(p: Array, losses: Array) -> Array:
    """p·ℓ of shape (runs, rounds), from p of shape (rounds, runs, arms) and a block's losses."""
    products = np.empty((p.shape[1], len(p)))
    _fill_inner_products(products, p, losses)
    return products
