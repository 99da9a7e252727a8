"""Hold your own Python code against the oracle, from your own tests.

Your learner needs `probabilities()` and `update(...)`, with the keywords that the reference takes. A
few lines of adapter give it those, and it inherits from nothing.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from cvxbandits.check.functions import check_step_function
from cvxbandits.check.live import check_learner
from cvxbandits.check.report import Report
from cvxbandits.check.rules import check_rule
from cvxbandits.check.scenarios import SCENARIOS
from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike
from cvxbandits.learners import Learner
from cvxbandits.problem.terms import Regularizer

__all__ = [
    "SCENARIOS",
    "assert_learner",
    "assert_rule",
    "assert_step_function",
    "check_learner",
    "check_step_function",
    "parametrize_with_checks",
]


def assert_learner(
    make: Callable[[], Any], reference: Learner, scenarios: Iterable[str] | str = tuple(SCENARIOS), **options: Any
) -> None:
    """Raise AssertionError, with the report, unless a fresh `make()` matches `reference` in every scenario."""
    _require_match(check_learner(make, reference, scenarios, **options))


def parametrize_with_checks(
    pairs: Iterable[tuple[Callable[[], Any], Learner]], scenarios: Iterable[str] = tuple(SCENARIOS), **options: Any
) -> Any:
    """A pytest decorator that gives a test the argument `check`, once for each (make, reference) and scenario."""
    import pytest

    names = list(scenarios)
    checks = [
        pytest.param(partial(assert_learner, make, reference, name, **options), id=f"{reference.name}-{name}")
        for make, reference in pairs
        for name in names
    ]
    return pytest.mark.parametrize("check", checks)


def assert_step_function(
    function: Callable[..., Any],
    regularizer: Regularizer | Callable[..., Any],
    *arguments: Any,
    save: PathLike | None = None,
    **options: Any,
) -> None:
    """Raise AssertionError unless `check_step_function` finds a match. The shrunk failure is saved as a step record."""
    _require_match(check_step_function(function, regularizer, *arguments, **options), save)


def assert_rule(rule: Callable[..., Any], log: Any, start: Mapping[str, Any] | None = None, **options: Any) -> None:
    """Raise AssertionError, with the report, unless `check_rule` finds that the log matches the rule."""
    __tracebackhide__ = True
    if not (report := check_rule(rule, log, start, **options)):
        raise AssertionError(str(report))


def _require_match(report: Report, save: PathLike | None = None) -> None:
    __tracebackhide__ = True
    if report:
        return
    if report.mismatches:
        try:
            report.save_reproduction(save)
        except InputError as error:  # such as a custom regularizer, which fits in no file
            report.notes.append(f"It was not saved: {error}.")
    raise AssertionError(str(report))
