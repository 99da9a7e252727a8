"""Play a batch of runs, and keep their accounts.

Losses are drawn in blocks whose length depends only on the arms and experts, and every sum is taken run by run and
in order. So a run's numbers do not depend on the batch that it is in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.experiments.audit import Audit, Auditor
from cvxbandits.experiments.comparators import FixedTracker, as_compared
from cvxbandits.experiments.environments.base import uniforms
from cvxbandits.experiments.environments.extras import EXTRAS, SINGLE
from cvxbandits.experiments.job import ARMS, FIRST_EXTRA, LEARNER, LOSSES, Job
from cvxbandits.fast.arithmetic import dot, kernel
from cvxbandits.fast.draw import draw
from cvxbandits.learners.base import ANY_FINITE
from cvxbandits.learners.known import takes_any
from cvxbandits.learners.separately import Separately, batch_of
from cvxbandits.rounds import Rounds, Row
from cvxbandits.validation import Array

BLOCK_NUMBERS = 4096  # losses that a run draws at once
ARM_DRAWS = 1024  # rounds whose arms it draws the random numbers for at once
PSEUDO, EXPECTED, REALISED = range(3)
NO_MEANS, NO_UNIFORMS = np.empty((0, 0)), np.empty((0, 0))


class Part(NamedTuple):
    """The outcome of some runs. Each measure has the shape (runs, checkpoints)."""

    runs: Array
    measures: dict[str, Array]
    probabilities: Array  # (runs, checkpoints, arms), for those of the runs that the job keeps them for
    audit: Audit


class Batch:
    """Runs of one job, played in step."""

    def __init__(self, job: Job, runs: Sequence[int], recording: bool = False) -> None:
        self.job, self.runs, self.recording = job, runs, recording
        audited = {t: run for t, run in job.audits.items() if run in runs and not recording}
        self.auditor = Auditor(job.learner.engine)
        self.learner = batch_of(job.learner, len(runs), engine=self.auditor if audited else None)
        alone = isinstance(self.learner, Separately)  # its steps have no axis for the runs
        self.audits = {t: (() if alone else (runs.index(run),), run, t) for t, run in audited.items()}
        own = job.stream(runs[0], LEARNER)  # a learner that uses it has the batch to itself
        for part in self.learner.walk():
            part.generator = own
        self.environment = job.environment.started([job.stream(run, LOSSES) for run in runs], job.rounds)
        self.extras = {
            key: extra.started([job.stream(run, FIRST_EXTRA + EXTRAS.index(key)) for run in runs], job.learner)
            for key, extra in job.environment.extras.items()
        }
        self._brought: dict[str, Array] = {}  # the extras of the block, each of shape (runs or 1, rounds, …)
        self.choosers = [job.stream(run, ARMS) for run in runs] if self.learner.feedback != "full" else []
        self.totals = np.zeros((3, len(runs)))
        self.trackers: dict[str, Any] = {}
        self.measures: dict[str, Array] = {}
        kept = sum(run < job.kept_runs for run in runs)
        self.probabilities = np.empty((kept, len(job.checkpoints), job.learner.arms))
        self._checkpoint, self._uniforms = 0, NO_UNIFORMS
        self._arms: Array | None = None

    def blocks(self) -> Iterator[Rounds]:
        """Play to the end, and after each block yield the first run's rounds, which are empty unless `recording`."""
        job = self.job
        length = 1 << (min(max(BLOCK_NUMBERS // job.round_numbers, 1), 256).bit_length() - 1)
        self._so_far = np.zeros((3, len(self.runs), length + 1))  # if arms sleep: the totals before each round
        for first in range(1, job.rounds + 1, length):
            t = np.arange(first, min(first + length, job.rounds + 1))
            losses = np.ascontiguousarray(self.environment.draw(t, job.rounds), dtype=float)
            if not self.environment.reacts:
                self._check(losses, first)
            foreseen = losses if self.environment.oblivious else None
            self._brought = {key: extra.draw(t, foreseen) for key, extra in self.extras.items()}
            if self.learner.feedback in ("bandit", "graph") and (first - 1) % ARM_DRAWS == 0:
                self._uniforms = uniforms(self.choosers, min(ARM_DRAWS, job.rounds + 1 - first)).T.copy()
            means = None if job.peeks else self.environment.means_at(t, job.rounds)  # p·μ is no mean if p knows of ℓ
            yield Rounds.of(first, self._play(first, losses, means))

    def _play(self, first: int, losses: Array, means: Array | None) -> list[Row]:
        job, learner, environment, count = self.job, self.learner, self.environment, len(self.runs)
        bandit, draws, reacts = learner.feedback == "bandit", bool(self.choosers), environment.reacts
        sets, extras, sleeping = learner.feedback == "semi-bandit", bool(self.extras), "awake" in self.extras
        mu = NO_MEANS if means is None else np.ascontiguousarray(means, dtype=float)
        known, delay = dict[str, Any](), 0
        self._so_far[..., 0] = self._own_losses()
        due, counted, recorded = int(job.checkpoints[self._checkpoint]), 0, list[Row]()
        for j, t in enumerate(range(first, first + losses.shape[1])):
            if self.audits:
                self.auditor.watching = self.audits.get(t)
            if extras:
                known = self._extras_at(j)
                delay = known.pop("delay", 0)
                learner.know(known)
            p = learner.current()
            if reacts:
                shown = environment.react(t, p, self._arms if draws else None, losses[:, j])
                self._check(shown[:, None], t)
            arms = np.empty(count, dtype=np.int64)
            seen: Array = np.empty(count)
            if sets:
                arms = environment.draw_sets(p, self.choosers)
                _settle_sets(p, losses, mu, j, arms, self.totals)
            else:
                _settle(p, losses, mu, j, self._uniforms, (t - 1) % ARM_DRAWS, arms, seen, self.totals)
            if not bandit:
                seen = np.empty(p.shape)
                seen[:] = shown if reacts else losses[:, j]
            if job.span:
                seen = job.rescaled(seen)
            if sleeping:
                self._so_far[..., j + 1] = self._own_losses()
            if self.recording:
                recorded.append(self._first_row(p, arms, seen, known, delay))
            learner.advance(seen, arms if draws else None, None, delay)
            self._arms = arms
            if t == due:
                self._track(losses, means, counted, j + 1)
                self._record(t, p)
                counted, due = j + 1, int(job.checkpoints[min(self._checkpoint, len(job.checkpoints) - 1)])
        self._track(losses, means, counted, losses.shape[1])
        return recorded

    def _extras_at(self, j: int) -> dict[str, Any]:
        """Those of round j of the block, as the learner takes them. A hint is in the units of its losses."""
        extras: dict[str, Any] = {}
        for key, block in self._brought.items():
            if key in SINGLE and block[0, j].size == 1:
                extras[key] = block[0, j].item()
            else:
                extras[key] = np.empty((len(self.runs), *block.shape[2:]))
                extras[key][:] = self.job.rescaled(block[:, j]) if key == "hint" else block[:, j]
        return extras

    def _own_losses(self) -> Any:
        """Each run's loss so far, at `PSEUDO`, `EXPECTED` and `REALISED`."""
        own = self.environment.own_loss()
        return self.totals if own is None else (own, own, own)

    def _check(self, losses: Array, first: int) -> None:
        """Losses with known bounds were checked beforehand."""
        low, high = self.job.loss_range
        if self.environment.loss_range == ANY_FINITE and not low <= losses.min() <= losses.max() <= high:
            row, j, arm = np.argwhere(~((losses >= low) & (losses <= high)))[0]
            wanted = "a finite loss" if (low, high) == ANY_FINITE else f"a loss from {low:g} to {high:g}"
            hint = "; rescale = [least, most] maps wider losses onto that range" * (not takes_any((low, high)))
            place = f"run {self.runs[row]}, round {first + j}, arm {arm}"
            raise InputError(f"{place}: expected {wanted}, got {float(losses[row, j, arm])!r}{hint}")

    def _first_row(self, p: Array, arms: Array, seen: Array, known: dict[str, Any], delay: int) -> Row:
        """The first run's round, with NaN for each loss that it was not shown."""
        learner, losses, arm = self.job.learner, seen[0], arms[0] if arms.ndim > 1 else int(arms[0])
        extras = {key: value[0] if isinstance(value, np.ndarray) else value for key, value in known.items()}
        if learner.feedback in ("graph", "semi-bandit"):
            graph = getattr(learner, "graph", None)
            losses = np.where(learner.estimator.seen(arm) if graph is None else graph.shows[arm], losses, np.nan)
        return p[0].copy(), arm, losses, extras | ({"delay": delay} if "delay" in self.extras else {})

    def _track(self, losses: Array, means: Array | None, start: int, stop: int) -> None:
        against = self.job.comparator
        blocks = {"losses": losses} | ({} if means is None else {"means": np.ascontiguousarray(means)[None]})
        if "awake" in self.extras or "advice" in self.extras:
            blocks |= {"drawn": losses} if against.sleeping and self.choosers else {}
            each = np.diff(self._so_far[..., start : stop + 1])
            own = {"means": each[PSEUDO], "losses": each[EXPECTED], "drawn": each[REALISED]}
            extras = {key: block[:, start:stop] for key, block in self._brought.items()}
            blocks = {name: as_compared(block[:, start:stop], own[name], extras) for name, block in blocks.items()}
            start, stop = 0, stop - start
        if against.switches:
            blocks["static"] = blocks.get("means", blocks["losses"])
        for name, block in blocks.items():
            if name not in self.trackers:
                self.trackers[name] = (
                    FixedTracker(len(block), against) if name == "static" else against.tracker(len(block))
                )
            self.trackers[name].add(block, start, stop)

    def _record(self, t: int, p: Array) -> None:
        least = {name: tracker.least() for name, tracker in self.trackers.items()}
        pseudo, expected, realised = self._own_losses()
        figures = {"pseudo_regret": pseudo - least["means"]} if "means" in least else {}
        figures["expected_regret"] = expected - least["losses"]
        figures["realised_regret"] = realised - least.get("drawn", least["losses"])
        if "static" in least:
            figures["static_regret"] = (pseudo if "means" in least else expected) - least["static"]
        if not all(np.isfinite(values).all() for values in figures.values()):
            raise InputError(f"round {t}: the regret is not a finite number; the losses may be too large for a double")
        for name, values in (figures | {"loss": realised} | self.environment.measures(t)).items():
            if name not in self.measures:
                self.measures[name] = np.empty((len(self.runs), len(self.job.checkpoints)))
            self.measures[name][:, self._checkpoint] = values
        self.probabilities[:, self._checkpoint] = p[: len(self.probabilities)]
        self._checkpoint += 1


def play(job: Job, runs: Sequence[int], progress: Callable[[int], Any] | None = None) -> Part:
    """Play the runs, which are in rising order. `progress` hears how many more rounds, over all runs, are done."""
    batch, done = Batch(job, runs), 0
    for block in batch.blocks():
        if progress is not None:
            progress((block.first - done) * len(runs))
            done = block.first
    if progress is not None:
        progress((job.rounds - done) * len(runs))
    return Part(np.array(runs), batch.measures, batch.probabilities, batch.auditor.audit)


@kernel
def _settle(
    p: Array, losses: Array, means: Array, j: int, uniforms: Array, k: int, arms: Array, seen: Array, totals: Array
) -> None:
    """Draw each run's arm and add up round j of the block. With no `uniforms`, the mixture itself is played."""
    for row in range(len(p)):
        chances, own = p[row], losses[min(row, len(losses) - 1), j]
        mixed = dot(chances, own)
        arms[row] = draw(chances, uniforms[k, row]) if len(uniforms) else -1
        seen[row] = own[arms[row]] if len(uniforms) else mixed
        totals[EXPECTED, row] += mixed
        totals[REALISED, row] += seen[row]
        if len(means):
            totals[PSEUDO, row] += dot(chances, means[j])


@kernel
def _settle_sets(p: Array, losses: Array, means: Array, j: int, chosen: Array, totals: Array) -> None:
    """Add up round j of the block, in which each run has `chosen` a set."""
    for row in range(len(p)):
        own = losses[min(row, len(losses) - 1), j]
        totals[EXPECTED, row] += dot(p[row], own)
        totals[REALISED, row] += own[chosen[row]].sum()
        if len(means):
            totals[PSEUDO, row] += dot(p[row], means[j])
