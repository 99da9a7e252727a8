"""Check each record's certificate with the second, small checker. It also runs alone, as `python verify.py FILE`."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the output of `solve --certificate`, or - for standard input")


def run(options: argparse.Namespace) -> int:
    from itertools import chain

    from cvxbandits.errors import InputError, located
    from cvxbandits.formats.files import name_of, text_lines
    from cvxbandits.formats.jsonl import json_records
    from cvxbandits.verify import report

    with located(name_of(options.file)):
        records = json_records(text_lines(options.file))
        if (first := next(records, None)) is None:
            raise InputError("it is empty: expected a record with a certificate on each line")
        return report(chain([first], records))
