"""A rule and its log as the judge's subject.

A row whose values are within the error of one step needs nothing more. For any other, perturbed copies of the rule
measure the sensitivity, and only until it is enough. So the verdict is the one that all the copies would give.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.check.comparison import CAUSES, MOST_ERROR, NOT_FINITE, TOO_FAR, UNLIKE, Comparison, Part
from cvxbandits.check.rule_copies import RuleCopies, arithmetic_of, is_whole
from cvxbandits.check.rule_draws import Draw
from cvxbandits.check.rule_truth import Truths
from cvxbandits.check.steps import second_opinion
from cvxbandits.check.tolerance import COPIES, Rounding, Shown, sensitivity
from cvxbandits.check.verdict import Block
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.logs import Row
from cvxbandits.formats.values import NUMBERS, entries, has_keys, labels, numbers_in, plain
from cvxbandits.precision import IN_FULL, SINGLE, Precision
from cvxbandits.problem.step import Step
from cvxbandits.text import abridged
from cvxbandits.validation import Array

BLOCK_ROWS, BLOCK_ENTRIES = 500, 20_000  # a block has at most so many
MOST_FAILURES = 200  # each costs every copy, and more would tell nothing new
JUMP = 0.1  # of a value's largest entry; a copy that is further off than this has gone another way
WHOLE = 0.25  # tells two whole numbers apart, even as both their tolerance and their resolution
STAGES = (1, 3)  # after so many copies, and after each draw of them all, a row is tried again
# The copies move in pairs, so one draw has only five directions. In one row of many thousands, all five miss the way
# in which a value is sensitive. So the first row to fail, which decides the verdict, must fail in this many draws.
DRAWS = 4
SUBTRACTED = 8  # roundings of a value's largest entry, which a small one loses if it is worked out as 1 − p
MIXED = 4  # roundings of a single, which a double may have taken in from a factor such as exp(η·loss) of that type
DOUBLES = Precision(IN_FULL.digits, IN_FULL.decimals, possible=())  # stands in where only whole numbers are compared

Judged = tuple[Row, Record, Draw | None]


class Rows:
    """The values that are compared stand side by side, each in its place of the `layout`. Other places hold 0."""

    unit, offset = "row", 0

    def __init__(self, truths: Truths) -> None:
        self.truths, self.count = truths, truths.log.count
        self.first_arm, self.of_sets = truths.draws.first_arm, truths.draws.of_sets
        starts = list(accumulate((column.width for column in truths.columns.values()), initial=0))
        self.layout = {name: slice(*starts[k : k + 2]) for k, name in enumerate(truths.columns)}
        self.width = max(starts[-1], 1)

    def shown(self, rows: int | None = None) -> Shown:
        """Counts, flags and names show nothing about precision."""
        columns = self.truths.precision if rows is None else self.truths.log.precision(self.truths.precision, rows)
        exact = self.counts(columns)
        outputs = {name: columns[name] for name in sorted(self.layout, key="p".__ne__) if name not in exact}
        inputs = {name: column for name, column in columns.items() if name not in self.layout and not is_whole(column)}
        return Shown(outputs or {"p": DOUBLES}, inputs)

    def counts(self, columns: dict[str, Precision]) -> set[str]:
        """The values that both the rule and the log give only as whole numbers, such as counts and indices."""
        return {name for name in self.layout if self.truths.columns[name].whole and is_whole(columns[name])}

    def replay(self, rounding: Rounding) -> Iterator[Block]:
        """An error of the rule comes after the rows before it, and only if those are right."""
        replay, judged = _Replay(self, rounding), iter(self.truths)
        size = int(np.clip(BLOCK_ENTRIES // max(self.width, self.truths.draws.width), 1, BLOCK_ROWS))
        while replay.failures < MOST_FAILURES and (rows := list(islice(judged, size))):
            with np.errstate(all="ignore"):
                block = replay.block(rows)
            yield block
        if self.truths.error is not None and not replay.failures:
            raise self.truths.error

    def beside(self, row: Row, values: Record) -> Array:
        """The values in the layout, with NaN for any that cannot be compared."""
        truth = np.zeros(self.width)
        for name, place in self.layout.items():
            if (logged := row.values.get(name)) is not None:
                pair = paired(logged, values[name]) if name in values else None
                truth[place.start : place.start + len(entries(logged))] = np.nan if pair is None else pair[1]
        return truth

    def parts(self, rows: list[Judged], index: int) -> list[Part]:
        row, values, _ = rows[index]
        names = [name for name in values if row.values.get(name) is not None]
        named = {name: labels(row.values[name], self.first_arm) or [""] for name in names}
        return [Part(name, slice(at := self.layout[name].start, at + len(each)), each) for name, each in named.items()]

    def confirm(self, rows: list[Judged], index: int) -> tuple[str, ...]:
        """The verifier checks the row's steps. The remarks show what no table of numbers can, and the row's inputs."""
        (row, values, _), truths, remarks = rows[index], self.truths, []
        earlier = (each for each in islice(truths.log, row.position) if each.run == row.run)
        with np.errstate(all="ignore"):
            _, call = deque(truths.rule.played(truths.log, earlier if truths.carries else [row]), maxlen=1).pop()
        assert call is not None
        for step, solution in call.solved:
            if isinstance(step, Step) and solution.certified:
                second_opinion(step, solution.p)
        for name, value in values.items():
            logged = row.values.get(name)
            if logged is not None and ((pair := paired(logged, value)) is None or _differ_in_text(logged, pair)):
                remarks.append(f"For `{name}` the log has {abridged(logged)}, and the rule gives {abridged(value)}.")
        inputs = [
            f"  {each.argument}.{name} = {abridged(plain((each.logged | each.ready)[name]))}"
            for each in (call.row, call.last)
            for name in each.read
        ]
        return *remarks, *(["Its inputs:", *inputs] if inputs else [])


def paired(logged: Any, value: Any) -> tuple[list[Any], list[Any]] | None:
    """The entries of both as numbers, or None if they are not the same entries. Text is 1, or 0 if it differs."""
    given, truth = entries(logged), entries(value)
    if len(given) != len(truth) or ((has_keys(logged) or has_keys(value)) and labels(logged) != labels(value)):
        return None
    if set(map(type, given + truth)) <= NUMBERS:
        return given, truth
    pairs = [
        (1, str(one) == str(other)) if str in (type(one), type(other)) else (one, other)
        for one, other in zip(given, truth, strict=True)
    ]
    return [one for one, _ in pairs], [other for _, other in pairs]


def _differ_in_text(logged: Any, pair: tuple[list[Any], list[Any]]) -> bool:
    return any(true is False and type(entry) is not bool for entry, true in zip(entries(logged), pair[1], strict=True))


class _Entries(NamedTuple):
    """For each place of each row: a program that never moves, whether it is compared, whether its value has other
    entries than the rule's, and the largest entry of that value so far.
    """

    still: Array
    held: Array
    unlike: Array
    largest: Array


class _Replay:
    def __init__(self, subject: Rows, rounding: Rounding) -> None:
        self.subject, self.truths, self.layout, self.rounding = subject, subject.truths, subject.layout, rounding
        self.copies = RuleCopies(self.truths, rounding)
        self.failures, self.doubt = 0, ""
        self._counts = subject.counts(self.truths.precision)
        self._moved = False  # has a row shown, at its whole tolerance, that a program that never moves would fail?
        self._largest = dict.fromkeys(self.layout, 0.0)  # entry of each value, up to the end of the last block
        self._sizes: dict[str, float] = {}  # the same up to the row being measured, also of values not logged
        self._earlier: dict[str, Array] = {}  # the first truth of each value that the row before lacked
        self._subtracts: set[str] = set()  # the values that have been 0 or negative

    def block(self, rows: list[Judged]) -> Block:
        given, truth, still, held, unlike = self._gathered(rows)
        same = (given == truth) & np.isinf(truth)  # such as the index of an arm that was never played
        for index in np.flatnonzero((~np.isfinite(truth) & ~same).any(axis=1))[:1]:
            self._doubt(rows[index][0], "the rule itself gives NaN or an infinity")
        held &= np.isfinite(truth)
        given, truth = np.where(held, given, 0.0), np.where(held, truth, 0.0)
        comparison, largest = self._compared(rows[0][0].position, given, truth, held)
        still = np.where(held & np.isfinite(still), still, truth)
        chances, drawn = self._draws(rows)

        faults = self._faults(rows, comparison, _Entries(still, held, unlike, largest), chances, drawn)
        kept = slice(len(faults))
        return Block(
            rows[0][0].position,
            comparison.row(kept),
            faults,
            still[kept],
            partial(self.subject.confirm, rows),
            drawn[kept] if drawn.size else None,
            chances=chances[kept],
            names=self.truths.draws.names,
            parts=partial(self.subject.parts, rows),
            doubt=self.doubt,
        )

    def _faults(
        self, rows: list[Judged], comparison: Comparison, about: _Entries, chances: Array, drawn: Array
    ) -> Array:
        """Measure the rows that need it, which widens their tolerance. The faults end with the last that is allowed."""
        moves, impossible = _moves(comparison, about.still), (drawn & (chances == 0)).any(axis=1)
        suspect, faults = ~_passes(comparison, self.rounding) | impossible, np.zeros(len(rows), int)
        for index in np.flatnonzero(suspect | moves).tolist():
            if self._moved and not suspect[index]:
                continue
            row, (still, held, unlike, largest) = comparison.row(index), (each[index] for each in about)
            whole = impossible[index] or (moves[index] and not self._moved)
            if self._measure(rows[index], row, held, largest, whole):
                self._excuse(rows[index][0], row, unlike, drawn[index], impossible[index])
            self._moved |= bool(_moves(row, still))
            faults[index] = _fault(row, unlike)
            self.failures += bool(faults[index])
            if self.failures == MOST_FAILURES:
                return faults[: index + 1]
        return faults

    def _gathered(self, rows: list[Judged]) -> tuple[Array, Array, Array, Array, Array]:
        """The log's numbers, the rule's and those of a program that never moves; which are held, and which unlike."""
        given, truth, still = np.zeros((3, len(rows), self.subject.width))
        held, unlike = np.zeros((2, *given.shape), bool)
        for name, place in self.layout.items():
            for index, (row, values, _) in enumerate(rows):
                if name not in values or (logged := row.values.get(name)) is None:
                    continue
                if (pair := paired(logged, values[name])) is None:
                    given[index, place.start] = np.nan
                    held[index, place.start] = unlike[index, place.start] = True
                    continue
                at = index, slice(place.start, place.start + len(pair[0]))
                given[at], truth[at], held[at] = *pair, True
                if not self._moved:
                    still[at] = self._unmoved(name, rows[index], truth[at])
        return given, truth, truth if self._moved else still, held, unlike

    def _unmoved(self, name: str, judged: Judged, truth: Array) -> Any:
        """The number of the row before. Without `last`, or for one arm's chance, it treats all entries alike."""
        (row, values, draw), truths = judged, self.truths
        if truths.columns[name].handed_back:
            return truth
        if not truths.read[1]:
            is_test = truth.size > 1 and truths.read[0] and draw is None
            return np.median(truth) if is_test else 0.0
        if name == "propensity" and "p" in values:
            return 1 / len(entries(values["p"]))
        if (before := (row.before or {}).get(name)) is None:
            first = self._earlier.setdefault(name, truth.copy())
            return first if first.size == truth.size else 0.0
        pair = paired(row.values[name], before)
        return 0.0 if pair is None else pair[1]

    def _compared(self, first: int, given: Array, truth: Array, held: Array) -> tuple[Comparison, Array]:
        """At the error of one step, with the largest entry that each value has had so far.

        Perturbed inputs do not show what the program loses inside, so that is allowed for here. It may subtract. It may
        work with logarithms. And where the rule goes on from the last row, it may keep sums over all rows so far.

        For the resolution, earlier rows count only up to the 1 of 1 − p. Else one huge entry would hide all faults.
        """
        summed = bool(self.truths.read[1]) * (first + np.arange(len(given)))[:, None]
        tolerance, resolution, largest = np.zeros((3, *given.shape))
        for name, place in self.layout.items():
            kind, part = arithmetic_of(name, self.rounding, self.truths), np.s_[:, place]
            in_row = abs(truth[part]).max(axis=1, keepdims=True)
            sizes = np.maximum.accumulate(np.maximum(in_row, self._largest[name]))
            if (truth[part][held[part]] <= 0).any():
                self._subtracts.add(name)
            subtracts = name in self._subtracts
            unseen = 0.0 if self.truths.columns[name].proved else SUBTRACTED * kind.roundoff
            lost = sizes * (kind.relative if subtracts else unseen)
            exponent = np.nan_to_num(abs(np.log(truth[part])), posinf=0.0)
            mixed = MIXED * min(self.copies.kind.roundoff, SINGLE.roundoff)
            lost = lost + (mixed + 2 * kind.roundoff * (exponent + summed)) * abs(truth[part])
            rounding = self.rounding._replace(arithmetic=kind)
            cancelled = np.clip(1.0, in_row, sizes)
            own = rounding.compare(name, given[part], truth[part], lost, cancelled * subtracts)
            tolerance[part], resolution[part], largest[part] = own.tolerance, own.resolution, sizes
            if name in self._counts and not rounding.widening:
                exact = sizes < 2.0**kind.bits  # the program's type holds every whole number up to there
                tolerance[part] = np.where(exact, np.minimum(own.tolerance, WHOLE), own.tolerance)
                resolution[part] = np.where(exact, np.minimum(own.resolution, WHOLE), own.resolution)
            self._largest[name] = float(sizes[-1, 0])
        least = np.finfo(float).tiny
        return Comparison(given, truth, np.where(held, tolerance, least), np.where(held, resolution, least)), largest

    def _draws(self, rows: list[Judged]) -> tuple[Array, Array]:
        chances = np.zeros((len(rows), self.truths.draws.width))
        drawn = np.zeros(chances.shape, bool)
        for index, (_, _, draw) in enumerate(rows):
            if draw is not None:
                chances[index, draw.columns] = draw.chances
                for column in draw.drawn:
                    drawn[index, column] = True
        return chances, drawn

    def _measure(self, judged: Judged, comparison: Comparison, held: Array, largest: Array, whole: bool) -> bool:
        """Add the row's sensitivity to its comparison: the `whole` of it, or enough. Did a copy go another way?"""
        row, values, _ = judged
        ours = {name: numbers_in(value) for name, value in values.items()}
        for name, numbers in ours.items():
            so_far = largest[self.layout[name].start] if name in self.layout else self._sizes.get(name, 0.0)
            self._sizes[name] = abs(numbers[np.isfinite(numbers)]).max(initial=so_far)
        before, near, jumped = comparison.row(np.arange(len(held))), [comparison.truth], False
        for count, (copy, reach) in enumerate(self.copies.at(row, 1 if self.failures else DRAWS), 1):
            if self._jumps(ours, copy, reach, judged):
                jumped = True
            else:
                near.append(comparison.truth + (self.subject.beside(row, copy) - comparison.truth) / reach)
            if (drawn := count % COPIES == 0) or (count in STAGES and not whole):
                self._widen(comparison, before, np.array(near), held, largest)
                if _passes(comparison, self.rounding) or (drawn and jumped):
                    return drawn and jumped
        self._widen(comparison, before, np.array(near), held, largest)
        return jumped

    def _jumps(self, ours: dict[str, Array], copy: Record, reach: int, judged: Judged) -> bool:
        row, values, _ = judged
        for name, numbers in ours.items():
            theirs = numbers_in(copy.get(name))
            if theirs.shape != numbers.shape or (abs(theirs - numbers) > JUMP * reach * self._sizes[name]).any():
                return True
            if name in self._counts and ((theirs % 1 == 0) & (abs(theirs - numbers) >= 1)).any():
                return True
            if type(row.values.get(name)) is str and copy.get(name) != values[name]:
                return True
        return False

    def _widen(self, comparison: Comparison, before: Comparison, near: Array, held: Array, largest: Array) -> None:
        """What the inputs leave open cannot be resolved, as long as it is small beside the value's largest entry."""
        for name, place in self.layout.items():
            if (at := place.start + np.flatnonzero(held[place])).size:
                copies = near[None, :, at]
                allowed = np.nan_to_num(sensitivity(copies, copies[:, 0], name in self._subtracts)[0], posinf=0.0)
                comparison.tolerance[at] = before.tolerance[at] + allowed
                comparison.resolution[at] = before.resolution[at] + np.minimum(allowed, MOST_ERROR * largest[at])

    def _excuse(self, row: Row, comparison: Comparison, unlike: Array, drawn: Array, impossible: bool) -> None:
        """A few copies cannot take every way through a tie, so any finite number may follow from it."""
        errors = np.where(unlike, 0.0, abs(comparison.given - comparison.truth))
        if np.isfinite(errors).all() and (impossible or not _passes(comparison, self.rounding)):
            self._doubt(row, "rounding alone could send the rule another way, as at a tie, and the log differs")
            np.maximum(comparison.tolerance, errors, out=comparison.tolerance)
            comparison.given[unlike] = 0
            drawn &= row.values.get("p") is not None

    def _doubt(self, row: Row, why: str) -> None:
        self.doubt = self.doubt or f"In row {row.position:,} {why}. That row can be called neither right nor wrong."


def _passes(comparison: Comparison, rounding: Rounding) -> Any:
    allowed = np.minimum(comparison.tolerance, comparison.match_limit(rounding.widening))
    return (abs(comparison.given - comparison.truth) <= allowed).all(axis=-1)


def _moves(comparison: Comparison, still: Array) -> Any:
    return (abs(still - comparison.truth) > comparison.tolerance + comparison.resolution).any(axis=-1)


def _fault(comparison: Comparison, unlike: Array) -> int:
    """The cause at the first wrong entry, as an index into `CAUSES`."""
    if not (wrong := comparison.excess > 1).any():
        return 0
    first = int(wrong.argmax())
    if unlike[first]:
        return CAUSES.index(UNLIKE)
    return CAUSES.index(TOO_FAR if np.isfinite(comparison.given[first]) else NOT_FINITE)
