"""A baseline that is not a neural network: scikit-learn's gradient boosting on the pooled columns."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.parallel.global_lock import GLOBAL_LOCK
from ...shared.tasks.task import Task
from ..data.folds import Fold

_ROWS_PER_COPY = 10_000


def boosting_predictions(inputs: Array, task: Task, labels: Array, fold: Fold, seed: int) -> Array:
    """Train on a fold, and return predictions for its test rows in the form that `task.predict` gives.

    Boosting stops early on the same validation rows as the networks.
    """
    validation = fold.validation
    if task.classes:
        # scikit-learn refuses validation rows of a rare class that the training rows lack.
        validation = validation[np.isin(labels[validation], labels[fold.train])]
    stops_early = len(validation) > 0
    estimator_class = HistGradientBoostingClassifier if task.classes else HistGradientBoostingRegressor
    estimator = estimator_class(
        max_iter=300 if stops_early else 100,
        early_stopping=stops_early,
        l2_regularization=1.0,  # Without it, the leaf values of a rare class diverge.
        random_state=seeds.derive(seed, "boosting", fold.number),
    )
    validation_data = {"X_val": inputs[validation], "y_val": labels[validation]} if stops_early else {}
    train_inputs = _rows_as_float64(inputs, fold.train)
    test_inputs = inputs[fold.test]
    del inputs  # On a long table, each of these arrays is a large part of the peak memory.
    with GLOBAL_LOCK.held(), threadpool_limits(1):
        estimator.fit(train_inputs, labels[fold.train], **validation_data)
        del train_inputs
        if not task.classes:
            return np.asarray(estimator.predict(test_inputs))
        trained_classes = estimator.classes_
        probabilities = np.zeros((len(test_inputs), len(task.classes)))
        probabilities[:, trained_classes] = estimator.predict_proba(test_inputs)[:, : len(trained_classes)]
    return probabilities if task.n_outputs > 1 else probabilities[:, 1]


def _rows_as_float64(values: Array, rows: Rows) -> Array:
    """Select rows in the type that scikit-learn would convert them to, without a whole float32 copy on the way."""
    selected = np.empty((len(rows), values.shape[1]))
    for start in range(0, len(rows), _ROWS_PER_COPY):
        chunk = slice(start, start + _ROWS_PER_COPY)
        selected[chunk] = values[rows[chunk]]
    return selected
