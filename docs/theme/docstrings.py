"""A griffe extension that turns the docstrings' two conventions for `help()` into Markdown."""

import re

import griffe

FIELD = re.compile(r"([\w-]+(?:, \w+)*) {2,}(\S.*(?:\n +\S.*)*)\n?")  # a name, two spaces or more, and what it means


def as_markdown(paragraph):
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    if FIELD.sub("", paragraph):
        return paragraph
    return "\n".join(f"- `{name}`: {' '.join(meaning.split())}" for name, meaning in FIELD.findall(paragraph))


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = "\n\n".join(map(as_markdown, obj.docstring.value.split("\n\n")))
