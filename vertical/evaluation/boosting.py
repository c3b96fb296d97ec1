"""The outside yardstick: scikit-learn's gradient boosting on the pooled columns."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from ...shared import seeds
from ...shared.arrays import Array, Rows
from ..data.folds import Fold
from ..target import Target


def boost(pooled: Array, target: Target, labels: Array, fold: Fold, seed: int) -> Array:
    """Predictions for the held-out rows, in the form of `Target.decode`. It stops on the networks' validation rows."""
    regression = target.task == "regression"
    validation = fold.validation
    if not regression:  # A rare class may be missing from the training rows.
        seen = np.unique(labels[fold.train])
        validation = validation[np.isin(labels[validation], seen)]
    stops = len(validation) > 0
    model = (HistGradientBoostingRegressor if regression else HistGradientBoostingClassifier)(
        max_iter=300 if stops else 100,
        early_stopping=stops,
        l2_regularization=1.0,  # Without it, the leaves of a rare class blow up.
        random_state=seeds.derive(seed, "boosting", fold.number),
    )
    watched = {"X_val": pooled[validation], "y_val": labels[validation]} if stops else {}
    train = _as_doubles(pooled, fold.train)
    test = pooled[fold.test]
    del pooled
    with threadpool_limits(1):
        model.fit(train, labels[fold.train], **watched)
        del train
        if regression:
            return np.asarray(model.predict(test))
        probabilities = np.zeros((len(test), len(target.classes)))
        probabilities[:, seen] = model.predict_proba(test)[:, : len(seen)]
    return probabilities[:, 1] if target.task == "binary" else probabilities


def _as_doubles(values: Array, rows: Rows) -> Array:
    """What scikit-learn would convert to, without a whole copy on the way."""
    doubles = np.empty((len(rows), values.shape[1]))
    for start in range(0, len(rows), 10_000):
        doubles[start : start + 10_000] = values[rows[start : start + 10_000]]
    return doubles
