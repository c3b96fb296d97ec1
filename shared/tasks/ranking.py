"""Metrics and curves that rank rows by their predicted risk, computed from a histogram of logits.

The histogram has the axes (label, bin, outcome). A *label* is one yes-or-no question: the positive class of two, one
class against the rest, or one column of a multi-label task. Rows in one bin count as tied.
"""

from typing import Any

import numpy as np

from ..arrays import Array
from .histogram import Histogram
from .scores import sigmoid

# Bins are even in asinh(logit), so they are finest near 0 and still reach ±84, which no useful logit exceeds.
_REACH = 5.12
_MOST_BINS = 4096
_FEWEST_BINS = 64
_BINS_OF_ALL_LABELS = 2**15
_MOST_ROC_POINTS = 200
_CALIBRATION_GROUPS = 10
_MOST_NEWTON_STEPS = 50


def bin_numbers(values: Array, n_bins: int) -> Array:
    """Return the bin of each value, which is a logit or another number near unit scale."""
    positions = (np.arcsinh(np.nan_to_num(values.astype(np.float64))) / _REACH + 1) * (n_bins / 2)
    return np.asarray(positions.clip(0, n_bins - 1), np.int64)


def values_at(positions: Array, n_bins: int) -> Array:
    """Return the values at positions along the bins: bin 3 starts at position 3, and has its middle at 3.5."""
    return np.asarray(np.sinh((positions / (n_bins / 2) - 1) * _REACH))


