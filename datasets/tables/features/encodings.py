"""One column as a network's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ....shared.arrays import Array
from ....shared.errors import InputError
from ..identifiers import named_like_id
from ..words import GAPS, MISSING, folded
from .moments import Kind, Moments, category_codes, commonest, kind_of, numbers

MOST_CATEGORIES = 100  # With an input of their own, in one column.
_FEWEST = 5  # The rows that a category needs for that; fewer in a table of under 100 rows.
_ROOM = 100_000_000  # Rows times inputs for all categories, which bounds the memory of a long table.
_FARTHEST = 6.0  # Standard deviations.


@dataclass(frozen=True)
class Encoding:
    """One column's inputs: a standard score for each (mean, deviation) in `scales`, or one input a category.

    The second scale is that of asinh(value). `other` takes rare and unseen categories, and `gap` marks missing values.
    """

    name: str
    kind: Kind
    gap: bool
    scales: Sequence[Sequence[float]] = ()
    categories: Sequence[str] = ()
    other: bool = False

    @property
    def width(self) -> int:
        return len(self.scales) + len(self.categories) + self.other + self.gap

    @property
    def places(self) -> dict[str, int]:
        """Each category's input, by its `folded` word, with or without a final full stop."""
        exact = {folded(word): place for place, word in enumerate(self.categories)}
        return {word[:-1] if word.endswith(".") else f"{word}.": place for word, place in exact.items()} | exact

    def write(self, series: "pd.Series[Any]", out: Array) -> None:
        """Fill `out`, which is zero. So a missing number stands at the mean."""
        kind = kind_of(series)
        if kind == "categories" != self.kind and all(folded(str(word)) in GAPS for word in series.dropna().unique()):
            kind = "nothing"
        if kind not in (self.kind, "nothing"):
            example = series.dropna().iloc[0]
            raise InputError(
                f'Column "{self.name}" held {self.kind} in training, and here holds {kind} such as "{example}". '
                "Write its values as they were then."
            )
        if kind == "nothing":
            out[:, -1] = self.gap
        elif kind == "categories":
            words, codes = category_codes(series)
            gap = self.width - 1 if self.gap else -1
            other = len(self.categories) if self.other else -1
            own = self.places | dict.fromkeys(MISSING, gap)
            places = np.array([*(own.get(folded(str(word)), other) for word in words.tolist()), gap])[codes]
            rows = np.flatnonzero(places >= 0)
            out[rows, places[rows]] = 1
        else:
            values = numbers(series)
            missing = np.isnan(values)
            for place, (mean, deviation) in enumerate(self.scales):
                scores = ((np.arcsinh(values) if place else values) - mean) / deviation
                out[:, place] = np.where(missing, 0, scores.clip(-_FARTHEST, _FARTHEST))
            if self.gap:
                out[:, -1] = missing


def most_categories(columns: list[Moments]) -> int:
    sizes = np.array([len(_frequent(column)) for column in columns])
    rows = max((column.rows for column in columns), default=0)
    return next((most for most in range(MOST_CATEGORIES, 10, -1) if rows * sizes.clip(0, most).sum() <= _ROOM), 10)


def _frequent(column: Moments) -> list[str]:
    fewest = min(_FEWEST, max(2, column.rows // 20))
    return [word for word, count in commonest(column.counts) if count >= fewest]


def decide(name: str, column: Moments, most: int) -> Encoding | str:
    """The column's encoding, or why it has none."""
    gap = column.known < column.rows
    if not column.known:
        return "it has no values"
    if column.ids:
        return "it seems to hold IDs"
    if column.kind == "categories":
        if list(column.counts.values()) == [column.rows]:
            return "it is constant"
        kept = sorted(_frequent(column)[:most])
        if not kept:
            return "its values hardly repeat, like IDs or free text"
        other = sum(column.counts[word] for word in kept) < column.known
        return Encoding(name, column.kind, gap, categories=kept, other=other)
    plain = column.plain
    logarithmic = column.logarithmic
    if not plain.m2:
        return Encoding(name, column.kind, gap) if gap else "it is constant"
    # Measurements packed this densely would have repeated 5 times as often. An even spread spans √(12 · variance).
    dense = (12 * plain.m2) ** 0.5 < min(3 * column.known, column.unequal / 5)
    if column.unequal and (dense or named_like_id(name)):
        return "its whole numbers hardly repeat, like IDs"
    # A long tail squeezes the usual values together, and a logarithm spreads them out again. The normal's is 3.
    tailed = plain.kurtosis > 6 and 0 < logarithmic.kurtosis < 0.9 * plain.kurtosis
    spreads = [plain, logarithmic] if tailed else [plain]
    return Encoding(name, column.kind, gap, [[spread.mean, spread.m2**0.5] for spread in spreads])
