import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score

from flkit.shared import arrays, seeds
from flkit.shared.stats.comparisons import corrected_difference, holm
from flkit.shared.tasks.metrics import MetricSums, pooled


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=40), st.integers(0, 40))
def test_pooled_tallies_score_as_scikit_learn_scores_all_the_rows(pairs, cut):
    labels, guesses = np.array(pairs).T
    parts = [
        MetricSums.from_predictions(labels[p], guesses[p], 6, {"loss": 1.0}) for p in (slice(cut), slice(cut, None))
    ]
    scores = pooled(parts, 6).scores()
    assert scores["accuracy"] == pytest.approx(accuracy_score(labels, guesses))
    assert scores["macro_f1"] == pytest.approx(f1_score(labels, guesses, average="macro"))
    assert scores["loss"] == 2 / len(pairs)
    np.testing.assert_array_equal(pooled(parts, 6).without(parts[0]).confusion, parts[1].confusion)


def test_the_corrected_interval_by_hand():
    # Variance 2.5, so the error is sqrt((1/5 + 1/4) · 2.5) = 1.0607; t(4) at 97.5% is 2.7764.
    gain = corrected_difference(np.arange(1.0, 6.0), test_to_train=0.25)
    assert (gain.mean, gain.low, gain.high, gain.p) == pytest.approx((3, 0.0551, 5.9449, 0.0474), abs=1e-4)


def test_equal_scores_are_no_evidence():
    assert corrected_difference(np.zeros(5), test_to_train=0.25).p == 1


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_streams_differ_in_each_of_their_keys():
    keys = [(0, "a"), (1, "a"), (0, "b"), (0, "a", 0), (0, "a", 0, 0), (0, "a", 0, 1), (0, "a", 1, 0)]
    assert len({seeds.derive(*key) for key in keys * 2}) == len(keys)


def test_a_weighted_mean_keeps_types_and_equal_values():
    many = [{"count": np.array(n), "same": np.float32([0.1]), "x": np.float32([n])} for n in (2, 7)]
    mean = arrays.weighted_mean(many, [1, 3])
    assert mean == {"count": 6, "same": np.float32(0.1), "x": 5.75}
    assert [array.dtype for array in mean.values()] == [np.int64, np.float32, np.float32]
