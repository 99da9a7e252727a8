"""Run an experiment file, and write tables and pictures into a folder. Run it again to resume."""

import argparse
import sys
from pathlib import Path
from typing import Any

MISMATCH = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an experiment in TOML, or - for standard input")
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument("--overwrite", action="store_true", help="replace the results of an earlier experiment in DIR")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores, unless it is short)")
    parser.add_argument("--progress", action=argparse.BooleanOptionalAction, help="a bar (default: on a terminal)")
    changes = parser.add_argument_group("settings", "These replace the file's own.")
    for name in ("rounds", "runs", "seed"):
        changes.add_argument(f"--{name}", type=int, metavar="N")
    changes.add_argument("--engine", choices=["fast", "oracle"], type=str.lower)


def run(options: argparse.Namespace) -> int:
    from cvxbandits.experiments.audit import AuditError
    from cvxbandits.experiments.experiment import Experiment
    from cvxbandits.experiments.folder import Folder
    from cvxbandits.experiments.wording import printable

    changes = {name: getattr(options, name) for name in ("rounds", "runs", "seed", "engine")}
    experiment = Experiment(options.file, **{name: value for name, value in changes.items() if value is not None})
    for note in dict.fromkeys(experiment.notes):
        print(f"note: {note}", file=sys.stderr)
    more = {"bounds.csv": _write_bounds} if experiment.bounds else {}
    with Folder(options.out, experiment, options.overwrite, more) as folder:
        if done := sum(len(part.runs) for parts in folder.earlier.values() for part in parts):
            total = sum(job.runs for job in experiment.jobs + experiment.trials)
            print(f"resuming: {done:,} of {total:,} runs were done, and files that exist are kept", file=sys.stderr)
        try:
            results = folder.run(options.workers, options.progress)
        except AuditError as error:
            print(f"cvxbandits: {error}", file=sys.stderr)
            return MISMATCH
        except KeyboardInterrupt:
            print("cvxbandits: interrupted; the same command resumes from the runs that finished", file=sys.stderr)
            raise
        bounds, failed = _bounds_text(folder.path / "bounds.csv") if experiment.bounds else ("", False)
    where = f"The tables and pictures are in {printable(options.out)}; {folder.origin()}."
    print(
        "\n\n".join(filter(None, [printable(experiment.title), str(results), folder.instances_text(), bounds, where]))
    )
    return MISMATCH if failed else 0


def _write_bounds(results: Any, path: Path) -> None:
    """The papers' inequalities along each learner's first run."""
    import pandas

    from cvxbandits.experiments.results import write_csv
    from cvxbandits.theory import bounds

    rows = [
        {"environment": result.job.setting, "learner": result.job.label} | inequality.to_record()
        for result in results
        for inequality in bounds(result.trace(0))
    ]
    write_csv(pandas.DataFrame(rows, columns=["environment", "learner", "name", "applies", "holds", "slack"]), path)


def _bounds_text(path: Path) -> tuple[str, bool]:
    import csv

    with path.open(encoding="utf-8", newline="") as file:
        applying = [row for row in csv.DictReader(file) if row.get("applies") == "True"]
    broken = [
        f"\n  broken: {row['name']}, by {row['learner']!r} in {row['environment']!r}"
        for row in applying
        if row["holds"] == "False"
    ]
    held = sum(row["holds"] == "True" for row in applying)
    return f"Inequalities on each first run: {held} hold, of {len(applying)} that apply.{''.join(broken)}", bool(broken)
