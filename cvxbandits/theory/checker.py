"""Hold the rounds of a run against all of its learner's inequalities."""

from collections.abc import Collection
from inspect import isclass
from typing import Any

import numpy as np

from cvxbandits.errors import InputError, located
from cvxbandits.fast import solve as fast_engine
from cvxbandits.formats.files import PathLike, name_of
from cvxbandits.formats.traces import Trace, read_trace
from cvxbandits.learners import Learner
from cvxbandits.learners.feedback import check_chance
from cvxbandits.rounds import Rounds
from cvxbandits.theory.block import DOUBLE_ROUNDING, LEAST_CHANCE, Block
from cvxbandits.theory.catalogue import inequalities_of, is_textbook, look_after, look_inside
from cvxbandits.theory.inequality import Inequality, exploration_share
from cvxbandits.theory.iterates import ENGINES
from cvxbandits.theory.results import Results
from cvxbandits.theory.rounding import Rounding, rounding_of
from cvxbandits.validation import Array, choice, require, shown

SUM_TOLERANCE = 1e-4  # relative, beyond the rounding of the record; a sum in single precision is well within it
SAFE_CHANCE = 1e-100  # far above LEAST_CHANCE, so a round whose drawn arm has a larger p needs no closer look
FEW_DECIMALS = 1e-11  # the rounding of ten decimals or fewer, with which a drawn arm's p may be printed as 0


def bounds(
    trace: Trace | PathLike, *, engine: str = "auto", digits: int | None = None, inequalities: Any = ()
) -> Results:
    """Measure along a trace every inequality that is known for its learner, and return them as `theory.Results`.

    engine        which look-ahead iterates the oracle proves: all ("oracle"), none ("fast"), or those of the first 16
                  rounds and of each power of two, for up to 200 arms ("auto"); never those inside Lemma 5's mean
    digits        how many significant digits, and decimals, of the recorded numbers to trust; by default six digits,
                  or the four or five digits or fixed decimals that every `p` has
    inequalities  a list of your own subclasses of `theory.Inequality`, to be measured too

    The inequalities are about the rules as their papers give them. Only `guarantee` is reported for a run with a
    `variant`, a `prior`, `mixing`, `hints`, a rate that is a Python function, `fixed` in `omd`, or exploration that
    follows the state. With full information and explicit constants it is checked at rounds that are 10% apart. If a
    subclass overrides a member of one of our learners, that learner's bounds do not apply. Lemma 8 of Erez and Koren
    still does, if an FTRL learner plays the answer to a step of its own. Rounds with `awake`, `hint`, `advice`, `delay`
    or a logged rate are an error, and so is a loss outside the learner's range.

    A played arm's `p` that was rounded to 0 is taken as half the largest number that rounds to 0. What a trace does not
    hold, such as a look-ahead iterate, is found by replaying it. The allowance for that is of first order and grows
    with the run and the rate, so these checks are sharpest early. Lemma 14 of Zheng et al. is only about such state, so
    only a `Monitor` can find it violated. Lemma 5 of Erez and Koren is sampled in a long run, as its `note` says.
    Memory does not grow with the trace, unless `adanormalhedge-tv` is a part of the learner.
    """
    if not isinstance(trace, Trace):
        if not hasattr(trace, "__fspath__") and not isinstance(trace, str):
            raise InputError(f"trace: expected a Trace or a path, got {shown(trace)}")
        read = read_trace(trace)
        with located(name_of(trace)):
            return bounds(read, engine=engine, digits=digits, inequalities=inequalities)
    if (count := len(trace.runs())) > 1:
        raise InputError(f"run: the inequalities are about one run, and there are {count:,}; give them one at a time")
    refuse_extras(trace.extras)
    checker = Checker(trace.learner, engine, rounding_of(trace, digits), inequalities)
    twin = trace.learner.copy(fast_engine) if checker.looks_inside else None
    for rounds in trace.chunks():
        rounds = rounds._replace(p=checker.checked(rounds))
        checker.take(rounds, [] if twin is None else _replay(checker, twin, rounds))
    return checker.results()


def refuse_extras(keys: Collection[str]) -> None:
    if keys:
        raise InputError(f"{min(keys)}: the inequalities are about rounds that hold only p, the arm and the losses")


def _replay(checker: "Checker", learner: Any, rounds: Rounds) -> list[dict[str, Array]]:
    """Play the rounds on the learner, and return what the inequalities read from it in each."""
    inside = []
    for each in rounds.each():
        before = checker.read(learner)
        each.replay(learner)
        inside.append(before | look_after(learner))
    return inside


