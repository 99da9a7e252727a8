"""The command line.

Each command is a module with `add_arguments` and `run`. It imports what is slow inside `run`, so that
`--help` is quick.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cvxbandits.errors import InputError, ProofError

COMMANDS = {
    "solve": "print the true minimiser of each step record",
    "check": "judge step records that carry an answer, or a trace",
    "verify": "check the certificates that `solve --certificate` wrote",
    "bounds": "measure the papers' inequalities along a trace",
    "vectors": "write test vectors for other languages",
    "run": "run an experiment file",
}
BAD_INPUT, INCONCLUSIVE = 2, 3


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="cvxbandits",
        description="A certified oracle for online learning.",
        epilog="Exit status: 0 done or match, 1 mismatch or rejected, 2 bad input, 3 inconclusive or not provable.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"cvxbandits.cli.{name}")
        command = commands.add_parser(name, help=summary, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # reports hold Greek letters, and not every terminal does
    try:
        status = options.run(options)
        sys.stdout.flush()
    except (InputError, ProofError) as error:
        print(f"cvxbandits: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else INCONCLUSIVE
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status
