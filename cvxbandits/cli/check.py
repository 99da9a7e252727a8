"""Hold step records that carry an answer p, or a trace, against the oracle; or any log against a rule."""

import argparse
from pathlib import Path

from cvxbandits.cli.rule_options import add_rule_options, check_by_rule, pointing_to_rules
from cvxbandits.cli.trace_options import add_trace_options, declared
from cvxbandits.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the file, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print the report as one JSON line")
    parser.add_argument("--precision", help="double, single, float16, bfloat16 or digits (default: as they show)")
    parser.add_argument("--tolerance", type=float, help="a relative error to accept, beyond rounding")
    parser.add_argument("--forced-arms", action="store_true", help="the arms were chosen, and not drawn from p")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the error by round or row")
    parser.add_argument(
        "--reproduction",
        type=Path,
        metavar="FILE",
        help="where to save a mismatch (default for traces: a temporary file)",
    )
    add_rule_options(parser)
    add_trace_options(parser)


def run(options: argparse.Namespace) -> int:
    from cvxbandits.check import check_file
    from cvxbandits.check.report import EXIT_STATUS
    from cvxbandits.formats.files import replacing
    from cvxbandits.formats.jsonl import json_line

    for target in (options.plot, options.reproduction):
        if target is not None and target.exists():
            raise InputError(f"{target}: it exists already, and is not overwritten")
    how = {"precision": options.precision, "tolerance": options.tolerance, "sampled": not options.forced_arms}
    if options.rule is not None:
        report = check_by_rule(options, **how, progress=True)
    elif options.start is not None:
        raise InputError("--start: it gives the first values of a rule, so it needs --rule")
    else:
        with pointing_to_rules():
            report = check_file(options.file, declared(options), **how, progress=True)
    saved = None
    if report.unit == "round" and ":" in (options.learner or ""):  # no file can name the user's class
        report.flags += ["--learner", options.learner]
    if report.mismatches and options.reproduction:
        saved = report.save_reproduction(options.reproduction)
    elif report.mismatches and report.unit == "round":
        try:
            saved = report.save_reproduction()
        except (InputError, OSError) as error:  # nobody asked for the file, and the verdict stands without it
            report.notes.append(f"No reproduction was saved: {error}.")
    if options.plot is not None:
        from cvxbandits.plotting import save_figure

        with replacing(options.plot) as scratch:
            save_figure(report.plot(), scratch)
    if options.json:
        print(json_line(report.to_record() | {"reproduction": saved}), end="")
    else:
        for line in report.lines():  # the verdict is out before the explanation is begun
            print(line, flush=True)
    return EXIT_STATUS[report.verdict]
