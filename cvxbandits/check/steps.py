"""Judge answers to single steps."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from cvxbandits.check import causes
from cvxbandits.check.comparison import (
    CAUSES,
    MOST_ERROR,
    AnswerComparison,
    Mismatch,
    advice,
    compared,
    faults,
    infeasibilities,
    too_few_digits,
)
from cvxbandits.check.conditioning import step_tolerance
from cvxbandits.check.report import Report
from cvxbandits.check.sentences import sentences
from cvxbandits.check.step_readings import Answer, read_steps
from cvxbandits.engines import solve
from cvxbandits.errors import InputError, ProofError, located
from cvxbandits.export import certificate
from cvxbandits.formats.files import PathLike, replacing
from cvxbandits.formats.jsonl import json_line
from cvxbandits.formats.steps import StepRecord, answer, written
from cvxbandits.precision import ENOUGH_DIGITS, Precision
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import TERMS
from cvxbandits.validation import Array, positive

MISMATCHES_KEPT = 10
STEPS_READ = 200  # the first so many are read backwards, and the first so many mismatches


def check_step(step: Step, p: Any, precision: str | int | None = None, tolerance: float | None = None) -> Report:
    """Check your answer `p` to one step against the oracle, and return a `Report`. The options are `check_file`'s.

    >>> import cvxbandits as cb
    >>> check_step(cb.Step([0, 1], cb.Shannon()), [0.731059, 0.268941]).verdict
    'match'
    """
    if step.batch:
        raise InputError("expected one step and not a batch; check each of step.rows()")
    return check_steps([StepRecord(0, None, step, answer(p, step.arms))], precision, tolerance)


def check_steps(
    records: Iterable[StepRecord], precision: str | int | None = None, tolerance: float | None = None
) -> Report:
    """Hold each record's answer against the oracle. `tolerance`, if given, is relative and replaces the default."""
    judge = _Judge(precision, tolerance)
    records = iter(records)
    while chunk := list(islice(records, 100)):
        for record in chunk:
            if record.p is None:
                raise InputError(f"line {record.line}: p: missing; `check` needs the answer to judge")
            judge.seen = judge.seen.including(record.p)
        for record in chunk:
            with located(f"line {record.line}" if record.line else "the step"):
                judge.add(record)
    return judge.finished()


def second_opinion(step: Step, truth: Array) -> None:
    """Before anyone is told that they are wrong, the verifier must accept the truth, if a record can hold the step."""
    for row, p in zip(step.rows(), truth.reshape(-1, step.arms), strict=True):
        if all(type(term) in TERMS.values() for term in row.penalty.terms):
            certificate(row, p)


def save_record(step: Step, p: Array, label: Any, path: PathLike) -> None:
    record = {"id": label, **step.to_record(), "p": written(p), "expected": solve(step).p.tolist()}
    with replacing(path) as scratch:
        scratch.write_text(json_line(record), encoding="utf-8")


def reproduction_flags(saved: Array, precision: Precision, tolerance: float | None) -> list[str]:
    """What the command must be told, to judge a file whose first answers are `saved` as the original was judged."""
    if tolerance is not None:
        return ["--tolerance", repr(tolerance)]
    own = Precision().including(saved)
    return [] if own.coarsest.name == precision.name else ["--precision", precision.name]


