"""What a holder of rows tells about its columns: counts and means of powers, which pool exactly, and never a row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ..identifiers import holds_ids
from ..words import MISSING, folded, with_stray_stops

Kind = Literal["numbers", "dates", "categories", "nothing"]
_MOST_TOLD = 1000  # Of a column's categories, the commonest.


@dataclass(frozen=True)
class Spread:
    """The mean, and the second to fourth moments about it. Raw sums would lose the digits of large values."""

    mean: float = 0.0
    m2: float = 0.0
    m3: float = 0.0
    m4: float = 0.0

    @classmethod
    def of(cls, values: Array) -> "Spread":
        mean = values[0] + (values - values[0]).mean()  # Exact for a constant.
        apart = values - mean
        squares = apart * apart
        return cls(float(mean), *(float(power.mean()) for power in (squares, squares * apart, squares * squares)))

    @classmethod
    def pool(cls, parts: Sequence["Spread"], counts: Sequence[int]) -> "Spread":
        means, m2, m3, m4 = np.array([(part.mean, part.m2, part.m3, part.m4) for part in parts]).T
        mean = means[0] + np.average(means - means[0], weights=counts)
        d = means - mean
        about_mean = (m2 + d**2, m3 + 3 * m2 * d + d**3, m4 + 4 * m3 * d + 6 * m2 * d**2 + d**4)
        return cls(float(mean), *(float(np.average(moment, weights=counts)) for moment in about_mean))

    @property
    def kurtosis(self) -> float:
        return self.m4 / self.m2**2 if self.m2**2 else 0.0


@dataclass(frozen=True)
class Moments:
    """One column. `known` rows have a value.

    Where values are whole numbers that hardly repeat within a site, `unequal` is the number of pairs for each repeat.
    `ids` counts the values at sites where the column holds IDs by its name. Nothing else is told of those.
    """

    kind: Kind
    rows: int
    known: int = 0
    plain: Spread = Spread()
    logarithmic: Spread = Spread()
    unequal: int = 0
    counts: dict[str, int] = field(default_factory=dict)
    ids: int = 0

    @classmethod
    def of(cls, series: "pd.Series[Any]") -> "Moments":
        kind = kind_of(series)
        if holds_ids(series):
            return cls(kind, len(series), int(series.count()), ids=int(series.count()))
        if kind == "categories":
            words, codes = category_codes(series)
            counts: Counter[str] = Counter()
            sizes = np.bincount(codes[codes >= 0], minlength=len(words))
            for place in np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), 10 * _MOST_TOLD)]:
                counts[folded(str(words[place]))] += int(sizes[place])
            known = int(sizes.sum()) - sum(counts.pop(word, 0) for word in MISSING)
            told = dict(commonest(counts)[:_MOST_TOLD])
            return cls(kind if known else "nothing", len(series), known, counts=told)
        if kind == "nothing":
            return cls(kind, len(series))
        values = numbers(series)
        values = values[~np.isnan(values)]
        unequal = _unequal(values) if kind == "numbers" and _unequal(values[:2000]) else 0
        return cls(kind, len(series), len(values), Spread.of(values), Spread.of(np.arcsinh(values)), unequal)

    @classmethod
    def pool(cls, parts: Sequence["Moments"]) -> "Moments":
        """The parts that have values must be of one kind."""
        rows = sum(part.rows for part in parts)
        parts = [part for part in parts if part.known]
        if not parts:
            return cls("nothing", rows)
        known = [part.known for part in parts]
        plain = Spread.pool([part.plain for part in parts], known)
        logarithmic = Spread.pool([part.logarithmic for part in parts], known)
        counts = sum((Counter(part.counts) for part in parts), Counter[str]())
        for word in with_stray_stops(counts):
            counts[word[:-1]] += counts.pop(word)
        unequal = all(part.unequal or part.known == 1 for part in parts) * sum(part.unequal for part in parts)
        return cls(
            parts[0].kind, rows, sum(known), plain, logarithmic, unequal, dict(counts), sum(p.ids for p in parts)
        )


def moments(frame: pd.DataFrame) -> dict[str, Moments]:
    return {str(name): Moments.of(series) for name, series in frame.items()}


def kind_of(series: "pd.Series[Any]") -> Kind:
    if pd.isna(series.array).all():
        return "nothing"
    return "dates" if series.dtype.kind == "M" else "numbers" if series.dtype.kind in "biuf" else "categories"


def numbers(series: "pd.Series[Any]") -> Array:
    """Booleans are 0 and 1, and dates are days since 1970."""
    if series.dtype.kind == "M":
        series = (series - pd.Timestamp(0, unit="s")) / pd.Timedelta(days=1)
    return np.clip(series.to_numpy(np.float64, na_value=np.nan), -1e60, 1e60)  # So that fourth powers are finite.


def category_codes(series: "pd.Series[Any]") -> tuple["pd.Index[Any]", Array]:
    values = series.astype("category").cat
    return values.categories, values.codes.to_numpy()


def commonest(counts: dict[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def _unequal(values: Array) -> int:
    size = len(values)
    repeats = size if (values % 1).any() else size - len(pd.unique(values))
    return size * (size - 1) // 2 // (1 + repeats) if 20 * repeats <= size else 0
