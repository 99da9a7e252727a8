"""A rule reads a log as it is, in whatever form it was saved."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from rule_programs import PAIRS, log_of

import cvxbandits as cb


def seen(log, *names):
    """The values that a rule gets in each row."""
    rows = {}
    cb.check_rule(lambda row: {"none": rows.setdefault(row.n, [row[name] for name in names]) and 0}, log)
    return [[value.tolist() if isinstance(value, np.ndarray) else value for value in row] for row in rows.values()]


def saved(frame, form, folder):
    if form == "frame":
        return frame
    writers = {
        "csv": frame.to_csv,
        "tsv": partial(frame.to_csv, sep="\t", index=False),
        "csv.gz": frame.to_csv,
        "parquet": frame.to_parquet,
    }
    writers[form](path := folder / f"log.{form}")
    return path


@pytest.mark.parametrize("form", ["frame", "csv", "tsv", "csv.gz", "parquet"])
@pytest.mark.parametrize("name", ["reweighting", "shop", "exp3", "adam"])
def test_lists_and_dicts_in_cells(name, form, tmp_path):
    pair = PAIRS[name]
    for faulty, verdict in (False, "match"), (True, "mismatch"):
        log = saved(pd.DataFrame(log_of(name, rows=8, faulty=faulty)), form, tmp_path)
        assert cb.check_rule(pair.rule, log, pair.start).verdict == verdict


@pytest.mark.parametrize("form", ["frame", "csv", "parquet"])
@pytest.mark.parametrize("spelling", ["{}{}", "{}_{}", "{}.{}", "{}[{}]", "{}/{}"])
def test_numbered_columns_of_any_length(spelling, form, tmp_path):
    values = [np.arange(12) / 4, np.array([0.5, 0.25])]
    rows = [{"n": n} | {spelling.format("train/Loss", k + 1): x for k, x in enumerate(v)} for n, v in enumerate(values)]
    assert seen(saved(pd.DataFrame(rows), form, tmp_path), "train/Loss") == [[v.tolist()] for v in values]


def test_what_the_cells_of_a_table_become(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "n,A_0_0,A_0_1,A_1_0,A_1_1,p50,l1,l2,name,done,x,w,values,by\n"
        '1,1,2,3,4,9,0.1,0.2,NA,True,NA,"tensor([0.5, 0.25])",[1. 2.],"{\'a\': np.float64(0.5)}"\n'
        '2,5,6,7,8,9,0.1,0.2,3 apples,False,2.5,"[[1, 2]]","[0.5, nan]","{""B"": 1}"\n'
    )
    assert seen(path, "A", "p50", "l2", "name", "done", "x", "w", "by") == [
        [[[1, 2], [3, 4]], 9, 0.2, "NA", True, None, [0.5, 0.25], {"a": 0.5}],
        [[[5, 6], [7, 8]], 9, 0.2, "3 apples", False, 2.5, [[1, 2]], {"B": 1}],
    ]
    assert str(seen(path, "values")) == "[[[1.0, 2.0]], [[0.5, nan]]]"


def test_keys_keep_their_case_and_whole_numbers_index(tmp_path):
    rows = [{"n": 1, "K": 2, "k": [1, 0], "w": [0, 0]}, {"n": 2, "K": 3, "k": [0, 1], "w": [0.5, 1]}]
    (path := tmp_path / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert str(seen(path, "K", "k", "w")) == "[[2, [1, 0], [0.0, 0.0]], [3, [0, 1], [0.5, 1.0]]]"


def test_a_value_that_is_logged_now_and_then_is_carried_between(tmp_path):
    pair, log = PAIRS["regrets"], log_of("regrets", rows=31)
    sparse = [row if k % 5 == 0 else {"utility": row["utility"]} for k, row in enumerate(log)]
    for form in sparse, pd.DataFrame(sparse), saved(pd.DataFrame(sparse), "csv", tmp_path):
        assert cb.check_rule(pair.rule, form, pair.start)
    sparse[20] = log[20] | {"p": log[19]["p"]}
    assert cb.check_rule(pair.rule, sparse, pair.start).first_mismatch == 21


@pytest.mark.parametrize("rows", [slice(7, 8), slice(5, None)])
def test_a_nan_that_was_saved_as_an_empty_cell_is_no_match(rows, tmp_path):
    pair, frame = PAIRS["betting"], pd.DataFrame(log_of("betting", rows=20))
    frame.iloc[rows, frame.columns.get_loc("bet")] = np.nan
    report = cb.check_rule(pair.rule, saved(frame, "csv", tmp_path), pair.start)
    assert not report and f"row {rows.start + 1}" in str(report)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("5,2\n3,4\n", "found no header"),
        ("a,a\n1,2\n", "'a' stands twice"),
        ('{"a": 1, "a": 2}\n', "line 1: .*'a' stands twice"),
        ('{"p": ["0.5", "0.5"]}\n', "row 1: p: expected numbers"),
        ("p0,p1\n0.5,0.5\n0.5,0.5\n#DIV/0!,0.5\n", "row 3: p: expected numbers"),
        ('{"run": [1]}\n', "row 1: run: expected text or a number"),
        ('{"p": [0.5, 0.5], "arm": 2}\n', "row 1: arm: expected an index of p, 0 to 1, got 2"),
        ('{"p": {"a": 0.5, "b": 0.5}, "arm": "c"}\n', "arm: expected a key of p: 'a', 'b', got 'c'"),
        ("a,b\n" + "".join(f"{k},0.12345678{k}\n" for k in range(1, 9)) + "9,0.12", "cut off"),
    ],
)
def test_a_broken_log_is_refused(text, message, tmp_path):
    (path := tmp_path / "log").write_text(text)
    with pytest.raises(cb.InputError, match=message):
        cb.check_rule(lambda row: {"p": [0.5, 0.5]}, path)
