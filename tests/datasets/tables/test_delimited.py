from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flkit.datasets.tables.io import delimited
from flkit.datasets.tables.reader import read_table
from flkit.shared.errors import InputError

CELLS = ["1", "é x", "", '""', '"a,b"', '"a""b"', '5" pipe', "-", " 2", ' "a,b"', '"a\nb"', '"a"b', '"open', "\0"]
ROWS = st.lists(st.sampled_from(CELLS[:7] * 6 + CELLS), min_size=2, max_size=2).map(",".join)


def outcome(plain_columns, block):
    with mock.patch.multiple(delimited, _plain_columns=plain_columns, _BLOCK=block, _BLOCK_PER_COLUMN=0):
        try:
            grid = delimited.read_delimited(Path("t.csv"), "t.csv", header=True)
        except InputError as error:
            return str(error)
    return [column.to_pylist() for column in grid.columns], grid.lines.tolist(), grid.positions.tolist()


@settings(max_examples=300)
@given(st.lists(ROWS | ROWS | st.sampled_from(["", "1", "1,2,", "1,2,3"]), max_size=8), st.integers(1, 40))
def test_arrow_gives_the_cells_lines_and_errors_of_the_csv_module(rows, block):
    Path("t.csv").write_text("a,b\n" + "1,x\n" * 101 + "\n".join(rows), encoding="utf-8")
    assert outcome(delimited._plain_columns, block) == outcome(lambda *_: None, block)


@pytest.mark.parametrize("separator", ",;\t|")
def test_plain_records_do_go_to_arrow(separator):
    columns = delimited._plain_columns('1,"x ""y"""\n,é 2'.replace(",", separator), separator, 2)
    assert [column.to_pylist() for column in columns] == [["1", ""], ['x "y"', "é 2"]]


@pytest.mark.parametrize(
    ("cell", "message"), [("about 3", "Line 5003 "), ("1" * 131_073, "characters.* line 5003")], ids=["word", "long"]
)
def test_a_fault_far_down_names_its_line(cell, message):
    Path("t.csv").write_text('a,b\n1,"x\ny"\n' + "2,x\n" * 4999 + f"{cell},x\n3,x\n")
    with pytest.raises(InputError, match=message):
        read_table("t.csv")