class _Judge:
    def __init__(self, precision: str | int | None, tolerance: float | None) -> None:
        self.stated = None if precision is None else Precision.named(precision)
        self.tolerance = None if tolerance is None else positive(tolerance, "tolerance")
        self.seen = Precision()
        self.coarsest: Precision | None = None
        self.report = Report("match", "step", 0, "")
        self.doubts: list[str] = []
        self.kept: list[Answer] = []  # for the readings

    def add(self, record: StepRecord) -> None:
        step, given, report = record.step, record.p, self.report
        assert given is not None
        report.count += 1
        try:
            self._judge(record, given, solve(step).p)
        except ProofError as error:
            self.doubts.append(f"Step {report.count} cannot be judged: {error}.")

    def _judge(self, record: StepRecord, given: Array, truth: Array) -> None:
        step, report = record.step, self.report
        shown = self.stated or self._shown(given)
        for precision in [self.stated] if self.stated else shown.attempts:
            comparison = self._compared(step, given, truth, precision, shown)
            sums = self.tolerance or min(comparison.tolerance.sum() / max(abs(truth).sum(), 1e-300), MOST_ERROR)
            if not (fault := faults(comparison, step.domain, precision, sums + precision.relative)):
                break
        if fault and len(report.mismatches) < MISMATCHES_KEPT:
            second_opinion(step, truth)
        self.coarsest = max(self.coarsest or precision, precision, key=lambda each: (each.roundoff, -each.digits))
        report.measure(comparison, report.count)
        if len(self.kept) < STEPS_READ or (fault and report.failures < STEPS_READ):
            self.kept.append(Answer(report.count, step.row(), comparison, precision, bool(fault)))
        if fault:
            self._fail(record, CAUSES[fault], comparison, precision)
        elif self.stated is None and self.tolerance is None:
            self._doubt(comparison, precision, too_few=precision != shown.attempts[0])

    def _shown(self, given: Array) -> Precision:
        """An answer's own precision. Round numbers, and a few such as 1.0000001, take after the file's others."""
        own = Precision().including(given)
        few = not own.widened and own.digits > ENOUGH_DIGITS and len(np.unique(given[given != 0])) < 4
        few |= own.digits > 10  # doubles that happen to be short
        return self.seen if own.short or (few and not self.seen.narrow) else own

    def _fail(self, record: StepRecord, cause: str, comparison: AnswerComparison, precision: Precision) -> None:
        report = self.report
        report.failures += 1
        if report.reproduce is None:
            report.reproduce = partial(save_record, record.step, comparison.given, record.id)
            report.flags = reproduction_flags(comparison.given, precision, self.tolerance)
        if len(report.mismatches) < MISMATCHES_KEPT:
            remarks = infeasibilities(
                comparison.given, record.step.domain, precision, masked=record.step.losses == np.inf
            )
            report.mismatches.append(Mismatch(report.count, cause, comparison, record.id, remarks=remarks))

    def _doubt(self, comparison: AnswerComparison, precision: Precision, too_few: bool) -> None:
        """An answer within rounding is still no match if its digits are too few, or it is visibly off."""
        step, error = f"Step {self.report.count}", comparison.visible_errors.max()
        if too_few:
            self.doubts.append(too_few_digits(step, precision))
        elif comparison.far.any():
            self.doubts.append(f"{step} is off by {error:.1e}, which {precision} could explain. {advice(precision)}")
        elif len(self.report.notes) < MISMATCHES_KEPT:
            usual = 25 * precision.relative * np.abs(comparison.truth) + 2 * comparison.resolution
            if (np.abs(comparison.given - comparison.truth) > usual).any():
                self.report.notes.append(f"{step} is off by {error:.1e}, which its conditioning allows at {precision}.")

    def _compared(
        self, step: Step, given: Array, truth: Array, precision: Precision, shown: Precision
    ) -> AnswerComparison:
        if self.tolerance is not None:
            return AnswerComparison.within(self.tolerance, given, truth)
        tolerance = step_tolerance(step, truth, precision) + np.nan_to_num(precision.printing(given))
        visible = replace(shown, possible=precision.possible)
        subtracts = not step.penalty.steep(step.arms).all()
        return compared(given, truth, tolerance, visible, np.abs(truth).max() if subtracts else 0.0)

    def _explain(self) -> None:
        report = self.report
        if self.tolerance is None and (readings := read_steps(self.kept)) is not None:
            report.readings = readings
            report.diagnoses = causes.read_off(readings, any(answer.precision.short for answer in self.kept))
            report.told = sentences(readings, [each.fault for each in report.diagnoses])

    def finished(self) -> Report:
        report = self.report
        report.precision = f"a tolerance of {self.tolerance:g}" if self.tolerance else str(self.coarsest or "none")
        report.notes += self.doubts[:MISMATCHES_KEPT]
        if report.failures:
            report.verdict = "mismatch"
            with np.errstate(all="ignore"):
                self._explain()
        elif self.doubts or not report.count:
            report.verdict = "inconclusive"
        return report
