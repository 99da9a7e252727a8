import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cvxbandits as cb
from cvxbandits.formats.loss_tables import read_columns

VALUES = [[0.5, 0.25], [0.0, 1.0], [0.75, 0.125]]
SAVED = {
    "clean": "a,b\n0.5,0.25\n0,1\n0.75,0.125\n",
    "no header": "0.5,0.25\n0,1\n0.75,0.125",
    "semicolons and decimal commas": "a;b\r\n0,5;0,25\r\n0;1\r\n0,75;0,125\r\n",
    "quoted decimal commas": 'a,b\n"0,5","0,25"\n0,1\n"0,75","0,125"\n',
    "byte-order mark and tabs": "\ufeffa\tb\n0.5\t0.25\n0\t1\n0.75\t0.125\n",
    "title and blank lines": "Losses of 2024,\n\na,b\n0.5,0.25\n\n0,1\n,\n0.75,0.125\n\n",
    "dates": "when,a,b\n2024-01-01,0.5,0.25\n2024-01-02,0,1\n2024-01-03,0.75,0.125\n",
    "dotted dates, no header": "01.02.2024;0,5;0,25\n02.02.2024;0;1\n03.02.2024;0,75;0,125\n",
    "dates as numbers": "Date,a,b\n20240105,0.5,0.25\n20240108,0,1\n20240109,0.75,0.125\n",
    "pandas index": ",0,1\n0,0.5,0.25\n1,0,1\n2,0.75,0.125\n",
    "R's write.table": '"a" "b"\n"1" 0.5 0.25\n"2" 0 1\n"3" 0.75 0.125\n',
    "R's write.table with names": "a\tb\nMon\t0.5\t0.25\nTue\t0\t1\nWed\t0.75\t0.125\n",
    "spaces and decimal commas": "a b\n0,5 0,25\n0 1\n0,75 0,125\n",
    "separators in remarks": 'a,b,c\n0.5,0.25,x; y|z\n0,1,"two\nlines"\n0.75,0.125,a" disk; b c d e f g\n',
    "serial dates": "date,a,b\n45304,0.5,0.25\n45305,0,1\n45308,0.75,0.125\n",
    "R row names": '"","a","b"\n"1",0.5,0.25\n"2",0,1\n"3",0.75,0.125\n',
    "arms named by numbers": "round,1,2\n1,0.5,0.25\n2,0,1\n3,0.75,0.125\n",
    "remarks": "a,b,remarks\n0.5,0.25,checked\n0,1,\n0.75,0.125,see below\n",
    "Markdown": "| a | b |\n|---|---|\n| 0.5 | 0.25 |\n| 0 | 1 |\n| 0.75 | 0.125 |\n",
    "titles with numbers": "Losses of 2024\nRuns: 3\n\na b\n0.5 0.25\n0 1\n0.75 0.125\n",
    "savetxt": "# a b\n5.0e-01 2.5e-01\n0.0e+00 1.0e+00\n7.5e-01 1.25e-01\n",
    "padded title, no header": "Losses,\n,\n0.5,0.25\n0,1\n0.75,0.125\n",
    "pandas index of words": ",0,1\nRome,0.5,0.25\nOslo,0,1\nBern,0.75,0.125\n",
    "pandas index of two levels": ",,a,b\nu,0,0.5,0.25\nu,1,0,1\nu,2,0.75,0.125\n",
    "saved twice by pandas": ",Unnamed: 0,a,b\n0,0,0.5,0.25\n1,1,0,1\n2,2,0.75,0.125\n",
    "Markdown with an index": "|  | a | b |\n|--:|--:|--:|\n| 0 | 0.5 | 0.25 |\n| 1 | 0 | 1 |\n| 2 | 0.75 | 0.125 |\n",
    "labels with a hash": ',a,b\n"#1",0.5,0.25\n"#2",0,1\n"#3",0.75,0.125\n',
    "a counter in full width": "round,a,b\n１,0.5,0.25\n2,0,1\n3,0.75,0.125\n",
    "a date as the title": "2024-01-05\na,b\n0.5,0.25\n0,1\n0.75,0.125\n",
    "months": "when,a,b\nDec 2023,0.5,0.25\nJan 2024,0,1\nMay 2024,0.75,0.125\n",
    "words": "city,a,b\nRome,0.5,0.25\nOslo,0,1\nBern,0.75,0.125\n",
    "numbered rows": "#,a,b\n1,0.5,0.25\n2,0,1\n3,0.75,0.125\n",
    "US dates": "Day,a,b\n12/31/99,0.5,0.25\n1/2/00,0,1\n1/13/00,0.75,0.125\n",
    "months by name": "when,a,b\n31 May 2024,0.5,0.25\n1 Jun 2024,0,1\n2 Jun 2024,0.75,0.125\n",
    "times with zones": "at,a,b\n2024-10-27T02:30+02:00,0.5,0.25\n2024-10-27T02:00+01:00,0,1\n2024-10-28,0.75,0.125\n",
    "a title as wide as the table": "Losses, daily\n\na,b\n0.5,0.25\n0,1\n0.75,0.125\n",
    "padded details": "Exported;2024-01-05;\nDatum;a;b\n01.02.2024;0,5;0,25\n02.02.2024;0;1\n03.02.2024;0,75;0,125\n",
    "comments": "#seed\na,b\n0.5,0.25\n#odd\n# so, it seems\n0,1\n# 0.1,0.2\n0.75,0.125\n# end\n",
    "percent and full width": "```csv\na,b\n50%,０．２５\n0,1\n75%,12.5%\n```\n",
}


def saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    return tmp_path / "t.csv"


@pytest.mark.parametrize("form", SAVED)
def test_tables_as_people_save_them(tmp_path, form):
    assert read_columns(saved(tmp_path, SAVED[form])).values.tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n0.5,0.25\n\n0.1,\n", r"line 4 \(row 2\), column 2 \('b'\): the value is missing"),
        ("a,b\n0.5,NA\n0.1,NA\n", r"row 1\), column 2 \('b'\): the value is missing"),
        ("a,b\n0.5,0.25\n0.1,1.5\n", r"line 3 \(row 2\), column 2 \('b'\): expected a loss from 0 to 1, got 1.5"),
        ("#DIV/0!,0.25\n0.1,0.5\n0.2,0.5\n", "line 1, column 1: expected a number, got '#DIV/0!'"),
        ("a,b\n$0.5,0.25\n$0.1,0.5\n", r"line 2, column 1 \('a'\): expected a number"),
        ("day,a,b\nMon,0.5,0.25\nTotal,0.5,0.25\n", "line 3: 'Total' labels a total"),
        ('a,b\n"1,234",5\n"2,500",7\n', "thousands or decimals"),
        ("a;b\n0,5;0.25\n", "one decimal mark"),
        ("a,b\nNA,NA\n0.5,0.25\n", r"line 2 \(row 1\), column 1 \('a'\): the value is missing"),
        ("day,a,b\n2024-01-01,,\n2024-01-02,0,1\n", r"line 2 \(row 1\), column 2 \('a'\): the value is missing"),
        ("a,b\n0.5,0.25,0.1\n0.1,0.2,0.3\n", "line 1: the header has 2 cells and the rows have 3"),
        ("a,b\n1,0.25,fine\n2,0.2,fine\n", "line 1: the header has 2 cells and the rows have 3"),
        ("a,b\n0,5,0,25\n0,1,0,2\n", "with decimal commas, separate by semicolons"),
        pytest.param("a,b\n" + "0,1\n" * 10_001 + "0,1,1\n", "line 10003: expected 2 cells, got 3", id="long"),
        pytest.param("a;b\n" + "0,5;1\n" * 300 + "1.000;1\n", "line 302.*thousands or decimals", id="late point"),
        ("a,b\n0.5,0.25\n0,1,1,1,1\n0,1\n0,1\n", "line 3: expected 2 cells, got 5"),
        ('a,b\n0.5,"0.25\n0,1\n', "line 2: a quote is not closed"),
        ("oops,0.25\n0.1,0.5\n0.2,0.5\n", "line 1: .* may be a round or the header"),
        ("week,a,b\n3,0.5,0.25\n7,0,1\n8,1,1\n", "may label the rows or be an arm"),
        ("tag,a,b\nx,0.5,0.25\n#y,0,1\n", "line 3: '#y' may be a cell or start a comment"),
        ("day,a\n2024-01-01,0.5\n#2024-01-02,1\n", "line 3: '#2024-01-02' may be a cell or start a comment"),
        ("a;b\n0,5;1\n#NV;#NV\n", "line 3: '#NV' may be a cell or start a comment"),
        pytest.param("a,b\n" + "0,1\n" * 300 + "####,1\n", "line 302: '####' may be a cell", id="late hash"),
        ("day,a,b\n2024-01-01,#DIV/0!,#DIV/0!\n2024-01-02,0,1\n", "line 2, column 2.*got '#DIV/0!'"),
        ('a,b\n"1,200.5","1,300.5"\n900.5,800.5\n', "line 2, column 1.*'1,200.5' may set off thousands"),
        ("start,0.5,0.25\nw1,0,1\nw2,1,0\n", "line 1: .* may be a round or the header"),
        ("a,b\n(s),kWh\n0.5,0.25\n", r"line 2, column 1 .*'\(s\)'.*delete a row that is no round"),
        ("day,a,b\n,-,-\n2024-01-01,0.5,0.25\n", "line 2, column 1 .*no label like the others"),
        ("Losses,daily\na,b\n0.5,0.25\n", "line 2, column 1 .*such as a title"),
        pytest.param("a,b\n" + "1" * 100_000 + "x,1\n", "line 2, column 1", id="long cell"),
        ("a,b\nfailed,failed\n0.5,0.25\n", "line 2, column 1 .*got 'failed'"),
        ("a,b\nTRUE,0.25\nFALSE,0.5\n", "line 2, column 1 .*got 'TRUE'"),
        ("0.5,\n0.1,0.2\n0.3,0.4\n", r"line 1 \(row 1\), column 2: the value is missing"),
        ("a\n0,5\n0,25\n", "with decimal commas, separate by semicolons"),
        ("a,b\n", "found none"),
        ("", "found none"),
    ],
)
def test_errors_name_the_place_and_the_cause(tmp_path, text, message):
    with pytest.raises(cb.InputError, match=message):
        cb.simulate(cb.Hedge(2, eta=1.0, engine="fast"), saved(tmp_path, text))


