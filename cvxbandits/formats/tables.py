"""Tables as people save them. The top of a CSV file shows its layout, and pandas reads the rows."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from statistics import median_high
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike
from cvxbandits.validation import Array, shown

if TYPE_CHECKING:
    from pandas import DataFrame

SAMPLE = 200  # lines from which the layout is worked out
CHUNK_CHARACTERS = 2_000_000
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\d*[.,]\d+)(e[+-]?\d+|%)?|nan|inf|infinity)", re.I)
_LIST = re.compile(r"[\w.]*[\[({]+\s*(np\.\w+\()?[-.\d][^,; ]*[,; ].*[\])}]|-?\d\.\d[-\de]*([;| ][-.\w]+)+")
_COMMENT = re.compile(r'\s*"?(```|#(?!"?[,;\t|]|\d|n/a\b|[a-z/0]+[!?]))', re.I)  # not #3, nor a spreadsheet's #DIV/0!
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(  # also a column's type, and the rule that underlines a header
    r"[(\[].*[)\]]|\D{0,4}[%‰°$€£¥]\D{0,2}|\w{1,4}/\w{1,4}|:?[-=]+:?|units?:?|[nµμmck]?[smg]|[kmg]?(wh?|hz)|h|sec|min"
    r"|usd|eur|gbp|jpy|chf|percent|(milli)?seconds|minutes|hours|days|<?(float|int|double|dbl)\d*>?",
    re.I,
)
_COMMA_HINT = "; with decimal commas, separate by semicolons"

Line = tuple[int, str]


class Table:
    """Columns under their `names`, where "" is no name. The `frames` hold the rows, indexed by line or by row."""

    unit = "row"
    decimal = "."  # "" if the top of a file does not show it

    def __init__(self, names: Iterable[Any], frames: Iterable[DataFrame]) -> None:
        self.names, self.frames = [str(name).strip() for name in names], iter(frames)
        self.notes: list[str] = []

    def column(self, index: int) -> str:
        """A column as messages name it."""
        return f"column {index + 1}" + (f" ({shown(self.names[index])})" if self.names[index] else "")

    def numbers(self, frame: DataFrame, columns: list[int]) -> Array:
        """Those columns as doubles, with NaN for what is missing."""
        part = frame.iloc[:, columns]
        parsed = np.array([dtype.kind in "biuf" for dtype in part.dtypes], dtype=bool)
        values = np.empty(part.shape)
        values[:, parsed] = part.iloc[:, parsed].astype(float).to_numpy()
        for k in np.flatnonzero(~parsed):
            cells = zip(frame.index, texts(part.iloc[:, k]), strict=True)
            values[:, k] = [self.number(cell, row, columns[k], self.decimal) for row, cell in cells]
        return values

    def number(self, cell: str, row: int, column: int, decimal: str) -> float:
        """A cell that pandas left as text."""
        text = cell.replace("−", "-").replace("．", ".")
        if text.lower() in MISSING:
            return math.nan
        if not NUMBER.fullmatch(text):
            problem = f"expected a number, got {shown(cell)}"
        elif decimal != "," and _THOUSANDS.fullmatch(text):
            problem = f"the comma in {shown(cell)} may set off thousands or decimals; use only decimal points"
        elif decimal and {".": ",", ",": "."}[decimal] in text:
            problem = f"other numbers have {shown(decimal)}, unlike {shown(cell)}; use one decimal mark"
        else:
            return float(text.replace(",", ".").replace("%", "e-2"))
        raise InputError(f"{self.unit} {row}, {self.column(column)}: {problem}")


def texts(column: Any) -> list[str]:
    """The cells of a pandas column as text, with "" for those that are empty."""
    return ["" if empty else str(cell).strip() for cell, empty in zip(column.tolist(), column.isna(), strict=True)]


def parquet_table(path: PathLike, with_index: bool = False) -> Table:
    """`with_index` makes a column of the index that pandas may have stored."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError("reading Parquet needs pyarrow: pip install 'cvxbandits[parquet]'") from None

    def frames() -> Iterator[DataFrame]:
        try:
            with open(path, "rb") as file:
                parquet, row = pyarrow.parquet.ParquetFile(file), 1
                for batch in chain([parquet.schema_arrow.empty_table()], parquet.iter_batches(10_000)):
                    yield batch.to_pandas(ignore_metadata=with_index).set_axis(range(row, row := row + len(batch)))
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(f"cannot read it as Parquet: {getattr(error, 'strerror', None) or error}") from None

    return Table(next(rest := frames()).columns, rest)


