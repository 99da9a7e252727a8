"""A mkdocs hook that puts every public name into the reference pages, and links to it from the others.

A page asks for the names that some modules define with a comment such as `<!-- names of: oracle engines -->`.
"""

import inspect
import json
import re
import runpy
from functools import cache
from pathlib import Path

from mkdocs.exceptions import PluginError

import cvxbandits as cb

REQUEST = re.compile(r"<!-- names of: (.*?) -->(?:\n- `.*)*")  # with the list of names that stands in for the entries
SOURCE_LINK = re.compile(r"\[`([\w-]+)`\]\(\.\./cvxbandits/[\w/]+\.py\)")  # GitHub shows the docstring in its file
NAME = re.compile(r"<(a|h\d|pre)\b.*?</\1>|<code>(?:cb\.(\w+)|([A-Z]\w+))</code>", re.DOTALL)
HEADING = re.compile(r'(<h3 id="(cvxbandits\.[\w.]+)".*?>).*?</h3>', re.DOTALL)  # the theme shows only a bare name
TEST_NAME = re.compile(r"<code>test_\w+</code>")  # long enough to push its table off the page, unless it may break
public = cache(runpy.run_path(str(Path(__file__).with_name("summaries.py")))["public"])
placed = set()


def entries(module):
    found = [path for path in public() if f"{path}.".startswith(f"cvxbandits.{module}.") and path not in placed]
    if not found:
        raise PluginError(f"the reference asks for the public names of {module}, and none is left there")
    placed.update(found)
    for path in sorted(found, key=lambda path: position(public()[path][1])):
        name, value = public()[path]
        if not value.__doc__:
            raise PluginError(f"the public name {name} has no docstring")
        options = {"toc_label": name, "inherited_members": not has_public_base(value)}
        yield f"::: {path}\n    options: {json.dumps(options | ({'members': False} if is_learner(value) else {}))}"


def is_learner(value):
    return value in cb.LEARNERS.values()


def has_public_base(value):
    """Then the base's entry describes what it inherits."""
    return any(base in getattr(value, "__mro__", ())[1:] for _, base in public().values())


def position(value):
    """A base class comes before the others, and the rest are in the order of their files."""
    return not inspect.isabstract(value), value.__module__, inspect.getsourcelines(value)[1]


def path_of(name):
    return next((path for path, (written, _) in public().items() if written == name), None)


def on_pre_build(**_):
    placed.clear()


def on_page_markdown(markdown, **_):
    markdown = SOURCE_LINK.sub(lambda link: f"[`{link[1]}`][{path_of(cb.LEARNERS[link[1]].__name__)}]", markdown)
    return REQUEST.sub(
        lambda ask: "".join(f"{text}\n\n" for name in ask[1].split() for text in entries(name)), markdown
    )


def on_page_content(content, **_):
    is_reference = HEADING.search(content)  # elsewhere a name without `cb.` may be another package's

    def linked(match):
        path = path_of(match[2] or (match[3] if is_reference else None))
        return f'<autoref identifier="{path}">{match[0]}</autoref>' if path else match[0]

    def headed(match):
        name, value = public()[match[2]]
        return f"{match[1]}{name}{f' <code>{value.name}</code>' if is_learner(value) else ''}</h3>"

    content = TEST_NAME.sub(lambda name: name[0].replace("_", "_<wbr>"), content)
    content = content.replace(" ± ", "&nbsp;±&nbsp;")  # a mean and its interval stay on one line
    return NAME.sub(linked, HEADING.sub(headed, content))


def on_post_build(**_):
    if missing := sorted(public().keys() - placed):
        raise PluginError(f"no reference page asks for {', '.join(missing)}; name its module in docs/api.md")
