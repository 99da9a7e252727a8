"""Logs as people's own code writes them."""

import gc
import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cvxbandits as cb
from cvxbandits.check import check_file
from cvxbandits.check.traces import check_trace
from cvxbandits.formats.trace_rounds import round_records
from cvxbandits.formats.traces import read_trace

TRACES = Path(__file__).parent / "cases" / "traces"
EXP3 = {"learner": "exp3", "eta": 0.1}
ROUND = {"p": [0.5, 0.5], "arm": 0, "loss": 0}


def flat(frame):
    """With numbered columns in place of each list."""
    lists = [name for name in ("p", "losses") if name in frame]
    numbered = [pd.DataFrame(frame[name].tolist(), dtype=float).add_prefix(name) for name in lists]
    return pd.concat([*numbered, frame.drop(columns=lists)], axis=1)


def printed(frame, form):
    return frame.map(lambda cell: form(cell) if isinstance(cell, list) else cell)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def savetxt(frame, path, delimiter):
    np.savetxt(path, flat(frame), delimiter=delimiter, header=",".join(flat(frame)))


def numpy_text(values):
    return np.array2string(np.array(values, dtype=float), floatmode="unique", max_line_width=60)


WRITERS = {
    "savetxt.csv": lambda frame, path: savetxt(frame, path, ","),
    "savetxt.txt": lambda frame, path: savetxt(frame, path, " "),
    "lists.csv": lambda frame, path: frame.to_csv(path),
    "arrays.csv": lambda frame, path: printed(frame, numpy_text).to_csv(path, index=False),
    "scalars.csv": lambda frame, path: printed(frame, lambda x: list(np.array(x, dtype=float))).to_csv(path),
    "joined.csv": lambda frame, path: printed(frame, lambda x: ";".join(map(str, x))).to_csv(path, index=False),
    "write-table.txt": lambda frame, path: flat(frame).to_csv(path, sep=" ", index_label=False, na_rep="NA"),
    "write-table.tsv": lambda frame, path: flat(frame).to_csv(path, sep="\t", index_label=False, na_rep="NA"),
    "commas.csv": lambda frame, path: flat(frame).to_csv(path, sep=";", decimal=","),
    "text.csv": lambda frame, path: flat(frame).assign(note="a; b|c\t1 2", l2=0.1).to_csv(path, index=False),
    "flat.csv.gz": lambda frame, path: flat(frame).to_csv(path),
    "flat.csv.xz": lambda frame, path: flat(frame).to_csv(path),
    "flat.jsonl": lambda frame, path: path.write_text(json_lines(flat(frame).to_dict("records"))),
    "logger.jsonl": lambda frame, path: path.write_text(
        json_lines(frame.assign(learner="mine", p95=3, step=0.1).rename(columns={"p": "Probs"}).to_dict("records"))
    ),
    "lists.parquet": lambda frame, path: frame.to_parquet(path),
    "flat.parquet": lambda frame, path: flat(frame).to_parquet(path),
}


def contents(trace):
    return [record for chunk in trace.chunks() for record in round_records(chunk)]


def read(tmp_path, content, declared=EXP3):
    (tmp_path / "log").write_text(content if isinstance(content, str) else json_lines(content))
    return read_trace(tmp_path / "log", declared)


@pytest.mark.parametrize("name", ["00-hedge", "01-exp3", "14-tsallis-shannon"])
@pytest.mark.parametrize("form", WRITERS)
def test_every_form_gives_the_same_doubles(tmp_path, name, form):
    if form.endswith("parquet"):
        pytest.importorskip("pyarrow")
    header, *rounds = map(json.loads, (TRACES / f"{name}.jsonl").read_text().splitlines())
    WRITERS[form](pd.DataFrame(rounds), tmp_path / form)
    del header["arms"]
    assert contents(read_trace(tmp_path / form, header)) == rounds


def test_a_compressed_file_is_checked_unless_it_is_cut_off(tmp_path):
    packed = gzip.compress((TRACES / "01-exp3.jsonl").read_bytes())
    (tmp_path / "a.jsonl.gz").write_bytes(packed)
    assert check_file(tmp_path / "a.jsonl.gz").verdict == "match"
    (tmp_path / "a.jsonl.gz").write_bytes(packed[:-20])
    with pytest.raises(cb.InputError, match="cannot read it: Compressed file ended"):
        check_file(tmp_path / "a.jsonl.gz")


