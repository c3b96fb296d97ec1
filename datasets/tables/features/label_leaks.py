"""Columns that predict the label by themselves. That is only reported, and steers no model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ....shared import seeds
from ....shared.arrays import Array, Rows
from ...reporting.notes import GIVES_AWAY
from .moments import numbers

_MOST_ROWS = 20_000
_FEWEST_ROWS = 30
_MOST_BINS = 64
_ROOM = 20_000_000  # Rows times columns times classes, which bounds the time.


def scores_alone(
    frame: pd.DataFrame, labels: Array, *, regression: bool = False, rows: Rows | None = None
) -> dict[str, float]:
    """Each column's R², or its AUC, each class against the rest. `labels` are those of `rows`, by default of all."""
    classes = 1 if regression else len(np.unique(labels))
    most = min(_MOST_ROWS, max(400, _ROOM // max(1, classes * frame.shape[1])))
    drawn = seeds.rng(0, "single columns").permutation(len(labels))[:most]
    labels = labels[drawn]
    rows = drawn if rows is None else rows[drawn]
    truth = (labels[:, None] if regression else labels[:, None] == np.unique(labels)).astype(float)
    return {str(name): _alone(_bins(series.take(rows)), truth, regression) for name, series in frame.items()}


def giving_away(frame: pd.DataFrame, classes: Array, rows: Rows) -> Mapping[str, float]:
    """The AUC of the columns that all but settle the `classes` of `rows`."""
    scores = scores_alone(frame, classes, rows=rows) if len(rows) >= _FEWEST_ROWS else {}
    return {name: round(score, 3) for name, score in scores.items() if 2 * score - 1 >= GIVES_AWAY}


def _bins(series: "pd.Series[Any]") -> Array:
    """Each row's category or quantile, and 0 where the value is missing."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return pd.factorize(series)[0] + 1
    values = numbers(series)
    most = min(int(len(series) ** 0.5), _MOST_BINS)
    known = values[~np.isnan(values)]
    edges = np.unique(known)
    if len(edges) > most:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, most + 1), method="lower"))
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)


def _alone(bins: Array, truth: Array, regression: bool) -> float:
    """Each half of the rows is predicted by the other half's mean label in the same bin."""
    scores = list[float]()
    first = np.arange(len(bins)) % 2 == 0
    for half in (first, ~first):
        sums = np.zeros((bins.max() + 1, truth.shape[1]))
        sizes = np.bincount(bins[half], minlength=bins.max() + 1)
        np.add.at(sums, bins[half], truth[half])
        means = np.where(sizes[:, None], sums / sizes.clip(1)[:, None], truth[half].mean(axis=0))
        varies = np.ptp(truth[~half], axis=0) > 0
        held = truth[~half][:, varies]
        guessed = means[bins[~half]][:, varies]
        if regression:
            scores += list(1 - ((guessed - held) ** 2).mean(axis=0) / held.var(axis=0))
        else:  # Mann and Whitney's U.
            ranks = (pd.DataFrame(guessed).rank().to_numpy() * held).sum(axis=0)
            count = held.sum(axis=0)
            scores += list((ranks - count * (count + 1) / 2) / (count * (len(held) - count)))
    return float(np.mean(scores)) if scores else 0.0 if regression else 0.5
