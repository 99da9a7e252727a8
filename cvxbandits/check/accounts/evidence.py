"""What the first rounds of a log show before anything is fitted, and so which first lines are worth a trial."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from cvxbandits.check.accounts import backwards
from cvxbandits.check.accounts.forms import READ_BACKWARDS, domain_of, forms
from cvxbandits.check.accounts.headers import numbers_beyond_prior, without
from cvxbandits.check.accounts.log import Log
from cvxbandits.check.samples import FIRST_MOVES, Sample
from cvxbandits.errors import InputError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.traces import learner_of
from cvxbandits.learners import LEARNERS
from cvxbandits.precision import Precision

MOST_ROUNDS, MOST_NUMBERS = 3000, 300_000  # in a sample; the check that follows reads every round
CLEAR, ENOUGH_MOVES = 0.3, 20  # a correlation that is beyond chance, and how many moves it must rest on


class Evidence:
    """For one way to number the arms.

    `base` has the keys that every first line needs. The rounds are `plain` if they hold only p, arms and losses.
    """

    def __init__(self, log: Log, convention: Record) -> None:
        self.log = log
        self.base = convention | (
            log.graph(convention["arms"], convention.get("first_arm", 0)) if log.feedback == "graph" else {}
        )
        self._samples: dict[Any, Sample] = {}
        reading: Record = {
            "full": {"learner": "hedge"},
            "bandit": {"learner": "exp3"},
            "graph": {"learner": "exp3-set"},
        }.get(log.feedback, {"learner": "ftrl", "estimator": "semi-bandit"})
        if "advice" in log.keys and log.feedback == "bandit":
            reading = {"learner": "exp4", "gamma": 0.5}
        self._length = max(min(MOST_ROUNDS, MOST_NUMBERS // convention["arms"]), 2 * FIRST_MOVES)
        trace = log.trace(self.base | reading, self._length)
        self.precision = Precision.of(chunk.p for chunk in trace.chunks()).coarsest
        self.plain, self.estimator = not trace.extras, trace.learner.estimator
        self.logged = trace.extras & {"eta", "gamma"}
        self.base |= {"experts": trace.learner.parameters["experts"]} if reading["learner"] == "exp4" else {}
        self.sample = Sample(trace.chunks(), self.precision)
        self.domain = None if "propensity" in trace.extras else domain_of(self.sample.p, self.sample.explained)

    def sample_for(self, header: Record) -> Sample | None:
        """The rounds as this learner reads them, unless it cannot."""
        with suppress(InputError):
            learner = learner_of(header, engine="fast")
            key = (
                learner.loss_range,
                learner.takes,
                learner.domain.name,
                header.get("rewards"),
                learner.estimator.feedback,
            )
            if self.plain and not (self.log.rewards or header.get("rewards")) and learner.feedback == self.log.feedback:
                return None if "advice" in learner.takes else self.sample
            if key not in self._samples:
                self._samples[key] = Sample(self.log.trace(header, self._length).chunks(), self.precision)
            return self._samples[key]
        return None

    @cached_property
    def _readable(self) -> int:
        """The number of rounds, from the first, that can be read backwards."""
        if not self.plain or not (self.domain is None or self.domain["name"] == "simplex"):
            return 0
        usable = np.isfinite(self.sample.p).all(axis=1)
        if self.log.feedback != "full":
            usable &= [bool(np.all(each.p[each.arm] > 0)) for each in self.sample.rounds]
        return int(np.argmin(np.append(usable, False)))

    def read_backwards(self, last: int) -> Iterator[list[Record]]:
        """First lines whose optimality conditions hold up to round `last`. Each list is one algorithm."""
        if (last := min(last, self._readable)) > 1:
            base = self.base | ({"domain": self.domain} if self.domain else {})
            rewards = self.log.rewards and self.log.feedback != "semi-bandit"
            yield from backwards.accounts(self.sample, last, self.estimator, base, rewards)

    def listed(self) -> tuple[list[Record], list[Record]]:
        """The forms that are ready, and those with numbers to fit."""
        listed = [
            header
            for form in forms(self.log.feedback, self.domain, self.log.rounds)
            if not self._is_impossible(form)
            for header in self.as_headers(form)
        ]
        ready = [header for header in listed if not numbers_beyond_prior(header)]
        return ready, [header for header in listed if header not in ready]

    def as_headers(self, form: Record) -> list[Record]:
        """With what the rounds show: the conventions, a prior, logged numbers, and losses or rewards."""
        name, first = form["learner"], self.sample.p[0]
        weighted = (
            self.domain is None
            and not {"awake", "hint", "advice"} & self.log.keys
            and np.ptp(first) > self.sample.explained * first.max()
        )
        prior = {"prior": first.tolist()} if weighted and first.min() > 0 and name != "tsallis-shannon" else {}
        logged = dict.fromkeys(self.logged & LEARNERS[name].takes & form.keys(), "logged")
        header = {"learner": name} | without(self.base, *["graph"] * ("cliques" in form)) | form | logged
        return [header | without(prior, *form) | flag for flag in self._reward_flags]

    def _is_impossible(self, form: Record) -> bool:
        if form["learner"] == "delayed-tsallis":
            return "delay" not in self.log.keys  # it is then Tsallis-INF
        return form["learner"] in ("regret-matching", "ml-poly") and not self._reaches_zero

    def is_ruled_out(self, header: Record, last: int) -> bool:
        """What is not worth a replay in a report. Each kind of step must be compiled before it is first solved."""
        if header["learner"] != "tsallis-shannon":
            return self.is_read(header, last) or self.projects_in_vain(header)
        glance = partial(learner_of, header, engine="oracle")  # which is slow, but compiles nothing
        return "eta" in header or not self.sample.holds(glance, self.sample.after_moves(1), self.sample.explained)

    def is_read(self, header: Record, last: int) -> bool:
        """Would reading backwards up to round `last` find it?"""
        return header["learner"] in READ_BACKWARDS and "regularizer" not in header and self._readable >= last

    def projects_in_vain(self, form: Record) -> bool:
        """Is it a projection, although no entry ever drops to 0?"""
        projects = form["learner"] in ("adagrad", "online-newton-step") or "regularizer" in form
        return projects and not self._reaches_zero

    @cached_property
    def _reaches_zero(self) -> bool:
        """Does an entry drop to 0 from well above the rounding? Exponential weights only fade away.

        An arm that sleeps is at 0 under any learner.
        """
        asleep = [np.broadcast_to(each.known.get("awake", 1) == 0, each.p.shape) for each in self.sample.rounds]
        p, visible = np.where(asleep, np.nan, self.sample.p), self.sample.explained * self.sample.blur
        return self.domain is not None or bool((p[0] <= 0).any() or ((p[1:] <= 0) & (p > visible)[:-1]).any())

    @cached_property
    def _reward_flags(self) -> list[Record]:
        """What the file calls losses are rewards if p moves towards them. Both ways are tried unless that is plain."""
        if self.log.rewards:
            return [{}]
        rounds, moves = self.sample.rounds[:-1], np.nan_to_num(np.diff(self.sample.p, axis=0))
        if self.log.feedback == "bandit":
            losses = np.array([each.losses for each in rounds])
            moves = np.array([move[each.arm] for move, each in zip(moves, rounds, strict=True)])
        else:
            losses = np.array([each.losses - np.nanmean(each.losses) * (self.domain is None) for each in rounds])
        moves = np.sign(moves) * np.sqrt(abs(moves))  # so that a few large ones do not decide
        correlation = np.corrcoef(np.nan_to_num(losses).ravel(), moves.ravel())[0, 1] if moves.size > 2 else 0
        plain = abs(correlation) > CLEAR and moves.size > ENOUGH_MOVES
        return [{"rewards": True}] if plain and correlation > 0 else [{}] if plain else [{}, {"rewards": True}]
