"""What to know before trusting the scores: columns that give the label away, and classes too rare to learn."""

from typing import Any

import numpy as np
import pandas as pd

from ..datasets.moments import numbers
from ..shared import seeds
from ..shared.arrays import Array
from ..shared.records import Json
from .cohort import Cohort
from .findings import TITLES, listed
from .scores import chance, headline
from .target import Target

_MOST_ROWS, _MOST_BINS, _RARE = 20_000, 64, 10
# Shares of the way from chance to a perfect score, and how many times the next column's share stands out.
_GIVES_AWAY, _STRONG, _STANDS_OUT = 0.9, 0.5, 1.6


def single_columns(cohort: Cohort, used: dict[str, list[str]]) -> list[Json]:
    """The headline score of each column alone, best first. It is only reported, and steers no model."""
    rows = seeds.rng(0, "single columns").permutation(len(cohort.labels))[:_MOST_ROWS]
    labels, found = cohort.labels[rows], list[Json]()
    for party, columns in used.items():
        for column in columns:
            score = _alone(_bins(cohort.frames[party][column].take(rows)), cohort.target, labels)
            found.append({"party": party, "column": column, "score": score})
    return sorted(found, key=lambda one: -one["score"])


def leaks(columns: list[Json], target: Target) -> list[str]:
    shares = [(one["score"] - chance(target)) / (1 - chance(target)) for one in columns]
    title = TITLES["r2" if target.task == "regression" else "auc"]
    named = [f'"{one["column"]}" at {one["party"]} ({title} {one["score"]:.3f} alone)' for one in columns]
    cure = "If it is not known before the outcome, leave it out with --drop."
    if given := [name for name, share in zip(named, shares, strict=True) if share >= _GIVES_AWAY]:
        return [f"Column {name} gives the label away. {cure}" for name in given[:5]]
    if len(shares) > 2 and shares[0] >= max(_STRONG, _STANDS_OUT * shares[1]):
        return [f"Column {named[0]} is far stronger than any other, and may leak the label. {cure}"]
    return []


def rare_classes(target: Target, labels: Array) -> list[str]:
    if not target.classes:
        return []
    counts = np.bincount(labels, minlength=len(target.classes))
    rare = [f'"{name}" ({count})' for name, count in zip(target.classes, counts, strict=True) if count < _RARE]
    return [f"Classes with under {_RARE} rows are hard to learn and to score: {listed(rare, 5)}."] if rare else []


def _bins(series: "pd.Series[Any]") -> Array:
    """Each row's category or quantile, and 0 where the value is missing."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return series.cat.codes.to_numpy(np.int64) + 1
    values, most = numbers(series), min(int(len(series) ** 0.5), _MOST_BINS)
    known = values[~np.isnan(values)]
    edges = np.unique(known)
    if len(edges) > most:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, most + 1), method="lower"))
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)


def _alone(bins: Array, target: Target, labels: Array) -> float:
    """Each half of the rows is predicted by the other half's mean label in the same bin."""
    values = np.eye(len(target.classes))[labels] if target.task == "multiclass" else labels[:, None].astype(float)
    scores, first = [], np.arange(len(labels)) % 2 == 0
    for half in (first, ~first):
        means = pd.DataFrame(values[half]).groupby(bins[half]).mean().reindex(bins[~half]).to_numpy()
        means = np.where(np.isnan(means), values[half].mean(axis=0), means)
        scores.append(headline(target, labels[~half], means if target.task == "multiclass" else means[:, 0]))
    return float(np.mean([score for score in scores if score is not None] or chance(target)))
