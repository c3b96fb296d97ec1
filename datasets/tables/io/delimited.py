"""Reading CSV and other delimited text.

Arrow splits a block of plain records several times as fast as the csv module. But it counts no lines, and passes over a
misplaced quotation mark, so the top of the file and any block with something unusual in it go to the csv module.
"""

import csv
import io
import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ....shared.errors import InputError
from ....shared.storage.text import open_text
from .cells import HEADER_SEARCH_ROWS, NumberedRow, TextCells, TextCellsBuilder

MOST_BYTES = 2**32
# A block has this many characters, or more in a wide table.
_BLOCK = 2**21
_BLOCK_PER_COLUMN = 2000
_ZIP_SIGNATURE = "PK\3\4"


def read_delimited(path: Path, name: str, header: bool) -> TextCells:
    """Read a text file with commas, semicolons, tabs or bars between its cells."""
    with open_text(path, MOST_BYTES) as file:
        top = list(islice(file, HEADER_SEARCH_ROWS))
        first_line = top[0] if top else ""
        if first_line.count("\0") > len(first_line) / 4 or first_line.startswith(_ZIP_SIGNATURE):
            raise InputError(f"{name} is not a text file. Save it as CSV in UTF-8, or give it its true extension.")
        separator = _detect_separator(top)
        lines_read = 0

        def parse(lines: Iterable[str], count: float) -> Iterator[NumberedRow]:
            """Parse `count` lines, reading on in the file if `lines` ends first or a quoted cell goes on."""
            nonlocal lines_read
            reader = csv.reader(chain(lines, file), delimiter=separator, skipinitialspace=True, strict=True)
            lines_before = lines_read
            try:
                for cells in reader:
                    lines_read = lines_before + reader.line_num
                    yield lines_read, cells
                    if reader.line_num >= count:
                        break
            except csv.Error as error:
                raise _unreadable(name, lines_before + reader.line_num, error) from None

        builder = TextCellsBuilder(parse(top, math.inf), name, header)
        width = len(builder.names)
        while block := file.read(max(_BLOCK, _BLOCK_PER_COLUMN * width)) + file.readline():
            if columns := _plain_columns(block, separator, width):
                row_count = len(columns[0])
                builder.add_columns(columns, lines_read + 1 + np.arange(row_count))
                lines_read += row_count
            else:
                lines = io.StringIO(block).readlines()
                builder.add_rows(parse(lines, len(lines)))
        return builder.build(separator, set())


def _detect_separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")
    if not any(other in sample for other in ";\t|"):
        return ","
    from clevercsv.detect import Detector  # With its import, it takes a fifth of a second.

    line_end = sample.find("\n", 50_000)
    sample = sample[: line_end + 1] if line_end >= 0 else sample[:500_000]
    dialect = Detector().detect(sample, delimiters=list(",;\t|"))
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _plain_columns(block: str, separator: str, width: int) -> list[pa.Array] | None:
    """Split a block with Arrow, or return None if the csv module might read it otherwise.

    The two agree where each line is one whole record with a letter or digit in it, and no cell starts with a space.
    """
    text = pa.array([block.removesuffix("\n") + "\n"], pa.large_binary())
    cell = rf'(?:"(?:[^"\n]|"")*"|[^" {separator}\n][^{separator}\n]*)?'
    only_plain_cells = pc.match_substring_regex(text, rf"\A(?:{cell}[{separator}\n])*\z")[0].as_py()
    if not only_plain_cells:
        return None
    has_blank_line = pc.match_substring_regex(text, r"(?:\A|\n)[^0-9A-Za-z\n]*\n")[0].as_py()
    if has_blank_line:
        return None
    names = [str(number) for number in range(width)]
    content = text.buffers()[2]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=min(content.size + 1, 2**30), use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:  # A row has too many cells, or too few.
        return None
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    longest = max(pc.max(pc.binary_length(column)).as_py() for column in columns)
    return columns if longest <= csv.field_size_limit() else None


def _unreadable(name: str, line: int, error: csv.Error) -> InputError:
    if "field limit" in str(error):
        return InputError(
            f"{name} has a cell of over {csv.field_size_limit():,} characters, which is the limit, at line {line}. "
            "Shorten it, or close a quotation mark that was left open before it."
        )
    return InputError(
        f"{name} has a quotation mark out of place, at or before line {line} ({error}). "
        "Close it, or save the file again from a spreadsheet."
    )
