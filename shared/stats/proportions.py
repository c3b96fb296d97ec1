"""95% intervals from counts alone, for a share of rows and for an AUC. They stay sensible at 0 and at 1."""

import numpy as np

from ..arrays import Array

_Z = 1.959964
_AUC_STEPS = 10_000


def wilson_interval(shares: Array, rows: Array) -> tuple[Array, Array]:
    """Return the lower and the upper ends of Wilson's score intervals."""
    pseudo_share = _Z**2 / rows
    centre = (shares + pseudo_share / 2) / (1 + pseudo_share)
    half_width = np.sqrt(pseudo_share * shares * (1 - shares) + pseudo_share**2 / 4) / (1 + pseudo_share)
    return centre - half_width, centre + half_width


def auc_interval(auc: float, positives: int, negatives: int) -> tuple[float, float]:
    """Return the true AUCs from which this one is within 1.96 standard errors.

    The variance is Hanley and McNeil's, with the mean size of the two classes in place of each one's own, so that it
    does not matter which class is the positive one.
    """
    truth = np.linspace(0, 1, _AUC_STEPS + 1)
    other_rows = (positives + negatives) / 2 - 1
    dependence = (1 - truth) / (2 - truth) + truth / (1 + truth)
    variance = truth * (1 - truth) * (1 + other_rows * dependence) / (positives * negatives)
    plausible = np.append(truth[(auc - truth) ** 2 <= _Z**2 * variance], auc)
    return float(plausible.min()), float(plausible.max())
