"""Check a bare step function, and shrink a failure to a small case."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cvxbandits.check.report import Report
from cvxbandits.check.steps import answered, as_reference, check_steps, shape_of
from cvxbandits.check.tolerance import Options
from cvxbandits.errors import InputError, ProofError
from cvxbandits.formats.steps import StepRecord
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.validation import Array, integer

SIZES = (2, 3, 5, 10, 30)
PROGRAM_ERRORS = (ArithmeticError, ValueError, AssertionError, RuntimeError)  # these count as a wrong answer

Case = tuple[Array, Array | None]  # the losses, and the previous point of a mirror step


def check_step_function(
    function: Callable[..., Any],
    regularizer: Regularizer | Callable[..., Any],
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

    The reference is the `Step` with this regularizer, domain and `fixed` terms. In place of those you may give a
    function that takes the same arguments as yours, and returns a cvxpy problem in one variable or a `Step`.
    It is tried on several numbers of arms unless `arms` is given. The options are `check_step`'s.
    """
    reference, stated = _Reference(regularizer, domain, fixed), Options.of(**options)
    plain = reference.plain(SIZES if arms is None else [integer(arms, "arms", 1)], mirror)
    raised: list[str] = []

    def records(wanted: list[Case]) -> Iterator[tuple[Case, StepRecord]]:
        for case in wanted:
            if (posed := reference.posed(case)) is None:
                continue
            raised.clear()
            try:
                with np.errstate(all="ignore"):
                    p = _called(function, case)
            except PROGRAM_ERRORS as error:
                raised.append(f"It raised {type(error).__name__}: {error}")
                p = np.full(shape_of(posed), np.nan)
            yield case, answered(posed, p)

    def alone(case: Case) -> Report:
        return check_steps([record for _, record in records([case])], stated)

    reference.refusals.clear()
    tried = list(records(list(_cases(plain, mirror, integer(cases, "cases", 1), np.random.default_rng(seed)))))
    report = check_steps([record for _, record in tried], stated)
    if refusals := reference.refusals:
        report.notes.append(f"{len(refusals)} of {cases} cases have no proved answer. In the first, {refusals[0]}.")
    if report.first_mismatch is None:
        return report

    case = min((tried[each.position - 1][0] for each in report.mismatches), key=lambda case: len(case[0]))
    while smaller := next((each for each in _simpler(case, arms is None) if alone(each).mismatches), None):
        case = smaller
    shrunk = alone(case)
    if not shrunk.mismatches:  # it fails only beside the others, which show its precision
        return report
    shrunk.precision, shrunk.worst = report.precision, None  # shrinking makes the error small, and not the fault
    if report.evidence is not None:
        shrunk.evidence += report.evidence  # many answers show the cause better than one
    losses, previous = case
    before = "" if previous is None else f" and previous = {previous.tolist()}"
    shrunk.notes += [
        *raised,
        f"{report.failures} of {len(tried)} cases failed. This one has losses = {losses.tolist()}{before}.",
    ]
    return shrunk


def _called(function: Callable[..., Any], case: Case) -> Any:
    return function(*(array.copy() for array in case if array is not None))


class _Reference:
    """What poses each case. `refusals` says why some had no answer."""

    def __init__(self, regularizer: Any, domain: Domain | None, fixed: Regularizer | None) -> None:
        self.refusals: list[Exception] = []
        self.pose = lambda losses, previous=None: Step(losses, regularizer, domain, previous, fixed=fixed)
        if callable(regularizer) and not isinstance(regularizer, type):
            if domain is not None or fixed is not None:
                raise InputError("domain, fixed: a function that poses the problem has to say these itself")
            self.pose = regularizer

    def posed(self, case: Case) -> Any:
        """The case's step or problem. None if it does not fit, or has no unique minimiser, as in a tie."""
        try:
            posed = as_reference(_called(self.pose, case))
            if not isinstance(posed, Step):
                posed.solve()
        except (ValueError, ProofError) as error:  # cvxpy and NumPy raise the first for shapes that do not fit
            self.refusals.append(error)
            return None
        return posed

    def plain(self, wanted: Any, mirror: bool) -> dict[int, Any]:
        """The reference for small, distinct losses, at each of the wanted numbers of arms that it allows."""
        cases = {size: (np.linspace(0.1, 0.2, size), np.full(size, 1 / size) if mirror else None) for size in wanted}
        allowed = {size: posed for size, case in cases.items() if (posed := self.posed(case)) is not None}
        if not allowed:
            sizes, error = ", ".join(map(str, wanted)), self.refusals[-1]
            raise InputError(f"{error}. The reference has no answer for {sizes} arms; for others, give `arms`")
        return allowed


def _cases(plain: dict[int, Any], mirror: bool, count: int, generator: np.random.Generator) -> Iterator[Case]:
    """From easy to hard: the spread grows to 10⁴ times the weight, with ties, offsets and single losses mixed in."""
    sizes, first = list(plain), next(iter(plain.values()))
    weight = max(float(np.max(term.weight)) for term in first.penalty.terms) if isinstance(first, Step) else 1.0
    for case, spread in enumerate(np.geomspace(0.1, 1e4, count)):
        size = sizes[generator.choice(len(sizes))]
        losses = generator.random(size)
        if case % 4 == 1:
            losses = losses.round()
        elif case % 4 == 2:
            losses *= np.arange(size) == generator.integers(size)  # as a bandit's estimate is
        elif case % 4 == 3:
            losses += generator.choice([-1, 1])
        previous = generator.dirichlet(np.ones(size)) * 0.999 + 0.001 / size if mirror else None
        if (signed := np.resize(plain[size].bounds()[0] < 0, size)).any():
            losses *= np.where(signed, generator.choice([-1, 1], size), 1)
            previous = None if previous is None else previous * np.where(signed, generator.choice([-1, 1], size), 1)
        yield weight * spread * losses, previous


def _simpler(case: Case, shorter: bool) -> Iterator[Case]:
    """Cases with fewer arms, or with losses or a previous point that take fewer digits to write."""
    for losses, previous in _variations(*case):
        if _length(losses, previous) < _length(*case) and (shorter or len(losses) == len(case[0])):
            yield losses + 0.0, previous


def _variations(losses: Array, previous: Array | None) -> Iterator[Case]:
    arms = len(losses)
    if arms > 2:
        for arm in range(arms):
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
