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
    if name.lower().startswith("unnamed: 0") or (any(table.names) and not any(table.names[: index + 1])):
        check_index(table, place, column)
        return "an index"
    if _require_order(table, place, column, _dates(column)):
        return "dates"
    if column.dtype.kind == "O":
        cells = texts(column)
        words = set(cells.str.lower()) - MISSING
        if words and not any(map(_VALUE.search, words)):
            return "words"
        named = LABEL_NAME.fullmatch(name) or LABEL_NAME.fullmatch(cells.iloc[0].rstrip("0123456789 _-"))
        if words and named and not any(map(_AMOUNT.search, words)):
            if index == 0 and not name.lower().endswith("id"):  # a later one, such as the time of day, may start again
                padded = cells.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)  # so 9 precedes 10
                _require_order(table, place, column, padded.where(cells.str.contains(r"\d")))
            return "labels"
        if picked:
            return None
        try:
            column = pandas.Series(table.numbers(frame, [index])[:, 0], column.index)
        except InputError as error:
            raise InputError(f"{error}; {_NO_NUMBER}") from None
    leads = index == 0 and table.names[:2] != ["0", "1"]  # a DataFrame without names is an array
    times, doubtful = _counter(name, column, leads)
    if doubtful and not picked:
        raise InputError(
            f"{place}: its numbers may label the rows or be an arm; leave it out with ignore, or give columns"
        )
    return "a running number or dates" if _require_order(table, place, column, times) else None


def check_index(table: Table, place: str, labels: Any) -> None:
    """An index may hold anything, but it shows a row of totals, and its dates show the order."""
    table.refuse_totals(labels)
    if labels.isna().iloc[-1]:
        raise InputError(f"{table.unit} {labels.index[-1]}, {place}: it has no label; delete a row of totals")
    _require_order(table, place, labels, _dates(labels))
    _require_order(table, place, labels, _counter(str(labels.name), labels, False)[0])


def _counter(name: str, column: Any, leads: bool) -> tuple[Any, bool]:
    """Numbers are times if both they and their name say so. Returns those or None, and whether just one does."""
    known = LABEL_NAME.fullmatch(name)
    if column.dtype.kind not in "iuf" or not (known or leads):
        return None, False
    values = column.dropna().astype(float)
    steps, whole = values.diff().iloc[1:], not any(values % 1)
    counts = whole and len(values) >= SHORTEST_COUNT and set(steps) in ({1}, {-1})
    monotone = any(steps) and (steps.min() >= 0 or steps.max() <= 0)
    if known and (counts or known["date"] or (known["time"] and whole and monotone and all(steps))):
        return column, False
    return None, bool(counts or (known and monotone and (whole or known["time"])))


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


def _require_order(table: Table, place: str, column: Any, times: Any) -> bool:
    """Whether there are times. If so, every row needs one, and none may be earlier than the one above."""
    if times is None:
        return False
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
    return True
