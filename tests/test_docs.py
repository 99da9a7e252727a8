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


@pytest.fixture(autouse=True)
def _beside_the_examples(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "docs" / "examples")
    monkeypatch.chdir(tmp_path)


PAGES = [ROOT / "README.md", *sorted(MANUAL.glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_console(block, command):
    """Each `$` line is a command of ours, and prints what follows it. … stands for any text."""
    for session in block.split("$ ")[1:]:
        line, shown = session.split("\n", 1)
        program, *arguments = shlex.split(line)
        assert program == "cvxbandits"
        _, printed, errors = command(*arguments)
        assert doctest.OutputChecker().check_output(shown.replace("…", "..."), printed, FLAGS), printed + errors


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_does_what_it_shows(page, command, tmp_path):
    names, runner = {"__name__": "page"}, doctest.DocTestRunner(optionflags=FLAGS)
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.S | re.M):
        if language == "console":
            run_console(block, command)
        elif language == "toml":
            (tmp_path / "experiment.toml").write_text(block, encoding="utf-8")
        elif language == "sh":
            for line in re.findall(r"^cvxbandits ((?:bounds|run|solve) [^>]*?)(?:#.*)?$", block, re.M):
                assert command(*shlex.split(line))[0] == 0, line
        elif block.startswith(">>>"):
            session, failures = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0), []
            assert not runner.run(session, out=failures.append, clear_globs=False).failed, "".join(failures)
            names = session.globs
        elif language == "python":
            exec(block, names)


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
    link = re.escape(f"[`{name}`](../{kind.__module__.replace('.', '/')}.py)")
    assert re.search(rf"\| {link} \|.*\| {checked} \|\n", text_of("learners.md"))


def test_the_manual_states_the_limits_that_hold():
    names = "ARMS ORACLE_ARMS MATRIX_ARMS ORACLE_MATRIX_ARMS TERMS POLYTOPE_ENTRIES DENSE_ENTRIES TABLEAU_ENTRIES "
    names += "LINE_CHARACTERS GRAPH_ARMS BATCH_ENTRIES TABLE_CELLS ROUNDS RECORDED JOBS HISTORIES MERGED_ROUNDS "
    names += "MINIMAX_ARMS MINIMAX_TABLES CLAIM_ARMS"
    stated = re.findall(r"^\| ([\d,]+) \|", text_of("formats.md").split("## Limits")[1], re.M)
    assert stated == [f"{getattr(limits, f'MAX_{name}'):,}" for name in names.split()]


def test_the_reference_lists_every_public_name():
    assert runpy.run_path(str(MANUAL / "theme" / "summaries.py"))["filled"](text_of("api.md")) == text_of("api.md")


def test_the_recipes_are_those_that_were_run():
    shown = re.findall(r"^```python\n(def .*?)^```$", text_of("rules.md"), re.S | re.M)
    assert (EXAMPLES / "recipes.py").read_text(encoding="utf-8").endswith("\n\n".join(shown)) and len(shown) == 6
