"""Files as people save them give the clean file's table, or a message with the row and the cause."""

import io
import zipfile
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_models import random_card_and_weights
from workbooks import workbook

import amortix
from amortix import Covariate, data, setting
from amortix.spec.wire import Token
from amortix.table_file import read_table
from amortix.table_tokens import expected_names, observations
from amortix.tables.rows import MOST_BYTES, MOST_ROWS

CLEAN = "date,level\n2024-01-30,1.5\n2024-01-31,-2\n2024-02-13,1234.25\n"
DATES = [datetime(2024, 1, 30), datetime(2024, 1, 31), datetime(2024, 2, 13)]
LEVELS = [1.5, -2, 1234.25]


def dated(*dates):
    return "date,level\n" + "".join(f'"{date}",{level}\n' for date, level in zip(dates, LEVELS, strict=True))


SAME = {
    "clean": CLEAN,
    "byte-order mark and Windows line ends": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands spaces": CLEAN.replace("1234", "1\xa0234"),
    "typographic minus": CLEAN.replace("-2\n", "\u22122\n"),
    "case and units": CLEAN.replace("date,level", " DATE , Level (mm) "),
    "title": "River levels\n" + CLEAN,
    "title with a comma": "River levels, upstream\n" + CLEAN,
    "title with a year": "River levels, 2024\n,\n" + CLEAN,
    "a year as title": "2024\n" + CLEAN,
    "export details": "Gauge,North\nExported,2024-03-01\nRows,3\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "units row": CLEAN.replace("level\n", "level\n,(mm)\n"),
    "blank rows": CLEAN.replace("\n", "\n\n , \n"),
    "footnotes": CLEAN + "Source: the gauge\n\nChecked by,nobody\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "index column": ",date,level\n" + "".join(f"{i},{line}\n" for i, line in enumerate(CLEAN.split()[1:])),
    "remarks": 'note,level,date\n"a;b;c",1.5,2024-01-30\n"two\nlines",-2,2024-01-31\n,1234.25,2024-02-13',
    "Markdown": "```\n" + "".join(f"| {line.replace(',', ' | ')} |\n|---|--:|\n" for line in CLEAN.split()) + "```",
    "day first": dated("30/01/2024", "31/01/2024", "13/02/2024"),
    "month first": dated("1/30/24", "1/31/24", "2/13/24"),
    "dots": dated("30.01.24", "31.01.24", "13.02.24"),
    "month names": dated("30-Jan-24", "January 31st, 2024", "Tue, 13 Feb 2024"),
    "packed": dated("20240130", "20240131", "20240213"),
    "serial numbers": dated("45321", "45322", "45335"),
    "midnight": dated("2024-01-30T00:00:00", "2024/01/31 0:00", "2024-02-13 12:00 AM"),
}


def column(text, name="y", **options):
    return read_table(text.encode(), **options).column(name)


