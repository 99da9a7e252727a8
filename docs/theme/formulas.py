"""A mkdocs hook that turns each formula into MathML, which browsers draw without a script or an outside host."""

import html
import re

from math_core import LatexError, LatexToMathML
from mkdocs.exceptions import PluginError

CONVERTER = LatexToMathML(fancy_error=False)
MARKED = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)  # by pymdownx.arithmatex
VERBATIM = re.compile(r"<(code|pre|math)\b.*?</\1>", re.DOTALL)


def on_page_content(content, page, **_):
    def converted(match):
        latex = html.unescape(match[2])
        try:
            return CONVERTER.convert_with_local_state(latex, displaystyle=match[1] == "div")
        except LatexError as error:
            raise PluginError(f"{page.file.src_uri}: the formula ${latex}$ does not convert: {error}") from None

    content = MARKED.sub(converted, content)
    if stray := re.search(r".{0,40}\$.{0,40}", VERBATIM.sub("", content)):
        raise PluginError(
            f"{page.file.src_uri}: a formula was not recognised near {stray[0]!r}. "
            "Put no space inside the dollars of $x$, and a blank line before and after $$x$$."
        )
    return content
