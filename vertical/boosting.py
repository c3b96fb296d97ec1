"""The outside yardstick: scikit-learn's gradient boosting on the pooled columns."""

from collections.abc import Collection

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from ..shared import seeds
from ..shared.arrays import Array, Rows
from .folds import Fold
from .target import Target


def boost(inputs: Collection[Array], target: Target, labels: Array, fold: Fold, seed: int) -> Array:
    """Predictions for the held-out rows, in the form of `Target.decode`. It stops on the networks' validation rows."""

    def pooled(rows: Rows) -> Array:
        return np.hstack([values[rows] for values in inputs])

    regression, validation = target.task == "regression", fold.validation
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
    watched = {"X_val": pooled(validation), "y_val": labels[validation]} if stops else {}
    with threadpool_limits(1):
        model.fit(pooled(fold.train), labels[fold.train], **watched)
        if regression:
            return np.asarray(model.predict(pooled(fold.test)))
        probabilities = np.zeros((len(fold.test), len(target.classes)))
        probabilities[:, seen] = model.predict_proba(pooled(fold.test))[:, : len(seen)]
    return probabilities[:, 1] if target.task == "binary" else probabilities
