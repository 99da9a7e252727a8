"""Check a bare step function, and shrink a failure to a small case."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cvxbandits.check.report import Report
from cvxbandits.check.steps import check_steps
from cvxbandits.check.tolerance import Options
from cvxbandits.errors import InputError
from cvxbandits.formats.steps import StepRecord, answer
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.validation import Array, integer

SIZES = (2, 3, 5, 10, 30)


def check_step_function(
    function: Callable[..., Any],
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    mirror: bool = False,
    fixed: Regularizer | None = None,
    arms: int | None = None,
    cases: int = 100,
    seed: int = 0,
    **options: Any,
) -> Report:
    """Hold `function(losses)`, or with `mirror` `function(losses, previous)`, against the oracle.

    `fixed` terms are added as in a `Step`. It is tried on several numbers of arms unless `arms` is given. The options
    are `check_step`'s.
    """
    plain = _plain_steps(regularizer, domain, fixed, SIZES if arms is None else [integer(arms, "arms", 1)])
    raised: list[str] = []

    def record(step: Step) -> StepRecord:
        raised.clear()
        try:
            with np.errstate(all="ignore"):
                p = function(*(array.copy() for array in (step.losses, step.previous) if array is not None))
        except (ArithmeticError, ValueError, AssertionError, RuntimeError) as error:
            raised.append(f"It raised {type(error).__name__}: {error}")
            p = [np.nan] * step.arms
        return StepRecord(0, None, step, answer(p, step.arms))

    steps = list(_cases(plain, mirror, integer(cases, "cases", 1), np.random.default_rng(seed)))
    stated = Options.of(**options)
    report = check_steps(map(record, steps), stated)
    if report.first_mismatch is None:
        return report
    failures, step = report.failures, steps[report.first_mismatch - 1]

    def fails(candidate: Step) -> bool:
        return check_steps([record(candidate)], stated).verdict == "mismatch"

    while smaller := next(filter(fails, _simpler(step, shorter=arms is None)), None):
        step = smaller
    shrunk = check_steps([record(step)], stated)
    if not shrunk.mismatches:  # it fails only beside the others, which show its precision
        return report
    shrunk.precision, shrunk.worst = report.precision, None  # shrinking makes the error small, and not the fault
    shrunk.evidence += report.evidence  # many answers show the cause better than one
    before = "" if step.previous is None else f" and previous = {step.previous.tolist()}"
    shrunk.notes += [
        *raised,
        f"{failures} of {len(steps)} cases failed. This one has losses = {step.losses.tolist()}{before}.",
    ]
    return shrunk


def _plain_steps(regularizer: Regularizer, domain: Domain | None, fixed: Regularizer | None, wanted: Any) -> list[Step]:
    """A step without losses for each of the wanted numbers of arms that the terms and the domain allow."""
    allowed, reason = [], None
    for size in wanted:
        try:
            allowed.append(Step(np.zeros(size), regularizer, domain, fixed=fixed))
        except InputError as error:
            reason = error
    if not allowed:
        raise InputError(f"arms: give the number that the regularizer and the domain are for ({reason})")
    return allowed


def _cases(plain: list[Step], mirror: bool, count: int, generator: np.random.Generator) -> Iterator[Step]:
    """From easy to hard: the spread grows to 10⁴ times the weight, with ties, offsets and single losses mixed in."""
    weight = max(float(np.max(term.weight)) for term in plain[0].penalty.terms)
    for case, spread in enumerate(np.geomspace(0.1, 1e4, count)):
        step = plain[generator.choice(len(plain))]
        size = step.arms
        losses = generator.random(size)
        if case % 4 == 1:
            losses = losses.round()
        elif case % 4 == 2:
            losses *= np.arange(size) == generator.integers(size)  # as a bandit's estimate is
        elif case % 4 == 3:
            losses += generator.choice([-1, 1])
        previous = generator.dirichlet(np.ones(size)) * 0.999 + 0.001 / size if mirror else None
        if (signed := step.bounds()[0] < 0).any():
            losses *= np.where(signed, generator.choice([-1, 1], size), 1)
            previous = None if previous is None else previous * np.where(signed, generator.choice([-1, 1], size), 1)
        yield Step(weight * spread * losses, step.regularizer, step.domain, previous, fixed=step.fixed)


def _simpler(step: Step, shorter: bool) -> Iterator[Step]:
    """Steps with fewer arms, or with losses or a previous point that take fewer digits to write."""
    for losses, previous in _variations(step.losses, step.previous):
        if _length(losses, previous) < _length(step.losses, step.previous) and (shorter or len(losses) == step.arms):
            try:
                yield Step(losses + 0.0, step.regularizer, step.domain, previous, fixed=step.fixed)
            except InputError:
                continue


def _variations(losses: Array, previous: Array | None) -> Iterator[tuple[Array, Array | None]]:
    arms = len(losses)
    for arm in range(arms if arms > 2 else 0):
        rest = None if previous is None else np.delete(previous, arm)
        yield np.delete(losses, arm), None if rest is None else rest / abs(rest).sum()
    if previous is not None:
        yield losses, np.full(arms, 1 / arms)
        for digits in (1, 2, 3):
            rounded = previous[:-1].round(digits)
            yield losses, np.append(rounded, round(1 - rounded.sum(), digits))
    yield losses - losses.min(), previous
    for arm in range(arms):
        for value in (0.0, *(float(f"{losses[arm]:.{digits}g}") for digits in (1, 2, 4))):
            yield np.where(np.arange(arms) == arm, value, losses), previous


def _length(losses: Array, previous: Array | None) -> tuple[int, int, int]:
    written = repr(losses.tolist()) + ("" if previous is None else repr(previous.tolist()))
    return len(losses), int(np.count_nonzero(losses)), len(written)
