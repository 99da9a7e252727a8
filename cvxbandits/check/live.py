"""Check a live Python object, by recording a trace of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from cvxbandits.check.functions import PROGRAM_ERRORS
from cvxbandits.check.report import Report
from cvxbandits.check.scenarios import EXTRAS, SCENARIOS, Scenario, drawn_arm, drawn_extras, long_run, shown_feedback
from cvxbandits.check.tolerance import Options
from cvxbandits.check.traces import check_trace
from cvxbandits.check.verdict import joined
from cvxbandits.errors import InputError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.steps import answer
from cvxbandits.formats.trace_rounds import RoundReader
from cvxbandits.formats.traces import Trace
from cvxbandits.learners import Learner
from cvxbandits.learners.loss_ranges import takes_any
from cvxbandits.learners.options import check_use
from cvxbandits.schedules import Logged
from cvxbandits.validation import choice, shown

RAREST = 1e-3  # a forced arm is at least this likely, so that its importance weight stays moderate


def check_learner(
    make: Callable[[], Any],
    reference: Learner,
    scenario: Iterable[str] | str = tuple(SCENARIOS),
    seed: int = 0,
    *,
    extras: Iterable[str] | str = (),
    **options: Any,
) -> Report:
    """Drive a fresh `make()` through each scenario, and hold it against `reference`. The options are `check_file`'s.

    The report is that of the first scenario with a mismatch, or else of the first that is inconclusive, or else of all.
    The object needs `probabilities()`, and `update` with the keywords that the reference takes. `extras` adds
    random values of `awake`, `hint`, `eta` or `gamma` to the first, and of `delay` to the second. A reference that
    needs `advice` or a logged rate gets it unasked. An error in your code counts as a mismatch in that round.

    ordinary   400 random rounds
    ties       all arms tie, and then two groups take turns
    extremes   the two ends of the loss range, and numbers very near them
    rare-arms  every fifth round plays the least likely arm whose probability is at least 0.001
    one-sided  one arm always wins, for long enough to overflow at the learner's rate
    all-lose   every arm loses nearly always, so weights that are never normalised underflow together
    reversal   a one-sided run, and then the opposite one
    """
    names = [choice(name, SCENARIOS, "scenario") for name in ([scenario] if isinstance(scenario, str) else scenario)]
    if not names:
        raise InputError("scenario: expected at least one")
    if not isinstance(reference, Learner) or reference.round > 1:
        raise InputError(f"reference: expected a learner that has not played yet, got {shown(reference)}")
    keys = {choice(key, EXTRAS, "extra") for key in ([extras] if isinstance(extras, str) else extras)}
    keys |= {key for key in ("eta", "gamma") if isinstance(getattr(reference, key, None), Logged)}
    if "advice" in reference.takes:
        keys.add("advice")
    for key in keys:
        check_use(reference, key)
    reports, exact = [], Options.of(**options, sampled=False)._replace(exact_inputs=True)
    for name in names:
        reports.append(_in_scenario(make, reference, name, sorted(keys), seed, exact))
        if reports[-1].mismatches:
            return reports[-1]
    if len(reports) == 1 or not all(reports):
        return min(reports, key=bool)
    return replace(reduce(joined, reports), history=None, worst=None, notes=[f"Scenarios: {', '.join(names)}."])


def _in_scenario(
    make: Callable[[], Any], reference: Learner, scenario: str, keys: list[str], seed: int, options: Options
) -> Report:
    theirs = make()
    if not (hasattr(theirs, "probabilities") and hasattr(theirs, "update")):
        raise InputError(
            f"make: expected it to return an object with probabilities() and update(), got {shown(theirs)}"
        )
    notes = [f"Scenario: {', with '.join([scenario, *keys])}."]
    rounds = enumerate(_play(theirs, reference, SCENARIOS[scenario], keys, seed, notes), 1)
    report = check_trace(Trace.read(RoundReader(reference), rounds, "round"), options)
    report.notes += notes
    return report


def _play(
    theirs: Any, reference: Learner, scenario: Scenario, keys: list[str], seed: int, notes: list[str]
) -> Iterator[Record]:
    """The rounds, up to the first at which their numbers are unusable or their code raises."""
    generator, arms = np.random.default_rng(seed), reference.arms
    low, high = reference.loss_range
    if takes_any((low, high)):
        low, high = -1.0 if reference.feedback == "full" else 0.0, 1.0
    feedback: Record = {}
    for t, losses in enumerate(low + (high - low) * scenario.losses(generator, arms, long_run(reference)), 1):
        known = drawn_extras(keys, reference, losses, generator)
        delay = {"delay": known.pop("delay")} if "delay" in known else {}
        try:
            with np.errstate(all="ignore"):
                if feedback:
                    theirs.update(**_copied(feedback))
                given = theirs.probabilities(**_copied(known))
        except PROGRAM_ERRORS as error:
            notes.append(f"Before round {t:,} it raised {type(error).__name__}: {error}")
            given = [np.nan] * arms
        with located(f"round {t}"):
            p = answer(given, arms)
        usable = bool(np.isfinite(p).all() and (reference.feedback == "full" or p.max() > 0))
        arm = drawn_arm(reference, p if usable else np.ones(arms), generator.random())
        if scenario.forced and t % 5 == 0 and usable and reference.feedback != "semi-bandit":
            arm = int(np.where(p >= min(RAREST, p.max()), p, np.inf).argmin())
        feedback = shown_feedback(reference, losses, arm) | delay
        yield {"p": p} | known | feedback
        if not usable:
            return


def _copied(values: Record) -> Record:
    """A copy of the values, since their code may write into what it is given."""
    return {key: value.copy() if isinstance(value, np.ndarray | list) else value for key, value in values.items()}
