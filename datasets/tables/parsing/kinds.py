"""Finding out whether a column of text holds numbers, booleans, dates or categories."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array
from ....shared.errors import InputError
from ..words import GAPS, MISSING
from .dates import read_dates
from .numerals import ANY_STYLE, POINT, Readings, normalized, plain_numbers, read_numbers, usual_unit
from .summaries import SUMMARY_PATTERN, summary_error

_WHITESPACE = " \t\n\r\0\xa0\u200b\u202f\u3000\ufeff"


@dataclass(frozen=True)
class TextColumn:
    """A column that is still text. `locate` says where a row stands in the file, for messages."""

    name: str
    cells: pa.ChunkedArray
    locate: Callable[[int], str]

    def cell(self, row: int) -> str:
        """Return the trimmed text of one cell."""
        return str(self.cells[int(row)].as_py()).strip()

    def error(self, row: int, problem: str) -> InputError:
        """Make an error that quotes one cell, followed by the `problem` with it."""
        return InputError(f'{self.locate(int(row))} has "{self.cell(row)[:60]}" in column "{self.name}", {problem}')


def as_exact_text(cells: pa.ChunkedArray) -> "pd.Categorical[str]":
    """Keep cells as trimmed text, in which only an empty cell is missing."""
    words, codes = _distinct_words(cells)
    return _categorical(words, codes, np.asarray(pc.equal(words, "")))


def as_categories(cells: pa.ChunkedArray) -> "pd.Categorical[str]":
    """Keep cells as trimmed text, in which words such as "NA" are missing too."""
    words, codes = _distinct_words(cells)
    return _categorical(words, codes, _is_among(pc.utf8_lower(words), MISSING))


def parse_column(column: TextColumn) -> tuple[Readings, str]:
    """Return a column's values under each style that fits all its cells, and its unit if it holds numbers."""
    if plain := plain_numbers(column.cells):
        return plain, ""
    # Each distinct word is parsed once, and `codes` spreads the results over the rows.
    words, codes = _distinct_words(column.cells)
    lower = normalized(words)
    is_missing = _is_among(lower, MISSING)
    if is_missing.all():
        return {ANY_STYLE: np.full(len(codes), np.nan)}, ""
    is_gap = _is_among(lower, GAPS)
    counts = np.where(is_gap, 0, np.bincount(codes, minlength=len(words)))

    for kind, unit, looks_like_kind, by_style in _attempts(lower):
        most_cells = 0 < counts.sum() <= 2 * counts[looks_like_kind].sum()
        # Distinct values count too, since a lab's column of measurements can be mostly "negative".
        most_words = 2 * looks_like_kind.sum() > max(2, (~is_gap).sum())
        if not most_cells and not most_words:
            continue
        misfits = {style: (pd.isna(values) & ~is_gap)[codes] for style, values in by_style.items()}
        readings = {style: values[codes] for style, values in by_style.items() if not misfits[style].any()}
        if not readings:
            rows = np.flatnonzero(min(misfits.values(), key=np.sum))
            raise _misfit_error(column, kind, rows, looks_like_kind[codes[rows[0]]], words[codes[rows[0]]].as_py())
        first, *others = readings.values()
        if unit == "%":
            _require_percent_sign(column, first, np.asarray(pc.match_substring(lower, "%"))[codes])
        if others and pd.Series(first).equals(pd.Series(others[0])):
            return {ANY_STYLE: first}, unit
        return readings, unit
    return {ANY_STYLE: _categorical(words, codes, is_missing)}, ""


def choose_style(
    column: TextColumn, readings: Readings, known_styles: Iterable[Collection[str]], separator: str | None
) -> str:
    """Choose between a column's two readings, by the first set of `known_styles` that has exactly one of them."""
    for styles in known_styles:
        fitting = [style for style in readings if style in styles]
        if len(fitting) == 1:
            return fitting[0]
    (style, values), (other_style, other_values) = readings.items()
    row = int(np.argmax((values != other_values) & ~pd.isna(values)))
    # A point is a decimal point by default, except in the files with semicolons that a decimal comma brings.
    if style == POINT and "." in column.cell(row) and separator != ";":
        return style
    cure = "numbers without thousands separators, as 1234 or 1.2340" if style == POINT else "dates as 2024-01-31"
    raise column.error(
        row, f"which reads with {style} or with {other_style}, and nothing else tells which. Write {cure}."
    )


def _attempts(words: pa.Array) -> Iterator[tuple[str, str, Array, Readings]]:
    """Parse the words as one kind after another. Yield its name, the unit, which words look like it, and the values."""
    # The patterns for numbers and dates are slow to compile, so words without digits skip them.
    has_digits = pc.any(pc.match_substring_regex(words, "[0-9]")).as_py()
    if has_digits:
        unit = usual_unit(words)
        yield "numbers", unit, *read_numbers(words, unit)
    yield "true and false", "", *_read_booleans(words)
    if has_digits:
        yield "dates", "", *read_dates(words)


def _misfit_error(column: TextColumn, kind: str, rows: Array, looks_like_kind: bool, word: str) -> InputError:
    """Explain the first of the `rows` that are not of the column's `kind`. Its cell holds `word`."""
    if re.fullmatch(SUMMARY_PATTERN, word):
        return summary_error(column.locate(rows[0]))
    if kind == "dates" and looks_like_kind:
        problem = "which is not a date like the others, or lacks its century. Write dates as 2024-01-31."
        return column.error(rows[0], problem)
    more = f" ({len(rows) - 1:,} more cells do not fit)" if len(rows) > 1 else ""
    return column.error(
        rows[0],
        f"which otherwise holds {kind}{more}. Correct the cell or empty it. "
        "If the column holds categories, name it in --categorical.",
    )


def _require_percent_sign(column: TextColumn, values: Array, has_sign: Array) -> None:
    """Refuse a column of percentages in which a value other than 0 lacks the sign."""
    lacks_sign = ~has_sign & (np.nan_to_num(values) != 0)
    if lacks_sign.any():
        example = column.cell(int(has_sign.argmax()))
        raise column.error(
            int(lacks_sign.argmax()),
            f'which also has "{example}", so the scales may differ. Write % in every cell or in none.',
        )


def _read_booleans(words: pa.Array) -> tuple[Array, Readings]:
    is_boolean = _is_among(words, {"true", "false"})
    return is_boolean, {ANY_STYLE: pd.arrays.BooleanArray(_is_among(words, {"true"}), ~is_boolean)}


def _distinct_words(cells: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the distinct trimmed cells, and each row's index among them."""
    trimmed = pc.utf8_trim(pc.fill_null(cells, ""), _WHITESPACE)
    encoded = trimmed.cast(pa.large_string()).combine_chunks().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices)


def _categorical(words: pa.Array, codes: Array, is_missing: Array) -> "pd.Categorical[str]":
    """Build a categorical column, in which words that differ only in their Unicode form are one category."""
    merged = pc.if_else(is_missing, None, pc.utf8_normalize(words, "NFC")).dictionary_encode()
    merged_codes = np.asarray(pc.fill_null(merged.indices, -1))
    return pd.Categorical.from_codes(merged_codes[codes], pd.Index(merged.dictionary.to_pandas()))


def _is_among(words: pa.Array, choices: frozenset[str] | set[str]) -> Array:
    return np.asarray(pc.is_in(words, pa.array(choices, words.type)))
