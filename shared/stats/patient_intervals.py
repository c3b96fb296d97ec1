"""95% intervals that allow for which patients happened to be sampled, for a score or for a paired difference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # Its `special` loads at first use, which spares a third of a second to those who need only a constant.

from ..arrays import Array
from .influence import InfluencedScore, mean_score

# With fewer events or non-events than this, the intervals are too rough to rest a verdict on.
FEWEST_EVENTS = 10


@dataclass(frozen=True)
class ScoreInterval:
    """An estimate and its 95% interval."""

    mean: float
    low: float
    high: float


def score_interval(
    repeats: Sequence[InfluencedScore], *, patients: Array | None = None, folds: int | None = None
) -> ScoreInterval:
    """Return the interval of an AUC, a C-index or an R². It is taken on a scale on which it stays below 1.

    Args:
        repeats: The score of one test set, or that of all rows in each repeat of a cross-validation.
        patients: A number for each row, which the rows of one patient share. By default each row is a patient.
        folds: The folds of the cross-validation. The interval then allows for the sampling of training rows too.
    """
    score = mean_score(repeats)
    value = score.value
    margin = _margin(repeats, patients, folds)
    if not score.disjoint_pairs:
        ratio = math.exp(margin / (1 - value)) if value < 1 else 1.0
        return ScoreInterval(value, 1 - (1 - value) * ratio, 1 - (1 - value) / ratio)
    if value in (0, 1):
        # No row has any influence on a perfect order. This is the lowest score that gives one in 2.5% of samples.
        bound = 0.025 ** (1 / score.disjoint_pairs)
        return ScoreInterval(value, value * bound, 1 - (1 - value) * bound)
    low, high = scipy.special.expit(scipy.special.logit(value) + np.array([-margin, margin]) / (value * (1 - value)))
    return ScoreInterval(value, float(low), float(high))


def difference_interval(
    first: Sequence[InfluencedScore],
    second: Sequence[InfluencedScore],
    *,
    patients: Array | None = None,
    folds: int | None = None,
) -> ScoreInterval:
    """Return the interval of one model's score minus another's on the same rows. See `score_interval` for the rest."""
    differences = [one - other for one, other in zip(first, second, strict=True)]
    value = mean_score(differences).value
    margin = _margin(differences, patients, folds)
    return ScoreInterval(value, value - margin, value + margin)


def _margin(repeats: Sequence[InfluencedScore], patients: Array | None, folds: int | None) -> float:
    """Return half the width of a t interval."""
    influences = np.array([score.influence for score in repeats])
    if patients is not None:
        codes = np.unique(patients, return_inverse=True)[1]
        influences = np.array([np.bincount(codes, influence) for influence in influences])
    squares = influences.mean(axis=0) ** 2
    variance = float(squares.sum())
    if variance < 1e-24:
        return 0.0
    # Satterthwaite's rule. Where a few events carry all the influence, there are about as few degrees of freedom.
    degrees = np.clip(2 / max(len(squares) * np.var(squares / variance), 1e-12), 1, max(len(squares) - 1, 1))
    if folds and len(repeats) > 1:
        # Each patient also trains the models that score the others, which at most doubles the variance. Repeats
        # exchange only one fold's share of the training rows, so they show 1 / (folds - 1) of that effect.
        from_training = (folds - 1) * float(influences.var(axis=0, ddof=1).sum())
        from_folds = float(np.var([score.value for score in repeats], ddof=1)) / len(repeats)
        variance += min(from_training, variance) + from_folds
    return float(scipy.special.stdtrit(degrees, 0.975)) * math.sqrt(variance)
