"""Encoding one column as a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ..identifiers import named_like_id
from ..words import GAPS, MISSING, folded, tidy, without_zero_decimals
from .moments import ColumnKind, ColumnStatistics, as_numbers, category_codes, commonest_first, kind_of

MOST_CATEGORIES = 100  # Of one column, that get an input of their own.
_FEWEST_CATEGORIES = 10
_FEWEST_CATEGORY_ROWS = 5  # The rows that a category needs for an input; fewer in a table of under 100 rows.
_MOST_CATEGORY_CELLS = 100_000_000  # Rows times one-hot inputs, which bounds the memory of a long table.
_CLIPPED_AT = 6.0  # Standard deviations.


@dataclass(frozen=True)
class ColumnEncoding:
    """How one column becomes inputs. The field names are keys in stored runs.

    Attributes:
        name: The column's name.
        kind: What it held in training.
        gap: Whether the last input marks missing values.
        scales: The mean and standard deviation of the values, and for a long tail also of asinh(value). Each pair gives
            one standardized input.
        categories: The categories that have a one-hot input.
        other: Whether one more input takes rare and unseen categories.
    """

    name: str
    kind: ColumnKind
    gap: bool
    scales: Sequence[Sequence[float]] = ()
    categories: Sequence[str] = ()
    other: bool = False

    @property
    def width(self) -> int:
        """The number of inputs."""
        return len(self.scales) + len(self.categories) + int(self.other) + int(self.gap)

    @property
    def category_inputs(self) -> dict[str, int]:
        """The input of each category, by its `folded` word, with or without a final full stop."""
        exact = {folded(word): index for index, word in enumerate(self.categories)}
        variants = {word[:-1] if word.endswith(".") else f"{word}.": index for word, index in exact.items()}
        return variants | exact

    def is_missing(self, series: "pd.Series[Any]") -> Array:
        """Mark the rows that have no value."""
        missing = MISSING if self.categories else GAPS
        words = category_codes(series)[0] if kind_of(series) == "categories" else ()
        missing_words = [word for word in words if folded(str(word)) in missing]
        return (series.isna() | series.isin(missing_words)).to_numpy()

    def write(self, series: "pd.Series[Any]", out: Array) -> None:
        """Encode the column into `out`, which must be zero. A missing number stays zero, which is the mean."""
        if not self._has_values(series):
            out[:, -1] = self.gap
        elif self.kind == "categories":
            self._write_categories(series, out)
        else:
            self._write_numbers(as_numbers(series), out)

    def plain_values(self, series: "pd.Series[Any]") -> Array:
        """Return the column as float64, neither scaled nor clipped, with NaN where a value is missing.

        A category becomes its position in `categories`, and any other becomes their number. A column that had
        only one number in training counts as one category.
        """
        if not self._has_values(series):
            return np.full(len(series), np.nan)
        if self.kind != "categories":
            values = as_numbers(series)
            return values if self.scales else 0 * values
        return self._category_numbers(series, other=len(self.categories), missing=np.nan).astype(np.float64)

    def spellings(self, series: "pd.Series[Any]") -> list[str]:
        """Return how the column most often spells each of the `categories` that is common in it."""
        if not self.categories:
            return []
        counts = series.value_counts(ascending=True)
        words = [without_zero_decimals(tidy(str(word))) for word in counts.index[counts >= _FEWEST_CATEGORY_ROWS]]
        return list({folded(word): word for word in words if folded(word) in self.categories}.values())

    def _has_values(self, series: "pd.Series[Any]") -> bool:
        """Say whether the column holds anything, and refuse values of another kind than in training."""
        kind = kind_of(series)
        unexpected_words = kind == "categories" and self.kind != "categories"
        if unexpected_words and all(folded(str(word)) in GAPS for word in series.dropna().unique()):
            kind = "nothing"
        if kind not in ("nothing", self.kind):
            example = series.dropna().iloc[0]
            raise InputError(
                f'Column "{self.name}" held {self.kind} in training, and here holds {kind} such as "{example}". '
                "Write its values as they were then."
            )
        return kind != "nothing"

    def _category_numbers(self, series: "pd.Series[Any]", *, other: float, missing: float) -> Array:
        """Return each row's position in `categories`, or else the number for an `other` or a `missing` value."""
        number_of_word = self.category_inputs | dict.fromkeys(MISSING, missing)
        words, codes = category_codes(series)
        number_of_code = [number_of_word.get(folded(str(word)), other) for word in words.tolist()]
        # The last entry serves the code -1, which pandas gives to missing values.
        return np.array([*number_of_code, missing])[codes]

    def _write_categories(self, series: "pd.Series[Any]", out: Array) -> None:
        no_input = -1
        missing_input = self.width - 1 if self.gap else no_input
        other_input = len(self.categories) if self.other else no_input
        inputs = self._category_numbers(series, other=other_input, missing=missing_input)
        rows = np.flatnonzero(inputs != no_input)
        out[rows, inputs[rows]] = 1

    def _write_numbers(self, values: Array, out: Array) -> None:
        missing = np.isnan(values)
        for index, (mean, deviation) in enumerate(self.scales):
            transformed = values if index == 0 else np.arcsinh(values)
            scores = ((transformed - mean) / deviation).clip(-_CLIPPED_AT, _CLIPPED_AT)
            out[:, index] = np.where(missing, 0, scores)
        if self.gap:
            out[:, -1] = missing


