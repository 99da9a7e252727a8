"""Measure the papers' inequalities along a trace. The exit status is 1 if one that applies is violated."""

import argparse
from contextlib import ExitStack

from cvxbandits.cli.trace_options import add_trace_options, declared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", metavar="TRACE", help="a trace as JSON Lines or CSV, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print one JSON line per inequality")
    parser.add_argument("--plot", metavar="FILE", help="draw the slack by round, as .png, .svg or .pdf")
    parser.add_argument("--overwrite", action="store_true", help="let the plot replace a file")
    parser.add_argument("--digits", type=int, metavar="N", help="the digits that the numbers were rounded to")
    parser.add_argument(
        "--engine",
        choices=["auto", "oracle", "fast"],
        type=str.lower,
        default="auto",
        help="prove the look-ahead iterate in a sample of the rounds (the default), in all, or in none",
    )
    add_trace_options(parser)


def run(options: argparse.Namespace) -> int:
    from cvxbandits.errors import InputError, located
    from cvxbandits.formats.files import name_of, replacing
    from cvxbandits.formats.jsonl import json_line
    from cvxbandits.formats.traces import read_trace
    from cvxbandits.theory import bounds

    with ExitStack() as stack:
        picture = None if options.plot is None else stack.enter_context(replacing(options.plot, options.overwrite))
        trace = read_trace(options.trace, declared(options))
        with located(name_of(options.trace)):
            if not trace.rounds:
                raise InputError("it has no rounds")
            results = bounds(trace, engine=options.engine, digits=options.digits)
        if picture is not None:
            from cvxbandits.plotting import save_figure

            save_figure(results.plot(), picture)
    if options.json:
        print("".join(json_line(result.to_record()) for result in results), end="")
    else:
        print(f"{trace.learner.name}, {trace.rounds:,} rounds, each inequality where it is tightest\n\n{results}")
    return 1 if results.violated else 0
