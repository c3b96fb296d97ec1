"""The gains of split learning over each party alone and over chance, paired by fold.

This module reads only a summary and its records, so it also serves stored results.
"""

from dataclasses import asdict

import numpy as np

from ...shared.arrays import Array
from ...shared.stats.comparisons import corrected_difference, holm
from ...shared.storage.run_folder import Json
from ...shared.tasks.scores import CHANCE
from ..spec import PRIVATE, SPLIT

# Where a summary keeps each model's gains over the parties.
GAINS_KEYS = {SPLIT: "gains", PRIVATE: "private_gains"}


def metric_names(summary: Json) -> list[str]:
    """Return the metrics that a summary has for each of its models."""
    return list(next(iter(summary["models"].values())))


def headline_metric(summary: Json) -> str:
    """Return the metric of the verdict and the contributions: "auc", or "r2" for a regression."""
    return next(metric for metric in metric_names(summary) if metric in CHANCE)


def judged_models(summary: Json) -> list[str]:
    """Return the split models that a comparison has, starting with the one that a deployment gives."""
    return [model for model in (PRIVATE, SPLIT) if model in summary["models"]]


def holder_without_columns(summary: Json) -> str | None:
    """Return the label holder's name if its table has the labels and nothing to learn from."""
    tables = summary["matching"]["tables"] if "matching" in summary else {}
    if len(tables) < 2:
        return None
    return next((name for name in tables if name not in summary["columns"]), None)


def defined_values(scores: list[Json], key: str) -> Array:
    """Return each fold's value for `key`. Test rows with a single label give no AUC or R², and are left out."""
    return np.array([fold[key] for fold in scores if fold[key] is not None])


def compute_gains(summary: Json, records: list[Json]) -> Json:
    """Return the summary's keys "gains", "private_gains" and "gains_over_chance"."""
    paired = {model: _paired_scores(records, model) for model in summary["models"]}
    held_out = float(np.mean([record["held_out"] for record in records]))
    test_to_train = held_out / (summary["rows"] - held_out) * len(records) / len(paired[SPLIT])
    parties = list(summary["columns"])
    headline = headline_metric(summary)

    result: Json = {"gains": {}, "private_gains": {}, "gains_over_chance": {}}
    for model in judged_models(summary):
        gains: Json = {party: {} for party in parties}
        for metric in metric_names(summary):
            scores = defined_values(paired[model], metric)
            differences = [scores - defined_values(paired[party], metric) for party in parties]
            for party, gain in zip(parties, _test_differences(differences, test_to_train), strict=True):
                gains[party][metric] = gain
        result[GAINS_KEYS[model]] = gains
        above_chance = defined_values(paired[model], headline) - CHANCE[headline]
        (result["gains_over_chance"][model],) = _test_differences([above_chance], test_to_train)
    return result


def _paired_scores(records: list[Json], model: str) -> list[Json]:
    """Return a model's scores on each fold, or on each part of the test rows of a long single split."""
    folds = [record["models"][model] for record in records]
    parts: list[Json] = folds[0].get("parts", folds)
    return parts


def _test_differences(differences: list[Array], test_to_train: float) -> list[Json]:
    """Test one family of paired differences, with Holm's correction. A single split gives only their means."""
    if len(differences[0]) == 1:
        return [{"mean": float(values[0])} for values in differences]
    tests = [corrected_difference(values, test_to_train=test_to_train) for values in differences]
    corrected = holm([test.p for test in tests])
    return [asdict(test) | {"p_holm": p} for test, p in zip(tests, corrected, strict=True)]
