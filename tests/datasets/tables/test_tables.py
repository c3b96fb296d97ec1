import datetime
import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from flkit.datasets.tables.io import cells
from flkit.datasets.tables.reader import read_table
from flkit.shared.errors import InputError
from flkit.shared.storage.spreadsheets import write_table

CLEAN = """id,age,income,city,seen,smoker
007,31,1200.5,Köln,2024-01-31,true
7,45,-980.25,New York,2024-02-01,false
NA,,15300.75,,2023-12-05,true
"""
EXPECTED = pd.DataFrame(
    {
        "id": pd.Categorical(["007", "7", "NA"]),
        "age": [31, 45, np.nan],
        "income": [1200.5, -980.25, 15300.75],
        "city": pd.Categorical(["Köln", "New York", None]),
        "seen": pd.to_datetime(["2024-01-31", "2024-02-01", "2023-12-05"]).as_unit("us"),
        "smoker": pd.array([True, False, True]),
    }
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(content, **options):
    Path("t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table("t.csv", **options)


def with_dates(*dates):
    return CLEAN.replace("2024-01-31", dates[0]).replace("2024-02-01", dates[1]).replace("2023-12-05", dates[2])


SAVED = {
    "clean": CLEAN,
    "mark and Windows line ends": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows encoding and old line ends": CLEAN.replace("\n", "\r").encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("15300", "15.300"),
    "money": CLEAN.replace("1200.5", '"$1,200.50"').replace("-980.25", "($980.25)"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Patients; all wards, 2024\n\n" + GERMAN,
    "padded title": "Patients,,,,,\nExported,today,,,,\n,,,,,\n" + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "empty rows and columns": CLEAN.replace("\n", ",,\n  \n") + ",,,,,,,\n-,-,---\n",
    "words for missing": CLEAN.replace("NA,,", "NA,n/a,").replace(",,2023", ",?,2023"),
    "capitals": CLEAN.replace("true", "TRUE").replace("false", "False"),
    "day first": with_dates("31/01/2024", "01/02/2024", "05/12/2023"),
    "month first": with_dates("1/31/2024 12:00 AM", "2/1/2024", "12/5/2023 0:00"),
    "points": with_dates("31.01.2024", "1.2.2024", "05.12.2023"),
    "month names": with_dates("31 Jan 2024", '"February 1, 2024"', "05-DEC-2023"),
    "short years": with_dates("1/31/24", "2/1/24 0:00", "12/5/23"),
    "Excel's and SAS's": with_dates("31-Jan-24", "01FEB2024:00:00:00", "05DEC2023"),
    "a unit": CLEAN.replace(",31,", ",31 years,").replace(",45,", ",45years,"),
    "a failed formula": CLEAN.replace("NA,,", "NA,#DIV/0!,"),
    "zones": with_dates("2024-01-31T00:00:00Z", "2024-02-01T01:00:00+01:00", "2023/12/05"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(how):
    assert_frame_equal(read(SAVED[how], text=["ID", "absent"]).frame, EXPECTED)


def test_workbooks_parquet_and_frames_read_like_text():
    plain = EXPECTED.astype({"id": str, "city": object, "smoker": object})
    before = plain.copy()
    plain.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    Path("t.xlsx").rename("t.XLSX")
    plain.set_index("id").to_parquet("t.parquet")
    for source in ("t.XLSX", "t.parquet", plain, plain.astype(str), plain.set_index("id")):
        frame = read_table(source, text=["id"]).frame
        assert_frame_equal(frame, EXPECTED)
        frame.loc[0, "age"] = 0
    assert_frame_equal(plain, before)


def test_parquet_s_days_are_dates_or_their_text():
    pd.DataFrame({"day": [datetime.date(2024, 1, 31), None], "n": [1, 2]}).to_parquet("t.parquet")
    assert read_table("t.parquet").frame["day"].tolist() == [pd.Timestamp("2024-01-31"), pd.NaT]
    assert read_table("t.parquet", text=["day"]).frame["day"].dropna().tolist() == ["2024-01-31"]


def test_numeric_ids_become_the_text_that_a_file_would_hold():
    frame = pd.DataFrame({"a": [7.0, np.nan], "b": [2**60 + 1, 3]})
    assert read_table(frame, text=["a"]).frame["a"].tolist()[0] == "7"
    frame.astype({"b": "Int64"}).to_parquet("t.parquet")
    assert read_table("t.parquet", text=["b"]).frame["b"].tolist() == [str(2**60 + 1), "3"]


def test_the_encoding_is_not_judged_by_the_top_of_the_file():
    table = read(("a,b\n" + "1,x\n" * 50_000 + "2,Zoë €\n").encode("cp1252"))
    assert table.frame["b"].iloc[-1] == "Zoë €"


def test_a_column_that_reads_two_ways_follows_the_others():
    assert read("a;b\n1.234;2,5\n12.000;3\n").frame["a"].tolist() == [1234, 12000]
    assert read("a;b\n1.234;2.5\n12.000;3\n").frame["a"].tolist() == [1.234, 12]
    assert read("a,b\n1.234,2\n12.000,3\n").frame["a"].tolist() == [1.234, 12]
    assert read("a,b\n01/02/2024,01/31/2024\n").frame["a"][0] == pd.Timestamp("2024-01-02")


def test_columns_are_found_in_any_case_or_numbered():
    table = read(" Patient ID ,BMI\n1,2\n")
    assert table.column("patient_id", "--id") == "Patient ID"
    with pytest.raises(InputError, match=r'no column "patient" for --id.*Did you mean "Patient ID"'):
        table.column("patient", "--id")
    assert read("39, a, 1\n50, ?, 2\n\n", header=False).frame.isna().sum().to_dict() == {"1": 0, "2": 1, "3": 0}
    assert list(read("1,,2,\n", header=False).frame) == ["1", "2", "3"]
    assert list(read(",x\n0,5\n1,6\n").frame) == ["unnamed", "x"]
    assert list(read("name,2019,2020\nx,1,2\n").frame) == ["name", "2019", "2020"]


def test_a_mixed_column_can_be_named_as_text_or_left_unused():
    content = "a,b\n0,1\n1,2\n3+,3\n"
    assert read(content, text=["a"]).frame["a"].tolist() == ["0", "1", "3+"]
    assert read(content, only=["B"]).frame["b"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,x\n\n2,x\nabout 3,y\n", 'Line 5 of t.csv has "about 3" in column "a", which otherwise holds numbers'),
        ("a,b\n" + "<0.1,x\n" * 50 + "".join(f"{n},x\n" for n in range(12)), '"<0.1" in column "a"'),
        ("a,b\n1.5,x\ninf,y\n", '"inf"'),
        ("a,b\n1,x\n10²,y\n", '"10²"'),
        ("a,b\n$1,x\n$2,x\n€3,y\n", '"€3"'),
        ("a;b\n1,5;x\n2,5;x\n3.5;y\n", '"3.5"'),
        ("a,b\ntrue,x\nfalse,x\nmaybe,x\n", '"maybe"'),
        ("a;b\n1.234;x\n12.000;y\n", "a decimal point or with a decimal comma"),
        ('a,b\n"1,234",x\n', "a decimal point or with a decimal comma"),
        ("a,b\n01/02/2024,x\n", "the day first or with the month first"),
        ("a,b\n31/01/2024,x\n01/31/2024,x\n", "not a date like the others"),
        ("a,b\n31/01/50,x\n", "lacks its century"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "Line 3 .* has 3 cells where the table has 2"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Line 4 .* has 2 cells"),
        ('a,b\n1,"x\n2,y\n', "quotation mark"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "row of totals"),
        ("a,b\nx,1\ny,2\nTotal (n=2),3\n", "Line 4 .* row of totals"),
        ("a,b\n1,1\n2,2\nTotal,3\n", "Line 4 .* row of totals"),
        ("a,b\nx,1\nx,2\nx Total,3\ny,4\ny,1\ny Total,5\nz,9\n", "Line 4 .* row of totals"),
        ("a,b\nx,1\ny,2\nAverage,1.5\n", "row of totals or means"),
        ("a,b\n" + "x,1\n" * 20 + "Median,7\n", "row of totals or means"),
        ("a,b\nMean,7\n" + "".join(f"p{n},1\n" for n in range(20)), "Line 2 .* row of totals or means"),
        ("a,b\n95,x\n97,x\n98%,x\n", '"95" in column "a", which also has "98%"'),
        ("a,b\n" + "<5,x\n" * 30 + "7,x\n", '"<5" in column "a"'),
        ("a,b\n" + "negative,x\n" * 30 + "7,x\n9,x\n", '"negative" in column "a"'),
        ("a,b\n12 mg,x\n15 mg,x\n1 g,x\n", '"1 g"'),
        pytest.param("a,b\n1,y\n2,y\n3," + "x" * 131_073, "cell of over 131,072 characters", id="long cell"),
        ("a,A \n1,2\n", '"A" twice'),
        ("a,,c\n1,2,3\n", "Column 2 of t.csv has no name"),
        ("39,a,7,12\n50,b,8,9\n", "--no-header"),
        ("a,b\n", "no rows"),
        ("\n", "is empty"),
        ("a,b\n1,2\n".encode("utf-16le"), "not a text file"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_words_that_only_resemble_numbers_or_summaries_stay_categories():
    content = "a,b,c,d\nGood,3rd,<=50K,1\nAverage,3rd,>50K,7\nGood,1st,>50K,2\nTotal,3rd,>50K,4\nAverage,2nd,>50K,9\n"
    assert read(content).frame.dtypes.astype(str).tolist() == ["category"] * 3 + ["float64"]
    content = "a,b,year,y\n" + "Good,1 yes,2024,1\nPoor,2 no,2024,1\nAverage,1 yes,2024,1\n" * 9
    assert read(content).frame.dtypes.astype(str).tolist() == ["category"] * 2 + ["float64"] * 2
    assert len(read("a,b\nAverage,1\n").frame) == len(read("a,b\nTotal,x\n").frame) == 1


def test_months_and_percentages():
    frame = read("a,b,c,d\n2024-01,Jan-24,Jan 2024,12%\n1999-11,Nov-99,Nov 1999,0\n").frame
    assert all(frame[name].tolist() == pd.to_datetime(["2024-01-01", "1999-11-01"]).tolist() for name in "abc")
    assert frame["d"].tolist() == [0.12, 0]


def test_rows_know_their_places_in_the_source():
    frame = pd.DataFrame({"a": [None, 1, None, 2], "b": [None, "x", None, "y"]})
    frame.to_excel("t.xlsx", index=False, startrow=2)
    for table in (read('Title,\n,\na,b\n,\n1,"x\nx"\n\n,\n2,y\n'), read_table("t.xlsx"), read_table(frame)):
        assert table.positions.tolist() == [1, 3]


def test_new_rows_follow_the_conventions_of_training():
    like = read("a\tb\tc\td\n5,35\t2.713\t14/12/2023\t5%\n").conventions
    row = read("a\tb\tc\n6\t3.318\t04/11/2023\n", like=like).frame.iloc[0]
    assert row.tolist() == [6, 3318, pd.Timestamp("2023-11-04")]
    assert read("a,b\n3.318,1\n", like=like).frame["a"][0] == 3.318
    for content in ("a,d\n5%,5%\n", "a,d\n5,5\n"):
        with pytest.raises(InputError, match="scales may differ"):
            read(content, like=like)


def test_a_workbook_s_text_cells_follow_each_other_and_its_numbers_do_not():
    frame = pd.DataFrame({"a": ["2.713", 998], "b": ["5,35", "4,25"], "c": [2.713, None], "d": [2.5, "NA"]})
    frame.to_excel("t.xlsx", index=False)
    for source in ("t.xlsx", frame):
        assert read_table(source).frame.iloc[0].tolist() == [2713, 5.35, 2.713, 2.5]


def test_a_second_sheet_of_the_same_table_is_not_lost():
    with pd.ExcelWriter("t.xlsx") as book:
        for title, frame in (("North", EXPECTED), ("South", EXPECTED.rename(columns=str.upper).iloc[:, :0:-1])):
            frame.to_excel(book, sheet_name=title, index=False, startrow=2)
            book.sheets[title]["A1"] = title
    with pytest.raises(InputError, match='"North" and "South" start alike'):
        read_table("t.xlsx")


def test_a_name_with_a_comma_wins_over_its_parts():
    frame = read('a,"a,b",c\n1,2,3\n', text=["A,b,c"]).frame
    assert frame.dtypes.astype(str).tolist() == ["float64", "category", "category"]


def test_other_formats_are_refused_with_their_cause():
    for name, message in (("t.xlsx", "workbook"), ("t.parquet", "Parquet")):
        Path(name).write_text(CLEAN, encoding="utf-8")
        with pytest.raises(InputError, match=f"does not open as .*{message}"):
            read_table(name)
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("more")):
        sheet.append(["a", "b"])
        sheet.append([1, 2])
    book.save("t.xlsx")
    with pytest.raises(InputError, match="start alike"):
        read_table("t.xlsx")
    book.active.delete_cols(2)  # Now a mere note.
    book.save("t.xlsx")
    assert list(read_table("t.xlsx").frame) == ["a", "b"]
    with pytest.raises(InputError, match="There is no file"):
        read_table("absent.csv")


@pytest.mark.parametrize("limit", ["ROWS", "COLUMNS", "CELLS"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(cells, f"MOST_{limit}", 2)
    EXPECTED.to_parquet("t.parquet")
    for attempt in (lambda: read(CLEAN), lambda: read_table("t.parquet"), lambda: read_table(EXPECTED)):
        with pytest.raises(InputError, match=f"over 2 {limit.lower()}"):
            attempt()


def test_written_text_stays_text_and_no_other_file_is_lost():
    frame = pd.DataFrame({"=a": pd.Categorical(["@x", "-1", "-x", "Köln"]), "b": [-1.5, 2, 3, 4]})
    for _ in range(2):
        write_table(frame, "new/out.csv")
    assert Path("new/out.csv").read_text("utf-8").split() == [
        "\ufeff'=a,b",
        "'@x,-1.5",
        "-1,2.0",
        "'-x,3.0",
        "Köln,4.0",
    ]
    assert frame["=a"][0] == "@x"
    Path("mine.csv").write_text("x\n1\n")
    for path, message in (("new/out.csv", "one of the inputs"), ("mine.csv", "another table"), ("a.xlsx", "CSV")):
        with pytest.raises(InputError, match=message):
            write_table(frame, path, inputs=[frame, "new/../new/out.csv"])
    with pytest.raises(InputError, match="Cannot write"):
        write_table(frame, "mine.csv/out.csv")
    assert Path("mine.csv").read_text() == "x\n1\n"
