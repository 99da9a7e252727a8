"""A rule: the user's function of a row of the log, and perhaps of the row before it."""

from __future__ import annotations

import difflib
import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cvxbandits.engines import SOLVING, Solving
from cvxbandits.errors import InputError, ProofError
from cvxbandits.formats.jsonl import Record
from cvxbandits.formats.logs import Log, Row, without_members
from cvxbandits.formats.values import SCALARS, plain, with_arrays
from cvxbandits.precision import DOUBLE
from cvxbandits.solution import Solution
from cvxbandits.text import some_names
from cvxbandits.validation import choice, shown


class Lacks(AttributeError, KeyError):
    """A name that a row lacks. It is both errors, so that `getattr(row, name, default)` and `except KeyError` work."""

    __str__ = AttributeError.__str__


class Values(NamedTuple):
    """What one argument of a call holds: `logged` values, and others that are `ready` and come first.

    `read` gathers the copies that the rule was given.
    """

    argument: str
    log: Log
    logged: Record
    ready: Record
    read: Record

    def get(self, name: str) -> Any:
        if name not in self.read:
            if name in self.ready:
                self.read[name] = _copied(self.ready[name])
            elif name in self.logged:
                self.read[name] = self.log.for_rule(name, self.logged[name])
            else:
                raise Lacks(self._lacking(name))
        return self.read[name]

    def _lacking(self, name: Any) -> str:
        names = without_members(self.logged | self.ready)
        near = difflib.get_close_matches(str(name), names, n=1)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        if self.argument == "last" and not near:
            hint = "; if the rule carries it, give its first value in `start` (--start)"
        return f"`{self.argument}` has no {shown(name)}, only {some_names(names)}{hint}"


def _copied(value: Any) -> Any:
    return value if type(value) in SCALARS else value.copy() if type(value) is np.ndarray else deepcopy(value)


class View:
    """`row` or `last`. It has no methods, which would hide the columns of the same names."""

    __slots__ = ("__values",)
    __values: Values

    def __init__(self, values: Values) -> None:
        object.__setattr__(self, "_View__values", values)

    def __getitem__(self, name: str) -> Any:
        return self.__values.get(name)

    __getattr__ = __getitem__

    def __iter__(self) -> Iterator[str]:
        return iter(self.__values.logged | self.__values.ready)

    def __setattr__(self, name: str, value: Any) -> None:
        raise TypeError(f"a rule cannot change `{self.__values.argument}`; return {name!r} among its values")

    __setitem__ = __setattr__

    def __repr__(self) -> str:
        return f"{self.__values.argument}({self.__values.logged | self.__values.ready})"


class Call(NamedTuple):
    """The `values` that a rule gave for a `row` and the `last`, and each step or problem that it `solved`."""

    row: Values
    last: Values
    values: Record
    solved: list[tuple[Any, Solution]]


