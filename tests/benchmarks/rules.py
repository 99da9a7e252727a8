"""A log that matches its rule, beside calling the rule once for each row; and the memory that it needs."""

import json
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from timing import command, compared, heading, ratio_row, row, seconds

import cvxbandits as cb

TESTS = Path(__file__).parents[1]
sys.path.append(str(TESTS))
from rule_programs import PAIRS, log_of  # noqa: E402

FORMS = {"doubles": (np.float64, None), "singles": (np.float32, "s"), "4 digits": (np.float64, ".4g")}


def robust_weights(row, radius=0.1):
    p = cp.Variable(len(row.losses))
    cb.solve(cp.Problem(cp.Maximize(row.losses @ p), [cp.sum(p) == 1, cp.sum(cp.rel_entr(p, 1 / p.size)) <= radius]))
    return p.value


def written(path, log):
    path.write_text("".join(json.dumps(each) + "\n" for each in log))
    return path


def calls_alone(rule, log, start):
    """The rows are already in memory, as arrays."""
    rows = [{key: np.array(value) if isinstance(value, list) else value for key, value in each.items()} for each in log]
    has_last = "last" in rule.__code__.co_varnames

    def work():
        carried = start or {}
        for before, now in zip([{}, *rows], rows, strict=False):
            if not has_last:
                rule(SimpleNamespace(**now))
            elif before:
                values = rule(SimpleNamespace(**now), SimpleNamespace(**carried | before))
                carried = values if isinstance(values, dict) else {}

    return work


def matching(rule, path, start):
    assert cb.check_rule(rule, path, start)


def rules(rng, folder):
    compared("A JSON Lines log that matches its rule", "one call for each row")
    seed = int(rng.integers(2**32))
    works = []
    for name, kind, rows in [
        ("reweighting", "A Shannon step", 2000),
        ("exp3", "A Shannon step with carried sums", 2000),
        ("projection", "A projection", 300),
        ("adam", "NumPy alone, with carried moments", 5000),
        ("shop", "NumPy alone, with arms by name", 5000),
    ]:
        for words, (real, form) in FORMS.items():
            works.append(
                (f"{kind}, {words}", PAIRS[name].rule, log_of(name, real, form, rows, seed=seed), PAIRS[name].start)
            )
    problems = [
        {"losses": x.tolist(), "p": robust_weights(SimpleNamespace(losses=x)).tolist()} for x in rng.random((50, 8))
    ]
    for work, rule, log, start in [*works, ("A cvxpy problem, doubles", robust_weights, problems, None)]:
        ours = partial(matching, rule, written(folder / "rule.jsonl", log), start)
        ratio_row(f"{work}, {len(log):,} rows", *seconds(ours, calls_alone(rule, log, start), repeats=2))

    heading("The peak memory of `cvxbandits check --rule`", "Log", "20,000 rows", "200,000 rows")
    for name in ("adam", "shop"):
        flags = "--rule", f"{TESTS / 'rule_programs.py'}:{name}_rule", "--start", json.dumps(PAIRS[name].start or {})
        logs = (written(folder / "rule.jsonl", log_of(name, rows=rows, seed=seed)) for rows in (20_000, 200_000))
        row(name, *(f"{command('check', path, *flags)[1]:.0f} MB" for path in logs))
