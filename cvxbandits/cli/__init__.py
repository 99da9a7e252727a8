"""The command line.

Each command is a module with `add_arguments` and `run`. It imports what is slow inside `run`, so that
`--help` is quick.
"""

import argparse
import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from cvxbandits.cli.failures import CRASH, end_workers, guard_streams, pin_exit_status, point_at_nothing, report_failure

COMMANDS = {
    "solve": "print the true minimiser of each step record",
    "check": "judge step records that carry an answer, or a trace",
    "identify": "find the learner behind a trace that does not name one",
    "verify": "check the certificates that `solve --certificate` wrote",
    "bounds": "measure the papers' inequalities along a trace",
    "vectors": "write test vectors for other languages",
    "run": "run an experiment file",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `arguments` it is the whole process, which must then exit."""
    if arguments is None:
        return _as_process()
    try:
        return _run(arguments)
    except (Exception, KeyboardInterrupt) as error:
        return report_failure(error)


def _as_process() -> int:
    gc.set_threshold(50_000)  # at the usual 700, collecting during the imports takes a tenth of a short command
    try:
        pin_exit_status(CRASH)
        guard_streams()
        status = _run(sys.argv[1:])
    except SystemExit as error:  # from argparse, after the help or a wrong flag
        status = error.code if error.code in (0, 2) else CRASH
    except BaseException as error:  # a panic in a solver written in Rust is no Exception
        status = report_failure(error)
        point_at_nothing(1)  # Python flushes and closes files as it exits, and would report the same fault again
        point_at_nothing(2)
        if status == CRASH:
            end_workers()
    pin_exit_status(status)
    gc.freeze()  # and so does collecting on the way out
    return status


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse's own ignores a failure to write


def _run(arguments: Sequence[str]) -> int:
    parser = _Parser(
        prog="cvxbandits",
        description="A certified oracle for online learning.",
        epilog="Exit status: 0 done or match, 1 mismatch or rejected, 2 bad input, 3 inconclusive or not provable, "
        "4 a crash, such as on a full disk.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"cvxbandits.cli.{name}")
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # reports hold Greek letters, and not every terminal does
    try:
        options = parser.parse_args(arguments)
        return options.run(options)
    finally:
        sys.stdout.flush()
