"""JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from cvxbandits.errors import InputError
from cvxbandits.formats.files import PathLike, is_parquet, text_lines
from cvxbandits.limits import MAX_LINE_CHARACTERS
from cvxbandits.validation import shown

Record = dict[str, Any]


def _object(pairs: list[tuple[str, Any]]) -> Record:
    record = {key.lower(): value for key, value in pairs}
    if len(record) < len(pairs):
        names = [key.lower() for key, _ in pairs]
        twice = max(record, key=names.count)
        spellings = list(dict.fromkeys(shown(key) for key, _ in pairs if key.lower() == twice))
        hint = f", as {' and '.join(spellings)}; case does not count, so rename one" if len(spellings) > 1 else ""
        raise ValueError(f"the key {shown(twice)} stands twice{hint}")
    return record


def _object_as_it_is(pairs: list[tuple[str, Any]]) -> Record:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {shown(max(record, key=[key for key, _ in pairs].count))} stands twice")
    return record


_DECODERS = {
    False: json.JSONDecoder(object_pairs_hook=_object),
    True: json.JSONDecoder(object_pairs_hook=_object_as_it_is),
}
_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|([+-]?\b(?:nan|inf|infinity)\b)', re.IGNORECASE)
_OPENING = re.compile(r"\s*(\{(?![-.\d])|\[\s*(\{|\]?\s*$))")  # and not a list of numbers in a table's first column
_HEADER = re.compile(r"\w[^{\[]*[\t;|]")  # of a table, whose first column may hold printed dicts
_BETWEEN = re.compile(r"[\s,]*")


def json_records(lines: Iterable[str], keep_case: bool = False) -> Iterator[tuple[int, Record]]:
    """Each object, with its keys in lower case unless they `keep_case`, and the line on which it starts.

    Objects stand one a line. A file that instead holds a JSON list of them, or spreads them over
    several lines, is read whole.
    """
    numbered = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    first = next(numbered, None)
    if first is None:
        return
    if first[1].lstrip().startswith("[") or first[1].rstrip().endswith(("{", "[", ",")):
        yield from _spread_records(chain([first], numbered), keep_case)
        return
    for number, line in chain([first], numbered):
        text = line.strip()
        try:
            record, end = _decode(text, 0, number, keep_case)
        except InputError:
            text = _respelled(text)
            record, end = _decode(text, 0, number, keep_case)
        if end < len(text):
            raise InputError(f"line {number}: broken JSON: more follows the object, {shown(text[end:])}")
        yield number, record


def _respelled(text: str) -> str:
    """The text with C's nan and inf, outside strings, as Python's JSON reader spells them."""
    return _NOT_FINITE.sub(lambda match: json.dumps(float(match[1])) if match[1] else match[0], text)


def _spread_records(numbered: Iterable[tuple[int, str]], keep_case: bool) -> Iterator[tuple[int, Record]]:
    parts, size, last = [], 0, 1
    for number, line in numbered:
        parts.append("\n" * (number - last) + line.rstrip("\r\n"))
        size, last = size + len(line), number
        if size > MAX_LINE_CHARACTERS:
            raise InputError(f"line {number}: a file this large must have one JSON object per line")
    text = "".join(parts).rstrip()
    if text.lstrip().startswith("["):
        if not text.endswith("]"):
            raise InputError(f"line {last}: broken JSON: the list is not closed, so the file may be cut off")
        text = text[:-1].replace("[", " ", 1)
    position, counted, number = 0, 0, 1
    while (position := _BETWEEN.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        number, counted = number + text.count("\n", counted, position), position
        record, position = _decode(text, position, number, keep_case)
        yield number, record


def _decode(text: str, position: int, line: int, keep_case: bool) -> tuple[Record, int]:
    try:
        record, end = _DECODERS[keep_case].raw_decode(text, position)
    except json.JSONDecodeError as error:
        line += text.count("\n", position, error.pos)
        cause = f"{error.msg.lower()}, got {shown(text[error.pos : error.pos + 20])}"
        if error.pos >= len(text) or error.msg.startswith("Unterminated") or not text.endswith(("}", "]")):
            cause = "it stops short, so the file may be cut off" if text.lstrip().startswith("{") else cause
        raise InputError(f"line {line}: broken JSON at column {error.colno}: {cause}") from None
    except ValueError as error:
        raise InputError(f"line {line}: broken JSON: {error}") from None
    except RecursionError:
        raise InputError(f"line {line}: broken JSON: it is nested too deeply") from None
    if not isinstance(record, dict):
        raise InputError(f"line {line}: expected a JSON object in braces, got {shown(record)}")
    return record, end


def json_line(record: Record) -> str:
    return json.dumps(record) + "\n"


def is_json(path: PathLike) -> tuple[bool, Iterator[str]]:
    """Whether the file looks like JSON, and all its lines. A Parquet file has none."""
    if is_parquet(path):
        return False, iter(())
    lines = text_lines(path)
    first = list(islice(lines, 20))
    if first and _HEADER.match(first[0]):
        return False, chain(first, lines)
    return not "".join(first).strip() or any(map(_OPENING.match, first)), chain(first, lines)
