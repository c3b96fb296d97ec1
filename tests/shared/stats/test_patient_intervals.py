"""Intervals over patients: the scores equal the libraries', the errors the jackknife's, and the intervals cover."""

import numpy as np
import pytest
from lifelines.utils import concordance_index
from scipy.stats import norm
from sklearn.metrics import r2_score, roc_auc_score

from flkit.shared.stats.influence import influenced_score
from flkit.shared.stats.patient_intervals import difference_interval, score_interval


def example(kind):
    """Return a metric, labels, predictions with ties, and the library's function for that metric."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=150)
    noisy = (signal + rng.normal(size=150)).round(1)
    if kind == "binary":
        return "auc", (signal > 0.5).astype(int), noisy, roc_auc_score
    if kind == "classes":
        odds = np.exp(np.outer(noisy, [-1, 0, 1]))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return (
            "auc",
            np.digitize(signal, [-0.5, 0.5]),
            probabilities,
            lambda y, p: roc_auc_score(y, p, multi_class="ovr"),
        )
    if kind == "labels":
        return "auc", np.c_[signal > 0, signal < -1].astype(int), np.c_[noisy, -noisy], roc_auc_score
    if kind == "amounts":
        return "r2", signal, noisy / 2, r2_score
    labels = np.c_[np.ceil(5 * rng.exponential(np.exp(-signal))), rng.random(150) < 0.6]
    return "c_index", labels, noisy, lambda y, p: concordance_index(y[:, 0], -p, y[:, 1])


@pytest.mark.parametrize("kind", ["binary", "classes", "labels", "amounts", "survival"])
def test_a_rows_influence_is_what_leaving_it_out_changes(kind):
    metric, labels, predictions, reference = example(kind)
    score = influenced_score(metric, labels, predictions)
    assert score.value == pytest.approx(reference(labels, predictions))
    without = [
        influenced_score(metric, np.delete(labels, i, 0), np.delete(predictions, i, 0)).value for i in range(150)
    ]
    change = score.value - np.array(without)
    assert np.linalg.norm(score.influence - change) < 0.1 * np.linalg.norm(change)


def test_rows_of_different_blocks_are_not_compared():
    labels = np.array([0, 1, 0, 1])
    predictions = np.array([1, 2, 3, 4])
    assert influenced_score("auc", labels, predictions).value == 0.75
    assert influenced_score("auc", labels, predictions, np.array([7, 7, 2, 2])).value == 1
    assert influenced_score("auc", labels, predictions, labels) is None


def test_intervals_cover_the_true_auc_and_difference_with_few_events():
    rng = np.random.default_rng(1)
    labels = (np.arange(300) < 12).astype(int)
    strong_truth, weak_truth = norm.cdf([1.3 / np.sqrt(2), 1.3 / 2])
    covered = []
    for _ in range(400):
        marker = 1.3 * labels + rng.normal(size=300)
        strong = [influenced_score("auc", labels, marker)]
        weak = [influenced_score("auc", labels, marker + rng.normal(size=300))]
        own = score_interval(strong)
        gain = difference_interval(strong, weak)
        covered.append([own.low < strong_truth < own.high, gain.low < strong_truth - weak_truth < gain.high])
    assert np.mean(covered, axis=0) == pytest.approx(0.955, abs=0.03)


def test_repeating_a_patients_rows_does_not_narrow_the_interval():
    metric, labels, predictions, _ = example("binary")
    once = score_interval([influenced_score(metric, labels, predictions)])
    repeated = influenced_score(metric, labels.repeat(4), predictions.repeat(4))
    assert score_interval([repeated], patients=np.arange(150).repeat(4)).low == pytest.approx(once.low)


def test_a_perfect_order_of_few_events_is_not_certain():
    interval = score_interval([influenced_score("auc", np.array([0] * 20 + [1] * 3), np.arange(23))])
    assert (interval.low, interval.high) == pytest.approx((0.025 ** (1 / 3), 1))