class TextTable(Table):
    """A CSV file, read once and in order. `header` settles whether a first row of numbers is the header."""

    unit = "line"

    def __init__(self, lines: Iterable[str], header: bool | None = None) -> None:
        numbered = _filled_lines(lines)
        top = list(islice(numbered, SAMPLE))
        sample = [line for line in top if not _COMMENT.match(line[1])]
        self.separator = max(",\t;| ", key=lambda mark: _fit([text for _, text in sample], mark))
        self.notes = []
        rows = [_cells(text, self.separator) for _, text in sample]
        start = self._read_header(sample, rows, header)
        if not any(self.names) and header is not False and start < len(sample):
            self._read_comment([text for number, text in top if number < sample[start][0] and _COMMENT.match(text)])
        self.decimal = _decimal_mark(rows[start:][:20], self.separator)
        self.tail: deque[Line] = deque(maxlen=max(min(1000, 100_000 // len(self.names)), 10))  # the last lines read
        rest = (line for line in numbered if not _COMMENT.match(line[1]))
        self.frames = self._frames(chain(sample[start:], rest), max(map(len, [self.names, *rows[start:]])) + 1)

    def _read_header(self, sample: list[Line], rows: list[list[str]], header: bool | None) -> int:
        """Set the names, and return the position of the first row of data."""
        first = _first_numbers(rows)
        body = rows[first:] or rows or [[""]]
        width = min(median_high(map(len, body)), max(map(_width, body)))
        self.names = [""] * width
        wide = [k for k, row in enumerate(rows[:first]) if _may_name(row, width, k == first - 1, self.separator)]
        wide = [k for k in wide if not any(map(_is_value, rows[k]))] or [k for k in wide if _heads(rows[k], body)]
        if header is False:
            return next((k for k, row in enumerate(rows[:first]) if any(map(_is_value, row))), first)
        if not wide:
            start = next((k for k in range(first) if len(rows[k]) == width and _is_round(rows[k])), first)
            self.notes += [f"line {line} is skipped as a title" for line, _ in sample[:start]]
            if start == len(rows) or not (header or self._is_pandas_header(sample[start][0], rows[start:])):
                return start
            wide = [start]
        wide = wide if first < len(rows) else wide[:1]
        at = max(wide, key=lambda k: (len(rows[k]) <= width or self.separator != " ", _count_names(rows[k]), k))
        start = next(k for k in range(at + 1, len(rows) + 1) if k not in wide)
        line, names = sample[at][0], rows[at]
        skipped = [sample[k][0] for k in wide if k != at and k < start and len(rows[k]) == len(names)]
        self.notes += [f"line {line} is taken for the header, and line {other} is skipped" for other in skipped]
        if header is None and any(map(_is_value, names)):
            self.notes.append(f"line {line} is taken for the header; if it is a round, give header = false")
        if len(names) < width:
            if len(names) < width - 1 or not _has_row_names(body, sample[-1][1], width):
                raise InputError(
                    f"line {line}: the header has {len(names)} cells and the rows have {width}, so it is unclear "
                    f"which column has which name; name them all{_COMMA_HINT * (self.separator == ',')}"
                )
            names = ["", *names]
            self.notes.append(f"the header on line {line} is one cell short, so column 1 is taken for R's row names")
        self.names = names[: max(width, _width(names))]
        return start

    def _is_pandas_header(self, line: int, rows: list[list[str]]) -> bool:
        """Is the first row the 0,1,2,… that pandas writes above unnamed columns?"""
        count = _width(rows[0])
        if count < 2 or rows[0][:count] != [str(k) for k in range(count)]:
            return False
        doubt = f"line {line}: 0,1 may be a round, or the header that pandas writes"
        if count == 2 and len(rows) > 1 and not any(cell.isdigit() for row in rows[1:] for cell in row):
            raise InputError(f"{doubt}; give header = false or header = true")
        if count == 2:
            self.notes.append(f"{doubt}; it is read as a round, unless header = true")
        return count > 2

    def _read_comment(self, comments: list[str]) -> None:
        """NumPy's savetxt writes the header as a comment, with whatever separator it was typed with."""
        for text in comments:
            for mark in " ,;" + self.separator:
                names = _cells(text.lstrip("# "), mark)
                if len(names) == len(self.names) and not any(map(_is_value, names)) and "`" not in text:
                    self.names = [name.rstrip(",;") for name in names]

    def _frames(self, lines: Iterator[Line], room: int) -> Iterator[DataFrame]:
        import pandas

        width, release = len(self.names), tuple(map(int, pandas.__version__.split(".")[:2]))
        exact = {"float_precision": "round_trip"} if release < (3, 1) else {}  # since then it is the default
        for line in lines:
            chunk = [line, *islice(lines, min(max(CHUNK_CHARACTERS // len(line[1]), 200), 10_000))]
            self.tail.extend(chunk)
            zeros = self.separator.join("0" * room) + "\n"  # pandas takes the number of columns from the first row
            try:
                frame = pandas.read_csv(
                    io.BytesIO((zeros + "".join(text for _, text in chunk)).replace("\0", "\ufffd").encode()),
                    sep=r"\s+" if self.separator == " " else self.separator,
                    decimal=self.decimal or ".",
                    header=None,
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                    low_memory=False,
                    **exact,
                ).copy()  # which joins the columns into blocks, for speed
            except pandas.errors.ParserError:
                frame = None
            if frame is None or len(frame) != len(chunk) + 1 or frame.iloc[1:, width:].notna().any(axis=None):
                for number, text in chunk:
                    if (count := _width(_cells(text, self.separator))) > width:
                        hint = _COMMA_HINT * (self.separator == ",")
                        raise InputError(f"line {number}: expected {width} cells, got {count}{hint}")
                raise InputError(f"lines {line[0]} to {chunk[-1][0]}: broken CSV: stray quotes or separators")
            yield frame.iloc[1:, :width].set_axis([number for number, _ in chunk])


def _filled_lines(lines: Iterable[str]) -> Iterator[Line]:
    """The lines that hold something, with their numbers. A quoted cell that runs over several is put on one."""
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if text.count('"') % 2 and re.search(r'(^|[,;\t| ])"[^"]*("")*[^"]*$', text) and not _COMMENT.match(text):
            for _, more in islice(numbered, 10_000):
                text = f"{text.rstrip()} {more}"
                if more.count('"') % 2:
                    break
            else:
                raise InputError(f"line {number}: a quote is not closed, so the file may be cut off")
        if text.strip(' \t\r\n,;|"'):
            yield number, text


def _cells(text: str, separator: str) -> list[str]:
    text = text.strip().replace("\t", " ") if separator == " " else text
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [""])]
    except csv.Error:  # one cell is very long, as when this is not the separator
        return [text]


def _width(row: list[str]) -> int:
    """Without the empty cells at its end."""
    return next((k for k in range(len(row), 1, -1) if row[k - 1]), 1)


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) or _LIST.fullmatch(cell))


def _is_round(row: list[str]) -> bool:
    """Might it be a faulty first round, which must be reported and not skipped?"""
    return any(map(_is_value, row)) or all(cell.lower() in MISSING for cell in row[1:])


def _fit(lines: list[str], separator: str) -> tuple[bool, int, int]:
    """How well a separator serves: whether a header fits the rows, how much of them is numbers, or else their width."""
    body = [_cells(text, separator) for text in lines[-5:]] or [[]]
    width = median_high(map(len, body))
    digits = sum(len(cell) for row in body if len(row) > 1 for cell in row if _is_value(cell))
    top = (_cells(text, separator) for text in lines[:20])
    headed = digits > 0 and any(1 < len(row) in (width, width - 1) and not any(map(_is_value, row)) for row in top)
    return headed, digits, 0 if digits or separator == " " else width


def _first_numbers(rows: list[list[str]]) -> int:
    """The position of the first row that looks like the last ones. Above dates or numbers, a word does not."""
    usual = median_high([sum(map(_is_value, row)) for row in rows[-5:]] or [0])
    leads = [row[0] for row in rows[len(rows) // 2 :] if any(map(_is_value, row)) and row[0] != "Total"]
    words_lead = not all(re.search(r"\d", cell) for cell in leads)
    for k, row in enumerate(rows):
        if 2 * sum(map(_is_value, row)) > usual and (words_lead or re.search(r"\d", row[0]) or _is_value(row[0])):
            return k
    return len(rows)


def _may_name(row: list[str], width: int, last: bool, separator: str) -> bool:
    """Is it wide enough for a header? Right above the numbers, a narrow one is a fault to report and not a title."""
    filled = sum(cell == "-" or cell.lower() not in MISSING for cell in row)
    return 2 * filled > width or (last and separator != " " and 1 < len(row) == filled) or (filled, row[0]) == (1, "")


def _heads(row: list[str], body: list[list[str]]) -> bool:
    """Is a row with numbers a header, such as round,1,2? Then it stands over a column of labels."""
    if not row[0]:
        return all(cell.isdigit() for cell in row[1:] if _is_value(cell))
    return row[0][0].isalpha() and row[0].lower() not in MISSING and _are_labels([cells[0] for cells in body])


def _are_labels(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not _is_value(cell) for cell in cells)


def _has_row_names(body: list[list[str]], line: str, width: int) -> bool:
    """R's write.table starts each row with a name. Text at the end may instead be remarks under no name."""
    remarks = not any(_is_value(row[width - 1]) for row in body if len(row) >= width)
    return _are_labels([row[0] for row in body]) and (line.startswith('"') or not remarks)


def _count_names(row: list[str]) -> int:
    """A header has more of them than a title, a row of groups or a row of units."""
    return len({cell for cell in row if cell and not _UNIT.fullmatch(cell)})


def _decimal_mark(rows: list[list[str]], separator: str) -> str:
    cells = [cell for row in rows for cell in row[:100] if NUMBER.fullmatch(cell)]
    points, commas = sum("." in cell for cell in cells), [cell for cell in cells if "," in cell]
    if len(commas) > points and (separator == ";" or not all(map(_THOUSANDS.fullmatch, commas))):
        return ","
    return "." if points else ""
