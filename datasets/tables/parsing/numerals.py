"""Parsing text as numbers."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array
from ..words import GAPS

# The two styles of number. These words appear in messages and in stored runs.
POINT = "a decimal point"
COMMA = "a decimal comma"
ANY_STYLE = ""
# A column's values under each style that fits all its cells, or under ANY_STYLE if the style makes no difference.
Readings = dict[str, Any]

_USUAL_GAPS = pa.array(sorted({spell(word) for word in GAPS for spell in (str, str.upper, str.title)}))
# The thousands separator and the decimal mark of each style, which fill in {0} and {1} of the pattern.
_MARKS = {POINT: (",", "."), COMMA: (".", ",")}
_NUMBER_PATTERN = r"^[-+]?((\d+|[1-9]\d{{0,2}}([{0} ']\d{{3}})+)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?$"
_UNIT_PATTERN = r"^[^\pL]*\d(?P<unit> ?%| [\pL°][^ ]*|\pL{2,}(?:/\pL+)?)\)?$"
_BOUND_PATTERN = r"^[<>≤≥]=? ?[-\d.,]+$"
# A typographic minus and apostrophe, and the accountant's (12) and 12- for -12.
_REWRITES = {"−": "-", "\u2019": "'", r"^\((.*)\)$": r"-\1", r"^([^-]+)-$": r"-\1"}


def normalized(words: pa.Array) -> pa.Array:
    """Put words in lower case, with ordinary digits and spaces."""
    without_superscripts = pc.replace_substring_regex(words, r"\p{No}", "^")  # NFKC would make 102 of 10².
    return pc.utf8_lower(pc.utf8_normalize(without_superscripts, "NFKC"))


def plain_numbers(cells: pa.ChunkedArray) -> Readings:
    """Parse a column of ordinary numbers quickly. Return no reading if its distinct values need a closer look."""
    cells = pc.if_else(pc.is_in(cells, _USUAL_GAPS), None, cells)
    top = cells.slice(0, 1000)
    if pc.all(pc.ascii_is_decimal(top)).as_py() and pc.all(pc.ascii_is_decimal(cells)).as_py():
        return _if_finite(ANY_STYLE, _floats(cells))
    for style, (_, mark) in _MARKS.items():
        # 1.234 may be over a thousand, but in 0.234 and in 1.23 the mark must be a decimal one.
        is_decimal_mark = rf"(^-?0|\d{{4}})[{mark}]|[{mark}](\d\d?|\d{{4,}})$"
        if not pc.any(pc.match_substring_regex(top, is_decimal_mark)).as_py():
            continue
        with suppress(pa.ArrowInvalid):
            if style == POINT:
                return _if_finite(style, _floats(cells))
            if not pc.any(pc.match_substring(cells, ".")).as_py():
                return _if_finite(style, _floats(pc.replace_substring(cells, ",", ".")))
    return {}


def usual_unit(words: pa.Array) -> str:
    """Return the word after most numbers that have one, as in "12 mg", but not in "3rd" or in "1 yes" beside "2 no"."""
    units = pc.utf8_trim_whitespace(_extract(words, _UNIT_PATTERN)).to_pandas()
    shares = units[~units.isin(["st", "nd", "rd", "th"])].value_counts(normalize=True)
    return str(shares.index[0]) if len(shares) and shares.iloc[0] > 0.5 else ""


def read_numbers(words: pa.Array, unit: str = "") -> tuple[Array, Readings]:
    """Return which of the `normalized` words look like numbers, and their values under each decimal mark."""
    for pattern, replacement in _REWRITES.items():
        words = pc.replace_substring_regex(words, pattern, replacement)
    # The first currency sign is taken as the unit. A different one stays, and so is reported.
    currencies = _extract(words, r"(?P<sign>\p{Sc})")
    if len(currencies):
        words = pc.replace_substring_regex(words, rf" ?{re.escape(currencies[0].as_py())} ?", "")
    if unit:
        words = pc.replace_substring_regex(words, rf"(\d) ?\Q{unit}\E$", r"\1")
    readings = {}
    for style, (thousands, mark) in _MARKS.items():
        fitting = pc.if_else(pc.match_substring_regex(words, _NUMBER_PATTERN.format(thousands, mark)), words, None)
        ungrouped = pc.replace_substring_regex(fitting, f"[{thousands} ']", "")
        values = _floats(pc.replace_substring(ungrouped, mark, "."))
        readings[style] = np.where(np.isinf(values), np.nan, values / (100 if unit == "%" else 1))
    looks_like_number = ~np.isnan(readings[POINT]) | ~np.isnan(readings[COMMA])
    if looks_like_number.any():  # Beside numbers, "<5" is a measurement too, and no sign of categories.
        looks_like_number |= np.asarray(pc.match_substring_regex(words, _BOUND_PATTERN))
    return looks_like_number, readings


def _extract(words: pa.Array, pattern: str) -> pa.Array:
    """Return the pattern's one group, from each word that matches."""
    return pc.struct_field(pc.extract_regex(words, pattern).drop_null(), 0)


def _if_finite(style: str, values: Array) -> Readings:
    return {} if np.isinf(values).any() else {style: values}


def _floats(words: pa.Array) -> Array:
    return np.array(words.cast(pa.float64()).to_numpy(zero_copy_only=False))
