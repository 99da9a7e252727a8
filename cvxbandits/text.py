"""Plain text for people."""

import html
import reprlib
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

_ABRIDGED = reprlib.Repr()
_ABRIDGED.maxlist = _ABRIDGED.maxdict = 10


def table(columns: Mapping[str, Sequence[Any]]) -> str:
    """Columns under their names, indented and aligned."""
    cells = [[name, *map(str, values)] for name, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    rows = (zip(row, widths, strict=True) for row in zip(*cells, strict=True))
    return "\n".join("".join(f"  {cell:<{width}}" for cell, width in row).rstrip() for row in rows)


def label(kind: str, number: int, name: Any = None) -> str:
    """Such as `step 3 ('a')`. The name is quoted, so that control characters in it stay text."""
    return f"{kind} {number}" + ("" if name is None else f" ({name!r})")


def some_names(names: Collection[Any]) -> str:
    """The first twenty, each quoted."""
    return ", ".join(map(reprlib.repr, islice(names, 20))) + ", …" * (len(names) > 20) or "nothing"


def abridged(value: Any) -> str:
    """Numbers in full, but only the first of a long list or dict."""
    return _ABRIDGED.repr(value)


def preformatted(text: str, style: str = "") -> str:
    """As HTML. The font is named, since a notebook that was exported to a page gives `pre` one that breaks columns."""
    return f'<pre style="font-family: monospace;{style}">{html.escape(text)}</pre>'
