"""From the held-out outputs of the worth study to its scores, intervals, verdicts and curves."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
import torch

from ....datasets.dataset import Dataset
from ....shared.arrays import Array
from ....shared.stats.influence import InfluencedScore, influenced_score
from ....shared.stats.patient_intervals import ScoreInterval, difference_interval, score_interval
from ....shared.storage.run_folder import Json
from ....shared.tasks.metrics import MetricSums, Scores
from ...records.verdicts import count_events, verdict_on
from .folds import SiteFolds
from .learner import LOCAL, MODELS

LEFT_OUT = "left_out"
# Each paired difference, by its key in the summary: the first model's score minus the second's.
DIFFERENCES = {
    "gain": ("federated", LOCAL),
    "fine_tuning_gain": ("fine_tuned", "federated"),
    "pooling_gain": ("pooled", "federated"),
    "left_out_gain": (LEFT_OUT, LOCAL),
}
_UNDEFINED = {"mean": None, "low": None, "high": None}


@dataclass(frozen=True)
class HeldOutOutputs:
    """Every row's outputs from models that did not train on it.

    Attributes:
        outputs: For each of `MODELS`, and for `LEFT_OUT` if there is such a model, repeats × rows × outputs. The rows
            are those of `folds`.
        fold_of_row: Each row's fold, as repeats × rows.
    """

    data: Dataset
    folds: SiteFolds
    outputs: dict[str, Array]
    fold_of_row: Array

    def estimates(self) -> Json:
        """Return the summary's `worth`."""
        task = self.data.task
        site = self.folds.site
        everyone = np.arange(len(site))
        predictions = {
            model: [task.predict(torch.from_numpy(outputs)) for outputs in repeats]
            for model, repeats in self.outputs.items()
        }
        # Models of different folds differ in their level, so only rows of one fold are ranked against each other.
        fold_and_site = self.fold_of_row + self.folds.n_folds * site
        overall = self._compare(predictions, everyone, fold_and_site if task.compares_rows else self.fold_of_row)
        worth = {"metric": task.headline_metric, "overall": overall}
        if task.headline_metric == "auc":
            worth["within_sites"] = self._compare(predictions, everyone, fold_and_site)
        worth["sites"] = {
            name: self._compare(predictions, np.flatnonzero(site == number), self.fold_of_row)
            for number, name in enumerate(self.folds.names)
        }
        return worth

    def scores(self, model: str) -> list[Scores]:
        """Return all of the task's metrics for one model, on all rows together, in each repeat."""
        return [self._sums(model, repeat).scores() for repeat in range(len(self.fold_of_row))]

    def curves(self) -> Json:
        """Return each model's curves in the first repeat, in which every row counts once."""
        task = self.data.task
        if not task.has_curves:
            return {}
        curves = {}
        for model in MODELS:
            sums = self._sums(model, 0)
            # Groups by predicted risk need no labels. A threshold would, and these rows must not choose it.
            curves[model] = task.curves(task.no_sums() if task.headline_metric == "auc" else sums, sums)
        return curves

    def _compare(self, predictions: dict[str, list[Array]], positions: Array, blocks: Array) -> Json:
        """Score and compare the models on some of the rows. Pairs of rows are formed within `blocks`."""
        task = self.data.task
        labels = self.data.labels[self.folds.rows[positions]]
        patients = self.folds.patient[positions]
        n_folds = self.folds.n_folds

        def score(repeats: Sequence[Array]) -> list[InfluencedScore]:
            """Return no scores unless every repeat has one."""
            scores = [
                influenced_score(task.headline_metric, labels, self._ranked(own[positions]), own_blocks[positions])
                for own, own_blocks in zip(repeats, blocks, strict=True)
            ]
            defined = [one for one in scores if one]
            return defined if len(defined) == len(scores) else []

        scores = {model: score(repeats) for model, repeats in predictions.items()}
        count = count_events(task, labels, patients)
        entry: Json = {"rows": len(positions), "events": count.events}
        for model, own in scores.items():
            entry[model] = _as_json(score_interval(own, patients=patients, folds=n_folds) if own else None)
        for key, (first, second) in DIFFERENCES.items():
            if first in scores:
                difference = None
                if scores[first] and scores[second]:
                    difference = difference_interval(scores[first], scores[second], patients=patients, folds=n_folds)
                entry[key] = _as_json(difference) | {"verdict": verdict_on(difference, count)}
        return entry | {"verdict": entry["gain"]["verdict"]}

    def _ranked(self, predictions: Array) -> Array:
        """Of two classes, keep the positive one's probability, as the other would only mirror it."""
        return predictions[:, 1] if len(self.data.task.classes) == 2 else predictions

    def _sums(self, model: str, repeat: int) -> MetricSums:
        task = self.data.task
        outputs = self.outputs[model][repeat]
        if task.compares_rows:  # A risk score has no level of its own, so each fold's at each site is centred.
            blocks = pd.DataFrame(outputs).groupby([self.fold_of_row[repeat], self.folds.site])
            outputs = outputs - blocks.transform("mean").to_numpy()
        targets = task.targets_at_sites(self.data.labels[self.folds.rows], self.folds.site)
        return task.metric_sums(outputs, targets)


def _as_json(interval: ScoreInterval | None) -> Json:
    return asdict(interval) if interval else dict(_UNDEFINED)
