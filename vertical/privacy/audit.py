"""The leak audit, which attacks what a training really sent: labels from gradients, and columns from embeddings."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...datasets.tables.features.encoder import Features
from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.parallel.global_lock import GLOBAL_LOCK
from ...shared.storage.run_folder import Json
from ...shared.tasks.task import Task
from ..splitnn.trainer import FittedModel

MAX_AUDITED_ROWS = 2000
# The number of rows for which the attacker on a column is assumed to know its values.
KNOWN_ROWS = 100
# Beyond this many embedding values per row, the attacker on columns gets evenly spaced epochs only.
_MAX_VALUES_PER_ROW = 400


class TrafficRecorder:
    """A `TrafficListener` that records one party's embeddings and gradients for a sample of the training rows."""

    def __init__(self, train: Rows, seed: int) -> None:
        self.rows = seeds.rng(seed, "audit").permutation(train)[:MAX_AUDITED_ROWS]
        self._sample_position = np.full(train.max() + 1, -1)
        self._sample_position[self.rows] = np.arange(len(self.rows))
        self._positions: list[Array] = []
        self._embeddings: list[Array] = []
        self._gradients: list[Array] = []

    def __call__(self, rows: Tensor, embedding: Tensor, gradient: Tensor) -> None:
        positions = self._sample_position[rows.numpy()]
        sampled = positions >= 0
        self._positions.append(positions[sampled])
        self._embeddings.append(embedding.numpy()[sampled])
        # The loss is a mean over the batch. This undoes it, so that short batches are on the same scale.
        self._gradients.append(gradient.numpy()[sampled] * len(rows))

    def gradients(self) -> Array:
        """Return each row's mean gradient over the epochs, which averages away any noise that is drawn afresh."""
        return np.asarray(self._by_row_and_epoch(self._gradients).mean(axis=1))

    def views(self, final_embeddings: Tensor) -> Array:
        """Return each row's embeddings from the epochs of training, followed by the one from the trained encoder."""
        embeddings = self._by_row_and_epoch(self._embeddings)
        epoch_stride = math.ceil(embeddings[0].size / _MAX_VALUES_PER_ROW)
        during_training = embeddings[:, ::epoch_stride].reshape(len(final_embeddings), -1)
        return np.hstack([during_training, final_embeddings.numpy()])

    def _by_row_and_epoch(self, recorded: list[Array]) -> Array:
        """Arrange the values of all steps as rows × epochs × width."""
        values = np.concatenate(recorded)
        order = np.argsort(np.concatenate(self._positions), kind="stable")
        return np.asarray(values[order].reshape(len(self.rows), -1, values.shape[1]), np.float64)


def audit(model: FittedModel, frames: Mapping[str, pd.DataFrame], task: Task, labels: Array) -> Json:
    """Run both attacks for each party whose traffic was recorded. All recorders sample the same rows."""
    listeners = model.job.listeners
    recorders = {party: listener for party, listener in listeners.items() if isinstance(listener, TrafficRecorder)}
    rows = next(iter(recorders.values())).rows
    final_embeddings = model.embed(rows)
    results = {}
    with GLOBAL_LOCK.held(), threadpool_limits(1):
        for party, recorder in recorders.items():
            columns = frames[party].take(rows)
            inputs = Features.fit(columns).transform(columns)
            results[party] = {
                "labels": label_recovery_scores(recorder.gradients(), inputs, task, labels[rows]),
                "columns": rebuild_scores(recorder.views(final_embeddings[party]), columns),
            }
    return results


def label_recovery_scores(gradients: Array, inputs: Array, task: Task, labels: Array) -> Json:
    """Return the headline score at which a party guesses the true labels, under three attacks.

    "gradients" takes the gradients' top principal component, or one fewer than there are classes, and uses labels only
    to orient it. "with_columns" knows the labels of half the rows, and learns the rest from the gradients and the
    party's own `inputs`. "columns_alone" does the same without gradients, which the party could do anyway.
    """
    if labels.min() == labels.max():
        return dict.fromkeys(("gradients", "with_columns", "columns_alone"))
    directions = gradients / np.linalg.norm(gradients, axis=1, keepdims=True).clip(1e-30)
    n_components = max(task.n_outputs - 1, 1)
    components = [_principal_components(values, n_components) for values in (gradients, directions)]
    # The column of zeros gives the regression an input even if the party has no usable column.
    padded_inputs = np.hstack([inputs, np.zeros((len(inputs), 1))])
    return {
        "gradients": max(_attack_score(evidence, task, labels) for evidence in components),
        "with_columns": _attack_score(np.hstack([gradients, directions, np.abs(gradients), inputs]), task, labels),
        "columns_alone": _attack_score(padded_inputs, task, labels),
    }


def rebuild_scores(embeddings: Array, columns: pd.DataFrame) -> dict[str, float]:
    """Return the R² at which each column can be rebuilt from embeddings, by someone who knows it for some rows."""
    features = Features.fit(columns)
    if not features.width:
        return {}
    n_known = min(KNOWN_ROWS, len(columns) // 2)
    inputs = features.transform(columns).astype(np.float64)
    rebuilt = _ridge_predictions(embeddings, inputs, known=np.arange(len(inputs)) < n_known)
    hidden = inputs[n_known:]
    # A column can have several inputs, such as one for each category, whose errors and variances add up.
    first_inputs = np.cumsum([0, *(encoding.width for encoding in features.encodings)])[:-1]
    errors = np.add.reduceat(((rebuilt - hidden) ** 2).mean(axis=0), first_inputs)
    variances = np.add.reduceat(hidden.var(axis=0), first_inputs)
    scores = (1 - errors / variances.clip(1e-12)).clip(0)
    return dict(zip(features.columns, scores.tolist(), strict=True))


def _principal_components(values: Array, count: int) -> Array:
    centred = values - values.mean(axis=0)
    _, directions = np.linalg.eigh(centred.T @ centred)
    return np.asarray(centred @ directions[:, -count:])


def _attack_score(evidence: Array, task: Task, labels: Array) -> float:
    """Guess each half of the labels by a regression that is fitted on the other half, and score the guesses."""
    perfect = task.perfect_predictions(labels)
    targets = perfect.reshape(len(labels), -1)
    guesses = np.empty_like(targets)
    even = np.arange(len(labels)) % 2 == 0
    for known in (even, ~even):
        # The halves are scored together, so both are moved to the same mean.
        guessed = _ridge_predictions(evidence, targets, known)
        guesses[~known] = guessed - targets[known].mean(axis=0) + targets.mean(axis=0)
    return task.headline_score(labels, guesses.reshape(perfect.shape)) or 0.0


def _ridge_predictions(evidence: Array, targets: Array, known: Array) -> Array:
    """Fit a ridge regression on the `known` rows, with a leave-one-out choice of penalty, and predict the others."""
    # Importing scikit-learn takes a second, and opening a result does not need it.
    from sklearn.linear_model import RidgeCV

    evidence = (evidence - evidence.mean(axis=0)) / evidence.std(axis=0).clip(1e-12)
    ridge = RidgeCV(np.logspace(-4, 3, 8), alpha_per_target=True).fit(evidence[known], targets[known])
    return np.asarray(ridge.predict(evidence[~known])).reshape(-1, targets.shape[1])
