"""Recognizing rows of totals and means, which are no records."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ....shared.arrays import Rows
from ....shared.errors import InputError

SUMMARY_PATTERN = (
    r"(?i)((.* |sub-?|grand)?totals?|sum(me)?|gesamt|overall|average|avg|mean|median|mittelwert) ?(\(.*\))?:?"
)
_MANY_ROWS = 20  # Among this many rows, a word that stands alone is no ordinary value.


def summary_error(location: str) -> InputError:
    """Make the error for a summary row at `location`."""
    return InputError(f"{location} is a row of totals or means. Remove all such rows, since every row is a record.")


def refuse_summaries(frame: pd.DataFrame, locate: Callable[[int], str]) -> None:
    """Refuse a row whose first word is like "Total". That can be an ordinary category, so more must speak for it."""
    no_word_yet = np.ones(len(frame), bool)
    for _, series in frame.select_dtypes("category").items():
        words = series.cat.categories.astype(str)
        codes = series.cat.codes.to_numpy()
        # The appended entry serves the code -1, which pandas gives to missing values.
        has_summary_word = np.append(words.str.fullmatch(SUMMARY_PATTERN), False)[codes]
        rows = np.flatnonzero(has_summary_word & no_word_yet)
        if len(rows):
            others = codes[~has_summary_word & (codes >= 0)]
            among_ids = len(others) >= _MANY_ROWS and 2 * len(np.unique(others)) > len(others)
            at_the_end = rows[0] >= _MANY_ROWS and rows[0] + len(rows) == len(frame)
            each_word_once = len(set(codes[rows])) == has_summary_word.sum()
            if among_ids or (at_the_end and each_word_once) or _summarize_other_rows(frame, rows):
                raise summary_error(locate(int(rows[0])))
        no_word_yet &= codes < 0
        if not no_word_yet.any():
            break


def _summarize_other_rows(frame: pd.DataFrame, rows: Rows) -> bool:
    """Say whether most numbers in `rows` are a sum or mean: of the records since the last such row, or of all."""
    numbers = frame.select_dtypes(float)
    if numbers.empty:
        return False
    records = numbers.drop(index=pd.Index(rows))
    stated = numbers.iloc[rows].to_numpy()
    # Each way to group the records gives every record's block, and the block that each of `rows` would summarize.
    subtotals = (np.searchsorted(rows, records.index), np.arange(len(rows)))
    grand_total = (np.zeros(len(records), int), np.zeros(len(rows), int))
    fits = np.zeros(stated.shape, bool)
    for block_of_record, block_of_row in (subtotals, grand_total):
        blocks = records.groupby(block_of_record)
        found = {how: blocks.agg(how).reindex(block_of_row).to_numpy(float) for how in ("count", "sum", "mean", "std")}
        # A block of one record does not count, since any record is the sum of another like it.
        fits |= (found["count"] > 1) & np.isclose(stated, found["sum"], rtol=0.002)
        fits |= np.abs(stated - found["mean"]) < 0.03 * found["std"]
    is_nonzero = np.nan_to_num(stated) != 0
    return bool(2 * fits[is_nonzero].sum() > is_nonzero.sum())
