"""The one search: fit a candidate, replay it further, and confirm it with the judge."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from itertools import count
from typing import NamedTuple

from cvxbandits.check.report import Report
from cvxbandits.errors import CvxbanditsError
from cvxbandits.explain.fit import LOOSEST, SIGNED, Candidate
from cvxbandits.explain.tidy import tidied
from cvxbandits.explain.words import in_words
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.records import Path, paths, value_at
from cvxbandits.learners.registry import learner_named
from cvxbandits.validation import arguments_of

FIRST_MOVES, MOVES = 8, 80  # changes of p that are enough to fit a few numbers, and to refute most rules that fit those
AFTER = 30  # rounds after a mismatch that a candidate is fitted to
HOPEFUL = 30  # a candidate goes on to more rounds if its misfit is within so many times what rounding explains
NEAR = 0.05  # and if none of its entries there is further off than this, before it is fitted again
BEAM, BETTER = 4, 0.7  # so many of the nearest grow another part, for as long as that multiplies the misfit by this
CLOSER = 2  # an account that fits so many times better comes first, even if it has more numbers
MOST_CHECKS = 10  # each takes as long as the check itself, and so is not counted as work
FARTHEST = 1e3  # a number that shrinks or grows by more is on its way to 0 or infinity


class Found(NamedTuple):
    candidate: Candidate
    report: Report


def complexity(header: Record) -> tuple[int, ...]:
    """The numbers that had to be fitted, the keys, and the length. A learner of any regularizer has one key more."""
    generic = "learner" in header and "regularizer" in arguments_of(learner_named(header["learner"]))[1]
    return len(list(paths(header))), len(header) + generic, 0 if generic else len(header.get("learner", ""))


class Search:
    """Candidates are held to the rounds `through` a known mismatch, and at least to the first `MOVES`.

    `rounds` is the length of the run. All that were `tried` stay, and `failed` has those that the judge refused.
    """

    def __init__(self, rounds: int, through: int = 0, declared: Record | None = None) -> None:
        self.rounds, self.through, self.declared = rounds, through, declared or {}
        self.tried: list[Candidate] = []
        self.failed: list[Found] = []
        self._checks = count()

    def confirmed(self, looks: Iterable[Candidate], accept: Callable[[Candidate], bool] = bool) -> Iterator[Found]:
        """Those that the judge finds to match, the simplest first, from candidates that had their `first_look`."""
        fitted = [each for each in map(self._pursued, looks) if each is not None and accept(each)]
        close = CLOSER * min((max(x.misfit, x.sample.noise / 4, LOOSEST / 4) for x in fitted), default=0)
        pairs = [(tidied(each, self.rounds, self.declared), each) for each in fitted]
        seen = set()  # two accounts of one form differ only in the last digits of their fits
        for tidy, raw in sorted(pairs, key=lambda pair: (pair[1].misfit > close, complexity(pair[0].header))):
            if (essence := in_words({"learner": ""} | tidy.header, 4)) not in seen:
                seen.add(essence)
                if found := self._checked(tidy) or (raw.header != tidy.header and self._checked(raw)):  # too round?
                    yield found

    def levels(
        self, forms: list[Candidate], grown: Callable[[Candidate], Iterable[Candidate]]
    ) -> Iterator[list[Candidate]]:
        """First looks at the forms, those with the fewest numbers first, and at what the nearest can grow into."""
        growing: list[Candidate] = []
        for numbers in count():
            if not growing and all(len(form.free) < numbers for form in forms):
                return
            looks = [self.first_look(form, form.free) for form in forms if len(form.free) == numbers]
            promising = list(looks)
            # Of learners that play alike, only the plainest grows.
            plainest = {f"{x.misfit:.3g}": x for x in sorted(growing, key=lambda x: complexity(x.header), reverse=True)}
            for parent in sorted(plainest.values(), key=lambda each: each.misfit)[:BEAM]:
                for child in grown(parent):
                    looks.append(look := self.first_look(child))
                    if look.misfit < BETTER * parent.misfit:
                        promising.append(look)
            yield looks
            growing = promising

    def first_look(self, candidate: Candidate, guessed: Iterable[Path] = ()) -> Candidate:
        """Fitted to the first rounds. The `guessed` numbers may be off by orders of magnitude."""
        last, starts = max(candidate.sample.after_moves(FIRST_MOVES), candidate.last), [candidate]
        if scanned := [path for path in guessed if path[-1] not in SIGNED and path[0] not in ("domain", "prior")]:
            starts = candidate.scanned(scanned[0], last)[:2]
            if len(scanned) > 1:  # the others may well be nearer as they are
                starts.append(reduce(lambda start, path: start.scanned(path, last)[0], scanned[1:], starts[0]))
        fits = [fit for start in starts if _is_sensible(fit := start.fitted(last), start.header)]
        best = min(fits, key=lambda each: each.misfit, default=candidate)
        if "domain" in best.header:  # the rounds showed it, and the first of them may not even touch it
            best = best.having(("domain",), candidate.header["domain"])
        self.tried += fits
        return best

    def _pursued(self, candidate: Candidate) -> Candidate | None:
        """Fitted to more and more rounds, for as long as it explains them."""
        sample, through, start = candidate.sample, self.through, candidate.header
        ends = {sample.after_moves(MOVES // 4), through + 2, max(sample.after_moves(MOVES), through + AFTER)}
        for last in sorted({min(end, len(sample.p)) for end in ends}):
            if candidate.misfit > HOPEFUL * sample.explained:
                return None
            if last > candidate.last:
                if not candidate.holds(last, max(NEAR, HOPEFUL * sample.explained)):
                    idle = [path for path, reach in candidate.reach.items() if reach > abs(value_at(start, path)) > 0]
                    if not idle:
                        return None
                    candidate = candidate.scanned(idle[0], last)[0]  # a number that had no effect until now
                self.tried.append(candidate := candidate.fitted(last))
        return candidate if candidate.misfit < sample.explained else None

    def _checked(self, candidate: Candidate) -> Found | None:
        """The candidate, if the judge finds a match. An error, such as a negative weight, just rules it out."""
        with suppress(CvxbanditsError):
            if next(self._checks) < MOST_CHECKS:
                if (found := Found(candidate, candidate.check(candidate.header))).report:
                    return found
                self.failed.append(found)
        return None


def _is_sensible(candidate: Candidate, start: Record) -> bool:
    """Did the fit stay near its start? A huge γ imitates a missing importance weight, and a tiny q the log-barrier."""
    scaled = [x for x in candidate.free if x[-1] not in SIGNED and value_at(start, x)]
    ratios = [value_at(candidate.header, x) / value_at(start, x) for x in scaled]
    return all(1 / FARTHEST < ratio < FARTHEST for ratio in ratios)
