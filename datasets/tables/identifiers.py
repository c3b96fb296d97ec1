"""Columns that say whose row it is. They are no inputs, and rows that share a value belong in one split."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from .words import GAPS, column_key, folded

_WHO = "patient(en)?|paciente|subject|participant|person|individual|proband|respondent|customer|employee|student|donor"
_WHAT = "record|visit|encounter|admission|stay|sample|specimen|study|chart|account|row"
_TAG = "id|identifier|no|nr|nbr|num|number|nummer|#|key"
# From the weakest to the surest: a number of something, an ID of something, and a person's.
_NAMES = (
    rf"(.* )?({_TAG}|index|unnamed.*)|({_WHAT}) ?({_TAG})?",
    rf"(.* )?(id|identifier|uu?id|guid)|id .*|({_WHAT})id|(full |last |sur)?name",
    rf"(id ?)?({_WHO}|subj|case|user|member)( ?({_TAG}|code|name))?|(.*({_WHO})|pa?t) ?({_TAG})"
    r"|u?subjid|[ep]?id|(.* )?mrn|pseudonym|(nhs|medical record) ?(no|number)",
)
_MOST_EACH = 10  # Rows on average, for an ID that is not named as a person's.


def named_like_id(name: object) -> int:
    """From 0 for not at all, to 3 for a person's ID."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=#)|[-.:]", " ", str(name))
    return max((rank for rank, form in enumerate(_NAMES, 1) if re.fullmatch(form, column_key(spaced))), default=0)


def holds_ids(series: "pd.Series[Any]") -> bool:
    """By its name or by values such as P001, however often they repeat, unless they are as few as codes are."""
    rank = named_like_id(series.name)
    words = _first_words(series)
    serial = len({re.sub(r"\d+$", "0", word) for word in words}) == 1
    if (rank < 2 and not serial) or series.dtype.kind in "Mb":
        return False
    if series.dtype.kind == "f" and (series.dropna() % 1).any():
        return False
    distinct = series.nunique()
    return distinct >= 5 if rank == 3 else distinct >= max(10, series.count() / _MOST_EACH)


@dataclass(frozen=True)
class Groups:
    """Each row's group, counted from 0 in the order of the rows. `column` is None where rows are copies."""

    column: str | None
    codes: Rows

    @property
    def what(self) -> str:
        return f'with the same "{self.column}"' if self.column else "that are copies of each other"


def row_groups(frame: pd.DataFrame) -> Groups | None:
    """Rows that belong together: by the surest ID-like column that repeats, or else as copies. Leave the label out."""
    found = [
        (-named_like_id(name), int(codes.max()), column_key(name), Groups(str(name), codes))
        for name, series in frame.items()
        if (holds_ids(series) or _like_names(series)) and (codes := _codes(series)).max() + 1 < len(frame)
    ]
    return min(found, key=lambda one: one[:3])[3] if found else _copies(frame)


def _like_names(series: "pd.Series[Any]") -> bool:
    """Words in nearly every row, of which none is common enough to be a category."""
    return bool(_first_words(series)) and series.notna().mean() > 0.9 and series.value_counts().max() < 5


def _first_words(series: "pd.Series[Any]") -> list[str]:
    """Twenty distinct values, if there are as many and each has a letter. A dropped column's numbers are text too."""
    words = list(map(str, series.cat.categories[:20])) if isinstance(series.dtype, pd.CategoricalDtype) else []
    return words if len(words) == 20 and all(re.search(r"[^\W\d_]", word) for word in words) else []


def _codes(series: "pd.Series[Any]") -> Rows:
    """A row with no ID is on its own."""
    codes, values = pd.factorize(series)
    if len(values) == len(codes):
        return codes
    common = np.flatnonzero(np.bincount(codes[codes >= 0]) > 1)
    gaps: list[Any] = [
        -1,
        *(code for code, value in zip(common, values[common], strict=True) if folded(str(value)) in GAPS),
    ]
    return pd.factorize(np.where(np.isin(codes, gaps), -1 - np.arange(len(codes)), codes))[0]


def _copies(frame: pd.DataFrame) -> Groups | None:
    """Where a twentieth of the rows are copies, and the columns vary too much for even one to be chance."""
    if frame.empty:
        return None
    codes, distinct = pd.factorize(hashes_of(frame))
    if len(distinct) > 0.95 * len(frame):
        return None
    chance = np.prod([(series.value_counts(normalize=True, dropna=False) ** 2).sum() for _, series in frame.items()])
    return Groups(None, codes) if chance * len(frame) ** 2 < 2 else None


def hashes_of(frame: pd.DataFrame) -> Array:
    """A number a row, by its content."""
    return pd.util.hash_pandas_object(frame, index=False).to_numpy()