ROWS = "0.5,0.25\n0,1\n0.75,0.125\n"
DAYS = ["2024-01-12", "2024-01-13", "2024-02-01"]


def labelled(name, labels, rows=ROWS):
    return f"{name},a,b\n" + "".join(f"{label},{row}\n" for label, row in zip(labels, rows.split(), strict=True))


@pytest.mark.parametrize(
    ("text", "message", "option"),
    [
        ("0,1\n" + ROWS, "line 1: .*header = true", {"header": True}),
        ("1,2\n" + ROWS, "line 1: .*header = true", {"header": True}),
        ("Rome,0.5,0.25\nOslo,0,1\nBern,0.75,0.125\n", "line 1: .*header = false", {"header": False}),
        ("1,0.5,0.25\n2,0,1\n3,0.75,0.125\n", "column 1: .*ignore", {"ignore": 0}),
        (labelled("Runde", [1, 2, 3]), "column 1 .*ignore", {"ignore": "Runde"}),
        (labelled("time", [0.1, 0.2, 0.3]), "column 1 .*columns", {"columns": ["a", "b"]}),
        (labelled("c", ["tensor(0.1)"] * 3), r"line 2, column 1 .*'tensor\(0.1\)'.*ignore", {"ignore": "c"}),
        (labelled("c", ["", "", "0.3 s"]), "line 4, column 1 .*'0.3 s'.*ignore", {"columns": [1, 2]}),
        (labelled("when", DAYS[::-1]), "line 3, column 1 .*oldest first.*ignore", {"ignore": "when"}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(tmp_path, text, message, option):
    with pytest.raises(cb.InputError, match=message):
        cb.LossTable(saved(tmp_path, text))
    assert cb.LossTable(saved(tmp_path, text), **option).losses.tolist() == VALUES


@pytest.mark.parametrize("word", ["Avg", "Summe", "Moyenne", "合計", ""])
@pytest.mark.parametrize(("name", "labels"), [("date", DAYS), ("", DAYS), ("", [0, 1, 2]), ("round", [1, 2, 3])])
def test_a_row_of_totals_is_never_played(tmp_path, word, name, labels):
    path = saved(tmp_path, labelled(name, [*labels, word], ROWS + "0.4,0.5"))
    for source in (path, pd.read_csv(path), pd.read_csv(path, index_col=0)):
        for columns in (None, ["a", "b"]):
            with pytest.raises(cb.InputError, match=r"line 5|row 4"):
                cb.LossTable(source, columns, missing="asleep")


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d %Y", "%Y%m%d", "%Y/%m/%d %H:%M"]
)
@pytest.mark.parametrize("days", [DAYS, ["2023-12-01", "2024-01-01", "2024-01-02"]])
def test_newest_first_is_never_played_backwards(tmp_path, form, days):
    dates = pd.to_datetime(days).strftime(form)
    assert read_columns(saved(tmp_path, labelled("Date", dates))).values.tolist() == VALUES
    path = saved(tmp_path, labelled("Date", dates[::-1]))
    for read in (cb.LossTable, lambda path: cb.Forecasts(path, "a", columns="b")):
        with pytest.raises(cb.InputError, match=r"line 3, column 1 .*oldest first"):
            read(path)


@pytest.mark.parametrize("index", [pd.to_datetime(DAYS), pd.period_range("2024", periods=3, freq="Q"), pd.Index(DAYS)])
def test_the_index_of_a_frame_gives_the_order(tmp_path, index):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(VALUES, index, ["a", "b"])
    assert read_columns(frame).values.tolist() == VALUES
    frame[::-1].to_parquet(tmp_path / "t.parquet")
    for source in (frame[::-1], tmp_path / "t.parquet"):
        with pytest.raises(cb.InputError, match=r"row 2, the index: .*oldest first"):
            read_columns(source)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("when", ["week 9", "week 10", "week 11"]),
        ("quarter", ["2023Q4", "2024Q1", "2024Q2"]),
        ("Week", ["2023-W52", "2024-W01", "2024-W02"]),
        ("time", ["9:30", "10:00", "10:30"]),
        ("time", [1_600_000_000, 1_600_000_060, 1_600_000_180]),
        ("year", [2023.5, 2023.75, 2024]),
        ("episode", [1, 2, 3]),
        ("date", ["1/11/2024", "1/12/2024", "2/1/2024"]),
        ("month", ["Nov-23", "Dec-23", "Jan-24"]),
    ],
)
def test_labels_with_digits_are_no_arms_and_give_the_order(tmp_path, name, labels):
    path = saved(tmp_path, labelled(name, labels))
    for source in (path, pd.read_csv(path)):
        assert cb.LossTable(source).losses.tolist() == VALUES
    for wrong in (labels[::-1], [*labels[:2], "Moyenne"]):
        with pytest.raises(cb.InputError, match="ignore"):
            cb.LossTable(saved(tmp_path, labelled(name, wrong)))
    with pytest.raises(cb.InputError, match="oldest first"):
        cb.LossTable(saved(tmp_path, labelled(name, labels[::-1])), columns=["a", "b"])


