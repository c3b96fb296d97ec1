"""From the folds' records to a comparison's numbers."""

from dataclasses import asdict

import numpy as np

from ...shared.arrays import Array
from ...shared.stats.comparisons import corrected_difference, holm
from ...shared.storage.run_folder import Json
from ..reporting.findings import metrics, verdict
from ..spec import CENTRALIZED, PRIVATE, SPLIT
from .comparison import CrossValidation


def summarize(contest: CrossValidation, records: list[Json]) -> Json:
    cohort = contest.cohort
    parties = list(contest.cohort.frames)
    names, headline = metrics(cohort.target.task)
    models = {name: [record["models"][name] for record in records] for name in contest.models}
    held_out = float(np.mean([record.get("held_out", len(record["test_rows"])) for record in records]))
    paired = {name: folds[0].get("parts", folds) for name, folds in models.items()}
    test_to_train = held_out / (len(cohort.labels) - held_out) * len(records) / len(paired[SPLIT])
    gains: Json = {party: {} for party in parties}
    for metric in names:
        differences = [_values(paired[SPLIT], metric) - _values(paired[party], metric) for party in parties]
        for party, gain in zip(parties, _gains(differences, test_to_train), strict=True):
            gains[party][metric] = gain
    shares = [record["contributions"] for record in records if record.get("contributions")]
    return {
        "rows": len(cohort.labels),
        "label": cohort.label,
        "task": cohort.target.task,
        "classes": list(cohort.target.classes),
        "class_rows": np.bincount(cohort.labels).tolist() if cohort.target.classes else [],
        "columns": cohort.columns,
        "folds_run": len(records),
        "models": {name: {metric: mean_and_std(folds, metric) for metric in names} for name, folds in models.items()},
        "one_encoder": {
            m: mean_and_std([one.get("one_encoder", one) for one in models[CENTRALIZED]], m) for m in names
        },
        "gains": gains,
        "contributions": {
            party: {key: mean_and_std([share[party] for share in shares], key) for key in ("shapley", "absent")}
            for party in parties
            if shares
        },
        "bytes": {way: round(np.mean([record["bytes"][way] for record in records])) for way in ("up", "down")},
        "audit": {name: models[name][0]["audit"] for name in (SPLIT, PRIVATE) if "audit" in models.get(name, [{}])[0]},
        "verdict": verdict(gains, headline),
    }


def _values(rows: list[Json], key: str) -> Array:
    """Held-out rows with a single label give no AUC or R², for any model."""
    return np.array([row[key] for row in rows if row[key] is not None])


def mean_and_std(rows: list[Json], key: str) -> Json:
    values = _values(rows, key)
    return {"mean": float(values.mean()), "std": float(values.std(ddof=1)) if len(values) > 1 else 0.0}


def _gains(differences: list[Array], test_to_train: float) -> list[Json]:
    """Split learning's gain over each party, which are one family of comparisons. A single split has no interval."""
    if len(differences[0]) == 1:
        return [{"mean": float(one[0])} for one in differences]
    gains = [corrected_difference(one, test_to_train=test_to_train) for one in differences]
    return [asdict(gain) | {"p_holm": p} for gain, p in zip(gains, holm([gain.p for gain in gains]), strict=True)]


# Former names, until their importers have moved.
spread = mean_and_std
