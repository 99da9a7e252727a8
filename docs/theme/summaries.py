"""List the public names in docs/api.md, below the comments that ask for them, so that it is of use without the site."""

import re
from pathlib import Path

import cvxbandits as cb

REQUEST = re.compile(r"(<!-- names of: (.*?) -->\n)(?:- `.*\n)*")


def public():
    """Each public class and function, from the path of its definition to the name that users write."""
    names = {}
    for module, prefix in [(cb.theory, "theory."), (cb.testing, "testing."), (cb, "")]:
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                names[f"{value.__module__}.{value.__name__}"] = (prefix + name, value)
    return names


def summary(name, value):
    """The name with the first sentence of its docstring."""
    paragraph = " ".join(value.__doc__.split("\n\n")[0].split())
    sentence = re.split(r"(?<!et al\.)(?<!Eq\.)(?<=[.?]) ", paragraph)[0]
    return f"- `{name}`: {sentence}\n"


def filled(page):
    left = {path: entry for path, entry in public().items() if entry[1] not in cb.LEARNERS.values()}

    def listed(request):
        paths = [path for module in request[2].split() for path in left if path.startswith(f"cvxbandits.{module}.")]
        return request[1] + "".join(summary(*left.pop(path)) for path in dict.fromkeys(paths))

    return REQUEST.sub(listed, page)


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "api.md"
    page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