@pytest.mark.parametrize("expect", [(), ("date", "level")])
@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(text, expect):
    table = read_table(text.encode(), expect=expect)
    assert (table.column("date").dates(), table.column("level").numbers()) == (DATES, LEVELS)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("y\n1,5\n2\n-0,25", [1.5, 2, -0.25]),
        ("Weights\ny\n1\n2", [1, 2]),
        ("x,y\n1,\n2,NA\n3,4\n4", [None, None, 4, None]),
        ("x,y\n1,1.234\n2,3", [1.234, 3]),
        ("x;y\n1;1,234\n2;3", [1.234, 3]),
        ("x;y\n0,5;1.234\n2;3", [1234, 3]),
        ('x,y\n0.5,"1,234"\n2,3', [1234, 3]),
        ("x\ty\n1\t1.234\n2\t2.345", [1.234, 2.345]),
        ("site,y\na,1\nb,\nc,3", [1, None, 3]),
    ],
)
def test_numbers(text, numbers):
    assert column(text).numbers() == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,y\n1,2\n\n2,about 3\n3,4", "row 6, column 'y': 'about 3' is not a number"),
        ("y\nabout 3\n4\n5", "row 2, .* not a number"),
        ("y\n4\n5\nlots", "row 4, .* not a number"),
        ("site,y\na,3\nb,lots\nc,4", "row 3, .* not a number"),
        ("x,y\n1,2\nx,y\n3,4", "row 3, .* not a number"),
        ("x,y\n1,-\n2,3", "row 2, .* not a number"),
        ("x,y\n1,2\n2,inf", "row 3, .* not a number"),
        ("x,y\n1,2\n2,1e999", "row 3, .* not a number"),
        ("x,y\n1,2\n2,10²", "row 3, .* not a number"),
        ("x,y\n1,2\n2,12%", "row 3, .* percentage"),
        ("x;y\n1;2,5\n2;01.05.2024", "row 3, .* is a date"),
        ("x;y\n1;1,5\n2;2.5\n3;3,5", "row 3, .* decimal mark of the other rows"),
        ("x;y\n1;980\n2;1.020", r"row 3, .* 1\.02 \(decimal point\) or 1020"),
        ("x\ty\n1\t980\n2\t1,020", "row 3, .* could be"),
        ("x,y\n1,2\n2,1,234\n3,4", "row 3 has 3 cells"),
        ("x y z\n1 2 3\n2   4\n3 4 5", "row 3 has too few cells"),
        ("x,y\n1,2,5\n2,3,5", "row 2 has 3 cells"),
        ("x,y,note\n1,2,\n2,1,234,\n3,4,", "row 3 has 4 cells"),
        ('x,y\n1,2\n2,"3\n4,5', "row 3 has a quote"),
        ('x,y,note\n1,2,"\n2,3,"\n3,4,', "row 2 has a quote"),
        ("x,Y,Y\n1,2,3\n", "columns 2 and 3"),
        ("x,z\n1,2", "no column 'y'; the columns are 'x', 'z'"),
        ("x,y\n", "no rows of data"),
        (" \n,,\n", "empty"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_row(text, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        column(text).numbers()


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2024", "02/02/2024"], r"row 2, .* 2024-02-01 \(dmy\) or 2024-01-02 \(mdy\)"),
        (["24-01-15", "24-01-16"], r"\(dmy\) or 2024-01-15 \(ymd\)"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], "row 4, .* order of day, month and year"),
        (["2024-02-28", "2024-02-30", "2024-03-01"], "row 3, .* not a date"),
        (["2024-02-28 10:00Z", "2024-02-29 10:00"], "row 3, .* time zone"),
        (["31 Dec 68", "1 Jan 69"], "row 3, .* century"),
    ],
)
def test_doubtful_dates_are_refused(dates, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        column("y,n\n" + "".join(f"{date},1\n" for date in dates)).dates()


def test_options_settle_what_is_doubtful():
    assert column("y,n\n01/02/2024,1", dates="mdy").dates() == [datetime(2024, 1, 2)]
    assert column("x;y\n1;1.020", decimal="comma").numbers() == [1020]
    for encoding in ("cp1252", "utf-16"):
        content = "y,who\n1,Müller".encode(encoding)
        assert read_table(content, encoding=encoding).column("who").texts() == ["Müller"]
        with pytest.raises(amortix.InvalidInput, match="is not utf-8 text"):
            read_table(content)


def test_text_columns_and_tables_without_a_header():
    table = read_table(b"Table 2\ncohort;statistic;value\nA;median;1,5\nB <i>;NA;2\n;sd;3")
    assert table.column("cohort").texts() == ["A", "B <i>", None]
    assert table.column("statistic").texts() == ["median", "NA", "sd"]
    assert [each.kind for each in table.columns] == ["text", "text", "number"]
    assert read_table(b"0,3\n1,8").column("2").numbers() == [3, 8]
    assert read_table(b"day,2023,2024\n0,1,2", expect=["day", "2024"]).column("2024").numbers() == [2]


def test_a_workbook_reads_as_its_csv():
    rows = [["River levels"], [], [None, "Date", "Level"], *([None, *pair] for pair in zip(DATES, LEVELS, strict=True))]
    content = workbook(Empty=[], Cover=[["Levels of the river"]], Data=rows, Other=[["level"], [1.234], [3]])
    table = read_table(content, "levels.XLSX")
    assert (table.column("date").dates(), table.column("level").numbers()) == (DATES, LEVELS)
    assert list(table.rows) == [4, 5, 6]
    assert "'Other'" in table.notes[0]
    assert read_table(workbook(A=[["n"], [1]], B=[["y"], [2]]), "a.xlsx", expect=["y"]).column("y").numbers() == [2]
    assert read_table(content, "levels.xlsx", sheet="other").column("level").numbers() == [1.234, 3]


@pytest.mark.parametrize(
    ("cells", "read", "message"),
    [
        ([1, "=A2*2"], "numbers", "row 3, .* formula without a result"),
        ([1, "#DIV/0!"], "numbers", "row 3, .* not a number"),
        ([1, True], "numbers", "row 3, .* not a number"),
        ([datetime(2024, 12, 1), "13/01/2024"], "dates", "row 3, .* may be swapped"),
    ],
)
def test_a_workbooks_bad_cells_are_named(cells, read, message):
    table = read_table(workbook(Data=[["y"], *([cell] for cell in cells)]), "a.xlsx")
    with pytest.raises(amortix.InvalidInput, match=message):
        getattr(table.column("y"), read)()


FAR_CELL = b'<row><c r="XFD9"/></row>'


def repacked(content, change, stated_size=None):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
            if stated_size and "sheet1" in name:
                new.getinfo(name).file_size = stated_size
    return packed.getvalue()


def test_oversized_files_are_refused():
    small = workbook(Data=[["y"], [1]])
    for content, name in [
        (b"1" * (MOST_BYTES + 1), "a.csv"),
        (b"1\n" * (MOST_ROWS + 1), "a.csv"),
        (b"1,1\n" * 1000 + b"1," * 1000, "a.csv"),
        (repacked(small, lambda xml: xml + b" " * 30_000_000), "bomb.xlsx"),
        (repacked(small, lambda xml: xml.replace(b"</sheetData>", FAR_CELL * 99 + b"</sheetData>")), "wide.xlsx"),
        (repacked(small, lambda xml: xml + b" " * 30_000_000, stated_size=100), "bomb.xlsx"),
        (repacked(small, lambda xml: xml.replace(b"</row>", b"<c/>" * 600_000 + b"</row>")), "bomb.xlsx"),
    ]:
        with pytest.raises(amortix.TooLarge):
            read_table(content, name)


def test_other_files_get_a_message():
    entities = repacked(workbook(Data=[["y"], [1]]), lambda xml: b'<!DOCTYPE a [<!ENTITY b "c">]>' + xml)
    for content, name in [(b"x,y\n1,2", "a.xlsx"), (b"x", "a.ods"), (entities, "a.xlsx")]:
        with pytest.raises(amortix.InvalidInput, match=r"save .*\.xlsx or CSV"):
            read_table(content, name)


def card_of(*variables):
    return random_card_and_weights(variables, {})[0]


CURVE = card_of(data("level", at=Covariate("t", (0, 99))), setting("dose", (1, 10)))


def read(text, card=CURVE, x=(), y=(), **options):
    return observations(card, read_table(text.encode(), expect=expected_names(card, *x, *y)), x, y, **options)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*',;\t\n\n"|. -/:012x\0\r', "t", "level", "Total", "2024-01-31", "NA"])).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        found = read(text, x=["1"], y=["2"])
    except amortix.InvalidInput:
        return
    assert len(found.tokens) == len(found.cells) > 0


