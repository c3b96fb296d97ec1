"""Finding columns that give the label away. They are only reported, and steer no model.

A high score alone does not show a leak: a tumour's size tells malignant from benign with an AUC of 0.97. But such a
measurement varies smoothly and its classes overlap, whereas a copy of the label has a few values or clusters.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from ....shared import seeds
from ....shared.arrays import Array, Rows
from .moments import as_numbers

_MOST_ROWS = 20_000
_FEWEST_ROWS = 30
_MOST_BINS = 64
_MOST_WORK = 20_000_000  # Rows times columns times classes, which bounds the time.
# The scores from which a column with a few common values, or any column beside a numeric label, is a near copy.
_COPY_AUC = 0.95
_COPY_R2 = 0.9
# The AUC from which a measurement separates the classes too well to be honest.
_SEPARATING_AUC = 0.995


def scores_alone(
    frame: pd.DataFrame, labels: Array, *, regression: bool = False, rows: Rows | None = None
) -> dict[str, float]:
    """Score how well each column predicts the label by itself.

    Args:
        frame: The columns.
        labels: The labels of `rows`.
        regression: Whether the labels are amounts and not classes.
        rows: The rows to use. The default is all.

    Returns:
        Each column's R², or its mean AUC of each class against the rest.
    """
    return {
        name: _held_out_score(_quantile_bins(series), targets, regression)
        for name, series, targets in _sampled_columns(frame, labels, regression, rows)
    }


def leak_scores(
    frame: pd.DataFrame, labels: Array, rows: Rows | None = None, *, regression: bool = False
) -> dict[str, float]:
    """Find the copies, recodings and near copies of the label. The arguments and scores are as in `scores_alone`."""
    if len(labels) < _FEWEST_ROWS:
        return {}
    leaks = {}
    for name, series, targets in _sampled_columns(frame, labels, regression, rows):
        score = _held_out_score(_quantile_bins(series), targets, regression)
        is_leak = score >= _COPY_R2 if regression else _copies_classes(series, targets, score)
        if is_leak:
            leaks[name] = round(score, 3)
    return leaks


def _sampled_columns(
    frame: pd.DataFrame, labels: Array, regression: bool, rows: Rows | None
) -> Iterator[tuple[str, "pd.Series[Any]", Array]]:
    """Yield each column's name, a random sample of its rows, and their targets: the amounts, or one-hot classes."""
    classes = 1 if regression else len(np.unique(labels))
    size = min(_MOST_ROWS, max(400, _MOST_WORK // max(1, classes * frame.shape[1])))
    drawn = seeds.rng(0, "single columns").permutation(len(labels))[:size]
    labels = labels[drawn]
    targets = (labels[:, None] if regression else labels[:, None] == np.unique(labels)).astype(float)
    for name, series in frame.items():
        yield str(name), series.take(drawn if rows is None else rows[drawn]), targets


def _copies_classes(series: "pd.Series[Any]", targets: Array, auc: float) -> bool:
    """Say whether a column with this `auc` is derived from the one-hot `targets`."""
    if auc < _COPY_AUC:
        return False
    if auc >= _SEPARATING_AUC or isinstance(series.dtype, pd.CategoricalDtype):
        return True
    values = as_numbers(series)
    classes = targets.shape[1]
    # Codes give the label away, and so does a value that is 0 or missing unless the outcome occurred.
    if _held_out_score(_common_value_bins(values, classes), targets, regression=False) >= _COPY_AUC:
        return True
    known = ~np.isnan(values)
    values = values[known]
    targets = targets[known]
    if classes == 2 and np.ptp(targets, axis=0).all():
        # Bins blur the boundary between two classes, so a recoding by a threshold shows only in the exact ranks.
        exact_auc = _aucs(values[:, None], targets[:, :1])[0]
        if max(exact_auc, 1 - exact_auc) >= _SEPARATING_AUC:
            return True
    return _forms_clusters(values, targets)


def _forms_clusters(values: Array, targets: Array) -> bool:
    """Say whether the classes explain nearly all variance of a column, as they do of the label plus noise."""
    labels = targets.argmax(axis=1)
    class_means = pd.Series(values).groupby(labels).transform("mean").to_numpy()
    # Many classes explain much of an honest column too: the species of an iris explains 94% of its petal length.
    most_unexplained = 0.25 if targets.shape[1] == 2 else 0.03
    return bool(np.square(values - class_means).mean() < most_unexplained * values.var())


def _common_value_bins(values: Array, classes: int) -> Array:
    """Give each of the commonest values a bin, about one per class, and put all other values in bin 0."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: classes + 1]
    bin_of_code = np.zeros(len(distinct), np.int64)
    bin_of_code[commonest] = 1 + np.arange(len(commonest))
    return bin_of_code[codes]


def _quantile_bins(series: "pd.Series[Any]") -> Array:
    """Return each row's category or quantile, and 0 where its value is missing."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return pd.factorize(series)[0] + 1
    values = as_numbers(series)
    bins = min(int(len(series) ** 0.5), _MOST_BINS)
    known = values[~np.isnan(values)]
    edges = np.unique(known)
    if len(edges) > bins:
        edges = np.unique(np.quantile(known, np.linspace(0, 1, bins + 1), method="lower"))
    return np.where(np.isnan(values), 0, np.searchsorted(edges, values) + 1)


def _held_out_score(bins: Array, targets: Array, regression: bool) -> float:
    """Predict each half of the rows by the other half's mean target in the same bin, and return the R² or AUC."""
    scores: list[float] = []
    even = np.arange(len(bins)) % 2 == 0
    for fitted in (even, ~even):
        sums = np.zeros((bins.max() + 1, targets.shape[1]))
        sizes = np.bincount(bins[fitted], minlength=bins.max() + 1)
        np.add.at(sums, bins[fitted], targets[fitted])
        means = np.where(sizes[:, None], sums / sizes.clip(1)[:, None], targets[fitted].mean(axis=0))
        varies = np.ptp(targets[~fitted], axis=0) > 0
        actual = targets[~fitted][:, varies]
        predicted = means[bins[~fitted]][:, varies]
        if regression:
            scores.extend(1 - ((predicted - actual) ** 2).mean(axis=0) / actual.var(axis=0))
        else:
            scores.extend(_aucs(predicted, actual))
    if scores:
        return float(np.mean(scores))
    return 0.0 if regression else 0.5


def _aucs(predicted: Array, actual: Array) -> Array:
    """Return the AUC of each column from Mann and Whitney's U, which spares the import of scikit-learn."""
    rank_sums = (pd.DataFrame(predicted).rank().to_numpy() * actual).sum(axis=0)
    positives = actual.sum(axis=0)
    return np.asarray((rank_sums - positives * (positives + 1) / 2) / (positives * (len(actual) - positives)))
