"""The steps that may have been meant, when some of a step's numbers were rounded to doubles.

With cb.Shannon()/3 the step has the double nearest ⅓, and a claim that is tight for ⅓ may fail for that. So each such
number is moved, both ways. Numbers of equal size are one number, which keeps a matrix symmetric and equal caps equal.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.problem.balls import balls
from cvxbandits.problem.domains import Simplex, domain_from_record
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import CustomRegularizer, Term, combined
from cvxbandits.problem.terms.custom.tape import Affine, Tape
from cvxbandits.theory.claims.doubles import TYPED_ERROR, relative_error
from cvxbandits.validation import Array

MARGIN = 4  # a number is moved by this many times its possible error, since its effect need not be linear
MOST_MOVES = 8  # more numbers than this are moved all at once, in this many fixed random directions
Change = Callable[[Any], Any]  # of one number


def neighbours(step: Step, pinned: Array | None) -> Iterator[list[Step]]:
    """For each move, the steps on either side of `step`, without one that the move makes meaningless.

    The search chooses `previous` and the losses exactly, except for the losses that it marks in `pinned`.
    If that is None, they all came from the user and may have been rounded.
    """
    errors = _relative_errors(step, pinned)
    for move in _directions(len(errors)) * MARGIN * list(errors.values()):
        steps = []
        for factors in (1 + move, 1 - move):
            with suppress(InputError):
                change = partial(_scaled, dict(zip(errors, factors.tolist(), strict=True)))
                steps.append(_changed(step, pinned, change))
        yield [each for each in steps if _slopes_known(each) == _slopes_known(step)]


def _directions(count: int) -> Array:
    """Each number alone, and then all together, since the lesser of two errors changes only if both move."""
    if count > MOST_MOVES:
        return np.random.default_rng(0).normal(size=(MOST_MOVES, count))
    return np.vstack([np.eye(count), np.linspace(1, 0.5, count)]) if count > 1 else np.eye(count)


def _slopes_known(step: Step) -> list[bool]:
    """A previous point at the very edge of the regularizer's domain may be moved out of it."""
    with np.errstate(all="ignore"):
        return [cost.is_finite() for cost in step.linear_costs(balls)]


def _relative_errors(step: Step, pinned: Array | None) -> dict[float | Fraction, float]:
    """For the size of each number that may have been rounded. A custom term holds some that are no doubles."""
    sizes = set()

    def noted(number: Any) -> Any:
        sizes.add(abs(number))
        return number

    _changed(step, pinned, noted)
    errors = {size: relative_error(float(size)) or TYPED_ERROR * (size != float(size)) for size in sorted(sizes)}
    return {size: error for size, error in errors.items() if error}


def _scaled(factors: dict[float | Fraction, float], number: Any) -> Any:
    factor = factors.get(abs(number), 1.0)
    return number * (Fraction(factor) if isinstance(number, Fraction) else factor)


def _changed(step: Step, pinned: Array | None, change: Change) -> Step:
    """The step with `change` applied to every number that the user gave."""
    domain, record = step.domain, step.domain.to_record()
    if (moved := {key: _each(value, change) for key, value in record.items()}) != record:
        (domain := domain_from_record(moved)).bounds(step.arms)
    terms = [_changed_term(term, step.arms, change) for term in step.regularizer.terms]
    step, total = step.replaced(regularizer=combined(terms), domain=domain), record.get("total")
    if pinned is None:
        fields = ("losses", "previous", "log_previous")
        return step.replaced(**{field: _each(getattr(step, field), change) for field in fields})
    losses = step.losses.copy()
    losses[pinned] = _each(losses[pinned], change)
    share = domain.total / total if isinstance(domain, Simplex) and total else 1.0
    return step.replaced(losses=losses, previous=step.anchor(np.asarray) * share)


def _changed_term(term: Term, arms: int, change: Change) -> Term:
    changed = term.reweighted(_each(term.weight, change))
    for key in term.parameters:
        setattr(changed, key, _each(getattr(term, key), change))
    if isinstance(changed, CustomRegularizer):
        reading = changed._kept = copy.copy(changed.reading(arms))
        if (expression := _changed_expression(reading.simplified, change, {})) is not reading.simplified:
            reading.simplified = expression
            vars(reading).pop("tape", None)  # so that it is worked out again
        reading.tape = _changed_tape(reading.tape, change)  # it has the exponents, and what cvxpy itself rounded
    return changed


def _changed_expression(node: Any, change: Change, done: dict[int, Any]) -> Any:
    """A cvxpy expression with its constants changed. It is the same object if none of them is."""
    import cvxpy as cp

    if id(node) in done:
        return done[id(node)]
    if isinstance(node, cp.Constant):
        old = node.value.toarray() if hasattr(node.value, "toarray") else np.asarray(node.value)
        done[id(node)] = node if np.array_equal(new := _each(old, change), old) else cp.Constant(new)
    else:
        parts = [_changed_expression(part, change, done) for part in node.args]
        done[id(node)] = node if all(map(operator.is_, parts, node.args)) else node.copy(parts)
    return done[id(node)]


def _changed_tape(tape: Tape, change: Change) -> Tape:
    def form(old: Affine) -> Affine:
        return Affine(_each(old.constant, change), {j: _each(c, change) for j, c in old.coefficients.items()})

    atoms = [(copy.copy(atom), list(map(form, forms))) for atom, forms in tape.atoms]
    for atom, _ in atoms:  # an exponent, for example
        vars(atom).update({key: _each(value, change) for key, value in vars(atom).items()})
    return Tape(tape.arms, atoms, form(tape.result), list(map(form, tape.straight + tape.curved)))


def _each(value: Any, change: Change) -> Any:
    """Whole numbers, such as the arms of a clique, and whatever is no number stay as they are."""
    if isinstance(value, np.ndarray) and value.dtype == float:
        return np.array(_each(value.tolist(), change))
    if isinstance(value, list):
        return [_each(entry, change) for entry in value]
    return change(value) if isinstance(value, float | Fraction) else value