def test_dates_count_from_the_earliest_in_the_covariates_unit():
    text = "n,when\n5,2024-03-01 12:00\n,2024-02-28\n7,2024-02-29\nTotal,\n"
    assert read(text).tokens == [Token("level", 2.5, 5), Token("level", 1, 7)]
    hourly = card_of(data("level", at=Covariate("t", (0, 99), unit="h")))
    assert [token.x for token in read(text, hourly).tokens] == [60, 24]
    with pytest.raises(amortix.InvalidInput, match="holds dates, but depth is in m"):
        read(text, card_of(data("level", at=Covariate("depth", (0, 99), unit="m"))))


def test_a_column_in_another_unit_is_refused():
    card = card_of(data("level", at=Covariate("hours", (0, 99)), unit="mg/L"))
    assert read("hours (h),level (µg/mL)\n1,5\n", card).table.notes == []
    with pytest.raises(amortix.InvalidInput, match="is in g/L, but level is in mg/L"):
        read("hours,level (g/L)\n1,5\n", card)


OUTBREAK = card_of(data("infected", at=Covariate("day", (0, 120)), count=True))


@pytest.mark.parametrize(
    ("text", "code", "answer", "days"),
    [
        ("Date,Tests,In bed,Deaths\n2024-01-01,9,3,0\n2024-01-03,9,8,0", "unclear_columns", {"y": ["in bed"]}, [0, 2]),
        ("week,infected\n1,3\n2,8", "unclear_unit", {"unit": "weeks"}, [7, 14]),
        ("EpiWeek,infected\n40,3\n42,8", "unclear_unit", {"unit": "weeks"}, [0, 14]),
        ("Time (h),infected\n12,3\n48,8", "unclear_unit", {"unit": "hours"}, [0.5, 2]),
        ("day (wk),infected\n1,3\n2,8", "unclear_unit", {"unit": "days"}, [1, 2]),
        *(
            (f"day,{header}\n1,3\n2,8", "other_counts", {"confirmed": ["counts"]}, [1, 2])
            for header in ("new cases", "NewInfected", "Cases", "onset", "cumulative_ill")
        ),
        ("school,day,infected\n1,1,3\n2,2,\n2,3,8", "several_data_sets", {"confirmed": ["together"]}, [1, 3]),
        ("k,day,infected\n1,1,3\n2,1,\n1,2,\n2,2,8", "several_data_sets", {"confirmed": ["together"]}, [1, 2]),
        ("k,day,infected\na,1,3\na,2,\nb,3,\nb,4,8", "several_data_sets", {"confirmed": ["together"]}, [1, 4]),
    ],
)
def test_a_doubt_is_refused_until_it_is_settled(text, code, answer, days):
    with pytest.raises(amortix.InvalidInput) as refused:
        read(text, OUTBREAK)
    assert refused.value.code == code
    assert read(text, OUTBREAK, **answer).tokens == [Token("infected", days[0], 3), Token("infected", days[1], 8)]


