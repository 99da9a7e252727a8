"""Judge answers to single steps. Each is a run of its own, with its own precision."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvxbandits import validation
from cvxbandits.check.comparison import MOST_ERROR, Comparison, faults, infeasibilities
from cvxbandits.check.report import Report
from cvxbandits.check.sensitivity import step_sensitivity
from cvxbandits.check.tolerance import Options, Rounding, Shown
from cvxbandits.check.verdict import Block, Judgement, joined, judge
from cvxbandits.engines import is_problem, solve
from cvxbandits.errors import InputError, located
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.jsonl import json_line
from cvxbandits.formats.steps import StepRecord, answer, written
from cvxbandits.precision import DOUBLE, IN_FULL, TINY, USUAL_DIGITS, Precision
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxbandits.check.problems import OneVariable

MISMATCHES_KEPT = 10
STEPS_READ = 200  # the first so many are explained, and the first so many mismatches
TOGETHER = 100  # records; short numbers take their precision from so many
UNUSUAL = 25  # times the error of a well-conditioned step; a step that passes with more is named


class Answer(NamedTuple):
    """A step of a file, counted from 1, as it was judged."""

    position: int
    step: Step
    comparison: Comparison
    rounding: Rounding
    failed: bool


def check_step(
    step: Step | cp.Problem, p: Any, precision: str | int | None = None, tolerance: float | None = None
) -> Report:
    """Check your answer `p` to a step, or to a cvxpy problem in one variable, and return a `Report`.

    The options are `check_file`'s. The problem and its variable stay as they are.

    >>> import cvxbandits as cb
    >>> check_step(cb.Step([0, 1], cb.Shannon()), [0.731059, 0.268941]).verdict
    'match'
    """
    return check_steps([answered(as_reference(step), p)], Options.of(precision, tolerance))


def as_reference(step: Any) -> Step | OneVariable:
    if is_problem(step):
        from cvxbandits.check.problems import OneVariable  # which loads cvxpy

        return OneVariable(step)
    if not isinstance(step, Step):
        raise InputError(f"expected a Step or a cvxpy Problem, got {validation.shown(step)}")
    if step.batch:
        raise InputError("expected one step and not a batch; check each of step.rows()")
    return step


def shape_of(reference: Step | OneVariable) -> tuple[int, ...]:
    return (reference.arms,) if isinstance(reference, Step) else reference.variable.shape


def answered(reference: Step | OneVariable, p: Any) -> StepRecord:
    return StepRecord(0, None, reference, answer(p, *shape_of(reference)).ravel())  # type: ignore[arg-type]


def check_steps(records: Iterable[StepRecord], options: Options) -> Report:
    """Hold each record's answer against the oracle. Only a step that was read from a line can have been printed."""
    whole, kept, notes = None, list[Answer](), dict[str, list[str]]()
    coarsest: Rounding | None = None
    for position, (record, shown) in enumerate(_with_precision(iter(records)), 1):
        with located(f"line {record.line}" if record.line else "the step"):
            verify = whole is None or whole.failures < MISMATCHES_KEPT
            judged = judge(_subject(record, shown, position - 1, options, verify), options)
        report, rounding = _completed(judged, record), judged.rounding
        whole = report if whole is None else joined(whole, report, MISMATCHES_KEPT)
        is_wanted = len(kept) < STEPS_READ or (report.mismatches and whole.failures <= STEPS_READ)
        if judged.around and is_wanted and isinstance(record.step, Step):
            comparison = judged.around[0].comparison.row(0)
            kept.append(Answer(position, record.step.row(), comparison, rounding, bool(report.mismatches)))
        if not (report.blind or notes.get(report.verdict)):  # the notes of other steps would say the same again
            notes[report.verdict] = report.notes
        coarsest = max(
            coarsest or rounding, rounding, key=lambda each: (-each.arithmetic.bits, -each.printed["p"].digits)
        )
    if whole is None:
        return Report("inconclusive", "step", 0, "none")
    if whole.mismatches:
        whole.evidence = kept or None
    elif not whole.blind:
        whole.notes, whole.precision = notes[whole.verdict], str(coarsest)
    return whole


def _with_precision(records: Iterator[StepRecord]) -> Iterator[tuple[StepRecord, Shown]]:
    """Each record, with the precision that its numbers show.

    An answer shows its own. Short numbers, and a few such as 1.0000001, take after the file's others.
    """
    seen, inputs = Precision(), {"losses": Precision(), "previous": Precision()}
    while chunk := list(islice(records, TOGETHER)):
        for record in chunk:
            if record.p is None:
                raise InputError(f"line {record.line}: p: missing; `check` needs the answer to judge")
            seen = seen.including(record.p)
        for name, column in inputs.items():
            values = [getattr(record.step, name) for record in chunk if record.line]
            inputs[name] = column.including(np.concatenate([[], *(each for each in values if each is not None)]))
        for record in chunk:
            own = Precision().including(record.p)  # type: ignore[arg-type]
            short = own.digits < USUAL_DIGITS and own.decimals < USUAL_DIGITS + 2
            few = not own.widened and own.digits > USUAL_DIGITS and len(own.sample) < 4
            doubles = (few or own.digits > 10) and not seen.possible  # which happen to be short
            yield record, Shown({"p": seen if short or doubles else own}, dict(inputs), typed=True)


