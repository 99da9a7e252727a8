"""First lines that are worth a trial: the `forms` that the learners declare, with what the rounds show filled in."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from cvxbandits.check.replay import Run
from cvxbandits.check.report import Report
from cvxbandits.check.tolerance import Options
from cvxbandits.check.traces import check_trace
from cvxbandits.errors import InputError
from cvxbandits.explain.fit import SIGNED, Candidate, Sample, Work
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.records import Path, paths, value_at, without
from cvxbandits.formats.traces import learner_of
from cvxbandits.formats.unnamed import UnnamedTrace, domain_of
from cvxbandits.learners import LEARNERS, Learner
from cvxbandits.learners.users import is_ours
from cvxbandits.validation import arguments_of

MOST_ROUNDS, MOST_NUMBERS = 3000, 300_000  # in a sample; the check that follows reads every round
FITTED_PRIOR = 32  # with more arms, the prior stays as the first round shows it
WRONG_START = 1  # the misfit of a first point that is off by a factor of e, which no fit mends


class Candidates:
    """For one way to number the arms, which the `convention` gives. The judge is given the `options`."""

    def __init__(self, log: UnnamedTrace, convention: Record, options: Options, work: Work, start: int = 0) -> None:
        self.log, self.options, self.work = log, options, work
        self.shown = convention | log.parameters(convention)
        self._samples: dict[Any, Sample] = {}
        run = log.trace(self.shown | log.reader, MOST_ROUNDS)
        # A counter that starts late means nothing if the learner is where it began.
        self.start = start or (run.counted[1] if run.counted and np.ptp(next(run.chunks(1)).p) > 0 else 1)
        self.sample = self._sample(self.shown | log.reader, run.learner)

    def forms(self, kinds: Iterable[type[Learner]] = LEARNERS.values(), **reading: Any) -> list[Candidate]:
        """A candidate for each form of these learners. One with a constant rate also comes with a rate of 1/√t."""
        domain, found = domain_of(self.sample.p, self.sample.explained), []
        shown = self.shown | {"domain": domain, "size": domain.get("total", 1)}
        for kind in kinds:
            names = {*chain(*arguments_of(kind)), "first_arm"}
            if "domain" not in names and kind.domain.name != domain["name"]:
                continue
            parameters = {key: x for key, x in shown.items() if key in names}
            for form in _forms(kind):
                for header in self._headers(kind, parameters, form, reading):
                    found.append(self._with_prior(header, [path for path in paths(header) if path[-1] != "power"]))
        return [each for each in found if each and each.holds(1, WRONG_START)]

    def _headers(self, kind: type[Learner], parameters: Record, form: Record, reading: Record) -> Iterator[Record]:
        header: Record = {"learner": kind.name} | parameters | form | reading
        if "horizon" in form:
            header["horizon"] = self.log.rounds
        header |= dict.fromkeys(self.log.keys & kind.takes & form.keys() & {"eta", "gamma"}, "logged")
        yield header
        if isinstance(header.get("eta"), float):
            yield header | {"eta": _falling(header["eta"])}

    def near(self, header: Record) -> list[Candidate]:
        """The declared first line with one thing changed: the reading of the losses, the name, or its numbers."""
        free = [path for path in paths(header) if path[0] != "prior" and (path[-1] in SIGNED or value_at(header, path))]
        flipped = without(header, "rewards") if "rewards" in header else header | {"rewards": True}
        near = [self._of(flipped, []), *(self._of(header | {"learner": name}, []) for name in LEARNERS)]
        near += [self._of(header, [path]) for path in sorted(free, key=lambda path: path[0] != "eta")]
        return list(filter(None, [*near, self._with_prior(header, free)]))

    def grown(self, parent: Candidate) -> Iterator[Candidate]:
        """The candidate with one more part, out of those that its learner takes."""
        header = parent.header
        changes: list[tuple[Record, list[Path]]] = [({"hints": "last"}, [])] if "hints" not in header else []
        if "mixing" not in header:
            changes += [({"mixing": 0.1}, [("mixing",)]), ({"mixing": _falling(0.3)}, [("mixing", "scale")])]
        for key in ("eta", "gamma", "mixing"):
            value, both = header.get(key), [(key, "scale"), (key, "power")]
            if isinstance(value, float):
                changes.append(({key: _falling(value)}, both))
            elif isinstance(value, dict):
                if (key, "power") not in parent.free:
                    changes.append(({}, both))
                changes += [({key: value | {"shift": value.get("shift", 0) + shift}}, []) for shift in (1, -1)]
        for change, added in changes:
            if child := self._of(header | change, [x for x in paths(header | change) if x in (*parent.free, *added)]):
                yield child

    def _with_prior(self, header: Record, free: list[Path]) -> Candidate | None:
        """The candidate, with a prior if the first point is uneven. That is fitted too, but for its scale."""
        first, hidden = self.sample.p[0], self.start > 1 or {"awake", "hint", "advice"} & self.log.keys
        if not hidden and np.ptp(first) > self.sample.explained * first.max():
            weights = [("prior", arm) for arm in range(1, len(first)) if len(first) <= FITTED_PRIOR]
            if weighted := self._of(header | {"prior": first.tolist()}, free + weights):
                return weighted
        return self._of(header, free)

    def _of(self, header: Record, free: list[Path]) -> Candidate | None:
        """The candidate for a first line, or None if there is no such learner or it cannot read the rounds."""
        with suppress(InputError):
            learner = learner_of(header, engine="fast")
            takes_extras = self.sample.run.extras - {"propensity"} <= learner.takes
            fits = takes_extras and ("advice" in learner.takes) == ("advice" in self.log.keys)
            if fits and learner.feedback == self.log.feedback and not (self.log.rewards and "rewards" in header):
                return Candidate(self._sample(header, learner), self._make, self._check, header, tuple(free))
        return None

    def _sample(self, header: Record, learner: Learner) -> Sample:
        """The first rounds, which learners share unless they turn rewards into losses differently."""
        key = sum(learner.loss_range) if self.log.rewards or "rewards" in header else None
        if key not in self._samples:
            run = self.log.trace(header, max(min(MOST_ROUNDS, MOST_NUMBERS // learner.arms), 20))
            self._samples[key] = Sample(run.starting_in(self.start), Run(run).shown().widest(self.options), self.work)
        return self._samples[key]

    def _make(self, header: Record) -> Learner:
        return learner_of(header, engine=self.work.engine)

    def _check(self, header: Record) -> Report:
        return check_trace(self.log.trace(header), self.options)


def _forms(kind: type[Learner]) -> list[Record]:
    """The parameters to start from. A user's class may inherit unfit ones, so its float defaults are tried too."""
    if is_ours(kind):
        return list(kind.hooks.forms)
    defaults = {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    return [*kind.hooks.forms, {name: value for name, value in defaults.items() if isinstance(value, float)}]


def _falling(scale: float) -> Record:
    return {"scale": scale, "power": -0.5}