TOTALS = card_of(
    data("cases", at=Covariate("day", span=200, reach=(0, 28)), count=True, covers="period"),
    setting("period", labels=["1", "7"]),
)


def weekly(header, counts):
    dates = np.datetime64("2024-01-01") + 7 * np.arange(len(counts))
    return "\n".join([header, *(f"{date},{count}" for date, count in zip(dates[::-1], counts[::-1], strict=True))])


@pytest.mark.parametrize(("card", "header"), [(TOTALS, "date,cases"), (OUTBREAK, "date,infected")])
def test_a_running_total_is_doubted_whatever_its_header(card, header):
    new = [3, 10, 34, 90, 189, 263, 140, 60, 21]
    with pytest.raises(amortix.InvalidInput, match="running total") as refused:
        read(weekly(header, np.cumsum(new)), card)
    assert refused.value.code == "other_counts"
    assert len(read(weekly(header, np.cumsum(new)), card, confirmed=["counts"]).tokens) == 9
    for counts in (new, 2 ** np.arange(9)):
        assert len(read(weekly(header, counts), card).tokens) == 9


@pytest.mark.parametrize(("header", "last"), [("Week starting", 20), ("week_of", 20), ("Week ending", 14)])
def test_a_weekly_total_is_placed_on_its_last_day(header, last):
    assert read(weekly(f"{header},cases", [3, 9, 5]), TOTALS).tokens[0] == Token("cases", last, 5)
    assert read(weekly(f"{header},infected", [3, 9, 5]), OUTBREAK).tokens[0] == Token("infected", 14, 5)


