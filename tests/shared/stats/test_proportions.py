import numpy as np
import pytest
from scipy.stats import binomtest, norm

from flkit.shared.stats.proportions import auc_interval, wilson_interval
from flkit.shared.tasks.scores import roc_auc


@pytest.mark.parametrize("successes", [0, 3, 20])
def test_wilson_s_interval_is_scipy_s(successes):
    expected = binomtest(successes, 20).proportion_ci(method="wilson")
    assert wilson_interval(np.array(successes / 20), np.array(20)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("positives", "negatives", "truth"), [(100, 100, 0.8), (5, 200, 0.85), (35, 3, 0.95)])
def test_the_interval_of_an_auc_covers_the_truth_also_with_few_events(positives, negatives, truth):
    rng = np.random.default_rng(0)
    is_positive = np.arange(positives + negatives) < positives
    covered = []
    for _ in range(400):
        scores = rng.normal(is_positive * np.sqrt(2) * norm.ppf(truth))
        low, high = auc_interval(roc_auc(is_positive, scores), positives, negatives)
        covered.append(low <= truth <= high)
    assert 0.93 <= np.mean(covered) <= 0.99
