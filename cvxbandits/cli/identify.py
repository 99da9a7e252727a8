"""Find the learner behind a trace that has no first line. The exit status is 1 if none matches."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a trace, or - for standard input")
    parser.add_argument("--json", action="store_true", help="print the answer as one JSON line")
    parser.add_argument("--precision", help="as for check")
    parser.add_argument("--forced-arms", action="store_true", help="the arms were chosen, and not drawn from p")


def run(options: argparse.Namespace) -> int:
    from cvxbandits.explain.identify import identify
    from cvxbandits.formats.jsonl import json_line

    found = identify(options.file, precision=options.precision, sampled=not options.forced_arms)
    print(json_line(found.to_record()).rstrip() if options.json else found)
    return 0 if found else 1
