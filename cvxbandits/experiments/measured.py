"""The numbers from one learner's runs in one environment, and what may be said of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cvxbandits.experiments.audit import Audit
from cvxbandits.experiments.job import Job, versions
from cvxbandits.experiments.play import Part
from cvxbandits.experiments.tuning import Tuning
from cvxbandits.experiments.wording import figure
from cvxbandits.learners import Guarantee
from cvxbandits.validation import Array, choice, within


class Measured:
    """A `Result` without its tables and pictures."""

    def __init__(self, job: Job, parts: Sequence[Part], tuning: Tuning | None = None) -> None:
        self.job, self.checkpoints, self.tuning = job, job.checkpoints, tuning
        runs = np.concatenate([part.runs for part in parts])
        _, order = np.unique(runs, return_index=True)
        _, kept = np.unique(runs[runs < job.kept_runs], return_index=True)
        self.measures = {
            name: np.concatenate([part.measures[name] for part in parts])[order] for name in parts[0].measures
        }
        self.probabilities = np.concatenate([part.probabilities for part in parts])[kept]
        self.own_audit = Audit.of_all(part.audit for part in parts)
        self.pseudo_regret = self.measures.get("pseudo_regret")
        self.expected_regret, self.realised_regret = self.measures["expected_regret"], self.measures["realised_regret"]
        self.kind = "expected_regret" if self.pseudo_regret is None else "pseudo_regret"
        self.regret = self.measures[self.kind]

    @property
    def specification(self) -> dict[str, Any]:
        """All that fixes the result, as JSON can hold it."""
        return self.job.to_record() | {"versions": dict(versions())}

    def named(self, measure: str) -> str:
        name = choice(measure, ["regret", *self.measures], "measure")
        return self.kind if name == "regret" else name

    def is_upper_bound(self, measure: str = "regret") -> bool:
        """Was the comparator's limit on distinct arms dropped, in a way that may have raised this measure?"""
        name, against, environment = self.named(measure), self.job.comparator, self.job.environment
        if against.exact or name not in ("pseudo_regret", "expected_regret", "realised_regret"):
            return False
        if name != "pseudo_regret" or {"awake", "advice"} & environment.extras.keys():
            return True
        has_planted = against.segments >= environment.segments and against.distinct >= (environment.distinct or 1)
        best_in_every_round = environment.gaps is not None or (environment.planted and has_planted)
        return not best_in_every_round

    def words(self, measure: str = "regret") -> str:
        """A measure's name for people."""
        name = self.named(measure)
        words = {
            "pseudo_regret": "pseudo-regret",
            "static_regret": f"regret against the best {self.job.comparator.noun}",
        }
        text = words.get(name, name.replace("_", " "))
        return f"upper bound on {text}" if self.is_upper_bound(name) else text

    def interval(self, measure: str = "regret", level: float = 0.95) -> tuple[Array, Array, Array]:
        """At each checkpoint, the mean over the runs and the ends of its Student interval (NaN for one run)."""
        return student_interval(self.measures[self.named(measure)], level)

    def guarantee(self) -> Guarantee | None:
        """The learner's guarantee, if it has a value and speaks of the regret that was measured."""
        return None if self._why_no_bound() else self.job.learner.guarantee(self.job.rounds)

    def _why_no_bound(self) -> str:
        learner, against = self.job.learner, self.job.comparator
        promise = learner.guarantee(self.job.rounds)
        distinct = getattr(learner, "distinct", learner.arms)
        covered = promise.segments >= against.segments and distinct >= against.distinct
        adaptive = self.job.feedback.draws and not self.job.environment.oblivious
        advice = self.job.environment.extras.get("advice")
        reasons = {
            "no explicit bound": promise.bound is None,
            "none against this comparator": (against.switches and not covered) or self.job.chosen_domain is not None,
            "none unless an expert is known to be uniform": advice is not None and not advice.uniform_expert,
            "none for a portfolio": "wealth" in self.measures,
            "none under corruption": "corruption" in self.measures,
            "none against an adaptive adversary": adaptive,
            "none for rescaled losses": self.job.span is not None,
            "none after earlier rounds": learner.round > 1,
            "none for an upper bound on regret": self.is_upper_bound(),
        }
        return next((reason for reason, found in reasons.items() if found), "")

    def needs(self) -> str:
        """What a guarantee that does not apply would need."""
        promise = self.guarantee()
        return "" if promise is None or promise.applies else f"needs {', and '.join(promise.unmet)}"

    def bound_text(self) -> str:
        """The guarantee's value, or why there is none."""
        if (promise := self.guarantee()) is None:
            return self._why_no_bound()
        if not promise.applies:
            return "does not apply"
        return f"{figure(promise.bound)} (vacuous)" if promise.vacuous else figure(promise.bound)


def student_interval(values: Array, level: float = 0.95) -> tuple[Array, Array, Array]:
    """The mean over the first axis, and the ends of its confidence interval (NaN for one value)."""
    from scipy.special import stdtrit

    tail, runs = (1 + within(level, "level", 0, 1 - 1e-12, above=True)) / 2, len(values)
    half = stdtrit(runs - 1, tail) * values.std(axis=0, ddof=1) / math.sqrt(runs) if runs > 1 else math.nan
    mean = values.mean(axis=0)
    return mean, mean - half, mean + half
