"""Summarizing the folds' records as the numbers of a comparison."""

import numpy as np

from ...shared.storage.run_folder import Json
from ..spec import CENTRALIZED, PRIVATE, SPLIT
from .comparison import CrossValidation
from .gains import defined_values


def summarize(comparison: CrossValidation, records: list[Json]) -> Json:
    """Return what was compared, and every model's scores over the folds. `with_verdict` adds the gains."""
    cohort = comparison.cohort
    task = cohort.task
    entries = {name: [record["models"][name] for record in records] for name in comparison.models}
    one_encoder = [entry.get("one_encoder", entry) for entry in entries[CENTRALIZED]]
    audited = [name for name in (SPLIT, PRIVATE) if name in entries and "audit" in entries[name][0]]

    def metric_spreads(folds: list[Json]) -> Json:
        return {metric: mean_and_std(folds, metric) for metric in task.metrics}

    return {
        "rows": len(cohort.labels),
        "label": cohort.label,
        "task": task.kind,
        "classes": list(task.classes),
        "class_rows": np.bincount(cohort.labels).tolist() if task.classes else [],
        "columns": cohort.columns,
        "folds_run": len(records),
        "models": {name: metric_spreads(folds) for name, folds in entries.items()},
        "one_encoder": metric_spreads(one_encoder),
        "contributions": _contributions(records),
        "bytes": {way: round(np.mean([record["bytes"][way] for record in records])) for way in ("up", "down")},
        "audit": {name: entries[name][0]["audit"] for name in audited},
    }


def mean_and_std(folds: list[Json], key: str) -> Json:
    """Return the mean and the standard deviation of one score, over the folds where it is defined."""
    values = defined_values(folds, key)
    return {"mean": float(values.mean()), "std": float(values.std(ddof=1)) if len(values) > 1 else 0.0}


def _contributions(records: list[Json]) -> Json:
    folds = [record["contributions"] for record in records if record["contributions"]]
    parties = folds[0] if folds else ()
    return {
        party: {key: mean_and_std([fold[party] for fold in folds], key) for key in ("shapley", "absent")}
        for party in parties
    }
