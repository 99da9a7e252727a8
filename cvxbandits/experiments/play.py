"""Play a batch of runs against an environment.

Losses are drawn in blocks whose length depends only on the arms and experts, and every sum is taken run by run and
in order. So a run's numbers do not depend on the batch that it is in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.accounts import Accounts, Block, Played
from cvxbandits.experiments.audit import Audit, Auditor
from cvxbandits.experiments.environments.extras import EXTRAS, SINGLE
from cvxbandits.experiments.feedback import play_round
from cvxbandits.experiments.job import ARMS, FIRST_EXTRA, LEARNER, LOSSES, Job
from cvxbandits.learners.loss_ranges import ANY_FINITE, takes_any
from cvxbandits.learners.separately import Separately, batch_of
from cvxbandits.rounds import Rounds
from cvxbandits.validation import Array

# Changing either of these changes the losses that a seed gives.
BLOCK_NUMBERS = 4096  # losses that a run draws at once
BLOCK_ROUNDS = 256  # a longer block is no faster


class Part(NamedTuple):
    """The outcome of some runs. Each measure has the shape (runs, checkpoints)."""

    runs: Array
    measures: dict[str, Array]
    probabilities: Array  # (runs, checkpoints, arms), for those of the runs that the job keeps them for
    audit: Audit


def play(job: Job, runs: Sequence[int], progress: Callable[[int], object] | None = None) -> Part:
    """Play the runs, which are in rising order. `progress` hears how many more rounds, over all runs, are done."""
    batch = Batch(job, runs, job.audits)
    accounts = Accounts(job, runs)
    for block in batch.blocks():
        for stretch in block.cut_after(job.checkpoints):
            accounts.add(stretch, batch.play(stretch), batch.environment)
        if progress is not None:
            progress(len(block.t) * len(runs))
    return Part(np.array(runs), accounts.measures, accounts.probabilities, batch.auditor.audit)


def traced(job: Job, run: int) -> Iterator[Rounds]:
    """Play one run, and yield its rounds as a trace holds them."""
    batch = Batch(job, [run], audits={})
    for block in batch.blocks():
        rows = []
        for played in batch.play(block):
            arm, losses = job.feedback.logged(job.learner, played.observed, played.arms)
            extras = {key: value[0] if np.ndim(value) else value for key, value in played.extras.items()}
            rows.append((played.p[0], arm, losses, extras))
        yield Rounds.of(int(block.t[0]), rows)


class Batch:
    """Runs of one job, played in step. `audits` names the run, if any, that the oracle checks in each round."""

    def __init__(self, job: Job, runs: Sequence[int], audits: dict[int, int]) -> None:
        self.job, self.runs = job, runs
        audits = {t: run for t, run in audits.items() if run in runs}
        self.auditor = Auditor(job.learner.engine)
        self.learner = batch_of(job.learner, len(runs), engine=self.auditor if audits else None)
        alone = isinstance(self.learner, Separately)  # its steps have no axis for the runs
        self.audits = {t: (() if alone else (runs.index(run),), run, t) for t, run in audits.items()}
        generator = job.stream(runs[0], LEARNER)  # a learner that uses it has the batch to itself
        for part in self.learner._walk():
            part.generator = generator
        self.environment = job.environment.started(self._streams(LOSSES), job.rounds)
        self.extras = {
            key: extra.started(self._streams(FIRST_EXTRA + EXTRAS.index(key)), job.learner)
            for key, extra in job.environment.extras.items()
        }
        self.draw = job.feedback.sampler(self.environment, self._streams(ARMS))
        self.arms: Array | None = None  # of the latest round

    def _streams(self, purpose: int) -> list[np.random.Generator]:
        return [self.job.stream(run, purpose) for run in self.runs]

    def blocks(self) -> Iterator[Block]:
        """Draw the losses and extras of all the rounds, a block at a time. Play each before asking for the next."""
        job, environment = self.job, self.environment
        length = BLOCK_ROUNDS
        while length > 1 and length * job.round_numbers > BLOCK_NUMBERS:
            length //= 2
        for first in range(1, job.rounds + 1, length):
            t = np.arange(first, min(first + length, job.rounds + 1))
            losses = np.ascontiguousarray(environment.draw(t, job.rounds), dtype=float)
            if not environment.reacts:
                self._check(losses, first)
            foreseen = losses if environment.oblivious else None
            extras = {key: extra.draw(t, foreseen) for key, extra in self.extras.items()}
            means = None if job.peeks else environment.means_at(t, job.rounds)  # p·μ is no mean if p knows of ℓ
            yield Block(t, losses, means, extras)

    def play(self, block: Block) -> list[Played]:
        """Play the block's rounds."""
        learner, environment = self.learner, self.environment
        rounds = []
        for j, t in enumerate(block.t.tolist()):
            self.auditor.watching = self.audits.get(t)
            extras = {key: self._as_taken(key, values[:, j]) for key, values in block.extras.items()}
            if extras:
                learner._know({key: value for key, value in extras.items() if key != "delay"})
            p = learner._current().copy()
            losses = block.losses[:, j]
            if environment.reacts:
                losses = environment.react(t, p, self.arms, losses)
                self._check(losses[:, None], t)
            self.arms = self.draw(p)
            observed = play_round(learner, self.job.rescaled(losses), self.arms, extras.get("delay", 0))
            rounds.append(Played(p, self.arms, observed, extras, environment.own_loss()))
        return rounds

    def _as_taken(self, key: str, values: Array) -> Any:
        """One round's extra as the learner takes it: a number, or a row for each run. A hint is rescaled."""
        if key in SINGLE and values[0].size == 1:
            return values[0].item()
        if key == "hint":
            values = self.job.rescaled(values)
        return np.full((len(self.runs), *values.shape[1:]), values, dtype=float)

    def _check(self, losses: Array, first: int) -> None:
        """Raise if a loss is out of range. Those of an environment with known bounds were checked beforehand."""
        low, high = self.job.loss_range
        if self.environment.loss_range != ANY_FINITE or low <= losses.min() <= losses.max() <= high:
            return
        row, j, arm = np.argwhere(~((losses >= low) & (losses <= high)))[0]
        wanted = "a finite loss" if (low, high) == ANY_FINITE else f"a loss from {low:g} to {high:g}"
        hint = "" if takes_any((low, high)) else "; rescale = [least, most] maps wider losses onto that range"
        place = f"run {self.runs[row]}, round {first + j}, arm {arm}"
        raise InputError(f"{place}: expected {wanted}, got {float(losses[row, j, arm])!r}{hint}")