def test_weeks_that_start_again_are_refused():
    with pytest.raises(amortix.InvalidInput, match=r"row 4, .* new year"):
        read("week,infected\n51,1\n52,3\n1,8", OUTBREAK, unit="weeks")


def test_what_leaves_no_doubt_is_read():
    expected = [Token("infected", day, count) for day, count in enumerate([3, 8, 26, 9])]
    for text in [
        "Day,infected\n0,3\n1,8\n2,26\n3,9",
        "day,Active cases\n0,3\n1,8\n2,26\n3,9",
        "id,school,nurse,day,infected\n1,A,Bo,0,3\n2,A,Al,1,8\n3,A,Bo,2,26\n4,A,Al,3,9",
        "Flu\nday\t0\t1\t2\t3\ninfected\t3\t8\t26\t9",
        "Ill,3,8,26,9\nDate,2024-01-01,2024-01-02,2024-01-03,2024-01-04",
    ]:
        assert read(text, OUTBREAK).tokens == expected, text
    assert observations(OUTBREAK, read_table(b"0,1,2,3\n3,8,26,9", layout="rows")).tokens == expected
    with pytest.raises(amortix.InvalidInput, match="say which column"):
        read("0,1,2,3\n3,8,26,9", OUTBREAK)


def test_no_label_is_lost_as_a_header_or_a_footnote():
    card = card_of(data("colour", labels=["red", "blue"]))
    assert len(read("colour,weight\nred,1\nred,2\n\nblue,\nred,", card).tokens) == 4
    with pytest.raises(amortix.InvalidInput, match="row of column names"):
        read("red\nblue\nred", card)


def test_a_remark_is_no_total():
    assert len(read("t,level,remark\n1,2,mean\n2,3,fine\n3,4,total recovery").tokens) == 3


def test_columns_are_matched_by_name_and_never_by_a_guess():
    expected = [Token("level", 1, 5)]
    assert read("LEVEL,other,T\n5,0,1").tokens == read("a,level\n1,5").tokens == read("1,5").tokens == expected
    assert read("a,b\n5,1", x=["B"], y=["level=1"]).tokens == expected
    with pytest.raises(amortix.InvalidInput, match="say which column"):
        read("a,b\n1,5")
    with pytest.raises(amortix.InvalidInput, match="used twice"):
        read("a,b\n1,5", x=["a"], y=["a"])


def test_several_outputs_labels_and_settings():
    card = random_card_and_weights()[0]
    found = read("depth,time,Colour,n,Dose\n-1,2,RED,,10\n0,3,NA,4,10", card, y=["colour", "cases=n"])
    assert found.tokens == [Token("cases", [3, 0], 4), Token("colour", [2, -1], "red"), Token("dose", value=10)]
    located = found.locate(amortix.InvalidInput("depth is 0; use another", "context[0].x"))
    assert str(located) == "table.csv: row 3, column 'depth': depth is 0; use another"
    with pytest.raises(amortix.InvalidInput, match=r"row 2, .* no label of colour"):
        read("depth,time,colour\n1,2,pink", card)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,level\n1,2\n,3", "row 3, column 't': the empty cell"),
        ("t,level,dose\n1,2,3\n2,3,4", "row 3, column 'dose': '4' differs from row 2"),
        ("id,t,level\na,1,2\nb,3,4\nMean,2,3", "row 4, .* summary of other rows"),
    ],
)
def test_rows_that_are_no_observations_are_refused(text, message):
    with pytest.raises(amortix.InvalidInput, match=message):
        read(text)