def test_other_labels_need_no_order():
    frame = pd.DataFrame(VALUES)
    frame.insert(0, "id", ["u17", "u3", "u99"])
    assert cb.LossTable(frame.assign(date=DAYS, time=["23:00", "0:00", "1:00"])).losses.tolist() == VALUES


@pytest.mark.parametrize("cell", ["tensor(1)", "$1", "0.1 s", "12 ms", "1 234", "no", "#DIV/0!"])
def test_a_labels_name_does_not_hide_amounts(tmp_path, cell):
    with pytest.raises(cb.InputError, match="expected a number"):
        cb.LossTable(saved(tmp_path, labelled("index", [cell] * 3)))


def test_dates_as_numbers_out_of_order_are_no_arm(tmp_path):
    with pytest.raises(cb.InputError, match=r"line 3, column 1 .*oldest first"):
        cb.LossTable(saved(tmp_path, labelled("date", [20240103, 20240101, 20240102])))


def test_elapsed_times_label_the_rows():
    elapsed = pd.to_timedelta([0, 5, 60], unit="s")
    assert cb.LossTable(pd.DataFrame(VALUES).assign(elapsed=elapsed)).losses.tolist() == VALUES
    with pytest.raises(cb.InputError, match=r"row 2, the index: .*oldest first"):
        cb.LossTable(pd.DataFrame(VALUES, elapsed[::-1]))


def test_the_decimal_mark_can_be_declared_for_a_frame():
    assert cb.LossTable({"a": ["1.002", "0,5"]}, decimal=",").losses.tolist() == [[1002], [0.5]]


def test_an_array_has_no_labels():
    assert cb.LossTable(np.array([[0, 1], [1, 0], [2, 2]])).labels == ["arm 0", "arm 1"]
    masked = np.ma.array([[True, False]], mask=[[0, 1]])
    assert cb.LossTable(masked, missing="asleep").extras["awake"].values.tolist() == [[1, 0]]
    with pytest.raises(cb.InputError, match="row 1, column 1: the value is missing"):
        cb.LossTable(np.array([[np.nan, 1], [np.nan, 0]]))


