"""Rows of totals and means, which are no records."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ....shared.arrays import Rows
from ....shared.errors import InputError

SUMMARY = r"(?i)((.* |sub-?|grand)?totals?|sum(me)?|gesamt|overall|average|avg|mean|median|mittelwert) ?(\(.*\))?:?"
_STATISTICS = ("count", "sum", "mean", "std")
_MANY = 20  # Rows, among which a word that stands alone is no ordinary value.


def summary_error(place: str) -> InputError:
    return InputError(f"{place} is a row of totals or means. Remove all such rows, since every row is a record.")


def refuse_summaries(frame: pd.DataFrame, place: Callable[[int], str]) -> None:
    """By each row's first word. "Total" and "Average" are also ordinary categories, so more must speak for it."""
    wordless = np.ones(len(frame), bool)
    for _, series in frame.select_dtypes("category").items():
        words = series.cat.categories.astype(str)
        codes = series.cat.codes.to_numpy()
        marked = np.append(words.str.fullmatch(SUMMARY), False)[codes]
        if len(rows := np.flatnonzero(marked & wordless)):
            others = codes[~marked & (codes >= 0)]
            among_ids = len(others) >= _MANY and 2 * len(np.unique(others)) > len(others)
            at_the_end = rows[0] == len(frame) - len(rows) >= _MANY and len(set(codes[rows])) == marked.sum()
            if among_ids or at_the_end or _add_up(frame, rows):
                raise summary_error(place(rows[0]))
        if not (wordless := wordless & (codes < 0)).any():
            break


def _add_up(frame: pd.DataFrame, rows: Rows) -> bool:
    """Whether most numbers in `rows` are the sum or mean of the records since the last of them, or of all records."""
    numbers = frame.select_dtypes(float)
    if numbers.empty:
        return False
    records = numbers.drop(index=pd.Index(rows))
    told = numbers.iloc[rows].to_numpy()
    fits = np.zeros(told.shape, bool)
    for blocks, own in ((np.searchsorted(rows, records.index), range(len(rows))), (0 * records.index, [0] * len(rows))):
        grouped = records.groupby(blocks)
        count, total, mean, spread = (grouped.agg(how).reindex(own).to_numpy(float) for how in _STATISTICS)
        # Any record is the sum of one like it, and the mean of several.
        fits |= ((count > 1) & np.isclose(told, total, rtol=0.002)) | (np.abs(told - mean) < 0.03 * spread)
    telling = np.nan_to_num(told) != 0
    return bool(2 * fits[telling].sum() > telling.sum())
