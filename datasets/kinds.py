"""What a column of text holds: numbers, booleans, dates or categories."""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..shared.arrays import Array
from ..shared.errors import InputError
from .dates import read_dates
from .summaries import SUMMARY, summary_error
from .words import GAPS, MISSING

POINT, COMMA = "a decimal point", "a decimal comma"
# A column's values under each convention that fits all of it, or under "" where conventions make no difference.
Readings = dict[str, Any]

_USUAL_GAPS = pa.array(sorted({spell(word) for word in GAPS for spell in (str, str.upper, str.title)}))
_NUMBER = r"^[-+]?((\d+|[1-9]\d{{0,2}}([{0} ']\d{{3}})+)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?$"
_MARKS = {POINT: (",", "."), COMMA: (".", ",")}
_UNIT = r"^[^\pL]*\d(?P<unit> ?%| [\pL°][^ ]*|\pL{2,}(?:/\pL+)?)\)?$"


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
    if plain := _plain_numbers(column.cells):
        return plain
    words, codes = _distinct(column.cells)
    # NFKC mends full-width digits and no-break spaces, but would make 102 of 10².
    lower = pc.utf8_lower(pc.utf8_normalize(pc.replace_substring_regex(words, r"\p{No}", "^"), "NFKC"))
    gaps = _among(lower, GAPS)
    if _among(lower, MISSING).all():
        return {"": np.full(len(codes), np.nan)}
    counts = np.bincount(codes, minlength=len(words)) * ~gaps
    digits = pc.any(pc.match_substring_regex(lower, "[0-9]")).as_py()  # The other patterns are slow to compile.
    unit = _unit(lower) if digits else ""
    kinds = {"numbers": lambda words: _numbers(words, unit), "true and false": _booleans, "dates": read_dates}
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


def _plain_numbers(cells: pa.ChunkedArray) -> Readings:
    """The common case, without a look at each distinct value."""
    cells = pc.if_else(pc.is_in(cells, _USUAL_GAPS), None, cells)
    top = cells.slice(0, 1000)
    if pc.all(pc.ascii_is_decimal(top)).as_py() and pc.all(pc.ascii_is_decimal(cells)).as_py():
        return {} if np.isinf(values := _floats(cells)).any() else {"": values}
    for style, (_, mark) in _MARKS.items():
        # 1.234 may be a thousand and more, but 0.234 and 1.23 may not.
        settled = pc.any(pc.match_substring_regex(top, rf"(^-?0|\d{{4}})[{mark}]|[{mark}](\d\d?|\d{{4,}})$")).as_py()
        with suppress(pa.ArrowInvalid):
            if settled and (style == POINT or not pc.any(pc.match_substring(cells, ".")).as_py()):
                values = _floats(cells if style == POINT else pc.replace_substring(cells, ",", "."))
                return {} if np.isinf(values).any() else {style: values}
    return {}


def _unit(words: pa.Array) -> str:
    """The word after most numbers that have one, as in "12 mg", but not in "3rd" or in "1 yes" beside "2 no"."""
    units = pc.utf8_trim_whitespace(pc.struct_field(pc.extract_regex(words, _UNIT).drop_null(), 0)).to_pandas()
    shares = units[~units.isin(["st", "nd", "rd", "th"])].value_counts(normalize=True)
    return str(next(iter(shares.index[shares > 0.5]), ""))


def _require_percent(column: Column, values: Array, signed: Array) -> None:
    for row in np.flatnonzero(~signed & (np.nan_to_num(values) != 0)).tolist():
        other = column.cells[int(signed.argmax())].as_py().strip()
        raise column.error(
            row, f'which also has "{other}", so the scales may differ. Write % in every cell or in none.'
        )


def _numbers(words: pa.Array, unit: str) -> tuple[Array, Readings]:
    for spelling, plain in (("−", "-"), ("\u2019", "'"), (r"^\((.*)\)$", r"-\1"), (r"^([^-]+)-$", r"-\1")):
        words = pc.replace_substring_regex(words, spelling, plain)
    # One currency sign is a unit. A second one is not removed, and so stands out.
    if signs := pc.struct_field(pc.extract_regex(words, r"(?P<sign>\p{Sc})").drop_null(), 0).slice(0, 1).to_pylist():
        words = pc.replace_substring_regex(words, rf" ?{re.escape(signs[0])} ?", "")
    if unit:
        words = pc.replace_substring_regex(words, rf"(\d) ?\Q{unit}\E$", r"\1")
    found = {}
    for style, (thousands, mark) in _MARKS.items():
        fits = pc.if_else(pc.match_substring_regex(words, _NUMBER.format(thousands, mark)), words, None)
        values = _floats(pc.replace_substring(pc.replace_substring_regex(fits, f"[{thousands} ']", ""), mark, "."))
        found[style] = np.where(np.isinf(values), np.nan, values / (100 if unit == "%" else 1))
    alike = ~np.isnan(found[POINT]) | ~np.isnan(found[COMMA])
    # Beside numbers, "<5" is a measurement too, and no sign of categories.
    return alike | (alike.any() & np.asarray(pc.match_substring_regex(words, r"^[<>≤≥]=? ?[-\d.,]+$"))), found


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


def _floats(words: pa.Array) -> Array:
    return np.array(words.cast(pa.float64()).to_numpy(zero_copy_only=False))
