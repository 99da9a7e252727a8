"""The floats that a verdict takes as exact. A float may be a rounding of what was meant, so it rules out "proved"."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import numpy as np

from cvxbandits.problem.terms import CustomRegularizer, Regularizer

_OPEN: list[set[float]] = []  # `precision` lets one thread at a time compute with balls


@contextmanager
def noting(floats: set[float]) -> Iterator[None]:
    """Add to this set each float that meets a ball. Use it inside `precision`."""
    _OPEN.append(floats)
    try:
        yield
    finally:
        _OPEN.pop()


def note(*values: float) -> None:
    for floats in _OPEN:
        floats.update(values)


def stored_floats(value: Any, arms: int) -> set[float]:
    """The floats in a part of a step: a regularizer, a record, an array, or a list of those.

    A step stores 1 and ¼ as doubles too, whatever they were given as. So these are only the doubles that six digits
    do not write out exactly.
    """
    if isinstance(value, float):
        return set() if np.isinf(value) or Fraction(f"{value:.6g}") == value else {value}
    return set().union(*(stored_floats(part, arms) for part in _parts(value, arms)))


def _parts(value: Any, arms: int) -> Any:
    if isinstance(value, CustomRegularizer):
        import cvxpy as cp

        return [value.expression(cp.Variable(arms))]
    if isinstance(value, Regularizer):
        return value.terms if len(value.terms) > 1 else [value.terms[0].to_record()]
    if hasattr(value, "get_data"):  # a node of cvxpy, which keeps an exponent among its data
        return [value.args, value.get_data()] if value.args else [value.value]
    if hasattr(value, "toarray"):
        return [value.toarray()]
    if hasattr(value, "tolist"):
        return [value.tolist()]
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else []
