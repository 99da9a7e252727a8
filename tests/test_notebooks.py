"""The notebooks run and bear out their prose, their exercises are marked rightly, and they can be read unrun."""

import os
import re
import runpy
import shutil

import nbformat
import pandas as pd
import pytest
from conftest import ROOT
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

import cvxbandits as cb

FOLDER = ROOT / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
BESIDE = ["course.py", "pictures.py", "results"]
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# For each exercise, a slip that turns its solution into a wrong answer, and words that the marking must then print.
SLIPS = {
    "square_problem": (", p >= 0", "", "another minimiser"),
    "square_step": (") / 2", ") / 3", "losses = "),
    "floor_problem": ("kl_div(p, q)", "kl_div(q, p)", "another minimiser"),
    "floor_step": ("return p\n", "return weights / weights.sum()\n", "mismatch"),
    "balanced_rate": ("np.sqrt(", "np.sqrt(4 * ", "2 times"),
    "anytime_rate": ("2 * ", "", "0.5 times"),
    "importance_weighted": ("/ p[arm]", "/ max(p[arm], 0.01)", "clipped importance weight"),
    "implicit_exploration": (" + gamma", "", "mismatch"),
    "barrier_problem": ("cp.log", "cp.sqrt", "another minimiser"),
    "barrier_step": ("1e-15", "1e-2", "mismatch"),
    "tsallis_inf": ("2 /", "1 /", "0.5 times"),
    "inside_problem": ("np.sqrt(s) * ", "", "mismatch"),
    "inside_step": ("np.sqrt(s) * ", "", "mismatch"),
    "clique_estimate": ("p[clique].sum()", "p[clique]", "mismatch"),
    "barrier_confidence_problem": ("y / z", "y", "another minimiser"),
    "barrier_confidence_step": ("1 / np.clip(1 / z + h, 1, 1 / 0.05)", "np.clip(1 / (1 / z + h), 0.05, 1)", "mismatch"),
    "adaptive_bias": ("abs(r)", "r", "mismatch"),
    "what_they_ran": ("0.05", "0.06", "mismatch"),
    "projection": ("np.maximum(x - lags, 0)", "np.maximum(1 - lags, 0) / np.maximum(1 - lags, 0).sum()", "sum"),
    "model_rule": ("row.gradient", "last.gradient", "mismatch"),
    "capped_problem": (", p <= 0.4", "", "mismatch"),
    "two_arm_barrier": (
        "2 / (gap + 2 + np.sqrt(gap**2 + 4))",
        "(gap + 2 - np.hypot(gap, 2)) / (2 * gap)",
        "above the tolerance",
    ),
    "cubic_problem": ("-1.5", "-1", "mismatch"),
    "hardest_table": ("* 4 + [[0, 1]] * 2", "* 5", "the worst gives"),
    "best_constant": ("np.e - 2", "0.7", "Yours: refuted"),
    "optimistic": (" + last", "", "mismatch"),
    "regret_matching": ("np.maximum(regrets, 0)", "abs(regrets)", "mismatch"),
    "absolute_gradient": ("np.sign", "", "mismatch"),
    "cautious_gradient": ("> y", "< y", "mismatch"),
}
RESET = """
import gc, pictures
pictures.plt.rcParams["figure.constrained_layout.use"] = False  # nobody sees these, and the layout is slow
gc.freeze()  # or the collector would walk all imported modules, again and again
%config InlineBackend.print_figure_kwargs = {"bbox_inches": None}  # or each picture is drawn twice
%reset -f
"""
# Printing a report searches for the fault's name, which is slow. A slip that expects no name is marked without that.
BRIEFLY = """
import course
def briefly(check):
    report = check()
    course.mark(lambda: course.Verdict(bool(report), report.verdict))
"""
CLAIMS = """
import inspect, runpy
claims = runpy.run_path({file!r})[{name!r}]
claims(*map(globals().__getitem__, inspect.signature(claims).parameters))
"""


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")


def exercises(cells):
    """For each, the name of the function to fill in, and the cell that marks it."""
    starters = [k for k, cell in enumerate(cells) if "todo()" in cell.source]
    return [(re.search(r"def (\w+)\(.*\n +return todo\(\)", cells[k].source)[1], cells[k + 1]) for k in starters]


