"""The columns that label a table's rows. They are no arms, but show a row that is no round, or is out of order."""

import re
import warnings
from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.formats.tables import GROUPED, LABEL_NAME, MISSING, NUMBER, Table, texts
from cvxbandits.validation import shown

SHORTEST_COUNT = 3  # rows; a 0 above a 1 is too common among losses to be called counting
_VALUE = re.compile(r"\d|^(true|false|yes|no|[+-]?(nan|inf|infinity)|#.*)$", re.I)  # in a text that is no mere word
_MONTH = re.compile(r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*( \d{4}|-\d+)", re.I)  # with a year
_SHORT_YEAR = re.compile(r"^(\d\d?[-./ ]\w+[-./ ])(\d\d)\b")


def row_labels(table: Table, frame: Any, index: int, picked: bool) -> str | None:
    """What a column holds, if that is not an arm's numbers. If the user `picked` the arms, it is never in doubt."""
    import pandas

    name, place, column = table.names[index], table.column(index), frame.iloc[:, index]
    if not name and column.isna().all():
        return "nothing"
    if name.lower().startswith("unnamed: 0") or (any(table.names) and not any(table.names[: index + 1])):
        check_index(table, place, column)
        return "an index"
    if readings := _date_readings(column):
        _require_order(table, place, column, readings)
        return "dates"
    if column.dtype.kind == "O" and not picked:
        cells = set(texts(column).str.lower()) - MISSING
        if cells and not any(map(_VALUE.search, cells)):
            return "words"
        try:
            column = pandas.Series(table.numbers(frame, [index])[:, 0], column.index)
        except InputError as error:
            raise InputError(f"{error}; if the column is no arm, leave it out with ignore") from None
    leads = index == 0 and table.names[:2] != ["0", "1"]  # a DataFrame without names is an array
    readings, doubtful = _counter(name, column, leads)
    if doubtful and not picked:
        raise InputError(
            f"{place}: its numbers may label the rows or be an arm; leave it out with ignore, or give columns"
        )
    _require_order(table, place, column, readings)
    return "a running number or dates" if readings else None


def check_index(table: Table, place: str, labels: Any) -> None:
    """An index may hold anything, but it shows a row of totals, and its dates show the order."""
    table.refuse_totals(labels)
    if labels.isna().iloc[-1]:
        raise InputError(f"{table.unit} {labels.index[-1]}, {place}: it has no label; delete a row of totals")
    _require_order(table, place, labels, _date_readings(labels) or _counter(str(labels.name), labels, False)[0])


def _counter(name: str, column: Any, leads: bool) -> tuple[list[Any], bool]:
    """Numbers are times if both they and their name say so. Returns those, and whether just one of the two does."""
    known = LABEL_NAME.fullmatch(name)
    if column.dtype.kind not in "iuf" or not (known or leads):
        return [], False
    values = column.dropna().astype(float)
    steps, whole, dated = set(values.diff().iloc[1:]), (values % 1 == 0).all(), known and known["date"]
    counts = whole and len(values) >= SHORTEST_COUNT and steps in ({1}, {-1})
    monotone = any(steps) and (min(steps) >= 0 or max(steps) <= 0)
    if (known and counts) or (dated and whole and monotone):
        return [column], False
    return [], bool(counts or (known and monotone and (whole or dated)))


def _date_readings(column: Any) -> list[Any]:
    """The column under each date format that its first cell may have, with NaT for the cells that do not fit."""
    import pandas
    from pandas.tseries.api import guess_datetime_format

    if column.dtype.kind == "M" or isinstance(column.dtype, pandas.PeriodDtype):
        return [column]
    if column.dtype.kind != "O":
        return []
    cells = texts(column)
    first = next(filter(None, cells), "")[:100]
    if NUMBER.fullmatch(first) or GROUPED.fullmatch(first):
        return []
    if re.match(r"\d{4}([-/.])\d\d?(\1\d|$)", first):
        formats = {"ISO8601"}
    elif _MONTH.fullmatch(first):
        formats = {"%b %Y", "%B %Y", "%b-%y", "%b-%Y"}
    else:
        spelled_out = _SHORT_YEAR.sub(r"\g<1>20\2", first)
        with warnings.catch_warnings(action="ignore"):  # that the day comes first, or does not
            formats = {guess_datetime_format(spelled_out, dayfirst) or "" for dayfirst in (False, True)}
        formats = {form if spelled_out == first else form.replace("%Y", "%y") for form in formats if "%Y" in form}
        formats |= {form.replace("%B", "%b") for form in formats}  # May is both a month's name and its short form
    return [pandas.to_datetime(cells, format=form, errors="coerce", utc=True) for form in formats]


def _require_order(table: Table, place: str, column: Any, readings: list[Any]) -> None:
    """Every row needs a time, and none may be earlier than the one above, under any of the readings that fit best."""
    gaps = [times.isna().sum() for times in readings]
    for times, count in zip(readings, gaps, strict=True):
        wrong = times.isna() if count else (times < times.shift()).fillna(False)
        if count == min(gaps) and wrong.any():
            k = wrong.argmax()
            problem = "is no label like the others; delete a row of totals, or ignore a column that labels no rows"
            if not count:
                problem = (
                    "is earlier than the label above it, or may be read so; sort the rows oldest first. To play them "
                    "as they stand, leave a column out with ignore, or drop an index with reset_index(drop=True)"
                )
            raise InputError(f"{table.unit} {column.index[k]}, {place}: {shown(texts(column).iloc[k])} {problem}")
