"""Print the minimiser of each step record, proved unless the fast engine is chosen."""

import argparse
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cvxbandits.solution import Solution


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="step records as JSON Lines, or - for standard input")
    parser.add_argument("--engine", choices=["oracle", "fast"], type=str.lower, default="oracle")
    parser.add_argument("--solver", metavar="NAME", help="Clarabel (the default), SCS or ECOS")
    parser.add_argument("--uncertified", action="store_true", help="print the conic answer, with no proof")
    parser.add_argument("--json", action="store_true", help="print one JSON line per step")
    parser.add_argument(
        "--certificate", action="store_true", help="print each step as a JSON record with a proof for `verify`"
    )


def run(options: argparse.Namespace) -> int:
    import cvxbandits
    from cvxbandits.engines import solve
    from cvxbandits.errors import InputError, located
    from cvxbandits.formats.files import name_of, text_lines
    from cvxbandits.formats.jsonl import json_line, json_records
    from cvxbandits.formats.steps import step_records
    from cvxbandits.text import label, table

    if options.certificate and (options.engine == "fast" or options.uncertified):
        raise InputError("--certificate: only the oracle's certified answers have one")
    count = 0
    with located(name_of(options.file)):
        for count, record in enumerate(step_records(json_records(text_lines(options.file))), 1):
            with located(f"line {record.line}"):
                solution = solve(record.step, options.engine, solver=options.solver, certify=not options.uncertified)
                proved = cvxbandits.certificate(record.step, solution.p) if options.certificate else {}
            if options.json or options.certificate:
                line = json_line({"id": record.id} | _fields(solution) | proved)
                print(line, end="", flush=True)  # a program may wait for each answer
            else:
                if count > 1:
                    print()
                print(f"{label('step', count, record.id)}: {solution.standing()}")
                print(table(_columns(solution)))
        if not count:
            raise InputError("it is empty: expected a step record on each line")
    return 0


def _fields(solution: "Solution") -> dict[str, Any]:
    return {
        "p": solution.p.tolist(),
        "certified": solution.certified,
        "error_bound": solution.error_bound if math.isfinite(solution.error_bound) else None,
        "conic_p": None if solution.conic_p is None else solution.conic_p.tolist(),
        "solver": solution.solver,
    }


def _columns(solution: "Solution") -> dict[str, list[Any]]:
    columns = {"arm": list(range(len(solution.p))), "p": solution.p.tolist()}
    if solution.conic_p is not None:
        columns["conic solver"] = [f"{value:.8g}" for value in solution.conic_p]
    return columns