def logit_histogram(logits: Array, is_positive: Array) -> Histogram:
    """Count rows by label, bin and outcome. Both arguments are rows × labels."""
    n_labels = logits.shape[1]
    n_bins = min(max(2 * (_BINS_OF_ALL_LABELS // (2 * n_labels)), _FEWEST_BINS), _MOST_BINS)
    indices = (np.arange(n_labels), bin_numbers(logits, n_bins), is_positive.astype(np.int64))
    return Histogram.of((n_labels, n_bins, 2), indices)


def auc(counts: Array) -> float | None:
    """Return the area under the ROC curve, as the mean over the labels that have both outcomes."""
    negatives, positives = _with_both_outcomes(counts)
    wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
    return _mean(wins / (positives.sum(axis=1) * negatives.sum(axis=1)))


def average_precision(counts: Array) -> float | None:
    """Return the mean precision at the thresholds that find each positive row, as the mean over the labels."""
    negatives, positives = _with_both_outcomes(counts[:, ::-1])
    precision = positives.cumsum(axis=1) / (positives + negatives).cumsum(axis=1).clip(min=1)
    return _mean((positives * precision).sum(axis=1) / positives.sum(axis=1))


def calibration_slope(counts: Array) -> float | None:
    """Return the slope of a logistic regression of the outcome on the logit, as the median over the labels.

    It is 1 for risks that are right, below 1 for risks that are too extreme, and above 1 for risks that are too timid.
    """
    slopes = [slope for own in counts if (slope := _slope(own)) is not None]
    return float(np.median(slopes)) if slopes else None


def label_curves(validation: Array, test: Array) -> dict[str, Any]:
    """Return one label's curves on the test rows, and its threshold. Both histograms are bins × outcome."""
    curves: dict[str, Any] = {"positives": int(test[:, 1].sum()), "negatives": int(test[:, 0].sum())}
    risks = sigmoid(values_at(np.arange(len(test)) + 0.5, len(test)))
    curves["calibration"] = calibration_curve(test.sum(axis=1), risks, test[:, 1])
    if test.sum(axis=0).all():
        curves["auc"] = auc(test[None])
        curves["roc"] = _roc_curve(test)
        if validation.sum(axis=0).all():
            curves |= _operating_point(validation, test)
    return curves


def calibration_curve(sizes: Array, predictions: Array, label_sums: Array) -> dict[str, list[float]]:
    """Return the mean prediction and the mean label in each tenth of the rows by prediction.

    The arguments have, for each bin, its number of rows, its prediction and the sum of its labels.
    """
    groups = quantile_groups(sizes, _CALIBRATION_GROUPS)
    rows = np.bincount(groups, sizes)
    used = rows > 0
    return {
        "predicted": (np.bincount(groups, sizes * predictions)[used] / rows[used]).tolist(),
        "observed": (np.bincount(groups, label_sums)[used] / rows[used]).tolist(),
        "rows": rows[used].astype(int).tolist(),
    }


def quantile_groups(sizes: Array, n_groups: int) -> Array:
    """Number the bins, which hold `sizes` rows, by groups of about equally many rows. No bin is divided."""
    middles = sizes.cumsum() - sizes / 2
    return np.asarray((middles * n_groups / sizes.sum()).clip(max=n_groups - 1), np.int64)


def _with_both_outcomes(counts: Array) -> tuple[Array, Array]:
    """Return the negative and the positive rows, as labels × bins, of the labels that have some of each."""
    negatives = counts[..., 0]
    positives = counts[..., 1]
    has_both = negatives.any(axis=1) & positives.any(axis=1)
    return negatives[has_both], positives[has_both]


def _mean(values: Array) -> float | None:
    return float(values.mean()) if len(values) else None


def _slope(counts: Array) -> float | None:
    """Fit one label's calibration line by Newton's method. There is none unless the outcomes' logits overlap."""
    negative_bins = np.flatnonzero(counts[:, 0])
    positive_bins = np.flatnonzero(counts[:, 1])
    if not len(negative_bins) or not len(positive_bins):
        return None
    if negative_bins[-1] <= positive_bins[0] or positive_bins[-1] <= negative_bins[0]:
        return None
    used = np.union1d(negative_bins, positive_bins)
    positives = counts[used, 1]
    rows = counts[used, 0] + positives
    logits = values_at(used + 0.5, len(counts))
    design = np.stack([np.ones(len(used)), logits - np.average(logits, weights=rows)], axis=1)

    def deviance(line: Array) -> float:
        fitted = design @ line
        return float(rows @ np.logaddexp(0, fitted) - positives @ fitted)

    line = np.array([np.log(positives.sum() / (rows - positives).sum()), 0.0])
    for _ in range(_MOST_NEWTON_STEPS):
        risks = sigmoid(design @ line)
        hessian = (design.T * (rows * risks * (1 - risks))) @ design
        step = np.linalg.lstsq(hessian, design.T @ (positives - rows * risks))[0]
        if np.abs(step).max() < 1e-6:
            return float(line[1] + step[1])
        # With a rare outcome a full step can overshoot.
        while deviance(line + step) > deviance(line) * (1 + 1e-12):
            step /= 2
        line += step
    return None


def _rates_from_each_bin(counts: Array) -> tuple[Array, Array]:
    """Return the false and the true positive rate of calling each bin, and all above it, positive."""
    rates = counts[::-1].cumsum(axis=0)[::-1] / counts.sum(axis=0)
    return rates[:, 0], rates[:, 1]


def _roc_curve(counts: Array) -> dict[str, list[float]]:
    """Return the ROC curve from (0, 0) to (1, 1), thinned out evenly along its length."""
    false_rates, true_rates = (np.append(0, rates[::-1]) for rates in _rates_from_each_bin(counts))
    steps = np.ceil((false_rates + true_rates) * _MOST_ROC_POINTS / 2)
    kept = np.flatnonzero(np.diff(steps, append=np.inf))
    return {
        "false_positive_rate": false_rates[kept].round(6).tolist(),
        "true_positive_rate": true_rates[kept].round(6).tolist(),
    }


def _operating_point(validation: Array, test: Array) -> dict[str, float]:
    """Choose the threshold with the highest sensitivity plus specificity (Youden's J), and apply it to the test."""
    false_rates, true_rates = _rates_from_each_bin(validation)
    youden = true_rates - false_rates
    best_bins = np.flatnonzero(youden >= youden.max() - 1e-12)
    # All thresholds in a gap between two validation rows are equally good, so the middle one is taken.
    chosen = best_bins[len(best_bins) // 2]
    false_rates, true_rates = _rates_from_each_bin(test)
    return {
        "threshold": float(sigmoid(values_at(np.asarray(chosen), len(test)))),
        "sensitivity": float(true_rates[chosen]),
        "specificity": float(1 - false_rates[chosen]),
    }


def curves_by_label(names: tuple[str, ...], validation: Histogram, test: Histogram) -> dict[str, Any]:
    """Return `label_curves` for each label, by its name."""
    pairs = zip(names, validation.dense(), test.dense(), strict=True)
    return {"labels": {name: label_curves(own_validation, own_test) for name, own_validation, own_test in pairs}}
