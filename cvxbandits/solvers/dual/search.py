"""From a point near the minimiser to the correctly rounded minimiser, through the dual certificates."""

import numpy as np

from cvxbandits.balls import precision, rationals, rounded_ends
from cvxbandits.problem.domains import Polytope
from cvxbandits.problem.region import region_of
from cvxbandits.problem.step import Step
from cvxbandits.proof import dual, parabolas
from cvxbandits.proof.equations import Equations, equations_of
from cvxbandits.solvers.dual.exact import exact_multipliers, simple_fractions
from cvxbandits.solvers.dual.newton import Newton, by_continuation
from cvxbandits.solvers.dual.threads import one_thread
from cvxbandits.solvers.dual.witness import BITS, enclosures
from cvxbandits.solvers.rough import cost_offset
from cvxbandits.solvers.rounded import NORMAL, Proof, from_fractions, untied
from cvxbandits.validation import Array


def prove(step: Step, start: Array, multipliers: Array | None) -> Proof | None:
    if not dual.applies(step):
        return None
    if multipliers is None and isinstance(step.domain, Polytope) and not step.penalty.steep(step.arms).all():
        multipliers = _conic_multipliers(step)
    with precision(BITS):
        equations = equations_of(region_of(step).form)
        with one_thread(*equations.doubles.shape):
            return _settled_and_proved(step, equations, Newton(step, equations, start, multipliers))


def _settled_and_proved(step: Step, equations: Equations, from_start: Newton) -> Proof | None:
    if (newton := from_start if from_start.solve() else by_continuation(step, equations)) is None:
        return None
    # Whole coefficients keep fractions short, and make ties common.
    first, second = (_in_fractions, _in_balls) if equations.is_whole else (_in_balls, _in_fractions)
    return first(step, equations, newton) or second(step, equations, newton)


def _conic_multipliers(step: Step) -> Array | None:
    """At a degenerate vertex the point does not tell the multipliers, and an interior-point solver does."""
    from cvxbandits.solvers.conic.run import SOLVERS, conic_answer, first_tolerance  # loads cvxpy
    from cvxbandits.solvers.conic.scaling import first_frame

    return conic_answer(step, first_frame(step), [SOLVERS[0]], first_tolerance(step)).multipliers


def _in_fractions(step: Step, equations: Equations, newton: Newton) -> Proof | None:
    if not (parabolas.applies(step) and (arms := parabolas.Parabolas(step, equations)).exact):
        return None
    for read in (rationals, simple_fractions):
        y = exact_multipliers(arms, newton, read(newton.y) + rationals(cost_offset(step)))
        if (minimiser := arms.minimiser(y)) is not None:
            return from_fractions(step, minimiser)
    return None


def _in_balls(step: Step, equations: Equations, newton: Newton) -> Proof | None:
    arms = newton.arms
    for enclosure in enclosures(step, equations, newton):
        low, high = np.minimum(np.maximum(rounded_ends(enclosure[: step.arms]), arms.lower), arms.upper) + 0.0
        if (p := high if (low == high).all() else untied(step, enclosure, low, high)) is not None:
            log_p = np.log(p)
            for j in ((p < NORMAL) & (arms.side == 0)).nonzero()[0]:
                if enclosure[j] > 0:
                    log_p[j] = float(enclosure[j].log())
            return Proof(p, log_p, step)
    return None