def test_a_short_first_round_is_no_title(tmp_path):
    path = saved(tmp_path, "Rome,0.5,\nOslo,0,1\n")
    assert cb.LossTable(path, header=False, missing="asleep").extras["awake"].values.tolist() == [[1, 0], [1, 1]]


def test_a_frame_without_names_is_an_array():
    assert cb.LossTable(pd.DataFrame([[0, 1], [1, 0], [2, 2]])).losses.tolist() == [[0, 1], [1, 0], [2, 2]]


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
@pytest.mark.parametrize("rows", [1, 300])
def test_a_mark_that_may_set_off_thousands_is_never_guessed(tmp_path, separator, mark, other, rows):
    path = saved(tmp_path, ("a;b\n" + "998;5\n" * rows + f"1{mark}002;7\n").replace(";", separator))
    with pytest.raises(cb.InputError, match=f"line {rows + 2}, column 1 .*thousands or decimals; give decimal"):
        cb.LossTable(path)
    assert cb.LossTable(path, decimal=other).losses[-1].tolist() == [1002, 7]
    assert cb.LossTable(path, decimal=mark).losses[-1].tolist() == [1.002, 7]


def test_another_number_shows_the_decimal_mark(tmp_path):
    assert read_columns(saved(tmp_path, "a;b\n1,002;0,998\n")).values.tolist() == [[1.002, 0.998]]
    assert read_columns(saved(tmp_path, "a;b\n" + "1;0\n" * 300 + "0,5;1\n")).values[-1].tolist() == [0.5, 1]
    assert read_columns(saved(tmp_path, "a;b\n1.234.567,5;1\n"), decimal=",").values.tolist() == [[1234567.5, 1]]
    with pytest.raises(cb.InputError, match="use one decimal mark"):
        read_columns(saved(tmp_path, "a;b\n0.25;1\n"), decimal=",")


@pytest.mark.parametrize("start", [100, 1.3, 1, 0.01])
def test_prices_are_not_taken_for_price_relatives(start):
    relatives = np.random.default_rng(0).lognormal(0, 0.01, (200, 3))
    prices = start * relatives.cumprod(axis=0)
    assert cb.Portfolio(relatives).losses == pytest.approx(-np.log(relatives))
    with pytest.raises(cb.InputError, match=r"column \d: .*give prices = true, or prices = false"):
        cb.Portfolio(prices)
    assert cb.Portfolio(prices, prices=True).losses == pytest.approx(-np.log(relatives[1:]))
    assert cb.Portfolio(prices, prices=False).losses == pytest.approx(-np.log(prices))


def test_extras_go_by_the_names_of_the_arms():
    table = cb.LossTable({"north": [0.5], "south": [0.25]})
    for awake in (
        pd.DataFrame({"South": [0], " NORTH": [1]}),
        pd.Series({"South": 0, "North": 1}),
        pd.DataFrame([[1, 0]]),
    ):
        assert table.with_extras(awake=awake).extras["awake"].values.tolist() == [[1, 0]]
    advice = pd.DataFrame([[0, 1, 0.75, 0.25]], columns=["south", "north", "North", "South"])
    assert table.with_extras(advice=advice).extras["advice"].values.tolist() == [[[1, 0], [0.75, 0.25]]]
    other = pd.DataFrame({"Süd": [0], "Nord": [1]})
    with pytest.raises(cb.InputError, match=r"awake: the columns .* do not name the arms .*columns = "):
        table.with_extras(awake=other)
    listed = table.with_extras(awake={"file": other, "columns": ["Nord", "Süd"]})
    assert listed.extras["awake"].values.tolist() == [[1, 0]]


def test_numbered_columns_of_an_extra_are_the_arms_of_those_numbers():
    table = cb.LossTable([[0.5, 0.25]]).with_extras(awake=pd.DataFrame({1: [1], 0: [0]}))
    assert table.extras["awake"].values.tolist() == [[0, 1]]


def test_a_printed_result_names_its_arms():
    table = {"hour": [1, 0, 1], "<b>": [0.5, 0.25, 0]}
    result = cb.simulate(cb.Hedge(2, eta=1.0, engine="fast"), table)
    assert "Arms: hour, <b>." in str(result)
    assert "Arms: hour, &lt;b&gt;." in result._repr_html_()


