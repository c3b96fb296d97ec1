"""A text file as a grid.

Arrow splits a block of plain records several times as fast as the csv module. But it counts no lines, and passes over a
misplaced quotation mark, so the top of the file and any block with something unusual in it go to the csv module.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ....shared.errors import InputError
from ....shared.storage.text import open_text
from .grids import TOP, Builder, Grid, Row

MOST_BYTES = 2**32
_BLOCK = 2**21
_BLOCK_A_COLUMN = 2000  # Characters.


def read_delimited(path: Path, name: str, header: bool) -> Grid:
    with open_text(path, MOST_BYTES) as file:
        top = list(islice(file, TOP))
        done = 0
        if any(line.count("\0") > len(line) / 4 for line in top[:1]) or "".join(top[:1]).startswith("PK\3\4"):
            raise InputError(f"{name} is not a text file. Save it as CSV in UTF-8, or give it its true extension.")
        separator = _separator(top)

        def rows(lines: Iterable[str], enough: float) -> Iterator[Row]:
            """`enough` lines, and the rest of a quoted cell that runs on beyond them."""
            nonlocal done
            reader = csv.reader(chain(lines, file), delimiter=separator, skipinitialspace=True, strict=True)
            before = done
            try:
                while reader.line_num < enough and (row := next(reader, None)) is not None:
                    yield (done := before + reader.line_num), row
            except csv.Error as error:
                raise _unreadable(name, before + reader.line_num, error) from None

        builder = Builder(rows(top, np.inf), name, header)
        width = len(builder.names)
        while block := file.read(max(_BLOCK, _BLOCK_A_COLUMN * width)) + file.readline():
            if columns := _plain_columns(block, separator, width):
                builder.add_columns(columns, np.arange(done + 1, (done := done + len(columns[0])) + 1))
            else:
                builder.add_rows(rows(lines := io.StringIO(block).readlines(), len(lines)))
        return builder.grid(separator, set())


def _separator(lines: list[str]) -> str:
    sample = "".join(lines).replace("\0", "")
    if not any(other in sample for other in ";\t|"):
        return ","
    from clevercsv.detect import Detector  # With its import, it takes a fifth of a second.

    dialect = Detector().detect(sample[: sample.find("\n", 50_000) + 1 or 500_000], delimiters=list(",;\t|"))
    return (dialect.delimiter if dialect else None) or ","


def _plain_columns(block: str, separator: str, width: int) -> list[pa.Array] | None:
    """Only where each line is one whole record with a letter or digit in it, and no cell starts with a space."""
    text = pa.array([block.removesuffix("\n") + "\n"], pa.large_binary())
    names = list(map(str, range(width)))
    cell = rf'(?:"(?:[^"\n]|"")*"|[^" {separator}\n][^{separator}\n]*)?'
    plain = rf"\A(?:{cell}[{separator}\n])*\z"
    blank = r"(?:\A|\n)[^0-9A-Za-z\n]*\n"
    if not pc.match_substring_regex(text, plain)[0].as_py() or pc.match_substring_regex(text, blank)[0].as_py():
        return None
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data := text.buffers()[2]),
            arrow_csv.ReadOptions(column_names=names, block_size=min(data.size + 1, 2**30), use_threads=False),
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