def category_limit(columns: list[ColumnStatistics]) -> int:
    """Return how many categories per column can have an input before the encoded table grows too large."""
    sizes = np.array([len(_frequent_categories(column)) for column in columns])
    rows = max((column.rows for column in columns), default=0)
    limit = MOST_CATEGORIES
    while limit > _FEWEST_CATEGORIES and rows * sizes.clip(0, limit).sum() > _MOST_CATEGORY_CELLS:
        limit -= 1
    return limit


def choose_encoding(name: str, column: ColumnStatistics, most_categories: int) -> ColumnEncoding | str:
    """Return the column's encoding, or the reason why it gives no input."""
    if not column.known:
        return "it has no values"
    if column.ids:
        return "it seems to hold IDs"
    if column.kind == "categories":
        return _encode_categories(name, column, most_categories)
    return _encode_numbers(name, column)


def _frequent_categories(column: ColumnStatistics) -> list[str]:
    fewest = min(_FEWEST_CATEGORY_ROWS, max(2, column.rows // 20))
    return [word for word, count in commonest_first(column.counts) if count >= fewest]


def _encode_categories(name: str, column: ColumnStatistics, most_categories: int) -> ColumnEncoding | str:
    if list(column.counts.values()) == [column.rows]:
        return "it is constant"
    kept = sorted(_frequent_categories(column)[:most_categories])
    if not kept:
        return "its values hardly repeat, like IDs or free text"
    has_others = sum(column.counts[word] for word in kept) < column.known
    return ColumnEncoding(name, column.kind, column.known < column.rows, categories=kept, other=has_others)


def _encode_numbers(name: str, column: ColumnStatistics) -> ColumnEncoding | str:
    has_missing = column.known < column.rows
    plain = column.plain
    if not plain.m2:
        return ColumnEncoding(name, column.kind, has_missing) if has_missing else "it is constant"
    # Serial numbers fill their span without repeating, where measurements would have repeated five times as often.
    span = (12 * plain.m2) ** 0.5  # Of evenly spread values with this variance.
    is_serial = span < min(3 * column.known, column.pairs_per_repeat / 5)
    if column.pairs_per_repeat and (is_serial or named_like_id(name)):
        return "its whole numbers hardly repeat, like IDs"
    # A long tail squeezes the usual values together, and a logarithm spreads them out again. A normal's kurtosis is 3.
    has_long_tail = plain.kurtosis > 6 and 0 < column.logarithmic.kurtosis < 0.9 * plain.kurtosis
    used = [plain, column.logarithmic] if has_long_tail else [plain]
    return ColumnEncoding(name, column.kind, has_missing, [[moments.mean, moments.m2**0.5] for moments in used])