@pytest.mark.parametrize(
    ("name", "message"), [("t.xlsx", "spreadsheet.*CSV"), ("t.NPY", "numpy.load"), ("t.csv", "UTF-8")]
)
def test_a_file_that_is_no_text_is_told_what_it_is(tmp_path, name, message):
    (tmp_path / name).write_bytes(b"\x93\xff\n")
    for read in (cb.LossTable, cb.check_file):
        with pytest.raises(cb.InputError, match=message):
            read(tmp_path / name)


def test_a_ticker_is_not_an_index(tmp_path):
    assert read_columns(saved(tmp_path, "T,F\n1.01,0.99\n1.02,1\n1.03,1\n")).names == ["T", "F"]


@pytest.mark.parametrize("name", ["index", "NO", "day", "week", "month"])
@pytest.mark.parametrize("values", [[1.01, 1.02, 1.03], [1, 0, 1], [101, 99, 104]])
def test_no_column_is_dropped_for_its_name(tmp_path, name, values):
    frame = pd.DataFrame({name: values, "gold": [1.0, 0.5, 1.5]})
    for source in (frame, saved(tmp_path, frame.to_csv(index=False))):
        assert read_columns(source).names == [name, "gold"]


def test_row_names_do_not_shift_the_target(tmp_path):
    forecasts = cb.Forecasts(saved(tmp_path, '"a" "y" "b"\n"1" 1 2 4\n"2" 3 3 5\n'), "y")
    assert (forecasts.labels, forecasts.losses.tolist()) == (["a", "b"], [[1, 4], [0, 4]])


@pytest.mark.parametrize("text", ["0,1\n1,0\n", "0,1,2\n0.5,0.25,0.1\n"])
def test_a_first_row_like_the_header_of_pandas_needs_the_option(tmp_path, text):
    path = saved(tmp_path, text)
    with pytest.raises(cb.InputError, match=r"line 1: .* may be a round or the header"):
        read_columns(path)
    assert [len(read_columns(path, header=header).values) for header in (False, True)] == [2, 1]


@pytest.mark.parametrize("name", ["t.parquet", "t.parquet.gzip"])
def test_parquet_is_read_as_the_frame_that_it_holds(tmp_path, name):
    pytest.importorskip("pyarrow")
    pd.DataFrame(VALUES, columns=["a", "b"], index=[7, 3, 5]).to_parquet(tmp_path / name)
    assert read_columns(tmp_path / name).values.tolist() == VALUES


def test_columns_can_be_picked_and_a_header_declared(tmp_path):
    path = saved(tmp_path, "10,20,30\n0.1,0.2,0.3\n")
    assert read_columns(path, ["30", 0], header=True).values.tolist() == [[0.3, 0.1]]
    assert read_columns(path, ignore=1).values.tolist() == [[10, 30], [0.1, 0.3]]
    assert len(read_columns(saved(tmp_path, "0,1,2\n1,1,1\n"), header=False).values) == 2
    with pytest.raises(cb.InputError, match="did you mean 'north'"):
        read_columns({"north": [0.1]}, "nort")


def test_frames_and_arrays():
    frame = pd.DataFrame(VALUES, columns=["a", "b"]).assign(when=pd.date_range("2024-01-01", periods=3))
    assert read_columns(frame.reset_index()).values.tolist() == VALUES
    assert read_columns(frame[["a", "b"]] > 0.4).values.tolist() == [[1, 0], [0, 1], [1, 0]]
    with pytest.raises(cb.InputError, match=r"row 2, column 1 \('a'\): the value is missing"):
        read_columns(frame.assign(a=pd.array([0.5, None, 1], dtype="Float64")))
    with pytest.raises(cb.InputError, match=r"row 3, column 2 \('b'\): expected a number, got 'x'"):
        read_columns(frame.assign(b=[0, 1, "x"]))
    with pytest.raises(cb.InputError, match="row 1, column 2: the value is missing"):
        read_columns(np.ma.masked_equal(VALUES, 0.25))


@given(
    arrays(float, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(-1, 1)),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), (";", ".")]),
    st.booleans(),
)
def test_what_pandas_writes_is_read_back(tmp_path, values, style, index):
    frame = pd.DataFrame(values).add_prefix("arm")
    frame.to_csv(tmp_path / "t.csv", sep=style[0], decimal=style[1], index=index)
    assert np.array_equal(read_columns(tmp_path / "t.csv").values, values)
