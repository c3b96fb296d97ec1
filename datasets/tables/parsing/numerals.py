"""Text as numbers."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array
from ..words import GAPS

POINT = "a decimal point"
COMMA = "a decimal comma"
# A column's values under each convention that fits all of it, or under "" where conventions make no difference.
Readings = dict[str, Any]

_USUAL_GAPS = pa.array(sorted({spell(word) for word in GAPS for spell in (str, str.upper, str.title)}))
_NUMBER = r"^[-+]?((\d+|[1-9]\d{{0,2}}([{0} ']\d{{3}})+)([{1}]\d*)?|[{1}]\d+)(e[-+]?\d+)?$"
_MARKS = {POINT: (",", "."), COMMA: (".", ",")}
_UNIT = r"^[^\pL]*\d(?P<unit> ?%| [\pL°][^ ]*|\pL{2,}(?:/\pL+)?)\)?$"


def normalized(words: pa.Array) -> pa.Array:
    """In lower case. NFKC mends full-width digits and no-break spaces, but would make 102 of 10²."""
    return pc.utf8_lower(pc.utf8_normalize(pc.replace_substring_regex(words, r"\p{No}", "^"), "NFKC"))


def plain_numbers(cells: pa.ChunkedArray) -> Readings:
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


def usual_unit(words: pa.Array) -> str:
    """The word after most numbers that have one, as in "12 mg", but not in "3rd" or in "1 yes" beside "2 no"."""
    units = pc.utf8_trim_whitespace(pc.struct_field(pc.extract_regex(words, _UNIT).drop_null(), 0)).to_pandas()
    shares = units[~units.isin(["st", "nd", "rd", "th"])].value_counts(normalize=True)
    return str(next(iter(shares.index[shares > 0.5]), ""))


def read_numbers(words: pa.Array, unit: str = "") -> tuple[Array, Readings]:
    """Which of the `normalized` words look like numbers, and their values under each decimal mark."""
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


def _floats(words: pa.Array) -> Array:
    return np.array(words.cast(pa.float64()).to_numpy(zero_copy_only=False))