def _completed(judged: Judgement, record: StepRecord) -> Report:
    """The step's report, with the way to reproduce a mismatch, or a note on a match that is unusually far off."""
    report = judged.report
    if report.mismatches:
        report.mismatches[0] = report.mismatches[0]._replace(id=record.id)
        if isinstance(record.step, Step):  # no file can hold a cvxpy problem
            report.reproduce = partial(save_record, record.step, report.mismatches[0].comparison.given, record.id)
        alone = Precision().including(report.mismatches[0].comparison.given)  # may be rounder than its file
        options = judged.options
        if not options.stated and alone.digits < USUAL_DIGITS:
            options = options._replace(digits=min(judged.rounding.printed["p"].digits, IN_FULL.digits))
        report.flags = options.flags()
    elif report and not report.notes:
        comparison = judged.around[0].comparison
        usual = UNUSUAL * judged.rounding.one_step("p", comparison.truth) + 2 * comparison.resolution
        if (abs(comparison.given - comparison.truth) > usual).any():
            off = f"Step {judged.subject.offset + 1} is off by {comparison.visible_errors.max():.1e}"
            report.notes.append(f"{off}, which its conditioning allows at {judged.rounding}.")
    return report


@dataclass
class OneAnswer:
    """One answer as the judge's subject. `block` holds it against the truth, whatever problem that solves."""

    columns: Shown
    block: Callable[[Rounding], Block]
    offset: int = 0
    unit, count, first_arm, of_sets = "step", 1, 0, False

    def shown(self, rows: int | None = None) -> Shown:
        return self.columns if rows is None else Shown({}, {})

    def replay(self, rounding: Rounding) -> Iterator[Block]:
        yield self.block(rounding)


def _subject(record: StepRecord, shown: Shown, offset: int, options: Options, verify: bool) -> OneAnswer:
    """A record as the judge's subject. With `verify`, a mismatch gets a second opinion."""
    step, solved = record.step, cache(lambda: solve(record.step).p)
    assert record.p is not None
    given = record.p
    if not isinstance(step, Step):
        return OneAnswer(shown, partial(step.block, given, offset + 1, options), offset)

    def block(rounding: Rounding) -> Block:
        truth, slack = solved(), rounding.one_step("p", given)
        largest = 0.0 if step.penalty.steep(step.arms).all() else np.abs(truth).max()
        compared = partial(rounding.compare, "p", given[None], truth[None], largest=largest)
        comparison = compared(sensitivity=0.0)
        if options.stated or comparison.excess.max() > 1:  # otherwise no sensitivity could change the verdict
            comparison = compared(sensitivity=step_sensitivity(step, truth, rounding))
        blur = min(comparison.tolerance.sum() / max(abs(truth).sum(), TINY), MOST_ERROR)  # of a multiplier

        def confirm(_: int) -> tuple[str, ...]:
            if verify:
                second_opinion(step, truth)
            return infeasibilities(given, step.domain, slack, masked=step.losses == np.inf)

        found = faults(comparison, step.domain, slack + blur * abs(given))
        return Block(offset + 1, comparison, found, _unmoved(step, truth), confirm)

    return OneAnswer(shown, block, offset)


def _unmoved(step: Step, truth: Array) -> Array | None:
    """The answer of a program that ignores the losses. If that is the right one, it is no test of anything."""
    level = 0.0 if step.domain.coordinatewise and not step.domain.is_simplex else truth.mean()
    still = step.anchor(np.asarray) if step.is_mirror else np.full(step.arms, level)
    return None if np.allclose(still, truth, 10 * DOUBLE.relative, 0) else still


def second_opinion(step: Step, truth: Array) -> None:
    """Have the verifier check the truth, if it knows such steps, before anyone is told that they are wrong."""
    from cvxbandits.oracle.certificates import certificate, has_certificate  # loads cvxpy

    for row, p in zip(step.rows(), truth.reshape(-1, step.arms), strict=True):
        if has_certificate(row):
            certificate(row, p)


def save_record(step: Step, p: Array, label: Any, path: PathLike) -> None:
    record = {"id": label, **step.to_record(), "p": written(p), "expected": solve(step).p.tolist()}
    with replacing(path) as scratch:
        scratch.write_text(json_line(record), encoding="utf-8")
