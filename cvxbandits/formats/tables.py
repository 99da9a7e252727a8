"""Tables as rows under named columns, from CSV or Parquet. The top of a CSV file shows its layout; pandas reads it."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, filterfalse, islice
from statistics import mode
from typing import TYPE_CHECKING, Any

from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike
from cvxbandits.validation import Array, choice, shown

if TYPE_CHECKING:
    from pandas import DataFrame

SAMPLE = 200  # lines from which the layout is worked out, which is more than any title takes
CHUNK_CHARACTERS = 2_000_000  # that pandas reads at once, so that memory does not grow with a trace
MOST_LINES = 10_000  # in one chunk, or in one quoted cell
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?((\d++\.?\d*+|\d*+[.,]\d++)(e[+-]?\d+|%)?|nan|inf|infinity)", re.I)
LABEL_NAME = re.compile(  # of a column that may label the rows
    r"(?P<date>date|datetime|timestamp|year|datum|fecha)|(?P<time>time)|[t#]|(day|week|month|quarter|period"
    r"|round|step|trial|episode|epoch|iteration|row|index|id|no|nr)([ _.]*(id|no|nr|number|index))?\.?",
    re.I,
)
_FIGURE = re.compile(  # what belongs in a round: a number, a date, $1,200.50, a printed list, or #DIV/0!
    rf"{NUMBER.pattern}|\W*+\d[\d\WTZe]*+|[\w.]*+[\[(]++(np\.\w+\()?[-.\d]+[,; ].*[\])]|#[A-Z/0]+[!?]", re.I
)
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?P<mark>[.,])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")  # 1,234.5
_EMPTY = re.compile(r'[\s,;|"]*|```\w*\s*|[ |+]*+[-=:]{3}[-=: |+]*+\s*')  # also a code fence, or a rule under a header
_COMMENT = re.compile(r"\s*#+( |\s*$|[^\d,;\t|]+$)")  # also #remark, which cannot be a row
_HASHED_CELL = re.compile(r"\s*#++(?! |\s*$|[^\d,;\t|]+$|N/A\b|[A-Z/0]+[!?])")  # neither a comment nor #N/A or #DIV/0!
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|summe|gesamt|mean|average|avg)\W*", re.I)

Line = tuple[int, str]


class Table:
    """Columns under their `names`, where "" is no name. The `frames` hold the rows, indexed by line or by row."""

    unit = "row"

    def __init__(self, names: Iterable[Any], frames: Iterable[DataFrame], decimal: str | None = None) -> None:
        self.names, self.frames = [str(name).strip() for name in names], iter(frames)
        self.notes: list[str] = []
        self.decimal = "."  # in a text file it is "" until a number shows it
        self.thousands = ""  # their mark is known only if the decimal mark was declared
        if decimal is not None:
            self.decimal = choice(decimal, [".", ","], "decimal mark")
            self.thousands = "," if decimal == "." else "."

    def column(self, index: int) -> str:
        """A column as messages name it."""
        return f"column {index + 1}" + (f" ({shown(self.names[index])})" if self.names[index] else "")

    def numbers(self, frame: DataFrame, columns: list[int]) -> Array:
        """Those columns as doubles, with NaN for what is missing."""
        part = frame.iloc[:, columns].set_axis(range(len(columns)), axis=1)
        for k, dtype in enumerate(part.dtypes):
            if dtype.kind not in "biuf":
                part[k] = [self.number(cell, row, columns[k]) for row, cell in texts(part[k]).items()]
        return part.to_numpy(float, copy=True, na_value=math.nan)

    def number(self, cell: str, row: int, column: int, in_list: bool = False) -> float:
        """The number in a cell that pandas left as text. In a printed list it may have either decimal mark."""
        text = cell.replace("−", "-").replace("．", ".")
        if text.lower() in MISSING:
            return math.nan
        grouped = GROUPED.fullmatch(text)
        if grouped and grouped["mark"] == self.thousands:
            text = text.replace(grouped["mark"], "")
        if not (self.decimal or in_list):
            self.decimal = _decimal_mark([text])
        has_other_mark = not in_list and any(mark in text and mark != self.decimal for mark in ".,")
        if has_other_mark and grouped:
            problem = (
                f"the {shown(grouped['mark'])} in {shown(cell)} may set off thousands or decimals; "
                'give decimal = "." or decimal = ",", or write the numbers without thousands marks'
            )
        elif not NUMBER.fullmatch(text):
            problem = f"expected a number, got {shown(cell)}"
        elif has_other_mark:
            problem = f"the decimal mark is {shown(self.decimal)}, unlike that of {shown(cell)}; use one decimal mark"
        else:
            return float(text.replace(",", ".").replace("%", "e-2"))
        raise InputError(f"{self.unit} {row}, {self.column(column)}: {problem}")

    def refuse_totals(self, labels: Any) -> None:
        """Raise at a row whose label shows that it is no round: a word below numbers or dates, or one such as Total."""
        if labels.dtype.kind != "O":
            return
        cells = texts(labels)
        counted = _FIGURE.fullmatch(cells.iloc[0])
        for row, cell in cells.items():
            if _SUMMARY.fullmatch(cell) or (counted and _words([cell]) and not re.search(r"\d", cell)):
                raise InputError(f"{self.unit} {row}: {shown(cell)} labels a total or a remark, not a round; delete it")


def texts(column: Any) -> Any:
    """A pandas column with its cells as text, and "" for those that are empty."""
    return column.astype(str).str.strip().where(column.notna(), "")


def _parquet_frames(path: PathLike, with_index: bool) -> Iterator[DataFrame]:
    """A frame with no rows, and then the rows. `with_index` makes a column of a stored index, and numbers the rows."""
    try:
        import pyarrow.parquet

        with open(path, "rb") as file:
            parquet, row = pyarrow.parquet.ParquetFile(file), 1
            for batch in chain([parquet.schema_arrow.empty_table()], parquet.iter_batches(MOST_LINES)):
                frame = batch.to_pandas(ignore_metadata=with_index)
                yield frame.set_axis(range(row, row + len(frame))) if with_index else frame
                row += len(frame)
    except ImportError:
        raise InputError("reading Parquet needs pyarrow: pip install 'cvxbandits[parquet]'") from None
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read it as Parquet: {getattr(error, 'strerror', None) or error}") from None


def parquet_table(path: PathLike, with_index: bool = True) -> Table:
    frames = _parquet_frames(path, with_index)
    return Table(next(frames).columns, frames)


class TextTable(Table):
    """A CSV file, read once and in order.

    The first line that is as wide as the table is the header if it holds words, and a round if it holds numbers.
    Lines above it are titles, and every line below it is a round. `header` and `decimal` settle what is ambiguous.
    """

    unit = "line"

    def __init__(self, lines: Iterable[str], header: bool | None = None, decimal: str | None = None) -> None:
        numbered = _filled_lines(lines)
        top = list(islice(numbered, SAMPLE))
        sample = [line for line in top if not _COMMENT.match(line[1])] or [(0, " ")]
        self.separator = max(",\t;| ", key=lambda mark: _fit([text for _, text in sample], mark))
        names, start = _header(sample, header, self.separator)
        body = [_cells(text, self.separator) for _, text in sample[start:]]
        rounds: Iterator[Line] = chain(top, numbered)
        if start:
            header_line = sample[start - 1][0]
            rounds = (line for line in rounds if line[0] > header_line)
        frames = self._frames(filter(self._is_row, rounds), max(map(len, [names, *body])) + 1)
        super().__init__(names, frames, decimal)
        if not any(names) and header is not False and body:
            self._name_from_comments([line[1] for line in top if line < sample[start] and _COMMENT.match(line[1])])
        if decimal is None:
            self.decimal = _decimal_mark(cell for row in body for cell in row[:100])
        if not self.decimal and self.separator == ",":
            self.decimal = "."
        self.tail: deque[Line] = deque(maxlen=max(min(1000, 100_000 // len(names)), 10))  # the last lines read

    def _is_row(self, line: Line) -> bool:
        if _HASHED_CELL.match(line[1]):
            raise InputError(
                f"line {line[0]}: {shown(_cells(line[1], self.separator)[0])} may be a cell or start a comment; "
                "put a cell in quotes, or a space after the # of a comment"
            )
        return not _COMMENT.match(line[1])

    def _name_from_comments(self, comments: list[str]) -> None:
        """Take the names from a comment that has one for each column, with any separator, as NumPy's savetxt writes."""
        for text in comments:
            for mark in " ,;" + self.separator:
                names = _cells(text.lstrip("# "), mark)
                if len(names) == len(self.names) and not _figures(names):
                    self.names = names

    def _frames(self, lines: Iterator[Line], room: int) -> Iterator[DataFrame]:
        """The rows, in chunks. pandas reads `room` columns, more than the table has, so that a long row is seen."""
        import pandas

        width = len(self.names)
        before_3_1 = pandas.__version__.startswith(("2.", "3.0."))
        exact = {"float_precision": "round_trip"} if before_3_1 else {}  # since then it is the default
        for line in lines:
            chunk = [line, *islice(lines, min(max(CHUNK_CHARACTERS // len(line[1]), SAMPLE), MOST_LINES))]
            self.tail.extend(chunk)
            zeros = self.separator.join("0" * room) + "\n"  # pandas takes the number of columns from the first row
            try:
                frame = pandas.read_csv(
                    io.BytesIO((zeros + "".join(text for _, text in chunk)).replace("\0", "\ufffd").encode()),
                    sep=r"\s+" if self.separator == " " else self.separator,
                    decimal=self.decimal or "\x01",  # with no mark known, fractions stay text, for `number` to judge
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
                        hint = _comma_hint(self.separator)
                        raise InputError(f"line {number}: expected {width} cells, got {count}{hint}")
                raise InputError(f"lines {line[0]} to {chunk[-1][0]}: broken CSV: stray quotes or separators")
            yield frame.iloc[1:, :width].set_axis([number for number, _ in chunk])


def _comma_hint(separator: str) -> str:
    return "; with decimal commas, separate by semicolons" if separator == "," else ""


def _filled_lines(lines: Iterable[str]) -> Iterator[Line]:
    """The lines that hold something, with their numbers. A quoted cell that runs over several is put on one."""
    numbered = enumerate(lines, 1)
    for number, text in numbered:
        if text.count('"') % 2 and re.search(r'(^|[,;\t| ])"[^"]*("")*[^"]*$', text) and not _COMMENT.match(text):
            for _, more in islice(numbered, MOST_LINES):
                text = f"{text.rstrip()} {more}"
                if more.count('"') % 2:
                    break
            else:
                raise InputError(f"line {number}: a quote is not closed, so the file may be cut off")
        if not _EMPTY.fullmatch(text):
            yield number, text


def _cells(text: str, separator: str) -> list[str]:
    text = text.strip().replace("\t", " ") if separator == " " else text
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [""])]
    except csv.Error:  # one cell is very long, as when this is not the separator
        return [text]


def _width(row: list[str]) -> int:
    """The number of cells in a row, without the empty ones at its end."""
    return next((k for k in range(len(row), 1, -1) if row[k - 1]), 1)


def _figures(row: list[str]) -> list[str]:
    """The cells that belong in a round, such as numbers and dates. Those that do not are `_words`."""
    return list(filter(_FIGURE.fullmatch, row))


def _words(row: list[str]) -> list[str]:
    return [cell for cell in row if cell.lower() not in MISSING and not _FIGURE.fullmatch(cell)]


def _fit(lines: list[str], separator: str) -> tuple[bool, int, bool]:
    """How well a separator serves: whether a header fits the rows, how much is numbers, and if the top line fits."""
    body = [_cells(text, separator) for text in lines[-5:]]
    width = mode(map(len, body))
    digits = sum(len(cell) for row in body if len(row) > 1 for cell in row if NUMBER.fullmatch(cell))
    top = (_cells(text, separator) for text in lines[:20])
    headed = any(1 < len(row) in (width, width - 1) and _is_names(row) for row in top)
    return headed and (digits > 0 or separator != " "), digits, len(_cells(lines[0], separator)) == width


def _header(lines: list[Line], header: bool | None, separator: str) -> tuple[list[str], int]:
    """The columns' names, and the position among these lines of the first round."""
    rows = [_cells(text, separator) for _, text in lines]
    body = [row for row in rows if any(map(_FIGURE.fullmatch, row))] or rows
    cells = mode(map(len, reversed(body)))  # the usual length of a row; in a tie, that of the later rows
    width = max(_width(row) for row in body if len(row) == cells)

    def is_title(k: int) -> bool:
        """Is that row a title? It is if a header follows, and it has another width or an empty line below it."""
        row, *below = rows[k:]
        if _width(row) < width or (_width(row) > width and separator == " "):
            return any(map(_is_names, rows[k:]))
        return bool(below and _is_names(below[0]) and lines[k + 1][0] > lines[k][0] + 1 and _words(row))

    at = next(filterfalse(is_title, range(len(rows))), 0)
    line, (first, *below) = lines[at][0], rows[at:]
    if header is False:
        return [""] * width, at
    if at and not _is_names(first):
        above = rows[at - 1]
        if 1 < _width(above) == len(above) == cells - 1 and _have_row_names(rows[at:]):
            return ["", *above], at  # as R's write.table has it
        all_digits = "".join(chain(*body)).replace("-", "").isdigit()
        may_be_one_column = separator == "," and width == 2 and all_digits  # of numbers with decimal commas
        if not header and (_width(above) > 1 or may_be_one_column):
            raise InputError(
                f"line {lines[at - 1][0]}: the header has {_width(above)} cells and the rows have {width}; name every "
                f"column, or give header = false if it is a title{_comma_hint(separator)}"
            )
    if not (header or _is_header(line, first, below)):
        return [""] * width, at
    return [first[0].lstrip("#") or first[0], *first[1 : max(width, _width(first))]], at + 1


def _is_names(row: list[str]) -> bool:
    return bool(_words(row)) and not _figures(row)


def _is_header(line: int, row: list[str], below: list[list[str]]) -> bool:
    """Is the row a header? Words are, and so are numbers beside the name of a label column. A doubt is an error."""
    figures = _figures(row)
    from_zero = [str(k) for k in range(len(figures) + 1)]
    counts = len(figures) > 1 and figures in (from_zero[:-1], from_zero[1:])  # 0,1,2 or 1,2,3
    over_index = not row[0] and _have_row_names(below)
    if _is_names(row) or LABEL_NAME.fullmatch(row[0]) or (counts and over_index):
        return True
    if counts or over_index or _words(row):
        raise InputError(
            f"line {line}: {shown(row)} may be a round or the header; give header = false or header = true"
        )
    return False


def _have_row_names(rows: list[list[str]]) -> bool:
    """Does each row start with a text or a whole number of its own? Words at the end may be remarks under no name."""
    names = {row[0] for row in rows if row[0].isdigit() or not NUMBER.fullmatch(row[0])}
    return len(names) == len(rows) and not all(_words(row[-1:]) for row in rows)


def _decimal_mark(cells: Iterable[str]) -> str:
    """The mark that most of the numbers show, or "". Alone, 1.002 shows none, since it may be a thousand and two."""
    plain = "".join(cell for cell in cells if NUMBER.fullmatch(cell) and not GROUPED.fullmatch(cell))
    if plain.count(",") > plain.count("."):
        return ","
    return "." if "." in plain else ""
