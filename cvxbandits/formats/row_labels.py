"""The columns that label a table's rows. They are no arms, but show a row that is no round, or is out of order."""

import re
import warnings
from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.formats.tables import LABEL_NAME, MISSING, NUMBER, Table, texts
from cvxbandits.validation import shown

SHORTEST_COUNT = 3  # rows; a 0 above a 1 is too common among losses to be called counting
_VALUE = re.compile(r"\d|^(true|false|yes|no|[+-]?(nan|inf|infinity)|#.*)$", re.I)  # in a text that is no mere word
_AMOUNT = re.compile(  # in a text that is no label like `week 1`: also 12 ms, 1 234, #DIV/0!, tensor(1) and $5
    rf"^({NUMBER.pattern}|[\d\s'’]+[a-zµ]*|true|false|yes|no|#\D.*)$|\d[.,]\d|[(\[$€£¥]", re.I
)
_MONTH = re.compile(r"^([a-z]{3,9})(?: (?=\d{4}$)|-)(\d+)$", re.I)  # such as May 2024 or Dec-23, if it is a date
_SHORT_YEAR = re.compile(r"^(\d\d?[-./ ]\w+[-./ ])(\d\d)\b")
_NO_NUMBER = "leave out a column that is no arm with ignore, or delete a row that is no round, such as a title or units"


def row_labels(table: Table, frame: Any, index: int, picked: bool) -> str | None:
    """What a column holds, if that is not an arm's numbers. If the user `picked` the arms, it is never in doubt."""
    import pandas

    name, place, column = table.names[index], table.column(index), frame.iloc[:, index]
    if not name and column.isna().all():
        return "nothing"
    precedes_the_names = any(table.names) and not any(table.names[: index + 1])
    if precedes_the_names or name.lower().startswith("unnamed: 0"):  # as pandas calls an index that it read back
        check_index(table, place, column)
        return "an index"
    if (dates := _dates(column)) is not None:
        _require_order(table, place, column, dates)
        return "dates"
    if column.dtype.kind == "O":
        if kind := _text_labels(table, index, column):
            return kind
        if picked:
            return None
        try:
            column = pandas.Series(table.numbers(frame, [index])[:, 0], column.index)
        except InputError as error:
            raise InputError(f"{error}; {_NO_NUMBER}") from None
    leads = index == 0 and table.names[:2] != ["0", "1"]  # a DataFrame without names is an array
    counts, may_count = _counts_rounds(name, column, leads)
    if counts:
        _require_order(table, place, column, column)
        return "a running number or dates"
    if may_count and not picked:
        raise InputError(
            f"{place}: its numbers may label the rows or be an arm; leave it out with ignore, or give columns"
        )
    return None


def _text_labels(table: Table, index: int, column: Any) -> str | None:
    """The kind of a column of text: "words" without digits, "labels" such as `week 1`, or None for anything else."""
    name, cells = table.names[index], texts(column)
    distinct = set(cells.str.lower()) - MISSING
    if not distinct:
        return None
    if not any(map(_VALUE.search, distinct)):
        return "words"
    named = LABEL_NAME.fullmatch(name) or LABEL_NAME.fullmatch(cells.iloc[0].rstrip("0123456789 _-"))
    if not named or any(map(_AMOUNT.search, distinct)):
        return None
    if index == 0 and not name.lower().endswith("id"):  # a later one, such as the time of day, may start again
        padded = cells.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)  # so 9 precedes 10
        _require_order(table, table.column(index), column, padded.where(cells.str.contains(r"\d")))
    return "labels"


def check_index(table: Table, place: str, labels: Any) -> None:
    """Raise if an index shows a row of totals, or dates or a running number that fall. It may hold anything else."""
    table.refuse_totals(labels)
    if labels.isna().iloc[-1]:
        raise InputError(f"{table.unit} {labels.index[-1]}, {place}: it has no label; delete a row of totals")
    if (dates := _dates(labels)) is not None:
        _require_order(table, place, labels, dates)
    counts, _ = _counts_rounds(str(labels.name), labels, leads=False)
    if counts:
        _require_order(table, place, labels, labels)


def _counts_rounds(name: str, column: Any, leads: bool) -> tuple[bool, bool]:
    """Whether a column of numbers surely counts the rounds, as both they and their name say; and whether it may."""
    known = LABEL_NAME.fullmatch(name)
    if column.dtype.kind not in "iuf" or not (known or leads):
        return False, False
    values = column.dropna().astype(float)
    steps, whole = values.diff().iloc[1:], not any(values % 1)
    by_ones = whole and len(values) >= SHORTEST_COUNT and set(steps) in ({1}, {-1})
    if not known:
        return False, by_ones
    monotone = any(steps) and (steps.min() >= 0 or steps.max() <= 0)
    if by_ones or known["date"] or (known["time"] and whole and monotone and all(steps)):
        return True, True
    return False, bool(monotone and (whole or known["time"]))


def _dates(column: Any) -> Any:
    """The column as dates, with NaT for the cells that do not fit, or None if its first cell is no date.

    Where day and month may stand either way round, a reading that runs backwards counts first, and then one in order.
    """
    import pandas
    from pandas.tseries.api import guess_datetime_format

    if column.dtype.kind in "Mm" or isinstance(column.dtype, pandas.PeriodDtype):
        return column
    if column.dtype.kind != "O":
        return None
    cells = texts(column).str.replace(_MONTH, r"1 \1 \2", regex=True)
    first = next(filter(None, cells), "")[:100]
    if NUMBER.fullmatch(first):
        return None
    if re.match(r"\d{4}([-/.])\d\d?(\1\d|$)", first):
        formats = {"ISO8601"}
    else:
        spelled_out = _SHORT_YEAR.sub(r"\g<1>20\2", first)
        with warnings.catch_warnings(action="ignore"):  # that the day comes first, or does not
            formats = {guess_datetime_format(spelled_out, dayfirst) or "" for dayfirst in (False, True)}
        formats = {form if spelled_out == first else form.replace("%Y", "%y") for form in formats if "%Y" in form}
        formats |= {form.replace("%B", "%b") for form in formats}  # May is both a month's name and its short form
    return min(
        (pandas.to_datetime(cells, format=form, errors="coerce", utc=True) for form in formats),
        key=lambda times: (times.isna().sum(), not times.is_monotonic_decreasing, (times < times.shift()).sum()),
        default=None,
    )


def _require_order(table: Table, place: str, column: Any, times: Any) -> None:
    """Raise at the first row that has no time, or else at the first whose time is earlier than the one above."""
    wrong = times.isna()
    problem = "is no label like the others; delete a row of totals or units, or ignore a column that labels no rows"
    if not wrong.any():
        wrong = (times < times.shift()).fillna(False)
        problem = (
            "is earlier than the label above it, or may be read so; sort the rows oldest first. To play them "
            "as they stand, leave a column out with ignore, or drop an index with reset_index(drop=True)"
        )
    if wrong.any():
        raise InputError(f"{table.unit} {wrong.idxmax()}, {place}: {shown(texts(column)[wrong].iloc[0])} {problem}")
