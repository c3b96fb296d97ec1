"""The statistics of a table's columns: counts and moments, which sites can pool exactly without sharing a row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ..identifiers import holds_ids
from ..words import MISSING, folded, with_stray_full_stop

ColumnKind = Literal["numbers", "dates", "categories", "nothing"]
_MOST_COUNTED = 1000  # Only this many of a column's categories are counted, the commonest.
_LARGEST_VALUE = 1e60  # Values are clipped to this, so that their fourth powers are finite.


@dataclass(frozen=True)
class CentralMoments:
    """The mean, and the second to fourth moments about it. Raw sums of powers would lose the digits of large values."""

    mean: float = 0.0
    m2: float = 0.0
    m3: float = 0.0
    m4: float = 0.0

    @classmethod
    def of(cls, values: Array) -> "CentralMoments":
        """Measure some values."""
        mean = values[0] + (values - values[0]).mean()  # This is exact for a constant.
        centred = values - mean
        squares = centred * centred
        return cls(
            float(mean), float(squares.mean()), float((squares * centred).mean()), float((squares * squares).mean())
        )

    @classmethod
    def pool(cls, parts: Sequence["CentralMoments"], counts: Sequence[int]) -> "CentralMoments":
        """Return the moments of all values together, given each part's moments and number of values."""
        means, m2, m3, m4 = np.array([(part.mean, part.m2, part.m3, part.m4) for part in parts]).T
        mean = means[0] + np.average(means - means[0], weights=counts)
        shift = means - mean
        about_pooled_mean = (
            m2 + shift**2,
            m3 + 3 * m2 * shift + shift**3,
            m4 + 4 * m3 * shift + 6 * m2 * shift**2 + shift**4,
        )
        return cls(float(mean), *(float(np.average(moment, weights=counts)) for moment in about_pooled_mean))

    @property
    def kurtosis(self) -> float:
        """How heavy the tails are: 3 for a normal distribution, and by convention 0 for a constant."""
        return self.m4 / self.m2**2 if self.m2**2 else 0.0


@dataclass(frozen=True)
class ColumnStatistics:
    """A summary of one column.

    Attributes:
        kind: What the column holds.
        rows: The number of rows.
        known: The number of rows that have a value.
        plain: The moments of the values.
        logarithmic: The moments of asinh(value).
        pairs_per_repeat: For whole numbers that hardly repeat within a site, the pairs of rows per repeated value.
        counts: The rows of each category, by its `folded` word.
        ids: The number of values at sites where the column holds IDs. Nothing else is measured there.
    """

    kind: ColumnKind
    rows: int
    known: int = 0
    plain: CentralMoments = CentralMoments()
    logarithmic: CentralMoments = CentralMoments()
    pairs_per_repeat: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    ids: int = 0

    @classmethod
    def of(cls, series: "pd.Series[Any]") -> "ColumnStatistics":
        """Measure a column."""
        kind = kind_of(series)
        if holds_ids(series):
            return cls(kind, len(series), int(series.count()), ids=int(series.count()))
        if kind == "categories":
            known, counts = count_categories(series)
            return cls(kind if known else "nothing", len(series), known, counts=counts)
        if kind == "nothing":
            return cls(kind, len(series))
        values = as_numbers(series)
        values = values[~np.isnan(values)]
        # The first values rule out most columns, at a fraction of the cost.
        may_be_serial = kind == "numbers" and _pairs_per_repeat(values[:2000])
        pairs_per_repeat = _pairs_per_repeat(values) if may_be_serial else 0
        plain = CentralMoments.of(values)
        logarithmic = CentralMoments.of(np.arcsinh(values))
        return cls(kind, len(series), len(values), plain, logarithmic, pairs_per_repeat)

    @classmethod
    def pool(cls, parts: Sequence["ColumnStatistics"]) -> "ColumnStatistics":
        """Combine the statistics of several sites. Those that have values must be of one kind."""
        rows = sum(part.rows for part in parts)
        parts = [part for part in parts if part.known]
        if not parts:
            return cls("nothing", rows)
        known = [part.known for part in parts]
        counts = sum((Counter(part.counts) for part in parts), Counter[str]())
        for word in with_stray_full_stop(counts):
            counts[word[:-1]] += counts.pop(word)
        hardly_repeats = all(part.pairs_per_repeat or part.known == 1 for part in parts)
        return cls(
            kind=parts[0].kind,
            rows=rows,
            known=sum(known),
            plain=CentralMoments.pool([part.plain for part in parts], known),
            logarithmic=CentralMoments.pool([part.logarithmic for part in parts], known),
            pairs_per_repeat=sum(part.pairs_per_repeat for part in parts) if hardly_repeats else 0,
            counts=dict(counts),
            ids=sum(part.ids for part in parts),
        )


def column_statistics(frame: pd.DataFrame) -> dict[str, ColumnStatistics]:
    """Measure every column of a frame."""
    return {str(name): ColumnStatistics.of(series) for name, series in frame.items()}


def kind_of(series: "pd.Series[Any]") -> ColumnKind:
    """Say what a typed column holds. Booleans count as numbers."""
    if pd.isna(series.array).all():
        return "nothing"
    if series.dtype.kind == "M":
        return "dates"
    return "numbers" if series.dtype.kind in "biuf" else "categories"


def as_numbers(series: "pd.Series[Any]") -> Array:
    """Return a column as floats, with booleans as 0 and 1, and dates as days since 1970."""
    if series.dtype.kind == "M":
        series = (series - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1)
    return np.clip(series.to_numpy(np.float64, na_value=np.nan), -_LARGEST_VALUE, _LARGEST_VALUE)


def category_codes(series: "pd.Series[Any]") -> tuple["pd.Index[Any]", Array]:
    """Return a column's categories, and each row's index among them, or -1 if its value is missing."""
    categorical = series.astype("category").cat
    return categorical.categories, categorical.codes.to_numpy()


def commonest_first(counts: dict[str, int]) -> list[tuple[str, int]]:
    """Sort categories by their count, and equally common ones by name."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def count_categories(series: "pd.Series[Any]") -> tuple[int, dict[str, int]]:
    """Return the number of rows with a value, and the counts of the commonest categories."""
    words, codes = category_codes(series)
    sizes = np.bincount(codes[codes >= 0], minlength=len(words))
    # Folding is slow, so only common spellings are folded. Several of them may be one category.
    spellings = min(np.count_nonzero(sizes), 10 * _MOST_COUNTED)
    counts: Counter[str] = Counter()
    for code in np.argsort(-sizes, kind="stable")[:spellings].tolist():
        counts[folded(str(words[code]))] += int(sizes[code])
    known = int(sizes.sum())
    for word in MISSING:
        known -= counts.pop(word, 0)
    return known, dict(commonest_first(counts)[:_MOST_COUNTED])


def _pairs_per_repeat(values: Array) -> int:
    """Return the pairs of values per repeated value, or 0 if there are fractions or over a twentieth repeat."""
    if (values % 1).any():
        return 0
    size = len(values)
    repeats = size - len(pd.unique(values))
    pairs = size * (size - 1) // 2
    return pairs // (1 + repeats) if 20 * repeats <= size else 0
