import gc
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from threadpoolctl import threadpool_limits

from cvxbandits.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    phases=[Phase.explicit, Phase.generate],  # most examples are seeds, which shrinking cannot simplify
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
EXAMPLES = ROOT / "docs" / "examples"


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


STEPS = read_lines(CASES / "steps.jsonl")


def run_command(*arguments, stdin=None):
    """Run `cvxbandits` in a process of its own."""
    command = [sys.executable, "-m", "cvxbandits", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")


def pytest_collection_finish():
    gc.freeze()  # or the collector would walk all imported modules, again and again


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    """The workers already use every core, so the threads of a linear algebra library would only wait for each other."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def command(capsys):
    """Run `cvxbandits` in this process, and return its exit status, output and errors."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def brief_search(monkeypatch):
    """Enough work for the named faults and the nearest accounts, but not for going through every other learner."""
    monkeypatch.setattr("cvxbandits.explain.naming.WORK", 30_000)


@pytest.fixture(autouse=True)
def _reproductions_stay_with_the_tests(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path_factory.getbasetemp()))