def assert_as_a_student_finds_it(cells):
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error"]
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert not re.sub(r"\r[^\r\n]*", "", errors).strip()  # a slow machine shows progress bars
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 1
    assert [printed(marking)[:14] for _, marking in exercises(cells)] in [["Not solved yet"] * n for n in (2, 3)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with nothing but what the notebooks need beside them."""
    folder = tmp_path_factory.mktemp("desk")
    for name in BESIDE:
        (shutil.copytree if (FOLDER / name).is_dir() else shutil.copy)(FOLDER / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def kernel(desk):
    """One serves all notebooks, since its imports take as long as a notebook does."""
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}  # so that it draws inline
    variables["LOKY_MAX_CPU_COUNT"] = "1"  # workers would cost more than the work
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=desk, env=variables)
    yield manager
    run_sync(manager.shutdown_kernel)()


@each_notebook
def test_runs_bears_out_its_prose_and_marks_its_exercises(path, kernel, desk):
    notebook = nbformat.read(path, as_version=4)
    cells = code_cells(notebook)
    solutions = (FOLDER / "solutions" / f"{path.stem}.md").read_text(encoding="utf-8")

    def added(source):
        notebook.cells.append(nbformat.v4.new_code_cell(source))
        return notebook.cells[-1]

    added(CLAIMS.format(file=str(ROOT / "tests" / "notebook_claims.py"), name=path.stem[3:].replace("-", "_")))
    added(BRIEFLY)
    attempts = []
    for (name, marking), solution in zip(
        exercises(cells), re.findall(r"(?s)```python\n(.*?)```", solutions), strict=True
    ):
        right, wrong, words = SLIPS[name]
        check = marking.source.replace("mark(", "briefly(") if words == "mismatch" else marking.source
        attempts.append((added(solution.replace(right, wrong) + check), "Not right yet.\n", words))
        attempts.append((added(solution + marking.source), "Right.\n", ""))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(RESET))
    client = NotebookClient(notebook, km=kernel, timeout=300)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()

    assert_as_a_student_finds_it(cells)
    for cell, verdict, words in attempts:
        assert printed(cell).startswith(verdict) and words in printed(cell), f"{cell.source}\n{printed(cell)}"
    assert {file.name for file in desk.iterdir()} <= {*BESIDE, "__pycache__"}


@each_notebook
def test_the_stored_copy_is_clean_and_small(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert_as_a_student_finds_it(cells)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(re.search(r"\bassert\b|\bplt\b", cell.source) for cell in cells)
    outputs = [output for cell in cells for output in cell.outputs]
    assert not any(output.get("name") == "stderr" for output in outputs)
    texts = [output.get("text") or output.data["text/plain"] for output in outputs]
    assert not re.search(r"/(tmp|home|root|usr|Users)/| at 0x|Warning", "".join(texts))
    assert notebook.metadata.kernelspec.name == "python3"
    assert not any(cell.metadata for cell in notebook.cells)
    assert path.stat().st_size < 250_000


@each_notebook
def test_its_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "markdown")
    for file, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", prose):
        headings = re.findall(r"(?m)^#+ (.+)", (FOLDER / file).read_text(encoding="utf-8"))
        assert not anchor or anchor in ["-".join(re.findall(r"[\w-]+", heading.lower())) for heading in headings]


def test_readme_lists_each_question():
    titles = [nbformat.read(path, as_version=4).cells[0].source.splitlines()[0] for path in NOTEBOOKS]
    listed = re.findall(r"\[(.+\?)\]\((.+\.ipynb)\)", (FOLDER / "README.md").read_text(encoding="utf-8"))
    assert len(listed) == 13
    assert listed == [(title.removeprefix("# "), path.name) for title, path in zip(titles, NOTEBOOKS, strict=True)]


def experiment(name):
    """The names in an experiment's script, and what it printed at full size."""
    return runpy.run_path(ROOT / "docs" / "examples" / f"{name}.py"), pd.read_csv(FOLDER / "results" / f"{name}.csv")


def test_the_stored_results_for_cliques_are_of_the_scripts_learners():
    script, stored = experiment("cost_per_clique")
    assert list(stored.setting.unique()) == list(script["SETTINGS"])
    small = script["measure"]({"small": ([1, 1, 3], 0)}, rounds=5, runs=2, tuning_runs=1)
    assert list(small.learner) == list(stored.learner.unique()) and list(small) == list(stored)
    assert stored.c.isin(script["RATES"][1:-1]).all()  # no choice is at the edge of the grid


def test_the_shortest_games_in_both_worlds_give_the_stored_results():
    script, stored = experiment("both_worlds")
    learners, shortest = script["learners"](1000, 1.6, 1.6), stored[stored.rounds == 1000]
    coins = cb.compare(learners, script["COINS"], 1000, 20, script["SEED"])
    turns = cb.compare(learners, script["turns"](1000), segments=script["SEGMENTS"])
    played = [result.regret[:, -1].mean() for result in [*coins, *turns]]
    assert played == pytest.approx(list(shortest.regret), abs=0.05)
    assert list(script["measure"]((8,), runs=2, tuning_rounds=8)) == list(stored)
