"""Test an inequality about one mirror step, and find a counterexample if it is false. See docs/inequalities.md."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from flint import arb

from cvxbandits.engines import solve
from cvxbandits.errors import InputError, ProofError, UnsupportedError
from cvxbandits.limits import MAX_CLAIM_ARMS, MAX_CLAIM_WORK
from cvxbandits.problem.domains import Domain
from cvxbandits.problem.step import Step
from cvxbandits.problem.terms import Regularizer
from cvxbandits.progress import progress_bar
from cvxbandits.theory.claims.floats import stored_floats
from cvxbandits.theory.claims.search import Search
from cvxbandits.theory.claims.shrink import shrunk
from cvxbandits.theory.claims.space import Space
from cvxbandits.theory.claims.state import Claim, with_constants
from cvxbandits.theory.claims.trial import UNDERFLOW, Trial, trial
from cvxbandits.validation import Array, integer, shown

TRIES = 4000
SLOW_TRIES = 1000  # without a kernel in the fast engine, each try costs a proved solve
NOT_FINITE = "a side is undefined, both are infinite, a comparison is tied, or a minimiser could not be enclosed"
FLOATS_WIDTH = 240  # characters, for a dozen floats; a matrix may have thousands


@dataclass(frozen=True, repr=False, eq=False)
class Refutation:
    """What `refute` found. Every number in it was confirmed in ball arithmetic.

    If `refuted`, then left > right at `step`, with the `floats` taken as exact. It is `proved` if there are none.
    Otherwise `step` is where the claim came nearest to failing, and nothing is known of the steps that were not tried.
    `ratio` is left/right there, or right/left if both are negative, or None if the right side is 0. `excess` is
    left − right. `undecided` counts the steps at which balls gave no verdict. The ratio leaves them out.

    A counterexample is chosen for its short numbers, and is not the worst case.
    """

    refuted: bool
    ratio: float | None
    left: float
    right: float
    excess: float
    step: Step
    p: Array
    tried: int
    undecided: int
    floats: tuple[float, ...]
    _sides: str

    @property
    def proved(self) -> bool:
        return self.refuted and not self.floats

    @property
    def previous(self) -> Array:
        return self.step.anchor(np.asarray)

    @property
    def losses(self) -> Array:
        return self.step.losses

    def __repr__(self) -> str:
        place = f"previous = {_written(self.previous, self.refuted)}, losses = {_written(self.losses, self.refuted)}"
        if self.refuted:
            floats = textwrap.shorten(", ".join(map(repr, self.floats)), FLOATS_WIDTH)
            standing = f"if these floats are exact: {floats}" if floats else "proved"
            return f"refuted at {place}: {self._sides}, {standing}"
        nearest = f"ratio {self.ratio:.6g}" if self.ratio is not None else f"left − right {self.excess:.6g}"
        if not self.undecided:
            return f"not refuted in {self.tried:,} tries: largest {nearest} at {place}"
        return (
            f"not refuted in {self.tried:,} tries, but {self.undecided:,} were undecided and the claim may fail there "
            f"({NOT_FINITE}). Among the others: largest {nearest} at {place}"
        )


def _compared(found: Trial) -> str:
    left, right, excess = map(_figure, (found.left, found.right, found.left - found.right))
    if left == right:  # to six digits
        return f"left {left} > right {right} by {excess}"
    return f"left {left} > right {right}"


def _figure(ball: arb) -> str:
    """Six digits, also of a number that is beyond the doubles."""
    double = float(ball)
    return f"{double:.6g}" if UNDERFLOW < abs(double) < np.inf or ball == double else ball.str(6, radius=False)


def _written(values: Array, exactly: bool) -> str:
    """The numbers as text. `exactly` gives short ones as fractions, and the others with all their digits."""
    if not exactly:
        return f"({', '.join(f'{value:.6g}' for value in values)})"
    written = (repr(value) if value % 2**-30 else str(Fraction(value)) for value in values.tolist())
    return f"({', '.join(written)})"


def refute(
    claim: Claim,
    regularizer: Regularizer,
    arms: int = 3,
    losses: Any = (0, 10),
    seed: int = 0,
    *,
    constants: Mapping[str, Any] | None = None,
    domain: Domain | None = None,
    tries: int | None = None,
    progress: bool | None = None,
) -> Refutation:
    """Look for a mirror step, p = argmin ⟨losses, ·⟩ + D(·, previous), at which a claim is false.

    `claim(s)` returns the two sides of left ≤ right. A side may be an array, and then the claim is about each entry. It
    may use `s.previous`, `s.losses`, `s.p`, and of the regularizer `s.divergence(a, b)`, `s.value(a)`, `s.gradient(a)`,
    `s.hessian(a)` and its diagonal `s.curvature(a)`. `s.step(losses, regularizer, previous)` is the minimiser of
    another step on the same domain, by default with the claim's own regularizer and previous point.

    losses     their range (low, high), each a number or one per arm, or a function that gives it for a previous point
    constants  exact numbers that become attributes of `s`: text such as "5e-4" or "1/3", whole numbers or Fractions
    domain     a `Simplex` or a bounded `Box`; the previous point comes within about 1e-13 of its boundary
    tries      how many steps to try: 4,000, or 1,000 if the fast engine cannot solve them
    progress   whether to show a bar; by default, on a terminal or in a notebook

    **Operations.** `s` holds doubles in the search and balls in the proof. Balls allow arithmetic, comparisons and
    indexing, also by their NumPy names, and these functions of NumPy:

    - sqrt, square, sign, exp, exp2, expm1, log, log2, log10, log1p, logaddexp, sin, cos, tan, arctan, sinh, cosh, tanh,
      arcsinh, maximum, minimum, clip, where, argmax, argmin, sort, argsort;
    - sum, prod, cumsum, cumprod, diff, mean, average, var, std, max, min, ptp, dot, vdot, inner, outer, kron, trace,
      and linalg.norm of a vector;
    - the common ones that join, repeat and reshape arrays, such as hstack, tile, diag and zeros_like.

    Any other is an `InputError` that quotes your line, as are `float(x)`, `math.log`, `if x` and writing a ball into
    `np.zeros(3)`.

    **Floats.** If a float meets a ball, nothing is `proved`, and left must pass right by 1e-9 of its size and by
    2.2e-308. Rounding can still refute a true claim, where a float has lost most of its digits or a side should be 0.
    A float that meets no ball goes unnoticed, so `Fraction(1 / 3)` counts as exact. Regularizers and domains store
    doubles, and a proof is about them as stored. Such a double counts as a float unless six digits write it exactly, so
    `Shannon() / 4` has none and `Shannon() / 3` has one.

    **Undecided steps.** The precision rises until the sides are told apart, or agree to 90 decimals. A step is
    undecided if a comparison is tied, a side is undefined or both are infinite, or if an inner step has an infinite
    loss or a minimiser on a kink or without curvature. If all steps are, that is a `ProofError`. The logarithm of 0 is
    −∞. The search can miss a violation in which both sides underflow, so compare the logarithms of such sides.

    >>> from cvxbandits import Shannon
    >>> refute(lambda s: (s.p[0], s.previous[0]), Shannon(), arms=2)
    refuted at previous = (1/2, 1/2), losses = (0, 1): left 0.731059 > right 0.5, proved
    """
    claim = with_constants(claim, constants)
    if (arms := integer(arms, "arms", 1)) > MAX_CLAIM_ARMS:
        raise UnsupportedError(f"arms: the search takes up to {MAX_CLAIM_ARMS:,}, got {arms:,}")
    if tries is not None and (tries := integer(tries, "tries", 1)) * arms > MAX_CLAIM_WORK:
        raise UnsupportedError(f"tries × arms: the limit is {MAX_CLAIM_WORK:,}, got {tries * arms:,}")
    with np.errstate(all="ignore"):
        search = Search(claim, Space(regularizer, arms, losses, domain), integer(seed, "seed"))
        tries = tries or _usual_tries(search.space)
        with progress_bar(progress, None, tries, "steps") as bar:
            search.run(tries, bar.update)
        if (best := search.best) is None:
            raise ProofError(f"the claim could be judged at none of the {search.tried:,} steps tried: {NOT_FINITE}")
        if best.violated:
            best = shrunk(claim, search.space, best)
        if any(term.by_tape for term in best.step.regularizer.terms):
            solve(best.step)  # the oracle holds its reading of the term against cvxpy's
    ratio = None if best.ratio is None else float(f"{best.ratio:.10g}")
    sides = float(best.left), float(best.right), best.excess
    counts, floats = (search.tried, search.undecided), tuple(sorted(best.floats))
    return Refutation(best.violated, ratio, *sides, best.step, best.p.astype(float), *counts, floats, _compared(best))


def _usual_tries(space: Space) -> int:
    return TRIES if solve(space.step(space.middle, np.zeros(space.arms)), "fast").engine == "fast" else SLOW_TRIES


def evaluate(claim: Claim, step: Step, *, constants: Mapping[str, Any] | None = None) -> Trial:
    """A claim at one mirror step, on any domain: balls `left`, `right` and `p`, `violated`, `proved` and `floats`.

    The claim and `constants` are as in `refute`, and the balls are python-flint's. On a domain other than a simplex or
    a box there is no `s.step`, and an entry below about 1e-600 may leave the claim undecided, which is a `ProofError`.
    """
    claim = with_constants(claim, constants)
    if not isinstance(step, Step) or step.batch or not step.is_mirror or step.fixed is not None:
        raise InputError(f"step: expected one mirror step, with `previous` and no `fixed` terms, got {shown(step)}")
    if np.isinf(step.losses).any():
        raise UnsupportedError("losses: a claim takes no masked arms; leave them out of the step")
    given = [step.regularizer, step.domain.to_record(), step.losses, step.previous, step.log_previous]
    found = trial(claim, step.row(), solve(step).p, stored_floats(given, step.arms))
    if found is None:
        raise ProofError(f"the claim cannot be judged at this step: {NOT_FINITE}")
    return found
