"""One learner in one environment, with everything that fixes the result."""

from __future__ import annotations

import platform
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from cvxbandits import __version__
from cvxbandits.engines import ENGINES
from cvxbandits.errors import InputError
from cvxbandits.experiments.audit import audit_plan
from cvxbandits.experiments.comparators import comparator_for, domain_of
from cvxbandits.experiments.environments import as_environment
from cvxbandits.experiments.environments.base import described
from cvxbandits.experiments.feedback import FEEDBACK
from cvxbandits.formats.trace_rounds import RoundReader
from cvxbandits.learners import Learner
from cvxbandits.learners.loss_ranges import ANY_FINITE, takes_any
from cvxbandits.learners.users import is_batch_safe
from cvxbandits.limits import MAX_ORACLE_ARMS, MAX_RECORDED, MAX_ROUNDS
from cvxbandits.validation import Array, choice, integer, numbers, require, shown

LOSSES, ARMS, LEARNER, AUDIT, FIRST_EXTRA = range(5)  # the random streams
MOST_AUDITS = 1_000_000  # they take the oracle about an hour
KEPT_PROBABILITIES = 4_000_000  # 32 MB for each job

Range = tuple[float, float]


class Pairing:
    """A learner and an environment that suit each other for these rounds. The learner is a copy."""

    def __init__(self, learner: Learner, environment: Any, rounds: int | None, rescale: Any = False) -> None:
        self.learner = checked_learner(learner).copy()
        self.feedback = FEEDBACK[learner.feedback]
        self.environment = environment = as_environment(environment)
        if learner.arms != environment.arms:
            raise InputError(f"the learner has {learner.arms} arms, and the environment {environment.arms}")
        environment.check_learner(learner)
        self.learner._additions |= environment.extras.keys()  # so that its guarantee knows of them
        if rounds is None and (rounds := environment.rounds or learner.horizon) is None:
            raise InputError("rounds: missing")
        self.rounds = integer(rounds, "rounds", 1, MAX_ROUNDS)
        if self.rounds > (environment.rounds or MAX_ROUNDS):
            raise InputError(f"rounds: the table has only {environment.rounds:,}, got {self.rounds:,}")
        self.span = span_of(rescale, environment.name, environment.loss_range, learner.loss_range)
        self.loss_range = self.span or learner.loss_range
        environment.check(self.rounds, *self.loss_range)

    def rescaled(self, losses: Array) -> Array:
        """The losses as the learner gets them."""
        return rescaled(losses, self.span, self.learner.loss_range)


class Job(Pairing):
    """The runs of one pairing, checked and ready to play. The arguments are those of `simulate`."""

    def __init__(
        self,
        learner: Learner,
        environment: Any,
        rounds: int | None,
        runs: int,
        seed: int | None,
        checkpoints: Any,
        segments: int | None,
        distinct: int | None,
        rescale: Any,
        audit: int,
        comparator: Any,
    ) -> None:
        super().__init__(learner, environment, rounds, rescale)
        self.runs = integer(runs, "runs", 1, MAX_RECORDED)
        self.seed = fixed_seed(seed)
        self.checkpoints = checked_checkpoints(checkpoints, self.rounds)
        if self.runs * len(self.checkpoints) > MAX_RECORDED:
            sizes = f"{self.runs:,} runs × {len(self.checkpoints):,} checkpoints"
            raise InputError(f"{sizes} is past the limit of {MAX_RECORDED:,}; keep fewer checkpoints")
        self.comparator = comparator_for(learner, self.environment, self.rounds, segments, distinct, comparator)
        self.chosen_domain = None if comparator is None else self.comparator.domain
        extras = self.environment.extras
        self.peeks = self.environment.oblivious and any(extra.peeks for extra in extras.values())
        self.round_numbers = learner.arms * (getattr(learner, "experts", 1) if "advice" in extras else 1)
        self.engine = engine_name(learner)
        count = integer(audit, "audit", 0, MOST_AUDITS)
        if self.engine == "oracle":  # it proves every step anyway
            count = 0
        if count and learner.arms > MAX_ORACLE_ARMS:
            raise InputError(f"audit: the oracle takes up to {MAX_ORACLE_ARMS:,} arms; give audit = 0")
        self.audits = audit_plan(count, self.rounds, self.runs, self.stream(0, AUDIT))
        self.kept_runs = min(self.runs, KEPT_PROBABILITIES // (len(self.checkpoints) * learner.arms))
        self.label, self.setting = learner.name, self.environment.name
        self.swept: dict[str, Any] = {}

    @cached_property
    def plays_alone(self) -> bool:
        """Does each run need a batch of its own?"""
        learner = self.learner
        return self.runs == 1 or any(p.randomised for p in learner._walk()) or not is_batch_safe(learner)

    def stream(self, run: int, purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(run, purpose)))

    def check_traceable(self) -> None:
        if self.learner.round > 1:
            raise InputError("a trace starts in round 1, and this learner had played before")
        RoundReader(self.learner)  # for its checks

    def to_record(self) -> dict[str, Any]:
        learner = self.learner
        return {
            "learner": {"name": learner.name} | {key: described(value) for key, value in learner.parameters.items()},
            "environment": self.environment.to_record(),
            "engine": self.engine,
            "rounds": self.rounds,
            "runs": self.runs,
            "seed": self.seed,
            "checkpoints": self.checkpoints.tolist(),
            "segments": self.comparator.segments,
            "distinct": self.comparator.distinct,
            "rescale": list(self.span) if self.span else False,
            "audit": len(self.audits),
        } | ({} if self.chosen_domain is None else {"comparator": self.chosen_domain.to_record()})


