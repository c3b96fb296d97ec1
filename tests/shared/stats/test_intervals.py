import numpy as np
import pytest
from scipy.stats import t

from flkit import vertical


def test_a_gain_s_interval_allows_for_the_rows_that_folds_share():
    result = vertical.pima(folds=3, repeats=2, epochs=1, private=False, workers=1, report=False, progress=False)
    auc = result.scores.pivot(index="fold", columns="model", values="auc")
    gains = auc["split"] - auc["hospital_1"]
    margin = t.ppf(0.975, 5) * np.sqrt((1 / 6 + 1 / 2) * gains.var())  # A fold holds out one row for two that train.
    gain = result.summary["gains"]["hospital_1"]["auc"]
    assert (gain["low"], gain["high"]) == pytest.approx((gains.mean() - margin, gains.mean() + margin))
