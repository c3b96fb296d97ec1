"""What a column of text holds: numbers, booleans, dates or categories."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array
from ....shared.errors import InputError
from ..words import GAPS, MISSING
from .dates import read_dates
from .numerals import POINT, Readings, normalized, plain_numbers, read_numbers, usual_unit
from .summaries import SUMMARY, summary_error


@dataclass
class Column:
    """`place` says where a row stands, for messages. `readings` fills in the `unit`."""

    name: str
    cells: pa.ChunkedArray
    place: Callable[[int], str]
    unit: str = ""

    def error(self, row: int, problem: str) -> InputError:
        value = str(self.cells[int(row)].as_py()).strip()[:60]
        return InputError(f'{self.place(int(row))} has "{value}" in column "{self.name}", {problem}')


def exact(cells: pa.ChunkedArray) -> "pd.Categorical[str]":
    """Trimmed text, of which only an empty cell is missing."""
    words, codes = _distinct(cells)
    return _categories(words, codes, np.asarray(pc.equal(words, "")))


def categories(cells: pa.ChunkedArray) -> "pd.Categorical[str]":
    words, codes = _distinct(cells)
    return _categories(words, codes, _among(pc.utf8_lower(words), MISSING))


def readings(column: Column) -> Readings:
    if plain := plain_numbers(column.cells):
        return plain
    words, codes = _distinct(column.cells)
    lower = normalized(words)
    gaps = _among(lower, GAPS)
    if _among(lower, MISSING).all():
        return {"": np.full(len(codes), np.nan)}
    counts = np.bincount(codes, minlength=len(words)) * ~gaps
    digits = pc.any(pc.match_substring_regex(lower, "[0-9]")).as_py()  # The other patterns are slow to compile.
    unit = usual_unit(lower) if digits else ""
    kinds = {"numbers": lambda words: read_numbers(words, unit), "true and false": _booleans, "dates": read_dates}
    for kind, read in kinds.items():
        if not digits and read is not _booleans:
            continue
        alike, found = read(lower)
        # Most cells, or most distinct values: a lab's column can be mostly "negative".
        if not (0 < counts.sum() <= 2 * counts[alike].sum() or 2 * alike.sum() > max(2, (~gaps).sum())):
            continue
        misfits = {style: (pd.isna(values) & ~gaps)[codes] for style, values in found.items()}
        if fitting := {style: values[codes] for style, values in found.items() if not misfits[style].any()}:
            first, *others = fitting.values()
            column.unit = unit if kind == "numbers" else ""
            if column.unit == "%":
                _require_percent(column, first, np.asarray(pc.match_substring(lower, "%"))[codes])
            return {"": first} if others and pd.Series(first).equals(pd.Series(others[0])) else fitting
        rows = np.flatnonzero(min(misfits.values(), key=np.sum))
        if re.fullmatch(SUMMARY, words[codes[rows[0]]].as_py()):
            raise summary_error(column.place(rows[0]))
        if kind == "dates" and alike[codes[rows[0]]]:
            raise column.error(
                rows[0],
                "which is not a date like the others, or lacks its century. Write dates as 2024-01-31.",
            )
        more = f" ({len(rows) - 1:,} more cells do not fit)" if len(rows) > 1 else ""
        raise column.error(
            rows[0],
            f"which otherwise holds {kind}{more}. Correct the cell or empty it. "
            "If the column holds categories, name it in --categorical.",
        )
    return {"": _categories(words, codes, _among(lower, MISSING))}


def settle(column: Column, readings: Readings, shown: Iterable[Collection[str]], separator: str | None) -> str:
    """Which of two readings holds, by the first of the sets of conventions `shown` that tells."""
    (one, first), (other, second) = readings.items()
    row = int(np.argmax((first != second) & ~pd.isna(first)))
    pointed = one == POINT and "." in column.cells[row].as_py()
    for styles in shown:
        if len(fitting := {one, other}.intersection(styles)) == 1:
            return fitting.pop()
    if pointed and separator != ";":
        return one
    cure = "numbers without thousands separators, as 1234 or 1.2340" if one == POINT else "dates as 2024-01-31"
    raise column.error(row, f"which reads with {one} or with {other}, and nothing else tells which. Write {cure}.")


def _require_percent(column: Column, values: Array, signed: Array) -> None:
    for row in np.flatnonzero(~signed & (np.nan_to_num(values) != 0)).tolist():
        other = column.cells[int(signed.argmax())].as_py().strip()
        raise column.error(
            row, f'which also has "{other}", so the scales may differ. Write % in every cell or in none.'
        )


def _booleans(words: pa.Array) -> tuple[Array, Readings]:
    alike = _among(words, {"true", "false"})
    return alike, {"": pd.arrays.BooleanArray(_among(words, {"true"}), ~alike)}


def _distinct(cells: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    trimmed = pc.utf8_trim(pc.fill_null(cells, ""), " \t\n\r\0\xa0\u200b\u202f\u3000\ufeff")
    encoded = trimmed.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def _categories(words: pa.Array, codes: Array, missing: Array) -> "pd.Categorical[str]":
    merged = pc.if_else(missing, None, pc.utf8_normalize(words, "NFC")).dictionary_encode()
    places = np.asarray(pc.fill_null(merged.indices, -1))
    return pd.Categorical.from_codes(places[codes], pd.Index(merged.dictionary.to_pandas()))


def _among(words: pa.Array, choices: frozenset[str] | set[str]) -> Array:
    return np.asarray(pc.is_in(words, pa.array(choices, words.type)))
