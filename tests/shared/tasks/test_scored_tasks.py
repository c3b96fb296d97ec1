"""The tasks that are scored from every row's prediction agree with scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn import metrics

from flkit.shared.tasks.binary import BinaryClassification
from flkit.shared.tasks.multiclass import MulticlassClassification
from flkit.shared.tasks.regression import Regression

BINARY = BinaryClassification(("no", "yes"))
MULTICLASS = MulticlassClassification(("a", "b", "c"))
LABELS = np.random.default_rng(0).integers(3, size=200)
# In tenths, so that there are ties.
PROBABILITIES = np.random.default_rng(1).multinomial(10, [0.3, 0.3, 0.4], 200) / 10


def test_binary_scores():
    labels = LABELS % 2
    predictions = PROBABILITIES[:, 2]
    assert BINARY.scores(labels, predictions) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predictions >= 0.5),
            "auc": metrics.roc_auc_score(labels, predictions),
            "f1": metrics.f1_score(labels, predictions >= 0.5),
        }
    )


def test_multiclass_scores():
    assert MULTICLASS.scores(LABELS, PROBABILITIES) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(LABELS, PROBABILITIES.argmax(1)),
            "auc": metrics.roc_auc_score(LABELS, PROBABILITIES, multi_class="ovr"),
            "f1": metrics.f1_score(LABELS, PROBABILITIES.argmax(1), average="macro"),
        }
    )


def test_regression_scores():
    predictions = PROBABILITIES[:, 0]
    assert Regression().scores(LABELS, predictions) == pytest.approx(
        {
            "r2": metrics.r2_score(LABELS, predictions),
            "rmse": metrics.root_mean_squared_error(LABELS, predictions),
            "mae": metrics.mean_absolute_error(LABELS, predictions),
        }
    )


@pytest.mark.parametrize(
    ("task", "labels"), [(BINARY, LABELS % 2), (MULTICLASS, LABELS), (Regression(), 50.0 + LABELS)]
)
def test_minimizing_the_loss_gives_the_labels_back(task, labels):
    task = task.fitted(labels)
    outputs = torch.zeros(len(labels), task.n_outputs, requires_grad=True)
    for _ in range(50):
        (gradient,) = torch.autograd.grad(task.losses(outputs, task.encode(labels)).sum(), outputs)
        outputs = outputs - 0.4 * gradient
    predictions = task.predict(outputs.detach())
    assert predictions == pytest.approx(task.perfect_predictions(labels), abs=0.06)
    expected = [task.classes[label] for label in labels] if task.classes else pytest.approx(labels)
    assert task.prediction_columns(predictions)["prediction"].tolist() == expected
    assert task.headline_score(labels, predictions) == pytest.approx(1)
    assert task.headline_score(labels[:1], predictions[:1]) is None
