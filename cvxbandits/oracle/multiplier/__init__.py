"""The route of the one multiplier, for terms that treat each arm on its own. Its proof is that of rising slopes."""

import numpy as np
from flint import ctx

from cvxbandits.balls import precision, unions
from cvxbandits.oracle.multiplier import nested, steep
from cvxbandits.oracle.rounded import NORMAL, Proof
from cvxbandits.problem.step import Step
from cvxbandits.proof import rising
from cvxbandits.validation import Array


def in_doubles(step: Step, start: Array) -> Proof | None:
    """The proof from Newton's method in doubles, or None. It serves terms that keep every arm above 0."""
    estimate = steep.newton(step, start) if steep.applies(step) else None
    return None if estimate is None else _from_estimate(step, estimate)


def from_logarithms(step: Step, log_p: Array) -> Proof | None:
    """The proof from a point that needs no refining, or None."""
    if steep.applies(step) and log_p.min() >= steep.LOG_NORMAL:  # an underflowed arm's logarithm would go unchecked
        return _from_estimate(step, steep.estimate_at(step, log_p))
    return None


def in_balls(step: Step, start: Array) -> Proof | None:
    """The proof from root-finding in balls, or None. It also serves flat terms. Call it inside `precision`."""
    for short, over, answers in nested.witnesses(step, start, ctx.prec):
        if (ends := rising.enclose(rising.Slopes(step), short, over)) is None:
            continue
        low, p = (end.astype(float) + 0.0 for end in ends)
        if not (low == p).all() and (p := _untied(step, unions(*ends), low, p)) is None:
            continue
        log_p = np.log(p)
        for j in np.flatnonzero((p >= 0) & ((p < NORMAL) | (abs(p - 1) < 0.5))):
            origin, offset, _ = answers[j]
            if answers[j].p > 0:
                log_p[j] = float(offset.log1p() if origin == 1 else (origin + offset).log())
            else:
                log_p[j] = -np.inf
        return Proof(p, _beside_the_others(step, p, log_p), p)
    return None


def _from_estimate(step: Step, estimate: steep.Estimate) -> Proof | None:
    with precision(steep.BITS):
        if (ends := rising.enclose(*steep.claims(step, estimate))) is None:
            return None
    low, p = (end.astype(float) for end in ends)
    if not (low == p).all():
        return None
    log_p = np.where(estimate.log_p < steep.LOG_NORMAL, estimate.log_p, np.log(p))
    for j in np.flatnonzero(abs(p - 1) < steep.NEARLY):
        log_p[j] = float(ends[1][j].log())
    return Proof(p, _beside_the_others(step, p, log_p), p)


def _beside_the_others(step: Step, p: Array, log_p: Array) -> Array:
    """`log_p`, with the logarithm of a probability next to 1 worked out from the sum of the others."""
    if step.domain.is_simplex and step.domain.total == 1 and p[top := p.argmax()] > 0.5 and p.min() >= 0:
        log_p[top] = np.log1p(-(p[:top].sum() + p[top + 1 :].sum())) + 0.0
    return log_p


def _untied(step: Step, enclosure: Array, low: Array, high: Array) -> Array | None:
    """The rounded minimiser, if the sum on a simplex decides the arms that lie halfway between two doubles."""
    from cvxbandits.proof import gap, pinning, ties  # these load cvxpy
    from cvxbandits.proof.program import Program

    if not step.domain.is_simplex or (program := Program.of(step)).size > step.arms:
        return None
    basis = np.flatnonzero(low != high)[:1]
    witness = gap.Witness(enclosure, basis, enclosure[:1], enclosure, basis[:0])  # only its basis counts here
    return ties.by_equations(program, basis, enclosure, pinning.pinned(program, witness, enclosure)[0], low, high)
