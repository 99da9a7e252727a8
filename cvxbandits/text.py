"""Plain text for people."""

import html
from collections.abc import Mapping, Sequence
from typing import Any


def table(columns: Mapping[str, Sequence[Any]]) -> str:
    """Columns under their names, indented and aligned."""
    cells = [[name, *map(str, values)] for name, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    rows = (zip(row, widths, strict=True) for row in zip(*cells, strict=True))
    return "\n".join("".join(f"  {cell:<{width}}" for cell, width in row).rstrip() for row in rows)


def label(kind: str, number: int, name: Any = None) -> str:
    """Such as `step 3 ('a')`. The name is quoted, so that control characters in it stay text."""
    return f"{kind} {number}" + ("" if name is None else f" ({name!r})")


def preformatted(text: str, style: str = "") -> str:
    """As HTML. The font is named, since a notebook that was exported to a page gives `pre` one that breaks columns."""
    return f'<pre style="font-family: monospace;{style}">{html.escape(text)}</pre>'
