"""The code in the README and the manual runs, and shows what they say it shows."""

import doctest
import re
import runpy
import shlex
import shutil

import pytest
from conftest import EXAMPLES, ROOT

import cvxbandits as cb
from cvxbandits import limits

MANUAL = ROOT / "docs"


def text_of(name):
    return (MANUAL / name).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "docs" / "examples")
    monkeypatch.chdir(tmp_path)


PAGES = [page for page in [ROOT / "README.md", *sorted(MANUAL.glob("*.md"))] if blocks(page, "python")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_of_each_page(page):
    names = {"__name__": "page"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for block in blocks(page, "python"):
        if block.startswith(">>>"):
            session = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            assert not runner.run(session, clear_globs=False).failed
            names = session.globs
        else:
            exec(block, names)


@pytest.mark.parametrize("name", ["index.md", "inequalities.md"])
def test_the_commands_succeed(name, command):
    lines = [line for block in blocks(MANUAL / name, "sh") for line in block.splitlines()]
    assert [command(*shlex.split(line, comments=True)[1:])[0] for line in lines] == [0] * 4


@pytest.mark.parametrize("name", ["checking.md", "packages.md"])
def test_the_commands_print_what_is_shown(name, command):
    sessions = [block.split("\n", 1) for block in blocks(MANUAL / name, "console")]
    checks = [(line, shown) for line, shown in sessions if line.startswith("$ cvxbandits check")]
    assert checks
    for line, shown in checks:
        assert command(*shlex.split(line)[2:])[1].startswith(shown.removesuffix("…\n")), line


def test_the_recipes_are_those_that_were_run():
    shown = [block for block in blocks(MANUAL / "rules.md", "python") if block.startswith("def ")]
    assert (EXAMPLES / "recipes.py").read_text(encoding="utf-8").endswith("\n\n".join(shown)) and len(shown) == 6


def test_the_script_draws_the_pictures_that_are_kept(tmp_path):
    runpy.run_path(str(MANUAL / "pictures" / "draw.py"))["draw"](tmp_path)
    kept = {path.name for path in (MANUAL / "pictures").glob("*.png")}
    assert {path.name for path in tmp_path.glob("*.png")} == kept != set()


def test_the_script_for_released_packages_reports_a_mismatch():
    summary = runpy.run_path(str(EXAMPLES / "check_packages.py"))["summary"]
    report = cb.check_step(cb.Step([0, 0], cb.Shannon()), [0.25, 0.75], "double")
    assert summary(report).startswith("mismatch at step 1: [0.25 0.75] for [0.5 0.5]")


def test_every_public_name_has_a_docstring():
    """The site's reference is made from them, and its build fails if it leaves a name out."""
    assert [name for name in cb.__all__ if callable(value := getattr(cb, name)) and not value.__doc__] == []


@pytest.mark.parametrize("name", cb.LEARNERS)
def test_a_learner_has_a_whole_docstring_and_a_row_in_the_guide(name):
    kind = cb.LEARNERS[name]
    assert re.findall(r"\*\*(\w+)\.\*\*", kind.__doc__) == ["Rule", "Defaults", "Guarantee", "Source"]
    assert ">>>" in kind.__doc__
    (checked,) = re.findall(r"Checked against the paper: (yes|partly|no)\.", kind.__doc__)
    link = re.escape(f"[`{kind.__name__}`](../{kind.__module__.replace('.', '/')}.py)")
    assert re.search(rf"\| `{name}` \| {link} \|.*\| {checked} \|\n", text_of("algorithms.md"))


def test_every_limit_is_in_the_manual():
    stated = dict(re.findall(r"\| `(MAX_\w+)` \| ([\d,]+) \|", text_of("formats.md")))
    assert stated == {name: f"{value:,}" for name, value in vars(limits).items() if name.startswith("MAX_")}
