"""Text as dates."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array

DAY_FIRST = "the day first"
MONTH_FIRST = "the month first"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SHORT = rf"^(\d\d?[/.]\d\d?[/.]|\d\d?[- ]{_MONTH}[- ])"
_RESPELLED = {
    rf"^(\d\d?)({_MONTH})(\d\d|\d{{4}})(?::|$)": r"\1-\2-\3 ",  # SAS
    rf"^({_MONTH})(?:-(\d\d)|[- ](\d{{4}}))$": r"1-\1-\2\3",  # A month stands at its first day.
    r"^((?:19|20)\d\d-(?:0[1-9]|1[0-2]))$": r"\1-01",
    # The years 30 to 69 get no century, and so are refused: a column that has them, as of births, can span two.
    _SHORT + r"([0-2]\d)\b": r"\120\2",
    _SHORT + r"([7-9]\d)\b": r"\119\2",
    " $": "",
}
_DATE = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?\.?[- ]\pL{3,9}\.?[- ]\d\d(\d\d)?"
_DATE += r"|\pL{3,9}\.? \d\d?,? \d{4})(,?[ t]\d\d?:\d\d.*)?$"
_DAYS = {
    "": ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"),
    DAY_FIRST: ("%d %m %Y",),
    MONTH_FIRST: ("%m %d %Y",),
}
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_dates(words: pa.Array) -> tuple[Array, dict[str, Any]]:
    """Which of the lower-case `words` look like dates, and their values with the day or the month first."""
    for spelling, usual in _RESPELLED.items():
        words = pc.replace_substring_regex(words, spelling, usual)
    alike = np.asarray(pc.match_substring_regex(words, _DATE))
    if not alike.any():
        return alike, {}
    text = pd.Series(pc.utf8_upper(words).to_pandas()).where(alike)
    iso = _parse(text, "ISO8601")
    spaced = text.where(iso.isna()).str.replace(r"[-/., ]+", " ", regex=True)

    def fill(dates: "pd.Series[Any]", style: str) -> "pd.Series[Any]":
        for layout in (day + time for time in _TIMES for day in _DAYS[style]):
            if len(left := spaced[dates.isna()].dropna()):
                dates = dates.fillna(_parse(left, layout))
        return dates

    plain = fill(iso, "")
    # Nobody writes the month first between points.
    styles = [DAY_FIRST] if text.str.match(r"\d\d?\.\d").any() else [DAY_FIRST, MONTH_FIRST]
    return alike, {style: fill(plain, style).to_numpy() for style in styles}


def _parse(text: "pd.Series[Any]", layout: str) -> "pd.Series[Any]":
    return pd.to_datetime(text, format=layout, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("us")
