"""From a point near the minimiser to the correctly rounded minimiser.

The routes propose witnesses, from the quickest to the most general, until a proof accepts one. Every answer that leaves
this module is the domain's only point, or the rounding of an enclosure from `cvxbandits.proof`.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from flint import ctx

from cvxbandits.balls import precision, unions
from cvxbandits.errors import ProofError, UnsupportedError
from cvxbandits.limits import MAX_ORACLE_ARMS, MAX_ORACLE_MATRIX_ARMS
from cvxbandits.oracle import multiplier
from cvxbandits.oracle.rounded import Proof
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import Step
from cvxbandits.proof import rising
from cvxbandits.validation import Array, shown

LEAST_BITS = 192  # of precision: twice the 53 of a double, and room for rounding
UNPROVED = "for the unproved conic answer, solve with certify=False"


def check_size(step: Step) -> None:
    dense = any(term.dense for term in step.penalty.terms)
    if step.arms > (most := MAX_ORACLE_MATRIX_ARMS if dense else MAX_ORACLE_ARMS):
        beside = " with a quadratic term" if dense else ""
        raise UnsupportedError(f"losses: the oracle takes up to {most:,} arms{beside}, got {step.arms:,}")


def prove(step: Step, start: Array) -> Proof:
    """Refine `start` and prove the result. The answer does not depend on `start`, only the time does.

    `step` is a single step without masked arms or terms of weight 0, as `Step.row` gives.
    """
    return prove_as_used(step, start)[1]


def prove_as_used(step: Step, start: Array) -> tuple[Step, Proof]:
    """The step that the proof is about, which may lack some of a polytope's rows, and the proof as from `prove`."""

    def attempt(domain: Domain) -> tuple[Array, tuple[Step, Proof]]:
        proof = _by_first_route(used := step.replaced(domain=domain), start)
        return proof.p, (used, proof)

    return step.domain.meeting_every_row(attempt)


def prove_near(step: Step, log_p: Array, p: Array | None = None) -> tuple[Array, Array]:
    """The proved p and ln p of each row of a batch, from the logarithms of answers that are right to twelve digits.

    Give the answers `p` too if they may be negative.
    """
    proved, logs = np.zeros(log_p.shape), np.full(log_p.shape, -np.inf)
    with np.errstate(all="ignore"):
        for index in np.ndindex(step.batch) if step.batch else [()]:
            row, kept = step.row(index).unmasked()
            near = log_p[index][kept]
            proof = multiplier.from_logarithms(row, near) or prove(row, np.exp(near) if p is None else p[index][kept])
            proved[index][kept], logs[index][kept] = proof[:2]
    return proved, logs


def enclosures(step: Step, start: Array) -> Iterator[Array]:
    """Balls that hold the minimiser of a step as `prove` takes it, mostly ever narrower. Call it in `precision`."""
    from cvxbandits.oracle import general
    from cvxbandits.proof.program import Program  # these load cvxpy and SciPy

    bits = ctx.prec
    for claims in multiplier.nested.witnesses(step, start, bits):
        if (ends := rising.enclose(rising.Slopes(step), claims.short, claims.over)) is not None:
            yield _within_floors(step, unions(*ends))
    ctx.prec = bits
    program = Program.of(step if step.domain.system is None else prove_as_used(step, start)[0])
    if not program.free.size:
        yield program.lower[: step.arms]
        return
    for _, enclosure in general.enclosed(program, start, partial(deepest, step)):
        yield _within_floors(step, enclosure[: step.arms])


def _within_floors(step: Step, enclosure: Array) -> Array:
    """The enclosure without its negative part in arms that cannot be negative, so that roots of it are defined."""
    return np.where(step.bounds()[0] >= 0, [ball.nonnegative_part() for ball in enclosure], enclosure)


def first_precision(step: Step) -> int:
    """Enough bits to tell the bounds apart from the points between them, and the losses from each other."""
    bounds = np.abs(np.concatenate(step.domain.bounds(step.arms)))
    previous = np.empty(0) if step.previous is None else step.previous
    logs = step.losses if step.log_previous is None else np.append(step.losses, step.log_previous)
    exponents = np.frexp(np.concatenate([[1.0], bounds[np.isfinite(bounds)], logs[abs(logs) > 1], previous]))[1]
    return LEAST_BITS + int(np.ptp(exponents))


def deepest(step: Step) -> Array:
    """A point of the step's domain that is well inside its curved constraints."""
    from cvxbandits.oracle.conic.deepest import deepest_point
    from cvxbandits.problem.step_region import EMPTY
    from cvxbandits.problem.textbook import restrictions

    return deepest_point(*restrictions(step), EMPTY)


def _by_first_route(step: Step, start: Array) -> Proof:
    """The first proof that is found. The one multiplier is tried first in doubles, and is among `ROUTES` in balls."""
    with np.errstate(all="ignore"):
        if (proof := multiplier.in_doubles(step, start)) is not None:
            return proof
        start = np.where(np.isfinite(start), start, 0.0)
        for route in ROUTES:
            with precision(first_precision(step)):
                if (proof := route(step, start)) is not None:
                    return proof
    raise AssertionError("the last route either proves or raises")


def _by_newton(step: Step, start: Array) -> Proof | None:
    from cvxbandits.oracle import general

    return _on_program(step, partial(general.by_newton, start=start, names=_arms))


def _by_interior_point(step: Step, start: Array) -> Proof | None:
    from cvxbandits.oracle import general

    return _on_program(
        step, partial(general.by_interior_point, start=start, names=_arms, deepest=partial(deepest, step))
    )


def _on_program(step: Step, method: Callable[..., Proof | None]) -> Proof | None:
    from cvxbandits.proof.program import Program

    program = Program.of(step)
    try:
        proof = method(program)
    except ProofError as error:
        raise ProofError(f"{error}; {UNPROVED}") from None
    system = program.region.system
    if proof is not None and system is not None and (broken := system.broken(proof.x[: system.variables])).size:
        raise system.in_doubt(broken)
    return proof


def _arms(arms: list[int]) -> str:
    return f"arms {shown(arms)}"


ROUTES = (_by_newton, multiplier.in_balls, _by_interior_point)