class Rule:
    """A function with the values that its runs `start` from. `defaults` has its numeric parameters."""

    def __init__(self, function: Callable[..., Any], start: Mapping[str, Any] | None = None) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except (TypeError, ValueError):
            raise InputError(f"rule: expected a function of `row`, got {shown(function)}") from None
        if not isinstance(start, Mapping | None):
            raise InputError(f'start: expected named values, such as {{"regrets": 0}}, got {shown(start)}')
        self._arguments = _arguments_among(parameters)
        self.has_last = "last" in self._arguments.values()
        if start and not self.has_last:
            raise InputError("start: the rule has no argument `last`, so it has nothing to start from")
        self.function, self.start = function, dict(start or {})
        self.parameters = {name: each.default for name, each in parameters.items() if name not in self._arguments}
        self.defaults: dict[str, Any] = {
            name: value
            for name, value in self.parameters.items()
            if isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
        }
        self._first = {name: _as_start(value) for name, value in self.start.items()}

    def having(self, parameters: Mapping[str, Any]) -> Rule:
        named = {choice(name, self.parameters, "parameter"): value for name, value in parameters.items()}
        return Rule(partial(self.function, **named), self.start)

    def judges(self, row: Row) -> bool:
        return row.before is not None or not self.has_last

    def arguments(self, log: Log, row: Row, carried: Record | None) -> tuple[Values, Values]:
        """`last` has the log's number where there is one, and else the `carried` one, which at first is the start."""
        before, carried = row.before or {}, self._first if carried is None else carried
        ready = {name: value for name, value in carried.items() if before.get(name) is None}
        return Values("row", log, row.values, {}, {}), Values("last", log, before, ready, {})

    def played(self, log: Log, rows: Any, quick: bool = False) -> Iterator[tuple[Row, Call | None]]:
        """Each of the rows with its call, unless it is only a start."""
        carried: dict[Any, Record] = {}
        for row in rows:
            call = None
            if self.judges(row):
                call = self.call(row.position, *self.arguments(log, row, carried.pop(row.run, None)), quick)
                if self.has_last and not row.ends_run:
                    carried[row.run] = call.last.ready | call.values
            yield row, call

    def call(self, position: int, row: Values, last: Values, quick: bool = False) -> Call:
        """With `quick`, steps are solved without a proof."""
        read: Record = {}
        try:
            try:
                return self._call(row._replace(read={}), last._replace(read=read), quick)
            except InputError:  # no mirror step starts from a probability that was rounded to 0
                if not (lifted := _above_zero(read)):
                    raise
                return self._call(row._replace(read={}), last._replace(ready=last.ready | lifted, read={}), quick)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            cause = str(error) if isinstance(error, Lacks | InputError | ProofError) else repr(error)
            kind = ProofError if isinstance(error, ProofError) else InputError
            raise kind(f"row {position:,}: {self._line_of(error)}{cause}") from error

    def _call(self, row: Values, last: Values, quick: bool) -> Call:
        outer = SOLVING.set(solving := Solving(quick, []))
        try:
            returned = self.function(**{name: View(row if x == "row" else last) for name, x in self._arguments.items()})
        finally:
            SOLVING.reset(outer)
        values = dict(returned) if isinstance(returned, Mapping) else {"p": returned}
        for name, value in values.items():
            if isinstance(value, Solution | View) or returned is None:
                hint = "; take its `.p`" * isinstance(value, Solution)
                raise TypeError(f"the rule must return numbers, but its {name!r} is {type(value).__name__}{hint}")
        return Call(row, last, values, solving.solved)

    def _line_of(self, error: BaseException) -> str:
        """The innermost line in the rule's own file."""
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename != __file__]
        if not own:
            return ""
        frame = [frame for frame in own if frame.filename == own[0].filename][-1]
        return f"{frame.filename}, line {frame.lineno}" + f", `{frame.line}`" * bool(frame.line) + ": "


def _arguments_among(parameters: Mapping[str, inspect.Parameter]) -> dict[str, str]:
    """Which parameters are "row" and "last": those of these names, or else the first two that have no default."""
    arguments = {name: name for name in ("row", "last") if name in parameters}
    needed = [
        name for name, each in parameters.items() if each.default is each.empty and each.kind < each.VAR_POSITIONAL
    ]
    free = (role for role in ("row", "last") if role not in parameters)
    return arguments | dict(zip((name for name in needed if name not in arguments), free, strict=False))


def _as_start(value: Any) -> Any:
    """Lists are arrays of doubles here too. A single number stays what it is, since it may count."""
    return with_arrays(plain(value), False) if type(value) in (list, dict) else value


def _above_zero(read: Record) -> Record:
    """The arrays of probabilities that have a 0, with the least number that counts in its place."""
    arrays = {name: value for name, value in read.items() if type(value) is np.ndarray and value.dtype.kind in "if"}
    with_zero = {name: value for name, value in arrays.items() if value.size and value.min() == 0 < value.max() <= 1}
    return {name: np.maximum(value, DOUBLE.underflow) for name, value in with_zero.items()}
