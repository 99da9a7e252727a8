"""The flags that say what a trace's first line would."""

import argparse
import json
import os
import pkgutil
import sys
from typing import Any

from cvxbandits.errors import InputError

COMMON = ("arms", "eta", "gamma", "horizon", "share", "estimator", "cliques", "graph")


def add_trace_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the learner of a trace", "These add to a trace's first line, or replace it.")
    group.add_argument("--learner", metavar="NAME", help="one of the package's, or your own as module:Class")
    for name in COMMON:
        group.add_argument(f"--{name}", metavar="VALUE")
    group.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="any parameter; the value is JSON or text"
    )
    group.add_argument("--rewards", action="store_true", help="the file holds rewards in place of losses")
    group.add_argument("--first-arm", type=int, choices=[0, 1], help="the number of the first arm (default 0)")


def declared(options: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("learner", *COMMON) if getattr(options, name) is not None}
    header = {key: _value(text) for key, text in given.items()}
    header |= {key.lower(): value for key, value in settings(options).items()}
    if ":" in (options.learner or ""):
        header["learner"] = _imported(options.learner)
    if options.rewards:
        header["rewards"] = True
    if options.first_arm is not None:
        header["first_arm"] = options.first_arm
    return header


def settings(options: argparse.Namespace) -> dict[str, Any]:
    given = {}
    for setting in options.set:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set: expected KEY=VALUE, got {setting!r}")
        given[key.strip()] = _value(value)
    return given


def _imported(name: str) -> type:
    """The class that `module:Class` names. As with `python -m`, the module may lie in the current folder."""
    from cvxbandits.learners import Learner

    sys.path.insert(0, os.getcwd())
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--learner: cannot import {name!r}: {error}") from None
    if not (isinstance(kind, type) and issubclass(kind, Learner)):
        raise InputError(f"--learner: expected a subclass of cvxbandits.Learner, and {name!r} is none")
    return kind


def _value(text: str) -> Any:
    for parse in (json.loads, float):  # float also reads .5 and 1.
        try:
            return parse(text)
        except (ValueError, RecursionError):
            continue
    return text