def checked_learner(learner: Any) -> Learner:
    if not isinstance(learner, Learner):
        raise InputError(f'expected a learner, such as cb.learner("exp3", arms=2), got {shown(learner)}')
    if learner.batch:
        raise InputError("batch: expected a single learner; runs are batched for you")
    feedback = FEEDBACK[choice(learner.feedback, FEEDBACK, "feedback")]
    if feedback.draws == "arm" and domain_of(learner) is not None:
        learner.copy().choose()  # it refuses a domain whose points are not distributions
    return learner


def fixed_seed(seed: Any) -> int:
    """The seed, checked. For None it is a fresh one, which results then record."""
    return integer(np.random.SeedSequence().entropy if seed is None else seed, "seed")


def engine_name(learner: Learner) -> str:
    home = getattr(learner.engine, "__module__", None) or ""
    return next((name for name, package in ENGINES.items() if home.startswith(package)), "custom")


def state_size(learner: Learner) -> int:
    """How many numbers make up one learner's state."""
    arrays = (getattr(part, name) for part in learner._walk() for name in part.state)
    return max(learner.arms, sum(value.size for value in arrays if isinstance(value, np.ndarray)))


def steps_a_round(learner: Learner) -> int:
    """At most how many steps one learner solves in a round."""
    return sum(int(np.prod(part.batch)) for part in learner._walk())


@cache
def versions() -> dict[str, str]:
    packages = ("numpy", "numba", "scipy", "cvxpy", "clarabel", "python-flint")
    libraries = {name: version(name) for name in packages}
    return {"cvxbandits": __version__, **libraries, "python": platform.python_version()}


def rescaled(losses: Array, span: Range | None, accepted: Range) -> Array:
    if span is None:
        return losses
    (least, most), (low, high) = span, accepted
    return low + (high - low) * ((losses - least) / (most - least))


def span_of(rescale: Any, source: str, served: Range, accepted: Range) -> Range | None:
    """The range of losses to map onto the one that the learner accepts, if it does not lie inside that."""
    if rescale is False:
        return None
    if rescale is True:
        if served == ANY_FINITE and not takes_any(accepted):
            raise InputError(f"rescale: the losses of {source} have no known bounds; give [least, most]")
        least, most = served
    else:
        given = numbers(rescale, "rescale")
        if given.shape != (2,) or not given[0] < given[1]:
            raise InputError(f"rescale: expected true, false or [least, most], got {shown(rescale)}")
        least, most = given.tolist()
    if takes_any(accepted) or accepted[0] <= least <= most <= accepted[1]:
        return None
    return least, most if most > least else least + max(1.0, abs(least))


def checked_checkpoints(given: Any, rounds: int) -> Array:
    if isinstance(given, str):
        kind = choice(given, ["all", "log"], "checkpoints")
        given = rounds if kind == "all" else np.geomspace(1, rounds, 100).round()
    if not np.iterable(given):
        count = integer(min(integer(given, "checkpoints", 1), rounds), "checkpoints", 1, MAX_RECORDED)
        return np.arange(1, count + 1) * rounds // count
    listed = numbers(list(given), "checkpoints")
    require(
        (listed >= 1) & (listed <= rounds) & (listed % 1 == 0), listed, "checkpoints", f"a round from 1 to {rounds}"
    )
    return np.union1d(listed.astype(int), [rounds])