class Checker:
    """Turns recorded rounds into blocks, and gives each to every inequality."""

    def __init__(self, learner: Learner, engine: str, rounding: Rounding, own: Any) -> None:
        if not (isinstance(own, list | tuple) and all(isclass(kind) and issubclass(kind, Inequality) for kind in own)):
            raise InputError(f"inequalities: expected a list of subclasses of theory.Inequality, got {shown(own)}")
        self.learner, self.rounding = learner, rounding
        self.inequalities = inequalities_of(learner, choice(engine, ENGINES, "engine"))
        self.inequalities += [kind(learner) for kind in own]
        self.looks_inside = any(inequality.looks_inside or inequality.reads for inequality in self.inequalities)
        self.domain: Any = learner.domain

    def read(self, learner: Learner) -> dict[str, Any]:
        """What the inequalities need of the learner's state, before this round's update."""
        own = {name: np.array(getattr(learner, name)) for each in self.inequalities for name in each.reads}
        return look_inside(learner) | own if self.looks_inside else {}

    def checked(self, rounds: Rounds) -> Array:
        """The recorded p, or else an error that names the first round which cannot be measured."""
        self._check_distributions(rounds)
        self._check_losses(rounds)
        return rounds.p if self.learner.feedback == "full" else self._with_possible_draws(rounds)

    def _check_distributions(self, rounds: Rounds) -> None:
        """Raise unless each p is finite, and has the signs and the total that the learner's domain asks for."""
        p, simplex = rounds.p, self.domain.is_simplex
        lower = np.where(self.domain.bounds(p.shape[1])[0] >= 0, 0.0, -np.inf)
        with np.errstate(all="ignore"):
            proper, sums = np.isfinite(p) & (p >= lower), p.sum(axis=1)
            total = self.domain.total if simplex else sums
            has_total = abs(sums - total) <= SUM_TOLERANCE * abs(total) + self.rounding.error(p).sum(axis=1)
        wrong = ~(proper.all(axis=1) & has_total)
        if wrong.any():
            row = wrong.argmax()
            with located(f"round {rounds.first + row}"):
                require(proper[row], p[row], "p", "a probability")
                raise InputError(
                    f"p: expected a sum of {self.domain.total:g}, got {sums[row]:.7g}; "
                    "if the numbers were rounded to few digits, say so with --digits"
                )

    def _check_losses(self, rounds: Rounds) -> None:
        low, high = self.learner.loss_range
        outside = ((rounds.losses < low) | (rounds.losses > high)).reshape(len(rounds.p), -1).any(axis=1)
        if outside.any():
            t = rounds.first + outside.argmax()
            raise InputError(f"round {t}: the inequalities need every loss to be from {low:g} to {high:g}")

    def _with_possible_draws(self, rounds: Rounds) -> Array:
        """The recorded p, with a chance for each drawn arm that printing rounded to 0."""
        p = rounds.p
        least = max(self.learner._least_chance, LEAST_CHANCE)
        for row in np.flatnonzero(((p < SAFE_CHANCE) & rounds.drawn).any(axis=1)):
            arm, t = rounds.arms[row] if rounds.arms.ndim > 1 else int(rounds.arms[row]), rounds.first + int(row)
            if self.rounding.absolute > FEW_DECIMALS:
                p = p.copy()
                p[row, arm] = np.maximum(p[row, arm], self.rounding.absolute / 2)
            with located(f"round {t}"):
                check_chance(self.learner.estimator, np.nan_to_num(rounds.losses[row]), arm, p[row], t, least)
        return p

    def take(self, rounds: Rounds, inside: list[dict[str, Array]]) -> None:
        with np.errstate(all="ignore"):
            state = {key: np.array([row[key] for row in inside]) for key in inside[0]} if inside else {}
            t = rounds.first + np.arange(len(rounds.p))[:, None]
            block = Block(t, rounds.p, *self.unmixed(rounds.p), rounds.losses, *self._estimates(rounds), state)
            for inequality in self.inequalities:
                inequality.take(block)

    def results(self) -> Results:
        return Results(inequality.result() for inequality in self.inequalities)

    def unmixed(self, p: Array) -> tuple[Array, Array]:
        """p without its exploration, and its rounding error."""
        error = self.rounding.error(p) + DOUBLE_ROUNDING * abs(p)
        if self.domain.is_simplex and self.domain.total > 0:
            scaled = p * (self.domain.total / p.sum(axis=1, keepdims=True))
            p, error = scaled, error + abs(scaled - p)
        share = exploration_share(self.learner) if is_textbook(self.learner) else 0
        if not 0 < share < 1:
            return p, error
        return np.maximum(self.learner._unmixed(p), 0), error / (1 - share)

    def _estimates(self, rounds: Rounds) -> tuple[Array, Array]:
        """ℓ̂, and how far it moves when p and the losses move within their rounding."""
        seen = np.nan_to_num(rounds.losses)
        error = self.rounding.error(seen)
        if self.learner.feedback == "full":
            return seen, error

        def estimates(losses: Array, p: Array) -> Array:
            estimate = self.learner.estimator.estimate
            if not self.learner.estimator.depends_on_round:
                return estimate(losses, rounds.arms, p, rounds.first)
            rows = enumerate(zip(losses, rounds.arms.tolist(), p, strict=True), rounds.first)
            return np.array([estimate(*row, t) for t, row in rows])

        p, radius = rounds.p, self.rounding.error(rounds.p)
        usual = estimates(seen, p)
        least = np.maximum(p - radius, p / 100)  # a p within its rounding of 0 would make the error infinite
        spread = estimates(seen, least) - estimates(seen, p + radius)
        return usual, abs(spread) + abs(estimates(seen + error, p) - usual)
