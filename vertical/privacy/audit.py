"""What a training gives away, by attacks on what really crossed: labels from gradients, columns from embeddings."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...datasets.tables.features.encoder import Features
from ...shared import seeds
from ...shared.arrays import Array, Rows
from ...shared.storage.run_folder import Json
from ..evaluation.scores import headline
from ..splitnn.trainer import FittedModel
from ..target import Target

MOST_ROWS = 2000
KNOWN_ROWS = 100
_MOST_VIEWS = 400  # Numbers a row. Beyond that, evenly spaced epochs stand for all.


class TrafficRecorder:
    """Listens to one party's exchanges about a sample of the training rows."""

    def __init__(self, train: Rows, seed: int) -> None:
        self.rows = seeds.rng(seed, "audit").permutation(train)[:MOST_ROWS]
        self._slots = np.full(train.max() + 1, -1)
        self._slots[self.rows] = np.arange(len(self.rows))
        self._heard: list[tuple[Array, Array, Array]] = []

    def __call__(self, rows: Tensor, embedding: Tensor, gradient: Tensor) -> None:
        slots = self._slots[rows.numpy()]
        kept = slots >= 0
        self._heard.append((slots[kept], embedding.numpy()[kept], gradient.numpy()[kept] * len(rows)))

    def gradients(self) -> Array:
        """Each row's mean over the epochs, which averages away any noise that is drawn afresh."""
        return np.asarray(self._by_epoch(2).mean(axis=1))

    def views(self, trained: Tensor) -> Array:
        """Each row's embedding in every epoch, and then the one from the trained encoder."""
        views = self._by_epoch(1)
        return np.hstack([views[:, :: -(-views[0].size // _MOST_VIEWS)].reshape(len(trained), -1), trained.numpy()])

    def _by_epoch(self, part: int) -> Array:
        slots, values = (np.concatenate([heard[at] for heard in self._heard]) for at in (0, part))
        return values[np.argsort(slots, kind="stable")].reshape(len(self.rows), -1, values.shape[1]).astype(np.float64)


def audit(fit: FittedModel, frames: Mapping[str, pd.DataFrame], target: Target, labels: Array) -> Json:
    """Of each party that had a `Tap`. All listen to the same rows."""
    taps = {party: tap for party, tap in fit.training.listeners.items() if isinstance(tap, TrafficRecorder)}
    rows = next(iter(taps.values())).rows
    found = {}
    trained = fit.embed(rows)
    with threadpool_limits(1):
        for party, tap in taps.items():
            columns = frames[party].take(rows)
            guessed = label_recovery_scores(
                tap.gradients(), Features.fit(columns).transform(columns), target, labels[rows]
            )
            found[party] = {"labels": guessed, "columns": rebuild_scores(tap.views(trained[party]), columns)}
    return found


def label_recovery_scores(gradients: Array, own: Array, target: Target, labels: Array) -> Json:
    """The headline score of a party's guesses at the true labels.

    `gradients` is their top principal component, or one fewer than there are classes; labels only orient it. The other
    two are for a party that knows the labels of half the rows, and learns to tell those of the rest.
    """
    if labels.min() == labels.max():
        return dict.fromkeys(("gradients", "with_columns", "columns_alone"))
    directions = gradients / np.linalg.norm(gradients, axis=1, keepdims=True).clip(1e-30)
    tops = [_components(one, max(target.width - 1, 1)) for one in (gradients, directions)]
    return {
        "gradients": max(_guessed(one, target, labels) for one in tops),
        "with_columns": _guessed(np.hstack([gradients, directions, np.abs(gradients), own]), target, labels),
        "columns_alone": _guessed(np.hstack([own, np.zeros((len(own), 1))]), target, labels),
    }


def rebuild_scores(views: Array, columns: pd.DataFrame) -> dict[str, float]:
    """Each column's R², for a label holder that knows it for some patients and regresses it on their embeddings."""
    features = Features.fit(columns)
    known = min(KNOWN_ROWS, len(columns) // 2)
    if not features.width:
        return {}
    inputs = features.transform(columns).astype(np.float64)
    errors = ((_regressed(views, inputs, np.arange(len(inputs)) < known) - inputs[known:]) ** 2).mean(axis=0)
    starts = np.cumsum([0, *(encoding.width for encoding in features.encodings)])[:-1]
    unexplained, spread = (np.add.reduceat(one, starts) for one in (errors, inputs[known:].var(axis=0)))
    return dict(zip(features.columns, (1 - unexplained / spread.clip(1e-12)).clip(0).tolist(), strict=True))


def _components(values: Array, count: int) -> Array:
    centred = values - values.mean(axis=0)
    return np.asarray(centred @ np.linalg.eigh(centred.T @ centred)[1][:, -count:])


def _guessed(clues: Array, target: Target, labels: Array) -> float:
    """Each half of the rows is guessed by a regression on the other."""
    values = np.eye(len(target.classes))[labels] if target.task == "multiclass" else labels[:, None].astype(float)
    guesses = np.empty_like(values)
    first = np.arange(len(labels)) % 2 == 0
    for half in (first, ~first):
        guesses[~half] = _regressed(clues, values, half) - values[half].mean(axis=0) + values.mean(axis=0)
    return headline(target, labels, guesses if target.task == "multiclass" else guesses[:, 0]) or 0.0


def _regressed(clues: Array, values: Array, known: Array) -> Array:
    """Ridge regression from the known rows to the others, with the penalty that leaving one out finds best."""
    from sklearn.linear_model import RidgeCV  # A second, which opening a result need not spend.

    clues = (clues - clues.mean(axis=0)) / clues.std(axis=0).clip(1e-12)
    ridge = RidgeCV(np.logspace(-4, 3, 8), alpha_per_target=True).fit(clues[known], values[known])
    return np.asarray(ridge.predict(clues[~known])).reshape(-1, values.shape[1])


# Former names, until their importers have moved.
KNOWN = KNOWN_ROWS
Tap = TrafficRecorder
rebuilt = rebuild_scores
recovered = label_recovery_scores
