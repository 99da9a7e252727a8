"""Step records."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cvxbandits.errors import InputError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.problem.step import Step
from cvxbandits.validation import Array, numbers, shown

NOT_FINITE = {"nan": math.nan, "inf": math.inf, "infinity": math.inf}


class StepRecord(NamedTuple):
    line: int
    id: Any
    step: Step
    p: Array | None  # someone's answer


def step_records(records: Iterable[tuple[int, Record]]) -> Iterator[StepRecord]:
    for line, record in records:
        with located(f"line {line}"):
            if "learner" in record:
                raise InputError("this is the first line of a trace, and not a step record")
            step = Step.from_record(record)
            if not isinstance(label := record.get("id"), str | int | None) and not (
                isinstance(label, float) and math.isfinite(label)
            ):
                raise InputError(f"id: expected text or a number, got {shown(label)}")
            p = None if record.get("p") is None else answer(record["p"], step.arms)
        yield StepRecord(line, label, step, p)


def answer(values: Any, *shape: int) -> Array:
    """Someone's answer. NaN, and the null or text that other languages write for it, is their fault to report."""
    if isinstance(values, list) and not set(map(type, values)) <= {float, int}:
        values = [_not_finite(value) for value in values]
    p = numbers(values, "p", finite=False)
    if p.shape != shape:
        wanted = f"a list of {shape[0]} numbers" if len(shape) == 1 else f"the shape {shape}"
        raise InputError(f"p: expected {wanted}, got {shown(p.tolist())}")
    return p


def written(p: Array) -> list[float | str]:
    """An answer as strict JSON can hold it, and as `answer` reads it back."""
    return [value if math.isfinite(value) else str(value) for value in p.tolist()]


def _not_finite(value: Any) -> Any:
    if isinstance(value, str) and (name := value.lower().lstrip("+-")) in NOT_FINITE:
        return -NOT_FINITE[name] if value.startswith("-") else NOT_FINITE[name]
    return math.nan if value is None else value
