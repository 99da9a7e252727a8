"""Numbers, names and tables as people read them."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    """Such as `1 run` or `2,000 runs`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def numbered(labels: list[str]) -> list[str]:
    """The labels, with a number after those that would otherwise repeat."""
    counts, taken, unique = Counter(labels), set(labels), []
    seen: Counter[str] = Counter()
    for label in labels:
        name = label
        while counts[label] > 1 and name in taken:
            seen[label] += 1
            name = f"{label} ({seen[label]})"
        taken.add(name)
        unique.append(name)
    return unique


def printable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def html_table(caption: str, columns: dict[str, list[str]], notes: Sequence[str] = ()) -> str:
    """A table between its caption and its notes, for Jupyter."""
    import pandas

    body = pandas.DataFrame(columns).to_html(index=False, border=0)
    return inert_html(paragraph(caption) + body + "".join(map(paragraph, notes)))


def paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def inert_html(markup: str) -> str:
    """The markup in a block in which Jupyter reads nothing as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def figure(value: Any, digits: int = 4) -> str:
    """A number to so many digits. One with more before the point is written in full, unless it is huge."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
