"""Checking each site's training rows against sums over all sites.

A site computes its `sums`, which have the same shapes everywhere and only need adding up. It then checks itself against
the total. So no one needs another single site's figures, and a simulation does just what a deployment does.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ...shared.arrays import Array, Rows
from ...shared.data_problems import DataProblem
from ...shared.storage.run_folder import Json
from ...shared.tasks.multilabel import Multilabel
from ...shared.tasks.survival import EVENT, TIME
from ...shared.tasks.task import Task
from ..tables.features.encoder import Features
from ..tables.features.moments import as_numbers, kind_of
from .categories import category_sums, check_categories
from .direction import Association, standardized
from .numbers import NumberSums, check_numbers

CheckSums = dict[str, Array]
MOST_ROWS = 5000  # Of one site. More would cost time and change no verdict.
_MOST_LABELS = 30
_FEWEST_FOR_EMPTY = 10
_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Outcomes:
    """What some rows are to predict, in the two forms that can be checked.

    Attributes:
        directed: Each label column's name and values, as numbers. A label with many classes has one entry per class.
        amounts: The label columns that have a unit, such as a length of stay or a follow-up time, by name.
    """

    directed: Sequence[tuple[str, Array]]
    amounts: Mapping[str, Array]

    @classmethod
    def of(cls, task: Task, labels: Array, about: Json) -> Self:
        """Take the labels of some rows, given what the records say `about` their table."""
        columns = label_columns(task, labels, about)
        if task.classes:
            # Of two classes, the first would only mirror the second.
            numbers = range(1 if len(task.classes) == 2 else 0, min(len(task.classes), _MOST_LABELS))
            return cls([(about["label"], (labels == number).astype(float)) for number in numbers], {})
        amounts = {about["time"]: columns.pop(about["time"])} if "time" in about else {}
        return cls(list(columns.items())[:_MOST_LABELS], columns if labels.ndim == 1 else amounts)


@dataclass(frozen=True)
class EncodedRows:
    """Rows of a table as arrays, which are quick to divide among many simulated sites.

    Attributes:
        features: The encoding that the sites agreed on.
        x: The rows' inputs.
        numbers: The values of each column of numbers, with NaN where one is missing.
    """

    features: Features
    x: Array
    numbers: dict[str, Array]

    @classmethod
    def of(cls, frame: pd.DataFrame, features: Features) -> Self:
        numbers = {
            encoding.name: _numbers(series)
            for encoding, series in features.with_columns(frame)
            if encoding.kind == "numbers"
        }
        return cls(features, features.transform(frame), numbers)

    def part(self, rows: slice) -> Self:
        return replace(self, x=self.x[rows], numbers={name: values[rows] for name, values in self.numbers.items()})


class SiteCheck:
    """One site's part in the checks, given its `sampled` training rows and their labels."""

    def __init__(self, site: str, rows: EncodedRows, outcomes: Outcomes) -> None:
        self._site = site
        self._empty: list[str] = []
        self._categories: dict[str, tuple[Sequence[str], Array]] = {}
        start = 0
        for encoding in rows.features.encodings:
            inputs = rows.x[:, start : start + encoding.width]
            start += encoding.width
            if encoding.gap and len(inputs) >= _FEWEST_FOR_EMPTY and inputs[:, -1].mean() > _NEARLY_ALL:
                self._empty.append(encoding.name)
            if encoding.categories:
                counts = np.count_nonzero(inputs[:, : len(encoding.categories)], axis=0)
                self._categories[encoding.name] = (encoding.categories, counts)
        numbers = {**rows.numbers, **outcomes.amounts}
        self._numbers = {name: NumberSums.of(values[~np.isnan(values)]) for name, values in numbers.items()}
        self._known = {name: int(np.isfinite(values).sum()) for name, values in numbers.items()}
        inputs = standardized(rows.x)
        self._associations = [(name, Association.of(inputs, target)) for name, target in outcomes.directed]

    def sums(self) -> CheckSums:
        """Return this site's part of the sums."""
        categories = [category_sums(counts) for _, counts in self._categories.values()]
        return {
            "numbers": np.array(list(self._numbers.values()), np.float64),
            "categories": np.concatenate([np.zeros((2, 0)), *categories], axis=1),
            "associations": np.array([association.sums() for _, association in self._associations], np.float64),
        }

    def problems(self, pooled: CheckSums) -> list[DataProblem]:
        """Return what looks wrong at this site, given the total of all sites' `sums`."""
        found: list[DataProblem | None] = [DataProblem("empty", column) for column in self._empty]
        for (column, own), sums in zip(self._numbers.items(), pooled["numbers"].tolist(), strict=True):
            found.append(check_numbers(column, own, self._known[column], NumberSums(*sums)))
        start = 0
        for column, (words, counts) in self._categories.items():
            found.append(check_categories(column, words, counts, pooled["categories"][:, start : start + len(words)]))
            start += len(words)
        for (column, association), sums in zip(self._associations, pooled["associations"], strict=True):
            found.append(association.check(column, sums))
        # Several classes of one label can show the same problem.
        return [replace(problem, source=self._site) for problem in dict.fromkeys(found) if problem]


def label_columns(task: Task, labels: Array, about: Json) -> dict[str, Array]:
    """Return some rows' labels by the names of the columns that they came from."""
    if "time" in about:
        return {about["label"]: labels[:, EVENT], about["time"]: labels[:, TIME]}
    if isinstance(task, Multilabel):
        return dict(zip(task.names, labels.T.astype(float), strict=True))
    return {about["label"]: labels}


def sampled(rows: Rows) -> Rows:
    """Return the training rows that a site checks: all, or a fixed random choice of them."""
    if len(rows) <= MOST_ROWS:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), MOST_ROWS, replace=False))]


def add_up(parts: Iterable[CheckSums]) -> CheckSums:
    """Return the total of the sites' sums."""
    total: CheckSums = {}
    for part in parts:
        total = {name: total.get(name, 0) + sums for name, sums in part.items()}
    return total


def check_sites(checks: Sequence[SiteCheck]) -> list[DataProblem]:
    """Run the checks of all sites on one machine."""
    pooled = add_up(check.sums() for check in checks)
    return [problem for check in checks for problem in check.problems(pooled)]


def known_numbers(series: "pd.Series[Any]") -> Array:
    """Return the numbers in a column, without its missing values."""
    values = _numbers(series)
    return values[~np.isnan(values)]


def _numbers(series: "pd.Series[Any]") -> Array:
    """Return a column as floats. One that holds only words such as "unknown" has no values."""
    return as_numbers(series) if kind_of(series) == "numbers" else np.full(len(series), np.nan)
