"""Check a live Python object, by recording a trace of it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cvxbandits.check.report import Report
from cvxbandits.check.scenarios import SCENARIOS, Scenario, long_run
from cvxbandits.check.traces import check_trace
from cvxbandits.errors import InputError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.steps import answer
from cvxbandits.formats.traces import RoundReader, Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.base import ANY_FINITE
from cvxbandits.learners.estimators import Observed
from cvxbandits.solvers.fast.draw import draw
from cvxbandits.validation import choice, shown

RAREST = 1e-3  # a forced arm is at least this likely, so that its importance weight stays moderate


def check_learner(
    make: Callable[[], Any], reference: Learner, scenario: str = "ordinary", seed: int = 0, **options: Any
) -> Report:
    """Drive `make()` through a scenario, and hold it against a fresh `reference`. The options are `check_trace`'s.

    The object needs `probabilities()`, and `update` with the keywords that the reference takes.
    """
    plan = SCENARIOS[choice(scenario, SCENARIOS, "scenario")]
    if not isinstance(reference, Learner) or reference.round > 1:
        raise InputError(f"reference: expected a learner that has not played yet, got {shown(reference)}")
    theirs = make()
    if not (hasattr(theirs, "probabilities") and hasattr(theirs, "update")):
        raise InputError(
            f"make: expected it to return an object with probabilities() and update(), got {shown(theirs)}"
        )
    reader, notes = RoundReader(reference), [f"Scenario: {scenario}."]
    trace = Trace(reference, reader.chunks(enumerate(_play(theirs, reference, plan, seed, notes), 1)))
    report = check_trace(trace, sampled=False, **options)
    report.notes += notes
    return report


def _play(theirs: Any, reference: Learner, scenario: Scenario, seed: int, notes: list[str]) -> Iterator[Record]:
    """The rounds, up to the first at which their numbers are unusable or their code raises."""
    generator, arms = np.random.default_rng(seed), reference.arms
    low, high = (
        (-1.0, 1.0) if reference.loss_range == ANY_FINITE and reference.feedback == "full" else reference.loss_range
    )
    low, high = (0.0, 1.0) if high > 1e300 else (low, high)
    feedback: Record = {}
    for t, losses in enumerate(low + (high - low) * scenario.losses(generator, arms, long_run(reference)), 1):
        try:
            with np.errstate(all="ignore"):
                if feedback:
                    theirs.update(
                        **{key: np.array(value) if key == "losses" else value for key, value in feedback.items()}
                    )
                given = theirs.probabilities()
        except (ArithmeticError, ValueError, AssertionError, RuntimeError) as error:
            notes.append(f"Before round {t:,} it raised {type(error).__name__}: {error}")
            given = [np.nan] * arms
        with located(f"round {t}"):
            p = answer(given, arms)
        usable = bool(np.isfinite(p).all() and p.max() > 0)
        arm = draw(np.maximum(p, 0) / np.maximum(p, 0).sum(), generator.random()) if usable else 0
        if scenario.forced and t % 5 == 0 and usable:
            arm = int(np.where(p >= min(RAREST, p.max()), p, np.inf).argmin())
        if reference.feedback == "bandit":
            feedback = {"arm": arm, "loss": float(losses[arm])}
        elif isinstance(reference.estimator, Observed):
            graph = getattr(reference, "graph", None)
            seen = reference.estimator.seen(arm) if graph is None else graph.shows[arm]
            feedback = {"arm": arm, "losses": np.where(seen, losses, np.nan)}
        else:
            feedback = {"losses": losses}
        yield {"p": p} | feedback
        if not usable:
            return
