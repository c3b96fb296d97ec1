"""Metrics that are computed from the sums of several sites equal those of the libraries on the pooled rows."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter
from lifelines.utils import concordance_index
from scipy.special import expit, softmax
from sklearn import metrics
from statsmodels.duration.hazard_regression import PHReg

from flkit.shared.tasks.classification import Classification
from flkit.shared.tasks.metrics import pooled
from flkit.shared.tasks.multilabel import Multilabel
from flkit.shared.tasks.registry import task_from_record, task_record
from flkit.shared.tasks.regression import Regression
from flkit.shared.tasks.survival import Survival

BINARY = Classification(("no", "yes"))
ROWS = 3000
SITES = np.split(np.arange(ROWS), [1, 700])


def over_sites(task, outputs, labels):
    targets = task.targets(labels)
    return pooled((task.metric_sums(outputs[rows], targets[rows]) for rows in SITES), task.n_counted_classes)


def rare_outcome(seed, sharpness=1.0):
    """Return two logits for each row, and outcomes of which about 4% are positive."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-4, 1.5, ROWS)
    labels = (rng.random(ROWS) < expit(logits)).astype(int)
    return np.column_stack([np.ones(ROWS), 1 + sharpness * logits]), labels


def follow_up(seed):
    """Return risk scores, and times in whole days, so that there are ties."""
    rng = np.random.default_rng(seed)
    risks = rng.normal(size=ROWS).round(1)
    times = np.ceil(rng.exponential(30 * np.exp(-risks)))
    ends = rng.integers(1, 120, ROWS)
    return risks[:, None], np.column_stack([np.minimum(times, ends), times <= ends])


@pytest.mark.parametrize("sharpness", [0.1, 1, 5])
def test_two_classes(sharpness):
    outputs, labels = rare_outcome(0, sharpness)
    logits = outputs[:, 1] - outputs[:, 0]
    scores = over_sites(BINARY, outputs, labels).scores()
    slope = sm.Logit(labels, sm.add_constant(logits)).fit(disp=0).params[1]
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(labels, logits), abs=3e-4)
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(labels, logits), abs=5e-3)
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(labels, expit(logits)))
    assert scores["loss"] == pytest.approx(metrics.log_loss(labels, expit(logits)))
    assert scores["calibration_slope"] == pytest.approx(slope, rel=5e-3)


def test_the_threshold_is_chosen_on_the_validation_rows_and_applied_to_the_test_rows():
    validation_outputs, validation_labels = rare_outcome(1)
    outputs, labels = rare_outcome(2)
    validation = over_sites(BINARY, validation_outputs, validation_labels)
    found = BINARY.curves(validation, over_sites(BINARY, outputs, labels))["labels"]["yes"]

    validation_risks = softmax(validation_outputs, axis=1)[:, 1]
    false_rates, true_rates, _ = metrics.roc_curve(validation_labels, validation_risks)
    youden = metrics.balanced_accuracy_score(validation_labels, validation_risks >= found["threshold"], adjusted=True)
    assert youden == pytest.approx(max(true_rates - false_rates), abs=2e-3)
    risks = softmax(outputs, axis=1)[:, 1]
    assert found["sensitivity"] == pytest.approx(metrics.recall_score(labels, risks >= found["threshold"]))
    assert found["specificity"] == pytest.approx(metrics.recall_score(labels, risks >= found["threshold"], pos_label=0))

    assert metrics.auc(*found["roc"].values()) == pytest.approx(metrics.roc_auc_score(labels, risks), abs=2e-3)
    groups = np.split(np.argsort(risks), np.cumsum(found["calibration"]["rows"])[:-1])
    assert found["calibration"]["observed"] == pytest.approx([labels[rows].mean() for rows in groups])
    assert found["calibration"]["predicted"] == pytest.approx([risks[rows].mean() for rows in groups], rel=2e-3)


def test_undefined_metrics_are_left_out():
    outputs, _ = rare_outcome(0)
    assert {"auc", "calibration_slope"}.isdisjoint(BINARY.metric_sums(outputs, np.zeros(ROWS, int)).scores())
    separated = BINARY.metric_sums(outputs, (outputs[:, 1] > -2).astype(int)).scores()
    assert separated["auc"] > 0.9999
    assert "calibration_slope" not in BINARY.metric_sums(np.eye(2), np.arange(2)).scores()
    assert "r2" not in Regression().metric_sums(outputs[:, 1:], np.full(ROWS, 0.1, np.float32)).scores()
    assert "c_index" not in Survival().metric_sums(outputs[:, 1:], np.tile([5.0, 0.0], (ROWS, 1))).scores()


def test_several_classes():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=ROWS)
    outputs = rng.normal(size=(ROWS, 4)) + np.eye(4)[labels]
    probabilities = softmax(outputs, axis=1)
    scores = over_sites(Classification(tuple("abcd"), ranks_each_class=True), outputs, labels).scores()
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(labels, probabilities, multi_class="ovr"), abs=1e-4)
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(labels, probabilities))


def test_several_labels():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(ROWS, 3)) - [0, 1, 2]
    labels = (rng.random((ROWS, 3)) < expit(outputs)).astype(np.uint8)
    task = Multilabel(tuple("abc"))
    scores = over_sites(task, outputs, labels).scores()
    assert task.headline_score(labels, outputs) == pytest.approx(metrics.roc_auc_score(labels, outputs))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(labels, outputs), abs=1e-4)
    assert scores["average_precision"] == pytest.approx(metrics.average_precision_score(labels, outputs), abs=1e-3)
    assert scores["label_accuracy"] == pytest.approx(1 - metrics.hamming_loss(labels, outputs >= 0))


