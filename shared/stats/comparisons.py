"""Paired comparisons of scores from cross-validation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from ..arrays import Array


@dataclass(frozen=True)
class Difference:
    """A mean paired difference, its 95% interval and its two-sided p-value."""

    mean: float
    low: float
    high: float
    p: float


def corrected_difference(differences: Array, *, test_to_train: float) -> Difference:
    """Run a paired t-test with Nadeau and Bengio's variance, which allows for folds that share training rows.

    `test_to_train` is the ratio of test rows to training rows in a fold. With 0, this is the ordinary paired t-test.
    """
    n = len(differences)
    mean = float(differences.mean())
    error = float(np.sqrt((1 / n + test_to_train) * differences.var(ddof=1)))
    margin = float(stdtrit(n - 1, 0.975)) * error
    p = float(2 * stdtr(n - 1, -abs(mean) / error)) if error else float(mean == 0)
    return Difference(mean, mean - margin, mean + margin, p)


def holm(p_values: list[float]) -> list[float]:
    """Adjust the p-values of a family of comparisons by Holm's step-down rule."""
    order = np.argsort(p_values)
    multipliers = np.arange(len(order), 0, -1)
    adjusted = np.maximum.accumulate(np.asarray(p_values)[order] * multipliers).clip(max=1)
    return [float(p) for p in adjusted[np.argsort(order)]]