def test_parquet_names_its_extra_and_its_rows(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    pd.DataFrame([ROUND] * 3, index=pd.Index([1, 2, 4], name="round")).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(cb.InputError, match="row 3: round: expected 3, got 4"):
        check_file(tmp_path / "a.parquet", EXP3)
    (tmp_path / "a.parquet").write_text("p0,p1")
    with pytest.raises(cb.InputError, match="cannot read it as Parquet"):
        check_file(tmp_path / "a.parquet", EXP3)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(cb.InputError, match=r"cvxbandits\[parquet\]"):
        check_file(tmp_path / "a.parquet", EXP3)


def test_a_note_names_what_was_ignored(tmp_path):
    assert read(tmp_path, [ROUND | {"step": 1}, ROUND | {"step": 2}]).notes == []
    notes = read(tmp_path, [ROUND | {"level": "info"}, ROUND | {"losses": [0, 1], "gamma": 1, "delay": 0}]).notes
    assert notes[0] == "These keys or columns were ignored: 'level', 'losses', 'gamma'."
    assert "'host'" in read(tmp_path, "p0,p1,arm,loss,host\n0.5,0.5,0,0,a\n").notes[0]


@pytest.mark.parametrize("name", ["round", "T", "step", "iter", "Iteration", "time_step", "trial", "round_id"])
def test_a_counter_shows_missing_rounds(tmp_path, name):
    with pytest.raises(cb.InputError, match=r"line 4: .*expected 2, got 3; a trace needs every round"):
        read(tmp_path, f"{name},p0,p1,arm,loss\n" + "".join(f"{t},0.5,0.5,0,0\n" for t in (0, 1, 3)))


@pytest.mark.parametrize("values", [[1, 0.7, 0.5], [1, 1, 1], [1, 2, 2, 3, 3, 3, 3], ["a", "b"]])
def test_a_step_that_counts_no_rounds_is_ignored(tmp_path, values):
    assert read(tmp_path, [ROUND | {"step": value} for value in values]).rounds == len(values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([ROUND | {"reward": 0.5}], "line 1: loss and reward disagree"),
        ([ROUND | {"advice": [[0, 1], [1, 0]]}], "advice: exp3 takes no advice"),
        ([ROUND | {"seed": seed} for seed in (1, 1, 2)], "line 3: seed: it changes here"),
        ([ROUND | {"step": t} for t in (3, 2, 1)], "rounds must be in order"),
        ([ROUND | {"p": 0.5}], "p: expected a list of numbers"),
        ([ROUND | {"run": run} for run in "aba"], "line 3: run: 'a' comes again"),
        ([ROUND, ROUND | {"run": 1}], "line 2: run: only some rounds have it"),
        ([ROUND | {"step": t} for t in (0, 1, 2, 0, 1, 2)], "several runs need a key run"),
        ('p,arm,loss\n"[0.5, ..., 0.5]",0,0\n', r"line 2, column 1 \('p'\): expected a number, got '...'"),
        ("p0,p1,arm,loss\n0.5,0.5,0,0\n0.5,0.5,0\n", r"line 3, column 4 \('loss'\): it is empty"),
        ("p0,p1,arm,loss\n0.5,0.5,0,0,7\n0.5,0.5,0,0,7\n", "the header has 4 cells and the rows have 5"),
        ("p0,p1,arm,arm,loss\n0.5,0.5,0,1,0\n", "'arm' repeats 'arm'"),
        ("t,p0,p1,arm,loss\n1,0.5,0.5,0,0\nMittel,0.5,0.5,0,0\n", "line 3: 'Mittel' labels a total"),
        ("0.5,0.5,0,0\n", "found no header"),
    ],
)
def test_what_could_give_a_false_verdict_is_refused(tmp_path, content, message):
    with pytest.raises(cb.InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("extra", [{"T": 30}, {"L": [3, 4]}, {"R0": 3, "R1": 4}, {"arm": [0]}])
def test_keys_that_only_look_like_ours_do_no_harm(tmp_path, extra):
    assert contents(read(tmp_path, [ROUND | {"arm": 0} | extra] * 3)) == [ROUND | {"arm": 0}] * 3


@pytest.mark.parametrize("rows", [slice(None, None, 2), slice(None, None, -1), [*range(20), *range(20)]], ids=str)
def test_a_log_whose_index_breaks_gets_no_mismatch_after_the_break(tmp_path, rows):
    header, *rounds = map(json.loads, (TRACES / "01-exp3.jsonl").read_text().splitlines())
    pd.DataFrame(rounds).iloc[rows].to_csv(tmp_path / "a.csv")
    pd.DataFrame(rounds).iloc[rows].to_parquet(tmp_path / "a.parquet", index=True)
    for report in (check_file(tmp_path / name, header) for name in ("a.csv", "a.parquet")):
        assert (report.verdict, "index breaks" in str(report)) == ("inconclusive", True)


def test_doubles_of_every_size_are_read_exactly(tmp_path):
    p = np.exp(np.random.default_rng(0).uniform(-745, 0, (3000, 2)))
    frame = pd.DataFrame(p).add_prefix("p").assign(arm=0, loss=0)
    for style in ({}, {"sep": ";", "decimal": ","}, {"float_format": "%.18e"}):
        assert np.array_equal(next(read(tmp_path, frame.to_csv(**style)).chunks()).p, p)


@pytest.mark.parametrize("reward", [0.75, -0.25])
def test_a_loss_and_a_reward_may_agree(tmp_path, reward):
    assert contents(read(tmp_path, [ROUND | {"loss": 0.25, "reward": reward}]))[0]["loss"] == 0.25


def test_each_run_is_a_trace_of_its_own(tmp_path):
    sizes = {7: 10_005, 3: 1, "last": 12_000}  # longer than a chunk
    rows = [f"{run},{t},0.5,0.5,0,{t / 2**14}\n" for run, size in sizes.items() for t in range(size)]
    trace = read(tmp_path, "run,t,p0,p1,arm,loss\n" + "".join(rows))
    trace.save(tmp_path / "saved")
    for runs in (trace.runs(), read_trace(tmp_path / "saved").runs()):
        gc.collect()
        assert [(run.label, run.offset) for run in runs] == [(7, 0), (3, 10_005), ("last", 10_006)]
        for run in runs:
            assert (run.runs(), next(run.chunks()).first) == ([run], 1)
            assert [record["loss"] * 2**14 for record in contents(run)] == list(range(sizes[run.label]))


def test_one_run_is_the_trace_itself(tmp_path):
    for label, content in [(None, [ROUND]), ("a", [ROUND | {"run": "a"}])]:
        trace = read(tmp_path, content)
        assert (trace.runs(), trace.label, trace.offset) == ([trace], label, 0)


def test_the_second_run_is_replayed_from_its_start(tmp_path):
    header, *rounds = map(json.loads, (TRACES / "01-exp3.jsonl").read_text().splitlines())
    runs = [record | {"run": run} for run, part in enumerate([rounds, rounds, rounds[1:]]) for record in part]
    assert [check_trace(run).first_mismatch for run in read(tmp_path, runs, header).runs()] == [None, None, 241]
