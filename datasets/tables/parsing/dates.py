"""Parsing text as dates."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ....shared.arrays import Array

# The two styles of date. These words appear in messages and in stored runs.
DAY_FIRST = "the day first"
MONTH_FIRST = "the month first"

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_BEFORE_YEAR = rf"^(\d\d?[/.]\d\d?[/.]|\d\d?[- ]{_MONTH}[- ])"
# Patterns and their replacements, which bring rarer spellings into a form that pandas parses.
_REWRITES = {
    rf"^(\d\d?)({_MONTH})(\d\d|\d{{4}})(?::|$)": r"\1-\2-\3 ",  # SAS writes 31JAN2024.
    rf"^({_MONTH})(?:-(\d\d)|[- ](\d{{4}}))$": r"1-\1-\2\3",  # A month stands for its first day.
    r"^((?:19|20)\d\d-(?:0[1-9]|1[0-2]))$": r"\1-01",
    # The years 30 to 69 get no century, and so are refused: a column that has them, as of births, can span two.
    _BEFORE_YEAR + r"([0-2]\d)\b": r"\120\2",
    _BEFORE_YEAR + r"([7-9]\d)\b": r"\119\2",
    " $": "",
}
_DAY_PATTERNS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2024-01-31
    r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?",  # 31/01/2024
    r"\d\d?\.?[- ]\pL{3,9}\.?[- ]\d\d(\d\d)?",  # 31 Jan 2024
    r"\pL{3,9}\.? \d\d?,? \d{4}",  # January 31, 2024
)
_DATE_PATTERN = rf"^({'|'.join(_DAY_PATTERNS)})(,?[ t]\d\d?:\d\d.*)?$"
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_STYLE_FORMATS = {DAY_FIRST: ("%d %m %Y",), MONTH_FIRST: ("%m %d %Y",)}
_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def read_dates(words: pa.Array) -> tuple[Array, dict[str, Any]]:
    """Return which of the lower-case `words` look like dates, and their values with the day or the month first."""
    for pattern, replacement in _REWRITES.items():
        words = pc.replace_substring_regex(words, pattern, replacement)
    looks_like_date = np.asarray(pc.match_substring_regex(words, _DATE_PATTERN))
    if not looks_like_date.any():
        return looks_like_date, {}
    text = pd.Series(pc.utf8_upper(words).to_pandas()).where(looks_like_date)
    iso_dates = _parse(text, "ISO8601")
    spaced = text.where(iso_dates.isna()).str.replace(r"[-/., ]+", " ", regex=True)
    unambiguous = _fill(iso_dates, spaced, _UNAMBIGUOUS_FORMATS)
    # Nobody writes the month first between points.
    styles = [DAY_FIRST] if text.str.match(r"\d\d?\.\d").any() else [DAY_FIRST, MONTH_FIRST]
    return looks_like_date, {style: _fill(unambiguous, spaced, _STYLE_FORMATS[style]).to_numpy() for style in styles}


def _fill(dates: "pd.Series[Any]", text: "pd.Series[Any]", day_formats: tuple[str, ...]) -> "pd.Series[Any]":
    """Fill in the missing `dates` from `text`, trying each format of a day with each format of a time."""
    for time_format in _TIME_FORMATS:
        for day_format in day_formats:
            unparsed = text[dates.isna()].dropna()
            if len(unparsed):
                dates = dates.fillna(_parse(unparsed, day_format + time_format))
    return dates


def _parse(text: "pd.Series[Any]", date_format: str) -> "pd.Series[Any]":
    return pd.to_datetime(text, format=date_format, errors="coerce", utc=True).dt.tz_localize(None).dt.as_unit("us")
