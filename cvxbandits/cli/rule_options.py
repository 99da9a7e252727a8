"""The flags that name a rule. Only they can: a log is data, and never makes the command run any code."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import reduce
from importlib import util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cvxbandits.cli.trace_options import declared, settings
from cvxbandits.errors import InputError

if TYPE_CHECKING:
    from cvxbandits.check import Report


def add_rule_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a rule", "Check any log against a Python function. --set changes its defaults.")
    group.add_argument("--rule", metavar="FILE.py:NAME", help="the function, in a file or as module:name")
    group.add_argument("--start", metavar="JSON", help="the values that the first row of each run lacks")


def check_by_rule(options: argparse.Namespace, **how: Any) -> Report:
    from cvxbandits.check.rule import Rule
    from cvxbandits.check.rules import check_rule

    if options.learner or options.rewards:
        raise InputError("--rule takes the place of a learner, so --learner and --rewards do not go with it")
    try:
        start = json.loads(options.start or "{}")
    except (ValueError, RecursionError) as error:
        raise InputError(f'--start: expected JSON, such as {{"regrets": 0}}: {error}') from None
    changed = declared(argparse.Namespace(**vars(options) | {"set": [], "first_arm": None})) | settings(options)
    with redirect_stdout(sys.stderr):  # what the rule prints is no part of the report
        function = Rule(_imported(options.rule)).having(changed).function
        report = check_rule(function, options.file, start, first_arm=options.first_arm or 0, **how)
    if "--rule" in report.flags:
        del report.flags[(at := report.flags.index("--rule")) : at + 2]
    report.flags += ["--rule", options.rule]
    return report


def _imported(name: str) -> Any:
    """As when Python runs a file or a module, its neighbours can be imported."""
    where, _, function = name.rpartition(":")
    if not (where and function):
        raise InputError(f"--rule: expected a file and a function, such as rules.py:my_rule, got {name!r}")
    is_file = where.endswith(".py")
    sys.path.insert(0, str(Path(where).absolute().parent) if is_file else os.getcwd())
    try:
        return reduce(getattr, function.split("."), _from_file(where) if is_file else pkgutil.resolve_name(where))
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        lines = [each.lineno for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith(where)]
        place = f"line {lines[-1]}: " if lines else ""
        raise InputError(f"--rule: cannot load {name!r}: {place}{type(error).__name__}: {error}") from None


def _from_file(path: str) -> Any:
    spec = util.spec_from_file_location(f"rule_file_{Path(path).stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def pointing_to_rules() -> Iterator[None]:
    """Add the log's columns, and the way to check any log, to an error that comes from reading it as a trace."""
    from cvxbandits.text import some_names

    try:
        yield
    except InputError as error:
        if error.columns and not ("regularizer" in error.columns and "learner" not in error.columns):
            names = some_names(error.columns)
            found = "" if names in str(error) else f" Its columns are {names}."
            advice = "To check a log of any other form, write a rule: --rule FILE.py:NAME (see Rules in the manual)."
            error.args = (f"{str(error).rstrip('.')}.{found} {advice}",)
        raise