def test_regression_in_the_labels_own_units():
    rng = np.random.default_rng(0)
    predictions = 1e9 + rng.normal(0, 20, ROWS)
    labels = predictions + rng.normal(0, 10, ROWS)
    task = Regression().fitted_to([Regression().summarize(labels[rows]) for rows in SITES])
    assert (task.offset, task.scale) == pytest.approx((labels.mean(), labels.std()))
    sums = over_sites(task, task.targets(predictions)[:, None], labels)
    expected = (metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error)
    scores = [sums.scores()[name] for name in ("r2", "rmse", "mae")]
    assert scores == pytest.approx([score(labels, predictions) for score in expected])
    curve = task.curves(sums, sums)["calibration"]
    groups = np.split(np.argsort(predictions), np.cumsum(curve["rows"])[:-1])
    assert curve["observed"] == pytest.approx([labels[rows].mean() for rows in groups], abs=0.1, rel=0)


def test_an_outlying_label_is_no_divergence_but_an_outlying_prediction_is():
    near = np.zeros(10)
    far = np.r_[9999.0, near[1:]]
    assert not Regression().metric_sums(near[:, None], far).diverged
    assert Regression().metric_sums(far[:, None], near).diverged


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=40))
def test_the_c_index_counts_ties_as_lifelines_does(rows):
    times, events, risks = np.array([(0, True, 1), (1, False, 2), *rows], float).T
    found = Survival().headline_score(np.column_stack([times, events]), risks)
    assert found == pytest.approx(concordance_index(times, -risks, events))


def test_survival_compares_rows_only_within_a_site():
    outputs, labels = follow_up(0)
    site = np.arange(ROWS) % 2
    task = Survival()
    sums = task.metric_sums(outputs, task.targets_at_sites(labels, site))
    likelihood = PHReg(labels[:, 0], outputs, labels[:, 1], strata=site, ties="breslow").loglike(np.ones(1))
    assert sums.totals["loss"] == pytest.approx(-likelihood)
    parts = [task.metric_sums(outputs[site == number], labels[site == number]) for number in (0, 1)]
    assert sums.scores() == pytest.approx(pooled(parts, 1).scores())
    assert parts[1].scores()["c_index"] == pytest.approx(
        concordance_index(labels[1::2, 0], -outputs[1::2, 0], labels[1::2, 1])
    )


def test_kaplan_meier_curves_by_risk_group():
    outputs, labels = follow_up(0)
    task = Survival(horizon=100)
    sums = over_sites(task, outputs, labels)
    curves = task.curves(sums, sums)["kaplan_meier"]
    sizes = [curve["rows"] for curve in curves.values()]
    assert list(curves) == ["low", "middle", "high"]
    assert sizes == pytest.approx([ROWS / 3] * 3, rel=0.1)
    for curve, rows in zip(curves.values(), np.split(np.argsort(outputs[:, 0]), np.cumsum(sizes)[:-1]), strict=True):
        expected = KaplanMeierFitter().fit(*labels[rows].T).predict(curve["time"])
        assert curve["survival"] == pytest.approx(expected.tolist(), abs=1e-6)


def test_padding_and_other_batches_have_no_part_in_the_partial_likelihood():
    outputs, labels = follow_up(0)
    task = Survival()
    stacked = torch.tensor(outputs[:16].reshape(2, 8, 1), requires_grad=True)
    targets = task.encode(labels[:16])
    row_weights = torch.tensor([1 / 8] * 8 + [1 / 5] * 5 + [0] * 3, dtype=torch.float64)
    together = task.stacked_loss(stacked, targets, row_weights)
    apart = task.losses(stacked[0], targets[:8]).mean() + task.losses(stacked[1, :5], targets[8:13]).mean()
    torch.testing.assert_close(together, apart)
    torch.testing.assert_close(torch.autograd.grad(together, stacked), torch.autograd.grad(apart, stacked))


@pytest.mark.parametrize(
    ("task", "labels"),
    [
        (Classification(tuple("abc")), np.arange(ROWS) % 3),
        (Multilabel(tuple("ab")), np.eye(3, 2)[np.arange(ROWS) % 3]),
        (Regression(5, 2), np.arange(ROWS) / 300),
        (Survival(100), follow_up(0)[1]),
    ],
)
def test_every_task_reports_the_loss_that_it_trains_on_and_can_be_stored(task, labels):
    outputs = np.random.default_rng(0).normal(size=(ROWS, task.n_outputs)).astype(np.float32)
    trained_on = task.losses(torch.from_numpy(outputs), task.encode(labels)).mean().item()
    sums = task.metric_sums(outputs, task.targets(labels))
    assert sums.scores()["loss"] == pytest.approx(trained_on, rel=1e-5)
    assert sums.totals.keys() == task.no_sums().totals.keys()
    assert task_from_record(task_record(task)) == task


def test_sums_stay_small_with_many_rows_labels_or_classes():
    rng = np.random.default_rng(0)
    many_rows = BINARY.metric_sums(rng.normal(size=(200_000, 2)), rng.integers(2, size=200_000))
    assert len(many_rows.histograms["logits"].cells) <= 2 * 4096
    names = tuple(map(str, range(1000)))
    outputs = rng.normal(size=(500, 1000))
    assert len(Multilabel(names).metric_sums(outputs, outputs > 1).histograms["logits"].cells) <= 2 * 64 * 1000
    assert not Classification(names, ranks_each_class=True).metric_sums(outputs, np.arange(500)).histograms
