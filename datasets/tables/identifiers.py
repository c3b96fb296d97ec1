"""Recognizing ID columns. They are no inputs, and rows that share an ID belong in one split."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from .words import GAPS, column_key, folded

_PERSON = (
    "patient(en)?|paciente|subject|participant|person|individual|proband|respondent|customer|employee|student|donor"
)
_RECORD = "record|visit|encounter|admission|stay|sample|specimen|study|chart|account|row"
_NUMBER = "id|identifier|no|nr|nbr|num|number|nummer|#|key"
# How sure a column's name makes it that the column holds IDs.
_SOME_NUMBER = 1
_SOME_ID = 2
_PERSON_ID = 3
_NAME_PATTERNS = {
    _SOME_NUMBER: rf"(.* )?({_NUMBER}|index|unnamed.*)|({_RECORD}) ?({_NUMBER})?",
    _SOME_ID: rf"(.* )?(id|identifier|uu?id|guid)|id .*|({_RECORD})id|(full |last |sur)?name",
    _PERSON_ID: rf"(id ?)?({_PERSON}|subj|case|user|member)( ?({_NUMBER}|code|name))?|(.*({_PERSON})|pa?t) ?({_NUMBER})"
    r"|u?subjid|[ep]?id|(.* )?mrn|pseudonym|(nhs|medical record) ?(no|number)",
}
_MOST_ROWS_PER_ID = 10  # On average, for an ID that is not named as a person's.
_SAMPLED_WORDS = 20


@dataclass(frozen=True)
class RowGroups:
    """Which rows belong together.

    Attributes:
        column: The ID column that groups them, or None if they are copies of each other.
        codes: Each row's group, counted from 0 in the order of the rows.
    """

    column: str | None
    codes: Rows

    @property
    def what(self) -> str:
        """The words that follow "Rows" in a message about them."""
        return f'with the same "{self.column}"' if self.column else "that are copies of each other"


def named_like_id(name: object) -> int:
    """Rate how much a column's name suggests IDs, from 0 for not at all to 3 for a person's ID."""
    key = column_key(re.sub(r"(?<=[a-z])(?=[A-Z])|(?=#)|[-.:]", " ", str(name)))
    return max((rating for rating, pattern in _NAME_PATTERNS.items() if re.fullmatch(pattern, key)), default=0)


def holds_ids(series: "pd.Series[Any]") -> bool:
    """Say whether a column holds IDs, by its name or by values such as P001.

    IDs may repeat, but a column with only a few distinct values holds codes.
    """
    rating = named_like_id(series.name)
    prefixes = {re.sub(r"\d+$", "0", word) for word in _first_words(series)}
    is_serial = len(prefixes) == 1
    is_dates_or_booleans = series.dtype.kind in "Mb"
    if (rating < _SOME_ID and not is_serial) or is_dates_or_booleans:
        return False
    if series.dtype.kind == "f" and (series.dropna() % 1).any():
        return False
    fewest_distinct = 5 if rating == _PERSON_ID else max(10, series.count() / _MOST_ROWS_PER_ID)
    return series.nunique() >= fewest_distinct


def row_groups(frame: pd.DataFrame) -> RowGroups | None:
    """Group rows by an ID column that repeats, or else as copies. The caller leaves the label out of `frame`."""
    candidates = []
    for name, series in frame.items():
        if holds_ids(series) or _holds_names(series):
            codes = _group_codes(series)
            if codes.max() + 1 < len(frame):
                candidates.append(RowGroups(str(name), codes))
    if not candidates:
        return _copied_rows(frame)
    # The surest name wins, and among equals the column with the largest groups.
    return min(candidates, key=lambda one: (-named_like_id(one.column), int(one.codes.max()), column_key(one.column)))


def hashes_of(frame: pd.DataFrame) -> Array:
    """Hash each row by its content."""
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()


def _holds_names(series: "pd.Series[Any]") -> bool:
    """Say whether nearly every row has a word, and none of those is common enough to be a category."""
    return bool(_first_words(series)) and series.notna().mean() > 0.9 and series.value_counts().max() < 5


def _first_words(series: "pd.Series[Any]") -> list[str]:
    """Return the first distinct values of a text column, or none unless there are enough and each has a letter.

    Letters are required because a dropped column's numbers are text too.
    """
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return []
    words = [str(word) for word in series.cat.categories[:_SAMPLED_WORDS]]
    all_have_letters = all(re.search(r"[^\W\d_]", word) for word in words)
    return words if len(words) == _SAMPLED_WORDS and all_have_letters else []


def _group_codes(series: "pd.Series[Any]") -> Rows:
    """Number the rows by their ID. Each row whose ID is missing gets a number of its own."""
    codes, values = pd.factorize(series)
    if len(values) == len(codes):
        return codes
    repeated = np.flatnonzero(np.bincount(codes[codes >= 0]) > 1)
    missing_codes: list[Any] = [-1]
    missing_codes += [
        code for code, value in zip(repeated, values[repeated], strict=True) if folded(str(value)) in GAPS
    ]
    own_codes = -1 - np.arange(len(codes))
    return pd.factorize(np.where(np.isin(codes, missing_codes), own_codes, codes))[0]


def _copied_rows(frame: pd.DataFrame) -> RowGroups | None:
    """Group equal rows, if a twentieth of the rows are copies and the columns vary too much for that to be chance."""
    if frame.empty:
        return None
    codes, distinct = pd.factorize(hashes_of(frame))
    if len(distinct) > 0.95 * len(frame):
        return None
    match_chances = [(series.value_counts(normalize=True, dropna=False) ** 2).sum() for _, series in frame.items()]
    expected_equal_pairs = np.prod(match_chances) * len(frame) ** 2 / 2
    return RowGroups(None, codes) if expected_equal_pairs < 1 else None
