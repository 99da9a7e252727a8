"""Play a rule along its log, once for each row, and note what its values are worth as evidence."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from cvxbandits.check.rule import Call, Rule
from cvxbandits.check.rule_draws import Draw, Draws
from cvxbandits.check.tolerance import Options
from cvxbandits.errors import InputError, ProofError, located
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.logs import Log, Row, Spool, families
from cvxbandits.formats.values import NUMBERS, entries, numbers_in, plain, with_entries
from cvxbandits.progress import progress_bar
from cvxbandits.solution import ProblemSolution
from cvxbandits.validation import shown

FOLLOWS = 0.1  # a value that keeps within this share of a change to the log's number is only handed back


class Column:
    """A value of the rule that the log holds.

    proved   was it, in every row, the oracle's answer as it stands?
    whole    has the rule given only whole numbers, or text?
    sources  those numbers of the log that it has been in every row so far
    follows  has it so far gone along with any change to the very number that it is compared with?
    """

    def __init__(self) -> None:
        self.width, self.proved, self.follows, self.whole = 1, True, True, True
        self.sources: set[Any] | None = None

    @property
    def handed_back(self) -> bool:
        return self.follows or bool(self.sources)


class Truths:
    """Each row's values and draw. If the rule fails, they stop there, and `error` waits for the judge to get so far.

    read     the names that the rule read, of `row` and of `last`
    carries  does a row depend on more than itself and the one before?
    blanks   for each value of the rule, its empty cells
    """

    def __init__(self, rule: Rule, log: Log, first_arm: int, options: Options) -> None:
        self.rule, self.log, self.draws = rule, log, Draws(first_arm)
        self.sampled = options.sampled
        self.columns: dict[str, Column] = {}
        self.returned: dict[str, None] = {}
        self.read: tuple[set[str], set[str]] = set(), set()
        self.blanks: dict[str, Blanks] = {}
        self.carries, self.proofs, self.judged = False, 0, 0
        self.error: InputError | ProofError | None = None
        with np.errstate(all="ignore"):
            self._spool = Spool(self._played(options.progress))
        self.precision = log.precision(
            [name for name in log.names if name in {*self.columns, *self.read[0], *self.read[1]}]
        )

    def __iter__(self) -> Iterator[tuple[Row, Record, Draw | None]]:
        for (values, draw), row in zip(self._spool, self.log, strict=False):
            yield row, values, draw and Draw(*draw)

    def values_of(self, call: Call, row: Row) -> Record:
        return self.draws.with_propensity(row.values, {name: plain(value) for name, value in call.values.items()})

    def _played(self, progress: bool) -> Iterator[tuple[Record, Any]]:
        with progress_bar(None if progress else False, "playing the rule", self.log.count, "rows") as bar:
            try:
                for row, call in self.rule.played(self.log, self.log):
                    yield ({}, None) if call is None else self._taken(row, call)
                    bar.update()
            except (InputError, ProofError) as error:
                self.error = error

    def _taken(self, row: Row, call: Call) -> tuple[Record, Any]:
        values = self.values_of(call, row)
        with located(f"row {row.position:,}"):
            draw = self.draws.of(row.values, values) if self.sampled else None
        if not self.judged:
            self._require_same_again(row, call, values)
        self.judged += 1
        self.read[0].update(call.row.read)
        self.read[1].update(call.last.read)
        self.carries = self.carries or not call.last.ready.keys().isdisjoint(call.last.read)
        self.proofs += sum(solution.certified for _, solution in call.solved)
        for name, value in values.items():
            self.returned[name] = None
            if row.values.get(name) is None:
                if name in row.values:
                    self.blanks.setdefault(name, Blanks()).add(self.judged, row.position)
                continue
            column = self.columns.get(name) or self.columns.setdefault(name, Column())
            column.width = max(column.width, len(logged := entries(row.values[name])))
            kinds = set(map(type, entries(value)))
            if kinds == {float} and str in map(type, logged):
                raise InputError(f"row {row.position:,}: {name}: expected numbers, got {shown(row.values[name])}")
            is_name = isinstance(call.values.get(name), str)  # such as the key "0.25" of an arm that is a price
            if kinds and kinds.isdisjoint(NUMBERS) and float in map(type, logged) and not is_name:
                raise InputError(f"row {row.position:,}: the rule must return numbers for {name!r}, got {shown(value)}")
            column.whole = column.whole and not (numbers_in(value) % 1 > 0).any()
            origin = name if name in call.values else "p"
            column.proved = column.proved and _is_proved(values[origin], call)
            if column.sources is None or column.sources:
                sources = _sources(values[origin], call)
                column.sources = sources if column.sources is None else column.sources & sources
            column.follows = column.follows and self._follows(name, value, row, call)
        return values, draw and tuple(draw)

    def _require_same_again(self, row: Row, call: Call, values: Record) -> None:
        again = self.values_of(self.rule.call(row.position, call.row, call.last), row)
        for name, value in values.items():
            if not np.array_equal(numbers_in(value), numbers_in(again.get(name)), equal_nan=True):
                raise InputError(
                    f"row {row.position:,}: the rule gives another {name!r} when it is called again; "
                    "it must draw no random numbers, and keep what it remembers in the values that it returns"
                )

    def _follows(self, name: str, value: Any, row: Row, call: Call) -> bool:
        """Would it pass another number in the log just as well? The change keeps the sum, to see through p / Σp."""
        members = dict(families(tuple(key for key in row.values if key != name))).get(name, [])
        if call.row.read.keys().isdisjoint([name, *members]):
            return False
        logged = numbers_in(row.values[name])
        other = (logged + np.roll(logged, 1)) / 2 if logged.size > 1 else logged // 2 if logged % 1 == 0 else logged / 2
        if not (change := np.nanmax(abs(other - logged), initial=0)) > 1e-3 * np.nanmax(abs(logged), initial=0):
            return True  # this row cannot tell
        changed = {name: with_entries(row.values[name], other)} | dict(zip(members, other.tolist(), strict=False))
        try:
            again = self.rule.call(row.position, call.row._replace(logged=row.values | changed), call.last, quick=True)
        except (InputError, ProofError):
            return True
        truth = numbers_in(self.values_of(again, row).get(name))
        return truth.shape == other.shape and bool(np.nanmax(abs(truth - other), initial=0) <= FOLLOWS * change)


class Blanks:
    """The empty cells of one value. Tables, and many writers of JSON, leave a NaN empty too."""

    def __init__(self) -> None:
        self.first = self.count = self._last = self._stretch = self._longest = 0

    def add(self, judged: int, position: int) -> None:
        if judged > self._last + 1:
            self._longest, self._stretch = max(self._longest, self._stretch), 0
        self.first, self.count, self._last, self._stretch = (
            self.first or position,
            self.count + 1,
            judged,
            self._stretch + 1,
        )

    def are_meant(self, judged: int) -> bool:
        """A value that is logged now and then is missing from a third of the rows at least, and does not stop."""
        return 3 * self.count >= judged and (self._last < judged or self._stretch <= self._longest)


def _is_proved(value: Any, call: Call) -> bool:
    ours = sorted(numbers_in(value).tolist())  # a dict has them in another order
    for _, solution in call.solved:
        answers = solution.values.values() if isinstance(solution, ProblemSolution) else [solution.p]
        if solution.certified and any(sorted(answer.ravel().tolist()) == ours for answer in answers):
            return True
    return False


def _sources(value: Any, call: Call) -> set[Any]:
    """Which of the log's values that the rule read are this one, each alone or all in a row."""
    read = {
        (values.argument, name): entries(values.logged[name])
        for values in (call.row, call.last)
        for name in values.read
        if name not in values.ready
    }
    together = [entry for each in read.values() for entry in each]
    return {key for key, each in [*read.items(), (None, together)] if each == entries(value)}
